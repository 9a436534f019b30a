//! Empties the durable queue into the next hop. A copy leaves the queue only after the next hop has answered.

mod transport;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub(super) use self::transport::RawCodec;
use self::transport::{NotSent, RetryLater, Transport};
use super::{Shared, with_store};
use crate::capture::ScrubbedCopy;
use crate::config::{Exporter, Exporters, Queue};
use crate::error::Result;
use crate::failure_log::FailureLog;
use crate::operations::Store;
use crate::otlp::{Signal, envelope};
use crate::random::Random;
use crate::store::queue::{self, CopyQueue, QueuedCopy};
use crate::store::{Access, Job};

/// Small copies are joined into requests of up to this size.
const MAX_JOINED_BYTES: usize = 1 << 20;
/// About how many bytes one round sends at the same time.
const ROUND_BYTES: u64 = 2 << 20;

/// The wait before a round, in which small copies collect so that they can be joined.
const LINGER: Duration = Duration::from_millis(50);
/// How often an empty queue is checked for copies that other processes have added.
const POLL: Duration = Duration::from_millis(500);
/// How long sending goes on after the server was told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A request that the next hop calls invalid is halved to find the spans at fault, but not below this size.
/// Otherwise a next hop that refuses everything would be sent each span on its own.
const MIN_SPLIT_BYTES: usize = 32 << 10;

pub(super) struct Forwarder {
    transport: Transport,
    settings: Exporter,
    shared: Arc<Shared>,
}

/// Copies of one signal, as one request.
struct JoinedRequest {
    signal: Signal,
    copies: Vec<QueuedCopy>,
    request: Vec<u8>,
}

/// What one round takes from the queue.
#[derive(Default)]
struct Taken {
    requests: Vec<JoinedRequest>,
    /// The size of the copies that were dropped to keep the queue within its limit.
    dropped_bytes: u64,
}

impl Forwarder {
    pub(super) fn new(exporters: &Exporters, shared: Arc<Shared>) -> anyhow::Result<Option<Self>> {
        let (transport, settings) = match (&exporters.otlp_http, &exporters.otlp_grpc) {
            (None, None) => return Ok(None),
            (Some(settings), None) => {
                (Transport::http(settings).context("configuration, exporters.otlp_http")?, settings)
            }
            (None, Some(settings)) => {
                (Transport::grpc(settings).context("configuration, exporters.otlp_grpc")?, settings)
            }
            _ => bail!("configuration, exporters: there can be only one; a Collector after it can fan out"),
        };
        Ok(Some(Self { transport, settings: settings.clone(), shared }))
    }

    pub(super) async fn run(self, stop: CancellationToken) {
        stop.run_until_cancelled(self.forward()).await;
        let _ =
            timeout(SHUTDOWN_GRACE, async { while self.round().await.is_ok_and(|bytes| bytes > 0) {} }).await;
    }

    async fn forward(&self) {
        let retry = self.settings.retry_on_failure;
        let (mut pause, mut failures) = (retry.initial_interval, FailureLog::default());
        loop {
            let result = self.round().await;
            failures.note("forwarding", &result);
            match result {
                Ok(bytes) => {
                    pause = retry.initial_interval;
                    if bytes == 0 {
                        let _ = timeout(POLL, self.shared.queued.notified()).await;
                    }
                    if bytes < MAX_JOINED_BYTES {
                        sleep(LINGER).await;
                    }
                }
                Err(RetryLater { pause: asked, .. }) => {
                    self.shared.metrics.forward_retries.inc_by(1);
                    let [jitter] = Random::default().bytes().unwrap_or([128]);
                    sleep(
                        pause
                            .mul_f64(0.5 + f64::from(jitter) / 256.0)
                            .max(asked.unwrap_or(LINGER))
                            .min(LONGEST_PAUSE),
                    )
                    .await;
                    pause = pause.mul_f64(1.5).min(retry.max_interval);
                }
            }
        }
    }

    /// Sends the oldest copies. Returns their size.
    async fn round(&self) -> Result<usize, RetryLater> {
        let queue = self.settings.sending_queue;
        let Taken { requests, dropped_bytes } =
            with_store(&self.shared.store, move |store| take(store, queue))
                .await
                .map_err(RetryLater::because)?;
        self.shared.metrics.dropped_bytes.inc_by(dropped_bytes);
        let size = requests.iter().map(|joined| joined.request.len()).sum();

        let sends = requests.into_iter().map(async |joined| {
            Ok((self.deliver(joined.signal, joined.request.into()).await?, joined.copies))
        });
        let (mut done, mut refused, mut retry) = (Vec::new(), Vec::new(), None);
        for result in futures_util::future::join_all(sends).await {
            match result {
                Ok((parts, copies)) => {
                    refused.extend(parts);
                    done.extend(copies);
                }
                Err(failure) => retry = Some(failure),
            }
        }
        if !done.is_empty() {
            let finish = move |store: &Store| {
                store.database().with(Access::Relaxed, |tx| {
                    queue::remove(tx, CopyQueue::Outgoing, &done)?;
                    queue::push(tx, CopyQueue::SetAside, &refused.iter().collect::<Vec<_>>())
                })
            };
            with_store(&self.shared.store, finish).await.map_err(RetryLater::because)?;
        }
        retry.map_or(Ok(size), Err)
    }

    /// Sends one request, in halves if need be. Returns the parts of it that the next hop refuses for good.
    async fn deliver(&self, signal: Signal, request: Bytes) -> Result<Vec<ScrubbedCopy>, RetryLater> {
        let metrics = &self.shared.metrics;
        let (mut pending, mut refused) = (vec![request], Vec::new());
        while let Some(request) = pending.pop() {
            let (answer, may_split) = match self.transport.send(signal, request.clone()).await {
                Ok(rejected) => {
                    metrics.forwarded_bytes.inc_by(request.len() as u64);
                    metrics.rejected_downstream.inc_by(rejected);
                    continue;
                }
                Err(NotSent::Retry(failure)) => return Err(failure),
                Err(NotSent::TooLarge(answer)) => (answer, true),
                Err(NotSent::Invalid(answer)) => (answer, request.len() > MIN_SPLIT_BYTES),
                Err(NotSent::Refused(answer)) => (answer, false),
            };
            let halves = may_split.then(|| envelope::split(&request, request.len() / 2).ok()).flatten();
            if let Some(halves) = halves.filter(|halves| halves.len() > 1) {
                pending.extend(halves.into_iter().rev().map(Bytes::from));
                continue;
            }
            // The first refusal is logged, and then one each time that the total has doubled.
            let before = metrics.set_aside_bytes.get();
            metrics.set_aside_bytes.inc_by(request.len() as u64);
            if before.leading_zeros() != metrics.set_aside_bytes.get().leading_zeros() {
                tracing::warn!(
                    "the next hop refuses {} ({answer}); they are set aside, and `spanseal queue --retry` sends them again",
                    signal.name()
                );
            }
            refused.push(ScrubbedCopy { signal, request: request.into() });
        }
        Ok(refused)
    }
}

/// Reads the oldest copies and joins them into requests. With `drop_oldest`, it first deletes what exceeds
/// the size of the queue.
fn take(store: &Store, settings: Queue) -> Result<Taken> {
    if !store.database().lead(Job::Forward)? {
        return Ok(Taken::default());
    }
    let mut dropped = 0;
    for queue in [CopyQueue::SetAside, CopyQueue::Outgoing].into_iter().filter(|_| settings.drop_oldest) {
        loop {
            let excess = store.database().with(Access::Read, |tx| {
                queue::size(tx, &[CopyQueue::SetAside, CopyQueue::Outgoing])
                    .and_then(|size| queue::oldest(tx, queue, size.saturating_sub(settings.max_bytes)))
            })?;
            if excess.is_empty() {
                break;
            }
            dropped += store.database().with(Access::Relaxed, |tx| queue::remove(tx, queue, &excess))?;
        }
    }
    let mut tx = store.database().begin(Access::Read)?;
    let mut groups: Vec<(Signal, usize, Vec<QueuedCopy>)> = Vec::new();
    for copy in queue::oldest(&mut tx, CopyQueue::Outgoing, ROUND_BYTES)? {
        match groups
            .iter_mut()
            .rfind(|(signal, ..)| *signal == copy.signal)
            .filter(|(_, size, _)| size + copy.size <= MAX_JOINED_BYTES)
        {
            Some((_, size, copies)) => {
                *size += copy.size;
                copies.push(copy);
            }
            None => groups.push((copy.signal, copy.size, vec![copy])),
        }
    }
    let join = |(signal, _, copies): (_, _, Vec<_>)| {
        Ok(JoinedRequest { signal, request: queue::joined(&mut tx, CopyQueue::Outgoing, &copies)?, copies })
    };
    let requests = groups.into_iter().map(join).collect::<Result<_>>()?;
    tx.commit()?;
    Ok(Taken { requests, dropped_bytes: dropped })
}
