//! How SQLite stores the parent links of traces that are not runs.
//!
//! Nearly all of them expire unread, so a trace gets no row of its own. The links of one commit share a row of
//! `links`, called a *pack*. To find a trace's packs, pairs of a trace's hash and a pack's id are kept: those
//! of recent packs in memory, and the others in `link_index`, which is written in sorted batches.

use std::collections::BTreeSet;

use foldhash::HashSet;
use rusqlite::{Connection, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::evidence::RunId;
use crate::store::backend::{Millis, ParentLinks};

/// How many pairs collect in memory before they are written to `link_index`.
const BATCH: usize = 32_768;

/// A trace's hash, then a pack's id. In big-endian order, these sort by hash, and the first byte is the bucket.
type Pair = [u8; 12];
type TraceHash = [u8; 4];

/// The part of the index that is in memory. It is filled from the table, so it covers other processes' packs
/// too.
#[derive(Default)]
pub(super) struct LinkIndex {
    /// The pairs of the packs after `last_indexed`.
    pairs: Vec<Pair>,
    /// The id of the last pack that `link_index` covers.
    last_indexed: i64,
    /// The id of the last pack that `pairs` covers.
    newest: i64,
}

impl LinkIndex {
    pub(super) fn put(&mut self, db: &Connection, links: &[ParentLinks<&[u8]>], now: Millis) -> Result<()> {
        for links in links.chunks(BATCH / 8) {
            self.catch_up(db)?;
            if self.pairs.len() >= BATCH {
                self.index(db)?;
            }
            let hashes: Vec<u8> = links.iter().flat_map(|link| hash(&link.trace)).collect();
            let mut pack = Vec::with_capacity(links.iter().map(|link| 20 + link.records.len()).sum());
            for ParentLinks { trace, records } in links {
                pack.extend_from_slice(&trace.0);
                pack.extend_from_slice(&(records.len() as u32).to_le_bytes());
                pack.extend_from_slice(records);
            }
            // The id comes from a counter and not from the table, so it keeps rising after every pack has
            // expired. Otherwise another process could mistake a new pack for one that it has already read.
            let mut next_id =
                db.prepare_cached("UPDATE indexed SET last_link = last_link + 1 RETURNING last_link")?;
            let id: i64 = next_id.query_row([], |row| row.get(0))?;
            db.prepare_cached("INSERT INTO links VALUES (?, ?, ?, ?)")?.execute((id, now, hashes, pack))?;
        }
        Ok(())
    }

    pub(super) fn find(&mut self, db: &Connection, traces: &[RunId]) -> Result<Vec<ParentLinks>> {
        if !db.prepare_cached("SELECT 1 FROM links")?.exists([])? {
            return Ok(Vec::new());
        }
        self.catch_up(db)?;
        let mut hashes: Vec<TraceHash> = traces.iter().map(hash).collect();
        hashes.sort_unstable();
        let wanted: HashSet<&[u8]> = hashes.iter().map(|hash| &hash[..]).collect();
        let mut packs: BTreeSet<i64> =
            self.pairs.iter().filter(|pair| wanted.contains(&pair[..4])).map(pack_id).collect();

        let mut buckets = db.prepare_cached("SELECT pairs FROM link_index WHERE bucket = ?")?;
        for hashes in hashes.chunk_by(|a, b| a[0] == b[0]).filter(|_| self.last_indexed > 0) {
            let mut rows = buckets.query([hashes[0][0]])?;
            while let Some(row) = rows.next()? {
                let pairs: &[Pair] = row.get_ref(0)?.as_blob()?.as_chunks().0;
                for hash in hashes {
                    let first = pairs.partition_point(|pair| pair[..4] < hash[..]);
                    packs
                        .extend(pairs[first..].iter().take_while(|pair| pair.starts_with(hash)).map(pack_id));
                }
            }
        }

        let traces: HashSet<&RunId> = traces.iter().collect();
        let mut found = Vec::new();
        let mut read = db.prepare_cached("SELECT pack FROM links WHERE id = ?")?;
        for id in packs {
            if let Some(row) = read.query([id])?.next()? {
                let links = unpack(row.get_ref(0)?.as_blob()?).filter(|(trace, _)| traces.contains(trace));
                found.extend(links.map(|(trace, records)| ParentLinks { trace, records: records.to_vec() }));
            }
        }
        Ok(found)
    }

    /// Reads the pairs of the packs that were added since the last call, by any process.
    fn catch_up(&mut self, db: &Connection) -> Result<()> {
        let last_indexed = db.prepare_cached("SELECT links FROM indexed")?.query_row([], |row| row.get(0))?;
        if last_indexed != self.last_indexed {
            self.pairs.clear();
            (self.last_indexed, self.newest) = (last_indexed, last_indexed);
        }
        let mut newer = db.prepare_cached("SELECT id, hashes FROM links WHERE id > ?")?;
        let mut rows = newer.query([self.newest])?;
        while let Some(row) = rows.next()? {
            self.newest = row.get(0)?;
            for hash in row.get_ref(1)?.as_blob()?.chunks_exact(4) {
                let mut pair = [0; 12];
                pair[..4].copy_from_slice(hash);
                pair[4..].copy_from_slice(&self.newest.to_be_bytes());
                self.pairs.push(pair);
            }
        }
        Ok(())
    }

    fn index(&mut self, db: &Connection) -> Result<()> {
        self.pairs.sort_unstable_by_key(|&[a, b, c, d, ..]| u32::from_be_bytes([a, b, c, d]));
        let mut expire = db.prepare_cached(
            "DELETE FROM link_index WHERE bucket = ? AND newest < (SELECT min(id) FROM links)",
        )?;
        let mut insert = db.prepare_cached("INSERT INTO link_index VALUES (?, ?, ?)")?;
        for bucket in self.pairs.chunk_by(|a, b| a[0] == b[0]) {
            expire.execute([bucket[0][0]])?;
            insert.execute((bucket[0][0], self.newest, bucket.as_flattened()))?;
        }
        db.execute("UPDATE indexed SET links = ?", [self.newest]).map(drop)
    }
}

fn hash(trace: &RunId) -> TraceHash {
    (xxh3_64(&trace.0) as u32).to_be_bytes()
}

fn pack_id(&[_, _, _, _, ref id @ ..]: &Pair) -> i64 {
    i64::from_be_bytes(*id)
}

fn unpack(mut pack: &[u8]) -> impl Iterator<Item = (RunId, &[u8])> {
    std::iter::from_fn(move || {
        let (trace, rest) = pack.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let records;
        (records, pack) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        Some((RunId(*trace), records))
    })
}
