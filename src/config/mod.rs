//! The settings. `docs/configuration.md` describes each.

mod delivery;
mod ledger;
mod network;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

pub use self::delivery::{Bucket, Delivery};
pub use self::ledger::{Authority, Ledger, Witness};
pub use self::network::*;
pub use crate::capture::Dialect;
pub use crate::capture::scrub::{OtherTelemetry, ScrubConfig};
pub use crate::error::ConfigError;
use crate::error::Error;
use crate::evidence::{Instructions, NoteKey};
use crate::policy;
pub use crate::policy::{Hideable, Policy};
use crate::yaml;

/// The top-level keys, for `SPANSEAL_*` variables.
const SECTIONS: &[&str] = &[
    "data",
    "store",
    "keys",
    "role",
    "issuer",
    "seal",
    "ledger",
    "policies",
    "scrub",
    "dialects",
    "limits",
    "delivery",
    "retention",
    "receivers",
    "extensions",
    "exporters",
    "api",
    "drain",
    "log",
];

/// Every setting. The default is a store in `spanseal-data` with no policy.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The folder of the embedded store.
    pub data: PathBuf,
    /// A PostgreSQL URL, in place of the embedded store.
    pub store: Option<Secret>,
    /// The folder of the private keys, if not `keys` in the data folder.
    pub keys: Option<PathBuf>,
    /// What this process does.
    pub role: Role,
    /// What receipts and manifests say about their issuer.
    pub issuer: Issuer,
    /// When a run is sealed.
    pub seal: Timers,
    /// Who is asked to vouch for the ledger.
    pub ledger: Ledger,
    /// What was agreed with clients.
    pub policies: Vec<Policy>,
    /// What may leave in forwarded copies.
    pub scrub: ScrubConfig,
    /// The operator's own dialects, which are tried before the built-in ones.
    pub dialects: Vec<Dialect>,
    /// What is refused for its size.
    pub limits: Limits,
    /// Where sealed bundles go.
    pub delivery: Option<Delivery>,
    /// When originals and evidence are deleted.
    pub retention: Retention,
    /// Where OTLP is received.
    pub receivers: Receivers,
    /// Bearer tokens for the receivers, by name.
    pub extensions: BTreeMap<String, BearerTokens>,
    /// Where scrubbed copies go.
    pub exporters: Exporters,
    /// The trust API, health checks and metrics.
    pub api: Api,
    /// How long the server keeps receiving after SIGTERM.
    #[serde(with = "humantime_serde")]
    pub drain: Duration,
    /// The server's own log.
    pub log: Log,
}

/// A value that is never printed.
#[derive(Clone, Deserialize)]
pub struct Secret(pub String);

/// What a process does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Receives, forwards and seals.
    #[default]
    All,
    /// Receives and forwards, with no signing key and no way to read the vault.
    Receiver,
}

/// What receipts and manifests say about their issuer.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Issuer {
    /// The name in receipts.
    pub name: String,
    /// The ledger's name. It is fixed when the store is made.
    pub origin: Option<String>,
    /// Where clients find the format.
    pub spec_url: Option<String>,
    /// Where clients find the public key.
    pub public_key_url: Option<String>,
    /// How long a receipt is valid.
    #[serde(with = "humantime_serde")]
    pub validity: Duration,
}

/// How long a run must be quiet before it is sealed.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Timers {
    /// The wait once the root span, which has no parent, has arrived.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
    /// The wait once every call descends from a span whose parent is in another process.
    #[serde(with = "humantime_serde")]
    pub remote_grace: Duration,
    /// The wait for a run that has neither kind of root.
    #[serde(with = "humantime_serde")]
    pub idle_timeout: Duration,
    /// A run that never goes quiet is sealed after this long.
    #[serde(with = "humantime_serde")]
    pub max_open: Duration,
}

/// What is refused for its size.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Spans and log records kept for one run.
    #[serde(deserialize_with = "yaml::parsed")]
    pub spans_per_run: u32,
    /// Open connections on each port.
    #[serde(deserialize_with = "yaml::parsed")]
    pub connections: usize,
    /// Request bytes held at once, besides one request of any allowed size.
    #[serde(deserialize_with = "yaml::parsed")]
    pub in_flight_mib: usize,
}

/// How long after a run's last span its data is deleted. By default, never.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Retention {
    /// Originals and salts.
    #[serde(with = "humantime_serde")]
    pub originals: Option<Duration>,
    /// Manifests and receipts as well. Ledger entries stay.
    #[serde(with = "humantime_serde")]
    pub evidence: Option<Duration>,
}

/// The server's own log, on standard error.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Log {
    /// How lines are written.
    pub encoding: LogEncoding,
}

/// How log lines are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogEncoding {
    /// For people.
    #[default]
    Console,
    /// One JSON object a line.
    Json,
}

impl Config {
    /// The defaults, with the embedded store and the keys in `data`.
    pub fn in_folder(data: impl Into<PathBuf>) -> Self {
        Self { data: data.into(), ..Self::default() }
    }

    /// Reads the YAML `file`, if any, and this process's `SPANSEAL_*` variables.
    pub fn load(file: Option<&Path>) -> Result<Self, Error> {
        let text = file.map(|path| std::fs::read_to_string(path).map_err(Error::file(path))).transpose()?;
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Ok(Self::from_yaml(&text.unwrap_or_default(), &variables.collect::<Vec<_>>())?)
    }

    /// Reads YAML, with these environment variables.
    pub fn from_yaml(text: &str, environment: &[(String, String)]) -> Result<Self, ConfigError> {
        let config: Self = yaml::with_environment(text, environment, SECTIONS)?;
        config.check()?;
        Ok(config)
    }

    pub(crate) fn keys_folder(&self) -> PathBuf {
        self.keys.clone().unwrap_or_else(|| self.data.join("keys"))
    }

    pub(crate) fn check(&self) -> Result<(), ConfigError> {
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        self.ledger.check()?;
        let Timers { grace, remote_grace, idle_timeout, max_open } = self.seal;
        let Limits { spans_per_run, connections, in_flight_mib } = self.limits;
        let (place, problem) =
            if self.issuer.origin.as_deref().is_some_and(|origin| !NoteKey::is_name(origin)) {
                ("issuer.origin", "use a name without spaces or `+`, such as example.com/spanseal")
            } else if self.issuer.validity.is_zero() || self.issuer.validity > 1000 * YEAR {
                ("issuer.validity", "it must be above zero and at most 1000 years")
            } else if [grace, remote_grace, idle_timeout, max_open].into_iter().any(|wait| wait > YEAR) {
                ("seal", "a wait can be a year at most")
            } else if !(1..=10_000_000).contains(&spans_per_run) {
                ("limits.spans_per_run", "it must be from 1 to 10000000")
            } else if !(1..=1 << 20).contains(&connections) || !(1..=1 << 20).contains(&in_flight_mib) {
                ("limits", "`connections` and `in_flight_mib` must be from 1 to 1048576")
            } else {
                return policy::check(&self.policies, &self.extensions.keys().collect::<Vec<_>>());
            };
        Err(ConfigError::at(place, problem))
    }
}

impl Timers {
    /// No run is sealed sooner than this after a span.
    pub(crate) fn shortest(&self) -> Duration {
        self.grace.min(self.remote_grace).min(self.idle_timeout)
    }

    /// How often a sealer looks for due runs.
    pub(crate) fn look_interval(&self) -> Duration {
        (self.shortest() / 4).clamp(Duration::from_millis(10), Duration::from_millis(250))
    }
}

impl Issuer {
    pub(crate) fn instructions(&self) -> Instructions {
        Instructions {
            algorithm: "ed25519".into(),
            cli: "spanseal verify <this-file> --key <issuer>.pem".into(),
            public_key: self.public_key_url.as_deref().unwrap_or("spanseal key public").into(),
            spec: self.spec_url.as_deref().unwrap_or("spanseal spec").into(),
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[secret]")
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data: "spanseal-data".into(),
            store: None,
            keys: None,
            role: Role::default(),
            issuer: Issuer::default(),
            seal: Timers::default(),
            ledger: Ledger::default(),
            policies: Vec::new(),
            scrub: ScrubConfig::default(),
            dialects: Vec::new(),
            limits: Limits::default(),
            delivery: None,
            retention: Retention::default(),
            receivers: Receivers::default(),
            extensions: BTreeMap::new(),
            exporters: Exporters::default(),
            api: Api::default(),
            drain: Duration::from_secs(5),
            log: Log::default(),
        }
    }
}

impl Default for Issuer {
    fn default() -> Self {
        let ten_years = Duration::from_secs(3653 * 86_400);
        Self {
            name: "spanseal".into(),
            origin: None,
            spec_url: None,
            public_key_url: None,
            validity: ten_years,
        }
    }
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(10),
            remote_grace: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(15 * 60),
            max_open: Duration::from_secs(60 * 60),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { spans_per_run: 1_000_000, connections: 1024, in_flight_mib: 16 }
    }
}
