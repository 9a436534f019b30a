//! A pure function from a run's facts to its calls and gaps. The order of the facts does not matter.

mod attempts;
mod requests;
mod timeline;
mod tree;

use std::collections::BTreeSet;

use foldhash::HashMap;

use self::tree::{Node, Top, Tree};
use super::facts::{Fact, Name, Observation, Sender, Span};
use super::record::{Damaged, Record, RecordId};
use crate::evidence::{Code, Commitment, Outcome, Root, Source, SpanId, ToolList};
use crate::vault::Tag;

/// The facts of one run, each once.
#[derive(Default)]
pub(crate) struct Facts {
    records: u32,
    spans: Vec<(SpanId, Span)>,
    logs: Vec<Log>,
    gaps: BTreeSet<Code>,
    /// The sealer's earlier commitments to names that it hides.
    pub(crate) hidden: HashMap<RecordId, Commitment>,
}

struct Log {
    id: RecordId,
    span: Option<SpanId>,
    time: u64,
    observation: Box<Observation>,
}

/// What a run's facts amount to.
pub(crate) struct Assembly<'f> {
    /// In the order of `seq`.
    pub(crate) lines: Vec<Line<'f>>,
    pub(crate) root: Root,
    /// Whether every call hangs under a root.
    pub(crate) rooted: bool,
    /// The senders of the root and of the first call.
    pub(crate) root_sender: Option<&'f Sender>,
    pub(crate) first_sender: Option<&'f Sender>,
    /// The credentials that the run's spans came with: those of calls and agents first, earliest first.
    pub(crate) credentials: Vec<&'f str>,
    pub(crate) conversation: Option<Tag>,
    pub(crate) declared_tools: Option<&'f ToolList>,
    pub(crate) declared_calls: Option<u32>,
    /// Those that the manifest does not show by itself.
    pub(crate) gaps: BTreeSet<Code>,
    pub(crate) dialects: BTreeSet<&'f str>,
}

/// One call.
pub(crate) struct Line<'f> {
    pub(crate) tool: Option<&'f Name>,
    pub(crate) server: Option<&'f Name>,
    pub(crate) agent: Option<&'f Name>,
    pub(crate) call_id: Option<&'f Name>,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) outcome: Outcome,
    pub(crate) source: Source,
    pub(crate) approved: Option<bool>,
    pub(crate) arguments: Option<Commitment>,
    pub(crate) result: Option<Commitment>,
    pub(crate) error: Option<Commitment>,
    pub(crate) span_ids: Vec<SpanId>,
    /// The outermost tool span or, failing that, the span with the decision.
    node: Option<usize>,
    pub(crate) has_tool_span: bool,
    /// It was let through, and the span of its execution has not been seen yet.
    awaits_span: bool,
    /// Its spans show that the tool ran, whatever was decided about it.
    shown_to_run: bool,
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
        let of_spans = self.spans.iter().filter_map(|(_, span)| span.observation.as_deref());
        of_spans.chain(self.logs.iter().map(|log| &*log.observation)).any(Observation::opens_run)
    }

    /// Adds the records in `bytes`, which the store has admitted once each.
    pub(crate) fn add(&mut self, bytes: &[u8]) -> Result<(), Damaged> {
        for record in Record::all(bytes) {
            let record = record?;
            self.records += 1;
            match record.fact()? {
                Fact::Span(span) => self.spans.push((SpanId(record.id.to_be_bytes()), span)),
                Fact::Log { span, time, observation } => {
                    self.logs.push(Log { id: record.id, span, time, observation })
                }
                Fact::Refused => drop(self.gaps.insert(Code::DataDropped)),
                Fact::Conflict => drop(self.gaps.insert(Code::SpanConflict)),
                Fact::Hidden(commitment) => drop(self.hidden.insert(record.id, commitment)),
            }
        }
        Ok(())
    }

    pub(crate) fn assemble(&self) -> Assembly<'_> {
        let tree = Tree::new(&self.spans);
        let mut gaps = self.gaps.clone();
        let attempts = attempts::attempts(&tree, &mut gaps);
        let mut lines = timeline::lines(&tree, attempts, &self.logs, &mut gaps);
        lines.sort_by(|a, b| a.order().cmp(&b.order()));

        let (root, root_node) = tree.root();
        let reaches_root = |node: usize| match tree.nodes[node].top {
            Top::Local => true,
            Top::Remote => root == Root::Remote,
            Top::Missing => false,
        };
        let rooted = root != Root::Missing && lines.iter().filter_map(|line| line.node).all(reaches_root);
        let found = [
            (Code::ParentMissing, root != Root::Missing && !rooted),
            (Code::Sampled, tree.nodes.iter().any(|node| node.span.sampled)),
            (Code::RequestUnmatched, requests::any_unmatched(&tree, &self.logs, &lines)),
        ];
        gaps.extend(found.into_iter().filter_map(|(code, raised)| raised.then_some(code)));

        let observation = || {
            tree.nodes
                .iter()
                .filter_map(Node::observation)
                .chain(self.logs.iter().map(|log| &*log.observation))
        };
        let mut dialects = BTreeSet::new();
        let mut last = "";
        for names in observation().map(|observation| observation.dialects.as_str()) {
            if std::mem::replace(&mut last, names) != names {
                dialects.extend(names.split_terminator(' '));
            }
        }
        Assembly {
            root,
            rooted,
            root_sender: root_node.map(|node| &node.span.sender),
            first_sender: lines.iter().find_map(|line| Some(&tree.nodes[line.node?].span.sender)),
            credentials: credentials(&tree),
            conversation: tree.nodes.iter().find_map(|node| node.observation()?.conversation),
            declared_tools: declared(&tree, root_node, |observation| observation.declared_tools.as_ref()),
            declared_calls: declared(&tree, root_node, |observation| observation.declared_calls),
            lines,
            gaps,
            dialects,
        }
    }
}

impl Line<'_> {
    fn order(&self) -> impl Ord {
        let text = |name: Option<_>| name.map(Name::sort_key);
        (self.start, self.end, self.span_ids.first().copied(), text(self.call_id), text(self.tool))
    }
}

fn credentials<'f>(tree: &Tree<'f>) -> Vec<&'f str> {
    let (acting, others): (Vec<&Node>, _) = tree
        .nodes
        .iter()
        .filter(|node| node.span.sender.credential.is_some())
        .partition(|node| node.observation().is_some());
    let mut credentials: Vec<_> =
        acting.into_iter().chain(others).filter_map(|node| node.span.sender.credential.as_deref()).collect();
    credentials.dedup();
    credentials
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
