//! One transaction.
//!
//! Writers read what is committed, and lock what they read before they change it. Locks are taken in one order:
//! the ledger's head, new runs by trace id, stored runs by trace id.

use std::time::{Duration, Instant};

use tokio_postgres::Statement;
use tokio_postgres::types::{ToSql, Type};

use super::pool::{Permit, Pool, Taken};
use super::session::{Lock, SHORT_TIMEOUT, Session};
use super::{batch, values};
use crate::error::{Error, Result, StoreError};
use crate::evidence::RunId;
use crate::store::backend::{
    Access, Connection, EachRow, Found, Lookup, Millis, Param, ParentLinks, Row, Script, WantedRun,
    insert_sql, millis, placeholder, row,
};

/// The step of the sequence `id_blocks`.
const ID_BLOCK: i64 = 1 << 28;

/// The most traces in one statement.
const TRACES: usize = 16_384;

pub(super) struct Transaction<'p> {
    /// `None` once the transaction has ended.
    session: Option<Session>,
    permit: Permit<'p>,
    /// The database's time when the transaction began.
    began: Millis,
    /// Our own clock at that moment, from which the database's is followed without asking again.
    began_here: Instant,
    version: Option<i64>,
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
            Access::Migrate => (WRITING, "on", 600, 60),
        };
        // A migration may find no tables, and must read the version only once it is its turn.
        let version =
            if access == Access::Migrate { "0" } else { "coalesce((SELECT version FROM identity), 0)" };
        let sql = format!(
            "BEGIN ISOLATION LEVEL {mode}; SET LOCAL synchronous_commit = {synchronous}; \
             SET LOCAL statement_timeout = '{statement}s'; SET LOCAL idle_in_transaction_session_timeout = '{idle}s'; \
             SELECT floor(date_part('epoch', clock_timestamp()) * 1000)::bigint, {version}"
        );
        let Taken { permit, mut session, result: [began, version] } =
            pool.take(access, |session| session.numbers(&sql))?;
        session.answer_timeout = Duration::from_secs(statement) + SHORT_TIMEOUT / 2;
        let mut transaction = Self {
            slot: session.slot,
            session: Some(session),
            permit,
            began,
            began_here: Instant::now(),
            version: Some(version),
        };
        if access == Access::Migrate {
            transaction.session()?.script("SET LOCAL lock_timeout = 0")?;
            transaction.lock(Lock::Migration as i64)?;
            transaction.version = transaction.session()?.store_version()?;
        }
        Ok(transaction)
    }

    fn prepare(&mut self, sql: &str, params: &[Param], width: usize) -> Result<Statement> {
        let session = self.session()?;
        session.will_send(params.chunks(width.max(1)).map(values::size).max().unwrap_or(0));
        session.prepare(sql, &values::types(params, width))
    }

    /// Runs one of the statements in [`batch`], on as many rows of parameters at a time as fit a message.
    fn for_many(&mut self, sql: &str, params: &[Param], width: usize, each: &mut EachRow) -> Result<()> {
        let session = self.session()?;
        let statement = session.prepare(sql, &[])?;
        let mut done = 0;
        for portion in batch::portions(params, width) {
            session.run(&statement, [values::columns(portion, width)].into_iter(), |_, row| {
                each(done + <dyn Row>::get::<usize>(row, row.len() - 1)? - 1, row)
            })?;
            done += portion.len() / width;
        }
        Ok(())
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
        let statement = self.prepare(sql, params, width)?;
        let count = params.len().checked_div(width).unwrap_or(1);
        let sets =
            (0..count).map(|index| params[index * width..][..width].iter().map(|param| param as &dyn ToSql));
        self.session()?.run(&statement, sets, |index, row| each(index, row))
    }

    fn look_up(&mut self, lookup: Lookup, params: &[Param], width: usize, each: &mut EachRow) -> Result<()> {
        if params.len() == width {
            return self.query(&lookup.sql(placeholder), params, width, each);
        }
        self.for_many(&batch::look_up(lookup, &values::types(params, width)), params, width, each)
    }

    fn insert(&mut self, into: &str, params: &[Param], width: usize) -> Result<()> {
        let sql = insert_sql(into, width);
        if params.len() == width {
            return self.query(&sql, params, width, &mut |_, _| Ok(()));
        }
        // The statement for one row tells the type of a column in which every value is null.
        let one = self.prepare(&sql, params, width)?;
        self.for_many(&batch::insert(into, one.params()), params, width, &mut |_, _| Ok(()))
    }

    fn commit(mut self: Box<Self>) -> Result<()> {
        self.end("COMMIT")
    }

    fn now(&mut self) -> Result<Millis> {
        Ok(self.began + millis(self.began_here.elapsed()))
    }

    fn version(&mut self) -> Result<Option<i64>> {
        Ok(self.version)
    }

    fn change_tables(&mut self, script: Script) -> Result<()> {
        if self.version.is_some() {
            // Every transaction begins by reading this table. The lock waits for those under way, and makes
            // later ones see the new version.
            self.session()?.script("LOCK TABLE identity")?;
        }
        self.session()?.script(script.postgres)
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

    fn lock_runs(&mut self, traces: &[WantedRun]) -> Result<Vec<Found>> {
        let mut found = vec![Found::Absent; traces.len()];
        let index = |trace| {
            let index = traces.binary_search_by_key(&trace, |wanted| wanted.id);
            index.map_err(|_| Error::damaged("the index of runs gives a wrong trace"))
        };
        let opening: Vec<_> =
            traces.iter().filter(|wanted| wanted.create).map(|wanted| &wanted.id.0[..]).collect();
        if opening.len() < traces.len() {
            // Another replica may be creating one of these runs, which this transaction cannot see yet, and
            // so it will store parent links for that trace. The sealer waits for this lock, so that it does
            // not miss them.
            self.lock(Lock::Linking as i64 + self.slot)?;
        }
        // `ON CONFLICT` alone would use up a number of the sequence for every run that exists. `NOT EXISTS`
        // avoids that, and leaves only real races to it.
        let create = "INSERT INTO runs (trace) SELECT given FROM unnest($1) given \
                      WHERE NOT EXISTS (SELECT FROM runs WHERE trace = given OFFSET 0) \
                      ON CONFLICT (trace) DO NOTHING RETURNING trace, no";
        self.for_traces(create, &opening, |trace, row| {
            found[index(trace)?] = Found::Blank(row.get(1)?);
            Ok(())
        })?;

        let others = traces.iter().zip(&found).filter(|(_, found)| matches!(found, Found::Absent));
        let others: Vec<_> = others.map(|(wanted, _)| &wanted.id.0[..]).collect();
        let lock = "SELECT trace, no FROM runs WHERE trace = ANY($1) ORDER BY trace FOR NO KEY UPDATE";
        self.for_traces(lock, &others, |trace, row| {
            found[index(trace)?] = Found::Stored(row.get(1)?);
            Ok(())
        })?;
        Ok(found)
    }

    fn put_links(&mut self, links: &[ParentLinks<&[u8]>], now: Millis) -> Result<()> {
        let rows: Vec<_> = links.iter().map(|link| row![now, &link.trace.0, link.records]).collect();
        self.insert("links (seen, trace, records)", rows.as_flattened(), 3)
    }

    fn links(&mut self, traces: &[RunId]) -> Result<Vec<ParentLinks>> {
        let traces: Vec<_> = traces.iter().map(|trace| &trace.0[..]).collect();
        let mut links = Vec::new();
        let sql = "SELECT trace, records FROM links WHERE trace = ANY($1) ORDER BY trace, id";
        self.for_traces(sql, &traces, |trace, row| {
            row.get(1).map(|records| links.push(ParentLinks { trace, records }))
        })?;
        Ok(links)
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        // If this fails, the connection is closed, which rolls back as well.
        let _ = self.end("ROLLBACK");
    }
}
