//! Outgoing HTTP, set up in one way for every purpose.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use reqwest::{Certificate, Client, Identity, Response, Url};

use super::tls::certificates;
use crate::config::ClientTls;
use crate::evidence::TimestampRoots;

/// A client for `url`, which follows no redirect: that could take headers and bodies elsewhere.
pub(crate) fn http_client(url: &Url, tls: &ClientTls, timeout: Duration) -> anyhow::Result<Client> {
    let mut builder = Client::builder()
        .timeout(timeout)
        .redirect(reqwest::redirect::Policy::none())
        .user_agent(concat!("spanseal/", env!("CARGO_PKG_VERSION")));
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        builder = builder.no_proxy();
    }
    builder = match (url.scheme(), &tls.ca_file) {
        // Loading the system's roots takes memory, and an image may have none.
        ("http", _) => builder.tls_certs_only([]),
        ("https", None) => builder,
        ("https", Some(path)) => builder.tls_certs_only(
            certificates(path)?
                .iter()
                .map(|der| Certificate::from_der(der))
                .collect::<Result<Vec<_>, _>>()?,
        ),
        _ => bail!("the URL must begin with http:// or https://"),
    };
    if let Some([certificate, key]) = identity(tls)? {
        builder = builder.identity(
            Identity::from_pem(&[certificate, key].join(&b'\n'))
                .context("`cert_file` and `key_file` must be PEM")?,
        );
    }
    Ok(builder.build()?)
}

/// The PEM of our certificate and of its key.
pub(super) fn identity(tls: &ClientTls) -> anyhow::Result<Option<[Vec<u8>; 2]>> {
    match (&tls.cert_file, &tls.key_file) {
        (None, None) => Ok(None),
        (Some(certificate), Some(key)) => Ok(Some([read(certificate)?, read(key)?])),
        _ => bail!("`cert_file` and `key_file` are needed together"),
    }
}

pub(super) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| path.display().to_string())
}

pub(crate) fn timestamp_roots(path: &Path) -> anyhow::Result<TimestampRoots> {
    TimestampRoots::from_pem(&String::from_utf8_lossy(&read(path)?)).with_context(|| {
        format!("{} must hold a timestamp authority's root certificates in PEM", path.display())
    })
}

/// A reply's body, unless it is larger than `limit`.
pub(crate) async fn body(mut response: Response, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        ensure!(body.len() + chunk.len() <= limit, "the reply is larger than {limit} bytes");
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
