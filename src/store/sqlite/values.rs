//! The store's values and errors, as SQLite has them.

use rusqlite::types::{Assign, ValueRef};
use rusqlite::{ErrorCode, ToSql};

use crate::error::{Error, Result, StoreError};
use crate::store::backend::{Param, Row};

impl ToSql for Param<'_> {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        match *self {
            Self::Null => parameter.assign_null(),
            Self::Int(int) => parameter.assign_int(int),
            Self::Blob(bytes) => parameter.assign_transient_blob(bytes),
            Self::Text(text) => parameter.assign_transient_text(text),
        }
    }
}

impl Row for rusqlite::Row<'_> {
    fn value(&self, column: usize) -> Result<Param<'_>> {
        Ok(match self.get_ref(column)? {
            ValueRef::Null => Param::Null,
            ValueRef::Integer(int) => Param::Int(int),
            ValueRef::Blob(bytes) => Param::Blob(bytes),
            ValueRef::Text(text) => Param::Text(simdutf8::basic::from_utf8(text).map_err(Error::damaged)?),
            ValueRef::Real(_) => return Err(Error::damaged("a column holds a fraction")),
        })
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Store(match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => StoreError::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                StoreError::Damaged(error.to_string())
            }
            Some(ErrorCode::DatabaseBusy) => {
                StoreError::Unavailable("another process keeps it locked; end that one".into())
            }
            _ => StoreError::Unavailable(format!("{error}; check the data folder's disk and permissions")),
        })
    }
}
