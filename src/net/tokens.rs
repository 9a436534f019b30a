//! Bearer tokens, kept only as hashes and compared in constant time.

use anyhow::{Context as _, ensure};
use hyper::HeaderMap;
use hyper::header::AUTHORIZATION;
use subtle::{Choice, ConstantTimeEq as _};

use crate::config::BearerTokens;
use crate::evidence::Hash;

pub(crate) struct Tokens(Vec<Hash>);

impl Tokens {
    /// Fails unless there is at least one token, and none is empty.
    pub(crate) fn new(settings: &BearerTokens) -> anyhow::Result<Self> {
        let file = settings
            .filename
            .as_ref()
            .map(|path| std::fs::read_to_string(path).with_context(|| path.display().to_string()));
        let file = file.transpose()?.unwrap_or_default();
        let in_file =
            file.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_whitespace().next());
        let given = settings.token.iter().chain(&settings.tokens).map(|token| token.0.trim());
        let tokens: Vec<_> = given.chain(in_file.filter(|token| !token.starts_with('#'))).collect();
        ensure!(
            !tokens.is_empty() && !tokens.contains(&""),
            "it needs a token that is not empty, in `token`, `tokens` or `filename`"
        );
        Ok(Self(tokens.into_iter().map(Hash::of).collect()))
    }

    /// Whether a token is in both.
    pub(crate) fn overlap(&self, other: &Self) -> bool {
        self.0.iter().any(|token| other.0.contains(token))
    }

    /// Whether the request has one of the tokens.
    pub(crate) fn admit(&self, headers: &HeaderMap) -> bool {
        let shown =
            headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked("Bearer ".len()));
        let Some((_, token)) = shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")) else {
            return false;
        };
        let shown = Hash::of(token.trim_ascii());
        self.0.iter().fold(Choice::from(0), |found, known| found | known.0.ct_eq(&shown.0)).into()
    }
}
