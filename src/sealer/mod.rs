//! Decides when runs are complete, and seals them into the ledger.

mod batch;
mod conversations;
mod manifest;
pub(crate) mod notary;
mod notice;
mod receipt;
mod restore_check;
mod timers;

pub(crate) use self::restore_check::{AskWitnesses, RestoreCheck};

use std::sync::Arc;
use std::time::{Duration, Instant};

use ed25519_dalek::SigningKey;

use self::timers::Schedule;
use crate::config::{Config, ConfigError};
use crate::error::{Error, Result, RunError};
use crate::evidence::RunId;
use crate::keyring::Keyring;
use crate::store::runs::{self, RunRow};
use crate::store::{Access, Database, Job, Millis, cursors, ledger, millis, parent_links};
use crate::vault::IntakeKey;

/// The most runs, and about the most records, that share a transaction.
const BATCH_RUNS: usize = 256;
const BATCH_RECORDS: u32 = 2048;

/// If the store's clock and ours drift apart by more than this between two looks, it was stepped.
const CLOCK_STEP: Millis = 2000;

const TIDY_INTERVAL: Duration = Duration::from_secs(5);

/// The cursor that tells which timers the open runs were scheduled by.
const TIMERS: &str = "timers";

/// Seals runs. It needs the signing key, but not the vault key.
///
/// ```
/// use spanseal::error::{Error, RunError};
/// use spanseal::{Config, Encoding, Recorder, Sealer, Signal, Store};
///
/// # let folder = tempfile::tempdir()?;
/// # let request = include_bytes!("../../examples/request.json");
/// let store = Store::open_or_create(Config::in_folder(folder.path()))?;
/// let runs = Recorder::new(&store)?.record(Signal::Traces, Encoding::Json, request)?.runs;
/// let run = runs[0].to_string();
/// assert!(matches!(store.bundle(&run), Err(Error::Run(RunError::NotSealed(_)))));
///
/// Sealer::new(&store)?.seal(&runs)?;
/// assert_eq!(store.bundle(&run)?.params.call_count, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Sealer {
    config: Arc<Config>,
    database: Database,
    keyring: Keyring,
    restore_check: RestoreCheck,
    intake: IntakeKey,
    key: SigningKey,
    /// Since when spans could have been received without a break. `None` until the next look, after one.
    receiving_since: Option<Millis>,
    last_look: Option<ClockReading>,
    last_tidy: Instant,
    /// Whether each seal is queued for the next hop as a log record.
    announces: bool,
    sealed: u64,
}

/// One moment on both clocks.
struct ClockReading {
    store: Millis,
    monotonic: Instant,
}

impl Sealer {
    pub(crate) fn from_parts(
        config: Arc<Config>,
        database: Database,
        keyring: Keyring,
        restore_check: RestoreCheck,
    ) -> Result<Self> {
        let head = database.with(Access::Read, ledger::head)?;
        if config.issuer.origin.as_ref().is_some_and(|origin| head.log == 0 && *origin != head.origin) {
            let problem = format!(
                "this store's ledger is called {}, which cannot change; use that or leave it out",
                head.origin
            );
            return Err(ConfigError::at("issuer.origin", problem).into());
        }
        Ok(Self {
            intake: keyring.intake_key()?,
            key: keyring.signing_key(head.key)?,
            config,
            database,
            keyring,
            restore_check,
            receiving_since: None,
            last_look: None,
            last_tidy: Instant::now(),
            announces: false,
            sealed: 0,
        })
    }

    /// Seals a batch of the runs that have been quiet for long enough. Returns whether more are due at once.
    ///
    /// Call it regularly for as long as spans can be recorded. Of several processes on one store, one does the work.
    pub fn seal_due(&mut self) -> Result<bool> {
        let result = self.look();
        if matches!(result, Err(Error::Store(_))) {
            self.interrupted();
        }
        result
    }

    /// Seals what these runs have now, quiet or not. A trace that is no run is passed over.
    ///
    /// An earlier run that one of them continues gets a new revision too.
    pub fn seal(&mut self, runs: &[RunId]) -> Result<()> {
        self.seal_with_earlier(runs, &mut Vec::new())
    }

    /// Like [`Self::seal`], and adds those earlier runs to `earlier`.
    pub(crate) fn seal_with_earlier(&mut self, runs: &[RunId], earlier: &mut Vec<RunId>) -> Result<()> {
        let mut traces = runs.to_vec();
        traces.sort_unstable();
        traces.dedup();
        let mut failure = None;
        for traces in traces.chunks(BATCH_RUNS) {
            // Another sealer may get in first with a revision that lacks the newest spans.
            let mut runs = self.open_runs(traces)?;
            while !runs.is_empty() {
                let rest = runs.split_off(batch_size(&runs));
                let outcome = self.attempt(runs, None)?;
                failure = failure.or(outcome.failed.into_iter().next());
                runs = [outcome.overtaken, rest].concat();
                if !outcome.joined.is_empty() {
                    let revised = outcome.joined.iter().filter(|run| run.revision > 0).map(|run| run.id);
                    earlier.extend(revised.clone());
                    // A run that still waits may be one of those that gained a fact, so the rows are read again.
                    let mut left: Vec<_> = runs.iter().map(|run| run.id).chain(revised).collect();
                    left.sort_unstable();
                    left.dedup();
                    runs = self.open_runs(&left)?;
                }
            }
        }
        failure.map_or(Ok(()), |(run, problem)| Err(RunError::Unsealable { run, problem }.into()))
    }

    /// How many revisions this sealer has sealed.
    pub fn sealed(&self) -> u64 {
        self.sealed
    }

    /// Those of the sorted `traces` that have spans which are not sealed.
    pub(crate) fn open_runs(&self, traces: &[RunId]) -> Result<Vec<RunRow>> {
        let runs = self.database.with(Access::Relaxed, |tx| runs::lock(tx, traces))?;
        Ok(runs.into_iter().flatten().filter(|run| run.due.is_some()).collect())
    }

    /// Notes that spans could not be stored just now, so that the time until now does not count as quiet.
    pub(crate) fn interrupted(&mut self) {
        self.receiving_since = None;
    }

    pub(crate) fn announce(&mut self, announces: bool) {
        self.announces = announces;
    }

    fn look(&mut self) -> Result<bool> {
        let now = self.database.with(Access::Read, |tx| tx.now())?;
        let last = self.last_look.replace(ClockReading { store: now, monotonic: Instant::now() });
        let stepped =
            last.is_some_and(|last| (now - last.store - millis(last.monotonic.elapsed())).abs() > CLOCK_STEP);
        if stepped {
            tracing::warn!("the clock was stepped or this machine slept; open runs begin their wait again");
        }
        let receiving_since = match self.receiving_since.filter(|_| !stepped) {
            Some(since) => since,
            None => {
                self.receiving_since = None;
                self.reschedule()?;
                *self.receiving_since.insert(now)
            }
        };
        if !self.database.lead(Job::Seal)? {
            return Ok(false);
        }
        let schedule = Schedule { timers: self.config.seal, now, receiving_since };
        let mut runs = self.database.with(Access::Read, |tx| runs::due(tx, now, BATCH_RUNS))?;
        let more = runs.len() == BATCH_RUNS || batch_size(&runs) < runs.len();
        runs.truncate(batch_size(&runs));
        if self.last_tidy.elapsed() > TIDY_INTERVAL {
            self.last_tidy = Instant::now();
            self.expire_links(schedule, runs.first())?;
        }
        if !runs.is_empty() {
            self.attempt(runs, Some(schedule))?;
        }
        Ok(more)
    }

    /// Corrects the times of looking that a clock step or a change of the timers has made wrong.
    fn reschedule(&self) -> Result<()> {
        let timers = self.config.seal;
        let waits =
            [timers.grace, timers.remote_grace, timers.idle_timeout].map(|wait| millis(wait).to_le_bytes());
        let fingerprint = xxhash_rust::xxh3::xxh3_64(waits.as_flattened()).cast_signed();
        while self.database.with(Access::Write, runs::reschedule)? {}
        if self.database.with(Access::Read, |tx| cursors::get(tx, TIMERS))? == Some(fingerprint) {
            return Ok(());
        }
        while self.database.with(Access::Write, |tx| runs::look_again(tx, millis(timers.shortest())))? {}
        self.database.with(Access::Write, |tx| cursors::set(tx, TIMERS, fingerprint))
    }

    /// Links outlive the idle timeout by as much as their runs may have waited for a first look.
    fn expire_links(&self, schedule: Schedule, most_overdue: Option<&RunRow>) -> Result<()> {
        let wait = millis(schedule.timers.idle_timeout + schedule.timers.shortest());
        let before = most_overdue.and_then(|run| run.due).unwrap_or(schedule.now) - wait;
        if schedule.receiving_since > before {
            return Ok(());
        }
        self.database.with(Access::Relaxed, |tx| parent_links::expire(tx, before))
    }
}

/// How many of the first runs make a batch. One that has failed before is tried alone.
fn batch_size(runs: &[RunRow]) -> usize {
    let mut records = 0;
    let fits = |run: &&RunRow| {
        records += run.records;
        records <= BATCH_RECORDS && run.failures == 0
    };
    runs.iter().take_while(fits).count().max(1).min(runs.len())
}
