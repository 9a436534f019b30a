//! The SDK's spans as an OTLP request, which is then read like any other.

use std::time::SystemTime;

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status};
use opentelemetry::{Array, InstrumentationScope, Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SpanData;

use crate::otlp::envelope::Packer;
use crate::otlp::proto;
use crate::otlp::schema::{
    any_value, array_value, event, instrumentation_scope, key_value, link, resource, span, status,
};
use crate::otlp::value::Value;
use crate::otlp::wire::{Wire, put, put_nested, put_set};

/// The bits of `flags` which say that it is known whether a parent or a link is remote, and that it is.
const HAS_IS_REMOTE: u32 = 0x100;
pub(super) const IS_REMOTE: u32 = 0x200;

pub(super) fn request(resource: &Resource, spans: &[SpanData]) -> Vec<u8> {
    let mut packer = Packer::new(usize::MAX, 512 * spans.len());
    packer.resource(resource.schema_url().unwrap_or_default().as_bytes(), |out| {
        resource.iter().for_each(|(key, value)| put_pair(out, resource::ATTRIBUTES, key, value));
    });
    for spans in spans.chunk_by(|a, b| a.instrumentation_scope == b.instrumentation_scope) {
        let scope = &spans[0].instrumentation_scope;
        packer.scope(scope.schema_url().unwrap_or_default().as_bytes(), |out| put_scope(out, scope));
        spans.iter().for_each(|span| packer.item(|out| put_span(out, span)));
    }
    packer.finish().pop().unwrap_or_default()
}

pub(super) fn status_message(status: &Status) -> &str {
    match status {
        Status::Error { description } => description,
        Status::Unset | Status::Ok => "",
    }
}

fn put_scope(out: &mut Vec<u8>, scope: &InstrumentationScope) {
    put_text(out, instrumentation_scope::NAME, scope.name());
    put_text(out, instrumentation_scope::VERSION, scope.version().unwrap_or_default());
    put_pairs(out, instrumentation_scope::ATTRIBUTES, scope.attributes());
}

fn put_span(out: &mut Vec<u8>, span: &SpanData) {
    let context = &span.span_context;
    put_context(out, [span::TRACE_ID, span::SPAN_ID, span::TRACE_STATE], context);
    if span.parent_span_id != SpanId::INVALID {
        put(out, span::PARENT_SPAN_ID, Wire::Bytes(&span.parent_span_id.to_bytes()));
    }
    put_text(out, span::NAME, &span.name);
    let kind = match span.span_kind {
        SpanKind::Internal => proto::SpanKind::Internal,
        SpanKind::Server => proto::SpanKind::Server,
        SpanKind::Client => proto::SpanKind::Client,
        SpanKind::Producer => proto::SpanKind::Producer,
        SpanKind::Consumer => proto::SpanKind::Consumer,
    };
    put(out, span::KIND, Wire::Varint(kind as u64));
    put_time(out, span::START_TIME_UNIX_NANO, span.start_time);
    put_time(out, span::END_TIME_UNIX_NANO, span.end_time);
    put_pairs(out, span::ATTRIBUTES, &span.attributes);
    put_count(out, span::DROPPED_ATTRIBUTES_COUNT, span.dropped_attributes_count);
    for event in span.events.iter() {
        put_nested(out, span::EVENTS, |out| {
            put_time(out, event::TIME_UNIX_NANO, event.timestamp);
            put_text(out, event::NAME, &event.name);
            put_pairs(out, event::ATTRIBUTES, &event.attributes);
            put_count(out, event::DROPPED_ATTRIBUTES_COUNT, event.dropped_attributes_count);
        });
    }
    put_count(out, span::DROPPED_EVENTS_COUNT, span.events.dropped_count);
    for link in span.links.iter() {
        put_nested(out, span::LINKS, |out| {
            put_context(out, [link::TRACE_ID, link::SPAN_ID, link::TRACE_STATE], &link.span_context);
            put_pairs(out, link::ATTRIBUTES, &link.attributes);
            put_count(out, link::DROPPED_ATTRIBUTES_COUNT, link.dropped_attributes_count);
            put(out, link::FLAGS, flags(&link.span_context, link.span_context.is_remote()));
        });
    }
    put_count(out, span::DROPPED_LINKS_COUNT, span.links.dropped_count);
    put_nested(out, span::STATUS, |out| {
        let code = match span.status {
            Status::Unset => proto::StatusCode::Unset,
            Status::Ok => proto::StatusCode::Ok,
            Status::Error { .. } => proto::StatusCode::Error,
        };
        put_text(out, status::MESSAGE, status_message(&span.status));
        put_set(out, status::CODE, Wire::Varint(code as u64));
    });
    put(out, span::FLAGS, flags(context, span.parent_span_is_remote));
}

fn put_context(out: &mut Vec<u8>, [trace, span, state]: [u32; 3], context: &SpanContext) {
    put(out, trace, Wire::Bytes(&context.trace_id().to_bytes()));
    put(out, span, Wire::Bytes(&context.span_id().to_bytes()));
    put_text(out, state, &context.trace_state().header());
}

fn flags(context: &SpanContext, is_remote: bool) -> Wire<'static> {
    let remote = if is_remote { IS_REMOTE } else { 0 };
    Wire::Fixed32(u32::from(context.trace_flags().to_u8()) | HAS_IS_REMOTE | remote)
}

fn put_pairs<'a>(out: &mut Vec<u8>, number: u32, pairs: impl IntoIterator<Item = &'a KeyValue>) {
    pairs.into_iter().for_each(|pair| put_pair(out, number, &pair.key, &pair.value));
}

fn put_pair(out: &mut Vec<u8>, number: u32, key: &Key, value: &opentelemetry::Value) {
    use opentelemetry::Value::{self as Any, Bool, F64, I64};

    put_nested(out, number, |out| {
        put_text(out, key_value::KEY, key.as_str());
        match value {
            Bool(flag) => Value::Bool(*flag).put(out, key_value::VALUE, 0),
            I64(int) => Value::Int(*int).put(out, key_value::VALUE, 0),
            F64(double) => Value::Double(*double).put(out, key_value::VALUE, 0),
            Any::Array(Array::Bool(items)) => put_array(out, items.iter().copied().map(Value::Bool)),
            Any::Array(Array::I64(items)) => put_array(out, items.iter().copied().map(Value::Int)),
            Any::Array(Array::F64(items)) => put_array(out, items.iter().copied().map(Value::Double)),
            Any::Array(Array::String(items)) => {
                put_array(out, items.iter().map(|text| Value::Text(text.as_str().as_bytes())));
            }
            text => Value::Text(text.as_str().as_bytes()).put(out, key_value::VALUE, 0),
        }
    });
}

fn put_array<'a>(out: &mut Vec<u8>, items: impl Iterator<Item = Value<'a>>) {
    put_nested(out, key_value::VALUE, |out| {
        put_nested(out, any_value::ARRAY_VALUE, |out| {
            items.for_each(|item| item.put(out, array_value::VALUES, 1));
        });
    });
}

fn put_text(out: &mut Vec<u8>, number: u32, text: &str) {
    put_set(out, number, Wire::Bytes(text.as_bytes()));
}

fn put_count(out: &mut Vec<u8>, number: u32, count: u32) {
    put_set(out, number, Wire::Varint(count.into()));
}

fn put_time(out: &mut Vec<u8>, number: u32, time: SystemTime) {
    let nanos = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    put(out, number, Wire::Fixed64(nanos.try_into().unwrap_or(u64::MAX)));
}
