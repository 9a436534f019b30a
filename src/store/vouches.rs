//! Cosignatures and timestamps, and which checkpoint an entry is proven against.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::backend::row;
use super::ledger::{self, Head, Position};
use super::{Millis, Tx, identity};
use crate::error::{Error, Result};
use crate::evidence::{NoteSignature, PublicKey, SignedCheckpoint};

/// The most steps in the search for a checkpoint that every voucher has vouched for. Without a limit,
/// vouchers that were down at different times could make it long.
const SEARCH_STEPS: usize = 8;

/// A witness or a timestamp authority, as the store knows it.
#[derive(Clone, Debug)]
pub(crate) struct Voucher {
    /// A witness's verifier key, or an authority's URL.
    pub(crate) name: String,
    /// The last checkpoint that it vouched for.
    pub(crate) latest: Option<Position>,
    /// Whether the server that started last submits to it.
    pub(crate) is_enrolled: bool,
}

/// What a voucher gave for a checkpoint.
pub(crate) enum Vouch {
    Cosignatures(Vec<NoteSignature>),
    /// An RFC 3161 response.
    Timestamp(Vec<u8>),
}

/// A checkpoint with all that was given for it.
pub(crate) struct Vouched {
    pub(crate) note: SignedCheckpoint,
    /// In base64.
    pub(crate) timestamps: Vec<String>,
    pub(crate) vouchers: Vec<String>,
}

pub(crate) fn vouchers(tx: &mut Tx) -> Result<Vec<Voucher>> {
    tx.all("SELECT name, latest, enrolled FROM vouchers ORDER BY name", &[[]], |row| {
        let latest = row.get::<Option<i64>>(1)?.map(Position);
        Ok(Voucher { name: row.get(0)?, latest, is_enrolled: row.get(2)? })
    })
}

/// Notes whom the server submits to, so that an export without its configuration knows whom to wait for.
pub(crate) fn enrol(tx: &mut Tx, names: &[String]) -> Result<()> {
    // The head's lock makes replicas that start together do this one after another.
    ledger::lock_head(tx)?;
    tx.execute("UPDATE vouchers SET enrolled = 0", &[[]])?;
    tx.execute(
        "INSERT INTO vouchers (name, enrolled) VALUES ($1, 1) ON CONFLICT (name) DO UPDATE SET enrolled = 1",
        &names.iter().map(|name| row![name.as_str()]).collect::<Vec<_>>(),
    )
}

/// The first vouch for a checkpoint stays, since it proves the earliest time.
pub(crate) fn save(tx: &mut Tx, voucher: &str, checkpoint: Position, vouch: &Vouch) -> Result<()> {
    let (lines, response) = match vouch {
        Vouch::Cosignatures(lines) => (Some(lines.iter().map(ToString::to_string).collect::<String>()), None),
        Vouch::Timestamp(response) => (None, Some(&response[..])),
    };
    tx.execute(
        "INSERT INTO vouchers (name, latest, enrolled) VALUES ($1, $2, 0) ON CONFLICT (name) \
         DO UPDATE SET latest = excluded.latest WHERE vouchers.latest IS NULL OR vouchers.latest < excluded.latest",
        &[row![voucher, checkpoint.0]],
    )?;
    tx.execute(
        "INSERT INTO vouches (position, voucher, cosignatures, response) VALUES ($1, $2, $3, $4) \
         ON CONFLICT DO NOTHING",
        &[row![checkpoint.0, voucher, lines.as_deref(), response]],
    )
}

/// The last checkpoint of each key in `log`, of those above `after`, the oldest first.
///
/// A retired key's is among them because its receipts cannot be proven against a later one.
pub(crate) fn last_checkpoints(tx: &mut Tx, log: u32, after: Option<Position>) -> Result<Vec<Position>> {
    let mut positions = Vec::new();
    for key in identity::public_keys(tx)?.into_iter().rev() {
        positions.extend(last_signed_by(tx, key, log)?.filter(|position| Some(*position) > after));
    }
    Ok(positions)
}

/// When the oldest entry of the current log that is not in the checkpoint `latest` was signed.
pub(crate) fn unvouched_since(tx: &mut Tx, head: &Head, latest: Option<Position>) -> Result<Option<Millis>> {
    let after = Position::new(head.log, 0).0.max(latest.map_or(0, |latest| latest.0));
    let sql = "SELECT signed FROM checkpoints WHERE position > $1 ORDER BY position LIMIT 1";
    tx.first(sql, row![after], |row| row.get(0))
}

/// The checkpoint to prove `entry` against, which `key` signed: the earliest with the most vouchers, or
/// without any, the key's last.
pub(crate) fn checkpoint_for(tx: &mut Tx, entry: Position, key: PublicKey) -> Result<Vouched> {
    let last = last_signed_by(tx, key, entry.log())?.ok_or_else(missing)?;
    let vouchers = vouchers(tx)?;

    // Find each voucher's first checkpoint after the entry. While they differ, look again from the latest of them.
    let mut counts = BTreeMap::new();
    let mut from = entry.0 + 1;
    for _ in 0..SEARCH_STEPS {
        let sql = "SELECT position FROM vouches WHERE voucher = $1 AND position BETWEEN $2 AND $3 \
                   ORDER BY position LIMIT 1";
        let rows: Vec<_> = vouchers.iter().map(|voucher| row![voucher.name.as_str(), from, last.0]).collect();
        let firsts: Vec<i64> = tx.all(sql, &rows, |row| row.get(0))?;
        for &position in &firsts {
            counts.insert(position, firsts.iter().filter(|&&first| first == position).count());
        }
        match firsts.iter().max() {
            Some(&latest) if counts[&latest] < firsts.len() => from = latest,
            _ => break,
        }
    }
    match counts.into_iter().min_by_key(|&(_, count)| Reverse(count)) {
        Some((position, _)) => vouched(tx, Position(position)),
        None => {
            Ok(Vouched { note: ledger::checkpoint(tx, last)?, timestamps: Vec::new(), vouchers: Vec::new() })
        }
    }
}

/// The checkpoint at `position`, with its cosignatures and timestamps.
pub(crate) fn vouched(tx: &mut Tx, position: Position) -> Result<Vouched> {
    let note = ledger::checkpoint(tx, position)?;
    let position = Position::new(position.log(), note.checkpoint.size);
    let mut vouched = Vouched { note, timestamps: Vec::new(), vouchers: Vec::new() };
    let sql = "SELECT voucher, cosignatures, response FROM vouches WHERE position = $1 ORDER BY voucher";
    tx.each(sql, &[row![position.0]], |_, row| {
        vouched.vouchers.push(row.get(0)?);
        if let Some(lines) = row.get(1)? {
            let lines = NoteSignature::parse_lines(lines);
            vouched
                .note
                .signatures
                .extend(lines.ok_or_else(|| Error::damaged("a cosignature cannot be read"))?);
        }
        vouched.timestamps.extend(row.get::<Option<&[u8]>>(2)?.map(|der| BASE64_STANDARD.encode(der)));
        Ok(())
    })?;
    Ok(vouched)
}

fn last_signed_by(tx: &mut Tx, key: PublicKey, log: u32) -> Result<Option<Position>> {
    let sql = "SELECT position FROM checkpoints WHERE signing_key = $1 AND position BETWEEN $2 AND $3 \
               ORDER BY position DESC LIMIT 1";
    let bounds = row![key.as_bytes(), Position::new(log, 0).0, Position::end_of(log).0];
    tx.first(sql, bounds, |row| row.get(0).map(Position))
}

fn missing() -> Error {
    Error::damaged("a checkpoint is missing")
}
