//! Checks the turns of which only the finish reason tells that the model asked for a tool.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::Line;
use super::tree::Place;
use super::turns::{Turn, Turns};
use crate::capture::facts::CLOCK_RESOLUTION;

/// The turns that asked for some tool, but after which no call began before their agent's next turn.
pub(super) fn unanswered<'t>(turns: &'t Turns, lines: &[Line]) -> Vec<&'t Turn> {
    let mut asking: Vec<_> = turns.all.iter().filter(|turn| turn.asks_for_unknown_tool()).collect();
    // An agent's span repeats what its turns say. It is all there is where they have no spans.
    let has_turn_inside = |summary: &Turn| {
        let first = turns.all.partition_point(|turn| turn.start < summary.start);
        turns.all.get(first).is_some_and(|turn| turn.start <= summary.end)
    };
    let lone_summaries =
        turns.summaries.iter().filter(|summary| summary.asks_for_unknown_tool() && !has_turn_inside(summary));
    asking.extend(lone_summaries);
    if asking.is_empty() {
        return asking;
    }

    // The starts of the calls that answer no known request, by agent. An emitter may put calls and turns under
    // different spans, so calls of an agent that has no turns are under `None`, where any turn can take them.
    let mut starts: HashMap<Option<Place>, Vec<u64>> = HashMap::default();
    for line in lines.iter().filter(|line| line.request.is_none() || line.precedes_request) {
        starts.entry(line.scope.filter(|_| turns.has_any_in(line.scope))).or_default().push(line.start);
    }
    let sorted = |(scope, mut starts): (_, Vec<u64>)| {
        starts.sort_unstable();
        (scope, VecDeque::from(starts))
    };
    let mut starts: HashMap<_, _> = starts.into_iter().map(sorted).collect();

    asking.sort_by_key(|turn| turn.start);
    asking.retain(|turn| {
        let after_turn = turn.end.saturating_sub(CLOCK_RESOLUTION).max(turn.start.saturating_add(1));
        let deadline = turns.next_start(turn.scope, after_turn).unwrap_or(u64::MAX);
        let mut take = |scope| {
            let Some(starts) = starts.get_mut(&scope) else { return false };
            starts.drain(..starts.partition_point(|&start| start < turn.start));
            starts.front().is_some_and(|&start| start <= deadline) && starts.pop_front().is_some()
        };
        !(take(turn.scope) || take(None))
    });
    asking
}
