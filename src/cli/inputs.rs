//! The files that paths on the command line stand for.

use std::collections::HashSet;
use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

pub(super) struct Input {
    pub(super) path: PathBuf,
    /// It was found in a folder, which may hold other things too.
    pub(super) found: bool,
}

/// Everything under some paths.
#[derive(Default)]
pub(super) struct Listing {
    pub(super) files: Vec<Input>,
    pub(super) skipped: Vec<Skipped>,
    /// The real paths of the folders that have been listed, so that a link cannot lead in a circle.
    visited: HashSet<PathBuf>,
    /// The real paths of the folders that the command writes to.
    outputs: Vec<PathBuf>,
}

/// Something in a folder that is not read.
pub(super) struct Skipped {
    pub(super) path: PathBuf,
    /// It completes "the path is …".
    pub(super) reason: &'static str,
}

impl Listing {
    /// The paths themselves, and every file under each folder, in the order of their names. One of the
    /// `outputs` is searched only if it is among the paths.
    pub(super) fn new(paths: &[PathBuf], outputs: &[&Path]) -> anyhow::Result<Self> {
        let outputs = outputs.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
        let mut listing = Self { outputs, ..Self::default() };
        for path in paths {
            match path.metadata().with_context(|| path.display().to_string())?.is_dir() {
                true => listing.add_folder(path)?,
                false => listing.files.push(Input { path: path.clone(), found: false }),
            }
        }
        Ok(listing)
    }

    fn add_folder(&mut self, folder: &Path) -> anyhow::Result<()> {
        if !self.visited.insert(folder.canonicalize().with_context(|| folder.display().to_string())?) {
            return Ok(());
        }
        for entry in entries(folder)? {
            let path = entry.path();
            let reason = match path.metadata() {
                Ok(kind) if kind.is_dir() && is_hidden(&entry) => "a hidden folder",
                Ok(kind) if kind.is_dir() => {
                    if !path.canonicalize().is_ok_and(|real| self.outputs.contains(&real)) {
                        self.add_folder(&path)?;
                        continue;
                    }
                    "a folder that this command writes to"
                }
                // Opening a pipe could wait for ever.
                Ok(kind) if !kind.is_file() => "not a regular file",
                // A link that leads nowhere is listed too, and is reported when it is opened.
                _ => {
                    self.files.push(Input { path, found: true });
                    continue;
                }
            };
            self.skipped.push(Skipped { path, reason });
        }
        Ok(())
    }
}

/// The paths themselves, and under each folder the files with one of `extensions`, in the order of their names.
pub(super) fn files(paths: &[PathBuf], extensions: &[&str]) -> anyhow::Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => search(path, extensions, &mut inputs)?,
            false => inputs.push(Input { path: path.clone(), found: false }),
        }
    }
    Ok(inputs)
}

fn search(folder: &Path, extensions: &[&str], inputs: &mut Vec<Input>) -> anyhow::Result<()> {
    // Hidden files are those of editors, of macOS and of programs that are still writing them.
    for entry in entries(folder)?.iter().filter(|entry| !is_hidden(entry)) {
        let path = entry.path();
        // A link to a folder is not followed, since it could lead in a circle.
        if entry.file_type()?.is_dir() {
            search(&path, extensions, inputs)?;
        } else if path
            .extension()
            .is_some_and(|found| extensions.iter().any(|wanted| found.eq_ignore_ascii_case(wanted)))
        {
            inputs.push(Input { path, found: true });
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> anyhow::Result<Vec<DirEntry>> {
    let mut entries: Vec<_> = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<_, _>>)
        .with_context(|| folder.display().to_string())?;
    entries.sort_by_cached_key(DirEntry::file_name);
    Ok(entries)
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.file_name().as_encoded_bytes().starts_with(b".")
}
