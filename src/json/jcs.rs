//! RFC 8785, in one pass over the text.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

pub(crate) use super::number::Numbers;
use super::reader::plain_prefix;
use super::{Kind, Reader, Str, Syntax, number};

const MAX_DEPTH: usize = 128;

/// Why a text has no canonical form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("it is not JSON: {0}")]
    Syntax(#[from] Syntax),
    #[error("an object has the same key twice")]
    DuplicateKey,
    #[error("a string has a lone surrogate escape")]
    LoneSurrogate,
    #[error("it is nested more than {MAX_DEPTH} deep")]
    TooDeep,
}

/// Appends the canonical form of `text`. After an error, the end of `out` is garbage.
pub(crate) fn canonicalise(text: &str, out: &mut Vec<u8>) -> Result<Numbers, Error> {
    let mut reader = Reader::new(text.as_bytes());
    out.reserve(text.len());
    let mut writer = Writer { out, members: Vec::new(), scratch: Vec::new(), numbers: Numbers::Exact };
    writer.value(&mut reader, 0)?;
    reader.end()?;
    Ok(writer.numbers)
}

/// Appends `text` as a JSON string.
pub(crate) fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    write_escaped(text, out);
    out.push(b'"');
}

/// Appends `text` as the inside of a JSON string.
pub(crate) fn write_escaped(mut text: &[u8], out: &mut Vec<u8>) {
    loop {
        let (plain, rest) = text.split_at(plain_prefix(text));
        out.extend_from_slice(plain);
        let Some((&byte, rest)) = rest.split_first() else {
            return;
        };
        text = rest;
        match byte {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
            0x08 => out.extend_from_slice(b"\\b"),
            0x0c => out.extend_from_slice(b"\\f"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => {
                out.extend_from_slice(b"\\u00");
                out.extend_from_slice(const_hex::const_encode::<1, false>(&[byte]).as_bytes());
            }
        }
    }
}

/// Ends an array or object in which every element was followed by a comma.
#[inline]
pub(crate) fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// Orders UTF-8 texts by their UTF-16 code units.
#[inline]
pub(crate) fn key_order(a: &[u8], b: &[u8]) -> Ordering {
    // The two encodings disagree only in that U+E000..=U+FFFF come after the surrogate pairs.
    let rank = |byte: u8| match byte {
        0xee | 0xef => byte + 0x10,
        _ => byte,
    };
    match a.iter().zip(b).find(|(a, b)| a != b) {
        Some((&a, &b)) => rank(a).cmp(&rank(b)),
        None => a.len().cmp(&b.len()),
    }
}

struct Writer<'a, 'o> {
    out: &'o mut Vec<u8>,
    /// The members of all open objects, innermost last.
    members: Vec<Member<'a>>,
    scratch: Vec<u8>,
    numbers: Numbers,
}

struct Member<'a> {
    key: Cow<'a, [u8]>,
    /// Where `"key":value,` was written.
    written: Range<usize>,
}

impl<'a> Writer<'a, '_> {
    #[inline(always)]
    fn value(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<(), Error> {
        match reader.peek()? {
            Kind::String => self.string(reader.string()?)?,
            Kind::Number => {
                self.numbers = self.numbers.max(number::write(reader.number()?, self.out));
            }
            Kind::Null | Kind::Bool => self.out.extend_from_slice(reader.literal()?),
            _ if depth == MAX_DEPTH => return Err(Error::TooDeep),
            Kind::Array => self.array(reader, depth + 1)?,
            Kind::Object => self.object(reader, depth + 1)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn string(&mut self, string: Str<'a>) -> Result<(), Error> {
        if string.is_canonical() {
            self.out.push(b'"');
            self.out.extend_from_slice(string.raw);
            self.out.push(b'"');
            return Ok(());
        }
        self.scratch.clear();
        if !string.unescape(&mut self.scratch) {
            return Err(Error::LoneSurrogate);
        }
        write_string(&self.scratch, self.out);
        Ok(())
    }

    fn array(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<(), Error> {
        self.out.push(b'[');
        reader.array(|reader| {
            self.value(reader, depth)?;
            self.out.push(b',');
            Ok::<_, Error>(())
        })?;
        close(self.out, b']');
        Ok(())
    }

    fn object(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<(), Error> {
        self.out.push(b'{');
        self.members.reserve(16);
        let (first, body) = (self.members.len(), self.out.len());
        reader.object(|reader, key| {
            let start = self.out.len();
            self.string(key)?;
            self.out.push(b':');
            self.value(reader, depth)?;
            self.out.push(b',');
            self.members.push(Member { key: key.bytes(), written: start..self.out.len() });
            Ok::<_, Error>(())
        })?;

        let members = &mut self.members[first..];
        let rising = |a: &Member, b: &Member| key_order(&a.key, &b.key).is_lt();
        if !members.is_sorted_by(rising) {
            members.sort_unstable_by(|a, b| key_order(&a.key, &b.key));
            if !members.is_sorted_by(rising) {
                return Err(Error::DuplicateKey);
            }
            self.scratch.clear();
            self.scratch.extend_from_slice(&self.out[body..]);
            self.out.truncate(body);
            for Member { written, .. } in members {
                self.out.extend_from_slice(&self.scratch[written.start - body..written.end - body]);
            }
        }
        self.members.truncate(first);
        close(self.out, b'}');
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Result<(String, Numbers), Error> {
        let mut out = Vec::new();
        let numbers = canonicalise(text, &mut out)?;
        Ok((String::from_utf8(out).unwrap(), numbers))
    }

    #[test]
    fn tells_changed_numbers_from_respelled_ones() {
        for (text, expected) in [
            ("4.50", "4.5"),
            ("1e20", "100000000000000000000"),
            ("1E21", "1e+21"),
            ("1e-7", "1e-7"),
            ("0.0000001", "1e-7"),
            ("0.000001", "0.000001"),
            ("-0.0", "0"),
            ("0e99999999999999999999", "0"),
            ("100.000", "100"),
            ("9007199254740992", "9007199254740992"),
        ] {
            assert_eq!(canonical(text), Ok((expected.into(), Numbers::Exact)));
        }
        for text in ["9007199254740993", "1e400", "1e-400", "0.10000000000000001"] {
            assert_eq!(canonical(text).unwrap().1, Numbers::Rounded, "{text}");
        }
    }

    #[test]
    fn names_what_it_cannot_carry() {
        assert_eq!(canonical(r#"{"a":1,"\u0061":2}"#), Err(Error::DuplicateKey));
        assert_eq!(canonical(r#"["\ud83dx"]"#), Err(Error::LoneSurrogate));
        assert_eq!(canonical(r#"["\ude42\ud83d"]"#), Err(Error::LoneSurrogate));
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(canonical(&nested(128)).is_ok());
        assert_eq!(canonical(&nested(129)), Err(Error::TooDeep));
    }

    #[test]
    fn sorts_keys_by_utf16() {
        let (sorted, _) = canonical("{\"\u{fb33}\":1,\"\u{1f600}\":2}").unwrap();
        assert_eq!(sorted, "{\"\u{1f600}\":2,\"\u{fb33}\":1}");
    }

    fn generate(rng: &mut fastrand::Rng, depth: u32) -> String {
        let string = |rng: &mut fastrand::Rng| {
            let pieces = [
                "a",
                "b",
                " !#",
                "é",
                "\u{fb33}",
                "🙂",
                "\\n",
                "\\\"",
                "\\\\",
                "\\/",
                "\\u0001",
                "\\u00e9",
                "\\ud83d\\ude42",
                "\u{7f}",
                "eight by",
            ];
            (0..rng.usize(..5)).map(|_| rng.choice(pieces).unwrap()).collect::<String>()
        };
        let count = rng.usize(..5);
        match rng.u8(..if depth == 0 { 6 } else { 9 }) {
            0 => rng.choice(["true", "false", "null"]).unwrap().into(),
            1 => rng.i32(..).to_string(),
            2 => format!("{:.*}", rng.usize(..12), (rng.f64() - 0.5) * 10f64.powi(rng.i32(-9..9))),
            3 => format!("{:e}", f64::from_bits(rng.u64(..0x7ff0 << 48))),
            4 | 5 => format!("\"{}\"", string(rng)),
            6 => {
                let items: Vec<_> = (0..count).map(|_| generate(rng, depth - 1)).collect();
                format!("[ {}]", items.join(" ,"))
            }
            _ => {
                let member = |n| format!("\"{}{n}\" :\t{}", string(rng), generate(rng, depth - 1));
                format!("{{{}\r\n}}", (0..count).map(member).collect::<Vec<_>>().join(","))
            }
        }
    }

    #[test]
    fn agrees_with_other_crates_on_generated_and_damaged_text() {
        let mut rng = fastrand::Rng::with_seed(8785);
        for _ in 0..5000 {
            let text = generate(&mut rng, 3);
            let value: serde_json::Value = serde_json::from_str(&text).unwrap();
            let expected = serde_json_canonicalizer::to_string(&value).unwrap();
            assert_eq!(canonical(&text).unwrap().0, expected, "{text}");

            let mut damaged = text.into_bytes();
            let at = rng.usize(..damaged.len());
            damaged[at] = *rng.choice(b"\"\\,:[]{}0-.eu \x01").unwrap();
            let Ok(damaged) = String::from_utf8(damaged) else { continue };
            let mut reader = Reader::new(damaged.as_bytes());
            assert_eq!(
                reader.skip().and_then(|_| reader.end()).is_ok(),
                serde_json::from_str::<serde::de::IgnoredAny>(&damaged).is_ok(),
                "{damaged}"
            );
        }
    }

    #[test]
    #[ignore = "reads the public vectors in ../shared; .ci/run runs it"]
    fn passes_the_public_vectors() {
        let folder = std::path::Path::new("../shared/vectors/jcs");
        let read = |name: String| std::fs::read_to_string(folder.join(name)).unwrap();
        for name in ["arrays", "french", "structures", "unicode", "values", "weird"] {
            let (actual, _) = canonical(&read(format!("input/{name}.json"))).unwrap();
            assert_eq!(actual, read(format!("output/{name}.json")));
        }
        for line in read("es6-numbers-sample.txt".into()).lines() {
            let (bits, expected) = line.split_once(',').unwrap();
            let double = f64::from_bits(u64::from_str_radix(bits, 16).unwrap());
            assert_eq!(canonical(&format!("{double:e}")).unwrap().0, expected);
        }
    }
}
