//! Finds runs by trace id: the newest in memory, the rest in an index that is filled in sorted batches.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension as _, Result};

use crate::evidence::RunId;
use crate::store::backend::{Found, WantedRun};

/// How many rows wait before they are indexed. This bounds the memory, and the scan that other processes make.
const BATCH: i64 = 50_000;

/// The part of the index that is in memory. It is filled from the table, so it covers other processes' runs
/// too.
#[derive(Default)]
pub(super) struct RunIndex {
    /// The numbers of the runs after `last_indexed`.
    numbers: HashMap<RunId, i64>,
    /// The number of the last run in `run_index`.
    last_indexed: i64,
    /// The number of the last run in `numbers`.
    newest: i64,
}

impl RunIndex {
    /// Finds each run, or gives it the next free number. No row needs locking, since SQLite has one writer at
    /// a time.
    pub(super) fn find(&mut self, db: &Connection, traces: &[WantedRun]) -> Result<Vec<Found>> {
        self.catch_up(db)?;
        let mut indexed = db.prepare_cached("SELECT no FROM run_index WHERE trace = ?")?;
        let mut free = self.newest + 1..;
        let find = |WantedRun { id: trace, create }: &WantedRun| {
            let stored = match self.numbers.get(trace) {
                None if self.last_indexed > 0 => {
                    indexed.query_row([&trace.0], |row| row.get(0)).optional()?
                }
                found => found.copied(),
            };
            let free = || create.then(|| free.next().map(Found::Free)).flatten();
            Ok(stored.map(Found::Stored).or_else(free).unwrap_or(Found::Absent))
        };
        traces.iter().map(find).collect()
    }

    /// Indexes a batch of runs or of receipts if enough have collected, and reads the runs that were added
    /// since the last call.
    fn catch_up(&mut self, db: &Connection) -> Result<()> {
        let sql = "SELECT runs, coalesce((SELECT max(no) FROM runs), 0), \
                   coalesce((SELECT max(position) FROM ledger), 0) - receipts FROM indexed";
        let (mut last_indexed, newest, receipts): (i64, i64, i64) =
            db.prepare_cached(sql)?.query_row([], |row| row.try_into())?;
        if newest - last_indexed >= BATCH {
            db.execute_batch(
                "INSERT INTO run_index SELECT trace, no FROM runs WHERE no > (SELECT runs FROM indexed) ORDER BY trace;
                 UPDATE indexed SET runs = (SELECT max(no) FROM runs);",
            )?;
            last_indexed = newest;
        } else if receipts >= BATCH {
            db.execute_batch(
                "INSERT INTO receipt_index SELECT receipt_id, position FROM ledger
                     WHERE position > (SELECT receipts FROM indexed) ORDER BY receipt_id;
                 UPDATE indexed SET receipts = (SELECT max(position) FROM ledger);",
            )?;
        }
        if last_indexed != self.last_indexed {
            self.numbers.clear();
            (self.last_indexed, self.newest) = (last_indexed, last_indexed);
        }
        if newest > self.newest {
            let mut newer = db.prepare_cached("SELECT trace, no FROM runs WHERE no > ?")?;
            for run in newer.query_map([self.newest], |row| row.try_into())? {
                let (trace, no) = run?;
                self.numbers.insert(RunId(trace), no);
            }
            self.newest = newest;
        }
        Ok(())
    }
}
