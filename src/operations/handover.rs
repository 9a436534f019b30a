//! Hands evidence to a client, after a short wait for witnesses and timestamp authorities to vouch for it.

use std::collections::BTreeSet;

use super::Store;
use crate::archive::find;
use crate::error::Result;
use crate::evidence::Bundle;
use crate::store::ledger::Position;
use crate::vouching::Vouching;

/// One export or disclosure, of one run or of many. Wait first, and then take the bundles.
pub(crate) struct Handover {
    store: Store,
    /// `None` if what is handed over has no checkpoint that anyone could vouch for.
    vouching: Option<Vouching>,
    unvouched: Unvouched,
}

/// What the bundles of a handover lack.
#[derive(Default)]
pub(crate) struct Unvouched {
    /// How many bundles lack something.
    pub(crate) bundles: u64,
    /// The witnesses and authorities that have not vouched for them.
    pub(crate) by: BTreeSet<String>,
    /// Why waiting for them was given up.
    pub(crate) cause: Option<String>,
}

impl Handover {
    /// A handover of bundles or disclosures, which include a proof from the ledger.
    pub(crate) fn new(store: &Store) -> Self {
        Self { vouching: Some(store.vouching()), ..Self::without_proof(store) }
    }

    /// A handover of a manifest or a receipt alone. It includes no checkpoint, so it waits for no one.
    pub(crate) fn without_proof(store: &Store) -> Self {
        Self { store: store.clone(), vouching: None, unvouched: Unvouched::default() }
    }

    pub(crate) fn wait_for(&mut self, run: &str) -> Result<()> {
        self.wait(Some(find::locate(self.store.database(), run)?))
    }

    /// Waits for everything that is sealed so far.
    pub(crate) fn wait_for_all(&mut self) -> Result<()> {
        self.wait(None)
    }

    pub(crate) fn bundle(&mut self, run: &str) -> Result<Bundle> {
        self.note_absent(run)?;
        self.store.bundle(run)
    }

    pub(crate) fn disclose(&mut self, run: &str, seq: u64, fields: &[String]) -> Result<Bundle> {
        self.note_absent(run)?;
        self.store.disclose(run, seq, &fields.iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub(crate) fn finish(self) -> Unvouched {
        self.unvouched
    }

    /// Once one wait has failed, later ones are skipped, so that an outage does not delay each run of an
    /// export.
    fn wait(&mut self, entry: Option<Position>) -> Result<()> {
        if let (Some(vouching), None) = (&self.vouching, &self.unvouched.cause) {
            self.unvouched.cause = vouching.wait(entry)?;
        }
        Ok(())
    }

    fn note_absent(&mut self, run: &str) -> Result<()> {
        if let Some(vouching) = &self.vouching
            && vouching.is_expected()?
        {
            let absent = vouching.absent(find::locate(self.store.database(), run)?)?;
            self.unvouched.bundles += u64::from(!absent.is_empty());
            self.unvouched.by.extend(absent);
        }
        Ok(())
    }
}
