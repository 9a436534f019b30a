//! The spans of traces that are not runs, each reduced to its id, its times and its parent's id.
//!
//! A trace becomes a run when its first agent or tool span arrives, which may be after the ordinary spans
//! above that span. They are kept here until the idle timeout, so that the run still finds its root.

use super::backend::{Millis, ParentLinks, row};
use super::tx::Tx;
use crate::error::Result;
use crate::evidence::RunId;

const EXPIRED_AT_ONCE: i64 = 1_000_000;

/// The parent links that arrived before their traces became runs.
pub(crate) fn of_traces(tx: &mut Tx, traces: &[RunId]) -> Result<Vec<ParentLinks>> {
    tx.connection.links(traces)
}

pub(crate) fn expire(tx: &mut Tx, before: Millis) -> Result<()> {
    // One call deletes a limited number of rows, so that a large backlog cannot exceed the time limit of a
    // statement.
    let Some(Some(first)) = tx.first("SELECT min(id) FROM links", [], |row| row.get::<Option<i64>>(0))?
    else {
        return Ok(());
    };
    let sql = "DELETE FROM links \
               WHERE id < coalesce((SELECT id FROM links WHERE id < $2 AND seen >= $1 ORDER BY id LIMIT 1), $2)";
    tx.execute(sql, &[row![before, first + EXPIRED_AT_ONCE]])
}
