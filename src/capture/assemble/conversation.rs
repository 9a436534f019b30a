//! What ties the runs of a conversation together: the requests that one leaves open, and the calls with which
//! another takes them up.

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::Line;
use super::requests::Asked;
use super::tree::Tree;
use super::turns::Turns;
use crate::capture::facts::{Basis, Content, Continuation, Name};
use crate::evidence::{Outcome, RunId, Source};
use crate::vault::Tag;

/// The most open requests, answers and links that one run offers for matching. What is beyond stays a gap.
const MAX_KEYS: usize = 256;

/// A resumed agent makes the calls that it owes first. Where no turn shows when that ends, this many count.
const MAX_FIRST_CALLS: usize = 16;

/// By how much the clocks of two runs may disagree about which came first.
const CLOCK_SKEW: u64 = 250_000_000;

/// What a run can be matched with other runs by.
#[derive(Default)]
pub(crate) struct ConversationKeys {
    pub(crate) open_requests: Vec<CallKey>,
    /// Its calls that no request of its own explains.
    pub(crate) answers: Vec<CallKey>,
    /// The same, for calls that are most likely ordinary ones. They are compared with the requests that are open
    /// now, but are not stored for those that are sealed later: in a run without turns, every call would be.
    pub(crate) unlikely_answers: Vec<CallKey>,
    /// The runs that its spans link to.
    pub(crate) links: Vec<RunId>,
}

/// One way to find an open request, or a possible answer to one. The two can belong together if their hashes are equal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CallKey {
    /// A hash of the call id, or of the conversation, the tool and the arguments.
    pub(crate) hash: Tag,
    pub(crate) kind: KeyKind,
    /// Tells the call from its run's others: the tag of its id, if it has one.
    pub(crate) call: Tag,
    pub(crate) tool: Option<Tag>,
    pub(crate) arguments: Option<Tag>,
    pub(crate) conversation: Option<Tag>,
    pub(crate) time: u64,
    pub(crate) decided: Decided,
    /// The run that is already known to take up this request.
    pub(crate) answered_by: Option<RunId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KeyKind {
    /// An id like `call_1`, which unrelated calls can have too.
    ShortId = 0,
    LongId = 1,
    Arguments = 2,
}

/// What decisions say about a request or an answer, as far as it matters to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decided {
    Nothing = 0,
    /// A request: a person was asked about it.
    Asked = 1,
    /// A request: it was refused, so no later run may make the call.
    Refused = 2,
    /// An answer: it was allowed, and nobody was named.
    Allowed = 3,
    /// An answer: it ran, and no decision let it through.
    RanUndecided = 4,
}

/// What is known of a call, from which its keys are made.
struct Call<'f> {
    id: Option<(Tag, KeyKind)>,
    tool: Option<&'f Name>,
    arguments: Option<Content>,
    time: u64,
    decided: Decided,
}

impl ConversationKeys {
    pub(crate) fn is_empty(&self) -> bool {
        self.open_requests.is_empty()
            && self.answers.is_empty()
            && self.unlikely_answers.is_empty()
            && self.links.is_empty()
    }

    /// Finds the calls that may answer an earlier run, and the runs that this one links to.
    pub(super) fn of_answers(tree: &Tree, turns: &Turns, conversation: Option<Tag>, lines: &[Line]) -> Self {
        let is_decided = |line: &Line| line.approved.is_some() || line.was_allowed || !line.has_tool_span;
        let may_answer = |(index, line): &(usize, &Line)| {
            let is_unrequested =
                line.request.is_none() || line.precedes_request || line.recalled_id.is_some();
            is_unrequested && (is_decided(line) || line.is_before_any_turn && *index < MAX_FIRST_CALLS)
        };
        let (mut answers, mut unlikely_answers) = (Vec::new(), Vec::new());
        for (index, line) in lines.iter().enumerate().filter(may_answer).take(MAX_KEYS) {
            let decided = match line.approved {
                None if line.was_allowed => Decided::Allowed,
                None if line.outcome.ran() => Decided::RanUndecided,
                _ => Decided::Nothing,
            };
            let is_likely = index == 0 || is_decided(line) || turns.has_any_in(line.scope);
            let keys = if is_likely { &mut answers } else { &mut unlikely_answers };
            keys.extend(Call { decided, ..Call::of_line(line) }.keys(conversation, None));
        }
        for answer in answers.iter_mut().chain(&mut unlikely_answers) {
            // A run that was already going on when the request was made does not resume it, whatever short id it uses.
            let run_start =
                tree.nodes.first().map(|first| first.span.start).filter(|_| answer.kind == KeyKind::ShortId);
            answer.time = run_start.unwrap_or(answer.time).saturating_add(CLOCK_SKEW);
        }

        let links = tree
            .nodes
            .iter()
            .filter_map(|node| node.observation())
            .flat_map(|observation| &observation.links);
        let mut seen = HashSet::default();
        Self {
            open_requests: Vec::new(),
            answers,
            unlikely_answers,
            links: links.copied().filter(|&run| seen.insert(run)).take(MAX_KEYS).collect(),
        }
    }

    /// Adds the requests that did not end in this run, and the calls that it refused.
    ///
    /// A request that one of the `continuations` takes up gets a `pending` line, and leaves `unanswered`.
    pub(super) fn add_open_requests<'f>(
        &mut self,
        tree: &Tree<'f>,
        conversation: Option<Tag>,
        continuations: &[&'f Continuation],
        unanswered: &mut Vec<Asked<'f>>,
        lines: &mut Vec<Line<'f>>,
    ) {
        let taken_up: HashMap<Tag, &Continuation> =
            continuations.iter().filter_map(|&later| Some((later.request?, later))).collect();
        let mut add = |call: Call| {
            let later = taken_up.get(&call.identity()).copied();
            if self.open_requests.len() < MAX_KEYS {
                self.open_requests.extend(call.keys(conversation, later.map(|later| later.run)));
            }
            later
        };
        for line in lines.iter_mut().filter(|line| line.is_open()) {
            if add(Call::of_line(line)).is_some() {
                // The later run shows that the call was paused, which its span or its own result could only suggest.
                (line.outcome, line.is_continued) = (Outcome::Pending, true);
                if line.source == Source::Result {
                    line.source = Source::Span;
                }
            }
        }
        unanswered.retain(|asked| {
            let request = asked.request;
            let call = Call {
                id: request.call_id.as_ref().map(key_of_id),
                tool: Some(&request.tool),
                arguments: request.arguments,
                time: asked.start,
                decided: Decided::Nothing,
            };
            let Some(later) = add(call) else { return true };
            let line = asked.line(tree, Outcome::Pending);
            lines.push(Line { tool: line.tool.or(later.tool.as_ref()), is_continued: true, ..line });
            false
        });

        // Only an id that no other call has can convict a later run.
        let is_refused = |line: &&Line| {
            line.outcome == Outcome::Denied
                && line.basis != Basis::Wording
                && line.call_id.is_some_and(Name::is_long_id)
        };
        for line in lines.iter().filter(is_refused).take(MAX_KEYS) {
            self.open_requests
                .extend(Call { decided: Decided::Refused, ..Call::of_line(line) }.keys(None, None));
        }
    }
}

impl CallKey {
    /// Whether `answer`, which has the same hash, can be about this request.
    pub(crate) fn agrees_with(&self, answer: &Self) -> bool {
        let agree = |a: Option<Tag>, b: Option<Tag>| a.zip(b).is_none_or(|(a, b)| a == b);
        // Whoever approves a call may change its arguments. A resumed run may have a new conversation id, and may know
        // the tool only by the name that its server gives it.
        let is_same_call = self.kind == KeyKind::LongId
            || agree(self.arguments, answer.arguments)
                && agree(self.conversation, answer.conversation)
                && agree(self.tool, answer.tool);
        is_same_call && self.time <= answer.time
    }
}

impl<'f> Call<'f> {
    fn of_line(line: &Line<'f>) -> Self {
        let id = line.call_id.or(line.request.and_then(|request| request.call_id.as_ref()));
        let id = line.recalled_id.map(|id| (id, KeyKind::ShortId)).or(id.map(key_of_id));
        Self {
            id,
            tool: line.tool,
            arguments: line.arguments,
            time: line.start,
            decided: if line.was_asked { Decided::Asked } else { Decided::Nothing },
        }
    }

    fn identity(&self) -> Tag {
        self.id.map_or_else(
            || combine(&[self.tool.map_or(Tag(0), |tool| tool.tag), Tag(self.time)]),
            |(id, _)| id,
        )
    }

    fn keys(
        &self,
        conversation: Option<Tag>,
        answered_by: Option<RunId>,
    ) -> impl Iterator<Item = CallKey> + use<> {
        let (tool, arguments) = (self.tool.map(|tool| tool.tag), self.arguments.and_then(Content::known_tag));

        let by_arguments = || Some((combine(&[conversation?, tool?, arguments?]), KeyKind::Arguments));
        let (call, time, decided) = (self.identity(), self.time, self.decided);
        self.id.into_iter().chain(by_arguments()).map(move |(hash, kind)| CallKey {
            hash,
            kind,
            call,
            tool,
            arguments,
            conversation,
            time,
            decided,
            answered_by,
        })
    }
}

fn key_of_id(id: &Name) -> (Tag, KeyKind) {
    (id.tag, if id.is_long_id() { KeyKind::LongId } else { KeyKind::ShortId })
}

/// The tags are keyed hashes already, so this needs no key.
fn combine(tags: &[Tag]) -> Tag {
    Tag(xxh3_64(&tags.iter().flat_map(|tag| tag.0.to_le_bytes()).collect::<Vec<_>>()))
}
