//! Protobuf fields, read as slices of their message and written without sizing it first.

use prost::encoding::{WireType, decode_varint, encode_key, encode_varint};

/// The bytes are not protobuf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it is not valid OTLP protobuf")]
pub struct Malformed;

#[derive(Clone, Copy)]
pub(crate) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    Bytes(&'a [u8]),
}

/// The numbers and values of a message's fields. It ends after an error.
#[derive(Clone)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

/// A nested message whose length is not known yet.
#[must_use]
pub(crate) struct Open(usize);

/// Enough for a length of 32 GiB.
const LENGTH_BYTES: usize = 5;

impl<'a> Fields<'a> {
    /// The values of the length-delimited field `number`.
    pub(crate) fn all(self, number: u32) -> impl Iterator<Item = Result<&'a [u8], Malformed>> {
        self.filter_map(move |field| match field {
            Ok((found, Wire::Bytes(bytes))) => (found == number).then_some(Ok(bytes)),
            Ok((found, _)) => (found == number).then_some(Err(Malformed)),
            Err(error) => Some(Err(error)),
        })
    }

    /// The value of a field that is not repeated: the last one if it occurs twice, and empty if it is absent.
    pub(crate) fn one(self, number: u32) -> Result<&'a [u8], Malformed> {
        self.all(number).try_fold(&[][..], |_, value| value)
    }

    #[inline(always)]
    fn field(&mut self) -> Option<(u32, Wire<'a>)> {
        let key = self.varint()?;
        let value = match key & 7 {
            0 => Wire::Varint(self.varint()?),
            1 => Wire::Fixed64(u64::from_le_bytes(self.fixed()?)),
            2 => {
                let length = self.varint()?.try_into().ok()?;
                Wire::Bytes(self.0.split_off(..length)?)
            }
            5 => Wire::Fixed32(u32::from_le_bytes(self.fixed()?)),
            _ => return None,
        };
        let number = u32::try_from(key >> 3).ok().filter(|&number| number != 0)?;
        Some((number, value))
    }

    #[inline(always)]
    fn varint(&mut self) -> Option<u64> {
        match *self.0 {
            [byte @ ..0x80, ref rest @ ..] => {
                self.0 = rest;
                Some(byte.into())
            }
            _ => decode_varint(&mut self.0).ok(),
        }
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Wire<'a>), Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.field();
        if field.is_none() {
            self.0 = &[];
        }
        Some(field.ok_or(Malformed))
    }
}

#[inline(always)]
pub(crate) fn put(out: &mut Vec<u8>, number: u32, value: Wire) {
    let kind = match value {
        Wire::Varint(_) => WireType::Varint,
        Wire::Fixed64(_) => WireType::SixtyFourBit,
        Wire::Fixed32(_) => WireType::ThirtyTwoBit,
        Wire::Bytes(_) => WireType::LengthDelimited,
    };
    put_key(out, number, kind);
    match value {
        Wire::Varint(value) => put_varint(out, value),
        Wire::Fixed64(value) => out.extend_from_slice(&value.to_le_bytes()),
        Wire::Fixed32(value) => out.extend_from_slice(&value.to_le_bytes()),
        Wire::Bytes(bytes) => {
            put_varint(out, bytes.len() as u64);
            out.extend_from_slice(bytes);
        }
    }
}

/// Writes a field unless it has its default value.
#[inline(always)]
pub(crate) fn put_set(out: &mut Vec<u8>, number: u32, value: Wire) {
    if !matches!(value, Wire::Varint(0) | Wire::Fixed64(0) | Wire::Fixed32(0) | Wire::Bytes([])) {
        put(out, number, value);
    }
}

/// Writes the length-delimited field that `write` fills.
#[inline]
pub(crate) fn put_nested<T>(out: &mut Vec<u8>, number: u32, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let open = Open::new(out, number);
    let result = write(out);
    open.close(out);
    result
}

impl Open {
    #[inline]
    pub(crate) fn new(out: &mut Vec<u8>, number: u32) -> Self {
        put_key(out, number, WireType::LengthDelimited);
        out.extend_from_slice(&[0; LENGTH_BYTES]);
        Self(out.len() - LENGTH_BYTES)
    }

    #[inline]
    pub(crate) fn close(self, out: &mut Vec<u8>) {
        let body = self.0 + LENGTH_BYTES;
        let length = out.len() - body;
        // Five bytes were left for the length. A short message is moved up to close the gap. A long one pads
        // its length instead, which is valid: moving it at every level would cost its size times its depth.
        let size = match length {
            ..0x80 => 1,
            0x80..0x4000 => 2,
            _ => LENGTH_BYTES,
        };
        for (index, byte) in out[self.0..][..size].iter_mut().enumerate() {
            *byte = (length >> (7 * index)) as u8 & 0x7f | u8::from(index + 1 < size) << 7;
        }
        if size < LENGTH_BYTES {
            out.copy_within(body.., self.0 + size);
            out.truncate(self.0 + size + length);
        }
    }
}

#[inline(always)]
fn put_key(out: &mut Vec<u8>, number: u32, kind: WireType) {
    match number {
        ..16 => out.push((number << 3) as u8 | kind as u8),
        _ => encode_key(number, kind, out),
    }
}

#[inline(always)]
fn put_varint(out: &mut Vec<u8>, value: u64) {
    match value {
        ..0x80 => out.push(value as u8),
        _ => encode_varint(value, out),
    }
}
