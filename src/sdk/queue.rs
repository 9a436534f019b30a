//! All that the application's threads share with the worker. Nothing is logged or read under its lock.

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

/// About the most that shares a transaction.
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

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) spans: usize,
    pub(super) bytes: usize,
}

#[derive(Default)]
pub(super) struct Chunk {
    pub(super) spans: Vec<SpanData>,
    bytes: usize,
}

/// Success, or what to tell the application.
pub(super) type Report = Result<(), String>;

/// Someone waits for a run's bundle.
pub(super) struct BundleRequest {
    pub(super) trace: TraceId,
    pub(super) deadline: Option<Instant>,
    pub(super) reply: Box<dyn FnOnce(Result<Bundle, WaitError>) + Send>,
}

/// The worker's next piece of work. Its flushes and wishes are about no span that is still queued.
pub(super) struct Turn {
    pub(super) resource: Option<Resource>,
    pub(super) chunks: Vec<Chunk>,
    pub(super) flushes: Vec<mpsc::Sender<Report>>,
    pub(super) wishes: Vec<BundleRequest>,
    /// No more spans will come.
    pub(super) is_last: bool,
}

#[derive(Default)]
struct State {
    resource: Option<Resource>,
    chunks: Vec<Chunk>,
    /// What is not stored yet, whether here or with the worker.
    held: Load,
    /// How many spans of each trace have started and are not queued yet.
    open: HashMap<TraceId, usize>,
    flushes: Vec<mpsc::Sender<Report>>,
    wishes: Vec<BundleRequest>,
    /// How many threads wait for room.
    waiting: usize,
    is_urgent: bool,
    /// Why the store cannot be written.
    trouble: Option<String>,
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
        // Our own threads must not wait for themselves, nor export spans about exporting without end.
        let is_own = IS_OWN_THREAD.get();
        if is_own {
            span.span_context = unsampled(&span.span_context);
        }
        let mut state = self.state.lock();
        let was_closed = state.is_closed;
        while !is_own && !state.is_closed && !state.held.has_room(bytes, self.limit) {
            state.waiting += 1;
            // A failing store is tried again at the worker's own pace.
            if state.trouble.is_none() {
                self.wake(&mut state);
            }
            self.progress.wait(&mut state);
            state.waiting -= 1;
        }
        let is_awaited = state.close_span(span.span_context.trace_id()) && !state.wishes.is_empty();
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

    /// A wish that cannot be met is dropped, and [`Self::unmet`] says why.
    pub(super) fn wish(&self, wish: BundleRequest) {
        let mut state = self.state.lock();
        if !state.is_closed {
            state.wishes.push(wish);
            self.wake(&mut state);
        }
    }

    pub(super) fn unmet(&self, trace: TraceId) -> WaitError {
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
            false => Err(state.unfinished()),
        }
    }

    /// What to say when the worker has not answered in time.
    pub(super) fn unfinished(&self) -> OTelSdkError {
        self.state.lock().unfinished()
    }

    fn wake(&self, state: &mut State) {
        state.is_urgent = true;
        self.work.notify_one();
    }
}

/// The worker's side.
impl Queue {
    /// Returns after `pause`, or as soon as someone waits or a chunk is full.
    pub(super) fn turn(&self, pause: Duration) -> Turn {
        let mut guard = self.state.lock();
        self.work.wait_while_for(&mut guard, |state| !state.is_urgent, pause);
        let state = &mut *guard;
        state.is_urgent = false;
        let now = Instant::now();
        let wishes = state.wishes.extract_if(.., |wish| !state.open.contains_key(&wish.trace)).collect();
        let is_late = |wish: &mut BundleRequest| wish.deadline.is_some_and(|deadline| deadline <= now);
        let late: Vec<_> = state.wishes.extract_if(.., is_late).collect();
        let turn = Turn {
            resource: state.resource.take(),
            chunks: take(&mut state.chunks),
            flushes: take(&mut state.flushes),
            wishes,
            is_last: state.is_closed && state.waiting == 0,
        };
        // Dropping a wish wakes its task, which may run at once.
        drop(guard);
        drop(late);
        turn
    }

    pub(super) fn release(&self, stored: &Chunk) {
        let mut state = self.state.lock();
        state.held.spans -= stored.spans.len();
        state.held.bytes -= stored.bytes;
        self.progress.notify_all();
    }

    /// Returns whether a thread of the application is held up.
    pub(super) fn set_trouble(&self, trouble: Option<String>) -> bool {
        let mut state = self.state.lock();
        state.trouble = trouble;
        state.waiting > 0
    }

    pub(super) fn end(&self, outcome: Report) {
        let mut state = self.state.lock();
        (state.is_closed, state.has_ended, state.outcome) = (true, true, Some(outcome));
        let unanswered = (take(&mut state.flushes), take(&mut state.wishes));
        self.progress.notify_all();
        drop(state);
        drop(unanswered);
    }
}

impl State {
    /// Returns whether that filled a chunk.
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
                // In a burst the next chunk fills too, and growing it would copy its spans.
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

    fn unfinished(&self) -> OTelSdkError {
        let cause =
            self.trouble.as_deref().unwrap_or("the store is slow, or another process keeps it locked");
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
