//! Statements that do the work of many rows of parameters at once. The rows arrive as an array for each column.

use tokio_postgres::types::Type;

use super::values;
use crate::store::backend::{Lookup, Param};

/// About the most bytes of parameters in one statement.
const STATEMENT_BYTES: usize = 1 << 20;

/// Adds a row for each row of parameters.
pub(super) fn insert(into: &str, types: &[Type]) -> String {
    format!("INSERT INTO {into} SELECT * FROM {}", unnest(types))
}

/// Looks up each row of parameters. Every result ends with the number of the row that gave it, counted from 1.
pub(super) fn look_up(lookup: Lookup, types: &[Type]) -> String {
    let names: Vec<_> = (1..=types.len()).map(|number| format!("p{number}")).collect();
    let one = lookup.sql(|number| format!("given.p{number}"));
    // The offset keeps the planner from merging the two, so the results come in the parameters' order.
    format!(
        "SELECT one.*, nth FROM {} WITH ORDINALITY given ({}, nth), LATERAL (SELECT * FROM ({one}) one OFFSET 0) one",
        unnest(types),
        names.join(", ")
    )
}

fn unnest(types: &[Type]) -> String {
    let arrays: Vec<_> =
        (1..).zip(types).map(|(number, kind)| format!("${number}::{}[]", kind.name())).collect();
    format!("unnest({})", arrays.join(", "))
}

/// Cuts rows of `width` values into the portions of one statement each.
pub(super) fn portions<'r, 'p>(
    mut params: &'r [Param<'p>],
    width: usize,
) -> impl Iterator<Item = &'r [Param<'p>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let rows = params.chunks(width).take_while(|row| {
            let has_room = bytes < STATEMENT_BYTES;
            bytes += values::size(row);
            has_room
        });
        params.split_off(..rows.count() * width).filter(|portion| !portion.is_empty())
    })
}
