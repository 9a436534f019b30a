"""Pydantic AI: output tools, cancelled tools, tools that the provider runs, and a named approver."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import kit

from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, Tool, ToolFailed, ToolOutput
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.instrumented import InstrumentationSettings
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.native_tools import MCPServerTool, WebSearchTool
from pydantic_ai.providers.openai import OpenAIProvider

CONTENT = "SCENARIO_CONTENT_OFF" not in os.environ
openai = OpenAIProvider(base_url=kit.MODEL_URL, api_key="dummy")
model = OpenAIChatModel("mock-model", provider=openai)


class Answer(BaseModel):
    text: str


class Escalation(BaseModel):
    text: str


def file_report(text: str) -> str:
    """An output function: the application's code, run for an output tool."""
    return text


def charge_card(card: str) -> str:
    try:
        return kit.charge_card(card)
    except RuntimeError as error:
        raise ToolFailed(str(error)) from error


async def get_weather(city: str) -> str:
    """A weather service that hangs."""
    await asyncio.sleep(60)


def ask(prompt=kit.PROMPT, model=model, resume=None, **options):
    agent = Agent(model, name="support", retries=3, **options)
    return agent.run(prompt, conversation_id=kit.CONVERSATION, metadata={"user_id": kit.USER}, **(resume or {}))


def output(name):
    return kit.call(name, {"text": kit.ANSWER}, no_call="output tool")


async def main():
    with kit.run("output-default", [kit.WEATHER, kit.CHARGE], [kit.INVALID, kit.MISSING], [output("final_result")]):
        await ask(output_type=Answer, tools=[kit.get_weather, kit.get_balance, charge_card])
    with kit.run("output-named", [output("give_answer")]):
        await ask(output_type=ToolOutput(Answer, name="give_answer"))
    with kit.run("output-union", [output("final_result_Escalation")]):
        await ask(output_type=[Answer, Escalation])
    with kit.run("output-function", [output("send_report")]):
        await ask(output_type=ToolOutput(file_report, name="send_report"))

    hung = {**kit.WEATHER, "outcome": "unknown"}
    with kit.run("cancelled", [{**hung, "note": "began, and was cancelled with its run"}]), suppress(TimeoutError):
        await asyncio.wait_for(ask(tools=[get_weather]), 1.5)
    with kit.run("tool-timeout", [{**hung, "outcome_visible": CONTENT, "note": "began, and was cancelled by the tool's own timeout"}]):
        await ask(tools=[Tool(get_weather, timeout=0.1)])

    failed = kit.call("reopen_ticket", kit.HOSTED["arguments"], "error", hosted="mcp_call")
    unnamed = {} if CONTENT else {"visible": False, "outcome_visible": False, "note": "named only as mcp_server:shop"}
    with kit.run("hosted", [kit.SEARCH, {**kit.HOSTED, **unnamed}, {**failed, **unnamed}]):
        native = [WebSearchTool(), MCPServerTool(id="shop", url="https://example.com/mcp")]
        await ask(model=OpenAIResponsesModel("mock-model", provider=openai), capabilities=[NativeTool(tool) for tool in native])

    guarded = [Tool(tool, requires_approval=True) for tool in (kit.issue_refund, kit.delete_account)]
    options = {"tools": guarded, "output_type": [str, DeferredToolRequests]}
    seen = {"approval_visible": True, "outcome_visible": True, "call_id_visible": True}
    with kit.run("pause", [{**kit.REFUND, **seen, "approver": kit.APPROVER}, {**kit.DELETE, **seen}]):
        paused = await ask(**options)
    with kit.run("resume"):
        approvals = {call.tool_call_id: call.tool_name == "issue_refund" for call in paused.output.approvals}
        results = DeferredToolResults(approvals=approvals, answered_by=dict.fromkeys(approvals, kit.APPROVER))
        await ask(None, resume={"message_history": paused.all_messages(), "deferred_tool_results": results}, **options)


kit.start()
provider = kit.tracer_provider()
Agent.instrument_all(InstrumentationSettings(include_content=CONTENT))
asyncio.run(main())
provider.shutdown()
kit.finish(["pydantic-ai-slim", "openai", "opentelemetry-sdk"])
