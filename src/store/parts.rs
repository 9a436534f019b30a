//! A run's facts. Each row is a part: the records that one request added to one run.

use std::borrow::Cow;
use std::ops::Range;

use super::backend::{By, Lookup, row};
use super::originals;
use super::runs::RunRow;
use super::tx::Tx;
use crate::capture::record::{Record, RecordId};
use crate::error::Result;
use crate::vault::Encrypted;

/// A part's id is its run's number, followed by this many bits for its own.
const PART_BITS: u32 = 24;

/// A part that is about to be stored.
pub(super) struct NewPart<'p> {
    pub(super) id: i64,
    pub(super) records: Cow<'p, [u8]>,
    pub(super) originals: Option<&'p Encrypted>,
    /// Whether each of its records gets a row in `spans`.
    pub(super) indexed: bool,
}

pub(super) struct StoredPart {
    pub(super) records: Vec<u8>,
    pub(super) vault: Option<i64>,
}

pub(super) fn part_ids(run: i64, parts: Range<u32>) -> Range<i64> {
    (run << PART_BITS) + i64::from(parts.start)..(run << PART_BITS) + i64::from(parts.end)
}

/// Passes `each` the parts of `runs` in order, with the index of their run.
pub(crate) fn for_each(tx: &mut Tx, runs: &[&RunRow], mut each: impl FnMut(usize, &[u8])) -> Result<()> {
    let ranges: Vec<_> =
        runs.iter().map(|run| part_ids(run.no, 0..run.parts)).map(|ids| row![ids.start, ids.end]).collect();
    tx.look_up(Lookup { columns: "records", table: "parts", by: By::Range("id") }, &ranges, |index, row| {
        row.get(0).map(|records| each(index, records))
    })
}

/// For each run, the parts that may hold these records.
pub(super) fn holding(tx: &mut Tx, wanted: &[(&RunRow, Vec<RecordId>)]) -> Result<Vec<Vec<StoredPart>>> {
    let mut ranges = Vec::new();
    let (mut owners, mut lookups) = (Vec::new(), Vec::new());
    for (index, (run, ids)) in wanted.iter().enumerate().filter(|(_, (run, _))| run.parts > 0) {
        ranges.push((index, 0, run.head_parts));
        if run.parts > run.head_parts {
            owners.extend(ids.iter().map(|_| index));
            lookups.extend(ids.iter().map(|&id| row![run.no, id]));
        }
    }
    let index = Lookup { columns: "part", table: "spans", by: By::Equal(&["run", "record"]) };
    tx.look_up(index, &lookups, |lookup, row| {
        row.get(0).map(|part: u32| ranges.push((owners[lookup], part, part + 1)))
    })?;
    ranges.sort_unstable();
    ranges.dedup();

    let ids = ranges.iter().map(|&(index, start, end)| part_ids(wanted[index].0.no, start..end));
    let mut parts: Vec<Vec<_>> = wanted.iter().map(|_| Vec::new()).collect();
    let lookup = Lookup { columns: "records, vault", table: "parts", by: By::Range("id") };
    tx.look_up(lookup, &ids.map(|ids| row![ids.start, ids.end]).collect::<Vec<_>>(), |range, row| {
        parts[ranges[range].0].push(StoredPart { records: row.get(0)?, vault: row.get(1)? });
        Ok(())
    })?;
    Ok(parts)
}

pub(super) fn insert(tx: &mut Tx, parts: &[NewPart]) -> Result<()> {
    let mut keys = originals::put(tx, &parts.iter().filter_map(|part| part.originals).collect::<Vec<_>>())?;
    let rows: Vec<_> = parts
        .iter()
        .map(|part| row![part.id, &*part.records, part.originals.and_then(|_| keys.next())])
        .collect();
    tx.insert("parts (id, records, vault)", &rows)?;
    let spans = parts.iter().filter(|part| part.indexed).flat_map(|part| {
        let (run, number) = (part.id >> PART_BITS, part.id & ((1 << PART_BITS) - 1));
        // A conflicting span has the id of an earlier one, which is indexed already. It is found through the
        // record that follows it instead; see `Record::conflict_mark`.
        Record::all(&part.records)
            .flatten()
            .filter(|record| !record.is_conflicting())
            .map(move |record| row![run, record.id, number])
    });
    tx.insert("spans (run, record, part)", &spans.collect::<Vec<_>>())
}
