"""Google ADK with content capture off: calls, confirmations, a transfer and an output schema."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import kit

os.environ["ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS"] = "false"

from google.adk.agents import LlmAgent
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai import types
from opentelemetry._logs import set_logger_provider
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from pydantic import BaseModel


class ScriptedModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        calls = [types.FunctionCall(id=c["call_id"], name=c["tool"], args=c["arguments"]) for c in kit.next_turn()]
        parts = [types.Part(function_call=call) for call in calls] or [types.Part(text=kit.ANSWER)]
        yield LlmResponse(content=types.Content(role="model", parts=parts), finish_reason=types.FinishReason.STOP)


class Answer(BaseModel):
    text: str


model = ScriptedModel(model="mock-model")


def support(**options):
    runner = InMemoryRunner(agent=LlmAgent(name="support", model=model, **options), app_name="support")
    runner.auto_create_session = True
    return runner


async def ask(runner, part=types.Part(text=kit.PROMPT)):
    """Returns the requests for confirmation."""
    events = runner.run_async(user_id=kit.USER, session_id=kit.CONVERSATION, new_message=types.Content(role="user", parts=[part]))
    return [call async for event in events for call in event.get_function_calls() if call.name == "adk_request_confirmation"]


async def main():
    tools = [kit.get_weather, kit.get_balance, kit.charge_card]
    incomplete = {**kit.INVALID, "arguments": {}}
    with kit.run("calls", [kit.WEATHER, kit.BALANCE], [kit.CHARGE], [incomplete], [kit.MISSING]):
        await ask(support(tools=tools, on_tool_error_callback=lambda tool, args, tool_context, error: {"error": str(error)}))
    with kit.run("missing-tool-unhandled", [kit.MISSING]), suppress(ValueError):
        await ask(support(tools=tools))

    for name, call in {"approve": kit.REFUND, "reject": {**kit.DELETE, "outcome_visible": False}}.items():
        runner = support(tools=[FunctionTool(getattr(kit, call["tool"]), require_confirmation=True)])
        with kit.run(f"pause-then-{name}", [call]):
            (request,) = await ask(runner)
        with kit.run(name):
            response = types.FunctionResponse(id=request.id, name=request.name, response={"confirmed": call["approved"]})
            await ask(runner, types.Part(function_response=response))

    with kit.run("transfer", [kit.call("transfer_to_agent", {"agent_name": "billing"})], [kit.BALANCE]):
        await ask(support(sub_agents=[LlmAgent(name="billing", model=model, tools=[kit.get_balance])]))
    with kit.run("output-schema", [kit.WEATHER], [kit.call("set_model_response", {"text": kit.ANSWER}, no_call="output tool")]):
        await ask(support(tools=[kit.get_weather], output_schema=Answer))


kit.start()
provider, logs = kit.tracer_provider(), LoggerProvider()
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter(f"{kit.URL}/v1/logs")))
set_logger_provider(logs)
asyncio.run(main())
provider.shutdown()
logs.shutdown()
kit.finish(["google-adk", "google-genai", "opentelemetry-sdk"])
