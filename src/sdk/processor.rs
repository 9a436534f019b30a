//! What the SDK calls, on the application's threads.

use std::fmt;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use opentelemetry::Context;
use opentelemetry::trace::Span as _;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{Span, SpanData, SpanProcessor};

use super::Bundles;
use super::forward::Forwarder;
use super::queue::{Load, Queue};
use super::worker::Worker;
use crate::config::{Config, ConfigError, Role};
use crate::error::Result;

/// Records and seals the runs of this process, and hands scrubbed spans to the processor that it wraps.
///
/// Register only this one: the SDK gives every registered processor its own copy of a span, content included.
pub struct SealingProcessor {
    queue: Arc<Queue>,
    forwarder: Option<Forwarder>,
    flush_timeout: Duration,
}

/// Sets up a [`SealingProcessor`].
#[derive(Debug)]
#[must_use]
pub struct Builder {
    config: Config,
    next: Option<Box<dyn SpanProcessor>>,
    limit: Load,
    flush_timeout: Duration,
}

impl SealingProcessor {
    /// A processor that only records and seals. It makes the store and its keys if there are none.
    pub fn new(config: Config) -> Result<Self> {
        Self::builder(config).build()
    }

    /// Sets up a processor that wraps another one, or that has other limits.
    pub fn builder(config: Config) -> Builder {
        let limit = Load { spans: 32_768, bytes: 32 << 20 };
        Builder { config, next: None, limit, flush_timeout: Duration::from_secs(30) }
    }

    /// A handle for waiting for bundles, to keep when the provider takes the processor.
    pub fn bundles(&self) -> Bundles {
        Bundles(self.queue.clone())
    }
}

impl Builder {
    /// Hands `next` the scrubbed resource, and a scrubbed copy of each sampled span once that is stored.
    ///
    /// Its `on_start` is never called, since a starting span has its content.
    pub fn wrapping(self, next: impl SpanProcessor + 'static) -> Self {
        Self { next: Some(Box::new(next)), ..self }
    }

    /// How much may wait to be stored before `on_end` waits. The default is 32,768 spans and 32 MiB.
    pub fn queue_limit(self, spans: usize, bytes: usize) -> Self {
        Self { limit: Load { spans, bytes }, ..self }
    }

    /// How long `force_flush` waits. The default is 30 seconds.
    pub fn flush_timeout(self, flush_timeout: Duration) -> Self {
        Self { flush_timeout, ..self }
    }

    /// Opens the store, making it and its keys if there are none, and starts the processor's threads.
    pub fn build(self) -> Result<SealingProcessor> {
        if self.config.role != Role::All {
            return Err(ConfigError::at("role", "the span processor seals, so leave the role out").into());
        }
        let queue = Arc::new(Queue::new(self.limit));
        let forwarder = self.next.map(Forwarder::start).transpose()?;
        Worker::start(self.config, queue.clone(), forwarder.clone())?;
        Ok(SealingProcessor { queue, forwarder, flush_timeout: self.flush_timeout })
    }
}

impl SpanProcessor for SealingProcessor {
    fn on_start(&self, span: &mut Span, _: &Context) {
        self.queue.opened(span.span_context().trace_id());
    }

    fn on_end(&self, span: SpanData) {
        self.queue.push(span);
    }

    /// Success means that every span which has ended is durable, and that the wrapped processor was flushed.
    fn force_flush(&self) -> OTelSdkResult {
        let start = Instant::now();
        let (reply, answer) = mpsc::channel();
        self.queue.flush(reply)?;
        let stored = answer.recv_timeout(self.flush_timeout).map_err(|_| self.queue.timeout_error())?;
        let left = self.flush_timeout.saturating_sub(start.elapsed());
        let stored = stored.map_err(OTelSdkError::InternalFailure);
        stored.and_then(|()| self.forwarder.as_ref().map_or(Ok(()), |forwarder| forwarder.flush(left)))
    }

    /// Stores what is queued and seals this process's open runs. After a timeout, that work goes on.
    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        let start = Instant::now();
        self.queue.close();
        let sealed = self.queue.outcome(timeout)?.map_err(OTelSdkError::InternalFailure);
        let left = timeout.saturating_sub(start.elapsed());
        sealed.and(self.forwarder.as_ref().map_or(Ok(()), |forwarder| forwarder.shut_down(left)))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.queue.set_resource(resource);
    }
}

impl Drop for SealingProcessor {
    fn drop(&mut self) {
        self.queue.close();
    }
}

/// Queued spans have content, so they are not shown.
impl fmt::Debug for SealingProcessor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SealingProcessor").field("wraps", &self.forwarder.is_some()).finish_non_exhaustive()
    }
}
