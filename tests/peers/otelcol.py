"""A real OpenTelemetry Collector, as a stage before spanseal or as the backend after it."""

import json
import re

from processes import Server, built, wait_for

READY = re.compile("Everything is ready")
SIGNALS = ("traces", "logs", "metrics")


class Collector(Server):
    """Its addresses are known, and refuse connections, before it starts."""

    def __init__(self, folder):
        super().__init__(folder)
        self.grpc, self.http = self.new_address(), self.new_address()

    def start_file(self, config, *flags, **variables):
        # Collectors would compete for the fixed port on which they publish their own metrics.
        no_metrics = "--set=service.telemetry.metrics.level=none"
        command = [built("collector/build"), "--config", config, no_metrics, *flags]
        self.launch(command, READY, **variables)
        return self

    def start_pipeline(self, exporters, receiver=None, processors=None, flags=()):
        """Pass all three signals from OTLP to `exporters`; whatever is not given is a default."""
        processors = processors or {}
        protocols = {
            "grpc": {"endpoint": self.grpc, **(receiver or {})},
            "http": {"endpoint": self.http, **(receiver or {})},
        }
        pipeline = {"receivers": ["otlp"], "processors": [*processors], "exporters": [*exporters]}
        config = {
            "receivers": {"otlp": {"protocols": protocols}},
            "processors": processors,
            "exporters": exporters,
            "service": {"pipelines": dict.fromkeys(SIGNALS, pipeline)},
        }
        path = self.folder / "collector.yaml"
        path.write_text(json.dumps(config, indent=2))
        return self.start_file(path, *flags)


class Backend(Collector):
    """A Collector that writes what it receives to a file, as JSON lines."""

    def __init__(self, folder):
        super().__init__(folder)
        self.output = folder / "received.jsonl"
        self.output.touch()

    def start(self, receiver=None, processors=None):
        file = {"path": str(self.output), "append": True, "flush_interval": "20ms"}
        return self.start_pipeline({"file": file}, receiver, processors)

    def spans(self):
        return self._items("resourceSpans", "scopeSpans", "spans")

    def log_records(self):
        return self._items("resourceLogs", "scopeLogs", "logRecords")

    def metrics(self):
        return self._items("resourceMetrics", "scopeMetrics", "metrics")

    def wait_spans(self, span_ids):
        """Every copy of these spans, once each has arrived."""
        wanted = set(span_ids)

        def arrived():
            copies = [span for span in self.spans() if span["spanId"] in wanted]
            return {span["spanId"] for span in copies} == wanted and copies

        return wait_for(arrived, f"{len(wanted)} spans at the backend")

    def wait_event(self, name, trace_id):
        """The log records with this event name in a trace, once there is one."""

        def arrived():
            return [
                record
                for record in self.log_records()
                if record.get("eventName") == name and record.get("traceId") == trace_id
            ]

        return wait_for(arrived, f"{name} at the backend")

    def wait_metric(self, name):
        return wait_for(lambda: [m for m in self.metrics() if m["name"] == name], name)[-1]

    def _items(self, resources, scopes, items):
        """With attributes as a dictionary, and the resource's under "resource"."""
        *complete_lines, _ = self.output.read_bytes().split(b"\n")
        return [
            item | {"attributes": _plain(item), "resource": _plain(resource.get("resource", {}))}
            for line in complete_lines
            for resource in json.loads(line).get(resources, [])
            for scope in resource.get(scopes, [])
            for item in scope.get(items, [])
        ]


def _plain(owner):
    def value(tagged):
        if "intValue" in tagged:
            return int(tagged["intValue"])
        return next(iter(tagged.values()), None)

    return {pair["key"]: value(pair["value"]) for pair in owner.get("attributes", [])}
