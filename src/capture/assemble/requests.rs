//! Notices calls that a model asked for and that left no record.

use foldhash::HashMap;

use super::tree::Tree;
use super::{Line, Log};
use crate::capture::facts::Request;
use crate::evidence::Outcome;
use crate::vault::Tag;

pub(super) fn any_unmatched(tree: &Tree, logs: &[Log], lines: &[Line]) -> bool {
    // A call that still waits for approval is not accounted for.
    if lines.iter().any(|line| line.outcome == Outcome::Pending) {
        return true;
    }
    let mut requests = distinct_requests(tree, logs);
    if requests.is_empty() {
        return false;
    }
    let mut unused: Vec<_> = lines.iter().map(Some).collect();
    let mut by_id: Vec<(Tag, usize)> =
        unused.iter().enumerate().filter_map(|(index, line)| Some(((*line)?.call_id?.tag, index))).collect();
    by_id.sort_unstable();
    let mut taken = vec![0; by_id.len()];
    requests.retain(|(request, _)| {
        let Some(id) = request.call_id else { return true };
        let first = by_id.partition_point(|&(other, _)| other < id);
        let next =
            taken.get(first).and_then(|taken| by_id.get(first + taken)).filter(|(other, _)| *other == id);
        let Some(&(_, index)) = next else { return true };
        taken[first] += 1;
        unused[index] = None;
        false
    });

    // The rest match by name and count. A line with another call id answers another request, and so does a
    // call that ended before the model was asked.
    let mut ends: HashMap<Tag, Ends> = HashMap::default();
    for (line, tool) in unused.into_iter().flatten().filter_map(|line| Some((line, line.tool?))) {
        let ends = ends.entry(tool.tag).or_default();
        if line.call_id.is_some() { &mut ends.with_id } else { &mut ends.without_id }.push(line.end);
    }
    for ends in ends.values_mut() {
        ends.with_id.sort_unstable();
        ends.without_id.sort_unstable();
    }
    requests.sort_unstable_by_key(|&(_, asked_at)| std::cmp::Reverse(asked_at));
    requests.into_iter().any(|(request, asked_at)| {
        let Some(ends) = ends.get_mut(&request.tool) else { return true };
        let take = |ends: &mut Vec<u64>| ends.pop_if(|end| *end >= asked_at).is_some();
        !(request.call_id.is_none() && take(&mut ends.with_id) || take(&mut ends.without_id))
    })
}

/// When one tool's calls ended that have answered no request yet, in rising order.
#[derive(Default)]
struct Ends {
    with_id: Vec<u64>,
    without_id: Vec<u64>,
}

/// Each request once, with the start of its span. A model's span, the spans around it and its log records all repeat the same
/// output, so equal requests count again only where their spans do not overlap.
fn distinct_requests(tree: &Tree, logs: &[Log]) -> Vec<(Request, u64)> {
    let of_spans =
        tree.nodes.iter().filter_map(|node| Some((node.observation()?, node.span.start, node.span.end)));
    let of_logs = logs.iter().map(|log| match log.span.and_then(|span| tree.find(span)) {
        Some(place) => (&*log.observation, tree.nodes[place].span.start, tree.nodes[place].span.end),
        None => (&*log.observation, 0, u64::MAX),
    });
    let mut reports = Vec::new();
    let mut sorted = Vec::new();
    for (observation, start, end) in of_spans.chain(of_logs) {
        sorted.clone_from(&observation.requests);
        sorted.sort_unstable();
        for equal in sorted.chunk_by(|a, b| a == b) {
            reports.extend(equal.iter().enumerate().map(|(nth, &request)| ((request, nth), end, start)));
        }
    }
    reports.sort_unstable();
    reports.dedup_by(|(later, _, start), (kept, end, _)| later == kept && start <= end);
    reports.into_iter().map(|((request, _), _, start)| (request, start)).collect()
}
