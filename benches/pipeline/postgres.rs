//! One, two and three replicas on a PostgreSQL server with its default settings.

use std::io::{BufRead as _, BufReader};
use std::iter::repeat_with;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use tokio::time::sleep;

use crate::client;
use crate::load::{Content, Generator, Load, Wire};
use crate::scenarios::{BATCH, TRIALS};
use crate::servers::{Server, Site, cpu_of};
use crate::sink::Sink;

/// Enough to keep each of three replicas busy.
const CONNECTIONS: usize = 12;

/// The server ends, and its files are deleted, when this is dropped.
struct Database {
    keeper: Child,
    url: String,
    pid: String,
}

/// Wall time and CPU time in seconds, and the size of the tables afterwards.
#[derive(Clone, Copy)]
struct Trial {
    wall: f64,
    replicas: f64,
    database: f64,
    bytes: f64,
}

pub async fn replicas() -> anyhow::Result<()> {
    let mut generator = Generator::new(8);
    for (name, calls_in_run, runs, forwards) in [
        ("runs of 100 calls", 100, 2000, false),
        ("the reference trace, forwarded", 10, 15_000, true),
        ("runs of one call", 1, 50_000, false),
    ] {
        let traces = repeat_with(|| match forwards {
            true => generator.reference(Content::Reference),
            false => generator.calls(calls_in_run, Content::Reference),
        });
        let load = Load::new(traces.take(runs), BATCH, Wire::Protobuf);
        let calls = calls_in_run as f64 * runs as f64;
        println!("  {name}");
        for replicas in 1..=3 {
            let mut trials = Vec::new();
            for number in 0..TRIALS {
                trials.push(trial(&load, replicas, forwards, number == 0).await?);
            }
            trials.sort_by(|a, b| a.wall.total_cmp(&b.wall));
            let median = trials[TRIALS / 2];
            println!(
                "    replicas: {replicas} {:7.0} calls a second; a call takes {:5.1} µs of their CPU, \
                 {:5.1} µs of the database's and {:5.0} bytes",
                calls / median.wall,
                median.replicas * 1e6 / calls,
                median.database * 1e6 / calls,
                median.bytes / calls
            );
        }
    }
    Ok(())
}

/// From the first request until everything is sealed and forwarded. Requests go to the replicas in turn.
async fn trial(load: &Load, replicas: usize, forwards: bool, verifies: bool) -> anyhow::Result<Trial> {
    let (database, mut site, sink) = (Database::start()?, Site::new()?, Sink::start().await?);
    site.arguments = vec![format!("--store={}", database.url)];
    let sink = forwards.then_some(&sink);
    let servers: Vec<_> = (0..replicas).map(|_| site.serve("1s", sink)).collect::<Result<_, _>>()?;
    let addresses: Vec<_> = servers.iter().map(|server| server.address(load.wire)).collect();
    let cpu = || servers.iter().map(Server::cpu).sum::<anyhow::Result<f64>>();

    let (replicas_before, database_before, start) = (cpu()?, database.cpu()?, Instant::now());
    client::send(load, &addresses, CONNECTIONS).await?;
    while sink.is_some_and(|sink| sink.spans() < load.spans)
        || servers[0].metric("ledger_entries").await? < Some(load.runs)
        || servers[0].metric("queue_bytes").await? > Some(0)
        || database.number("SELECT count(*) FROM runs WHERE due IS NOT NULL")? > 0.0
    {
        ensure!(start.elapsed().as_secs() < 1200, "not everything was sealed and forwarded");
        sleep(Duration::from_millis(100)).await;
    }
    let trial = Trial {
        wall: start.elapsed().as_secs_f64(),
        replicas: cpu()? - replicas_before,
        database: database.cpu()? - database_before,
        bytes: database.number(
            "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables WHERE relname <> 'queue'",
        )?,
    };
    if verifies {
        site.verify("--all", load.runs)?;
    }
    Ok(trial)
}

impl Database {
    fn start() -> anyhow::Result<Self> {
        let mut keeper = Command::new("python3")
            .arg("-B")
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/peers/postgres.py"))
            .args(["sh", "-c", "echo $TEST_POSTGRES/postgres $TEST_POSTGRES_PID && cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut line = String::new();
        BufReader::new(keeper.stdout.as_mut().context("no output")?).read_line(&mut line)?;
        let (url, pid) = line.trim().split_once(' ').context("PostgreSQL did not start")?;
        Ok(Self { keeper, url: url.into(), pid: pid.into() })
    }

    /// Of all its processes, ended or not.
    fn cpu(&self) -> anyhow::Result<f64> {
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", self.pid))?;
        let running: f64 = children.split_whitespace().filter_map(|child| cpu_of(child, false).ok()).sum();
        Ok(running + cpu_of(&self.pid, false)? + cpu_of(&self.pid, true)?)
    }

    fn number(&self, sql: &str) -> anyhow::Result<f64> {
        let output = Command::new("psql").args(["-XAtc", sql, &self.url]).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?.trim().parse()?)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.keeper.wait();
    }
}
