//! The patterns that a dialect compares texts with.

use memchr::memmem;
use serde::Deserialize;

/// What stands for the call's own tool in a pattern.
const TOOL: &str = "{tool}";

/// A text with `*` at neither, either or both of its ends, or a phrase that names the call's tool.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub(crate) enum Pattern {
    Equal(String),
    Prefix(String),
    Suffix(String),
    Within(String),
    /// Matches anywhere in a text.
    AboutTool {
        before: String,
        after: String,
    },
}

impl Pattern {
    #[inline]
    pub(crate) fn matches(&self, text: &[u8], tool: &[u8]) -> bool {
        match self {
            // Python writes True.
            Self::Equal(whole) => text.eq_ignore_ascii_case(whole.as_bytes()),
            Self::Prefix(prefix) => text.starts_with(prefix.as_bytes()),
            Self::Suffix(suffix) => text.ends_with(suffix.as_bytes()),
            Self::Within(part) => memmem::find(text, part.as_bytes()).is_some(),
            Self::AboutTool { before, after } => !tool.is_empty() && has_phrase(text, before, tool, after),
        }
    }
}

impl From<String> for Pattern {
    fn from(text: String) -> Self {
        if let Some((before, after)) = text.split_once(TOOL) {
            return Self::AboutTool { before: before.into(), after: after.into() };
        }
        match (text.strip_prefix('*'), text.strip_suffix('*')) {
            (Some(rest), _) => {
                rest.strip_suffix('*').map_or(Self::Suffix(rest.into()), |part| Self::Within(part.into()))
            }
            (None, Some(prefix)) => Self::Prefix(prefix.into()),
            (None, None) => Self::Equal(text),
        }
    }
}

/// Whether the phrase stands in `text`, and not as part of a longer word: `get` is not the tool in `get_all`.
fn has_phrase(text: &[u8], before: &str, tool: &[u8], after: &str) -> bool {
    if memmem::find(text, tool).is_none() {
        return false;
    }
    // Libraries differ in their capitals, and in how they quote a name.
    let plain = |text: &[u8]| -> Vec<u8> {
        text.iter().filter(|byte| !b"'\"`\\".contains(byte)).map(u8::to_ascii_lowercase).collect()
    };
    let (text, phrase) = (plain(text), plain(&[before.as_bytes(), tool, after.as_bytes()].concat()));
    let is_word = |byte: Option<&u8>| {
        byte.is_some_and(|&byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
    };
    memmem::find_iter(&text, &phrase).any(|start| {
        let runs_on = is_word(phrase.last()) && is_word(text.get(start + phrase.len()));
        let runs_in = before.is_empty() && is_word(text[..start].last());
        !runs_on && !runs_in
    })
}
