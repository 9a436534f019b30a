//! A receipt as the API hands it out, and its proof in the ledger.

use serde::Serialize;
use serde_json::value::RawValue;

use super::bundle::parse;
use crate::error::{Error, Result, RunError};
use crate::evidence::{Instructions, PublicKey, Receipt, ReceiptId, TlogProof};
use crate::store::ledger::{self, Position};
use crate::store::seals::{self, Seal};
use crate::store::vouches::{self, Vouched};
use crate::store::{Access, Database, Tx};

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

/// A seal, proven against the checkpoint that [`vouches::checkpoint_for`] chooses.
pub(crate) struct Proven {
    pub(super) seal: Seal,
    pub(super) receipt: Receipt,
    pub(super) proof: TlogProof,
    pub(super) timestamps: Vec<String>,
    pub(crate) vouchers: Vec<String>,
}

/// The receipt with this id, observed or recorded.
pub(crate) fn of_receipt(database: &Database, id: ReceiptId, instructions: Instructions) -> Result<Envelope> {
    let envelope =
        database.with(Access::Read, |tx| match ledger::receipts_between(tx, &id.0, &id.0)?.pop() {
            Some(position) => at(tx, position, instructions),
            None => Ok(None),
        })?;
    envelope.ok_or_else(|| RunError::NotFound(id.to_string()).into())
}

impl Envelope {
    /// The file's text.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("an envelope has only string keys") + "\n"
    }
}

/// `None` after retention has deleted the receipt.
pub(crate) fn proven(tx: &mut Tx, position: Position) -> Result<Option<Proven>> {
    let Some(seal) = seals::seal(tx, position)? else { return Ok(None) };
    let receipt: Receipt = parse(&seal.receipt)?;
    let key = PublicKey::from_base64(&receipt.public_key)
        .ok_or_else(|| Error::damaged("a receipt's key cannot be read"))?;
    let Vouched { note, timestamps, vouchers } = vouches::checkpoint_for(tx, position, key)?;
    Ok(Some(Proven { proof: ledger::prove(tx, position, note)?, seal, receipt, timestamps, vouchers }))
}

pub(super) fn at(tx: &mut Tx, position: Position, verify: Instructions) -> Result<Option<Envelope>> {
    let Some(Proven { seal, receipt, proof, timestamps, .. }) = proven(tx, position)? else {
        return Ok(None);
    };
    let entry = ledger::entry(tx, position)?;
    let next = match entry.run {
        Some(run) => seals::revision(tx, run, entry.revision + 1)?,
        None => None,
    };
    Ok(Some(Envelope {
        receipt,
        params: parse(&seal.params)?,
        ledger: proof.to_string(),
        timestamps,
        superseded_by: next.map(|next| ledger::entry(tx, next)).transpose()?.map(|next| next.receipt_id),
        verify,
    }))
}
