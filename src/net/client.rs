//! Outgoing HTTP, set up in one way for every purpose.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Client, Identity, RequestBuilder, Response, StatusCode, Url};

use super::tls::{certificates, provider};
use crate::config::ClientTls;
use crate::evidence::TimestampRoots;

/// A client for code that runs outside any async runtime.
pub(crate) struct BlockingClient {
    client: Client,
    runtime: tokio::runtime::Runtime,
}

/// What a server answered.
pub(crate) struct Answer {
    pub(crate) status: StatusCode,
    pub(crate) body: Vec<u8>,
}

impl BlockingClient {
    /// A client for the server of `url`.
    pub(crate) fn new(url: &Url, tls: &ClientTls, timeout: Duration) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { client: http_client(url, tls, timeout)?, runtime })
    }

    /// Fails if the answer has more than `limit` bytes.
    pub(crate) fn get(&self, url: Url, limit: usize) -> anyhow::Result<Answer> {
        self.send(self.client.get(url), limit)
    }

    /// Fails if the answer has more than `limit` bytes.
    pub(crate) fn post(
        &self,
        url: Url,
        content_type: &'static str,
        body: Vec<u8>,
        limit: usize,
    ) -> anyhow::Result<Answer> {
        self.send(self.client.post(url).header(CONTENT_TYPE, content_type).body(body), limit)
    }

    fn send(&self, request: RequestBuilder, limit: usize) -> anyhow::Result<Answer> {
        self.runtime.block_on(async {
            // A URL can hold a credential, so no error may quote it.
            let response = request.send().await.map_err(reqwest::Error::without_url)?;
            Ok(Answer { status: response.status(), body: body(response, limit).await? })
        })
    }
}

/// A client for `url`, which follows no redirect: that could take headers and bodies elsewhere.
pub(crate) fn http_client(url: &Url, tls: &ClientTls, timeout: Duration) -> anyhow::Result<Client> {
    // A program that uses this crate as a library may have installed a provider of its own, or none.
    let _ = provider().install_default();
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
pub(crate) fn identity(tls: &ClientTls) -> anyhow::Result<Option<[Vec<u8>; 2]>> {
    match (&tls.cert_file, &tls.key_file) {
        (None, None) => Ok(None),
        (Some(certificate), Some(key)) => Ok(Some([read(certificate)?, read(key)?])),
        _ => bail!("`cert_file` and `key_file` are needed together"),
    }
}

pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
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
