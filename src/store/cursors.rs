//! How far each background job has got, so that it goes on from there after a restart.

use super::backend::row;
use super::tx::Tx;
use crate::error::Result;

pub(crate) fn get(tx: &mut Tx, job: &str) -> Result<Option<i64>> {
    tx.first("SELECT position FROM cursors WHERE job = $1", row![job], |row| row.get(0))
}

pub(crate) fn set(tx: &mut Tx, job: &str, position: i64) -> Result<()> {
    let sql =
        "INSERT INTO cursors VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET position = excluded.position";
    tx.execute(sql, &[row![job, position]])
}

pub(super) fn remove(tx: &mut Tx, job: &str) -> Result<()> {
    tx.execute("DELETE FROM cursors WHERE job = $1", &[row![job]])
}
