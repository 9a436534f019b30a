//! Signs that a text which could not be read as OTLP has spans in it.
//!
//! The text may be broken JSON, JSON inside a JSON string, or a console exporter's output. So nothing is
//! parsed: each colon is taken to stand between a key and a value.

use std::collections::BTreeSet;

use super::json::scalar;
use crate::evidence::RunId;

/// How many bytes around a colon are looked at. This keeps the search linear.
const REACH: usize = 48;

/// Endings of keys that spans have in some format, and that log lines with a trace id do not.
const SPAN_KEYS: [&str; 12] = [
    "starttime",
    "starttimeunixnano",
    "endtime",
    "timeunixnano",
    "duration",
    "durationnano",
    "parentid",
    "parentspanid",
    "operationname",
    "localendpoint",
    "stringvalue",
    "kind",
];

/// What has been seen in one or more pieces of text.
#[derive(Default)]
pub(super) struct Signs {
    has_trace_id: bool,
    has_span_key: bool,
    /// Something that proves spans by itself.
    has_proof: bool,
    /// Everything that is spelled like a trace id.
    pub(super) ids: BTreeSet<RunId>,
}

struct Pair<'a> {
    /// The words before the colon, in lower case and without separators.
    key: Vec<u8>,
    /// The first bytes after the colon.
    value: &'a [u8],
}

impl Signs {
    pub(super) fn of(text: &[u8]) -> Self {
        let mut signs = Self::default();
        signs.add(text);
        signs
    }

    pub(super) fn add(&mut self, text: &[u8]) {
        for pair in pairs(text) {
            self.has_trace_id |= pair.is("traceid") && pair.has_id();
            self.has_span_key |= SPAN_KEYS.iter().any(|key| pair.is(key));
        }
        // Java's logging exporter prints ids without keys.
        self.has_proof |= memchr::memmem::find(text, b"] AttributesMap{data={").is_some();
        self.ids.extend(text.split(|&byte| !is_id_byte(byte)).filter_map(trace_id));
    }

    /// Looks at the first line of a file, which names the columns if the file is a table.
    pub(super) fn add_header(&mut self, line: &[u8]) {
        let columns = || line.split(|byte| b",;\t".contains(byte)).map(letters);
        let has = |name: &[u8]| columns().any(|column| column.len() < REACH / 2 && column.ends_with(name));
        self.has_proof |= has(b"traceid") && has(b"spanid");
    }

    pub(super) fn show_spans(&self) -> bool {
        self.has_proof || (self.has_trace_id && self.has_span_key)
    }
}

impl Pair<'_> {
    fn is(&self, name: &str) -> bool {
        self.key.ends_with(name.as_bytes())
    }

    /// Whether the value starts with a word that is long enough for an id, and is hex or base64.
    fn has_id(&self) -> bool {
        let mut words = self.value.split(|&byte| !is_id_byte(byte));
        let word = words.find(|word| !word.is_empty()).unwrap_or_default();
        let digits = word.strip_prefix(b"0x").unwrap_or(word);
        trace_id(word).is_some() || (digits.len() >= 12 && digits.iter().all(u8::is_ascii_hexdigit))
    }

    fn has_objects(&self) -> bool {
        self.value
            .trim_ascii_start()
            .strip_prefix(b"[")
            .is_some_and(|rest| rest.trim_ascii().starts_with(b"{"))
    }
}

/// Whether the JSON member `"key": value` has a list of spans or log records, or a single one.
pub(super) fn holds_items(key: &[u8], value: &[u8]) -> bool {
    let (mut has_trace_id, mut has_name) = (false, false);
    std::iter::once(Pair { key: letters(key), value }).chain(pairs(value)).any(|pair| {
        has_trace_id |= pair.is("traceid");
        has_name |= pair.is("name");
        pair.is("spanid")
            || (has_trace_id && has_name)
            || ((pair.is("spans") || pair.is("logrecords")) && pair.has_objects())
    })
}

/// Whether a JSON value has a list of spans with ids, in any format.
pub(super) fn lists_spans(value: &[u8]) -> bool {
    let has = |wanted: fn(&Pair) -> bool| pairs(value).any(|pair| wanted(&pair));
    let is_list = value.starts_with(b"[") || has(|pair| pair.is("spans") && pair.has_objects());
    is_list && has(|pair| pair.is("traceid")) && has(|pair| pair.is("name"))
}

/// Whether a JSON value has a whole span in it, and not only a reference to one.
pub(super) fn holds_span(value: &[u8]) -> bool {
    pairs(value).any(|pair| pair.is("spanid")) && pairs(value).any(|pair| pair.is("starttimeunixnano"))
}

/// The letters and digits of a key in lower case, so that `traceID`, `trace_id` and `Trace ID` are equal.
fn letters(key: &[u8]) -> Vec<u8> {
    key.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase).collect()
}

fn pairs(text: &[u8]) -> impl Iterator<Item = Pair<'_>> {
    memchr::memchr_iter(b':', text).map(|colon| {
        let before = &text[colon.saturating_sub(REACH)..colon];
        let key = before.rsplit(|byte| b":,{\n".contains(byte)).next().unwrap_or_default();
        Pair { key: letters(key), value: &text[colon + 1..text.len().min(colon + 1 + REACH)] }
    })
}

fn is_id_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/=-_".contains(&byte)
}

fn trace_id(word: &[u8]) -> Option<RunId> {
    let word = word.strip_prefix(b"0x").filter(|digits| digits.len() == 32).unwrap_or(word);
    if word.len() != 32 && !(word.len() == 24 && word.ends_with(b"==")) {
        return None;
    }
    scalar::id(str::from_utf8(word).ok()?, &mut [0; 16])?.try_into().ok().map(RunId)
}
