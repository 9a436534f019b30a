//! What hides inside chat messages: the calls that a model asks for, and answers to approval requests.
//!
//! Frameworks spell the same few shapes differently, so one walk knows all the spellings.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashMap;
use memchr::memmem::Finder;

use crate::json::{Kind, Reader, Syntax};

const MAX_DEPTH: usize = 8;

type Text<'a> = Option<Cow<'a, [u8]>>;

/// A call as a message describes it.
#[derive(Clone, Default)]
pub(super) struct Asked<'a> {
    pub(super) tool: Text<'a>,
    pub(super) call_id: Text<'a>,
    /// JSON text.
    pub(super) arguments: Option<&'a [u8]>,
}

/// A person's answer to a request for approval.
pub(super) struct Approval<'a> {
    pub(super) approved: bool,
    pub(super) id: Text<'a>,
    pub(super) call: Asked<'a>,
}

/// One JSON object in a message, with the members that matter.
#[derive(Default)]
struct Part<'a> {
    kind: &'a [u8],
    role: &'a [u8],
    id: Text<'a>,
    approval_id: Text<'a>,
    approved: Option<bool>,
    /// The provider runs the tool, so no tool span is to be expected.
    hosted: bool,
    call: Asked<'a>,
    /// It stands under a key that only calls stand under.
    listed_as_call: bool,
}

/// Passes each call that the model's `output` asks for to `found`. Cut-off JSON counts up to the cut.
pub(super) fn requests<'a>(output: &'a [u8], mut found: impl FnMut(Asked<'a>)) {
    let _ = walk(&mut Reader::new(output), false, 0, &mut |part| {
        if part.is_call() && !part.hosted {
            found(part.into_call());
        }
    });
}

/// The answers at the end of an agent's `input`. Earlier ones are history, and were acted on before.
pub(super) fn approvals(input: &[u8]) -> Vec<Approval<'_>> {
    static APPROVED: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"approved\""));
    let mut fresh: Vec<Option<Approval>> = Vec::new();
    if APPROVED.find(input).is_none() {
        return Vec::new();
    }
    let mut calls = HashMap::default();
    let mut call_ids = HashMap::default();
    let mut places = HashMap::default();
    let read = walk(&mut Reader::new(input), false, 0, &mut |part| match part.kind {
        b"tool_approval_request" | b"tool-approval-request" => {
            drop(call_ids.insert(part.approval_id, part.call.call_id))
        }
        b"tool_approval_response" | b"tool-approval-response" | b"function_approval_response" => {
            let id = part.approval_id.or(part.id);
            let call_id = part.call.call_id.clone().or_else(|| call_ids.get(&id)?.clone());
            let known =
                calls.get(&call_id).filter(|_| call_id.is_some() && part.call.tool.is_none()).cloned();
            let call = known.unwrap_or(Asked { call_id: call_id.clone(), ..part.call });
            // The last answer about a call stands.
            if let (true, Some(earlier)) = (call_id.is_some(), places.insert(call_id, fresh.len())) {
                fresh[earlier] = None;
            }
            fresh.push(part.approved.filter(|_| !part.hosted).map(|approved| Approval {
                approved,
                id,
                call,
            }));
        }
        b"tool_call_response" | b"tool-result" | b"function_result" => {
            if let Some(place) = places.remove(&part.call.call_id.or(part.id)) {
                fresh[place] = None;
            }
        }
        _ if part.is_call() => {
            let call = part.into_call();
            calls.insert(call.call_id.clone(), call);
        }
        _ if part.role == b"assistant" && !fresh.is_empty() => (fresh, places) = Default::default(),
        _ => {}
    });
    // Where the text is cut, the last answer before the cut need not be a new one.
    read.map(|()| fresh.into_iter().flatten().collect()).unwrap_or_default()
}

impl<'a> Part<'a> {
    fn is_call(&self) -> bool {
        let typed = matches!(
            self.kind,
            b"tool_call" | b"tool-call" | b"toolUse" | b"tool_use" | b"function_call" | b"function"
        );
        self.call.tool.is_some()
            && (typed || self.kind.is_empty() && (self.listed_as_call || self.call.call_id.is_some()))
    }

    fn into_call(self) -> Asked<'a> {
        Asked { call_id: self.call.call_id.or(self.id), ..self.call }
    }
}

/// Visits parts before the message that holds them. It never enters arguments or results.
fn walk<'a>(
    reader: &mut Reader<'a>,
    as_call: bool,
    depth: usize,
    visit: &mut impl FnMut(Part<'a>),
) -> Result<(), Syntax> {
    match reader.peek()? {
        _ if depth >= MAX_DEPTH => reader.skip().map(drop),
        Kind::Array => reader.array(|reader| walk(reader, as_call, depth + 1, visit)),
        Kind::Object => {
            let mut part = Part { listed_as_call: as_call, ..Part::default() };
            let read = members(reader, &mut part, depth, visit);
            visit(part);
            read
        }
        _ => reader.skip().map(drop),
    }
}

fn members<'a>(
    reader: &mut Reader<'a>,
    part: &mut Part<'a>,
    depth: usize,
    visit: &mut impl FnMut(Part<'a>),
) -> Result<(), Syntax> {
    reader.object(|reader, key| {
        match (key.raw, reader.peek()?) {
            (b"type", Kind::String) => part.kind = reader.string()?.raw,
            (b"role", Kind::String) => part.role = reader.string()?.raw,
            (b"id", Kind::String) => part.id = Some(reader.string()?.bytes()),
            (b"name" | b"toolName", Kind::String) => part.call.tool = Some(reader.string()?.bytes()),
            (b"call_id" | b"tool_call_id" | b"toolCallId" | b"toolUseId", Kind::String) => {
                part.call.call_id = Some(reader.string()?.bytes());
            }
            (b"approval_id" | b"approvalId", Kind::String) => {
                part.approval_id = Some(reader.string()?.bytes())
            }
            (b"approved", Kind::Bool) => part.approved = Some(reader.literal()? == b"true"),
            (b"hosted" | b"providerExecuted", Kind::Bool) => part.hosted |= reader.literal()? == b"true",
            (b"arguments" | b"args" | b"input", _) => part.call.arguments = Some(reader.skip()?),
            // The call's members stand one level down.
            (b"function" | b"function_call" | b"functionCall" | b"toolUse", Kind::Object)
                if depth < MAX_DEPTH =>
            {
                let mut inner = Part::default();
                let read = members(reader, &mut inner, depth + 1, visit);
                part.listed_as_call = true;
                part.hosted |= inner.hosted;
                part.call = inner.into_call();
                read?;
            }
            (b"tool_calls" | b"toolCalls", _) => walk(reader, true, depth + 1, visit)?,
            (b"messages" | b"message" | b"prompt" | b"parts" | b"content", _) => {
                walk(reader, false, depth + 1, visit)?
            }
            _ => drop(reader.skip()?),
        }
        Ok(())
    })
}
