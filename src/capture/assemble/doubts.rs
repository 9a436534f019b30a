//! Checks for what cannot be true, or cannot be read, in a run's spans.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::Line;
use super::tree::{Node, Tree};
use super::turns::Turns;
use crate::capture::facts::{Content, Parent, Purpose};
use crate::evidence::{BlindSpot, Code};

const SECOND: u64 = 1_000_000_000;

/// From 2001 to 2200. A time in microseconds or milliseconds, read as nanoseconds, falls in 1970.
const PLAUSIBLE_TIMES: std::ops::Range<u64> = 978_307_200 * SECOND..7_258_118_400 * SECOND;

/// By how much a span may seem to start before its parent: in one process, and on another machine's clock.
const LOCAL_SKEW: u64 = SECOND;
const REMOTE_SKEW: u64 = 60 * SECOND;

pub(super) fn gaps(tree: &Tree, turns: &Turns, lines: &[Line]) -> impl Iterator<Item = Code> + use<> {
    let has_implausible_time = lines
        .iter()
        .any(|line| !PLAUSIBLE_TIMES.contains(&line.start) || !PLAUSIBLE_TIMES.contains(&line.end))
        || tree.nodes.iter().any(|node| node.execution().is_some() && is_out_of_order(tree, node));
    let found = [
        (Code::CallRepeated, has_repeated_call(lines)),
        (Code::OutputUnreadable, turns.may_hide_calls()),
        (Code::Sampled, tree.nodes.iter().any(|node| node.span.sampled)),
        (Code::TimeImplausible, has_implausible_time),
        (Code::ToolSpanUnread, has_unread_tool_span(tree, lines)),
    ];
    found.into_iter().filter_map(|(code, is_raised)| is_raised.then_some(code))
}

pub(super) fn blind_spots(turns: &Turns, lines: &[Line]) -> BTreeSet<BlindSpot> {
    let mut spots: BTreeSet<_> = lines.iter().flat_map(|line| &line.blind_spots).copied().collect();
    let lacks_content = |line: &Line| {
        line.outcome.ran()
            && line.purpose == Purpose::Call
            && line.arguments.is_none()
            && line.result.is_none()
    };
    spots.extend(lines.iter().any(lacks_content).then_some(BlindSpot::Content));
    // Only a model's output shows what its provider ran.
    spots.extend((!turns.are_whole()).then_some(BlindSpot::HostedTools));
    spots
}

fn is_out_of_order(tree: &Tree, node: &Node) -> bool {
    let skew = if matches!(node.span.parent, Parent::Local(_))
        && !node.execution().is_some_and(|call| call.layer.is_mcp())
    {
        LOCAL_SKEW
    } else {
        REMOTE_SKEW
    };
    node.span.is_reversed
        || node
            .parent
            .is_some_and(|parent| node.span.start.saturating_add(skew) < tree.nodes[parent].span.start)
}

/// A durable workflow that is replayed reports its finished calls again, under a new span of the agent.
fn has_repeated_call(lines: &[Line]) -> bool {
    if lines.windows(2).all(|pair| pair[0].scope == pair[1].scope) {
        return false;
    }
    let mut scopes = HashMap::default();
    lines.iter().filter(|line| line.outcome.ran()).any(|line| {
        let (Some(id), Some(tool)) = (line.call_id, line.tool) else { return false };
        let arguments = line.arguments.and_then(Content::known_tag);
        // A short id alone says little, since some models number their calls.
        (arguments.is_some() || id.is_long_id())
            && *scopes.entry((id.tag, tool.tag, arguments)).or_insert(line.scope) != line.scope
    })
}

/// Whether a span looks like a tool's, and is not just a wrapper or a step of a call that has a line.
fn has_unread_tool_span(tree: &Tree, lines: &[Line]) -> bool {
    let mut unread = tree
        .nodes
        .iter()
        .enumerate()
        .filter_map(|(place, node)| Some((place, node, node.observation()?.unread_tool?)))
        .peekable();
    if unread.peek().is_none() {
        return false;
    }
    let tool = |node: &Node| Some(node.execution()?.tool.as_ref()?.tag);
    let call_id = |node: &Node| Some(node.execution()?.call_id.as_ref()?.tag);
    let listed: HashSet<_> = tree
        .nodes
        .iter()
        .filter_map(tool)
        .chain(lines.iter().flat_map(|line| [line.tool, line.call_id]).flatten().map(|name| name.tag))
        .collect();
    // Each unread span that has a tool span directly inside, with that span's tool and also with `None`.
    let wrapping = tree
        .nodes
        .iter()
        .filter(|node| node.execution().is_some())
        .filter_map(|node| Some((node.unread_above?, tool(node))));
    let wrappers: HashSet<_> =
        wrapping.flat_map(|(wrapper, tool)| [(wrapper, tool), (wrapper, None)]).collect();
    unread.any(|(place, node, span)| {
        let is_wrapper = wrappers.contains(&(place, Some(span.name).filter(|_| span.is_named)));
        let is_step = node.outer.is_some_and(|outer| {
            [tool(&tree.nodes[outer]), call_id(&tree.nodes[outer])].contains(&Some(span.name))
                || !span.is_marked && !span.is_named
        });
        let only_mentions_tool = !span.is_marked && listed.contains(&span.name);
        !(is_wrapper || is_step || only_mentions_tool)
    })
}
