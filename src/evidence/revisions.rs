//! What changed between two revisions of a run.

use std::collections::HashMap;

use super::{Call, Name, Run, Source, SpanId};

/// The differences between two whole manifests of one run.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Changes<'a> {
    /// Calls of the earlier revision that the later one lacks. More spans never cause this.
    pub vanished: Vec<&'a Call>,
    /// Calls that only the later revision has.
    pub added: Vec<&'a Call>,
    /// Calls as they were and as they are, where more than their number changed.
    pub changed: Vec<(&'a Call, &'a Call)>,
}

/// Pairs the calls of two revisions by their spans and tool.
pub fn compare_revisions<'a>(earlier: &'a Run, later: &'a Run) -> Changes<'a> {
    let mut by_clue: HashMap<Clue, Vec<usize>> = HashMap::new();
    for (index, call) in later.calls.iter().enumerate() {
        clues(call, true).for_each(|clue| by_clue.entry(clue).or_default().push(index));
    }

    let mut changes = Changes::default();
    let mut known = vec![false; later.calls.len()];
    for before in &earlier.calls {
        let same_tool = |after: &Call| match (earlier.name(&before.tool), later.name(&after.tool)) {
            (Some(before), Some(after)) => before == after,
            // A later span can supply the name.
            _ => before.tool.is_none() || before.tool == after.tool,
        };
        let found = clues(before, matches!(before.source, Source::Event | Source::Message))
            .flat_map(|clue| by_clue.get(&clue).into_iter().flatten().copied())
            .filter(|&index| same_tool(&later.calls[index]))
            .min_by_key(|&index| (later.calls[index].call_id != before.call_id, known[index]));
        let Some(index) = found else {
            changes.vanished.push(before);
            continue;
        };
        known[index] = true;
        let after = &later.calls[index];
        if *after != (Call { seq: after.seq, ..before.clone() }) {
            changes.changed.push((before, after));
        }
    }
    changes.added = later.calls.iter().zip(known).filter(|(_, known)| !known).map(|(call, _)| call).collect();
    changes
}

#[derive(PartialEq, Eq, Hash)]
enum Clue<'a> {
    Span(SpanId),
    CallId(&'a Name),
}

/// A call known only from a decision changes its spans when its tool span arrives, but keeps its id.
fn clues(call: &Call, with_id: bool) -> impl Iterator<Item = Clue<'_>> {
    let with_id = with_id && (call.call_id.is_some() || call.span_ids.is_empty());
    call.span_ids.iter().copied().map(Clue::Span).chain(with_id.then_some(Clue::CallId(&call.call_id)))
}
