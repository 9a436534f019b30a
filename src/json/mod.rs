//! A JSON reader and canonicaliser that work on the text itself.
//!
//! Commitments depend on exact digits, duplicate keys and broken escapes. A parser that builds values,
//! such as serde_json, discards those.

pub(crate) mod jcs;
mod number;
mod reader;

pub(crate) use reader::{Kind, Reader, Str, Syntax};

/// The bytes after a leading byte order mark, which editors on Windows add.
pub(crate) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes)
}
