//! Turns a scrubbed request into the SDK's types. They are built from its bytes alone, so no content of the
//! original span can get into them.

use std::time::{Duration, SystemTime};

use opentelemetry::trace::{Event, Link, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId};
use opentelemetry::{Array, InstrumentationScope, KeyValue, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};

use super::encode::IS_REMOTE;
use crate::otlp::proto;
use crate::otlp::proto::any_value::Value as Any;

pub(super) fn resource(resource: proto::Resource, schema_url: Vec<u8>) -> Resource {
    let (builder, attributes) = (Resource::builder_empty(), pairs(resource.attributes));
    match schema_url.is_empty() {
        true => builder.with_attributes(attributes).build(),
        false => builder.with_schema_url(attributes, text(schema_url)).build(),
    }
}

pub(super) fn spans(group: proto::ScopeSpans) -> impl Iterator<Item = SpanData> {
    let scope = scope(group.scope.unwrap_or_default(), group.schema_url);
    group.spans.into_iter().map(move |data| span(data, scope.clone()))
}

fn scope(scope: proto::InstrumentationScope, schema_url: Vec<u8>) -> InstrumentationScope {
    let mut builder =
        InstrumentationScope::builder(text(scope.name)).with_attributes(pairs(scope.attributes));
    if !scope.version.is_empty() {
        builder = builder.with_version(text(scope.version));
    }
    if !schema_url.is_empty() {
        builder = builder.with_schema_url(text(schema_url));
    }
    builder.build()
}

fn span(span: proto::Span, instrumentation_scope: InstrumentationScope) -> SpanData {
    let span_kind = match span.kind() {
        proto::SpanKind::Unspecified | proto::SpanKind::Internal => SpanKind::Internal,
        proto::SpanKind::Server => SpanKind::Server,
        proto::SpanKind::Client => SpanKind::Client,
        proto::SpanKind::Producer => SpanKind::Producer,
        proto::SpanKind::Consumer => SpanKind::Consumer,
    };
    let (mut events, mut links) = (SpanEvents::default(), SpanLinks::default());
    events.events = span.events.into_iter().map(event).collect();
    events.dropped_count = span.dropped_events_count;
    links.links = span.links.into_iter().map(link).collect();
    links.dropped_count = span.dropped_links_count;
    SpanData {
        // On a span, OTLP's remote flag describes the parent, and not the span's own context.
        span_context: context(span.trace_id, span.span_id, span.trace_state, span.flags & !IS_REMOTE),
        parent_span_id: span_id(span.parent_span_id),
        parent_span_is_remote: span.flags & IS_REMOTE != 0,
        span_kind,
        name: text(span.name).into(),
        start_time: time(span.start_time_unix_nano),
        end_time: time(span.end_time_unix_nano),
        attributes: pairs(span.attributes),
        dropped_attributes_count: span.dropped_attributes_count,
        events,
        links,
        status: status(span.status.unwrap_or_default()),
        instrumentation_scope,
    }
}

fn event(event: proto::Event) -> Event {
    let (name, attributes) = (text(event.name), pairs(event.attributes));
    Event::new(name, time(event.time_unix_nano), attributes, event.dropped_attributes_count)
}

fn link(link: proto::Link) -> Link {
    let context = context(link.trace_id, link.span_id, link.trace_state, link.flags);
    Link::new(context, pairs(link.attributes), link.dropped_attributes_count)
}

fn status(status: proto::Status) -> Status {
    match status.code() {
        proto::StatusCode::Unset => Status::Unset,
        proto::StatusCode::Ok => Status::Ok,
        proto::StatusCode::Error => Status::error(text(status.message)),
    }
}

fn context(trace: Vec<u8>, span: Vec<u8>, state: Vec<u8>, flags: u32) -> SpanContext {
    SpanContext::new(
        TraceId::from_bytes(trace.try_into().unwrap_or_default()),
        span_id(span),
        TraceFlags::new(flags as u8),
        flags & IS_REMOTE != 0,
        text(state).parse().unwrap_or_default(),
    )
}

fn pairs(pairs: Vec<proto::KeyValue>) -> Vec<KeyValue> {
    let pair = |pair: proto::KeyValue| Some(KeyValue::new(text(pair.key), value(pair.value?.value?)?));
    pairs.into_iter().filter_map(pair).collect()
}

/// The SDK has neither maps nor bytes, so its spans have none.
fn value(value: Any) -> Option<Value> {
    Some(match value {
        Any::StringValue(bytes) => text(bytes).into(),
        Any::BoolValue(flag) => flag.into(),
        Any::IntValue(int) => int.into(),
        Any::DoubleValue(double) => double.into(),
        Any::ArrayValue(items) => Value::Array(array(items.values)),
        Any::KvlistValue(_) | Any::BytesValue(_) => return None,
    })
}

/// The items of the SDK's arrays are of one type.
fn array(items: Vec<proto::AnyValue>) -> Array {
    let mut array = match items.first().and_then(|item| item.value.as_ref()) {
        Some(Any::BoolValue(_)) => Array::Bool(Vec::new()),
        Some(Any::IntValue(_)) => Array::I64(Vec::new()),
        Some(Any::DoubleValue(_)) => Array::F64(Vec::new()),
        _ => Array::String(Vec::new()),
    };
    for item in items.into_iter().filter_map(|item| item.value) {
        match (&mut array, item) {
            (Array::Bool(flags), Any::BoolValue(flag)) => flags.push(flag),
            (Array::I64(ints), Any::IntValue(int)) => ints.push(int),
            (Array::F64(doubles), Any::DoubleValue(double)) => doubles.push(double),
            (Array::String(texts), Any::StringValue(bytes)) => texts.push(text(bytes).into()),
            _ => {}
        }
    }
    array
}

fn span_id(id: Vec<u8>) -> SpanId {
    SpanId::from_bytes(id.try_into().unwrap_or_default())
}

fn time(nanos: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_default()
}
