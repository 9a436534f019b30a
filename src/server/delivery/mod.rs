//! Delivers the bundle of every sealed revision, at least once. Each succeeds or is tried again on its own.

mod destination;

use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use futures_util::StreamExt as _;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use self::destination::Destination;
use crate::archive::bundle;
use crate::config::Role;
use crate::error::{Error, Result};
use crate::operations::Store;
use crate::store::ledger::{self, Position};
use crate::store::runs::{self, Kept};
use crate::store::undelivered::{self, Undelivered};
use crate::store::{Access, Job, Millis, Tx, millis};
use crate::tasks::Tasks;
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

pub(super) struct Deliverer {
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

impl Deliverer {
    /// `None` if this process does not deliver. It asks nothing of the destination, which may be down.
    pub(super) fn new(store: &Store) -> anyhow::Result<Option<Self>> {
        let (Some(settings), Role::All) = (&store.config().delivery, store.config().role) else {
            return Ok(None);
        };
        let destination = Destination::new(settings).context("configuration, delivery")?;
        Ok(Some(Self { store: store.clone(), destination, reported: None }))
    }

    pub(super) fn start(mut self, tasks: &Tasks) -> Result<()> {
        let (runtime, stop) = (Handle::current(), tasks.stop.clone());
        tasks.repeat("delivery", PAUSE, move || self.round(&runtime, &stop))
    }

    /// Returns whether to go on at once.
    fn round(&mut self, runtime: &Handle, stop: &CancellationToken) -> Result<bool> {
        if !self.store.database().lead(Job::Deliver)? {
            return Ok(false);
        }
        let unlisted = self.store.database().with(Access::Read, |tx| undelivered::unlisted(tx, LISTED))?;
        if !unlisted.is_empty() {
            self.store.database().with(Access::Relaxed, |tx| undelivered::list(tx, &unlisted))?;
        }
        let due = self.store.database().with(Access::Read, |tx| self.due(tx))?;
        if due.is_empty() {
            return Ok(false);
        }

        let (mut parcels, mut outcomes, mut bytes) = (Vec::new(), Vec::new(), 0);
        for &seal in &due {
            match self.store.database().with(Access::Read, |tx| pack(tx, seal.position)) {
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
        let mut due = undelivered::due(tx, now, now + 2 * LONGEST_RETRY, ROUND)?;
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
        self.store.database().with(Access::Relaxed, |tx| {
            let now = tx.now()?;
            let (mut delivered, mut failed) = (Vec::new(), Vec::new());
            for (Undelivered { position, since }, result) in outcomes {
                match result {
                    Ok(()) => delivered.push(*position),
                    Err(_) => failed
                        .push((*position, now + ((now - since) / 2).clamp(SHORTEST_RETRY, LONGEST_RETRY))),
                }
            }
            undelivered::remove(tx, &delivered)?;
            undelivered::postpone(tx, &failed)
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
                && self.store.database().with(Access::Read, |tx| undelivered::backlog(tx))?.0 == 0 =>
            {
                tracing::info!("delivery has caught up");
                self.reported = None;
            }
            _ => {}
        }
        Ok(())
    }
}

/// `None` for evidence that expired before delivery was configured.
fn pack(tx: &mut Tx, position: Position) -> Result<Option<Parcel>> {
    let entry = ledger::entries(tx, position, 1)?.pop().filter(|(found, _)| *found == position);
    let (_, entry) = entry.ok_or_else(|| Error::damaged("a ledger entry is missing"))?;
    let Some(run) = runs::by_number(tx, entry.run.as_slice())?.pop().filter(|run| run.kept != Kept::Nothing)
    else {
        return Ok(None);
    };
    // A store that was restored from a backup seals a revision number again, but under another receipt.
    let name = format!("{}.{}.{}.json", run.id, entry.revision, entry.receipt_id);
    Ok(Some(Parcel { name, json: bundle::whole(tx, position)?.to_json() }))
}
