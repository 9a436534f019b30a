//! The ledger: an RFC 6962 tree that only grows, and its signed checkpoints.

use std::ops::Range;

use ed25519_dalek::SigningKey;

use super::backend::{By, Lookup, Row, row};
use super::tx::Tx;
use crate::error::{Error, Result};
use crate::evidence::merkle::{self, Frontier};
use crate::evidence::{Checkpoint, Hash, LedgerEntry, PublicKey, ReceiptId, SignedCheckpoint, TlogProof};

const INDEX_BITS: u32 = 36;

/// The state of the current log. A store has a further log after each recovery.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(crate) log: u32,
    pub(crate) origin: String,
    pub(crate) size: u64,
    pub(crate) key: PublicKey,
    /// Why nothing may be signed.
    pub(crate) halted: Option<String>,
}

/// A log's number and an index in it, ordered as they were written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(pub(crate) i64);

/// A ledger entry, with the receipt and the run that it stands for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Entry {
    pub(crate) bytes: LedgerEntry,
    pub(crate) receipt_id: ReceiptId,
    /// The run's number; `None` for a recorded receipt.
    pub(crate) run: Option<i64>,
    pub(crate) revision: u32,
}

impl Position {
    pub(crate) fn new(log: u32, index: u64) -> Self {
        Self((i64::from(log) << INDEX_BITS) + index.min((1 << INDEX_BITS) - 1).cast_signed())
    }

    /// Above all of this log's entries and checkpoints, and below the next log's.
    pub(crate) fn end_of(log: u32) -> Self {
        Self::new(log, u64::MAX)
    }

    pub(crate) fn log(self) -> u32 {
        (self.0 >> INDEX_BITS) as u32
    }

    pub(crate) fn index(self) -> u64 {
        self.0.cast_unsigned() & ((1 << INDEX_BITS) - 1)
    }
}

pub(crate) fn head(tx: &mut Tx) -> Result<Head> {
    read_head(tx, "SELECT log, origin, size, current_key, halted FROM head")
}

/// Gives a new store the head of an empty log.
pub(crate) fn create_head(tx: &mut Tx, origin: String, key: PublicKey) -> Result<Head> {
    tx.insert("head (log, origin, size, current_key)", &[row![0i64, origin.as_str(), 0i64, key.as_bytes()]])?;
    Ok(Head { log: 0, origin, size: 0, key, halted: None })
}

/// Until this transaction ends, no other can extend the ledger or change its key. Lock it before any run.
pub(crate) fn lock_head(tx: &mut Tx) -> Result<Head> {
    read_head(tx, "UPDATE head SET size = size RETURNING log, origin, size, current_key, halted")
}

pub(crate) fn save_head(tx: &mut Tx, head: &Head) -> Result<()> {
    let sql = "UPDATE head SET log = $1, origin = $2, size = $3, current_key = $4, halted = $5";
    tx.execute(
        sql,
        &[row![head.log, head.origin.as_str(), head.size, head.key.as_bytes(), head.halted.as_deref()]],
    )
}

/// Stops all signing in `log`, if that is still the current one.
pub(crate) fn halt(tx: &mut Tx, log: u32, reason: &str) -> Result<()> {
    tx.execute("UPDATE head SET halted = $2 WHERE log = $1 AND halted IS NULL", &[row![log, reason]])
}

/// Extends the log of the locked `head` and signs its new checkpoint. Returns the first entry's position.
pub(crate) fn append_entries(
    tx: &mut Tx,
    head: &mut Head,
    entries: &[Entry],
    key: &SigningKey,
) -> Result<Position> {
    if let Some(reason) = &head.halted {
        return Err(Error::Halted(reason.clone()));
    }
    let first = Position::new(head.log, head.size);
    let mut frontier = subtree(tx, head.log, 0..head.size)?;
    // Check the stored tree against the last checkpoint. If a node were damaged, the next checkpoint would
    // contradict those that clients already hold.
    if head.size > 0
        && checkpoint_before(tx, Position(first.0 + 1))?
            .is_none_or(|note| note.checkpoint.head() != frontier.head())
    {
        return Err(Error::Halted(
            "the store is damaged, and its ledger does not lead to its last checkpoint".into(),
        ));
    }
    let nodes: Vec<_> = entries.iter().map(|entry| frontier.push(merkle::leaf(entry.bytes.0))).collect();
    head.size = frontier.size();
    let rows = (first.0..).zip(entries.iter().zip(&nodes));
    let rows = rows.map(|(position, (entry, nodes))| {
        row![position, &entry.bytes.0, &nodes[..], &entry.receipt_id.0, entry.run, entry.revision]
    });
    tx.insert("ledger (position, entry, nodes, receipt_id, run, revision)", &rows.collect::<Vec<_>>())?;

    let note = Checkpoint { origin: head.origin.clone(), size: head.size, root: frontier.head().1 }
        .sign(key)
        .to_string();
    let now = tx.now()?;
    tx.insert(
        "checkpoints (position, signing_key, note, signed)",
        &[row![Position::new(head.log, head.size).0, head.key.as_bytes(), note.as_str(), now]],
    )?;
    save_head(tx, head)?;
    Ok(first)
}

/// Up to `limit` entries from `first` on, across logs.
pub(crate) fn entries(tx: &mut Tx, first: Position, limit: usize) -> Result<Vec<(Position, Entry)>> {
    let sql = "SELECT position, entry, receipt_id, run, revision FROM ledger WHERE position >= $1 ORDER BY position LIMIT $2";
    tx.all(sql, &[row![first.0, limit]], |row| {
        let entry = Entry {
            bytes: LedgerEntry(row.get(1)?),
            receipt_id: ReceiptId(row.get(2)?),
            run: row.get(3)?,
            revision: row.get(4)?,
        };
        Ok((Position(row.get(0)?), entry))
    })
}

pub(crate) fn entry(tx: &mut Tx, position: Position) -> Result<Entry> {
    let found = entries(tx, position, 1)?.pop().filter(|(found, _)| *found == position);
    Ok(found.ok_or_else(|| Error::damaged("a ledger entry is missing"))?.1)
}

/// The stored roots of the subtrees that the entry at `position` completes.
pub(crate) fn nodes(tx: &mut Tx, position: Position) -> Result<Vec<u8>> {
    let nodes =
        tx.first("SELECT nodes FROM ledger WHERE position = $1", row![position.0], |row| row.get(0))?;
    Ok(nodes.unwrap_or_default())
}

pub(crate) fn has_checkpoint(tx: &mut Tx, position: Position) -> Result<bool> {
    let sql = "SELECT position FROM checkpoints WHERE position = $1";
    Ok(tx.first(sql, row![position.0], |_| Ok(()))?.is_some())
}

/// The last checkpoint of each log, from the first log on.
pub(crate) fn logs(tx: &mut Tx) -> Result<Vec<SignedCheckpoint>> {
    (0..=head(tx)?.log).map(|log| checkpoint(tx, Position::end_of(log))).collect()
}

pub(crate) fn log_size(tx: &mut Tx, log: u32) -> Result<u64> {
    Ok(checkpoint(tx, Position::end_of(log))?.checkpoint.size)
}

/// The positions of the receipts whose ids are in the range. Two at most, which is enough to tell that a
/// prefix is ambiguous.
pub(crate) fn receipts_between(tx: &mut Tx, low: &[u8; 16], high: &[u8; 16]) -> Result<Vec<Position>> {
    let sql = "SELECT position FROM receipts_by_id WHERE receipt_id BETWEEN $1 AND $2 LIMIT 2";
    tx.all(sql, &[row![low, high]], |row| row.get(0).map(Position))
}

/// The checkpoint at `position`, or the last before it.
pub(crate) fn checkpoint(tx: &mut Tx, position: Position) -> Result<SignedCheckpoint> {
    checkpoint_before(tx, Position(position.0 + 1))?.ok_or_else(|| Error::damaged("a checkpoint is missing"))
}

/// The last checkpoint below `position`.
pub(crate) fn checkpoint_before(tx: &mut Tx, position: Position) -> Result<Option<SignedCheckpoint>> {
    let sql = "SELECT note FROM checkpoints WHERE position < $1 ORDER BY position DESC LIMIT 1";
    tx.first(sql, row![position.0], read_note)
}

/// Proves the entry at `position` against `note`, a checkpoint of its log.
pub(crate) fn prove(tx: &mut Tx, position: Position, note: SignedCheckpoint) -> Result<TlogProof> {
    let path =
        subtree_roots(tx, position.log(), merkle::inclusion_ranges(position.index(), note.checkpoint.size))?;
    Ok(TlogProof { index: position.index(), path, note })
}

/// The roots of ranges that [`merkle`] asks for.
pub(crate) fn subtree_roots(tx: &mut Tx, log: u32, ranges: Vec<Range<u64>>) -> Result<Vec<Hash>> {
    ranges.into_iter().map(|range| Ok(subtree(tx, log, range)?.head().1)).collect()
}

/// The tree over the entries in `range`.
fn subtree(tx: &mut Tx, log: u32, mut range: Range<u64>) -> Result<Frontier> {
    let size = range.end - range.start;
    let (mut heights, mut last_entries) = (Vec::new(), Vec::new());
    while !range.is_empty() {
        let height = (range.end - range.start).ilog2();
        range.start += 1 << height;
        heights.push(height as usize);
        last_entries.push(row![Position::new(log, range.start - 1).0]);
    }
    let mut roots = Vec::new();
    let lookup = Lookup { columns: "entry, nodes", table: "ledger", by: By::Equal(&["position"]) };
    tx.look_up(lookup, &last_entries, |index, row| {
        roots.extend(match heights[index].checked_sub(1) {
            None => Some(merkle::leaf(row.get::<&[u8]>(0)?)),
            Some(node) => row.get::<&[u8]>(1)?.as_chunks().0.get(node).copied().map(Hash),
        });
        Ok(())
    })?;
    if roots.len() == heights.len() {
        Ok(Frontier::new(size, roots))
    } else {
        Err(Error::damaged("a ledger entry is missing"))
    }
}

fn read_head(tx: &mut Tx, sql: &str) -> Result<Head> {
    let head = tx.first(sql, [], |row| {
        Ok(Head {
            log: row.get(0)?,
            origin: row.get(1)?,
            size: row.get(2)?,
            key: row.get(3)?,
            halted: row.get(4)?,
        })
    })?;
    head.ok_or_else(|| Error::damaged("the ledger has no head"))
}

fn read_note(row: &dyn Row) -> Result<SignedCheckpoint> {
    SignedCheckpoint::parse(row.get(0)?).ok_or_else(|| Error::damaged("a checkpoint cannot be read"))
}
