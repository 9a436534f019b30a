//! The OTLP/JSON requests in a text, and whether anything else in it may be spans.

use std::io::BufRead;

use super::scanner::{Fault, Piece, PieceKind, Scanner};
use super::{Entry, Loss, Problem, Sink, Unread};
use crate::json::{Kind, Reader, Syntax};
use crate::otlp::json::{self, InvalidJson};
use crate::otlp::signs::Signs;
use crate::otlp::{Signal, signs};

/// How the requests of the known writers begin, without white space.
const OPENINGS: [&[u8]; 7] = [
    br#"{"resourceSpans":"#,
    br#"{"resourceLogs":"#,
    br#"{"resource_spans":"#,
    br#"{"resource":{"#,
    br#"{"batches":[{"#,
    br#"{"trace":{"resourceSpans":"#,
    br#"{"result":{"resourceSpans":"#,
];

/// What is known about the text so far. Some lines can be judged only at the end: a broken request is
/// damage among other requests, but an example in a README.
struct Text<'s, 'e, E> {
    each: &'s mut Sink<'e, E>,
    is_first_piece: bool,
    has_requests: bool,
    /// Whether there is anything but requests and white space.
    has_other_text: bool,
    /// Whether a request starts its line, as in a file that has nothing but requests.
    has_bare_requests: bool,
    /// The last line on which a request was found broken. The rest of it is not reported again.
    broken_line: u64,
    /// The first piece that may be a broken request.
    suspect: Option<Suspect>,
    /// The first line with text that is not JSON.
    stray_line: Option<u64>,
    /// The first line with JSON that is not telemetry.
    unrelated_line: Option<u64>,
    /// What the text outside of well-formed JSON shows.
    signs: Signs,
}

struct Suspect {
    line: u64,
    problem: Problem,
}

pub(super) fn read<E>(input: impl BufRead, each: &mut Sink<E>) -> Result<(), E> {
    let mut scanner = Scanner::new(input);
    let mut text = Text {
        each,
        is_first_piece: true,
        has_requests: false,
        has_other_text: false,
        has_bare_requests: false,
        broken_line: 0,
        suspect: None,
        stray_line: None,
        unrelated_line: None,
        signs: Signs::default(),
    };
    let problem = loop {
        match scanner.advance() {
            Ok(true) => {}
            Ok(false) => return text.finish(),
            Err(problem) => break problem,
        }
        // Most lines are exactly one request, and are converted without being scanned first.
        if let Some(line) = scanner.whole_line().filter(|line| line.starts_with(b"{\"resource"))
            && let Some(signal) = json::signal_of(line)
            && let Ok(protobuf) = json::to_protobuf(signal, line)
        {
            (text.has_requests, text.has_bare_requests) = (true, true);
            (text.each)(Some(scanner.line()), Entry::Request { signal, protobuf })?;
            scanner.skip_line();
        } else {
            match scanner.piece() {
                Ok(piece) => text.piece(&piece)?,
                Err(problem) => break problem,
            }
        }
        text.is_first_piece = false;
    };
    text.report(scanner.line().max(1), Unread::of_any_run(problem))
}

impl<E> Text<'_, '_, E> {
    fn piece(&mut self, piece: &Piece) -> Result<(), E> {
        match piece.kind {
            PieceKind::Json => return self.json(piece),
            PieceKind::Broken(fault) => return self.broken(piece, fault),
            PieceKind::Plain if self.is_first_piece => self.signs.add_header(piece.text),
            PieceKind::Plain | PieceKind::Prefix => {}
        }
        if piece.line != self.broken_line {
            if piece.starts_line && matches!(piece.kind, PieceKind::Plain) {
                self.stray_line.get_or_insert(piece.line);
            }
            // This is how a request ends whose start is gone, as in a file that was rotated by size.
            if piece.text.trim_ascii_end().ends_with(b"]}]}") || piece.text.trim_ascii() == b"]}" {
                self.suspect.get_or_insert(Suspect { line: piece.line, problem: Problem::CutOff });
            }
            // A crash or a bad disk leaves zeros or other binary data where requests were.
            if piece.text.iter().any(|byte| matches!(byte, 0..7)) {
                self.suspect.get_or_insert(Suspect { line: piece.line, problem: Problem::BinaryInText });
            }
        }
        self.other_text(piece.text);
        Ok(())
    }

    /// The requests in an array may be of different signals, so each is converted alone.
    fn json(&mut self, piece: &Piece) -> Result<(), E> {
        let mut reader = Reader::new(piece.text);
        if reader.peek() != Ok(Kind::Array) || json::signal_of(piece.text).is_none() {
            return self.document(piece, piece.text);
        }
        let mut result = Ok(());
        let _ = reader.array(|reader| {
            let element = reader.skip()?;
            if result.is_ok() {
                result = self.document(piece, element);
            }
            Ok::<(), Syntax>(())
        });
        result
    }

    fn document(&mut self, piece: &Piece, text: &[u8]) -> Result<(), E> {
        if let Some(signal) = json::signal_of(text) {
            self.has_requests = true;
            self.has_bare_requests |= piece.starts_line;
            return match json::to_protobuf(signal, text) {
                Ok(protobuf) => (self.each)(Some(piece.line), Entry::Request { signal, protobuf }),
                Err(error) => self.report(piece.line, Unread::of_named_runs(error, Signs::of(text))),
            };
        }
        // An object after a logger's prefix, or in the remains of a request, is judged with the text around it.
        if !piece.starts_line || self.broken_line > 0 {
            self.other_text(text);
            return Ok(());
        }
        let signs = Signs::of(text);
        if signs.show_spans() || signs::lists_spans(text) {
            let problem =
                json::to_protobuf(Signal::Traces, text).map_or_else(Problem::Json, |_| Problem::OtherFormat);
            return self.report(piece.line, Unread::of_named_runs(problem, signs));
        }
        // `{}` is an empty request.
        if text.len() > 2 {
            self.unrelated_line.get_or_insert(piece.line);
        }
        Ok(())
    }

    fn broken(&mut self, piece: &Piece, fault: Fault) -> Result<(), E> {
        let problem = match fault {
            Fault::CutOff => Problem::CutOff,
            Fault::Syntax(syntax) => InvalidJson::from(syntax).into(),
        };
        // A lone bracket says little: it also starts JSON with comments, and many lines of an indented value.
        let is_request = match piece.read.trim_ascii().len() {
            ..=2 => matches!(fault, Fault::CutOff) && self.broken_line == 0,
            _ => starts_like_request(piece.read) || json::signal_of(piece.read).is_some(),
        };
        if is_request {
            let signs = Signs::of(piece.text);
            if self.has_requests || self.is_first_piece || !signs.ids.is_empty() {
                self.broken_line = piece.line;
                return self.report(piece.line, Unread::of_broken_text(problem, signs));
            }
            self.suspect.get_or_insert(Suspect { line: piece.line, problem });
        } else if piece.starts_line {
            self.stray_line.get_or_insert(piece.line);
        }
        self.other_text(piece.text);
        Ok(())
    }

    fn finish(mut self) -> Result<(), E> {
        let signs = std::mem::take(&mut self.signs);
        let line = self.stray_line.or(self.unrelated_line);
        let entry = match self.suspect.take() {
            Some(Suspect { line, problem }) if self.has_requests || signs.show_spans() => {
                return self.report(line, Unread::of_broken_text(problem, signs));
            }
            // What is left of a broken request has been reported, but its ids have not.
            _ if self.broken_line > 0 => Entry::AlsoLost(Loss { named: signs.ids, any_run: true }),
            _ if signs.show_spans() => Entry::Unread(Unread::of_named_runs(Problem::OtherFormat, signs)),
            _ if self.has_bare_requests && self.stray_line.is_some() => {
                Entry::Unread(Unread { problem: Problem::StrayText, loss: Loss::default() })
            }
            _ if line.is_some() || (!self.has_requests && self.has_other_text) => Entry::Unrelated,
            _ => return Ok(()),
        };
        (self.each)(line.filter(|_| self.has_requests), entry)
    }

    fn other_text(&mut self, text: &[u8]) {
        self.has_other_text = true;
        self.signs.add(text);
    }

    fn report(&mut self, line: u64, unread: Unread) -> Result<(), E> {
        (self.each)(Some(line), Entry::Unread(unread))
    }
}

/// Whether a text agrees with one of the [`OPENINGS`], as far as both go.
fn starts_like_request(text: &[u8]) -> bool {
    let text = text.strip_prefix(b"[").unwrap_or(text);
    let bytes = || text.iter().filter(|byte| !byte.is_ascii_whitespace());
    OPENINGS.iter().any(|opening| bytes().zip(*opening).all(|(found, expected)| found == expected))
}
