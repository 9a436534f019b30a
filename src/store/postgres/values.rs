//! The store's values in PostgreSQL's binary format.

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::error::{Error, Result};
use crate::store::backend::{Param, Row};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The type of each of `width` columns. Where all values are null, the database works it out.
pub(super) fn types(params: &[Param], width: usize) -> Vec<Type> {
    let of = |param: &Param| match param {
        Param::Null => None,
        Param::Int(_) => Some(Type::INT8),
        Param::Blob(_) => Some(Type::BYTEA),
        Param::Text(_) => Some(Type::TEXT),
    };
    (0..width)
        .map(|column| params.iter().skip(column).step_by(width).find_map(of).unwrap_or(Type::UNKNOWN))
        .collect()
}

/// Rows of `width` values, as one array for each column.
pub(super) fn columns<'p>(params: &[Param<'p>], width: usize) -> Vec<Vec<Param<'p>>> {
    (0..width).map(|column| params.iter().skip(column).step_by(width).copied().collect()).collect()
}

/// About how many bytes the values take.
pub(super) fn size(params: &[Param]) -> usize {
    let of = |param: &Param| match param {
        Param::Null | Param::Int(_) => 12,
        Param::Blob(bytes) => 4 + bytes.len(),
        Param::Text(text) => 4 + text.len(),
    };
    params.iter().map(of).sum()
}

impl ToSql for Param<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, Failure> {
        match *self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(int) => int.to_sql_checked(kind, out),
            Self::Blob(bytes) => bytes.to_sql_checked(kind, out),
            // PostgreSQL's text cannot hold NUL. Only names in listings can have one, since JSON escapes it.
            Self::Text(text) if text.contains('\0') => {
                text.replace('\0', "\u{fffd}").to_sql_checked(kind, out)
            }
            Self::Text(text) => text.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Param<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Result<Self, Failure> {
        Ok(match *kind {
            Type::BYTEA => Self::Blob(raw),
            Type::TEXT => Self::Text(simdutf8::basic::from_utf8(raw)?),
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::INT4 => Self::Int(i32::from_sql(kind, raw)?.into()),
            _ => Self::Int(i64::from_sql(kind, raw)?),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, Failure> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::BYTEA | Type::TEXT | Type::BOOL | Type::INT4 | Type::INT8)
    }
}

impl Row for tokio_postgres::Row {
    fn value(&self, column: usize) -> Result<Param<'_>> {
        self.try_get(column).map_err(|error| Error::damaged(super::session::explain(&error)))
    }
}
