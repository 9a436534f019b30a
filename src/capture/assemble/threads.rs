//! What ties the runs of a conversation together: the requests that one leaves open, and the calls with which
//! another takes them up.

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::Line;
use super::requests::Asked;
use super::tree::Tree;
use crate::capture::facts::{Basis, Content, Continuation, Name};
use crate::evidence::{Outcome, RunId, Source};
use crate::vault::Tag;

/// The most open requests, answers and links that one run offers to others. What is beyond stays a gap.
const MAX_THREADS: usize = 256;

/// A resumed agent makes the calls that it owes first. Where no turn shows when that ends, this many count.
const MAX_FIRST_CALLS: usize = 16;

/// By how much the clocks of two runs may disagree about which came first.
const CLOCK_SKEW: u64 = 250_000_000;

/// A run's loose ends.
#[derive(Default)]
pub(crate) struct Threads {
    pub(crate) open_requests: Vec<End>,
    /// Its calls that no request of its own explains.
    pub(crate) answers: Vec<End>,
    /// The runs that its spans link to.
    pub(crate) links: Vec<RunId>,
}

/// An open request, or a possible answer to one. The two can belong together if their keys are equal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct End {
    /// A hash of the call id, or of the conversation, the tool and the arguments.
    pub(crate) key: Tag,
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

/// What decisions say about the call at one end, as far as it matters to the other.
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

/// What is known of a call, from which its ends are made.
struct Call<'f> {
    id: Option<(Tag, KeyKind)>,
    tool: Option<&'f Name>,
    arguments: Option<Content>,
    time: u64,
    decided: Decided,
}

impl Threads {
    pub(crate) fn is_empty(&self) -> bool {
        self.open_requests.is_empty() && self.answers.is_empty() && self.links.is_empty()
    }

    /// Gives a `pending` line to each request that a later run took up, and removes it from `unanswered`.
    ///
    /// Also returns whether a line is left that is `pending` and was not taken up.
    pub(super) fn tie<'f>(
        tree: &Tree<'f>,
        conversation: Option<Tag>,
        continuations: &[&'f Continuation],
        unanswered: &mut Vec<Asked<'f>>,
        lines: &mut Vec<Line<'f>>,
    ) -> (Self, bool) {
        let mut threads = Self::default();
        let resuming = lines.iter().enumerate().filter(|(index, line)| {
            let is_decided = line.approved.is_some() || line.was_allowed || !line.has_tool_span;
            (line.request.is_none() || line.precedes_request || line.recalled_id.is_some())
                && (is_decided || line.is_before_any_turn && *index < MAX_FIRST_CALLS)
        });
        for (_, line) in resuming.take(MAX_THREADS) {
            let decided = match line.approved {
                None if line.was_allowed => Decided::Allowed,
                None if line.outcome.ran() => Decided::RanUndecided,
                _ => Decided::Nothing,
            };
            let ends = Call { decided, ..Call::of_line(line) }.ends(conversation, None);
            // A run that was already going on when the request was made does not resume it, whatever short id it uses.
            let began = |end: End| {
                tree.nodes
                    .first()
                    .filter(|_| end.kind == KeyKind::ShortId)
                    .map_or(end.time, |first| first.span.start)
            };
            threads
                .answers
                .extend(ends.map(|end| End { time: began(end).saturating_add(CLOCK_SKEW), ..end }));
        }

        let taken_up: HashMap<Tag, &Continuation> =
            continuations.iter().filter_map(|&later| Some((later.request?, later))).collect();
        let mut open = |call: Call| {
            let later = taken_up.get(&call.identity()).copied();
            if threads.open_requests.len() < MAX_THREADS {
                threads.open_requests.extend(call.ends(conversation, later.map(|later| later.run)));
            }
            later
        };
        let mut is_left_waiting = false;
        for line in lines.iter_mut().filter(|line| line.is_open()) {
            if open(Call::of_line(line)).is_some() {
                // The later run shows that the call was paused, which its span or its own result could only suggest.
                line.outcome = Outcome::Pending;
                if line.source == Source::Result {
                    line.source = Source::Span;
                }
            } else {
                is_left_waiting |= line.outcome == Outcome::Pending;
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
            let Some(later) = open(call) else { return true };
            let line = asked.line(tree, Outcome::Pending);
            lines.push(Line { tool: line.tool.or(later.tool.as_ref()), ..line });
            false
        });

        // Only an id that no other call has can convict a later run.
        let is_refused = |line: &&Line| {
            line.outcome == Outcome::Denied
                && line.basis != Basis::Wording
                && line.call_id.is_some_and(Name::is_long_id)
        };
        for line in lines.iter().filter(is_refused).take(MAX_THREADS) {
            threads
                .open_requests
                .extend(Call { decided: Decided::Refused, ..Call::of_line(line) }.ends(None, None));
        }

        let links = tree
            .nodes
            .iter()
            .filter_map(|node| node.observation())
            .flat_map(|observation| &observation.links);
        let mut seen = HashSet::default();
        threads.links.extend(links.copied().filter(|&run| seen.insert(run)).take(MAX_THREADS));
        (threads, is_left_waiting)
    }
}

impl End {
    /// Whether `answer`, which has the same key, can be about this request.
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

    fn ends(
        &self,
        conversation: Option<Tag>,
        answered_by: Option<RunId>,
    ) -> impl Iterator<Item = End> + use<> {
        let (tool, arguments) = (self.tool.map(|tool| tool.tag), self.arguments.and_then(Content::known_tag));

        let by_arguments = || Some((combine(&[conversation?, tool?, arguments?]), KeyKind::Arguments));
        let (call, time, decided) = (self.identity(), self.time, self.decided);
        self.id.into_iter().chain(by_arguments()).map(move |(key, kind)| End {
            key,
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
