//! Deletion, which happens only when it is asked for: by `erase`, or by a retention period.

use std::time::Duration;

use crate::error::Result;
use crate::evidence::RunId;
use crate::store::runs::{Kept, RunRow};
use crate::store::{Access, Millis, Store, Tx, millis};

const BATCH: usize = 256;

/// A missing run number may belong to a transaction that has yet to commit, but not after this long.
const SETTLED: Millis = 10 * 60 * 1000;

/// The cursor that is 1 from a deletion until the purge after it has succeeded.
const UNPURGED: &str = "unpurged";

impl Store {
    /// Destroys a run's originals and salts. Its evidence still verifies, and a resend does not bring them back.
    pub fn erase(&self, run: &str) -> Result<RunId> {
        let id = self.with(Access::Erase, |tx| {
            let id = tx.named(run)?.run.id;
            tx.reduce(&[id], Kept::Evidence, |_, _| Ok(true))?;
            Ok(id)
        })?;
        self.purge()?;
        Ok(id)
    }

    /// Deletes what has outlived the configured retention periods. Returns how many runs that changed.
    pub fn apply_retention(&self) -> Result<usize> {
        let retention = self.config().retention;
        let mut changed = 0;
        for (job, period, kept) in [
            ("originals", retention.originals, Kept::Evidence),
            ("evidence", retention.evidence, Kept::Nothing),
        ] {
            if let Some(period) = period {
                changed += self.sweep(job, period, kept)?;
            }
        }
        if self.with(Access::Read, |tx| tx.cursor(UNPURGED))? == Some(1) {
            self.purge()?;
            self.with(Access::Relaxed, |tx| tx.set_cursor(UNPURGED, 0))?;
        }
        Ok(changed)
    }

    /// Runs are numbered as they arrive. The job's cursor stays before the first that has to be looked at again.
    fn sweep(&self, job: &str, period: Duration, kept: Kept) -> Result<usize> {
        let (now, cursor) = self.with(Access::Read, |tx| Ok((tx.now()?, tx.cursor(job)?.unwrap_or(0))))?;
        let cutoff = now - millis(period);
        let delivers = self.config().delivery.is_some();
        // Evidence is never deleted before it is sealed and delivered, since its spans were acknowledged.
        let is_old = |tx: &mut Tx, run: &RunRow| match kept {
            _ if run.last_seen >= cutoff => Ok(false),
            Kept::Nothing => Ok(run.due.is_none() && !(delivers && tx.awaits_delivery(run)?)),
            _ => Ok(true),
        };
        // A time in the future comes from a clock that was wrong, and says nothing about the runs after it.
        let is_young = |run: &RunRow| (cutoff..now + SETTLED).contains(&run.first_seen);

        let (mut after, mut done_until, mut changed) = (cursor, cursor, 0);
        loop {
            let mut runs = self.with(Access::Read, |tx| tx.runs_after(after, BATCH))?;
            runs.truncate(runs.iter().take_while(|run| !is_young(run)).count());
            let Some(last) = runs.last() else { break };

            let is_candidate = |run: &&RunRow| run.kept < kept && run.last_seen < cutoff;
            let mut candidates: Vec<_> = runs.iter().filter(is_candidate).map(|run| run.id).collect();
            candidates.sort_unstable();
            let reduced = self.reduce_for_retention(&candidates, kept, is_old)?;
            changed += reduced.len();

            if done_until == after {
                for run in &runs {
                    let follows = run.no == done_until + 1 || run.first_seen < now - SETTLED;
                    if !follows || (run.kept < kept && !reduced.contains(&run.id)) {
                        break;
                    }
                    done_until = run.no;
                }
            }
            after = last.no;
        }
        if done_until != cursor {
            self.with(Access::Relaxed, |tx| tx.set_cursor(job, done_until))?;
        }
        Ok(changed)
    }

    fn reduce_for_retention(
        &self,
        runs: &[RunId],
        kept: Kept,
        chosen: impl Fn(&mut Tx, &RunRow) -> Result<bool>,
    ) -> Result<Vec<RunId>> {
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        self.with(Access::Erase, |tx| {
            let reduced = tx.reduce(runs, kept, chosen)?;
            if !reduced.is_empty() {
                tx.set_cursor(UNPURGED, 1)?;
            }
            Ok(reduced)
        })
    }
}

impl Tx<'_> {
    /// Leaves no more than `kept` of those sorted `runs` that, once locked, are `chosen`.
    fn reduce(
        &mut self,
        runs: &[RunId],
        kept: Kept,
        chosen: impl Fn(&mut Tx, &RunRow) -> Result<bool>,
    ) -> Result<Vec<RunId>> {
        let locked = self.lock_runs(&runs.iter().map(|&run| (run, false)).collect::<Vec<_>>())?;
        let mut runs = Vec::new();
        for mut run in locked.into_iter().flatten() {
            if run.kept >= kept || !chosen(self, &run)? {
                continue;
            }
            if run.kept == Kept::Everything {
                self.destroy_originals(&run)?;
            }
            if kept == Kept::Nothing {
                self.delete_evidence(&run)?;
                run.latest = None;
            }
            run.kept = kept;
            runs.push(run);
        }
        self.save_progress(&runs)?;
        Ok(runs.iter().map(|run| run.id).collect())
    }
}
