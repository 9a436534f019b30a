//! Compares the names that different layers give one tool.

use crate::capture::facts::{Content, Name};
use crate::evidence::tools::words;

pub(super) fn is_same(a: Option<&Name>, b: Option<&Name>) -> bool {
    matches!((a, b), (Some(a), Some(b)) if a.tag == b.tag)
}

/// Whether both are known and are not the same.
pub(super) fn differ(a: Option<&Name>, b: Option<&Name>) -> bool {
    a.is_some() && b.is_some() && !is_same(a, b)
}

/// Whether both values are known and are not equal.
pub(super) fn contents_differ(a: Option<Content>, b: Option<Content>) -> bool {
    matches!((a.and_then(Content::known_tag), b.and_then(Content::known_tag)), (Some(a), Some(b)) if a != b)
}

/// The words that stand before `name` in `longer`: `shop` for `shop_get_weather` and `Get Weather`.
///
/// There are none if the two differ only in spelling. `None` if `longer` does not end with `name`.
pub(super) fn prefix(longer: &Name, name: &Name) -> Option<Vec<String>> {
    if longer.tag == name.tag {
        return Some(Vec::new());
    }
    let (mut longer, name) = (words(longer.clear()?), words(name.clear()?));
    let length = longer.strip_suffix(&name[..]).filter(|_| !name.is_empty())?.len();
    longer.truncate(length);
    Some(longer)
}

/// Whether one is the other, in any spelling and with any prefix.
pub(super) fn are_related(a: &Name, b: &Name) -> bool {
    prefix(a, b).or_else(|| prefix(b, a)).is_some()
}
