//! The command line. Each module has one command's arguments and its work.

mod admin;
mod demo;
mod export;
mod import;
mod inputs;
mod ledger;
mod log;
mod report;
mod runs;
mod seal;
mod serve;
mod terminal;
mod verify;
mod witness;

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory as _, Parser, Subcommand};

use self::terminal::{out, warn};
use crate::config::{Config, Secret};
use crate::operations::Store;

/// Proves which tools an AI agent ran, without handing over arguments, results or secrets.
#[derive(Parser)]
#[command(name = "spanseal", version, after_help = "Start with `spanseal demo`.")]
struct Cli {
    #[command(flatten)]
    common: Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Store")]
struct Common {
    /// The folder with the keys and the embedded store [default: spanseal-data]
    #[arg(long, global = true, value_name = "DIR", env = "SPANSEAL_DATA")]
    data: Option<PathBuf>,
    /// Use PostgreSQL in place of the embedded store
    #[arg(long, global = true, value_name = "postgres://…", env = "SPANSEAL_STORE", hide_env_values = true)]
    store: Option<String>,
    /// Read settings from this YAML file
    #[arg(long, global = true, value_name = "FILE", env = "SPANSEAL_CONFIG")]
    config: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Run a small agent, then seal, verify and show its run
    Demo,
    /// Receive OTLP, seal runs and forward scrubbed copies
    Serve(serve::Args),
    /// Seal the runs in OTLP files
    Seal(seal::Args),
    /// List runs, the newest first
    Runs(runs::ListArgs),
    /// Show a sealed run as its client will see it
    Show(runs::ShowArgs),
    /// Write a run's evidence for a client
    Export(export::Args),
    /// Open the content of one call, and nothing else
    Disclose(export::DiscloseArgs),
    /// Check evidence offline
    #[command(after_help = verify::EXIT_STATUSES)]
    Verify(verify::Args),
    /// Print, rotate or make keys
    #[command(subcommand)]
    Key(admin::KeyCommand),
    /// Audit a ledger, print its checkpoint, or start a new log after a restore
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Cosign someone's ledger, and refuse a rewritten one
    Witness(witness::Args),
    /// Destroy a run's originals and salts; its evidence still verifies
    Erase {
        /// A trace id, a receipt id or an unambiguous prefix
        run: String,
    },
    /// Copy the live store and its keys
    Backup {
        /// A new folder, which can later serve as --data
        dir: PathBuf,
    },
    /// List the attribute keys whose values are withheld from forwarded copies
    Withheld(admin::WithheldArgs),
    /// Show what waits for the next hop
    Queue(admin::QueueArgs),
    /// Print the evidence format
    Spec,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let Cli { common, command } = Cli::parse();
    let _ = crate::net::tls::provider().install_default();
    // The commands that verify exit with 1 for evidence that is unsound, so their other failures exit with 2.
    let failure = if matches!(command, Command::Verify(_) | Command::Ledger(ledger::Command::Verify(_))) {
        2
    } else {
        1
    };
    ExitCode::from(run(&common, command).unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_none_or(|error| error.kind() != ErrorKind::BrokenPipe) {
            warn(format_args!("error: {error:#}"));
        }
        failure
    }))
}

fn run(common: &Common, command: Command) -> anyhow::Result<u8> {
    if !matches!(command, Command::Serve(_) | Command::Witness(_)) {
        log::show_upgrades();
    }
    match command {
        Command::Verify(args) => return verify::run(&args),
        Command::Ledger(command) => return ledger::run(common, command),
        Command::Witness(args) => witness::run(&common.config()?, args)?,
        Command::Demo => demo::run(common)?,
        Command::Serve(args) => serve::run(common.config()?, args)?,
        Command::Seal(args) => seal::run(common.config()?, &args)?,
        Command::Runs(args) => runs::list(&common.open()?, args)?,
        Command::Show(args) => runs::show(&common.open()?, &args)?,
        Command::Export(args) => export::run(&common.open()?, args)?,
        Command::Disclose(args) => export::disclose(&common.open()?, &args)?,
        Command::Key(command) => admin::key(common.config()?, command)?,
        Command::Erase { run } => admin::erase(&common.open()?, &run)?,
        Command::Backup { dir } => admin::backup(&common.open()?, &dir)?,
        Command::Withheld(args) => admin::withheld(&common.open()?, &args)?,
        Command::Queue(args) => admin::queue(&common.open()?, &args)?,
        Command::Spec => out(include_str!("../../docs/format.md"))?,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "spanseal", &mut script);
            out(script)?;
        }
    }
    Ok(0)
}

impl Common {
    fn config(&self) -> anyhow::Result<Config> {
        let mut config =
            Config::load(self.config.as_deref()).map_err(|error| match (error, &self.config) {
                (crate::error::Error::Config(error), Some(file)) => {
                    anyhow::anyhow!("{}: {error}", file.display())
                }
                (error, _) => error.into(),
            })?;
        config.data = self.data.clone().unwrap_or(config.data);
        config.store = self.store.clone().filter(|url| !url.is_empty()).map(Secret).or(config.store);
        Ok(config)
    }

    fn open(&self) -> anyhow::Result<Store> {
        Ok(Store::open(self.config()?)?)
    }
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    // Unoptimised code needs this much for values that are nested as deep as the limit allows.
    tokio::runtime::Builder::new_multi_thread().thread_stack_size(8 << 20).enable_all().build()
}

/// How a value is spelled in the JSON formats, for showing it to people.
fn word(value: impl serde::Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(word)) => word,
        Ok(serde_json::Value::Null) | Err(_) => "-".into(),
        Ok(other) => other.to_string(),
    }
}
