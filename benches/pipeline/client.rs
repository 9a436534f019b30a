//! Sends a load as an SDK does: one request at a time on each connection, and again if it is told to.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt as _, Full};
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use spanseal::Signal;

use crate::load::{Load, Wire};

pub struct Connection {
    address: String,
    sender: Sender,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

/// Spreads the requests over `connections`, and those over `addresses`.
pub async fn send(load: &Load, addresses: &[&str], connections: usize) -> anyhow::Result<()> {
    let next = Cell::new(0);
    let work = addresses.iter().cycle().take(connections).map(async |address| {
        let mut connection = Connection::open(address, load.wire).await?;
        while let Some(request) = load.requests.get(next.replace(next.get() + 1)) {
            connection.export(load.wire, request).await?;
        }
        anyhow::Ok(())
    });
    futures_util::future::try_join_all(work).await.map(drop)
}

impl Connection {
    pub async fn open(address: &str, wire: Wire) -> anyhow::Result<Self> {
        let stream = tokio::net::TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let sender = if wire == Wire::Grpc {
            let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
            tokio::spawn(connection);
            Sender::Http1(sender)
        };
        Ok(Self { address: address.into(), sender })
    }

    pub async fn export(&mut self, wire: Wire, body: &Bytes) -> anyhow::Result<()> {
        for _ in 0..2000 {
            let request = match wire {
                Wire::Grpc => Request::post(format!("http://{}{}", self.address, Signal::Traces.grpc_path()))
                    .header("content-type", "application/grpc")
                    .header("te", "trailers"),
                Wire::Json => Request::post("/v1/traces").header("content-type", "application/json"),
                Wire::Protobuf => {
                    Request::post("/v1/traces").header("content-type", "application/x-protobuf")
                }
                Wire::Gzip => Request::post("/v1/traces")
                    .header("content-type", "application/x-protobuf")
                    .header("content-encoding", "gzip"),
            };
            let reply = self.exchange(request.body(Full::new(body.clone()))?).await?;
            // A gRPC failure has its status in the headers.
            match (
                reply.status().as_u16(),
                reply.headers().get("grpc-status").map(|status| status.as_bytes()),
            ) {
                (200, None | Some(b"0")) => return Ok(()),
                (429 | 503, _) | (200, Some(b"14")) => {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    *self = Self::open(&self.address, wire).await?;
                }
                _ => bail!("the request was refused: {reply:?}"),
            }
        }
        bail!("the request was never accepted")
    }

    pub async fn get(&mut self, path: &str) -> anyhow::Result<String> {
        let reply = self.exchange(Request::get(path).body(Full::default())?).await?;
        ensure!(reply.status().is_success(), "{path}: {reply:?}");
        Ok(String::from_utf8(reply.into_body().into())?)
    }

    async fn exchange(&mut self, mut request: Request<Full<Bytes>>) -> anyhow::Result<Response<Bytes>> {
        let reply = match &mut self.sender {
            Sender::Http1(sender) => {
                request.headers_mut().insert("host", self.address.parse()?);
                sender.ready().await?;
                sender.send_request(request).await?
            }
            Sender::Http2(sender) => sender.send_request(request).await?,
        };
        let (head, body) = reply.into_parts();
        Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
    }
}
