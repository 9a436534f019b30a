//! Notices a tool span in a vocabulary that no dialect reads, so that it becomes a gap and not silence.
//!
//! Every ordinary span comes through here, so the tests are cheap ones: on a value's length, and a key's end.

use crate::capture::facts::UnreadTool;
use crate::otlp::item::{Attribute, Item};
use crate::vault::IntakeKey;

/// What the kind of a tool span is called, in lower case and without separators. A plural is not among them,
/// because it is a step that runs the tools, or the category of a shop's goods.
const TOOL_KINDS: [&str; 12] = [
    "tool",
    "toolcall",
    "mcptoolcall",
    "tooluse",
    "toolexecution",
    "toolinvocation",
    "executetool",
    "calltool",
    "invoketool",
    "runtool",
    "toolscall",
    "functioncall",
];

/// What a key that holds a span's kind ends with.
const KIND_KEYS: [&str; 8] =
    ["kind", "type", ".op", "operation", "operation.name", "operationid", "category", "method.name"];

/// What a key that holds a tool's name ends with.
const NAME_KEYS: [&str; 7] = [
    "tool.name",
    "tool_name",
    "toolname",
    "toolcall.name",
    "tool_call.name",
    "tool.call.name",
    "tool.definition.name",
];

/// What a key that holds a call's id ends with.
const CALL_ID_KEYS: [&str; 3] = ["tool.call.id", "tool_call.id", "tool_call_id"];

/// What a key that holds a call's arguments ends with.
const ARGUMENT_KEYS: [&str; 6] =
    ["tool.input", "tool_input", "tool.arguments", "tool_arguments", "tool.call.arguments", "tool.args"];

#[inline]
pub(super) fn find(item: &Item, key: &IntakeKey) -> Option<UnreadTool> {
    let (mut is_marked, mut has_arguments, mut name) = (is_named_as_tool(item.name), false, None);
    let mut call_id = None;
    for attribute in &item.attributes {
        let Some(text) = attribute.value.text() else { continue };
        is_marked |= is_tool_kind(text) && ends_with_any(attribute, &KIND_KEYS);
        match attribute.key.last() {
            Some(b'e') if ends_with_any(attribute, &NAME_KEYS) => name = Some(text),
            Some(b'd') if ends_with_any(attribute, &CALL_ID_KEYS) => call_id = Some(text),
            Some(b't' | b's') => has_arguments |= ends_with_any(attribute, &ARGUMENT_KEYS),
            _ => {}
        }
    }
    let name = name.or(call_id);
    (is_marked || has_arguments || name.is_some()).then(|| {
        let last_word = item.name.rsplit(|byte| b" .:/".contains(byte)).next().unwrap_or_default();
        UnreadTool {
            name: key.tag(name.unwrap_or(last_word)),
            is_named: name.is_some() || !is_tool_kind(last_word),
            is_marked,
        }
    })
}

/// Whether a span's name is like `tool: lookup`, `running tool lookup` or `acme.tool.lookup`.
#[inline]
fn is_named_as_tool(name: &[u8]) -> bool {
    if name.starts_with(b"Function: ") {
        return true;
    }
    let name = name.strip_prefix(b"running ").unwrap_or(name);
    let Some(first) = name.split(|byte| b" :".contains(byte)).next() else { return false };
    first.len() >= 4 && !first.contains(&b'/') && first.split(|&byte| byte == b'.').any(is_tool_kind)
}

/// A kind can have a vendor's prefix, as `gen_ai.execute_tool` does.
#[inline]
fn is_tool_kind(text: &[u8]) -> bool {
    let text = if let [b'"', unquoted @ .., b'"'] = text { unquoted } else { text };
    if !(4..=40).contains(&text.len()) || !matches!(text[text.len() - 1] | 0x20, b'l' | b'e' | b'n') {
        return false;
    }
    let kind = text.rsplit(|&byte| byte == b'.').next().unwrap_or_default();
    let letters = || kind.iter().filter(|byte| !b"_-/ ".contains(byte)).map(u8::to_ascii_lowercase);
    TOOL_KINDS.iter().any(|known| letters().eq(known.bytes()))
}

#[inline]
fn ends_with_any(attribute: &Attribute, ends: &[&str]) -> bool {
    let key = attribute.key;
    ends.iter().any(|end| {
        key.len() >= end.len() && key[key.len() - end.len()..].eq_ignore_ascii_case(end.as_bytes())
    })
}
