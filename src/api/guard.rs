//! Access control. Requests from web pages are refused on every route, and some routes also need the API's
//! token.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use axum::extract::{FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use hyper::header::{CACHE_CONTROL, HOST, HeaderValue, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};

use super::{Api, Problem};
use crate::config::{BearerTokens, Config};
use crate::net::tokens::Tokens;

pub(super) struct Guard {
    tokens: Option<Tokens>,
    hosts: Vec<String>,
}

/// Shows that a request had the API's token. Only [`Guard::operator`] makes one.
pub(super) struct Operator(());

impl Guard {
    pub(super) fn new(config: &Config) -> anyhow::Result<Self> {
        let api = &config.api;
        let settings =
            BearerTokens { token: api.token.clone(), tokens: Vec::new(), filename: api.token_file.clone() };
        let tokens = (api.token.is_some() || api.token_file.is_some()).then(|| Tokens::new(&settings));
        let tokens = tokens.transpose().context("configuration, api.token or api.token_file")?;
        for (name, senders) in &config.extensions {
            let is_shared = tokens
                .as_ref()
                .zip(Tokens::new(senders).ok())
                .is_some_and(|(ours, theirs)| ours.overlap(&theirs));
            ensure!(
                !is_shared,
                "configuration, api.token: {name} has it too, so senders could disclose; use another"
            );
        }

        let published =
            config.issuer.public_key_url.as_deref().and_then(|url| url.parse::<hyper::Uri>().ok());
        let mut hosts = vec!["localhost".to_owned()];
        hosts.extend(published.and_then(|url| host_name(url.host()?)));
        hosts.extend(api.endpoint.as_deref().and_then(host_name));
        for host in &api.allowed_hosts {
            let problem =
                || format!("configuration, api.allowed_hosts: {host:?} is not a name like trust.example.com");
            hosts.push(host_name(host).filter(|name| !name.contains('*')).with_context(problem)?);
        }
        Ok(Self { tokens, hosts })
    }

    pub(super) fn operator(&self, headers: &HeaderMap) -> Result<Operator, Problem> {
        match &self.tokens {
            Some(tokens) if tokens.admit(headers) => Ok(Operator(())),
            Some(_) => Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "this needs the API's token as `Authorization: Bearer`",
            )),
            None => {
                Err(Problem::new(StatusCode::FORBIDDEN, "this is closed until the operator sets `api.token`"))
            }
        }
    }

    fn check_caller(&self, request: &Request) -> Result<(), &'static str> {
        let headers = request.headers();
        // Browsers send `Sec-Fetch-Site: none` only for an address that the user typed. Any other value comes
        // from a page.
        if headers.contains_key(ORIGIN) || headers.get("sec-fetch-site").is_some_and(|site| site != "none") {
            return Err(
                "web pages cannot use this API; paste the address into the browser, or use another client",
            );
        }
        // With DNS rebinding, a page makes its own host name resolve to this address. Its requests then have
        // no `Origin`, but their `Host` gives that name away.
        let in_headers = headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default());
        let mut names = in_headers.chain(request.uri().host()).map(host_name);
        let is_ours = |name: String| name.parse::<IpAddr>().is_ok() || self.hosts.contains(&name);
        match names.all(|name| name.is_some_and(is_ours)) {
            true => Ok(()),
            false => Err(
                "this server does not go by that host name; its operator can add it to `api.allowed_hosts`",
            ),
        }
    }
}

impl FromRequestParts<Arc<Api>> for Operator {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        api.guard.operator(&head.headers)
    }
}

pub(super) async fn refuse_web_pages(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let mut response = match api.guard.check_caller(&request) {
        Ok(()) => next.run(request).await,
        Err(reason) => Problem::new(StatusCode::FORBIDDEN, reason).into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
    response
}

/// The host of `host[:port]`, normalised so that two spellings of one host compare equal.
fn host_name(authority: &str) -> Option<String> {
    let authority: Authority = authority.parse().ok()?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}
