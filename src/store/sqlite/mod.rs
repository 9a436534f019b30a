//! The embedded store: one SQLite file in WAL mode, with large values in files beside it.
//!
//! One connection does all of a process's writing. Reads have connections of their own, so that a long export
//! holds up no acknowledgement, and the writer's caches stay warm.

mod links;
mod run_index;
mod segments;
mod transaction;
mod values;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{FairMutex, FairMutexGuard, MappedFairMutexGuard, Mutex, RwLock};

use self::segments::Segments;
use self::transaction::{ErasureLock, FILE, Session, Transaction};
use super::backend::{Access, Backend, Connection, IfAbsent, Job};
use crate::error::{Error, Result, StoreError};
use crate::files;

/// The most reads at once. A further one waits for its turn.
const READERS: usize = 6;

const WRITER_PRAGMAS: &str = "
    PRAGMA page_size = 8192;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -6144;
    PRAGMA wal_autocheckpoint = 4096;
    PRAGMA journal_size_limit = 67108864;";

/// Every commit empties a reader's page cache, so a large one would be of little use.
const READER_PRAGMAS: &str = "
    PRAGMA query_only = ON;
    PRAGMA fullfsync = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -2048;";

pub(super) struct Sqlite {
    folder: PathBuf,
    writer: FairMutex<Session>,
    /// Each is opened when it is first needed.
    readers: [FairMutex<Option<Session>>; READERS],
    /// Reads take this lock shared, and an erasure takes it exclusively, before it takes the writer. So an
    /// erasure cannot delete a segment that a read still needs, and does not block other writes while it
    /// waits for a read.
    erasure_lock: RwLock<()>,
    /// The lock files of the jobs that this process has.
    jobs: Mutex<HashMap<Job, File>>,
}

impl Sqlite {
    pub(super) fn open(folder: &Path, if_absent: IfAbsent) -> Result<Self> {
        let writer = if if_absent == IfAbsent::Create {
            files::create_private_folder(folder)?;
            // Switching a new file to WAL fails at once if another process is doing the same, so processes
            // take turns here.
            let lock = lock_file(folder, "open")?;
            lock.lock().map_err(Error::file(folder))?;
            let writer = Session::open(folder, IfAbsent::Create, WRITER_PRAGMAS)?;
            drop(lock);
            // A killed process may have written a commit without syncing it. The checkpoint syncs it now,
            // since a resent span that is found in that commit would be acknowledged without another write.
            writer.db.execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?;
            writer
        } else if folder.join(FILE).exists() {
            Session::open(folder, IfAbsent::Fail, WRITER_PRAGMAS)?
        } else {
            return Err(StoreError::Absent(folder.display().to_string()).into());
        };
        Ok(Self {
            folder: folder.to_owned(),
            writer: FairMutex::new(writer),
            readers: Default::default(),
            erasure_lock: RwLock::default(),
            jobs: Mutex::default(),
        })
    }

    fn reader(&self) -> Result<MappedFairMutexGuard<'_, Session>> {
        let free = self.readers.iter().find_map(FairMutex::try_lock);
        let mut slot = free.unwrap_or_else(|| self.readers[READERS - 1].lock());
        let session = match slot.take() {
            Some(session) => session,
            None => Session::open(&self.folder, IfAbsent::Fail, READER_PRAGMAS)?,
        };
        Ok(FairMutexGuard::map(slot, |slot| slot.insert(session)))
    }
}

impl Backend for Sqlite {
    fn begin(&self, access: Access) -> Result<Box<dyn Connection + '_>> {
        let erasure_lock = match access {
            Access::Read => Some(ErasureLock::Reading(self.erasure_lock.read())),
            Access::Erase => Some(ErasureLock::Erasing(self.erasure_lock.write())),
            Access::Write | Access::Relaxed | Access::Migrate => None,
        };
        let session = match access {
            Access::Read => self.reader()?,
            _ => FairMutexGuard::map(self.writer.lock(), |session| session),
        };
        Ok(Box::new(Transaction::begin(session, erasure_lock, access)?))
    }

    fn version(&self) -> Result<Option<i64>> {
        self.writer.lock().version()
    }

    fn place(&self) -> String {
        self.folder.display().to_string()
    }

    fn lead(&self, job: Job) -> Result<bool> {
        let mut jobs = self.jobs.lock();
        if jobs.contains_key(&job) {
            return Ok(true);
        }
        let file = lock_file(&self.folder, &job_lock_name(job))?;
        match file.try_lock() {
            Ok(()) => Ok(jobs.insert(job, file).is_none()),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(Error::file(&self.folder)(error)),
        }
    }

    fn await_links(&self) -> Result<()> {
        // SQLite has one writer at a time, so any transaction that stored links had ended before the run was
        // made.
        Ok(())
    }

    fn purge(&self) -> Result<()> {
        // A checkpoint fails at once while another process makes one, so it is tried several times.
        for _ in 0..100 {
            let is_blocked: bool = {
                let _no_readers = self.erasure_lock.write();
                self.writer.lock().db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?
            };
            if !is_blocked {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Err(StoreError::Unavailable(
            "a long read keeps old pages in the write-ahead log; run this again when it has ended".into(),
        )
        .into())
    }

    fn back_up(&self, folder: &Path) -> Result<()> {
        files::create_private_folder(folder)?;
        let path = folder.join(FILE);
        if path.exists() {
            return Err(Error::file(&path)(std::io::ErrorKind::AlreadyExists.into()));
        }
        let partial = tempfile::NamedTempFile::new_in(folder).map_err(Error::file(folder))?;
        let mut copy = rusqlite::Connection::open(partial.path())?;
        // In one step, because a writer would make a stepwise copy start again.
        let step = rusqlite::backup::Backup::new(&self.reader()?.db, &mut copy)?.step(-1)?;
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

fn job_lock_name(job: Job) -> String {
    let name = format!("{job:?}").to_lowercase();
    match job.lock_version() {
        1 => name,
        version => format!("{name}.{version}"),
    }
}

fn lock_file(folder: &Path, name: &str) -> Result<File> {
    let path = folder.join(format!("{name}.lock"));
    File::options().create(true).append(true).open(&path).map_err(Error::file(&path))
}
