//! Waits for witnesses and timestamps before evidence is written, and says if some has to go without.

use std::collections::BTreeSet;

use super::terminal::warn;
use crate::error::Result;
use crate::evidence::{Bundle, RunId};
use crate::store::ledger::Position;
use crate::{Store, vouching};

/// What the files of one command lack.
#[derive(Default)]
pub(super) struct Vouching {
    /// A manifest or a receipt alone has no checkpoint to vouch for.
    matters: bool,
    gave_up: Option<String>,
    absent: BTreeSet<String>,
    files: u64,
}

impl Vouching {
    pub(super) fn new(matters: bool) -> Self {
        Self { matters, ..Self::default() }
    }

    /// Waits for one run.
    pub(super) fn of_run(store: &Store, run: &str, matters: bool) -> Result<Self> {
        let (mut vouching, entry) = (Self::new(matters), store.position(run)?);
        vouching.wait(store, Some(entry))?;
        vouching.note(store, entry)?;
        Ok(vouching)
    }

    /// Waits for all that is sealed.
    pub(super) fn of_all(store: &Store, matters: bool) -> Result<Self> {
        let mut vouching = Self::new(matters);
        vouching.wait(store, None)?;
        Ok(vouching)
    }

    /// An outage is waited for only once.
    pub(super) fn wait(&mut self, store: &Store, entry: Option<Position>) -> Result<()> {
        if self.matters && self.gave_up.is_none() {
            self.gave_up = vouching::wait(store, entry)?;
        }
        Ok(())
    }

    /// The run's bundle as it is now.
    pub(super) fn bundle(&mut self, store: &Store, run: RunId) -> Result<Bundle> {
        let run = run.to_string();
        if self.matters && vouching::is_expected(store)? {
            self.note(store, store.position(&run)?)?;
        }
        store.bundle(&run)
    }

    pub(super) fn report(self) {
        if self.files == 0 {
            return;
        }
        let what =
            if self.files == 1 { "The evidence is".into() } else { format!("{} runs are", self.files) };
        let absent = Vec::from_iter(self.absent).join(", ");
        let cause = self.gave_up.map(|cause| format!(" ({cause})")).unwrap_or_default();
        warn(format_args!(
            "{what} not vouched for by {absent}{cause}. It verifies, but not for a client who requires them; \
             a later export has whatever they add."
        ));
    }

    fn note(&mut self, store: &Store, entry: Position) -> Result<()> {
        let absent = if self.matters { vouching::absent(store, entry)? } else { Vec::new() };
        self.files += u64::from(!absent.is_empty());
        self.absent.extend(absent);
        Ok(())
    }
}
