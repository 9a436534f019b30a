//! Ties a call's pauses, decisions and executions together by its id.
//!
//! Ids repeat, so an id joins only what is still open: after a call has run, the same id is a new call.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::attempts::{Attempt, is_about};
use super::tree::Tree;
use super::{Line, Log};
use crate::capture::facts::{Answer, Carrier, Decision, Name};
use crate::evidence::{Code, Outcome, Source, SpanId};
use crate::vault::Tag;

enum Step<'f> {
    Decision(Placed<'f>),
    Attempt(Attempt<'f>),
}

/// A decision with the span that carried it.
#[derive(Clone, Copy)]
struct Placed<'f> {
    decision: &'f Decision,
    span: Option<SpanId>,
    node: Option<usize>,
    agent: Option<&'f Name>,
}

/// The latest line under one tool and call id.
struct Latest<'f> {
    line: usize,
    decision: Option<&'f Decision>,
}

pub(super) fn lines<'f>(
    tree: &Tree<'f>,
    attempts: Vec<Attempt<'f>>,
    logs: &'f [Log],
    gaps: &mut BTreeSet<Code>,
) -> Vec<Line<'f>> {
    let decisions = loose_decisions(tree, logs);
    if decisions.is_empty()
        && attempts.iter().all(|attempt| attempt.line.outcome.ran() && attempt.decisions.is_empty())
    {
        return attempts.into_iter().map(|attempt| attempt.line).collect();
    }

    let mut steps: Vec<_> =
        decisions.into_iter().map(Step::Decision).chain(attempts.into_iter().map(Step::Attempt)).collect();
    steps.sort_by_key(|step| match step {
        Step::Decision(placed) => placed.decision.time,
        Step::Attempt(attempt) => attempt.line.start,
    });
    let mut lines: Vec<Line> = Vec::new();
    let mut latest: HashMap<(Option<Tag>, Option<Tag>), Latest> = HashMap::default();
    let mut last_tools: HashMap<Tag, &Name> = HashMap::default();
    let mut last_ends: HashMap<Option<Tag>, u64> = HashMap::default();
    let tag = |name: Option<&Name>| name.map(|name| name.tag);
    for (next_tool, step) in next_tools(&steps).into_iter().zip(steps) {
        if let Some((call_id, tool)) = step.id_and_tool() {
            last_tools.insert(call_id, tool);
        }
        match step {
            Step::Decision(placed) => {
                let decision = placed.decision;
                let call_id = tag(decision.call_id.as_ref());
                let open_under = |tool| {
                    latest
                        .get(&(tag(tool), call_id))
                        .filter(|open| belongs(decision, &lines[open.line], open.decision))
                };
                // A decision may give only the id. It is about the open call with that id, or else the next.
                let last_tool = call_id.and_then(|id| last_tools.get(&id).copied());
                let open_tool = last_tool.filter(|&tool| open_under(Some(tool)).is_some());
                let tool = decision.tool.as_ref().or(open_tool).or(next_tool).or(last_tool);
                let open = open_under(tool);
                let line = open.map_or(lines.len(), |open| open.line);
                if line == lines.len() {
                    lines.push(placed.line(tool));
                }
                lines[line].decide(decision);
                if call_id.is_none() && last_ends.get(&tag(tool)).is_some_and(|&end| decision.time <= end) {
                    lines[line].awaits_span = false;
                }
                latest.insert((tag(tool), call_id), Latest { line, decision: Some(decision) });
            }
            Step::Attempt(Attempt { line: next, decisions }) => {
                let key = (tag(next.tool), tag(next.call_id));
                for tool in [key.0, None] {
                    last_ends.insert(tool, next.end);
                    if let Some(yes) = latest.get(&(tool, None)) {
                        lines[yes.line].awaits_span = false;
                    }
                }
                let open =
                    latest.get(&key).filter(|open| next.call_id.is_some() && lines[open.line].awaits(&next));
                let (line, decision) = open.map_or((lines.len(), None), |open| (open.line, open.decision));
                match lines.get_mut(line) {
                    Some(earlier) => earlier.resume(next),
                    None => lines.push(next),
                }
                let mut asked = false;
                for decision in &decisions {
                    asked |= decision.answer == Answer::Asked;
                    lines[line].decide_during(decision.answer, asked);
                }
                lines[line].settle(decisions.last().copied());
                if key.1.is_some() {
                    latest.insert(key, Latest { line, decision: decisions.last().copied().or(decision) });
                }
            }
        }
    }
    // A yes without an id cannot be told from the call that follows it, so it gets no line. If none does, that is a gap.
    let is_bare_yes =
        |line: &Line| !line.has_tool_span && line.call_id.is_none() && line.outcome == Outcome::Unknown;
    gaps.extend(
        lines.iter().any(|line| is_bare_yes(line) && line.awaits_span).then_some(Code::RequestUnmatched),
    );
    lines.retain(|line| !is_bare_yes(line));
    lines
}

/// For each step, the tool that the next step with the same call id names.
fn next_tools<'f>(steps: &[Step<'f>]) -> Vec<Option<&'f Name>> {
    let mut later = HashMap::default();
    let mut tools = vec![None; steps.len()];
    for (step, slot) in steps.iter().zip(&mut tools).rev() {
        later.extend(step.id_and_tool());
        if let Step::Decision(placed) = step {
            *slot = placed.decision.call_id.as_ref().and_then(|id| later.get(&id.tag).copied());
        }
    }
    tools
}

/// The decisions that are not on their own call's span, in an order that arrival does not change.
fn loose_decisions<'f>(tree: &Tree<'f>, logs: &'f [Log]) -> Vec<Placed<'f>> {
    let mut placed = Vec::new();
    let mut place = |decision, span, node: Option<usize>, own_agent: Option<&'f Name>| {
        placed.push(Placed { decision, span, node, agent: own_agent.or_else(|| tree.nodes[node?].agent) });
    };
    for (index, node) in tree.nodes.iter().enumerate() {
        let decisions = node.observation().into_iter().flat_map(|observation| &observation.decisions);
        for decision in
            decisions.filter(|decision| node.execution().is_none_or(|call| !is_about(decision, call)))
        {
            place(decision, Some(node.id), Some(index), None);
        }
    }
    let mut logs: Vec<_> = logs.iter().filter(|log| !log.observation.decisions.is_empty()).collect();
    logs.sort_by_key(|log| (log.time, log.observation.decisions[0].answer, log.id));
    for log in logs {
        for decision in &log.observation.decisions {
            place(
                decision,
                log.span,
                log.span.and_then(|span| tree.find(span)),
                log.observation.agent.as_ref(),
            );
        }
    }
    placed
}

/// Whether `decision` is about `line`, whose last decision was `last`, and not about a new call with the same id.
fn belongs(decision: &Decision, line: &Line, last: Option<&Decision>) -> bool {
    // One decision is often reported twice: as an event and as a log record, or in two agents' inputs.
    let repeats = last.is_some_and(|last| {
        last.answer == decision.answer
            && match (last.carrier, decision.carrier) {
                (Carrier::Message(earlier), Carrier::Message(later)) => earlier == later,
                (earlier, later) => earlier != later,
            }
    });
    match line.outcome {
        _ if repeats || line.has_tool_span && decision.time <= line.end => true,
        Outcome::Pending => decision.call_id.is_some() || decision.answer != Answer::Asked,
        Outcome::Unknown => line.awaits_span,
        // A change of mind, or the reason for a refusal that the tool span has shown.
        Outcome::Denied => match decision.answer {
            Answer::Approved => decision.call_id.is_some(),
            Answer::Denied | Answer::Blocked => last.is_none(),
            Answer::Allowed | Answer::Asked => false,
        },
        Outcome::Ok | Outcome::Error => false,
    }
}

impl<'f> Step<'f> {
    fn id_and_tool(&self) -> Option<(Tag, &'f Name)> {
        match self {
            Self::Decision(Placed { decision, .. }) => {
                Some((decision.call_id.as_ref()?.tag, decision.tool.as_ref()?))
            }
            Self::Attempt(Attempt { line, .. }) => Some((line.call_id?.tag, line.tool?)),
        }
    }
}

impl<'f> Placed<'f> {
    fn line(self, tool: Option<&'f Name>) -> Line<'f> {
        Line {
            tool,
            server: self.decision.server.as_ref(),
            agent: self.agent,
            call_id: self.decision.call_id.as_ref(),
            start: self.decision.time,
            end: self.decision.time,
            outcome: Outcome::Unknown,
            source: source(self.decision),
            approved: None,
            arguments: self.decision.arguments,
            result: None,
            error: None,
            span_ids: self.span.into_iter().collect(),
            node: self.node,
            has_tool_span: false,
            awaits_span: false,
            shown_to_run: false,
        }
    }
}

impl<'f> Line<'f> {
    fn decide(&mut self, decision: &Decision) {
        self.decide_during(decision.answer, self.outcome == Outcome::Pending);
        if self.has_tool_span && self.outcome.ran() {
            if decision.time <= self.end {
                self.settle(Some(decision));
            }
            return;
        }
        let outcome = match decision.answer {
            Answer::Asked => Outcome::Pending,
            Answer::Blocked | Answer::Denied => Outcome::Denied,
            // Until its tool span arrives, nothing shows whether it ran.
            Answer::Allowed | Answer::Approved => Outcome::Unknown,
        };
        (self.outcome, self.source) = (outcome, source(decision));
        self.awaits_span = outcome == Outcome::Unknown;
        if !self.has_tool_span {
            self.end = decision.time;
        }
    }

    /// `allow` may come from a rule, unless it answers a request for approval.
    fn decide_during(&mut self, answer: Answer, asked: bool) {
        match answer {
            Answer::Approved => self.approved = Some(true),
            Answer::Allowed if asked => self.approved = Some(true),
            Answer::Denied => self.approved = Some(false),
            Answer::Allowed | Answer::Asked | Answer::Blocked => {}
        }
    }

    /// A tool span that ends on a refusal or a question, and shows no result, did not get to run the tool.
    fn settle(&mut self, last: Option<&Decision>) {
        let ran = self.shown_to_run || self.outcome != Outcome::Error && self.result.is_some();
        let Some(last) = last.filter(|_| !ran) else {
            return;
        };
        self.outcome = match last.answer {
            Answer::Asked => Outcome::Pending,
            Answer::Blocked | Answer::Denied => Outcome::Denied,
            Answer::Allowed | Answer::Approved => return,
        };
        (self.source, self.error) = (source(last), None);
    }

    fn awaits(&self, next: &Line) -> bool {
        match self.outcome {
            Outcome::Pending => true,
            Outcome::Unknown => self.awaits_span,
            Outcome::Denied if next.outcome == Outcome::Denied => !self.has_tool_span,
            Outcome::Denied => self.approved == Some(false) && next.outcome != Outcome::Pending,
            Outcome::Ok | Outcome::Error => false,
        }
    }

    /// The later attempt decides the outcome and supplies the values.
    fn resume(&mut self, mut next: Self) {
        if self.has_tool_span {
            (next.start, next.end) = (self.start, self.end.max(next.end));
            self.span_ids.append(&mut next.span_ids);
            next.span_ids = std::mem::take(&mut self.span_ids);
            next.arguments = next.arguments.or(self.arguments);
        }
        next.server = next.server.or(self.server);
        next.approved = next.approved.or(self.approved);
        *self = next;
    }
}

fn source(decision: &Decision) -> Source {
    match decision.carrier {
        Carrier::SpanEvent | Carrier::LogRecord => Source::Event,
        Carrier::Message(_) => Source::Message,
    }
}
