//! The next hop: an OTLP/HTTP receiver that only counts spans.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::{BodyExt as _, Empty};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use prost::Message;

pub struct Sink {
    pub address: SocketAddr,
    spans: Arc<AtomicUsize>,
}

#[derive(Message)]
struct Traces {
    #[prost(message, repeated, tag = 1)]
    resources: Vec<Resource>,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = 2)]
    scopes: Vec<Scope>,
}

#[derive(Message)]
struct Scope {
    #[prost(bytes = "bytes", repeated, tag = 2)]
    spans: Vec<Bytes>,
}

impl Sink {
    pub async fn start() -> anyhow::Result<Self> {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let sink = Self { address: listener.local_addr()?, spans: Arc::default() };
        let spans = sink.spans.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let spans = spans.clone();
                let service = hyper::service::service_fn(move |request| count(request, spans.clone()));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Ok(sink)
    }

    pub fn spans(&self) -> usize {
        self.spans.load(Ordering::Relaxed)
    }
}

async fn count(
    request: Request<Incoming>,
    spans: Arc<AtomicUsize>,
) -> anyhow::Result<Response<Empty<Bytes>>> {
    let is_traces = request.uri().path() == "/v1/traces";
    let body = request.into_body().collect().await?.to_bytes();
    if is_traces {
        let scopes = Traces::decode(body)?.resources.into_iter().flat_map(|resource| resource.scopes);
        spans.fetch_add(scopes.map(|scope| scope.spans.len()).sum(), Ordering::Relaxed);
    }
    Ok(Response::builder().header("content-type", "application/x-protobuf").body(Empty::new())?)
}
