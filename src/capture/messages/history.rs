//! Reads the messages that an agent was given, or that it had gathered when it ended.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashMap;
use memchr::memmem::{self, Finder};

use super::part::{Call, Role, Text, unquoted, walk};

/// A longer id is no id. It would be copied and hashed for each answer that refers to it.
const MAX_ID: usize = 1024;

/// A person's answer to a request for approval.
pub(in crate::capture) struct Approval<'a> {
    pub(in crate::capture) approved: bool,
    pub(in crate::capture) id: Text<'a>,
    pub(in crate::capture) call: Call<'a>,
}

/// The answers at the end of an agent's `input`. Earlier ones are history, and were acted on before.
pub(in crate::capture) fn approvals(input: &[u8]) -> Vec<Approval<'_>> {
    static APPROVED: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"approved\""));
    if APPROVED.find(input).is_none() {
        return Vec::new();
    }
    // The answers since the model last spoke. One that a later answer or a result has overtaken is `None`.
    let mut fresh: Vec<Option<Approval>> = Vec::new();
    let mut place_of_call = HashMap::default();
    let mut call_of_approval = HashMap::default();
    let mut calls: HashMap<Text, Call> = HashMap::default();
    let read = walk(input, |part| match part.role() {
        Role::ApprovalRequest => {
            call_of_approval.insert(part.approval_id, part.call.call_id.filter(|id| id.len() <= MAX_ID));
        }
        Role::ApprovalAnswer => {
            let id = part.approval_id.or(part.id);
            let call_id = part.call.call_id.clone().or_else(|| call_of_approval.get(&id)?.clone());
            // A call's details go to its first answer only, so that many answers do not multiply them.
            let earlier = call_id.as_ref().and_then(|_| place_of_call.insert(call_id.clone(), fresh.len()));
            let answered = earlier.and_then(|place| fresh[place].take()).map(|approval| approval.call);
            let known = answered
                .or_else(|| calls.remove(&call_id))
                .filter(|_| call_id.is_some() && part.call.tool.is_none());
            let call = known.unwrap_or(Call { call_id, ..part.call });
            fresh.push(part.approved.filter(|_| !part.is_flagged_hosted).map(|approved| Approval {
                approved,
                id,
                call,
            }));
        }
        Role::Result => {
            if let Some(place) = place_of_call.remove(&part.call_id()) {
                fresh[place] = None;
            }
        }
        Role::Call => drop(calls.insert(part.call_id(), part.into_call())),
        _ if part.role == b"assistant" && !fresh.is_empty() => (fresh, place_of_call) = Default::default(),
        _ => {}
    });
    // Where the text is cut, the last answer before the cut need not be a new one.
    read.map(|()| fresh.into_iter().flatten().collect()).unwrap_or_default()
}

/// The last call with each id.
pub(in crate::capture) fn calls_by_id(messages: &[u8]) -> HashMap<Cow<'_, [u8]>, Call<'_>> {
    let mut calls = HashMap::default();
    let _ = walk(messages, |part| {
        if let (Role::Call, Some(id)) = (part.role(), part.call_id()) {
            calls.insert(id, part.into_call());
        }
    });
    calls
}

/// The calls in the last message that the model wrote among these, if only their results come after it.
pub(in crate::capture) fn last_calls(messages: &[u8]) -> Vec<Call<'_>> {
    // The input repeats the whole conversation, so only its end is parsed. Inside a text, the quotes would be escaped.
    let start =
        memmem::rfind(messages, b"\"assistant\"").and_then(|role| memchr::memrchr(b'{', &messages[..role]));
    let Some(tail) =
        start.map(|start| &messages[start..]).filter(|tail| memmem::find(tail, b"\"user\"").is_none())
    else {
        return Vec::new();
    };
    let mut calls = Vec::new();
    let _ = walk(tail, |part| calls.extend((part.role() == Role::Call).then(|| part.into_call())));
    calls
}

/// The ids of the calls whose result is one of these texts.
pub(in crate::capture) fn answered_with<'a>(messages: &'a [u8], results: &[String]) -> Vec<Cow<'a, [u8]>> {
    let mut ids = Vec::new();
    if results.iter().any(|result| memmem::find(messages, result.as_bytes()).is_some()) {
        let _ = walk(messages, |part| {
            let result = part.result().filter(|_| part.role() == Role::Result).map(unquoted);
            if result.is_some_and(|result| results.iter().any(|known| known.as_bytes() == &*result)) {
                ids.extend(part.call_id());
            }
        });
    }
    ids
}
