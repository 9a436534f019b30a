//! The seals whose bundles have yet to be delivered: those after a cursor over the ledger, and those
//! that it has passed and listed. Sealing itself knows nothing of delivery.

use super::backend::{Millis, row};
use super::ledger::Position;
use super::runs::RunRow;
use super::seals::revision_id;
use super::tx::Tx;
use crate::error::Result;

/// Its position is that of the first entry that has not been listed.
const CURSOR: &str = "delivery";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Undelivered {
    pub(crate) position: Position,
    /// When it was listed.
    pub(crate) since: Millis,
}

impl Tx<'_> {
    /// Up to `limit` entries that the cursor has yet to pass, each with whether it has a bundle.
    pub(crate) fn unlisted(&mut self, limit: usize) -> Result<Vec<(Position, bool)>> {
        let cursor = self.delivery_cursor()?;
        let entries = self.entries(cursor, limit)?;
        Ok(entries.into_iter().map(|(position, entry)| (position, entry.run.is_some())).collect())
    }

    /// Moves the cursor past these entries from [`Self::unlisted`], and makes their bundles due.
    pub(crate) fn list_undelivered(&mut self, entries: &[(Position, bool)]) -> Result<()> {
        let Some((last, _)) = entries.last() else { return Ok(()) };
        let now = self.now()?;
        let bundles = entries.iter().filter(|(_, has_bundle)| *has_bundle);
        let rows: Vec<_> = bundles.map(|(position, _)| row![position.0, now, now]).collect();
        self.execute("INSERT INTO undelivered VALUES ($1, $2, $3) ON CONFLICT (position) DO NOTHING", &rows)?;
        self.set_cursor(CURSOR, last.0 + 1)
    }

    /// Those that are due by `now`, and those due after `horizon`, which only a clock step explains.
    pub(crate) fn due_deliveries(
        &mut self,
        now: Millis,
        horizon: Millis,
        limit: usize,
    ) -> Result<Vec<Undelivered>> {
        let sql = "SELECT position, since FROM undelivered WHERE due > $1 AND due <= $2 ORDER BY due, position LIMIT $3";
        self.all(sql, &[row![Millis::MIN, now, limit], row![horizon, Millis::MAX, limit]], |row| {
            Ok(Undelivered { position: Position(row.get(0)?), since: row.get(1)? })
        })
    }

    pub(crate) fn delivered(&mut self, positions: &[Position]) -> Result<()> {
        let rows: Vec<_> = positions.iter().map(|position| row![position.0]).collect();
        self.execute("DELETE FROM undelivered WHERE position = $1", &rows)
    }

    pub(crate) fn postpone_deliveries(&mut self, until: &[(Position, Millis)]) -> Result<()> {
        let rows: Vec<_> = until.iter().map(|&(position, due)| row![position.0, due]).collect();
        self.execute("UPDATE undelivered SET due = $2 WHERE position = $1", &rows)
    }

    /// Whether any revision of the run has yet to be delivered.
    pub(crate) fn awaits_delivery(&mut self, run: &RunRow) -> Result<bool> {
        let cursor = self.delivery_cursor()?;
        let sql = "SELECT id FROM revisions WHERE id >= $1 AND id < $2 AND (position >= $3 \
                   OR EXISTS (SELECT 1 FROM undelivered WHERE undelivered.position = revisions.position)) LIMIT 1";
        let revisions = row![revision_id(run.no, 0), revision_id(run.no + 1, 0), cursor.0];
        Ok(self.first(sql, revisions, |_| Ok(()))?.is_some())
    }

    /// How many bundles wait, and since when the oldest does.
    pub(crate) fn delivery_backlog(&mut self) -> Result<(u64, Option<Millis>)> {
        let cursor = self.delivery_cursor()?;
        let sql = "SELECT (SELECT count(*) FROM undelivered) + (SELECT count(run) FROM ledger WHERE position >= $1), \
                   (SELECT since FROM undelivered ORDER BY position LIMIT 1)";
        Ok(self.first(sql, row![cursor.0], |row| Ok((row.get(0)?, row.get(1)?)))?.unwrap_or_default())
    }

    fn delivery_cursor(&mut self) -> Result<Position> {
        Ok(Position(self.cursor(CURSOR)?.unwrap_or(0)))
    }
}
