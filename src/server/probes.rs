//! The routes by which Kubernetes and Prometheus watch the process.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::get;
use hyper::StatusCode;
use hyper::header::CONTENT_TYPE;

use super::{Shared, with_store};
use crate::store::Access;

pub(super) fn health(shared: Arc<Shared>) -> Router {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness)).with_state(shared)
}

pub(super) fn metrics(shared: Arc<Shared>) -> Router {
    Router::new().route("/metrics", get(metrics_page)).with_state(shared)
}

async fn readiness(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    if shared.draining.load(Ordering::Relaxed) {
        return (StatusCode::SERVICE_UNAVAILABLE, "draining\n");
    }
    match with_store(&shared.store, |store| store.database().with(Access::Read, |_| Ok(()))).await {
        Ok(()) => (StatusCode::OK, "ready\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the store cannot be reached\n"),
    }
}

async fn metrics_page(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let page = with_store(&shared.store.clone(), move |store| Ok(shared.metrics.page(store))).await;
    ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page.unwrap_or_default())
}
