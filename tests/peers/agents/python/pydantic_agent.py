"""Pydantic AI with a scripted model: a success, a failure, an approval and a denial.

With --one-trace, a span of the application surrounds the pauses for approval.
"""

import contextlib
import sys

from opentelemetry import trace
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, ModelRetry, ToolDenied
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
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

Agent.instrument_all(InstrumentationSettings(include_content=True))
agent = Agent(
    FunctionModel(lambda _messages, _info: ModelResponse(parts=[script.pop(0)])),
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


def converse():
    result = agent.run_sync("Where is my order? CANARY-prompt")
    while isinstance(result.output, DeferredToolRequests):
        asked = [call.tool_call_id for call in result.output.approvals]
        answers = {call_id: reviewer[call_id] for call_id in asked}
        result = agent.run_sync(
            message_history=result.all_messages(),
            deferred_tool_results=DeferredToolResults(approvals=answers),
        )


with contextlib.ExitStack() as stack:
    if "--one-trace" in sys.argv:
        stack.enter_context(trace.get_tracer("support").start_as_current_span("ticket"))
    converse()
