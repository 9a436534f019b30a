//! Reads OTLP files into the store for `spanseal seal`, and accounts for what could not be read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::fs::File;
use std::io::{ErrorKind, Write as _};
use std::path::Path;

use anyhow::Context as _;
use indicatif::ProgressBar;

use super::inputs::Input;
use super::terminal::{counted, warn};
use crate::archive::RunState;
use crate::capture::{Batch, ScrubbedCopy};
use crate::error::{Error, RunError};
use crate::evidence::RunId;
use crate::operations::Store;
use crate::otlp::Signal;
use crate::otlp::envelope::{self, Packer};
use crate::otlp::file::{self, Entry, Loss, Unread};
use crate::otlp::item::{Refusal, mark_unreadable};
use crate::otlp::schema::span;
use crate::otlp::wire::{Wire, put};
use crate::recorder::Recorder;

/// A larger request is cut into pieces of this size, which stay within the limits of one request.
const PIECE: usize = 1 << 20;
/// About how much is stored under one sync.
const COMMIT: usize = 8 << 20;
/// How many of one file's problems are printed.
const MAX_MESSAGES: u64 = 10;

pub(super) struct Import<'a> {
    store: &'a Store,
    recorder: Recorder,
    scrubbed: Option<&'a Path>,
    progress: ProgressBar,
    /// What has been read and is not yet stored.
    pending: Vec<Batch>,
    /// The file and line of each pending batch.
    places: Vec<String>,
    pending_size: usize,
    copies: u64,
    loss: Loss,
    summary: Summary,
}

/// What the files held.
#[derive(Default)]
pub(super) struct Summary {
    /// The runs to seal.
    pub(super) runs: BTreeSet<RunId>,
    pub(super) accepted: u64,
    /// How many files had requests, or were empty.
    pub(super) otlp_files: u64,
    /// How many items were refused, by the reason for the first one in their request.
    refused: BTreeMap<String, u64>,
    /// How many files could not be read in full.
    unread_files: u64,
    /// How many runs were given a gap because of those.
    marked_runs: u64,
}

impl<'a> Import<'a> {
    pub(super) fn new(
        store: &'a Store,
        scrubbed: Option<&'a Path>,
        progress: ProgressBar,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            store,
            recorder: Recorder::new(store)?,
            scrubbed,
            progress,
            pending: Vec::new(),
            places: Vec::new(),
            pending_size: 0,
            copies: 0,
            loss: Loss::default(),
            summary: Summary::default(),
        })
    }

    /// Reads one file. What is wrong with it is printed and counted; only a failure to store is an error.
    pub(super) fn file(&mut self, Input { path, found }: &Input) -> anyhow::Result<()> {
        let (mut requests, mut problems, mut is_empty) = (0, 0, true);
        let opened = File::open(path).map(|file| self.progress.wrap_read(file));
        let mut each = |line: Option<u64>, entry| {
            is_empty = false;
            let place = format!(
                "{}{}",
                path.display(),
                line.map(|line| format!(", line {line}")).unwrap_or_default()
            );
            let problem = match entry {
                Entry::Request { signal, protobuf } => {
                    requests += 1;
                    self.request(signal, protobuf, &place)?
                }
                Entry::Unread(Unread { problem, loss }) => {
                    self.loss.add(loss);
                    Some(problem.to_string())
                }
                Entry::AlsoLost(loss) => {
                    self.loss.add(loss);
                    None
                }
                Entry::Unrelated if line.is_some() => {
                    self.warn(format_args!(
                        "{place} is not OTLP, and is passed over, as are other such lines"
                    ));
                    None
                }
                Entry::Unrelated if *found || problems > 0 => {
                    self.warn(format_args!("{place} is not OTLP, and is passed over"));
                    None
                }
                Entry::Unrelated => {
                    Some("it is not OTLP: it has no resourceSpans, resourceLogs or resourceMetrics".into())
                }
            };
            if let Some(problem) = problem {
                problems += 1;
                if problems <= MAX_MESSAGES {
                    self.warn(format_args!("{place}: {problem}"));
                }
            }
            if self.pending_size >= COMMIT { self.commit() } else { Ok(()) }
        };
        match opened {
            Ok(file) => file::read(file, each)?,
            Err(error) => each(None, Entry::Unread(Unread::of_any_run(error)))?,
        }
        if is_empty {
            self.warn(format_args!("{} is empty", path.display()));
        }
        if problems > MAX_MESSAGES {
            self.warn(format_args!(
                "{}: {}",
                path.display(),
                counted(problems - MAX_MESSAGES, "more problem")
            ));
        }
        self.summary.otlp_files += u64::from(requests > 0 || is_empty);
        self.summary.unread_files += u64::from(problems > 0);
        Ok(())
    }

    /// Stores what is pending, and gives a gap to the runs that may lack spans.
    pub(super) fn finish(mut self) -> anyhow::Result<Summary> {
        self.commit()?;
        self.mark_incomplete_runs()?;
        self.recorder.save_counts()?;
        self.progress.finish_and_clear();
        Ok(self.summary)
    }

    /// Adds a request to the pending batches. Returns the cause if it is refused as a whole.
    fn request(&mut self, signal: Signal, request: Vec<u8>, place: &str) -> anyhow::Result<Option<String>> {
        match self.capture(signal, request, place) {
            Ok(()) => Ok(None),
            Err(error @ (Error::BadRequest(_) | Error::TooLarge(_))) => {
                self.loss.any_run = true;
                Ok(Some(error.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn capture(&mut self, signal: Signal, request: Vec<u8>, place: &str) -> Result<(), Error> {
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
        self.summary.runs.extend(self.recorder.commit(&mut batches, None)?.runs);
        for (batch, place) in batches.into_iter().zip(std::mem::take(&mut self.places)) {
            self.summary.accepted += batch.accepted;
            if let Some(refusal) = batch.refusal {
                // A refused span gives its own run a gap, unless it is the trace id that cannot be read.
                self.loss.any_run |= refusal == Refusal::IdEncoding("traceId");
                *self.summary.refused.entry(refusal.to_string()).or_default() += batch.refused;
                let refused = counted(batch.refused, "item");
                self.warn(format_args!("{place}: {refused} refused, the first because {refusal}"));
            }
            batch.copies.iter().try_for_each(|copy| self.write_copy(copy))?;
        }
        Ok(())
    }

    /// Records a refused span in each run that unread input may have spans of, so that it is not signed `safe`.
    ///
    /// Those are the stored runs that the input names. If it could be of any run, they are also all that are
    /// about to be signed. A run that was sealed before and has gained nothing keeps its seal.
    fn mark_incomplete_runs(&mut self) -> anyhow::Result<()> {
        let Loss { named, any_run } = std::mem::take(&mut self.loss);
        let unnamed = self.summary.runs.difference(&named).filter(|_| any_run);
        let mut incomplete = Vec::new();
        for run in named.iter().chain(unnamed) {
            match self.store.run(&run.to_string()).map(|summary| summary.state) {
                Ok(RunState::Sealed) if !named.contains(run) => {}
                Ok(RunState::Expired) | Err(Error::Run(RunError::NotFound(_))) => {}
                Ok(_) => incomplete.push(*run),
                Err(error) => return Err(error.into()),
            }
        }
        for request in refused_spans(&incomplete) {
            let batch = self.recorder.capture(Signal::Traces, &request, None, false)?;
            self.summary.runs.extend(self.recorder.commit(&mut [batch], None)?.runs);
        }
        self.summary.marked_runs = incomplete.len() as u64;
        Ok(())
    }

    /// Writes to the next free number, so that the copies of an earlier `seal` are kept.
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

    fn warn(&self, line: impl Display) {
        self.progress.suspend(|| warn(line));
    }
}

impl Summary {
    /// A phrase for each way in which input was not used.
    pub(super) fn faults(&self) -> Vec<String> {
        let refusals = self.refused.iter();
        let mut faults: Vec<_> = refusals
            .map(|(reason, &count)| format!("{} refused because {reason}", counted(count, "item")))
            .collect();
        if self.unread_files > 0 {
            faults.push(format!(
                "{} could not be read in full, as said above",
                counted(self.unread_files, "file")
            ));
        }
        if self.marked_runs > 0 {
            let runs = counted(self.marked_runs, "run");
            faults
                .push(format!("{runs} may lack spans for that reason, and got the gap capture.data_dropped"));
        }
        faults
    }
}

/// Requests with one unreadable span of each run.
fn refused_spans(runs: &[RunId]) -> Vec<Vec<u8>> {
    // At about 20 bytes a span, a request of this size is well within the limit on traces.
    let mut packer = Packer::new(PIECE / 4, 0);
    for run in runs {
        packer.item(|out| {
            put(out, span::TRACE_ID, Wire::Bytes(&run.0));
            mark_unreadable(out, None);
        });
    }
    packer.finish()
}
