//! Reads what one span or log record says, by the dialects that apply to it.

mod context;
mod decisions;
mod declared;
mod execution;
mod reply;
mod unread_tool;

use std::borrow::Cow;

pub(super) use self::context::{ContextReader, USER_KEYS};
use super::Rules;
use super::commit::Committer;
use super::dialect::{Dialect, Dialects, Scope, Selector, Set, View};
use super::facts::{Carrier, Layer, Name, Observation, Sender};
use super::keys::Keys;
use super::messages::{self, unquoted};
use crate::error::NoRandomness;
use crate::evidence::Commitment;
use crate::otlp::item::{Attribute, Item, KeyId};
use crate::otlp::proto::SpanKind;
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

/// One span or log record, with what is known of it from the request around it.
#[derive(Clone, Copy)]
pub(super) struct Subject<'i, 'a> {
    pub(super) item: &'i Item<'a>,
    pub(super) scope: Scope<'a>,
    /// The dialects that its scope alone can bring in.
    pub(super) scope_dialects: Set,
    pub(super) sender: &'i Sender,
    /// What its events count as.
    pub(super) carrier: Carrier,
}

/// What reading one item gave.
#[derive(Default)]
pub(super) struct Read<'i, 'a> {
    /// `None` if the item says nothing about agents or calls.
    pub(super) observation: Option<Box<Observation>>,
    /// Whether it has a key or a name that some dialect knows.
    pub(super) is_ai: bool,
    pub(super) committed: Committed<'i, 'a>,
}

/// The attributes that hold the arguments and the result, with their commitments.
pub(super) type Committed<'i, 'a> = [Option<(&'i Attribute<'a>, Commitment)>; 2];

/// The state of reading one item.
struct Reading<'r, 'i, 'a> {
    dialects: &'r Dialects,
    common: &'r CommonKeys,
    view: View<'i, 'a>,
    /// The dialects that the item's keys or name point to.
    candidates: Set,
    /// The candidates whose conditions hold.
    applying: Set,
    /// Those that gave the span its role, or supplied a value. The receipt lists them.
    used: Set,
}

/// The roles that the dialects give a span.
#[derive(Default)]
struct Roles {
    tool: Option<Layer>,
    is_agent: bool,
    is_model: bool,
    /// A dialect knows it to be no call, though it may look like one.
    is_no_call: bool,
}

/// Picks one of a dialect's lists of selectors.
type Pick = fn(&Dialect) -> &[Selector];

impl CommonKeys {
    pub(super) fn new(keys: &mut Keys) -> Self {
        context::mark_keys(keys);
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

/// Reads one item, and commits to the content that it keeps.
#[inline]
pub(super) fn read<'i, 'a>(
    rules: &Rules,
    subject: Subject<'i, 'a>,
    context: &mut ContextReader<'a>,
    committer: &mut Committer,
) -> Result<Read<'i, 'a>, NoRandomness> {
    let Subject { item, scope, carrier, .. } = subject;
    let (mut pointed, mut has_context) = (Set(0), !item.links.is_empty());
    for attribute in item.attributes.iter().chain(&item.inner) {
        pointed.add(rules.keys.dialects(attribute.id));
        has_context |= rules.keys.context(attribute.id).is_some();
    }
    let view = View {
        item,
        attributes: &item.attributes,
        scope,
        result: Value::Empty,
        failed: false,
        error: Value::Empty,
        tool: &[],
    };
    let candidates = rules.dialects.candidates(pointed, subject.scope_dialects, &view);

    let mut read = Read { is_ai: candidates != Set(0), ..Read::default() };
    let mut has_role = false;
    if read.is_ai {
        let mut reading = Reading {
            dialects: &rules.dialects,
            common: &rules.common,
            view,
            candidates,
            applying: Set(0),
            used: Set(0),
        };
        let roles = reading.roles();
        read.observation = reading.observe(subject, &roles, &mut read.committed, committer)?;
        has_role = roles.is_no_call || read.observation.is_some();
    }
    let is_span = carrier == Carrier::SpanEvent;
    if is_span
        && !has_role
        && let Some(tool) = unread_tool::find(item, committer.key)
    {
        read.observation.get_or_insert_default().unread_tool = Some(tool);
    }
    // A log record is kept only for what a dialect finds in it.
    if (has_context || context.has_default_user()) && (is_span || read.observation.is_some()) {
        context.read(&rules.keys, subject, &mut read.observation, committer)?;
    }
    Ok(read)
}

impl<'r, 'i, 'a> Reading<'r, 'i, 'a> {
    /// Finds the dialects that apply, and what kind of span they make this.
    fn roles(&mut self) -> Roles {
        let view = self.view;
        let mut roles = Roles::default();
        let (mut is_call, mut is_detail, mut is_mcp) = (false, false, false);
        for (one, dialect) in self.dialects.each(self.candidates) {
            let [call, detail, agent, model] = dialect.roles().map(|conditions| view.meets_any(conditions));
            if call || detail || agent || model {
                self.used.add(one);
            } else if !view.meets_any(&dialect.refines) {
                continue;
            }
            self.applying.add(one);
            is_call |= call;
            is_detail |= detail;
            is_mcp |= call && dialect.mcp;
            roles.is_agent |= agent;
            roles.is_model |= model;
            roles.is_no_call |= view.meets_any(&dialect.not_a_call);
        }
        roles.tool = match (is_call, is_mcp) {
            _ if roles.is_no_call => None,
            _ if is_detail => Some(Layer::Detail),
            (false, _) => None,
            (true, false) => Some(Layer::Framework),
            (true, true) if view.item.kind == SpanKind::Server as u64 => Some(Layer::McpServer),
            (true, true) => Some(Layer::McpClient),
        };
        roles
    }

    /// `None` if the item turns out to say nothing.
    fn observe(
        &mut self,
        subject: Subject,
        roles: &Roles,
        committed: &mut Committed<'i, 'a>,
        committer: &mut Committer,
    ) -> Result<Option<Box<Observation>>, NoRandomness> {
        let mut observation = Box::new(Observation { is_agent: roles.is_agent, ..Observation::default() });
        match roles.tool.filter(|_| subject.carrier == Carrier::SpanEvent) {
            Some(layer) => {
                observation.execution =
                    Some(execution::read(self, layer, subject.sender, committed, committer)?)
            }
            None if roles.is_no_call => {}
            None => reply::read(self, roles.is_model, &mut observation, committer)?,
        }
        decisions::read(self, subject.carrier, &mut observation, committer)?;
        if roles.is_agent {
            observation.hands_off_without_span =
                self.applying().any(|(_, dialect)| dialect.handoffs_without_spans);
            observation.declared_tools = self.value(self.common.allowed_tools).and_then(declared::tools);
            observation.declared_calls = self.value(self.common.call_count).and_then(declared::calls);
        }
        if observation.opens_run() {
            observation.agent = name(self.text(|dialect| &dialect.agent), committer)?;
            observation.conversation =
                self.text(|dialect| &dialect.conversation).map(|id| committer.key.tag(&id));
        } else if observation.reply.is_none() {
            return Ok(None);
        }
        for (_, dialect) in self.dialects.each(self.used) {
            observation.dialects.push_str(&dialect.name);
            observation.dialects.push(' ');
        }
        Ok(Some(observation))
    }

    fn applying(&self) -> impl Iterator<Item = (Set, &'r Dialect)> + use<'r> {
        self.dialects.each(self.applying)
    }

    /// The first text that the picked selectors find, and that is neither empty nor a stand-in.
    #[inline]
    fn text(&mut self, pick: Pick) -> Option<Cow<'a, [u8]>> {
        self.first(pick, |reading, selector| {
            let text = match reading.view.text(selector)? {
                // Some emitters write every value as JSON.
                Cow::Borrowed(text @ [b'"', .., b'"']) => unquoted(text),
                text => text,
            };
            (!text.is_empty() && !reading.is_placeholder(&text)).then_some(text)
        })
    }

    /// The first attribute that the picked selectors find, and that is no stand-in.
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
            .any(|(_, dialect)| dialect.placeholders.iter().any(|placeholder| placeholder.matches(text, &[])))
    }

    fn is_output_tool(&self, tool: &[u8]) -> bool {
        self.applying().any(|(_, dialect)| {
            let mut lists =
                dialect.output_tool_lists.iter().flat_map(|selector| selector.json_values(&self.view));
            dialect.output_tools.iter().any(|name| name.matches(tool, &[]))
                || lists.any(|json| messages::lists_output_tool(&json, tool))
        })
    }

    fn value(&self, id: KeyId) -> Option<Value<'a>> {
        let value = self.view.attributes.iter().rfind(|attribute| attribute.id == id)?.value;
        (value != Value::Empty).then_some(value)
    }
}

fn name(text: Option<Cow<[u8]>>, committer: &mut Committer) -> Result<Option<Name>, NoRandomness> {
    text.filter(|text| !text.is_empty()).map(|text| committer.name(&text, false)).transpose()
}

/// Like [`name`]. If the name has to be hidden, it can still be checked against a list of tools.
fn tool_name(text: Option<Cow<[u8]>>, committer: &mut Committer) -> Result<Option<Name>, NoRandomness> {
    text.filter(|text| !text.is_empty()).map(|text| committer.name(&text, true)).transpose()
}

fn server_name(text: Option<Cow<[u8]>>, committer: &mut Committer) -> Result<Option<Name>, NoRandomness> {
    name(text.as_deref().map(|server| without_url(server).into()), committer)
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
