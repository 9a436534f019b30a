//! Who is asked to vouch for the ledger.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::{ClientTls, ConfigError, Secret};
use crate::evidence::{KeyRole, NoteKey};

/// Who is asked to vouch for the ledger. By default, no one.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Ledger {
    /// They cosign checkpoints that extend the ones before.
    pub witnesses: Vec<Witness>,
    /// They sign the time by which a checkpoint existed.
    pub timestamp_authorities: Vec<Authority>,
    /// The pause between submissions.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// The time limit of one request.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    /// How long an export waits for a vouched checkpoint.
    #[serde(with = "humantime_serde")]
    pub wait: Duration,
}

/// A C2SP witness.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Witness {
    /// Its URL, without `/add-checkpoint`.
    pub endpoint: Secret,
    /// Its verifier key.
    #[serde(deserialize_with = "witness_key")]
    pub key: NoteKey,
    /// The TLS settings for connecting to it.
    #[serde(default)]
    pub tls: ClientTls,
}

/// An RFC 3161 timestamp authority.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Authority {
    /// Its URL.
    pub endpoint: Secret,
    /// With it, only timestamps from under these roots are kept.
    pub root_file: Option<PathBuf>,
    /// The TLS settings for connecting to it.
    #[serde(default)]
    pub tls: ClientTls,
}

impl Ledger {
    /// Whether anyone is asked.
    pub(crate) fn is_vouched_for(&self) -> bool {
        !self.witnesses.is_empty() || !self.timestamp_authorities.is_empty()
    }

    pub(super) fn check(&self) -> Result<(), ConfigError> {
        const DAY: Duration = Duration::from_secs(86_400);
        let problem = if self.interval.is_zero() || self.timeout.is_zero() {
            "`interval` and `timeout` must be above zero"
        } else if self.interval.max(self.timeout).max(self.wait) > DAY {
            "`interval`, `timeout` and `wait` can be a day at most"
        } else if self.witnesses.len() > 32 || self.timestamp_authorities.len() > 8 {
            "there can be 32 witnesses and 8 timestamp authorities at most"
        } else {
            return Ok(());
        };
        Err(ConfigError::at("ledger", problem))
    }
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            witnesses: Vec::new(),
            timestamp_authorities: Vec::new(),
            interval: Duration::from_secs(5),
            timeout: Duration::from_secs(5),
            wait: Duration::from_secs(10),
        }
    }
}

fn witness_key<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NoteKey, D::Error> {
    NoteKey::parse(String::deserialize(deserializer)?.trim(), KeyRole::Witness).ok_or_else(|| {
        de::Error::custom(
            "expected a witness's Ed25519 verifier key, NAME+ID+KEY, as `spanseal witness` prints it",
        )
    })
}
