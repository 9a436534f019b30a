//! Numbers as ECMAScript prints them, and whether printing changed their value.

/// What canonicalising did to the numbers of a text, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Numbers {
    /// Every decimal value is unchanged.
    Exact,
    Rounded,
}

/// Appends the RFC 8785 form of a valid JSON number.
#[inline]
pub(super) fn write(text: &[u8], out: &mut Vec<u8>) -> Numbers {
    match already_shortest(text) {
        Some(shortest) => {
            out.extend_from_slice(shortest);
            Numbers::Exact
        }
        None => write_through_double(text, out),
    }
}

/// A double keeps 15 digits, so a plain decimal that short needs only its trailing zeros cut.
#[inline]
fn already_shortest(text: &[u8]) -> Option<&[u8]> {
    if text.len() > 15 {
        return None;
    }
    let mut shortest = text;
    match text.iter().rfind(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        None => {}
        Some(b'.') => {
            let unsigned = text.strip_prefix(b"-").unwrap_or(text);
            if unsigned.starts_with(b"0.000000") {
                return None;
            }
            while let [rest @ .., b'0'] = shortest {
                shortest = rest;
            }
            shortest = shortest.strip_suffix(b".").unwrap_or(shortest);
        }
        Some(_) => return None,
    }
    (shortest != b"-0").then_some(shortest)
}

fn write_through_double(text: &[u8], out: &mut Vec<u8>) -> Numbers {
    let text = str::from_utf8(text).unwrap_or_default();
    let double = text.parse().unwrap_or(f64::MAX).clamp(f64::MIN, f64::MAX);
    let mut buffer = ryu_js::Buffer::new();
    let printed = buffer.format_finite(double);
    out.extend_from_slice(printed.as_bytes());
    if printed == text || Decimal::of(printed) == Decimal::of(text) {
        Numbers::Exact
    } else {
        Numbers::Rounded
    }
}

/// A magnitude as `0.digits` times a power of ten.
#[derive(PartialEq)]
struct Decimal {
    digits: String,
    exponent: Option<i64>,
}

impl Decimal {
    fn of(text: &str) -> Self {
        let text = text.trim_start_matches('-');
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        let point = significant.len() as i64 - fraction.len() as i64;
        let exponent = exponent.parse::<i64>().ok().filter(|_| !significant.is_empty());
        Self {
            digits: significant.trim_end_matches('0').to_owned(),
            exponent: exponent.and_then(|exponent| exponent.checked_add(point)),
        }
    }
}
