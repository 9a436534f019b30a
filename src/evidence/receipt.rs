//! The Trust Receipt: a payload, signed with Ed25519.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ed25519_dalek::{Signer as _, SigningKey};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::manifest::{Version, write_canonical};
use super::time::parse_rfc3339;
use super::{Altered, Code, Confidence, Hash, LedgerEntry, PublicKey, ReceiptId, Unreadable, Verdict};

const ALGORITHM: &str = "ed25519";
const BASELINE: &str = "spanseal:baseline";
const CANON: &str = "jcs-1";

/// A receipt as spanseal issues it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// What is signed.
    pub payload: Payload,
    /// Always `ed25519`.
    pub algorithm: String,
    /// A label for the key. It is not signed and never trusted.
    pub key_id: String,
    /// Base64 of the signature over [`Payload::signing_input`].
    pub signature: String,
    /// Base64 SPKI DER.
    pub public_key: String,
    /// Always `jcs-1`.
    pub canon: String,
}

/// What a receipt says. Fields are in JCS key order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Payload {
    /// How sure it is that every call was captured.
    pub confidence: Confidence,
    /// The span dialects that were read.
    pub detectors: Vec<String>,
    /// RFC 3339.
    pub expires_at: String,
    /// Random; whoever has it can fetch the receipt.
    pub id: ReceiptId,
    /// RFC 3339, by the issuer's clock.
    pub issued_at: String,
    /// The name that the issuer gave itself.
    pub issuer: String,
    /// The hash of the run's parameters.
    #[serde(rename = "params_sha256")]
    pub params_sha256: Hash,
    /// The reasons for the verdict, sorted.
    pub reason_codes: Vec<Code>,
    /// 0, 50 or 100.
    pub risk_score: u8,
    /// The rules by which the verdict was reached.
    pub ruleset: Ruleset,
    /// What was sealed.
    pub subject: Subject,
    /// Whether the run kept to the rules.
    pub verdict: Verdict,
    /// Always 1.
    pub version: u8,
}

/// The rules by which a verdict was reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ruleset {
    /// `spanseal:baseline` or `spanseal:recorded`.
    pub id: String,
    /// `2` for the runs that this version observes, and `1` for recorded receipts.
    pub version: String,
}

/// What a receipt is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    /// The manifest's hash, or for a recorded receipt that of the parameters.
    pub hash: Hash,
    /// Always `content`.
    pub kind: String,
    /// The run id, or for a recorded receipt its own id.
    pub name: String,
}

/// A receipt from any issuer whose signature has not been checked.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Unchecked<'a> {
    #[serde(borrow)]
    payload: &'a RawValue,
    algorithm: String,
    signature: String,
    public_key: String,
    #[serde(default, deserialize_with = "present")]
    canon: Option<String>,
}

/// A receipt whose signature holds. Only [`Unchecked::check`] makes one.
pub(super) struct Signed {
    pub(super) payload: Map<String, Value>,
    pub(super) key: PublicKey,
    pub(super) expires_at: Timestamp,
    input: Hash,
}

/// Signs receipts with one key.
pub(crate) struct Signer {
    key: SigningKey,
    key_id: String,
    public_key: String,
}

impl Signer {
    pub(crate) fn new(key: &SigningKey) -> Self {
        let public = PublicKey::from(key.verifying_key());
        Self { key: key.clone(), key_id: public.id(), public_key: public.to_base64() }
    }

    /// Signs `payload`, and gives the ledger entry that goes with the receipt.
    pub(crate) fn sign(&self, payload: Payload, revision: u32) -> (Receipt, LedgerEntry) {
        let input = payload.signing_input();
        let entry = LedgerEntry::new(&payload.subject.name, revision, Hash::of(&input));
        let receipt = Receipt {
            payload,
            algorithm: ALGORITHM.into(),
            key_id: self.key_id.clone(),
            signature: BASE64_STANDARD.encode(self.key.sign(&input).to_bytes()),
            public_key: self.public_key.clone(),
            canon: CANON.into(),
        };
        (receipt, entry)
    }
}

impl Payload {
    /// The bytes that are signed.
    pub fn signing_input(&self) -> Vec<u8> {
        let mut input = Vec::with_capacity(768);
        input.extend_from_slice(CANON.as_bytes());
        input.push(b'\n');
        write_canonical(self, &mut input);
        input
    }
}

impl Ruleset {
    /// For a run that the issuer observed.
    pub fn baseline() -> Self {
        Self { id: BASELINE.into(), version: "2".into() }
    }

    /// Whether this is `spanseal:baseline`, in any version.
    pub(crate) fn is_baseline(&self) -> bool {
        self.id == BASELINE
    }

    /// The version of `spanseal:baseline` that this is, if it is one that we know.
    pub(crate) fn baseline_version(&self) -> Option<Version> {
        match self.version.as_str() {
            "1" if self.is_baseline() => Some(Version::One),
            "2" if self.is_baseline() => Some(Version::Two),
            _ => None,
        }
    }

    /// For parameters that someone else supplied.
    pub fn recorded() -> Self {
        Self { id: "spanseal:recorded".into(), version: "1".into() }
    }
}

impl<'a> Unchecked<'a> {
    /// Reads a receipt from canonical JSON.
    pub(super) fn read(text: &'a str) -> Result<Self, Unreadable> {
        let receipt: Self = serde_json::from_str(text)?;
        if !text.starts_with('{') || !receipt.payload.get().starts_with('{') {
            return Err(Unreadable::Shape("a receipt and its payload are objects".into()));
        }
        let unknown = |what, found: &str| Err(Unreadable::Unknown { what, found: format!("{found:?}") });
        match receipt.canon.as_deref() {
            _ if receipt.algorithm != ALGORITHM => unknown("algorithm", &receipt.algorithm),
            Some(canon) if canon != CANON => unknown("canon", canon),
            _ => Ok(receipt),
        }
    }

    /// `legacy_input` gives the signed bytes of a receipt without `canon`, where one is acceptable.
    pub(super) fn check(self, legacy_input: impl FnOnce() -> Option<Vec<u8>>) -> Result<Signed, Altered> {
        let text = self.payload.get();
        let payload: Map<String, Value> =
            serde_json::from_str(text).map_err(|_| Altered::Receipt("its payload cannot be read"))?;
        let input = match self.canon {
            Some(_) if !payload.values().all(has_only_safe_integers) => {
                return Err(Altered::Receipt("it has a number that is not a safe integer"));
            }
            Some(canon) => [&canon, "\n", text].concat().into_bytes(),
            None => legacy_input().ok_or(Altered::Receipt("only a bare receipt may lack `canon`"))?,
        };
        let key = PublicKey::from_base64(&self.public_key)
            .ok_or(Altered::Receipt("its key is not an Ed25519 key"))?;
        if !BASE64_STANDARD.decode(self.signature).is_ok_and(|signature| key.has_signed(&input, &signature)) {
            return Err(Altered::Signature);
        }
        let expires_at = payload
            .get("expiresAt")
            .and_then(Value::as_str)
            .and_then(parse_rfc3339)
            .ok_or(Altered::Receipt("its `expiresAt` is not an RFC 3339 time"))?;
        Ok(Signed { payload, key, expires_at, input: Hash::of(input) })
    }
}

impl Signed {
    /// The payload, if it has the keys of one of ours.
    pub(super) fn ours(&self) -> Option<Payload> {
        Payload::deserialize(&self.payload)
            .ok()
            .filter(|payload| payload.version == 1 && payload.subject.kind == "content")
    }

    pub(super) fn ledger_entry(&self, revision: u32) -> Option<LedgerEntry> {
        let name = self.payload.get("subject")?.get("name")?.as_str()?;
        Some(LedgerEntry::new(name, revision, self.input))
    }
}

/// Whether the value is within `jcs-1`.
pub(super) fn has_only_safe_integers(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i64().is_some_and(|integer| integer.unsigned_abs() < 1 << 53),
        Value::Array(items) => items.iter().all(has_only_safe_integers),
        Value::Object(members) => members.values().all(has_only_safe_integers),
        _ => true,
    }
}

/// Keeps `null` from passing for an absent key.
fn present<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}
