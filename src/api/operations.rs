//! The three operations that are both HTTP routes and MCP tools.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::IntoResponse;
use hyper::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::guard::Operator;
use super::ledger::receipt_id;
use super::{Api, Problem, json_text, parse_body, read_body};
use crate::error::{Error, Result};
use crate::evidence::{Hash, ReceiptId, Timestamp, Trust, merkle, verify};
use crate::sealer::record::canonical_params;
use crate::server::blocking;
use crate::store::ledger::Position;
use crate::store::{Access, Store};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Record,
    Verify,
    LedgerVerify,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RecordArguments {
    params: Box<RawValue>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct VerifyArguments {
    receipt_id: String,
    params: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LedgerArguments {
    receipt_id: String,
}

impl Operation {
    pub(super) const ALL: [Self; 3] = [Self::Record, Self::Verify, Self::LedgerVerify];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Record => "record_ai_run",
            Self::Verify => "verify_ai_run",
            Self::LedgerVerify => "ledger_verify",
        }
    }

    pub(super) async fn over_http(
        self,
        api: Arc<Api>,
        request: Request,
    ) -> Result<impl IntoResponse, Problem> {
        let (head, body) = request.into_parts();
        self.call(&api, &head.headers, &read_body(body).await?).await.map(json_text)
    }

    /// From the JSON of the arguments to that of the result.
    pub(super) async fn call(
        self,
        api: &Api,
        headers: &HeaderMap,
        arguments: &[u8],
    ) -> Result<String, Problem> {
        let result = match self {
            Self::Record => return record(api.guard.operator(headers)?, api, parse_body(arguments)?).await,
            Self::Verify => {
                let VerifyArguments { receipt_id: id, params } = parse_body(arguments)?;
                let (id, params) =
                    (receipt_id(&id)?, params.map(|params| canonical_params(params.get())).transpose()?);
                api.store(move |store| check_receipt(store, id, params.map(Hash::of))).await?
            }
            Self::LedgerVerify => {
                let id = receipt_id(&parse_body::<LedgerArguments>(arguments)?.receipt_id)?;
                api.store(move |store| check_entry(store, id)).await?
            }
        };
        Ok(result.to_string())
    }
}

async fn record(
    _: Operator,
    api: &Api,
    RecordArguments { params }: RecordArguments,
) -> Result<String, Problem> {
    // Outside the store's permits, since the first signature may wait for a witness.
    let id = blocking(&api.shared.store, move |store| store.record(params.get())).await?;
    Ok(api.store(move |store| store.envelope(id)).await?.to_json())
}

fn check_receipt(store: &Store, id: ReceiptId, params: Option<Hash>) -> Result<Value> {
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
fn check_entry(store: &Store, id: ReceiptId) -> Result<Value> {
    let envelope = store.envelope(id)?;
    let verified = verify(envelope.to_json().as_bytes(), &Trust::keys(store.public_keys()?), Timestamp::MIN);
    let (position, latest, problem) = store.with(Access::Read, |tx| {
        let position =
            tx.receipts_between(&id.0, &id.0)?.pop().ok_or_else(|| Error::damaged("an id is missing"))?;
        let latest = tx.checkpoint(Position::end_of(position.log()))?.checkpoint;
        let problem = match verified.map(|verified| verified.ledger) {
            Ok(Some(ledger)) => {
                let ranges = merkle::consistency_ranges(ledger.checkpoint.size, latest.size);
                let proof = tx.subtree_roots(position.log(), ranges)?;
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
