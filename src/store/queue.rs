//! Scrubbed copies that wait for the next hop, and counts of what scrubbing withheld.

use super::backend::{Param, Stream, row};
use super::bulk::Bulk;
use super::tx::Tx;
use crate::capture::scrub::MAX_COUNTED_KEYS;
use crate::capture::{Copy, MAX_COPY};
use crate::error::{Error, Result, StoreError};
use crate::otlp::Signal;

/// The most copies that are taken at once.
const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shelf {
    Queue,
    /// What the next hop refused for good.
    SetAside,
}

/// A copy whose bytes have not been read.
pub(crate) struct Shelved {
    pub(crate) id: i64,
    pub(crate) signal: Signal,
    pub(crate) size: usize,
}

impl Shelf {
    fn stream(self) -> Stream {
        match self {
            Self::Queue => Stream::Queue,
            Self::SetAside => Stream::SetAside,
        }
    }

    fn table(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::SetAside => "set_aside",
        }
    }
}

impl Tx<'_> {
    pub(crate) fn shelve(&mut self, shelf: Shelf, copies: &[&Copy]) -> Result<()> {
        let placed =
            self.place(shelf.stream(), &copies.iter().map(|copy| &copy.request[..]).collect::<Vec<_>>())?;
        let rows = copies
            .iter()
            .zip(placed)
            .map(|(copy, [size, address, bytes])| row![copy.signal as i64, size, address, bytes]);
        self.insert(&format!("{} (signal, size, address, bytes)", shelf.table()), &rows.collect::<Vec<_>>())?;
        self.count(shelf, copies.iter().map(|copy| copy.request.len() as i64).sum())
    }

    /// The bytes on these shelves.
    pub(crate) fn shelved(&mut self, shelves: &[Shelf]) -> Result<u64> {
        let names: Vec<_> = shelves.iter().map(|shelf| row![shelf.table()]).collect();
        let slots: Vec<i64> =
            self.all("SELECT total FROM counters WHERE name = $1", &names, |row| row.get(0))?;
        Ok(slots.into_iter().sum::<i64>().max(0).cast_unsigned())
    }

    /// The oldest copies, until their sizes reach `bytes`.
    pub(crate) fn oldest(&mut self, shelf: Shelf, bytes: u64) -> Result<Vec<Shelved>> {
        let sql = format!("SELECT id, signal, size FROM {} ORDER BY id LIMIT $1", shelf.table());
        let mut copies = self.all(&sql, &[row![if bytes == 0 { 0 } else { BATCH }]], |row| {
            let signal = Signal::ALL
                .get(row.get::<usize>(1)?)
                .ok_or_else(|| Error::damaged("a queued copy has no signal"))?;
            Ok(Shelved { id: row.get(0)?, signal: *signal, size: row.get(2)? })
        })?;
        let mut taken = 0;
        copies.retain(|copy| {
            taken += copy.size as u64;
            taken - (copy.size as u64) < bytes
        });
        Ok(copies)
    }

    /// Copies of one signal as one request, since protobuf messages join by concatenation.
    pub(crate) fn joined(&mut self, shelf: Shelf, copies: &[Shelved]) -> Result<Vec<u8>> {
        let sql = format!("SELECT size, address, bytes FROM {} WHERE id = $1", shelf.table());
        let mut request = Vec::with_capacity(copies.iter().map(|copy| copy.size.min(MAX_COPY)).sum());
        for value in self.all(&sql, &ids(copies), |row| Bulk::read(row, 0))? {
            let before = request.len();
            match self.load(value, &mut request) {
                // It must not hold up the copies behind it.
                Err(error @ Error::Store(StoreError::Damaged(_))) => {
                    tracing::error!("a queued copy is lost: {error}");
                    request.truncate(before);
                }
                result => result?,
            }
        }
        Ok(request)
    }

    /// Returns the bytes that were removed.
    pub(crate) fn unshelve(&mut self, shelf: Shelf, copies: &[Shelved]) -> Result<u64> {
        let sql = format!("DELETE FROM {} WHERE id = $1 RETURNING size, address", shelf.table());
        let size = self.delete_bulk(shelf.stream(), &sql, &ids(copies))?;
        self.count(shelf, -size.cast_signed())?;
        Ok(size)
    }

    /// Moves copies to the end of the other shelf.
    pub(crate) fn reshelve(&mut self, from: Shelf, to: Shelf, copies: &[Shelved]) -> Result<u64> {
        let read = |copy: &Shelved| {
            Ok(Copy { signal: copy.signal, request: self.joined(from, std::slice::from_ref(copy))? })
        };
        let moved: Vec<_> = copies.iter().map(read).collect::<Result<_>>()?;
        self.shelve(to, &moved.iter().collect::<Vec<_>>())?;
        self.unshelve(from, copies)
    }

    /// `counts` must be sorted, so that two transactions cannot wait for each other.
    pub(crate) fn count_withheld<'k>(&mut self, counts: impl Iterator<Item = (&'k str, u64)>) -> Result<()> {
        let sql = "INSERT INTO withheld SELECT $1, $2 \
                   WHERE EXISTS (SELECT 1 FROM withheld WHERE key = $1) OR (SELECT count(*) FROM withheld) < $3 \
                   ON CONFLICT (key) DO UPDATE SET total = withheld.total + excluded.total";
        self.execute(sql, &counts.map(|(key, count)| row![key, count, MAX_COUNTED_KEYS]).collect::<Vec<_>>())
    }

    pub(crate) fn withheld(&mut self) -> Result<Vec<(String, u64)>> {
        self.all("SELECT key, total FROM withheld ORDER BY total DESC, key", &[[]], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
    }

    fn count(&mut self, shelf: Shelf, bytes: i64) -> Result<()> {
        let sql = "INSERT INTO counters VALUES ($1, $2, $3) ON CONFLICT (name, slot) DO UPDATE SET total = counters.total + excluded.total";
        let slot = self.0.slot();
        if bytes == 0 { Ok(()) } else { self.execute(sql, &[row![shelf.table(), slot, bytes]]) }
    }
}

fn ids(copies: &[Shelved]) -> Vec<[Param<'static>; 1]> {
    copies.iter().map(|copy| row![copy.id]).collect()
}
