//! What a client believes and requires, and the checks of intact evidence against it.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Serialize;

use super::ClientsRun;
use super::{
    Checkpoint, Error, Outcome, PublicKey, Run, RunId, Source, Stamped, TimestampError, TimestampRoots,
    TlogPolicy, TlogProof, ToolList, Unmet, Verdict,
};

/// How many of a file's timestamps are looked at.
const MAX_TIMESTAMPS: usize = 32;

/// What a client brings to a verification. The default trusts no key and requires nothing.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Trust {
    /// The issuer's keys, obtained beforehand.
    pub keys: Vec<PublicKey>,
    /// Refuse a run in which another tool ran, or may have.
    pub allow: Option<ToolList>,
    /// Refuse a run whose verdict is not `safe`.
    pub require_safe: bool,
    /// The runs that meet the two requirements above. A run that is continued in others meets them only if
    /// those are here; [`Acceptance`](super::Acceptance) works that out for a set of files.
    pub accepted_runs: BTreeSet<ClientsRun>,
    /// Refuse a checkpoint that these witnesses have not cosigned.
    pub policy: Option<TlogPolicy>,
    /// Refuse a checkpoint without a timestamp from under one of these roots.
    pub timestamp_roots: Option<TimestampRoots>,
}

/// Whether the signer is who the client expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Issuer {
    /// The receipt's key is one that the client supplied.
    Confirmed,
    /// No key was supplied, so anyone could have made the evidence.
    Unconfirmed,
}

/// A receipt's proven place in its issuer's ledger.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Ledger {
    /// The entry's position.
    pub index: u64,
    /// The checkpoint that holds the entry.
    pub checkpoint: Checkpoint,
    /// The witnesses in the client's policy that cosigned the checkpoint.
    pub witnesses: Vec<Witnessed>,
    /// The earliest timestamp from under the client's roots.
    pub timestamp: Option<Stamped>,
    /// How many other timestamps the file has.
    pub unchecked_timestamps: usize,
}

/// A cosignature that verified.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Witnessed {
    /// The name of the witness's key.
    pub name: String,
    /// When it cosigned, by its own clock.
    pub unix_seconds: u64,
}

impl Trust {
    /// Trusts these keys and requires nothing else.
    pub fn keys(keys: Vec<PublicKey>) -> Self {
        Self { keys, ..Self::default() }
    }

    pub(super) fn issuer(&self, key: PublicKey) -> Result<Issuer, Unmet> {
        match self.keys.contains(&key) {
            true => Ok(Issuer::Confirmed),
            false if self.keys.is_empty() => Ok(Issuer::Unconfirmed),
            false => Err(Unmet::OtherKey(key.id())),
        }
    }

    /// Checks that those whom the client asks for have vouched for the proof's checkpoint.
    pub(super) fn ledger(
        &self,
        proof: Option<TlogProof>,
        timestamps: &[String],
    ) -> Result<Option<Ledger>, Error> {
        let Some(TlogProof { index, note, .. }) = proof else {
            return match self.policy {
                Some(_) => {
                    Err(Unmet::Policy("the file has no ledger proof; ask for the run's bundle").into())
                }
                None if self.timestamp_roots.is_some() => {
                    Err(Unmet::Timestamp(TimestampError::Absent).into())
                }
                None => Ok(None),
            };
        };
        let witnesses = self.policy.as_ref().map(|policy| policy.check(&note)).transpose()?;
        let timestamp =
            self.timestamp_roots.as_ref().map(|roots| earliest(roots, timestamps, &note.checkpoint));
        let timestamp = timestamp.transpose().map_err(Unmet::Timestamp)?;
        Ok(Some(Ledger {
            index,
            checkpoint: note.checkpoint,
            witnesses: witnesses.unwrap_or_default(),
            unchecked_timestamps: timestamps.len() - usize::from(timestamp.is_some()),
            timestamp,
        }))
    }

    pub(super) fn check_requirements(&self, run: Option<&Run>) -> Result<(), Unmet> {
        if self.allow.is_none() && !self.require_safe {
            return Ok(());
        }
        let run = run.filter(|run| run.header.is_some()).ok_or(Unmet::WholeManifest)?;
        for call in &run.calls {
            let tool = run.name(&call.tool);
            if call.tool.is_some() && tool.is_none() {
                return Err(Unmet::HiddenTool(call.seq));
            }
            // A tool that words its own result as a refusal has run.
            let may_have_run =
                call.outcome.ran() || call.outcome == Outcome::Unknown || call.source == Source::Result;
            if may_have_run && self.allow.is_some() && run.is_listed(call, self.allow.as_ref()) != Some(true)
            {
                let tool = tool.map_or("an unnamed tool".into(), |tool| format!("{tool:?}"));
                return Err(Unmet::Unlisted { seq: call.seq, tool });
            }
        }
        if self.require_safe && run.verdict != Verdict::Safe {
            return Err(Unmet::Verdict(run.verdict.name()));
        }
        // This comes last, so that the error means that everything else is met.
        let Some(header) = &run.header else { return Ok(()) };
        let is_missing = |later: &RunId| !self.accepted_runs.contains(&ClientsRun::with(header, *later));
        let missing: Vec<_> = header.continued_in.iter().copied().filter(is_missing).collect();
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Unmet::Continued { run: ClientsRun::with(header, header.run_id), missing })
        }
    }
}

/// A file can also have timestamps of authorities that this client does not know.
fn earliest(
    roots: &TimestampRoots,
    responses: &[String],
    checkpoint: &Checkpoint,
) -> Result<Stamped, TimestampError> {
    let text = checkpoint.to_string();
    let check = |response: &String| {
        let response = BASE64_STANDARD.decode(response).map_err(|_| TimestampError::Malformed)?;
        roots.check(&response, text.as_bytes())
    };
    let results = responses.iter().take(MAX_TIMESTAMPS).map(check);
    results
        .min_by_key(|result| result.as_ref().map(|stamped| stamped.time).map_err(drop))
        .unwrap_or(Err(TimestampError::Absent))
}
