//! Who may send, and under which credential.

use anyhow::{Context as _, bail, ensure};
use hyper::HeaderMap;
use rustls::pki_types::ServerName;
use rustls::server::ParsedCertificate;

use super::reply::Failure;
use crate::config::{Auth, Config, Receiver};
use crate::net::listener::Peer;
use crate::net::tokens::Tokens;
use crate::policy::{CERTIFICATE_PREFIX, TOKEN_KIND};

pub(super) struct Authenticator {
    /// If this is empty, no token is needed.
    tokens: Vec<TokenCredential>,
    certificates: Vec<CertificateCredential>,
}

struct TokenCredential {
    name: String,
    tokens: Tokens,
}

/// A credential that a policy names, and that a client proves with a certificate for `subject`.
struct CertificateCredential {
    name: String,
    subject: ServerName<'static>,
}

impl Authenticator {
    pub(super) fn new(settings: &Receiver, is_loopback: bool, config: &Config) -> anyhow::Result<Self> {
        let checks_certificates = settings.tls.as_ref().is_some_and(|tls| tls.client_ca_file.is_some());
        let names = match &settings.auth {
            None if !is_loopback && !checks_certificates => bail!(
                "listening beyond loopback needs `auth: {{authenticator: bearertokenauth}}` or `tls.client_ca_file`; \
                 if anyone who can connect may send spans, say `auth: none` or --auth none"
            ),
            None | Some(Auth::None) => &[],
            Some(Auth::Authenticator(names)) if names.as_slice().is_empty() => {
                bail!("`auth.authenticator` names no credential")
            }
            Some(Auth::Authenticator(names)) => names.as_slice(),
        };
        let tokens = |name: &String| {
            ensure!(
                name.split('/').next() == Some(TOKEN_KIND),
                "{name:?} must be {0} or {0}/NAME",
                TOKEN_KIND
            );
            let settings =
                config.extensions.get(name).with_context(|| format!("{name:?} is not under `extensions`"))?;
            Ok(TokenCredential {
                name: name.clone(),
                tokens: Tokens::new(settings).with_context(|| name.clone())?,
            })
        };
        let certificate = |credential: &String| {
            let name = ServerName::try_from(credential.strip_prefix(CERTIFICATE_PREFIX)?.to_owned());
            Some(
                name.map(|subject| CertificateCredential { name: credential.clone(), subject })
                    .with_context(|| format!("{credential:?} does not end in a DNS name")),
            )
        };
        let credentials = config.policies.iter().flat_map(|policy| &policy.credentials);
        Ok(Self {
            tokens: names.iter().map(tokens).collect::<anyhow::Result<_>>()?,
            certificates: credentials.filter_map(certificate).collect::<anyhow::Result<_>>()?,
        })
    }

    /// The sender's credential, if it has one that a policy can name. If it has both a certificate
    /// that a policy names and a token, the certificate counts.
    pub(super) fn admit(&self, headers: &HeaderMap, peer: &Peer) -> Result<Option<&str>, Failure> {
        let token =
            self.tokens.iter().find(|known| known.tokens.admit(headers)).map(|known| known.name.as_str());
        if token.is_none() && !self.tokens.is_empty() {
            return Err(Failure::Unauthenticated);
        }
        let shown = peer
            .as_deref()
            .filter(|_| !self.certificates.is_empty())
            .and_then(|der| ParsedCertificate::try_from(der).ok());
        let bound = shown.and_then(|shown| {
            self.certificates
                .iter()
                .find(|known| rustls::client::verify_server_name(&shown, &known.subject).is_ok())
        });
        Ok(bound.map(|known| known.name.as_str()).or(token))
    }
}
