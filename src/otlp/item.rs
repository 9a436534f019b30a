//! Spans and log records, read in place into buffers that are used again for the next one.

use std::ops::Range;

use super::schema::{Message, Type, any_value, event, key_value, link, log_record, span, status};
use super::value::Value;
use super::wire::{Fields, Malformed, Wire, put};
use crate::evidence::{RunId, SpanId};

/// The most attributes, events and links that one item may have in all.
pub(crate) const MAX_PARTS: usize = 65_536;

/// The key under which a log record's body is listed among its attributes.
pub(crate) const BODY: &[u8] = b"$body";

/// The largest field number that protobuf allows. [`mark_unreadable`] puts the name of a faulty field under it.
const FAULTY_FIELD: u32 = (1 << 29) - 1;

/// Why one item of a request is not accepted. Nothing of the item is quoted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Refusal {
    #[error("a field is malformed, of the wrong type or nested more than 256 deep")]
    Malformed,
    #[error("the field `{0}` is malformed or of the wrong type")]
    Field(&'static str),
    #[error("the field `{0}` is not an id in hex or base64")]
    IdEncoding(&'static str),
    #[error(
        "a span needs a trace id of 16 bytes and a span id of 8, not all zero, and a parent id of 8 or none"
    )]
    Ids,
    #[error("it has more than {MAX_PARTS} attributes, events and links")]
    TooManyParts,
    #[error("its run has more spans than `limits.spans_per_run`")]
    RunTooLarge,
    #[error("its run was deleted at the end of its retention period")]
    RunExpired,
}

/// A span or a log record. A log record is stored like a span whose only event holds its attributes and body.
#[derive(Default)]
pub(crate) struct Item<'a> {
    pub(crate) trace_id: &'a [u8],
    pub(crate) span_id: &'a [u8],
    pub(crate) parent_span_id: &'a [u8],
    pub(crate) trace_state: &'a [u8],
    /// For a log record, its severity text.
    pub(crate) name: &'a [u8],
    /// For a log record, its severity number.
    pub(crate) kind: u64,
    pub(crate) flags: u32,
    pub(crate) start: u64,
    /// For a log record, when it was observed.
    pub(crate) end: u64,
    pub(crate) status_code: u64,
    pub(crate) status_message: &'a [u8],
    pub(crate) dropped_attributes: u64,
    pub(crate) dropped_events: u64,
    pub(crate) dropped_links: u64,
    pub(crate) attributes: Vec<Attribute<'a>>,
    pub(crate) events: Vec<Event<'a>>,
    pub(crate) links: Vec<Link<'a>>,
    /// The attributes of all events and links. Each of those has its range in this list.
    pub(crate) inner: Vec<Attribute<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Attribute<'a> {
    pub(crate) key: &'a [u8],
    /// The number that the caller's `keys` function gave this key, so that it is looked up only once.
    pub(crate) id: KeyId,
    pub(crate) value: Value<'a>,
}

pub(crate) type KeyId = u16;

#[derive(Default)]
pub(crate) struct Event<'a> {
    pub(crate) time: u64,
    pub(crate) name: &'a [u8],
    pub(crate) attributes: Range<usize>,
    pub(crate) dropped_attributes: u64,
}

#[derive(Default)]
pub(crate) struct Link<'a> {
    pub(crate) trace_id: &'a [u8],
    pub(crate) span_id: &'a [u8],
    pub(crate) trace_state: &'a [u8],
    pub(crate) attributes: Range<usize>,
    pub(crate) dropped_attributes: u64,
    pub(crate) flags: u32,
}

impl<'a> Item<'a> {
    /// After a refusal, the fields before the fault are set.
    pub(crate) fn read_span(
        &mut self,
        bytes: &'a [u8],
        keys: &impl Fn(&[u8]) -> KeyId,
    ) -> Result<(), Refusal> {
        self.clear();
        for field in Fields(bytes) {
            match field? {
                (span::ATTRIBUTES, Wire::Bytes(pair)) => {
                    self.check_part_limit()?;
                    self.attributes.push(Attribute::read(pair, keys)?);
                }
                (span::TRACE_ID, Wire::Bytes(id)) => self.trace_id = id,
                (span::SPAN_ID, Wire::Bytes(id)) => self.span_id = id,
                (span::PARENT_SPAN_ID, Wire::Bytes(id)) => self.parent_span_id = id,
                (span::TRACE_STATE, Wire::Bytes(state)) => self.trace_state = state,
                (span::NAME, Wire::Bytes(name)) => self.name = name,
                (span::KIND, Wire::Varint(kind)) => self.kind = kind,
                (span::FLAGS, Wire::Fixed32(flags)) => self.flags = flags,
                (span::START_TIME_UNIX_NANO, Wire::Fixed64(time)) => self.start = time,
                (span::END_TIME_UNIX_NANO, Wire::Fixed64(time)) => self.end = time,
                (span::DROPPED_ATTRIBUTES_COUNT, Wire::Varint(count)) => self.dropped_attributes = count,
                (span::DROPPED_EVENTS_COUNT, Wire::Varint(count)) => self.dropped_events = count,
                (span::DROPPED_LINKS_COUNT, Wire::Varint(count)) => self.dropped_links = count,
                (span::EVENTS, Wire::Bytes(event)) => self.read_event(event, keys)?,
                (span::LINKS, Wire::Bytes(link)) => self.read_link(link, keys)?,
                (span::STATUS, Wire::Bytes(status)) => self.read_status(status)?,
                (number @ ..=span::FLAGS, _) => return Err(Refusal::wrong_type(&span::SCHEMA, number)),
                (FAULTY_FIELD, Wire::Bytes(name)) => return Err(Refusal::faulty_field(name)),
                _ => {}
            }
        }
        match (self.run(), self.id(), self.parent_span_id.len()) {
            (Some(_), Some(_), 0 | 8) => Ok(()),
            _ => Err(Refusal::Ids),
        }
    }

    pub(crate) fn read_log(
        &mut self,
        bytes: &'a [u8],
        keys: &impl Fn(&[u8]) -> KeyId,
    ) -> Result<(), Refusal> {
        self.clear();
        let mut event = Event::default();
        let mut body = Value::Empty;
        for field in Fields(bytes) {
            match field? {
                (log_record::ATTRIBUTES, Wire::Bytes(pair)) => self.read_inner(pair, keys)?,
                (log_record::TIME_UNIX_NANO, Wire::Fixed64(time)) => self.start = time,
                (log_record::OBSERVED_TIME_UNIX_NANO, Wire::Fixed64(time)) => self.end = time,
                (log_record::SEVERITY_NUMBER, Wire::Varint(severity)) => self.kind = severity,
                (log_record::SEVERITY_TEXT, Wire::Bytes(severity)) => self.name = severity,
                (log_record::BODY, Wire::Bytes(value)) => body = Value::read(value)?,
                (log_record::DROPPED_ATTRIBUTES_COUNT, Wire::Varint(count)) => {
                    self.dropped_attributes = count
                }
                (log_record::FLAGS, Wire::Fixed32(flags)) => self.flags = flags,
                (log_record::TRACE_ID, Wire::Bytes(id)) => self.trace_id = id,
                (log_record::SPAN_ID, Wire::Bytes(id)) => self.span_id = id,
                (log_record::EVENT_NAME, Wire::Bytes(name)) => event.name = name,
                (number @ ..=log_record::SEVERITY_TEXT, _) => {
                    return Err(Refusal::wrong_type(&log_record::SCHEMA, number));
                }
                (FAULTY_FIELD, Wire::Bytes(name)) => return Err(Refusal::faulty_field(name)),
                _ => {}
            }
        }
        // Before the field existed, the event's name was an attribute.
        if event.name.is_empty() {
            let named = self.inner.iter().rfind(|attribute| attribute.key == b"event.name");
            event.name = named.and_then(|attribute| attribute.value.text()).unwrap_or_default();
        }
        self.inner.push(Attribute { key: BODY, id: keys(BODY), value: body });
        event.time = if self.start == 0 { self.end } else { self.start };
        event.attributes = 0..self.inner.len();
        self.events.push(event);
        Ok(())
    }

    pub(crate) fn run(&self) -> Option<RunId> {
        valid_id(self.trace_id).map(RunId)
    }

    pub(crate) fn id(&self) -> Option<SpanId> {
        valid_id(self.span_id).map(SpanId)
    }

    pub(crate) fn parent(&self) -> Option<SpanId> {
        valid_id(self.parent_span_id).map(SpanId)
    }

    pub(crate) fn has_remote_parent(&self) -> bool {
        self.flags & 0x300 == 0x300
    }

    pub(crate) fn attributes_of(&self, event: &Event) -> &[Attribute<'a>] {
        &self.inner[event.attributes.clone()]
    }

    fn read_event(&mut self, bytes: &'a [u8], keys: &impl Fn(&[u8]) -> KeyId) -> Result<(), Refusal> {
        self.check_part_limit()?;
        let (mut event, first) = (Event::default(), self.inner.len());
        for field in Fields(bytes) {
            match field? {
                (event::TIME_UNIX_NANO, Wire::Fixed64(time)) => event.time = time,
                (event::NAME, Wire::Bytes(name)) => event.name = name,
                (event::ATTRIBUTES, Wire::Bytes(pair)) => self.read_inner(pair, keys)?,
                (event::DROPPED_ATTRIBUTES_COUNT, Wire::Varint(count)) => event.dropped_attributes = count,
                _ => {}
            }
        }
        self.events.push(Event { attributes: first..self.inner.len(), ..event });
        Ok(())
    }

    fn read_link(&mut self, bytes: &'a [u8], keys: &impl Fn(&[u8]) -> KeyId) -> Result<(), Refusal> {
        self.check_part_limit()?;
        let (mut link, first) = (Link::default(), self.inner.len());
        for field in Fields(bytes) {
            match field? {
                (link::TRACE_ID, Wire::Bytes(id)) => link.trace_id = id,
                (link::SPAN_ID, Wire::Bytes(id)) => link.span_id = id,
                (link::TRACE_STATE, Wire::Bytes(state)) => link.trace_state = state,
                (link::ATTRIBUTES, Wire::Bytes(pair)) => self.read_inner(pair, keys)?,
                (link::DROPPED_ATTRIBUTES_COUNT, Wire::Varint(count)) => link.dropped_attributes = count,
                (link::FLAGS, Wire::Fixed32(flags)) => link.flags = flags,
                _ => {}
            }
        }
        self.links.push(Link { attributes: first..self.inner.len(), ..link });
        Ok(())
    }

    fn read_status(&mut self, bytes: &'a [u8]) -> Result<(), Malformed> {
        for field in Fields(bytes) {
            match field? {
                (status::CODE, Wire::Varint(code)) => self.status_code = code,
                (status::MESSAGE, Wire::Bytes(message)) => self.status_message = message,
                _ => {}
            }
        }
        Ok(())
    }

    fn read_inner(&mut self, pair: &'a [u8], keys: &impl Fn(&[u8]) -> KeyId) -> Result<(), Refusal> {
        self.check_part_limit()?;
        self.inner.push(Attribute::read(pair, keys)?);
        Ok(())
    }

    #[inline]
    fn check_part_limit(&self) -> Result<(), Refusal> {
        let parts = self.attributes.len() + self.events.len() + self.links.len() + self.inner.len();
        if parts < MAX_PARTS { Ok(()) } else { Err(Refusal::TooManyParts) }
    }

    fn clear(&mut self) {
        fn emptied<T>(buffer: &mut Vec<T>) -> Vec<T> {
            buffer.clear();
            std::mem::take(buffer)
        }
        *self = Self {
            attributes: emptied(&mut self.attributes),
            events: emptied(&mut self.events),
            links: emptied(&mut self.links),
            inner: emptied(&mut self.inner),
            ..Self::default()
        };
    }
}

impl<'a> Attribute<'a> {
    #[inline(always)]
    pub(crate) fn read(pair: &'a [u8], keys: &impl Fn(&[u8]) -> KeyId) -> Result<Self, Malformed> {
        let (key, value) = Value::read_pair(pair)?;
        Ok(Self { key, id: keys(key), value })
    }
}

impl Refusal {
    #[cold]
    fn wrong_type(message: &Message, number: u32) -> Self {
        let field = message.0.iter().find(|field| field.number == number);
        field.map_or(Self::Malformed, |field| Self::Field(field.name))
    }

    /// The name is looked up in the schema, so that a sender cannot have its own text quoted.
    #[cold]
    fn faulty_field(name: &[u8]) -> Self {
        let messages = [
            &span::SCHEMA,
            &log_record::SCHEMA,
            &event::SCHEMA,
            &status::SCHEMA,
            &key_value::SCHEMA,
            &any_value::SCHEMA,
        ];
        match messages.iter().flat_map(|message| message.0).find(|field| field.json.as_bytes() == name) {
            Some(field) if matches!(field.kind, Type::Hex) => Self::IdEncoding(field.json),
            Some(field) => Self::Field(field.json),
            None => Self::Malformed,
        }
    }
}

impl From<Malformed> for Refusal {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

/// Ends an encoded item so that reading it fails, with a refusal that names `field` if one is given.
///
/// A span's trace id should be written first. The refusal then gives its run a gap.
pub(crate) fn mark_unreadable(item: &mut Vec<u8>, field: Option<&str>) {
    if let Some(name) = field {
        put(item, FAULTY_FIELD, Wire::Bytes(name.as_bytes()));
    }
    // No field has the number 0.
    item.push(0);
}

fn valid_id<const N: usize>(bytes: &[u8]) -> Option<[u8; N]> {
    bytes.try_into().ok().filter(|id| *id != [0; N])
}
