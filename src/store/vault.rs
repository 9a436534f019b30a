//! Where encrypted originals and their wrapped keys are kept, and how they are destroyed.

use std::ops::Range;

use super::backend::{Stream, row};
use super::bulk::Bulk;
use super::intake::part_ids;
use super::runs::RunRow;
use super::tx::Tx;
use crate::capture::facts::{Record, RecordId};
use crate::error::{Error, Result};
use crate::vault::{Locked, WRAPPED_KEY};

const DESTROYED: [u8; WRAPPED_KEY] = [0; WRAPPED_KEY];

impl Tx<'_> {
    /// Returns the ids of their keys.
    pub(super) fn put_originals(&mut self, all: &[&Locked]) -> Result<Range<i64>> {
        if all.is_empty() {
            return Ok(0..0);
        }
        let first = self.0.reserve_vault_ids(all.len())?;
        let keys = (first..).zip(all).map(|(id, locked)| row![id, &locked.key]);
        self.insert("vault_keys (id, key)", &keys.collect::<Vec<_>>())?;
        let placed =
            self.place(Stream::Vault, &all.iter().map(|locked| &locked.ciphertext[..]).collect::<Vec<_>>())?;
        let rows = (first..).zip(placed).map(|(id, [size, address, bytes])| row![id, size, address, bytes]);
        self.insert("vault (id, size, address, bytes)", &rows.collect::<Vec<_>>())?;
        Ok(first..first + all.len() as i64)
    }

    /// The keys of the parts that hold these records, and perhaps of a few more.
    pub(crate) fn originals_of(&mut self, run: &RunRow, records: Vec<RecordId>) -> Result<Vec<i64>> {
        Ok(self.parts_with(&[(run, records)])?.into_iter().flatten().filter_map(|part| part.vault).collect())
    }

    /// The keys of all the run's parts, the newest first.
    pub(crate) fn all_originals(&mut self, run: &RunRow) -> Result<Vec<i64>> {
        let ids = part_ids(run.no, 0..run.parts);
        let sql = "SELECT vault FROM parts WHERE id >= $1 AND id < $2 AND vault IS NOT NULL ORDER BY id DESC";
        self.all(sql, &[row![ids.start, ids.end]], |row| row.get(0))
    }

    pub(crate) fn originals(&mut self, key: i64) -> Result<Locked> {
        let sql = "SELECT key, size, address, bytes FROM vault_keys JOIN vault USING (id) WHERE id = $1";
        let found = self.first(sql, row![key], |row| Ok((row.get(0)?, Bulk::read(row, 1)?)))?;
        let (key, value) = found.ok_or_else(|| Error::damaged("an original is missing from the vault"))?;
        let mut ciphertext = Vec::new();
        self.load(value, &mut ciphertext)?;
        Ok(Locked { key, ciphertext })
    }

    /// Overwrites the run's wrapped keys and marks, and deletes its ciphertext.
    pub(crate) fn destroy_originals(&mut self, run: &RunRow) -> Result<()> {
        let ids = self.all_originals(run)?;
        let keys: Vec<_> = ids.iter().map(|&id| row![id, &DESTROYED]).collect();
        self.execute("UPDATE vault_keys SET key = $2 WHERE id = $1", &keys)?;
        let ids: Vec<_> = ids.into_iter().map(|id| row![id]).collect();
        self.delete_bulk(Stream::Vault, "DELETE FROM vault WHERE id = $1 RETURNING size, address", &ids)?;

        let ids = part_ids(run.no, 0..run.parts);
        let parts: Vec<(i64, _)> = self.all(
            "SELECT id, records FROM parts WHERE id >= $1 AND id < $2",
            &[row![ids.start, ids.end]],
            |row| {
                // What is damaged must not keep the keys alive.
                Ok((row.get(0)?, Record::without_marks(row.get(1)?).ok()))
            },
        )?;
        let parts: Vec<_> =
            parts.iter().filter_map(|(id, records)| Some(row![*id, records.as_deref()?])).collect();
        self.execute("UPDATE parts SET records = $2 WHERE id = $1", &parts)
    }
}
