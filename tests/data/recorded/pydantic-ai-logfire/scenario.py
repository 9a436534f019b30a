"""Pydantic AI under Logfire with its default scrubber, on content that trips the scrubber."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import kit

import logfire
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


def reset_password(name: str, password: str) -> str:
    """Its result is text that the scrubber matches."""
    return f"Your new password is set. {kit.canary('RESET')}"


def search_notes(term: str) -> dict:
    """One value of its result is matched."""
    return {"count": 1, "note": f"Session expired {kit.canary('NOTE')}"}


RESET = kit.call("reset_password", {"name": kit.canary("NAME"), "password": kit.canary("PASSWORD")}, scrubbed=["arguments", "result"])
NOTES = kit.call("search_notes", {"term": f"credit card {kit.canary('TERM')}"}, scrubbed=["arguments", "result"])

kit.start()
logfire.configure(send_to_logfire=False, console=False, metrics=False, service_name="support-agent", service_version="1")
logfire.instrument_pydantic_ai()
model = OpenAIChatModel("mock-model", provider=OpenAIProvider(base_url=kit.MODEL_URL, api_key="dummy"))
agent = Agent(model, name="support", tools=[kit.get_weather, reset_password, search_notes])
with kit.run("scrubbed", [kit.WEATHER, RESET], [NOTES]), logfire.set_baggage(**{"user.id": kit.USER, "session.id": kit.CONVERSATION}):
    agent.run_sync(kit.PROMPT, conversation_id=kit.CONVERSATION)
logfire.shutdown()
kit.finish(["logfire", "pydantic-ai-slim", "openai", "opentelemetry-sdk"])
