//! The thread that stores and seals.

use std::collections::VecDeque;
use std::io::Write as _;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use opentelemetry_sdk::Resource;

use super::forward::Forwarder;
use super::queue::{self, BundleRequest, Chunk, Queue, Report};
use super::{WaitError, encode, sampler};
use crate::config::Config;
use crate::error::{Error, Result, RunError};
use crate::evidence::RunId;
use crate::failure_log::FailureLog;
use crate::operations::Store;
use crate::otlp::Signal;
use crate::otlp::item::Refusal;
use crate::recorder::Recorder;
use crate::sealer::Sealer;
use crate::store::{Access, Job, Millis, runs};

const RETRY: Duration = Duration::from_millis(500);
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);

/// At its start, the worker takes over at most this many open runs from a process that died, and seals them
/// at shutdown. Any others are sealed when their timers run out.
const MAX_LEFT_OVER: usize = 10_000;

/// Sealed runs are not pruned from the worker's set until it holds this many.
const MIN_RUNS_TO_PRUNE: usize = 1024;

pub(super) struct Worker {
    queue: Arc<Queue>,
    forwarder: Option<Forwarder>,
    store: Store,
    recorder: Recorder,
    sealer: Sealer,
    resource: Resource,
    /// What was taken from the queue and is not stored yet.
    backlog: VecDeque<Chunk>,
    /// The runs that this process has added to. Only these are sealed at shutdown, since other processes on
    /// the same store may still be adding to theirs.
    runs: HashSet<RunId>,
    /// When `runs` has grown to this size, those that are sealed are removed from it.
    prune_at: usize,
    /// How many spans were refused since the last flush, and why the first was.
    refused: Option<(u64, Refusal)>,
    next_seal_check: Instant,
    next_maintenance: Instant,
    storing: FailureLog,
    sealing: FailureLog,
    maintenance: FailureLog,
    has_reported_blocking: bool,
}

impl Worker {
    /// The store is opened and closed on the new thread, where blocking is allowed even under Tokio.
    pub(super) fn start(config: Config, queue: Arc<Queue>, forwarder: Option<Forwarder>) -> Result<()> {
        let (failure, opened) = mpsc::channel();
        queue::spawn("spanseal-store", move || {
            let work = || match Self::open(config, queue.clone(), forwarder) {
                Ok(worker) => {
                    drop(failure);
                    worker.run()
                }
                Err(error) => failure.send(error).map_err(|error| error.to_string()),
            };
            // Without its worker the queue would fill, and the application would wait for ever.
            let outcome = catch_unwind(AssertUnwindSafe(work));
            queue.end(
                outcome.unwrap_or_else(|_| Err("spanseal's thread panicked, and records no more".into())),
            );
        })?;
        opened.recv().map_or(Ok(()), Err)
    }

    fn open(config: Config, queue: Arc<Queue>, forwarder: Option<Forwarder>) -> Result<Self> {
        let store = Store::open_or_create(config)?;
        let (recorder, sealer) = (Recorder::new(&store)?, Sealer::new(&store)?);
        // If this process gets the sealing job, no other sealer is alive, so any open runs were left by a
        // crash. It takes them over, because a short-lived program would exit before their timers run out.
        let left_over = match store.database().lead(Job::Seal)? {
            true => store.database().with(Access::Read, |tx| runs::due(tx, Millis::MAX, MAX_LEFT_OVER))?,
            false => Vec::new(),
        };
        Ok(Self {
            queue,
            forwarder,
            store,
            recorder,
            sealer,
            resource: Resource::builder_empty().build(),
            backlog: VecDeque::new(),
            runs: left_over.into_iter().filter(|run| run.failures == 0).map(|run| run.id).collect(),
            prune_at: MIN_RUNS_TO_PRUNE,
            refused: None,
            next_seal_check: Instant::now(),
            next_maintenance: Instant::now(),
            storing: FailureLog::default(),
            sealing: FailureLog::default(),
            maintenance: FailureLog::default(),
            has_reported_blocking: false,
        })
    }

    fn run(mut self) -> Report {
        let mut sampler_warning = sampler::environment_warning();
        let mut pause = Duration::ZERO;
        loop {
            let work = self.queue.next_work(pause);
            // The warning waits for the first span, because applications often set up their log after the
            // tracer provider.
            if let Some(warning) = sampler_warning.take_if(|_| !work.chunks.is_empty() || work.is_last) {
                tracing::warn!("{warning}");
            }
            self.resource = work.resource.unwrap_or(self.resource);
            self.backlog.extend(work.chunks);
            let stored = self.store_backlog().map_err(Arc::new);
            self.report_store_result(&stored);
            self.answer_flushes(work.flushes, &stored);
            self.answer_bundle_requests(work.bundle_requests, &stored);
            pause = match stored {
                Err(_) => RETRY,
                Ok(()) if work.is_last => match self.seal_all() {
                    Err(Error::Store(error)) => {
                        self.queue.set_store_failure(Some(format!("open runs cannot be sealed: {error}")));
                        RETRY
                    }
                    sealed => return sealed.map_err(|error| error.to_string()).and(self.refusals()),
                },
                Ok(()) => self.do_timed_work(),
            };
        }
    }

    /// A chunk stays in the backlog until its commit has succeeded. Trying it again is safe, because the
    /// store drops a span that it already has.
    fn store_backlog(&mut self) -> Result<()> {
        while let Some(chunk) = self.backlog.front() {
            let request = encode::request(&self.resource, &chunk.spans);
            let mut batches =
                [self.recorder.capture(Signal::Traces, &request, None, self.forwarder.is_some())?];
            self.runs.extend(self.recorder.commit(&mut batches, None)?.runs);
            let [batch] = batches;
            self.queue.release(chunk);
            self.backlog.pop_front();
            if let Some(refusal) = batch.refusal {
                if self.refused.is_none() {
                    tracing::warn!("a span was refused: {refusal}");
                }
                self.refused.get_or_insert((0, refusal)).0 += batch.refused;
            }
            if let Some(forwarder) = &self.forwarder {
                batch.copies.into_iter().for_each(|copy| forwarder.send(copy.request));
            }
        }
        Ok(())
    }

    /// Logs a failure to store, and passes it on to the queue and the sealer.
    fn report_store_result(&mut self, stored: &Result<(), Arc<Error>>) {
        self.storing.note("storing spans", stored);
        let blocks_application = self.queue.set_store_failure(stored.as_ref().err().map(ToString::to_string));
        let Err(error) = stored else {
            self.has_reported_blocking = false;
            return;
        };
        self.sealer.interrupted();
        // The application is blocked until the store works again. It may have no logger, so the reason also
        // goes to standard error, once.
        if blocks_application && !std::mem::replace(&mut self.has_reported_blocking, true) {
            let _ =
                writeln!(std::io::stderr(), "spanseal: ending a span waits until it can be stored: {error}");
        }
    }

    fn answer_flushes(&mut self, flushes: Vec<mpsc::Sender<Report>>, stored: &Result<(), Arc<Error>>) {
        if flushes.is_empty() {
            return;
        }
        let report = match stored {
            Ok(()) => self.refusals(),
            Err(error) => Err(format!("spanseal keeps the spans in memory, and tries again: {error}")),
        };
        for flush in flushes {
            // Its sender may have stopped waiting.
            let _ = flush.send(report.clone());
        }
    }

    /// Seals the requested runs and replies with their bundles. All their spans have ended and are stored, so
    /// there is no need to wait for the grace period.
    fn answer_bundle_requests(&mut self, requests: Vec<BundleRequest>, stored: &Result<(), Arc<Error>>) {
        let runs: Vec<_> = requests.iter().map(|request| RunId(request.trace.to_bytes())).collect();
        // The runs are sealed together, with one sync. If that fails, each is tried alone and gets its own
        // error.
        let are_sealed = stored.is_ok() && self.sealer.seal(&runs).is_ok();
        for (request, run) in requests.into_iter().zip(runs) {
            let bundle = stored.clone().map_err(WaitError::Failed).and_then(|()| {
                let sealed = if are_sealed { Ok(()) } else { self.sealer.seal(&[run]) };
                sealed.and_then(|()| self.store.bundle(&run.to_string())).map_err(|error| match error {
                    Error::Run(RunError::NotFound(_)) => WaitError::NoRun,
                    error => WaitError::Failed(Arc::new(error)),
                })
            });
            (request.reply)(bundle);
        }
    }

    /// Seals the runs that are due, and does the maintenance when that is due. Returns how long the worker
    /// can sleep.
    fn do_timed_work(&mut self) -> Duration {
        let now = Instant::now();
        if now >= self.next_seal_check {
            let more = self.sealer.seal_due().and_then(|more| self.prune().map(|()| more));
            self.sealing.note("sealing", &more);
            if !matches!(more, Ok(true)) {
                self.next_seal_check = now + self.store.config().seal.look_interval();
            }
        }
        if now >= self.next_maintenance {
            self.next_maintenance = now + MAINTENANCE_INTERVAL;
            self.maintain();
        }
        self.next_seal_check.saturating_duration_since(Instant::now())
    }

    fn prune(&mut self) -> Result<()> {
        if self.runs.len() >= self.prune_at {
            let mut runs: Vec<_> = self.runs.iter().copied().collect();
            runs.sort_unstable();
            self.runs = self.sealer.open_runs(&runs)?.into_iter().map(|run| run.id).collect();
            self.prune_at = MIN_RUNS_TO_PRUNE.max(2 * self.runs.len());
        }
        Ok(())
    }

    /// Saves the counts of withheld values, and applies retention.
    fn maintain(&mut self) {
        let maintained =
            self.recorder.save_counts().and_then(|()| match self.store.database().lead(Job::Seal)? {
                true => self.store.apply_retention().map(drop),
                false => Ok(()),
            });
        self.maintenance.note("retention and counting withheld keys", &maintained);
    }

    fn seal_all(&mut self) -> Result<()> {
        self.sealer.seal(&Vec::from_iter(self.runs.iter().copied()))?;
        self.maintain();
        Ok(())
    }

    fn refusals(&mut self) -> Report {
        match self.refused.take() {
            Some((count, refusal)) => {
                Err(format!("spanseal refused {count} spans, the first because {refusal}"))
            }
            None => Ok(()),
        }
    }
}
