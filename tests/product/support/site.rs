//! A folder in which an operator runs `spanseal`, with its configuration and its store.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;
use spanseal::config::Secret;
use spanseal::{Config, Store};

use super::{Database, eventually, request, run_id};

pub struct Site {
    folder: tempfile::TempDir,
    /// `None` for the embedded store.
    pub database: Option<Database>,
}

/// A verified bundle, taken apart.
#[derive(Debug)]
pub struct Sealed {
    pub bundle: Value,
    pub header: Value,
    pub calls: Vec<Value>,
}

impl Site {
    /// `settings` is YAML.
    pub fn new(settings: &str) -> Self {
        let site = Self { folder: tempfile::tempdir().unwrap(), database: Database::from_environment() };
        site.configure(settings);
        site
    }

    pub fn configure(&self, settings: &str) {
        self.write("config.yaml", settings);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The site's store, through the library.
    pub fn store(&self) -> Store {
        Store::open_or_create(self.config()).unwrap()
    }

    pub fn config(&self) -> Config {
        let mut config = Config::from_yaml(&self.read("config.yaml"), &[]).unwrap();
        config.data = self.path("data");
        config.store = self.database.as_ref().map(|database| Secret(database.url()));
        config
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        self.wrapped(&[], line)
    }

    /// Starts the binary through the program and arguments of `wrapper`.
    pub fn wrapped(&self, wrapper: &[&str], line: &str) -> Command {
        let binary = binary();
        let mut words = wrapper.iter().copied().chain([binary.as_str()]).chain(line.split_whitespace());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder.path());
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("SPANSEAL_")) {
            command.env_remove(name);
        }
        command.env("SPANSEAL_DATA", "data").env("SPANSEAL_CONFIG", "config.yaml");
        command.envs(self.database.as_ref().map(|database| ("SPANSEAL_STORE", database.url())));
        command
    }

    pub fn output(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.exits(0, line).0
    }

    /// The error message of a command that must fail.
    #[track_caller]
    pub fn fail(&self, line: &str) -> String {
        self.exits(1, line).1
    }

    /// Standard output and standard error.
    #[track_caller]
    pub fn exits(&self, status: i32, line: &str) -> (String, String) {
        let output = self.output(line);
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(output.status.code(), Some(status), "spanseal {line}\n{out}{err}");
        (out, err)
    }

    /// The lines that a command prints with `--json`.
    #[track_caller]
    pub fn json(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Runs `spanseal seal` on spans of one trace.
    #[track_caller]
    pub fn seal(&self, spans: &[Span]) -> Sealed {
        self.write("spans.binpb", request(spans));
        self.run("seal spans.binpb --out out --scrubbed scrubbed");
        self.export(&const_hex::encode(&spans[0].trace_id))
    }

    /// Waits until a server has sealed all that the trace has.
    #[track_caller]
    pub fn sealed(&self, trace: u64) -> Sealed {
        let id = run_id(trace);
        eventually("the run is sealed", || {
            self.json("runs").into_iter().find(|run| run["run_id"] == id && run["state"] == "sealed")
        });
        self.export(&id)
    }

    /// Exports a run to `run.json`, and verifies that against `issuer.pem`.
    #[track_caller]
    pub fn export(&self, run: &str) -> Sealed {
        self.run(&format!("export {run} --out run.json"));
        self.write("issuer.pem", self.run("key public"));
        self.run("verify run.json --key issuer.pem");
        Sealed::from_json(&self.read("run.json"))
    }

    /// The canonical text of one field, from a disclosure that verifies.
    #[track_caller]
    pub fn disclose(&self, trace: u64, seq: u64, field: &str) -> String {
        self.run(&format!("disclose {} {seq} --field {field} --out call.json", run_id(trace)));
        self.write("issuer.pem", self.run("key public"));
        self.json("verify call.json --key issuer.pem")[0]["disclosures"][0]["canonical"]
            .as_str()
            .unwrap()
            .into()
    }
}

impl Sealed {
    pub fn from_json(text: &str) -> Self {
        let bundle: Value = serde_json::from_str(text).unwrap();
        let mut lines =
            bundle["manifest"].as_str().unwrap().lines().map(|line| serde_json::from_str(line).unwrap());
        Self { header: lines.next().unwrap(), calls: lines.collect(), bundle }
    }

    /// These keys of every call, as `a/b a/b`.
    pub fn lines(&self, keys: &[&str]) -> String {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let line = |call: &Value| keys.iter().map(|key| text(&call[key])).collect::<Vec<_>>().join("/");
        self.calls.iter().map(line).collect::<Vec<_>>().join(" ")
    }

    pub fn payload(&self) -> &Value {
        &self.bundle["receipt"]["payload"]
    }

    pub fn codes(&self) -> Vec<&str> {
        self.payload()["reasonCodes"].as_array().unwrap().iter().filter_map(Value::as_str).collect()
    }

    pub fn gaps(&self) -> Vec<&str> {
        self.codes().into_iter().filter(|code| code.starts_with("capture.")).collect()
    }
}

/// `TEST_BINARY` names another build to test.
pub fn binary() -> String {
    std::env::var("TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_spanseal").into())
}
