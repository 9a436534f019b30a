//! The jobs that a server repeats at intervals: saving counts, vouching, sealing and retention.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Shared;
use crate::error::Result;
use crate::sealer::Sealer;
use crate::store::Job;
use crate::tasks::Tasks;

pub(super) fn start(shared: &Arc<Shared>, sealer: Option<Sealer>, tasks: &Tasks) -> Result<()> {
    let config = shared.store.config();
    let state = shared.clone();
    tasks.repeat("counting withheld keys", Duration::from_secs(5), move || {
        state.recorder.save_counts().map(|()| false)
    })?;

    let Some(mut sealer) = sealer else { return Ok(()) };
    if config.ledger.is_vouched_for() {
        tasks.repeat("vouching", config.ledger.interval, shared.store.vouching().job())?;
    }
    sealer.announce(config.exporters.any().is_some());
    let state = shared.clone();
    tasks.repeat("sealing", config.seal.look_interval(), move || {
        if state.interrupted.swap(false, Ordering::Relaxed) {
            sealer.interrupted();
        }
        let before = sealer.sealed();
        let more = sealer.seal_due();
        if sealer.sealed() > before {
            state.metrics.seals.inc_by(sealer.sealed() - before);
            state.queued.notify_one();
        }
        more
    })?;

    if let Some(period) = config.retention.originals.into_iter().chain(config.retention.evidence).min() {
        let store = shared.store.clone();
        let interval = (period / 10).clamp(Duration::from_millis(200), Duration::from_secs(600));
        tasks.repeat("retention", interval, move || {
            if store.database().lead(Job::Seal)? {
                store.apply_retention()?;
            }
            Ok(false)
        })?;
    }
    Ok(())
}
