//! Reads a model's reply: the calls that it asks for or that its provider ran, and how much of it can be seen.

use foldhash::HashMap;

use super::{Reading, name, server_name};
use crate::capture::commit::Committer;
use crate::capture::dialect::{Dialect, FlatRequests, Selector};
use crate::capture::facts::{
    Content, Hosted, Name, Observation, Output, PreviousCall, Purpose, Reply, Request, Shown,
};
use crate::capture::messages::{self, AskedCall, Call, HostedReport, Shape, unquoted};
use crate::error::NoRandomness;
use crate::otlp::proto::StatusCode;
use crate::otlp::value::Value;
use crate::vault::Tag;

/// The most calls that are kept of one reply. One with more counts as unreadable.
const MAX_REQUESTS: usize = 4096;

const PAUSED_BY_PROVIDER: &[u8] = b"pause_turn";

/// What has been found in the places where the output can be.
///
/// A span can hold the output twice, so only the first place with calls for the application supplies those, and
/// likewise for the calls that the provider ran.
#[derive(Default)]
struct Found {
    reply: Reply,
    for_application: Vec<Request>,
    hosted: Vec<Request>,
    /// Some place had more calls than are kept.
    has_too_many: bool,
    /// Some place had whole messages, in which a hosted call would stand. Other places keep only text and requests.
    has_messages: bool,
    /// Some place had messages that are cut off.
    has_cut_messages: bool,
}

/// Adds the reply and its requests to `observation`, if the item is a model's or has a sign of a reply.
pub(super) fn read(
    reading: &mut Reading,
    is_model: bool,
    observation: &mut Observation,
    committer: &mut Committer,
) -> Result<(), NoRandomness> {
    let mut found = Found::default();
    for (one, dialect) in reading.applying() {
        let before = (found.reply, found.for_application.len() + found.hosted.len());
        found.read_dialect(reading, dialect, is_model, committer)?;
        if before != (found.reply, found.for_application.len() + found.hosted.len()) {
            reading.used.add(one);
        }
    }
    let Found { mut reply, mut for_application, hosted, has_too_many, has_messages, has_cut_messages } =
        found;
    let item = reading.view.item;
    if has_too_many
        || has_cut_messages && !has_messages
        || is_model && reply.output == Output::Absent && item.dropped_attributes + item.dropped_events > 0
    {
        reply.output = Output::Unreadable;
    }
    if is_model && !has_messages {
        reply.offers_hosted_tools = offers_hosted_tools(reading);
    }
    if !is_model && reply == Reply::default() && for_application.is_empty() && hosted.is_empty() {
        return Ok(());
    }
    reply.failed = item.status_code == StatusCode::Error as u64;
    if !hosted.is_empty() {
        // Numbered keys do not say who runs a call, so one can stand there and be known as hosted elsewhere.
        let ids: foldhash::HashSet<_> =
            hosted.iter().filter_map(|request| Some(request.call_id.as_ref()?.tag)).collect();
        for_application.retain(|request| request.call_id.as_ref().is_none_or(|id| !ids.contains(&id.tag)));
        for_application.extend(hosted);
    }
    for input in reading
        .applying()
        .flat_map(|(_, dialect)| &dialect.model_input)
        .flat_map(|selector| selector.json_values(&reading.view))
    {
        let tags = |call: Call| {
            Some(PreviousCall {
                tool: committer.key.tag(&call.tool?),
                call_id: committer.key.tag(&call.call_id?),
            })
        };
        observation.previous_calls =
            messages::last_calls(&input).into_iter().filter_map(tags).take(MAX_REQUESTS).collect();
    }
    (observation.reply, observation.requests) = (Some(reply), for_application);
    Ok(())
}

/// The commitment to a call's arguments, which a message has as JSON.
pub(super) fn arguments(
    reading: &Reading,
    json: Option<&[u8]>,
    committer: &mut Committer,
) -> Result<Option<Content>, NoRandomness> {
    let text = json.map(unquoted).filter(|text| !reading.is_placeholder(text));
    committer.content(text.as_deref().map_or(Value::Empty, Value::Text))
}

impl Found {
    fn read_dialect(
        &mut self,
        reading: &Reading,
        dialect: &Dialect,
        is_model: bool,
        committer: &mut Committer,
    ) -> Result<(), NoRandomness> {
        for flat in &dialect.flat_requests {
            self.read_flat(reading, flat, committer)?;
        }
        for selector in &dialect.requests {
            self.read_json(reading, selector, Output::Unreadable, committer)?;
        }
        for selector in dialect.requests_or_text.iter().filter(|_| is_model) {
            self.read_json(reading, selector, Output::Absent, committer)?;
        }
        if self.reply.output == Output::Absent && reading.view.meets_any(&dialect.output_shown) {
            self.reply.output = Output::Whole;
        }
        for attribute in dialect.finish_reason.iter().flat_map(|selector| reading.view.attributes(selector)) {
            let says_tool =
                |reason: &[u8]| says_tool(reason) || reason == PAUSED_BY_PROVIDER && self.hosted.is_empty();
            self.reply.asks_for_tool |= match attribute.value {
                Value::Array(reasons) => {
                    Value::items(reasons).flatten().filter_map(Value::text).any(says_tool)
                }
                reason => reason.text().is_some_and(says_tool),
            };
        }
        Ok(())
    }

    /// `if_no_messages` is what a value counts as that is neither messages nor empty.
    fn read_json(
        &mut self,
        reading: &Reading,
        selector: &Selector,
        if_no_messages: Output,
        committer: &mut Committer,
    ) -> Result<(), NoRandomness> {
        let (wants_own, wants_hosted) = (self.for_application.is_empty(), self.hosted.is_empty());
        // The selector finds several values where each of a model's choices is an event. All must be whole.
        let mut least = None;
        for json in selector.json_values(&reading.view) {
            let output = messages::read_output(&json);
            self.reply.asks_for_tool |= output.finish_reasons.iter().copied().any(says_tool);
            let seen = match output.shape {
                Shape::Messages => Output::Whole,
                Shape::CutOff => Output::Unreadable,
                Shape::Empty => continue,
                Shape::Other if reading.is_placeholder(&json) => continue,
                Shape::Other => if_no_messages,
            };
            self.has_messages |= seen == Output::Whole;
            self.has_cut_messages |= output.shape == Shape::CutOff;
            // The provider stopped in the middle of its own calls, so there must be some.
            let is_paused = output.finish_reasons.contains(&PAUSED_BY_PROVIDER);
            self.reply.asks_for_tool |= is_paused && output.calls.is_empty();
            least = Some(least.map_or(seen, |least: Output| least.min(seen)));
            for AskedCall { call, hosted, .. } in output.calls {
                if if hosted.is_some() { wants_hosted } else { wants_own } {
                    self.add(reading, call, hosted, committer)?;
                }
            }
            if wants_hosted && reading.applying().any(|(_, dialect)| dialect.hosted_calls_in_text) {
                for text in output.texts_like_calls.into_iter().map(unquoted) {
                    for AskedCall { call, hosted, .. } in messages::read_output(&text).calls {
                        self.add(reading, call, hosted, committer)?;
                    }
                }
            }
        }
        self.note_output(least.unwrap_or_default(), wants_own && !self.for_application.is_empty());
        Ok(())
    }

    fn read_flat(
        &mut self,
        reading: &Reading,
        flat: &FlatRequests,
        committer: &mut Committer,
    ) -> Result<(), NoRandomness> {
        let numbered = || {
            let attributes = reading.view.attributes.iter();
            attributes.filter_map(|attribute| {
                Some((attribute.key.strip_prefix(flat.prefix.as_bytes())?, attribute.value.text()?))
            })
        };
        let ending_in = |end: &str| -> Vec<_> {
            let values = numbered().filter(|_| !end.is_empty());
            values.filter_map(|(key, text)| Some((key.strip_suffix(end.as_bytes())?, text))).collect()
        };
        let tools = ending_in(&flat.tool);
        let wants_own = self.for_application.is_empty();
        if wants_own && !tools.is_empty() {
            let [ids, arguments] =
                [&flat.call_id, &flat.arguments].map(|end| HashMap::from_iter(ending_in(end)));
            for &(number, tool) in &tools {
                let call_id = ids.get(number).map(|&id| id.into());
                self.add(
                    reading,
                    Call { tool: Some(tool.into()), call_id, arguments: arguments.get(number).copied() },
                    None,
                    committer,
                )?;
            }
        }
        let has_text = || {
            numbered().any(|(key, text)| {
                (key.ends_with(b"content") || key.ends_with(b"text")) && !reading.is_placeholder(text)
            })
        };
        // A call whose name is missing can still have left its id or its arguments.
        let has_nameless_call =
            [&flat.call_id, &flat.arguments].into_iter().any(|end| ending_in(end).len() > tools.len());
        let seen = match reading.view.item.dropped_attributes {
            _ if has_nameless_call => Output::Unreadable,
            _ if tools.is_empty() && !has_text() => Output::Absent,
            0 => Output::Whole,
            _ => Output::Unreadable,
        };
        self.note_output(seen, wants_own && !tools.is_empty());
        Ok(())
    }

    /// One whole place is enough, unless the calls were taken from a place that is not.
    fn note_output(&mut self, seen: Output, supplied_calls: bool) {
        let is_settled =
            self.reply.output == Output::Unreadable && !self.for_application.is_empty() && !supplied_calls;
        if supplied_calls {
            self.reply.output = seen;
        } else if !is_settled {
            self.reply.output = self.reply.output.max(seen);
        }
    }

    fn add(
        &mut self,
        reading: &Reading,
        call: Call,
        hosted: Option<HostedReport>,
        committer: &mut Committer,
    ) -> Result<(), NoRandomness> {
        if self.for_application.len() + self.hosted.len() >= MAX_REQUESTS {
            self.has_too_many = true;
            return Ok(());
        }
        let tool = call.tool.unwrap_or_default();
        let mut request = Request {
            purpose: if reading.is_output_tool(&tool) { Purpose::Output } else { Purpose::Call },
            tool: if tool.is_empty() {
                Name { tag: Tag(0), shown: Shown::NotKept }
            } else {
                committer.name(&tool, true)?
            },
            call_id: name(call.call_id, committer)?,
            arguments: arguments(reading, call.arguments, committer)?,
            hosted: None,
        };
        request.names_mut().for_each(|name| name.mask(committer.key));
        let Some(HostedReport { server, outcome, result, error, approval_id }) = hosted else {
            self.for_application.push(request);
            return Ok(());
        };
        let mut commit = |json| {
            arguments(reading, json, committer).map(|content| content.map(|content| content.commitment))
        };
        let (result, error) = (commit(result)?, commit(error)?);
        request.hosted = Some(Box::new(Hosted {
            server: server_name(server, committer)?,
            outcome,
            result,
            error,
            approval_id: approval_id.map(|id| committer.key.tag(&id)),
        }));
        self.hosted.push(request);
        Ok(())
    }
}

/// Whether the model was given a tool that its provider runs.
fn offers_hosted_tools(reading: &Reading) -> bool {
    reading.applying().any(|(_, dialect)| {
        let mut lists = dialect.offered_tools.iter().flat_map(|selector| selector.json_values(&reading.view));
        let prefixes = || dialect.flat_offered_tools.iter().map(String::as_bytes);
        let mut numbered = reading
            .view
            .attributes
            .iter()
            .filter(|attribute| prefixes().any(|prefix| attribute.key.starts_with(prefix)));
        lists.any(|json| messages::offers_hosted_tools(&json))
            || numbered.any(|attribute| attribute.value.text().is_some_and(messages::offers_hosted_tools))
    })
}

/// Whether a finish reason is one of `tool_calls`, `tool-calls`, `TOOL_USE`, `function_call` and the like.
fn says_tool(reason: &[u8]) -> bool {
    ["tool", "function_call"]
        .iter()
        .any(|word| reason.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word.as_bytes())))
}
