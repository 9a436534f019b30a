//! Turns a statement for one row of parameters into one for many, which arrive as an array for each column.

use tokio_postgres::types::Type;

use super::values;
use crate::store::backend::Param;

/// About the most bytes of parameters in one statement.
const STATEMENT_BYTES: usize = 1 << 20;

/// The same work for many rows. A query's results end with the number of their parameters, from 1.
///
/// `None` for a statement whose runs may depend on each other.
pub(super) fn for_many(sql: &str, types: &[Type]) -> Option<String> {
    let list = |item: &dyn Fn(usize) -> String| (1..=types.len()).map(item).collect::<Vec<_>>().join(", ");
    let arrays = list(&|number| format!("${number}::{}[]", types[number - 1].name()));
    let source =
        format!("unnest({arrays}) WITH ORDINALITY given ({}, nth)", list(&|number| format!("p{number}")));
    let sql = sql.replace('$', "given.p");
    if sql.starts_with("SELECT ") {
        // The offset keeps the planner from merging the two, so the results come in the parameters' order.
        return Some(format!(
            "SELECT one.*, nth FROM {source}, LATERAL (SELECT * FROM ({sql}) one OFFSET 0) one"
        ));
    }
    let (table, values) = sql.strip_prefix("INSERT INTO ")?.split_once(" VALUES (")?;
    let values = values.strip_suffix(')').filter(|values| !values.contains(['(', ')']))?;
    Some(format!("INSERT INTO {table} SELECT {values} FROM {source}"))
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
