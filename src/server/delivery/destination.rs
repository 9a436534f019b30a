//! Where bundles are delivered: a folder, or an S3-compatible bucket.

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path as ObjectPath;
use object_store::{ClientOptions, ObjectStoreExt as _, RetryConfig};

use crate::config::{Bucket, Delivery};
use crate::files;
use crate::net::client::http_client;

pub(super) enum Destination {
    Folder(PathBuf),
    Bucket(AmazonS3, ObjectPath),
}

/// Gives the bucket a client that is set up like all our others.
#[derive(Debug)]
struct Connector(reqwest::Client);

impl Destination {
    pub(super) fn new(settings: &Delivery) -> anyhow::Result<Self> {
        match settings {
            Delivery::Folder(folder) => {
                ensure!(!folder.as_os_str().is_empty(), "`folder` is empty; name a folder");
                Ok(Self::Folder(folder.clone()))
            }
            Delivery::S3(settings) => {
                let prefix =
                    ObjectPath::parse(&settings.prefix).context("`prefix` must be a path such as a/b")?;
                Ok(Self::Bucket(bucket(settings)?, prefix))
            }
        }
    }

    /// The file is whole and durable when this succeeds, and never visible in part.
    pub(super) async fn put(&self, name: &str, json: String) -> anyhow::Result<()> {
        match self {
            Self::Folder(folder) => {
                let path = folder.join(name);
                tokio::task::spawn_blocking(move || files::publish(&path, json.as_bytes())).await??;
            }
            Self::Bucket(bucket, prefix) => {
                bucket.put(&prefix.clone().join(name), json.into()).await?;
            }
        }
        Ok(())
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

fn bucket(settings: &Bucket) -> anyhow::Result<AmazonS3> {
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    ensure!(
        !settings.bucket.is_empty() && settings.bucket.bytes().all(is_name),
        "`bucket` must be a bucket's name, without s3:// or a path; a path goes in `prefix`"
    );
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(&settings.bucket);
    for (key, value) in [
        (Key::Region, settings.region.as_ref()),
        (Key::S3Endpoint, settings.endpoint.as_ref()),
        (Key::AccessKeyId, settings.access_key_id.as_ref().map(|secret| &secret.0)),
        (Key::SecretAccessKey, settings.secret_access_key.as_ref().map(|secret| &secret.0)),
    ] {
        if let Some(value) = value {
            builder = builder.with_config(key, value.trim());
        }
    }

    // With none of these, the client asks the machine's metadata service, which is right only for Amazon's S3.
    let credentials = [
        Key::AccessKeyId,
        Key::WebIdentityTokenFile,
        Key::ContainerCredentialsRelativeUri,
        Key::ContainerCredentialsFullUri,
    ];
    ensure!(
        settings.endpoint.is_none() || credentials.iter().any(|key| builder.get_config_value(key).is_some()),
        "`endpoint` needs credentials; set `access_key_id` and `secret_access_key`"
    );
    let endpoint = [Key::S3Endpoint, Key::Endpoint].iter().find_map(|key| builder.get_config_value(key));
    let url = endpoint.as_deref().unwrap_or("https://s3.amazonaws.com").parse();
    let url = url.context("`endpoint` must be a URL such as https://s3.example.com")?;
    let client = http_client(&url, &settings.tls, settings.timeout).context("`endpoint`")?;
    // The S3 client does not retry. The deliverer does that in a later round, so that one upload cannot hold
    // up the others.
    let once = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    Ok(builder.with_http_connector(Connector(client)).with_retry(once).build()?)
}
