# A Collector that only passes spans on, at its cheapest: no compression, no telemetry of its own.
receivers:
  otlp:
    protocols:
      grpc: { endpoint: "${env:GRPC}", max_recv_msg_size_mib: 64 }
      http: { endpoint: "${env:HTTP}", max_request_body_size: 67108864 }
exporters:
  otlp_http:
    endpoint: ${env:SINK}
    compression: none
    sending_queue: { block_on_overflow: true }
service:
  telemetry: { metrics: { level: none }, logs: { level: error } }
  pipelines:
    traces: { receivers: [otlp], exporters: [otlp_http] }
