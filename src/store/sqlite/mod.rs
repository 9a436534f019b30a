//! The embedded store: one SQLite file in WAL mode, with large values in files beside it.

mod links;
mod run_index;
mod segments;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{FairMutex, FairMutexGuard, Mutex};
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, OpenFlags, OptionalExtension as _, ToSql};

use self::links::LinkTail;
use self::run_index::RunTail;
use self::segments::Segments;
use super::backend::{Access, Backend, Connection, EachRow, Extent, Found, Job, Millis, Param, Row, Stream};
use crate::error::{Error, Result, StoreError};
use crate::evidence::{RunId, Timestamp};
use crate::files;

const FILE: &str = "store.sqlite";

/// How long to wait for another process's transaction.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Sqlite {
    folder: PathBuf,
    /// One connection serves the whole process, since each write empties the page caches of all others.
    state: FairMutex<State>,
    jobs: Mutex<HashMap<Job, File>>,
}

struct State {
    db: rusqlite::Connection,
    /// The kind of write that the connection's pragmas are set for.
    mode: Access,
    runs: RunTail,
    links: LinkTail,
    segments: Segments,
}

struct Transaction<'s> {
    state: FairMutexGuard<'s, State>,
    access: Access,
    committed: bool,
}

impl Sqlite {
    pub(super) fn open(folder: &Path, create: bool) -> Result<Self> {
        let path = folder.join(FILE);
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut creating = None;
        if create {
            files::create_private_folder(folder)?;
            flags |= OpenFlags::SQLITE_OPEN_CREATE;
            // SQLite does not wait for its turn when it switches a new file to WAL.
            let lock = lock_file(folder, "open")?;
            lock.lock().map_err(Error::file(folder))?;
            creating = Some(lock);
        } else if !path.exists() {
            return Err(StoreError::Absent(folder.display().to_string()).into());
        }
        let db = rusqlite::Connection::open_with_flags(&path, flags)?;
        db.busy_timeout(PATIENCE)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch(
            "PRAGMA page_size = 8192;
             PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             PRAGMA secure_delete = FAST;
             PRAGMA temp_store = MEMORY;
             PRAGMA cache_size = -6144;
             PRAGMA wal_autocheckpoint = 4096;
             PRAGMA journal_size_limit = 67108864;",
        )?;
        drop(creating);
        if create {
            // A killed process may have written a commit without syncing it. A resend must not rely on that.
            db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
        }
        let state = State {
            db,
            mode: Access::Write,
            runs: RunTail::default(),
            links: LinkTail::default(),
            segments: Segments::new(folder),
        };
        Ok(Self { folder: folder.to_owned(), state: FairMutex::new(state), jobs: Mutex::default() })
    }
}

impl Backend for Sqlite {
    fn begin(&self, access: Access) -> Result<Box<dyn Connection + '_>> {
        let mut state = self.state.lock();
        if access != Access::Read && access != state.mode {
            let synchronous = if access == Access::Relaxed { "NORMAL" } else { "FULL" };
            let secure_delete = if access == Access::Erase { "ON" } else { "FAST" };
            // Until both are known to be set, no mode may be taken for granted.
            state.mode = Access::Read;
            state.db.execute_batch(&format!(
                "PRAGMA synchronous = {synchronous}; PRAGMA secure_delete = {secure_delete};"
            ))?;
            state.mode = access;
        }
        state
            .db
            .prepare_cached(if access == Access::Read { "BEGIN" } else { "BEGIN IMMEDIATE" })?
            .execute([])?;
        Ok(Box::new(Transaction { state, access, committed: false }))
    }

    fn lead(&self, job: Job) -> Result<bool> {
        let mut jobs = self.jobs.lock();
        if jobs.contains_key(&job) {
            return Ok(true);
        }
        let file = lock_file(&self.folder, &format!("{job:?}").to_lowercase())?;
        match file.try_lock() {
            Ok(()) => Ok(jobs.insert(job, file).is_none()),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(Error::file(&self.folder)(error)),
        }
    }

    fn await_links(&self) -> Result<()> {
        // There is one writer at a time, so they ended before any later run was made.
        Ok(())
    }

    fn purge(&self) -> Result<()> {
        // A checkpoint does not wait for one that another process is making.
        for _ in 0..100 {
            if !self
                .state
                .lock()
                .db
                .query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))?
            {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Err(StoreError::Unavailable(
            "a long read keeps old pages in the write-ahead log; run this again when it has ended".into(),
        )
        .into())
    }

    fn backup(&self, folder: &Path) -> Result<()> {
        files::create_private_folder(folder)?;
        let path = folder.join(FILE);
        if path.exists() {
            return Err(Error::file(&path)(std::io::ErrorKind::AlreadyExists.into()));
        }
        let partial = tempfile::NamedTempFile::new_in(folder).map_err(Error::file(folder))?;
        let mut copy = rusqlite::Connection::open(partial.path())?;
        // In one step, because a writer would make a stepwise copy start again.
        let step = rusqlite::backup::Backup::new(&self.state.lock().db, &mut copy)?.step(-1)?;
        if step != rusqlite::backup::StepResult::Done {
            return Err(StoreError::Unavailable("it is locked; try again".into()).into());
        }
        Segments::new(&self.folder).back_up(&copy, folder)?;
        copy.close().map_err(|(_, error)| error)?;
        partial
            .as_file()
            .sync_all()
            .and_then(|()| Ok(partial.persist(&path).map(drop)?))
            .map_err(Error::file(&path))
    }
}

impl Connection for Transaction<'_> {
    fn query(&mut self, sql: &str, params: &[Param], width: usize, each: &mut EachRow) -> Result<()> {
        let mut statement = self.state.db.prepare_cached(&sql.replace('$', "?"))?;
        for index in 0..params.len().checked_div(width).unwrap_or(1) {
            let mut rows = statement.query(rusqlite::params_from_iter(&params[index * width..][..width]))?;
            while let Some(row) = rows.next()? {
                each(index, row)?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, into: &str, params: &[Param], width: usize) -> Result<()> {
        self.query(
            &format!("INSERT INTO {into} VALUES (?{})", ", ?".repeat(width - 1)),
            params,
            width,
            &mut |_, _| Ok(()),
        )
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        let State { db, segments, .. } = &mut *self.state;
        let is_durable = matches!(self.access, Access::Write | Access::Erase);
        let condemned = if is_durable { segments.condemn(db)? } else { Vec::new() };
        db.prepare_cached("COMMIT")?.execute([])?;
        self.committed = true;
        if let Err(error) = segments.sweep(db, &condemned) {
            tracing::warn!("deleted data still takes up space: {error}");
        }
        Ok(())
    }

    fn now(&mut self) -> Result<Millis> {
        Ok(Timestamp::now().as_millisecond())
    }

    fn version(&mut self, create: Option<&str>) -> Result<Option<i64>> {
        let db = &self.state.db;
        // The schema that this connection has read may be older than another process's first commit.
        if db.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'identity'")?.exists([])? {
            return Ok(db.query_row("SELECT version FROM identity", [], |row| row.get(0)).optional()?);
        }
        if let Some(schema) = create {
            db.execute_batch(&[schema, include_str!("schema.sql")].concat())?;
        }
        Ok(None)
    }

    fn reserve_vault_ids(&mut self, _: usize) -> Result<i64> {
        // Keys are never deleted, so no id comes twice.
        Ok(self
            .state
            .db
            .prepare_cached("SELECT coalesce(max(id), 0) + 1 FROM vault_keys")?
            .query_row([], |row| row.get(0))?)
    }

    fn slot(&self) -> i64 {
        0
    }

    fn lock_runs(&mut self, traces: &[(RunId, bool)]) -> Result<Vec<Found>> {
        let State { db, runs, .. } = &mut *self.state;
        Ok(runs.find(db, traces)?)
    }

    fn put_links(&mut self, links: &[(RunId, &[u8])], now: Millis) -> Result<()> {
        let State { db, links: tail, .. } = &mut *self.state;
        Ok(tail.put(db, links, now)?)
    }

    fn links(&mut self, traces: &[RunId]) -> Result<Vec<(RunId, Vec<u8>)>> {
        let State { db, links, .. } = &mut *self.state;
        Ok(links.find(db, traces)?)
    }

    fn spill(&mut self, stream: Stream, values: &[&[u8]]) -> Result<Option<i64>> {
        let State { db, segments, .. } = &mut *self.state;
        segments.append(db, stream, values)
    }

    fn fetch(&mut self, extent: Extent, out: &mut Vec<u8>) -> Result<()> {
        self.state.segments.read(extent, out)
    }

    fn release(&mut self, stream: Stream, extents: &[Extent]) -> Result<()> {
        let State { db, segments, .. } = &mut *self.state;
        segments.release(db, stream, extents)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.committed {
            // After some errors SQLite has rolled back by itself, and this fails.
            let _ = self.state.db.execute_batch("ROLLBACK");
            (self.state.runs, self.state.links) = Default::default();
            self.state.segments.released.clear();
        }
    }
}

impl ToSql for Param<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match *self {
            Self::Null => parameter.assign_null(),
            Self::Int(int) => parameter.assign_int(int),
            Self::Blob(bytes) => parameter.assign_transient_blob(bytes),
            Self::Text(text) => parameter.assign_transient_text(text),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn value(&self, column: usize) -> Result<Param<'_>> {
        Ok(match self.get_ref(column)? {
            ValueRef::Null => Param::Null,
            ValueRef::Integer(int) => Param::Int(int),
            ValueRef::Blob(bytes) => Param::Blob(bytes),
            ValueRef::Text(text) => Param::Text(simdutf8::basic::from_utf8(text).map_err(Error::damaged)?),
            ValueRef::Real(_) => return Err(Error::damaged("a column holds a fraction")),
        })
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => StoreError::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                StoreError::Damaged(error.to_string())
            }
            Some(ErrorCode::DatabaseBusy) => {
                StoreError::Unavailable("another process keeps it locked; end that one".into())
            }
            _ => StoreError::Unavailable(format!("{error}; check the data folder's disk and permissions")),
        })
    }
}

fn lock_file(folder: &Path, name: &str) -> Result<File> {
    let path = folder.join(format!("{name}.lock"));
    File::options().create(true).append(true).open(&path).map_err(Error::file(&path))
}
