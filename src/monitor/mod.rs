//! Audits a ledger from what anyone may read of it, whether that comes from a store or from an API.

mod remote;

use anyhow::{Context as _, ensure};
use serde::Serialize;
use serde_json::Value;

pub(crate) use self::remote::RemoteLedger;
use crate::archive::logs::{ENTRY_PAGE, Log};
use crate::evidence::merkle::{self, Frontier};
use crate::evidence::{
    Checkpoint, Hash, KeyRole, LedgerEntry, NoteKey, PublicKey, ReceiptId, RunId, SignedCheckpoint,
    Timestamp, TlogProof, Trust, verify,
};

const MAX_LISTED: usize = 20;

/// Where a ledger is read: from a store, or from someone's API.
pub(crate) trait LedgerSource {
    /// The logs by their numbers, so the current one is the last.
    fn logs(&self) -> anyhow::Result<Vec<Log>>;

    /// Up to `count` entries of the log with this number and origin, from the index `start` on.
    fn entries(&self, log: u32, origin: &str, start: u64, count: usize) -> anyhow::Result<Vec<LedgerEntry>>;

    /// A receipt in its envelope, as JSON.
    fn receipt(&self, id: ReceiptId) -> anyhow::Result<Vec<u8>>;
}

/// The inputs of an audit that come from the auditor, and not from the ledger.
pub(crate) struct Monitor {
    /// The issuer's keys. If there are none, the keys that the ledger names are used.
    pub(crate) keys: Vec<PublicKey>,
    pub(crate) earlier: Option<SignedCheckpoint>,
    pub(crate) run: Option<RunId>,
}

/// What an audit found.
#[derive(Default, Serialize)]
pub(crate) struct Findings {
    pub(crate) logs: Vec<Log>,
    pub(crate) revisions: Vec<Revision>,
    /// The first few problems that were found.
    pub(crate) problems: Vec<String>,
    pub(crate) problem_count: u64,
}

/// A revision of the run that was asked about.
#[derive(Serialize)]
pub(crate) struct Revision {
    pub(crate) revision: u32,
    pub(crate) origin: String,
    pub(crate) index: u64,
}

impl Monitor {
    /// Recomputes every log from its entries. An error means that the ledger could not be read.
    pub(crate) fn audit(&self, source: &dyn LedgerSource) -> anyhow::Result<Findings> {
        let logs = source.logs()?;
        ensure!(!logs.is_empty(), "the server lists no log");
        let mut trust = Trust::keys(self.keys.clone());
        if trust.keys.is_empty() {
            let named = logs.iter().flat_map(|log| &log.keys);
            trust.keys = named.filter_map(|key| Some(NoteKey::parse(key, KeyRole::Log)?.key)).collect();
        }
        let is_signed = |note: &SignedCheckpoint| trust.keys.iter().any(|&key| note.is_signed_by(key));

        let mut findings = Findings::default();
        if let Some(earlier) = &self.earlier {
            if !is_signed(earlier) {
                findings.add("the earlier checkpoint is not signed by the issuer's key".into());
            }
            if logs.iter().all(|log| log.origin != earlier.checkpoint.origin) {
                findings.add(format!(
                    "the log {} of the earlier checkpoint is not here",
                    earlier.checkpoint.origin
                ));
            }
        }
        let mut before = None;
        for (number, log) in (0..).zip(&logs) {
            let note = SignedCheckpoint::parse(&log.checkpoint).filter(|note| {
                (&note.checkpoint.origin, note.checkpoint.size) == (&log.origin, log.size) && is_signed(note)
            });
            let Some(SignedCheckpoint { checkpoint, .. }) = note else {
                findings.add(format!("{}: its checkpoint is not signed by the issuer's key", log.origin));
                continue;
            };
            self.replay(source, number, &checkpoint, &mut findings)?;
            if let Some(before) = &before
                && !cites(source, log, &checkpoint, before, &trust)?
            {
                findings.add(format!("{}: its first entry does not cite the log before it", log.origin));
            }
            before = Some(checkpoint);
        }
        Ok(Findings { logs, ..findings })
    }

    fn replay(
        &self,
        source: &dyn LedgerSource,
        number: u32,
        last: &Checkpoint,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        let origin = &last.origin;
        let earlier =
            self.earlier.as_ref().map(|note| &note.checkpoint).filter(|earlier| earlier.origin == *origin);
        let subject = self.run.map(|run| Hash::of(run.to_string()));
        let mut tree = Frontier::default();
        let mut passed_earlier = earlier.is_none_or(|earlier| earlier.head() == tree.head());
        while tree.size() < last.size {
            let count = (last.size - tree.size()).min(ENTRY_PAGE as u64) as usize;
            let page = source.entries(number, origin, tree.size(), count)?;
            if page.is_empty() {
                break;
            }
            for entry in page.into_iter().take(count) {
                if let Some(revision) = subject.and_then(|subject| entry.revision_of(subject)) {
                    findings.list(Revision { revision, origin: origin.clone(), index: tree.size() });
                }
                tree.push(merkle::leaf(entry.0));
                passed_earlier |= earlier
                    .is_some_and(|earlier| earlier.size == tree.size() && earlier.head() == tree.head());
            }
        }
        if tree.head() != last.head() {
            findings.add(format!("{origin}: its entries do not lead to its checkpoint"));
        }
        if let (Some(Checkpoint { size, .. }), false) = (earlier, passed_earlier) {
            findings.add(match *size > last.size {
                true => format!(
                    "{origin}: it had {size} entries and now has {}, so it was rolled back",
                    last.size
                ),
                false => format!(
                    "{origin}: its first {size} entries are not the earlier ones, so it was rewritten"
                ),
            });
        }
        Ok(())
    }
}

impl Findings {
    pub(crate) fn add(&mut self, problem: String) {
        self.problem_count += 1;
        if self.problems.len() < MAX_LISTED {
            self.problems.push(problem);
        }
    }

    fn list(&mut self, found: Revision) {
        let expected = self.revisions.last().map_or(1, |last| u64::from(last.revision) + 1);
        if u64::from(found.revision) != expected {
            self.add(format!("the run has revision {} where {expected} should come", found.revision));
        }
        self.revisions.push(found);
    }
}

/// The checkpoint in a checkpoint file, a proof, a bundle or an envelope.
pub(crate) fn checkpoint_in(file: &str) -> Option<SignedCheckpoint> {
    let file = file.trim_start_matches('\u{feff}');
    let json: Value = serde_json::from_str(file).unwrap_or_default();
    let text = json["ledger"].as_str().unwrap_or(file).replace("\r\n", "\n");
    let text = format!("{}\n", text.trim_end());
    TlogProof::parse(&text).map(|proof| proof.note).or_else(|| SignedCheckpoint::parse(&text))
}

/// Whether the first entry of `log`, whose checkpoint is `last`, is a receipt that cites `before`.
fn cites(
    source: &dyn LedgerSource,
    log: &Log,
    last: &Checkpoint,
    before: &Checkpoint,
    trust: &Trust,
) -> anyhow::Result<bool> {
    let Some(id) = log.citation else { return Ok(false) };
    let file = source.receipt(id)?;
    let place = verify(&file, trust, Timestamp::MIN).ok().and_then(|verified| verified.ledger);
    let is_first = place.is_some_and(|place| place.index == 0 && place.checkpoint.origin == last.origin);
    let envelope: Value = serde_json::from_slice(&file).context("the receipt is not JSON")?;
    Ok(is_first && envelope["params"]["recovered_from"] == before.to_string())
}
