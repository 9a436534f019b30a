//! A listener's certificate, read again when its files change.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Context as _;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use crate::config::ServerTls;

pub(super) struct Acceptor {
    files: ServerTls,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    acceptor: TlsAcceptor,
    /// How the files were when they were last read.
    stamps: Stamps,
}

/// For each file, when it was last changed and its size.
type Stamps = Vec<Option<(SystemTime, u64)>>;

impl Acceptor {
    pub(super) fn new(files: &ServerTls) -> anyhow::Result<Self> {
        Ok(Self {
            loaded: Mutex::new(Loaded { stamps: stamps(files), acceptor: load(files)? }),
            files: files.clone(),
        })
    }

    /// While the files do not fit each other, as in the middle of a renewal, the old certificate serves.
    pub(super) fn current(&self) -> TlsAcceptor {
        let stamps = stamps(&self.files);
        let mut loaded = self.loaded.lock();
        if loaded.stamps != stamps {
            loaded.stamps = stamps;
            match load(&self.files) {
                Ok(acceptor) => loaded.acceptor = acceptor,
                Err(error) => tracing::warn!("the old certificate stays in use: {error:#}"),
            }
        }
        loaded.acceptor.clone()
    }
}

/// The cryptography of every TLS connection. It prefers a post-quantum key exchange.
pub(crate) fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

fn stamps(files: &ServerTls) -> Stamps {
    let stamp = |path: &Path| path.metadata().and_then(|file| Ok((file.modified()?, file.len()))).ok();
    [&files.cert_file, &files.key_file]
        .into_iter()
        .chain(&files.client_ca_file)
        .map(|path| stamp(path))
        .collect()
}

fn load(files: &ServerTls) -> anyhow::Result<TlsAcceptor> {
    let builder =
        ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
    let builder = match &files.client_ca_file {
        None => builder.with_no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            certificates(path)?
                .into_iter()
                .try_for_each(|root| roots.add(root))
                .with_context(|| path.display().to_string())?;
            builder.with_client_cert_verifier(
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into()).build()?,
            )
        }
    };
    let key = PrivateKeyDer::from_pem_file(&files.key_file)
        .with_context(|| format!("{} must hold a private key in PEM", files.key_file.display()))?;
    let mut config = builder.with_single_cert(certificates(&files.cert_file)?, key).with_context(|| {
        format!("{} and {} do not belong together", files.cert_file.display(), files.key_file.display())
    })?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

pub(crate) fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let problem = || format!("{} must hold certificates in PEM", path.display());
    let all: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).with_context(problem)?;
    anyhow::ensure!(!all.is_empty(), problem());
    Ok(all)
}
