//! What anyone may read of the ledger.

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::evidence::{KeyRole, LedgerEntry, NoteKey, ReceiptId};
use crate::store::ledger::Position;
use crate::store::{Access, Store};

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

impl Store {
    /// The logs by their numbers, so the current one is the last.
    pub(crate) fn logs(&self) -> Result<Vec<Log>> {
        self.with(Access::Read, |tx| {
            let keys = tx.public_keys()?;
            let mut logs = Vec::new();
            for (number, note) in (0..).zip(tx.logs()?) {
                let (origin, size) = (note.checkpoint.origin, note.checkpoint.size);
                let first = (number > 0).then(|| tx.entry(Position::new(number, 0))).transpose()?;
                logs.push(Log {
                    checkpoint: tx.vouched(Position::new(number, size))?.note.to_string(),
                    keys: keys
                        .iter()
                        .map(|&key| NoteKey::new(&origin, KeyRole::Log, key).to_string())
                        .collect(),
                    citation: first.map(|entry| entry.receipt_id),
                    origin,
                    size,
                });
            }
            Ok(logs)
        })
    }

    /// Up to `count` entries of one log, from `first` on.
    pub(crate) fn log_entries(&self, first: Position, count: usize) -> Result<Vec<LedgerEntry>> {
        let entries = self.with(Access::Read, |tx| tx.entries(first, count))?;
        let in_log = entries.into_iter().take_while(|(position, _)| position.log() == first.log());
        Ok(in_log.map(|(_, entry)| entry.bytes).collect())
    }
}
