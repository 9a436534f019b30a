//! Tool names: the lists that they are checked against, and their different spellings.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::json::jcs;

/// What the tool of a handoff is called by default, before the name of the agent that takes over.
pub(crate) const HANDOFF_PREFIX: &str = "transfer_to_";

/// Tool names, sorted and without repeats. An entry that ends in `*` matches by prefix.
///
/// ```
/// use spanseal::evidence::ToolList;
///
/// let list = ToolList::from_iter(["lookup_*", "charge_card"]);
/// assert!(list.contains("lookup_customer"));
/// assert!(!list.contains("charge"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<CompactString>")]
pub struct ToolList(Vec<CompactString>);

impl ToolList {
    /// Whether an entry matches `tool`.
    pub fn contains(&self, tool: &str) -> bool {
        // A sender can declare a list of any length, which must not be read through for each call.
        if self.0.len() > 16 * tool.len() {
            let has = |wanted: &str| {
                self.0.binary_search_by(|entry| jcs::key_order(entry.as_bytes(), wanted.as_bytes())).is_ok()
            };
            let mut prefixes = (0..=tool.len()).filter_map(|length| tool.get(..length));
            return has(tool) || prefixes.any(|prefix| has(&format!("{prefix}*")));
        }
        self.entries().any(|entry| match entry.strip_suffix('*') {
            Some(prefix) => tool.starts_with(prefix),
            None => tool == entry,
        })
    }

    /// The entries, in JCS key order.
    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(CompactString::as_str)
    }
}

impl From<Vec<CompactString>> for ToolList {
    fn from(mut entries: Vec<CompactString>) -> Self {
        entries.sort_by(|a, b| jcs::key_order(a.as_bytes(), b.as_bytes()));
        entries.dedup();
        Self(entries)
    }
}

impl<T: Into<CompactString>> FromIterator<T> for ToolList {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        entries.into_iter().map(Into::into).collect::<Vec<_>>().into()
    }
}

/// A name's words, in lower case. `Get Weather`, `get-weather` and `get_weather` have the same.
pub(crate) fn words(name: &str) -> Vec<String> {
    name.split(|character: char| !character.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_ascii_lowercase)
        .collect()
}

/// Whether two names can be those that different layers give one tool, as `shop_lookup` and `Lookup` are.
pub(super) fn are_spellings(a: &str, b: &str) -> bool {
    let has = |long: &[String], short: &[String]| {
        !short.is_empty() && (long.starts_with(short) || long.ends_with(short))
    };
    a == b || {
        let (a, b) = (words(a), words(b));
        has(&a, &b) || has(&b, &a)
    }
}
