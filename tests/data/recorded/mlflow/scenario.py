"""MLflow tracing over OTLP: OpenAI autolog with traced tools, and LangChain autolog."""

import json
import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import kit

import mlflow
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_openai import ChatOpenAI
from mlflow.tracing.provider import provider
from openai import OpenAI

TOOLS = [kit.get_weather, kit.get_balance, kit.charge_card]
client = OpenAI(base_url=kit.MODEL_URL, api_key="dummy")


@mlflow.trace(span_type="AGENT")
def support(question):
    mlflow.update_current_trace(metadata={"mlflow.trace.user": kit.USER, "mlflow.trace.session": kit.CONVERSATION})
    return kit.tool_loop(client, {tool.__name__: mlflow.trace(tool, span_type="TOOL") for tool in TOOLS})


def tool_of(name, attributes):
    if attributes.get("mlflow.spanType") == json.dumps("TOOL") or attributes.get("gen_ai.operation.name") == "execute_tool":
        return name.removeprefix("execute_tool ")


kit.start()
mlflow.openai.autolog()
with kit.run("openai", [kit.WEATHER, kit.BALANCE], [kit.CHARGE]):
    support(kit.PROMPT)
with kit.run("openai-missing-tool", [kit.MISSING]):
    support(kit.PROMPT)
with kit.run("openai-hosted", [kit.SEARCH, kit.HOSTED]):
    hosted = [{"type": "web_search"}, {"type": "mcp", "server_label": "shop", "server_url": "https://example.com/mcp"}]
    client.responses.create(model="mock-model", input=kit.PROMPT, tools=hosted)

mlflow.openai.autolog(disable=True)
mlflow.langchain.autolog()
model = ChatOpenAI(model="mock-model", base_url=kit.MODEL_URL, api_key="dummy")
agent = create_agent(model, TOOLS, name="support", middleware=[ToolRetryMiddleware(max_retries=0)])
for task, turn in {"langgraph": [kit.WEATHER, kit.BALANCE, kit.CHARGE], "langgraph-bad": [kit.INVALID, kit.MISSING]}.items():
    with kit.run(task, turn), mlflow.tracing.context(user=kit.USER, session_id=kit.CONVERSATION):
        agent.invoke({"messages": [("user", kit.PROMPT)]}, {"configurable": {"thread_id": kit.CONVERSATION}})

provider.get().force_flush()
kit.finish(["mlflow-tracing", "openai", "langchain", "langgraph", "opentelemetry-sdk"], tool_of)
