//! Merges the nested spans of one execution: the framework's, the MCP client's and the MCP server's.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::Line;
use super::names::{self, contents_differ, differ, is_same};
use super::tree::{Node, Place, Tree};
use crate::capture::facts::{Basis, Decision, Execution, Layer, Name};
use crate::evidence::tools::words;
use crate::evidence::{BlindSpot, Code, Outcome};

/// One try at a call, with the decisions that its own spans carry about it.
pub(super) struct Attempt<'f> {
    pub(super) line: Line<'f>,
    pub(super) decisions: Vec<&'f Decision>,
}

/// A tool span, with its place in the tree.
#[derive(Clone, Copy)]
struct ToolSpan<'t, 'f> {
    place: Place,
    node: &'t Node<'f>,
    call: &'f Execution,
}

pub(super) fn attempts<'f>(tree: &Tree<'f>, gaps: &mut BTreeSet<Code>) -> Vec<Attempt<'f>> {
    let tool_span = |place: Place| {
        Some(ToolSpan { place, node: &tree.nodes[place], call: tree.nodes[place].execution()? })
    };
    let nested = || {
        (0..tree.nodes.len()).filter_map(tool_span).map(|span| (span, span.node.outer.and_then(tool_span)))
    };

    // For each tool span, whether the MCP calls directly inside it are all of one tool.
    let mut only_inner: HashMap<Place, (Option<&Name>, bool)> = HashMap::default();
    for (span, outer) in
        nested().filter_map(|(span, outer)| Some((span, outer?))).filter(|(span, _)| span.call.layer.is_mcp())
    {
        let (tool, is_only) = only_inner.entry(outer.place).or_insert((span.call.tool.as_ref(), true));
        *is_only &= !differ(*tool, span.call.tool.as_ref());
    }

    let mut inner: HashMap<Place, ToolSpan> = HashMap::default();
    let mut details: HashMap<Place, Vec<ToolSpan>> = HashMap::default();
    // The outermost span of each attempt, and the call around it if it is a further try of that call.
    let mut outermost = Vec::new();
    for (span, outer) in nested() {
        gaps.extend(span.call.dropped_data.then_some(Code::DataDropped));
        let has_one_tool =
            |outer: ToolSpan| only_inner.get(&outer.place).is_some_and(|&(_, is_only)| is_only);
        match outer.filter(|outer| outer.call.layer != Layer::Detail) {
            Some(outer) if span.call.layer == Layer::Detail => {
                details.entry(outer.place).or_default().push(span)
            }
            // A second inner span is a second execution, and so a line of its own.
            Some(outer) if is_same_call(outer, span, has_one_tool(outer)) => {
                match inner.contains_key(&outer.place) {
                    true => outermost.push((span, Some(outer))),
                    false => drop(inner.insert(outer.place, span)),
                }
            }
            _ => {
                gaps.extend((span.call.layer == Layer::McpServer).then_some(Code::CallerMissing));
                outermost.push((span, None));
            }
        }
    }

    // A tool that went on to a call, an agent or a model of its own did run, whatever its error says.
    let is_work = |node: &Node| {
        node.observation().is_some_and(|observation| observation.is_agent || observation.reply.is_some())
    };
    let further_calls = outermost.iter().filter(|(_, around)| around.is_none()).map(|(span, _)| span.node);
    let working: HashSet<Place> = further_calls
        .chain(tree.nodes.iter().filter(|node| is_work(node)))
        .filter_map(|node| node.outer)
        .collect();

    let mut spans = Vec::new();
    let attempt = |(first, around): (ToolSpan<'_, 'f>, Option<ToolSpan<'_, 'f>>)| {
        spans.clear();
        for span in std::iter::successors(tool_span(first.place), |span| inner.get(&span.place).copied()) {
            spans.push(span);
            spans.extend(details.get(&span.place).into_iter().flatten());
        }
        let mut attempt = merge(&mut spans)?;
        let line = &mut attempt.line;
        if (line.outcome, line.basis) == (Outcome::Denied, Basis::Wording)
            && spans.iter().any(|span| working.contains(&span.place))
        {
            line.outcome = Outcome::Error;
        }
        attempt.line.tool = around.and_then(|around| around.call.tool.as_ref()).or(attempt.line.tool);
        Some(attempt)
    };
    outermost.into_iter().filter_map(attempt).collect()
}

/// Whether a decision on a tool span is about that span's call, and not about one that the tool made.
pub(super) fn is_about(decision: &Decision, call: &Execution) -> bool {
    !differ(decision.call_id.as_ref(), call.call_id.as_ref())
        && !differ(decision.tool.as_ref(), call.tool.as_ref())
}

/// Whether `inner` is another layer's span of the `outer` call, and not a call that the outer tool makes.
fn is_same_call(outer: ToolSpan, inner: ToolSpan, is_only_inner_tool: bool) -> bool {
    let (outer_id, inner_id) = (outer.call.call_id.as_ref(), inner.call.call_id.as_ref());
    let (outer_tool, inner_tool) = (outer.call.tool.as_ref(), inner.call.tool.as_ref());
    if !inner.call.layer.is_mcp() {
        // Two instrumentations can each report one call. A tool that calls itself is reported twice by the same.
        let dialects =
            |span: ToolSpan| span.node.observation().map(|observation| observation.dialects.clone());
        let is_reported_twice =
            is_same(outer_id, inner_id) || !differ(outer_id, inner_id) && dialects(outer) != dialects(inner);
        return is_same(outer_tool, inner_tool) && is_reported_twice;
    }
    let Some((outer_tool, inner_tool)) = outer_tool.zip(inner_tool) else { return true };
    match names::prefix(outer_tool, inner_tool) {
        Some(prefix) if prefix.is_empty() => true,
        Some(prefix) => {
            let server = inner.call.server.as_ref().and_then(|server| server.name.clear()).map(words);
            let is_server_prefix = server.is_some_and(|server| prefix.ends_with(&server));
            (is_only_inner_tool || is_server_prefix)
                && !contents_differ(outer.call.arguments, inner.call.arguments)
        }
        // A gateway's span can have the prefixed name inside a span with the bare one.
        None => outer.call.layer.is_mcp() && names::prefix(inner_tool, outer_tool).is_some(),
    }
}

fn ran_as_stated(call: &Execution) -> bool {
    call.basis == Basis::Stated && call.outcome == Outcome::Ok
}

/// The span that knows best how the call ended. `spans` go from the outermost inwards.
fn deciding<'f>(spans: &[ToolSpan<'_, 'f>]) -> Option<&'f Execution> {
    let calls = || spans.iter().map(|span| span.call);
    let is_layer = |call: &Execution| call.layer != Layer::Detail;
    // The layers around a refusal report it as a failure. It counts unless the call got further in.
    let mut from_last_success =
        calls().rev().take_while(|call| !(is_layer(call) && call.outcome == Outcome::Ok));
    from_last_success
        .find(|call| is_layer(call) && call.outcome == Outcome::Denied)
        .or_else(|| calls().find(|call| call.outcome == Outcome::Error))
        .or_else(|| calls().find(|call| !is_layer(call) && ran_as_stated(call)))
        // Otherwise the innermost span decides. A clean `Detail` span says nothing, since it may be only a wait.
        .or_else(|| calls().rfind(|call| is_layer(call) || call.outcome != Outcome::Ok))
}

/// `spans` go from the outermost inwards.
fn merge<'f>(spans: &mut [ToolSpan<'_, 'f>]) -> Option<Attempt<'f>> {
    let calls = || spans.iter().map(|span| span.call);
    let &outer = spans.first()?;
    let deciding = deciding(spans);
    let outcome = deciding.map_or(Outcome::Unknown, |call| call.outcome);

    let mut decisions = Vec::new();
    let mut passed_on = false;
    for (depth, ToolSpan { node, call, .. }) in spans.iter().enumerate() {
        let before = decisions.len();
        decisions.extend(node.observation()?.decisions.iter().filter(|decision| is_about(decision, call)));
        // A clean MCP span inside the last one that decided shows that the call went on.
        let went_on = depth > 0 && call.layer.is_mcp() && call.outcome == Outcome::Ok;
        passed_on = decisions.len() == before && (passed_on || went_on);
    }
    decisions.sort_by_key(|decision| decision.time);

    let result = calls().find_map(|call| call.result);
    let mut blind_spots: Vec<_> = calls().flat_map(|call| &call.blind_spots).copied().collect();
    // One layer that can tell a refusal from a failure is enough.
    let can_tell =
        |call: &Execution| call.outcome == Outcome::Error && !call.blind_spots.contains(&BlindSpot::Refusals);
    if outcome != Outcome::Error || calls().any(can_tell) {
        blind_spots.retain(|&spot| spot != BlindSpot::Refusals);
    }
    let mut line = Line {
        tool: calls().find_map(|call| call.tool.as_ref()),
        server: calls()
            .filter_map(|call| call.server.as_ref())
            .min_by_key(|server| server.clue)
            .map(|server| &server.name),
        agent: outer.node.agent,
        call_id: calls()
            .find_map(|call| call.call_id.as_ref())
            .or_else(|| decisions.iter().find_map(|decision| decision.call_id.as_ref())),
        start: spans.iter().map(|span| span.node.span.start).min()?,
        end: spans.iter().map(|span| span.node.span.end).max()?,
        outcome,
        source: deciding.unwrap_or(outer.call).source,
        approved: calls().filter_map(|call| call.approved).min(),
        approver: spans.iter().find_map(|span| span.node.observation()?.approver),
        arguments: calls().find_map(|call| call.arguments),
        result,
        error: calls().find_map(|call| call.error),
        has_tool_span: true,
        node: Some(outer.place),
        scope: outer.node.scope,
        purpose: outer.call.purpose,
        basis: deciding
            .map(|call| call.basis)
            .filter(|&basis| result.is_none() || basis == Basis::Wording)
            .unwrap_or_default(),
        blind_spots,
        is_shown_to_run: passed_on || calls().any(ran_as_stated),
        ..Line::default()
    };
    spans.sort_by_key(|span| span.node.span.start);
    line.span_ids = spans.iter().map(|span| span.node.id).collect();
    Some(Attempt { line, decisions })
}
