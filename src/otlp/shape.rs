//! Refuses a request that would otherwise be read as empty, or with some of its items overlooked.
//!
//! OTLP tells receivers to ignore unknown fields. Followed blindly, that turns any other format into an
//! empty success. So an unknown field is ignored only if it holds no items, and is not all there is.

use std::fmt;

use super::Signal;
use super::envelope::{self, OLD_SCOPES};
use super::schema::{log_record, metric, resource_spans, span, traces_request};
use super::wire::{Fields, Malformed, Wire};

/// How many items are looked at to tell which signal a request is of.
const SAMPLE: usize = 64;
/// How many messages deep an unknown field is searched for items.
const SEARCH_DEPTH: usize = 5;
const MAX_QUOTED_KEY: usize = 40;

/// Why a request is refused as a whole.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum WrongShape {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has spans or log records where OTLP has none, at {0}; export them as OTLP")]
    MisplacedItems(FieldName),
    #[error("it has {0}, which OTLP does not define there, and nothing that OTLP does; export it as OTLP")]
    OnlyUnknown(FieldName),
    #[error("it has {name} (`{list}`), which need a request of their own to /v1/{name}", name = .0.name(), list = .0.json_list())]
    OtherSignal(Signal),
    #[error(
        "its `status` says that Tempo returned only a part of the trace; raise Tempo's `max_bytes_per_trace`"
    )]
    PartialTrace,
}

/// A field that OTLP does not define, in a form that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FieldName {
    Number(u32),
    Key(String),
    /// A key that does not look like a field's name, and so may be content.
    Unprintable,
}

/// Checks the resources and scopes of a protobuf request. Of the items, it normally reads only the first.
pub(crate) fn check(signal: Signal, request: &[u8]) -> Result<(), WrongShape> {
    let mut unknown = None;
    let mut has_items = false;
    check_fields(request, |number| number == traces_request::RESOURCE_SPANS, &mut unknown)?;
    let in_group = |number| number <= resource_spans::SCHEMA_URL;
    for resource in envelope::resources(request) {
        let resource = resource?;
        check_fields(resource.body, |number| in_group(number) || number == OLD_SCOPES, &mut unknown)?;
        let mut is_empty = true;
        for scope in resource.scopes() {
            let scope = scope?;
            check_fields(scope.body, in_group, &mut unknown)?;
            is_empty &= scope.items().next().is_none();
        }
        // A request inside another message, as in Tempo's replies, looks like a resource without items.
        if is_empty && holds_item(resource.body, SEARCH_DEPTH) {
            return Err(WrongShape::MisplacedItems(FieldName::Number(traces_request::RESOURCE_SPANS)));
        }
        has_items |= !is_empty;
    }
    if let Some(number) = unknown.filter(|_| !has_items) {
        return Err(WrongShape::OnlyUnknown(FieldName::Number(number)));
    }
    let mut signals = envelope::items(request).take(SAMPLE).map(evident_signal);
    match signals.next().flatten() {
        Some(other) if other != signal && signals.all(|next| next == Some(other)) => {
            Err(WrongShape::OtherSignal(other))
        }
        _ => Ok(()),
    }
}

/// Notes the first unknown field of a message in `unknown`, and fails if any such field holds items.
fn check_fields(
    message: &[u8],
    is_known: impl Fn(u32) -> bool,
    unknown: &mut Option<u32>,
) -> Result<(), WrongShape> {
    for field in Fields(message) {
        match field? {
            (number, Wire::Bytes(_)) if is_known(number) => {}
            (number, Wire::Bytes(bytes)) if holds_item(bytes, SEARCH_DEPTH) => {
                return Err(WrongShape::MisplacedItems(FieldName::Number(number)));
            }
            (number, _) => *unknown = unknown.or(Some(number)),
        }
    }
    Ok(())
}

/// Whether a message, or one within it, has a trace id and a span id where a span or a log record has them.
fn holds_item(message: &[u8], depth: usize) -> bool {
    let (mut has_trace_id, mut has_span_id, mut has_time) = (false, false, false);
    for field in Fields(message).flatten() {
        match field {
            (span::TRACE_ID | log_record::TRACE_ID, Wire::Bytes(id)) if id.len() == 16 => has_trace_id = true,
            (span::SPAN_ID | log_record::SPAN_ID, Wire::Bytes(id)) if id.len() == 8 => has_span_id = true,
            (_, Wire::Fixed64(_)) => has_time = true,
            (_, Wire::Bytes(inner)) if depth > 0 && holds_item(inner, depth - 1) => return true,
            _ => {}
        }
    }
    // Without the time, an attribute with a key of 16 bytes and a value of 8 would match.
    has_trace_id && has_span_id && has_time
}

/// The signal of an item, if it has a field that the readers of the other signals would refuse.
fn evident_signal(item: &[u8]) -> Option<Signal> {
    let signal = envelope::signal_of(item)?;
    let mut fields = Fields(item).flatten();
    let is_evident = match signal {
        Signal::Traces => fields.any(|field| matches!(field, (span::TRACE_ID, Wire::Bytes(_)))),
        Signal::Logs => fields.any(|field| {
            matches!(
                field,
                (log_record::TIME_UNIX_NANO | log_record::OBSERVED_TIME_UNIX_NANO, Wire::Fixed64(_))
                    | (log_record::SEVERITY_NUMBER, Wire::Varint(_))
            )
        }),
        // A description of 8 bytes could be a span id.
        Signal::Metrics => {
            !fields.any(|field| matches!(field, (metric::DESCRIPTION, Wire::Bytes(id)) if id.len() == 8))
        }
    };
    is_evident.then_some(signal)
}

impl FieldName {
    pub(super) fn of_key(key: &[u8]) -> Self {
        let is_name = (1..=MAX_QUOTED_KEY).contains(&key.len())
            && key.iter().all(|&byte| byte.is_ascii_alphabetic() || byte == b'_');
        if is_name { Self::Key(String::from_utf8_lossy(key).into()) } else { Self::Unprintable }
    }
}

impl fmt::Display for FieldName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "the protobuf field {number}"),
            Self::Key(key) => write!(f, "the field `{key}`"),
            Self::Unprintable => f.write_str("a field whose name may be content"),
        }
    }
}
