//! Issues receipts.

use std::time::Duration;

use ed25519_dalek::SigningKey;

use super::manifest::Manifest;
use crate::config::Issuer;
use crate::error::Result;
use crate::evidence::{
    Code, Confidence, Hash, Payload, ReceiptId, Ruleset, Signer, Subject, Timestamp, Verdict,
};
use crate::random::Random;
use crate::store::ledger::Entry;
use crate::store::seals::{NewSeal, Seal};
use crate::store::{Millis, millis};

/// Signs receipts at one moment.
pub(super) struct ReceiptWriter<'n> {
    issuer: &'n Issuer,
    signer: Signer,
    issued_at: String,
    expires_at: String,
}

/// What one receipt says, besides who issued it and when.
struct Claim {
    id: ReceiptId,
    ruleset: Ruleset,
    subject: (String, Hash),
    params: String,
    codes: Vec<Code>,
    confidence: Confidence,
    detectors: Vec<String>,
}

impl<'n> ReceiptWriter<'n> {
    pub(super) fn new(issuer: &'n Issuer, key: &SigningKey, now: Millis) -> Self {
        let after = |wait| {
            format!("{:.3}", Timestamp::from_millisecond(now + millis(wait)).unwrap_or(Timestamp::MAX))
        };
        Self {
            issuer,
            signer: Signer::new(key),
            issued_at: after(Duration::ZERO),
            expires_at: after(issuer.validity),
        }
    }

    pub(super) fn seal(
        &self,
        run: i64,
        manifest: Manifest,
        detectors: Vec<String>,
        random: &mut Random,
    ) -> Result<NewSeal> {
        let Manifest { header, params, .. } = &manifest;
        let claim = Claim {
            id: ReceiptId(random.bytes()?),
            ruleset: Ruleset::baseline(),
            subject: (params.run_id.to_string(), params.manifest_sha256),
            params: json(params),
            codes: manifest.codes.iter().copied().collect(),
            confidence: Confidence::of(header),
            detectors,
        };
        let (entry, seal) = self.sign(claim, Some(run), params.revision);
        Ok(NewSeal { entry, seal: Seal { roots: manifest.roots, ..seal }, chunks: manifest.chunks })
    }

    /// The receipt for canonical `params` that someone else supplied.
    pub(super) fn record(&self, params: String, random: &mut Random) -> Result<NewSeal> {
        let id = ReceiptId(random.bytes()?);
        let claim = Claim {
            id,
            ruleset: Ruleset::recorded(),
            subject: (id.to_string(), Hash::of(&params)),
            params,
            codes: vec![Code::SelfReported],
            confidence: Confidence::Low,
            detectors: Vec::new(),
        };
        let (entry, seal) = self.sign(claim, None, 0);
        Ok(NewSeal { entry, seal, chunks: Vec::new() })
    }

    fn sign(&self, claim: Claim, run: Option<i64>, revision: u32) -> (Entry, Seal) {
        let verdict = Verdict::of(claim.codes.iter().copied());
        let payload = Payload {
            confidence: claim.confidence,
            detectors: claim.detectors,
            expires_at: self.expires_at.clone(),
            id: claim.id,
            issued_at: self.issued_at.clone(),
            issuer: self.issuer.name.clone(),
            params_sha256: Hash::of(&claim.params),
            reason_codes: claim.codes,
            risk_score: verdict.risk_score(),
            ruleset: claim.ruleset,
            subject: Subject { hash: claim.subject.1, kind: "content".into(), name: claim.subject.0 },
            verdict,
            version: 1,
        };
        let (receipt, bytes) = self.signer.sign(payload, revision);
        (
            Entry { bytes, receipt_id: claim.id, run, revision },
            Seal { receipt: json(&receipt), params: claim.params, roots: Vec::new() },
        )
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("evidence types have string keys")
}
