//! The settings of listeners and of the next hop, under the Collector's key names.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::Secret;
use crate::yaml;

/// Where OTLP is received.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Receivers {
    /// The only kind of receiver.
    pub otlp: OtlpReceiver,
}

/// The OTLP receiver.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct OtlpReceiver {
    /// If this is given, only the protocols in it listen.
    pub protocols: Protocols,
}

/// The protocols that listen.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Protocols {
    /// By default on `localhost:4317`.
    #[serde(default, deserialize_with = "yaml::listed")]
    pub grpc: Option<Receiver>,
    /// By default on `localhost:4318`.
    #[serde(default, deserialize_with = "yaml::listed")]
    pub http: Option<Receiver>,
}

/// One protocol's listener.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Receiver {
    /// `host:port`.
    pub endpoint: Option<String>,
    /// Without it, connections are not encrypted.
    pub tls: Option<ServerTls>,
    /// Needed beyond loopback, unless clients must show a certificate.
    pub auth: Option<Auth>,
    /// The largest request, in MiB after decompression.
    #[serde(deserialize_with = "yaml::parsed_some")]
    pub max_recv_msg_size_mib: Option<u32>,
    /// The same in bytes.
    #[serde(deserialize_with = "yaml::parsed_some")]
    pub max_request_body_size: Option<u32>,
}

/// A listener's certificate. The files are read again when they change.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ServerTls {
    /// The chain, in PEM.
    pub cert_file: PathBuf,
    /// Its private key, in PEM.
    pub key_file: PathBuf,
    /// With it, clients must show a certificate from one of these authorities.
    pub client_ca_file: Option<PathBuf>,
}

/// Who may send.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    /// Anyone who can connect.
    None,
    /// Whoever has a token of one of these `extensions`.
    Authenticator(OneOrMore),
}

/// A name, or a list of names.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "a name or a list of names")]
#[allow(missing_docs)]
pub enum OneOrMore {
    One(String),
    More(Vec<String>),
}

/// A credential for senders, named `bearertokenauth` or `bearertokenauth/NAME`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct BearerTokens {
    /// One token.
    pub token: Option<Secret>,
    /// Several, as during a change of tokens.
    pub tokens: Vec<Secret>,
    /// A file with a token on each line.
    pub filename: Option<PathBuf>,
}

/// The next hop. At most one can be set.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Exporters {
    /// OTLP over HTTP.
    #[serde(alias = "otlphttp")]
    pub otlp_http: Option<Exporter>,
    /// OTLP over gRPC.
    #[serde(alias = "otlp")]
    pub otlp_grpc: Option<Exporter>,
}

/// How copies reach the next hop.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Exporter {
    /// For HTTP a base URL, for gRPC `host:port` or a URL.
    pub endpoint: String,
    /// Sent with every request.
    pub headers: BTreeMap<String, Secret>,
    /// Off by default, since it costs more than all other work together.
    pub compression: Compression,
    /// For one request.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// How the next hop is trusted.
    pub tls: ClientTls,
    /// Retrying never ends; these are its pauses.
    pub retry_on_failure: Retry,
    /// The durable queue.
    pub sending_queue: Queue,
}

/// How forwarded requests are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Compression {
    #[default]
    None,
    Gzip,
    Zstd,
}

/// How a server is trusted, and what we show to it.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct ClientTls {
    /// For a gRPC endpoint without a scheme: no TLS.
    #[serde(deserialize_with = "yaml::parsed")]
    pub insecure: bool,
    /// Authorities in PEM, in place of the system's.
    pub ca_file: Option<PathBuf>,
    /// Our certificate chain, in PEM.
    pub cert_file: Option<PathBuf>,
    /// Its private key, in PEM.
    pub key_file: Option<PathBuf>,
}

/// The pauses between tries.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retry {
    /// The pause before the first retry.
    #[serde(with = "humantime_serde")]
    pub initial_interval: Duration,
    /// The limit up to which the pauses grow.
    #[serde(with = "humantime_serde")]
    pub max_interval: Duration,
}

/// The queue of copies that wait for the next hop.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Queue {
    /// The most bytes that it holds.
    #[serde(deserialize_with = "yaml::parsed")]
    pub max_bytes: u64,
    /// When it is full: drop its oldest copies, instead of asking senders to retry.
    #[serde(deserialize_with = "yaml::parsed")]
    pub drop_oldest: bool,
}

/// The listener of the trust API, health checks and metrics.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Api {
    /// By default `localhost:4319`.
    pub endpoint: Option<String>,
    /// Without it, connections are not encrypted.
    pub tls: Option<ServerTls>,
    /// Opens the routes that read runs or sign. Without any token they are closed.
    pub token: Option<Secret>,
    /// A file with such a token on each line.
    pub token_file: Option<PathBuf>,
    /// The DNS names that the API is reached by, besides `localhost` and that of `issuer.public_key_url`.
    pub allowed_hosts: Vec<String>,
}

impl OneOrMore {
    /// The names.
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::More(names) => names,
        }
    }
}

impl Exporters {
    pub(crate) fn any(&self) -> Option<&Exporter> {
        self.otlp_http.as_ref().or(self.otlp_grpc.as_ref())
    }
}

impl Default for Protocols {
    fn default() -> Self {
        Self { grpc: Some(Receiver::default()), http: Some(Receiver::default()) }
    }
}

impl Default for Exporter {
    fn default() -> Self {
        Self {
            endpoint: String::new(),
            headers: BTreeMap::new(),
            compression: Compression::None,
            timeout: Duration::from_secs(30),
            tls: ClientTls::default(),
            retry_on_failure: Retry::default(),
            sending_queue: Queue::default(),
        }
    }
}

impl Default for Retry {
    fn default() -> Self {
        Self { initial_interval: Duration::from_secs(1), max_interval: Duration::from_secs(30) }
    }
}

impl Default for Queue {
    fn default() -> Self {
        Self { max_bytes: 4 << 30, drop_oldest: false }
    }
}
