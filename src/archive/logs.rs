//! What anyone may read of the ledger.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::evidence::{Hash, KeyRole, LedgerEntry, NoteKey, ReceiptId, merkle};
use crate::store::ledger::{self, Position};
use crate::store::{Access, Database, identity, vouches};

/// The most entries that are read at once.
pub(crate) const ENTRY_PAGE: usize = 1000;

/// One of a store's logs. There is a further one after each recovery.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Log {
    pub(crate) origin: String,
    pub(crate) size: u64,
    /// The last, with its cosignatures.
    pub(crate) checkpoint: String,
    /// The issuer's keys as verifier keys of this log, the current one first.
    pub(crate) keys: Vec<String>,
    /// The receipt that is its first entry, and cites the log before.
    pub(crate) citation: Option<ReceiptId>,
}

/// The logs by their numbers, so the current one is the last.
pub(crate) fn all(database: &Database) -> Result<Vec<Log>> {
    database.with(Access::Read, |tx| {
        let keys = identity::public_keys(tx)?;
        let mut logs = Vec::new();
        for (number, note) in (0..).zip(ledger::logs(tx)?) {
            let (origin, size) = (note.checkpoint.origin, note.checkpoint.size);
            let first = (number > 0).then(|| ledger::entry(tx, Position::new(number, 0))).transpose()?;
            logs.push(Log {
                checkpoint: vouches::vouched(tx, Position::new(number, size))?.note.to_string(),
                keys: keys.iter().map(|&key| NoteKey::new(&origin, KeyRole::Log, key).to_string()).collect(),
                citation: first.map(|entry| entry.receipt_id),
                origin,
                size,
            });
        }
        Ok(logs)
    })
}

/// Up to `count` entries of one log, from the index `start` on.
pub(crate) fn entries(database: &Database, log: u32, start: u64, count: usize) -> Result<Vec<LedgerEntry>> {
    let first = Position::new(log, start);
    let entries = database.with(Access::Read, |tx| ledger::entries(tx, first, count))?;
    let in_log = entries.into_iter().take_while(|(position, _)| position.log() == first.log());
    Ok(in_log.map(|(_, entry)| entry.bytes).collect())
}

/// The proof that the first `to` entries of a log extend its first `from`.
pub(crate) fn consistency_proof(database: &Database, log: u32, from: u64, to: u64) -> Result<Vec<Hash>> {
    database.with(Access::Read, |tx| ledger::subtree_roots(tx, log, merkle::consistency_ranges(from, to)))
}
