//! Delivers the bundle of every sealed revision, at least once. Each succeeds or is tried again on its own.

mod destination;

use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use futures_util::StreamExt as _;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::destination::Destination;
use super::metrics::Page;
use super::{Tasks, jobs};
use crate::config::Role;
use crate::error::{Error, Result};
use crate::store::ledger::Position;
use crate::store::runs::Kept;
use crate::store::undelivered::Undelivered;
use crate::store::{Access, Job, Millis, Store, Tx, millis};
use crate::vouching;

/// A round lists this many new seals, and delivers this many bundles or about this many bytes.
const LISTED: usize = 4096;
const ROUND: usize = 128;
const ROUND_BYTES: usize = 8 << 20;
const AT_ONCE: usize = 32;

const PAUSE: Duration = Duration::from_millis(500);
const LAST_CHANCE: Duration = Duration::from_secs(2);
const REPORT_INTERVAL: Duration = Duration::from_secs(60);

/// A bundle that failed waits for half as long as it has waited so far, within these bounds.
const SHORTEST_RETRY: Millis = 1000;
const LONGEST_RETRY: Millis = 60_000;

pub(super) struct Courier {
    store: Store,
    destination: Destination,
    /// When a failure was last logged, unless all has been delivered since.
    reported: Option<Instant>,
}

struct Parcel {
    name: String,
    json: String,
}

type Outcome = (Undelivered, anyhow::Result<()>);

impl Courier {
    /// `None` if this process does not deliver. It asks nothing of the destination, which may be down.
    pub(super) fn new(store: &Store) -> anyhow::Result<Option<Self>> {
        let (Some(settings), Role::All) = (&store.config().delivery, store.config().role) else {
            return Ok(None);
        };
        let destination = Destination::new(settings).context("configuration, delivery")?;
        Ok(Some(Self { store: store.clone(), destination, reported: None }))
    }

    pub(super) fn start(mut self, tasks: &Tasks) {
        let (runtime, stop) = (Handle::current(), tasks.stop.clone());
        jobs::repeat("delivery", PAUSE, tasks, move || self.round(&runtime, &stop));
    }

    /// Returns whether to go on at once.
    fn round(&mut self, runtime: &Handle, stop: &CancellationToken) -> Result<bool> {
        if !self.store.lead(Job::Deliver)? {
            return Ok(false);
        }
        let unlisted = self.store.with(Access::Read, |tx| tx.unlisted(LISTED))?;
        if !unlisted.is_empty() {
            self.store.with(Access::Relaxed, |tx| tx.list_undelivered(&unlisted))?;
        }
        let due = self.store.with(Access::Read, |tx| self.due(tx))?;
        if due.is_empty() {
            return Ok(false);
        }

        let (mut parcels, mut outcomes, mut bytes) = (Vec::new(), Vec::new(), 0);
        for &seal in &due {
            match self.store.with(Access::Read, |tx| pack(tx, seal.position)) {
                Ok(Some(parcel)) => {
                    bytes += parcel.json.len();
                    parcels.push((seal, parcel));
                }
                Ok(None) => outcomes.push((seal, Ok(()))),
                Err(error) => outcomes.push((seal, Err(error.into()))),
            }
            if bytes >= ROUND_BYTES {
                break;
            }
        }
        outcomes.extend(runtime.block_on(self.send(parcels, stop)));
        self.settle(&outcomes)?;
        let more = due.len() >= ROUND || bytes >= ROUND_BYTES;
        Ok(more && outcomes.iter().any(|(_, result)| result.is_ok()))
    }

    /// A bundle waits until all have vouched for it, but not through their outage.
    fn due(&self, tx: &mut Tx) -> Result<Vec<Undelivered>> {
        let (config, now) = (self.store.config(), tx.now()?);
        let mut due = tx.due_deliveries(now, now + 2 * LONGEST_RETRY, ROUND)?;
        if config.ledger.is_vouched_for() && !due.is_empty() {
            let vouched = vouching::slowest(tx, config)?;
            let patience = millis(config.ledger.interval + config.ledger.wait);
            due.retain(|seal| vouched > Some(seal.position) || !(0..patience).contains(&(now - seal.since)));
        }
        Ok(due)
    }

    async fn send(&self, parcels: Vec<(Undelivered, Parcel)>, stop: &CancellationToken) -> Vec<Outcome> {
        let send = async |(seal, Parcel { name, json })| {
            let result = self.destination.put(&name, json).await;
            (seal, result.map_err(|error| anyhow!("{name}: {error}")))
        };
        // What is cut off stays due.
        let out_of_time = async {
            stop.cancelled().await;
            tokio::time::sleep(LAST_CHANCE).await;
        };
        futures_util::stream::iter(parcels)
            .map(send)
            .buffer_unordered(AT_ONCE)
            .take_until(out_of_time)
            .collect()
            .await
    }

    /// A power cut may undo this, and bundles are then delivered again.
    fn settle(&mut self, outcomes: &[Outcome]) -> Result<()> {
        self.store.with(Access::Relaxed, |tx| {
            let now = tx.now()?;
            let (mut delivered, mut failed) = (Vec::new(), Vec::new());
            for (Undelivered { position, since }, result) in outcomes {
                match result {
                    Ok(()) => delivered.push(*position),
                    Err(_) => failed
                        .push((*position, now + ((now - since) / 2).clamp(SHORTEST_RETRY, LONGEST_RETRY))),
                }
            }
            tx.delivered(&delivered)?;
            tx.postpone_deliveries(&failed)
        })?;

        match outcomes.iter().find_map(|(seal, result)| Some((seal.position.index(), result.as_ref().err()?)))
        {
            Some((entry, error)) if self.reported.is_none_or(|then| then.elapsed() > REPORT_INTERVAL) => {
                tracing::error!(
                    "the bundle of ledger entry {entry} is not delivered, and is tried again: {error}"
                );
                self.reported = Some(Instant::now());
            }
            None if self.reported.is_some()
                && self.store.with(Access::Read, |tx| tx.delivery_backlog())?.0 == 0 =>
            {
                tracing::info!("delivery has caught up");
                self.reported = None;
            }
            _ => {}
        }
        Ok(())
    }
}

pub(super) fn gauges(page: &mut Page, tx: &mut Tx) -> Result<()> {
    let (now, (waiting, since)) = (tx.now()?, tx.delivery_backlog()?);
    page.gauge("delivery_backlog_bundles", "Sealed revisions that wait for delivery.", waiting);
    let lag = since.map_or(0, |since| (now - since).max(0));
    page.gauge("delivery_lag_seconds", "How long the oldest of them has waited.", lag as f64 / 1000.0);
    Ok(())
}

/// `None` for evidence that expired before delivery was configured.
fn pack(tx: &mut Tx, position: Position) -> Result<Option<Parcel>> {
    let entry = tx.entries(position, 1)?.pop().filter(|(found, _)| *found == position);
    let (_, entry) = entry.ok_or_else(|| Error::damaged("a ledger entry is missing"))?;
    let Some(run) = tx.runs(entry.run.as_slice())?.pop().filter(|run| run.kept != Kept::Nothing) else {
        return Ok(None);
    };
    // A store that was restored from a backup seals a revision number again, but under another receipt.
    let name = format!("{}.{}.{}.json", run.id, entry.revision, entry.receipt_id);
    Ok(Some(Parcel { name, json: tx.whole_bundle(position)?.to_json() }))
}
