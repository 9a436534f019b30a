//! The three operations that are both HTTP routes and MCP tools.

use std::sync::Arc;

use axum::extract::Request;
use axum::response::IntoResponse;
use hyper::HeaderMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::guard::Operator;
use super::ledger::receipt_id;
use super::{Api, Problem, json_text, parse_body, read_body};
use crate::evidence::Hash;
use crate::operations::receipts::{check_entry, check_receipt};
use crate::sealer::notary::canonical_params;
use crate::tasks::blocking;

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

    /// Runs the operation. Both the arguments and the result are JSON.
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
    // A process's first signature may have to wait for a witness. That wait is done here, without one of the
    // few permits to use the store.
    let store = api.store.clone();
    let id = blocking(move || store.record(params.get())).await?;
    Ok(api.store(move |store| store.envelope(id)).await?.to_json())
}
