//! Files that appear whole or not at all.

use std::fs::{DirBuilder, File};
use std::io::{self, Write as _};
use std::path::Path;

use crate::error::{Error, Result};

/// Makes a folder, and any above it, for its owner alone.
pub(crate) fn create_private_folder(path: &Path) -> Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path).map_err(Error::file(path))
}

/// Replaces the file with one that only its owner can read, and that survives a power cut.
pub(crate) fn write_private(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(contents)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        if cfg!(unix) {
            File::open(folder)?.sync_all()?;
        }
        Ok(())
    };
    write().map_err(Error::file(path))
}
