//! OTLP over gRPC and HTTP. The two differ only in how a message is framed and a failure is spelled.

mod auth;
mod body;
mod budget;
mod decompress;
mod reply;

use std::sync::Arc;

use axum::response::Response;
use hyper::body::Incoming;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, EXPECT};
use hyper::http::request::Parts;
use hyper::{Method, Request, Version};

use self::auth::Authenticator;
pub(super) use self::budget::{Budget, Reservation};
use self::decompress::Coding;
use self::reply::{Failure, media_type};
use super::Shared;
use super::writer::{Stored, Writer};
use crate::config;
use crate::net::listener::{Listener, Peer};
use crate::otlp::Signal;
use crate::recorder;
use crate::recorder::Encoding;

const MAX_REQUEST: usize = 64 << 20;

/// gRPC puts a flag for compression and a length before each message.
const GRPC_PREFIX: usize = 5;

/// Reading a request above this size takes long, so the thread's other connections move to another thread.
const LARGE_REQUEST: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Protocol {
    Grpc,
    Http,
}

pub(super) struct Receiver {
    protocol: Protocol,
    authenticator: Authenticator,
    limit: usize,
    shared: Arc<Shared>,
    writer: Writer,
    budget: Arc<Budget>,
}

/// A decompressed request, which is `bytes[start..]`. Removing gRPC's prefix would copy it.
struct Message {
    bytes: Vec<u8>,
    start: usize,
}

impl Protocol {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Grpc => "grpc",
            Self::Http => "http",
        }
    }

    pub(super) fn default_endpoint(self) -> &'static str {
        match self {
            Self::Grpc => "localhost:4317",
            Self::Http => "localhost:4318",
        }
    }
}

impl Receiver {
    pub(super) fn new(
        protocol: Protocol,
        settings: &config::Receiver,
        listener: &Listener,
        shared: Arc<Shared>,
        writer: Writer,
        budget: Arc<Budget>,
    ) -> anyhow::Result<Self> {
        let in_mib = settings.max_recv_msg_size_mib.map(|mib| (mib as usize).saturating_mul(1 << 20));
        let limit =
            in_mib.or(settings.max_request_body_size.map(|bytes| bytes as usize)).unwrap_or(MAX_REQUEST);
        anyhow::ensure!(
            (1..=256 << 20).contains(&limit),
            "the largest request must be from 1 byte to 256 MiB"
        );
        let authenticator = Authenticator::new(settings, listener.is_loopback(), shared.store.config())?;
        Ok(Self { protocol, authenticator, limit, shared, writer, budget })
    }

    pub(super) async fn handle(self: Arc<Self>, request: Request<Incoming>, peer: Peer) -> Response {
        let (head, mut body) = request.into_parts();
        let encoding = self.encoding(&head);
        let result = self.export(&head, encoding, &mut body, &peer).await;
        let encoding = encoding.unwrap_or(Encoding::Json);
        // A client that has mixed up the ports gets an answer that it can read.
        let speaks_grpc = content_type(&head).starts_with("application/grpc");
        let metrics = &self.shared.metrics;
        match result {
            Ok((signal, stored)) => {
                if let Some(refusal) = stored.refusal.filter(|_| metrics.refused[signal as usize].get() == 0)
                {
                    tracing::warn!(
                        "some {} were refused because {refusal}; /metrics counts further ones",
                        signal.name()
                    );
                }
                metrics.accepted[signal as usize].inc_by(stored.accepted);
                metrics.refused[signal as usize].inc_by(stored.refused);
                if speaks_grpc { stored.for_grpc() } else { stored.for_http(signal, encoding) }
            }
            Err(failure) => {
                let count =
                    metrics.refused_requests(failure.codes().reason).map_or(0, |counter| counter.inc() + 1);
                // Most exporters fail silently, so this is logged, but only each time that the count has doubled.
                if count.is_power_of_two() {
                    tracing::warn!(count, "a request was refused: {failure}");
                }
                if head.version < Version::HTTP_2 && !head.headers.contains_key(EXPECT) {
                    body::discard(body).await;
                }
                if speaks_grpc { failure.for_grpc() } else { failure.for_http(encoding) }
            }
        }
    }

    async fn export(
        &self,
        head: &Parts,
        encoding: Option<Encoding>,
        body: &mut Incoming,
        peer: &Peer,
    ) -> Result<(Signal, Stored), Failure> {
        let credential = self.authenticator.admit(&head.headers, peer)?;
        let signal = self.route(head)?;
        let encoding = encoding.ok_or(Failure::Unsupported(match self.protocol {
            Protocol::Grpc => "the content type must be application/grpc",
            Protocol::Http => "the content type must be application/x-protobuf or application/json",
        }))?;
        let mut reservation = self.budget.admit()?;
        let Message { bytes, start } = self.message(head, body, &mut reservation).await?;

        let is_large = bytes.len() > LARGE_REQUEST;
        let capture = || {
            if bytes.len() > 4 * LARGE_REQUEST {
                // Encrypting the content needs as much memory again, so free what the allocator has cached.
                mimalloc::collect(true);
            }
            let (protobuf, start) = match encoding {
                Encoding::Json => (recorder::to_protobuf(signal, &{ bytes })?, 0),
                Encoding::Protobuf => (bytes, start),
            };
            self.shared.recorder.capture(
                signal,
                &protobuf[start..],
                credential,
                self.shared.store.config().exporters.any().is_some(),
            )
        };
        let batch = if is_large { tokio::task::block_in_place(capture) } else { capture() }?;
        // Many tiny spans take more memory once read than they did on the wire. The budget assumes that a
        // request needs twice what it has reserved, so a batch is charged half its size.
        if !reservation.try_grow(batch.size() / 2) {
            return Err(Failure::Overloaded);
        }
        Ok((signal, self.writer.write(batch, reservation).await?))
    }

    fn route(&self, head: &Parts) -> Result<Signal, Failure> {
        let path = head.uri.path();
        let signal = Signal::ALL.into_iter().find(|signal| match self.protocol {
            Protocol::Grpc => path == signal.grpc_path(),
            Protocol::Http => path.strip_prefix("/v1/") == Some(signal.name()),
        });
        let signal = signal.ok_or(Failure::NotFound(match self.protocol {
            Protocol::Grpc => "this port takes OTLP over gRPC; OTLP/HTTP has a port of its own, by default 4318",
            Protocol::Http => "this port takes OTLP/HTTP at /v1/traces, /v1/logs and /v1/metrics, which an SDK adds to OTEL_EXPORTER_OTLP_ENDPOINT; gRPC has its own, by default 4317",
        }))?;
        if head.method == Method::POST { Ok(signal) } else { Err(Failure::Method) }
    }

    fn encoding(&self, head: &Parts) -> Option<Encoding> {
        let name = content_type(head);
        match self.protocol {
            Protocol::Grpc => {
                matches!(name, "application/grpc" | "application/grpc+proto").then_some(Encoding::Protobuf)
            }
            Protocol::Http => [Encoding::Protobuf, Encoding::Json]
                .into_iter()
                .find(|&encoding| name.eq_ignore_ascii_case(media_type(encoding))),
        }
    }

    async fn message(
        &self,
        head: &Parts,
        body: &mut Incoming,
        reservation: &mut Reservation,
    ) -> Result<Message, Failure> {
        let (bytes, start, coding) = match self.protocol {
            Protocol::Http => {
                let coding = Coding::named(head.headers.get(CONTENT_ENCODING))?;
                (body::read(body, self.limit, |_| None, reservation).await?, 0, coding)
            }
            Protocol::Grpc => {
                let coding = Coding::named(head.headers.get("grpc-encoding"))?;
                let bytes = body::read(body, self.limit + GRPC_PREFIX, grpc_size, reservation).await?;
                match bytes.first().filter(|_| grpc_size(&bytes) == Some(bytes.len())) {
                    Some(0) => (bytes, GRPC_PREFIX, None),
                    Some(1) if coding.is_some() => (bytes, GRPC_PREFIX, coding),
                    _ => return Err(Failure::BadRequest("the body is not exactly one gRPC message".into())),
                }
            }
        };
        let Some(coding) = coding else { return Ok(Message { bytes, start }) };
        Ok(Message { bytes: coding.decompress(&bytes[start..], self.limit, reservation).await?, start: 0 })
    }
}

fn content_type(head: &Parts) -> &str {
    let value = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim()
}

fn grpc_size(start: &[u8]) -> Option<usize> {
    let &[_, ref length @ ..] = start.first_chunk::<GRPC_PREFIX>()?;
    Some((u32::from_be_bytes(*length) as usize).saturating_add(GRPC_PREFIX))
}
