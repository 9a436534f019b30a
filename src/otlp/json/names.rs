//! Which field of OTLP a JSON key stands for.

use crate::otlp::Signal;
use crate::otlp::schema::{Field, Message, logs_request, metrics_request, traces_request};
use crate::otlp::schema::{resource_logs, resource_metrics, resource_spans};

/// Names from Tempo and from before OTLP 0.19, each with the name that the field has now.
const FORMER_NAMES: [(&str, &str); 6] = [
    ("batches", "resourceSpans"),
    ("instrumentationLibrarySpans", "scopeSpans"),
    ("instrumentationLibraryLogs", "scopeLogs"),
    ("instrumentationLibraryMetrics", "scopeMetrics"),
    ("instrumentationLibrary", "scope"),
    ("logs", "logRecords"),
];

/// What a key at the top of a request stands for.
#[derive(Clone, Copy)]
pub(super) enum TopKey {
    /// The list of resources.
    Resources(Signal, &'static Field),
    /// A list of scopes: the object is one resource, as Java's logging exporters print it.
    Scopes(Signal, &'static Field),
    /// The request is inside: `trace` in Tempo's replies, and `result` in Jaeger's.
    Wrapper,
    Unknown,
}

impl TopKey {
    pub(super) fn of(key: &[u8]) -> Self {
        if matches!(key, b"trace" | b"result") {
            return Self::Wrapper;
        }
        for (signal, request, resource) in [
            (Signal::Traces, &traces_request::SCHEMA, &resource_spans::SCHEMA),
            (Signal::Logs, &logs_request::SCHEMA, &resource_logs::SCHEMA),
            (Signal::Metrics, &metrics_request::SCHEMA, &resource_metrics::SCHEMA),
        ] {
            if let Some(resources) = find(request, key) {
                return Self::Resources(signal, resources);
            }
            if let (Some(Field { repeated: true, .. }), [resources]) = (find(resource, key), request.0) {
                return Self::Scopes(signal, resources);
            }
        }
        Self::Unknown
    }
}

#[inline]
pub(super) fn find(message: &'static Message, key: &[u8]) -> Option<&'static Field> {
    let exact = message.0.iter().find(|field| field.json.as_bytes() == key);
    exact.or_else(|| find_other_spelling(message, key))
}

/// Finds `trace_id`, `TraceId` and `traceID`, and former names. Ignoring them would lose spans unnoticed.
fn find_other_spelling(message: &'static Message, key: &[u8]) -> Option<&'static Field> {
    if let Some(field) = message.0.iter().find(|field| field.name.as_bytes() == key) {
        return Some(field);
    }
    let spells = |name: &str| {
        let letters = key.iter().filter(|&&byte| byte != b'_').map(u8::to_ascii_lowercase);
        key.len() <= 2 * name.len() && letters.eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
    };
    let renamed = FORMER_NAMES.iter().find(|(former, _)| spells(former)).map(|&(_, current)| current);
    message.0.iter().find(|field| spells(field.json) || renamed == Some(field.json))
}
