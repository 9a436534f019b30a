//! Turns content into commitments, and gathers the salts and originals for the vault.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use compact_str::CompactString;
use sha2::{Digest, Sha256};
use xxhash_rust::xxh3::xxh3_128;

use super::alphabet::Alphabet;
use super::facts::{Content, HiddenName, Name, Shown};
use crate::error::NoRandomness;
use crate::evidence::{Commitment, Form, Hash, Salt};
use crate::json::jcs::{self, Numbers};
use crate::otlp::value::Value;
use crate::policy::MAX_NAME;
use crate::random::Random;
use crate::vault::{IntakeKey, Tag};

static NAME: Alphabet = Alphabet::word_and(b" -.:/|()#");

/// Commits to the values of one run.
pub(crate) struct Committer<'c> {
    pub(crate) originals: &'c mut Originals,
    pub(crate) random: &'c mut Random,
    pub(crate) key: &'c IntakeKey,
    /// The prefix of each entry in the policies' lists that ends in `*`.
    pub(crate) wildcards: &'c [CompactString],
}

/// Salts and originals in clear, on their way into the vault or out of it.
///
/// Each item is its form, its length, its salt and its value. JSON is kept in canonical form. Text and
/// bytes are kept as they came, since escaping can make them six times as long.
#[derive(Default)]
pub(crate) struct Originals(pub(crate) Vec<u8>);

/// The size of an item's form, length and salt.
const ITEM_HEAD: usize = 1 + 4 + size_of::<Salt>();

const FORMS: [Form; 3] = [Form::Json, Form::Text, Form::Bytes];

impl Committer<'_> {
    /// `None` for an empty value, which was not captured.
    pub(crate) fn value(&mut self, value: Value) -> Result<Option<Commitment>, NoRandomness> {
        let commitment = match value {
            Value::Empty => return Ok(None),
            Value::Text(text) => self.text(text, true),
            Value::Bytes(bytes) => self.verbatim(Form::Bytes, bytes),
            _ => {
                let mut json = Vec::new();
                match (value.write_json(&mut json, 0), value) {
                    (Ok(faithful), _) => self.text(&json, faithful),
                    // Too deep or damaged inside: the encoded value is all that there is.
                    (Err(_), Value::Array(encoded) | Value::Map(encoded)) => {
                        self.verbatim(Form::Bytes, encoded)
                    }
                    (Err(_), _) => return Ok(None),
                }
            }
        };
        commitment.map(Some)
    }

    /// Like [`Self::value`], with a tag for comparing it.
    pub(crate) fn content(&mut self, value: Value) -> Result<Option<Content>, NoRandomness> {
        let start = self.originals.0.len();
        let commitment = self.value(value)?;
        let canonical = self.originals.0.get(start + ITEM_HEAD..).unwrap_or_default();
        // The keyed hash is slow on long values, so it gets a fast hash of the value.
        let tag = self.key.tag(&xxh3_128(canonical).to_le_bytes());
        Ok(commitment.map(|commitment| Content { commitment, tag }))
    }

    /// Keeps `text` in clear if it looks like a name, and commits to it if not.
    pub(crate) fn name(&mut self, text: &[u8], with_prefixes: bool) -> Result<Name, NoRandomness> {
        let shown = match as_name(text) {
            Some(name) => Shown::Clear(CompactString::new(name)),
            None => {
                let prefixes = if with_prefixes { self.prefixes(text) } else { Vec::new() };
                Shown::Hidden(Box::new(HiddenName { commitment: self.text(text, false)?, prefixes }))
            }
        };
        Ok(Name { tag: self.key.tag(text), shown })
    }

    /// Keyed hashes of a hidden name's prefixes, so that an entry like `lookup_*` can be matched without the vault.
    ///
    /// Hashes of all its prefixes would let whoever has the intake key guess the text one character at a time. So
    /// there are only those that consist of a name's characters, and those that a policy lists.
    fn prefixes(&self, text: &[u8]) -> Vec<Tag> {
        let start = text.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        let characters =
            start.char_indices().take(MAX_NAME).take_while(|&(_, character)| is_name_character(character));
        let plain = characters.map(|(place, character)| place + character.len_utf8());
        let listed = self
            .wildcards
            .iter()
            .filter(|prefix| text.starts_with(prefix.as_bytes()))
            .map(CompactString::len);
        std::iter::once(0).chain(plain).chain(listed).map(|length| self.key.tag(&text[..length])).collect()
    }

    pub(crate) fn text(&mut self, bytes: &[u8], may_be_json: bool) -> Result<Commitment, NoRandomness> {
        let Ok(text) = simdutf8::basic::from_utf8(bytes) else {
            return self.verbatim(Form::Bytes, bytes);
        };
        if may_be_json {
            let start = self.begin(Form::Json, text.len())?;
            if jcs::canonicalise(text, &mut self.originals.0) == Ok(Numbers::Exact) {
                return Ok(self.end(Form::Json, start));
            }
            self.originals.0.truncate(start);
        }
        self.verbatim(Form::Text, bytes)
    }

    fn verbatim(&mut self, form: Form, bytes: &[u8]) -> Result<Commitment, NoRandomness> {
        let start = self.begin(form, bytes.len())?;
        self.originals.0.extend_from_slice(bytes);
        Ok(self.end(form, start))
    }

    fn begin(&mut self, form: Form, size: usize) -> Result<usize, NoRandomness> {
        let out = &mut self.originals.0;
        let start = out.len();
        // With room for the head of the item and for the cipher's tag.
        out.reserve(size + 64);
        out.extend_from_slice(&[form as u8, 0, 0, 0, 0]);
        out.extend_from_slice(&self.random.bytes::<16>()?);
        Ok(start)
    }

    fn end(&mut self, form: Form, start: usize) -> Commitment {
        let (head, item) = self.originals.0[start + 1..].split_at_mut(4);
        head.copy_from_slice(&(item.len() as u32).to_le_bytes());
        Commitment { form, sha256: hash(form, item) }
    }
}

impl Originals {
    /// The salt and canonical text behind `commitment`, if they are here.
    pub(crate) fn open(&self, commitment: Commitment) -> Option<(Salt, String)> {
        let mut rest = &self.0[..];
        loop {
            let (&[form, ref length @ ..], after) = rest.split_first_chunk::<5>()?;
            let item;
            (item, rest) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            let (salt, value) = item.split_first_chunk()?;
            if FORMS.get(usize::from(form)) == Some(&commitment.form)
                && hash(commitment.form, item) == commitment.sha256
            {
                let mut text = Vec::new();
                write_canonical(commitment.form, value, |piece| text.extend_from_slice(piece));
                return Some((Salt(*salt), String::from_utf8(text).ok()?));
            }
        }
    }
}

/// The text, if it may stay in clear in a manifest.
#[inline]
pub(crate) fn as_name(text: &[u8]) -> Option<&str> {
    if is_ascii_name(text) {
        return str::from_utf8(text).ok();
    }
    let text = str::from_utf8(text).ok().filter(|text| text.len() <= 4 * MAX_NAME)?;
    let short = text.len() <= MAX_NAME || text.chars().count() <= MAX_NAME;
    (short && text.chars().all(is_name_character)).then_some(text)
}

/// The quick test that nearly every name passes.
#[inline]
fn is_ascii_name(text: &[u8]) -> bool {
    text.len() <= MAX_NAME && NAME.has_all(text)
}

#[inline]
pub(super) fn is_name_character(character: char) -> bool {
    u8::try_from(character).is_ok_and(|byte| NAME.has_all(&[byte])) || character.is_alphanumeric()
}

/// The text of a value that holds JSON, as a string or as a structure.
pub(super) fn json_text(value: Value) -> Option<Cow<[u8]>> {
    let mut json = Vec::new();
    match value {
        Value::Text(text) => Some(text.into()),
        Value::Array(_) | Value::Map(_) => value.write_json(&mut json, 0).ok().map(|_| json.into()),
        _ => None,
    }
}

/// `item` is a salt and a value as [`Originals`] keeps it.
fn hash(form: Form, item: &[u8]) -> Hash {
    if form == Form::Json {
        return Hash::of(item);
    }
    let (salt, value) = item.split_at(size_of::<Salt>());
    let mut hasher = Sha256::new_with_prefix(salt);
    write_canonical(form, value, |piece| hasher.update(piece));
    Hash(hasher.finalize().into())
}

fn write_canonical(form: Form, value: &[u8], mut write: impl FnMut(&[u8])) {
    if form == Form::Json {
        return write(value);
    }
    write(b"\"");
    let mut escaped = Vec::new();
    // A multiple of three, so that only the last piece of base64 is padded.
    for piece in value.chunks(3 << 12) {
        if form == Form::Bytes {
            write(BASE64_STANDARD.encode(piece).as_bytes());
            continue;
        }
        escaped.clear();
        escaped.reserve(piece.len() * 9 / 8);
        jcs::write_escaped(piece, &mut escaped);
        write(&escaped);
    }
    write(b"\"");
}
