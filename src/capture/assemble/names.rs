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

/// Whether `longer` is `name` behind a prefix that is set off as a namespace: `shop.lookup`, but not `dark_lookup`.
pub(super) fn is_in_namespace(longer: &Name, name: &Name) -> bool {
    let before = longer.clear().zip(name.clear()).and_then(|(longer, name)| longer.strip_suffix(name));
    before.is_some_and(|before| before.ends_with(['.', '/', ':']) || before.ends_with("__"))
}

/// Whether a span of `tool` can be the call that a model asked for by the name `asked`.
pub(super) fn can_answer(tool: &Name, asked: &Name) -> bool {
    prefix(asked, tool).is_some() || is_in_namespace(tool, asked)
}
