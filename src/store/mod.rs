//! The database. No other folder has SQL.
//!
//! [`Database`] gives transactions. Each group of tables has a module, whose functions take a transaction and
//! run SQL that both SQLite and PostgreSQL understand. `backend` is what the two must provide for that.

mod backend;
mod bulk;
pub(crate) mod conversations;
pub(crate) mod cursors;
mod database;
pub(crate) mod identity;
pub(crate) mod intake;
pub(crate) mod ledger;
pub(crate) mod migrations;
pub(crate) mod originals;
pub(crate) mod parent_links;
pub(crate) mod parts;
#[cfg(feature = "server")]
mod postgres;
pub(crate) mod queue;
pub(crate) mod runs;
pub(crate) mod seals;
mod sqlite;
mod tx;
pub(crate) mod undelivered;
pub(crate) mod vouches;
pub(crate) mod withheld;

pub(crate) use self::backend::{Access, Job, Millis, ParentLinks, millis};
pub(crate) use self::database::Database;
pub(crate) use self::tx::Tx;
