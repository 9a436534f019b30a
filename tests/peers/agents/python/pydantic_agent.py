"""Pydantic AI with a scripted model: a success, a failure, an approval and a denial.

With --one-trace, a span of the application surrounds the pauses for approval.
With --state=FILE, the process ends at the next pause, and keeps the conversation in FILE.
"""

import contextlib
import sys
from pathlib import Path

from opentelemetry import trace
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, ToolDenied
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

script = [
    ToolCallPart("find_order", {"query": "CANARY-query"}, "call_1"),
    ToolCallPart("charge_card", {"query": "CANARY-card"}, "call_2"),
    ToolCallPart("refund_order", {"query": "CANARY-order"}, "call_3"),
    ToolCallPart("refund_order", {"query": "CANARY-again"}, "call_4"),
    TextPart("Done. CANARY-answer"),
]
reviewer = {"call_3": True, "call_4": ToolDenied("Not today. CANARY-reason")}


def next_reply(messages, _info):
    replies = sum(isinstance(message, ModelResponse) for message in messages)
    return ModelResponse(parts=[script[replies]])


Agent.instrument_all(InstrumentationSettings(include_content=True))
agent = Agent(
    FunctionModel(next_reply),
    name="support",
    instructions="Be brief. CANARY-instructions",
    output_type=[str, DeferredToolRequests],
)


@agent.tool_plain
def find_order(query: str):
    return {"status": "shipped CANARY-result"}


@agent.tool_plain
def charge_card(query: str):
    raise ModelRetry("declined CANARY-error")


@agent.tool_plain(requires_approval=True)
def refund_order(query: str):
    return "refunded CANARY-result"


def advance(history):
    """Run the agent to its next pause or its end, with the reviewer's answer to the last pause."""
    if not history:
        return agent.run_sync("Where is my order? CANARY-prompt")
    call_id = history[-1].parts[0].tool_call_id
    answer = DeferredToolResults(
        approvals={call_id: reviewer[call_id]}, answered_by={call_id: "CANARY-reviewer"}
    )
    return agent.run_sync(message_history=history, deferred_tool_results=answer)


def converse():
    result = advance([])
    while isinstance(result.output, DeferredToolRequests):
        result = advance(result.all_messages())


def take_one_step(state):
    history = ModelMessagesTypeAdapter.validate_json(state.read_bytes()) if state.exists() else []
    state.write_bytes(advance(history).all_messages_json())


states = [Path(flag.removeprefix("--state=")) for flag in sys.argv if flag.startswith("--state=")]
with contextlib.ExitStack() as stack:
    if "--one-trace" in sys.argv:
        stack.enter_context(trace.get_tracer("support").start_as_current_span("ticket"))
    if states:
        take_one_step(states[0])
    else:
        converse()
