//! The requests in a file: one in protobuf or JSON, or many as the Collector's file exporter writes them.

use std::io::{self, BufRead, Read as _};

use super::{Signal, envelope, json};
use crate::json::{Reader, without_bom};

/// The most that is held at once: one line, or a file that is not made of lines.
const MAX_REQUEST: u64 = 1 << 30;

/// What is wrong with one request of a file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("it is JSON, but has no resourceSpans, resourceLogs or resourceMetrics")]
    NotOtlp,
    #[error("it is UTF-16; save it as UTF-8")]
    Utf16,
    #[error("it is compressed; unpack it first")]
    Compressed,
    #[error("it is larger than 1 GiB; write one request on each line")]
    TooLarge,
    #[error("it is cut off")]
    CutOff,
    #[error(transparent)]
    Json(#[from] json::InvalidJson),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A request in protobuf.
pub(crate) type Request = Result<(Signal, Vec<u8>), Problem>;

/// Passes `each` every request, with its line if the file has one on each. A bad line costs no other.
pub(crate) fn requests<E>(
    mut file: impl BufRead,
    mut each: impl FnMut(Option<u64>, Request) -> Result<(), E>,
) -> Result<(), E> {
    let start = match file.fill_buf() {
        Ok(start) => start,
        Err(error) => return each(None, Err(error.into())),
    };
    // A protobuf request begins with a newline too, and its length can be a `{`.
    let is_json = matches!(without_bom(start).trim_ascii_start(), [] | [b'{' | b'[', ..])
        && !start.iter().take(256).any(|byte| matches!(byte, 0..9 | 0x0b | 0x0c | 0x0e..0x20));
    match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => each(None, Err(Problem::Utf16)),
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => each(None, Err(Problem::Compressed)),
        _ if is_json => json_requests(file, each),
        // The file exporter puts four bytes of length before each request.
        [..0x0a, ..] => {
            while file.fill_buf().is_ok_and(|rest| !rest.is_empty()) {
                let request = prefixed(&mut file);
                let failed = request.is_err();
                each(None, request)?;
                if failed {
                    break;
                }
            }
            Ok(())
        }
        _ => each(None, rest(file, Vec::new()).map(with_signal)),
    }
}

fn json_requests<E>(
    mut file: impl BufRead,
    mut each: impl FnMut(Option<u64>, Request) -> Result<(), E>,
) -> Result<(), E> {
    let mut line = Vec::new();
    let mut has_lines = false;
    for number in 1.. {
        line.clear();
        match (&mut file).take(MAX_REQUEST).read_until(b'\n', &mut line) {
            Ok(0) => break,
            Ok(size) if size as u64 == MAX_REQUEST => return each(Some(number), Err(Problem::TooLarge)),
            Ok(_) if without_bom(&line).trim_ascii().is_empty() => continue,
            Ok(_) => {}
            Err(error) => return each(Some(number), Err(error.into())),
        }
        let request = from_json(&line);
        // An indented document has little on its first line, and its second is no request either.
        if !has_lines
            && matches!(request, Err(Problem::Json(_)))
            && !file.fill_buf().is_ok_and(|next| next.starts_with(b"{\"resource"))
        {
            return match rest(file, line) {
                Ok(text) => documents(&text, each),
                Err(problem) => each(None, Err(problem)),
            };
        }
        has_lines = true;
        each(Some(number), request)?;
    }
    Ok(())
}

/// One JSON document after another.
fn documents<E>(text: &[u8], mut each: impl FnMut(Option<u64>, Request) -> Result<(), E>) -> Result<(), E> {
    let mut reader = Reader::new(without_bom(text));
    while reader.end().is_err() {
        match reader.skip() {
            Ok(document) => each(None, from_json(document))?,
            Err(error) => return each(None, Err(json::InvalidJson::from(error).into())),
        }
    }
    Ok(())
}

fn from_json(text: &[u8]) -> Request {
    let signal = json::signal_of(text)?.ok_or(Problem::NotOtlp)?;
    Ok((signal, json::to_protobuf(signal, text)?))
}

fn prefixed(file: &mut impl BufRead) -> Request {
    let mut length = [0; 4];
    file.read_exact(&mut length).map_err(|_| Problem::CutOff)?;
    let length = u32::from_be_bytes(length);
    let request = rest(file.take(length.into()), Vec::new())?;
    if request.len() == length as usize { Ok(with_signal(request)) } else { Err(Problem::CutOff) }
}

fn rest(file: impl BufRead, mut bytes: Vec<u8>) -> Result<Vec<u8>, Problem> {
    file.take(MAX_REQUEST).read_to_end(&mut bytes)?;
    if (bytes.len() as u64) < MAX_REQUEST { Ok(bytes) } else { Err(Problem::TooLarge) }
}

/// The first few items vote, so that one odd span cannot make its request pass for metrics.
fn with_signal(request: Vec<u8>) -> (Signal, Vec<u8>) {
    let signals =
        envelope::items(&request).filter(|item| !item.is_empty()).take(64).filter_map(envelope::signal_of);
    (signals.min().unwrap_or(Signal::Traces), request)
}
