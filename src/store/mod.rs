//! The only code that touches the database and the key files.

mod backend;
mod bulk;
mod intake;
mod keys;
pub(crate) mod ledger;
#[cfg(feature = "server")]
mod postgres;
pub(crate) mod queue;
pub(crate) mod runs;
pub(crate) mod seals;
mod sqlite;
mod tx;
pub(crate) mod undelivered;
mod vault;
pub(crate) mod vouches;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use self::backend::Backend;
pub(crate) use self::backend::{Access, Job, Millis};
pub(crate) use self::intake::Arrival;
pub use self::keys::generate_keys;
pub(crate) use self::keys::own_signing_key;
pub(crate) use self::tx::Tx;
use crate::config::{Config, Role};
use crate::error::{Result, StoreError};

/// The version of `schema.sql` and of the facts in it.
const VERSION: i64 = 1;

/// An open store with its settings. Clones share it, and other processes can use it at the same time.
#[derive(Clone)]
pub struct Store {
    backend: Arc<dyn Backend>,
    config: Arc<Config>,
    /// The database's incarnation when the witnesses were last asked.
    consulted: Arc<parking_lot::Mutex<Option<i64>>>,
}

impl Store {
    /// Opens the store, and makes it and its keys if there is none yet.
    pub fn open_or_create(config: Config) -> Result<Self> {
        // A process that only receives must never come to hold a signing key.
        let create = config.role == Role::All;
        Self::connect(config, create)
    }

    /// Opens a store that exists.
    pub fn open(config: Config) -> Result<Self> {
        Self::connect(config, false)
    }

    /// The settings that it was opened with.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Copies the live store and its keys to `folder`, which can then serve as a data folder.
    pub fn backup(&self, folder: &Path) -> Result<()> {
        self.backend.backup(folder)?;
        self.copy_keys(&folder.join("keys"))
    }

    pub(crate) fn begin(&self, access: Access) -> Result<Tx<'_>> {
        self.backend.begin(access).map(Tx)
    }

    /// Runs `work` in a transaction, and commits if it succeeds.
    pub(crate) fn with<T>(&self, access: Access, work: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        let mut tx = self.begin(access)?;
        let result = work(&mut tx)?;
        tx.commit()?;
        Ok(result)
    }

    /// Whether this process is the one to do `job`. Being wrong about that wastes work, and nothing more.
    pub(crate) fn lead(&self, job: Job) -> Result<bool> {
        self.backend.lead(job)
    }

    /// Waits for the transactions under way that may have taken a run for an ordinary trace.
    pub(crate) fn await_links(&self) -> Result<()> {
        self.backend.await_links()
    }

    /// Comes before every signature. The first time, and whenever the database may have been restored since,
    /// it halts the log if a witness can be reached and is ahead.
    pub(crate) fn consult_witnesses(&self) -> Result<()> {
        if self.config.ledger.witnesses.is_empty() {
            return Ok(());
        }
        let mut consulted = self.consulted.lock();
        let incarnation = Some(self.backend.incarnation()?);
        if *consulted != incarnation {
            #[cfg(feature = "server")]
            crate::vouching::consult(self)?;
            #[cfg(not(feature = "server"))]
            tracing::warn!("witnesses are not asked, since this build lacks the `server` feature");
        }
        *consulted = incarnation;
        Ok(())
    }

    pub(crate) fn purge(&self) -> Result<()> {
        self.backend.purge()
    }

    fn connect(config: Config, create: bool) -> Result<Self> {
        config.check()?;
        let (backend, place): (Arc<dyn Backend>, _) = match &config.store {
            None => {
                (Arc::new(sqlite::Sqlite::open(&config.data, create)?), config.data.display().to_string())
            }
            #[cfg(feature = "server")]
            Some(url) => {
                let postgres = postgres::Postgres::new(url)?;
                let place = postgres.place();
                (Arc::new(postgres), place)
            }
            #[cfg(not(feature = "server"))]
            Some(_) => {
                return Err(
                    crate::config::ConfigError::at("store", "PostgreSQL needs the `server` feature").into()
                );
            }
        };
        let store = Self { backend, config: Arc::new(config), consulted: Arc::default() };
        store.with(if create { Access::Write } else { Access::Read }, |tx| {
            match tx.0.version(create.then_some(include_str!("schema.sql")))? {
                Some(VERSION) => Ok(()),
                Some(version) => Err(StoreError::TooNew(version).into()),
                None if create => store.found(tx),
                None => Err(StoreError::Absent(place).into()),
            }
        })?;
        Ok(store)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").field("data", &self.config.data).finish_non_exhaustive()
    }
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(1 << 60) as Millis
}
