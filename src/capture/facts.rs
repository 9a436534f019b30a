//! What is kept of a span or a log record: a few small facts, none of which is content.
//!
//! These types can change freely. `record` has the forms in which the store keeps them.

use compact_str::CompactString;
use serde::Deserialize;

use crate::evidence::{BlindSpot, Commitment, Outcome, RunId, Source, SpanId, ToolList};
use crate::vault::{IntakeKey, Tag};

/// Some SDKs cut times to the millisecond. A span can then seem to end that much before it starts, and what
/// follows it can seem to start before its end.
pub(super) const CLOCK_RESOLUTION: u64 = 1_000_000;

/// One thing that is known about a run.
#[derive(Debug)]
pub(crate) enum Fact {
    Span(Span),
    Log(Log),
    /// A span of this run was not accepted.
    Refused,
    /// A span id came again with other contents.
    Conflict,
    /// The sealer's commitment to a name that it hides, kept so that later revisions repeat it.
    Hidden(Commitment),
    /// Another run took up this one's work.
    Continued(Continuation),
    /// An earlier run asked a person to approve the call with this id.
    AskedEarlier(Tag),
    /// An earlier run refused the call with this id.
    RefusedEarlier(Tag),
}

#[derive(Debug)]
pub(crate) struct Span {
    pub(crate) parent: Parent,
    /// Nanoseconds since 1970, as are all times here.
    pub(crate) start: u64,
    /// Never before the start.
    pub(crate) end: u64,
    /// The span claimed to end before it started.
    pub(crate) is_reversed: bool,
    /// Its trace state says that only some traces are recorded.
    pub(crate) sampled: bool,
    /// Set where the span may be a root or a call.
    pub(crate) sender: Sender,
    /// Absent for an ordinary span, which matters only as the link between its parent and its children.
    pub(crate) observation: Option<Box<Observation>>,
}

#[derive(Debug)]
pub(crate) struct Log {
    /// The span that was active when it was written.
    pub(crate) span: Option<SpanId>,
    pub(crate) time: u64,
    pub(crate) observation: Box<Observation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parent {
    None,
    /// In the same process, as far as the flags tell.
    Local(SpanId),
    Remote(SpanId),
}

/// Who sent a span, which decides its policy.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sender {
    pub(crate) service: Option<CompactString>,
    pub(crate) credential: Option<CompactString>,
}

/// What one span or log record says about agents and their calls.
#[derive(Debug, Default)]
pub(crate) struct Observation {
    /// The names of the dialects that were read, with a space after each.
    pub(crate) dialects: CompactString,
    pub(crate) is_agent: bool,
    /// This agent's handoffs leave no tool span.
    pub(crate) hands_off_without_span: bool,
    pub(crate) agent: Option<Name>,
    pub(crate) conversation: Option<Tag>,
    pub(crate) user: Option<Content>,
    /// Who decided on the calls at or below this span.
    pub(crate) approver: Option<Commitment>,
    /// The other traces that the span links to.
    pub(crate) links: Vec<RunId>,
    pub(crate) execution: Option<Execution>,
    pub(crate) unread_tool: Option<UnreadTool>,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) reply: Option<Reply>,
    pub(crate) requests: Vec<Request>,
    /// The ids of requests that turned out to be the agent's final answer, and no calls.
    pub(crate) output_call_ids: Vec<Tag>,
    /// The calls of the model's previous reply, as its input repeats them.
    pub(crate) previous_calls: Vec<PreviousCall>,
    pub(crate) declared_tools: Option<ToolList>,
    pub(crate) declared_calls: Option<u32>,
}

/// One tool span. Several can make up a call.
#[derive(Debug, Default)]
pub(crate) struct Execution {
    pub(crate) layer: Layer,
    pub(crate) purpose: Purpose,
    pub(crate) tool: Option<Name>,
    pub(crate) call_id: Option<Name>,
    pub(crate) server: Option<Server>,
    pub(crate) outcome: Outcome,
    pub(crate) basis: Basis,
    pub(crate) source: Source,
    pub(crate) approved: Option<bool>,
    pub(crate) arguments: Option<Content>,
    pub(crate) result: Option<Commitment>,
    pub(crate) error: Option<Commitment>,
    pub(crate) blind_spots: Vec<BlindSpot>,
    pub(crate) dropped_data: bool,
}

/// Which of the programs that a call passes through made the span.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Layer {
    #[default]
    Framework,
    McpClient,
    McpServer,
    /// A child that tells more about its parent's call.
    Detail,
}

/// What a model uses a tool for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Purpose {
    #[default]
    Call,
    /// To pass the conversation to another agent.
    Handoff,
    /// To give its final answer in a fixed structure. That is no call.
    Output,
}

/// What a tool span's outcome rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Basis {
    /// The span reports a failure, or does not.
    #[default]
    #[serde(skip)]
    Status,
    /// A dialect's rule found the outcome on the span.
    #[serde(skip)]
    Stated,
    /// The span reports a failure, whose type or wording is that of a refusal or a cancellation.
    #[serde(skip)]
    Wording,
    /// The span is clean and has no result, and this emitter ends a paused or cancelled call in the same way.
    Pauses,
    /// The same, and it also ends a call in this way that is refused when the agent resumes.
    PausesAndRefusals,
}

#[derive(Debug)]
pub(crate) struct Server {
    pub(crate) clue: ServerClue,
    pub(crate) name: Name,
}

/// Where a server's name comes from, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServerClue {
    Stated,
    Service,
    Address,
}

/// A span that looks like a tool's, in a vocabulary that no dialect reads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UnreadTool {
    /// The name of its tool, or else its call id, or else the last word of its own name.
    pub(crate) name: Tag,
    /// Whether that can tell one call from another. A word like `tool_call` cannot.
    pub(crate) is_named: bool,
    /// An attribute says that its kind is "tool".
    pub(crate) is_marked: bool,
}

/// Someone's word on whether a call may run.
#[derive(Debug)]
pub(crate) struct Decision {
    pub(crate) answer: Answer,
    pub(crate) carrier: Carrier,
    pub(crate) time: u64,
    pub(crate) tool: Option<Name>,
    pub(crate) call_id: Option<Name>,
    pub(crate) server: Option<Name>,
    pub(crate) arguments: Option<Content>,
    pub(crate) approver: Option<Commitment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Answer {
    /// Approval was asked for.
    Asked,
    /// Let through, perhaps by a rule.
    Allowed,
    /// Let through by a person.
    Approved,
    /// Refused, perhaps by a rule or a timeout.
    Blocked,
    /// Refused by a person.
    Denied,
    /// Let through by a step that is meant to ask a person, but that a rule can skip without a trace.
    Confirmed,
}

/// Where a decision was written down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carrier {
    SpanEvent,
    LogRecord,
    /// The agent's input, with the approval's own id if it has one.
    Message(Option<Tag>),
}

/// What a span or log record shows of a model's reply, besides its requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reply {
    pub(crate) output: Output,
    /// Its finish reason says that the model stopped to use a tool.
    pub(crate) asks_for_tool: bool,
    /// The model was given tools that its provider runs, and what is kept of its output would not show them.
    pub(crate) offers_hosted_tools: bool,
    /// Asking the model failed.
    pub(crate) failed: bool,
}

/// How much of a model's output could be read, from least to most telling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Output {
    #[default]
    Absent,
    /// It is cut off, or in an unknown form.
    Unreadable,
    Whole,
}

/// A call that a model asked for.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) tool: Name,
    pub(crate) call_id: Option<Name>,
    pub(crate) arguments: Option<Content>,
    pub(crate) purpose: Purpose,
    /// Set if the model's provider ran the tool itself.
    pub(crate) hosted: Option<Box<Hosted>>,
}

/// A call that was asked for before this turn, perhaps in another run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PreviousCall {
    pub(crate) tool: Tag,
    pub(crate) call_id: Tag,
}

/// The provider's report of a tool that it ran.
#[derive(Debug)]
pub(crate) struct Hosted {
    pub(crate) server: Option<Name>,
    pub(crate) outcome: Outcome,
    pub(crate) result: Option<Commitment>,
    pub(crate) error: Option<Commitment>,
    /// The id of the request for approval that the provider had made for it.
    pub(crate) approval_id: Option<Tag>,
}

/// A later run that takes up an earlier one's work.
#[derive(Clone, Debug)]
pub(crate) struct Continuation {
    pub(crate) run: RunId,
    /// Whose run it is. It counts only for a run of the same client.
    pub(crate) client: Tag,
    /// Which open request it answers. `None` if it links to one of the run's spans instead.
    pub(crate) request: Option<Tag>,
    /// The tool that it ran or refused, for a request whose own name was not kept.
    pub(crate) tool: Option<Name>,
}

/// A committed value that has to be compared with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Content {
    pub(crate) commitment: Commitment,
    /// Equal for equal values, which salted commitments are not. Erasing a run sets it to zero.
    pub(crate) tag: Tag,
}

/// A name or an id. Two are the same if their tags are.
#[derive(Clone, Debug)]
pub(crate) struct Name {
    pub(crate) tag: Tag,
    pub(crate) shown: Shown,
}

#[derive(Clone, Debug)]
pub(crate) enum Shown {
    Clear(CompactString),
    Hidden(Box<HiddenName>),
    /// A name that only a model's output has so far. It is stored masked, since a model can write anything there.
    Masked(Vec<u8>),
    /// A hosted call does not name its tool, or version 1 of the store kept only the tags of a request's names.
    NotKept,
}

/// A name that does not look like one, and so may be content.
#[derive(Clone, Debug)]
pub(crate) struct HiddenName {
    pub(crate) commitment: Commitment,
    /// For a tool, the tags of those prefixes that a list could have, so that it is matched without the vault.
    pub(crate) prefixes: Vec<Tag>,
}

impl Layer {
    pub(crate) fn is_mcp(self) -> bool {
        matches!(self, Self::McpClient | Self::McpServer)
    }
}

impl Content {
    /// The tag, unless the run was erased.
    pub(crate) fn known_tag(self) -> Option<Tag> {
        Some(self.tag).filter(|&tag| tag != Tag(0))
    }
}

impl Name {
    /// Whether it looks like a random id, which no unrelated call has too. `call_1` and `get_weather:0` do not.
    pub(crate) fn is_long_id(&self) -> bool {
        let random_characters =
            |id: &str| id.bytes().filter(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase()).count();
        self.clear().is_some_and(|id| id.len() >= 16 && random_characters(id) >= 5)
    }

    pub(crate) fn clear(&self) -> Option<&str> {
        match &self.shown {
            Shown::Clear(text) => Some(text),
            Shown::Hidden(_) | Shown::Masked(_) | Shown::NotKept => None,
        }
    }

    pub(crate) fn mask(&mut self, key: &IntakeKey) {
        if let Shown::Clear(text) = &self.shown {
            let mut bytes = text.as_bytes().to_vec();
            key.toggle_mask(self.tag, &mut bytes);
            self.shown = Shown::Masked(bytes);
        }
    }

    pub(crate) fn unmask(&mut self, key: &IntakeKey) {
        if let Shown::Masked(bytes) = &mut self.shown {
            key.toggle_mask(self.tag, bytes);
            self.shown = CompactString::from_utf8(bytes).map_or(Shown::NotKept, Shown::Clear);
        }
    }

    /// Orders names in clear by their text, and the others before them.
    pub(crate) fn sort_key(&self) -> (&str, Tag) {
        (self.clear().unwrap_or_default(), self.tag)
    }
}

impl Span {
    /// What it says of a call, if it is a tool span.
    pub(crate) fn execution(&self) -> Option<&Execution> {
        self.observation.as_ref()?.execution.as_ref()
    }

    /// Whether two spans agree in what every version of the dialects reads alike: their place, their times, the
    /// call that they are, and the calls that they ask for or decide on.
    pub(crate) fn reports_same_as(&self, other: &Self) -> bool {
        let tag = |name: &Option<Name>| name.as_ref().map(|name| name.tag);
        let call = |span: &Self| {
            let call = span.execution()?;
            Some((tag(&call.tool), tag(&call.call_id)))
        };
        let others = |span: &Self| -> Vec<_> {
            let Some(observation) = &span.observation else { return Vec::new() };
            let decisions = observation
                .decisions
                .iter()
                .map(|decision| (tag(&decision.tool), tag(&decision.call_id), decision.answer.refuses()));
            observation
                .requests
                .iter()
                .map(|request| (Some(request.tool.tag), tag(&request.call_id), false))
                .chain(decisions)
                .collect()
        };
        (self.parent, self.start, self.end) == (other.parent, other.start, other.end)
            && call(self) == call(other)
            && others(self) == others(other)
    }
}

impl Answer {
    pub(crate) fn refuses(self) -> bool {
        matches!(self, Self::Blocked | Self::Denied)
    }
}

impl Request {
    /// Its tool and its call id.
    pub(crate) fn names_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        std::iter::once(&mut self.tool).chain(&mut self.call_id)
    }
}

impl Fact {
    pub(crate) fn is_root(&self) -> bool {
        matches!(self, Self::Span(Span { parent: Parent::None | Parent::Remote(_), .. }))
    }

    pub(crate) fn observation_mut(&mut self) -> Option<&mut Observation> {
        match self {
            Self::Span(span) => span.observation.as_deref_mut(),
            Self::Log(log) => Some(&mut log.observation),
            _ => None,
        }
    }
}

impl Observation {
    /// What tells its requests and decisions from others. Nothing in it depends on content or on a salt.
    pub(crate) fn identity(&self) -> impl Iterator<Item = u64> {
        let tag = |name: &Option<Name>| name.as_ref().map_or(0, |name| name.tag.0);
        let requests =
            self.requests.iter().flat_map(move |request| [request.tool.tag.0, tag(&request.call_id)]);
        let decisions = self
            .decisions
            .iter()
            .flat_map(move |decision| [decision.answer as u64, tag(&decision.tool), tag(&decision.call_id)]);
        let reply = self.reply.filter(|_| self.requests.is_empty());
        let reply = reply.into_iter().flat_map(|reply| [reply.output as u64, reply.asks_for_tool.into()]);
        requests.chain(decisions).chain(reply)
    }

    /// Whether this alone makes its trace a run.
    pub(crate) fn opens_run(&self) -> bool {
        self.is_agent
            || self.execution.is_some()
            || !self.decisions.is_empty()
            || self.unread_tool.is_some_and(|tool| tool.is_marked)
            || self.requests.iter().any(|request| request.hosted.is_some())
    }

    /// Whether it has a sign of a call. That must be kept however long its trace takes to become a run.
    pub(crate) fn has_sign_of_call(&self) -> bool {
        let in_reply = |reply: Reply| {
            reply.asks_for_tool || reply.output == Output::Unreadable || reply.offers_hosted_tools
        };
        self.opens_run()
            || !self.requests.is_empty()
            || self.unread_tool.is_some()
            || self.reply.is_some_and(in_reply)
    }

    /// Its committed values that have tags.
    pub(crate) fn contents_mut(&mut self) -> impl Iterator<Item = &mut Content> {
        let of_execution = self.execution.iter_mut().map(|execution| &mut execution.arguments);
        let of_decisions = self.decisions.iter_mut().map(|decision| &mut decision.arguments);
        let of_requests = self.requests.iter_mut().map(|request| &mut request.arguments);
        of_execution.chain(of_decisions).chain(of_requests).chain([&mut self.user]).flatten()
    }
}
