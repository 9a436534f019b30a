//! Finds the requests that were answered by passing the conversation to another agent.
//!
//! Some emitters give a handoff a span that names only the next agent. Others give it none: one agent's span ends
//! right after the model's reply, and another's begins beside it.

use foldhash::{HashMap, HashSet};

use super::Line;
use super::requests::Asked;
use super::tree::{Place, Tree};
use super::turns::{Turn, Turns};
use crate::capture::facts::{CLOCK_RESOLUTION, Purpose};
use crate::evidence::Outcome;
use crate::evidence::tools::{HANDOFF_PREFIX, words};

/// The longest that a handoff itself is taken to last.
const MAX_DELAY: u64 = 1_000_000_000;

pub(super) struct Handoffs<'t, 'f> {
    tree: &'t Tree<'f>,
    turns: &'t Turns,
    /// For each agent's span, that of the other agent which came next under the same workflow.
    successors: HashMap<Place, Place>,
    /// An agent that goes on for longer after a reply may have made a call and a further turn whose spans were lost.
    shortest_turn: u64,
}

impl<'t, 'f> Handoffs<'t, 'f> {
    pub(super) fn new(tree: &'t Tree<'f>, turns: &'t Turns) -> Self {
        let (mut successors, mut last_under) = (HashMap::default(), HashMap::default());
        for (place, node) in tree
            .nodes
            .iter()
            .enumerate()
            .filter(|&(place, node)| node.scope == Some(place) && node.outer.is_none())
        {
            let Some(workflow) = node.parent.and_then(|parent| tree.nodes[parent].scope) else { continue };
            let Some(before) = last_under.insert(workflow, place) else { continue };
            let earlier = &tree.nodes[before];
            let follows = (earlier.span.end.saturating_sub(CLOCK_RESOLUTION)
                ..earlier.span.end.saturating_add(MAX_DELAY))
                .contains(&node.span.start);
            if follows && super::names::differ(earlier.agent, node.agent) {
                successors.insert(before, place);
            }
        }
        let shortest_turn = turns.all.iter().map(|turn| turn.end - turn.start).min().unwrap_or(0);
        Self { tree, turns, successors, shortest_turn }
    }

    /// Removes the handoffs from `unanswered`, and gives each a line.
    pub(super) fn answer(&self, unanswered: &mut Vec<Asked<'f>>, lines: &mut Vec<Line<'f>>) {
        let scope = |asked: &Asked| self.tree.nodes[asked.node?].scope;
        let spare_spans = lines
            .iter()
            .enumerate()
            .filter(|(_, line)| line.purpose == Purpose::Handoff && line.request.is_none());
        let mut spare_spans: HashMap<_, _> =
            spare_spans.filter_map(|(index, line)| Some((line.scope?, index))).collect();
        let with_span: HashSet<_> = lines
            .iter()
            .filter(|line| line.purpose == Purpose::Handoff)
            .filter_map(|line| line.scope)
            .collect();
        let mut counts: HashMap<_, usize> = HashMap::default();
        unanswered.iter().for_each(|asked| *counts.entry((scope(asked), asked.start)).or_default() += 1);

        unanswered.retain(|asked| {
            let Some(agent) = scope(asked).filter(|&agent| self.is_last_turn(agent, asked.end)) else {
                return true;
            };
            // The application can give the tool any name. Then it must be the only request that is left of its turn.
            let is_alone = counts.get(&(Some(agent), asked.start)) == Some(&1);
            if with_span.contains(&agent) {
                let span = is_alone.then(|| spare_spans.remove(&agent)).flatten();
                return span.inspect(|&index| lines[index].take_request(*asked)).is_none();
            }
            let is_handoff =
                self.has_default_name(asked, agent) || is_alone && self.hands_off_at_once(agent, asked.end);
            lines.extend(
                is_handoff.then(|| Line { purpose: Purpose::Handoff, ..asked.line(self.tree, Outcome::Ok) }),
            );
            !is_handoff
        });
    }

    /// Whether a turn whose output was not captured asked for a handoff.
    pub(super) fn explains(&self, turn: &Turn) -> bool {
        turn.scope.is_some_and(|agent| {
            self.is_last_turn(agent, turn.end) && self.hands_off_at_once(agent, turn.end)
        })
    }

    fn is_last_turn(&self, agent: Place, turn_end: u64) -> bool {
        self.turns.next_start(Some(agent), turn_end).is_none()
    }

    fn hands_off_at_once(&self, agent: Place, turn_end: u64) -> bool {
        // Elsewhere, one agent after another is just a workflow's sequence.
        self.tree.nodes[agent].observation().is_some_and(|agent| agent.hands_off_without_span)
            && self.successors.contains_key(&agent)
            && self.tree.nodes[agent].span.end.saturating_sub(turn_end) < self.shortest_turn.min(MAX_DELAY)
    }

    fn has_default_name(&self, asked: &Asked, agent: Place) -> bool {
        let next = self.successors.get(&agent).and_then(|&next| self.tree.nodes[next].agent?.clear());
        let target = asked.request.tool.clear().and_then(|tool| tool.strip_prefix(HANDOFF_PREFIX));
        next.zip(target).is_some_and(|(next, target)| words(next) == words(target))
    }
}
