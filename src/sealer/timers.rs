//! When a run is sealed.

use std::time::Duration;

use crate::config::Timers;
use crate::evidence::Root;
use crate::store::runs::RunRow;
use crate::store::{Millis, millis};

/// The timers at one moment.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub(super) timers: Timers,
    pub(super) now: Millis,
    /// Since when spans could have been received without a break. Time before that is not quiet.
    pub(super) receiving_since: Millis,
}

impl Schedule {
    /// Whether spans have kept coming for so long that the run is sealed without going quiet.
    pub(super) fn is_overdue(&self, run: &RunRow) -> bool {
        run.last_seen - run.opened >= doubled(self.timers.max_open, run.forced).max(1)
    }

    /// The soonest that the run could be ready, as far as its row tells.
    pub(super) fn earliest(&self, run: &RunRow) -> Millis {
        self.after(run, if run.has_root { self.timers.shortest() } else { self.timers.idle_timeout })
    }

    /// When a run with this root is ready. `rooted` says that every call hangs under one.
    pub(super) fn ready(&self, run: &RunRow, root: Root, rooted: bool) -> Millis {
        match (root, rooted) {
            (Root::Local, _) => self.after(run, self.timers.grace),
            (Root::Remote, true) => self.after(run, self.timers.remote_grace),
            _ => self.after(run, self.timers.idle_timeout),
        }
    }

    fn after(&self, run: &RunRow, wait: Duration) -> Millis {
        let longest = millis(self.timers.idle_timeout.max(wait));
        run.last_seen.max(self.receiving_since) + doubled(wait, run.revision).min(longest)
    }
}

fn doubled(wait: Duration, times: u32) -> Millis {
    millis(wait).saturating_mul(1 << times.min(32))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = 60_000;

    fn schedule(receiving_since: Millis) -> Schedule {
        Schedule { timers: Timers::default(), now: 0, receiving_since }
    }

    #[test]
    fn each_revision_doubles_the_wait_up_to_the_idle_timeout() {
        let mut run = RunRow::default();
        let waits = [0, 1, 2, 7, 99].map(|revision| {
            run.revision = revision;
            schedule(0).ready(&run, Root::Local, true)
        });
        assert_eq!(waits, [10_000, 20_000, 40_000, 15 * MINUTE, 15 * MINUTE]);
    }

    #[test]
    fn a_remote_root_counts_only_with_every_call_under_it() {
        let run = RunRow::default();
        assert_eq!(schedule(0).ready(&run, Root::Remote, true), 30_000);
        assert_eq!(schedule(0).ready(&run, Root::Remote, false), 15 * MINUTE);
        assert_eq!(schedule(0).ready(&run, Root::Missing, false), 15 * MINUTE);
    }

    #[test]
    fn downtime_is_not_quiet() {
        assert_eq!(schedule(90 * MINUTE).earliest(&RunRow::default()), 105 * MINUTE);
    }

    #[test]
    fn a_run_that_never_goes_quiet_is_sealed_at_doubling_intervals() {
        let mut run = RunRow::default();
        let overdue = [(59, 0), (60, 0), (119, 1), (120, 1)].map(|(minutes, forced)| {
            (run.last_seen, run.forced) = (minutes * MINUTE, forced);
            schedule(0).is_overdue(&run)
        });
        assert_eq!(overdue, [false, true, false, true]);
    }
}
