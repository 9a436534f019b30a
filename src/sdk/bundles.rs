//! Waiting for a run's bundle.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use futures_channel::oneshot;
use opentelemetry::trace::TraceId;

use super::queue::{BundleRequest, Queue};
use crate::error::Error;
use crate::evidence::Bundle;

/// Gets the bundles of this process's runs. Clones share the processor.
#[derive(Clone)]
pub struct Bundles(pub(super) Arc<Queue>);

/// Why there is no bundle. What was recorded is kept, and is sealed later.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WaitError {
    /// Nothing of a run was recorded under this trace id.
    #[error(
        "no agent span or tool span of this trace was recorded; if a sampler dropped them, wrap it in `RecordAll`"
    )]
    NoRun,
    /// The time ran out while spans of the trace had not ended.
    #[error("{spans} spans of the trace have not ended; end them first, or give the run a trace of its own")]
    StillOpen {
        /// How many.
        spans: usize,
    },
    /// The time ran out while the run was being stored or sealed.
    #[error("the run was not sealed in time; the store is slow, or another process keeps it locked")]
    Timeout,
    /// The processor was shut down.
    #[error("the span processor is shut down; `Store::bundle` has the runs that it sealed")]
    ShutDown,
    /// The run cannot be stored or sealed just now.
    #[error(transparent)]
    Failed(Arc<Error>),
}

impl Bundles {
    /// Waits until every span that this process has started in the trace has ended, and seals it at once.
    pub fn wait(&self, trace: TraceId, timeout: Duration) -> Result<Bundle, WaitError> {
        let (reply, answer) = mpsc::channel();
        self.ask(trace, timeout, move |bundle| drop(reply.send(bundle)));
        answer.recv_timeout(timeout).unwrap_or_else(|_| Err(self.0.why_unanswered(trace)))
    }

    /// Like [`wait`](Self::wait), on any executor.
    ///
    /// The timeout is checked by the processor's thread, so it is noticed late while that thread waits for a
    /// locked store.
    pub async fn wait_async(&self, trace: TraceId, timeout: Duration) -> Result<Bundle, WaitError> {
        let (reply, answer) = oneshot::channel();
        self.ask(trace, timeout, move |bundle| drop(reply.send(bundle)));
        answer.await.unwrap_or_else(|_| Err(self.0.why_unanswered(trace)))
    }

    fn ask(
        &self,
        trace: TraceId,
        timeout: Duration,
        reply: impl FnOnce(Result<Bundle, WaitError>) + Send + 'static,
    ) {
        self.0.request_bundle(BundleRequest {
            trace,
            deadline: Instant::now().checked_add(timeout),
            reply: Box::new(reply),
        });
    }
}

impl fmt::Debug for Bundles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundles").finish_non_exhaustive()
    }
}
