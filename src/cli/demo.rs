//! `spanseal demo`: the whole way, from an agent on the real SDK to a client's verdict.

use std::fs;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use opentelemetry::trace::{Span as _, Status, TraceContextExt as _, Tracer as _, TracerProvider as _};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{SpanExporter, WithExportConfig as _};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};

use super::terminal::{out, say};
use super::{Common, export, report, verify};
use crate::config::Config;
use crate::evidence::{self, Bundle, Timestamp, Trust};
use crate::operations::Store;
use crate::server::Server;
use crate::tasks::Supervisor;

const SETTINGS: &str = "
issuer: {name: demo}
seal: {grace: 100ms}
receivers: {otlp: {protocols: {grpc: {endpoint: '127.0.0.1:0'}}}}
api: {endpoint: '127.0.0.1:0'}
policies:
  - name: default
    allowed_tools: [lookup_customer, charge_card, issue_refund]
    approval_required: [issue_refund]
";

pub(super) fn run(common: &Common) -> anyhow::Result<()> {
    let mut config = Config::from_yaml(SETTINGS, &[])?;
    // A folder of its own keeps the demo's run out of a real ledger.
    config.data = common.data.as_ref().map_or("spanseal-demo".into(), |data| data.join("demo"));
    let folder = config.data.clone();
    let store = Store::open_or_create(config)?;
    let bundle = super::runtime()?.block_on(async {
        let server = Server::start(store.clone(), &Supervisor::default()).await?;
        let bundle = tokio::task::block_in_place(|| sealed_run(&store, server.addresses[0].1));
        server.stop().await;
        bundle
    })?;

    let run = bundle.params.run_id.to_string();
    let mut edited = bundle.clone();
    edited.manifest = edited.manifest.map(|text| text.replace(r#""outcome":"error""#, r#""outcome":"ok""#));
    let trust = Trust::keys(store.public_keys()?);
    let write = |name: &str, text: &str| {
        fs::write(folder.join(name), text).with_context(|| folder.display().to_string())
    };
    write("issuer.pem", &trust.keys[0].to_pem())?;
    write("run.html", &export::page(&bundle)?)?;
    for (story, name, file, is_sound) in [
        (
            "2. The run is sealed. The client verifies it offline, and sees no argument, result or error text.",
            "run.json",
            bundle,
            true,
        ),
        (
            "3. The client asks why call 2 failed. The operator opens that text, and nothing else.",
            "call-2.json",
            store.disclose(&run, 2, &["error"])?,
            true,
        ),
        ("4. Someone edits a copy, to make the failure a success.", "edited.json", edited, false),
    ] {
        let text = file.to_json();
        write(name, &text)?;
        let result = evidence::verify(text.as_bytes(), &trust, Timestamp::now()).map_err(Into::into);
        out(format!("{story}\n\n{}", verify::show(&folder.join(name).to_string_lossy(), 0, &result, false)))?;
        ensure!(result.is_ok() == is_sound, "{name} did not verify as it should");
    }

    let folder = folder.display();
    out(report::LIMITS)?;
    Ok(out(format!(
        "
What to type next (in a checkout, `cargo install --path .` gives you the command):

  spanseal verify {folder}/run.json --key {folder}/issuer.pem
  spanseal disclose {} 1 --data {folder} --out {folder}/call-1.json
  spanseal serve      and start your agent with OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318

{folder}/run.html shows the run in a browser.
",
        &run[..8]
    ))?)
}

fn sealed_run(store: &Store, receiver: SocketAddr) -> anyhow::Result<Bundle> {
    say(format_args!(
        "1. An agent on the OpenTelemetry SDK makes three calls, and sends its spans to {receiver}."
    ))?;
    say("")?;
    let exporter =
        SpanExporter::builder().with_tonic().with_endpoint(format!("http://{receiver}")).build()?;
    let provider = SdkTracerProvider::builder()
        .with_sampler(Sampler::AlwaysOn)
        .with_resource(Resource::builder_empty().with_service_name("support-agent").build())
        .with_batch_exporter(exporter)
        .build();
    let run = agent(&provider);
    provider.shutdown().context("the agent could not send its spans")?;
    for _ in 0..1500 {
        match store.bundle(&run) {
            Err(crate::error::Error::Run(crate::error::RunError::NotSealed(_))) => {
                std::thread::sleep(Duration::from_millis(20))
            }
            result => return Ok(result?),
        }
    }
    anyhow::bail!("the run was not sealed within 30 seconds")
}

/// Returns the trace id.
fn agent(provider: &SdkTracerProvider) -> String {
    let tracer = provider.tracer("demo");
    let mut root = tracer.start("invoke_agent support");
    root.set_attributes([
        KeyValue::new("gen_ai.operation.name", "invoke_agent"),
        KeyValue::new("gen_ai.agent.name", "support"),
        KeyValue::new("spanseal.call_count", 3),
    ]);
    let run = Context::new().with_span(root);
    let call = |tool: &'static str, arguments: &'static str, millis| {
        let mut span = tracer.start_with_context(format!("execute_tool {tool}"), &run);
        span.set_attributes([
            KeyValue::new("gen_ai.operation.name", "execute_tool"),
            KeyValue::new("gen_ai.tool.name", tool),
            KeyValue::new("gen_ai.tool.call.arguments", arguments),
        ]);
        std::thread::sleep(Duration::from_millis(millis));
        span
    };
    call("lookup_customer", r#"{"customer": "C-1042"}"#, 12).set_attribute(KeyValue::new(
        "gen_ai.tool.call.result",
        r#"{"plan": "business", "balance": 129.50}"#,
    ));
    call("charge_card", r#"{"card": "4000 0000 0000 0002", "amount": 129.50}"#, 35)
        .set_status(Status::error("card declined: expired"));
    call("issue_refund", r#"{"customer": "C-1042", "amount": 9000}"#, 1).set_attributes([
        KeyValue::new("spanseal.tool.outcome", "denied"),
        KeyValue::new("spanseal.tool.approved", false),
    ]);
    run.span().end();
    run.span().span_context().trace_id().to_string()
}
