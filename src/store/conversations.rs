//! Joins the runs of a conversation: finds the run that answers another's open request, whichever is sealed first.
//!
//! Each run's open requests and possible answers are kept in two tables of the same shape. A match is not kept
//! there, but is added to the runs as a fact, so that a manifest still follows from its run's facts alone.

use super::backend::{Param, Row, row};
use super::parts;
use super::runs::{self, Kept, RunRow};
use super::tx::Tx;
use crate::capture::assemble::{CallKey, ConversationKeys, Decided, Facts, KeyKind};
use crate::error::{Error, Result};
use crate::evidence::{RunId, Verdict};
use crate::vault::Tag;

const OPEN_REQUESTS: &str = "open_requests";
const ANSWERS: &str = "answers";
const COLUMNS: &str =
    "key, time, run, trace, client, kind, call, tool, arguments, conversation, decided, answered_by";

/// The most keys with one hash that are compared. Only short ids, which many calls share, come near it.
const MAX_COMPARED: i64 = 64;

/// Version 1 of the store did not note whose run a run is. Its requests can be matched with any client's
/// answers, and the sealer then passes over those of other clients.
pub(super) const ANY_CLIENT: Tag = Tag(0);

/// One run's keys, as the sealer has just found them.
pub(crate) struct RunKeys<'r> {
    pub(crate) run: &'r RunRow,
    pub(crate) client: Tag,
    pub(crate) keys: &'r ConversationKeys,
}

/// An open request or an answer, with the run that it is in.
#[derive(Clone, Copy)]
pub(crate) struct StoredKey {
    pub(crate) key: CallKey,
    pub(crate) run: RunId,
    number: i64,
    pub(crate) client: Tag,
}

/// A request, and the call in a later run that takes it up.
pub(crate) struct Match {
    pub(crate) request: StoredKey,
    pub(crate) answer: StoredKey,
}

/// Stores these runs' keys in place of their earlier ones, and returns the matches that this gives.
///
/// The caller holds the ledger's head, so that two sealers cannot each miss the other's keys.
pub(crate) fn join(tx: &mut Tx, runs: &[RunKeys]) -> Result<Vec<Match>> {
    let numbers: Vec<_> = runs.iter().map(|run| row![run.run.no]).collect();
    let stored = |pick: fn(&ConversationKeys) -> &[CallKey]| -> Vec<StoredKey> {
        let of_run = |&RunKeys { run, client, keys }| {
            pick(keys).iter().map(move |&key| StoredKey { key, run: run.id, number: run.no, client })
        };
        runs.iter().flat_map(of_run).collect()
    };
    let (requests, mut answers) = (stored(|keys| &keys.open_requests), stored(|keys| &keys.answers));
    for (table, stored) in [(OPEN_REQUESTS, &requests), (ANSWERS, &answers)] {
        tx.execute(&format!("DELETE FROM {table} WHERE run = $1"), &numbers)?;
        insert(tx, table, stored)?;
    }
    if tx.first("SELECT 1 FROM open_requests LIMIT 1", [], |_| Ok(()))?.is_none() {
        return Ok(Vec::new());
    }

    answers.extend(stored(|keys| &keys.unlikely_answers));
    // An answer may have been sealed before its request.
    let waiting: Vec<_> =
        requests.iter().filter(|request| request.key.answered_by.is_none()).map(hash_and_time).collect();
    let sql = format!(
        "SELECT {COLUMNS} FROM answers WHERE key = $1 AND time >= $2 ORDER BY time LIMIT {MAX_COMPARED}"
    );
    answers.extend(tx.all(&sql, &waiting, read)?);
    answers.sort_by_key(|answer| (answer.key.time, answer.number, answer.key.hash));
    answers.dedup_by_key(|answer| (answer.key.time, answer.number, answer.key.hash));

    let sql = format!(
        "SELECT {COLUMNS} FROM open_requests WHERE key = $1 AND time <= $2 ORDER BY time DESC LIMIT {MAX_COMPARED}"
    );
    let mut candidates = vec![Vec::new(); answers.len()];
    tx.each(&sql, &answers.iter().map(hash_and_time).collect::<Vec<_>>(), |index, row| {
        read(row).map(|request| candidates[index].push(request))
    })?;

    let mut matches: Vec<Match> = Vec::new();
    let mut answered = foldhash::HashMap::default();
    for (answer, mut requests) in answers.into_iter().zip(candidates) {
        for request in &mut requests {
            request.key.answered_by =
                request.key.answered_by.or(answered.get(&(request.number, request.key.call)).copied());
        }
        requests.retain(|request| {
            request.run != answer.run
                && [answer.client, ANY_CLIENT].contains(&request.client)
                && request.key.agrees_with(&answer.key)
        });
        let (refusals, requests): (Vec<_>, _) =
            requests.into_iter().partition(|request| request.key.decided == Decided::Refused);
        let defied = refusals
            .into_iter()
            .find(|refusal| answer.key.decided == Decided::RanUndecided && refusal.client == answer.client);
        matches.extend(defied.map(|request| Match { request, answer }));
        if let Some(request) = request_of(&answer, requests) {
            answered.insert((request.number, request.key.call), answer.run);
            matches.push(Match { request, answer });
        }
    }
    let rows: Vec<_> = matches
        .iter()
        .map(|Match { request, answer }| row![&answer.run.0, request.number, signed(request.key.call)])
        .collect();
    tx.execute("UPDATE open_requests SET answered_by = $1 WHERE run = $2 AND call = $3", &rows)?;
    Ok(matches)
}

/// Removes what would let someone with the keys confirm a guess at the run's arguments.
pub(super) fn forget_content(tx: &mut Tx, run: &RunRow) -> Result<()> {
    for table in [OPEN_REQUESTS, ANSWERS] {
        tx.execute(
            &format!("DELETE FROM {table} WHERE run = $1 AND kind = $2"),
            &[row![run.no, KeyKind::Arguments as i64]],
        )?;
        tx.execute(&format!("UPDATE {table} SET arguments = NULL WHERE run = $1"), &[row![run.no]])?;
    }
    Ok(())
}

pub(super) fn forget(tx: &mut Tx, run: &RunRow) -> Result<()> {
    [OPEN_REQUESTS, ANSWERS]
        .into_iter()
        .try_for_each(|table| tx.execute(&format!("DELETE FROM {table} WHERE run = $1"), &[row![run.no]]))
}

/// Stores the open requests of the next few runs that version 1 sealed, so that a later answer finds them.
///
/// Returns the number of the last run that it looked at, or `None` if there is none after `after`.
pub(super) fn backfill(tx: &mut Tx, after: i64) -> Result<Option<i64>> {
    const RUNS_AT_ONCE: usize = 512;
    let runs = runs::after(tx, after, RUNS_AT_ONCE)?;
    let may_be_open = |run: &&RunRow| {
        run.kept != Kept::Nothing && run.latest.as_ref().is_some_and(|latest| latest.verdict != Verdict::Safe)
    };
    for run in runs.iter().filter(may_be_open) {
        let mut facts = Facts::with_capacity(run.records);
        // A damaged run must not stop the upgrade. It is reported when it is next sealed or checked.
        parts::for_each(tx, &[run], |_, records| facts.add(records).unwrap_or_default())?;
        let open_requests = facts.assemble(|_| ANY_CLIENT).keys.open_requests;
        let stored: Vec<_> = open_requests
            .into_iter()
            .map(|key| StoredKey { key, run: run.id, number: run.no, client: ANY_CLIENT })
            .collect();
        insert(tx, OPEN_REQUESTS, &stored)?;
    }
    Ok(runs.last().map(|run| run.no))
}

/// The one of these requests that `answer` takes up. Between several, nothing is guessed.
fn request_of(answer: &StoredKey, mut requests: Vec<StoredKey>) -> Option<StoredKey> {
    if requests.iter().any(|request| request.key.answered_by == Some(answer.run)) {
        return None;
    }
    requests.retain(|request| request.key.answered_by.is_none());
    requests.dedup_by_key(|request| (request.number, request.key.call));
    requests.pop().filter(|_| requests.is_empty())
}

fn insert(tx: &mut Tx, table: &str, stored: &[StoredKey]) -> Result<()> {
    let rows = stored.iter().map(|stored_key @ StoredKey { key, run, number, client }| {
        let [hash, time] = hash_and_time(stored_key);
        let [tool, arguments, conversation] =
            [key.tool, key.arguments, key.conversation].map(|tag| tag.map(signed));
        let answered_by = key.answered_by.as_ref().map(|run| &run.0[..]);
        row![
            hash,
            time,
            *number,
            &run.0,
            signed(*client),
            key.kind as i64,
            signed(key.call),
            tool,
            arguments,
            conversation,
            key.decided as i64,
            answered_by
        ]
    });
    tx.insert(&format!("{table} ({COLUMNS})"), &rows.collect::<Vec<_>>())
}

fn read(row: &dyn Row) -> Result<StoredKey> {
    let known = |column| Ok::<_, Error>(row.get::<Option<i64>>(column)?.map(|tag| Tag(tag.cast_unsigned())));
    let tag = |column| Ok::<_, Error>(Tag(row.get::<i64>(column)?.cast_unsigned()));
    let kinds = [KeyKind::ShortId, KeyKind::LongId, KeyKind::Arguments];
    let decisions =
        [Decided::Nothing, Decided::Asked, Decided::Refused, Decided::Allowed, Decided::RanUndecided];
    let both = kinds.get(row.get::<u32>(5)? as usize).zip(decisions.get(row.get::<u32>(10)? as usize));
    let (kind, decided) = both.ok_or_else(|| Error::damaged("an open request is of an unknown kind"))?;
    let key = CallKey {
        hash: tag(0)?,
        time: row.get::<i64>(1)?.cast_unsigned(),
        kind: *kind,
        call: tag(6)?,
        tool: known(7)?,
        arguments: known(8)?,
        conversation: known(9)?,
        decided: *decided,
        answered_by: row.get::<Option<[u8; 16]>>(11)?.map(RunId),
    };
    Ok(StoredKey { key, number: row.get(2)?, run: RunId(row.get(3)?), client: tag(4)? })
}

fn hash_and_time(stored: &StoredKey) -> [Param<'static>; 2] {
    row![signed(stored.key.hash), i64::try_from(stored.key.time).unwrap_or(i64::MAX)]
}

fn signed(tag: Tag) -> i64 {
    tag.0.cast_signed()
}
