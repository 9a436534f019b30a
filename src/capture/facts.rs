//! What is kept of a span: a few small facts, none of which is content.
//!
//! These types are the store's format. postcard writes no names, so the order of fields and variants
//! must not change without a migration.

use std::sync::LazyLock;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::evidence::{Commitment, Outcome, Source, SpanId, ToolList};
use crate::vault::{IntakeKey, Tag};

/// A fact with its identity, as the store keeps it.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// A span's id; for other facts, a tag of what they say.
    pub(crate) id: RecordId,
    /// A fingerprint that tells a resend from a conflict. Erasing sets it to [`ERASED`].
    pub(crate) mark: u64,
    body: &'a [u8],
}

pub(crate) type RecordId = i64;

/// The mark that agrees with every other.
pub(crate) const ERASED: u64 = 0;

/// The stored facts cannot be read.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the stored record of a span is damaged")]
pub(crate) struct Damaged;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Fact {
    Span(Span),
    Log {
        span: Option<SpanId>,
        time: u64,
        says: Box<Says>,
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
    pub(crate) says: Option<Box<Says>>,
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
pub(crate) struct Says {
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

impl<'a> Record<'a> {
    /// Appends a record for `fact`.
    pub(crate) fn put(out: &mut Vec<u8>, id: RecordId, mark: u64, fact: &Fact) {
        Record { id, mark, body: &[] }.copy_to(out);
        let start = out.len();
        postcard::to_io(fact, &mut *out).expect("facts have known lengths, and a Vec takes any write");
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
    }

    /// The one record that says that a span of the run was refused.
    pub(crate) fn refused(key: &IntakeKey) -> Self {
        static BODY: LazyLock<Vec<u8>> =
            LazyLock::new(|| postcard::to_stdvec(&Fact::Refused).unwrap_or_default());
        // A keyed id is one that no sender can take for a span first.
        Self { id: key.tag(b"\0refused").0.cast_signed(), mark: ERASED, body: &BODY }
    }

    /// The one record that says that a span id came with two contents.
    pub(crate) fn conflict(key: &IntakeKey) -> Self {
        static BODY: LazyLock<Vec<u8>> =
            LazyLock::new(|| postcard::to_stdvec(&Fact::Conflict).unwrap_or_default());
        Self { id: key.tag(b"\0conflict").0.cast_signed(), mark: ERASED, body: &BODY }
    }

    /// The same records at the same size. With the keys, a mark could confirm a guess at erased content.
    pub(crate) fn without_marks(bytes: &[u8]) -> Result<Vec<u8>, Damaged> {
        let mut out = Vec::with_capacity(bytes.len());
        for record in Record::all(bytes) {
            Record { mark: ERASED, ..record? }.copy_to(&mut out);
        }
        Ok(out)
    }

    /// The records in `bytes`. It ends after an error.
    pub(crate) fn all(mut bytes: &'a [u8]) -> impl Iterator<Item = Result<Self, Damaged>> {
        std::iter::from_fn(move || {
            let rest = std::mem::take(&mut bytes);
            let read = || {
                let (id, rest) = rest.split_first_chunk()?;
                let (mark, rest) = rest.split_first_chunk()?;
                let (length, rest) = rest.split_first_chunk()?;
                let body;
                (body, bytes) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
                Some(Self { id: RecordId::from_be_bytes(*id), mark: u64::from_le_bytes(*mark), body })
            };
            (!rest.is_empty()).then(read).map(|record| record.ok_or(Damaged))
        })
    }

    pub(crate) fn size(self) -> usize {
        size_of::<RecordId>() + size_of::<u64>() + size_of::<u32>() + self.body.len()
    }

    pub(crate) fn copy_to(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.id.to_be_bytes());
        out.extend_from_slice(&self.mark.to_le_bytes());
        out.extend_from_slice(&(self.body.len() as u32).to_le_bytes());
        out.extend_from_slice(self.body);
    }

    pub(crate) fn fact(self) -> Result<Fact, Damaged> {
        postcard::from_bytes(self.body).map_err(|_| Damaged)
    }

    /// Whether a record with the same id and this `mark` says something else.
    pub(crate) fn conflicts_with(self, mark: u64) -> bool {
        self.mark != mark && self.mark != ERASED && mark != ERASED
    }

    /// The hashes that stand in the span's forwarded copy.
    pub(crate) fn forwarded(self) -> Result<[Option<Commitment>; 2], Damaged> {
        Ok(match self.fact()? {
            Fact::Span(Span { says: Some(says), .. }) => {
                says.execution.map_or([None; 2], |call| [call.arguments, call.result])
            }
            _ => [None; 2],
        })
    }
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

impl Says {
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

pub(crate) fn record_id(span: SpanId) -> RecordId {
    RecordId::from_be_bytes(span.0)
}
