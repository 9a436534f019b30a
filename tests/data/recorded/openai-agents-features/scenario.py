"""OpenAI Agents SDK: handoffs, hosted MCP, tool guardrails, pauses, and an MCP name with a space."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import kit

if "SCENARIO_CONTENT_OFF" not in os.environ:
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"

import agents
from agents import Agent, HostedMCPTool, RunConfig, Runner, ToolGuardrailFunctionOutput, function_tool, handoff
from agents.mcp import MCPServerStreamableHttp
from mcp.server import MCPServer
from openai import AsyncOpenAI
from opentelemetry.instrumentation.genai.openai import OpenAIInstrumentor
from opentelemetry.instrumentation.genai.openai_agents import OpenAIAgentsInstrumentor
from uvicorn import Config, Server

agents.set_trace_processors([])  # drop the default exporter, which posts to OpenAI
model = agents.OpenAIResponsesModel("mock-model", AsyncOpenAI(base_url=kit.MODEL_URL, api_key="dummy"))
CONFIG = RunConfig(group_id=kit.CONVERSATION, trace_metadata={"user_id": kit.USER})


@agents.tool_input_guardrail
def refuse(data):
    return ToolGuardrailFunctionOutput.reject_content(f"Not allowed {kit.canary('GUARD')}")


@agents.tool_input_guardrail
def halt(data):
    return ToolGuardrailFunctionOutput.raise_exception()


def support(**options):
    return Agent(name="support", model=model, **options)


def ask(agent, state=kit.PROMPT):
    return Runner.run(agent, state, run_config=CONFIG)


def shop(approval):
    config = {"type": "mcp", "server_label": "shop", "server_url": "https://example.com/mcp", "require_approval": approval}
    return HostedMCPTool(tool_config=config)


async def answer(agent, paused):
    state = paused.to_state()
    for request in paused.interruptions:
        (state.reject if request.name == "delete_account" else state.approve)(request)
    await ask(agent, state)


async def main():
    invalid = {**kit.INVALID, "note": "invalid arguments; the span is like that of a tool that failed"}
    with kit.run("calls", [kit.BALANCE, kit.CHARGE], [invalid], [kit.MISSING]), suppress(agents.ModelBehaviorError):
        await ask(support(tools=[function_tool(tool) for tool in (kit.get_weather, kit.get_balance, kit.charge_card)]))

    refunds = Agent(name="refunds", model=model, tools=[function_tool(kit.get_weather)])
    billing = Agent(name="Billing Agent", model=model, handoffs=[handoff(refunds, tool_name_override="escalate")])
    transfers = [[kit.call(name, {})] for name in ("transfer_to_billing_agent", "escalate")]
    with kit.run("handoffs", *transfers, [kit.WEATHER]):
        await ask(support(handoffs=[billing]))

    with kit.run("hosted", [kit.SEARCH, kit.HOSTED]):
        await ask(support(tools=[agents.WebSearchTool(), shop("never")]))
    agent = support(tools=[shop("always")])
    with kit.run("hosted-approval-request", [{**kit.HOSTED, "hosted": "mcp_approval_request", "no_call": "approval request"}], ends_in_a_pause=True):
        paused = await ask(agent)
    request = paused.interruptions[0].raw_item.id
    with kit.run("hosted-approved", [{**kit.HOSTED, "approved": True, "approval_request_id": request}]):
        await answer(agent, paused)

    blocked = kit.call("delete_account", kit.DELETE["arguments"], "denied", ran=False)
    with kit.run("guardrail-rejects", [{**blocked, "tool": "purge_account", "outcome_visible": False}]):
        await ask(support(tools=[function_tool(kit.delete_account, name_override="purge_account", tool_input_guardrails=[refuse])]))
    with kit.run("guardrail-raises", [blocked]), suppress(agents.ToolInputGuardrailTripwireTriggered):
        await ask(support(tools=[function_tool(kit.delete_account, tool_input_guardrails=[halt])]))

    agent = support(tools=[function_tool(tool, needs_approval=True) for tool in (kit.issue_refund, kit.delete_account)])
    with kit.run("pause", [kit.REFUND, {**kit.DELETE, "outcome_visible": False}]):
        paused = await ask(agent)
    with kit.run("resume"):
        await answer(agent, paused)

    tools = MCPServer("shop", log_level="ERROR")
    tools.add_tool(kit.get_weather, name="Get Weather")
    server = Server(Config(tools.streamable_http_app(), host="127.0.0.1", port=21200, log_level="error"))
    serving = asyncio.create_task(server.serve())
    await asyncio.sleep(0.5)
    async with MCPServerStreamableHttp({"url": "http://127.0.0.1:21200/mcp"}, name="shop") as connection:
        await asyncio.sleep(0.1)
        with kit.run("mcp-spaced-name", [{**kit.WEATHER, "tool": "Get Weather"}]):
            await ask(support(mcp_servers=[connection]))
    server.should_exit = True
    await serving


kit.start()
provider = kit.tracer_provider()
OpenAIAgentsInstrumentor().instrument(disable_openai_trace_export=True)
OpenAIInstrumentor().instrument()
asyncio.run(main())
provider.shutdown()
instrumentations = ["opentelemetry-instrumentation-genai-openai-agents", "opentelemetry-instrumentation-genai-openai"]
kit.finish(
    ["openai-agents", "openai", "mcp", *instrumentations, "opentelemetry-sdk"],
    pauses_look_like_successes=["purge_account"],
    note="A guardrail answered in place of purge_account. Nothing on the wire tells that from a success.",
)
