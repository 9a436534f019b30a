//! `spanseal verify`, which needs no store and writes nothing.

use std::fs::File;
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, ensure};
use serde::Serialize;

use super::terminal::{json_line, out, printable, warn};
use super::{inputs, report};
use crate::evidence::{
    self, Acceptance, Changes, Error, Fork, History, Issuer, PublicKey, Run, Timestamp, Trust, Unmet,
    Verified, compare_revisions,
};
use crate::net::client::{self, Answer, BlockingClient};

pub(super) const EXIT_STATUSES: &str = "\
Exit status:
  0  intact, and the issuer is confirmed
  1  altered, expired, signed by another key, or short of what you required
  2  the call or a file cannot be understood
  3  intact, but no key was supplied, so anyone could have made it";

/// Enough for the bundle of the largest run that can be sealed by default.
const MAX_FILE: u64 = 1 << 30;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Bundles, receipts or folders of them; with --receipt, a manifest
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The issuer's public key, which you got beforehand; may be repeated
    #[arg(long, value_name = "PEM")]
    key: Vec<PathBuf>,
    /// The receipt of the manifest
    #[arg(long, value_name = "FILE|URL")]
    receipt: Option<String>,
    /// Fail if another tool ran or may have; `name*` matches by prefix
    #[arg(long, value_name = "TOOLS", value_delimiter = ',')]
    allow: Option<Vec<String>>,
    /// Fail unless the verdict is this
    #[arg(long, value_parser = ["safe"])]
    require: Option<String>,
    /// Fail unless the witnesses of this tlog-policy file have cosigned
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Fail without an RFC 3161 timestamp from under one of these root certificates
    #[arg(long, value_name = "PEM")]
    timestamp_root: Option<PathBuf>,
    /// Print one JSON object for each file
    #[arg(long)]
    json: bool,
}

struct Check {
    trust: Trust,
    receipt: Option<Vec<u8>>,
    now: Timestamp,
}

#[derive(Serialize)]
struct Line<'l, T> {
    path: &'l str,
    status: u8,
    problem: Option<String>,
    #[serde(flatten)]
    shown: Option<T>,
}

pub(super) fn run(args: &Args) -> anyhow::Result<u8> {
    let mut check = Check {
        trust: trust(args)?,
        receipt: args.receipt.as_deref().map(receipt).transpose()?,
        now: Timestamp::now(),
    };
    let files = inputs::files(&args.paths, &["json"])?;
    ensure!(!files.is_empty(), "there is no .json file to verify in that folder");

    let (mut statuses, mut history) = (Vec::new(), History::default());
    let mut report = |path: &Path, result: &anyhow::Result<Verified>| {
        let status = match result {
            Ok(verified) if verified.issuer == Issuer::Confirmed => 0,
            Ok(_) => 3,
            Err(error) => error.downcast_ref().map_or(2, Error::exit_status),
        };
        statuses.push(status);
        if let Ok(verified) = result {
            history.add(path.to_owned(), verified);
        }
        // A reader that has seen enough must not change the verdict on the remaining files.
        let _ = out(show(&path.to_string_lossy(), status, result, args.json));
    };
    // A run that goes on in others is judged last, when it is known whether those are accepted.
    let (mut acceptance, mut continued) = (Acceptance::default(), Vec::new());
    for inputs::Input { path, .. } in &files {
        let result = check.file(path);
        match result.as_ref().map_err(anyhow::Error::downcast_ref) {
            Ok(verified) => acceptance.add(Ok(verified)),
            Err(Some(error @ Error::Unmet(Unmet::Continued { .. }))) => {
                acceptance.add(Err(error));
                continued.push(path);
                continue;
            }
            Err(_) => {}
        }
        report(path, &result);
    }
    check.trust.accepted_runs = acceptance.accepted_runs();
    continued.into_iter().for_each(|path| report(path, &check.file(path)));

    for fork in history.forks() {
        statuses.push(1);
        let _ = out(show_fork(fork, args.json));
    }
    // The files are read again, so that no more than two revisions are in memory at once.
    for (earlier, later) in history.successions() {
        if let [Some(earlier), Some(later)] = [earlier, later].map(|path| check.file(path).ok()?.run) {
            let changes = compare_revisions(&earlier, &later);
            let status = u8::from(changes.is_alarming());
            statuses.push(status);
            let _ = out(show_changes(&earlier, &later, &changes, status, args.json));
        }
    }
    if !args.json && statuses.iter().any(|status| matches!(status, 0 | 3)) {
        let _ = out(report::LIMITS);
    }
    if !args.json && files.len() > 1 {
        let failed = statuses.iter().filter(|status| matches!(status, 1 | 2)).count();
        let _ = out(format!(
            "\n{} files checked, {failed} {}.\n",
            files.len(),
            if failed == 1 { "problem" } else { "problems" }
        ));
    }
    Ok([2, 1, 3].into_iter().find(|worst| statuses.contains(worst)).unwrap_or(0))
}

pub(super) fn show(path: &str, status: u8, result: &anyhow::Result<Verified>, json: bool) -> String {
    let problem = result.as_ref().err().map(|error| format!("{error:#}"));
    if json {
        return json_line(&Line { path, status, problem, shown: result.as_ref().ok().map(report::to_json) });
    }
    let path = printable(path);
    let heading = match result.as_ref().map_err(|error| error.downcast_ref()) {
        Ok(verified) => {
            return format!("{path}: {}\n\n{}\n", report::heading(verified), report::describe(verified));
        }
        Err(Some(Error::Altered(_))) => "ALTERED OR UNSOUND",
        Err(Some(Error::Unmet(_))) => "NOT ACCEPTED",
        Err(_) => "CANNOT BE READ",
    };
    format!("{path}: {heading}: {}\n\n", printable(&problem.unwrap_or_default()))
}

fn show_changes(earlier: &Run, later: &Run, changes: &Changes, status: u8, json: bool) -> String {
    if !json {
        return report::describe_changes(earlier, later, changes) + "\n";
    }
    let numbers = |calls: &[&evidence::Call]| calls.iter().map(|call| call.seq).collect::<Vec<_>>();
    json_line(&serde_json::json!({
        "run_id": later.params.run_id,
        "revisions": [earlier.params.revision, later.params.revision],
        "status": status,
        "verdicts": [earlier.verdict, later.verdict],
        "supersedes_another": changes.supersedes_another,
        "vanished": numbers(&changes.vanished),
        "added": numbers(&changes.added),
        "changed": changes.changed.iter().map(|(_, call)| call.seq).collect::<Vec<_>>(),
    }))
}

fn show_fork(Fork { run_id, revision, files, .. }: &Fork<PathBuf>, json: bool) -> String {
    let paths = files.each_ref().map(|path| path.to_string_lossy());
    if json {
        return json_line(
            &serde_json::json!({"run_id": run_id, "revision": revision, "status": 1, "forked": paths}),
        );
    }
    let paths = paths.join(" and ");
    format!(
        "ALARM: one key has signed two manifests as revision {revision} of run {run_id}: {}\n\n",
        printable(&paths)
    )
}

impl Check {
    fn file(&self, path: &Path) -> anyhow::Result<Verified> {
        let file = read(path)?;
        Ok(match &self.receipt {
            Some(receipt) => evidence::verify_manifest(&file, receipt, &self.trust, self.now)?,
            None => evidence::verify(&file, &self.trust, self.now)?,
        })
    }
}

fn trust(args: &Args) -> anyhow::Result<Trust> {
    let mut trust = Trust::keys(keys(&args.key)?);
    trust.allow = args
        .allow
        .as_ref()
        .map(|tools| tools.iter().map(|tool| tool.trim()).filter(|tool| !tool.is_empty()).collect());
    trust.require_safe = args.require.is_some();
    if let Some(path) = &args.policy {
        trust.policy = Some(text(path)?.parse().with_context(|| path.display().to_string())?);
    }
    trust.timestamp_roots = args.timestamp_root.as_deref().map(client::timestamp_roots).transpose()?;
    Ok(trust)
}

pub(super) fn keys(files: &[PathBuf]) -> anyhow::Result<Vec<PublicKey>> {
    let mut keys = Vec::new();
    for path in files {
        keys.extend(PublicKey::all_from_pem(&text(path)?).with_context(|| path.display().to_string())?);
    }
    Ok(keys)
}

pub(super) fn text(path: &Path) -> anyhow::Result<String> {
    read(path).and_then(|bytes| Ok(String::from_utf8(bytes)?)).with_context(|| path.display().to_string())
}

fn receipt(place: &str) -> anyhow::Result<Vec<u8>> {
    if !place.starts_with("http://") && !place.starts_with("https://") {
        return read(place.as_ref()).with_context(|| place.to_owned());
    }
    let fetch = || {
        let url = place.parse()?;
        let client = BlockingClient::new(&url, &Default::default(), Duration::from_secs(30))?;
        let Answer { status, body } = client.get(url, 16 << 20)?;
        ensure!(status.is_success(), "the server answered {status}; check the receipt's id");
        Ok(body)
    };
    let envelope = fetch().context("the receipt cannot be fetched")?;
    let said: serde_json::Value = serde_json::from_slice(&envelope).unwrap_or_default();
    if let Some(next) = said["superseded_by"].as_str() {
        warn(format_args!(
            "The server says that a later revision of this run exists, with the receipt {next}."
        ));
    }
    Ok(envelope)
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut bytes = Vec::new();
    if size <= MAX_FILE {
        bytes.reserve_exact(size as usize + 1);
        file.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    }
    ensure!(size.max(bytes.len() as u64) <= MAX_FILE, "the file is larger than 1 GiB, which no evidence is");
    Ok(bytes)
}
