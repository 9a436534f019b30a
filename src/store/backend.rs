//! What a database must provide. Everything else is portable SQL on top, written once.
//!
//! Each call takes many rows, so that a database across a network needs few round trips.

use std::path::Path;

use crate::error::{Error, Result};
use crate::evidence::{PublicKey, RunId};

/// Milliseconds since 1970.
pub(crate) type Millis = i64;

pub(super) trait Backend: Send + Sync {
    fn begin(&self, access: Access) -> Result<Box<dyn Connection + '_>>;

    /// Whether this process holds the job, which one process at a time should do. It keeps the job while it keeps asking.
    fn lead(&self, job: Job) -> Result<bool>;

    /// A number that changes whenever the database may have been replaced under this process.
    fn incarnation(&self) -> Result<i64> {
        Ok(0)
    }

    /// Returns when every transaction that has been told [`Found::Absent`] so far has ended.
    fn await_links(&self) -> Result<()>;

    /// Removes what remains of overwritten data from the database's files, as far as it can.
    fn purge(&self) -> Result<()>;

    /// Copies the live store into `folder`.
    fn backup(&self, folder: &Path) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// One consistent view.
    Read,
    /// The commit returns after the sync.
    Write,
    /// A power cut may undo the commit, which must do no harm.
    Relaxed,
    /// Like `Write`, and what is deleted is overwritten.
    Erase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Job {
    Seal = 1,
    Forward,
    Deliver,
    Vouch,
}

/// One transaction. Dropping it rolls it back.
pub(super) trait Connection {
    /// Runs `sql` for each `width` parameters, or once if `width` is 0. `each` gets every row, and the number
    /// of the run that gave it.
    fn query(&mut self, sql: &str, params: &[Param], width: usize, each: &mut EachRow) -> Result<()>;

    /// Adds rows of `width` values. `into` is a table with its columns in brackets.
    fn insert(&mut self, into: &str, params: &[Param], width: usize) -> Result<()>;

    fn commit(self: Box<Self>) -> Result<()>;

    fn now(&mut self) -> Result<Millis>;

    /// The schema's version, or `None` for an empty database, which then gets the tables in `create`.
    fn version(&mut self, create: Option<&str>) -> Result<Option<i64>>;

    /// The first of `count` ids in the vault that follow each other and that no one else gets.
    fn reserve_vault_ids(&mut self, count: usize) -> Result<i64>;

    /// The row of `counters` that this connection adds to.
    fn slot(&self) -> i64;

    /// Locks each trace's run until the end of the transaction. `traces` is sorted, and says which to create.
    fn lock_runs(&mut self, traces: &[(RunId, bool)]) -> Result<Vec<Found>>;

    /// Keeps the records of traces that are not runs.
    fn put_links(&mut self, links: &[(RunId, &[u8])], now: Millis) -> Result<()>;

    /// The records kept for `traces`, oldest first.
    fn links(&mut self, traces: &[RunId]) -> Result<Vec<(RunId, Vec<u8>)>>;

    /// Stores `values` one after another outside the tables and gives the first one's address, if that is cheaper.
    fn spill(&mut self, _stream: Stream, _values: &[&[u8]]) -> Result<Option<i64>> {
        Ok(None)
    }

    /// Appends a value that was spilled to `out`.
    fn fetch(&mut self, _extent: Extent, _out: &mut Vec<u8>) -> Result<()> {
        Err(Error::damaged("a row points outside the database"))
    }

    /// Frees spilled values whose rows this transaction deletes.
    fn release(&mut self, _stream: Stream, _extents: &[Extent]) -> Result<()> {
        Ok(())
    }
}

/// Large values that are deleted at about the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stream {
    Vault = 1,
    Manifests = 2,
    Queue = 3,
    SetAside = 4,
}

/// Where a spilled value is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub(super) address: i64,
    pub(super) size: usize,
}

pub(super) type EachRow<'a> = dyn FnMut(usize, &dyn Row) -> Result<()> + 'a;

#[derive(Clone, Copy)]
pub(super) enum Found {
    Absent,
    /// The number of a run whose row the caller is to insert.
    Free(i64),
    /// The number of a run whose row was inserted just now, with nothing but its trace.
    Blank(i64),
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
