//! Walks the JSON of chat messages, and gathers what matters from each object in it.

use std::borrow::Cow;

use crate::json::{Kind, Reader, Syntax};

const MAX_DEPTH: usize = 10;

/// The types of OpenAI's output items that end in `_call`, but that the application has to run itself.
const CLIENT_CALLS: [&[u8]; 8] = [
    b"tool_call",
    b"function_call",
    b"custom_tool_call",
    b"invalid_tool_call",
    b"computer_call",
    b"shell_call",
    b"local_shell_call",
    b"apply_patch_call",
];

/// The types of those that its provider runs, as far as they are known.
const HOSTED_CALLS: [&[u8]; 5] = [
    b"mcp_call",
    b"web_search_call",
    b"file_search_call",
    b"code_interpreter_call",
    b"image_generation_call",
];

pub(super) type Text<'a> = Option<Cow<'a, [u8]>>;

/// A call as a message describes it.
#[derive(Clone, Default)]
pub(in crate::capture) struct Call<'a> {
    pub(in crate::capture) tool: Text<'a>,
    pub(in crate::capture) call_id: Text<'a>,
    /// JSON text.
    pub(in crate::capture) arguments: Option<&'a [u8]>,
}

/// One JSON object in a message, with the members that matter.
#[derive(Default)]
pub(super) struct Part<'a> {
    /// Its `type`.
    pub(super) kind: &'a [u8],
    /// The `type` of the provider's own object inside it.
    pub(super) inner_kind: &'a [u8],
    pub(super) role: &'a [u8],
    pub(super) id: Text<'a>,
    pub(super) approval_id: Text<'a>,
    pub(super) approved: Option<bool>,
    pub(super) call: Call<'a>,
    pub(super) server: Text<'a>,
    pub(super) status: &'a [u8],
    /// Stands before the result, which is read only if it is needed.
    result: Option<Reader<'a>>,
    /// JSON text.
    pub(super) error: Option<&'a [u8]>,
    pub(super) is_error: bool,
    pub(super) finish_reason: &'a [u8],
    /// A member says that the provider runs the tool.
    pub(super) is_flagged_hosted: bool,
    /// It stands under a key that only calls stand under.
    pub(super) is_listed_as_call: bool,
    /// It stands in a list of the tools that the provider ran.
    is_listed_as_hosted: bool,
    /// It has a member that messages have, so it is in a form that we know.
    pub(super) is_known: bool,
    /// It has more levels than are read.
    pub(super) is_too_deep: bool,
}

/// What a part is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A call that the application is to run.
    Call,
    /// A call that the model's provider ran.
    HostedCall,
    Result,
    ApprovalRequest,
    ApprovalAnswer,
    Other,
}

impl<'a> Part<'a> {
    pub(super) fn role(&self) -> Role {
        let kind = self.kind;
        let ends_with = |ends: &[&str]| ends.iter().any(|end| kind.ends_with(end.as_bytes()));
        let call = if self.is_flagged_hosted { Role::HostedCall } else { Role::Call };
        match kind {
            _ if self.is_listed_as_hosted || self.inner_kind == b"server_tool_use" => Role::HostedCall,
            b"text" | b"message" | b"output_text" | b"reasoning" => Role::Other,
            b"" if self.call.tool.is_some() && (self.is_listed_as_call || self.call.call_id.is_some()) => {
                if self.role == b"tool" {
                    Role::Result
                } else {
                    call
                }
            }
            b"" if self.is_flagged_hosted && self.result.is_some() => Role::Result,
            b"" => Role::Other,
            b"tool_approval_request" | b"tool-approval-request" => Role::ApprovalRequest,
            b"tool_approval_response" | b"tool-approval-response" | b"function_approval_response" => {
                Role::ApprovalAnswer
            }
            // The provider waits for the application's word before it runs the tool.
            b"mcp_approval_request" => Role::Call,
            b"server_tool_call" if self.inner_kind == b"mcp_approval_request" => Role::Call,
            // Asking a server which tools it has calls none of them.
            b"server_tool_call" if self.inner_kind == b"mcp_list_tools" => Role::Other,
            b"server_tool_call" if self.call.tool.as_deref() == Some(b"mcp_list_tools") => Role::Other,
            b"executable_code" | b"tool.execution" => Role::HostedCall,
            b"code_execution_result" => Role::Result,
            b"function" | b"custom" => {
                if self.call.tool.is_some() {
                    call
                } else {
                    Role::Other
                }
            }
            b"tool-call" | b"toolUse" | b"tool_use" => call,
            _ if CLIENT_CALLS.contains(&kind) => call,
            b"server_tool_call" | b"server_tool_use" | b"mcp_tool_use" | b"builtin-tool-call" => {
                Role::HostedCall
            }
            // A structured answer can have a type like `sales_call` too, but a provider's item has an id.
            _ if kind.ends_with(b"_call") && (self.call_id().is_some() || HOSTED_CALLS.contains(&kind)) => {
                Role::HostedCall
            }
            _ if ends_with(&[
                "tool_result",
                "tool-result",
                "tool-error",
                "call_response",
                "function_result",
                "call_output",
                "tool-return",
            ]) =>
            {
                Role::Result
            }
            // A call in a spelling that we do not know must still be accounted for.
            _ if self.is_listed_as_call || ends_with(&["-call", "Call", "_use", "Use", "_invocation"]) => {
                call
            }
            _ => Role::Other,
        }
    }

    /// The id of the call that this part is, or is about.
    pub(super) fn call_id(&self) -> Text<'a> {
        self.call.call_id.clone().or_else(|| self.id.clone())
    }

    /// The result as JSON text, unless it is `null`.
    pub(super) fn result(&self) -> Option<&'a [u8]> {
        self.result.clone()?.skip().ok().filter(|json| *json != b"null")
    }

    /// The result as JSON text, if it begins with `start`.
    pub(super) fn result_starting_with(&self, start: &[u8]) -> Option<&'a [u8]> {
        self.result.as_ref().filter(|reader| reader.continues_with(start))?;
        self.result()
    }

    /// The call. One that has no name is named after its type: a `web_search_call` is a `web_search`.
    pub(super) fn into_call(self) -> Call<'a> {
        let kind = if self.inner_kind.is_empty() { self.kind } else { self.inner_kind };
        let kind = if kind == b"executable_code" { b"code_execution" } else { kind };
        let kind = kind.strip_suffix(b"_tool_call").or(kind.strip_suffix(b"_call")).unwrap_or(kind);
        let tool = self.call.tool.filter(|tool| !tool.is_empty()).unwrap_or(kind.into());
        Call { tool: Some(tool), call_id: self.call.call_id.or(self.id), arguments: self.call.arguments }
    }
}

/// Passes every object in the messages to `visit`, a part before the message that holds it.
///
/// It never enters arguments. In JSON that is cut off, it visits what stands before the cut and then fails.
pub(super) fn walk<'a>(json: &'a [u8], mut visit: impl FnMut(Part<'a>)) -> Result<(), Syntax> {
    let mut reader = Reader::new(json);
    value(&mut reader, false, 0, &mut visit)?;
    reader.end()
}

/// The text of a JSON string, or any other JSON as it is. Many frameworks keep arguments as a string of JSON.
pub(in crate::capture) fn unquoted(json: &[u8]) -> Cow<'_, [u8]> {
    Reader::new(json).string().map_or(json.into(), |text| text.bytes())
}

fn value<'a>(
    reader: &mut Reader<'a>,
    is_call: bool,
    depth: usize,
    visit: &mut impl FnMut(Part<'a>),
) -> Result<(), Syntax> {
    match reader.peek()? {
        Kind::Array | Kind::Object if depth >= MAX_DEPTH => {
            visit(Part { is_too_deep: true, ..Part::default() });
            reader.skip().map(drop)
        }
        Kind::Array => reader.array(|reader| value(reader, is_call, depth + 1, visit)),
        Kind::Object => {
            let mut part = Part { is_listed_as_call: is_call, ..Part::default() };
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
            (b"type" | b"part_kind", Kind::String) => part.kind = reader.string()?.raw,
            (b"role", Kind::String) => (part.role, part.is_known) = (reader.string()?.raw, true),
            (b"id", Kind::String) => part.id = Some(reader.string()?.bytes()),
            (b"name" | b"toolName" | b"tool_name", Kind::String) => {
                let name = reader.string()?.bytes();
                // LangChain's `extras` may have come first, with the real name.
                if *name != *b"remote_mcp" || part.call.tool.is_none() {
                    part.call.tool = Some(name);
                }
            }
            (b"call_id" | b"tool_call_id" | b"toolCallId" | b"toolUseId" | b"tool_use_id", Kind::String) => {
                part.call.call_id = Some(reader.string()?.bytes());
            }
            (b"server_label" | b"server_name", Kind::String) => part.server = Some(reader.string()?.bytes()),
            (b"status" | b"outcome", Kind::String) => part.status = reader.string()?.raw,
            (b"finish_reason" | b"finishReason" | b"stop_reason" | b"stopReason", Kind::String) => {
                part.finish_reason = reader.string()?.raw
            }
            (b"approval_id" | b"approvalId" | b"approval_request_id", Kind::String) => {
                part.approval_id = Some(reader.string()?.bytes())
            }
            (b"approved", Kind::Bool) => part.approved = Some(reader.literal()? == b"true"),
            (b"is_error" | b"isError", Kind::Bool) => part.is_error |= reader.literal()? == b"true",
            (b"hosted" | b"providerExecuted" | b"provider_executed" | b"builtin", Kind::Bool) => {
                part.is_flagged_hosted |= reader.literal()? == b"true";
            }
            (_, Kind::Null) => drop(reader.literal()?),
            (b"error" | b"error_code", _) => part.error = Some(reader.skip()?),
            (b"arguments" | b"args" | b"input", _) => part.call.arguments = Some(reader.skip()?),
            // Hosted tools each have their own word for what they were given.
            (b"action" | b"queries" | b"query" | b"code" | b"revised_prompt", _) => {
                let given = reader.skip()?;
                part.call.arguments.get_or_insert(given);
            }
            // A streamed reply's last event, and a reply of Mistral's, have the output here.
            (b"response", Kind::Object) if part.kind.starts_with(b"response.") => {
                value(reader, false, depth + 1, visit)?
            }
            (b"outputs", Kind::Array) if depth == 0 && part.role() == Role::Other => {
                value(reader, false, depth + 1, visit)?
            }
            (b"executed_tools", Kind::Array) => reader.array(|reader| {
                let mut tool = Part { is_listed_as_hosted: true, ..Part::default() };
                members(reader, &mut tool, depth + 1, visit).map(|()| visit(tool))
            })?,
            (b"result" | b"results" | b"response" | b"outputs", _) => {
                part.result = Some(reader.clone());
                reader.skip()?;
            }
            // These hold either a result or further parts.
            (b"content" | b"output", _) => {
                (part.result, part.is_known) = (Some(reader.clone()), true);
                match part.role() {
                    Role::Other => value(reader, false, depth + 1, visit)?,
                    _ => drop(reader.skip()?),
                }
            }
            (b"text", _) => {
                part.is_known = true;
                reader.skip()?;
            }
            (b"tool_calls" | b"toolCalls" | b"invalid_tool_calls", _) => {
                part.is_known = true;
                value(reader, true, depth + 1, visit)?;
            }
            (
                b"messages"
                | b"message"
                | b"prompt"
                | b"parts"
                | b"contents"
                | b"choices"
                | b"candidates"
                | b"replies"
                | b"generations"
                | b"kwargs"
                | b"delta"
                | b"automatic_function_calling_history"
                | b"automaticFunctionCallingHistory",
                _,
            ) => value(reader, false, depth + 1, visit)?,
            (key, Kind::Object) if depth < MAX_DEPTH => nested(key, reader, part, depth, visit)?,
            _ => drop(reader.skip()?),
        }
        Ok(())
    })
}

/// Reads an object under a key which says that the part's call or result stands one level down.
fn nested<'a>(
    key: &[u8],
    reader: &mut Reader<'a>,
    part: &mut Part<'a>,
    depth: usize,
    visit: &mut impl FnMut(Part<'a>),
) -> Result<(), Syntax> {
    match key {
        b"function"
        | b"function_call"
        | b"functionCall"
        | b"toolUse"
        | b"tool_call"
        | b"custom"
        | b"server_tool_call"
        | b"server_tool_call_response" => {
            let mut inner = Part::default();
            let read = members(reader, &mut inner, depth + 1, visit);
            part.is_listed_as_call |= key != b"server_tool_call_response";
            part.absorb(inner);
            read
        }
        // LangChain keeps here what a provider says of its own tools. The rest repeats the message.
        b"additional_kwargs" | b"response_metadata" | b"generation_info" => {
            reader.object(|reader, key| match (key.raw, reader.peek()?) {
                (b"tool_outputs", _) => value(reader, false, depth + 1, visit),
                (key @ (b"grounding_metadata" | b"url_context_metadata"), Kind::Object) => {
                    nested(key, reader, part, depth + 1, visit)
                }
                _ => reader.skip().map(drop),
            })
        }
        // It calls every hosted MCP tool `remote_mcp`, and has the real name here.
        b"extras" => {
            let mut extras = Part::default();
            let read = members(reader, &mut extras, depth + 1, visit);
            part.call.tool = extras.call.tool.or(part.call.tool.take());
            part.server = extras.server.or(part.server.take());
            read
        }
        // Gemini names the tools that it runs itself only by these keys.
        b"executableCode" | b"executable_code" => {
            let call =
                Call { tool: Some(b"code_execution".into()), call_id: None, arguments: Some(reader.skip()?) };
            visit(Part { call, is_flagged_hosted: true, is_listed_as_call: true, ..Part::default() });
            Ok(())
        }
        b"codeExecutionResult" | b"code_execution_result" => {
            let mut result =
                Part { is_flagged_hosted: true, result: Some(reader.clone()), ..Part::default() };
            members(reader, &mut result, depth + 1, visit).map(|()| visit(result))
        }
        b"groundingMetadata" | b"grounding_metadata" | b"urlContextMetadata" | b"url_context_metadata" => {
            reader.object(|reader, key| {
                let found = reader.skip()?;
                let tool: &[u8] = match key.raw {
                    b"webSearchQueries" | b"web_search_queries" => b"google_search",
                    b"retrievalQueries" | b"retrieval_queries" => b"retrieval",
                    b"urlMetadata" | b"url_metadata" => b"url_context",
                    // A search of the application's files states no query.
                    b"groundingChunks" | b"grounding_chunks"
                        if has_key(found, ["retrievedContext", "retrieved_context"]) =>
                    {
                        b"file_search"
                    }
                    _ => return Ok(()),
                };
                if found != b"null" && found != b"[]" {
                    let call = Call { tool: Some(tool.into()), call_id: None, arguments: Some(found) };
                    visit(Part {
                        call,
                        status: b"completed",
                        is_flagged_hosted: true,
                        is_listed_as_call: true,
                        ..Part::default()
                    });
                }
                Ok(())
            })
        }
        _ => reader.skip().map(drop),
    }
}

/// Whether one of these keys has an object as its value somewhere in the JSON.
fn has_key(json: &[u8], keys: [&str; 2]) -> bool {
    let has_object_at = |at: usize| json[at..].trim_ascii_start().starts_with(b"{");
    keys.map(|key| format!("\"{key}\":"))
        .iter()
        .any(|key| memchr::memmem::find_iter(json, key).any(|at| has_object_at(at + key.len())))
}

impl Part<'_> {
    /// Takes over what the object one level down says, where this one has not said it.
    fn absorb(&mut self, inner: Self) {
        self.inner_kind = inner.kind;
        self.call.call_id = inner.call_id().or(self.call.call_id.take());
        self.call.tool = self.call.tool.take().or(inner.call.tool);
        self.call.arguments = self.call.arguments.or(inner.call.arguments);
        self.server = self.server.take().or(inner.server);
        self.result = self.result.take().or(inner.result);
        self.error = self.error.or(inner.error);
        self.is_error |= inner.is_error;
        self.is_flagged_hosted |= inner.is_flagged_hosted;
        if !inner.status.is_empty() {
            self.status = inner.status;
        }
    }
}
