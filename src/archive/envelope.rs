//! A receipt as the API hands it out, and its proof in the ledger.

use serde::Serialize;
use serde_json::value::RawValue;

use super::bundle::parse;
use crate::error::{Error, Result, RunError};
use crate::evidence::{Instructions, PublicKey, Receipt, ReceiptId, TlogProof};
use crate::store::ledger::Position;
use crate::store::seals::Seal;
use crate::store::vouches::Vouched;
use crate::store::{Access, Store, Tx};

/// A receipt with what it signs and its place in the ledger.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Envelope {
    /// The signed receipt.
    pub receipt: Receipt,
    /// What the receipt's `params_sha256` is the hash of.
    pub params: Box<RawValue>,
    /// The receipt's `tlog-proof`.
    pub ledger: String,
    /// Base64 RFC 3161 responses over the proof's checkpoint.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timestamps: Vec<String>,
    /// The receipt of the run's next revision. Nothing signs this.
    pub superseded_by: Option<ReceiptId>,
    /// How to check it.
    #[serde(rename = "_verify")]
    pub verify: Instructions,
}

/// A seal, proven against the checkpoint that [`Tx::checkpoint_for`] chooses.
pub(crate) struct Proven {
    pub(super) seal: Seal,
    pub(super) receipt: Receipt,
    pub(super) proof: TlogProof,
    pub(super) timestamps: Vec<String>,
    pub(crate) vouchers: Vec<String>,
}

impl Store {
    /// The receipt with this id, observed or recorded.
    pub fn envelope(&self, id: ReceiptId) -> Result<Envelope> {
        let envelope = self.with(Access::Read, |tx| match tx.receipts_between(&id.0, &id.0)?.pop() {
            Some(position) => tx.envelope(position, self.config().issuer.instructions()),
            None => Ok(None),
        })?;
        envelope.ok_or_else(|| RunError::NotFound(id.to_string()).into())
    }
}

impl Envelope {
    /// The file's text.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("an envelope has only string keys") + "\n"
    }
}

impl Tx<'_> {
    /// `None` after retention has deleted the receipt.
    pub(crate) fn proven(&mut self, position: Position) -> Result<Option<Proven>> {
        let Some(seal) = self.seal(position)? else { return Ok(None) };
        let receipt: Receipt = parse(&seal.receipt)?;
        let key = PublicKey::from_base64(&receipt.public_key)
            .ok_or_else(|| Error::damaged("a receipt's key cannot be read"))?;
        let Vouched { note, timestamps, vouchers } = self.checkpoint_for(position, key)?;
        Ok(Some(Proven { proof: self.prove(position, note)?, seal, receipt, timestamps, vouchers }))
    }

    pub(super) fn envelope(&mut self, position: Position, verify: Instructions) -> Result<Option<Envelope>> {
        let Some(Proven { seal, receipt, proof, timestamps, .. }) = self.proven(position)? else {
            return Ok(None);
        };
        let entry = self.entry(position)?;
        let next = match entry.run {
            Some(run) => self.revision(run, entry.revision + 1)?,
            None => None,
        };
        Ok(Some(Envelope {
            receipt,
            params: parse(&seal.params)?,
            ledger: proof.to_string(),
            timestamps,
            superseded_by: next.map(|next| self.entry(next)).transpose()?.map(|next| next.receipt_id),
            verify,
        }))
    }
}
