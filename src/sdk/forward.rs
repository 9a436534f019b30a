//! The thread that owns the wrapped processor, so that evidence never waits for the next hop.
//!
//! It is given nothing but scrubbed requests.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::SpanProcessor;
use prost::Message as _;

use super::{decode, queue};
use crate::error::Result;
use crate::failure_log::FailureLog;
use crate::otlp::{envelope, proto};

/// The most bytes of copies that wait for the wrapped processor.
const MAX_WAITING: usize = 32 << 20;

/// A batch processor drops what overflows its queue, so it is flushed after each batch of the default size.
const FLUSH_EVERY: usize = 512;

#[derive(Clone)]
pub(super) struct Forwarder {
    messages: mpsc::Sender<Message>,
    counts: Arc<Counts>,
}

#[derive(Default)]
struct Counts {
    waiting_bytes: AtomicUsize,
    /// Since the last report.
    dropped_spans: AtomicUsize,
}

enum Message {
    /// A scrubbed request, in protobuf.
    Export(Vec<u8>),
    Flush(mpsc::Sender<OTelSdkResult>),
    ShutDown(Duration, mpsc::Sender<OTelSdkResult>),
}

/// The wrapped processor, with the state of the thread that calls it.
struct WrappedProcessor {
    processor: Box<dyn SpanProcessor>,
    counts: Arc<Counts>,
    resource: Option<proto::Resource>,
    unflushed: usize,
    failures: FailureLog,
}

impl Forwarder {
    pub(super) fn start(processor: Box<dyn SpanProcessor>) -> Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let counts = Arc::<Counts>::default();
        let wrapped = WrappedProcessor {
            processor,
            counts: counts.clone(),
            resource: None,
            unflushed: 0,
            failures: FailureLog::default(),
        };
        queue::spawn("spanseal-next", move || wrapped.run(&inbox))?;
        Ok(Self { messages, counts })
    }

    /// Never waits. A copy that finds no room is dropped, and the next flush says so.
    pub(super) fn send(&self, copy: Vec<u8>) {
        if self.counts.waiting_bytes.load(Relaxed) < MAX_WAITING {
            self.counts.waiting_bytes.fetch_add(copy.len(), Relaxed);
            // If the wrapped processor has panicked, flushes report that.
            let _ = self.messages.send(Message::Export(copy));
        } else if self.counts.dropped_spans.fetch_add(envelope::items(&copy).count(), Relaxed) == 0 {
            tracing::warn!(
                "the wrapped processor is too far behind; its copies are dropped, not the evidence"
            );
        }
    }

    pub(super) fn flush(&self, timeout: Duration) -> OTelSdkResult {
        self.ask(timeout, Message::Flush)
    }

    pub(super) fn shut_down(&self, timeout: Duration) -> OTelSdkResult {
        self.ask(timeout, |reply| Message::ShutDown(timeout, reply))
    }

    fn ask(
        &self,
        timeout: Duration,
        message: impl FnOnce(mpsc::Sender<OTelSdkResult>) -> Message,
    ) -> OTelSdkResult {
        let (reply, answer) = mpsc::channel();
        let _ = self.messages.send(message(reply));
        let problem = match (answer.recv_timeout(timeout), self.counts.dropped_spans.swap(0, Relaxed)) {
            (_, dropped @ 1..) => format!("fell behind and missed {dropped} spans"),
            (Ok(Ok(())), _) => return Ok(()),
            (Ok(Err(error)), _) => format!("failed: {error}"),
            (Err(mpsc::RecvTimeoutError::Timeout), _) => "did not finish in time".into(),
            (Err(mpsc::RecvTimeoutError::Disconnected), _) => "has stopped".into(),
        };
        Err(OTelSdkError::InternalFailure(format!(
            "the evidence is stored, but the wrapped processor {problem}"
        )))
    }
}

impl WrappedProcessor {
    fn run(mut self, inbox: &mpsc::Receiver<Message>) {
        for message in inbox {
            match message {
                Message::Export(copy) => self.hand_over(&copy),
                Message::Flush(reply) => drop(reply.send(self.flush())),
                Message::ShutDown(timeout, reply) => {
                    return drop(reply.send(self.processor.shutdown_with_timeout(timeout)));
                }
            }
        }
        // The sealing processor was dropped without a shutdown, so there is no caller to report a failure to.
        let _ = self.processor.shutdown();
    }

    fn hand_over(&mut self, copy: &[u8]) {
        self.counts.waiting_bytes.fetch_sub(copy.len(), Relaxed);
        let Ok(request) = proto::TracesRequest::decode(copy) else {
            self.counts.dropped_spans.fetch_add(envelope::items(copy).count(), Relaxed);
            return;
        };
        for proto::ResourceSpans { resource, scope_spans, schema_url } in request.resource_spans {
            if resource != self.resource {
                self.resource.clone_from(&resource);
                self.processor.set_resource(&decode::resource(resource.unwrap_or_default(), schema_url));
            }
            // Spans that are recorded but not sampled are left out here, because the batch processor would
            // export them.
            for span in
                scope_spans.into_iter().flat_map(decode::spans).filter(|span| span.span_context.is_sampled())
            {
                self.processor.on_end(span);
                self.unflushed += 1;
                if self.unflushed == FLUSH_EVERY {
                    let flushed = self.flush();
                    self.failures.note("exporting", &flushed);
                }
            }
        }
    }

    fn flush(&mut self) -> OTelSdkResult {
        self.unflushed = 0;
        self.processor.force_flush()
    }
}
