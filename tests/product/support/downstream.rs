//! A next hop whose answers a test can script. The real Collector is in `tests/peers`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt as _, Empty};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use super::{Span, spans_in};

pub struct Downstream {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    _runtime: tokio::runtime::Runtime,
}

type Answer = Box<dyn FnMut(&str, &[u8]) -> u16 + Send>;

struct State {
    answer: Answer,
    accepted: Vec<(String, Bytes)>,
}

impl Downstream {
    /// It accepts everything until it is told otherwise.
    pub fn start() -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, state) = (
            listener.local_addr().unwrap(),
            Arc::new(Mutex::new(State { answer: Box::new(|_, _| 200), accepted: Vec::new() })),
        );
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                let service = hyper::service::service_fn(move |request| receive(request, state.clone()));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self { address, state, _runtime: runtime }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// `status` gets each request's path and body.
    pub fn answer(&self, status: impl FnMut(&str, &[u8]) -> u16 + Send + 'static) {
        self.state.lock().unwrap().answer = Box::new(status);
    }

    /// The bodies accepted at `/v1/<signal>`.
    pub fn bodies(&self, signal: &str) -> Vec<Bytes> {
        let accepted = &self.state.lock().unwrap().accepted;
        accepted.iter().filter(|(path, _)| path.ends_with(signal)).map(|(_, body)| body.clone()).collect()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.bodies("traces").iter().flat_map(|body| spans_in(body)).collect()
    }

    /// Waits for at least `count` spans.
    #[track_caller]
    pub fn await_spans(&self, count: usize) -> Vec<Span> {
        super::eventually("the spans are forwarded", || {
            Some(self.spans()).filter(|spans| spans.len() >= count)
        })
    }
}

async fn receive(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> hyper::Result<Response<Empty<Bytes>>> {
    let path = request.uri().path().to_owned();
    let body = request.into_body().collect().await?.to_bytes();
    let mut state = state.lock().unwrap();
    let status = (state.answer)(&path, &body);
    if status == 200 {
        state.accepted.push((path, body));
    }
    Ok(Response::builder().status(status).body(Empty::new()).unwrap())
}
