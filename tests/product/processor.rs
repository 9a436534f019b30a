//! The span processor, under the real SDK, with the command line on its data folder.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::task::{Wake, Waker};
use std::thread;
use std::time::Duration;

use opentelemetry::trace::{
    Link, Span as _, SpanContext, SpanId, SpanKind, Status, TraceContextExt as _, TraceFlags, TraceId,
    Tracer as _, TracerProvider as _,
};
use opentelemetry::{Array, Context, InstrumentationScope, KeyValue, StringValue, Value};
use opentelemetry_otlp::WithExportConfig as _;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Sampler, SamplingDecision, SamplingResult, SdkTracer, SdkTracerProvider,
    ShouldSample, SimpleSpanProcessor, SpanData, SpanExporter, SpanProcessor as _, TracerProviderBuilder,
};
use spanseal::Error;
use spanseal::evidence::Bundle;
use spanseal::sdk::{AgentRun, Builder, Bundles, RecordAll, SealingProcessor, WaitError};
use tracing_opentelemetry::OpenTelemetrySpanExt as _;
use tracing_subscriber::layer::SubscriberExt as _;

use crate::support::*;

/// For a loaded machine. It measures nothing.
const LONG: Duration = Duration::from_secs(90);

/// No timer seals anything during a test.
const NO_TIMERS: &str = "seal: {grace: 1h, remote_grace: 1h, idle_timeout: 1h}\n";

struct App {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    bundles: Bundles,
}

/// Keeps what it is given, after calling its hook.
#[derive(Clone, Default)]
struct Exporter {
    spans: Arc<Mutex<Vec<SpanData>>>,
    resources: Arc<Mutex<Vec<Resource>>>,
    hook: Option<Arc<dyn Fn() + Send + Sync>>,
}

impl App {
    fn new(builder: Builder) -> Self {
        Self::with(builder, SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOn))
    }

    fn with(builder: Builder, provider: TracerProviderBuilder) -> Self {
        let processor = builder.flush_timeout(LONG).build().unwrap();
        let bundles = processor.bundles();
        let provider = provider.with_span_processor(processor).build();
        Self { tracer: provider.tracer("test"), provider, bundles }
    }

    fn start(&self) -> AgentRun<SdkTracer> {
        AgentRun::start(self.tracer.clone(), "support")
    }

    fn run(&self, calls: usize) -> TraceId {
        let run = self.start();
        (0..calls).for_each(|call| run.call("search", call.to_string()).succeed("found"));
        run.finish()
    }

    fn sealed(&self, trace: TraceId) -> Sealed {
        taken_apart(self.bundles.wait(trace, LONG))
    }

    fn dispatch(&self) -> tracing::Dispatch {
        tracing_subscriber::registry()
            .with(tracing_opentelemetry::layer().with_tracer(self.tracer.clone()))
            .into()
    }
}

impl Exporter {
    fn calling(hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { hook: Some(Arc::new(hook)), ..Self::default() }
    }

    fn batch(&self) -> BatchSpanProcessor {
        BatchSpanProcessor::builder(self.clone()).build()
    }

    fn spans(&self) -> Vec<SpanData> {
        self.spans.lock().unwrap().clone()
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.hook.iter().for_each(|hook| hook());
        self.spans.lock().unwrap().extend(batch);
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.resources.lock().unwrap().push(resource.clone());
    }
}

impl std::fmt::Debug for Exporter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {:?}", self.spans, self.resources)
    }
}

fn builder(site: &Site) -> Builder {
    SealingProcessor::builder(site.config())
}

fn taken_apart(bundle: Result<Bundle, WaitError>) -> Sealed {
    Sealed::from_json(&bundle.unwrap().to_json())
}

fn states(site: &Site) -> Vec<String> {
    site.json("runs").iter().map(|run| run["state"].as_str().unwrap().into()).collect()
}

fn database(site: &Site) -> rusqlite::Connection {
    let database = rusqlite::Connection::open(site.path("data/store.sqlite")).unwrap();
    database.busy_timeout(LONG).unwrap();
    database
}

/// Makes every write of spans fail, until the result is called.
fn break_store(site: &Site) -> impl FnOnce() {
    let change = |on_sqlite, on_postgres| match &site.database {
        None => database(site).execute_batch(on_sqlite).unwrap(),
        Some(postgres) => postgres.execute(on_postgres),
    };
    change(
        "CREATE TRIGGER broken BEFORE INSERT ON parts BEGIN SELECT RAISE(FAIL, 'disk on fire'); END",
        r#"ALTER TABLE parts ADD CONSTRAINT "disk on fire" CHECK (false) NOT VALID"#,
    );
    move || change("DROP TRIGGER broken", r#"ALTER TABLE parts DROP CONSTRAINT "disk on fire""#)
}

fn remote(flags: TraceFlags, state: &str) -> SpanContext {
    SpanContext::new(TraceId::from(77), SpanId::from(7), flags, true, state.parse().unwrap())
}

#[test]
fn a_tool_runner_reaches_safe_with_high_confidence() {
    let policy = "policies: [{name: default, allowed_tools: [look, pay, refund], approval_required: [pay]}]";
    let site = Site::new(&format!("{NO_TIMERS}{policy}"));
    let app = App::new(builder(&site));
    let run = app.start();
    run.call("look", r#"{"b": 1, "a": 2}"#).id("c1").server("crm").succeed("found");
    run.call("pay", "{}").approved().fail("declined");
    run.call("refund", "{}").deny();
    run.call("refund", "{}").block();
    let trace = run.finish();

    let sealed = app.sealed(trace);
    assert_eq!(
        sealed.lines(&["tool", "outcome", "approved", "call_id", "server"]),
        "look/ok/null/c1/crm pay/error/true/null/null refund/denied/false/null/null refund/denied/null/null/null"
    );
    assert_eq!(
        (&sealed.payload()["verdict"], &sealed.payload()["confidence"]),
        (&"safe".into(), &"high".into())
    );
    // The command line works on the folder of a running application.
    assert_eq!(site.export(&trace.to_string()).bundle, sealed.bundle);
    site.run(&format!("disclose {trace} 1 --field arguments --out call.json"));
    let verified = site.json("verify call.json --key issuer.pem");
    assert_eq!(verified[0]["disclosures"][0]["canonical"], r#"{"a":2,"b":1}"#);
}

#[test]
fn a_call_that_is_dropped_has_an_unknown_outcome() {
    let site = Site::new(NO_TIMERS);
    let app = App::new(builder(&site));
    let run = app.start();
    drop(run.call("pay", "{}"));
    let sealed = app.sealed(run.finish());
    assert_eq!(
        (sealed.lines(&["outcome"]), sealed.gaps()),
        ("unknown".into(), vec!["capture.outcome_unknown"])
    );
}

#[test]
fn the_same_spans_give_the_same_calls_through_the_processor_and_through_otlp() {
    let (site, other) = (Site::new(NO_TIMERS), Site::new("seal: {remote_grace: 50ms}"));
    let server = other.serve("");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _runtime = runtime.enter();
    let otlp = opentelemetry_otlp::SpanExporter::builder().with_tonic();
    let otlp =
        otlp.with_endpoint(format!("http://{}", server.grpc.trim_start_matches("http://"))).build().unwrap();
    let provider = SdkTracerProvider::builder().with_max_events_per_span(1).with_batch_exporter(otlp);
    let app = App::with(builder(&site), provider);

    let caller = Context::new().with_remote_span_context(remote(TraceFlags::SAMPLED, "ot=th:8"));
    let run = AgentRun::start_in(app.tracer.clone(), "support", &caller);
    let tools = Value::Array(Array::String(vec!["search".into(), "pay*".into()]));
    run.context().span().set_attribute(KeyValue::new("spanseal.allowed_tools", tools));
    let call = run.call("search", r#"{"q": "Zürich", "n": 4.50}"#).id("c1");
    let mut mcp = app.tracer.start_with_context("tools/call search", call.context());
    mcp.set_attributes([KeyValue::new("server.address", "crm.example"), KeyValue::new("server.port", 8443)]);
    mcp.end();
    call.succeed("not JSON");
    let call = run.call("pay", "overwritten").approved();
    call.context().span().set_attribute(KeyValue::new(ARGUMENTS, Value::Array(vec![1.5, 2.0].into())));
    call.context().span().add_event("exception", vec![KeyValue::new("exception.message", "no funds")]);
    call.context().span().add_event("dropped", Vec::new());
    call.fail("failed");
    run.call("refund", "{}").deny();
    let trace = run.finish();
    app.provider.force_flush().unwrap();

    let ours = app.sealed(trace);
    eventually("the run is sealed", || (states(&other) == ["sealed"]).then_some(()));
    let theirs = other.export(&trace.to_string());
    assert_eq!(
        ours.lines(&["tool", "outcome", "server"]),
        "search/ok/crm.example:8443 pay/error/null refund/denied/null"
    );
    assert_eq!(ours.gaps(), ["capture.data_dropped", "capture.sampled"]);
    assert_eq!(ours.header, theirs.header);
    // Salts differ, so commitments are compared by what they open to.
    let opened = |site: &Site, sealed: &Sealed| {
        let mut calls = sealed.calls.clone();
        for (seq, call) in (1..).zip(&mut calls) {
            for opening in site.store().disclose(&trace.to_string(), seq, &[]).unwrap().disclosures {
                call[&opening.field]["sha256"] = opening.canonical.into();
            }
        }
        calls
    };
    assert_eq!(opened(&site, &ours), opened(&other, &theirs));
}

#[test]
fn an_exporter_behind_it_sees_no_canary() {
    let site = Site::new(NO_TIMERS);
    let exporter = Exporter::default();
    let secret = || KeyValue::new("note", CANARY);
    let command = Value::Array(vec![StringValue::from(CANARY)].into());
    let resource = Resource::builder_empty().with_service_name("shop");
    let resource = resource.with_attribute(KeyValue::new("process.command_args", command)).build();
    let provider = SdkTracerProvider::builder().with_resource(resource);
    let app = App::with(builder(&site).wrapping(exporter.batch()), provider);
    let scope = InstrumentationScope::builder("tools").with_attributes([secret()]);
    let tracer = app.provider.tracer_with_scope(scope.with_schema_url(format!("https://{CANARY}")).build());

    let caller = remote(TraceFlags::SAMPLED, &format!("vendor={CANARY}"));
    let run = AgentRun::start_in(tracer, "support", &Context::new().with_remote_span_context(caller.clone()));
    let call = run.call("search", format!("first {CANARY}"));
    let span = call.context().span();
    span.set_attributes([
        KeyValue::new(ARGUMENTS, CANARY),
        secret(),
        KeyValue::new(format!("a {CANARY}"), 1),
    ]);
    span.add_event(format!("saw {CANARY}"), vec![secret()]);
    span.add_link(caller, vec![secret()]);
    span.update_name(format!("execute_tool search(\"{CANARY}\")"));
    call.succeed(CANARY);
    run.call("pay", CANARY).fail(CANARY);
    let sealed = app.sealed(run.finish());
    app.provider.shutdown_with_timeout(LONG).unwrap();

    let seen = format!("{exporter:?}");
    assert_eq!(exporter.spans().len(), 3);
    assert!(!seen.contains(CANARY), "{seen}");
    assert!(seen.contains("shop"), "{seen}");
    assert!(seen.contains(&format!("sha256:{}", sealed.calls[0]["result"]["sha256"].as_str().unwrap())));
    assert!(!sealed.bundle.to_string().contains(CANARY));
    assert!(!any_file_has(&site.path("data"), CANARY.as_bytes()));
}

#[test]
fn a_span_without_content_reaches_the_wrapped_processor_unchanged() {
    let site = Site::new(&format!("{NO_TIMERS}scrub: {{keep: ['app.*']}}"));
    let (beside, behind) = (Exporter::default(), Exporter::default());
    let provider = SdkTracerProvider::builder().with_simple_exporter(beside.clone());
    let app = App::with(builder(&site).wrapping(behind.batch()), provider.with_max_links_per_span(1));
    let values: [Value; 8] = [
        true.into(),
        (-7).into(),
        0.5.into(),
        "Zürich".into(),
        Value::Array(vec![false, true].into()),
        Value::Array(vec![0, i64::MIN].into()),
        Value::Array(vec![0.0, 1.5].into()),
        Value::Array(vec![StringValue::from(""), "b".into()].into()),
    ];
    let pairs: Vec<_> =
        (0..).zip(values).map(|(n, value)| KeyValue::new(format!("app.{n}"), value)).collect();
    let scope = InstrumentationScope::builder("http").with_version("1.2").with_attributes(pairs.clone());
    let tracer = app
        .provider
        .tracer_with_scope(scope.with_schema_url("https://opentelemetry.io/schemas/1.30.0").build());
    let caller = remote(TraceFlags::SAMPLED, "ot=th:8");
    for kind in
        [SpanKind::Server, SpanKind::Client, SpanKind::Producer, SpanKind::Consumer, SpanKind::Internal]
    {
        let span = tracer.span_builder("GET /orders").with_kind(kind).with_attributes(pairs.clone());
        let span = span.with_links(vec![Link::new(caller.clone(), pairs.clone(), 0); 2]);
        let mut span =
            span.start_with_context(&tracer, &Context::new().with_remote_span_context(caller.clone()));
        span.add_event("retry", pairs.clone());
        span.set_status(Status::Ok);
    }
    app.tracer.start("plain").end();
    app.provider.force_flush().unwrap();
    assert_eq!(behind.spans().len(), 6);
    assert_eq!(behind.spans(), beside.spans());
    assert_eq!(*behind.resources.lock().unwrap(), *beside.resources.lock().unwrap());
}

#[test]
fn a_burst_is_neither_lost_in_a_small_queue_nor_in_the_batch_processor() {
    let site = Site::new(NO_TIMERS);
    // Slower than the burst, so that the batch processor's queue of 2048 would overflow.
    let exporter = Exporter::calling(|| thread::sleep(Duration::from_millis(150)));
    let app = App::new(builder(&site).wrapping(exporter.batch()).queue_limit(1000, usize::MAX));
    let traces =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(|| app.run(1500))).map(|run| run.join().unwrap()));
    app.provider.force_flush().unwrap();
    assert_eq!(exporter.spans().len(), 4 * 1501);
    for trace in traces {
        assert_eq!(app.bundles.wait(trace, LONG).unwrap().params.call_count, 1500);
    }
}

#[test]
fn a_stuck_exporter_holds_up_no_evidence_and_the_copies_that_it_missed_are_reported() {
    let site = Site::new(&format!("{NO_TIMERS}scrub: {{keep: [ballast]}}"));
    let gate = Arc::new(OnceLock::new());
    let exporter = Exporter::calling({
        let gate = gate.clone();
        move || *gate.wait()
    });
    let app = App::new(builder(&site).wrapping(SimpleSpanProcessor::new(exporter.clone())));
    for _ in 0..48 {
        app.tracer.start("heavy").set_attribute(KeyValue::new("ballast", "x".repeat(1 << 20)));
    }
    assert_eq!(app.sealed(app.run(1)).calls.len(), 1);
    assert_eq!(exporter.spans().len(), 0);

    gate.set(()).unwrap();
    let error = app.provider.force_flush().unwrap_err().to_string();
    assert!(error.contains(&format!("missed {} spans", 50 - exporter.spans().len())), "{error}");
    app.provider.force_flush().unwrap();
}

#[test]
fn a_wrapped_processor_that_panics_is_reported_and_costs_no_evidence() {
    let site = Site::new(NO_TIMERS);
    let app =
        App::new(builder(&site).wrapping(SimpleSpanProcessor::new(Exporter::calling(|| panic!("exporter")))));
    let trace = app.run(1);
    let error = app.provider.force_flush().unwrap_err().to_string();
    assert!(error.contains("the evidence is stored, but the wrapped processor has stopped"), "{error}");
    assert_eq!(app.sealed(trace).calls.len(), 1);
}

#[test]
fn a_failing_store_is_reported_holds_up_a_full_queue_and_loses_nothing() {
    // By count and by bytes, each has room for three of these calls.
    for (spans, bytes) in [(3, usize::MAX), (usize::MAX, 350_000)] {
        let site = Site::new(NO_TIMERS);
        let exporter = Exporter::default();
        let app = App::new(builder(&site).wrapping(exporter.batch()).queue_limit(spans, bytes));
        let repair = break_store(&site);
        let ended = AtomicUsize::new(0);
        let trace = thread::scope(|scope| {
            let agent = scope.spawn(|| {
                let run = app.start();
                for _ in 0..10 {
                    run.call("search", "x".repeat(100_000)).succeed("found");
                    ended.fetch_add(1, SeqCst);
                }
                run.finish()
            });
            eventually("the queue is full", || (ended.load(SeqCst) >= 3).then_some(()));
            let flushes = [(); 2].map(|()| format!("{:?}", app.provider.force_flush()));
            let wait = app.bundles.wait(TraceId::from(1), LONG);
            let (ended, exported) = (ended.load(SeqCst), exporter.spans().len());
            repair();
            assert!(flushes.iter().all(|flush| flush.contains("disk on fire")), "{flushes:?}");
            assert!(matches!(&wait, Err(WaitError::Failed(error)) if matches!(**error, Error::Store(_))));
            assert_eq!((ended, exported), (3, 0));
            agent.join().unwrap()
        });
        app.provider.force_flush().unwrap();
        let sealed = app.sealed(trace);
        assert_eq!((sealed.calls.len(), sealed.gaps(), exporter.spans().len()), (10, vec![], 11));
    }
}

#[test]
fn a_refused_span_is_reported_once_and_leaves_a_gap() {
    let site = Site::new(&format!("{NO_TIMERS}limits: {{spans_per_run: 2}}"));
    let app = App::new(builder(&site));
    let trace = app.run(3);
    let error = app.provider.force_flush().unwrap_err().to_string();
    assert!(error.contains("refused 2 spans") && error.contains("limits.spans_per_run"), "{error}");
    app.provider.force_flush().unwrap();
    assert!(app.sealed(trace).gaps().contains(&"capture.data_dropped"));
}

#[test]
fn shutdown_seals_this_process_runs_and_leaves_those_of_another() {
    let site = Site::new(NO_TIMERS);
    let (first, second) = (App::new(builder(&site)), App::new(builder(&site)));
    let going_on = first.start();
    going_on.call("search", "{}").succeed("found");
    first.provider.force_flush().unwrap();
    let cut_short = second.start();
    cut_short.call("search", "{}").succeed("found");
    second.provider.shutdown_with_timeout(LONG).unwrap();
    assert_eq!(states(&site), ["sealed", "open"]);
    let cut_short = cut_short.finish();
    assert_eq!(site.export(&cut_short.to_string()).gaps(), ["capture.root_missing"]);
    assert!(matches!(second.bundles.wait(cut_short, LONG), Err(WaitError::ShutDown)));

    let sealed = first.sealed(going_on.finish());
    assert_eq!((&sealed.header["revision"], sealed.gaps()), (&1.into(), vec![]));
}

#[test]
fn timers_seal_finished_runs_and_shutdown_still_finds_an_open_one_among_them() {
    let site = Site::new("seal: {grace: 40ms, idle_timeout: 1h}");
    let app = App::new(builder(&site));
    let open = app.start();
    open.call("search", "{}").succeed("found");
    let last = (0..1100).map(|_| app.run(0)).collect::<Vec<_>>()[1099].to_string();
    let store = site.store();
    eventually("the timers have sealed the others", || store.bundle(&last).ok());
    app.provider.shutdown_with_timeout(LONG).unwrap();
    assert_eq!(states(&site), ["sealed"; 1101]);
}

#[test]
fn a_shutdown_that_failed_can_be_repeated() {
    let site = Site::new(NO_TIMERS);
    let processor = builder(&site).build().unwrap();
    let repair = break_store(&site);
    let tracer = SdkTracerProvider::builder().build().tracer("test");
    processor.on_end(tracer.start("execute_tool search").exported_data().unwrap());
    let error = eventually("the cause is known", || {
        let error = processor.shutdown_with_timeout(Duration::from_millis(20)).unwrap_err().to_string();
        error.contains("disk on fire").then_some(error)
    });
    assert!(error.contains("1 spans are not stored"), "{error}");
    repair();
    processor.shutdown_with_timeout(LONG).unwrap();
    assert_eq!(states(&site), ["sealed"]);
    assert!(matches!(processor.shutdown(), Err(OTelSdkError::AlreadyShutdown)));
    assert!(matches!(processor.force_flush(), Err(OTelSdkError::AlreadyShutdown)));
}

#[test]
fn a_server_on_the_same_folder_seals_once_the_processor_is_shut_down() {
    let site = Site::new("seal: {grace: 50ms}");
    let app = App::new(builder(&site));
    let server = site.serve("");
    server.send(&[root(1), tool(1, 2, "search")]);
    assert_eq!(app.sealed(app.run(1)).calls.len(), 1);
    assert_eq!(site.sealed(1).calls.len(), 1);
    app.provider.shutdown_with_timeout(LONG).unwrap();
    server.send(&[root(2), tool(2, 2, "search")]);
    assert_eq!(site.sealed(2).calls.len(), 1);
}

#[test]
fn a_store_that_cannot_be_opened_is_an_error_to_match_on() {
    let site = Site::new(NO_TIMERS);
    site.store();
    std::fs::remove_dir_all(site.path("data/keys")).unwrap();
    assert!(matches!(builder(&site).build(), Err(Error::Key(spanseal::error::KeyError::Missing(_)))));
}

#[tokio::test]
async fn a_bundle_waits_for_open_spans_on_a_single_threaded_runtime() {
    let site = Site::new(NO_TIMERS);
    let app = App::new(builder(&site));
    // The run has a trace of its own, so the open span of the request does not hold it up.
    let _request = Context::new().with_span(app.tracer.start("POST /chat")).attach();
    let run = app.start();
    let late = run.call("search", "{}");
    let trace = run.finish();

    let short = Duration::from_millis(20);
    assert!(matches!(app.bundles.wait(trace, short), Err(WaitError::StillOpen { spans: 1 })));
    assert!(matches!(app.bundles.wait_async(trace, short).await, Err(WaitError::StillOpen { spans: 1 })));
    let bundles = app.bundles.clone();
    let waiting = tokio::spawn(async move { bundles.wait_async(trace, Duration::MAX).await });
    tokio::task::yield_now().await;
    late.succeed("found");
    let sealed = taken_apart(waiting.await.unwrap());
    assert_eq!((sealed.lines(&["outcome"]), sealed.gaps()), ("ok".into(), vec![]));
    app.provider.shutdown_with_timeout(LONG).unwrap();
}

#[test]
fn it_works_under_tracing_opentelemetry() {
    let site = Site::new(NO_TIMERS);
    let exporter = Exporter::default();
    let app = App::new(builder(&site).wrapping(exporter.batch()));
    let trace = tracing::dispatcher::with_default(&app.dispatch(), || {
        let root = tracing::info_span!("invoke_agent", spanseal.call_count = 2_usize).entered();
        tracing::info_span!("execute_tool", gen_ai.tool.name = "search", gen_ai.tool.call.arguments = CANARY)
            .in_scope(|| tracing::info!("searching for {CANARY}"));
        tracing::info_span!("execute_tool", gen_ai.tool.name = "pay", spanseal.tool.approved = true)
            .in_scope(|| tracing::error!("declined {CANARY}"));
        root.context().span().span_context().trace_id()
    });
    let sealed = app.sealed(trace);
    assert_eq!(sealed.lines(&["tool", "outcome", "approved"]), "search/ok/null pay/error/true");
    assert_eq!(sealed.payload()["confidence"], "high");
    app.provider.force_flush().unwrap();
    assert_eq!(exporter.spans().len(), 3);
    assert!(!format!("{exporter:?}").contains(CANARY));
}

#[test]
fn spans_that_end_on_its_own_threads_neither_deadlock_nor_feed_themselves() {
    /// Ends more spans than the queue holds, on whichever thread wakes it.
    struct Chatter(OnceLock<tracing::Dispatch>, mpsc::Sender<String>);

    impl Wake for Chatter {
        fn wake(self: Arc<Self>) {
            tracing::dispatcher::with_default(self.0.wait(), || {
                let parent = tracing::info_span!(parent: None, "chatter");
                parent.set_parent(Context::new()).unwrap();
                (0..3).for_each(|_| drop(tracing::info_span!(parent: &parent, "chatter")));
            });
            self.1.send(thread::current().name().unwrap().into()).unwrap();
        }
    }

    let site = Site::new(NO_TIMERS);
    let (woken, threads) = mpsc::channel();
    let chatter = Arc::new(Chatter(OnceLock::new(), woken));
    let waker = Waker::from(chatter.clone());
    let exporter = Exporter::calling({
        let waker = waker.clone();
        move || waker.wake_by_ref()
    });
    let app = App::new(builder(&site).wrapping(SimpleSpanProcessor::new(exporter.clone())).queue_limit(1, 1));
    chatter.0.set(app.dispatch()).unwrap();

    let run = app.start();
    let trace = run.context().span().span_context().trace_id();
    let mut waiting = pin!(app.bundles.wait_async(trace, LONG));
    assert!(waiting.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
    run.finish();
    let mut names = [(); 2].map(|()| threads.recv_timeout(LONG).unwrap());
    names.sort();
    assert_eq!(names, ["spanseal-next", "spanseal-store"]);
    app.provider.shutdown_with_timeout(LONG).unwrap();
    assert_eq!(exporter.spans().len(), 1);
}

#[test]
fn a_sampler_that_hides_calls_is_noticed() {
    /// Drops every other tool span.
    #[derive(Clone, Debug, Default)]
    struct Alternate(Arc<AtomicBool>);

    impl ShouldSample for Alternate {
        fn should_sample(
            &self,
            _: Option<&Context>,
            _: TraceId,
            name: &str,
            _: &SpanKind,
            _: &[KeyValue],
            _: &[Link],
        ) -> SamplingResult {
            let drops = name.starts_with("execute_tool") && self.0.fetch_not(SeqCst);
            let decision = if drops { SamplingDecision::Drop } else { SamplingDecision::RecordAndSample };
            SamplingResult { decision, attributes: Vec::new(), trace_state: Default::default() }
        }
    }

    let site = Site::new(NO_TIMERS);
    let app = App::with(builder(&site), SdkTracerProvider::builder().with_sampler(Alternate::default()));
    assert_eq!(app.sealed(app.run(2)).gaps(), ["capture.count_mismatch"]);
    let app = App::with(builder(&site), SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOff));
    assert!(matches!(app.bundles.wait(app.run(2), LONG), Err(WaitError::NoRun)));
}

#[test]
fn record_all_keeps_the_evidence_of_a_run_that_is_not_exported() {
    let site = Site::new(NO_TIMERS);
    let exporter = Exporter::default();
    let provider = SdkTracerProvider::builder().with_sampler(RecordAll::default());
    let app = App::with(builder(&site).wrapping(exporter.batch()), provider);
    let caller = Context::new().with_remote_span_context(remote(TraceFlags::NOT_SAMPLED, ""));
    let unsampled = AgentRun::start_in(app.tracer.clone(), "support", &caller);
    unsampled.call("search", "{}").succeed("found");
    let sealed = app.sealed(unsampled.finish());
    assert_eq!((sealed.calls.len(), sealed.gaps()), (1, vec![]));

    let sampled = app.run(1);
    app.provider.force_flush().unwrap();
    assert_eq!(
        exporter.spans().iter().map(|span| span.span_context.trace_id()).collect::<Vec<_>>(),
        [sampled; 2]
    );
}

/// These reach into the embedded store's files.
mod embedded {
    use super::*;

    #[test]
    fn ending_a_span_does_not_touch_the_store_and_a_flush_makes_it_durable() {
        let site = Site::new(NO_TIMERS);
        let app = App::new(builder(&site));
        let lock = database(&site);
        lock.execute_batch("BEGIN IMMEDIATE").unwrap();
        let trace = app.run(2);
        assert!(matches!(
            app.bundles.wait(TraceId::from(1), Duration::from_millis(20)),
            Err(WaitError::Timeout)
        ));
        assert_eq!(states(&site), [""; 0]);
        drop(lock);
        app.provider.force_flush().unwrap();

        // What is on disk now is what a crash would leave. The next process seals it.
        let restarted = Site::new(NO_TIMERS);
        site.store().backup(&restarted.path("data")).unwrap();
        App::new(builder(&restarted)).provider.shutdown_with_timeout(LONG).unwrap();
        assert_eq!(restarted.export(&trace.to_string()).calls.len(), 2);
    }
}
