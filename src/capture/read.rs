//! Reads what a span or log record says, by the dialects that apply to it.

use std::borrow::Cow;

use foldhash::HashMap;

use super::commit::{Committer, as_name, json_text};
use super::dialect::{DecisionRule, Dialect, Dialects, Selector, Set, View};
use super::facts::{
    Answer, Carrier, Decision, Execution, Layer, Name, Observation, Request, Sender, ServerClue,
};
use super::keys::Keys;
use super::messages;
use crate::error::NoRandomness;
use crate::evidence::{Commitment, Outcome, Source, ToolList};
use crate::json::Reader;
use crate::otlp::item::{Attribute, Item, KeyId};
use crate::otlp::proto::{SpanKind, StatusCode};
use crate::otlp::value::Value;

/// The keys that are read whatever the dialect.
pub(super) struct CommonKeys {
    error_type: KeyId,
    exception_message: KeyId,
    server_address: KeyId,
    server_port: KeyId,
    allowed_tools: KeyId,
    call_count: KeyId,
}

/// The reading of one item.
pub(super) struct Reading<'r, 'i, 'a> {
    dialects: &'r Dialects,
    common: &'r CommonKeys,
    sender: &'r Sender,
    view: View<'i, 'a>,
    candidates: Set,
    /// The candidates whose conditions hold.
    applying: Set,
    /// Those that marked the span or supplied something.
    used: Set,
    /// The attributes that hold the arguments and the result, with their commitments.
    pub(super) committed: Committed<'i, 'a>,
}

pub(super) type Committed<'i, 'a> = [Option<(&'i Attribute<'a>, Commitment)>; 2];

type Pick = fn(&Dialect) -> &[Selector];

impl CommonKeys {
    pub(super) fn new(keys: &mut Keys) -> Self {
        Self {
            error_type: keys.intern("error.type"),
            exception_message: keys.intern("exception.message"),
            server_address: keys.intern("server.address"),
            server_port: keys.intern("server.port"),
            allowed_tools: keys.intern("spanseal.allowed_tools"),
            call_count: keys.intern("spanseal.call_count"),
        }
    }
}

impl<'r, 'i, 'a> Reading<'r, 'i, 'a> {
    /// `None` for an item in which no dialect can find anything.
    #[inline]
    pub(super) fn of(
        rules: &'r super::Rules,
        item: &'i Item<'a>,
        scope: &'a [u8],
        sender: &'r Sender,
    ) -> Option<Self> {
        let mut pointed = Set(0);
        for attribute in item.attributes.iter().chain(&item.inner) {
            pointed.add(rules.keys.dialects(attribute.id));
        }
        let view = View { item, attributes: &item.attributes, scope, result: Value::Empty, failed: false };
        let candidates = rules.dialects.candidates(pointed, &view);
        (candidates != Set(0)).then_some(Self {
            dialects: &rules.dialects,
            common: &rules.common,
            sender,
            view,
            candidates,
            applying: Set(0),
            used: Set(0),
            committed: [None; 2],
        })
    }

    /// `None` if the item turns out to say nothing. `events` is what its events count as.
    pub(super) fn observation(
        &mut self,
        events: Carrier,
        committer: &mut Committer,
    ) -> Result<Option<Box<Observation>>, NoRandomness> {
        let mut observation = Observation::default();
        match self.classify(&mut observation.is_agent).filter(|_| events == Carrier::SpanEvent) {
            Some(layer) => observation.execution = Some(self.execution(layer, committer)?),
            None => self.requests(&mut observation.requests, committer),
        }
        self.decisions(events, &mut observation.decisions, committer)?;
        if observation.is_agent {
            self.approvals(&mut observation.decisions, committer)?;
            observation.declared_tools = self.value(self.common.allowed_tools).and_then(declared_tools);
            observation.declared_calls = self.value(self.common.call_count).and_then(declared_calls);
        }
        if observation.opens_run() {
            observation.agent = name(self.text(|dialect| &dialect.agent), false, committer)?;
            observation.conversation =
                self.text(|dialect| &dialect.conversation).map(|id| committer.key.tag(&id));
        } else if observation.requests.is_empty() {
            return Ok(None);
        }
        for (_, dialect) in self.dialects.each(self.used) {
            observation.dialects.push_str(&dialect.name);
            observation.dialects.push(' ');
        }
        Ok(Some(Box::new(observation)))
    }

    /// Finds the dialects that apply, and whether they make this a tool span or an agent's.
    fn classify(&mut self, is_agent: &mut bool) -> Option<Layer> {
        let view = self.view;
        let (mut is_call, mut is_detail, mut is_mcp, mut vetoed) = (false, false, false, false);
        for (one, dialect) in self.dialects.each(self.candidates) {
            let call = view.meets_any(&dialect.tool_span);
            let detail = view.meets_any(&dialect.detail_span);
            let agent = view.meets_any(&dialect.agent_span);
            if call || detail || agent {
                self.used.add(one);
            } else if !view.meets_any(&dialect.refines) {
                continue;
            }
            self.applying.add(one);
            is_call |= call;
            is_detail |= detail;
            is_mcp |= call && dialect.mcp;
            *is_agent |= agent;
            vetoed |= view.meets_any(&dialect.not_a_call);
        }
        match (is_call, is_mcp) {
            _ if vetoed => None,
            _ if is_detail => Some(Layer::Detail),
            (false, _) => None,
            (true, false) => Some(Layer::Framework),
            (true, true) if view.item.kind == SpanKind::Server as u64 => Some(Layer::McpServer),
            (true, true) => Some(Layer::McpClient),
        }
    }

    fn execution(&mut self, layer: Layer, committer: &mut Committer) -> Result<Execution, NoRandomness> {
        let item = self.view.item;
        if !self.applying().any(|(_, dialect)| self.view.meets_any(&dialect.not_captured)) {
            let picks: [Pick; 2] = [|dialect| &dialect.arguments, |dialect| &dialect.result];
            for (slot, pick) in picks.into_iter().enumerate() {
                let Some(attribute) = self.content(pick) else { continue };
                self.committed[slot] =
                    committer.value(attribute.value)?.map(|commitment| (attribute, commitment));
            }
        }
        self.view.result = self.committed[1].map_or(Value::Empty, |(attribute, _)| attribute.value);
        self.view.failed = item.status_code == StatusCode::Error as u64
            || self.value(self.common.error_type).is_some_and(|kind| kind != Value::Text(b""));
        let (stated, approved) = self.stated_outcome();
        let reported = if self.view.failed { Outcome::Error } else { Outcome::Ok };
        let (outcome, source) = stated.unwrap_or((reported, Source::Span));

        let exception = item.inner.iter().rfind(|attribute| attribute.id == self.common.exception_message);
        let status = Some(item.status_message).filter(|message| !message.is_empty()).map(Value::Text);
        let failure = exception
            .map(|attribute| attribute.value)
            .filter(|message| *message != Value::Text(b""))
            .or(status);
        let [arguments, result] = self.committed.map(|committed| committed.map(|(_, commitment)| commitment));
        let tool = self.text(|dialect| &dialect.tool).or_else(|| self.tool_in_span_name());
        let server =
            self.server(layer).map(|(clue, text)| committer.name(&text, false).map(|name| (clue, name)));
        Ok(Execution {
            layer,
            server: server.transpose()?,
            tool: name(tool, true, committer)?,
            call_id: name(self.text(|dialect| &dialect.call_id), false, committer)?,
            outcome,
            is_stated: stated.is_some(),
            source,
            approved,
            arguments,
            result,
            error: committer.value(failure.filter(|_| outcome == Outcome::Error).unwrap_or_default())?,
            dropped_data: item.dropped_attributes > 0 || item.dropped_events > 0,
        })
    }

    fn stated_outcome(&mut self) -> (Option<(Outcome, Source)>, Option<bool>) {
        let (mut outcome, mut approved) = (None, None);
        for (one, dialect) in self.applying() {
            for rule in &dialect.outcomes {
                let matters = outcome.is_none() && rule.outcome.is_some()
                    || approved.is_none() && rule.approved.is_some();
                if matters && self.view.meets(&rule.when) {
                    self.used.add(one);
                    outcome = outcome.or(rule.outcome.map(|outcome| (outcome, rule.source)));
                    approved = approved.or(rule.approved);
                }
            }
        }
        (outcome, approved)
    }

    /// Variants of a span name go on after the tool, so only the first word counts.
    fn tool_in_span_name(&self) -> Option<Cow<'a, [u8]>> {
        let mut prefixes = self.applying().flat_map(|(_, dialect)| &dialect.tool_after);
        let rest = prefixes.find_map(|prefix| self.view.item.name.strip_prefix(prefix.as_bytes()))?;
        rest.split(|&byte| byte == b' ').next().filter(|tool| !tool.is_empty()).map(Cow::Borrowed)
    }

    fn server(&mut self, layer: Layer) -> Option<(ServerClue, Cow<'a, [u8]>)> {
        if let Some(stated) = self.text(|dialect| &dialect.server) {
            return Some((ServerClue::Stated, without_url(&stated).to_vec().into()));
        }
        let service = self.sender.service.as_ref().filter(|service| !service.starts_with("unknown_service"));
        if let (Layer::McpServer, Some(service)) = (layer, service) {
            return Some((ServerClue::Service, without_url(service.as_bytes()).to_vec().into()));
        }
        let mut address = without_url(self.value(self.common.server_address)?.text()?).to_vec();
        if let (Some(Value::Int(port)), false) =
            (self.value(self.common.server_port), address.contains(&b':'))
        {
            address.extend_from_slice(format!(":{port}").as_bytes());
        }
        Some((ServerClue::Address, address.into()))
    }

    fn requests(&mut self, requests: &mut Vec<Request>, committer: &Committer) {
        let request = |tool: &[u8], call_id: Option<&[u8]>| Request {
            tool: committer.key.tag(tool),
            call_id: call_id.filter(|id| !id.is_empty()).map(|id| committer.key.tag(id)),
        };
        // A span can hold the model's output twice, so only the first place that has requests counts.
        for (one, dialect) in self.applying() {
            for selector in &dialect.requests {
                if !requests.is_empty() {
                    break;
                }
                for output in
                    self.view.attributes(selector).filter_map(|attribute| json_text(attribute.value))
                {
                    messages::requests(&output, |call| {
                        requests.extend(call.tool.map(|tool| request(&tool, call.call_id.as_deref())));
                    });
                }
            }
            for flat in dialect.flat_requests.iter().take(usize::from(requests.is_empty())) {
                let with_end = |end: &'r str| {
                    self.view.attributes.iter().filter_map(move |attribute| {
                        let middle = attribute
                            .key
                            .strip_prefix(flat.prefix.as_bytes())?
                            .strip_suffix(end.as_bytes())?;
                        Some((middle, attribute.value.text()?))
                    })
                };
                let ids: HashMap<_, _> = with_end(&flat.call_id).collect();
                requests.extend(
                    with_end(&flat.tool).map(|(middle, tool)| request(tool, ids.get(middle).copied())),
                );
            }
            if !requests.is_empty() {
                return self.used.add(one);
            }
        }
    }

    fn decisions(
        &mut self,
        events: Carrier,
        decisions: &mut Vec<Decision>,
        committer: &mut Committer,
    ) -> Result<(), NoRandomness> {
        let item = self.view.item;
        for (one, dialect) in self.dialects.each(self.candidates) {
            let before = decisions.len();
            for rule in &dialect.decisions {
                let Some(event_name) = &rule.event else {
                    decisions.extend(decision(
                        rule,
                        self.view,
                        Carrier::Message(None),
                        item.start,
                        committer,
                    )?);
                    continue;
                };
                for event in item.events.iter().filter(|event| event.name == event_name.as_bytes()) {
                    let view = View { attributes: item.attributes_of(event), ..self.view };
                    let time = if event.time == 0 { item.start } else { event.time };
                    decisions.extend(decision(rule, view, events, time, committer)?);
                }
            }
            if decisions.len() > before {
                self.used.add(one);
            }
        }
        Ok(())
    }

    fn approvals(
        &mut self,
        decisions: &mut Vec<Decision>,
        committer: &mut Committer,
    ) -> Result<(), NoRandomness> {
        let Some(input) = self.content(|dialect| &dialect.history).and_then(|input| json_text(input.value))
        else {
            return Ok(());
        };
        for messages::Approval { approved, id, call } in messages::approvals(&input) {
            // Some frameworks keep the arguments as a string of JSON.
            let arguments = call
                .arguments
                .map(|json| Reader::new(json).string().map_or(json.into(), |text| text.bytes()));
            decisions.push(Decision {
                answer: if approved { Answer::Approved } else { Answer::Denied },
                carrier: Carrier::Message(id.map(|id| committer.key.tag(&id))),
                time: self.view.item.start,
                tool: name(call.tool, true, committer)?,
                call_id: name(call.call_id, false, committer)?,
                server: None,
                arguments: arguments.map(|text| committer.text(&text, true)).transpose()?,
            });
        }
        Ok(())
    }

    fn applying(&self) -> impl Iterator<Item = (Set, &'r Dialect)> + use<'r> {
        self.dialects.each(self.applying)
    }

    #[inline]
    fn text(&mut self, pick: Pick) -> Option<Cow<'a, [u8]>> {
        self.first(pick, |reading, selector| {
            reading.view.text(selector).filter(|text| !text.is_empty() && !reading.is_placeholder(text))
        })
    }

    #[inline]
    fn content(&mut self, pick: Pick) -> Option<&'i Attribute<'a>> {
        self.first(pick, |reading, selector| {
            let attribute = reading.view.attribute(selector)?;
            attribute.value.text().is_none_or(|text| !reading.is_placeholder(text)).then_some(attribute)
        })
    }

    #[inline]
    fn first<T>(&mut self, pick: Pick, select: impl Fn(&Self, &Selector) -> Option<T>) -> Option<T> {
        let (one, found) = self.applying().find_map(|(one, dialect)| {
            Some((one, pick(dialect).iter().find_map(|selector| select(self, selector))?))
        })?;
        self.used.add(one);
        Some(found)
    }

    fn is_placeholder(&self, text: &[u8]) -> bool {
        self.applying()
            .any(|(_, dialect)| dialect.placeholders.iter().any(|placeholder| placeholder.as_bytes() == text))
    }

    fn value(&self, id: KeyId) -> Option<Value<'a>> {
        let value = self.view.attributes.iter().rfind(|attribute| attribute.id == id)?.value;
        (value != Value::Empty).then_some(value)
    }
}

fn decision(
    rule: &DecisionRule,
    view: View,
    carrier: Carrier,
    time: u64,
    committer: &mut Committer,
) -> Result<Option<Decision>, NoRandomness> {
    let Some(answer) = rule.answers.iter().find(|answer| view.meets(&answer.when)) else {
        return Ok(None);
    };
    let text = |selectors: &[Selector]| selectors.iter().find_map(|selector| view.text(selector));
    Ok(Some(Decision {
        answer: answer.answer,
        carrier,
        time,
        tool: name(text(&rule.tool), true, committer)?,
        call_id: name(text(&rule.call_id), false, committer)?,
        server: name(
            text(&rule.server).as_deref().map(|server| without_url(server).into()),
            false,
            committer,
        )?,
        arguments: None,
    }))
}

fn name(
    text: Option<Cow<[u8]>>,
    is_tool: bool,
    committer: &mut Committer,
) -> Result<Option<Name>, NoRandomness> {
    text.filter(|text| !text.is_empty()).map(|text| committer.name(&text, is_tool)).transpose()
}

/// `host[:port]` of a URL, whose other parts can hold secrets. Anything else is left as it is.
fn without_url(text: &[u8]) -> &[u8] {
    let scheme = memchr::memmem::find(text, b"://");
    let rest = &text[scheme.map_or(0, |scheme| scheme + 3)..];
    let (authority, path) =
        rest.split_at(rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len()));
    let is_url = scheme.is_some() || !path.is_empty() && authority.iter().any(|byte| b".:".contains(byte));
    // A password may have a `/`, and then no part is known to be the host. A text with `@` is hidden whole.
    if !is_url || path.contains(&b'@') {
        return text;
    }
    authority.rsplit(|&byte| byte == b'@').next().unwrap_or_default()
}

/// An array of names, or a string with one in JSON or with commas between them.
///
/// A list with an entry that cannot stay in clear is not used: without the entry it could convict wrongly.
fn declared_tools(value: Value) -> Option<ToolList> {
    let text = json_text(value)?;
    let text = str::from_utf8(&text).ok()?;
    let entries: Vec<String> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text).ok()?,
        false => text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(String::from).collect(),
    };
    let is_clear = |entry: &String| as_name(entry.strip_suffix('*').unwrap_or(entry).as_bytes()).is_some();
    entries.iter().all(is_clear).then(|| entries.into_iter().collect())
}

fn declared_calls(value: Value) -> Option<u32> {
    match value {
        Value::Int(count) => count.try_into().ok(),
        Value::Double(count) => Some(count as u32).filter(|&whole| f64::from(whole) == count),
        Value::Text(count) => str::from_utf8(count).ok()?.trim().parse().ok(),
        _ => None,
    }
}
