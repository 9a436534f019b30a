//! The state that the application's threads share with the worker. No code logs or does I/O while it holds
//! the lock, because either could end a span, which takes the lock again.

use std::cell::Cell;
use std::collections::hash_map::Entry;
use std::mem::take;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use opentelemetry::trace::{SpanContext, TraceId};
use opentelemetry::{Array, Context, KeyValue, Value};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::SpanData;
use parking_lot::{Condvar, Mutex};

use super::WaitError;
use crate::error::{Error, Result};
use crate::evidence::Bundle;

/// About how many spans and bytes the worker stores in one transaction.
const CHUNK: Load = Load { spans: 2048, bytes: 4 << 20 };

thread_local! {
    static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Queue {
    limit: Load,
    state: Mutex<State>,
    /// Wakes the worker.
    work: Condvar,
    /// Wakes those who wait for room, or for the worker's end.
    progress: Condvar,
}

/// An amount of spans, by their number and by the memory that they take.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) spans: usize,
    pub(super) bytes: usize,
}

/// Spans that are stored in one transaction.
#[derive(Default)]
pub(super) struct Chunk {
    pub(super) spans: Vec<SpanData>,
    bytes: usize,
}

/// Success, or what to tell the application.
pub(super) type Report = Result<(), String>;

/// A request for the bundle of a run. It is answered once all spans of the trace have ended.
pub(super) struct BundleRequest {
    pub(super) trace: TraceId,
    pub(super) deadline: Option<Instant>,
    pub(super) reply: Box<dyn FnOnce(Result<Bundle, WaitError>) + Send>,
}

/// What the worker is to do next. Once `chunks` are stored, the flushes and bundle requests can be answered:
/// none of them depends on a span that is still in the queue.
pub(super) struct Work {
    pub(super) resource: Option<Resource>,
    pub(super) chunks: Vec<Chunk>,
    pub(super) flushes: Vec<mpsc::Sender<Report>>,
    pub(super) bundle_requests: Vec<BundleRequest>,
    /// No more spans will come.
    pub(super) is_last: bool,
}

#[derive(Default)]
struct State {
    resource: Option<Resource>,
    chunks: Vec<Chunk>,
    /// The spans that are not stored yet, including those that the worker has already taken.
    held: Load,
    /// How many spans of each trace have started and are not queued yet.
    open: HashMap<TraceId, usize>,
    flushes: Vec<mpsc::Sender<Report>>,
    bundle_requests: Vec<BundleRequest>,
    /// How many threads wait for room.
    waiting: usize,
    /// Whether the worker should start at once, without waiting for the end of its pause.
    is_urgent: bool,
    /// Why the store cannot be written, for as long as that lasts.
    store_failure: Option<String>,
    is_closed: bool,
    has_ended: bool,
    /// How the worker ended, until a shutdown has reported it.
    outcome: Option<Report>,
}

/// Starts a thread of the processor's own.
pub(super) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
        IS_OWN_THREAD.set(true);
        let _suppressed = Context::enter_telemetry_suppressed_scope();
        work();
    });
    thread.map(drop).map_err(Error::Thread)
}

/// The application's side.
impl Queue {
    pub(super) fn new(limit: Load) -> Self {
        Self { limit, state: Mutex::default(), work: Condvar::new(), progress: Condvar::new() }
    }

    pub(super) fn set_resource(&self, resource: &Resource) {
        self.state.lock().resource = Some(resource.clone());
    }

    pub(super) fn opened(&self, trace: TraceId) {
        *self.state.lock().open.entry(trace).or_default() += 1;
    }

    /// Waits for room. A span that is larger than the limit gets in when nothing else is held.
    pub(super) fn push(&self, mut span: SpanData) {
        let bytes = size(&span);
        // A span that ends on one of the processor's own threads must not wait for room, since that thread
        // may be the one to make it. Nor is it exported: each export could make another span, without end.
        let is_own = IS_OWN_THREAD.get();
        if is_own {
            span.span_context = unsampled(&span.span_context);
        }
        let mut state = self.state.lock();
        let was_closed = state.is_closed;
        while !is_own && !state.is_closed && !state.held.has_room(bytes, self.limit) {
            state.waiting += 1;
            // While the store fails, waking the worker would only make it retry without a pause.
            if state.store_failure.is_none() {
                self.wake(&mut state);
            }
            self.progress.wait(&mut state);
            state.waiting -= 1;
        }
        let is_awaited = state.close_span(span.span_context.trace_id()) && !state.bundle_requests.is_empty();
        if was_closed || state.has_ended {
            return;
        }
        if state.add(span, bytes) || is_awaited || state.is_closed {
            self.wake(&mut state);
        }
    }

    pub(super) fn flush(&self, reply: mpsc::Sender<Report>) -> OTelSdkResult {
        let mut state = self.state.lock();
        if state.is_closed {
            let failure = state.outcome.clone().and_then(Result::err);
            return Err(failure.map_or(OTelSdkError::AlreadyShutdown, OTelSdkError::InternalFailure));
        }
        state.flushes.push(reply);
        self.wake(&mut state);
        Ok(())
    }

    /// A request that cannot be answered is dropped, and [`Self::why_unanswered`] then gives the reason.
    pub(super) fn request_bundle(&self, request: BundleRequest) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.bundle_requests.push(request);
            self.wake(&mut state);
        }
    }

    pub(super) fn why_unanswered(&self, trace: TraceId) -> WaitError {
        let state = self.state.lock();
        match state.open.get(&trace) {
            _ if state.is_closed => WaitError::ShutDown,
            Some(&spans) => WaitError::StillOpen { spans },
            None => WaitError::Timeout,
        }
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.wake(&mut state);
        self.progress.notify_all();
    }

    /// Waits for the worker's end, which is reported once.
    pub(super) fn outcome(&self, timeout: Duration) -> Result<Report, OTelSdkError> {
        let mut state = self.state.lock();
        self.progress.wait_while_for(&mut state, |state| !state.has_ended, timeout);
        match state.has_ended {
            true => state.outcome.take().ok_or(OTelSdkError::AlreadyShutdown),
            false => Err(state.timeout_error()),
        }
    }

    /// What to say when the worker has not answered in time.
    pub(super) fn timeout_error(&self) -> OTelSdkError {
        self.state.lock().timeout_error()
    }

    fn wake(&self, state: &mut State) {
        state.is_urgent = true;
        self.work.notify_one();
    }
}

/// The worker's side.
impl Queue {
    /// Waits for `pause`, or until a chunk is full or the application waits for something. Then takes all
    /// that is queued.
    pub(super) fn next_work(&self, pause: Duration) -> Work {
        let mut guard = self.state.lock();
        self.work.wait_while_for(&mut guard, |state| !state.is_urgent, pause);
        let state = &mut *guard;
        state.is_urgent = false;
        let now = Instant::now();
        let bundle_requests = state
            .bundle_requests
            .extract_if(.., |request| !state.open.contains_key(&request.trace))
            .collect();
        let is_late = |request: &mut BundleRequest| request.deadline.is_some_and(|deadline| deadline <= now);
        let late: Vec<_> = state.bundle_requests.extract_if(.., is_late).collect();
        let work = Work {
            resource: state.resource.take(),
            chunks: take(&mut state.chunks),
            flushes: take(&mut state.flushes),
            bundle_requests,
            is_last: state.is_closed && state.waiting == 0,
        };
        // Dropping a request wakes the task that waits for it. That task may run at once and take the lock.
        drop(guard);
        drop(late);
        work
    }

    /// Frees the room that a stored chunk took.
    pub(super) fn release(&self, stored: &Chunk) {
        let mut state = self.state.lock();
        state.held.spans -= stored.spans.len();
        state.held.bytes -= stored.bytes;
        self.progress.notify_all();
    }

    /// Records why the store fails, or that it works. Returns whether a thread of the application waits for
    /// room.
    pub(super) fn set_store_failure(&self, store_failure: Option<String>) -> bool {
        let mut state = self.state.lock();
        state.store_failure = store_failure;
        state.waiting > 0
    }

    /// Records that the worker has ended, and wakes everyone who waits for it.
    pub(super) fn end(&self, outcome: Report) {
        let mut state = self.state.lock();
        (state.is_closed, state.has_ended, state.outcome) = (true, true, Some(outcome));
        let unanswered = (take(&mut state.flushes), take(&mut state.bundle_requests));
        self.progress.notify_all();
        drop(state);
        drop(unanswered);
    }
}

impl State {
    /// Adds a span to the last chunk, or starts a new one. Returns whether a full chunk now waits.
    fn add(&mut self, span: SpanData, bytes: usize) -> bool {
        self.held.spans += 1;
        self.held.bytes += bytes;
        match self.chunks.last_mut() {
            Some(chunk) if chunk.load().has_room(bytes, CHUNK) => {
                chunk.spans.push(span);
                chunk.bytes += bytes;
                false
            }
            _ => {
                // In a burst this chunk will fill too. Reserving its room now saves copying spans as it
                // grows.
                let mut spans = Vec::with_capacity(self.chunks.last().map_or(0, |full| full.spans.len()));
                spans.push(span);
                self.chunks.push(Chunk { spans, bytes });
                self.chunks.len() > 1
            }
        }
    }

    /// Returns whether it was its trace's last open span.
    fn close_span(&mut self, trace: TraceId) -> bool {
        let Entry::Occupied(mut open) = self.open.entry(trace) else { return false };
        *open.get_mut() -= 1;
        let was_last = *open.get() == 0;
        if was_last {
            open.remove();
        }
        was_last
    }

    fn timeout_error(&self) -> OTelSdkError {
        let cause =
            self.store_failure.as_deref().unwrap_or("the store is slow, or another process keeps it locked");
        let spans = self.held.spans;
        OTelSdkError::InternalFailure(format!(
            "spanseal has not finished in time, and goes on trying; {spans} spans are not stored yet: {cause}"
        ))
    }
}

impl Chunk {
    fn load(&self) -> Load {
        Load { spans: self.spans.len(), bytes: self.bytes }
    }
}

impl Load {
    fn has_room(self, bytes: usize, limit: Self) -> bool {
        self.spans == 0 || self.spans < limit.spans && self.bytes + bytes <= limit.bytes
    }
}

fn unsampled(context: &SpanContext) -> SpanContext {
    let flags = context.trace_flags().with_sampled(false);
    SpanContext::new(context.trace_id(), context.span_id(), flags, false, context.trace_state().clone())
}

/// About how much memory a span takes.
fn size(span: &SpanData) -> usize {
    let events = span.events.iter().map(|event| event.name.len() + attributes_size(&event.attributes));
    let links = span.links.iter().map(|link| attributes_size(&link.attributes));
    size_of::<SpanData>()
        + size_of_val(&span.events[..])
        + size_of_val(&span.links[..])
        + span.name.len()
        + super::encode::status_message(&span.status).len()
        + attributes_size(&span.attributes)
        + events.chain(links).sum::<usize>()
}

fn attributes_size(attributes: &[KeyValue]) -> usize {
    let value_size = |value: &Value| match value {
        Value::String(text) => text.as_str().len(),
        Value::Array(Array::String(texts)) => {
            texts.iter().map(|text| size_of_val(text) + text.as_str().len()).sum()
        }
        Value::Array(Array::Bool(items)) => size_of_val(&items[..]),
        Value::Array(Array::I64(items)) => size_of_val(&items[..]),
        Value::Array(Array::F64(items)) => size_of_val(&items[..]),
        _ => 0,
    };
    attributes.iter().map(|pair| size_of_val(pair) + pair.key.as_str().len() + value_size(&pair.value)).sum()
}
