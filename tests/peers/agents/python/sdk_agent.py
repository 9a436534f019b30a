"""One agent run on the plain OpenTelemetry API; `opentelemetry-instrument` sets up the SDK."""

import contextlib

from opentelemetry import logs, metrics, trace

tracer = trace.get_tracer("support")
logger = logs.get_logger("support")
tickets = metrics.get_meter("support").create_counter("support.tickets")


def tool_span(name, call_id, arguments):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": arguments,
    }
    return tracer.start_as_current_span(f"execute_tool {name}", attributes=attributes)


with tracer.start_as_current_span("invoke_agent support") as root:
    root.set_attribute("gen_ai.operation.name", "invoke_agent")
    root.set_attribute("gen_ai.system_instructions", "Be brief. CANARY-prompt")
    root.set_attribute("spanseal.call_count", 3)

    with tool_span("find_order", "call_1", '{"query": "CANARY Zoë 東京 🙂", "limit": 1.0}') as span:
        span.set_attribute("gen_ai.tool.call.result", "shipped CANARY-result")

    with contextlib.suppress(RuntimeError), tool_span("charge_card", "call_2", '{"card":"CANARY"}'):
        raise RuntimeError("declined CANARY-error")

    with tool_span("close_account", "call_3", '{"account":"CANARY"}') as span:
        span.set_attribute("spanseal.tool.outcome", "denied")
        span.set_attribute("spanseal.tool.approved", False)

    logger.emit(event_name="support.answered", body="answered CANARY-log")
    tickets.add(1)
    print(trace.format_trace_id(root.get_span_context().trace_id))
