//! Facts as the store keeps them: a record for each, and records one after another.
//!
//! A record is an id (8 bytes), a fingerprint (8), the length of its body (4) and the body. The body's first
//! byte says how to read the rest, so records of different versions can stand side by side in one run.

mod v1;
mod v2;

use std::sync::LazyLock;

use super::facts::{Fact, Span};
use crate::error::Error;
use crate::evidence::{Commitment, SpanId};
use crate::vault::{Encrypted, IntakeKey, Tag};

/// A fact with its identity.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// A span's id. For any other fact, a tag of what it says.
    pub(crate) id: RecordId,
    /// A keyed hash of the whole span, which tells a resend from a conflict. It can be [`NO_FINGERPRINT`].
    pub(crate) fingerprint: u64,
    /// The body's first byte.
    kind: u8,
    rest: &'a [u8],
}

pub(crate) type RecordId = i64;

/// Agrees with every fingerprint. Facts other than spans have it, and so do the spans of an erased run.
pub(crate) const NO_FINGERPRINT: u64 = 0;

/// A body of version 1 has no byte for its version, but always begins with one below this.
const FIRST_MARKED_KIND: u8 = 0x80;
const VERSION_2: u8 = 0x82;
/// A span of version 2 that came under an id which the run already had, with other contents.
const VERSION_2_CONFLICTING: u8 = 0x83;
/// No fact, but the encrypted originals of the parent links before it.
const ORIGINALS: u8 = 0x84;

const HEAD_SIZE: usize = 8 + 8 + 4;

static CONFLICT: LazyLock<Vec<u8>> = LazyLock::new(|| v2::to_vec(&Fact::Conflict));

/// The stored facts cannot be read.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the stored record of a span is damaged")]
pub(crate) struct Damaged;

impl<'a> Record<'a> {
    /// Appends a record for `fact`.
    pub(crate) fn put(out: &mut Vec<u8>, id: RecordId, fingerprint: u64, fact: &Fact) {
        Record { id, fingerprint, kind: VERSION_2, rest: &[] }.copy_to(out);
        let start = out.len() - 1;
        v2::write(fact, out);
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    /// Appends encrypted originals, for spans that wait among the parent links and so have no place in the vault.
    pub(crate) fn put_originals(out: &mut Vec<u8>, Encrypted { key, ciphertext }: &Encrypted) {
        let rest = [&[key.len() as u8][..], key, ciphertext].concat();
        Record { id: 0, fingerprint: NO_FINGERPRINT, kind: ORIGINALS, rest: &rest }.copy_to(out);
    }

    /// The one record that says that a span of the run was refused.
    pub(crate) fn refused(key: &IntakeKey) -> Self {
        static BODY: LazyLock<Vec<u8>> = LazyLock::new(|| v2::to_vec(&Fact::Refused));
        Self::marker(key.tag(b"\0refused"), &BODY)
    }

    /// The one record that says that a span id came with two contents.
    pub(crate) fn conflict(key: &IntakeKey) -> Self {
        Self::marker(key.tag(b"\0conflict"), &CONFLICT)
    }

    /// The record that stands after this one if it is kept as conflicting, and by which a resend of it is known.
    pub(crate) fn conflict_mark(self, key: &IntakeKey) -> Record<'static> {
        Record::marker(
            key.tag(&[&b"\0conflict"[..], &self.id.to_le_bytes(), &self.fingerprint.to_le_bytes()].concat()),
            &CONFLICT,
        )
    }

    /// The same records without their hashes of content, by which someone with the keys could confirm a guess.
    ///
    /// The size stays the same, so that the database can overwrite them in place.
    pub(crate) fn without_content_hashes(bytes: &[u8]) -> Result<Vec<u8>, Damaged> {
        let mut out = Vec::with_capacity(bytes.len());
        for record in Record::all(bytes) {
            let record = Record { fingerprint: NO_FINGERPRINT, ..record? };
            if record.is_version_1() {
                record.copy_to(&mut out);
                continue;
            }
            let mut fact = record.fact()?;
            fact.observation_mut()
                .into_iter()
                .flat_map(|observation| observation.contents_mut())
                .for_each(|content| content.tag = Tag(0));
            Record { rest: &v2::to_vec(&fact), ..record }.copy_to(&mut out);
        }
        Ok(out)
    }

    /// The records in `bytes`. It ends after an error.
    pub(crate) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Self, Damaged>> {
        std::iter::from_fn(move || {
            let rest = std::mem::take(&mut bytes);
            let read = || {
                let (id, rest) = rest.split_first_chunk()?;
                let (fingerprint, rest) = rest.split_first_chunk()?;
                let (length, rest) = rest.split_first_chunk()?;
                let (body, after) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                let (&kind, rest) = body.split_first()?;
                bytes = after;
                Some(Self {
                    id: RecordId::from_be_bytes(*id),
                    fingerprint: u64::from_le_bytes(*fingerprint),
                    kind,
                    rest,
                })
            };
            (!rest.is_empty()).then(read).map(|record| record.ok_or(Damaged))
        })
    }

    pub(crate) fn size(self) -> usize {
        HEAD_SIZE + 1 + self.rest.len()
    }

    pub(crate) fn copy_to(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.to_be_bytes());
        out.extend_from_slice(&self.fingerprint.to_le_bytes());
        out.extend_from_slice(&(1 + self.rest.len() as u32).to_le_bytes());
        out.push(self.kind);
        out.extend_from_slice(self.rest);
    }

    pub(crate) fn fact(self) -> Result<Fact, Damaged> {
        match self.kind {
            VERSION_2 | VERSION_2_CONFLICTING => v2::read(self.rest),
            kind if self.is_version_1() => v1::read(kind, self.rest),
            _ => None,
        }
        .ok_or(Damaged)
    }

    /// What [`Self::put_originals`] wrote, if this is such a record.
    pub(crate) fn originals(self) -> Option<Encrypted> {
        let (&length, rest) = self.rest.split_first().filter(|_| self.kind == ORIGINALS)?;
        let (key, ciphertext) = rest.split_at_checked(length.into())?;
        Some(Encrypted { key: key.into(), ciphertext: ciphertext.into() })
    }

    /// Whether the `first` record with the same id says something else.
    pub(crate) fn conflicts_with(self, first: Self) -> bool {
        if [self.fingerprint, first.fingerprint].contains(&NO_FINGERPRINT) {
            return false;
        }
        if self.is_version_1() == first.is_version_1() {
            return self.fingerprint != first.fingerprint;
        }
        // The two versions compute their fingerprints differently, so what both keep of the span is compared.
        match (self.fact(), first.fact()) {
            (Ok(Fact::Span(span)), Ok(Fact::Span(first))) => !span.reports_same_as(&first),
            _ => false,
        }
    }

    /// This record, marked to be kept beside the first one with its id. `None` for one of version 1.
    pub(crate) fn as_conflicting(self) -> Option<Self> {
        (!self.is_version_1()).then_some(Self { kind: VERSION_2_CONFLICTING, ..self })
    }

    pub(crate) fn is_conflicting(self) -> bool {
        self.kind == VERSION_2_CONFLICTING
    }

    /// The commitments to the arguments and the result, whose hashes stand in the span's forwarded copy.
    pub(crate) fn forwarded(self) -> Result<[Option<Commitment>; 2], Damaged> {
        let Fact::Span(Span { observation: Some(observation), .. }) = self.fact()? else {
            return Ok([None; 2]);
        };
        Ok(observation
            .execution
            .map_or([None; 2], |call| [call.arguments.map(|content| content.commitment), call.result]))
    }

    /// Its id is keyed, so that no sender can take it for a span first.
    fn marker(id: Tag, body: &'a [u8]) -> Self {
        Self { id: id.0.cast_signed(), fingerprint: NO_FINGERPRINT, kind: VERSION_2, rest: body }
    }

    fn is_version_1(self) -> bool {
        self.kind < FIRST_MARKED_KIND
    }
}

impl From<Damaged> for Error {
    fn from(error: Damaged) -> Self {
        Self::damaged(error)
    }
}

pub(crate) fn record_id(span: SpanId) -> RecordId {
    RecordId::from_be_bytes(span.0)
}
