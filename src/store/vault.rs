//! Where encrypted originals and their wrapped keys are kept, and how they are destroyed.

use std::ops::Range;

use super::backend::row;
use super::intake::part_ids;
use super::runs::RunRow;
use super::tx::Tx;
use crate::capture::facts::{Record, RecordId};
use crate::error::{Error, Result};
use crate::vault::{Locked, WRAPPED_KEY};

/// The size of each piece but a commit's last. A database copies a value several times as it stores it.
const PIECE: usize = 256 << 10;

const DESTROYED: [u8; WRAPPED_KEY] = [0; WRAPPED_KEY];

impl Tx<'_> {
    /// Returns the ids of their keys.
    pub(super) fn put_originals(&mut self, all: &[&Locked]) -> Result<Range<i64>> {
        if all.is_empty() {
            return Ok(0..0);
        }
        let size: usize = all.iter().map(|locked| locked.ciphertext.len()).sum();
        let first_key = self.0.reserve_ids("vault_keys", all.len())?;
        let first_piece = self.0.reserve_ids("vault", size.div_ceil(PIECE))?;

        let mut keys = Vec::new();
        let mut piece = Vec::with_capacity(size.min(PIECE));
        let mut written = 0;
        for (id, locked) in (first_key..).zip(all) {
            keys.push(row![id, &locked.key, first_piece, written, locked.ciphertext.len()]);
            let mut rest = &locked.ciphertext[..];
            while let Some(next) =
                rest.split_off(..rest.len().min(PIECE - piece.len())).filter(|next| !next.is_empty())
            {
                piece.extend_from_slice(next);
                written += next.len();
                if piece.len() == PIECE || written == size {
                    let id = first_piece + ((written - 1) / PIECE) as i64;
                    self.insert(
                        "vault (id, first_key, keys, bytes)",
                        &[row![id, first_key, all.len(), &piece[..]]],
                    )?;
                    piece.clear();
                }
            }
        }
        self.insert("vault_keys (id, key, piece, start, length)", &keys)?;
        Ok(first_key..first_key + all.len() as i64)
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
        let sql = "SELECT key, piece, start, length FROM vault_keys WHERE id = $1";
        let found =
            self.first(sql, row![key], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)))?;
        let (key, piece, start, length): (_, usize, usize, usize) =
            found.ok_or_else(|| Error::damaged("a vault key's row is missing"))?;
        let mut ciphertext = Vec::new();
        let pieces = row![piece + start / PIECE, piece + (start + length).div_ceil(PIECE)];
        self.each("SELECT bytes FROM vault WHERE id >= $1 AND id < $2 ORDER BY id", &[pieces], |_, row| {
            row.get(0).map(|bytes| ciphertext.extend_from_slice(bytes))
        })?;
        ciphertext.drain(..(start % PIECE).min(ciphertext.len()));
        ciphertext.truncate(length);
        Ok(Locked { key, ciphertext })
    }

    /// Overwrites the run's wrapped keys and marks, and deletes the ciphertext that no other run shares a piece with.
    pub(crate) fn destroy_originals(&mut self, run: &RunRow) -> Result<()> {
        let keys: Vec<_> = self.all_originals(run)?.into_iter().map(|id| row![id, &DESTROYED]).collect();
        let mut commits: Vec<i64> =
            self.all("UPDATE vault_keys SET key = $2 WHERE id = $1 RETURNING piece", &keys, |row| {
                row.get(0)
            })?;
        commits.dedup();
        let sql = "SELECT id, (SELECT start + length FROM vault_keys WHERE id = first_key + keys - 1) FROM vault WHERE id = $1 \
                   AND NOT EXISTS (SELECT 1 FROM vault_keys WHERE id >= first_key AND id < first_key + keys AND key <> $2)";
        let commits: Vec<_> = commits.into_iter().map(|piece| row![piece, &DESTROYED]).collect();
        let unused: Vec<(usize, usize)> = self.all(sql, &commits, |row| Ok((row.get(0)?, row.get(1)?)))?;
        let unused: Vec<_> =
            unused.into_iter().map(|(first, size)| row![first, first + size.div_ceil(PIECE)]).collect();
        self.execute("DELETE FROM vault WHERE id >= $1 AND id < $2", &unused)?;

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
