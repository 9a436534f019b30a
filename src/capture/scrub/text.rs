//! Which texts look like metadata, as opposed to something that a person or a model wrote.

use crate::capture::alphabet::Alphabet;
use crate::capture::commit::{as_name, is_name_character};
use crate::policy::MAX_NAME;

/// More words than this are a sentence.
const MAX_WORDS: usize = 6;
const MAX_LABEL: usize = 256;

/// A name or id that a manifest would show, and that is no URL.
pub(super) fn is_name(text: &[u8]) -> bool {
    is_simple(text) || as_name(text).is_some() && !has_url(text)
}

/// One word, which may be a route, a model or a qualified type.
#[inline]
pub(super) fn is_label(text: &[u8]) -> bool {
    static LABEL: Alphabet = Alphabet::word_and(b"-.:/@+*#$<>{}[]()`|,");
    is_simple(text) || text.len() <= MAX_LABEL && LABEL.has_all(text) && !has_url(text)
}

/// A dotted identifier, as events are named.
pub(super) fn is_identifier(text: &[u8]) -> bool {
    static IDENTIFIER: Alphabet = Alphabet::word_and(b".");
    text.len() <= MAX_NAME && IDENTIFIER.has_all(text)
}

/// The start of a span's name, up to a URI, a query, quoted text or JSON.
pub(super) fn span_name(name: &[u8]) -> &str {
    let name = name.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let mut end = 0;
    let mut start = 0;
    let words = match name.split(' ').next().unwrap_or_default() {
        // What follows the tool is its arguments.
        "execute_tool" | "tools/call" => 2,
        // An operation and a table make a name. Anything longer is the query.
        "SELECT" | "INSERT" | "UPDATE" | "DELETE" | "WITH" if name.split(' ').nth(2).is_some() => 1,
        _ => MAX_WORDS,
    };
    for word in name.split(' ').take(words) {
        let kept = word_prefix(word);
        if start + kept > MAX_NAME {
            break;
        }
        if kept > 0 {
            end = start + kept;
        }
        // After these MCP methods comes a resource's URI, in whatever scheme.
        if kept < word.len() || word.starts_with("resources/") || word.starts_with("notifications/resources/")
        {
            break;
        }
        start += word.len() + 1;
    }
    &name[..end]
}

/// The OpenTelemetry member of a trace state, if it holds only sampling values.
pub(super) fn sampling_state(state: &[u8]) -> Option<&[u8]> {
    let member = state
        .split(|&byte| byte == b',')
        .map(<[u8]>::trim_ascii)
        .find(|member| member.starts_with(b"ot="))?;
    let is_sampling = |field: &[u8]| {
        let value = [&b"th:"[..], b"rv:", b"p:", b"r:"].into_iter().find_map(|key| field.strip_prefix(key));
        value.is_some_and(|value| value.len() <= 14 && value.iter().all(u8::is_ascii_hexdigit))
    };
    member[3..].split(|&byte| byte == b';').all(is_sampling).then_some(member)
}

/// How many bytes of one word of a span's name may stay.
#[inline]
fn word_prefix(word: &str) -> usize {
    if is_simple(word.as_bytes()) {
        return word.len();
    }
    let is_route = word.starts_with('/');
    let fits = |character| is_name_character(character) || is_route && "{}[]<>*".contains(character);
    let (kept, rest) = word.split_at(word.find(|character| !fits(character)).unwrap_or(word.len()));
    match rest.bytes().next() {
        _ if has_url(kept.as_bytes()) => 0,
        None => kept.len(),
        // What stands before one of these is a name: `/search?q=…`, `lookup("…")`.
        Some(b'?' | b'"' | b'\'' | b'{' | b'[') => kept.trim_end_matches(['(', ':']).len(),
        Some(_) => 0,
    }
}

/// A quick test that nearly every name, label and word passes.
#[inline]
fn is_simple(text: &[u8]) -> bool {
    static SIMPLE: Alphabet = Alphabet::word_and(b"-./");
    text.len() <= MAX_NAME && SIMPLE.has_all(text)
}

#[inline]
fn has_url(text: &[u8]) -> bool {
    memchr::memchr_iter(b':', text).any(|colon| text[colon..].starts_with(b"://"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_span_names_where_they_stop_being_names() {
        for (name, expected) in [
            ("execute_tool lookup_customer", "execute_tool lookup_customer"),
            ("GET /users/{id}/orders", "GET /users/{id}/orders"),
            ("invoke_agent Zoë", "invoke_agent Zoë"),
            ("GET /search?q=secret", "GET /search"),
            ("GET https://example.com/secret", "GET"),
            ("resources/read memo:secret", "resources/read"),
            ("lookup({\"q\":\"secret\"})", "lookup"),
            ("ask \"a secret\"", "ask"),
            ("mail secret@example.com", "mail"),
            ("search q=secret", "search"),
            ("SELECT pw FROM secret", "SELECT"),
            ("SELECT shop.orders", "SELECT shop.orders"),
            ("execute_tool shell cat /home/secret", "execute_tool shell"),
            ("one two three four five six secret", "one two three four five six"),
            ("{\"secret\":1}", ""),
        ] {
            assert_eq!(span_name(name.as_bytes()), expected);
        }
    }
}
