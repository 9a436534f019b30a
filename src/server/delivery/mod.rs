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

/// The most new ledger entries that one round adds to the list of undelivered bundles.
const ROUND_NEW_ENTRIES: usize = 4096;
/// One round delivers at most this many bundles, and about this many bytes.
const ROUND_BUNDLES: usize = 128;
const ROUND_BYTES: usize = 8 << 20;
/// The most uploads at the same time.
const PARALLEL_UPLOADS: usize = 32;

const PAUSE: Duration = Duration::from_millis(500);
/// How long uploads go on after the server was told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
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

/// A bundle, with the name that it gets at the destination.
struct BundleFile {
    name: String,
    json: String,
}

/// How one attempt to deliver a bundle ended.
struct Outcome {
    seal: Undelivered,
    result: anyhow::Result<()>,
}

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
        let unlisted =
            self.store.database().with(Access::Read, |tx| undelivered::unlisted(tx, ROUND_NEW_ENTRIES))?;
        if !unlisted.is_empty() {
            self.store.database().with(Access::Relaxed, |tx| undelivered::list(tx, &unlisted))?;
        }
        let due = self.store.database().with(Access::Read, |tx| self.due(tx))?;
        if due.is_empty() {
            return Ok(false);
        }

        let (mut files, mut outcomes, mut bytes) = (Vec::new(), Vec::new(), 0);
        for &seal in &due {
            match self.store.database().with(Access::Read, |tx| bundle_file(tx, seal.position)) {
                Ok(Some(file)) => {
                    bytes += file.json.len();
                    files.push((seal, file));
                }
                Ok(None) => outcomes.push(Outcome { seal, result: Ok(()) }),
                Err(error) => outcomes.push(Outcome { seal, result: Err(error.into()) }),
            }
            if bytes >= ROUND_BYTES {
                break;
            }
        }
        outcomes.extend(runtime.block_on(self.send(files, stop)));
        self.record_outcomes(&outcomes)?;
        let more = due.len() >= ROUND_BUNDLES || bytes >= ROUND_BYTES;
        Ok(more && outcomes.iter().any(|outcome| outcome.result.is_ok()))
    }

    /// The bundles to deliver now. Each is held back until every witness and timestamp authority has vouched
    /// for it, but only for a limited time, so that their outage does not stop delivery.
    fn due(&self, tx: &mut Tx) -> Result<Vec<Undelivered>> {
        let (config, now) = (self.store.config(), tx.now()?);
        let mut due = undelivered::due(tx, now, now + 2 * LONGEST_RETRY, ROUND_BUNDLES)?;
        if config.ledger.is_vouched_for() && !due.is_empty() {
            let vouched = vouching::slowest(tx, config)?;
            let longest_wait = millis(config.ledger.interval + config.ledger.wait);
            due.retain(|seal| {
                vouched > Some(seal.position) || !(0..longest_wait).contains(&(now - seal.since))
            });
        }
        Ok(due)
    }

    async fn send(&self, files: Vec<(Undelivered, BundleFile)>, stop: &CancellationToken) -> Vec<Outcome> {
        let send = async |(seal, BundleFile { name, json })| {
            let result = self.destination.put(&name, json).await;
            Outcome { seal, result: result.map_err(|error| anyhow!("{name}: {error}")) }
        };
        // An upload that is cut off by a shutdown has no outcome, so its bundle stays due.
        let out_of_time = async {
            stop.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        futures_util::stream::iter(files)
            .map(send)
            .buffer_unordered(PARALLEL_UPLOADS)
            .take_until(out_of_time)
            .collect()
            .await
    }

    /// Takes delivered bundles off the list, and postpones those that failed. The commit is not synced, so
    /// after a power cut some bundles may be delivered again.
    fn record_outcomes(&mut self, outcomes: &[Outcome]) -> Result<()> {
        self.store.database().with(Access::Relaxed, |tx| {
            let now = tx.now()?;
            let (mut delivered, mut failed) = (Vec::new(), Vec::new());
            for Outcome { seal: Undelivered { position, since }, result } in outcomes {
                match result {
                    Ok(()) => delivered.push(*position),
                    Err(_) => failed
                        .push((*position, now + ((now - since) / 2).clamp(SHORTEST_RETRY, LONGEST_RETRY))),
                }
            }
            undelivered::remove(tx, &delivered)?;
            undelivered::postpone(tx, &failed)
        })?;

        let first_failure = outcomes
            .iter()
            .find_map(|Outcome { seal, result }| Some((seal.position.index(), result.as_ref().err()?)));
        match first_failure {
            Some((entry, error)) if self.reported.is_none_or(|then| then.elapsed() > REPORT_INTERVAL) => {
                tracing::error!(
                    "the bundle of ledger entry {entry} is not delivered, and is tried again: {error}"
                );
                self.reported = Some(Instant::now());
            }
            None if self.reported.is_some()
                && self.store.database().with(Access::Read, undelivered::backlog)?.bundles == 0 =>
            {
                tracing::info!("delivery has caught up");
                self.reported = None;
            }
            _ => {}
        }
        Ok(())
    }
}

/// The bundle of the ledger entry at `position`. `None` if retention deleted it before delivery was
/// configured.
fn bundle_file(tx: &mut Tx, position: Position) -> Result<Option<BundleFile>> {
    let entry = ledger::entries(tx, position, 1)?.pop().filter(|(found, _)| *found == position);
    let (_, entry) = entry.ok_or_else(|| Error::damaged("a ledger entry is missing"))?;
    let Some(run) = runs::by_number(tx, entry.run.as_slice())?.pop().filter(|run| run.kept != Kept::Nothing)
    else {
        return Ok(None);
    };
    // The name includes the receipt's id, because a store that was restored from a backup can seal the same
    // revision number again, and must not overwrite the earlier file.
    let name = format!("{}.{}.{}.json", run.id, entry.revision, entry.receipt_id);
    Ok(Some(BundleFile { name, json: bundle::whole(tx, position)?.to_json() }))
}
