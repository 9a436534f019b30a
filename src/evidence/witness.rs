//! C2SP `tlog-witness`: what a log sends, and when a witness may cosign it.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::checkpoint::{base64_hash, decimal};
use super::{Checkpoint, Hash, NoteKey, SignedCheckpoint, merkle};

const MAX_PROOF: usize = 63;

/// The body of `add-checkpoint`.
#[derive(Clone, Debug)]
pub(crate) struct Submission {
    /// The size that the witness is believed to have cosigned last.
    pub(crate) old: u64,
    pub(crate) proof: Vec<Hash>,
    pub(crate) note: SignedCheckpoint,
}

/// Why a witness does not cosign.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("the body is not an add-checkpoint request")]
    Malformed,
    #[error("this witness does not know the log")]
    UnknownLog,
    #[error("the checkpoint is not signed by a key that this witness has for the log")]
    Unsigned,
    /// The message is the reply's body, as the protocol has it.
    #[error("{0}")]
    OtherSize(u64),
    #[error("the checkpoint does not extend the one that was cosigned before")]
    Fork,
}

impl Submission {
    pub(crate) fn parse(body: &str) -> Option<Self> {
        let (head, note) = body.split_once("\n\n")?;
        let mut lines = head.split('\n');
        let old = decimal(lines.next()?.strip_prefix("old ")?)?;
        let proof: Vec<_> = lines.map(base64_hash).collect::<Option<_>>()?;
        let note = SignedCheckpoint::parse(note)?;
        (proof.len() <= MAX_PROOF).then_some(Self { old, proof, note })
    }

    /// Checks that one of `logs` signed.
    pub(crate) fn authenticate(&self, logs: &[NoteKey]) -> Result<(), Refusal> {
        let mut keys = logs.iter().filter(|log| log.name == self.note.checkpoint.origin).peekable();
        keys.peek().ok_or(Refusal::UnknownLog)?;
        if keys.any(|log| self.note.is_signed_by(log.key)) { Ok(()) } else { Err(Refusal::Unsigned) }
    }

    /// Checks that the checkpoint extends the `last` that was cosigned for its log.
    pub(crate) fn extends(&self, last: Option<&Checkpoint>) -> Result<(), Refusal> {
        let last = last.map_or_else(|| (0, merkle::root(&[])), Checkpoint::head);
        if self.old > self.note.checkpoint.size {
            Err(Refusal::Malformed)
        } else if self.old != last.0 {
            Err(Refusal::OtherSize(last.0))
        } else if !merkle::is_consistent(last, self.note.checkpoint.head(), &self.proof) {
            Err(Refusal::Fork)
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "old {}", self.old)?;
        self.proof.iter().try_for_each(|hash| writeln!(f, "{}", BASE64_STANDARD.encode(hash.0)))?;
        write!(f, "\n{}", self.note)
    }
}

impl Refusal {
    /// The HTTP status.
    pub(crate) fn status(self) -> u16 {
        match self {
            Self::Malformed => 400,
            Self::Unsigned => 403,
            Self::UnknownLog => 404,
            Self::OtherSize(_) => 409,
            Self::Fork => 422,
        }
    }
}
