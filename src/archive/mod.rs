//! Reads what the store holds in the forms that are handed out: listings, bundles, disclosures and the
//! ledger. Erasure and retention are here too.
//!
//! Each module has one subject. Its functions take the database, or a transaction on it.

pub(crate) mod audit;
pub(crate) mod bundle;
pub(crate) mod envelope;
pub(crate) mod erase;
pub(crate) mod find;
pub(crate) mod logs;

pub use self::envelope::Envelope;
pub use self::find::{Filter, RunState, RunSummary};
