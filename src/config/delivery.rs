//! Where sealed bundles go.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::{ClientTls, Secret};

/// Where the server puts the bundle of each revision that is sealed.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Delivery {
    /// A folder, which is made if need be.
    Folder(PathBuf),
    /// An S3-compatible bucket.
    S3(Box<Bucket>),
}

/// An S3-compatible bucket. What is left out comes from the usual `AWS_*` variables.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Bucket {
    /// Its name.
    pub bucket: String,
    /// A path in it, such as `evidence/production`.
    pub prefix: String,
    /// By default `us-east-1`.
    pub region: Option<String>,
    /// The URL of a service other than Amazon's.
    pub endpoint: Option<String>,
    /// With `secret_access_key`, in place of the workload's identity.
    pub access_key_id: Option<Secret>,
    /// The secret that belongs to `access_key_id`.
    pub secret_access_key: Option<Secret>,
    /// How the service is trusted.
    pub tls: ClientTls,
    /// For one upload.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Bucket {
    fn default() -> Self {
        Self {
            bucket: String::new(),
            prefix: String::new(),
            region: None,
            endpoint: None,
            access_key_id: None,
            secret_access_key: None,
            tls: ClientTls::default(),
            timeout: Duration::from_secs(60),
        }
    }
}
