//! The work that runs by the clock: sealing, retention and saving counts.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Shared, Tasks, Trouble};
use crate::Sealer;
use crate::error::Result;
use crate::store::Job;

pub(super) fn start(shared: &Arc<Shared>, sealer: Option<Sealer>, tasks: &Tasks) {
    let config = shared.store.config();
    let state = shared.clone();
    repeat("counting withheld keys", Duration::from_secs(5), tasks, move || {
        state.recorder.save_counts().map(|()| false)
    });

    let Some(mut sealer) = sealer else { return };
    crate::vouching::start(&shared.store, tasks);
    sealer.announce(config.exporters.any().is_some());
    let state = shared.clone();
    repeat("sealing", config.seal.look_interval(), tasks, move || {
        if state.interrupted.swap(false, Ordering::Relaxed) {
            sealer.interrupted();
        }
        let before = sealer.sealed();
        let more = sealer.seal_due();
        if sealer.sealed() > before {
            state.metrics.seals.add(sealer.sealed() - before);
            state.queued.notify_one();
        }
        more
    });

    if let Some(period) = config.retention.originals.into_iter().chain(config.retention.evidence).min() {
        let store = shared.store.clone();
        let interval = (period / 10).clamp(Duration::from_millis(200), Duration::from_secs(600));
        repeat("retention", interval, tasks, move || {
            if store.lead(Job::Seal)? {
                store.apply_retention()?;
            }
            Ok(false)
        });
    }
}

/// Runs blocking `work` after each pause, at once while it says that there is more, and once more at the end.
pub(crate) fn repeat(
    name: &'static str,
    pause: Duration,
    tasks: &Tasks,
    mut work: impl FnMut() -> Result<bool> + Send + 'static,
) {
    let (stop, runtime) = (tasks.stop.clone(), tokio::runtime::Handle::current());
    tasks.tracker.spawn_blocking(move || {
        let mut trouble = Trouble::default();
        loop {
            let last = stop.is_cancelled();
            let result = work();
            trouble.note(name, &result);
            match result {
                _ if last => return,
                Ok(true) => {}
                _ => drop(runtime.block_on(async { tokio::time::timeout(pause, stop.cancelled()).await })),
            }
        }
    });
}
