//! `spanseal seal`: from OTLP files to bundles.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::export::warn_if_unvouched;
use super::import::Import;
use super::inputs::{Listing, Skipped};
use super::terminal::{counted, say, warn};
use crate::config::Config;
use crate::error::{Error, RunError};
use crate::evidence::RunId;
use crate::operations::Store;
use crate::operations::handover::Handover;
use crate::sealer::Sealer;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Files of OTLP protobuf or JSON, compressed or not, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write each run's bundle here, as <run_id>.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Also write the scrubbed copies here, as OTLP protobuf
    #[arg(long, value_name = "DIR")]
    scrubbed: Option<PathBuf>,
}

/// What sealing has done.
#[derive(Default)]
struct Written {
    runs: u64,
    calls: u64,
    failures: u64,
}

pub(super) fn run(config: Config, args: &Args) -> anyhow::Result<()> {
    let folders: Vec<&Path> =
        std::iter::once(&args.out).chain(&args.scrubbed).map(PathBuf::as_path).collect();
    let listing = Listing::new(&args.paths, &[&folders[..], &[&config.data]].concat())?;
    for Skipped { path, reason } in &listing.skipped {
        warn(format_args!("{} is {reason}, and is passed over", path.display()));
    }
    ensure!(!listing.files.is_empty(), "that folder has no file");
    for folder in folders {
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    }
    let store = Store::open_or_create(config)?;
    let mut sealer = Sealer::new(&store)?;

    let size =
        listing.files.iter().filter_map(|input| input.path.metadata().ok()).map(|file| file.len()).sum();
    let progress = bar("reading", size, "{bytes}/{total_bytes}")?;
    let mut import = Import::new(&store, args.scrubbed.as_deref(), progress)?;
    listing.files.iter().try_for_each(|input| import.file(input))?;
    let read = import.finish()?;

    let written = seal(&store, &mut sealer, &Vec::from_iter(read.runs.iter().copied()), &args.out)?;
    say(format_args!(
        "Read {}, and wrote {} with {} to {}.",
        counted(read.accepted, "item"),
        counted(written.runs, "run"),
        counted(written.calls, "call"),
        args.out.display()
    ))?;
    let mut faults = read.faults();
    if written.failures > 0 {
        faults.push(format!("sealing failed {}, as said above", counted(written.failures, "time")));
    }
    ensure!(faults.is_empty(), "{}. Any other input is sealed", faults.join("; "));
    ensure!(read.otlp_files > 0, "that folder has no file with OTLP in it");
    if written.runs == 0 {
        warn("No trace has a tool call or an agent's span. docs/frameworks.md says how to turn them on.");
    }
    Ok(())
}

/// Seals the runs, and writes to `out` their bundles and those of the earlier runs that they continue.
fn seal(store: &Store, sealer: &mut Sealer, runs: &[RunId], out: &Path) -> anyhow::Result<Written> {
    let progress = bar("sealing", runs.len() as u64, "{pos}/{len} runs")?;
    let mut written = Written::default();
    let mut report = |error: Error| {
        written.failures += 1;
        progress.suspend(|| warn(error));
    };
    // Any run may continue another, so no bundle is final until all are sealed.
    let mut to_write = runs.to_vec();
    for runs in runs.chunks(1024) {
        match sealer.seal_with_earlier(runs, &mut to_write) {
            Err(error @ Error::Run(_)) => report(error),
            result => result?,
        }
        progress.inc(runs.len() as u64);
    }
    to_write.sort_unstable();
    to_write.dedup();

    let mut handover = Handover::new(store);
    handover.wait_for_all()?;
    progress.reset();
    for runs in to_write.chunks(1024) {
        for run in runs {
            match handover.bundle(&run.to_string()) {
                Ok(bundle) => {
                    let path = out.join(format!("{run}.json"));
                    fs::write(&path, bundle.to_json()).with_context(|| path.display().to_string())?;
                    written.runs += 1;
                    written.calls += bundle.params.call_count;
                }
                // The trace has only a model's requests or a refused span, which do not make it a run.
                Err(Error::Run(RunError::NotFound(_))) => {}
                Err(error) => report(error),
            }
        }
        progress.inc(runs.len() as u64);
    }
    progress.finish_and_clear();
    warn_if_unvouched(handover.finish());
    Ok(written)
}

/// A progress bar, which is drawn only on a terminal.
fn bar(verb: &str, length: u64, count: &str) -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(length)
        .with_style(ProgressStyle::with_template(&format!("{verb} {{wide_bar}} {count}, {{eta}} left"))?))
}
