//! The rows of runs: finding, locking, listing and scheduling them.

use compact_str::CompactString;

use super::backend::{By, Found, Lookup, Millis, Row, WantedRun, row};
use super::tx::Tx;
use crate::error::{Error, Result};
use crate::evidence::{Hash, ReceiptId, RunId, Verdict};
use crate::vault::Tag;

const COLUMNS: &str = "no, trace, first_seen, last_seen, opened, due, has_root, parts, head_parts, records, \
    revision, forced, failures, problem, kept, receipt_id, digest, verdict, calls, service, conversation";

/// A run that has failed this often is set aside.
pub(crate) const MAX_FAILURES: u32 = 3;

/// Selects the rows that are runs. A row that was never sealed and is not due only holds a trace's facts, in case
/// that trace becomes a run.
const IS_RUN: &str = "(revision > 0 OR due IS NOT NULL)";

const CHANGED_AT_ONCE: usize = 4096;

#[derive(Clone, Debug, Default)]
pub(crate) struct RunRow {
    pub(crate) no: i64,
    pub(crate) id: RunId,
    pub(crate) first_seen: Millis,
    pub(crate) last_seen: Millis,
    /// When the first span came that is not sealed yet.
    pub(crate) opened: Millis,
    /// When the sealer looks at it next. `None` if every span is sealed.
    pub(crate) due: Option<Millis>,
    /// Whether a span without a parent, or with a remote one, has arrived.
    pub(crate) has_root: bool,
    pub(crate) parts: u32,
    /// How many of the first parts are not indexed in the table `spans`. They are read whole to find a resend.
    pub(super) head_parts: u32,
    pub(crate) records: u32,
    /// 0 before the first seal.
    pub(crate) revision: u32,
    /// How often it was sealed while spans were still arriving. Each time doubles the wait for the next such seal.
    pub(crate) forced: u32,
    pub(crate) failures: u32,
    pub(crate) problem: Option<String>,
    pub(crate) kept: Kept,
    pub(crate) latest: Option<Latest>,
    /// The row is not in the table yet.
    pub(super) is_new: bool,
}

/// What erasure and retention have left of a run. A greater value means that less is left.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kept {
    #[default]
    Everything = 0,
    /// All but the salts and originals.
    Evidence = 1,
    /// Only this row and the ledger entries.
    Nothing = 2,
}

/// What listings and the next seal need of the latest revision.
#[derive(Clone, Debug)]
pub(crate) struct Latest {
    pub(crate) receipt_id: ReceiptId,
    /// A hash of what the manifest says, whatever its revision.
    pub(crate) digest: Hash,
    pub(crate) verdict: Verdict,
    pub(crate) calls: u64,
    pub(crate) service: Option<CompactString>,
    pub(crate) conversation: Option<Tag>,
}

/// Which runs to list.
#[derive(Default)]
pub(crate) struct Selection<'a> {
    pub(crate) service: Option<&'a str>,
    pub(crate) conversation: Option<Tag>,
    pub(crate) since: Option<Millis>,
    pub(crate) until: Option<Millis>,
}

/// How far sealing is behind.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    pub(crate) earliest_due: Option<Millis>,
    pub(crate) set_aside: u64,
}

/// Locks those of the runs that exist, until the transaction ends. There is one result for each id.
///
/// `ids` must be sorted, so that two transactions cannot wait for each other.
pub(crate) fn lock(tx: &mut Tx, ids: &[RunId]) -> Result<Vec<Option<RunRow>>> {
    lock_or_create(tx, &ids.iter().map(|&id| WantedRun { id, create: false }).collect::<Vec<_>>())
}

/// Like [`lock`], and gives a blank row for each missing run that is to be created.
pub(super) fn lock_or_create(tx: &mut Tx, traces: &[WantedRun]) -> Result<Vec<Option<RunRow>>> {
    let found = tx.connection.lock_runs(traces)?;
    let stored =
        found.iter().filter_map(|found| if let Found::Stored(no) = found { Some(*no) } else { None });
    let mut stored = by_number(tx, &stored.collect::<Vec<_>>())?.into_iter();
    let row = |(found, &WantedRun { id, .. })| match found {
        Found::Absent => None,
        Found::Free(no) => Some(RunRow { no, id, is_new: true, ..RunRow::default() }),
        Found::Blank(no) => Some(RunRow { no, id, ..RunRow::default() }),
        Found::Stored(_) => stored.next(),
    };
    Ok(found.into_iter().zip(traces).map(row).collect())
}

pub(crate) fn by_number(tx: &mut Tx, numbers: &[i64]) -> Result<Vec<RunRow>> {
    let params: Vec<_> = numbers.iter().map(|&no| row![no]).collect();
    let mut runs = Vec::with_capacity(numbers.len());
    let lookup = Lookup { columns: COLUMNS, table: "runs", by: By::Equal(&["no"]) };
    tx.look_up(lookup, &params, |_, row| read(row).map(|run| runs.push(run)))?;
    if runs.len() == numbers.len() { Ok(runs) } else { Err(Error::damaged("a run's row is missing")) }
}

/// The numbers of up to two runs whose ids are in the range.
pub(crate) fn between(tx: &mut Tx, low: &[u8; 16], high: &[u8; 16]) -> Result<Vec<i64>> {
    tx.all(
        &format!(
            "SELECT no FROM runs_by_trace AS found WHERE trace BETWEEN $1 AND $2 \
             AND (SELECT {IS_RUN} FROM runs WHERE runs.no = found.no) LIMIT 2"
        ),
        &[row![low, high]],
        |row| row.get(0),
    )
}

pub(crate) fn due(tx: &mut Tx, by: Millis, limit: usize) -> Result<Vec<RunRow>> {
    tx.all(
        &format!("SELECT {COLUMNS} FROM runs WHERE due <= $1 ORDER BY due LIMIT $2"),
        &[row![by, limit]],
        read,
    )
}

/// The newest selected runs whose numbers are below `before`.
pub(crate) fn list(tx: &mut Tx, selection: &Selection, before: i64, limit: usize) -> Result<Vec<RunRow>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM runs WHERE no < $1 AND {IS_RUN} AND last_seen >= $2 AND first_seen < $3 \
         AND (service = $4 OR $4 IS NULL) AND (conversation = $5 OR $5 IS NULL) ORDER BY no DESC LIMIT $6"
    );
    let (since, until) = (selection.since.unwrap_or(Millis::MIN), selection.until.unwrap_or(Millis::MAX));
    tx.all(
        &sql,
        &[row![before, since, until, selection.service, selection.conversation.map(|tag| tag.0), limit]],
        read,
    )
}

/// The oldest runs whose numbers are above `after`.
pub(crate) fn after(tx: &mut Tx, after: i64, limit: usize) -> Result<Vec<RunRow>> {
    tx.all(
        &format!("SELECT {COLUMNS} FROM runs WHERE no > $1 ORDER BY no LIMIT $2"),
        &[row![after, limit]],
        read,
    )
}

pub(crate) fn backlog(tx: &mut Tx) -> Result<Backlog> {
    let sql = "SELECT (SELECT min(due) FROM runs WHERE due IS NOT NULL), \
               (SELECT count(*) FROM runs WHERE failures > 0 AND failures >= $1)";
    let backlog = tx.first(sql, row![MAX_FAILURES], |row| {
        Ok(Backlog { earliest_due: row.get(0)?, set_aside: row.get(1)? })
    })?;
    Ok(backlog.unwrap_or_default())
}

/// Makes runs due that a clock step put into the future. Returns whether there may be more.
pub(crate) fn reschedule(tx: &mut Tx) -> Result<bool> {
    let now = tx.now()?;
    change_some(tx, "due > $1 AND last_seen > $1", now + 1000, |run| {
        (run.due, run.last_seen, run.opened) = (run.due.map(|_| now), now, now);
    })
}

/// Has the sealer look at open runs within `wait`. Returns whether there may be more.
pub(crate) fn look_again(tx: &mut Tx, wait: Millis) -> Result<bool> {
    let time = tx.now()? + wait;
    change_some(tx, "due > $1 AND failures = 0", time, |run| run.due = run.due.map(|due| due.min(time)))
}

/// Changes some of the runs that meet `condition` at `time`. A single UPDATE would lock them out of order,
/// and keep them from other replicas for too long.
fn change_some(tx: &mut Tx, condition: &str, time: Millis, change: impl Fn(&mut RunRow)) -> Result<bool> {
    let sql = format!("SELECT trace FROM runs WHERE {condition} ORDER BY due DESC LIMIT $2");
    let mut traces = tx.all(&sql, &[row![time, CHANGED_AT_ONCE]], |row| row.get(0).map(RunId))?;
    traces.sort_unstable();
    let mut runs: Vec<_> = lock(tx, &traces)?.into_iter().flatten().collect();
    runs.iter_mut().for_each(change);
    save_arrivals(tx, runs.iter())?;
    Ok(runs.len() == CHANGED_AT_ONCE)
}

/// Writes the columns that arriving spans change, which are all that a receiver may write.
pub(super) fn save_arrivals<'r>(tx: &mut Tx, runs: impl Iterator<Item = &'r RunRow>) -> Result<()> {
    let (mut new, mut changed) = (Vec::new(), Vec::new());
    for run in runs {
        let state = row![
            run.no,
            run.first_seen,
            run.last_seen,
            run.opened,
            run.due,
            run.has_root,
            run.parts,
            run.head_parts,
            run.records
        ];
        match run.is_new {
            true => new.push(std::array::from_fn::<_, 10, _>(|column| {
                state.get(column).copied().unwrap_or((&run.id.0).into())
            })),
            false => changed.push(state),
        }
    }
    tx.insert(
        "runs (no, first_seen, last_seen, opened, due, has_root, parts, head_parts, records, trace)",
        &new,
    )?;
    let sql = "UPDATE runs SET first_seen = $2, last_seen = $3, opened = $4, due = $5, has_root = $6, parts = $7, \
               head_parts = $8, records = $9 WHERE no = $1";
    tx.execute(sql, &changed)
}

/// Writes the columns that the sealer changes, for runs that this transaction has locked.
pub(crate) fn save_progress(tx: &mut Tx, runs: &[RunRow]) -> Result<()> {
    let rows = runs.iter().map(|run| {
        let latest = run.latest.as_ref();
        row![
            run.no,
            run.opened,
            run.due,
            run.revision,
            run.forced,
            run.failures,
            run.problem.as_deref(),
            run.kept as i64,
            latest.map(|latest| &latest.receipt_id.0),
            latest.map(|latest| &latest.digest.0),
            latest.map(|latest| latest.verdict as i64),
            latest.map(|latest| latest.calls),
            latest.and_then(|latest| latest.service.as_deref()),
            latest.and_then(|latest| latest.conversation).map(|tag| tag.0),
        ]
    });
    let sql = "UPDATE runs SET opened = $2, due = $3, revision = $4, forced = $5, failures = $6, problem = $7, kept = $8, \
               receipt_id = $9, digest = $10, verdict = $11, calls = $12, service = $13, conversation = $14 WHERE no = $1";
    tx.execute(sql, &rows.collect::<Vec<_>>())
}

fn read(row: &dyn Row) -> Result<RunRow> {
    fn variant<T: Copy>(row: &dyn Row, column: usize, variants: [T; 3]) -> Result<T> {
        variants
            .get(row.get::<usize>(column)?)
            .copied()
            .ok_or_else(|| Error::damaged("a run's row has an unknown value"))
    }
    let latest = |receipt_id| {
        Ok::<_, Error>(Latest {
            receipt_id: ReceiptId(receipt_id),
            digest: Hash(row.get(16)?),
            verdict: variant(row, 17, [Verdict::Safe, Verdict::Uncertain, Verdict::Unsafe])?,
            calls: row.get(18)?,
            service: row.get::<Option<&str>>(19)?.map(Into::into),
            conversation: row.get::<Option<u64>>(20)?.map(Tag),
        })
    };
    Ok(RunRow {
        no: row.get(0)?,
        id: RunId(row.get(1)?),
        first_seen: row.get(2)?,
        last_seen: row.get(3)?,
        opened: row.get(4)?,
        due: row.get(5)?,
        has_root: row.get(6)?,
        parts: row.get(7)?,
        head_parts: row.get(8)?,
        records: row.get(9)?,
        revision: row.get(10)?,
        forced: row.get(11)?,
        failures: row.get(12)?,
        problem: row.get(13)?,
        kept: variant(row, 14, [Kept::Everything, Kept::Evidence, Kept::Nothing])?,
        latest: row.get::<Option<_>>(15)?.map(latest).transpose()?,
        is_new: false,
    })
}
