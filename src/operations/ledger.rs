//! Reads, audits and recovers the store's ledger.

use anyhow::ensure;

use super::Store;
use crate::archive::audit::Audit;
use crate::archive::logs::{self, Log};
use crate::error::{Error, Result};
use crate::evidence::{Hash, LedgerEntry, ReceiptId};
use crate::monitor::{Findings, LedgerSource};
use crate::store::{Access, ledger};

/// When a recovery goes ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RecoverWhen {
    /// Only if a witness has found the store to be behind, or there is no witness to ask.
    Needed,
    Always,
}

/// A log that was ended, and the one that follows it.
pub(crate) struct Recovery {
    pub(crate) old_origin: String,
    pub(crate) old_size: u64,
    pub(crate) new_origin: String,
}

/// The store's logs by their numbers, so the current one is the last.
pub(crate) fn logs(store: &Store) -> Result<Vec<Log>> {
    logs::all(store.database())
}

/// Up to `count` entries of one log, from the index `start` on.
pub(crate) fn entries(store: &Store, log: u32, start: u64, count: usize) -> Result<Vec<LedgerEntry>> {
    logs::entries(store.database(), log, start, count)
}

/// The proof that the first `to` entries of a log extend its first `from`.
pub(crate) fn consistency_proof(store: &Store, log: u32, from: u64, to: u64) -> Result<Vec<Hash>> {
    logs::consistency_proof(store.database(), log, from, to)
}

/// Verifies everything that the store has sealed, and adds each fault to `findings`.
///
/// Returns how many receipts were verified. `progress` is called for each entry.
pub(crate) fn audit_contents(store: &Store, findings: &mut Findings, progress: impl Fn()) -> Result<u64> {
    let instructions = store.config().issuer.instructions();
    let receipts = Audit::run(store.database(), instructions, |problem| findings.add(problem), progress)?;
    if let Some(reason) = store.database().with(Access::Read, ledger::head)?.halted {
        findings.add(Error::Halted(reason).to_string());
    }
    Ok(receipts)
}

/// Starts a new log.
pub(crate) fn recover(store: &Store, origin: Option<&str>, when: RecoverWhen) -> anyhow::Result<Recovery> {
    store.restore_check().run()?;
    let old = store.database().with(Access::Read, ledger::head)?;
    ensure!(
        when == RecoverWhen::Always || old.halted.is_some() || store.config().ledger.witnesses.is_empty(),
        "no witness has found this store to be behind, so it needs no new log; if it was restored all the same, add --force"
    );
    Ok(Recovery { old_origin: old.origin, old_size: old.size, new_origin: store.recover(origin)? })
}

impl LedgerSource for Store {
    fn logs(&self) -> anyhow::Result<Vec<Log>> {
        Ok(logs(self)?)
    }

    fn entries(&self, log: u32, _: &str, start: u64, count: usize) -> anyhow::Result<Vec<LedgerEntry>> {
        Ok(entries(self, log, start, count)?)
    }

    fn receipt(&self, id: ReceiptId) -> anyhow::Result<Vec<u8>> {
        Ok(self.envelope(id)?.to_json().into())
    }
}
