//! What the command line does with runs, for the holder of the API's token.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse as _, Response};
use hyper::header::HeaderValue;
use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::Operator;
use super::{Api, Parameters, Problem, json_text, parse_body, read_body};
use crate::archive::{Filter, RunSummary};
use crate::error::Result;
use crate::evidence::{Bundle, RunId};
use crate::operations::handover::Handover;
use crate::operations::time::parse_time;
use crate::tasks::blocking;

const DEFAULT_PAGE: usize = 100;
const MAX_PAGE: usize = 500;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    service: Option<String>,
    conversation: Option<String>,
    since: Option<String>,
    until: Option<String>,
    limit: Option<usize>,
    after: Option<RunId>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DisclosureRequest {
    seq: u64,
    #[serde(default)]
    fields: Vec<String>,
}

pub(super) async fn list(
    _: Operator,
    State(api): State<Arc<Api>>,
    Parameters(listing): Parameters<ListQuery>,
) -> Result<Json<Value>, Problem> {
    let ListQuery { service, conversation, since, until, limit, after } = listing;
    let time = |text: Option<String>| text.as_deref().map(parse_time).transpose().map_err(Problem::bad);
    let filter = Filter { service, conversation, since: time(since)?, until: time(until)? };
    let limit = limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE);
    let mut runs: Vec<_> =
        api.store(move |store| store.runs_after(&filter, after)?.take(limit + 1).collect()).await?;
    let next = (runs.len() > limit).then(|| runs[limit - 1].run_id);
    runs.truncate(limit);
    Ok(Json(json!({"runs": runs, "next": next})))
}

pub(super) async fn summary(
    _: Operator,
    State(api): State<Arc<Api>>,
    Path(run): Path<String>,
) -> Result<Json<RunSummary>, Problem> {
    api.store(move |store| store.run(&run)).await.map(Json)
}

pub(super) async fn bundle(
    _: Operator,
    State(api): State<Arc<Api>>,
    Path(run): Path<String>,
) -> Result<Response, Problem> {
    hand_over(&api, run, Handover::bundle).await
}

pub(super) async fn disclose(
    _: Operator,
    State(api): State<Arc<Api>>,
    Path(run): Path<String>,
    body: Body,
) -> Result<Response, Problem> {
    let DisclosureRequest { seq, fields } = parse_body(&read_body(body).await?)?;
    let open = move |handover: &mut Handover, run: &str| {
        let bundle = handover.disclose(run, seq, &fields)?;
        tracing::info!(run = %bundle.params.run_id, seq, "disclosed through the API");
        Ok(bundle)
    };
    hand_over(&api, run, open).await
}

/// Waits for witnesses and timestamps as `export` does. A header counts those that are missing.
async fn hand_over(
    api: &Api,
    run: String,
    make: impl FnOnce(&mut Handover, &str) -> Result<Bundle> + Send + 'static,
) -> Result<Response, Problem> {
    // The wait can take seconds, so it does not take one of the few permits to use the store.
    let (mut handover, name) = (Handover::new(&api.store), run.clone());
    let mut handover = blocking(move || handover.wait_for(&name).map(|()| handover)).await?;
    let (text, unvouched) =
        api.store(move |_| Ok((make(&mut handover, &run)?.to_json(), handover.finish()))).await?;
    let mut response = json_text(text).into_response();
    response.headers_mut().insert("spanseal-unvouched", HeaderValue::from(unvouched.by.len()));
    Ok(response)
}
