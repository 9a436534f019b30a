//! Finds runs by trace id: the newest in memory, the rest in an index that is filled in sorted batches.

use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension as _, Result};

use crate::evidence::RunId;
use crate::store::backend::{Found, WantedRun};

/// How many rows wait before they are indexed. This bounds the memory, and the scan that other processes make.
const BATCH: i64 = 50_000;

/// The runs after the mark. It is read from the table, so it also has those of other processes.
#[derive(Default)]
pub(super) struct RunTail {
    numbers: HashMap<RunId, i64>,
    mark: i64,
    newest: i64,
}

impl RunTail {
    /// The transaction holds the write lock, which is all the locking there is.
    pub(super) fn find(&mut self, db: &Connection, traces: &[WantedRun]) -> Result<Vec<Found>> {
        self.catch_up(db)?;
        let mut indexed = db.prepare_cached("SELECT no FROM run_index WHERE trace = ?")?;
        let mut free = self.newest + 1..;
        let find = |WantedRun { id: trace, create }: &WantedRun| {
            let stored = match self.numbers.get(trace) {
                None if self.mark > 0 => indexed.query_row([&trace.0], |row| row.get(0)).optional()?,
                found => found.copied(),
            };
            let free = || create.then(|| free.next().map(Found::Free)).flatten();
            Ok(stored.map(Found::Stored).or_else(free).unwrap_or(Found::Absent))
        };
        traces.iter().map(find).collect()
    }

    fn catch_up(&mut self, db: &Connection) -> Result<()> {
        let sql = "SELECT runs, coalesce((SELECT max(no) FROM runs), 0), \
                   coalesce((SELECT max(position) FROM ledger), 0) - receipts FROM indexed";
        let (mut mark, newest, receipts): (i64, i64, i64) =
            db.prepare_cached(sql)?.query_row([], |row| row.try_into())?;
        if newest - mark >= BATCH {
            db.execute_batch(
                "INSERT INTO run_index SELECT trace, no FROM runs WHERE no > (SELECT runs FROM indexed) ORDER BY trace;
                 UPDATE indexed SET runs = (SELECT max(no) FROM runs);",
            )?;
            mark = newest;
        } else if receipts >= BATCH {
            db.execute_batch(
                "INSERT INTO receipt_index SELECT receipt_id, position FROM ledger
                     WHERE position > (SELECT receipts FROM indexed) ORDER BY receipt_id;
                 UPDATE indexed SET receipts = (SELECT max(position) FROM ledger);",
            )?;
        }
        if mark != self.mark {
            self.numbers.clear();
            (self.mark, self.newest) = (mark, mark);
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
