# An OpenTelemetry Collector configuration with spanseal in its chain:
#
#   agents -> Collector -> spanseal -> Collector -> backend
#                  (raw content)  (hashes)     (sampled)
#
#   spanseal serve --grpc localhost:14317 --http localhost:14318 --forward grpc://localhost:24317
#   BACKEND_URL=https://otlp.example.com otelcol --config otel-config.yaml
#
# The Collector queues nothing here. It answers a sender only after the next hop has answered, so
# it writes no content to disk and a crash loses nothing that it acknowledged. spanseal holds the
# durable queue, of scrubbed copies. While spanseal is down, agents are told to retry.

receivers:
  otlp/agents:
    protocols:
      grpc:
        endpoint: ${env:AGENTS_GRPC_ENDPOINT:-localhost:4317}
        max_recv_msg_size_mib: 64
      http:
        endpoint: ${env:AGENTS_HTTP_ENDPOINT:-localhost:4318}
        max_request_body_size: 67108864
  # What arrives here goes to the backend as it is. Only spanseal should be able to reach it.
  otlp/scrubbed:
    protocols:
      grpc:
        endpoint: ${env:SCRUBBED_ENDPOINT:-localhost:24317}
        max_recv_msg_size_mib: 64

processors:
  memory_limiter:
    check_interval: 1s
    limit_percentage: 80
    spike_limit_percentage: 20
  probabilistic_sampler:
    sampling_percentage: ${env:SAMPLING_PERCENTAGE:-100}

exporters:
  otlp_http/spanseal:
    endpoint: ${env:SEALER_URL:-http://localhost:14318}
    compression: none
    # A queue in memory would acknowledge too early, and one on disk would hold raw content.
    sending_queue:
      enabled: false
    # A failure goes back to the sender, which retries.
    retry_on_failure:
      enabled: false
  otlp_http/backend:
    endpoint: ${env:BACKEND_URL:-http://localhost:34318}
    sending_queue:
      enabled: false
    retry_on_failure:
      enabled: false

service:
  pipelines:
    # Add no sampling, filtering or batching to these three: spanseal must see every span.
    # Logs go through it as well, since they repeat content and can carry approvals.
    traces/raw: &raw
      receivers: [otlp/agents]
      processors: [memory_limiter]
      exporters: [otlp_http/spanseal]
    logs/raw: *raw
    metrics/raw: *raw

    traces/scrubbed:
      receivers: [otlp/scrubbed]
      processors: [memory_limiter, probabilistic_sampler]
      exporters: [otlp_http/backend]
    logs/scrubbed: &unsampled
      receivers: [otlp/scrubbed]
      processors: [memory_limiter]
      exporters: [otlp_http/backend]
    metrics/scrubbed: *unsampled
