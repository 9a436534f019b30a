//! Deletion, which happens only when it is asked for: by `erase`, or by a retention period.

use crate::error::Result;
use crate::evidence::RunId;
use crate::store::runs::{Kept, RunRow};
use crate::store::{Access, Store, Tx, millis};

const BATCH: usize = 256;

impl Store {
    /// Destroys a run's originals and salts. Its evidence still verifies, and a resend does not bring them back.
    pub fn erase(&self, run: &str) -> Result<RunId> {
        let id = self.with(Access::Erase, |tx| {
            let id = tx.named(run)?.run.id;
            tx.reduce(&[id], Kept::Evidence, |_| true)?;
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
            let Some(period) = period else { continue };
            let (now, cursor) =
                self.with(Access::Read, |tx| Ok((tx.now()?, tx.cursor(job)?.unwrap_or(0))))?;
            let cutoff = now - millis(period);
            // A run that is not sealed yet is never deleted, since its spans were acknowledged.
            let is_old =
                |run: &RunRow| run.last_seen < cutoff && (run.due.is_none() || kept == Kept::Evidence);

            // Runs are numbered as they arrive. The cursor stays before the first that has to be looked at again.
            let (mut after, mut done_until) = (cursor, None);
            loop {
                let mut runs = self.with(Access::Read, |tx| tx.runs_after(after, BATCH))?;
                runs.truncate(runs.iter().take_while(|run| run.first_seen < cutoff).count());
                let Some(last) = runs.last() else { break };
                after = last.no;
                runs.retain(|run| run.kept < kept);
                done_until = done_until.or(runs.iter().find(|run| !is_old(run)).map(|run| run.no - 1));
                let mut old: Vec<_> = runs.iter().filter(|run| is_old(run)).map(|run| run.id).collect();
                old.sort_unstable();
                if !old.is_empty() {
                    let reduced = self.with(Access::Erase, |tx| tx.reduce(&old, kept, is_old))?;
                    // One that got a span just now is left for the next time.
                    done_until = done_until.or((reduced < old.len()).then_some(cursor));
                    changed += reduced;
                }
            }
            if after != cursor {
                self.with(Access::Relaxed, |tx| tx.set_cursor(job, done_until.unwrap_or(after)))?;
            }
        }
        if changed > 0 {
            self.purge()?;
        }
        Ok(changed)
    }
}

impl Tx<'_> {
    /// Leaves no more than `kept` of those sorted `runs` that, once locked, are `chosen`.
    fn reduce(&mut self, runs: &[RunId], kept: Kept, chosen: impl Fn(&RunRow) -> bool) -> Result<usize> {
        let locked = self.lock_runs(&runs.iter().map(|&run| (run, false)).collect::<Vec<_>>())?;
        let mut runs: Vec<_> =
            locked.into_iter().flatten().filter(|run| run.kept < kept && chosen(run)).collect();
        for run in &mut runs {
            if run.kept == Kept::Everything {
                self.destroy_originals(run)?;
            }
            if kept == Kept::Nothing {
                self.delete_evidence(run)?;
                run.latest = None;
            }
            run.kept = kept;
        }
        self.save_progress(&runs)?;
        Ok(runs.len())
    }
}
