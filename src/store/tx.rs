//! A transaction, and the few ways in which the store's modules run SQL in it.

use super::backend::{Connection, Millis, Param, Row, row};
use crate::error::Result;

/// One transaction. Dropping it rolls it back.
pub(crate) struct Tx<'s>(pub(super) Box<dyn Connection + 's>);

impl Tx<'_> {
    pub(crate) fn commit(self) -> Result<()> {
        self.0.commit()
    }

    /// The store's clock, which all replicas share.
    pub(crate) fn now(&mut self) -> Result<Millis> {
        self.0.now()
    }

    pub(crate) fn cursor(&mut self, job: &str) -> Result<Option<i64>> {
        self.first("SELECT position FROM cursors WHERE job = $1", row![job], |row| row.get(0))
    }

    pub(crate) fn set_cursor(&mut self, job: &str, position: i64) -> Result<()> {
        let sql = "INSERT INTO cursors VALUES ($1, $2) ON CONFLICT (job) DO UPDATE SET position = excluded.position";
        self.execute(sql, &[row![job, position]])
    }

    /// Runs `sql` for each row of parameters.
    pub(super) fn execute<const N: usize>(&mut self, sql: &str, rows: &[[Param; N]]) -> Result<()> {
        self.each(sql, rows, |_, _| Ok(()))
    }

    pub(super) fn insert<const N: usize>(&mut self, into: &str, rows: &[[Param; N]]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.0.insert(into, rows.as_flattened(), N)
    }

    /// Passes `each` every result, with the index of the parameters that gave it.
    pub(super) fn each<const N: usize>(
        &mut self,
        sql: &str,
        rows: &[[Param; N]],
        mut each: impl FnMut(usize, &dyn Row) -> Result<()>,
    ) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.0.query(sql, rows.as_flattened(), N, &mut each)
    }

    pub(super) fn all<T, const N: usize>(
        &mut self,
        sql: &str,
        rows: &[[Param; N]],
        read: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        self.each(sql, rows, |_, row| read(row).map(|result| results.push(result)))?;
        Ok(results)
    }

    pub(super) fn first<T, const N: usize>(
        &mut self,
        sql: &str,
        params: [Param; N],
        read: impl Fn(&dyn Row) -> Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.all(sql, &[params], read)?.into_iter().next())
    }
}
