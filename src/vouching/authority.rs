//! The client's side of RFC 3161.

use std::collections::BTreeSet;

use anyhow::{Context as _, ensure};

use super::Line;
use crate::config::Authority;
use crate::evidence::TimestampRoots;
use crate::evidence::rfc3161::{self, Token};
use crate::server::client::timestamp_roots;
use crate::store::ledger::Position;
use crate::store::vouches::Vouch;
use crate::store::{Access, Store};
use crate::vault::Random;

/// Gets a timestamp for each of `checkpoints`, and stores it under `name`.
pub(super) fn submit(
    store: &Store,
    line: &Line,
    authority: &Authority,
    name: &str,
    checkpoints: BTreeSet<Position>,
) -> anyhow::Result<()> {
    let roots = roots(authority)?;
    for checkpoint in checkpoints {
        let text = store.with(Access::Read, |tx| tx.checkpoint(checkpoint))?.checkpoint.to_string();
        let nonce: [u8; 16] = Random::default().bytes()?;
        let request = rfc3161::request(text.as_bytes(), &nonce)?;
        let (status, response) = line.post("application/timestamp-query", request)?;
        ensure!(status.is_success(), "it answered {status}");
        Token::read(&response, text.as_bytes(), Some(&nonce))
            .and_then(|_| roots.as_ref().map(|roots| roots.check(&response, text.as_bytes())).transpose())
            .context("its timestamp is of no use")?;
        store.with(Access::Write, |tx| tx.save_vouch(name, checkpoint, &Vouch::Timestamp(response)))?;
    }
    Ok(())
}

pub(super) fn roots(authority: &Authority) -> anyhow::Result<Option<TimestampRoots>> {
    authority.root_file.as_deref().map(timestamp_roots).transpose()
}
