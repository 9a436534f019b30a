//! The shared store: a PostgreSQL database, whose clock and locks are all that replicas have in common.

mod batch;
mod pool;
mod session;
mod target;
mod tls;
mod transaction;
mod values;
mod wait;

use std::path::Path;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use self::pool::{Pool, Taken};
use self::session::{Lock, Session};
use self::target::Target;
use self::transaction::Transaction;
use super::backend::{Access, Backend, Connection, Job};
use crate::config::{ConfigError, Secret};
use crate::error::Result;

/// The database takes a job from a process that has not asked about it for this long.
const LEASE: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(1);

pub(super) struct Postgres {
    pool: Pool,
    /// The connections that hold this process's jobs, one each.
    jobs: Mutex<HashMap<Job, Session>>,
}

impl Postgres {
    /// It connects when it is first used.
    pub(super) fn new(url: &Secret) -> Result<Self> {
        let target = Target::parse(url, |name| std::env::var(name).ok())?;
        Ok(Self { pool: Pool::new(target), jobs: Mutex::default() })
    }
}

impl Backend for Postgres {
    fn begin(&self, access: Access) -> Result<Box<dyn Connection + '_>> {
        Ok(Box::new(Transaction::begin(&self.pool, access)?))
    }

    fn version(&self) -> Result<Option<i64>> {
        let Taken { permit, session, result: version } =
            self.pool.take(Access::Read, Session::store_version)?;
        permit.put_back(session);
        Ok(version)
    }

    fn place(&self) -> String {
        self.pool.target.place()
    }

    fn lead(&self, job: Job) -> Result<bool> {
        // The map stays locked, or a second thread with the same job would be told that another process has it.
        let mut jobs = self.jobs.lock();
        if let Some(session) = jobs.get_mut(&job) {
            if session.last_used.elapsed() < RENEWAL || session.script("SELECT").is_ok() {
                return Ok(true);
            }
            jobs.remove(&job);
        }
        let Taken { permit, session, result: taken } = self.pool.take(Access::Write, |session| {
            // The lock and its timeout are set in one statement. Otherwise a process that hung between the
            // two would keep the job for ever.
            session.number(&format!(
                "SELECT count(set_config('idle_session_timeout', '{}', false)) WHERE pg_try_advisory_lock({}, {})",
                LEASE.as_millis(),
                session.space,
                job_lock(job)
            ))
        })?;
        match taken {
            0 => permit.put_back(session),
            _ => drop(jobs.insert(job, session)),
        }
        Ok(taken > 0)
    }

    fn incarnation(&self) -> Result<i64> {
        // The sum changes in each case: a failover or a restore of files changes the server's start time, and
        // restoring a dump gives the table a new id.
        let sql = "SELECT (date_part('epoch', pg_postmaster_start_time()) * 1e6)::bigint + 'head'::regclass::oid::bigint";
        let Taken { permit, session, result: incarnation } =
            self.pool.take(Access::Write, |session| session.number(sql))?;
        permit.put_back(session);
        Ok(incarnation)
    }

    fn await_links(&self) -> Result<()> {
        let Taken { permit, session, result: () } = self.pool.take(Access::Write, |session| {
            // Each lock is given back at once, so that no writer waits while we wait for another.
            session.script(&format!(
                "SELECT pg_advisory_lock_shared({space}, objid::int), pg_advisory_unlock_shared({space}, objid::int) \
                 FROM pg_locks WHERE locktype = 'advisory' AND classid = ({space})::oid AND objid >= {first} \
                 AND objsubid = 2 AND mode = 'ExclusiveLock' AND granted \
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
                space = session.space,
                first = Lock::Linking as i64
            ))
        })?;
        permit.put_back(session);
        Ok(())
    }

    fn purge(&self) -> Result<()> {
        // No statement overwrites old row versions or the write-ahead log. `docs/postgres.md` says what does.
        Ok(())
    }

    fn back_up(&self, _: &Path) -> Result<()> {
        let problem = "`backup` copies only the embedded store; copy a PostgreSQL store with pg_dump or \
                       pg_basebackup, which work while it is in use, and keep the folder of the keys with it";
        Err(ConfigError::at("store", problem).into())
    }
}

/// The number of a job's advisory lock. Each version of the store has ten, from 0 on.
fn job_lock(job: Job) -> i64 {
    10 * (job.lock_version() - 1) + job as i64
}
