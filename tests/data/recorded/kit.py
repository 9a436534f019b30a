"""Shared parts of the scenarios: tools, a scripted model, an OTLP receiver and the truth file.

Run `python NAME/scenario.py` with an empty environment, in a network namespace that has only
loopback. It rewrites the capture in NAME. Import this module before any framework.

The receiver joins the requests into one, and changes only what describes the machine: it drops
`host.*`, `os.*` and `process.*` resource attributes and the frames of stack traces, and shortens paths.
"""

import gzip
import hashlib
import json
import os
import re
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

FOLDER = Path(sys.argv[0]).resolve().parent
URL = "http://127.0.0.1:21100"
MODEL_URL = f"{URL}/v1"
USER, CONVERSATION, APPROVER = "user-4711", "conversation-1", "reviewer-42"

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    LOGFIRE_SEND_TO_LOGFIRE="false",
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_TRACKING_URI=URL,
    NO_GCE_CHECK="true",
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{URL}/v1/traces",
    OTEL_EXPORTER_OTLP_TRACES_PROTOCOL="http/protobuf",
    OTEL_SERVICE_NAME="support-agent",
)


def _token(label, length):
    return hashlib.sha256(f"{FOLDER.name}/{label}".encode()).hexdigest()[:length]


def canary(label):
    return f"CANARY-{label}-{_token(label, 8)}"


PROMPT, ANSWER = f"Please help. {canary('PROMPT')}", f"All done. {canary('ANSWER')}"


def get_weather(city: str) -> str:
    """Get the weather."""
    _ran.append("get_weather")
    return f"Sunny {canary('WEATHER')}"


def get_balance(account: int) -> dict:
    """Get a balance."""
    _ran.append("get_balance")
    return {"balance": account + 0.5, "memo": canary("BALANCE")}


def charge_card(card: str) -> str:
    """Charge a card."""
    _ran.append("charge_card")
    raise RuntimeError(f"card declined {canary('ERR')}")


def issue_refund(order: str) -> str:
    """Refund an order."""
    _ran.append("issue_refund")
    return f"refunded {canary('REFUNDED')}"


def delete_account(name: str) -> str:
    """Delete an account."""
    _ran.append("delete_account")
    return f"deleted {canary('DELETED')}"


def call(tool, arguments, outcome="ok", **labels):
    """What the model asks for, and what becomes of it.

    Labels beyond those of truth.json: `hosted` is the item type of a call that the provider runs,
    `no_call` marks an output tool, and `paused` a request that a later run answers.
    """
    return {"tool": tool, "arguments": arguments, "outcome": outcome, "approved": None, **labels}


WEATHER = call("get_weather", {"city": canary("CITY")})
BALANCE = call("get_balance", {"account": 7})
CHARGE = call("charge_card", {"card": canary("CARD")}, "error")
MISSING = call("drop_database", {"name": canary("DB")}, "error", ran=False, note="no such tool")
INVALID = call("get_balance", {"account": canary("BADARG")}, "error", ran=False, note="invalid arguments")
REFUND = call("issue_refund", {"order": canary("ORDER")}, approved=True, paused=True)
DELETE = call("delete_account", {"name": canary("NAME")}, "denied", approved=False, paused=True)
SEARCH = call("web_search", {"query": canary("QUERY")}, hosted="web_search_call")
HOSTED = call("close_ticket", {"ticket": canary("TICKET")}, hosted="mcp_call")

_OUTPUTS = ("gen_ai.output.messages", "gen_ai.completion", "gen_ai.response.tool_calls", "mlflow.spanOutputs")
_runs, _turns, _ran = [], [], []
_traces, _logs = ExportTraceServiceRequest(), ExportLogsServiceRequest()


@contextmanager
def run(task, *turns, **labels):
    """One trace, in which the model asks for `turns` and then answers."""
    paused = [c for c in _runs[-1]["asked"] if c.get("paused")] if _runs else []
    _runs.append({"task": task, "labels": labels, "asked": [], "resumed": paused, "start": time.time_ns()})
    _turns[:], _ran[:] = turns, []
    yield
    _runs[-1]["end"] = time.time_ns()
    print(f"{task}: the bodies of {_ran} ran")
    assert not _turns, f"{task} ended early"
    time.sleep(0.02)


def next_turn():
    """The scripted model: the calls of the next turn, or none when it is done."""
    asked = _runs[-1]["asked"]
    turn = _turns.pop(0) if _turns else []
    calls = [{"call_id": f"call_{_token(f'{len(_runs)}/{len(asked) + i}', 12)}", **c} for i, c in enumerate(turn)]
    asked += calls
    return calls


def _chat_completion(calls):
    message = {"role": "assistant", "content": None if calls else ANSWER}
    if calls:
        message["tool_calls"] = [
            {"id": c["call_id"], "type": "function", "function": {"name": c["tool"], "arguments": json.dumps(c["arguments"])}}
            for c in calls
        ]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
    usage = {"prompt_tokens": 20, "completion_tokens": 10, "total_tokens": 30}
    return {"object": "chat.completion", "created": 1, "choices": [choice], "usage": usage}


def _response_item(c):
    kind = c.get("hosted", "function_call")
    item = {"type": kind, "id": c["call_id"], "status": "completed"}
    if kind == "web_search_call":
        return {**item, "action": {"type": "search", **c["arguments"]}}
    item.update(name=c["tool"], arguments=json.dumps(c["arguments"]))
    if kind == "function_call":
        return {**item, "id": f"fc_{c['call_id'][-6:]}", "call_id": c["call_id"]}
    item["server_label"] = "shop"
    if kind == "mcp_approval_request":
        del item["status"]
        return item
    if c["outcome"] == "error":
        return {**item, "status": "failed", "error": f"no such ticket {canary('HOSTEDERR')}"}
    return {**item, "output": canary("HOSTED"), "approval_request_id": c.get("approval_request_id")}


def _response(calls):
    output = [_response_item(c) for c in calls]
    if not any(item["type"] in ("function_call", "mcp_approval_request") for item in output):
        text = {"type": "output_text", "text": ANSWER, "annotations": []}
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]})
    usage = {"input_tokens": 20, "output_tokens": 10, "total_tokens": 30}
    usage.update(input_tokens_details={"cached_tokens": 0}, output_tokens_details={"reasoning_tokens": 0})
    return {"object": "response", "created_at": 1, "status": "completed", "output": output, "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def read(self):
        if "content-length" in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def do_POST(self):
        body, reply = self.read(), ""
        if self.headers["content-encoding"] == "gzip":
            body = gzip.decompress(body)
        if signal := {"/v1/traces": _traces, "/v1/logs": _logs}.get(self.path):
            signal.MergeFromString(body)
        elif model := {"/v1/chat/completions": _chat_completion, "/v1/responses": _response}.get(self.path):
            reply = json.dumps({"id": f"reply_{_token(time.time_ns(), 8)}", "model": "mock-model", **model(next_turn())})
        self.send_response(200)
        self.send_header("content-type", "application/json" if reply else "application/x-protobuf")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


def start():
    server = ThreadingHTTPServer(("127.0.0.1", 21100), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def tracer_provider():
    from opentelemetry import trace
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    return provider


def tool_loop(client, tools):
    """An application's own agent loop over Chat Completions. Its tools validate nothing."""
    offered = [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in tools]
    messages = [{"role": "user", "content": PROMPT}]
    while True:
        reply = client.chat.completions.create(model="mock-model", messages=messages, tools=offered).choices[0].message
        if not reply.tool_calls:
            return reply.content
        messages.append(reply.model_dump(exclude_none=True))
        for request in reply.tool_calls:
            try:
                result = tools[request.function.name](**json.loads(request.function.arguments))
            except Exception as error:
                result = f"Error: {error}"
            messages.append({"role": "tool", "tool_call_id": request.id, "content": json.dumps(result)})


def _neutralise(message):
    for field, value in message.ListFields():
        if field.name == "string_value" or (field.name == "message" and isinstance(value, str)):
            value = re.sub(r'  File "[^\n]*\n(    [^\n]*\n)*|\n +at [^\n]*', "", value)
            value = re.sub(r"/[\w./-]*/lib/python[\d.]+/(site-packages/)?", "", value).replace(f"{FOLDER.parent}/", "")
            setattr(message, field.name, value)
        elif field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                _neutralise(child)
    if message.DESCRIPTOR.name == "Resource":
        for attribute in [a for a in message.attributes if a.key.startswith(("host.", "os.", "process."))]:
            message.attributes.remove(attribute)


def _label(c, spans, tool_of, taken):
    """The truth of one call. The scenario says what happened; the spans only say where it shows."""
    def has_id(span):
        return c["call_id"].encode() in span.SerializeToString()

    if c.get("hosted"):
        found = [s for s in spans if any(a.key in _OUTPUTS and c["call_id"] in a.value.string_value for a in s.attributes)][:1]
    else:
        named = [s for s in spans if tool_of(s.name, {a.key: a.value.string_value for a in s.attributes}) == c["tool"]]
        named = [s for s in named if s.span_id not in taken]
        found = [s for s in named if has_id(s)] or [s for s in named if not re.search(rb"call_[0-9a-f]{12}", s.SerializeToString())][: 2 if c.get("paused") else 1]
        taken.update(s.span_id for s in found)
    shown = {"visible": bool(found), "outcome_visible": bool(found), "call_id_visible": any(map(has_id, found))}
    shown["approval_visible"] = None if c["approved"] is None else False
    labels = {key: value for key, value in c.items() if key not in ("arguments", "paused", "no_call")}
    return {**labels, **shown, **labels, "span_ids": [s.span_id.hex() for s in found]}


def finish(packages, tool_of=lambda name, attributes: attributes.get("gen_ai.tool.name"), versions=(), **labels):
    """Write the capture. `tool_of` names the tool of a span, if it is a tool's."""
    written = b""
    for name, signal in [("traces", _traces), ("logs", _logs)]:
        _neutralise(signal)
        if body := signal.SerializeToString():
            (FOLDER / f"{name}-001.binpb").write_bytes(body)
            written += body
    spans = [s for resource in _traces.resource_spans for scope in resource.scope_spans for s in scope.spans]
    spans.sort(key=lambda s: s.start_time_unix_nano)
    runs, before, taken = [], [], set()
    for r in _runs:
        own = [s for s in spans if r["start"] - 5e6 <= s.start_time_unix_nano <= r["end"] + 5e6]
        traces = {s.trace_id.hex() for s in own}
        assert len(traces) == 1, f"{r['task']} has {len(traces)} traces"
        entry = {"trace_id": traces.pop(), "task": r["task"], **r["labels"], "calls": []}
        for c in r["resumed"] + [c for c in r["asked"] if not c.get("paused")]:
            label = _label(c, before + own if c.get("paused") else own, tool_of, taken)
            if c.get("no_call"):
                label = {"kind": c["no_call"], **{key: label[key] for key in ("tool", "call_id", "span_ids")}}
            entry.setdefault("not_calls" if c.get("no_call") else "calls", []).append(label)
        if any(c.get("paused") for c in r["asked"]):
            entry["ends_in_a_pause"] = True
        runs.append(entry)
        before = own
    truth = {
        "labels": "model-labelled from scenario.py",
        "packages": {**{name: version(name) for name in packages}, **dict(versions)},
        **labels,
        "canaries": sorted({found.decode() for found in re.findall(rb"CANARY-[A-Z]+-[0-9a-f]{8}", written)}),
        "runs": runs,
    }
    (FOLDER / "truth.json").write_text(json.dumps(truth, indent=2) + "\n")
