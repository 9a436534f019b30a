//! The requests in a file. Its format is told from its content, and never from its name.
//!
//! A file is unwrapped layer by layer: compression, the file exporter's frames, and then protobuf or
//! text. Whatever may hold spans is either returned as a request or reported as [`Unread`].

mod format;
mod problem;
mod scanner;
mod text;

use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use self::format::{Format, HEAD};
pub(crate) use self::problem::{Loss, Problem, Unread};
use super::{Signal, envelope, shape};

/// The most that is held at once: one line, one frame, or one JSON document.
const MAX_REQUEST: u64 = 1 << 30;
/// Enough for an exporter's compressed frames in a file that was compressed again, twice.
const MAX_LAYERS: usize = 4;
/// The largest window that the `zstd` command accepts by default.
const ZSTD_WINDOW_LOG: u32 = 27;
const BUFFER: usize = 64 << 10;

/// What a part of a file turned out to be.
pub(crate) enum Entry {
    Request {
        signal: Signal,
        protobuf: Vec<u8>,
    },
    Unread(Unread),
    /// Further runs that an earlier [`Entry::Unread`] of this file concerns.
    AlsoLost(Loss),
    /// Content that shows no sign of spans. Among requests, this is reported once, with its first line.
    Unrelated,
}

/// Takes each entry, with its line if the file is text.
type Sink<'a, E> = dyn FnMut(Option<u64>, Entry) -> Result<(), E> + 'a;

/// Ends at its first error as if the input ended there, and keeps the error. What came before is still used.
struct UntilError<R> {
    input: R,
    error: Option<io::Error>,
}

/// Passes `each` every entry of a file. A bad line or frame does not stop the reading; an error of `each` does.
pub(crate) fn read<E>(
    file: impl Read + Send,
    mut each: impl FnMut(Option<u64>, Entry) -> Result<(), E>,
) -> Result<(), E> {
    let mut file = UntilError { input: file, error: None };
    layer(&mut file, 0, &mut each)?;
    file.error.map_or(Ok(()), |error| each(None, Entry::Unread(Unread::of_any_run(error))))
}

/// `input` never fails: it is in memory, or an [`UntilError`].
fn layer<E>(input: &mut (dyn Read + Send), depth: usize, each: &mut Sink<E>) -> Result<(), E> {
    let mut head = Vec::with_capacity(HEAD);
    let _ = input.take(HEAD as u64).read_to_end(&mut head);
    let input = BufReader::with_capacity(BUFFER, head.chain(input));
    let problem = match Format::of(&head) {
        Format::Compressed(_) | Format::Frames if depth == MAX_LAYERS => Problem::TooManyLayers,
        Format::Compressed(compression) => {
            if let Ok(decoder) = compression.decoder(input, ZSTD_WINDOW_LOG) {
                let mut content = UntilError { input: decoder, error: None };
                layer(&mut content, depth + 1, each)?;
                if content.error.is_none() {
                    return Ok(());
                }
            }
            Problem::DamagedCompression(compression.name())
        }
        Format::Frames => return frames(input, depth, each),
        Format::Text => {
            let utf8 = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
            return text::read(BufReader::with_capacity(BUFFER, utf8), each);
        }
        Format::Protobuf => match read_all(input) {
            Ok(request) => return each(None, protobuf(request)),
            Err(problem) => problem,
        },
        Format::Unrelated => return each(None, Entry::Unrelated),
        Format::Unsupported(problem) => problem,
    };
    each(None, Entry::Unread(Unread::of_any_run(problem)))
}

fn frames<E>(mut input: impl BufRead, depth: usize, each: &mut Sink<E>) -> Result<(), E> {
    let unread = |problem| Entry::Unread(Unread::of_any_run(problem));
    let mut after_empty = false;
    while input.fill_buf().is_ok_and(|rest| !rest.is_empty()) {
        let frame = match frame(&mut input) {
            // An empty request makes an empty frame. A run of them is a stretch of zeros, as a crash leaves.
            Ok(frame) if frame.is_empty() && after_empty => {
                return each(None, unread(Problem::UnknownBinary));
            }
            Ok(frame) => frame,
            Err(problem) => return each(None, unread(problem)),
        };
        after_empty = frame.is_empty();
        if matches!(Format::of(&frame[..frame.len().min(HEAD)]), Format::Protobuf) {
            each(None, protobuf(frame))?;
            continue;
        }
        // A frame holds one request, so anything else in it is damage.
        layer(&mut &frame[..], depth + 1, &mut |_, entry| match entry {
            Entry::Unrelated => each(None, unread(Problem::UnknownBinary)),
            entry => each(None, entry),
        })?;
    }
    Ok(())
}

fn frame(input: &mut impl Read) -> Result<Vec<u8>, Problem> {
    let mut length = [0; 4];
    input.read_exact(&mut length).map_err(|_| Problem::CutOff)?;
    let length = u32::from_be_bytes(length);
    let frame = read_all(input.take(length.into()))?;
    if frame.len() == length as usize { Ok(frame) } else { Err(Problem::CutOff) }
}

fn read_all(input: impl Read) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    input.take(MAX_REQUEST).read_to_end(&mut bytes)?;
    if (bytes.len() as u64) < MAX_REQUEST { Ok(bytes) } else { Err(Problem::TooLarge) }
}

/// Protobuf does not name its signal, so the first items tell it. One span among them makes it traces: a
/// single odd item must not have the others passed over as metrics.
fn protobuf(request: Vec<u8>) -> Entry {
    let items = envelope::items(&request).filter(|item| !item.is_empty()).take(64);
    let signal = items.filter_map(envelope::signal_of).min().unwrap_or(Signal::Traces);
    match shape::check(signal, &request) {
        Ok(()) => Entry::Request { signal, protobuf: request },
        Err(error) => Entry::Unread(Unread::of_any_run(error)),
    }
}

impl<R: Read> Read for UntilError<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.error.is_none() {
            match self.input.read(buffer) {
                Ok(size) => return Ok(size),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => self.error = Some(error),
            }
        }
        Ok(0)
    }
}
