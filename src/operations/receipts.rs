//! Verifies the store's own evidence, as a client would.

use serde_json::{Value, json};

use super::Store;
use crate::error::{Error, Result};
use crate::evidence::{Hash, ReceiptId, Timestamp, Trust, Verified, merkle, verify};
use crate::store::Access;
use crate::store::ledger::{self, Position};

/// What a run's bundle shows its client, whether or not the receipt has expired since.
pub(crate) fn check_run(store: &Store, run: &str) -> anyhow::Result<Verified> {
    let file = store.bundle(run)?.to_json();
    Ok(verify(file.as_bytes(), &Trust::keys(store.public_keys()?), Timestamp::MIN)?)
}

/// Verifies a stored receipt, and if the hash of some `params` is given, that they are the sealed ones.
pub(crate) fn check_receipt(store: &Store, id: ReceiptId, params: Option<Hash>) -> Result<Value> {
    let envelope = store.envelope(id)?;
    let params_match = params.map(|hash| hash == envelope.receipt.payload.params_sha256);
    let problem =
        match verify(envelope.to_json().as_bytes(), &Trust::keys(store.public_keys()?), Timestamp::now()) {
            Err(error) => Some(error.to_string()),
            Ok(_) => {
                (params_match == Some(false)).then(|| "these are not the parameters that were sealed".into())
            }
        };
    Ok(json!({
        "valid": problem.is_none(),
        "problem": problem,
        "params_match": params_match,
        "receipt": envelope.receipt,
        "superseded_by": envelope.superseded_by,
    }))
}

/// Checks the receipt's proof, and that the log's latest checkpoint extends the proof's.
pub(crate) fn check_entry(store: &Store, id: ReceiptId) -> Result<Value> {
    let envelope = store.envelope(id)?;
    let verified = verify(envelope.to_json().as_bytes(), &Trust::keys(store.public_keys()?), Timestamp::MIN);
    let (position, latest, problem) = store.database().with(Access::Read, |tx| {
        let position = ledger::receipts_between(tx, &id.0, &id.0)?
            .pop()
            .ok_or_else(|| Error::damaged("an id is missing"))?;
        let latest = ledger::checkpoint(tx, Position::end_of(position.log()))?.checkpoint;
        let problem = match verified.map(|verified| verified.ledger) {
            Ok(Some(ledger)) => {
                let ranges = merkle::consistency_ranges(ledger.checkpoint.size, latest.size);
                let proof = ledger::subtree_roots(tx, position.log(), ranges)?;
                let is_consistent = merkle::is_consistent(ledger.checkpoint.head(), latest.head(), &proof);
                (!is_consistent).then(|| "the log no longer extends the proof's checkpoint".into())
            }
            Ok(None) => Some("the receipt has no proof".into()),
            Err(error) => Some(error.to_string()),
        };
        Ok((position, latest, problem))
    })?;
    Ok(json!({
        "valid": problem.is_none(),
        "problem": problem,
        "origin": latest.origin,
        "index": position.index(),
        "size": latest.size,
        "ledger": envelope.ledger,
    }))
}
