//! Where encrypted originals and their wrapped keys are kept, and how they are destroyed.

use std::ops::Range;

use super::backend::{Stream, row};
use super::bulk::{self, Bulk};
use super::conversations;
use super::parts::{self, part_ids};
use super::runs::RunRow;
use super::tx::Tx;
use crate::capture::record::{Record, RecordId};
use crate::error::{Error, Result};
use crate::vault::{Encrypted, MAX_WRAPPED_KEY};

/// Returns the ids of their keys.
pub(super) fn put(tx: &mut Tx, all: &[&Encrypted]) -> Result<Range<i64>> {
    if all.is_empty() {
        return Ok(0..0);
    }
    let first = tx.connection.reserve_vault_ids(all.len())?;
    let keys = (first..).zip(all).map(|(id, locked)| row![id, &locked.key[..]]);
    tx.insert("vault_keys (id, key)", &keys.collect::<Vec<_>>())?;
    let placed =
        bulk::place(tx, Stream::Vault, &all.iter().map(|locked| &locked.ciphertext[..]).collect::<Vec<_>>())?;
    let rows = (first..).zip(placed).map(|(id, [size, address, bytes])| row![id, size, address, bytes]);
    tx.insert("vault (id, size, address, bytes)", &rows.collect::<Vec<_>>())?;
    Ok(first..first + all.len() as i64)
}

/// The vault ids of the parts that hold these records, and perhaps of a few more.
pub(crate) fn of_records(tx: &mut Tx, run: &RunRow, records: Vec<RecordId>) -> Result<Vec<i64>> {
    Ok(parts::holding(tx, &[(run, records)])?.into_iter().flatten().filter_map(|part| part.vault).collect())
}

/// The vault ids of all the run's parts, the newest first.
pub(crate) fn of_run(tx: &mut Tx, run: &RunRow) -> Result<Vec<i64>> {
    let ids = part_ids(run.no, 0..run.parts);
    let sql = "SELECT vault FROM parts WHERE id >= $1 AND id < $2 AND vault IS NOT NULL ORDER BY id DESC";
    tx.all(sql, &[row![ids.start, ids.end]], |row| row.get(0))
}

pub(crate) fn read(tx: &mut Tx, key: i64) -> Result<Encrypted> {
    let sql = "SELECT key, size, address, bytes FROM vault_keys JOIN vault USING (id) WHERE id = $1";
    let found = tx.first(sql, row![key], |row| Ok((row.get(0)?, Bulk::read(row, 1)?)))?;
    let (key, value) = found.ok_or_else(|| Error::damaged("an original is missing from the vault"))?;
    let mut ciphertext = Vec::new();
    bulk::load(tx, value, &mut ciphertext)?;
    Ok(Encrypted { key, ciphertext })
}

/// Overwrites the run's wrapped keys and its keyed hashes of content, and deletes its ciphertext.
pub(crate) fn destroy(tx: &mut Tx, run: &RunRow) -> Result<()> {
    conversations::forget_content(tx, run)?;
    let ids = of_run(tx, run)?;
    let keys: Vec<_> = ids.iter().map(|&id| row![id, &[0; MAX_WRAPPED_KEY]]).collect();
    // Zeros of the same length are written in place, whereas a row that changes its size may be moved.
    tx.execute(
        "UPDATE vault_keys SET key = substr($2, 1, CAST(length(key) AS INTEGER)) WHERE id = $1",
        &keys,
    )?;
    let ids: Vec<_> = ids.into_iter().map(|id| row![id]).collect();
    bulk::delete(tx, Stream::Vault, "DELETE FROM vault WHERE id = $1 RETURNING size, address", &ids)?;

    let ids = part_ids(run.no, 0..run.parts);
    let parts: Vec<(i64, _)> = tx.all(
        "SELECT id, records FROM parts WHERE id >= $1 AND id < $2",
        &[row![ids.start, ids.end]],
        |row| {
            // A damaged part is left as it is. An error here would roll back the erasure of the keys.
            Ok((row.get(0)?, Record::without_content_hashes(row.get(1)?).ok()))
        },
    )?;
    let parts: Vec<_> =
        parts.iter().filter_map(|(id, records)| Some(row![*id, records.as_deref()?])).collect();
    tx.execute("UPDATE parts SET records = $2 WHERE id = $1", &parts)
}
