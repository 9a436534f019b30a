//! Turns OTLP/JSON into protobuf, in every spelling that the Collector accepts.

use base64::Engine as _;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::general_purpose::{GeneralPurpose, PAD_INDIFFERENT};

use super::Signal;
use super::schema::{Field, Message, Type, any_value, logs_request, metrics_request, span, traces_request};
use super::value::MAX_DEPTH;
use super::wire::{Wire, put, put_nested};
use crate::json::{Kind, Reader, Syntax, without_bom};

/// Spans, log records and metrics are this many messages below the request.
const ITEM_DEPTH: usize = 3;
/// A level of a map takes three messages, and an attribute starts a few below its item.
const MAX_MESSAGES: usize = 3 * MAX_DEPTH + 10;

/// Why a text is not OTLP/JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not valid OTLP/JSON: {0}")]
pub struct InvalidJson(#[from] Syntax);

/// The protobuf form of a request. An item with a wrong field becomes one that is refused alone.
pub(crate) fn to_protobuf(signal: Signal, text: &[u8]) -> Result<Vec<u8>, InvalidJson> {
    let mut reader = Reader::new(without_bom(text));
    let mut out = Vec::with_capacity(text.len());
    message(&mut reader, schema(signal), &mut out, 0)?;
    reader.end()?;
    Ok(out)
}

/// The signal whose list the request has, if any.
pub(crate) fn signal_of(text: &[u8]) -> Result<Option<Signal>, InvalidJson> {
    enum Stop {
        Found(Signal),
        Invalid(Syntax),
    }
    impl From<Syntax> for Stop {
        fn from(error: Syntax) -> Self {
            Self::Invalid(error)
        }
    }
    let search = Reader::new(without_bom(text)).object(|reader, key| {
        match Signal::ALL.into_iter().find(|&signal| find(schema(signal), &key.bytes()).is_some()) {
            Some(signal) => Err(Stop::Found(signal)),
            None => Ok(reader.skip().map(drop)?),
        }
    });
    match search {
        Ok(()) => Ok(None),
        Err(Stop::Found(signal)) => Ok(Some(signal)),
        Err(Stop::Invalid(error)) => Err(error.into()),
    }
}

fn schema(signal: Signal) -> &'static Message {
    match signal {
        Signal::Traces => &traces_request::SCHEMA,
        Signal::Logs => &logs_request::SCHEMA,
        Signal::Metrics => &metrics_request::SCHEMA,
    }
}

#[inline]
fn find(schema: &'static Message, key: &[u8]) -> Option<&'static Field> {
    let named = |name: fn(&Field) -> &str| schema.0.iter().find(|field| name(field).as_bytes() == key);
    named(|field| field.json).or_else(|| named(|field| field.name))
}

fn message(
    reader: &mut Reader,
    schema: &'static Message,
    out: &mut Vec<u8>,
    depth: usize,
) -> Result<(), Syntax> {
    if depth == MAX_MESSAGES {
        return Err(reader.expected("less nesting"));
    }
    reader.object(|reader, key| match find(schema, &key.bytes()) {
        None => reader.skip().map(drop),
        Some(_) if reader.peek()? == Kind::Null => reader.literal().map(drop),
        Some(field) if field.repeated => reader.array(|reader| value(reader, field, out, depth)),
        Some(field) => value(reader, field, out, depth),
    })
}

fn value(reader: &mut Reader, field: &Field, out: &mut Vec<u8>, depth: usize) -> Result<(), Syntax> {
    match field.kind {
        Type::Message(schema) => put_nested(out, field.number, |out| match reader.peek()? {
            Kind::Null => reader.literal().map(drop),
            _ if depth + 1 == ITEM_DEPTH && field.repeated && field.name != "attributes" => {
                item(reader, schema, out)
            }
            _ => message(reader, schema, out, depth + 1),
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
            let written = str::from_utf8(&text).ok().and_then(|text| scalar(text, field, out));
            written.ok_or_else(|| reader.expected(field.json))
        }
    }
}

fn item(reader: &mut Reader, schema: &'static Message, out: &mut Vec<u8>) -> Result<(), Syntax> {
    let (before, start) = (reader.clone(), out.len());
    if message(reader, schema, out, ITEM_DEPTH).is_ok() {
        return Ok(());
    }
    *reader = before;
    out.truncate(start);
    // The trace id is kept if it can be, so that the run learns of its loss.
    let mut inside = Reader::new(reader.skip()?);
    let _ = inside.object(|reader, key| match find(schema, &key.bytes()) {
        Some(field) if field.number == span::TRACE_ID && matches!(field.kind, Type::Hex) => {
            value(reader, field, out, ITEM_DEPTH)
        }
        _ => reader.skip().map(drop),
    });
    // No field has the number 0.
    out.push(0);
    Ok(())
}

fn scalar(text: &str, field: &Field, out: &mut Vec<u8>) -> Option<()> {
    let mut write = |value| put(out, field.number, value);
    match field.kind {
        Type::Hex => {
            let mut id = [0; 16];
            let id = id.get_mut(..text.len() / 2)?;
            const_hex::decode_to_slice(text, id).ok()?;
            put(out, field.number, Wire::Bytes(id));
        }
        Type::Base64 => {
            let alphabet = if text.contains(['-', '_']) { &URL_SAFE } else { &STANDARD };
            let bytes = GeneralPurpose::new(alphabet, PAD_INDIFFERENT).decode(text).ok()?;
            put(out, field.number, Wire::Bytes(&bytes));
        }
        Type::Bool => write(Wire::Varint(text.parse::<bool>().ok()?.into())),
        Type::Double => write(Wire::Fixed64(text.parse::<f64>().ok()?.to_bits())),
        Type::Enum(names) => {
            let named = names.iter().find(|(name, _)| *name == text).map(|&(_, number)| number.into());
            write(Wire::Varint(named.or_else(|| integer(text))? as u64));
        }
        Type::Int64 => match integer(text).and_then(|int| i64::try_from(int).ok()) {
            Some(int) => write(Wire::Varint(int.cast_unsigned())),
            // JavaScript calls every whole number an integer, 1e+21 too.
            None => put(out, any_value::DOUBLE_VALUE, Wire::Fixed64(text.parse::<f64>().ok()?.to_bits())),
        },
        Type::Unsigned => write(Wire::Varint(integer(text)?.try_into().ok()?)),
        Type::ZigZag => {
            let int = i32::try_from(integer(text)?).ok()?;
            write(Wire::Varint((int << 1 ^ int >> 31).cast_unsigned().into()));
        }
        Type::Fixed32 => write(Wire::Fixed32(integer(text)?.try_into().ok()?)),
        Type::Fixed64 => {
            let int = integer(text).filter(|int| (i64::MIN.into()..=u64::MAX.into()).contains(int))?;
            write(Wire::Fixed64(int as u64));
        }
        Type::Message(_) | Type::Text => return None,
    }
    Some(())
}

/// Digits are read exactly; `1e3` and `2.0` go through a double.
fn integer(text: &str) -> Option<i128> {
    let whole =
        || text.parse::<f64>().ok().filter(|double| double.fract() == 0.0).map(|double| double as i128);
    text.parse::<u64>().map(i128::from).or_else(|_| text.parse()).ok().or_else(whole)
}
