//! The HTTP API: receipts and the ledger for anyone, and runs for the operator.

mod guard;
mod ledger;
mod mcp;
mod problem;
mod runs;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequestParts, Query, State};
use axum::middleware::from_fn_with_state;
use axum::response::IntoResponse;
use axum::routing::{any, get, post};
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use self::guard::Guard;
use self::problem::Problem;
use self::tools::Operation;
use crate::config::Role;
use crate::net::body;
use crate::operations::Store;
use crate::tasks::blocking;

const OPENAPI: &str = include_str!("openapi.json");

/// Room for the largest parameters, indented and escaped.
const MAX_BODY: usize = 4 * crate::sealer::notary::MAX_PARAMS;

/// How many requests use the store at once, so that strangers cannot crowd out the receivers.
const STORE_USERS: usize = 2;

struct Api {
    store: Store,
    guard: Guard,
    store_users: Arc<Semaphore>,
}

/// A parsed query string. One that does not parse is answered with a [`Problem`], like any other error.
struct Parameters<T>(T);

/// The API's routes and the `extra` ones, all closed to web pages.
pub(crate) fn router(store: Store, extra: Router) -> anyhow::Result<Router> {
    let (role, guard) = (store.config().role, Guard::new(store.config())?);
    let api = Arc::new(Api { store, guard, store_users: Arc::new(Semaphore::new(STORE_USERS)) });
    let (router, absent) = match role {
        Role::All => (
            extra.merge(trust_routes().with_state(api.clone())),
            "there is no such route; /api/openapi.json lists them",
        ),
        Role::Receiver => (extra, "this process only receives; the API is served by one that seals"),
    };
    Ok(router
        .fallback(move || async move { Problem::new(StatusCode::NOT_FOUND, absent) })
        .layer(from_fn_with_state(api, guard::refuse_web_pages)))
}

async fn read_body(body: Body) -> Result<Bytes, Problem> {
    body::read(body, MAX_BODY).await.map_err(|error| Problem::new(error.status(), error))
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
        // The permit moves into the blocking work, because that work goes on even if the client disconnects.
        let permit = self.store_users.clone().acquire_owned().await;
        let store = self.store.clone();
        let work = move || {
            let _permit = permit;
            work(&store)
        };
        Ok(blocking(work).await?)
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Problem> {
        Query::try_from_uri(&head.uri).map(|Query(query)| Self(query)).map_err(Problem::bad)
    }
}

/// A response with text that is JSON already.
fn json_text(text: impl IntoResponse + Clone) -> impl IntoResponse + Clone {
    ([(CONTENT_TYPE, "application/json")], text)
}

fn parse_body<'b, T: serde::Deserialize<'b>>(body: &'b [u8]) -> Result<T, Problem> {
    serde_json::from_slice(crate::json::without_bom(body))
        .map_err(|error| Problem::bad(format_args!("the arguments cannot be read: {error}")))
}
