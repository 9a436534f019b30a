//! What a database must provide. Everything else is portable SQL on top, written once.
//!
//! Each call takes many rows, so that a database across a network needs few round trips.

use std::path::Path;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::evidence::{PublicKey, RunId};

/// Milliseconds: since 1970 for a time, or else the length of a wait.
pub(crate) type Millis = i64;

/// SQLite or PostgreSQL. `Database` explains the methods that it passes on.
pub(super) trait Backend: Send + Sync {
    fn begin(&self, access: Access) -> Result<Box<dyn Connection + '_>>;

    /// The store's version, or `None` for a database without our tables.
    fn version(&self) -> Result<Option<i64>>;

    /// Where the database is, in words for a message.
    fn place(&self) -> String;

    /// Takes the job if no other process has it. A process keeps a job for as long as it keeps asking.
    fn lead(&self, job: Job) -> Result<bool>;

    fn incarnation(&self) -> Result<i64> {
        Ok(0)
    }

    /// Waits for the transactions under way that may be storing parent links, which are those that
    /// `lock_runs` has answered with [`Found::Absent`].
    fn await_links(&self) -> Result<()>;

    fn purge(&self) -> Result<()>;

    fn back_up(&self, folder: &Path) -> Result<()>;
}

/// What to do when the database that is to be opened does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum IfAbsent {
    Create,
    Fail,
}

/// What a transaction does, and what its commit promises.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It reads one consistent view, on a connection of its own, and holds up no writer.
    Read,
    /// The commit returns once the data is on disk.
    Write,
    /// The commit does not wait for the disk. Use it where it does no harm if a power cut undoes the commit.
    Relaxed,
    /// Like `Write`, and what is deleted is overwritten.
    Erase,
    /// Like `Write`, on a store of any version, and while no other process migrates it.
    Migrate,
}

/// Background work that one process at a time should do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Job {
    Seal = 1,
    Forward,
    Deliver,
    Vouch,
}

impl Job {
    /// The store version whose processes compete for this job's lock.
    ///
    /// A process that still runs after an upgrade keeps its locks, though it can no longer do most jobs. So
    /// each version has locks of its own. Forwarding is the exception: a process of version 1 can still do it,
    /// and two forwarders would send every copy twice.
    pub(super) fn lock_version(self) -> i64 {
        if self == Self::Forward { 1 } else { super::migrations::VERSION }
    }
}

/// One transaction. Dropping it rolls it back.
///
/// In statements, parameters are written `$1`, `$2` and so on. `params` holds rows of `width` values each.
pub(super) trait Connection {
    /// Runs `sql` once for each row of parameters, or just once if `width` is 0. `each` gets every result,
    /// with the index of the parameters that gave it.
    fn query(&mut self, sql: &str, params: &[Param], width: usize, each: &mut EachRow) -> Result<()>;

    /// Like `query`. A backend may answer for all rows of parameters with one statement.
    fn look_up(&mut self, lookup: Lookup, params: &[Param], width: usize, each: &mut EachRow) -> Result<()> {
        self.query(&lookup.sql(placeholder), params, width, each)
    }

    /// Adds rows. `into` is a table with its columns in brackets.
    fn insert(&mut self, into: &str, params: &[Param], width: usize) -> Result<()> {
        self.query(&insert_sql(into, width), params, width, &mut |_, _| Ok(()))
    }

    fn commit(self: Box<Self>) -> Result<()>;

    fn now(&mut self) -> Result<Millis>;

    /// The store's version, which cannot change before this transaction ends. `None` if there are no tables.
    fn version(&mut self) -> Result<Option<i64>>;

    /// Runs this database's side of a migration.
    fn change_tables(&mut self, script: Script) -> Result<()>;

    /// Reserves `count` consecutive ids in the vault, and returns the first.
    fn reserve_vault_ids(&mut self, count: usize) -> Result<i64>;

    /// A number that no other open connection has. Each connection adds to its own rows of `counters`, so
    /// that writers do not wait for each other there.
    fn slot(&self) -> i64;

    /// Locks the runs until the end of the transaction. They must be sorted by id.
    fn lock_runs(&mut self, runs: &[WantedRun]) -> Result<Vec<Found>>;

    /// Stores parent links, for traces that are not runs. See [`super::parent_links`].
    fn put_links(&mut self, links: &[ParentLinks<&[u8]>], now: Millis) -> Result<()>;

    /// The parent links that are stored for `traces`, oldest first.
    fn links(&mut self, traces: &[RunId]) -> Result<Vec<ParentLinks>>;

    /// Stores `values` one after another outside the tables, and returns the first one's address.
    /// `None` means that they are better kept in their rows.
    fn store_outside(&mut self, _stream: Stream, _values: &[&[u8]]) -> Result<Option<i64>> {
        Ok(None)
    }

    /// Reads a value that is stored outside the tables, and appends it to `out`.
    fn read_outside(&mut self, _extent: Extent, _out: &mut Vec<u8>) -> Result<()> {
        Err(Error::damaged("a row points outside the database"))
    }

    /// Frees values that are stored outside the tables, and whose rows this transaction deletes.
    fn release_outside(&mut self, _stream: Stream, _extents: &[Extent]) -> Result<()> {
        Ok(())
    }
}

/// One migration's statements, as each database spells them.
#[derive(Clone, Copy)]
pub(super) struct Script {
    pub(super) sqlite: &'static str,
    pub(super) postgres: &'static str,
}

/// A query for the rows with given keys. It is given in pieces and not as SQL, so that each backend can build
/// the statement that suits it.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    pub(super) columns: &'a str,
    pub(super) table: &'a str,
    pub(super) by: By<'a>,
}

/// What one row of a lookup's parameters means.
#[derive(Clone, Copy)]
pub(super) enum By<'a> {
    /// A value for each of these columns.
    Equal(&'a [&'a str]),
    /// Two values: the lowest that this column may have, and the upper bound, which is excluded. The results
    /// come in that column's order.
    Range(&'a str),
}

/// A run to lock.
#[derive(Clone, Copy)]
pub(super) struct WantedRun {
    pub(super) id: RunId,
    /// Whether to make its row if there is none.
    pub(super) create: bool,
}

/// The records of some spans of a trace that was not a run when they arrived.
pub(crate) struct ParentLinks<Records = Vec<u8>> {
    pub(crate) trace: RunId,
    pub(crate) records: Records,
}

impl Lookup<'_> {
    /// The statement for one row of parameters. `parameter` spells each of them, given its number from 1.
    pub(super) fn sql(self, parameter: impl Fn(usize) -> String) -> String {
        let condition = match self.by {
            By::Equal(keys) => {
                let tests = (1..).zip(keys).map(|(number, key)| format!("{key} = {}", parameter(number)));
                tests.collect::<Vec<_>>().join(" AND ")
            }
            By::Range(key) => {
                format!("{key} >= {} AND {key} < {} ORDER BY {key}", parameter(1), parameter(2))
            }
        };
        format!("SELECT {} FROM {} WHERE {condition}", self.columns, self.table)
    }
}

/// The statement that adds one row of `width` values.
pub(super) fn insert_sql(into: &str, width: usize) -> String {
    format!("INSERT INTO {into} VALUES ({})", (1..=width).map(placeholder).collect::<Vec<_>>().join(", "))
}

pub(super) fn placeholder(number: usize) -> String {
    format!("${number}")
}

pub(crate) fn millis(duration: Duration) -> Millis {
    duration.as_millis().min(1 << 60) as Millis
}

/// A kind of large value. Each kind goes to files of its own, because values of one kind are deleted at about
/// the same time, which frees whole files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    Vault = 1,
    Manifests = 2,
    Queue = 3,
    SetAside = 4,
}

/// Where a value is stored outside the tables.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) address: i64,
    pub(super) size: usize,
}

pub(super) type EachRow<'a> = dyn FnMut(usize, &dyn Row) -> Result<()> + 'a;

/// What locking a run found.
#[derive(Clone, Copy)]
pub(super) enum Found {
    /// It has no row, and none was to be made.
    Absent,
    /// The number of a run whose row the caller is to insert.
    Free(i64),
    /// The number of a run whose row was inserted just now, with nothing but its trace.
    Blank(i64),
    /// The number of a run that had a row already.
    Stored(i64),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Param<'a> {
    Null,
    Int(i64),
    Blob(&'a [u8]),
    Text(&'a str),
}

pub(super) trait Row {
    fn value(&self, column: usize) -> Result<Param<'_>>;
}

impl dyn Row + '_ {
    /// A value of another type or range means that the store was damaged.
    pub(super) fn get<'r, T: FromParam<'r>>(&'r self, column: usize) -> Result<T> {
        T::from_param(self.value(column)?)
            .ok_or_else(|| Error::damaged(format!("column {column} of a row has the wrong type")))
    }
}

pub(super) trait FromParam<'a>: Sized {
    fn from_param(value: Param<'a>) -> Option<Self>;
}

macro_rules! column_types {
    ($($type:ty: $variant:ident($value:ident) => $from:expr, $to:expr;)*) => {$(
        impl<'a> FromParam<'a> for $type {
            fn from_param(value: Param<'a>) -> Option<Self> {
                match value {
                    Param::$variant($value) => $from,
                    _ => None,
                }
            }
        }

        impl<'a> From<$type> for Param<'a> {
            fn from($value: $type) -> Self {
                Self::$variant($to)
            }
        }
    )*};
}

column_types! {
    i64: Int(int) => Some(int), int;
    u64: Int(int) => Some(int.cast_unsigned()), int.cast_signed();
    u32: Int(int) => int.try_into().ok(), int.into();
    usize: Int(int) => int.try_into().ok(), int as i64;
    bool: Int(int) => Some(int != 0), int.into();
    &'a [u8]: Blob(bytes) => Some(bytes), bytes;
    &'a str: Text(text) => Some(text), text;
}

impl<'a, const N: usize> FromParam<'a> for [u8; N] {
    fn from_param(value: Param<'a>) -> Option<Self> {
        <&[u8]>::from_param(value)?.try_into().ok()
    }
}

impl<'a> FromParam<'a> for Vec<u8> {
    fn from_param(value: Param<'a>) -> Option<Self> {
        <&[u8]>::from_param(value).map(Into::into)
    }
}

impl<'a> FromParam<'a> for PublicKey {
    fn from_param(value: Param<'a>) -> Option<Self> {
        Self::from_bytes(<&[u8]>::from_param(value)?)
    }
}

impl<'a> FromParam<'a> for String {
    fn from_param(value: Param<'a>) -> Option<Self> {
        <&str>::from_param(value).map(Into::into)
    }
}

impl<'a, T: FromParam<'a>> FromParam<'a> for Option<T> {
    fn from_param(value: Param<'a>) -> Option<Self> {
        match value {
            Param::Null => Some(None),
            _ => T::from_param(value).map(Some),
        }
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Param<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Blob(bytes)
    }
}

impl<'a, T: Into<Param<'a>>> From<Option<T>> for Param<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// One row of parameters.
macro_rules! row {
    ($($value:expr),* $(,)?) => { [$($crate::store::backend::Param::from($value)),*] };
}
pub(super) use row;
