//! A rig agent with a scripted model, sealed by the span processor. It checks its own manifests.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use opentelemetry::trace::{TraceContextExt as _, TracerProvider as _};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter};
use rig::agent::{AgentBuilder, AgentHook, DispatchAction, DispatchEvent, HookContext};
use rig::test_utils::{MockAddTool, MockCompletionModel, MockDeniedTool, MockSubtractTool, MockTurn};
use serde_json::{Value, json};
use spanseal::config::Policy;
use spanseal::evidence::{Timestamp, Trust, verify};
use spanseal::sdk::{Bundles, SealingProcessor};
use spanseal::{Config, Store};
use tracing::Instrument as _;
use tracing_opentelemetry::OpenTelemetrySpanExt as _;
use tracing_subscriber::layer::SubscriberExt as _;

const CANARY: &str = "CANARY-7f3a9c";
const LONG: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, Default)]
struct Exporter(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

/// Skips `subtract`, or stops the whole run at it.
struct Guard {
    stops: bool,
}

impl AgentHook for Guard {
    async fn on_dispatch(&self, _: &HookContext, event: DispatchEvent<'_>) -> DispatchAction {
        match event.tool_name() {
            Some("subtract") if self.stops => DispatchAction::stop(CANARY),
            Some("subtract") => DispatchAction::skip(CANARY),
            _ => DispatchAction::Proceed,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut config = Config::in_folder(std::env::args_os().nth(1).ok_or("name a data folder")?);
    config.policies.push(Policy::allowing(["add", "subtract", "guarded"]));
    let exporter = Exporter::default();
    let batch = BatchSpanProcessor::builder(exporter.clone()).build();
    let processor = SealingProcessor::builder(config.clone()).wrapping(batch).build()?;
    let bundles = processor.bundles();
    let provider = SdkTracerProvider::builder().with_span_processor(processor).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("rig"));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))?;
    let store = Store::open(config)?;

    let calls = [
        MockTurn::tool_call("c1", "add", json!({"y": 3, "x": 2})),
        MockTurn::tool_call("c2", "add", json!({"x": CANARY})),
        MockTurn::tool_call("c3", "guarded", json!({"path": CANARY})),
        MockTurn::tool_call("c4", "subtract", json!({"x": 1, "y": 1})),
    ];
    let run = prompt(&calls, Guard { stops: false }, &bundles).await?;
    check(&store, &run, "add/c1/ok add/c2/error guarded/c3/denied subtract/c4/denied", "safe/high")?;
    let opened = store.disclose(&run, 1, &["arguments", "result"])?.disclosures;
    assert_eq!([&opened[0].canonical, &opened[1].canonical], [r#"{"x":2,"y":3}"#, "5"]);

    // rig gives a cancelled call no outcome, and it must not pass for one that succeeded.
    let run = prompt(&calls[3..], Guard { stops: true }, &bundles).await?;
    check(&store, &run, "subtract/c4/unknown", "uncertain/low")?;

    // Without a span of the application's, rig makes the root. Shutdown seals that run.
    agent(&calls[..1], Guard { stops: false }).prompt(CANARY).await?;
    provider.shutdown_with_timeout(LONG)?;
    let newest = store.runs(&Default::default())?.next().ok_or("no run")??;
    check(&store, &newest.run_id.to_string(), "add/c1/ok", "safe/moderate")?;

    let spans = exporter.0.lock().unwrap();
    assert_eq!(spans.iter().filter(|span| span.name == "execute_tool").count(), 6);
    assert!(!format!("{spans:?}").contains(CANARY), "content reached the exporter");
    Ok(())
}

fn agent(calls: &[MockTurn], guard: Guard) -> rig::agent::Agent {
    let model = MockCompletionModel::from_turns(calls.iter().cloned().chain([MockTurn::text(CANARY)]));
    AgentBuilder::new(model)
        .name("calculator")
        .preamble(CANARY)
        .record_content_telemetry(true)
        .default_max_turns(10)
        .add_hook(guard)
        .tool(MockAddTool)
        .tool(MockSubtractTool)
        .tool(MockDeniedTool)
        .build()
}

/// Runs the agent under a span that declares the count. Returns the id of the sealed run.
async fn prompt(calls: &[MockTurn], guard: Guard, bundles: &Bundles) -> Result<String, Box<dyn Error>> {
    let root = tracing::info_span!("invoke_agent", spanseal.call_count = calls.len());
    let trace = root.context().span().span_context().trace_id();
    let stops = guard.stops;
    let answer = async { agent(calls, guard).prompt(CANARY).await }.instrument(root).await;
    assert_eq!(answer.is_err(), stops, "{answer:?}");
    Ok(bundles.wait_async(trace, LONG).await?.params.run_id.to_string())
}

fn check(store: &Store, run: &str, calls: &str, verdict: &str) -> Result<(), Box<dyn Error>> {
    let bundle = store.bundle(run)?;
    let file = bundle.to_json();
    verify(file.as_bytes(), &Trust::keys(store.public_keys()?), Timestamp::now())?;
    assert!(!file.contains(CANARY), "content reached the bundle");

    let columns = |value: &Value, keys: &[&str]| {
        keys.iter().map(|key| value[key].as_str().unwrap_or("null")).collect::<Vec<_>>().join("/")
    };
    let mut lines = Vec::new();
    for line in bundle.manifest.iter().flat_map(|manifest| manifest.lines().skip(1)) {
        lines.push(columns(&serde_json::from_str(line)?, &["tool", "call_id", "outcome"]));
    }
    assert_eq!(lines.join(" "), calls, "{file}");
    assert_eq!(
        columns(&serde_json::to_value(&bundle.receipt.payload)?, &["verdict", "confidence"]),
        verdict,
        "{file}"
    );
    println!("{run}: {calls}: {verdict}");
    Ok(())
}
