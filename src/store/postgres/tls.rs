//! TLS to the database, with `sslmode` as libpq means it.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::net::tls::{certificates, provider};

pub(super) struct Tls {
    pub(super) first_mode: SslMode,
    /// What to try if a connection in the first mode is refused.
    pub(super) fallback_mode: Option<SslMode>,
    roots: Roots,
    checks_name: bool,
    /// Our certificate and its key.
    identity: Option<(PathBuf, PathBuf)>,
}

enum Roots {
    Unchecked,
    System,
    File(PathBuf),
}

#[derive(Debug)]
struct Verifier {
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Tls {
    pub(super) fn new(
        mode: Option<&str>,
        roots: Option<String>,
        certificate: Option<String>,
        key: Option<String>,
    ) -> anyhow::Result<Self> {
        let usual = std::env::home_dir().map(|home| home.join(".postgresql/root.crt"));
        let roots = match roots {
            Some(name) if name == "system" => Roots::System,
            Some(path) => Roots::File(path.into()),
            None => usual.filter(|path| path.exists()).map_or(Roots::Unchecked, Roots::File),
        };
        let mode = mode.unwrap_or(if matches!(roots, Roots::System) { "verify-full" } else { "prefer" });
        let (first_mode, fallback_mode) = match (mode, &roots) {
            ("verify-ca" | "verify-full", Roots::Unchecked) => {
                bail!("sslmode={mode} needs sslrootcert: the file of the server's CA, or `system`")
            }
            ("verify-full", _) => (SslMode::Require, None),
            (_, Roots::System) => bail!("sslrootcert=system needs sslmode=verify-full"),
            ("require" | "verify-ca", _) => (SslMode::Require, None),
            ("prefer", _) => (SslMode::Prefer, Some(SslMode::Disable)),
            ("allow", _) => (SslMode::Disable, Some(SslMode::Require)),
            ("disable", _) => (SslMode::Disable, None),
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        ensure!(certificate.is_some() == key.is_some(), "sslcert and sslkey are needed together");
        let tls = Self {
            first_mode,
            fallback_mode,
            roots: if mode == "disable" { Roots::Unchecked } else { roots },
            checks_name: mode == "verify-full",
            identity: certificate.map(Into::into).zip(key.map(Into::into)).filter(|_| mode != "disable"),
        };
        tls.connector().map(|_| tls)
    }

    /// The files are read for each connection, so that renewed ones need no restart.
    pub(super) fn connector(&self) -> anyhow::Result<MakeRustlsConnect> {
        let trusted = match &self.roots {
            Roots::Unchecked => None,
            Roots::System => Some(rustls_native_certs::load_native_certs().certs),
            Roots::File(path) => Some(certificates(path).context("sslrootcert")?),
        };
        let roots = trusted.map(|trusted| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(trusted.iter().cloned());
            (roots, trusted)
        });
        let provider = provider();
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                roots,
                checks_name: self.checks_name,
                algorithms,
            }));
        let mut config = match &self.identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .with_context(|| format!("sslkey: {} must hold a private key in PEM", key.display()))?;
                builder
                    .with_client_auth_cert(certificates(certificate).context("sslcert")?, key)
                    .context("sslcert and sslkey do not belong together")?
            }
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some((roots, trusted)) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            self.algorithms.all,
        ) {
            // `openssl req -x509` marks a self-signed certificate as a CA, and rustls refuses such a
            // certificate from a server. It is accepted here if it is itself one of the trusted roots. rustls
            // has checked its dates before it gives this error.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if trusted.contains(certificate) => {}
            result => result?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
