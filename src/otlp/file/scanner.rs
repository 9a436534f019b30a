//! Cuts text into JSON values and what stands between them, in linear time.
//!
//! A value may be one line, span many, or follow a logger's prefix. After a broken value the search goes
//! on inside it, because a line that was cut off makes the next line look like its continuation.

use std::io::{BufRead, Read as _};

use super::{MAX_REQUEST, Problem};
use crate::json::{Reader, Syntax, without_bom};

pub(super) struct Scanner<R> {
    input: R,
    /// Whole lines. There is more than one only while a value spans several.
    buffer: Vec<u8>,
    /// Where the part of `buffer` starts that has not been returned.
    at: usize,
    /// The number of the line that `at` is in, and where that line ends.
    line: u64,
    line_end: usize,
    at_line_start: bool,
    /// Up to here, `buffer` is part of a broken value. A value that starts in that part must end on its own
    /// line, or the same text could be parsed again for every line.
    broken_until: usize,
}

pub(super) struct Piece<'a> {
    pub(super) line: u64,
    /// Whether nothing but white space stands before it on its line.
    pub(super) starts_line: bool,
    pub(super) text: &'a [u8],
    /// `text`, and for a broken value its further lines up to the fault. Later pieces return those again.
    pub(super) read: &'a [u8],
    pub(super) kind: PieceKind,
}

pub(super) enum PieceKind {
    /// An object or an array.
    Json,
    /// What starts like an object or an array, up to the fault or the end of its first line.
    Broken(Fault),
    /// The text before a JSON value on the same line.
    Prefix,
    /// Any other text, up to the end of its line.
    Plain,
}

#[derive(Clone, Copy)]
pub(super) enum Fault {
    /// The line or the input ends within the value.
    CutOff,
    Syntax(Syntax),
}

/// The lengths of a piece's `text` and `read`.
struct Extent {
    length: usize,
    read: usize,
    kind: PieceKind,
}

impl Extent {
    fn new(length: usize, kind: PieceKind) -> Self {
        Self { length, read: length, kind }
    }
}

impl<R: BufRead> Scanner<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), at: 0, line: 0, line_end: 0, at_line_start: true, broken_until: 0 }
    }

    /// Moves to the next text that is not white space. Returns false at the end of the input.
    pub(super) fn advance(&mut self) -> Result<bool, Problem> {
        loop {
            let rest = without_bom(&self.buffer[self.at..self.line_end]).trim_ascii_start();
            self.at = self.line_end - rest.len();
            if self.at < self.line_end {
                return Ok(true);
            }
            // Dropping what was returned moves the remainder, so it waits until the remainder is the smaller.
            if self.at >= self.buffer.len() - self.at {
                self.buffer.drain(..self.at);
                self.broken_until = self.broken_until.saturating_sub(self.at);
                (self.at, self.line_end) = (0, 0);
            }
            if self.buffer.is_empty() && !self.read_line()? {
                return Ok(false);
            }
            self.enter_next_line();
            self.at_line_start = true;
        }
    }

    /// The current line, if no piece of it has been returned.
    pub(super) fn whole_line(&self) -> Option<&[u8]> {
        self.at_line_start.then(|| &self.buffer[self.at..self.line_end])
    }

    pub(super) fn line(&self) -> u64 {
        self.line
    }

    pub(super) fn skip_line(&mut self) {
        self.at = self.line_end;
    }

    /// The piece that [`Self::advance`] has moved to.
    pub(super) fn piece(&mut self) -> Result<Piece<'_>, Problem> {
        let (start, line, starts_line) = (self.at, self.line, self.at_line_start);
        let rest = &self.buffer[start..self.line_end];
        let Extent { length, read, kind } = match value_start(rest, starts_line) {
            None => Extent::new(rest.len(), PieceKind::Plain),
            Some(0) => self.value()?,
            Some(length) => Extent::new(length, PieceKind::Prefix),
        };
        self.at += length;
        self.at_line_start = false;
        while self.at > self.line_end {
            self.enter_next_line();
        }
        Ok(Piece {
            line,
            starts_line,
            text: &self.buffer[start..self.at],
            read: &self.buffer[start..start + read],
            kind,
        })
    }

    /// Measures the piece at `at`, which starts like a JSON value.
    fn value(&mut self) -> Result<Extent, Problem> {
        let may_span_lines = self.at >= self.broken_until;
        loop {
            let text = &self.buffer[self.at..if may_span_lines { self.buffer.len() } else { self.line_end }];
            let (size, syntax) = match Reader::new(text).skip() {
                Ok(value) => return Ok(Extent::new(value.len(), PieceKind::Json)),
                Err(syntax) => (text.len(), syntax),
            };
            if may_span_lines && syntax.at >= size {
                // The text is doubled before it is parsed again, which keeps the total work linear.
                while self.buffer.len() - self.at < 2 * size && self.read_line()? {}
                if self.buffer.len() - self.at > size {
                    continue;
                }
            }
            self.broken_until = self.broken_until.max(self.at + syntax.at);
            let (end, rest_of_line) = (self.at + syntax.at, self.line_end - self.at);
            let is_cut_off = syntax.at >= size || matches!(self.buffer[end], b'\r' | b'\n');
            let length = match is_cut_off || syntax.at >= rest_of_line {
                true => rest_of_line,
                // If a request follows one that was cut off in a string, the fault is just after its `{"`.
                false => syntax.at.saturating_sub(2).max(1),
            };
            let fault = if is_cut_off { Fault::CutOff } else { Fault::Syntax(syntax) };
            return Ok(Extent { length, read: syntax.at.max(length), kind: PieceKind::Broken(fault) });
        }
    }

    fn enter_next_line(&mut self) {
        let rest = &self.buffer[self.line_end..];
        self.line_end += memchr::memchr(b'\n', rest).map_or(rest.len(), |newline| newline + 1);
        self.line += 1;
    }

    /// Appends a line to the buffer. Returns false at the end of the input.
    fn read_line(&mut self) -> Result<bool, Problem> {
        let room = MAX_REQUEST.saturating_sub((self.buffer.len() - self.at) as u64);
        match (&mut self.input).take(room).read_until(b'\n', &mut self.buffer)? as u64 {
            size if size == room => Err(Problem::TooLarge),
            size => Ok(size > 0),
        }
    }
}

/// Where in a line the first object starts, or an array of objects if the line starts with one.
///
/// A bracket alone is not enough, since loggers put brackets around their prefixes.
fn value_start(line: &[u8], starts_line: bool) -> Option<usize> {
    let after = |bracket: usize| line[bracket + 1..].trim_ascii_start().first();
    if starts_line && line.starts_with(b"[") && matches!(after(0), None | Some(b'{' | b'[' | b']')) {
        return Some(0);
    }
    memchr::memchr_iter(b'{', line).find(|&brace| matches!(after(brace), None | Some(b'"' | b'}')))
}
