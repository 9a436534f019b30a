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
    /// Each credential's name and tokens. Without any, no token is needed.
    tokens: Vec<(String, Tokens)>,
    /// The certificate names that policies are bound to, each after its credential's name.
    certificates: Vec<(String, ServerName<'static>)>,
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
            Ok((name.clone(), Tokens::new(settings).with_context(|| name.clone())?))
        };
        let certificate = |credential: &String| {
            let name = ServerName::try_from(credential.strip_prefix(CERTIFICATE_PREFIX)?.to_owned());
            Some(
                name.map(|name| (credential.clone(), name))
                    .with_context(|| format!("{credential:?} does not end in a DNS name")),
            )
        };
        let credentials = config.policies.iter().flat_map(|policy| &policy.credentials);
        Ok(Self {
            tokens: names.iter().map(tokens).collect::<anyhow::Result<_>>()?,
            certificates: credentials.filter_map(certificate).collect::<anyhow::Result<_>>()?,
        })
    }

    /// The sender's credential, if it has one that a policy can name. A bound certificate outranks a token.
    pub(super) fn admit(&self, headers: &HeaderMap, peer: &Peer) -> Result<Option<&str>, Failure> {
        let token =
            self.tokens.iter().find(|(_, tokens)| tokens.admit(headers)).map(|(name, _)| name.as_str());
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
                .find(|(_, name)| rustls::client::verify_server_name(&shown, name).is_ok())
        });
        Ok(bound.map(|(credential, _)| credential.as_str()).or(token))
    }
}
