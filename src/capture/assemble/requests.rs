//! Notices calls that a model asked for and that left no record.

use foldhash::HashMap;

use super::tree::Tree;
use super::{Line, Log};
use crate::capture::facts::Request;
use crate::evidence::Outcome;
use crate::vault::Tag;

pub(super) fn any_unmatched(tree: &Tree, logs: &[Log], lines: &[Line]) -> bool {
    let requests = distinct_requests(tree, logs);
    if requests.is_empty() {
        return false;
    }
    // A call that still waits for approval is not accounted for.
    let settled = || lines.iter().filter(|line| line.outcome != Outcome::Pending);
    let mut by_id: HashMap<Tag, Vec<Option<Tag>>> = HashMap::default();
    let mut by_tool: HashMap<Option<Tag>, i64> = HashMap::default();
    for line in settled() {
        let tool = line.tool.map(|tool| tool.tag);
        *by_tool.entry(tool).or_default() += 1;
        if let Some(call_id) = line.call_id {
            by_id.entry(call_id.tag).or_default().push(tool);
        }
    }
    // A request uses up the line with its id, even if the framework renamed the tool; else one with its name.
    requests.into_iter().any(|request| {
        let tool = request.call_id.and_then(|id| by_id.get_mut(&id)?.pop()).unwrap_or(Some(request.tool));
        let left = by_tool.entry(tool).or_default();
        *left -= 1;
        *left < 0
    })
}

/// Each request once. A model's span, the spans around it and its log records all repeat the same
/// output, so equal requests count again only where their spans do not overlap.
fn distinct_requests(tree: &Tree, logs: &[Log]) -> Vec<Request> {
    let of_spans = tree.nodes.iter().filter_map(|node| Some((node.says()?, node.span.start, node.span.end)));
    let of_logs = logs.iter().map(|log| match log.span.and_then(|span| tree.find(span)) {
        Some(place) => (&*log.says, tree.nodes[place].span.start, tree.nodes[place].span.end),
        None => (&*log.says, 0, u64::MAX),
    });
    let mut reports = Vec::new();
    let mut sorted = Vec::new();
    for (says, start, end) in of_spans.chain(of_logs) {
        sorted.clone_from(&says.requests);
        sorted.sort_unstable();
        for equal in sorted.chunk_by(|a, b| a == b) {
            reports.extend(equal.iter().enumerate().map(|(nth, &request)| ((request, nth), end, start)));
        }
    }
    reports.sort_unstable();
    reports.dedup_by(|(later, _, start), (kept, end, _)| later == kept && start <= end);
    reports.into_iter().map(|((request, _), ..)| request).collect()
}
