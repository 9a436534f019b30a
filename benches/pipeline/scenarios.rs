//! What is measured.

use std::io::Write as _;
use std::iter::repeat_with;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use tokio::time::sleep;

use crate::client::{self, Connection};
use crate::load::{Content, Generator, Load, Wire, encode};
use crate::servers::{Server, Site};
use crate::sink::Sink;

pub const SCENARIOS: &[&str] = &[
    "reference",
    "ordinary",
    "gzip",
    "json",
    "grpc",
    "tiny",
    "megabyte",
    "deep",
    "wide",
    "text",
    "single",
    "connections",
    "calls",
    "latency",
    "long",
    "million",
    "postgres",
];

pub const BATCH: usize = 512;
const CONNECTIONS: usize = 4;
/// A figure is the median of this many.
pub const TRIALS: usize = 3;

#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu: f64,
    pub wall: f64,
    pub peak: f64,
}

pub async fn run(name: &str) -> anyhow::Result<()> {
    println!("\n{name}");
    let mut generator = Generator::new(1);
    let mut traces = |count, content, batch, wire| {
        Load::new(repeat_with(|| generator.reference(content)).take(count), batch, wire)
    };
    let load = match name {
        "reference" => traces(20_000, Content::Reference, BATCH, Wire::Protobuf),
        "gzip" => traces(8000, Content::Reference, BATCH, Wire::Gzip),
        "json" => traces(8000, Content::Reference, BATCH, Wire::Json),
        "grpc" => traces(12_000, Content::Reference, BATCH, Wire::Grpc),
        "tiny" => traces(12_000, Content::Tiny, BATCH, Wire::Protobuf),
        "megabyte" => traces(40, Content::Megabyte, 4, Wire::Protobuf),
        "deep" => traces(6000, Content::Deep, BATCH, Wire::Protobuf),
        "wide" => traces(800, Content::Wide, 64, Wire::Protobuf),
        "text" => traces(12_000, Content::Text, BATCH, Wire::Protobuf),
        "single" => traces(1000, Content::Reference, 1, Wire::Protobuf),
        "connections" => return compare(&traces(12_000, Content::Reference, 64, Wire::Protobuf), 200).await,
        "ordinary" => {
            // One span in a hundred belongs to an agent's run.
            let mixed = (0..200_000).map(|n| {
                if n % 397 == 0 { generator.reference(Content::Reference) } else { generator.ordinary() }
            });
            Load::new(mixed, BATCH, Wire::Protobuf)
        }
        "calls" => return calls().await,
        "latency" => return latency().await,
        "long" => return long().await,
        "million" => return million().await,
        "postgres" => return crate::postgres::replicas().await,
        "soak" => return soak().await,
        _ => bail!("the scenarios are {} and soak", SCENARIOS.join(", ")),
    };
    compare(&load, CONNECTIONS).await
}

/// The same load through spanseal and through both Collectors, in turns.
async fn compare(load: &Load, connections: usize) -> anyhow::Result<()> {
    let all: [(&str, &[&str]); 3] = [
        ("spanseal", &[]),
        ("Collector, nearest job", &["pass-through.yaml", "nearest-job.yaml"]),
        ("Collector, pass-through", &["pass-through.yaml"]),
    ];
    let contestants = &all[..if with_peers() { 3 } else { 1 }];
    let mut costs = vec![Vec::new(); contestants.len()];
    for trial in 0..TRIALS {
        for ((_, files), costs) in contestants.iter().zip(&mut costs) {
            let (site, sink) = (Site::new()?, Sink::start().await?);
            let server =
                if files.is_empty() { site.serve("1s", Some(&sink))? } else { site.collector(files, &sink)? };
            costs.push(measure(&server, load, connections, Some(&sink)).await?);
            if files.is_empty() && trial == 0 {
                site.verify("--all", load.runs)?;
            }
        }
    }
    let ours = median(&costs[0]).cpu;
    for ((name, _), costs) in contestants.iter().zip(&costs) {
        let cost = median(costs);
        println!("  {name:24} {}  {:.2}x spanseal's CPU", describe(cost, load), cost.cpu / ours);
    }
    Ok(())
}

/// From the first request until everything is sealed and forwarded.
pub async fn measure(
    server: &Server,
    load: &Load,
    connections: usize,
    sink: Option<&Sink>,
) -> anyhow::Result<Cost> {
    let (sealed, forwarded) = (server.metric("seals_total").await?, sink.map_or(0, Sink::spans));
    let (cpu, start) = (server.cpu()?, Instant::now());
    client::send(load, &[server.address(load.wire)], connections).await?;
    while sink.is_some_and(|sink| sink.spans() < forwarded + load.spans)
        || server.metric("seals_total").await? < sealed.map(|sealed| sealed + load.runs)
        || server.metric("queue_bytes").await? > Some(0)
    {
        ensure!(start.elapsed().as_secs() < 1200, "not everything was sealed and forwarded");
        sleep(Duration::from_millis(100)).await;
    }
    Ok(Cost { cpu: server.cpu()? - cpu, wall: start.elapsed().as_secs_f64(), peak: server.memory("VmHWM")? })
}

/// Runs of 100 calls, beside libraries that sign each call.
async fn calls() -> anyhow::Result<()> {
    let (site, mut generator) = (Site::new()?, Generator::new(2));
    let load =
        Load::new(repeat_with(|| generator.calls(100, Content::Reference)).take(2000), BATCH, Wire::Protobuf);
    let cost = measure(&site.serve("1s", None)?, &load, CONNECTIONS, None).await?;
    let calls = 100.0 * load.runs as f64;
    println!(
        "  spanseal: {:.0} calls recorded and {:.0} verified per CPU-second",
        calls / cost.cpu,
        calls / site.verify("--all", load.runs)?
    );

    for (number, request) in load.requests.iter().enumerate() {
        std::fs::write(site.path().join(format!("{number:04}.binpb")), request)?;
    }
    std::fs::remove_dir_all(site.path().join("data"))?;
    println!(
        "  spanseal seal: {:.0} calls per CPU-second, from files to bundles",
        calls / site.run("seal . --out out")?.2
    );

    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let script = root.join("../shared/tools/bench_peers.py");
    if !with_peers() || !script.exists() {
        println!("  the peer libraries were not measured; their script is {}", script.display());
        return Ok(());
    }
    let shell = r#"source .ci/lib.sh && "$(python_env bench benches/pipeline/requirements.txt)/python" "$0""#;
    ensure!(
        Command::new("bash").current_dir(root).args(["-c", shell]).arg(script).status()?.success(),
        "the peers failed"
    );
    Ok(())
}

/// One small request at a time, in turns with a bare write and sync on the same disk.
async fn latency() -> anyhow::Result<()> {
    let (site, sink, mut generator) = (Site::new()?, Sink::start().await?, Generator::new(3));
    let server = site.serve("1s", Some(&sink))?;
    sleep(Duration::from_secs(2)).await;
    println!("  idle memory {:.1} MB", server.memory("VmRSS")?);
    let mut connection = Connection::open(server.address(Wire::Protobuf), Wire::Protobuf).await?;
    let mut file = std::fs::File::create(site.path().join("bare"))?;
    let (mut replies, mut syncs) = (Vec::new(), Vec::new());
    for _ in 0..3000 {
        let request = encode(generator.calls(1, Content::Reference), Wire::Protobuf);
        let start = Instant::now();
        connection.export(Wire::Protobuf, &request).await?;
        replies.push(start.elapsed());
        let start = Instant::now();
        file.write_all(&request).and_then(|()| file.sync_data())?;
        syncs.push(start.elapsed());
        sleep(Duration::from_millis(2)).await;
    }
    for (name, mut times) in [("reply", replies), ("fdatasync", syncs)] {
        times.sort();
        println!("  {name:10} p50 {:.2?}  p99 {:.2?}", times[times.len() / 2], times[times.len() * 99 / 100]);
    }
    Ok(())
}

/// One run, a span in each request.
async fn long() -> anyhow::Result<()> {
    for calls in [10_000, 100_000] {
        let (site, spans) = (Site::new()?, Generator::new(4).calls(calls, Content::Reference));
        let run = const_hex::encode(&spans[0].trace_id);
        let cost =
            measure(&site.serve("1s", None)?, &Load::new([spans].into_iter(), 1, Wire::Protobuf), 16, None)
                .await?;
        site.verify("--all", 1)?;
        let disclose = quickest_of_three(&site, &format!("disclose {run} {} --out call.json", calls / 2))?;
        site.run("verify call.json --key issuer.pem")?;
        println!(
            "  {calls:6} calls: {:.0} µs of CPU a call, {:.0} MB, disclose {disclose:.1?}",
            cost.cpu * 1e6 / calls as f64,
            cost.peak
        );
    }
    Ok(())
}

/// A million runs, first open and then sealed.
async fn million() -> anyhow::Result<()> {
    let (site, sink) = (Site::new()?, Sink::start().await?);
    let server = site.serve("1s", None)?;
    for is_root in [false, true] {
        let mut generator = Generator::new(5);
        for _ in 0..10 {
            let traces = repeat_with(|| {
                generator.calls(1, Content::Tiny).drain(..).skip(usize::from(is_root)).take(1).collect()
            });
            let runs = if is_root { 100_000 } else { 0 };
            measure(
                &server,
                &Load { runs, ..Load::new(traces.take(100_000), BATCH, Wire::Protobuf) },
                CONNECTIONS,
                None,
            )
            .await?;
        }
        println!(
            "  a million {} runs: at most {:.0} MB",
            if is_root { "sealed" } else { "open" },
            server.memory("VmHWM")?
        );
    }
    drop(server);
    let run = const_hex::encode(&Generator::new(5).calls(1, Content::Tiny)[0].trace_id);
    for line in ["runs".into(), format!("show {}", &run[..12]), format!("export {run} --out run.json")] {
        println!(
            "  {:8} {:.1?}",
            line.split(' ').next().unwrap_or_default(),
            quickest_of_three(&site, &line)?
        );
    }

    // Together these are more runs than wait for the index, so its upkeep is counted.
    let (mut generator, mut totals, mut traces) = (Generator::new(6), [0.0; 2], 0);
    for _ in 0..TRIALS {
        let load = Load::new(
            repeat_with(|| generator.reference(Content::Reference)).take(20_000),
            BATCH,
            Wire::Protobuf,
        );
        traces += load.traces;
        for (site, total) in [&Site::new()?, &site].into_iter().zip(&mut totals) {
            let since = spanseal::evidence::Timestamp::now();
            *total += measure(&site.serve("1s", Some(&sink))?, &load, CONNECTIONS, Some(&sink)).await?.cpu;
            site.verify(&format!("--since {since}"), load.runs)?;
        }
    }
    let [empty, full] = totals.map(|total| total * 1e6 / traces as f64);
    println!(
        "  the reference trace: {full:.0} µs, against {empty:.0} µs in an empty store ({:+.0}%)",
        (full / empty - 1.0) * 100.0
    );
    Ok(())
}

/// Half an hour of 128 reference traces and 512 ordinary ones a second.
async fn soak() -> anyhow::Result<()> {
    let (site, sink, mut generator) = (Site::new()?, Sink::start().await?, Generator::new(7));
    let server = site.serve("10s", Some(&sink))?;
    let mut connection = Connection::open(server.address(Wire::Protobuf), Wire::Protobuf).await?;
    let mut beat = tokio::time::interval(Duration::from_millis(250));
    let (mut runs, mut spans) = (0, 0);
    for step in 1..=30 * 240 {
        beat.tick().await;
        let mixed = (0..160)
            .map(|n| if n % 5 == 0 { generator.reference(Content::Reference) } else { generator.ordinary() });
        let load = Load::new(mixed, BATCH, Wire::Protobuf);
        for request in &load.requests {
            connection.export(load.wire, request).await?;
        }
        (runs, spans) = (runs + load.runs, spans + load.spans);
        if step % (3 * 240) == 0 {
            println!(
                "  minute {:2}: {:.1} MB, at most {:.1}",
                step / 240,
                server.memory("VmRSS")?,
                server.memory("VmHWM")?
            );
        }
    }
    sleep(Duration::from_secs(30)).await;
    ensure!(
        server.metric("seals_total").await? == Some(runs) && sink.spans() == spans,
        "something was lost or doubled"
    );
    println!("  {runs} runs sealed, {spans} spans forwarded");
    Ok(())
}

fn describe(cost: Cost, load: &Load) -> String {
    let (per_trace, per_second) = (cost.cpu * 1e6 / load.traces as f64, load.spans as f64 / cost.cpu);
    format!(
        "{per_trace:8.1} µs a trace {per_second:8.0} spans per CPU-second {:5.0} MB {:5.1} s",
        cost.peak, cost.wall
    )
}

fn median(costs: &[Cost]) -> Cost {
    let mut costs = costs.to_vec();
    costs.sort_by(|a, b| a.cpu.total_cmp(&b.cpu));
    costs[costs.len() / 2]
}

fn quickest_of_three(site: &Site, line: &str) -> anyhow::Result<Duration> {
    (0..3).try_fold(Duration::MAX, |best, _| Ok(best.min(site.run(line)?.1)))
}

fn with_peers() -> bool {
    std::env::var_os("BENCH_PEERS").is_none_or(|value| value != "0")
}
