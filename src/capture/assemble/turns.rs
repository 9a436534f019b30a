//! A model's turns: each time that a model was asked, and what the record shows of its reply.
//!
//! One turn can be reported by nested spans and by log records, each of which has a part of the picture.

use foldhash::HashMap;

use super::Line;
use super::tree::{Place, Tree};
use crate::capture::facts::{Basis, CLOCK_RESOLUTION, Log, Observation, Output, PreviousCall, Reply};
use crate::evidence::Outcome;

pub(super) struct Turn {
    pub(super) start: u64,
    pub(super) end: u64,
    /// The span of the agent that asked.
    pub(super) scope: Option<Place>,
    /// The best that any of its reports shows.
    pub(super) output: Output,
    /// The calls whose results the model was given.
    pub(super) previous_calls: Vec<PreviousCall>,
    asks_for_tool: bool,
    has_requests: bool,
    offers_hosted_tools: bool,
    /// A report has messages in which a hosted call would stand.
    shows_hosted_tools: bool,
    failed: bool,
}

pub(super) struct Turns {
    /// By start.
    pub(super) all: Vec<Turn>,
    /// What the spans around turns say of the replies inside them. An agent's span may repeat its last one.
    pub(super) summaries: Vec<Turn>,
    /// The starts of each agent's turns, in rising order.
    starts: HashMap<Option<Place>, Vec<u64>>,
}

impl Turns {
    pub(super) fn new(tree: &Tree, logs: &[&Log]) -> Self {
        let reply = |place: Place| {
            tree.nodes[place].observation().and_then(|observation| Some((observation, observation.reply?)))
        };
        let mut inner_replies: HashMap<Place, usize> = HashMap::default();
        for above in (0..tree.nodes.len())
            .filter(|&place| reply(place).is_some())
            .filter_map(|place| tree.nodes[place].model_above)
        {
            *inner_replies.entry(above).or_default() += 1;
        }

        let (mut all, mut summaries) = (Vec::<Turn>::new(), Vec::new());
        let mut turn_of: HashMap<Place, usize> = HashMap::default();
        for (place, (observation, reply)) in
            tree.parents_first.iter().filter_map(|&place| Some((place, reply(place)?)))
        {
            let node = &tree.nodes[place];
            let own = || Turn::new(node.span.start, node.span.end, node.scope).with(observation, reply);
            if observation.is_agent || inner_replies.get(&place).is_some_and(|&count| count > 1) {
                summaries.push(own());
                continue;
            }
            let turn = node.model_above.and_then(|above| turn_of.get(&above).copied()).unwrap_or(all.len());
            turn_of.insert(place, turn);
            match all.get_mut(turn) {
                Some(outer) => outer.add(observation, reply),
                None => all.push(own()),
            }
        }
        for (log, reply) in logs.iter().filter_map(|log| Some((log, log.observation.reply?))) {
            let place = log.span.and_then(|span| tree.find(span));
            match place.and_then(|place| turn_of.get(&place)) {
                Some(&turn) => all[turn].add(&log.observation, reply),
                None => all.push(
                    Turn::new(log.time, log.time, place.and_then(|place| tree.nodes[place].scope))
                        .with(&log.observation, reply),
                ),
            }
        }

        all.sort_by_key(|turn| turn.start);
        let mut starts: HashMap<_, Vec<u64>> = HashMap::default();
        all.iter().for_each(|turn| starts.entry(turn.scope).or_default().push(turn.start));
        Self { all, summaries, starts }
    }

    /// Whether everything that a model asked for in this run could be read.
    pub(super) fn are_whole(&self) -> bool {
        let mut answered =
            self.all.iter().filter(|turn| !turn.failed || turn.output != Output::Absent).peekable();
        answered.peek().is_some()
            && answered.all(|turn| turn.output == Output::Whole && !turn.may_hide_calls())
    }

    /// Whether a reply may have had calls that cannot be seen.
    pub(super) fn may_hide_calls(&self) -> bool {
        self.all.iter().any(Turn::may_hide_calls)
            || !self.are_whole() && self.summaries.iter().any(Turn::may_hide_calls)
    }

    pub(super) fn has_any_in(&self, scope: Option<Place>) -> bool {
        self.starts.contains_key(&scope)
    }

    /// When this agent next asked a model, at `time` or after it.
    pub(super) fn next_start(&self, scope: Option<Place>, time: u64) -> Option<u64> {
        let starts = self.starts.get(&scope)?;
        starts.get(starts.partition_point(|&start| start < time)).copied()
    }

    /// Finds the ids of the calls that an agent resumed with, where their spans have none. Its first turn's input has them.
    pub(super) fn recall_ids(&self, lines: &mut [Line]) {
        let lacks_id =
            |line: &Line| line.is_before_any_turn && line.call_id.is_none() && line.request.is_none();
        if !lines.iter().any(lacks_id) {
            return;
        }
        let mut ids: HashMap<_, Vec<_>> = HashMap::default();
        for turn in self.all.iter().filter(|turn| self.next_start(turn.scope, 0) == Some(turn.start)) {
            turn.previous_calls
                .iter()
                .for_each(|call| ids.entry((turn.scope, call.tool)).or_default().push(call.call_id));
        }
        let mut spans: HashMap<_, Vec<_>> = HashMap::default();
        for line in lines.iter_mut().filter(|line| lacks_id(line)) {
            spans.entry((line.scope, line.tool.map(|tool| tool.tag))).or_default().push(line);
        }
        for ((scope, tool), lines) in spans {
            // If there are more ids than spans, some calls were refused, and nothing tells which.
            let ids = tool.and_then(|tool| ids.get(&(scope, tool))).filter(|ids| ids.len() == lines.len());
            lines
                .into_iter()
                .zip(ids.into_iter().flatten())
                .for_each(|(line, &id)| line.recalled_id = Some(id));
        }
    }

    /// Places a tool span among its agent's turns.
    ///
    /// Some emitters end a paused call as cleanly as a finished one. Without a result, only a later turn shows
    /// that the call finished, because a pause ends the agent's run.
    pub(super) fn place(&self, line: &mut Line) {
        line.is_before_any_turn = self.next_start(line.scope, 0).is_none_or(|first| first > line.start);
        let earliest_next = line.end.saturating_sub(CLOCK_RESOLUTION).max(line.start);
        let is_followed = || self.next_start(line.scope, earliest_next).is_some();
        match line.basis {
            Basis::Pauses | Basis::PausesAndRefusals if !is_followed() => {
                (line.outcome, line.may_be_paused) = (Outcome::Unknown, true)
            }
            Basis::PausesAndRefusals if line.is_before_any_turn => line.outcome = Outcome::Unknown,
            _ => {}
        }
    }
}

impl Turn {
    fn new(start: u64, end: u64, scope: Option<Place>) -> Self {
        Self {
            start,
            end,
            scope,
            output: Output::Absent,
            previous_calls: Vec::new(),
            asks_for_tool: false,
            has_requests: false,
            offers_hosted_tools: false,
            shows_hosted_tools: false,
            failed: false,
        }
    }

    /// Whether only its finish reason tells that the model asked for a tool.
    pub(super) fn asks_for_unknown_tool(&self) -> bool {
        self.asks_for_tool && !self.has_requests
    }

    fn may_hide_calls(&self) -> bool {
        self.output == Output::Unreadable
            || self.offers_hosted_tools && !self.shows_hosted_tools && !self.failed
    }

    fn with(mut self, observation: &Observation, reply: Reply) -> Self {
        self.add(observation, reply);
        self
    }

    fn add(&mut self, observation: &Observation, reply: Reply) {
        self.output = self.output.max(reply.output);
        self.asks_for_tool |= reply.asks_for_tool;
        self.has_requests |= !observation.requests.is_empty();
        self.offers_hosted_tools |= reply.offers_hosted_tools;
        self.shows_hosted_tools |= reply.output == Output::Whole && !reply.offers_hosted_tools;
        self.failed |= reply.failed;
        if self.previous_calls.is_empty() {
            self.previous_calls.clone_from(&observation.previous_calls);
        }
    }
}
