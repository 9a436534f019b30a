//! OTLP's encodings.
//!
//! Requests are read in place and never decoded whole. That keeps memory within a small multiple of
//! a request's size, and lets one unreadable span be refused alone.

#[cfg(feature = "server")]
pub(crate) mod compression;
pub(crate) mod envelope;
#[cfg(feature = "server")]
pub(crate) mod file;
pub(crate) mod item;
pub(crate) mod json;
pub(crate) mod schema;
pub(crate) mod shape;
mod signs;
pub(crate) mod value;
pub(crate) mod wire;

/// prost's types, for the few messages that spanseal composes itself.
#[allow(dead_code, clippy::all)]
pub(crate) mod proto {
    include!(concat!(env!("OUT_DIR"), "/otlp.rs"));
}

/// A kind of telemetry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// Spans.
    Traces = 0,
    /// Log records and events.
    Logs = 1,
    /// Metrics.
    Metrics = 2,
}

impl Signal {
    /// Every signal, at the index of its number.
    pub const ALL: [Self; 3] = [Self::Traces, Self::Logs, Self::Metrics];

    /// The last part of the signal's OTLP/HTTP path.
    pub fn name(self) -> &'static str {
        match self {
            Self::Traces => "traces",
            Self::Logs => "logs",
            Self::Metrics => "metrics",
        }
    }

    /// The key under which an OTLP/JSON request lists its resources.
    fn json_list(self) -> &'static str {
        match self {
            Self::Traces => "resourceSpans",
            Self::Logs => "resourceLogs",
            Self::Metrics => "resourceMetrics",
        }
    }

    /// The path of the signal's gRPC method.
    pub fn grpc_path(self) -> &'static str {
        match self {
            Self::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Self::Logs => "/opentelemetry.proto.collector.logs.v1.LogsService/Export",
            Self::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        }
    }
}
