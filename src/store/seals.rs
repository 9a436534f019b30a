//! Sealed manifests and their receipts, which never change.

use std::ops::Range;

use ed25519_dalek::SigningKey;

use super::backend::{Stream, row};
use super::bulk::{self, Bulk};
use super::conversations;
use super::ledger::{self, Entry, Head, Position};
use super::parts::part_ids;
use super::runs::RunRow;
use super::tx::Tx;
use crate::error::{Error, Result};
use crate::evidence::Hash;

/// The calls in one stored chunk of a manifest. A power of two, so that each chunk is a subtree, and one call
/// can be proven without reading the others.
pub(crate) const CHUNK_CALLS: usize = 1024;

const CHUNK_BITS: u32 = 14;
const REVISION_BITS: u32 = 24;

/// A receipt and its parameters as JSON, and the root of each chunk of its manifest.
pub(crate) struct Seal {
    pub(crate) receipt: String,
    pub(crate) params: String,
    pub(crate) roots: Vec<Hash>,
}

pub(crate) struct NewSeal {
    pub(crate) entry: Entry,
    pub(crate) seal: Seal,
    /// Empty for a recorded receipt.
    pub(crate) chunks: Vec<Vec<u8>>,
}

/// Writes seals with their ledger entries and a checkpoint. Returns the first one's position.
pub(crate) fn append(tx: &mut Tx, head: &mut Head, seals: &[&NewSeal], key: &SigningKey) -> Result<Position> {
    let first =
        ledger::append_entries(tx, head, &seals.iter().map(|seal| seal.entry).collect::<Vec<_>>(), key)?;
    let roots: Vec<Vec<u8>> =
        seals.iter().map(|new| new.seal.roots.iter().flat_map(|root| root.0).collect()).collect();
    let texts: Vec<_> = seals.iter().flat_map(|new| &new.chunks).map(Vec::as_slice).collect();
    let mut placed = bulk::place(tx, Stream::Manifests, &texts)?.into_iter();
    let (mut rows, mut revisions, mut chunks) = (Vec::new(), Vec::new(), Vec::new());
    for (position, (new, roots)) in (first.0..).zip(seals.iter().zip(&roots)) {
        rows.push(row![position, new.seal.receipt.as_str(), new.seal.params.as_str(), &roots[..]]);
        revisions.extend(new.entry.run.map(|run| row![revision_id(run, new.entry.revision), position]));
        let ids = (position << CHUNK_BITS..).take(new.chunks.len());
        chunks
            .extend(ids.zip(&mut placed).map(|(id, [size, address, bytes])| row![id, size, address, bytes]));
    }
    tx.insert("seals (position, receipt, params, roots)", &rows)?;
    tx.insert("revisions (id, position)", &revisions)?;
    tx.insert("manifests (id, size, address, bytes)", &chunks)?;
    Ok(first)
}

pub(crate) fn revision(tx: &mut Tx, run: i64, revision: u32) -> Result<Option<Position>> {
    tx.first("SELECT position FROM revisions WHERE id = $1", row![revision_id(run, revision)], |row| {
        row.get(0).map(Position)
    })
}

/// `None` after retention has deleted it.
pub(crate) fn seal(tx: &mut Tx, position: Position) -> Result<Option<Seal>> {
    tx.first("SELECT receipt, params, roots FROM seals WHERE position = $1", row![position.0], |row| {
        let roots = row.get::<&[u8]>(2)?.as_chunks().0.iter().copied().map(Hash).collect();
        Ok(Seal { receipt: row.get(0)?, params: row.get(1)?, roots })
    })
}

/// These chunks of a manifest, joined.
pub(crate) fn manifest(tx: &mut Tx, position: Position, chunks: Range<usize>) -> Result<String> {
    let id = |chunk: usize| (position.0 << CHUNK_BITS) + chunk.min(1 << CHUNK_BITS) as i64;
    let sql = "SELECT size, address, bytes FROM manifests WHERE id >= $1 AND id < $2 ORDER BY id";
    let mut text = Vec::new();
    for chunk in tx.all(sql, &[row![id(chunks.start), id(chunks.end)]], |row| Bulk::read(row, 0))? {
        bulk::load(tx, chunk, &mut text)?;
    }
    String::from_utf8(text)
        .ok()
        .filter(|text| !text.is_empty())
        .ok_or_else(|| Error::damaged("a manifest cannot be read"))
}

/// Deletes all of a run but its row and its ledger entries. Its originals must be destroyed first.
pub(crate) fn delete_evidence(tx: &mut Tx, run: &RunRow) -> Result<()> {
    let revisions = [row![revision_id(run.no, 0), revision_id(run.no + 1, 0)]];
    let positions: Vec<i64> =
        tx.all("SELECT position FROM revisions WHERE id >= $1 AND id < $2", &revisions, |row| row.get(0))?;
    let chunks: Vec<_> =
        positions.iter().map(|position| row![position << CHUNK_BITS, (position + 1) << CHUNK_BITS]).collect();
    let sql = "DELETE FROM manifests WHERE id >= $1 AND id < $2 RETURNING size, address";
    bulk::delete(tx, Stream::Manifests, sql, &chunks)?;
    tx.execute(
        "DELETE FROM seals WHERE position = $1",
        &positions.into_iter().map(|position| row![position]).collect::<Vec<_>>(),
    )?;
    conversations::forget(tx, run)?;
    let parts = part_ids(run.no, 0..run.parts);
    tx.execute("DELETE FROM parts WHERE id >= $1 AND id < $2", &[row![parts.start, parts.end]])?;
    tx.execute("DELETE FROM spans WHERE run = $1", &[row![run.no]])
}

pub(super) fn revision_id(run: i64, revision: u32) -> i64 {
    (run << REVISION_BITS) + i64::from(revision)
}
