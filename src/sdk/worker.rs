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
const TIDY_INTERVAL: Duration = Duration::from_secs(60);

/// The most open runs that are taken over from a process that died. Timers seal the others.
const MAX_LEFT_OVER: usize = 10_000;

/// Fewer runs than this are not worth looking through for sealed ones.
const FEW_RUNS: usize = 1024;

pub(super) struct Worker {
    queue: Arc<Queue>,
    forwarder: Option<Forwarder>,
    store: Store,
    recorder: Recorder,
    sealer: Sealer,
    resource: Resource,
    /// What was taken from the queue and is not stored yet.
    backlog: VecDeque<Chunk>,
    /// The runs to seal at shutdown, which leaves alone those of other processes on the same store.
    runs: HashSet<RunId>,
    /// At this many runs, the sealed ones are forgotten.
    prune_at: usize,
    /// How many spans were refused since the last flush, and why the first was.
    refused: Option<(u64, Refusal)>,
    next_look: Instant,
    next_tidy: Instant,
    storing: FailureLog,
    sealing: FailureLog,
    tidying: FailureLog,
    has_told_of_wait: bool,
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
        // With no other sealer alive, open runs were left by a crash. A short-lived program would never
        // see their timers run out.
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
            prune_at: FEW_RUNS,
            refused: None,
            next_look: Instant::now(),
            next_tidy: Instant::now(),
            storing: FailureLog::default(),
            sealing: FailureLog::default(),
            tidying: FailureLog::default(),
            has_told_of_wait: false,
        })
    }

    fn run(mut self) -> Report {
        let mut sampler_warning = sampler::environment_warning();
        let mut pause = Duration::ZERO;
        loop {
            let turn = self.queue.turn(pause);
            // Not at the start, since the application's log is often set up after the provider.
            if let Some(warning) = sampler_warning.take_if(|_| !turn.chunks.is_empty() || turn.is_last) {
                tracing::warn!("{warning}");
            }
            self.resource = turn.resource.unwrap_or(self.resource);
            self.backlog.extend(turn.chunks);
            let stored = self.store_backlog().map_err(Arc::new);
            self.tell(&stored);
            self.answer(turn.flushes, &stored);
            self.grant(turn.wishes, &stored);
            pause = match stored {
                Err(_) => RETRY,
                Ok(()) if turn.is_last => match self.seal_all() {
                    Err(Error::Store(error)) => {
                        self.queue.set_trouble(Some(format!("open runs cannot be sealed: {error}")));
                        RETRY
                    }
                    sealed => return sealed.map_err(|error| error.to_string()).and(self.refusals()),
                },
                Ok(()) => self.keep_time(),
            };
        }
    }

    /// A chunk stays until its commit has succeeded. The store knows a span that it gets twice.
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

    fn tell(&mut self, stored: &Result<(), Arc<Error>>) {
        self.storing.note("storing spans", stored);
        let holds_up = self.queue.set_trouble(stored.as_ref().err().map(ToString::to_string));
        let Err(error) = stored else {
            self.has_told_of_wait = false;
            return;
        };
        self.sealer.interrupted();
        // An application that stands still must learn why, even if it shows no log.
        if holds_up && !std::mem::replace(&mut self.has_told_of_wait, true) {
            let _ =
                writeln!(std::io::stderr(), "spanseal: ending a span waits until it can be stored: {error}");
        }
    }

    fn answer(&mut self, flushes: Vec<mpsc::Sender<Report>>, stored: &Result<(), Arc<Error>>) {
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

    /// No span of these runs is open or queued, so there is nothing for a grace period to wait for.
    fn grant(&mut self, wishes: Vec<BundleRequest>, stored: &Result<(), Arc<Error>>) {
        let runs: Vec<_> = wishes.iter().map(|wish| RunId(wish.trace.to_bytes())).collect();
        // They share one sync. If that fails, each run is tried alone and gets its own error.
        let are_sealed = stored.is_ok() && self.sealer.seal(&runs).is_ok();
        for (wish, run) in wishes.into_iter().zip(runs) {
            let bundle = stored.clone().map_err(WaitError::Failed).and_then(|()| {
                let sealed = if are_sealed { Ok(()) } else { self.sealer.seal(&[run]) };
                sealed.and_then(|()| self.store.bundle(&run.to_string())).map_err(|error| match error {
                    Error::Run(RunError::NotFound(_)) => WaitError::NoRun,
                    error => WaitError::Failed(Arc::new(error)),
                })
            });
            (wish.reply)(bundle);
        }
    }

    /// Does the work that runs by the clock. Returns how long until there is more.
    fn keep_time(&mut self) -> Duration {
        let now = Instant::now();
        if now >= self.next_look {
            let more = self.sealer.seal_due().and_then(|more| self.prune().map(|()| more));
            self.sealing.note("sealing", &more);
            if !matches!(more, Ok(true)) {
                self.next_look = now + self.store.config().seal.look_interval();
            }
        }
        if now >= self.next_tidy {
            self.next_tidy = now + TIDY_INTERVAL;
            self.tidy();
        }
        self.next_look.saturating_duration_since(Instant::now())
    }

    fn prune(&mut self) -> Result<()> {
        if self.runs.len() >= self.prune_at {
            let mut runs: Vec<_> = self.runs.iter().copied().collect();
            runs.sort_unstable();
            self.runs = self.sealer.open_runs(&runs)?.into_iter().map(|run| run.id).collect();
            self.prune_at = FEW_RUNS.max(2 * self.runs.len());
        }
        Ok(())
    }

    fn tidy(&mut self) {
        let tidied =
            self.recorder.save_counts().and_then(|()| match self.store.database().lead(Job::Seal)? {
                true => self.store.apply_retention().map(drop),
                false => Ok(()),
            });
        self.tidying.note("retention and counting withheld keys", &tidied);
    }

    fn seal_all(&mut self) -> Result<()> {
        self.sealer.seal(&Vec::from_iter(self.runs.iter().copied()))?;
        self.tidy();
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
