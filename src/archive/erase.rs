//! Deletion, which happens only when it is asked for: by `erase`, or by a retention period.

use std::time::Duration;

use super::find;
use crate::config::Config;
use crate::error::Result;
use crate::evidence::RunId;
use crate::store::runs::{self, Kept, RunRow};
use crate::store::{Access, Database, Millis, Tx, cursors, millis, originals, seals, undelivered};

const BATCH: usize = 256;

/// A gap in the runs' numbers may be a run whose transaction has yet to commit. After this long, it cannot be.
const MAX_COMMIT_DELAY: Millis = 10 * 60 * 1000;

/// The cursor that is 1 from a deletion until the purge after it has succeeded.
const UNPURGED: &str = "unpurged";

/// Destroys a run's originals and salts. Its evidence still verifies, and a resend does not bring them back.
pub(crate) fn erase(database: &Database, run: &str) -> Result<RunId> {
    let id = database.with(Access::Erase, |tx| {
        // A trace that is not a run can still hold the arguments of a model's requests, so it can be erased too.
        // It is in no listing, so it must be named by its whole id.
        let whole_id = Vec::from_iter(run.parse().ok());
        let id = match runs::lock(tx, &whole_id)?.into_iter().flatten().next() {
            Some(stored) => stored.id,
            None => find::named(tx, run)?.run.id,
        };
        delete_all_but(tx, &[id], Kept::Evidence, |_, _| Ok(true))?;
        Ok(id)
    })?;
    database.purge()?;
    Ok(id)
}

/// Deletes what has outlived the configured retention periods. Returns how many runs that changed.
pub(crate) fn apply_retention(database: &Database, config: &Config) -> Result<usize> {
    let retention = config.retention;
    let mut changed = 0;
    for (job, period, kept) in
        [("originals", retention.originals, Kept::Evidence), ("evidence", retention.evidence, Kept::Nothing)]
    {
        if let Some(period) = period {
            changed += sweep(database, job, period, kept, config.delivery.is_some())?;
        }
    }
    if database.with(Access::Read, |tx| cursors::get(tx, UNPURGED))? == Some(1) {
        database.purge()?;
        database.with(Access::Relaxed, |tx| cursors::set(tx, UNPURGED, 0))?;
    }
    Ok(changed)
}

/// Deletes all but `kept` of each run that is older than `period`. Returns how many runs that changed.
///
/// Runs are numbered as they arrive, so the sweep goes by number. The cursor named `job` stays before the first
/// run that could not be dealt with yet, and the next sweep starts there.
fn sweep(database: &Database, job: &str, period: Duration, kept: Kept, delivers: bool) -> Result<usize> {
    let (now, cursor) =
        database.with(Access::Read, |tx| Ok((tx.now()?, cursors::get(tx, job)?.unwrap_or(0))))?;
    let cutoff = now - millis(period);
    // Evidence is never deleted before it is sealed and delivered, since its spans were acknowledged.
    let is_old = |tx: &mut Tx, run: &RunRow| match kept {
        _ if run.last_seen >= cutoff => Ok(false),
        Kept::Nothing => Ok(run.due.is_none() && !(delivers && undelivered::includes_run(tx, run)?)),
        _ => Ok(true),
    };
    // A time in the future comes from a clock that was wrong, and says nothing about the runs after it.
    let is_young = |run: &RunRow| (cutoff..now + MAX_COMMIT_DELAY).contains(&run.first_seen);

    let (mut after, mut done_until, mut changed) = (cursor, cursor, 0);
    loop {
        let mut runs = database.with(Access::Read, |tx| runs::after(tx, after, BATCH))?;
        runs.truncate(runs.iter().take_while(|run| !is_young(run)).count());
        let Some(last) = runs.last() else { break };

        let is_candidate = |run: &&RunRow| run.kept < kept && run.last_seen < cutoff;
        let mut candidates: Vec<_> = runs.iter().filter(is_candidate).map(|run| run.id).collect();
        candidates.sort_unstable();
        let reduced = reduce_for_retention(database, &candidates, kept, is_old)?;
        changed += reduced.len();

        if done_until == after {
            for run in &runs {
                let follows = run.no == done_until + 1 || run.first_seen < now - MAX_COMMIT_DELAY;
                if !follows || (run.kept < kept && !reduced.contains(&run.id)) {
                    break;
                }
                done_until = run.no;
            }
        }
        after = last.no;
    }
    if done_until != cursor {
        database.with(Access::Relaxed, |tx| cursors::set(tx, job, done_until))?;
    }
    Ok(changed)
}

fn reduce_for_retention(
    database: &Database,
    runs: &[RunId],
    kept: Kept,
    chosen: impl Fn(&mut Tx, &RunRow) -> Result<bool>,
) -> Result<Vec<RunId>> {
    if runs.is_empty() {
        return Ok(Vec::new());
    }
    database.with(Access::Erase, |tx| {
        let reduced = delete_all_but(tx, runs, kept, chosen)?;
        if !reduced.is_empty() {
            cursors::set(tx, UNPURGED, 1)?;
        }
        Ok(reduced)
    })
}

/// Locks `runs`, which must be sorted, and deletes all but `kept` of each one that `chosen` then accepts.
/// Returns the runs that it changed.
fn delete_all_but(
    tx: &mut Tx,
    runs: &[RunId],
    kept: Kept,
    chosen: impl Fn(&mut Tx, &RunRow) -> Result<bool>,
) -> Result<Vec<RunId>> {
    let locked = runs::lock(tx, runs)?;
    let mut runs = Vec::new();
    for mut run in locked.into_iter().flatten() {
        if run.kept >= kept || !chosen(tx, &run)? {
            continue;
        }
        if run.kept == Kept::Everything {
            originals::destroy(tx, &run)?;
        }
        if kept == Kept::Nothing {
            seals::delete_evidence(tx, &run)?;
            run.latest = None;
        }
        run.kept = kept;
        runs.push(run);
    }
    runs::save_progress(tx, &runs)?;
    Ok(runs.iter().map(|run| run.id).collect())
}
