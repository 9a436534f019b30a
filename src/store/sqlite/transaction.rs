//! One connection to the SQLite file, and a transaction on it.

use std::path::Path;
use std::time::Duration;

use parking_lot::{MappedFairMutexGuard, RwLockReadGuard, RwLockWriteGuard};
use rusqlite::{OpenFlags, OptionalExtension as _, Statement};

use super::links::LinkIndex;
use super::run_index::RunIndex;
use super::segments::Segments;
use crate::error::{Error, Result};
use crate::evidence::{RunId, Timestamp};
use crate::store::backend::{
    Access, Connection, EachRow, Extent, Found, IfAbsent, Millis, Param, ParentLinks, Script, Stream,
    WantedRun,
};

pub(super) const FILE: &str = "store.sqlite";

/// How long to wait for another process's transaction.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// A connection, with what it keeps in memory between transactions.
pub(super) struct Session {
    pub(super) db: rusqlite::Connection,
    /// The kind of write that the connection's pragmas are set for, if that is known.
    mode: Option<Access>,
    runs: RunIndex,
    links: LinkIndex,
    segments: Segments,
}

/// A hold on the lock that keeps readers and erasures apart.
#[expect(dead_code, reason = "a guard does its work by being dropped")]
pub(super) enum ErasureLock<'s> {
    Reading(RwLockReadGuard<'s, ()>),
    Erasing(RwLockWriteGuard<'s, ()>),
}

pub(super) struct Transaction<'s> {
    state: MappedFairMutexGuard<'s, Session>,
    _erasure_lock: Option<ErasureLock<'s>>,
    access: Access,
    committed: bool,
}

impl Session {
    /// Opens the file in `folder`, and runs these pragmas.
    pub(super) fn open(folder: &Path, if_absent: IfAbsent, pragmas: &str) -> Result<Self> {
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, if_absent == IfAbsent::Create);
        let db = rusqlite::Connection::open_with_flags(folder.join(FILE), flags)?;
        db.busy_timeout(BUSY_TIMEOUT)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch(pragmas)?;
        Ok(Self {
            db,
            mode: None,
            runs: RunIndex::default(),
            links: LinkIndex::default(),
            segments: Segments::new(folder),
        })
    }

    /// The store's version, or `None` if there are no tables yet.
    pub(super) fn version(&self) -> Result<Option<i64>> {
        // Preparing a statement on a missing table would fail, so look for the table first. This query also
        // reloads the schema, in case another process has just made the tables.
        if !self.db.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'identity'")?.exists([])? {
            return Ok(None);
        }
        self.stored_version()
    }

    fn stored_version(&self) -> Result<Option<i64>> {
        Ok(self
            .db
            .prepare_cached("SELECT version FROM identity")?
            .query_row([], |row| row.get(0))
            .optional()?)
    }
}

impl<'s> Transaction<'s> {
    pub(super) fn begin(
        mut state: MappedFairMutexGuard<'s, Session>,
        erasure_lock: Option<ErasureLock<'s>>,
        access: Access,
    ) -> Result<Self> {
        if access != Access::Read && Some(access) != state.mode {
            let synchronous = if access == Access::Relaxed { "NORMAL" } else { "FULL" };
            let secure_delete = if access == Access::Erase { "ON" } else { "FAST" };
            // If only one of the two gets set, the next transaction must set both again.
            state.mode = None;
            state.db.execute_batch(&format!(
                "PRAGMA synchronous = {synchronous}; PRAGMA secure_delete = {secure_delete};"
            ))?;
            state.mode = Some(access);
        }
        state
            .db
            .prepare_cached(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" })?
            .execute([])?;
        Ok(Self { state, _erasure_lock: erasure_lock, access, committed: false })
    }
}

impl Connection for Transaction<'_> {
    fn query(&mut self, sql: &str, params: &[Param], width: usize, each: &mut EachRow) -> Result<()> {
        let mut statement = self.state.db.prepare_cached(sql)?;
        let order = value_indexes(&statement, width)?;
        for index in 0..params.len().checked_div(width).unwrap_or(1) {
            let values = order.iter().map(|column| &params[index * width + column]);
            let mut rows = statement.query(rusqlite::params_from_iter(values))?;
            while let Some(row) = rows.next()? {
                each(index, row)?;
            }
        }
        Ok(())
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        let access = self.access;
        let Session { db, segments, .. } = &mut *self.state;
        let is_durable = matches!(access, Access::Write | Access::Erase);
        let unused = if is_durable { segments.mark_unused(db)? } else { Vec::new() };
        db.prepare_cached("COMMIT")?.execute([])?;
        self.committed = true;
        if let Err(error) = segments.delete_released(db, &unused) {
            tracing::warn!("deleted data still takes up space: {error}");
        }
        Ok(())
    }

    fn now(&mut self) -> Result<Millis> {
        Ok(Timestamp::now().as_millisecond())
    }

    fn version(&mut self) -> Result<Option<i64>> {
        if self.access == Access::Migrate { self.state.version() } else { self.state.stored_version() }
    }

    fn change_tables(&mut self, script: Script) -> Result<()> {
        Ok(self.state.db.execute_batch(script.sqlite)?)
    }

    fn reserve_vault_ids(&mut self, _: usize) -> Result<i64> {
        // Erasing overwrites a key and never deletes its row, so the highest id only rises and no id is used
        // twice.
        Ok(self
            .state
            .db
            .prepare_cached("SELECT coalesce(max(id), 0) + 1 FROM vault_keys")?
            .query_row([], |row| row.get(0))?)
    }

    fn slot(&self) -> i64 {
        0
    }

    fn lock_runs(&mut self, traces: &[WantedRun]) -> Result<Vec<Found>> {
        let Session { db, runs, .. } = &mut *self.state;
        Ok(runs.find(db, traces)?)
    }

    fn put_links(&mut self, links: &[ParentLinks<&[u8]>], now: Millis) -> Result<()> {
        let Session { db, links: index, .. } = &mut *self.state;
        Ok(index.put(db, links, now)?)
    }

    fn links(&mut self, traces: &[RunId]) -> Result<Vec<ParentLinks>> {
        let Session { db, links, .. } = &mut *self.state;
        Ok(links.find(db, traces)?)
    }

    fn store_outside(&mut self, stream: Stream, values: &[&[u8]]) -> Result<Option<i64>> {
        let Session { db, segments, .. } = &mut *self.state;
        segments.append(db, stream, values)
    }

    fn read_outside(&mut self, extent: Extent, out: &mut Vec<u8>) -> Result<()> {
        self.state.segments.read(extent, out)
    }

    fn release_outside(&mut self, stream: Stream, extents: &[Extent]) -> Result<()> {
        let Session { db, segments, .. } = &mut *self.state;
        segments.release(db, stream, extents)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.committed {
            // After some errors SQLite has rolled back by itself, and this fails.
            let _ = self.state.db.execute_batch("ROLLBACK");
            (self.state.runs, self.state.links) = Default::default();
            self.state.segments.to_overwrite.clear();
        }
    }
}

/// For each of the statement's parameters, the index of its value in a row of parameters.
///
/// To SQLite, `$2` is a name and not a number. It counts parameters in the order in which they first appear.
fn value_indexes(statement: &Statement, width: usize) -> Result<Vec<usize>> {
    let index = |parameter| {
        let number: usize = statement.parameter_name(parameter)?.strip_prefix('$')?.parse().ok()?;
        number.checked_sub(1).filter(|&index| index < width)
    };
    let indexes: Option<_> = (1..=statement.parameter_count()).map(index).collect();
    indexes.ok_or_else(|| Error::damaged("a statement has a parameter without a value"))
}
