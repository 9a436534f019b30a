//! Adds parts to their runs, so that each span is stored once however often it is sent.

use std::borrow::Cow;

use foldhash::HashMap;

use super::backend::{Millis, ParentLinks, WantedRun};
use super::parts::{self, NewPart, part_ids};
use super::runs::{self, Kept, RunRow};
use super::tx::Tx;
use crate::capture::Part;
use crate::capture::record::{Record, RecordId};
use crate::error::Result;
use crate::evidence::Hash;
use crate::otlp::item::Refusal;
use crate::vault::IntakeKey;

/// The leading parts of a run are read whole to find a resend, up to these sizes. Later ones are indexed.
const HEAD_PARTS: u32 = 8;
const HEAD_RECORDS: u32 = 256;

/// Who adds the parts.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// A sender's request brought them. That restarts the run's timers.
    Sender {
        /// How soon the sealer should look at the run.
        check_delay: Millis,
        /// The most records that a run may have.
        record_limit: u32,
    },
    /// The sealer adds them itself. They are never too many, and do not restart the timers.
    Sealer,
    /// They tell that a later run took up this one's work. A run that was sealed is due again at once.
    LaterRun,
}

/// What all the parts of one transaction share.
#[derive(Clone, Copy)]
struct Arrival<'a> {
    key: &'a IntakeKey,
    origin: Origin,
    now: Millis,
}

/// A record that its run has no room for.
pub(crate) struct RefusedRecord {
    /// The index of the part that it came in.
    pub(crate) part: usize,
    pub(crate) refusal: Refusal,
}

/// What became of the parts.
#[derive(Default)]
pub(crate) struct Admitted {
    /// For resent spans, the hash that was stored first for each that was made now.
    pub(crate) stored_hashes: HashMap<Hash, Hash>,
    pub(crate) refused: Vec<RefusedRecord>,
    /// The runs that the parts belong to, as they are now.
    pub(crate) runs: Vec<RunRow>,
    /// For [`Origin::LaterRun`], those of them that gained a record.
    pub(crate) grown: Vec<RunRow>,
}

/// Stores each part with its run. Spans of a trace that is not yet a run are kept only as parent links.
pub(crate) fn admit(tx: &mut Tx, parts: &[&Part], key: &IntakeKey, origin: Origin) -> Result<Admitted> {
    let mut order: Vec<usize> = (0..parts.len()).collect();
    order.sort_by_key(|&index| parts[index].run);
    let groups: Vec<&[usize]> = order.chunk_by(|&a, &b| parts[a].run == parts[b].run).collect();
    let traces: Vec<_> = groups
        .iter()
        .map(|group| WantedRun {
            id: parts[group[0]].run,
            create: group.iter().any(|&index| parts[index].creates_run),
        })
        .collect();

    let (mut links, mut runs) = (Vec::new(), Vec::new());
    for (group, run) in groups.into_iter().zip(runs::lock_or_create(tx, &traces)?) {
        match run {
            Some(run) => runs.push((run, group)),
            None => links.extend(group.iter().map(|&index| (parts[index].run, parts[index].to_links()))),
        }
    }
    // The time is read after the locks are held, so that waiting for another replica does not count as quiet time.
    let arrival = Arrival { key, origin, now: tx.now()? };
    if matches!(origin, Origin::Sender { .. }) && !links.is_empty() {
        let links: Vec<_> = links
            .iter()
            .map(|(trace, records)| ParentLinks { trace: *trace, records: &records[..] })
            .collect();
        tx.connection.put_links(&links, arrival.now)?;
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
            (run, if run.parts > 0 { with_marker_ids(arrival.key, ids(group)) } else { Vec::new() })
        })
        .collect();
    let mut stored = parts::holding(tx, &wanted)?;
    // A run that has had a conflict may already hold the conflicting spans of these parts, whose marks tell.
    let conflict = Record::conflict(key).id;
    for ((run, group), stored) in
        runs.iter().zip(&mut stored).filter(|((run, _), _)| run.parts > run.head_parts)
    {
        if stored
            .iter()
            .flat_map(|part| Record::all(&part.records))
            .flatten()
            .any(|record| record.id == conflict)
        {
            let records = group.iter().flat_map(|&index| Record::all(&parts[index].records)).flatten();
            let marks = records.map(|record| record.conflict_mark(key).id).collect();
            stored.extend(parts::holding(tx, &[(run, marks)])?.into_iter().flatten());
        }
    }

    let mut admitted = Admitted::default();
    let (mut new_parts, mut changed) = (Vec::new(), Vec::new());
    let mut known = HashMap::default();
    for ((run, group), stored) in runs.iter_mut().zip(&stored) {
        known.clear();
        // Damage is the sealer's to report. Refusing new spans for it would only lose them too.
        for record in stored
            .iter()
            .flat_map(|part| Record::all(&part.records))
            .flatten()
            .filter(|record| !record.is_conflicting())
        {
            known.entry(record.id).or_insert(record);
        }
        let before = new_parts.len();
        for &index in *group {
            new_parts.extend(add_part(run, (index, parts[index]), &mut known, arrival, &mut admitted)?);
        }
        changed.push(new_parts.len() > before);
    }
    let grown = || runs.iter().zip(&changed).filter(|(_, changed)| **changed).map(|((run, _), _)| run);
    runs::save_arrivals(tx, grown())?;
    if matches!(origin, Origin::LaterRun) {
        admitted.grown = grown().cloned().collect();
    }
    parts::insert(tx, &new_parts)?;
    admitted.runs = runs.into_iter().map(|(run, _)| run).collect();
    Ok(admitted)
}

/// Adds the ids of the records that admission itself may write.
fn with_marker_ids(key: &IntakeKey, mut ids: Vec<RecordId>) -> Vec<RecordId> {
    ids.extend([Record::refused(key).id, Record::conflict(key).id]);
    ids
}

/// Updates `run` for what is new in `part`, and returns that.
fn add_part<'p: 'k, 'k>(
    run: &mut RunRow,
    (index, part): (usize, &'p Part),
    known: &mut HashMap<RecordId, Record<'k>>,
    arrival: Arrival,
    admitted: &mut Admitted,
) -> Result<Option<NewPart<'p>>> {
    let refusal = |count: u32| match arrival.origin {
        _ if run.kept == Kept::Nothing => Some(Refusal::RunExpired),
        Origin::Sender { record_limit, .. } if run.records + count >= record_limit => {
            Some(Refusal::RunTooLarge)
        }
        _ => None,
    };
    let mut records = Cow::Borrowed(&part.records[..0]);
    let (mut count, mut markers, mut conflicting) = (0, Vec::new(), Vec::new());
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
                admitted.refused.push(RefusedRecord { part: index, refusal });
                markers.extend((refusal == Refusal::RunTooLarge).then(|| Record::refused(arrival.key)));
            }
            (Some(first), _) => {
                if record.conflicts_with(*first) {
                    markers.push(Record::conflict(arrival.key));
                    conflicting.extend(record.as_conflicting());
                }
                let pairs = record.forwarded()?.into_iter().zip(first.forwarded().unwrap_or_default());
                admitted
                    .stored_hashes
                    .extend(pairs.filter_map(|(now, first)| Some((now?.sha256, first?.sha256))));
            }
        }
        records.to_mut();
    }
    // What a span says when it comes again with other contents is kept too, so that the verdict covers both.
    for record in conflicting {
        let mark = record.conflict_mark(arrival.key);
        if refusal(count + 1).is_none() && known.insert(mark.id, mark).is_none() {
            [record, mark].into_iter().for_each(|record| record.copy_to(records.to_mut()));
            count += 2;
        }
    }
    // A resend must not bring back what was erased.
    let originals = part.originals.as_ref().filter(|_| count > 0 && run.kept == Kept::Everything);
    for marker in markers.into_iter().filter(|marker| known.insert(marker.id, *marker).is_none()) {
        marker.copy_to(records.to_mut());
        count += 1;
    }
    if count == 0 {
        return Ok(None);
    }
    if run.kept != Kept::Everything {
        records = Record::without_content_hashes(&records)?.into();
    }

    let indexed = run.parts > run.head_parts || run.parts >= HEAD_PARTS || run.records + count > HEAD_RECORDS;
    let id = part_ids(run.no, run.parts..run.parts).start;
    if let Origin::Sender { check_delay, .. } = arrival.origin {
        let (now, look_at) = (arrival.now, arrival.now + check_delay);
        if run.parts == 0 {
            run.first_seen = now;
        }
        if run.due.is_none() {
            run.opened = now;
        }
        run.last_seen = now;
        run.due = Some(run.due.map_or(look_at, |due| due.min(look_at)));
    }
    if matches!(arrival.origin, Origin::LaterRun) {
        if run.parts == 0 {
            (run.first_seen, run.last_seen) = (arrival.now, arrival.now);
        }
        if run.revision > 0 && run.due.is_none() {
            (run.opened, run.due) = (arrival.now, Some(arrival.now));
        }
    }
    run.has_root |= part.has_root;
    run.head_parts += u32::from(!indexed);
    run.parts += 1;
    run.records += count;
    Ok(Some(NewPart { id, records, originals, indexed }))
}
