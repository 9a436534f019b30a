//! What the operator agreed with a client, and which agreement a run falls under.

use std::collections::HashSet;

use serde::Deserialize;

use crate::error::ConfigError;
use crate::evidence::ToolList;

pub(crate) const DEFAULT: &str = "default";

/// The most characters that a name or id may have and still stand in clear in a manifest.
pub(crate) const MAX_NAME: usize = 128;

/// What a bearer token's name begins with in a policy's `credentials`, as in the Collector's `extensions`.
pub(crate) const TOKEN_KIND: &str = "bearertokenauth";

/// What stands before the DNS name of a client certificate in a policy's `credentials`.
pub(crate) const CERTIFICATE_PREFIX: &str = "cert/";

/// One agreement.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Policy {
    /// The one named `default` applies where no other does.
    pub name: String,
    /// It applies to runs sent with one of these: `bearertokenauth/NAME` or `cert/DNS-NAME`.
    pub credentials: Vec<String>,
    /// Failing that, it applies to runs of these services.
    pub services: Vec<String>,
    /// The tools that may run.
    pub allowed_tools: Option<ToolList>,
    /// The tools that need a person's approval.
    pub approval_required: Option<ToolList>,
    /// The fields that manifests show only as commitments.
    pub hide: Vec<Hideable>,
}

/// A name or id that a policy can hide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Hideable {
    Tool,
    Server,
    Agent,
    CallId,
    Service,
}

impl Policy {
    /// The default policy, which allows these tools.
    pub fn allowing<'a>(tools: impl IntoIterator<Item = &'a str>) -> Self {
        Self { name: DEFAULT.into(), allowed_tools: Some(tools.into_iter().collect()), ..Self::default() }
    }

    /// The prefix of each entry that ends in `*`, such as `lookup_` for `lookup_*`.
    pub(crate) fn wildcards(&self) -> impl Iterator<Item = &str> {
        self.entries().filter_map(|entry| entry.strip_suffix('*'))
    }

    fn entries(&self) -> impl Iterator<Item = &str> {
        [&self.allowed_tools, &self.approval_required].into_iter().flatten().flat_map(ToolList::entries)
    }

    /// The policy for a run: by its credentials, else by its services, else the default one.
    ///
    /// Credentials come first, because a sender can choose its service name freely.
    pub(crate) fn select<'p>(
        policies: &'p [Self],
        credentials: &[&str],
        services: &[Option<&str>],
    ) -> Option<&'p Self> {
        let find = |list: fn(&Self) -> &[String], name: &str| {
            policies.iter().find(|policy| list(policy).iter().any(|entry| entry == name))
        };
        credentials
            .iter()
            .find_map(|credential| find(|policy| &policy.credentials, credential))
            .or_else(|| {
                services.iter().flatten().find_map(|service| find(|policy| &policy.services, service))
            })
            .or_else(|| policies.iter().find(|policy| policy.name == DEFAULT))
    }
}

/// Checks that every run has at most one policy. `tokens` are the names of the configured bearer tokens.
pub(crate) fn check(policies: &[Policy], tokens: &[&String]) -> Result<(), ConfigError> {
    let mut claimed = HashSet::new();
    for (index, policy) in policies.iter().enumerate() {
        let fail = |problem: String| Err(ConfigError::at(format!("policies[{index}]"), problem));
        if policy.name != DEFAULT && policy.services.is_empty() && policy.credentials.is_empty() {
            return fail(
                "it applies to nothing; give it `services` or `credentials`, or the name `default`".into(),
            );
        }
        if let Some(service) = policy.services.iter().find(|service| service.contains('*')) {
            return fail(format!(
                "the service {service:?} has a `*`; list each service, or use the policy `default`"
            ));
        }
        let name = Some(("name", &policy.name)).filter(|_| !policy.name.is_empty());
        let services = policy.services.iter().map(|service| ("service", service));
        let credentials = policy.credentials.iter().map(|credential| ("credential", credential));
        if let Some((what, name)) =
            services.chain(credentials).chain(name).find(|claim| !claimed.insert(*claim))
        {
            return fail(format!("the {what} {name:?} is in two places; a run can have only one policy"));
        }
        // A sealer that does not receive has no tokens to compare with.
        let is_known = |name: &&String| {
            name.starts_with(CERTIFICATE_PREFIX)
                || tokens.contains(name)
                || tokens.is_empty() && name.starts_with(TOKEN_KIND)
        };
        if let Some(name) = policy.credentials.iter().find(|name| !is_known(name)) {
            return fail(format!(
                "the credential {name:?} is neither under `extensions` nor of the form {CERTIFICATE_PREFIX}DNS-NAME"
            ));
        }
        if let Some(entry) = policy.entries().find(|entry| {
            entry.trim_end_matches('*').contains('*') || entry.ends_with('*') && entry.len() > MAX_NAME
        }) {
            return fail(format!("in {entry:?}, `*` can only end a prefix of under {MAX_NAME} bytes"));
        }
    }
    Ok(())
}
