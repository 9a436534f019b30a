//! The HTTP API: receipts and the ledger for anyone, runs for the operator, health checks and metrics.

mod guard;
mod ledger;
mod mcp;
mod operations;
mod problem;
mod runs;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Query, State};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tower::ServiceExt as _;

use self::guard::Guard;
use self::operations::Operation;
use self::problem::Problem;
use crate::config::Role;
use crate::server::{Shared, blocking};
use crate::store::{Access, Store};

const OPENAPI: &str = include_str!("openapi.json");

/// Room for the largest parameters, indented and escaped.
const MAX_BODY: usize = 4 * crate::sealer::record::MAX_PARAMS;
const BODY_TIME: Duration = Duration::from_secs(30);

/// How many requests use the store at once, so that strangers cannot crowd out the receivers.
const STORE_USERS: usize = 2;

struct Api {
    shared: Arc<Shared>,
    guard: Guard,
    store_users: Arc<Semaphore>,
}

/// A query string, whose faults are answered like any other.
struct Parameters<T>(T);

pub(crate) fn router(shared: Arc<Shared>) -> anyhow::Result<Router> {
    let role = shared.store.config().role;
    let guard = Guard::new(shared.store.config())?;
    let api = Arc::new(Api { shared, guard, store_users: Arc::new(Semaphore::new(STORE_USERS)) });
    let mut router = Router::new().route("/metrics", get(metrics));
    if role == Role::All {
        router = router.merge(trust_routes());
    }
    let absent = match role {
        Role::All => "there is no such route; /api/openapi.json lists them",
        Role::Receiver => "this process only receives; the API is served by one that seals",
    };
    Ok(router
        .fallback(move || async move { Problem::new(StatusCode::NOT_FOUND, absent) })
        .layer(from_fn_with_state(api.clone(), guard::keep_pages_out))
        // These say nothing that a web page could use, and probes reach them under any name.
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .with_state(api))
}

pub(crate) async fn handle(router: Router, request: Request<Incoming>) -> Response {
    let Ok(response) = router.oneshot(request).await;
    response
}

/// A request's body, within the limits of size and time.
pub(crate) async fn read_body(body: Body) -> Result<Bytes, Problem> {
    match tokio::time::timeout(BODY_TIME, Limited::new(body, MAX_BODY).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, format!("a body can have {MAX_BODY} bytes")))
        }
        _ => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body did not arrive")),
    }
}

fn trust_routes() -> Router<Arc<Api>> {
    let mut router = Router::new()
        .route("/api/openapi.json", get(json_text(OPENAPI)))
        .route("/api/trust/pubkey", get(ledger::keys))
        .route("/api/trust/pubkey.pem", get(ledger::pem))
        .route("/api/trust/receipt/{id}", get(ledger::receipt))
        .route("/api/trust/ledger", get(ledger::logs))
        .route("/api/trust/ledger/checkpoint", get(ledger::checkpoint))
        .route("/api/trust/ledger/entries", get(ledger::entries))
        .route("/api/trust/ledger/consistency", get(ledger::consistency))
        .route("/api/runs", get(runs::list))
        .route("/api/runs/{run}", get(runs::summary))
        .route("/api/runs/{run}/bundle", get(runs::bundle))
        .route("/api/runs/{run}/disclosures", post(runs::disclose))
        .route("/mcp", any(mcp::handle));
    for operation in Operation::ALL {
        let handler = move |State(api), request| operation.over_http(api, request);
        router = router.route(&format!("/api/trust/{}", operation.name()), post(handler));
    }
    router
}

impl Api {
    async fn store<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> crate::error::Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        // The work holds the permit, since it goes on when its client hangs up.
        let permit = self.store_users.clone().acquire_owned().await;
        let work = move |store: &Store| {
            let _permit = permit;
            work(store)
        };
        Ok(blocking(&self.shared.store, work).await?)
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&head.uri).map(|Query(query)| Self(query)).map_err(Problem::bad)
    }
}

fn json_text<T>(text: T) -> ([(hyper::header::HeaderName, &'static str); 1], T) {
    ([(CONTENT_TYPE, "application/json")], text)
}

fn parse_body<'b, T: serde::Deserialize<'b>>(body: &'b [u8]) -> Result<T, Problem> {
    serde_json::from_slice(crate::json::without_bom(body))
        .map_err(|error| Problem::bad(format_args!("the arguments cannot be read: {error}")))
}

async fn ready(State(api): State<Arc<Api>>) -> impl IntoResponse {
    if api.shared.is_draining() {
        return (StatusCode::SERVICE_UNAVAILABLE, "draining\n");
    }
    match blocking(&api.shared.store, |store| store.with(Access::Read, |tx| tx.now())).await {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be reached\n"),
    }
}

async fn metrics(State(api): State<Arc<Api>>) -> impl IntoResponse {
    let shared = api.shared.clone();
    let page = blocking(&api.shared.store, move |store| Ok(shared.metrics.page(store))).await;
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.unwrap_or_default().0)
}
