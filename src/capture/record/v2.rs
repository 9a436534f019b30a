//! Version 2 of a stored fact, which is the one that is written.
//!
//! The types here mirror those in `facts` and `evidence`, and are written with postcard. That format has no
//! names, so the order of fields and variants here *is* the format. Once it is released, add a `v3.rs` instead
//! of changing it. The compiler points here whenever a mirrored type gains or loses a field.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::capture::facts;
use crate::{evidence, vault};

pub(super) fn write(fact: &facts::Fact, out: &mut Vec<u8>) {
    postcard::to_io(&Fact::of(fact), out).expect("facts have known lengths, and a Vec takes any write");
}

pub(super) fn to_vec(fact: &facts::Fact) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(fact, &mut bytes);
    bytes
}

pub(super) fn read(bytes: &[u8]) -> Option<facts::Fact> {
    postcard::from_bytes(bytes).ok().map(Fact::into_live)
}

/// The stored form of a type. It borrows its texts, from the live value or from the stored bytes.
trait Stored<'a> {
    type Live;

    fn of(live: &'a Self::Live) -> Self;

    fn into_live(self) -> Self::Live;
}

/// Declares the stored form of a struct, with the same field names.
macro_rules! stored_struct {
    ($name:ident $(<$life:lifetime>)? = $live:path { $($field:ident: $type:ty),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        $(#[serde(bound(deserialize = "'de: 'a"))] #[doc = stringify!($life)])?
        struct $name $(<$life>)? { $($field: $type),* }

        impl<'a> Stored<'a> for $name $(<$life>)? {
            type Live = $live;

            #[inline]
            fn of(live: &'a Self::Live) -> Self {
                Self { $($field: Stored::of(&live.$field)),* }
            }

            #[inline]
            fn into_live(self) -> Self::Live {
                Self::Live { $($field: self.$field.into_live()),* }
            }
        }
    };
}

/// Declares the stored form of an enum, with the same variants. Each has at most one value.
macro_rules! stored_enum {
    ($name:ident $(<$life:lifetime>)? = $live:path { $($variant:ident $(($value:ident: $type:ty))?),* $(,)? }) => {
        #[derive(Serialize, Deserialize)]
        #[allow(clippy::large_enum_variant, reason = "a stored value exists only while it is converted")]
        $(#[serde(bound(deserialize = "'de: 'a"))] #[doc = stringify!($life)])?
        enum $name $(<$life>)? { $($variant $(($type))?),* }

        impl<'a> Stored<'a> for $name $(<$life>)? {
            type Live = $live;

            #[inline]
            fn of(live: &'a Self::Live) -> Self {
                match live { $(Self::Live::$variant $(($value))? => Self::$variant $((Stored::of($value)))?),* }
            }

            #[inline]
            fn into_live(self) -> Self::Live {
                match self { $(Self::$variant $(($value))? => Self::Live::$variant $(($value.into_live()))?),* }
            }
        }
    };
}

/// Declares the stored form of a single value, with a closure for each direction.
macro_rules! stored_value {
    ($name:ident($type:ty) = $live:ty, $store:expr, $load:expr) => {
        #[derive(Serialize, Deserialize)]
        struct $name($type);

        impl Stored<'_> for $name {
            type Live = $live;

            #[inline]
            fn of(live: &$live) -> Self {
                Self($store(*live))
            }

            #[inline]
            fn into_live(self) -> $live {
                $load(self.0)
            }
        }
    };
}

stored_enum!(Fact<'a> = facts::Fact {
    Span(span: Span<'a>),
    Log(log: Log<'a>),
    Refused,
    Conflict,
    Hidden(commitment: Commitment),
    Continued(continuation: Continuation<'a>),
    AskedEarlier(call_id: Tag),
    RefusedEarlier(call_id: Tag),
});

stored_struct!(Span<'a> = facts::Span {
    parent: Parent,
    start: Time,
    end: Time,
    is_reversed: Flag,
    sampled: Flag,
    sender: Sender<'a>,
    observation: Option<Boxed<Observation<'a>>>,
});

stored_struct!(Log<'a> = facts::Log { span: Option<SpanId>, time: Time, observation: Boxed<Observation<'a>> });

stored_enum!(Parent = facts::Parent { None, Local(id: SpanId), Remote(id: SpanId) });

stored_struct!(Sender<'a> = facts::Sender { service: Option<&'a str>, credential: Option<&'a str> });

stored_struct!(Observation<'a> = facts::Observation {
    dialects: &'a str,
    is_agent: Flag,
    hands_off_without_span: Flag,
    agent: Option<Name<'a>>,
    conversation: Option<Tag>,
    user: Option<Content>,
    approver: Option<Commitment>,
    links: Vec<RunId>,
    execution: Option<Execution<'a>>,
    unread_tool: Option<UnreadTool>,
    decisions: Vec<Decision<'a>>,
    reply: Option<Reply>,
    requests: Vec<Request<'a>>,
    output_call_ids: Vec<Tag>,
    previous_calls: Vec<PreviousCall>,
    declared_tools: Option<ToolList<'a>>,
    declared_calls: Option<Count>,
});

stored_struct!(Execution<'a> = facts::Execution {
    layer: Layer,
    purpose: Purpose,
    tool: Option<Name<'a>>,
    call_id: Option<Name<'a>>,
    server: Option<Server<'a>>,
    outcome: Outcome,
    basis: Basis,
    source: Source,
    approved: Option<Flag>,
    arguments: Option<Content>,
    result: Option<Commitment>,
    error: Option<Commitment>,
    blind_spots: Vec<BlindSpot>,
    dropped_data: Flag,
});

stored_enum!(Layer = facts::Layer { Framework, McpClient, McpServer, Detail });
stored_enum!(Purpose = facts::Purpose { Call, Handoff, Output });
stored_enum!(Basis = facts::Basis { Status, Stated, Wording, Pauses, PausesAndRefusals });
stored_enum!(Outcome = evidence::Outcome { Ok, Error, Denied, Pending, Unknown });
stored_enum!(Source = evidence::Source { Span, Event, Message, Result, Provider, Gateway });
stored_enum!(BlindSpot = evidence::BlindSpot { Content, Failures, HostedTools, Pauses, Refusals });
stored_enum!(ServerClue = facts::ServerClue { Stated, Service, Address });
stored_struct!(Server<'a> = facts::Server { clue: ServerClue, name: Name<'a> });
stored_struct!(PreviousCall = facts::PreviousCall { tool: Tag, call_id: Tag });
stored_struct!(UnreadTool = facts::UnreadTool { name: Tag, is_named: Flag, is_marked: Flag });

stored_struct!(Decision<'a> = facts::Decision {
    answer: Answer,
    carrier: Carrier,
    time: Time,
    tool: Option<Name<'a>>,
    call_id: Option<Name<'a>>,
    server: Option<Name<'a>>,
    arguments: Option<Content>,
    approver: Option<Commitment>,
});

stored_enum!(Answer = facts::Answer { Asked, Allowed, Approved, Blocked, Denied, Confirmed });
stored_enum!(Carrier = facts::Carrier { SpanEvent, LogRecord, Message(id: Option<Tag>) });

stored_struct!(
    Reply = facts::Reply { output: Output, asks_for_tool: Flag, offers_hosted_tools: Flag, failed: Flag }
);
stored_enum!(Output = facts::Output { Absent, Unreadable, Whole });

stored_struct!(Request<'a> = facts::Request {
    tool: Name<'a>,
    call_id: Option<Name<'a>>,
    arguments: Option<Content>,
    purpose: Purpose,
    hosted: Option<Boxed<Hosted<'a>>>,
});

stored_struct!(Hosted<'a> = facts::Hosted {
    server: Option<Name<'a>>,
    outcome: Outcome,
    result: Option<Commitment>,
    error: Option<Commitment>,
    approval_id: Option<Tag>,
});

stored_struct!(Continuation<'a> = facts::Continuation {
    run: RunId,
    client: Tag,
    request: Option<Tag>,
    tool: Option<Name<'a>>,
});

stored_struct!(Name<'a> = facts::Name { tag: Tag, shown: Shown<'a> });
stored_enum!(Shown<'a> = facts::Shown { Clear(text: &'a str), Hidden(hidden: Boxed<HiddenName>), Masked(bytes: Masked<'a>), NotKept });
stored_struct!(HiddenName = facts::HiddenName { commitment: Commitment, prefixes: Vec<Tag> });

stored_struct!(Content = facts::Content { commitment: Commitment, tag: Tag });
stored_struct!(Commitment = evidence::Commitment { form: Form, sha256: Hash });
stored_enum!(Form = evidence::Form { Json, Text, Bytes });

stored_value!(Flag(bool) = bool, |flag| flag, |flag| flag);
stored_value!(Count(u32) = u32, |count| count, |count| count);
stored_value!(Time(Word) = u64, Word, |word: Word| word.0);
stored_value!(Tag(Word) = vault::Tag, |tag: vault::Tag| Word(tag.0), |word: Word| vault::Tag(word.0));
stored_value!(
    SpanId(Word) = evidence::SpanId,
    |id: evidence::SpanId| Word(u64::from_le_bytes(id.0)),
    |word: Word| { evidence::SpanId(word.0.to_le_bytes()) }
);
stored_value!(RunId(Bytes<16>) = evidence::RunId, |id: evidence::RunId| Bytes(id.0), |bytes: Bytes<16>| evidence::RunId(bytes.0));
stored_value!(Hash(Bytes<32>) = evidence::Hash, |hash: evidence::Hash| Bytes(hash.0), |bytes: Bytes<32>| evidence::Hash(bytes.0));

/// Always eight bytes, so that erasing a tag does not change a record's size.
#[derive(Serialize, Deserialize)]
struct Word(#[serde(with = "postcard::fixint::le")] u64);

/// Written as a length and the bytes, which is much faster than an array's bytes one by one.
struct Bytes<const N: usize>([u8; N]);

#[derive(Serialize, Deserialize)]
struct ToolList<'a>(#[serde(borrow)] Vec<&'a str>);

/// Stands for a live value that is in a `Box`.
#[derive(Serialize, Deserialize)]
struct Boxed<T>(T);

impl<const N: usize> Serialize for Bytes<N> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Bytes<N> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer)?.try_into().map(Self).map_err(serde::de::Error::custom)
    }
}

impl<'a> Stored<'a> for &'a str {
    type Live = CompactString;

    fn of(live: &'a CompactString) -> Self {
        live
    }

    fn into_live(self) -> CompactString {
        self.into()
    }
}

impl<'a> Stored<'a> for ToolList<'a> {
    type Live = evidence::ToolList;

    fn of(live: &'a Self::Live) -> Self {
        Self(live.entries().collect())
    }

    fn into_live(self) -> Self::Live {
        self.0.into_iter().collect()
    }
}

impl<'a, T: Stored<'a>> Stored<'a> for Boxed<T> {
    type Live = Box<T::Live>;

    fn of(live: &'a Self::Live) -> Self {
        Self(T::of(live))
    }

    fn into_live(self) -> Self::Live {
        Box::new(self.0.into_live())
    }
}

impl<'a, T: Stored<'a>> Stored<'a> for Option<T> {
    type Live = Option<T::Live>;

    fn of(live: &'a Self::Live) -> Self {
        live.as_ref().map(T::of)
    }

    fn into_live(self) -> Self::Live {
        self.map(T::into_live)
    }
}

impl<'a, T: Stored<'a>> Stored<'a> for Vec<T> {
    type Live = Vec<T::Live>;

    fn of(live: &'a Self::Live) -> Self {
        live.iter().map(T::of).collect()
    }

    fn into_live(self) -> Self::Live {
        self.into_iter().map(T::into_live).collect()
    }
}

/// The bytes of a masked name.
#[derive(Serialize, Deserialize)]
struct Masked<'a>(&'a [u8]);

impl<'a> Stored<'a> for Masked<'a> {
    type Live = Vec<u8>;

    #[inline]
    fn of(live: &'a Vec<u8>) -> Self {
        Self(live)
    }

    #[inline]
    fn into_live(self) -> Vec<u8> {
        self.0.to_vec()
    }
}
