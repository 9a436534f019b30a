//! One transaction.
//!
//! Writers read what is committed, and lock what they read before they change it. Locks are taken in one order:
//! the ledger's head, new runs by trace id, stored runs by trace id.

use std::time::{Duration, Instant};

use tokio_postgres::types::{ToSql, Type};

use super::pool::{Permit, Pool};
use super::session::{Lock, PROMPT, Session};
use super::{batch, values};
use crate::error::{Error, Result, StoreError};
use crate::evidence::RunId;
use crate::store::backend::{Access, Connection, EachRow, Found, Millis, Param, Row, row};
use crate::store::millis;

/// The step of the sequence `id_blocks`.
const ID_BLOCK: i64 = 1 << 28;

/// The most traces in one statement.
const TRACES: usize = 16_384;

pub(super) struct Transaction<'p> {
    /// `None` once the transaction has ended.
    session: Option<Session>,
    permit: Permit<'p>,
    /// The database's time at the start, and when we learned it.
    began: (Millis, Instant),
    slot: i64,
}

impl<'p> Transaction<'p> {
    pub(super) fn begin(pool: &'p Pool, access: Access) -> Result<Self> {
        const WRITING: &str = "READ COMMITTED READ WRITE";
        // The seconds that a statement may take, and that we may leave the database waiting.
        let (mode, synchronous, statement, idle) = match access {
            Access::Read => ("REPEATABLE READ READ ONLY", "on", 60, 60),
            Access::Write => (WRITING, "on", 15, 10),
            Access::Relaxed => (WRITING, "off", 15, 10),
            Access::Erase => (WRITING, "on", 60, 10),
        };
        let sql = format!(
            "BEGIN ISOLATION LEVEL {mode}; SET LOCAL synchronous_commit = {synchronous}; \
             SET LOCAL statement_timeout = '{statement}s'; SET LOCAL idle_in_transaction_session_timeout = '{idle}s'; \
             SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint"
        );
        let (permit, mut session, now) = pool.take(access, |session| session.number(&sql))?;
        session.patience = Duration::from_secs(statement) + PROMPT / 2;
        Ok(Self { slot: session.slot, session: Some(session), permit, began: (now, Instant::now()) })
    }

    fn session(&mut self) -> Result<&mut Session> {
        self.session
            .as_mut()
            .ok_or_else(|| StoreError::Unavailable("the transaction has ended".into()).into())
    }

    fn end(&mut self, sql: &str) -> Result<()> {
        let Some(mut session) = self.session.take() else { return Ok(()) };
        session.script(sql)?;
        self.permit.put_back(session);
        Ok(())
    }

    fn lock(&mut self, number: i64) -> Result<()> {
        let session = self.session()?;
        session.script(&format!("SELECT pg_advisory_xact_lock({}, {number})", session.space))
    }

    /// Runs `sql`, which takes an array of traces, and whose rows begin with one of them.
    fn for_traces(
        &mut self,
        sql: &str,
        traces: &[&[u8]],
        mut each: impl FnMut(RunId, &dyn Row) -> Result<()>,
    ) -> Result<()> {
        let session = self.session()?;
        let statement = session.prepare(sql, &[Type::BYTEA_ARRAY])?;
        session.run(&statement, traces.chunks(TRACES).map(|traces| [traces]), |_, row| {
            each(RunId(<dyn Row>::get(row, 0)?), row)
        })
    }
}

impl Connection for Transaction<'_> {
    fn query(&mut self, sql: &str, params: &[Param], width: usize, each: &mut EachRow) -> Result<()> {
        let session = self.session()?;
        let one = session.prepare(sql, &values::types(params, width))?;
        session.will_send(params.chunks(width.max(1)).map(values::size).max().unwrap_or(0));
        let runs = params.len().checked_div(width).unwrap_or(1);
        let Some(sql) = (runs > 1).then(|| batch::for_many(sql, one.params())).flatten() else {
            let sets =
                (0..runs).map(|run| params[run * width..][..width].iter().map(|param| param as &dyn ToSql));
            return session.run(&one, sets, |run, row| each(run, row));
        };
        let many = session.prepare(&sql, &[])?;
        let mut done = 0;
        for portion in batch::portions(params, width) {
            session.run(&many, [values::columns(portion, width)].into_iter(), |_, row| {
                each(done + <dyn Row>::get::<usize>(row, row.len() - 1)? - 1, row)
            })?;
            done += portion.len() / width;
        }
        Ok(())
    }

    fn insert(&mut self, into: &str, params: &[Param], width: usize) -> Result<()> {
        let values: Vec<_> = (1..=width).map(|number| format!("${number}")).collect();
        self.query(
            &format!("INSERT INTO {into} VALUES ({})", values.join(", ")),
            params,
            width,
            &mut |_, _| Ok(()),
        )
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.end("COMMIT")
    }

    fn now(&mut self) -> Result<Millis> {
        Ok(self.began.0 + millis(self.began.1.elapsed()))
    }

    fn version(&mut self, create: Option<&str>) -> Result<Option<i64>> {
        if create.is_some() {
            self.session()?.script("SET LOCAL lock_timeout = 0")?;
            self.lock(Lock::Founding as i64)?;
        }
        let session = self.session()?;
        let exists =
            "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'identity'";
        if session.number(exists)? > 0 {
            return session.number("SELECT version FROM identity").map(Some);
        }
        if let Some(shared) = create {
            let shared = shared
                .replace(" BLOB", " BYTEA")
                .replace(" INTEGER", " BIGINT")
                .replace(" TEXT", " TEXT COLLATE \"C\"")
                .replace(" WITHOUT ROWID", "");
            session.script(&[&shared, include_str!("schema.sql")].concat())?;
        }
        Ok(None)
    }

    fn reserve_vault_ids(&mut self, count: usize) -> Result<i64> {
        let session = self.session()?;
        let count = i64::try_from(count).ok().filter(|&count| count <= ID_BLOCK);
        let count = count.ok_or_else(|| Error::TooLarge("it has too many runs".into()))?;
        if session.ids.end - session.ids.start < count {
            let first = session.number("SELECT nextval('id_blocks')")?;
            session.ids = first..first + ID_BLOCK;
        }
        session.ids.start += count;
        Ok(session.ids.start - count)
    }

    fn slot(&self) -> i64 {
        self.slot
    }

    fn lock_runs(&mut self, traces: &[(RunId, bool)]) -> Result<Vec<Found>> {
        let mut found = vec![Found::Absent; traces.len()];
        let index = |trace| {
            let index = traces.binary_search_by_key(&trace, |(trace, _)| *trace);
            index.map_err(|_| Error::damaged("the index of runs gives a wrong trace"))
        };
        let opening: Vec<_> =
            traces.iter().filter(|(_, create)| *create).map(|(trace, _)| &trace.0[..]).collect();
        if opening.len() < traces.len() {
            // A run that another replica is making cannot be seen yet. Its sealer waits for our links.
            self.lock(Lock::Linking as i64 + self.slot)?;
        }
        // A conflict would use up a number, so that is left for true races.
        let create = "INSERT INTO runs (trace) SELECT given FROM unnest($1) given \
                      WHERE NOT EXISTS (SELECT FROM runs WHERE trace = given OFFSET 0) \
                      ON CONFLICT (trace) DO NOTHING RETURNING trace, no";
        self.for_traces(create, &opening, |trace, row| {
            found[index(trace)?] = Found::Blank(row.get(1)?);
            Ok(())
        })?;

        let others = traces.iter().zip(&found).filter(|(_, found)| matches!(found, Found::Absent));
        let others: Vec<_> = others.map(|((trace, _), _)| &trace.0[..]).collect();
        let lock = "SELECT trace, no FROM runs WHERE trace = ANY($1) ORDER BY trace FOR NO KEY UPDATE";
        self.for_traces(lock, &others, |trace, row| {
            found[index(trace)?] = Found::Stored(row.get(1)?);
            Ok(())
        })?;
        Ok(found)
    }

    fn put_links(&mut self, links: &[(RunId, &[u8])], now: Millis) -> Result<()> {
        let rows: Vec<_> = links.iter().map(|(trace, records)| row![now, &trace.0, *records]).collect();
        self.insert("links (seen, trace, records)", rows.as_flattened(), 3)
    }

    fn links(&mut self, traces: &[RunId]) -> Result<Vec<(RunId, Vec<u8>)>> {
        let traces: Vec<_> = traces.iter().map(|trace| &trace.0[..]).collect();
        let mut links = Vec::new();
        let sql = "SELECT trace, records FROM links WHERE trace = ANY($1) ORDER BY trace, id";
        self.for_traces(sql, &traces, |trace, row| row.get(1).map(|records| links.push((trace, records))))?;
        Ok(links)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // If this fails, the connection is closed, which rolls back as well.
        let _ = self.end("ROLLBACK");
    }
}
