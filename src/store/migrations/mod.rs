//! Makes the tables of a new store, and brings an older store up to date.
//!
//! A new store runs every migration too, so it cannot differ from an upgraded one. An upgrade is a series of
//! transactions, each of which records how far it has got. A process that is killed therefore loses at most
//! one of them, and processes that start together take turns and never repeat each other's work.
//!
//! No migration copies or rewrites facts or wrapped keys. Each of those carries its own version, and is read
//! where it is: moving a wrapped key would leave a copy behind that `erase` could not destroy.

use std::time::{Duration, Instant};

use super::backend::{Access, Backend, Script, row};
use super::tx::Tx;
use super::{conversations, cursors};
use crate::error::{Result, StoreError};

/// The version of the store that this build reads and writes.
pub(super) const VERSION: i64 = MIGRATIONS.len() as i64;

/// The `tracing` target under which an upgrade reports its progress.
pub(crate) const LOG_TARGET: &str = "spanseal::migration";

/// The migration to version N is the Nth.
const MIGRATIONS: &[Migration] = &[
    Migration {
        script: Script { sqlite: include_str!("1.sqlite.sql"), postgres: include_str!("1.postgres.sql") },
        backfill: None,
    },
    Migration {
        script: Script { sqlite: include_str!("2.sqlite.sql"), postgres: include_str!("2.postgres.sql") },
        backfill: Some(backfill_open_requests),
    },
];

/// The cursor that exists while the current version's backfill is unfinished.
const BACKFILL_CURSOR: &str = "backfill";

const REPORT_INTERVAL: Duration = Duration::from_secs(2);

struct Migration {
    /// Changes the tables. It runs in one transaction, so its time must not grow with the store.
    script: Script,
    /// Then fills the new tables from existing data, one batch in each transaction.
    backfill: Option<Backfill>,
}

/// Does the batch after a position, which begins at 0. Returns `None` if there was nothing left to do.
type Backfill = fn(&mut Tx, i64) -> Result<Option<Progress>>;

/// How far a backfill has got.
struct Progress {
    position: i64,
    end: i64,
}

/// Makes every table in an empty database, and has `initialise` add the first rows in the same transaction.
/// Does nothing if another process was first.
pub(super) fn create(backend: &dyn Backend, initialise: impl FnOnce(&mut Tx) -> Result<()>) -> Result<()> {
    let mut tx = Tx::new(backend.begin(Access::Migrate)?);
    if tx.connection.version()?.is_none() {
        MIGRATIONS.iter().try_for_each(|migration| tx.connection.change_tables(migration.script))?;
        tx.insert("identity (version)", &[row![VERSION]])?;
        initialise(&mut tx)?;
    }
    tx.commit()
}

/// Whether a process has begun a backfill and has not finished it.
pub(super) fn is_unfinished(tx: &mut Tx) -> Result<bool> {
    Ok(cursors::get(tx, BACKFILL_CURSOR)?.is_some())
}

/// Brings the store to [`VERSION`], from wherever it or an interrupted upgrade stands.
pub(super) fn upgrade(backend: &dyn Backend) -> Result<()> {
    tracing::info!(target: LOG_TARGET, "upgrading the store to version {VERSION}; it is safe to interrupt this");
    let mut last_report = Instant::now();
    loop {
        let mut tx = Tx::new(backend.begin(Access::Migrate)?);
        let version = tx.connection.version()?.unwrap_or(0);
        let current = migration(version).ok_or_else(|| version_error(version))?;
        match (current.backfill.zip(cursors::get(&mut tx, BACKFILL_CURSOR)?), migration(version + 1)) {
            (Some((backfill, after)), _) => match backfill(&mut tx, after)? {
                Some(Progress { position, end }) => {
                    cursors::set(&mut tx, BACKFILL_CURSOR, position)?;
                    if last_report.elapsed() >= REPORT_INTERVAL {
                        last_report = Instant::now();
                        tracing::info!(target: LOG_TARGET, "upgrading the store: {position} of {end} runs");
                    }
                }
                None => cursors::remove(&mut tx, BACKFILL_CURSOR)?,
            },
            (None, Some(next)) => {
                tx.connection.change_tables(next.script)?;
                tx.execute("UPDATE identity SET version = $1", &[row![version + 1]])?;
                if next.backfill.is_some() {
                    cursors::set(&mut tx, BACKFILL_CURSOR, 0)?;
                }
            }
            (None, None) => break,
        }
        tx.commit()?;
    }
    tracing::info!(target: LOG_TARGET, "the store has version {VERSION}");
    Ok(())
}

/// Why a store that does not have [`VERSION`] cannot be used as it is.
pub(super) fn version_error(version: i64) -> StoreError {
    match version {
        ..=0 => StoreError::Damaged("it has no version".into()),
        1..VERSION => StoreError::TooOld(version),
        _ => StoreError::TooNew(version),
    }
}

fn backfill_open_requests(tx: &mut Tx, after: i64) -> Result<Option<Progress>> {
    let end =
        tx.first("SELECT max(no) FROM runs", [], |row| row.get::<Option<i64>>(0))?.flatten().unwrap_or(0);
    Ok(conversations::backfill(tx, after)?.map(|position| Progress { position, end }))
}

fn migration(version: i64) -> Option<&'static Migration> {
    MIGRATIONS.get(usize::try_from(version).ok()?.checked_sub(1)?)
}
