//! Ed25519 public keys.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ed25519_dalek::pkcs8::{DecodePublicKey as _, EncodePublicKey as _};
use ed25519_dalek::{Signature, VerifyingKey};

use super::Hash;

const PEM_BEGIN: &str = "-----BEGIN PUBLIC KEY-----";
const PEM_END: &str = "-----END PUBLIC KEY-----";

/// The key of an issuer, a log or a witness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PublicKey(VerifyingKey);

/// Why a key file cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// The file holds a private key.
    #[error(
        "it holds a private key, which should never be shared; `spanseal key public` prints the public one"
    )]
    Private,
    /// The file holds no public key.
    #[error("it has no line `{PEM_BEGIN}` in UTF-8; the issuer makes the file with `spanseal key public`")]
    Absent,
    /// A key is cut off, or of another algorithm.
    #[error(
        "a key in it is damaged or is not an Ed25519 key; ask the issuer for the output of `spanseal key public`"
    )]
    Invalid,
}

impl PublicKey {
    /// Every key in a PEM file, however it was wrapped, indented or commented.
    pub fn all_from_pem(text: &str) -> Result<Vec<Self>, KeyError> {
        if text.contains("PRIVATE KEY-----") {
            return Err(KeyError::Private);
        }
        match pem_bodies(text, "PUBLIC KEY").map(|body| Self::from_base64(&body?)).collect::<Option<Vec<_>>>()
        {
            None => Err(KeyError::Invalid),
            Some(keys) if keys.is_empty() => Err(KeyError::Absent),
            Some(keys) => Ok(keys),
        }
    }

    /// Reads base64 SPKI DER, as in a receipt's `publicKey`.
    pub fn from_base64(text: &str) -> Option<Self> {
        Self::from_bytes(
            VerifyingKey::from_public_key_der(&BASE64_STANDARD.decode(text).ok()?).ok()?.as_bytes(),
        )
    }

    /// Reads the 32 bytes of RFC 8032, in their one canonical encoding.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let key = VerifyingKey::try_from(bytes).ok()?;
        (key.to_edwards().compress().as_bytes() == bytes).then_some(Self(key))
    }

    /// The 32 bytes of RFC 8032.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.0.as_bytes()
    }

    /// Base64 SPKI DER.
    pub fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(self.spki())
    }

    /// SPKI PEM.
    pub fn to_pem(&self) -> String {
        format!("{PEM_BEGIN}\n{}\n{PEM_END}\n", self.to_base64())
    }

    /// The first 16 hex digits of the SPKI's hash: a label, which proves nothing.
    pub fn id(&self) -> String {
        const_hex::encode(&Hash::of(self.spki()).0[..8])
    }

    /// Strict Ed25519, which refuses small-order keys and malleable signatures.
    #[must_use]
    pub(super) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature)
            .is_ok_and(|signature| self.0.verify_strict(message, &signature).is_ok())
    }

    fn spki(&self) -> Vec<u8> {
        self.0.to_public_key_der().expect("32 bytes always fit a SubjectPublicKeyInfo").into_vec()
    }
}

impl From<VerifyingKey> for PublicKey {
    fn from(key: VerifyingKey) -> Self {
        Self(key)
    }
}

/// The base64 of each PEM block with this label, or `None` for one that is cut off.
pub(crate) fn pem_bodies(text: &str, label: &str) -> impl Iterator<Item = Option<String>> {
    let (begin, end) = (format!("-----BEGIN {label}-----"), format!("-----END {label}-----"));
    let body = |block: &str| Some(block.split_once(&end)?.0.split_whitespace().collect());
    text.split(&begin).skip(1).map(body).collect::<Vec<_>>().into_iter()
}
