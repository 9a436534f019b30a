//! Opens the database, and gives transactions on it.

use std::path::Path;
use std::sync::Arc;

use super::backend::{Access, Backend, IfAbsent, Job};
use super::migrations::{self, VERSION};
use super::sqlite::Sqlite;
use super::tx::Tx;
use crate::config::{Config, Role};
use crate::error::{Result, StoreError};

/// An open database. Clones share its connections, and other processes can use it at the same time.
#[derive(Clone)]
pub(crate) struct Database(Arc<dyn Backend>);

impl Database {
    /// Opens a database that exists, and upgrades it if it is of an older version.
    pub(crate) fn open(config: &Config) -> Result<Self> {
        Self(connect(config, IfAbsent::Fail)?).upgraded(config.role)
    }

    /// The same, but an empty database gets its tables, and its first rows from `initialise`.
    pub(crate) fn open_or_create(
        config: &Config,
        initialise: impl FnOnce(&mut Tx) -> Result<()>,
    ) -> Result<Self> {
        let backend = connect(config, IfAbsent::Create)?;
        if backend.version()?.is_none() {
            migrations::create(&*backend, initialise)?;
        }
        Self(backend).upgraded(config.role)
    }

    /// Fails if a newer spanseal has upgraded the store since this process opened it.
    pub(crate) fn begin(&self, access: Access) -> Result<Tx<'_>> {
        let mut connection = self.0.begin(access)?;
        match connection.version()?.unwrap_or(0) {
            VERSION => Ok(Tx::new(connection)),
            version => Err(migrations::version_error(version).into()),
        }
    }

    /// Runs `work` in a transaction, and commits if it succeeds.
    pub(crate) fn with<T>(&self, access: Access, work: impl FnOnce(&mut Tx) -> Result<T>) -> Result<T> {
        let mut tx = self.begin(access)?;
        let result = work(&mut tx)?;
        tx.commit()?;
        Ok(result)
    }

    /// Whether this process should do `job`, which it takes if no other process has it. This only avoids
    /// wasted work: the results stay correct if two processes do a job at once.
    pub(crate) fn lead(&self, job: Job) -> Result<bool> {
        self.0.lead(job)
    }

    /// A number that changes whenever the database may have been replaced under this process, as by a failover.
    pub(crate) fn incarnation(&self) -> Result<i64> {
        self.0.incarnation()
    }

    /// Waits for other replicas' transactions that may be storing parent links for a trace that has just become a run.
    pub(crate) fn await_links(&self) -> Result<()> {
        self.0.await_links()
    }

    /// Removes what remains of overwritten data from the database's files, as far as the database allows.
    pub(crate) fn purge(&self) -> Result<()> {
        self.0.purge()
    }

    /// Copies the live database into `folder`.
    pub(crate) fn back_up(&self, folder: &Path) -> Result<()> {
        self.0.back_up(folder)
    }

    fn upgraded(self, role: Role) -> Result<Self> {
        let version = self.0.version()?.ok_or_else(|| StoreError::Absent(self.0.place()))?;
        // A process that only receives has no right to change tables, and needs nothing that a backfill adds.
        let may_upgrade = role == Role::All;
        match version {
            VERSION if may_upgrade && self.with(Access::Read, migrations::is_unfinished)? => {
                migrations::upgrade(&*self.0)?;
            }
            VERSION => {}
            1..VERSION if may_upgrade => migrations::upgrade(&*self.0)?,
            _ => return Err(migrations::version_error(version).into()),
        }
        Ok(self)
    }
}

fn connect(config: &Config, if_absent: IfAbsent) -> Result<Arc<dyn Backend>> {
    match &config.store {
        None => Ok(Arc::new(Sqlite::open(&config.data, if_absent)?)),
        #[cfg(feature = "server")]
        Some(url) => Ok(Arc::new(super::postgres::Postgres::new(url)?)),
        #[cfg(not(feature = "server"))]
        Some(_) => {
            Err(crate::error::ConfigError::at("store", "PostgreSQL needs the `server` feature").into())
        }
    }
}
