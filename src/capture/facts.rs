//! What is kept of a span: a few small facts, none of which is content.
//!
//! These types are the store's format. postcard writes no names, so the order of fields and variants
//! must not change without a migration.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::evidence::{Commitment, Outcome, Source, SpanId, ToolList};
use crate::vault::Tag;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Fact {
    Span(Span),
    Log {
        span: Option<SpanId>,
        time: u64,
        observation: Box<Observation>,
    },
    /// A span of this run was not accepted.
    Refused,
    /// A span id came again with other contents.
    Conflict,
    /// The sealer's commitment to a name that it hides, kept so that revisions repeat it.
    Hidden(Commitment),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Span {
    pub(crate) parent: Parent,
    #[serde(with = "postcard::fixint::le")]
    pub(crate) start: u64,
    #[serde(with = "postcard::fixint::le")]
    pub(crate) end: u64,
    pub(crate) sampled: bool,
    /// Set where the span may be a root or a call.
    pub(crate) sender: Sender,
    /// Absent for an ordinary span, which is only a link to its parent.
    pub(crate) observation: Option<Box<Observation>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Parent {
    None,
    /// In the same process, as far as the flags tell.
    Local(SpanId),
    Remote(SpanId),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sender {
    pub(crate) service: Option<CompactString>,
    pub(crate) credential: Option<CompactString>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Observation {
    /// The names of the dialects that were read, with a space after each.
    pub(crate) dialects: CompactString,
    pub(crate) is_agent: bool,
    pub(crate) agent: Option<Name>,
    pub(crate) conversation: Option<Tag>,
    pub(crate) execution: Option<Execution>,
    pub(crate) decisions: Vec<Decision>,
    pub(crate) requests: Vec<Request>,
    pub(crate) declared_tools: Option<ToolList>,
    pub(crate) declared_calls: Option<u32>,
}

/// One tool span. Several can make up a call.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Execution {
    pub(crate) layer: Layer,
    pub(crate) tool: Option<Name>,
    pub(crate) call_id: Option<Name>,
    pub(crate) server: Option<(ServerClue, Name)>,
    pub(crate) outcome: Outcome,
    /// A dialect's rule gave the outcome, and not the mere absence of a failure.
    pub(crate) is_stated: bool,
    pub(crate) source: Source,
    pub(crate) approved: Option<bool>,
    pub(crate) arguments: Option<Commitment>,
    pub(crate) result: Option<Commitment>,
    pub(crate) error: Option<Commitment>,
    pub(crate) dropped_data: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Layer {
    Framework,
    McpClient,
    McpServer,
    /// A child that tells more about its parent's call.
    Detail,
}

/// Where a server's name comes from, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum ServerClue {
    Stated,
    Service,
    Address,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub(crate) answer: Answer,
    pub(crate) carrier: Carrier,
    pub(crate) time: u64,
    pub(crate) tool: Option<Name>,
    pub(crate) call_id: Option<Name>,
    pub(crate) server: Option<Name>,
    pub(crate) arguments: Option<Commitment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Answer {
    /// Approval was asked for.
    Asked,
    /// Let through, perhaps by a rule.
    Allowed,
    /// Let through by a person.
    Approved,
    /// Refused by a rule.
    Blocked,
    /// Refused by a person.
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Carrier {
    SpanEvent,
    LogRecord,
    /// The agent's input, with the approval's own id if it has one.
    Message(Option<Tag>),
}

/// A call that a model asked for. It comes out of content, so only tags are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) tool: Tag,
    pub(crate) call_id: Option<Tag>,
}

/// Two names are the same if their tags are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Name {
    pub(crate) tag: Tag,
    pub(crate) shown: Shown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Shown {
    Clear(CompactString),
    Hidden(Box<HiddenName>),
}

/// A name that does not look like one, and so may be content.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct HiddenName {
    pub(crate) commitment: Commitment,
    /// For a tool, the tags of those prefixes that a list could have, so that it is matched without the vault.
    pub(crate) prefixes: Vec<Tag>,
}

impl Name {
    /// Orders names in clear by their text, and hidden ones before them.
    pub(crate) fn sort_key(&self) -> (&str, Tag) {
        match &self.shown {
            Shown::Clear(text) => (text, self.tag),
            Shown::Hidden(_) => ("", self.tag),
        }
    }
}

impl Fact {
    pub(crate) fn is_root(&self) -> bool {
        matches!(self, Self::Span(Span { parent: Parent::None | Parent::Remote(_), .. }))
    }
}

impl Observation {
    /// What tells its requests and decisions from others. Nothing in it depends on content or on a salt.
    pub(crate) fn tags(&self) -> impl Iterator<Item = u64> {
        let tag = |name: &Option<Name>| name.as_ref().map_or(0, |name| name.tag.0);
        let requests =
            self.requests.iter().flat_map(|request| [request.tool.0, request.call_id.map_or(0, |id| id.0)]);
        let decisions = self
            .decisions
            .iter()
            .flat_map(move |decision| [decision.answer as u64, tag(&decision.tool), tag(&decision.call_id)]);
        requests.chain(decisions)
    }

    /// Whether this alone makes its trace a run.
    pub(crate) fn opens_run(&self) -> bool {
        self.is_agent || self.execution.is_some() || !self.decisions.is_empty()
    }
}
