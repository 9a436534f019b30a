//! The processes that are measured.

use std::fs;
use std::io::{BufRead as _, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};

use crate::client::Connection;
use crate::load::Wire;
use crate::sink::Sink;

/// Linux reports CPU time in hundredths of a second.
const TICKS: f64 = 100.0;

/// It is killed when dropped.
pub struct Server {
    child: Child,
    grpc: String,
    http: String,
    api: Option<String>,
}

/// A folder with a store, on the disk that has the build and not in memory.
pub struct Site {
    folder: tempfile::TempDir,
    /// What every command gets besides the data folder.
    pub arguments: Vec<String>,
}

impl Site {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?, arguments: Vec::new() })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let binary = std::env::var_os("SPANSEAL").unwrap_or(env!("CARGO_BIN_EXE_spanseal").into());
        let mut command = Command::new(binary);
        command
            .current_dir(self.path())
            .args(line.split_whitespace())
            .args(["--data", "data"])
            .args(&self.arguments);
        command
    }

    /// The command's standard output, its wall time, and its CPU time in seconds.
    pub fn run(&self, line: &str) -> anyhow::Result<(String, Duration, f64)> {
        let (cpu, start) = (cpu_of("self", true)?, Instant::now());
        let output = self.command(line).output()?;
        let wall = start.elapsed();
        ensure!(output.status.success(), "spanseal {line}: {}", String::from_utf8_lossy(&output.stderr));
        Ok((String::from_utf8(output.stdout)?, wall, cpu_of("self", true)? - cpu))
    }

    pub fn serve(&self, grace: &str, sink: Option<&Sink>) -> anyhow::Result<Server> {
        let mut command = self.command(&format!(
            "serve --grpc 127.0.0.1:0 --http 127.0.0.1:0 --api 127.0.0.1:0 --grace {grace}"
        ));
        command.args(sink.map(|sink| format!("--forward=http://{}", sink.address)));
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(child.stdout.take().context("no output")?).read_line(&mut line)?;
        let mut addresses =
            line.split_whitespace().filter_map(|word| Some(word.split_once('=')?.1.to_owned()));
        let mut next = || addresses.next().context("spanseal did not start");
        Ok(Server { grpc: next()?, http: next()?, api: Some(next()?), child })
    }

    /// Exports the runs that `selection` names, and checks that there are `runs` of them and that each verifies.
    /// Returns the CPU seconds of verifying.
    pub fn verify(&self, selection: &str, runs: usize) -> anyhow::Result<f64> {
        self.run(&format!("export {selection} --out bundles"))?;
        fs::write(self.path().join("issuer.pem"), self.run("key public")?.0)?;
        let exported = self.path().join("bundles").read_dir()?.count();
        ensure!(exported == runs, "{exported} runs were sealed, not {runs}");
        let (.., cpu) = self.run("verify bundles --key issuer.pem")?;
        fs::remove_dir_all(self.path().join("bundles"))?;
        Ok(cpu)
    }

    /// A Collector with these configuration files, each laid over those before.
    pub fn collector(&self, files: &[&str], sink: &Sink) -> anyhow::Result<Server> {
        let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        let built =
            Command::new(root.join("tests/peers/collector/build")).stderr(Stdio::inherit()).output()?;
        ensure!(built.status.success(), "the Collector could not be built; it needs Go");
        let free = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let [grpc, http] =
            free.map(|socket| socket.local_addr().map(|address| address.to_string()).unwrap_or_default());
        let child = Command::new(String::from_utf8(built.stdout)?.trim())
            .args(
                files
                    .iter()
                    .map(|file| format!("--config={}", root.join("benches/pipeline").join(file).display())),
            )
            .envs([("GRPC", &grpc), ("HTTP", &http), ("SINK", &format!("http://{}", sink.address))])
            .env("FOLDER", self.path())
            .spawn()?;
        let mut server = Server { child, grpc, http, api: None };
        while TcpStream::connect(&server.http).is_err() {
            ensure!(server.child.try_wait()?.is_none(), "the Collector did not start");
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(server)
    }
}

impl Server {
    pub fn address(&self, wire: Wire) -> &str {
        if wire == Wire::Grpc { &self.grpc } else { &self.http }
    }

    /// User and system time of all its threads, in seconds.
    pub fn cpu(&self) -> anyhow::Result<f64> {
        cpu_of(&self.child.id().to_string(), false)
    }

    /// `VmRSS` is the resident size now and `VmHWM` its peak, in MB.
    pub fn memory(&self, field: &str) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).context("no such field")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? * 1024.0 / 1e6)
    }

    /// One of spanseal's metrics. `None` for a Collector.
    pub async fn metric(&self, name: &str) -> anyhow::Result<Option<usize>> {
        let Some(api) = &self.api else { return Ok(None) };
        let page = Connection::open(api, Wire::Protobuf).await?.get("/metrics").await?;
        Ok(Some(
            page.lines()
                .find_map(|line| line.strip_prefix(&format!("spanseal_{name} ")))
                .context("no such metric")?
                .parse()?,
        ))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The CPU seconds of a process, or of its children that have ended.
pub fn cpu_of(pid: &str, children: bool) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let fields = stat.rsplit_once(')').unwrap_or_default().1.split_whitespace();
    let ticks: Result<f64, _> =
        fields.skip(if children { 13 } else { 11 }).take(2).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS)
}
