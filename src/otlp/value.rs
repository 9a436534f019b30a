//! Attribute values, read in place.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::schema::{any_value, array_value, key_value, key_value_list};
use super::wire::{Fields, Malformed, Wire, put, put_nested};
use crate::json::jcs;

/// How deep arrays and maps may be nested in one value.
pub(crate) const MAX_DEPTH: usize = 256;

/// An `AnyValue`. Text need not be UTF-8, and containers are still encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Value<'a> {
    #[default]
    Empty,
    Text(&'a [u8]),
    Bool(bool),
    Int(i64),
    Double(f64),
    Array(&'a [u8]),
    Map(&'a [u8]),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    #[inline(always)]
    pub(crate) fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut value = Self::Empty;
        for field in Fields(bytes) {
            value = match field? {
                (any_value::STRING_VALUE, Wire::Bytes(text)) => Self::Text(text),
                (any_value::BOOL_VALUE, Wire::Varint(flag)) => Self::Bool(flag != 0),
                (any_value::INT_VALUE, Wire::Varint(int)) => Self::Int(int.cast_signed()),
                (any_value::DOUBLE_VALUE, Wire::Fixed64(bits)) => Self::Double(f64::from_bits(bits)),
                (any_value::ARRAY_VALUE, Wire::Bytes(items)) => Self::Array(items),
                (any_value::KVLIST_VALUE, Wire::Bytes(pairs)) => Self::Map(pairs),
                (any_value::BYTES_VALUE, Wire::Bytes(bytes)) => Self::Bytes(bytes),
                _ => value,
            };
        }
        Ok(value)
    }

    /// Reads a `KeyValue`.
    #[inline(always)]
    pub(crate) fn read_pair(bytes: &'a [u8]) -> Result<(&'a [u8], Self), Malformed> {
        let (mut key, mut value) = (&[][..], Self::Empty);
        for field in Fields(bytes) {
            match field? {
                (key_value::KEY, Wire::Bytes(bytes)) => key = bytes,
                (key_value::VALUE, Wire::Bytes(bytes)) => value = Self::read(bytes)?,
                _ => {}
            }
        }
        Ok((key, value))
    }

    pub(crate) fn items(array: &'a [u8]) -> impl Iterator<Item = Result<Self, Malformed>> {
        Fields(array).all(array_value::VALUES).map(|item| Self::read(item?))
    }

    /// The `KeyValue`s in the field `number` of `message`.
    pub(crate) fn pairs(
        message: &'a [u8],
        number: u32,
    ) -> impl Iterator<Item = Result<(&'a [u8], Self), Malformed>> {
        Fields(message).all(number).map(|pair| Self::read_pair(pair?))
    }

    pub(crate) fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Appends compact JSON, with keys as received. Returns false if NaN, an infinity or bytes became a string.
    pub(crate) fn write_json(self, out: &mut Vec<u8>, depth: usize) -> Result<bool, Malformed> {
        let mut faithful = true;
        match self {
            Self::Empty => out.extend_from_slice(b"null"),
            Self::Text(text) => jcs::write_string(text, out),
            Self::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
            Self::Int(int) => {
                out.extend_from_slice(compact_str::ToCompactString::to_compact_string(&int).as_bytes())
            }
            Self::Double(double) => {
                let mut buffer = ryu_js::Buffer::new();
                faithful = double.is_finite();
                match faithful {
                    true => out.extend_from_slice(buffer.format(double).as_bytes()),
                    false => jcs::write_string(buffer.format(double).as_bytes(), out),
                }
            }
            Self::Bytes(bytes) => {
                faithful = false;
                jcs::write_string(BASE64_STANDARD.encode(bytes).as_bytes(), out);
            }
            _ if depth == MAX_DEPTH => return Err(Malformed),
            Self::Array(array) => {
                out.push(b'[');
                for item in Self::items(array) {
                    faithful &= item?.write_json(out, depth + 1)?;
                    out.push(b',');
                }
                jcs::close(out, b']');
            }
            Self::Map(map) => {
                out.push(b'{');
                for pair in Self::pairs(map, key_value_list::VALUES) {
                    let (key, value) = pair?;
                    jcs::write_string(key, out);
                    out.push(b':');
                    faithful &= value.write_json(out, depth + 1)?;
                    out.push(b',');
                }
                jcs::close(out, b'}');
            }
        }
        Ok(faithful)
    }

    /// Writes a `KeyValue` as the field `number`, in a form that a strict receiver accepts.
    pub(crate) fn put_pair(self, out: &mut Vec<u8>, number: u32, key: &[u8], depth: usize) {
        put_nested(out, number, |out| {
            put_text(out, key_value::KEY, key);
            self.put(out, key_value::VALUE, depth);
        });
    }

    /// Writes an `AnyValue` as the field `number`. What cannot be read is left out.
    pub(crate) fn put(self, out: &mut Vec<u8>, number: u32, depth: usize) {
        put_nested(out, number, |out| match self {
            Self::Empty => {}
            Self::Text(text) => put_text(out, any_value::STRING_VALUE, text),
            Self::Bool(flag) => put(out, any_value::BOOL_VALUE, Wire::Varint(flag.into())),
            Self::Int(int) => put(out, any_value::INT_VALUE, Wire::Varint(int.cast_unsigned())),
            Self::Double(double) => put(out, any_value::DOUBLE_VALUE, Wire::Fixed64(double.to_bits())),
            Self::Bytes(bytes) => put(out, any_value::BYTES_VALUE, Wire::Bytes(bytes)),
            _ if depth == MAX_DEPTH => {}
            Self::Array(array) => put_nested(out, any_value::ARRAY_VALUE, |out| {
                Self::items(array).flatten().for_each(|item| item.put(out, array_value::VALUES, depth + 1));
            }),
            Self::Map(map) => put_nested(out, any_value::KVLIST_VALUE, |out| {
                for (key, value) in Self::pairs(map, key_value_list::VALUES).flatten() {
                    value.put_pair(out, key_value_list::VALUES, key, depth + 1);
                }
            }),
        });
    }
}

/// One string that is not UTF-8 makes many receivers refuse the whole request.
fn put_text(out: &mut Vec<u8>, number: u32, text: &[u8]) {
    match text.is_ascii() {
        true => put(out, number, Wire::Bytes(text)),
        false => put(out, number, Wire::Bytes(String::from_utf8_lossy(text).as_bytes())),
    }
}
