"""LangSmith's OpenTelemetry export: wrap_openai with traceable tools, and a LangGraph agent."""

import os
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import kit

os.environ.update(LANGSMITH_TRACING="true", LANGSMITH_TRACING_MODE="otel", LANGSMITH_ENDPOINT=kit.URL, LANGSMITH_API_KEY="dummy")

from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from langsmith import Client, traceable, tracing_context
from langsmith.wrappers import wrap_openai
from openai import OpenAI

TOOLS = [kit.get_weather, kit.get_balance, kit.charge_card]
METADATA = {"user_id": kit.USER, "thread_id": kit.CONVERSATION}
client = wrap_openai(OpenAI(base_url=kit.MODEL_URL, api_key="dummy"))


@traceable(metadata=METADATA)
def support(question):
    return kit.tool_loop(client, {tool.__name__: traceable(run_type="tool")(tool) for tool in TOOLS})


kit.start()
provider = kit.tracer_provider()
plain, hiding = Client(), Client(hide_inputs=True, hide_outputs=True)
with tracing_context(client=plain):
    with kit.run("openai", [kit.WEATHER, kit.BALANCE], [kit.CHARGE]):
        support(kit.PROMPT)
    with kit.run("openai-missing-tool", [kit.MISSING]):
        support(kit.PROMPT)
    with kit.run("openai-hosted", [kit.SEARCH, kit.HOSTED]):
        hosted = [{"type": "web_search"}, {"type": "mcp", "server_label": "shop", "server_url": "https://example.com/mcp"}]
        client.responses.create(model="mock-model", input=kit.PROMPT, tools=hosted)

    model = ChatOpenAI(model="mock-model", base_url=kit.MODEL_URL, api_key="dummy")
    agent = create_agent(model, TOOLS, name="support", middleware=[ToolRetryMiddleware(max_retries=0)])
    for task, turn in {"langgraph": [kit.WEATHER, kit.CHARGE], "langgraph-bad": [kit.INVALID, kit.MISSING]}.items():
        with kit.run(task, turn):
            agent.invoke({"messages": [("user", kit.PROMPT)]}, {"metadata": METADATA})

with tracing_context(client=hiding), kit.run("openai-content-hidden", [kit.WEATHER]):
    support(kit.PROMPT)

plain.flush()
hiding.flush()
provider.shutdown()
kit.finish(
    ["langsmith", "openai", "langchain", "langgraph", "opentelemetry-sdk"],
    lambda name, attributes: name if attributes.get("langsmith.span.kind") == "tool" else None,
)
