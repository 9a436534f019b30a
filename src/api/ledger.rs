//! What anyone may read: keys, a receipt whose id they have, and the ledger.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Api, Parameters, Problem, json_text};
use crate::archive::logs::{ENTRY_PAGE, Log};
use crate::evidence::{PublicKey, ReceiptId};
use crate::operations::{Store, ledger};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LogQuery {
    origin: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EntriesQuery {
    origin: Option<String>,
    #[serde(default)]
    start: u64,
    count: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ConsistencyQuery {
    origin: Option<String>,
    from: u64,
    to: Option<u64>,
}

struct NumberedLog {
    number: u32,
    log: Log,
}

pub(super) async fn keys(State(api): State<Arc<Api>>) -> Result<Json<Value>, Problem> {
    let describe =
        |key: &PublicKey| json!({"keyId": key.id(), "publicKey": key.to_base64(), "pem": key.to_pem()});
    let mut keys = api.store(Store::public_keys).await?.iter().map(describe).collect::<Vec<_>>().into_iter();
    let mut current = keys.next().unwrap_or_default();
    current["algorithm"] = "ed25519".into();
    current["retired"] = keys.collect();
    Ok(Json(current))
}

pub(super) async fn pem(State(api): State<Arc<Api>>) -> Result<String, Problem> {
    Ok(api.store(Store::public_keys).await?.iter().map(PublicKey::to_pem).collect())
}

pub(super) async fn receipt(
    State(api): State<Arc<Api>>,
    Path(id): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    let id = receipt_id(&id)?;
    Ok(json_text(api.store(move |store| store.envelope(id)).await?.to_json()))
}

pub(super) async fn logs(State(api): State<Arc<Api>>) -> Result<Json<Value>, Problem> {
    Ok(Json(json!({"logs": api.store(ledger::logs).await?})))
}

pub(super) async fn checkpoint(
    State(api): State<Arc<Api>>,
    Parameters(query): Parameters<LogQuery>,
) -> Result<String, Problem> {
    Ok(log(&api, query.origin).await?.log.checkpoint)
}

pub(super) async fn entries(
    State(api): State<Arc<Api>>,
    Parameters(page): Parameters<EntriesQuery>,
) -> Result<Json<Value>, Problem> {
    let NumberedLog { number, log: Log { origin, size, .. } } = log(&api, page.origin).await?;
    let left = size
        .checked_sub(page.start)
        .ok_or_else(|| Problem::bad(format_args!("the log has {size} entries")))?;
    let count = page.count.unwrap_or(ENTRY_PAGE).min(left.min(ENTRY_PAGE as u64) as usize);
    let entries = api.store(move |store| ledger::entries(store, number, page.start, count)).await?;
    let entries: Vec<_> = entries.iter().map(|entry| const_hex::encode(entry.0)).collect();
    Ok(Json(json!({"origin": origin, "start": page.start, "entries": entries})))
}

pub(super) async fn consistency(
    State(api): State<Arc<Api>>,
    Parameters(sizes): Parameters<ConsistencyQuery>,
) -> Result<Json<Value>, Problem> {
    let NumberedLog { number, log: Log { origin, size, .. } } = log(&api, sizes.origin).await?;
    let (from, to) = (sizes.from, sizes.to.unwrap_or(size));
    if from > to || to > size {
        return Err(Problem::bad(format_args!(
            "`from` can be `to` at most, and that the log's size, {size}"
        )));
    }
    let proof = api.store(move |store| ledger::consistency_proof(store, number, from, to)).await?;
    let proof: Vec<_> = proof.iter().map(|hash| BASE64_STANDARD.encode(hash.0)).collect();
    Ok(Json(json!({"origin": origin, "from": from, "to": to, "proof": proof})))
}

/// Parses a whole receipt id. Knowing the id is what gives the right to read a receipt, so a prefix is not
/// accepted.
pub(super) fn receipt_id(text: &str) -> Result<ReceiptId, Problem> {
    text.parse().map_err(|_| {
        Problem::new(StatusCode::NOT_FOUND, "a receipt's id is `rcpt_` and 32 lowercase hex digits")
    })
}

/// The log with this origin, else the current one.
async fn log(api: &Api, origin: Option<String>) -> Result<NumberedLog, Problem> {
    let logs = (0..).zip(api.store(ledger::logs).await?).map(|(number, log)| NumberedLog { number, log });
    logs.filter(|NumberedLog { log, .. }| origin.as_ref().is_none_or(|origin| *origin == log.origin))
        .last()
        .ok_or_else(|| {
            Problem::new(StatusCode::NOT_FOUND, "no log has that origin; /api/trust/ledger lists them")
        })
}
