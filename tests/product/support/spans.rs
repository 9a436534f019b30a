//! Spans in the opentelemetry-proto crate's types, so that what we read is checked against its encoder.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, KeyValueList, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
pub use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::Event;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Status};
use prost::Message as _;
use serde_json::Value;

pub const ARGUMENTS: &str = "gen_ai.tool.call.arguments";
pub const RESULT: &str = "gen_ai.tool.call.result";
pub const OUTPUT: &str = "gen_ai.output.messages";
pub const CALL_ID: &str = "gen_ai.tool.call.id";

/// The span id of [`root`].
pub const ROOT: u64 = 1;

/// Span `id` starts `id` seconds after this.
const EPOCH: u64 = 1_800_000_000;

pub fn trace_id(trace: u64) -> Vec<u8> {
    [trace.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes(), trace.to_be_bytes()].concat()
}

pub fn run_id(trace: u64) -> String {
    const_hex::encode(trace_id(trace))
}

pub fn nanos(second: u64) -> u64 {
    (EPOCH + second) * 1_000_000_000
}

/// A `parent` of 0 is none.
pub fn span(trace: u64, id: u64, parent: u64, name: &str) -> Span {
    Span {
        trace_id: trace_id(trace),
        span_id: id.to_be_bytes().into(),
        parent_span_id: if parent == 0 { Vec::new() } else { parent.to_be_bytes().into() },
        name: name.into(),
        kind: 1,
        start_time_unix_nano: nanos(id),
        end_time_unix_nano: nanos(id) + 500_000_000,
        ..Span::default()
    }
}

pub fn root(trace: u64) -> Span {
    span(trace, ROOT, 0, "invoke_agent support")
        .with("gen_ai.operation.name", "invoke_agent")
        .with("gen_ai.agent.name", "support")
}

/// A call under the root.
pub fn tool(trace: u64, id: u64, name: &str) -> Span {
    span(trace, id, ROOT, &format!("execute_tool {name}"))
        .with("gen_ai.operation.name", "execute_tool")
        .with("gen_ai.tool.name", name)
}

/// The same spans, an hour later.
pub fn later(spans: &[Span]) -> Vec<Span> {
    const HOUR: u64 = 3_600_000_000_000;
    let mut spans = spans.to_vec();
    for span in &mut spans {
        span.start_time_unix_nano += HOUR;
        span.end_time_unix_nano += HOUR;
        span.events.iter_mut().for_each(|event| event.time_unix_nano += HOUR);
    }
    spans
}

/// A model's turn under the root, whose output was not captured.
pub fn chat(trace: u64, id: u64) -> Span {
    span(trace, id, ROOT, "chat").with("gen_ai.operation.name", "chat")
}

/// A model's turn under the root, whose output is one message with these parts.
pub fn reply(trace: u64, id: u64, parts: Value) -> Span {
    chat(trace, id).with(OUTPUT, serde_json::json!([{"role": "assistant", "parts": parts}]).to_string())
}

pub trait Build {
    fn with(self, key: &str, value: impl Into<Value>) -> Self;
    fn under(self, parent: u64) -> Self;
    fn failed(self, message: &str) -> Self;
    fn event(self, second: u64, name: &str, attributes: Value) -> Self;
}

impl Build for Span {
    fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.attributes.push(pair(key, value.into()));
        self
    }

    fn under(self, parent: u64) -> Self {
        Self { parent_span_id: parent.to_be_bytes().into(), ..self }
    }

    fn failed(self, message: &str) -> Self {
        Self { status: Some(Status { code: 2, message: message.into() }), ..self }
    }

    fn event(mut self, second: u64, name: &str, attributes: Value) -> Self {
        self.events.push(Event {
            time_unix_nano: nanos(second),
            name: name.into(),
            attributes: pairs(attributes),
            ..Event::default()
        });
        self
    }
}

pub fn pair(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(any(value)), ..KeyValue::default() }
}

pub fn pairs(object: Value) -> Vec<KeyValue> {
    object.as_object().unwrap().iter().map(|(key, value)| pair(key, value.clone())).collect()
}

pub fn any(value: Value) -> AnyValue {
    let value = match value {
        Value::Null => return AnyValue::default(),
        Value::Bool(flag) => any_value::Value::BoolValue(flag),
        Value::String(text) => any_value::Value::StringValue(text),
        Value::Number(number) => number
            .as_i64()
            .map_or(any_value::Value::DoubleValue(number.as_f64().unwrap()), any_value::Value::IntValue),
        Value::Array(items) => {
            any_value::Value::ArrayValue(ArrayValue { values: items.into_iter().map(any).collect() })
        }
        object => any_value::Value::KvlistValue(KeyValueList { values: pairs(object) }),
    };
    AnyValue { value: Some(value) }
}

pub fn message(service: &str, spans: &[Span]) -> ExportTraceServiceRequest {
    let resource = Resource { attributes: vec![pair("service.name", service.into())], ..Resource::default() };
    let scope_spans = vec![ScopeSpans { spans: spans.into(), ..ScopeSpans::default() }];
    ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(resource),
            scope_spans,
            ..ResourceSpans::default()
        }],
    }
}

/// A protobuf request from the service `support-agent`.
pub fn request(spans: &[Span]) -> Vec<u8> {
    message("support-agent", spans).encode_to_vec()
}

pub fn spans_in(request: &[u8]) -> Vec<Span> {
    let request = ExportTraceServiceRequest::decode(request).unwrap();
    request
        .resource_spans
        .into_iter()
        .flat_map(|resource| resource.scope_spans)
        .flat_map(|scope| scope.spans)
        .collect()
}

/// The text under `key`.
pub fn text<'a>(attributes: &'a [KeyValue], key: &str) -> Option<&'a str> {
    match attributes.iter().rfind(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()? {
        any_value::Value::StringValue(text) => Some(text),
        _ => None,
    }
}
