//! What an application declares about its own run, with `spanseal.*` attributes.

use crate::capture::commit::{as_name, json_text};
use crate::evidence::ToolList;
use crate::otlp::value::Value;

/// An array of names, or a string with one in JSON or with commas between them.
///
/// A list with an entry that cannot stay in clear is not used: without the entry it could convict wrongly.
pub(super) fn tools(value: Value) -> Option<ToolList> {
    let text = json_text(value)?;
    let text = str::from_utf8(&text).ok()?;
    let entries: Vec<String> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text).ok()?,
        false => text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(String::from).collect(),
    };
    let is_clear = |entry: &String| as_name(entry.strip_suffix('*').unwrap_or(entry).as_bytes()).is_some();
    entries.iter().all(is_clear).then(|| entries.into_iter().collect())
}

pub(super) fn calls(value: Value) -> Option<u32> {
    match value {
        Value::Int(count) => count.try_into().ok(),
        Value::Double(count) => Some(count as u32).filter(|&whole| f64::from(whole) == count),
        Value::Text(count) => str::from_utf8(count).ok()?.trim().parse().ok(),
        _ => None,
    }
}
