//! The files that paths on the command line stand for.

use std::path::{Path, PathBuf};

use anyhow::Context as _;

pub(super) struct Input {
    pub(super) path: PathBuf,
    /// It was found in a folder, which may hold other things too.
    pub(super) found: bool,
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
    let mut entries: Vec<_> = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<_, _>>)
        .with_context(|| folder.display().to_string())?;
    entries.sort_by_cached_key(std::fs::DirEntry::file_name);
    // Names with a dot first are those of editors, of macOS and of files still being written.
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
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
