//! Version 1 of a stored fact, which is only read.
//!
//! It was written with postcard, which has no names, so the order of fields and variants here must never change.

use compact_str::CompactString;
use serde::{Deserialize, Deserializer};

use crate::capture::facts::{self, Basis, Purpose};
use crate::{evidence, vault};

/// `variant` is the first byte of the record's body, and `rest` the others.
pub(super) fn read(variant: u8, rest: &[u8]) -> Option<facts::Fact> {
    Some(match variant {
        0 => facts::Fact::Span(postcard::from_bytes::<Span>(rest).ok()?.into()),
        1 => facts::Fact::Log(postcard::from_bytes::<Log>(rest).ok()?.into()),
        2 => facts::Fact::Refused,
        3 => facts::Fact::Conflict,
        4 => facts::Fact::Hidden(postcard::from_bytes::<Commitment>(rest).ok()?.into()),
        _ => return None,
    })
}

/// Declares an enum without values, and its conversion into the live one with the same variants.
macro_rules! plain_enum {
    ($name:ident = $live:path { $($variant:ident),* }) => {
        #[derive(Deserialize)]
        enum $name { $($variant),* }

        impl From<$name> for $live {
            fn from(stored: $name) -> Self {
                match stored { $($name::$variant => Self::$variant),* }
            }
        }
    };
}

plain_enum!(Layer = facts::Layer { Framework, McpClient, McpServer, Detail });
plain_enum!(ServerClue = facts::ServerClue { Stated, Service, Address });
plain_enum!(Answer = facts::Answer { Asked, Allowed, Approved, Blocked, Denied });
plain_enum!(Outcome = evidence::Outcome { Ok, Error, Denied, Pending, Unknown });
plain_enum!(Source = evidence::Source { Span, Event, Message, Result });
plain_enum!(Form = evidence::Form { Json, Text, Bytes });

#[derive(Deserialize)]
struct Span {
    parent: Parent,
    start: Word,
    end: Word,
    sampled: bool,
    service: Option<CompactString>,
    credential: Option<CompactString>,
    observation: Option<Observation>,
}

#[derive(Deserialize)]
struct Log {
    span: Option<Bytes<8>>,
    time: u64,
    observation: Observation,
}

#[derive(Deserialize)]
enum Parent {
    None,
    Local(Bytes<8>),
    Remote(Bytes<8>),
}

#[derive(Deserialize)]
struct Observation {
    dialects: CompactString,
    is_agent: bool,
    agent: Option<Name>,
    conversation: Option<Word>,
    execution: Option<Execution>,
    decisions: Vec<Decision>,
    requests: Vec<Request>,
    declared_tools: Option<Vec<CompactString>>,
    declared_calls: Option<u32>,
}

#[derive(Deserialize)]
struct Execution {
    layer: Layer,
    tool: Option<Name>,
    call_id: Option<Name>,
    server: Option<(ServerClue, Name)>,
    outcome: Outcome,
    is_stated: bool,
    source: Source,
    approved: Option<bool>,
    arguments: Option<Commitment>,
    result: Option<Commitment>,
    error: Option<Commitment>,
    dropped_data: bool,
}

#[derive(Deserialize)]
struct Decision {
    answer: Answer,
    carrier: Carrier,
    time: u64,
    tool: Option<Name>,
    call_id: Option<Name>,
    server: Option<Name>,
    arguments: Option<Commitment>,
}

#[derive(Deserialize)]
enum Carrier {
    SpanEvent,
    LogRecord,
    Message(Option<Word>),
}

#[derive(Deserialize)]
struct Request {
    tool: Word,
    call_id: Option<Word>,
}

#[derive(Deserialize)]
struct Name {
    tag: Word,
    shown: Shown,
}

#[derive(Deserialize)]
enum Shown {
    Clear(CompactString),
    Hidden(Commitment, Vec<Word>),
}

#[derive(Deserialize)]
struct Commitment {
    form: Form,
    sha256: Bytes<32>,
}

#[derive(Deserialize)]
struct Word(#[serde(with = "postcard::fixint::le")] u64);

/// A length and the bytes.
struct Bytes<const N: usize>([u8; N]);

impl<'de, const N: usize> Deserialize<'de> for Bytes<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer)?.try_into().map(Self).map_err(serde::de::Error::custom)
    }
}

impl From<Span> for facts::Span {
    fn from(span: Span) -> Self {
        Self {
            parent: match span.parent {
                Parent::None => facts::Parent::None,
                Parent::Local(id) => facts::Parent::Local(evidence::SpanId(id.0)),
                Parent::Remote(id) => facts::Parent::Remote(evidence::SpanId(id.0)),
            },
            start: span.start.0,
            end: span.end.0,
            is_reversed: false,
            sampled: span.sampled,
            sender: facts::Sender { service: span.service, credential: span.credential },
            observation: span.observation.map(|observation| Box::new(observation.into())),
        }
    }
}

impl From<Log> for facts::Log {
    fn from(log: Log) -> Self {
        Self {
            span: log.span.map(|id| evidence::SpanId(id.0)),
            time: log.time,
            observation: Box::new(log.observation.into()),
        }
    }
}

impl From<Observation> for facts::Observation {
    fn from(observation: Observation) -> Self {
        Self {
            dialects: observation.dialects,
            is_agent: observation.is_agent,
            agent: observation.agent.map(Into::into),
            conversation: observation.conversation.map(Into::into),
            execution: observation.execution.map(Into::into),
            decisions: observation.decisions.into_iter().map(Into::into).collect(),
            // Whether the model's output was whole was not noted, so it gives the run no coverage.
            reply: (!observation.requests.is_empty()).then(facts::Reply::default),
            requests: observation.requests.into_iter().map(Into::into).collect(),
            declared_tools: observation.declared_tools.map(Into::into),
            declared_calls: observation.declared_calls,
            ..Self::default()
        }
    }
}

impl From<Execution> for facts::Execution {
    fn from(call: Execution) -> Self {
        Self {
            layer: call.layer.into(),
            tool: call.tool.map(Into::into),
            call_id: call.call_id.map(Into::into),
            server: call.server.map(|(clue, name)| facts::Server { clue: clue.into(), name: name.into() }),
            outcome: call.outcome.into(),
            basis: if call.is_stated { Basis::Stated } else { Basis::Status },
            source: call.source.into(),
            approved: call.approved,
            arguments: call.arguments.map(Into::into),
            result: call.result.map(Into::into),
            error: call.error.map(Into::into),
            dropped_data: call.dropped_data,
            ..Self::default()
        }
    }
}

impl From<Decision> for facts::Decision {
    fn from(decision: Decision) -> Self {
        Self {
            answer: decision.answer.into(),
            carrier: match decision.carrier {
                Carrier::SpanEvent => facts::Carrier::SpanEvent,
                Carrier::LogRecord => facts::Carrier::LogRecord,
                Carrier::Message(id) => facts::Carrier::Message(id.map(Into::into)),
            },
            time: decision.time,
            tool: decision.tool.map(Into::into),
            call_id: decision.call_id.map(Into::into),
            server: decision.server.map(Into::into),
            arguments: decision.arguments.map(Into::into),
            approver: None,
        }
    }
}

impl From<Request> for facts::Request {
    fn from(Request { tool, call_id }: Request) -> Self {
        let name = |tag: Word| facts::Name { tag: tag.into(), shown: facts::Shown::NotKept };
        Self {
            tool: name(tool),
            call_id: call_id.map(name),
            arguments: None,
            purpose: Purpose::Call,
            hosted: None,
        }
    }
}

impl From<Name> for facts::Name {
    fn from(Name { tag, shown }: Name) -> Self {
        let shown = match shown {
            Shown::Clear(text) => facts::Shown::Clear(text),
            Shown::Hidden(commitment, prefixes) => facts::Shown::Hidden(Box::new(facts::HiddenName {
                commitment: commitment.into(),
                prefixes: prefixes.into_iter().map(Into::into).collect(),
            })),
        };
        Self { tag: tag.into(), shown }
    }
}

/// Version 1 had no tags of values, so each is like one that was erased.
impl From<Commitment> for facts::Content {
    fn from(commitment: Commitment) -> Self {
        Self { commitment: commitment.into(), tag: vault::Tag(0) }
    }
}

impl From<Commitment> for evidence::Commitment {
    fn from(Commitment { form, sha256 }: Commitment) -> Self {
        Self { form: form.into(), sha256: evidence::Hash(sha256.0) }
    }
}

impl From<Word> for vault::Tag {
    fn from(word: Word) -> Self {
        Self(word.0)
    }
}
