//! The HTTP API: health checks and metrics.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;
use hyper::{Request, StatusCode};
use tower::ServiceExt as _;

use crate::server::{Shared, blocking};
use crate::store::Access;

pub(crate) fn router(shared: Arc<Shared>) -> anyhow::Result<Router> {
    let router = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    Ok(router.with_state(shared))
}

pub(crate) async fn handle(router: Router, request: Request<Incoming>) -> Response {
    let Ok(response) = router.oneshot(request).await;
    response
}

async fn ready(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    if shared.is_draining() {
        return (StatusCode::SERVICE_UNAVAILABLE, "draining\n");
    }
    match blocking(&shared.store, |store| store.with(Access::Read, |tx| tx.now())).await {
        Ok(_) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be reached\n"),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let page = blocking(&shared.store.clone(), move |store| Ok(shared.metrics.page(store))).await;
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.unwrap_or_default().0)
}
