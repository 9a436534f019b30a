//! The client's side of RFC 3161.

use std::collections::BTreeSet;

use anyhow::{Context as _, ensure};

use super::Endpoint;
use crate::config::Authority;
use crate::evidence::TimestampRoots;
use crate::evidence::rfc3161::{self, Token};
use crate::net::client::{Answer, timestamp_roots};
use crate::random::Random;
use crate::store::ledger::{self, Position};
use crate::store::vouches::{self, Vouch};
use crate::store::{Access, Database};

/// Gets a timestamp for each of `checkpoints`, and stores it under `name`.
pub(super) fn submit(
    database: &Database,
    endpoint: &Endpoint,
    authority: &Authority,
    name: &str,
    checkpoints: BTreeSet<Position>,
) -> anyhow::Result<()> {
    let roots = roots(authority)?;
    for checkpoint in checkpoints {
        let text =
            database.with(Access::Read, |tx| ledger::checkpoint(tx, checkpoint))?.checkpoint.to_string();
        let nonce: [u8; 16] = Random::default().bytes()?;
        let request = rfc3161::request(text.as_bytes(), &nonce)?;
        let Answer { status, body: response } = endpoint.post("application/timestamp-query", request)?;
        ensure!(status.is_success(), "it answered {status}");
        Token::read(&response, text.as_bytes(), Some(&nonce))
            .and_then(|_| roots.as_ref().map(|roots| roots.check(&response, text.as_bytes())).transpose())
            .context("its timestamp is of no use")?;
        database
            .with(Access::Write, |tx| vouches::save(tx, name, checkpoint, &Vouch::Timestamp(response)))?;
    }
    Ok(())
}

pub(super) fn roots(authority: &Authority) -> anyhow::Result<Option<TimestampRoots>> {
    authority.root_file.as_deref().map(timestamp_roots).transpose()
}
