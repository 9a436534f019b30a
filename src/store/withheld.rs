//! How many values scrubbing has withheld under each attribute key.

use super::backend::row;
use super::tx::Tx;
use crate::capture::scrub::MAX_COUNTED_KEYS;
use crate::error::Result;

/// `counts` must be sorted, so that two transactions cannot wait for each other.
pub(crate) fn add<'k>(tx: &mut Tx, counts: impl Iterator<Item = (&'k str, u64)>) -> Result<()> {
    let sql = "INSERT INTO withheld SELECT $1, $2 \
               WHERE EXISTS (SELECT 1 FROM withheld WHERE key = $1) OR (SELECT count(*) FROM withheld) < $3 \
               ON CONFLICT (key) DO UPDATE SET total = withheld.total + excluded.total";
    tx.execute(sql, &counts.map(|(key, count)| row![key, count, MAX_COUNTED_KEYS]).collect::<Vec<_>>())
}

pub(crate) fn counts(tx: &mut Tx) -> Result<Vec<(String, u64)>> {
    tx.all("SELECT key, total FROM withheld ORDER BY total DESC, key", &[[]], |row| {
        Ok((row.get(0)?, row.get(1)?))
    })
}
