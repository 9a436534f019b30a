//! Sends one request to the next hop, and reads its answer by OTLP's rules.

use std::io::Write as _;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, bail};
use bytes::{Buf as _, BufMut as _, Bytes};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use hyper::http::uri::PathAndQuery;
use prost::Message as _;
use reqwest::Url;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tonic_types::StatusExt as _;

use crate::config::{Compression, Exporter};
use crate::net::client;
use crate::otlp::Signal;
use crate::otlp::proto::ExportResponse;

const MAX_REPLY: usize = 4 << 20;

pub(super) struct Transport {
    route: Route,
    headers: HeaderMap,
    compression: Compression,
    timeout: Duration,
}

enum Route {
    Http(reqwest::Client, Url),
    Grpc(Channel),
}

/// Why the next hop did not take a request. The texts are written here and never quote the next hop's reply,
/// which could hold anything.
pub(super) enum NotSent {
    /// The same request may succeed later.
    Retry(RetryLater),
    /// Smaller requests may succeed.
    TooLarge(String),
    /// A part of it may be at fault. Some receivers also say this of a request that is too large.
    Invalid(String),
    Refused(String),
}

/// A failure that may pass, so that the same copies are sent again.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub(super) struct RetryLater {
    cause: String,
    /// How long the next hop asked us to wait.
    pub(super) pause: Option<Duration>,
}

impl RetryLater {
    pub(super) fn because(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), pause: None }
    }
}

/// A gRPC codec that passes bytes through, for messages that are encoded already.
#[derive(Clone, Copy)]
pub(in crate::server) struct RawCodec;

impl Transport {
    pub(super) fn http(settings: &Exporter) -> anyhow::Result<Self> {
        let url = Url::parse(&settings.endpoint)
            .context("`endpoint` must be a URL such as http://localhost:4318")?;
        if Signal::ALL
            .iter()
            .any(|signal| url.path().trim_end_matches('/').ends_with(&format!("/v1/{}", signal.name())))
        {
            bail!(
                "`endpoint` is the base URL, to which /v1/traces and the other signals' paths are added; leave that part out"
            );
        }
        Self::new(Route::Http(client::http_client(&url, &settings.tls, settings.timeout)?, url), settings)
    }

    pub(super) fn grpc(settings: &Exporter) -> anyhow::Result<Self> {
        let url = match settings.endpoint.split_once("://") {
            Some(("http" | "https", _)) => settings.endpoint.clone(),
            Some(_) => bail!("`endpoint` must be host:port, or begin with http:// or https://"),
            None => {
                format!("{}://{}", if settings.tls.insecure { "http" } else { "https" }, settings.endpoint)
            }
        };
        let mut endpoint = Endpoint::from_shared(url)
            .context("`endpoint` must be host:port")?
            .connect_timeout(settings.timeout);
        if endpoint.uri().scheme_str() == Some("https") {
            let mut tls = match &settings.tls.ca_file {
                Some(path) => {
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(client::read(path)?))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            if let Some([certificate, key]) = client::identity(&settings.tls)? {
                tls = tls.identity(Identity::from_pem(certificate, key));
            }
            endpoint = endpoint.tls_config(tls)?;
        }
        // Without pings, a connection whose other end has vanished would be kept for ever.
        Self::new(Route::Grpc(endpoint.tcp_keepalive(Some(Duration::from_secs(30))).connect_lazy()), settings)
    }

    /// Returns how many items the next hop rejected in a partial success.
    pub(super) async fn send(&self, signal: Signal, request: Bytes) -> Result<u64, NotSent> {
        let reply = match &self.route {
            Route::Http(client, url) => self.post(client, url, signal, request).await?,
            Route::Grpc(channel) => {
                let call = tokio::time::timeout(self.timeout, self.call(channel, signal, request)).await;
                call.unwrap_or_else(|_| Err(Status::deadline_exceeded(""))).map_err(not_sent)?
            }
        };
        let partial = ExportResponse::decode(reply).ok().and_then(|reply| reply.partial_success);
        Ok(partial.map_or(0, |partial| partial.rejected.max(0).cast_unsigned()))
    }

    fn new(route: Route, settings: &Exporter) -> anyhow::Result<Self> {
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let mut value = HeaderValue::try_from(value.0.trim())
                .with_context(|| format!("the value of the header {name:?} is not valid"))?;
            value.set_sensitive(true);
            headers.insert(
                HeaderName::try_from(name).with_context(|| format!("{name:?} is not a header's name"))?,
                value,
            );
        }
        Ok(Self { route, headers, compression: settings.compression, timeout: settings.timeout })
    }

    async fn post(
        &self,
        client: &reqwest::Client,
        base: &Url,
        signal: Signal,
        request: Bytes,
    ) -> Result<Bytes, NotSent> {
        let retry_later = |error: anyhow::Error| NotSent::Retry(RetryLater::because(format!("{error:#}")));
        let mut url = base.clone();
        url.set_path(&format!("{}/v1/{}", base.path().trim_end_matches('/'), signal.name()));
        let post =
            client.post(url).headers(self.headers.clone()).header(CONTENT_TYPE, "application/x-protobuf");
        let post = match self.compression {
            Compression::None => post.body(request),
            Compression::Gzip => post
                .header(CONTENT_ENCODING, "gzip")
                .body(gzip(&request).map_err(|error| retry_later(error.into()))?),
            Compression::Zstd => post
                .header(CONTENT_ENCODING, "zstd")
                .body(zstd::bulk::compress(&request, 1).map_err(|error| retry_later(error.into()))?),
        };
        let response = post.send().await.map_err(|error| retry_later(error.without_url().into()))?;
        let answer = format!("HTTP {}", response.status());
        match response.status().as_u16() {
            200..300 => Ok(client::body(response, MAX_REPLY).await.unwrap_or_default().into()),
            429 | 502 | 503 | 504 => {
                let pause = response.headers().get(RETRY_AFTER).and_then(retry_after);
                Err(NotSent::Retry(RetryLater { cause: answer, pause }))
            }
            413 => Err(NotSent::TooLarge(answer)),
            400 => Err(NotSent::Invalid(answer)),
            _ => Err(NotSent::Refused(answer)),
        }
    }

    async fn call(&self, channel: &Channel, signal: Signal, message: Bytes) -> Result<Bytes, Status> {
        let client = tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(MAX_REPLY);
        let mut client = match self.compression {
            Compression::None => client,
            Compression::Gzip => {
                client.send_compressed(CompressionEncoding::Gzip).accept_compressed(CompressionEncoding::Gzip)
            }
            Compression::Zstd => {
                client.send_compressed(CompressionEncoding::Zstd).accept_compressed(CompressionEncoding::Zstd)
            }
        };
        client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let request = tonic::Request::from_parts(
            MetadataMap::from_headers(self.headers.clone()),
            Default::default(),
            message,
        );
        Ok(client.unary(request, PathAndQuery::from_static(signal.grpc_path()), RawCodec).await?.into_inner())
    }
}

fn not_sent(status: Status) -> NotSent {
    // A status with a source was made on our side, for a connection that failed.
    if let Some(source) = std::error::Error::source(&status) {
        let cause = std::iter::successors(Some(source), |error| error.source()).last().unwrap_or(source);
        return NotSent::Retry(RetryLater::because(cause));
    }
    let answer = format!("gRPC {:?}", status.code());
    let retry = status.get_details_retry_info();
    match status.code() {
        Code::ResourceExhausted if retry.is_none() => NotSent::TooLarge(answer),
        // This is how tonic refuses a large message, though the code asks for a retry.
        Code::OutOfRange if status.message().contains("too large") => NotSent::TooLarge(answer),
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss
        | Code::ResourceExhausted => {
            NotSent::Retry(RetryLater { cause: answer, pause: retry.and_then(|retry| retry.retry_delay) })
        }
        Code::InvalidArgument => NotSent::Invalid(answer),
        _ => NotSent::Refused(answer),
    }
}

fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let value = value.to_str().ok()?.trim();
    value
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok())
}

fn gzip(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes)?;
    encoder.finish()
}

impl Codec for RawCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for RawCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
