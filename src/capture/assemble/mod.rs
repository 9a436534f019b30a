//! A pure function from a run's facts to its calls and gaps. The order of the facts does not matter.
//!
//! [`Facts::assemble`] names the steps, each of which has a module here.

mod attempts;
mod conflicts;
mod conversation;
mod decisions;
mod doubts;
mod finish_reasons;
mod handoffs;
mod line;
mod names;
mod requests;
mod stages;
mod timeline;
mod tree;
mod turns;

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

pub(crate) use self::conversation::{CallKey, ConversationKeys, Decided, KeyKind};
pub(crate) use self::line::Line;

use self::handoffs::Handoffs;
use self::tree::{Node, Top, Tree};
use self::turns::Turns;
use super::facts::{Continuation, Fact, Log, Observation, Request, Span};
use super::record::{Damaged, Record, RecordId};
use crate::evidence::{BlindSpot, Code, Commitment, Coverage, Outcome, Root, RunId, SpanId, ToolList};
use crate::vault::{IntakeKey, Tag};

/// The facts of one run, each once.
#[derive(Default)]
pub(crate) struct Facts {
    records: u32,
    spans: Vec<(SpanId, Span)>,
    /// Spans that came under an id which the run already had, with other contents.
    conflicting_spans: Vec<(SpanId, Span)>,
    logs: Vec<(RecordId, Log)>,
    continuations: Vec<Continuation>,
    /// The ids of the calls that an earlier run asked a person to approve.
    asked_earlier: HashSet<Tag>,
    /// The ids of those that an earlier run refused.
    refused_earlier: HashSet<Tag>,
    gaps: BTreeSet<Code>,
    /// The sealer's earlier commitments to names that it hides.
    pub(crate) hidden: HashMap<RecordId, Commitment>,
}

/// What a run's facts amount to.
pub(crate) struct Assembly<'f> {
    /// In the order of `seq`.
    pub(crate) lines: Vec<Line<'f>>,
    pub(crate) root: Root,
    /// Whether every call hangs under a root.
    pub(crate) rooted: bool,
    pub(crate) senders: Senders<'f>,
    /// Whose run it is.
    pub(crate) client: Tag,
    pub(crate) conversation: Option<Tag>,
    pub(crate) user: Option<Commitment>,
    pub(crate) declared_tools: Option<&'f ToolList>,
    pub(crate) declared_calls: Option<u32>,
    pub(crate) coverage: Vec<Coverage>,
    pub(crate) blind_spots: BTreeSet<BlindSpot>,
    pub(crate) continued_in: BTreeSet<RunId>,
    pub(crate) keys: ConversationKeys,
    /// Those that the manifest does not show by itself.
    pub(crate) gaps: BTreeSet<Code>,
    pub(crate) dialects: BTreeSet<&'f str>,
}

/// Who sent a run, which decides its policy.
pub(crate) struct Senders<'f> {
    /// The credentials that its spans came with: those of calls and agents first, earliest first.
    pub(crate) credentials: Vec<&'f str>,
    /// The services of its root and of its first call.
    pub(crate) services: [Option<&'f str>; 2],
}

impl Facts {
    pub(crate) fn with_capacity(records: u32) -> Self {
        Self { spans: Vec::with_capacity(records.min(1 << 16) as usize), ..Self::default() }
    }

    /// How many records were added.
    pub(crate) fn records(&self) -> u32 {
        self.records
    }

    /// Whether the trace is a run. A model's requests and refused spans are kept in case it becomes one.
    pub(crate) fn is_run(&self) -> bool {
        let of_spans = self
            .spans
            .iter()
            .chain(&self.conflicting_spans)
            .filter_map(|(_, span)| span.observation.as_deref());
        of_spans.chain(self.logs.iter().map(|(_, log)| &*log.observation)).any(Observation::opens_run)
    }

    /// Adds the records in `bytes`, which the store has admitted once each.
    pub(crate) fn add(&mut self, bytes: &[u8]) -> Result<(), Damaged> {
        for record in Record::all(bytes) {
            let record = record?;
            let span_id = SpanId(record.id.to_be_bytes());
            self.records += 1;
            match record.fact()? {
                Fact::Span(span) if record.is_conflicting() => self.conflicting_spans.push((span_id, span)),
                Fact::Span(span) => self.spans.push((span_id, span)),
                Fact::Log(log) => self.logs.push((record.id, log)),
                Fact::Refused => drop(self.gaps.insert(Code::DataDropped)),
                Fact::Conflict => drop(self.gaps.insert(Code::SpanConflict)),
                Fact::Hidden(commitment) => drop(self.hidden.insert(record.id, commitment)),
                Fact::Continued(continuation) => self.continuations.push(continuation),
                Fact::AskedEarlier(call_id) => drop(self.asked_earlier.insert(call_id)),
                Fact::RefusedEarlier(call_id) => drop(self.refused_earlier.insert(call_id)),
            }
        }
        Ok(())
    }

    /// Makes the names in the model's requests readable, after all records have been added.
    pub(crate) fn unmask(&mut self, key: &IntakeKey) {
        let spans = self.spans.iter_mut().chain(&mut self.conflicting_spans);
        let observations = spans
            .filter_map(|(_, span)| span.observation.as_deref_mut())
            .chain(self.logs.iter_mut().map(|(_, log)| &mut *log.observation));
        observations
            .flat_map(|observation| &mut observation.requests)
            .flat_map(Request::names_mut)
            .for_each(|name| name.unmask(key));
    }

    /// `client_of` tells whose run it is. Only that client's runs count as continuing it.
    pub(crate) fn assemble(&self, client_of: impl FnOnce(&Senders) -> Tag) -> Assembly<'_> {
        let tree = Tree::new(conflicts::resolve(&self.spans, &self.conflicting_spans));
        let logs = self.sorted_logs();
        let observations = || {
            tree.nodes.iter().filter_map(Node::observation).chain(logs.iter().map(|log| &*log.observation))
        };
        let turns = Turns::new(&tree, &logs);
        let asked = requests::distinct(&tree, &logs, turns.are_whole());
        let mut gaps = self.gaps.clone();

        // What the application's spans and decisions say was called.
        let mut attempts = attempts::attempts(&tree, &mut gaps);
        attempts.iter_mut().for_each(|attempt| turns.place(&mut attempt.line));
        let mut lines = timeline::lines(&tree, attempts, &logs, &asked, &mut gaps);
        lines.iter_mut().for_each(|line| self.complete_approval(&tree, line));

        // What the model asked for must each be one of those, a hosted call, a handoff, or left to a later run.
        let mut unanswered = requests::answer(&tree, asked, &mut lines);
        turns.recall_ids(&mut lines);
        let mut unanswered_turns = finish_reasons::unanswered(&turns, &lines);
        if !unanswered.is_empty() || !unanswered_turns.is_empty() {
            let handoffs = Handoffs::new(&tree, &turns);
            handoffs.answer(&mut unanswered, &mut lines);
            unanswered_turns.retain(|turn| !handoffs.explains(turn));
        }
        lines.sort_by_key(Line::order);
        let (root, root_node) = tree.root();
        let senders = Senders::new(&tree, root_node, &lines);
        let client = client_of(&senders);
        let conversation = observations().find_map(|observation| observation.conversation);
        let continuations: Vec<_> =
            self.continuations.iter().filter(|later| later.client == client).collect();
        let mut keys = ConversationKeys::of_answers(&tree, &turns, conversation, &lines);
        keys.add_open_requests(&tree, conversation, &continuations, &mut unanswered, &mut lines);
        let is_left_waiting = lines.iter().any(|line| line.outcome == Outcome::Pending && !line.is_continued);
        if !continuations.is_empty() {
            lines.sort_by_key(Line::order);
        }

        let reaches_root = |line: &Line| match line.node.map(|node| tree.nodes[node].top) {
            None | Some(Top::Local) => true,
            Some(Top::Remote) => root == Root::Remote,
            Some(Top::Missing) => false,
        };
        let rooted = root != Root::Missing && lines.iter().all(reaches_root);
        gaps.extend((root != Root::Missing && !rooted).then_some(Code::ParentMissing));
        gaps.extend(
            (is_left_waiting || !unanswered.is_empty() || !unanswered_turns.is_empty())
                .then_some(Code::RequestUnmatched),
        );
        gaps.extend(doubts::gaps(&tree, &turns, &lines));

        let declared_calls = declared(&tree, root_node, |observation| observation.declared_calls);
        Assembly {
            root,
            rooted,
            senders,
            client,
            conversation,
            user: observations().find_map(|observation| Some(observation.user?.commitment)),
            declared_tools: declared(&tree, root_node, |observation| observation.declared_tools.as_ref()),
            declared_calls,
            coverage: declared_calls
                .map(|_| Coverage::Count)
                .into_iter()
                .chain(turns.are_whole().then_some(Coverage::Requests))
                .collect(),
            blind_spots: doubts::blind_spots(&turns, &lines),
            continued_in: continuations.iter().map(|later| later.run).collect(),
            keys,
            lines,
            gaps,
            dialects: dialects(observations()),
        }
    }

    fn sorted_logs(&self) -> Vec<&Log> {
        let mut logs: Vec<_> = self.logs.iter().collect();
        logs.sort_by_key(|(id, log)| (log.time, *id));
        logs.into_iter().map(|(_, log)| log).collect()
    }

    /// Adds what is known of a call's approval from outside its own spans and decisions.
    fn complete_approval(&self, tree: &Tree, line: &mut Line) {
        // `allow` is a person's word if it answers a question, which an earlier run may have asked.
        if line.was_allowed && line.call_id.is_some_and(|id| self.asked_earlier.contains(&id.tag)) {
            line.approved.get_or_insert(true);
        }
        if line.outcome.ran() && line.approved.is_none() && !line.was_allowed {
            line.refusal_ignored |= line.call_id.is_some_and(|id| self.refused_earlier.contains(&id.tag));
        }
        if line.approved.is_some() {
            line.approver = line.approver.or_else(|| tree.nodes[line.node?].approver.copied());
        }
        line.is_approval_unproven &= line.approver.is_none();
    }
}

impl<'f> Senders<'f> {
    fn new(tree: &Tree<'f>, root: Option<&Node<'f>>, lines: &[Line]) -> Self {
        let first_call = lines.iter().find_map(|line| Some(&tree.nodes[line.node?]));
        let with_credential = tree.nodes.iter().filter(|node| node.span.sender.credential.is_some());
        let (acting, others): (Vec<&Node>, _) =
            with_credential.partition(|node| node.observation().is_some_and(Observation::opens_run));
        let mut credentials: Vec<_> = acting
            .into_iter()
            .chain(others)
            .filter_map(|node| node.span.sender.credential.as_deref())
            .collect();
        credentials.dedup();
        Self { credentials, services: [root, first_call].map(|node| node?.span.sender.service.as_deref()) }
    }
}

fn dialects<'f>(observations: impl Iterator<Item = &'f Observation>) -> BTreeSet<&'f str> {
    let mut dialects = BTreeSet::new();
    let mut last = "";
    for names in observations.map(|observation| observation.dialects.as_str()) {
        if std::mem::replace(&mut last, names) != names {
            dialects.extend(names.split_terminator(' '));
        }
    }
    dialects
}

/// What the root declares. An agent under an application's span may declare instead, if no other does.
fn declared<'f, T>(
    tree: &Tree<'f>,
    root: Option<&Node<'f>>,
    pick: impl Fn(&'f Observation) -> Option<T>,
) -> Option<T> {
    let mut all = tree.nodes.iter().filter_map(|node| pick(node.observation()?));
    root.and_then(Node::observation).and_then(&pick).or_else(|| all.next().filter(|_| all.next().is_none()))
}
