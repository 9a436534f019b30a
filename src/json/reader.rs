//! A pull parser for RFC 8259 that hands out slices of the text. It does not check UTF-8.

use std::borrow::Cow;

#[derive(Clone)]
pub(crate) struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// Where the text stops being JSON. It quotes nothing, since the text may be secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected} at byte {at}")]
pub(crate) struct Syntax {
    expected: &'static str,
    /// The offset of the first byte that does not fit.
    pub(crate) at: usize,
}

/// The text between the quotes of a string, with its escapes not yet decoded.
#[derive(Clone, Copy)]
pub(crate) struct Str<'a> {
    pub(crate) raw: &'a [u8],
    escapes: Escapes,
}

/// Which escapes a string has.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Escapes {
    None,
    /// Only those that RFC 8785 would write too.
    Canonical,
    Other,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// The kind of the next value.
    #[inline]
    pub(crate) fn peek(&mut self) -> Result<Kind, Syntax> {
        match self.next_byte() {
            Some(b'"') => Ok(Kind::String),
            Some(b'{') => Ok(Kind::Object),
            Some(b'[') => Ok(Kind::Array),
            Some(b'-' | b'0'..=b'9') => Ok(Kind::Number),
            Some(b't' | b'f') => Ok(Kind::Bool),
            Some(b'n') => Ok(Kind::Null),
            _ => Err(self.expected("a value")),
        }
    }

    /// Reads `true`, `false` or `null`.
    pub(crate) fn literal(&mut self) -> Result<&'static [u8], Syntax> {
        let word: &[u8] = match self.next_byte() {
            Some(b't') => b"true",
            Some(b'f') => b"false",
            _ => b"null",
        };
        if !self.text[self.at..].starts_with(word) {
            return Err(self.expected("a value"));
        }
        self.at += word.len();
        Ok(word)
    }

    #[inline]
    pub(crate) fn number(&mut self) -> Result<&'a [u8], Syntax> {
        self.next_byte();
        let start = self.at;
        self.take(b'-');
        if !self.take(b'0') {
            self.digits()?;
        }
        if self.take(b'.') {
            self.digits()?;
        }
        if self.take(b'e') || self.take(b'E') {
            let _ = self.take(b'+') || self.take(b'-');
            self.digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    #[inline(always)]
    pub(crate) fn string(&mut self) -> Result<Str<'a>, Syntax> {
        self.expect(b'"', "a string")?;
        let start = self.at;
        let mut escapes = Escapes::None;
        loop {
            self.at += plain_prefix(&self.text[self.at..]);
            let (length, kind) = match self.text[self.at..] {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'b' | b'f' | b'n' | b'r' | b't', ..] => (2, Escapes::Canonical),
                [b'\\', b'/', ..] => (2, Escapes::Other),
                [b'\\', ..] if code_unit(&self.text[self.at..]).is_some() => (6, Escapes::Other),
                _ => return Err(self.expected("the end of the string")),
            };
            self.at += length;
            escapes = escapes.max(kind);
        }
        let raw = &self.text[start..self.at];
        self.at += 1;
        Ok(Str { raw, escapes })
    }

    /// Reads an object. `member` must read one value each time.
    #[inline]
    pub(crate) fn object<E: From<Syntax>>(
        &mut self,
        mut member: impl FnMut(&mut Self, Str<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.expect(b'{', "an object")?;
        let mut more = !self.closes(b'}');
        while more {
            let key = self.key()?;
            member(self, key)?;
            more = self.continues(b'}')?;
        }
        Ok(())
    }

    /// Reads an array. `item` must read one value each time.
    #[inline]
    pub(crate) fn array<E: From<Syntax>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        self.expect(b'[', "an array")?;
        let mut more = !self.closes(b']');
        while more {
            item(self)?;
            more = self.continues(b']')?;
        }
        Ok(())
    }

    /// Passes over a value of any depth, without recursion, and returns its text.
    pub(crate) fn skip(&mut self) -> Result<&'a [u8], Syntax> {
        self.next_byte();
        let start = self.at;
        let mut closers = Vec::new();
        loop {
            let mut opened = false;
            match self.peek()? {
                Kind::Null | Kind::Bool => drop(self.literal()?),
                Kind::Number => drop(self.number()?),
                Kind::String => drop(self.string()?),
                kind => {
                    let closer = if kind == Kind::Array { b']' } else { b'}' };
                    self.at += 1;
                    opened = !self.closes(closer);
                    if opened {
                        closers.push(closer);
                    }
                }
            }
            loop {
                let Some(&closer) = closers.last() else {
                    return Ok(&self.text[start..self.at]);
                };
                if opened || self.continues(closer)? {
                    if closer == b'}' {
                        self.key()?;
                    }
                    break;
                }
                closers.pop();
            }
        }
    }

    /// Succeeds if only white space is left.
    pub(crate) fn end(&mut self) -> Result<(), Syntax> {
        match self.next_byte() {
            None => Ok(()),
            Some(_) => Err(self.expected("the end of the text")),
        }
    }

    #[cold]
    pub(crate) fn expected(&self, expected: &'static str) -> Syntax {
        Syntax { expected, at: self.at }
    }

    /// Whether the next value begins with these bytes.
    pub(crate) fn continues_with(&self, start: &[u8]) -> bool {
        self.text[self.at..].trim_ascii_start().starts_with(start)
    }

    #[inline(always)]
    fn key(&mut self) -> Result<Str<'a>, Syntax> {
        let key = self.string()?;
        self.expect(b':', "a colon")?;
        Ok(key)
    }

    #[inline(always)]
    fn closes(&mut self, closer: u8) -> bool {
        self.next_byte();
        self.take(closer)
    }

    #[inline(always)]
    fn continues(&mut self, closer: u8) -> Result<bool, Syntax> {
        match self.next_byte() {
            Some(byte) if byte == b',' || byte == closer => {
                self.at += 1;
                Ok(byte == b',')
            }
            _ => Err(self.expected("a comma or a closing bracket")),
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8, name: &'static str) -> Result<(), Syntax> {
        if self.next_byte() != Some(byte) {
            return Err(self.expected(name));
        }
        self.at += 1;
        Ok(())
    }

    #[inline(always)]
    fn next_byte(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.get(self.at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.text.get(self.at) == Some(&byte);
        self.at += usize::from(found);
        found
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Syntax> {
        let start = self.at;
        while self.text.get(self.at).is_some_and(u8::is_ascii_digit) {
            self.at += 1;
        }
        if self.at == start {
            return Err(self.expected("a digit"));
        }
        Ok(())
    }
}

impl<'a> Str<'a> {
    /// Whether RFC 8785 would write the string just as it stands.
    pub(crate) fn is_canonical(self) -> bool {
        self.escapes != Escapes::Other
    }

    /// The string's bytes, with U+FFFD for a lone surrogate.
    #[inline]
    pub(crate) fn bytes(self) -> Cow<'a, [u8]> {
        if self.escapes == Escapes::None {
            return Cow::Borrowed(self.raw);
        }
        let mut out = Vec::with_capacity(self.raw.len());
        self.unescape(&mut out);
        Cow::Owned(out)
    }

    /// Appends the string's bytes. Returns false if a lone surrogate had to become U+FFFD.
    pub(crate) fn unescape(self, out: &mut Vec<u8>) -> bool {
        let mut lossless = true;
        let mut rest = self.raw;
        loop {
            let (plain, escape) = rest.split_at(plain_prefix(rest));
            out.extend_from_slice(plain);
            let [_, letter, after @ ..] = escape else {
                return lossless;
            };
            rest = after;
            match letter {
                b'b' => out.push(0x08),
                b'f' => out.push(0x0c),
                b'n' => out.push(b'\n'),
                b'r' => out.push(b'\r'),
                b't' => out.push(b'\t'),
                b'u' => {
                    let units = escape.chunks(6).take(2).map_while(code_unit);
                    let decoded = char::decode_utf16(units).next().and_then(Result::ok);
                    lossless &= decoded.is_some();
                    let character = decoded.unwrap_or(char::REPLACEMENT_CHARACTER);
                    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
                    rest = &escape[6 * character.len_utf16()..];
                }
                &other => out.push(other),
            }
        }
    }
}

/// How many bytes come before the first quote, backslash or control character.
#[inline(always)]
pub(super) fn plain_prefix(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        // Eight bytes at a time: a subtraction borrows into the top bit of each byte that is too small.
        // Flipping bit 1 puts the quote right above the control characters.
        let word = u64::from_le_bytes(*word);
        let low = (word ^ (ONES * 0x02)).wrapping_sub(ONES * 0x21);
        let backslash = (word ^ (ONES * u64::from(b'\\'))).wrapping_sub(ONES);
        let found = (low | backslash) & !word & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    let plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | 0..0x20);
    words.len() * 8 + tail.iter().take_while(plain).count()
}

/// The value of the `\uXXXX` with which `text` starts.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit: u16, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
