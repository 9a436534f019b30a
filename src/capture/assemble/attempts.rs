//! Merges the nested spans of one execution: the framework's, the MCP client's and the MCP server's.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::Line;
use super::tree::{Node, Tree};
use crate::capture::facts::{Decision, Execution, Layer, Name};
use crate::evidence::{Code, Outcome};

/// One try at a call, with the decisions that its own spans carry about it.
pub(super) struct Attempt<'f> {
    pub(super) line: Line<'f>,
    pub(super) decisions: Vec<&'f Decision>,
}

pub(super) fn attempts<'f>(tree: &Tree<'f>, gaps: &mut BTreeSet<Code>) -> Vec<Attempt<'f>> {
    let mut inner = vec![None; tree.nodes.len()];
    let mut details: HashMap<usize, Vec<usize>> = HashMap::default();
    let mut outermost = Vec::new();
    for (place, node) in tree.nodes.iter().enumerate() {
        let Some(execution) = node.execution() else { continue };
        gaps.extend(execution.dropped_data.then_some(Code::DataDropped));
        let outer = node.outer.and_then(|outer| Some((outer, tree.nodes[outer].execution()?)));
        match (execution.layer, outer.filter(|(_, outer)| outer.layer != Layer::Detail)) {
            (Layer::Detail, Some((outer, _))) => details.entry(outer).or_default().push(place),
            // A second inner span is a second execution, and so a line of its own.
            (Layer::McpClient | Layer::McpServer, Some((outer, call)))
                if inner[outer].is_none() && is_same(&call.tool, &execution.tool) =>
            {
                inner[outer] = Some(place);
            }
            _ => {
                gaps.extend((execution.layer == Layer::McpServer).then_some(Code::CallerMissing));
                outermost.push(place);
            }
        }
    }

    let mut spans = Vec::new();
    let attempt = |first| {
        spans.clear();
        for place in std::iter::successors(Some(first), |&place| inner[place]) {
            let places = std::iter::once(&place).chain(details.get(&place).into_iter().flatten());
            spans.extend(
                places.filter_map(|&place| Some((&tree.nodes[place], tree.nodes[place].execution()?))),
            );
        }
        merge(first, &mut spans)
    };
    outermost.into_iter().filter_map(attempt).collect()
}

/// Whether a decision on a tool span is about that span's call, and not about one that the tool made.
pub(super) fn is_about(decision: &Decision, call: &Execution) -> bool {
    let agrees = |a: &Option<Name>, b: &Option<Name>| a.is_none() || b.is_none() || is_same(a, b);
    agrees(&decision.call_id, &call.call_id) && agrees(&decision.tool, &call.tool)
}

fn is_same(a: &Option<Name>, b: &Option<Name>) -> bool {
    matches!((a, b), (Some(a), Some(b)) if a.tag == b.tag)
}

fn ran_as_stated(call: &Execution) -> bool {
    call.is_stated && call.outcome == Outcome::Ok
}

/// `spans` go from the outermost inwards.
fn merge<'f>(first: usize, spans: &mut [(&Node<'f>, &'f Execution)]) -> Option<Attempt<'f>> {
    let calls = || spans.iter().map(|&(_, call)| call);
    let &(outer_node, outer) = spans.first()?;
    // A failure anywhere counts. Otherwise the innermost span knows best whether the tool ran.
    let deciding = calls()
        .find(|call| call.outcome == Outcome::Error)
        .or_else(|| calls().find(|call| call.layer == Layer::Detail && ran_as_stated(call)))
        .or_else(|| calls().rfind(|call| call.layer != Layer::Detail || call.outcome != Outcome::Ok));
    let mut decisions = Vec::new();
    let mut passed_on = false;
    for (depth, &(node, call)) in spans.iter().enumerate() {
        let before = decisions.len();
        decisions.extend(node.observation()?.decisions.iter().filter(|decision| is_about(decision, call)));
        // A clean MCP span inside the last one that decided shows that the call went on.
        let went_on = depth > 0 && call.layer != Layer::Detail && call.outcome == Outcome::Ok;
        passed_on = decisions.len() == before && (passed_on || went_on);
    }
    decisions.sort_by_key(|decision| decision.time);
    let mut line = Line {
        tool: outer.tool.as_ref(),
        server: calls()
            .filter_map(|call| call.server.as_ref())
            .min_by_key(|(clue, _)| *clue)
            .map(|(_, name)| name),
        agent: outer_node.agent,
        call_id: calls()
            .find_map(|call| call.call_id.as_ref())
            .or_else(|| decisions.iter().find_map(|decision| decision.call_id.as_ref())),
        start: spans.iter().map(|(node, _)| node.span.start).min()?,
        end: spans.iter().map(|(node, _)| node.span.end).max()?,
        // A detail whose call did not arrive cannot tell that it ran.
        outcome: deciding.map_or(Outcome::Unknown, |call| call.outcome),
        source: deciding.unwrap_or(outer).source,
        approved: calls().filter_map(|call| call.approved).min(),
        arguments: calls().find_map(|call| call.arguments),
        result: calls().find_map(|call| call.result),
        error: calls().find_map(|call| call.error),
        span_ids: Vec::new(),
        node: Some(first),
        has_tool_span: true,
        awaits_span: false,
        shown_to_run: passed_on || calls().any(ran_as_stated),
    };
    spans.sort_by_key(|(node, _)| node.span.start);
    line.span_ids = spans.iter().map(|(node, _)| node.id).collect();
    Some(Attempt { line, decisions })
}
