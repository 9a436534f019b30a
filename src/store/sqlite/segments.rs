//! Append-only files for large values.
//!
//! SQLite would copy such a value five times and write it twice. Here it is written once, past the page cache,
//! and synced before the transaction that points to it commits. So there is nothing to recover: a crash
//! leaves at most some bytes that no row points to. Only the holder of the write lock appends.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read as _, Seek as _, SeekFrom, Write as _};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension as _};

use crate::error::{Error, Result, StoreError};
use crate::files;
use crate::store::backend::{Extent, Stream};

const FOLDER: &str = "segments";

/// Values that together are smaller than this stay in the database, where they need no sync of their own.
const MIN_BYTES: usize = 48 << 10;

/// Once a segment has this size, a new one is started. Only a segment that is no longer appended to can be
/// deleted.
const SEGMENT_BYTES: u64 = 32 << 20;

/// Direct I/O moves whole blocks, from and to memory that is aligned likewise.
const BLOCK: usize = 4096;
const BUFFER: usize = 1 << 20;

/// An address is a segment's number and an offset in it.
const OFFSET_BITS: u32 = 36;

pub(super) struct Segments {
    folder: PathBuf,
    buffer: Vec<u8>,
    /// Whether to bypass the page cache. Not every file system lets us.
    direct: bool,
    /// Whether there may be a segment that no row points to any more, so that the next durable commit should
    /// look.
    may_have_unused: bool,
    /// The values that the current transaction has deleted, and that are overwritten with zeros after its
    /// commit.
    pub(super) to_overwrite: Vec<Extent>,
}

/// How a segment's file is read or written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Io {
    /// Past the page cache, where the file system allows that.
    Direct,
    Cached,
}

/// An address, taken apart.
struct Location {
    segment: i64,
    offset: u64,
}

impl Segments {
    pub(super) fn new(data: &Path) -> Self {
        Self {
            folder: data.join(FOLDER),
            buffer: Vec::new(),
            direct: cfg!(target_os = "linux"),
            may_have_unused: true,
            to_overwrite: Vec::new(),
        }
    }

    /// The address of the first value, which the others follow. `None` if they are better kept in their rows.
    pub(super) fn append(
        &mut self,
        db: &Connection,
        stream: Stream,
        values: &[&[u8]],
    ) -> Result<Option<i64>> {
        let size: usize = values.iter().map(|value| value.len()).sum();
        if size < MIN_BYTES {
            return Ok(None);
        }
        let mut newest = db.prepare_cached("SELECT no FROM segments WHERE open = ?")?;
        let mut segment: Option<i64> = newest.query_row([stream as i64], |row| row.get(0)).optional()?;
        let (segment, offset) = loop {
            // Append at the file's real end, and not where the rows say that it ends. A commit that reported
            // a failure may still have reached the disk, and its bytes must not be overwritten.
            let length =
                segment.and_then(|segment| self.path(segment).metadata().ok()).map(|file| file.len());
            match segment.zip(length) {
                Some((segment, length)) if length < SEGMENT_BYTES => {
                    break (segment, length.next_multiple_of(BLOCK as u64));
                }
                _ => segment = Some(self.start(db, stream)?),
            }
        };
        let written = self.with_file(segment, Io::Direct, |file, buffer| {
            write(file, offset, values, buffer)
                .and_then(|()| file.sync_data())
                .inspect_err(|_| drop(file.set_len(offset)))
        });
        written.map_err(|error| self.failure(segment, error))?;
        db.prepare_cached("UPDATE segments SET live = live + ? WHERE no = ?")?
            .execute((size as i64, segment))?;
        Ok(Some(segment << OFFSET_BITS | offset.cast_signed()))
    }

    pub(super) fn read(&mut self, extent: Extent, out: &mut Vec<u8>) -> Result<()> {
        let (Location { segment, offset }, start) = (locate(extent), out.len());
        let mode = if extent.size >= MIN_BYTES { Io::Direct } else { Io::Cached };
        let read = self.with_file(segment, mode, |file, buffer| {
            let mut skip = offset as usize % BLOCK;
            file.seek(SeekFrom::Start(offset - skip as u64))?;
            out.truncate(start);
            out.reserve(extent.size.min(SEGMENT_BYTES as usize));
            while out.len() - start < extent.size {
                let end = (skip + extent.size - (out.len() - start)).min(BUFFER);
                file.read_exact(&mut buffer[..end.next_multiple_of(BLOCK)])?;
                out.extend_from_slice(&buffer[std::mem::take(&mut skip)..end]);
            }
            Ok(())
        });
        read.map_err(|error| self.failure(segment, error))
    }

    pub(super) fn release(&mut self, db: &Connection, stream: Stream, extents: &[Extent]) -> Result<()> {
        let mut update = db.prepare_cached(
            "UPDATE segments SET live = live - ? WHERE no = ? RETURNING live = 0 AND open IS NULL",
        )?;
        for extents in extents.chunk_by(|&a, &b| locate(a).segment == locate(b).segment) {
            let size: usize = extents.iter().map(|extent| extent.size).sum();
            self.may_have_unused |= update
                .query_row((size as i64, locate(extents[0]).segment), |row| row.get(0))
                .optional()?
                .unwrap_or(false);
        }
        // Only manifests are overwritten. Encrypted originals are unreadable once their key is destroyed, and
        // scrubbed copies hold no content.
        if stream == Stream::Manifests {
            self.to_overwrite.extend(extents);
        }
        Ok(())
    }

    /// Marks the segments that no row points to, and returns their numbers. Their files may be deleted only
    /// once this transaction is on disk: until then, a power cut could bring the deleted rows back.
    pub(super) fn mark_unused(&mut self, db: &Connection) -> Result<Vec<i64>> {
        if !std::mem::take(&mut self.may_have_unused) {
            return Ok(Vec::new());
        }
        let mut update =
            db.prepare_cached("UPDATE segments SET live = -1 WHERE live <= 0 AND open IS NULL RETURNING no")?;
        Ok(update.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// After a commit, overwrites the values that it deleted, and deletes the files of the `unused` segments.
    /// A segment that cannot be deleted now is found by a later [`Self::mark_unused`].
    pub(super) fn delete_released(&mut self, db: &Connection, unused: &[i64]) -> Result<()> {
        for extent in std::mem::take(&mut self.to_overwrite) {
            let Location { segment, offset } = locate(extent);
            if !unused.contains(&segment) {
                let wipe = |file: &mut File, _: &mut [u8]| {
                    file.seek(SeekFrom::Start(offset))?;
                    io::copy(&mut io::repeat(0).take(extent.size as u64), file).map(drop)
                };
                self.with_file(segment, Io::Cached, wipe).map_err(|error| self.failure(segment, error))?;
            }
        }
        for &segment in unused {
            match fs::remove_file(self.path(segment)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(self.failure(segment, error)),
                _ => db.prepare_cached("DELETE FROM segments WHERE no = ?")?.execute([segment])?,
            };
        }
        Ok(())
    }

    /// Copies the segments that the database `copy` points to into the data folder `to`.
    pub(super) fn back_up(&self, copy: &Connection, to: &Path) -> Result<()> {
        let copies = Self::new(to);
        files::create_private_folder(&copies.folder)?;
        for segment in
            copy.prepare("SELECT no FROM segments WHERE live > 0")?.query_map([], |row| row.get(0))?
        {
            let segment = segment?;
            match fs::copy(self.path(segment), copies.path(segment))
                .and_then(|_| File::open(copies.path(segment))?.sync_all())
            {
                // All of it has been forwarded or erased since the database was copied.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                result => result.map_err(Error::file(&copies.path(segment)))?,
            }
        }
        files::sync_name(&copies.path(0)).map_err(Error::file(&copies.folder))
    }

    fn start(&mut self, db: &Connection, stream: Stream) -> Result<i64> {
        db.execute("UPDATE segments SET open = NULL WHERE open = ?", [stream as i64])?;
        db.execute("INSERT INTO segments (open, live) VALUES (?, 0)", [stream as i64])?;
        self.may_have_unused = true;
        let segment = db.last_insert_rowid();
        let create = || {
            files::create_folder(&self.folder)?;
            File::options().create(true).append(true).open(self.path(segment))?;
            files::sync_name(&self.path(segment))
        };
        create().map(|()| segment).map_err(|error| self.failure(segment, error))
    }

    fn with_file(
        &mut self,
        segment: i64,
        mode: Io,
        mut work: impl FnMut(&mut File, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.path(segment);
        if self.buffer.is_empty() {
            self.buffer = vec![0; BUFFER + BLOCK];
        }
        let aligned = self.buffer.as_ptr().addr().wrapping_neg() % BLOCK;
        let mut attempt = |direct: bool| {
            let mut options = File::options();
            #[cfg(target_os = "linux")]
            std::os::unix::fs::OpenOptionsExt::custom_flags(
                &mut options,
                if direct { libc::O_DIRECT } else { 0 },
            );
            work(&mut options.read(true).write(true).open(&path)?, &mut self.buffer[aligned..][..BUFFER])
        };
        let direct = mode == Io::Direct && self.direct;
        match attempt(direct) {
            Err(error) if error.kind() == ErrorKind::InvalidInput && direct => {
                self.direct = false;
                attempt(false)
            }
            result => result,
        }
    }

    fn path(&self, segment: i64) -> PathBuf {
        self.folder.join(format!("{segment:08}"))
    }

    fn failure(&self, segment: i64, error: io::Error) -> Error {
        let problem = format!("{}: {error}", self.path(segment).display());
        Error::Store(match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StoreError::Full,
            ErrorKind::NotFound | ErrorKind::UnexpectedEof => StoreError::Damaged(problem),
            _ => StoreError::Unavailable(format!("{problem}; check the data folder's disk and permissions")),
        })
    }
}

fn locate(extent: Extent) -> Location {
    Location {
        segment: extent.address >> OFFSET_BITS,
        offset: extent.address.cast_unsigned() & ((1 << OFFSET_BITS) - 1),
    }
}

/// Writes `values` one after another, and zeros up to the end of the block.
fn write(file: &mut File, offset: u64, values: &[&[u8]], buffer: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    let mut filled = 0;
    for mut value in values.iter().copied() {
        while !value.is_empty() {
            filled += value.read(&mut buffer[filled..])?;
            if filled == buffer.len() {
                file.write_all(&buffer[..std::mem::take(&mut filled)])?;
            }
        }
    }
    let end = filled.next_multiple_of(BLOCK);
    buffer[filled..end].fill(0);
    file.write_all(&buffer[..end])
}
