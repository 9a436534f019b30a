//! Facts as the store keeps them.

use std::sync::LazyLock;

use super::facts::{Fact, Span};
use crate::error::Error;
use crate::evidence::{Commitment, SpanId};
use crate::vault::IntakeKey;

/// A fact with its identity, as the store keeps it.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// A span's id; for other facts, a tag of what they say.
    pub(crate) id: RecordId,
    /// A fingerprint that tells a resend from a conflict. Erasing sets it to [`ERASED`].
    pub(crate) fingerprint: u64,
    body: &'a [u8],
}

pub(crate) type RecordId = i64;

/// The mark that agrees with every other.
pub(crate) const ERASED: u64 = 0;

/// The stored facts cannot be read.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the stored record of a span is damaged")]
pub(crate) struct Damaged;

impl<'a> Record<'a> {
    /// Appends a record for `fact`.
    pub(crate) fn put(out: &mut Vec<u8>, id: RecordId, fingerprint: u64, fact: &Fact) {
        Record { id, fingerprint, body: &[] }.copy_to(out);
        let start = out.len();
        postcard::to_io(fact, &mut *out).expect("facts have known lengths, and a Vec takes any write");
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    /// The one record that says that a span of the run was refused.
    pub(crate) fn refused(key: &IntakeKey) -> Self {
        static BODY: LazyLock<Vec<u8>> =
            LazyLock::new(|| postcard::to_stdvec(&Fact::Refused).unwrap_or_default());
        // A keyed id is one that no sender can take for a span first.
        Self { id: key.tag(b"\0refused").0.cast_signed(), fingerprint: ERASED, body: &BODY }
    }

    /// The one record that says that a span id came with two contents.
    pub(crate) fn conflict(key: &IntakeKey) -> Self {
        static BODY: LazyLock<Vec<u8>> =
            LazyLock::new(|| postcard::to_stdvec(&Fact::Conflict).unwrap_or_default());
        Self { id: key.tag(b"\0conflict").0.cast_signed(), fingerprint: ERASED, body: &BODY }
    }

    /// The same records at the same size. With the keys, a mark could confirm a guess at erased content.
    pub(crate) fn without_fingerprints(bytes: &[u8]) -> Result<Vec<u8>, Damaged> {
        let mut out = Vec::with_capacity(bytes.len());
        for record in Record::all(bytes) {
            Record { fingerprint: ERASED, ..record? }.copy_to(&mut out);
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
                let body;
                (body, bytes) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                Some(Self {
                    id: RecordId::from_be_bytes(*id),
                    fingerprint: u64::from_le_bytes(*fingerprint),
                    body,
                })
            };
            (!rest.is_empty()).then(read).map(|record| record.ok_or(Damaged))
        })
    }

    pub(crate) fn size(self) -> usize {
        size_of::<RecordId>() + size_of::<u64>() + size_of::<u32>() + self.body.len()
    }

    pub(crate) fn copy_to(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.to_be_bytes());
        out.extend_from_slice(&self.fingerprint.to_le_bytes());
        out.extend_from_slice(&(self.body.len() as u32).to_le_bytes());
        out.extend_from_slice(self.body);
    }

    pub(crate) fn fact(self) -> Result<Fact, Damaged> {
        postcard::from_bytes(self.body).map_err(|_| Damaged)
    }

    /// Whether a record with the same id and this `mark` says something else.
    pub(crate) fn conflicts_with(self, fingerprint: u64) -> bool {
        self.fingerprint != fingerprint && self.fingerprint != ERASED && fingerprint != ERASED
    }

    /// The hashes that stand in the span's forwarded copy.
    pub(crate) fn forwarded(self) -> Result<[Option<Commitment>; 2], Damaged> {
        Ok(match self.fact()? {
            Fact::Span(Span { observation: Some(observation), .. }) => {
                observation.execution.map_or([None; 2], |call| [call.arguments, call.result])
            }
            _ => [None; 2],
        })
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
