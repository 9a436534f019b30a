//! One connection to the database, with its time limits and prepared statements.

use std::ops::Range;
use std::pin::{Pin, pin};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::{Either, select};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{BorrowToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage, Statement};

use super::target::Target;
use super::wait::wait;
use crate::error::{Error, Result, StoreError};

/// How long the database may take for what needs no work, such as to begin a transaction.
pub(super) const SHORT_TIMEOUT: Duration = Duration::from_secs(10);

/// How long a process that starts waits for another one's migration.
const MIGRATION_WAIT: Duration = Duration::from_secs(600);

/// How many statements are sent ahead of their answers.
const PIPELINE: usize = 128;

/// The driver's buffers never shrink, so a connection that has carried this many bytes at once is not kept.
const LARGE: usize = 4 << 20;

/// The settings of every connection. The first ones make the planner always use an index: every statement is
/// written for one, and a plan that was made while a table was small must stay good as it grows. The timeouts
/// make the database notice within half a minute that a replica has vanished, and free its locks.
const SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; \
    SET enable_mergejoin = off; SET enable_memoize = off; SET jit = off; SET max_parallel_workers_per_gather = 0; \
    SET plan_cache_mode = force_generic_plan; SET lock_timeout = '5s'; SET tcp_user_timeout = '20s'; \
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3";

/// Advisory locks are numbered within the store's schema, so that stores can share a database.
const SPACE: &str =
    "SELECT coalesce((SELECT oid::int FROM pg_namespace WHERE nspname = current_schema()), 0)";

/// The numbers of advisory locks. Lower numbers are those of [`Job`](crate::store::Job).
#[derive(Clone, Copy)]
pub(super) enum Lock {
    /// Held by the transaction that makes or changes the tables.
    Migration = 1000,
    /// The first of a range. Each connection holds one of them for as long as it is open, which gives it its
    /// slot.
    Slot = 1_000_000,
    /// The first of a range, with one for each slot. A transaction holds it while it may write parent links.
    Linking = 2_000_000,
}

type Driver = Pin<Box<dyn Future<Output = Result<(), tokio_postgres::Error>> + Send>>;

pub(super) struct Session {
    client: Client,
    /// The future that does the connection's I/O. It is polled only while a caller waits for an answer. Any
    /// failure drops it, which closes the connection.
    driver: Option<Driver>,
    statements: HashMap<String, Vec<(Vec<Type>, Statement)>>,
    /// How long to wait for the database to send anything, before the connection is given up.
    pub(super) answer_timeout: Duration,
    /// The first key of every advisory lock.
    pub(super) space: i64,
    /// A small number that no other live connection has.
    pub(super) slot: i64,
    /// Vault ids that are reserved for this connection, and not used yet.
    pub(super) ids: Range<i64>,
    pub(super) last_used: Instant,
    /// The size of the largest statement or row so far.
    largest: usize,
}

impl Session {
    pub(super) fn open(target: &Target) -> Result<Self> {
        let unusable = |problem: String| StoreError::Unavailable(format!("{}: {problem}", target.place()));
        let connector = target.tls.connector().map_err(|error| unusable(format!("{error:#}")))?;
        let connect =
            async |mode: SslMode| target.config.clone().ssl_mode(mode).connect(connector.clone()).await;
        let connected = wait(
            SHORT_TIMEOUT.max(target.config.get_connect_timeout().map_or(SHORT_TIMEOUT, |limit| *limit * 2)),
            async {
                match (connect(target.tls.first_mode).await, target.tls.fallback_mode) {
                    (Err(error), Some(other)) if may_be_about_tls(&error) => {
                        connect(other).await.map_err(|_| error)
                    }
                    (result, _) => result,
                }
            },
        )?;
        let (client, connection) = connected
            .ok_or_else(|| unusable("it does not answer".into()))?
            .map_err(|error| unusable(format!("{}; check that it runs, and the URL", explain(&error))))?;

        let major = connection.parameter("server_version").and_then(|version| {
            version.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u32>().ok()
        });
        if major.is_some_and(|major| major < 14) {
            return Err(unusable("PostgreSQL 14 or later is needed".into()).into());
        }
        if connection.parameter("server_encoding").is_some_and(|name| !["UTF8", "SQL_ASCII"].contains(&name))
        {
            return Err(unusable(
                "its encoding cannot hold every name; create it with ENCODING 'UTF8'".into(),
            )
            .into());
        }
        let mut session = Self {
            client,
            driver: Some(Box::pin(connection)),
            statements: HashMap::default(),
            answer_timeout: SHORT_TIMEOUT,
            space: 0,
            slot: 0,
            ids: 0..0,
            last_used: Instant::now(),
            largest: 0,
        };
        session.space = session.number(&format!("{SETTINGS}; {SPACE}"))?;
        session.slot = session.number(&format!(
            "SELECT slot FROM (SELECT generate_series(0, 999999)) slots (slot) \
             WHERE pg_try_advisory_lock({}, {} + slot) LIMIT 1",
            session.space,
            Lock::Slot as i64
        ))?;
        Ok(session)
    }

    pub(super) fn is_reusable(&self) -> bool {
        self.driver.is_some() && self.largest < LARGE
    }

    /// Notes the size of one statement's parameters.
    pub(super) fn will_send(&mut self, bytes: usize) {
        self.largest = self.largest.max(bytes);
    }

    /// Runs statements without parameters in one round trip.
    pub(super) fn script(&mut self, sql: &str) -> Result<()> {
        self.drive(async |client| Ok(client.batch_execute(sql).await?))
    }

    /// Like [`Self::script`], and returns the number that the last row begins with.
    pub(super) fn number(&mut self, sql: &str) -> Result<i64> {
        self.numbers(sql).map(|[number]| number)
    }

    /// The same for the first few columns.
    pub(super) fn numbers<const N: usize>(&mut self, sql: &str) -> Result<[i64; N]> {
        let messages = self.drive(async |client| Ok(client.simple_query(sql).await?))?;
        let numbers = messages.iter().rev().find_map(|message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            let numbers: Option<Vec<i64>> =
                (0..N).map(|column| row.try_get(column).ok()??.parse().ok()).collect();
            numbers?.try_into().ok()
        });
        numbers.ok_or_else(|| {
            StoreError::Unavailable("PostgreSQL gave no number where one was due".into()).into()
        })
    }

    /// The store's version, or `None` if the schema does not have our tables.
    pub(super) fn store_version(&mut self) -> Result<Option<i64>> {
        let exists =
            "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'identity'";
        if self.number(exists)? == 0 {
            return Ok(None);
        }
        // Another process may be migrating the store, and keeps the table locked until it commits.
        let answer_timeout = std::mem::replace(&mut self.answer_timeout, MIGRATION_WAIT);
        let version = self.number("SET LOCAL lock_timeout = 0; SELECT version FROM identity");
        self.answer_timeout = answer_timeout;
        version.map(Some)
    }

    pub(super) fn prepare(&mut self, sql: &str, types: &[Type]) -> Result<Statement> {
        let known = self.statements.get(sql).and_then(|all| all.iter().find(|(known, _)| known == types));
        if let Some((_, statement)) = known {
            return Ok(statement.clone());
        }
        let statement = self.drive(async |client| Ok(client.prepare_typed(sql, types).await?))?;
        self.statements.entry(sql.into()).or_default().push((types.into(), statement.clone()));
        Ok(statement)
    }

    /// Runs `statement` for each set of parameters, without waiting between them. `each` gets the set's index.
    pub(super) fn run<P>(
        &mut self,
        statement: &Statement,
        sets: impl Iterator<Item = P>,
        mut each: impl FnMut(usize, &Row) -> Result<()>,
    ) -> Result<()>
    where
        P: IntoIterator<Item: BorrowToSql, IntoIter: ExactSizeIterator>,
    {
        self.largest = self.largest.max(self.drive(async |client| {
            let mut largest = 0;
            let requests = stream::iter(sets).map(|params| client.query_raw(statement, params));
            let mut answers = requests.buffered(PIPELINE).enumerate();
            while let Some((index, rows)) = answers.next().await {
                let mut rows = pin!(rows?);
                while let Some(row) = rows.try_next().await? {
                    largest = largest.max(row.raw_size_bytes());
                    each(index, &row)?;
                }
            }
            Ok(largest)
        })?);
        Ok(())
    }

    /// Runs `work` on the connection. Any failure closes the connection, so that nothing can be committed
    /// after an error, and no later statement reads an earlier one's answer.
    fn drive<T>(&mut self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let lost = || Error::from(StoreError::Unavailable("the connection to PostgreSQL was lost".into()));
        let mut driver = self.driver.take().ok_or_else(lost)?;
        let done = wait(self.answer_timeout, async {
            match select(pin!(work(&self.client)), &mut driver).await {
                Either::Left((result, _)) => result,
                Either::Right((ended, _)) => Err(ended.map_or_else(Error::from, |()| lost())),
            }
        })?;
        let silent =
            || StoreError::Unavailable(format!("PostgreSQL has not answered for {:?}", self.answer_timeout));
        let result = done.ok_or_else(silent)??;
        (self.driver, self.last_used) = (Some(driver), Instant::now());
        Ok(result)
    }
}

/// The cause, without the values that the database adds as detail.
pub(super) fn explain(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => error.message().into(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}

/// Whether the handshake failed, or pg_hba.conf has no line for this kind of connection.
fn may_be_about_tls(error: &tokio_postgres::Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    cause.and_then(std::io::Error::get_ref).is_some_and(|cause| cause.is::<rustls::Error>())
        || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = explain(&error);
        Self::Store(match error.code() {
            Some(&SqlState::DISK_FULL) => StoreError::Full,
            Some(&SqlState::DATA_CORRUPTED | &SqlState::INDEX_CORRUPTED | &SqlState::UNIQUE_VIOLATION) => {
                StoreError::Damaged(cause)
            }
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => StoreError::Unavailable(format!(
                "{cause}; connect as the database's owner, or set `role: receiver` for the receive-only role"
            )),
            Some(&SqlState::LOCK_NOT_AVAILABLE) => {
                StoreError::Unavailable("another process keeps rows locked; try again".into())
            }
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) => {
                StoreError::Unavailable(format!("{cause}; connect to the primary"))
            }
            _ => StoreError::Unavailable(format!("PostgreSQL: {cause}")),
        })
    }
}
