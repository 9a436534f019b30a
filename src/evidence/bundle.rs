//! The one file that a client receives.

use std::fmt::Write as _;

use serde::{Deserialize, Serialize};

use super::manifest::Version;
use super::{Disclosure, Instructions, Params, Receipt};

/// The `format` of a bundle.
pub const BUNDLE_FORMAT: &str = "spanseal-bundle/1";

/// A whole run, or single calls of it, with everything needed to verify it offline.
///
/// The type parameters let the verifier read a bundle before it believes its parts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bundle<R = Receipt, P = Params, I = Instructions> {
    /// Always [`BUNDLE_FORMAT`].
    pub format: String,
    /// The signed receipt.
    pub receipt: R,
    /// What the receipt signs of the run.
    pub params: P,
    /// The manifest's exact text.
    #[serde(deserialize_with = "Option::deserialize")]
    pub manifest: Option<String>,
    /// Without a manifest, single lines of it.
    pub calls: Vec<ProvenLine>,
    /// The commitments that are opened.
    pub disclosures: Vec<Disclosure>,
    /// The receipt's `tlog-proof`.
    pub ledger: String,
    /// Base64 RFC 3161 responses over the proof's checkpoint.
    pub timestamps: Vec<String>,
    /// A copy of the manifest's instructions.
    #[serde(rename = "_verify")]
    pub verify: I,
}

/// A call line with its Merkle path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProvenLine {
    /// The line's exact text, without its newline.
    pub line: String,
    /// Hashes in hex, from the bottom up.
    pub path: Vec<String>,
}

impl Bundle {
    /// The file's text. It is ASCII, so that a change of encoding cannot damage it.
    pub fn to_json(&self) -> String {
        self.file_text(self)
    }

    /// The text of a file that has only the receipt.
    pub(crate) fn receipt_json(&self) -> String {
        self.file_text(&self.receipt)
    }

    fn file_text(&self, value: &impl Serialize) -> String {
        let text = serde_json::to_string_pretty(value).expect("a bundle has only string keys") + "\n";
        match self.receipt.payload.ruleset.baseline_version() {
            // What was sealed in version 1 stays the file that it always was.
            Some(Version::One) => text,
            _ => to_ascii(text),
        }
    }
}

/// The same JSON, with an escape for each character outside ASCII.
fn to_ascii(mut json: String) -> String {
    let first = json.bytes().position(|byte| !byte.is_ascii()).unwrap_or(json.len());
    for character in json.split_off(first).chars() {
        if character.is_ascii() {
            json.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            let _ = write!(json, "\\u{unit:04x}");
        }
    }
    json
}
