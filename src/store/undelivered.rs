//! Which bundles have yet to be delivered.
//!
//! Sealing knows nothing of delivery. The deliverer follows the ledger with a cursor, and *lists* each entry
//! that it passes in the table `undelivered`, until its bundle has arrived. So a bundle waits if its entry
//! is either after the cursor or listed.

use super::backend::{Millis, row};
use super::cursors;
use super::ledger::{self, Position};
use super::runs::RunRow;
use super::seals::revision_id;
use super::tx::Tx;
use crate::error::Result;

/// The name of the cursor. It points at the first ledger entry that has not been listed.
const CURSOR: &str = "delivery";

/// A ledger entry that delivery has not looked at yet.
pub(crate) struct Unlisted {
    position: Position,
    /// False for a receipt that was made with `record`, which has no run and so no bundle.
    has_bundle: bool,
}

/// A bundle that waits for delivery.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Undelivered {
    pub(crate) position: Position,
    /// When it was listed.
    pub(crate) since: Millis,
}

/// The bundles that wait for delivery.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) bundles: u64,
    /// When the oldest was listed.
    pub(crate) since: Option<Millis>,
}

/// Up to `limit` entries that the cursor has yet to pass.
pub(crate) fn unlisted(tx: &mut Tx, limit: usize) -> Result<Vec<Unlisted>> {
    let cursor = cursor(tx)?;
    let entries = ledger::entries(tx, cursor, limit)?;
    Ok(entries
        .into_iter()
        .map(|(position, entry)| Unlisted { position, has_bundle: entry.run.is_some() })
        .collect())
}

/// Moves the cursor past these entries from [`unlisted`], and makes their bundles due.
pub(crate) fn list(tx: &mut Tx, entries: &[Unlisted]) -> Result<()> {
    let Some(last) = entries.last() else { return Ok(()) };
    let now = tx.now()?;
    let bundles = entries.iter().filter(|entry| entry.has_bundle);
    let rows: Vec<_> = bundles.map(|entry| row![entry.position.0, now, now]).collect();
    tx.execute("INSERT INTO undelivered VALUES ($1, $2, $3) ON CONFLICT (position) DO NOTHING", &rows)?;
    cursors::set(tx, CURSOR, last.position.0 + 1)
}

/// The bundles that are due by `now`. Also those that are due after `horizon`: no retry is put off for that
/// long, so the clock must have been set back.
pub(crate) fn due(tx: &mut Tx, now: Millis, horizon: Millis, limit: usize) -> Result<Vec<Undelivered>> {
    let sql = "SELECT position, since FROM undelivered WHERE due > $1 AND due <= $2 ORDER BY due, position LIMIT $3";
    tx.all(sql, &[row![Millis::MIN, now, limit], row![horizon, Millis::MAX, limit]], |row| {
        Ok(Undelivered { position: Position(row.get(0)?), since: row.get(1)? })
    })
}

pub(crate) fn remove(tx: &mut Tx, positions: &[Position]) -> Result<()> {
    let rows: Vec<_> = positions.iter().map(|position| row![position.0]).collect();
    tx.execute("DELETE FROM undelivered WHERE position = $1", &rows)
}

pub(crate) fn postpone(tx: &mut Tx, until: &[(Position, Millis)]) -> Result<()> {
    let rows: Vec<_> = until.iter().map(|&(position, due)| row![position.0, due]).collect();
    tx.execute("UPDATE undelivered SET due = $2 WHERE position = $1", &rows)
}

/// Whether any revision of the run has yet to be delivered.
pub(crate) fn includes_run(tx: &mut Tx, run: &RunRow) -> Result<bool> {
    let cursor = cursor(tx)?;
    let sql = "SELECT id FROM revisions WHERE id >= $1 AND id < $2 AND (position >= $3 \
               OR EXISTS (SELECT 1 FROM undelivered WHERE undelivered.position = revisions.position)) LIMIT 1";
    let revisions = row![revision_id(run.no, 0), revision_id(run.no + 1, 0), cursor.0];
    Ok(tx.first(sql, revisions, |_| Ok(()))?.is_some())
}

pub(crate) fn backlog(tx: &mut Tx) -> Result<Backlog> {
    let cursor = cursor(tx)?;
    let sql = "SELECT (SELECT count(*) FROM undelivered) + (SELECT count(run) FROM ledger WHERE position >= $1), \
               (SELECT since FROM undelivered ORDER BY position LIMIT 1)";
    Ok(tx
        .first(sql, row![cursor.0], |row| Ok(Backlog { bundles: row.get(0)?, since: row.get(1)? }))?
        .unwrap_or_default())
}

fn cursor(tx: &mut Tx) -> Result<Position> {
    Ok(Position(cursors::get(tx, CURSOR)?.unwrap_or(0)))
}
