//! Numbers, ids, bytes and enums, in every spelling that OTLP/JSON senders use.

use base64::Engine as _;
use base64::alphabet::{STANDARD, URL_SAFE};
use base64::engine::general_purpose::{GeneralPurpose, PAD_INDIFFERENT};

use crate::otlp::schema::{Field, Type, any_value};
use crate::otlp::wire::{Wire, put};

/// Writes the field whose JSON value is `text`, or returns `None` if that is not of the field's type.
#[inline]
pub(super) fn write(text: &str, field: &Field, out: &mut Vec<u8>) -> Option<()> {
    let mut write = |value| put(out, field.number, value);
    match field.kind {
        Type::Hex => {
            let mut buffer = [0; 16];
            put(out, field.number, Wire::Bytes(id(text, &mut buffer)?));
        }
        Type::Base64 => put(out, field.number, Wire::Bytes(&base64(text)?)),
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

/// Decodes an id. OTLP asks for hex, but general protobuf libraries write base64.
#[inline]
pub(crate) fn id<'b>(text: &str, buffer: &'b mut [u8; 16]) -> Option<&'b [u8]> {
    // These are the lengths of 8 and 16 bytes in base64, with and without padding. In hex they are 16 and 32.
    let is_base64 = matches!(text.len(), 11 | 12 | 22 | 24)
        && !text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    if is_base64 {
        let bytes = base64(text)?;
        let id = buffer.get_mut(..bytes.len())?;
        id.copy_from_slice(&bytes);
        return Some(id);
    }
    let id = buffer.get_mut(..text.len() / 2)?;
    const_hex::decode_to_slice(text, id).ok()?;
    Some(id)
}

fn base64(text: &str) -> Option<Vec<u8>> {
    let alphabet = if text.contains(['-', '_']) { &URL_SAFE } else { &STANDARD };
    GeneralPurpose::new(alphabet, PAD_INDIFFERENT).decode(text).ok()
}

/// Digits are read exactly; `1e3` and `2.0` go through a double.
fn integer(text: &str) -> Option<i128> {
    let whole =
        || text.parse::<f64>().ok().filter(|double| double.fract() == 0.0).map(|double| double as i128);
    text.parse::<u64>().map(i128::from).or_else(|_| text.parse()).ok().or_else(whole)
}
