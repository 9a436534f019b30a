//! `spanseal ledger`.

use std::path::PathBuf;

use anyhow::Context as _;
use indicatif::ProgressBar;
use serde_json::json;

use super::terminal::{json_line, out, say, warn};
use super::{Common, verify};
use crate::archive::logs::Log;
use crate::config::ClientTls;
use crate::evidence::RunId;
use crate::monitor::{Findings, Monitor, RemoteLedger, checkpoint_in};
use crate::operations::Store;
use crate::operations::ledger::{self, RecoverWhen, Recovery};

const EXIT_STATUSES: &str = "\
Exit status:
  0  sound
  1  damaged, rewritten or rolled back
  2  the ledger cannot be read
  3  someone else's ledger is sound, but no key was supplied, so anyone could have made it";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Audit the whole store, or with a URL someone else's ledger
    #[command(after_help = EXIT_STATUSES)]
    Verify(VerifyArgs),
    /// Start a new log that cites the current one, after a restore from a backup
    Recover {
        /// The new log's name [default: the first log's, with a random ending]
        #[arg(long, value_name = "NAME")]
        origin: Option<String>,
        /// Do it although no witness has found the store to be behind
        #[arg(long)]
        force: bool,
    },
    /// Print the latest checkpoint, with its cosignatures
    Checkpoint,
    /// Print the log's verifier keys, which witnesses and policies need
    Key,
}

#[derive(clap::Args)]
pub(super) struct VerifyArgs {
    /// The address of an issuer's API
    url: Option<String>,
    /// Check that the ledger extends this earlier checkpoint, or the one in this bundle
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// List every revision of the run with this trace id
    #[arg(long, value_name = "ID", value_parser = |id: &str| id.to_ascii_lowercase().parse::<RunId>())]
    run: Option<RunId>,
    /// The issuer's public key, which you got beforehand; may be repeated
    #[arg(long, value_name = "PEM")]
    key: Vec<PathBuf>,
    /// If the ledger is sound, write its checkpoint here, for the next audit
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Trust these authorities for HTTPS, in place of the system's
    #[arg(long, value_name = "PEM", requires = "url")]
    ca_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(common: &Common, command: Command) -> anyhow::Result<u8> {
    match command {
        Command::Verify(args) => return audit(common, &args),
        Command::Recover { origin, force } => {
            let when = if force { RecoverWhen::Always } else { RecoverWhen::Needed };
            recover(&common.open()?, origin.as_deref(), when)?;
        }
        Command::Checkpoint => out(current(&common.open()?)?.checkpoint)?,
        Command::Key => current(&common.open()?)?.keys.iter().try_for_each(say)?,
    }
    Ok(0)
}

fn recover(store: &Store, origin: Option<&str>, when: RecoverWhen) -> anyhow::Result<()> {
    let Recovery { old_origin, old_size, new_origin } = ledger::recover(store, origin, when)?;
    warn(format_args!(
        "The log {new_origin} follows {old_origin}, which ends at {old_size} entries. Give witnesses and clients its keys:"
    ));
    Ok(current(store)?.keys.iter().try_for_each(say)?)
}

fn current(store: &Store) -> anyhow::Result<Log> {
    ledger::logs(store)?.pop().context("the store has no log")
}

fn audit(common: &Common, args: &VerifyArgs) -> anyhow::Result<u8> {
    let earlier = args.checkpoint.as_deref().map(|path| {
        checkpoint_in(&verify::text(path)?)
            .with_context(|| format!("{} is not a checkpoint, a proof or a bundle", path.display()))
    });
    let monitor = Monitor { keys: verify::keys(&args.key)?, earlier: earlier.transpose()?, run: args.run };
    let store = args.url.is_none().then(|| common.open()).transpose()?;
    let tls = ClientTls { ca_file: args.ca_file.clone(), ..ClientTls::default() };
    let audited = match &store {
        Some(store) => monitor.audit(store),
        None => monitor.audit(&RemoteLedger::new(args.url.as_deref().unwrap_or_default(), &tls)?),
    };
    let mut findings = match audited {
        Err(error) if is_damage(&error) => {
            Findings { problems: vec![error.to_string()], problem_count: 1, ..Findings::default() }
        }
        result => result?,
    };
    let mut receipts = None;
    if let (Some(store), false) = (&store, findings.logs.is_empty()) {
        let bar = ProgressBar::new(findings.logs.iter().map(|log| log.size).sum());
        receipts = Some(ledger::audit_contents(store, &mut findings, || bar.inc(1))?);
        bar.finish_and_clear();
    }
    let status = match findings.problem_count {
        0 if args.url.is_some() && args.key.is_empty() => 3,
        0 => 0,
        _ => 1,
    };
    if let (Some(path), Some(log), 0) = (&args.save, findings.logs.last(), findings.problem_count) {
        std::fs::write(path, &log.checkpoint).with_context(|| path.display().to_string())?;
    }
    if args.json {
        let mut shown = json!(findings);
        (shown["status"], shown["receipts"]) = (status.into(), receipts.into());
        out(json_line(&shown))?;
    } else {
        describe(&monitor, &findings, receipts, status).iter().try_for_each(say)?;
    }
    Ok(status)
}

fn is_damage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(crate::error::Error::Store(crate::error::StoreError::Damaged(_))))
}

fn describe(monitor: &Monitor, findings: &Findings, receipts: Option<u64>, status: u8) -> Vec<String> {
    let mut lines = vec![match status {
        0 => "The ledger is SOUND.".into(),
        3 => "ISSUER NOT CONFIRMED: the ledger is sound, but anyone could have made it. Give --key.".into(),
        _ => format!("The ledger is UNSOUND. Problems: {}", findings.problem_count),
    }];
    lines.extend(findings.problems.iter().map(|problem| format!("  - {problem}")));
    lines.extend(findings.logs.iter().map(|log| format!("  {} has {} entries.", log.origin, log.size)));
    lines.extend(receipts.map(|count| format!("  {count} receipts verify, each with what it signs.")));
    match &monitor.earlier {
        _ if status == 1 => {}
        Some(note) => lines.push(format!("  It extends the checkpoint of size {}.", note.checkpoint.size)),
        None => lines.push("  Without --checkpoint, this cannot show that nothing was rewritten.".into()),
    }
    if let Some(run) = monitor.run {
        lines.push(format!("  Revisions of run {run}: {}", findings.revisions.len()));
    }
    for found in &findings.revisions {
        lines
            .push(format!("    revision {} is at index {} of {}", found.revision, found.index, found.origin));
    }
    lines
}
