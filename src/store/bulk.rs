//! Large values, which a backend may keep outside its tables.
//!
//! Their rows have three columns in this order: a size, an address, and the bytes if there is no address.

use super::backend::{Extent, Param, Row, Stream, row};
use super::tx::Tx;
use crate::error::Result;

/// A large value as its row describes it: the bytes themselves, or where to find them.
pub(super) enum Bulk {
    Inline(Vec<u8>),
    Outside(Extent),
}

impl Bulk {
    /// Reads the three columns from `first` on.
    pub(super) fn read(row: &dyn Row, first: usize) -> Result<Self> {
        Ok(match extent(row, first)? {
            Some(extent) => Self::Outside(extent),
            None => Self::Inline(row.get(first + 2)?),
        })
    }
}

/// Reads a size and an address from column `first` on.
pub(super) fn extent(row: &dyn Row, first: usize) -> Result<Option<Extent>> {
    let size = row.get(first)?;
    Ok(row.get::<Option<i64>>(first + 1)?.map(|address| Extent { address, size }))
}

/// Stores `values` outside the tables if the backend prefers that, and returns the three columns for the row
/// of each.
pub(super) fn place<'v>(tx: &mut Tx, stream: Stream, values: &[&'v [u8]]) -> Result<Vec<[Param<'v>; 3]>> {
    let mut next = tx.connection.store_outside(stream, values)?;
    let columns = |value: &&'v [u8]| {
        let address = next;
        next = next.map(|address| address + value.len() as i64);
        row![value.len(), address, if address.is_some() { &value[..0] } else { *value }]
    };
    Ok(values.iter().map(columns).collect())
}

/// Appends the value to `out`.
pub(super) fn load(tx: &mut Tx, value: Bulk, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Bulk::Inline(bytes) => out.extend(bytes),
        Bulk::Outside(extent) => tx.connection.read_outside(extent, out)?,
    }
    Ok(())
}

/// Runs a `DELETE` that returns sizes and addresses, and frees what they point to. Returns the total size.
pub(super) fn delete<const N: usize>(
    tx: &mut Tx,
    stream: Stream,
    sql: &str,
    rows: &[[Param; N]],
) -> Result<u64> {
    let deleted: Vec<(u64, _)> = tx.all(sql, rows, |row| Ok((row.get(0)?, extent(row, 0)?)))?;
    tx.connection
        .release_outside(stream, &deleted.iter().filter_map(|(_, extent)| *extent).collect::<Vec<_>>())?;
    Ok(deleted.iter().map(|(size, _)| size).sum())
}
