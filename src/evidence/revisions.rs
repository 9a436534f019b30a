//! What changed between two revisions of a run.

use std::collections::HashMap;

use super::{Call, Run, SpanId};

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
    // One span can carry the decisions of several calls, and a decision in a log record may have no span.
    let spans = |call: &'a Call| call.span_ids.iter().copied().chain(call.span_ids.is_empty().then(SpanId::default));
    let mut by_span: HashMap<SpanId, Vec<usize>> = HashMap::new();
    for (index, call) in later.calls.iter().enumerate() {
        spans(call).for_each(|span| by_span.entry(span).or_default().push(index));
    }

    let mut changes = Changes::default();
    let mut known = vec![false; later.calls.len()];
    for before in &earlier.calls {
        let same_tool = |after: &Call| match (earlier.name(&before.tool), later.name(&after.tool)) {
            (Some(before), Some(after)) => before == after,
            _ => before.tool == after.tool,
        };
        let found = spans(before)
            .flat_map(|span| by_span.get(&span).into_iter().flatten().copied())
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
