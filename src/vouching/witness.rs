//! The log's side of C2SP `tlog-witness`.

use std::collections::BTreeSet;

use anyhow::{Context as _, bail, ensure};
use hyper::StatusCode;

use super::Endpoint;
use crate::config::Witness;
use crate::evidence::checkpoint::decimal;
use crate::evidence::witness::Submission;
use crate::evidence::{NoteSignature, merkle};
use crate::net::client::Answer;
use crate::store::ledger::{self, Position};
use crate::store::vouches::{self, Vouch};
use crate::store::{Access, Database};

/// How often one checkpoint is submitted. A further try is needed when another replica has moved the witness
/// on meanwhile.
const TRIES: usize = 4;

enum Reply {
    Cosigned(Vec<NoteSignature>),
    /// The witness expected another old size: this one, which it cosigned last.
    LastCosigned(u64),
    Fork,
    /// It lacks the log, or the key that signed.
    Unknown(StatusCode),
}

/// Submits `checkpoints` of one log in their order. `latest` is the last that the witness is known to have.
pub(super) fn submit(
    database: &Database,
    endpoint: &Endpoint,
    witness: &Witness,
    latest: Option<Position>,
    checkpoints: BTreeSet<Position>,
) -> anyhow::Result<()> {
    let Some(&newest) = checkpoints.last() else { return Ok(()) };
    let log = newest.log();
    let halt = |finding: &str| {
        let reason =
            format!("the witness {} {finding}, so this store was restored or rewritten", witness.key.name);
        database.with(Access::Write, |tx| ledger::halt(tx, log, &reason))?;
        bail!(crate::error::Error::Halted(reason))
    };
    let mut old = latest.filter(|latest| latest.log() == log).map_or(0, Position::index);
    'checkpoints: for checkpoint in checkpoints {
        for _ in 0..TRIES {
            if old > checkpoint.index() {
                continue 'checkpoints;
            }
            match ask(database, endpoint, witness, old, checkpoint)? {
                Reply::Cosigned(lines) => {
                    let (name, vouch) = (witness.key.to_string(), Vouch::Cosignatures(lines));
                    database.with(Access::Write, |tx| vouches::save(tx, &name, checkpoint, &vouch))?;
                    old = checkpoint.index();
                    continue 'checkpoints;
                }
                Reply::LastCosigned(size) if size != old => {
                    // Read after the answer, since another replica may have extended the log meanwhile.
                    let ours = database.with(Access::Read, |tx| ledger::log_size(tx, log))?;
                    if size > ours {
                        return halt(&format!("has seen {size} entries of this log, which has only {ours}"));
                    }
                    old = size;
                }
                // Version 1.0 of the protocol reports another root by naming the size that we sent.
                Reply::LastCosigned(_) | Reply::Fork => return halt("has seen other entries in this log"),
                // An older checkpoint may be signed by a retired key that the witness no longer accepts. Go
                // on to the next.
                Reply::Unknown(_) if checkpoint != newest => continue 'checkpoints,
                Reply::Unknown(status) => {
                    bail!("it answered {status}; give it the keys that `spanseal ledger key` prints")
                }
            }
        }
        bail!("it keeps naming other sizes");
    }
    Ok(())
}

fn ask(
    database: &Database,
    endpoint: &Endpoint,
    witness: &Witness,
    old: u64,
    checkpoint: Position,
) -> anyhow::Result<Reply> {
    let mut submission = database.with(Access::Read, |tx| {
        let proof =
            ledger::subtree_roots(tx, checkpoint.log(), merkle::consistency_ranges(old, checkpoint.index()))?;
        Ok(Submission { old, proof, note: ledger::checkpoint(tx, checkpoint)? })
    })?;
    let Answer { status, body } =
        endpoint.post("text/plain; charset=utf-8", submission.to_string().into())?;
    let body = String::from_utf8_lossy(&body);
    Ok(match status {
        StatusCode::OK => {
            let mut lines = NoteSignature::parse_lines(&body).context("its answer is not a cosignature")?;
            lines.retain(|line| line.is_of(&witness.key));
            lines.truncate(1);
            submission.note.signatures.clone_from(&lines);
            ensure!(
                submission.note.cosigned_at(&witness.key)?.is_some(),
                "it did not cosign with the configured `key`"
            );
            Reply::Cosigned(lines)
        }
        StatusCode::CONFLICT => {
            Reply::LastCosigned(decimal(body.trim_end()).context("it answered 409 without a size")?)
        }
        // This status means a failed consistency proof. From an old size of 0 there is no proof, so it cannot
        // show a fork.
        StatusCode::UNPROCESSABLE_ENTITY if old > 0 => Reply::Fork,
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Reply::Unknown(status),
        _ => bail!("it answered {status}"),
    })
}
