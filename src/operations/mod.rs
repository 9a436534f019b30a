//! What an operator can do with a store. The command line, the API and library users all come through here.

#[cfg(feature = "server")]
pub(crate) mod handover;
#[cfg(feature = "server")]
pub(crate) mod ledger;
#[cfg(feature = "server")]
pub(crate) mod queue;
#[cfg(feature = "server")]
pub(crate) mod receipts;
mod store;
#[cfg(feature = "server")]
pub(crate) mod time;

pub use self::store::Store;
pub(crate) use crate::store::migrations::LOG_TARGET as UPGRADE_LOG_TARGET;
