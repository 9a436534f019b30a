//! Goes through a run's decisions and tool spans in the order of time, and ties those of one call together.

use std::collections::{BTreeSet, VecDeque};

use foldhash::{HashMap, HashSet};

use super::Line;
use super::attempts::{Attempt, is_about};
use super::names::contents_differ;
use super::requests::Asked;
use super::stages::{Report, Stage, Subject};
use super::tree::{Place, Tree};
use crate::capture::facts::{Carrier, Decision, Log, Name};
use crate::evidence::{Code, Outcome, SpanId};
use crate::vault::Tag;

/// How many of a tool's open calls are compared with a span that has no id. It bounds the time for a large run.
const MAX_COMPARED: usize = 64;

enum Step<'f> {
    Decision(LooseDecision<'f>),
    Attempt(Box<Attempt<'f>>),
}

/// A decision that is not on its own call's span.
#[derive(Clone, Copy)]
struct LooseDecision<'f> {
    decision: &'f Decision,
    /// The span that carried it, or that was active when it was logged.
    span: Option<SpanId>,
    node: Option<Place>,
    /// The agent that a log record names.
    agent: Option<&'f Name>,
}

/// A tool and a call id, either of which may be missing.
type ToolAndId = (Option<Tag>, Option<Tag>);

/// A call so far, and the last decision about it.
#[derive(Clone, Copy)]
struct Latest<'f> {
    line: usize,
    decision: Option<&'f Decision>,
}

struct Timeline<'t, 'f> {
    tree: &'t Tree<'f>,
    lines: Vec<Line<'f>>,
    latest: HashMap<ToolAndId, Latest<'f>>,
    /// For each call id, the tool that was last named with it.
    last_tools: HashMap<Tag, &'f Name>,
    /// When the last span of each tool ended. Under `None` is the last of any tool.
    last_ends: HashMap<Option<Tag>, u64>,
    /// Each tool's calls that were open when last seen, oldest first. A span without an id may continue one.
    open: HashMap<Tag, VecDeque<usize>>,
    /// The id of each of the model's requests with the time of asking, sorted.
    asked: Vec<(Tag, u64)>,
}

pub(super) fn lines<'f>(
    tree: &Tree<'f>,
    attempts: Vec<Attempt<'f>>,
    logs: &[&'f Log],
    asked: &[Asked],
    gaps: &mut BTreeSet<Code>,
) -> Vec<Line<'f>> {
    let decisions = loose_decisions(tree, logs);
    if decisions.is_empty()
        && attempts.iter().all(|attempt| attempt.line.outcome.ran() && attempt.decisions.is_empty())
    {
        return attempts.into_iter().map(|attempt| attempt.line).collect();
    }
    let attempts = attempts.into_iter().map(|attempt| Step::Attempt(Box::new(attempt)));
    let mut steps: Vec<_> = decisions.into_iter().map(Step::Decision).chain(attempts).collect();
    steps.sort_by_key(Step::time);

    let mut asked: Vec<_> =
        asked.iter().filter_map(|asked| Some((asked.request.call_id.as_ref()?.tag, asked.start))).collect();
    asked.sort_unstable();
    let mut timeline = Timeline {
        tree,
        lines: Vec::new(),
        latest: HashMap::default(),
        last_tools: HashMap::default(),
        last_ends: HashMap::default(),
        open: HashMap::default(),
        asked,
    };
    for (next_tool, step) in next_tools(&steps).into_iter().zip(steps) {
        timeline.last_tools.extend(step.id_and_tool());
        match step {
            Step::Decision(loose) => timeline.add_decision(loose, next_tool),
            Step::Attempt(attempt) => timeline.add_attempt(*attempt),
        }
    }

    // A yes without an id cannot be told from the call that follows it, so it gets no line. If no call follows,
    // that is a gap.
    let mut lines = timeline.lines;
    gaps.extend(
        lines.iter().any(|line| is_bare_yes(line) && line.awaits_span).then_some(Code::RequestUnmatched),
    );
    lines.retain(|line| !is_bare_yes(line));
    lines
}

impl<'f> Timeline<'_, 'f> {
    /// `next_tool` is the tool that is next named with the decision's call id.
    fn add_decision(&mut self, loose: LooseDecision<'f>, next_tool: Option<&'f Name>) {
        let decision = loose.decision;
        let call_id = tag(decision.call_id.as_ref());
        let same_call_of = |tool| {
            self.latest.get(&(tag(tool), call_id)).copied().filter(|&latest| self.is_about(decision, latest))
        };
        // A decision may give only the id. It is about the open call with that id, or else about the next one.
        let last_tool = call_id.and_then(|id| self.last_tools.get(&id).copied());
        let open_tool = last_tool.filter(|&tool| same_call_of(Some(tool)).is_some());
        let tool = decision.tool.as_ref().or(open_tool).or(next_tool).or(last_tool);

        let index = same_call_of(tool).map_or(self.lines.len(), |latest| latest.line);
        if index == self.lines.len() {
            self.lines.push(loose.into_line(self.tree, tool));
            self.note_if_open(index, call_id.is_some());
        }
        let line = &mut self.lines[index];
        line.apply(decision);
        // A decision without an id that falls within a call of its tool has had its span.
        if call_id.is_none() && self.last_ends.get(&tag(tool)).is_some_and(|&end| decision.time <= end) {
            line.awaits_span = false;
        }
        self.latest.insert((tag(tool), call_id), Latest { line: index, decision: Some(decision) });
    }

    fn add_attempt(&mut self, Attempt { line: mut next, decisions }: Attempt<'f>) {
        let (tool, call_id) = (tag(next.tool), tag(next.call_id));
        for tool in [tool, None] {
            self.last_ends.insert(tool, next.end);
            if let Some(bare) =
                self.latest.get(&(tool, None)).filter(|latest| !self.lines[latest.line].has_tool_span)
            {
                self.lines[bare.line].awaits_span = false;
            }
        }
        let earlier = match call_id {
            Some(id) => self
                .latest
                .get(&(tool, call_id))
                .copied()
                .filter(|&latest| self.continues(&mut next, id, latest)),
            None => self.take_open_call(&next).map(|line| Latest { line, decision: None }),
        };
        let index = earlier.map_or(self.lines.len(), |earlier| earlier.line);
        match self.lines.get_mut(index) {
            Some(line) => line.resume(next),
            None => self.lines.push(next),
        }
        let line = &mut self.lines[index];
        decisions.iter().for_each(|decision| line.note_who_decided(decision));
        if let Some(last) = decisions.last() {
            // The span's own decisions overrule an earlier refusal.
            line.refusal_ignored = false;
            line.end_on(last);
        }
        line.refusal_ignored &= line.outcome.ran();

        let decision = decisions.last().copied().or(earlier.and_then(|earlier| earlier.decision));
        if let Some(id) = tag(line.call_id) {
            self.latest.insert((tool, Some(id)), Latest { line: index, decision });
        }
        let is_open = line.is_open();
        self.note_if_open(index, is_open);
    }

    /// Whether `decision` is about the `latest` call with its tool and id.
    fn is_about(&self, decision: &Decision, latest: Latest) -> bool {
        let line = &self.lines[latest.line];
        let is_during_span = line.has_tool_span && decision.time <= line.end;
        if is_during_span || latest.decision.is_some_and(|last| repeats(decision, last)) {
            return true;
        }
        let (stage, report) = (self.stage(latest), Report::from(decision.answer));
        // Without an id, a second question or a yes after a no is more likely about another call.
        let needs_id = matches!(
            (stage, report),
            (Stage::Waiting, Report::Question)
                | (Stage::RefusalDecided | Stage::RefusalShown | Stage::Refused, Report::Approval)
        );
        stage.subject_of(report) == Subject::Same && (decision.call_id.is_some() || !needs_id)
    }

    /// Whether the attempt `next` belongs to the `latest` call with its tool and `id`. Notes it if it defies a refusal.
    fn continues(&self, next: &mut Line, id: Tag, latest: Latest) -> bool {
        match self.stage(latest).subject_of(Report::of_span(next)) {
            Subject::Same => true,
            Subject::New => false,
            Subject::Defied => {
                // If the model used the id again after the refusal, this is a new call.
                let refused_at = self.lines[latest.line].end;
                let next_request =
                    self.asked.get(self.asked.partition_point(|&asked| asked <= (id, refused_at)));
                next.refusal_ignored = next_request.is_none_or(|&asked| asked > (id, next.start));
                next.refusal_ignored
            }
        }
    }

    /// The oldest call that a span without an id continues: one that was let through, or a paused one that it resumes.
    fn take_open_call(&mut self, next: &Line) -> Option<usize> {
        let (lines, open) = (&self.lines, self.open.get_mut(&next.tool?.tag)?);
        while open.front().is_some_and(|&index| !lines[index].is_open() && !lines[index].awaits_span) {
            open.pop_front();
        }
        let fits = |&index: &usize| {
            let line = &lines[index];
            let is_resumed = line.is_open()
                && line.has_tool_span
                && next.is_before_any_turn
                && line.scope != next.scope
                && line.end <= next.start;
            line.awaits_span || is_resumed && !contents_differ(line.arguments, next.arguments)
        };
        open.remove(open.iter().take(MAX_COMPARED).position(fits)?)
    }

    fn note_if_open(&mut self, index: usize, is_open: bool) {
        if let Some(tool) = self.lines[index].tool.filter(|_| is_open) {
            self.open.entry(tool.tag).or_default().push_back(index);
        }
    }

    fn stage(&self, latest: Latest) -> Stage {
        Stage::of(&self.lines[latest.line], latest.decision.map(|decision| decision.answer))
    }
}

impl<'f> Step<'f> {
    fn time(&self) -> u64 {
        match self {
            Self::Decision(loose) => loose.decision.time,
            Self::Attempt(attempt) => attempt.line.start,
        }
    }

    fn id_and_tool(&self) -> Option<(Tag, &'f Name)> {
        match self {
            Self::Decision(LooseDecision { decision, .. }) => {
                Some((decision.call_id.as_ref()?.tag, decision.tool.as_ref()?))
            }
            Self::Attempt(attempt) => Some((attempt.line.call_id?.tag, attempt.line.tool?)),
        }
    }
}

impl<'f> LooseDecision<'f> {
    fn into_line(self, tree: &Tree<'f>, tool: Option<&'f Name>) -> Line<'f> {
        let line = Line::reported_by(tree.at(self.node), self.decision.time);
        Line {
            tool,
            server: self.decision.server.as_ref(),
            agent: self.agent.or(line.agent),
            call_id: self.decision.call_id.as_ref(),
            span_ids: self.span.into_iter().collect(),
            is_before_any_turn: true,
            ..line
        }
    }
}

fn tag(name: Option<&Name>) -> Option<Tag> {
    name.map(|name| name.tag)
}

fn is_bare_yes(line: &Line) -> bool {
    !line.has_tool_span && line.call_id.is_none() && line.outcome == Outcome::Unknown
}

/// One decision is often reported twice: as an event and as a log record, or in two agents' inputs.
fn repeats(decision: &Decision, last: &Decision) -> bool {
    last.answer == decision.answer
        && match (last.carrier, decision.carrier) {
            (Carrier::Message(earlier), Carrier::Message(later)) => earlier == later,
            (earlier, later) => earlier != later,
        }
}

/// For each step, the tool that the next step with the same call id names.
fn next_tools<'f>(steps: &[Step<'f>]) -> Vec<Option<&'f Name>> {
    let mut later = HashMap::default();
    let mut tools = vec![None; steps.len()];
    for (step, slot) in steps.iter().zip(&mut tools).rev() {
        later.extend(step.id_and_tool());
        if let Step::Decision(loose) = step {
            *slot = loose.decision.call_id.as_ref().and_then(|id| later.get(&id.tag).copied());
        }
    }
    tools
}

/// In an order that does not depend on which arrived first.
fn loose_decisions<'f>(tree: &Tree<'f>, logs: &[&'f Log]) -> Vec<LooseDecision<'f>> {
    let mut loose = Vec::new();
    for (place, node) in tree.nodes.iter().enumerate() {
        let decisions = node.observation().into_iter().flat_map(|observation| &observation.decisions);
        let decisions =
            decisions.filter(|decision| node.execution().is_none_or(|call| !is_about(decision, call)));
        loose.extend(decisions.map(|decision| LooseDecision {
            decision,
            span: Some(node.id),
            node: Some(place),
            agent: None,
        }));
    }
    if tree.has_conflicts {
        // Of the two reports of one span, the one that refuses has the last word.
        loose.sort_by_key(|loose| loose.decision.answer.refuses());
    }
    let mut logs: Vec<_> = logs.iter().filter(|log| !log.observation.decisions.is_empty()).collect();
    logs.sort_by_key(|log| (log.time, log.observation.decisions[0].answer));
    // A record that version 1 of the store kept has another id than the same record sent again.
    let mut seen = HashSet::default();
    logs.retain(|log| {
        let gist = |decision: &Decision| {
            (Report::from(decision.answer) as u8, tag(decision.tool.as_ref()), tag(decision.call_id.as_ref()))
        };
        seen.insert((log.time, log.span, log.observation.decisions.iter().map(gist).collect::<Vec<_>>()))
    });
    for log in logs {
        let (span, node, agent) =
            (log.span, log.span.and_then(|span| tree.find(span)), log.observation.agent.as_ref());
        loose.extend(log.observation.decisions.iter().map(|decision| LooseDecision {
            decision,
            span,
            node,
            agent,
        }));
    }
    loose
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::capture::facts::Answer::{self, Allowed, Approved, Asked as Question, Blocked, Denied};
    use crate::capture::facts::{Observation, Shown};

    /// What is reported next about the call `c1` of the tool `refund`.
    #[derive(Clone, Copy)]
    enum Event {
        Decided(Answer),
        Span(Outcome),
    }
    use Event::{Decided, Span};

    /// Each resulting line as its outcome, its approval, and whether it ignored a refusal.
    fn lines_after(events: &[Event]) -> Vec<(Outcome, Option<bool>, bool)> {
        let [tool, id] = [(1, "refund"), (2, "c1")]
            .map(|(tag, text)| Name { tag: Tag(tag), shown: Shown::Clear(text.into()) });
        let (mut logs, mut attempts) = (Vec::new(), Vec::new());
        for (time, &event) in (1..).zip(events) {
            match event {
                Decided(answer) => {
                    let (tool, call_id) = (Some(tool.clone()), Some(id.clone()));
                    let decision = Decision {
                        answer,
                        carrier: Carrier::LogRecord,
                        time,
                        tool,
                        call_id,
                        server: None,
                        arguments: None,
                        approver: None,
                    };
                    logs.push(Log {
                        span: None,
                        time,
                        observation: Box::new(Observation {
                            decisions: vec![decision],
                            ..Observation::default()
                        }),
                    });
                }
                Span(outcome) => {
                    let line = Line {
                        tool: Some(&tool),
                        call_id: Some(&id),
                        start: time,
                        end: time,
                        outcome,
                        has_tool_span: true,
                        ..Line::default()
                    };
                    attempts.push(Attempt { line, decisions: Vec::new() });
                }
            }
        }
        let lines =
            lines(&Tree::new(Vec::new()), attempts, &Vec::from_iter(&logs), &[], &mut BTreeSet::new());
        lines.iter().map(|line| (line.outcome, line.approved, line.refusal_ignored)).collect()
    }

    #[test]
    fn a_pause_its_answer_and_the_execution_are_one_line() {
        let approved = [(Outcome::Ok, Some(true), false)];
        assert_eq!(lines_after(&[Span(Outcome::Pending), Decided(Approved), Span(Outcome::Ok)]), approved);
        assert_eq!(lines_after(&[Decided(Question), Decided(Allowed), Span(Outcome::Ok)]), approved);
        assert_eq!(
            lines_after(&[Span(Outcome::Pending), Decided(Denied)]),
            [(Outcome::Denied, Some(false), false)]
        );
    }

    #[test]
    fn a_rules_word_is_no_persons() {
        assert_eq!(lines_after(&[Decided(Allowed), Span(Outcome::Ok)]), [(Outcome::Ok, None, false)]);
        assert_eq!(lines_after(&[Decided(Question), Decided(Blocked)]), [(Outcome::Denied, None, false)]);
    }

    #[test]
    fn an_execution_ignores_a_refusal_unless_a_person_changed_their_mind() {
        assert_eq!(lines_after(&[Decided(Blocked), Span(Outcome::Error)]), [(Outcome::Error, None, true)]);
        assert_eq!(
            lines_after(&[Decided(Denied), Decided(Approved), Span(Outcome::Ok)]),
            [(Outcome::Ok, Some(true), false)]
        );
    }

    #[test]
    fn after_a_call_has_run_its_id_and_its_approval_are_used_up() {
        let lines = lines_after(&[Decided(Approved), Span(Outcome::Ok), Span(Outcome::Ok)]);
        assert_eq!(lines, [(Outcome::Ok, Some(true), false), (Outcome::Ok, None, false)]);
    }
}
