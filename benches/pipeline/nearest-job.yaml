# Laid over pass-through.yaml: the nearest that a Collector comes to spanseal's job. Its hashes have no salt
# and no canonical form, it signs nothing, and its queue is not synced.
extensions:
  file_storage: { directory: "${env:FOLDER}" }
processors:
  transform:
    trace_statements:
      - set(span.attributes["gen_ai.tool.call.arguments"], SHA256(span.attributes["gen_ai.tool.call.arguments"])) where span.attributes["gen_ai.tool.call.arguments"] != nil
      - set(span.attributes["gen_ai.tool.call.result"], SHA256(span.attributes["gen_ai.tool.call.result"])) where span.attributes["gen_ai.tool.call.result"] != nil
      - delete_key(span.attributes, "gen_ai.input.messages")
      - delete_key(span.attributes, "gen_ai.output.messages")
  groupbytrace: { wait_duration: 1s }
  # Without it, each trace would be a request and a queue write of its own.
  batch: { send_batch_size: 2048 }
exporters:
  otlp_http:
    sending_queue: { storage: file_storage }
service:
  extensions: [file_storage]
  pipelines:
    traces: { processors: [transform, groupbytrace, batch] }
