//! A transaction, and the few ways in which the store's modules run SQL in it.

use super::backend::{Connection, Lookup, Millis, Param, Row};
use crate::error::Result;

/// One transaction. Dropping it rolls it back.
pub(crate) struct Tx<'s> {
    pub(super) connection: Box<dyn Connection + 's>,
}

impl<'s> Tx<'s> {
    pub(super) fn new(connection: Box<dyn Connection + 's>) -> Self {
        Self { connection }
    }

    pub(crate) fn commit(self) -> Result<()> {
        self.connection.commit()
    }

    /// The store's clock, which all replicas share.
    pub(crate) fn now(&mut self) -> Result<Millis> {
        self.connection.now()
    }

    /// Runs `sql` for each row of parameters.
    pub(super) fn execute<const N: usize>(&mut self, sql: &str, rows: &[[Param; N]]) -> Result<()> {
        self.each(sql, rows, |_, _| Ok(()))
    }

    pub(super) fn insert<const N: usize>(&mut self, into: &str, rows: &[[Param; N]]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.connection.insert(into, rows.as_flattened(), N)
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
        self.connection.query(sql, rows.as_flattened(), N, &mut each)
    }

    /// Like [`Self::each`], in as few round trips as the database allows.
    pub(super) fn look_up<const N: usize>(
        &mut self,
        lookup: Lookup,
        keys: &[[Param; N]],
        mut each: impl FnMut(usize, &dyn Row) -> Result<()>,
    ) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        self.connection.look_up(lookup, keys.as_flattened(), N, &mut each)
    }

    /// Every result of `sql`, for each row of parameters.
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
