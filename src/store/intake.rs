//! Adds parts to their runs, so that each span is stored once however often it is sent.

use std::borrow::Cow;
use std::ops::Range;

use foldhash::HashMap;

use super::backend::{Millis, row};
use super::runs::{Kept, RunRow};
use super::tx::Tx;
use crate::capture::Part;
use crate::capture::facts::{Record, RecordId};
use crate::error::Result;
use crate::evidence::{Hash, RunId};
use crate::otlp::item::Refusal;
use crate::vault::{IntakeKey, Locked};

/// The leading parts of a run are read whole to find a resend, up to these sizes. Later ones are indexed.
const HEAD_PARTS: u32 = 8;
const HEAD_RECORDS: u32 = 256;

const PART_BITS: u32 = 24;

const EXPIRED_AT_ONCE: i64 = 1_000_000;

/// The terms on which parts are added.
#[derive(Clone, Copy)]
pub(crate) struct Arrival<'a> {
    pub(crate) key: &'a IntakeKey,
    /// For spans from a sender: how soon the sealer should look, and the most records a run may have.
    /// `None` for what the sealer adds itself, which is no sign of life.
    pub(crate) sent: Option<(Millis, u32)>,
}

/// What became of the parts.
#[derive(Default)]
pub(crate) struct Admitted {
    /// For resent spans, the hash that was stored first for each that was made now.
    pub(crate) stored_hashes: HashMap<Hash, Hash>,
    /// A part's index for each record that was refused.
    pub(crate) refused: Vec<(usize, Refusal)>,
    /// The runs that the parts belong to, as they are now.
    pub(crate) runs: Vec<RunRow>,
}

struct NewPart<'p> {
    id: i64,
    records: Cow<'p, [u8]>,
    originals: Option<&'p Locked>,
    indexed: bool,
}

impl Tx<'_> {
    /// Stores each part with its run. One that does not last, of a trace without a row, is kept with the links.
    pub(crate) fn admit(&mut self, parts: &[&Part], arrival: Arrival) -> Result<Admitted> {
        let mut order: Vec<usize> = (0..parts.len()).collect();
        order.sort_by_key(|&index| parts[index].run);
        let groups: Vec<&[usize]> = order.chunk_by(|&a, &b| parts[a].run == parts[b].run).collect();
        let traces: Vec<_> = groups
            .iter()
            .map(|group| (parts[group[0]].run, group.iter().any(|&index| parts[index].lasts)))
            .collect();

        let (mut links, mut runs) = (Vec::new(), Vec::new());
        for (group, run) in groups.into_iter().zip(self.lock_runs(&traces)?) {
            match run {
                Some(run) => runs.push((run, group)),
                None => {
                    links.extend(group.iter().map(|&index| (parts[index].run, &parts[index].records[..])))
                }
            }
        }
        // Only now, since the wait for another replica's locks was no quiet time.
        let now = self.now()?;
        if arrival.sent.is_some() && !links.is_empty() {
            self.0.put_links(&links, now)?;
        }

        let ids = |group: &[usize]| {
            group
                .iter()
                .flat_map(|&index| Record::all(&parts[index].records))
                .flatten()
                .map(|record| record.id)
                .collect()
        };
        let wanted: Vec<_> = runs
            .iter()
            .map(|(run, group)| {
                (run, if run.parts > 0 { notes(arrival.key, ids(group)) } else { Vec::new() })
            })
            .collect();
        let stored = self.parts_with(&wanted)?;

        let mut admitted = Admitted::default();
        let (mut new_parts, mut changed) = (Vec::new(), Vec::new());
        let mut known = HashMap::default();
        for ((run, group), stored) in runs.iter_mut().zip(&stored) {
            known.clear();
            // Damage is the sealer's to report. Refusing new spans for it would only lose them too.
            for record in stored.iter().flat_map(|part| Record::all(&part.records)).flatten() {
                known.entry(record.id).or_insert(record);
            }
            let before = new_parts.len();
            for &index in *group {
                new_parts.extend(add_part(
                    run,
                    (index, parts[index]),
                    &mut known,
                    (arrival, now),
                    &mut admitted,
                )?);
            }
            changed.push(new_parts.len() > before);
        }
        self.save_arrivals(
            runs.iter().zip(changed).filter(|(_, changed)| *changed).map(|((run, _), _)| run),
        )?;
        self.insert_parts(&new_parts)?;
        admitted.runs = runs.into_iter().map(|(run, _)| run).collect();
        Ok(admitted)
    }

    /// The parent links that arrived before their traces became runs.
    pub(crate) fn links(&mut self, traces: &[RunId]) -> Result<Vec<(RunId, Vec<u8>)>> {
        self.0.links(traces)
    }

    pub(crate) fn expire_links(&mut self, before: Millis) -> Result<()> {
        // A backlog goes in portions, each within a statement's time limit.
        let Some(Some(first)) =
            self.first("SELECT min(id) FROM links", [], |row| row.get::<Option<i64>>(0))?
        else {
            return Ok(());
        };
        let sql = "DELETE FROM links \
                   WHERE id < coalesce((SELECT id FROM links WHERE id < $2 AND seen >= $1 ORDER BY id LIMIT 1), $2)";
        self.execute(sql, &[row![before, first + EXPIRED_AT_ONCE]])
    }

    /// Passes `each` the parts of `runs` in order, with the index of their run.
    pub(crate) fn each_part(&mut self, runs: &[&RunRow], mut each: impl FnMut(usize, &[u8])) -> Result<()> {
        let ranges: Vec<_> = runs
            .iter()
            .map(|run| part_ids(run.no, 0..run.parts))
            .map(|ids| row![ids.start, ids.end])
            .collect();
        self.each(
            "SELECT records FROM parts WHERE id >= $1 AND id < $2 ORDER BY id",
            &ranges,
            |index, row| row.get(0).map(|records| each(index, records)),
        )
    }

    /// For each run, the parts that may hold these records.
    pub(super) fn parts_with(&mut self, wanted: &[(&RunRow, Vec<RecordId>)]) -> Result<Vec<Vec<StoredPart>>> {
        let mut ranges = Vec::new();
        let (mut owners, mut lookups) = (Vec::new(), Vec::new());
        for (index, (run, ids)) in wanted.iter().enumerate().filter(|(_, (run, _))| run.parts > 0) {
            ranges.push((index, 0, run.head_parts));
            if run.parts > run.head_parts {
                owners.extend(ids.iter().map(|_| index));
                lookups.extend(ids.iter().map(|&id| row![run.no, id]));
            }
        }
        self.each("SELECT part FROM spans WHERE run = $1 AND record = $2", &lookups, |lookup, row| {
            row.get(0).map(|part: u32| ranges.push((owners[lookup], part, part + 1)))
        })?;
        ranges.sort_unstable();
        ranges.dedup();

        let ids = ranges.iter().map(|&(index, start, end)| part_ids(wanted[index].0.no, start..end));
        let mut parts: Vec<Vec<_>> = wanted.iter().map(|_| Vec::new()).collect();
        let sql = "SELECT records, vault FROM parts WHERE id >= $1 AND id < $2 ORDER BY id";
        self.each(sql, &ids.map(|ids| row![ids.start, ids.end]).collect::<Vec<_>>(), |range, row| {
            parts[ranges[range].0].push(StoredPart { records: row.get(0)?, vault: row.get(1)? });
            Ok(())
        })?;
        Ok(parts)
    }

    fn insert_parts(&mut self, parts: &[NewPart]) -> Result<()> {
        let mut keys =
            self.put_originals(&parts.iter().filter_map(|part| part.originals).collect::<Vec<_>>())?;
        let rows: Vec<_> = parts
            .iter()
            .map(|part| row![part.id, &*part.records, part.originals.and_then(|_| keys.next())])
            .collect();
        self.insert("parts (id, records, vault)", &rows)?;
        let spans = parts.iter().filter(|part| part.indexed).flat_map(|part| {
            let (run, number) = (part.id >> PART_BITS, part.id & ((1 << PART_BITS) - 1));
            Record::all(&part.records).flatten().map(move |record| row![run, record.id, number])
        });
        self.insert("spans (run, record, part)", &spans.collect::<Vec<_>>())
    }
}

pub(super) struct StoredPart {
    pub(super) records: Vec<u8>,
    pub(super) vault: Option<i64>,
}

pub(super) fn part_ids(run: i64, parts: Range<u32>) -> Range<i64> {
    (run << PART_BITS) + i64::from(parts.start)..(run << PART_BITS) + i64::from(parts.end)
}

/// Adds the ids of the records that admission itself may write.
fn notes(key: &IntakeKey, mut ids: Vec<RecordId>) -> Vec<RecordId> {
    ids.extend([Record::refused(key).id, Record::conflict(key).id]);
    ids
}

/// Updates `run` for what is new in `part`, and returns that.
fn add_part<'p: 'k, 'k>(
    run: &mut RunRow,
    (index, part): (usize, &'p Part),
    known: &mut HashMap<RecordId, Record<'k>>,
    (arrival, now): (Arrival, Millis),
    admitted: &mut Admitted,
) -> Result<Option<NewPart<'p>>> {
    let refusal = |count: u32| match arrival.sent {
        _ if run.kept == Kept::Nothing => Some(Refusal::RunExpired),
        Some((.., limit)) if run.records + count >= limit => Some(Refusal::RunTooLarge),
        _ => None,
    };
    let mut records = Cow::Borrowed(&part.records[..0]);
    let (mut count, mut notes) = (0, Vec::new());
    for record in Record::all(&part.records) {
        let record = record?;
        match (known.get(&record.id), refusal(count)) {
            (None, None) => {
                known.insert(record.id, record);
                count += 1;
                match &mut records {
                    Cow::Borrowed(so_far) => *so_far = &part.records[..so_far.len() + record.size()],
                    Cow::Owned(so_far) => record.copy_to(so_far),
                }
                continue;
            }
            (None, Some(refusal)) => {
                admitted.refused.push((index, refusal));
                notes.extend((refusal == Refusal::RunTooLarge).then(|| Record::refused(arrival.key)));
            }
            (Some(first), _) => {
                notes.extend(record.conflicts_with(first.mark).then(|| Record::conflict(arrival.key)));
                let pairs = record.forwarded()?.into_iter().zip(first.forwarded().unwrap_or_default());
                admitted
                    .stored_hashes
                    .extend(pairs.filter_map(|(now, first)| Some((now?.sha256, first?.sha256))));
            }
        }
        records.to_mut();
    }
    // A resend must not bring back what was erased.
    let originals = part.originals.as_ref().filter(|_| count > 0 && run.kept == Kept::Everything);
    for note in notes.into_iter().filter(|note| known.insert(note.id, *note).is_none()) {
        note.copy_to(records.to_mut());
        count += 1;
    }
    if count == 0 {
        return Ok(None);
    }
    if run.kept != Kept::Everything {
        records = Record::without_marks(&records)?.into();
    }

    let indexed = run.parts > run.head_parts || run.parts >= HEAD_PARTS || run.records + count > HEAD_RECORDS;
    let id = part_ids(run.no, run.parts..run.parts).start;
    if let Some((wait, _)) = arrival.sent {
        let look_at = now + wait;
        if run.parts == 0 {
            run.first_seen = now;
        }
        if run.due.is_none() {
            run.opened = now;
        }
        run.last_seen = now;
        run.due = Some(run.due.map_or(look_at, |due| due.min(look_at)));
    }
    run.has_root |= part.has_root;
    run.head_parts += u32::from(!indexed);
    run.parts += 1;
    run.records += count;
    Ok(Some(NewPart { id, records, originals, indexed }))
}
