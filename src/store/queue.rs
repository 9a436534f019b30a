//! Scrubbed copies that wait for the next hop, and counts of what scrubbing withheld.

use super::backend::row;
use super::tx::Tx;
use crate::capture::Copy;
use crate::capture::scrub::MAX_COUNTED_KEYS;
use crate::error::{Error, Result};
use crate::otlp::Signal;

/// The most copies that are taken at once.
const BATCH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shelf {
    Queue,
    /// What the next hop refused for good.
    SetAside,
}

impl Shelf {
    fn table(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::SetAside => "set_aside",
        }
    }
}

impl Tx<'_> {
    pub(crate) fn shelve(&mut self, shelf: Shelf, copies: &[&Copy]) -> Result<()> {
        let rows: Vec<_> = copies
            .iter()
            .map(|copy| row![copy.signal as i64, copy.request.len(), &copy.request[..]])
            .collect();
        self.insert(&format!("{} (signal, size, request)", shelf.table()), &rows)?;
        self.count(shelf, copies.iter().map(|copy| copy.request.len() as i64).sum())
    }

    /// The bytes on the shelf.
    pub(crate) fn shelved(&mut self, shelf: Shelf) -> Result<u64> {
        let slots: Vec<i64> =
            self.all("SELECT total FROM counters WHERE name = $1", &[row![shelf.table()]], |row| row.get(0))?;
        Ok(slots.into_iter().sum::<i64>().max(0).cast_unsigned())
    }

    /// The ids of the oldest copies, until their sizes reach `bytes`.
    pub(crate) fn oldest(&mut self, shelf: Shelf, bytes: u64) -> Result<Vec<i64>> {
        let (mut ids, mut taken) = (Vec::new(), 0);
        // A few at first, since even the size of a large copy costs a page to read.
        for limit in [8, 64, BATCH] {
            let sql = format!("SELECT id, size FROM {} WHERE id > $1 ORDER BY id LIMIT $2", shelf.table());
            let page: Vec<(i64, u64)> =
                self.all(&sql, &[row![ids.last().copied().unwrap_or(i64::MIN), limit]], |row| {
                    Ok((row.get(0)?, row.get(1)?))
                })?;
            for &(id, size) in &page {
                if taken < bytes {
                    ids.push(id);
                    taken += size;
                }
            }
            if taken >= bytes || page.len() < limit {
                break;
            }
        }
        Ok(ids)
    }

    /// Passes each copy that is still there to `each`.
    pub(crate) fn copies(
        &mut self,
        shelf: Shelf,
        ids: &[i64],
        mut each: impl FnMut(i64, Signal, &[u8]),
    ) -> Result<()> {
        let sql = format!("SELECT signal, request FROM {} WHERE id = $1", shelf.table());
        self.each(&sql, &ids.iter().map(|&id| row![id]).collect::<Vec<_>>(), |index, row| {
            let signal = Signal::ALL
                .get(row.get::<usize>(0)?)
                .ok_or_else(|| Error::damaged("a queued copy has no signal"))?;
            row.get(1).map(|request| each(ids[index], *signal, request))
        })
    }

    /// Returns the bytes that were removed.
    pub(crate) fn unshelve(&mut self, shelf: Shelf, ids: &[i64]) -> Result<u64> {
        let sql = format!("DELETE FROM {} WHERE id = $1 RETURNING size", shelf.table());
        let size: i64 = self
            .all(&sql, &ids.iter().map(|&id| row![id]).collect::<Vec<_>>(), |row| row.get::<i64>(0))?
            .into_iter()
            .sum();
        self.count(shelf, -size)?;
        Ok(size.cast_unsigned())
    }

    /// Moves copies to the end of the other shelf.
    pub(crate) fn reshelve(&mut self, from: Shelf, to: Shelf, ids: &[i64]) -> Result<u64> {
        let mut copies = Vec::new();
        self.copies(from, ids, |_, signal, request| copies.push(Copy { signal, request: request.to_vec() }))?;
        self.shelve(to, &copies.iter().collect::<Vec<_>>())?;
        self.unshelve(from, ids)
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
