//! Makes the copy that may leave. It fails closed: a value is written only if a rule lets it.

mod lists;
mod text;

use foldhash::HashMap;
use serde::Deserialize;

use super::keys::Keys;
use super::read::{Committed, USER_KEYS};
use crate::error::ConfigError;
use crate::evidence::Hash;
use crate::otlp::item::{Attribute, BODY, Item};
use crate::otlp::schema::{
    any_value, event, instrumentation_scope, key_value, link, log_record, resource, span, status,
};
use crate::otlp::value::Value;
use crate::otlp::wire::{Fields, Wire, put, put_nested, put_set};

/// What stands in place of a value that may not leave.
pub const WITHHELD: &str = "[withheld]";

/// What stands before the hash of arguments or a result.
pub(crate) const HASH_PREFIX: &str = "sha256:";

/// The most keys whose withheld values are counted.
pub(crate) const MAX_COUNTED_KEYS: usize = 1000;

/// What the operator lets leave, beyond the built-in list.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ScrubConfig {
    /// Attribute keys. An entry that ends in `*` matches by prefix.
    pub keep: Vec<String>,
    /// What happens to spans and log records that have no AI attribute.
    pub other_telemetry: OtherTelemetry,
}

/// What happens to spans and log records that have no AI attribute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OtherTelemetry {
    /// They are scrubbed like the rest.
    #[default]
    Scrub,
    /// They leave untouched.
    Keep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    /// Never leaves.
    Content,
    Name,
    Label,
    /// The operator lets any value leave.
    Kept,
}

pub(super) struct Allowances {
    kept_prefixes: Vec<String>,
    other_telemetry: OtherTelemetry,
}

/// Scrubs the items of one request.
pub(super) struct Scrubber<'r, 'a> {
    keys: &'r Keys,
    allowances: &'r Allowances,
    /// How many values were withheld under each key.
    pub(super) withheld: HashMap<&'a [u8], u64>,
}

impl Allowances {
    /// The dialects must have marked their content keys in `keys` already.
    pub(super) fn new(config: &ScrubConfig, keys: &mut Keys) -> Result<Self, ConfigError> {
        for (list, rule) in
            [(lists::CONTENT, Rule::Content), (lists::NAMES, Rule::Name), (lists::LABELS, Rule::Label)]
        {
            list.split_whitespace().for_each(|key| keys.allow(key, rule));
        }
        let mut kept_prefixes = Vec::new();
        for key in &config.keep {
            match key.strip_suffix('*') {
                Some(prefix) => kept_prefixes.push(prefix.to_owned()),
                None if is_content(keys.rule(keys.id(key.as_bytes())), key.as_bytes()) => {
                    return Err(ConfigError::at(
                        "scrub.keep",
                        format!("{key} holds content, which never leaves; remove it"),
                    ));
                }
                None => keys.allow(key, Rule::Kept),
            }
        }
        Ok(Self { kept_prefixes, other_telemetry: config.other_telemetry })
    }
}

impl<'r, 'a> Scrubber<'r, 'a> {
    pub(super) fn new(keys: &'r Keys, allowances: &'r Allowances) -> Self {
        Self { keys, allowances, withheld: HashMap::default() }
    }

    pub(super) fn resource(&mut self, resource: &'a [u8], out: &mut Vec<u8>) {
        for (key, mut value) in Value::pairs(resource, resource::ATTRIBUTES).flatten() {
            if lists::COMMAND_LINES.iter().chain(&USER_KEYS).any(|line| line.as_bytes() == key)
                || is_content(self.keys.rule(self.keys.id(key)), key)
            {
                value = self.withhold(key);
            }
            value.put_pair(out, resource::ATTRIBUTES, key, 0);
        }
    }

    pub(super) fn scope(&mut self, scope: &'a [u8], out: &mut Vec<u8>) {
        for field in Fields(scope).flatten() {
            match field {
                (
                    number @ (instrumentation_scope::NAME | instrumentation_scope::VERSION),
                    Wire::Bytes(text),
                ) => {
                    put(
                        out,
                        number,
                        Wire::Bytes(unless_withheld(text, |text| {
                            text::is_label(text) || text::is_name(text)
                        })),
                    );
                }
                (number @ instrumentation_scope::ATTRIBUTES, Wire::Bytes(pair)) => {
                    let attribute = Attribute::read(pair, &|key| self.keys.id(key));
                    self.attributes(attribute.ok().as_slice(), number, &[None; 2], out);
                }
                _ => {}
            }
        }
    }

    /// Whether the operator lets this item, in which no dialect found anything, leave as it came.
    pub(super) fn leaves_untouched(&self, item: &Item) -> bool {
        let is_ai = |name: &[u8]| lists::AI_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
        let is_ai_content = |attribute: &Attribute| {
            // Bodies and error texts are content, but any software has them, so they do not show AI.
            let general = attribute.key == BODY
                || attribute.key.starts_with(b"exception.")
                || attribute.key == b"error.message";
            !general && is_content(self.keys.rule(attribute.id), attribute.key)
        };
        self.allowances.other_telemetry == OtherTelemetry::Keep
            && !item
                .attributes
                .iter()
                .chain(&item.inner)
                .any(|attribute| is_ai(attribute.key) || is_ai_content(attribute))
            && !item.events.iter().any(|event| is_ai(event.name))
            && !is_ai(item.name)
    }

    pub(super) fn span(&mut self, item: &Item<'a>, committed: &Committed<'_, 'a>, out: &mut Vec<u8>) {
        put(out, span::TRACE_ID, Wire::Bytes(item.trace_id));
        put(out, span::SPAN_ID, Wire::Bytes(item.span_id));
        put_set(
            out,
            span::TRACE_STATE,
            Wire::Bytes(text::sampling_state(item.trace_state).unwrap_or_default()),
        );
        put_set(out, span::PARENT_SPAN_ID, Wire::Bytes(item.parent_span_id));
        put(out, span::NAME, Wire::Bytes(self.span_name(item)));
        put_set(out, span::KIND, Wire::Varint(item.kind));
        put(out, span::START_TIME_UNIX_NANO, Wire::Fixed64(item.start));
        put(out, span::END_TIME_UNIX_NANO, Wire::Fixed64(item.end));
        let dropped = self.attributes(&item.attributes, span::ATTRIBUTES, committed, out);
        put_count(out, span::DROPPED_ATTRIBUTES_COUNT, item.dropped_attributes, dropped);
        for event in &item.events {
            put_nested(out, span::EVENTS, |out| {
                put_set(out, event::TIME_UNIX_NANO, Wire::Fixed64(event.time));
                put_set(out, event::NAME, Wire::Bytes(unless_withheld(event.name, text::is_identifier)));
                let dropped = self.attributes(item.attributes_of(event), event::ATTRIBUTES, committed, out);
                put_count(out, event::DROPPED_ATTRIBUTES_COUNT, event.dropped_attributes, dropped);
            });
        }
        put_count(out, span::DROPPED_EVENTS_COUNT, item.dropped_events, 0);
        for link in &item.links {
            put_nested(out, span::LINKS, |out| {
                put_ids(out, (link::TRACE_ID, link.trace_id), (link::SPAN_ID, link.span_id));
                put_set(
                    out,
                    link::TRACE_STATE,
                    Wire::Bytes(text::sampling_state(link.trace_state).unwrap_or_default()),
                );
                let dropped =
                    self.attributes(&item.inner[link.attributes.clone()], link::ATTRIBUTES, committed, out);
                put_count(out, link::DROPPED_ATTRIBUTES_COUNT, link.dropped_attributes, dropped);
                put_set(out, link::FLAGS, Wire::Fixed32(link.flags));
            });
        }
        put_count(out, span::DROPPED_LINKS_COUNT, item.dropped_links, 0);
        put_nested(out, span::STATUS, |out| {
            put_set(
                out,
                status::MESSAGE,
                Wire::Bytes(unless_withheld(item.status_message, <[u8]>::is_empty)),
            );
            put_set(out, status::CODE, Wire::Varint(item.status_code));
        });
        put_set(out, span::FLAGS, Wire::Fixed32(item.flags));
    }

    pub(super) fn log(&mut self, item: &Item<'a>, out: &mut Vec<u8>) {
        let (Some((body, attributes)), [event]) = (item.inner.split_last(), &item.events[..]) else {
            return;
        };
        put(out, log_record::TIME_UNIX_NANO, Wire::Fixed64(item.start));
        put_set(out, log_record::SEVERITY_NUMBER, Wire::Varint(item.kind));
        put_set(out, log_record::SEVERITY_TEXT, Wire::Bytes(unless_withheld(item.name, text::is_identifier)));
        if body.value != Value::Empty {
            Value::Text(WITHHELD.as_bytes()).put(out, log_record::BODY, 0);
        }
        let dropped = self.attributes(attributes, log_record::ATTRIBUTES, &[None; 2], out);
        put_count(out, log_record::DROPPED_ATTRIBUTES_COUNT, item.dropped_attributes, dropped);
        put_set(out, log_record::FLAGS, Wire::Fixed32(item.flags));
        put_ids(out, (log_record::TRACE_ID, item.trace_id), (log_record::SPAN_ID, item.span_id));
        put_set(out, log_record::OBSERVED_TIME_UNIX_NANO, Wire::Fixed64(item.end));
        put_set(out, log_record::EVENT_NAME, Wire::Bytes(unless_withheld(event.name, text::is_identifier)));
    }

    fn span_name(&self, item: &Item<'a>) -> &'a [u8] {
        let mut name = text::span_name(item.name).as_bytes();
        // A tool's name can have spaces, and leaves anyway as an attribute.
        if let Some(rest) =
            item.name.splitn(2, |&byte| byte == b' ').nth(1).filter(|_| name.len() < item.name.len())
            && name.contains(&b' ')
            && text::is_name(rest)
            && item.attributes.iter().any(|attribute| {
                attribute.value == Value::Text(rest) && self.keys.rule(attribute.id) == Some(Rule::Name)
            })
        {
            name = item.name;
        }
        // The conventions put some content at the end of the name too, such as a skill's resource.
        let content =
            item.attributes.iter().filter(|attribute| self.keys.rule(attribute.id) == Some(Rule::Content));
        for value in content.filter_map(|attribute| attribute.value.text()) {
            if let Some(before) = item.name.strip_suffix(value).and_then(|before| before.strip_suffix(b" ")) {
                name = &name[..name.len().min(before.len())];
            }
        }
        if name.is_empty() && !item.name.is_empty() { WITHHELD.as_bytes() } else { name }
    }

    /// Returns how many were dropped, because the key itself may be content.
    #[inline]
    fn attributes(
        &mut self,
        attributes: &[Attribute<'a>],
        number: u32,
        committed: &Committed<'_, 'a>,
        out: &mut Vec<u8>,
    ) -> u64 {
        let mut dropped = 0;
        for attribute in attributes {
            let Attribute { key, id, value } = *attribute;
            let rule = self.keys.rule(id);
            if rule.is_none() && (key.is_empty() || !text::is_label(key) || key.contains(&b'@')) {
                dropped += 1;
            } else if let Some((_, commitment)) =
                committed.iter().flatten().find(|(source, _)| std::ptr::eq(*source, attribute))
            {
                put_short_text(out, number, key, &hash_text(commitment.sha256));
            } else if self.may_leave(rule, key, value) {
                match value {
                    Value::Text(text) if text.is_ascii() => put_short_text(out, number, key, text),
                    _ => value.put_pair(out, number, key, 0),
                }
            } else {
                self.withhold(key);
                put_short_text(out, number, key, WITHHELD.as_bytes());
            }
        }
        dropped
    }

    #[inline]
    fn may_leave(&self, rule: Option<Rule>, key: &[u8], value: Value) -> bool {
        let under = |prefix: &str| key.starts_with(prefix.as_bytes());
        let listed = match rule {
            Some(Rule::Content) => return false,
            Some(Rule::Kept) => true,
            Some(Rule::Name) => is_plain(value, text::is_name),
            Some(Rule::Label) => is_plain(value, text::is_label),
            None => is_plain(value, |_| false) && lists::NUMBER_PREFIXES.iter().copied().any(under),
        };
        listed || self.allowances.kept_prefixes.iter().any(|prefix| under(prefix)) && !is_content(rule, key)
    }

    fn withhold(&mut self, key: &'a [u8]) -> Value<'static> {
        if self.withheld.len() < MAX_COUNTED_KEYS {
            *self.withheld.entry(key).or_default() += 1;
        }
        Value::Text(WITHHELD.as_bytes())
    }
}

/// The URL if it names only a version of the conventions. Any other could hold content, and becomes empty.
pub(super) fn schema_url(url: &[u8]) -> &[u8] {
    let version = url.strip_prefix(b"https://opentelemetry.io/schemas/");
    if version.is_some_and(|version| version.iter().all(|byte| b"0123456789.".contains(byte))) {
        url
    } else {
        &[]
    }
}

/// `sha256:` and the hash in hex.
pub(crate) fn hash_text(hash: Hash) -> [u8; 71] {
    let mut text = [0; 71];
    let (prefix, digits) = text.split_at_mut(HASH_PREFIX.len());
    prefix.copy_from_slice(HASH_PREFIX.as_bytes());
    digits.copy_from_slice(const_hex::Buffer::<32>::new().format(&hash.0).as_bytes());
    text
}

fn is_content(rule: Option<Rule>, key: &[u8]) -> bool {
    let by_affix = || {
        lists::CONTENT_PREFIXES.iter().any(|prefix| key.starts_with(prefix.as_bytes()))
            || lists::CONTENT_SUFFIXES.iter().any(|suffix| key.ends_with(suffix.as_bytes()))
    };
    rule.map_or_else(by_affix, |rule| rule == Rule::Content)
}

/// Whether the value is a number, a boolean, a text that `fits`, or a flat array of those.
#[inline]
fn is_plain(value: Value, fits: impl Fn(&[u8]) -> bool) -> bool {
    let is_scalar = |value| match value {
        Value::Empty | Value::Bool(_) | Value::Int(_) | Value::Double(_) => true,
        Value::Text(text) => fits(text),
        Value::Array(_) | Value::Map(_) | Value::Bytes(_) => false,
    };
    match value {
        Value::Array(array) => Value::items(array).all(|item| item.is_ok_and(is_scalar)),
        _ => is_scalar(value),
    }
}

fn unless_withheld(text: &[u8], may_leave: impl Fn(&[u8]) -> bool) -> &[u8] {
    if may_leave(text) { text } else { WITHHELD.as_bytes() }
}

/// Writes an attribute whose value is a text. Most are short enough for each length to take one byte, which is
/// written here directly, for speed.
#[inline]
fn put_short_text(out: &mut Vec<u8>, number: u32, key: &[u8], text: &[u8]) {
    let size = key.len() + text.len() + 6;
    if size >= 0x80 {
        return Value::Text(text).put_pair(out, number, key, 0);
    }
    let tag = |number: u32| (number << 3 | 2) as u8;
    out.extend_from_slice(&[tag(number), size as u8, tag(key_value::KEY), key.len() as u8]);
    out.extend_from_slice(key);
    out.extend_from_slice(&[
        tag(key_value::VALUE),
        text.len() as u8 + 2,
        tag(any_value::STRING_VALUE),
        text.len() as u8,
    ]);
    out.extend_from_slice(text);
}

fn put_count(out: &mut Vec<u8>, number: u32, reported: u64, dropped: u64) {
    put_set(out, number, Wire::Varint(reported.saturating_add(dropped).min(u32::MAX.into())));
}

/// Writes a trace id and a span id, each given with its field's number. One of the wrong length is left out: it
/// could hold content, and would make a Collector refuse the request.
fn put_ids(out: &mut Vec<u8>, trace: (u32, &[u8]), span: (u32, &[u8])) {
    for ((number, id), length) in [(trace, 16), (span, 8)] {
        if id.len() == length {
            put(out, number, Wire::Bytes(id));
        }
    }
}
