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

/// Less than this stays in the database, where it needs no sync of its own.
const WORTHWHILE: usize = 48 << 10;

/// A segment takes nothing more once it has this size, so that it can be deleted some day.
const FULL: u64 = 32 << 20;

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
    /// Whether a segment may have lost its last value.
    untidy: bool,
    /// What the current transaction has released, and must be overwritten once it has committed.
    pub(super) released: Vec<Extent>,
}

impl Segments {
    pub(super) fn new(data: &Path) -> Self {
        Self {
            folder: data.join(FOLDER),
            buffer: Vec::new(),
            direct: cfg!(target_os = "linux"),
            untidy: true,
            released: Vec::new(),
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
        if size < WORTHWHILE {
            return Ok(None);
        }
        let mut newest = db.prepare_cached("SELECT no FROM segments WHERE open = ?")?;
        let mut segment: Option<i64> = newest.query_row([stream as i64], |row| row.get(0)).optional()?;
        let (segment, offset) = loop {
            // The file's own length counts, so bytes of a commit whose fate is unknown are never overwritten.
            let length =
                segment.and_then(|segment| self.path(segment).metadata().ok()).map(|file| file.len());
            match segment.zip(length) {
                Some((segment, length)) if length < FULL => {
                    break (segment, length.next_multiple_of(BLOCK as u64));
                }
                _ => segment = Some(self.start(db, stream)?),
            }
        };
        let written = self.with_file(segment, true, |file, buffer| {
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
        let ((segment, offset), start) = (locate(extent), out.len());
        let read = self.with_file(segment, extent.size >= WORTHWHILE, |file, buffer| {
            let mut skip = offset as usize % BLOCK;
            file.seek(SeekFrom::Start(offset - skip as u64))?;
            out.truncate(start);
            out.reserve(extent.size.min(FULL as usize));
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
        for extents in extents.chunk_by(|&a, &b| locate(a).0 == locate(b).0) {
            let size: usize = extents.iter().map(|extent| extent.size).sum();
            self.untidy |= update
                .query_row((size as i64, locate(extents[0]).0), |row| row.get(0))
                .optional()?
                .unwrap_or(false);
        }
        // Ciphertext is worthless without its key, and a copy was meant to leave.
        if stream == Stream::Manifests {
            self.released.extend(extents);
        }
        Ok(())
    }

    /// Marks the segments that nothing points to. They may go once this transaction is durable, and not before:
    /// a power cut could bring back the rows that an unsynced commit deleted.
    pub(super) fn condemn(&mut self, db: &Connection) -> Result<Vec<i64>> {
        if !std::mem::take(&mut self.untidy) {
            return Ok(Vec::new());
        }
        let mut mark =
            db.prepare_cached("UPDATE segments SET live = -1 WHERE live <= 0 AND open IS NULL RETURNING no")?;
        Ok(mark.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Finishes what a durable commit has decided. A segment that cannot be deleted now is condemned again later.
    pub(super) fn sweep(&mut self, db: &Connection, condemned: &[i64]) -> Result<()> {
        for extent in std::mem::take(&mut self.released) {
            let (segment, offset) = locate(extent);
            if !condemned.contains(&segment) {
                let wipe = |file: &mut File, _: &mut [u8]| {
                    file.seek(SeekFrom::Start(offset))?;
                    io::copy(&mut io::repeat(0).take(extent.size as u64), file).map(drop)
                };
                self.with_file(segment, false, wipe).map_err(|error| self.failure(segment, error))?;
            }
        }
        for &segment in condemned {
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
        self.untidy = true;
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
        direct: bool,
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
        match attempt(direct && self.direct) {
            Err(error) if error.kind() == ErrorKind::InvalidInput && direct && self.direct => {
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

fn locate(extent: Extent) -> (i64, u64) {
    (extent.address >> OFFSET_BITS, extent.address.cast_unsigned() & ((1 << OFFSET_BITS) - 1))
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
