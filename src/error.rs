//! What can go wrong while recording, sealing and handing over.

use std::io;
use std::path::{Path, PathBuf};

use crate::evidence::RunId;

/// What can go wrong while recording, sealing and handing over. No message quotes content.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Run(#[from] RunError),
    /// Sending it again cannot help.
    #[error("the request cannot be read: {0}")]
    BadRequest(String),
    #[error("the request is too large: {0}")]
    TooLarge(String),
    #[error(
        "signing has stopped: {0}; spans are still stored, and `spanseal ledger recover` starts a new log"
    )]
    Halted(String),
    #[error("{}: {error}", path.display())]
    File { path: PathBuf, error: io::Error },
    #[error(transparent)]
    Randomness(#[from] NoRandomness),
    #[error("a thread cannot be started: {0}")]
    Thread(io::Error),
}

/// A setting is wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("configuration, {place}: {problem}")]
pub struct ConfigError {
    place: String,
    problem: String,
}

/// The operating system's generator failed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the operating system gave no random bytes: {0}")]
pub struct NoRandomness(#[from] getrandom::Error);

/// A private key cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum KeyError {
    #[error("{} is missing; restore it from a backup, or point `keys` at its folder. A new key would not match the store", .0.display())]
    Missing(PathBuf),
    #[error("{} is not the key that this store was made with; restore the right one, or point `keys` at its folder", .0.display())]
    Wrong(PathBuf),
    #[error("{} does not hold a key in PEM as spanseal writes it; restore it from a backup", .0.display())]
    Unreadable(PathBuf),
}

/// The database cannot be used. What was not acknowledged can be sent again later.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum StoreError {
    #[error(
        "there is no store in {0}; name the right one with --data or --store, or make one with `spanseal serve`"
    )]
    Absent(String),
    #[error("the store has schema version {0}, which a newer spanseal wrote; upgrade this one")]
    TooNew(i64),
    #[error(
        "the store has schema version {0}, and a process that only receives cannot upgrade it; start one that seals first"
    )]
    TooOld(i64),
    #[error("the store's disk is full; free some space, and work goes on by itself")]
    Full,
    #[error(
        "the store is damaged ({0}); keep a copy of it, restore a backup and run `spanseal ledger verify`"
    )]
    Damaged(String),
    #[error("the store cannot be used: {0}")]
    Unavailable(String),
}

/// What was asked of a run cannot be given.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum RunError {
    #[error("no run or receipt matches {0:?}; `spanseal runs` lists them")]
    NotFound(String),
    #[error("{0:?} matches more than one run or receipt; give more of the id")]
    Ambiguous(String),
    #[error(
        "run {0} is not sealed yet; a server seals it once it has been quiet for a while, and `spanseal export --seal` at once"
    )]
    NotSealed(RunId),
    #[error("run {run} cannot be sealed: {problem}")]
    Unsealable { run: RunId, problem: String },
    #[error("the evidence of run {0} was deleted at the end of its retention period")]
    Expired(RunId),
    #[error("the originals of run {0} were erased, so nothing can be disclosed; its evidence still verifies")]
    Erased(RunId),
    #[error("there is no call {seq}: the run has {count}, and `spanseal show` lists them")]
    NoSuchCall { seq: u64, count: u64 },
    #[error("line {seq} has no commitment called {field:?}; it has {available}")]
    NoSuchField { seq: u64, field: String, available: String },
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |error| Self::File { path: path.to_owned(), error }
    }

    pub(crate) fn damaged(what: impl ToString) -> Self {
        StoreError::Damaged(what.to_string()).into()
    }
}

impl ConfigError {
    pub(crate) fn at(place: impl ToString, problem: impl ToString) -> Self {
        Self { place: place.to_string(), problem: problem.to_string() }
    }
}
