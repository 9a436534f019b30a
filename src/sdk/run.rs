//! Spans for a tool runner, with what no convention covers: approvals, denials and the number of calls.

use std::fmt::Display;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use opentelemetry::trace::{Status, TraceContextExt as _, TraceId, Tracer};
use opentelemetry::{Context, KeyValue, StringValue};

/// One run of an agent. It counts its calls, and declares their number when it is finished or dropped.
///
/// With that number, a call whose span was lost shows as `capture.count_mismatch`.
#[derive(Debug)]
pub struct AgentRun<T> {
    tracer: T,
    context: Context,
    calls: AtomicU32,
}

/// One call of a tool. If it is dropped without an outcome, as by a panic or a cancelled task, that is `unknown`.
#[derive(Debug)]
#[must_use = "give the call an outcome"]
pub struct ToolCall {
    context: Context,
    outcome: &'static str,
}

impl<T: Tracer<Span: Send + Sync + 'static>> AgentRun<T> {
    /// Starts a run in a trace of its own, with a link to the current span.
    ///
    /// So its bundle can be returned from a request whose span is still open.
    pub fn start(tracer: T, agent: &str) -> Self {
        let run = Self::start_in(tracer, agent, &Context::new());
        let cause = Context::map_current(|current| current.span().span_context().clone());
        if cause.is_valid() {
            run.context.span().add_link(cause, Vec::new());
        }
        run
    }

    /// Starts a run in the trace of `parent`. The manifest covers that whole trace.
    pub fn start_in(tracer: T, agent: &str, parent: &Context) -> Self {
        let name = KeyValue::new("gen_ai.agent.name", agent.to_owned());
        let context = start_span(&tracer, "invoke_agent", name, parent);
        if !context.span().is_recording() {
            tracing::warn!(
                "a run leaves no evidence, since its span is not recorded; sample with `RecordAll`"
            );
        }
        Self { tracer, context, calls: AtomicU32::new(0) }
    }

    /// Starts a call, before it is decided on or run. `arguments` is JSON or any other text.
    pub fn call(&self, tool: &str, arguments: impl Into<StringValue>) -> ToolCall {
        self.count_call();
        let name = KeyValue::new("gen_ai.tool.name", tool.to_owned());
        let context = start_span(&self.tracer, "execute_tool", name, &self.context);
        let call = ToolCall { context, outcome: "unknown" };
        call.set("gen_ai.tool.call.arguments", arguments.into());
        call
    }
}

impl<T> AgentRun<T> {
    /// Counts a call whose span something else makes in this run's trace, such as a framework.
    pub fn count_call(&self) {
        self.calls.fetch_add(1, Relaxed);
    }

    /// The parent for other spans of the run, such as those of a model.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Ends the run. Returns its id, for [`Bundles`](super::Bundles).
    pub fn finish(self) -> TraceId {
        self.context.span().span_context().trace_id()
    }
}

impl<T> Drop for AgentRun<T> {
    fn drop(&mut self) {
        end_span(&self.context, KeyValue::new("spanseal.call_count", i64::from(*self.calls.get_mut())));
    }
}

impl ToolCall {
    /// Records the id that the model gave the call.
    pub fn id(self, id: impl Into<StringValue>) -> Self {
        self.set("gen_ai.tool.call.id", id.into());
        self
    }

    /// Records the name of the server that has the tool.
    pub fn server(self, server: impl Into<StringValue>) -> Self {
        self.set("spanseal.tool.server", server.into());
        self
    }

    /// Records that a person approved the call.
    pub fn approved(self) -> Self {
        self.set("spanseal.tool.approved", true);
        self
    }

    /// The parent for spans that the tool makes.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The tool ran, and gave this result.
    pub fn succeed(mut self, result: impl Into<StringValue>) {
        self.set("gen_ai.tool.call.result", result.into());
        self.outcome = "ok";
    }

    /// The tool ran, and failed.
    pub fn fail(mut self, error: impl Display) {
        self.context.span().set_status(Status::error(error.to_string()));
        self.outcome = "error";
    }

    /// A person refused the call, and it did not run.
    pub fn deny(self) {
        self.set("spanseal.tool.approved", false);
        self.block();
    }

    /// A rule refused the call, and it did not run.
    pub fn block(mut self) {
        self.outcome = "denied";
    }

    fn set(&self, key: &'static str, value: impl Into<opentelemetry::Value>) {
        self.context.span().set_attribute(KeyValue::new(key, value));
    }
}

impl Drop for ToolCall {
    fn drop(&mut self) {
        end_span(&self.context, KeyValue::new("spanseal.tool.outcome", self.outcome));
    }
}

fn start_span(
    tracer: &impl Tracer<Span: Send + Sync + 'static>,
    operation: &'static str,
    name: KeyValue,
    parent: &Context,
) -> Context {
    let builder = tracer.span_builder(format!("{operation} {}", name.value));
    let builder = builder.with_attributes([KeyValue::new("gen_ai.operation.name", operation), name]);
    parent.with_span(tracer.build_with_context(builder, parent))
}

/// The span ends now, even if a clone of its context lives on.
fn end_span(context: &Context, last: KeyValue) {
    context.span().set_attribute(last);
    context.span().end();
}
