//! Turns OTLP/JSON into protobuf: every spelling that the Collector accepts, and the shapes in which
//! Tempo, Jaeger, Java's logging exporters and older SDKs write it.

mod names;
pub(super) mod scalar;

use self::names::{TopKey, find};
use super::item::mark_unreadable;
use super::schema::{Field, Message, Type, resource_spans, span};
use super::shape::{FieldName, WrongShape};
use super::value::MAX_DEPTH;
use super::wire::put_nested;
use super::{Signal, signs};
use crate::json::{Kind, Reader, Syntax, without_bom};

/// Spans, log records and metrics are this many messages below the request.
const ITEM_DEPTH: usize = 3;
/// A level of a map takes three messages, and an attribute starts a few below its item.
const MAX_MESSAGES: usize = 3 * MAX_DEPTH + 10;
/// How many arrays and wrapping objects may stand around a request.
const MAX_WRAPPERS: usize = 3;

/// Why a text is not OTLP/JSON.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum InvalidJson {
    #[error("it is not valid OTLP/JSON: {0}")]
    Syntax(#[from] Syntax),
    #[error("it is not valid OTLP/JSON: in the field `{field}`, {syntax}")]
    Field { field: &'static str, syntax: Syntax },
    #[error(transparent)]
    Shape(#[from] WrongShape),
}

/// The state of one request's conversion.
///
/// The functions that run for every field return only the small [`Syntax`], and leave any details here.
struct Converter {
    signal: Signal,
    has_items: bool,
    /// The innermost field in which reading failed.
    faulty_field: Option<&'static str>,
    /// An unknown field that holds items, for which the request is refused.
    misplaced: Option<FieldName>,
    /// The first unknown field with content, of an object that lacks its list of resources, scopes or items.
    unknown: Option<FieldName>,
}

/// The unknown fields of one request, resource or scope.
#[derive(Default)]
struct UnknownFields {
    /// The first that has content.
    first: Option<FieldName>,
    /// One that is a trace id. An object with that and without its list is a span in the wrong place.
    trace_id: Option<FieldName>,
}

/// The protobuf form of a request. An item with a wrong field is written so that it alone is refused.
pub(crate) fn to_protobuf(signal: Signal, text: &[u8]) -> Result<Vec<u8>, InvalidJson> {
    let mut reader = Reader::new(without_bom(text));
    let mut out = Vec::with_capacity(text.len());
    let mut converter =
        Converter { signal, has_items: false, faulty_field: None, misplaced: None, unknown: None };
    let result = converter.request(&mut reader, &mut out, 0).and_then(|()| Ok(reader.end()?));
    match (result, converter) {
        (_, Converter { misplaced: Some(name), .. }) => Err(WrongShape::MisplacedItems(name).into()),
        (Err(InvalidJson::Syntax(syntax)), Converter { faulty_field: Some(field), .. }) => {
            Err(InvalidJson::Field { field, syntax })
        }
        (Ok(()), Converter { has_items: false, unknown: Some(name), .. }) => {
            Err(WrongShape::OnlyUnknown(name).into())
        }
        (result, _) => result.map(|()| out),
    }
}

/// The signal of the first list of resources or scopes in a request. The text may be broken after that key.
pub(crate) fn signal_of(text: &[u8]) -> Option<Signal> {
    /// Ends the search, with a signal or at a syntax error.
    struct Stop(Option<Signal>);
    impl From<Syntax> for Stop {
        fn from(_: Syntax) -> Self {
            Self(None)
        }
    }
    fn search(reader: &mut Reader, wrappers: usize) -> Result<(), Stop> {
        match reader.peek()? {
            Kind::Array if wrappers <= MAX_WRAPPERS => reader.array(|reader| search(reader, wrappers + 1)),
            Kind::Object if wrappers <= MAX_WRAPPERS => {
                reader.object(|reader, key| match TopKey::of(&key.bytes()) {
                    // `batches` is a common word, which other JSON has too.
                    _ if key.raw == b"batches" && !starts_with_resource(reader) => {
                        Ok(reader.skip().map(drop)?)
                    }
                    TopKey::Resources(signal, _) | TopKey::Scopes(signal, _) => Err(Stop(Some(signal))),
                    TopKey::Wrapper => search(reader, wrappers + 1),
                    TopKey::Unknown => Ok(reader.skip().map(drop)?),
                })
            }
            _ => Ok(reader.skip().map(drop)?),
        }
    }
    /// Whether a list is empty, or its first member starts with a field of a resource.
    fn starts_with_resource(reader: &Reader) -> bool {
        let first_key = reader.clone().array(|reader| {
            reader.object(|_, key| {
                let field = find(&resource_spans::SCHEMA, &key.bytes());
                Err(Stop(field.map(|_| Signal::Traces)))
            })
        });
        !matches!(first_key, Err(Stop(None)))
    }
    search(&mut Reader::new(without_bom(text)), 0).err()?.0
}

impl Converter {
    /// Reads a request, an array of them, or one resource on its own.
    fn request(
        &mut self,
        reader: &mut Reader,
        out: &mut Vec<u8>,
        wrappers: usize,
    ) -> Result<(), InvalidJson> {
        if wrappers > MAX_WRAPPERS {
            return Err(reader.expected("less nesting").into());
        }
        if reader.peek()? == Kind::Array {
            return reader.array(|reader| self.request(reader, out, wrappers + 1));
        }
        let mut start = reader.clone();
        let (mut has_list, mut is_wrapper, mut is_partial) = (false, false, false);
        let mut unknown = UnknownFields::default();
        // Set if the object turns out to be a resource, to the field that a request would have it in.
        let mut as_resource = None;
        reader.object(|reader, key| {
            let key = key.bytes();
            match (TopKey::of(&key), reader.peek()?) {
                (TopKey::Resources(signal, field), _) if signal == self.signal => {
                    has_list = true;
                    self.member(reader, field, out, 0)?;
                }
                (TopKey::Scopes(signal, field), _) if signal == self.signal => {
                    as_resource = Some(field);
                    reader.skip()?;
                }
                (TopKey::Resources(other, _) | TopKey::Scopes(other, _), _) => {
                    if has_content(reader.skip()?) {
                        return Err(WrongShape::OtherSignal(other).into());
                    }
                }
                (TopKey::Wrapper, Kind::Object) if !has_list => {
                    is_wrapper = true;
                    self.request(reader, out, wrappers + 1)?;
                }
                _ => is_partial |= self.skip_unknown(reader, &key, &mut unknown)? == b"\"PARTIAL\"",
            }
            Ok::<(), InvalidJson>(())
        })?;
        match as_resource {
            _ if is_wrapper && is_partial => return Err(WrongShape::PartialTrace.into()),
            Some(field) => self.value(&mut start, field, out, 0)?,
            None if has_list || is_wrapper => {}
            None => self.note_missing_list(unknown),
        }
        Ok(())
    }

    /// Reads a resource or a scope, with its list of scopes or items.
    fn group(
        &mut self,
        reader: &mut Reader,
        schema: &'static Message,
        out: &mut Vec<u8>,
        depth: usize,
    ) -> Result<(), Syntax> {
        let (mut has_list, mut unknown) = (false, UnknownFields::default());
        reader.object(|reader, key| {
            let key = key.bytes();
            let Some(field) = find(schema, &key) else {
                return self.skip_unknown(reader, &key, &mut unknown).map(drop);
            };
            has_list |= field.repeated;
            self.member(reader, field, out, depth)
        })?;
        if !has_list {
            self.note_missing_list(unknown);
        }
        Ok(())
    }

    /// Remembers what an object had instead of its list of resources, scopes or items.
    fn note_missing_list(&mut self, unknown: UnknownFields) {
        self.misplaced = self.misplaced.take().or(unknown.trace_id);
        self.unknown = self.unknown.take().or(unknown.first);
    }

    /// Passes over an unknown field of a request, a resource or a scope, unless it holds items.
    #[cold]
    fn skip_unknown<'a>(
        &mut self,
        reader: &mut Reader<'a>,
        key: &[u8],
        unknown: &mut UnknownFields,
    ) -> Result<&'a [u8], Syntax> {
        let value = reader.skip()?;
        if signs::holds_items(key, value) {
            self.misplaced = Some(FieldName::of_key(key));
            return Err(reader.expected("no items here"));
        }
        if has_content(value) {
            unknown.first.get_or_insert_with(|| FieldName::of_key(key));
        }
        if find(&span::SCHEMA, key).is_some_and(|field| field.number == span::TRACE_ID) {
            unknown.trace_id = Some(FieldName::of_key(key));
        }
        Ok(value)
    }

    fn message(
        &mut self,
        reader: &mut Reader,
        schema: &'static Message,
        out: &mut Vec<u8>,
        depth: usize,
    ) -> Result<(), Syntax> {
        if depth == MAX_MESSAGES {
            // This name is not one that a refusal quotes, so the item gets the refusal that states the limit.
            self.faulty_field = Some("values");
            return Err(reader.expected("less nesting"));
        }
        reader.object(|reader, key| match find(schema, &key.bytes()) {
            Some(field) => self.member(reader, field, out, depth),
            // A value written as `{"type": …, "value": …}` would otherwise count as an empty one.
            None if key.raw.eq_ignore_ascii_case(b"value") && find(schema, b"stringValue").is_some() => {
                Err(reader.expected("a key such as `stringValue`"))
            }
            None => {
                let value = reader.skip()?;
                if depth <= ITEM_DEPTH && matches!(value, [b'[' | b'{', ..]) && signs::holds_span(value) {
                    self.misplaced = Some(FieldName::of_key(&key.bytes()));
                }
                Ok(())
            }
        })
    }

    /// Reads what follows a known key: `null`, a list or one value.
    #[inline(always)]
    fn member(
        &mut self,
        reader: &mut Reader,
        field: &'static Field,
        out: &mut Vec<u8>,
        depth: usize,
    ) -> Result<(), Syntax> {
        let result = match reader.peek()? {
            Kind::Null => reader.literal().map(drop),
            _ if field.repeated => reader.array(|reader| self.value(reader, field, out, depth)),
            _ => self.value(reader, field, out, depth),
        };
        if result.is_err() {
            self.faulty_field.get_or_insert(field.json);
        }
        result
    }

    fn value(
        &mut self,
        reader: &mut Reader,
        field: &Field,
        out: &mut Vec<u8>,
        depth: usize,
    ) -> Result<(), Syntax> {
        match field.kind {
            Type::Message(schema) => put_nested(out, field.number, |out| match reader.peek()? {
                Kind::Null => reader.literal().map(drop),
                _ if depth >= ITEM_DEPTH || !field.repeated || field.name == "attributes" => {
                    self.message(reader, schema, out, depth + 1)
                }
                _ if depth + 1 == ITEM_DEPTH => self.item(reader, schema, out),
                _ => self.group(reader, schema, out, depth + 1),
            }),
            Type::Text => {
                let text = reader.string()?;
                put_nested(out, field.number, |out| text.unescape(out));
                Ok(())
            }
            _ => {
                let text = match reader.peek()? {
                    Kind::String => reader.string()?.bytes(),
                    Kind::Number => reader.number()?.into(),
                    _ => reader.literal()?.into(),
                };
                let written = str::from_utf8(&text).ok().and_then(|text| scalar::write(text, field, out));
                written.ok_or_else(|| reader.expected("a value of the field's type"))
            }
        }
    }

    fn item(
        &mut self,
        reader: &mut Reader,
        schema: &'static Message,
        out: &mut Vec<u8>,
    ) -> Result<(), Syntax> {
        self.has_items = true;
        let (before, start) = (reader.clone(), out.len());
        if self.message(reader, schema, out, ITEM_DEPTH).is_ok() {
            return Ok(());
        }
        *reader = before;
        out.truncate(start);
        // The trace id is kept if it can be read, so that the refusal gives its run a gap.
        let mut inside = Reader::new(reader.skip()?);
        let _ = inside.object(|reader, key| match find(schema, &key.bytes()) {
            Some(field) if field.number == span::TRACE_ID && matches!(field.kind, Type::Hex) => {
                self.value(reader, field, out, ITEM_DEPTH)
            }
            _ => reader.skip().map(drop),
        });
        mark_unreadable(out, self.faulty_field.take());
        Ok(())
    }
}

/// Whether a JSON value is more than `null`, `""`, `[]` or `{}`.
fn has_content(value: &[u8]) -> bool {
    match value {
        b"null" | b"\"\"" => false,
        [b'[' | b'{', inside @ .., _] => !inside.trim_ascii().is_empty(),
        _ => true,
    }
}
