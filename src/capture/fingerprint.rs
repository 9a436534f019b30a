//! A hash of a span that tells a resend from a different span with the same id.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::otlp::item::{Attribute, Item};
use crate::otlp::schema::key_value_list;
use crate::otlp::value::Value;

const MAX_DIGEST_DEPTH: usize = 256;

/// It does not depend on the encoding, or on the order of attributes or events. It is not keyed yet.
///
/// Without `with_content`, it covers only what is kept of an ordinary span: its parent and its times.
#[inline]
pub(super) fn of(item: &Item, with_content: bool) -> u64 {
    let digest = xxh3_64_with_seed(item.parent_span_id, item.start ^ item.end.rotate_left(32));
    if !with_content {
        return digest;
    }
    // An event's attributes are hashed with the event, so that values cannot move from one event to another unnoticed.
    let events = item.events.iter().map(|event| {
        let attributes = attributes_digest(item.attributes_of(event));
        xxh3_64_with_seed(&attributes.to_le_bytes(), xxh3_64_with_seed(event.name, event.time))
    });
    let links =
        item.links.iter().map(|link| xxh3_64_with_seed(link.trace_id, xxh3_64_with_seed(link.span_id, 0)));
    let texts = [item.span_id, item.name, item.status_message];
    let own = texts.into_iter().fold(digest ^ item.status_code, |seed, text| xxh3_64_with_seed(text, seed));
    events.chain(links).fold(own.wrapping_add(attributes_digest(&item.attributes)), u64::wrapping_add)
}

fn attributes_digest(attributes: &[Attribute]) -> u64 {
    let digests = attributes
        .iter()
        .map(|attribute| value_digest(attribute.value, xxh3_64_with_seed(attribute.key, 0), 0));
    digests.fold(0, u64::wrapping_add)
}

fn value_digest(value: Value, seed: u64, depth: usize) -> u64 {
    match value {
        Value::Array(array) if depth < MAX_DIGEST_DEPTH => Value::items(array)
            .flatten()
            .fold(!seed, |seed, item| value_digest(item, seed.rotate_left(1), depth + 1)),
        Value::Map(map) if depth < MAX_DIGEST_DEPTH => Value::pairs(map, key_value_list::VALUES)
            .flatten()
            .map(|(key, value)| value_digest(value, xxh3_64_with_seed(key, seed), depth + 1))
            .fold(seed, u64::wrapping_add),
        Value::Text(bytes) | Value::Bytes(bytes) | Value::Array(bytes) | Value::Map(bytes) => {
            xxh3_64_with_seed(bytes, seed)
        }
        Value::Empty => seed,
        Value::Bool(flag) => xxh3_64_with_seed(&[flag.into()], seed),
        Value::Int(int) => xxh3_64_with_seed(&int.to_le_bytes(), seed),
        Value::Double(double) => xxh3_64_with_seed(&double.to_le_bytes(), seed),
    }
}
