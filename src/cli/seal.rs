//! `spanseal seal`: from OTLP files to bundles.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufReader, ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::export::warn_if_unvouched;
use super::inputs::{self, Input};
use super::terminal::{counted, say, warn};
use crate::capture::{Batch, ScrubbedCopy};
use crate::config::Config;
use crate::error::{Error, RunError};
use crate::evidence::RunId;
use crate::operations::Store;
use crate::operations::handover::Handover;
use crate::otlp::file::{self, Problem};
use crate::otlp::{Signal, envelope};
use crate::recorder::Recorder;
use crate::sealer::Sealer;

/// A larger request is cut into pieces of this size, which stay within the limits of one request.
const PIECE: usize = 1 << 20;
/// About how much is stored under one sync.
const COMMIT: usize = 8 << 20;

#[derive(clap::Args)]
pub(super) struct Args {
    /// OTLP files (.binpb, .json, .jsonl), or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Write each run's bundle here, as <run_id>.json
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Also write the scrubbed copies here, as OTLP protobuf
    #[arg(long, value_name = "DIR")]
    scrubbed: Option<PathBuf>,
}

struct Import<'a> {
    recorder: Recorder,
    scrubbed: Option<&'a Path>,
    progress: ProgressBar,
    pending: Vec<Batch>,
    /// Where each pending batch was read.
    places: Vec<String>,
    pending_size: usize,
    runs: BTreeSet<RunId>,
    copies: u64,
    accepted: u64,
    problems: u64,
}

pub(super) fn run(config: Config, args: &Args) -> anyhow::Result<()> {
    let inputs = inputs::files(&args.paths, &["binpb", "pb", "json", "jsonl", "ndjson"])?;
    ensure!(!inputs.is_empty(), "that folder has no .binpb, .json or .jsonl file");
    let size = |input: &Input| {
        input.path.metadata().map(|file| file.len()).with_context(|| input.path.display().to_string())
    };
    let total = inputs.iter().map(size).sum::<anyhow::Result<u64>>()?;
    for folder in std::iter::once(&args.out).chain(&args.scrubbed) {
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
    }
    let store = Store::open_or_create(config)?;
    let mut sealer = Sealer::new(&store)?;

    let progress = bar("reading", total, "{bytes}/{total_bytes}")?;
    let mut import = Import {
        recorder: Recorder::new(&store)?,
        scrubbed: args.scrubbed.as_deref(),
        progress: progress.clone(),
        pending: Vec::new(),
        places: Vec::new(),
        pending_size: 0,
        runs: BTreeSet::new(),
        copies: 0,
        accepted: 0,
        problems: 0,
    };
    inputs.iter().try_for_each(|input| import.file(input))?;
    import.commit()?;
    import.recorder.save_counts()?;
    progress.finish_and_clear();

    let runs: Vec<_> = std::mem::take(&mut import.runs).into_iter().collect();
    import.progress = bar("sealing", runs.len() as u64, "{pos}/{len} runs")?;
    let (mut sealed, mut calls) = (0, 0);
    let mut handover = Handover::new(&store);
    for runs in runs.chunks(1024) {
        match sealer.seal(runs) {
            Err(error @ Error::Run(_)) => import.complain(format_args!("{error}")),
            result => result?,
        }
        handover.wait_for_all()?;
        for run in runs {
            match handover.bundle(&run.to_string()) {
                Ok(bundle) => {
                    let path = args.out.join(format!("{run}.json"));
                    fs::write(&path, bundle.to_json()).with_context(|| path.display().to_string())?;
                    (sealed, calls) = (sealed + 1, calls + bundle.params.call_count);
                }
                // It has a model's requests or a refused span, but nothing that makes it a run.
                Err(Error::Run(RunError::NotFound(_))) => {}
                Err(error) => import.complain(format_args!("{error}")),
            }
        }
        import.progress.inc(runs.len() as u64);
    }
    import.progress.finish_and_clear();
    warn_if_unvouched(handover.finish());

    say(format_args!(
        "Read {}, and wrote {} with {} to {}.",
        counted(import.accepted, "item"),
        counted(sealed, "run"),
        counted(calls, "call"),
        args.out.display()
    ))?;
    if sealed == 0 && import.problems == 0 {
        warn("No trace has a tool call or an agent's span. docs/frameworks.md says how to turn them on.");
    }
    ensure!(import.problems == 0, "some input could not be used, as said above; any other is sealed");
    Ok(())
}

impl Import<'_> {
    fn file(&mut self, Input { path, found }: &Input) -> anyhow::Result<()> {
        let file = match File::open(path) {
            Ok(file) => BufReader::with_capacity(256 << 10, self.progress.wrap_read(file)),
            Err(error) => {
                self.complain(format_args!("{}: {error}", path.display()));
                return Ok(());
            }
        };
        file::requests(file, |line, request| {
            let place = || {
                format!("{}{}", path.display(), line.map(|line| format!(", line {line}")).unwrap_or_default())
            };
            match request {
                Ok((signal, request)) => match self.request(signal, request, &place()) {
                    Err(error @ (Error::BadRequest(_) | Error::TooLarge(_))) => {
                        self.complain(format_args!("{}: {error}", place()))
                    }
                    result => result?,
                },
                Err(Problem::NotOtlp) if *found => self
                    .progress
                    .suspend(|| warn(format_args!("{} is not OTLP, and is passed over", place()))),
                Err(problem) => self.complain(format_args!("{}: {problem}", place())),
            }
            if self.pending_size >= COMMIT { self.commit() } else { Ok(()) }
        })
    }

    fn request(&mut self, signal: Signal, request: Vec<u8>, place: &str) -> Result<(), Error> {
        let pieces = match request.len() > PIECE {
            true => {
                envelope::split(&{ request }, PIECE).map_err(|error| Error::BadRequest(error.to_string()))?
            }
            false => vec![request],
        };
        for piece in pieces {
            let batch = self.recorder.capture(signal, &piece, None, self.scrubbed.is_some())?;
            self.pending_size += batch.size();
            self.pending.push(batch);
            self.places.push(place.into());
        }
        Ok(())
    }

    fn commit(&mut self) -> anyhow::Result<()> {
        let mut batches = std::mem::take(&mut self.pending);
        self.pending_size = 0;
        self.runs.extend(self.recorder.commit(&mut batches, None)?.runs);
        for (batch, place) in batches.into_iter().zip(std::mem::take(&mut self.places)) {
            self.accepted += batch.accepted;
            if let Some(refusal) = batch.refusal {
                let refused = counted(batch.refused, "item");
                self.progress.suspend(|| {
                    warn(format_args!("{place}: {refused} refused, the first because {refusal}"))
                });
            }
            batch.copies.iter().try_for_each(|copy| self.write_copy(copy))?;
        }
        Ok(())
    }

    /// Copies from an earlier call stay as they are.
    fn write_copy(&mut self, copy: &ScrubbedCopy) -> anyhow::Result<()> {
        let Some(folder) = self.scrubbed else { return Ok(()) };
        loop {
            self.copies += 1;
            let path = folder.join(format!("{}-{:06}.binpb", copy.signal.name(), self.copies));
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                file => {
                    return file
                        .and_then(|mut file| file.write_all(&copy.request))
                        .with_context(|| path.display().to_string());
                }
            }
        }
    }

    fn complain(&mut self, problem: std::fmt::Arguments) {
        self.problems += 1;
        self.progress.suspend(|| warn(problem));
    }
}

/// It shows only on a terminal.
fn bar(verb: &str, length: u64, count: &str) -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(length)
        .with_style(ProgressStyle::with_template(&format!("{verb} {{wide_bar}} {count}, {{eta}} left"))?))
}
