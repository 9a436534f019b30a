//! Salted hashes that stand for content, and the disclosures that open them.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Serialize};

use super::{Hash, Salt};
use crate::json::jcs;

/// `sha256` is `H(salt || canonical)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Commitment {
    /// How the value became its canonical text.
    pub form: Form,
    /// The salted hash.
    pub sha256: Hash,
}

/// How a value becomes canonical text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Form {
    /// JSON that RFC 8785 carries without loss.
    Json,
    /// Any other text, as a JSON string.
    Text,
    /// Bytes, as a JSON string of padded base64.
    Bytes,
}

/// A value in clear, or the commitment that hides it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Field<T> {
    /// The value itself.
    Clear(T),
    /// A commitment, which a disclosure can open.
    Hidden(Commitment),
}

/// The salt and canonical text of one commitment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Disclosure {
    /// The call's number, or 0 for the header.
    pub seq: u64,
    /// The key of the commitment in that line.
    pub field: String,
    /// The salt in hex.
    pub salt: String,
    /// The value as canonical JSON text.
    pub canonical: String,
}

impl<T> Field<T> {
    /// The value, unless it is hidden.
    pub fn clear(&self) -> Option<&T> {
        match self {
            Self::Clear(value) => Some(value),
            Self::Hidden(_) => None,
        }
    }

    /// The commitment, if the value is hidden.
    pub fn hidden(&self) -> Option<Commitment> {
        match self {
            Self::Clear(_) => None,
            Self::Hidden(commitment) => Some(*commitment),
        }
    }
}

impl Disclosure {
    pub(super) fn opens(&self, commitment: Commitment) -> bool {
        // With a salt of any length, its last byte could pass for the first digit of the value.
        let Ok(Salt(salt)) = self.salt.parse() else {
            return false;
        };
        self.fits(commitment.form) && Hash::of_parts(&[&salt, self.canonical.as_bytes()]) == commitment.sha256
    }

    fn fits(&self, form: Form) -> bool {
        let mut again = Vec::new();
        if jcs::canonicalise(&self.canonical, &mut again).is_err() || again != self.canonical.as_bytes() {
            return false;
        }
        let inside = self.canonical.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        match form {
            Form::Json => true,
            Form::Text => inside.is_some(),
            Form::Bytes => inside.is_some_and(|text| BASE64_STANDARD.decode(text).is_ok()),
        }
    }
}
