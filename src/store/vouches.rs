//! Cosignatures and timestamps, and which checkpoint an entry is proven against.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::backend::row;
use super::ledger::{Head, Position};
use super::{Millis, Tx};
use crate::error::{Error, Result};
use crate::evidence::{NoteSignature, PublicKey, SignedCheckpoint};

/// How far the search for a checkpoint that all vouchers share goes, when their outages take turns.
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

impl Tx<'_> {
    pub(crate) fn vouchers(&mut self) -> Result<Vec<Voucher>> {
        self.all("SELECT name, latest, enrolled FROM vouchers ORDER BY name", &[[]], |row| {
            let latest = row.get::<Option<i64>>(1)?.map(Position);
            Ok(Voucher { name: row.get(0)?, latest, is_enrolled: row.get(2)? })
        })
    }

    /// Notes whom the server submits to, so that an export without its configuration knows whom to wait for.
    pub(crate) fn enrol_vouchers(&mut self, names: &[String]) -> Result<()> {
        // Replicas that start together take turns.
        self.lock_head()?;
        self.execute("UPDATE vouchers SET enrolled = 0", &[[]])?;
        self.execute(
            "INSERT INTO vouchers (name, enrolled) VALUES ($1, 1) ON CONFLICT (name) DO UPDATE SET enrolled = 1",
            &names.iter().map(|name| row![name.as_str()]).collect::<Vec<_>>(),
        )
    }

    /// The first vouch for a checkpoint stays, since it proves the earliest time.
    pub(crate) fn save_vouch(&mut self, voucher: &str, checkpoint: Position, vouch: &Vouch) -> Result<()> {
        let (lines, response) = match vouch {
            Vouch::Cosignatures(lines) => {
                (Some(lines.iter().map(ToString::to_string).collect::<String>()), None)
            }
            Vouch::Timestamp(response) => (None, Some(&response[..])),
        };
        self.execute(
            "INSERT INTO vouchers (name, latest, enrolled) VALUES ($1, $2, 0) ON CONFLICT (name) \
             DO UPDATE SET latest = excluded.latest WHERE vouchers.latest IS NULL OR vouchers.latest < excluded.latest",
            &[row![voucher, checkpoint.0]],
        )?;
        self.execute(
            "INSERT INTO vouches (position, voucher, cosignatures, response) VALUES ($1, $2, $3, $4) \
             ON CONFLICT DO NOTHING",
            &[row![checkpoint.0, voucher, lines.as_deref(), response]],
        )
    }

    /// The last checkpoint of each key in `log`, of those above `after`, the oldest first.
    ///
    /// A retired key's is among them because its receipts cannot be proven against a later one.
    pub(crate) fn last_checkpoints(&mut self, log: u32, after: Option<Position>) -> Result<Vec<Position>> {
        let mut positions = Vec::new();
        for key in self.public_keys()?.into_iter().rev() {
            positions.extend(self.last_signed_by(key, log)?.filter(|position| Some(*position) > after));
        }
        Ok(positions)
    }

    /// When the first entry of the current log was signed that the checkpoint `latest` does not hold.
    pub(crate) fn unvouched_since(
        &mut self,
        head: &Head,
        latest: Option<Position>,
    ) -> Result<Option<Millis>> {
        let after = Position::new(head.log, 0).0.max(latest.map_or(0, |latest| latest.0));
        let sql = "SELECT signed FROM checkpoints WHERE position > $1 ORDER BY position LIMIT 1";
        self.first(sql, row![after], |row| row.get(0))
    }

    /// The checkpoint to prove `entry` against, which `key` signed: the earliest with the most vouchers, or
    /// without any, the key's last.
    pub(crate) fn checkpoint_for(&mut self, entry: Position, key: PublicKey) -> Result<Vouched> {
        let last = self.last_signed_by(key, entry.log())?.ok_or_else(missing)?;
        let vouchers = self.vouchers()?;

        let mut counts = BTreeMap::new();
        let mut from = entry.0 + 1;
        for _ in 0..SEARCH_STEPS {
            let sql = "SELECT position FROM vouches WHERE voucher = $1 AND position BETWEEN $2 AND $3 \
                       ORDER BY position LIMIT 1";
            let rows: Vec<_> =
                vouchers.iter().map(|voucher| row![voucher.name.as_str(), from, last.0]).collect();
            let firsts: Vec<i64> = self.all(sql, &rows, |row| row.get(0))?;
            for &position in &firsts {
                counts.insert(position, firsts.iter().filter(|&&first| first == position).count());
            }
            match firsts.iter().max() {
                Some(&latest) if counts[&latest] < firsts.len() => from = latest,
                _ => break,
            }
        }
        match counts.into_iter().min_by_key(|&(_, count)| Reverse(count)) {
            Some((position, _)) => self.vouched(Position(position)),
            None => {
                Ok(Vouched { note: self.checkpoint(last)?, timestamps: Vec::new(), vouchers: Vec::new() })
            }
        }
    }

    /// The checkpoint at `position`, or the last before it.
    pub(crate) fn checkpoint(&mut self, position: Position) -> Result<SignedCheckpoint> {
        self.checkpoint_before(Position(position.0 + 1))?.ok_or_else(missing)
    }

    /// The same, with its cosignatures and timestamps.
    pub(crate) fn vouched(&mut self, position: Position) -> Result<Vouched> {
        let note = self.checkpoint(position)?;
        let position = Position::new(position.log(), note.checkpoint.size);
        let mut vouched = Vouched { note, timestamps: Vec::new(), vouchers: Vec::new() };
        let sql = "SELECT voucher, cosignatures, response FROM vouches WHERE position = $1 ORDER BY voucher";
        self.each(sql, &[row![position.0]], |_, row| {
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

    /// Stops all signing in `log`, if that is still the current one.
    pub(crate) fn halt(&mut self, log: u32, reason: &str) -> Result<()> {
        self.execute("UPDATE head SET halted = $2 WHERE log = $1 AND halted IS NULL", &[row![log, reason]])
    }

    fn last_signed_by(&mut self, key: PublicKey, log: u32) -> Result<Option<Position>> {
        let sql = "SELECT position FROM checkpoints WHERE signing_key = $1 AND position BETWEEN $2 AND $3 \
                   ORDER BY position DESC LIMIT 1";
        let bounds = row![key.as_bytes(), Position::new(log, 0).0, Position::end_of(log).0];
        self.first(sql, bounds, |row| row.get(0).map(Position))
    }
}

fn missing() -> Error {
    Error::damaged("a checkpoint is missing")
}
