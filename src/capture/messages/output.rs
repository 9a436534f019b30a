//! Reads a model's output: the calls in it, and whether it could be read to its end.

use foldhash::{HashMap, HashSet};

use super::part::{Call, Part, Role, Text, unquoted, walk};
use crate::evidence::Outcome;
use crate::json::{Kind, Reader, Syntax};

/// What could be read of one output.
pub(in crate::capture) struct ModelOutput<'a> {
    pub(in crate::capture) calls: Vec<AskedCall<'a>>,
    pub(in crate::capture) shape: Shape,
    pub(in crate::capture) finish_reasons: Vec<&'a [u8]>,
    /// The text parts, as JSON strings, that look like a provider's report of a call.
    pub(in crate::capture) texts_like_calls: Vec<&'a [u8]>,
}

/// What an output turned out to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::capture) enum Shape {
    /// Messages, read to their end.
    Messages,
    /// It begins as JSON messages do, but does not end as JSON, or a part of it is missing.
    CutOff,
    /// `{}`, `null` or no text at all.
    Empty,
    /// Plain text, or JSON in a form that we do not know.
    Other,
}

pub(in crate::capture) struct AskedCall<'a> {
    pub(in crate::capture) call: Call<'a>,
    /// Set if the provider ran it.
    pub(in crate::capture) hosted: Option<HostedReport<'a>>,
    /// It stood in a list of calls, and not among a message's content.
    is_listed: bool,
}

/// What a provider says of a tool that it ran. The result and the error are JSON text.
pub(in crate::capture) struct HostedReport<'a> {
    pub(in crate::capture) server: Text<'a>,
    pub(in crate::capture) outcome: Outcome,
    pub(in crate::capture) result: Option<&'a [u8]>,
    pub(in crate::capture) error: Option<&'a [u8]>,
    pub(in crate::capture) approval_id: Text<'a>,
}

/// In output that is cut off, the calls before the cut count.
pub(in crate::capture) fn read_output(json: &[u8]) -> ModelOutput<'_> {
    let (mut calls, mut finish_reasons) = (Vec::<AskedCall>::new(), Vec::new());
    // The hosted calls whose results have yet to come, by their ids.
    let mut awaiting: HashMap<Text, usize> = HashMap::default();
    let (mut is_known, mut is_too_deep) = (false, false);
    let (mut ids_seen, mut has_stray_result) = (HashSet::default(), false);
    let mut texts_like_calls = Vec::new();
    let read = walk(json, |part| {
        let role = part.role();
        is_known |= part.is_known || role != Role::Other;
        is_too_deep |= part.is_too_deep;
        if !part.finish_reason.is_empty() {
            finish_reasons.push(part.finish_reason);
        }
        let is_hosted = role == Role::HostedCall || part.kind == b"server_tool_call";
        // LangChain can have a hosted call both in the content and beside it.
        if is_hosted && !ids_seen.insert(part.call_id()) && part.call_id().is_some() {
            return;
        }
        match role {
            Role::Call => calls.push(AskedCall {
                is_listed: part.is_listed_as_call,
                hosted: None,
                call: part.into_call(),
            }),
            Role::HostedCall => {
                let id = part.call_id();
                if let Some(call) = hosted_call(part) {
                    awaiting.insert(id, calls.len());
                    calls.push(call);
                }
            }
            // The provider ran a tool, and its call is not in this output.
            Role::Result if is_hosted_result(part.kind) && !ids_seen.contains(&part.call_id()) => {
                has_stray_result = true
            }
            Role::Result if !awaiting.is_empty() => {
                if let Some(report) =
                    awaiting.remove(&part.call_id()).and_then(|index| calls[index].hosted.as_mut())
                {
                    *report = HostedReport {
                        server: report.server.take(),
                        approval_id: report.approval_id.take(),
                        ..hosted_report(&part, Outcome::Ok)
                    };
                }
            }
            Role::Other if part.kind == b"text" => {
                texts_like_calls.extend(part.result_starting_with(br#""{\"id\":"#))
            }
            _ => {}
        }
    });
    let text = json.trim_ascii();
    let shape = match read {
        _ if matches!(text, b"" | b"{}" | b"null") => Shape::Empty,
        Ok(()) if is_too_deep || has_stray_result => Shape::CutOff,
        Ok(()) if is_known || text == b"[]" => Shape::Messages,
        Err(_) if begins_as_messages(text) => Shape::CutOff,
        _ => Shape::Other,
    };
    ModelOutput { calls: without_repeats(calls), shape, finish_reasons, texts_like_calls }
}

/// Whether this JSON list of tool definitions has one that the model's provider runs.
pub(in crate::capture) fn offers_hosted_tools(definitions: &[u8]) -> bool {
    const HOSTED: [&str; 11] = [
        "web_search",
        "web_fetch",
        "file_search",
        "code_interpreter",
        "code_execution",
        "image_generation",
        "mcp",
        "google_search",
        "url_context",
        "provider",
        "x_search",
    ];
    let mut found = false;
    let _ =
        walk(definitions, |part| found |= HOSTED.iter().any(|kind| part.kind.starts_with(kind.as_bytes())));
    found
}

/// Whether `tool` is among the `output_tools` of these parameters of a request to a model.
pub(in crate::capture) fn lists_output_tool(parameters: &[u8], tool: &[u8]) -> bool {
    const KEY: &[u8] = b"\"output_tools\":";
    // The key stands after the schemas of all other tools, which need not be parsed.
    let Some(list) = memchr::memmem::rfind(parameters, KEY).map(|at| &parameters[at + KEY.len()..]) else {
        return false;
    };
    let mut is_listed = false;
    let _ = walk(list, |part| is_listed |= part.call.tool.as_deref() == Some(tool));
    is_listed
}

/// `None` if the provider only asked a server which tools it has.
fn hosted_call(part: Part<'_>) -> Option<AskedCall<'_>> {
    let mut report = hosted_report(&part, Outcome::Unknown);
    let mut call = part.into_call();
    // Pydantic AI names a hosted MCP call after its server, and puts the tool among the arguments.
    if let Some(server) = call.tool.as_deref().and_then(|tool| tool.strip_prefix(b"mcp_server:")) {
        report.server = Some(server.to_vec().into());
        let arguments = call.arguments.map(unquoted).unwrap_or_default();
        let member = |key| text_member(&arguments, key);
        if member(b"action").is_some_and(|action| action == b"list_tools") {
            return None;
        }
        call.tool = member(b"tool_name").map(Into::into);
    }
    Some(AskedCall { call, hosted: Some(report), is_listed: false })
}

/// `otherwise` is the outcome of a part that has neither a status nor a result.
fn hosted_report<'a>(part: &Part<'a>, otherwise: Outcome) -> HostedReport<'a> {
    let result = part.result();
    let failed_inside = result.is_some_and(|json| {
        let kind = text_member(json, b"type").unwrap_or_default();
        kind.ends_with(b"_error")
            || text_member(json, b"status").is_some_and(|status| status == b"failed")
            || text_member(json, b"error").is_some()
    });
    let outcome = match part.status {
        _ if part.is_error || part.error.is_some() || part.kind == b"tool-error" || failed_inside => {
            Outcome::Error
        }
        b"failed" | b"error" | b"OUTCOME_FAILED" | b"OUTCOME_DEADLINE_EXCEEDED" => Outcome::Error,
        b"completed" | b"success" | b"OUTCOME_OK" => Outcome::Ok,
        b"" if result.is_some() => Outcome::Ok,
        b"" => otherwise,
        // It was still going on, or was cut short.
        _ => Outcome::Unknown,
    };
    HostedReport {
        server: part.server.clone(),
        outcome,
        result,
        error: part.error,
        approval_id: part.approval_id.clone(),
    }
}

/// The string under `key` in a JSON object.
fn text_member(json: &[u8], key: &[u8]) -> Option<Vec<u8>> {
    let mut found = None;
    let _ = Reader::new(json).object(|reader, name| {
        match (name.raw == key, reader.peek()?) {
            (true, Kind::String) => found = Some(reader.string()?.bytes().into_owned()),
            _ => drop(reader.skip()?),
        }
        Ok::<_, Syntax>(())
    });
    found
}

fn is_hosted_result(kind: &[u8]) -> bool {
    kind.ends_with(b"_tool_result") || kind == b"server_tool_call_response"
}

fn begins_as_messages(text: &[u8]) -> bool {
    let mut start = text.iter().filter(|byte| !byte.is_ascii_whitespace());
    matches!(
        (start.next(), start.next()),
        (Some(b'['), Some(b'{' | b'[') | None) | (Some(b'{'), Some(b'"' | b'\'') | None)
    )
}

/// LangChain has each call twice: among a message's content as the provider wrote it, and in its own list.
fn without_repeats(mut calls: Vec<AskedCall>) -> Vec<AskedCall> {
    if calls.iter().all(|asked| asked.is_listed) || !calls.iter().any(|asked| asked.is_listed) {
        return calls;
    }
    let in_content = calls.iter().filter(|asked| !asked.is_listed);
    let in_content: HashSet<_> = in_content.filter_map(|asked| asked.call.call_id.clone()).collect();
    calls.retain(|asked| {
        !asked.is_listed || asked.call.call_id.as_ref().is_none_or(|id| !in_content.contains(id))
    });
    calls
}
