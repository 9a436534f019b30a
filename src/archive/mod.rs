//! What an operator gets out of the store: listings, bundles and disclosures.

pub(crate) mod audit;
mod bundle;
mod envelope;
mod erase;
mod find;
pub(crate) mod logs;

pub use self::envelope::Envelope;
pub use self::find::{Filter, RunState, RunSummary};
use crate::error::Result;
use crate::store::{Access, Store};

impl Store {
    /// The attribute keys whose values were withheld from copies, with how often, the most frequent first.
    pub fn withheld(&self) -> Result<Vec<(String, u64)>> {
        self.with(Access::Read, |tx| tx.withheld())
    }
}
