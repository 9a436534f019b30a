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
    write(path, contents, 0o600).map_err(Error::file(path))
}

/// The same for a file that others read, as far as the umask allows. Its folder is made if need be.
pub(crate) fn publish(path: &Path, contents: &[u8]) -> Result<()> {
    let folder = folder_of(path);
    create_folder(folder).map_err(Error::file(folder))?;
    write(path, contents, 0o666).map_err(Error::file(path))
}

pub(crate) fn create_folder(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.exists()).collect();
    std::fs::create_dir_all(path)?;
    missing.into_iter().try_for_each(sync_name)
}

fn write(path: &Path, contents: &[u8], #[cfg_attr(not(unix), expect(unused))] mode: u32) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    let mut file = builder.tempfile_in(folder_of(path))?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_name(path)
}

/// A new name is durable once the folder that holds it is synced.
pub(crate) fn sync_name(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(folder_of(path))?.sync_all() } else { Ok(()) }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
