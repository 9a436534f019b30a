//! Tells a file's format from its first bytes.

use super::Problem;
use crate::otlp::compression::Compression;

/// How many bytes [`Format::of`] needs.
pub(super) const HEAD: usize = 512;

pub(super) enum Format {
    Compressed(Compression),
    /// UTF-8, or UTF-16 with a byte order mark.
    Text,
    /// One request.
    Protobuf,
    /// The Collector's file exporter puts four bytes of length before each request.
    Frames,
    /// A binary format that never holds spans, such as an image.
    Unrelated,
    /// A format that may hold spans, and is not read.
    Unsupported(Problem),
}

const UNRELATED: [&[u8]; 12] = [
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"GIF8",
    b"RIFF",
    b"%PDF-",
    b"\x7fELF",
    b"\xcf\xfa\xed\xfe", // a macOS program
    b"\xca\xfe\xba\xbe", // a Java class
    b"\0asm",
    b"b0VIM",
    b"\0\0\0\x01Bud1",   // .DS_Store
    b"\0\x05\x16\x07\0", // the ._ files of macOS
];

const CONTAINERS: [(&[u8], &str); 6] = [
    (b"PK\x03\x04", "a zip archive"),
    (b"7z\xbc\xaf", "a 7z archive"),
    (b"Rar!\x1a", "a rar archive"),
    (b"PAR1\x15", "a Parquet table"),
    (b"ARROW1\0", "an Arrow table"),
    (b"SQLite format 3\0", "an SQLite database"),
];

const COMPRESSIONS: [(&[u8], &str); 4] =
    [(b"BZh", "bzip2"), (b"\xfd7zXZ", "xz"), (b"LZIP", "lzip"), (b"\x1f\x9d", "compress")];

impl Format {
    pub(super) fn of(head: &[u8]) -> Self {
        let named = |table: &[(&[u8], &'static str)]| {
            table.iter().find(|(magic, _)| head.starts_with(magic)).map(|&(_, name)| name)
        };
        if let Some(compression) = Compression::of(head) {
            return Self::Compressed(compression);
        }
        if head.get(257..263).is_some_and(|magic| matches!(magic, b"ustar\0" | b"ustar ")) {
            return Self::Unsupported(Problem::Container("a tar archive"));
        }
        if let Some(name) = named(&CONTAINERS) {
            return Self::Unsupported(Problem::Container(name));
        }
        if let Some(name) = named(&COMPRESSIONS) {
            return Self::Unsupported(Problem::UnknownCompression(name));
        }
        // Text has no control characters but white space and the escape that starts a colour.
        let is_binary = head.iter().any(|byte| matches!(byte, 0..9 | 0x0e..=0x1a | 0x1c..0x20));
        match head {
            _ if UNRELATED.iter().any(|magic| head.starts_with(magic)) => Self::Unrelated,
            // Compiled Python.
            [_, 0x0d..=0x0f, b'\r', b'\n', _, 0, 0, 0, ..] => Self::Unrelated,
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Self::Text,
            // A request's first byte is that of a newline. One that was cut off early may have no control
            // character, but its length is not the start of a character in UTF-8.
            [b'\n', length @ ..]
                if is_binary || matches!(length, [0x80..0xc2, ..] | [0x80..=0xff, 0..0x80, ..]) =>
            {
                Self::Protobuf
            }
            _ if !is_binary => Self::Text,
            [..0x0a, ..] => Self::Frames,
            _ => Self::Unsupported(Problem::UnknownBinary),
        }
    }
}
