//! The little language in which a dialect points at a value and tests it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use memchr::memmem::Finder;
use serde::Deserialize;

use super::Pattern;
use crate::capture::commit::json_text;
use crate::capture::keys::{Keys, UNKNOWN};
use crate::json::{Kind, Reader, Syntax};
use crate::otlp::item::{Attribute, Item, KeyId};
use crate::otlp::schema::key_value_list;
use crate::otlp::value::Value;

/// `key`, `event > key`, `$name`, `$scope`, `$version`, `$failed`, `$dropped`, `$result` or `$error`, then perhaps `#path/in/json`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Selector {
    place: Place,
    key: String,
    id: KeyId,
    path: Vec<String>,
    /// Finds the path's last key, so that most values need no parsing.
    hint: Option<Box<Finder<'static>>>,
}

#[derive(Clone, Debug)]
enum Place {
    Attribute,
    Event(Pattern),
    Name,
    Scope,
    Version,
    Failed,
    Dropped,
    Result,
    Error,
}

/// Holds if each selected value matches one of its patterns, or is absent where there are none.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "BTreeMap<String, Option<Patterns>>")]
pub(crate) struct Condition(Vec<(Selector, Vec<Pattern>)>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "a text, a list of texts or null")]
enum Patterns {
    One(String),
    Any(Vec<String>),
}

/// The instrumentation that made a span.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) version: &'a [u8],
}

/// What selectors look at: a span, or one of its events.
#[derive(Clone, Copy)]
pub(crate) struct View<'i, 'a> {
    pub(crate) item: &'i Item<'a>,
    pub(crate) attributes: &'i [Attribute<'a>],
    pub(crate) scope: Scope<'a>,
    pub(crate) result: Value<'a>,
    pub(crate) failed: bool,
    /// One of the texts that tell of a tool span's failure.
    pub(crate) error: Value<'a>,
    /// The name of a tool span's tool, for the patterns that have `{tool}`.
    pub(crate) tool: &'i [u8],
}

impl<'i, 'a> View<'i, 'a> {
    #[inline]
    pub(crate) fn meets_any(&self, conditions: &[Condition]) -> bool {
        conditions.iter().any(|condition| self.meets(condition))
    }

    #[inline]
    pub(crate) fn meets(&self, condition: &Condition) -> bool {
        condition.0.iter().all(|(selector, patterns)| match self.text(selector) {
            Some(text) => patterns.iter().any(|pattern| pattern.matches(&text, self.tool)),
            None => patterns.is_empty(),
        })
    }

    /// A scalar as text. A container counts as present but empty.
    #[inline]
    pub(crate) fn text(&self, selector: &Selector) -> Option<Cow<'a, [u8]>> {
        let value = match selector.place {
            Place::Attribute | Place::Event(_) => self.attribute(selector)?.value,
            Place::Name => Value::Text(self.item.name),
            Place::Scope => Value::Text(self.scope.name),
            Place::Version => Value::Text(self.scope.version),
            Place::Failed => Value::Bool(self.failed),
            Place::Dropped => Value::Bool(self.item.dropped_attributes > 0),
            Place::Result => self.result,
            Place::Error => self.error,
        };
        match (value, &selector.hint) {
            (Value::Text(text), None) => Some(text.into()),
            (Value::Text(text), Some(hint)) if hint.find(text).is_none() => None,
            _ => inside(value, &selector.path),
        }
    }

    /// Of a key that occurs twice, the last counts: an SDK appends when an attribute is set again.
    #[inline]
    pub(crate) fn attribute(&self, selector: &Selector) -> Option<&'i Attribute<'a>> {
        match selector.place {
            Place::Attribute => find(self.attributes, selector.id),
            _ => self.attributes(selector).next_back(),
        }
    }

    /// The selected attribute of the span, or of each matching event.
    pub(crate) fn attributes(
        &self,
        selector: &Selector,
    ) -> impl DoubleEndedIterator<Item = &'i Attribute<'a>> {
        let (own, events) = match &selector.place {
            Place::Attribute => (find(self.attributes, selector.id), &[][..]),
            _ => (None, &self.item.events[..]),
        };
        let item = self.item;
        let in_events = events
            .iter()
            .filter(|event| matches!(&selector.place, Place::Event(name) if name.matches(event.name, &[])))
            .filter_map(move |event| find(item.attributes_of(event), selector.id));
        own.into_iter().chain(in_events)
    }
}

impl Selector {
    pub(super) fn is_whole_value(&self) -> bool {
        self.path.is_empty() && self.has_key()
    }

    pub(super) fn bind(&mut self, keys: &mut Keys) -> KeyId {
        if self.has_key() {
            self.id = keys.intern(&self.key);
        }
        self.id
    }

    /// The values that it selects, each as JSON text if it is a text or a structure.
    pub(crate) fn json_values<'v, 'a>(
        &'v self,
        view: &'v View<'_, 'a>,
    ) -> impl Iterator<Item = Cow<'a, [u8]>> + 'v {
        view.attributes(self).filter_map(|attribute| json_text(attribute.value))
    }

    fn has_key(&self) -> bool {
        matches!(self.place, Place::Attribute | Place::Event(_))
    }
}

impl From<String> for Selector {
    fn from(text: String) -> Self {
        let (place, path) = text.split_once('#').unwrap_or((&text, ""));
        let (place, key) = match place.split_once(" > ") {
            Some((event, key)) => (Place::Event(event.to_owned().into()), key),
            None => match place {
                "$name" => (Place::Name, ""),
                "$scope" => (Place::Scope, ""),
                "$version" => (Place::Version, ""),
                "$failed" => (Place::Failed, ""),
                "$dropped" => (Place::Dropped, ""),
                "$result" => (Place::Result, ""),
                "$error" => (Place::Error, ""),
                key => (Place::Attribute, key),
            },
        };
        let path: Vec<String> = path.split_terminator('/').map(String::from).collect();
        let hint = path.last().map(|last| Box::new(Finder::new(&format!("\"{last}\"")).into_owned()));
        Self { place, key: key.to_owned(), id: UNKNOWN, path, hint }
    }
}

impl Condition {
    pub(super) fn selectors(&mut self) -> impl Iterator<Item = &mut Selector> {
        self.0.iter_mut().map(|(selector, _)| selector)
    }

    /// A key without which the condition cannot hold.
    pub(super) fn needed_key(&self) -> Option<KeyId> {
        let needed = self.0.iter().find(|(selector, patterns)| selector.has_key() && !patterns.is_empty());
        needed.map(|(selector, _)| selector.id)
    }

    /// Whether the condition can hold for any span of this instrumentation.
    pub(super) fn allows(&self, scope: Scope) -> bool {
        self.0.iter().all(|(selector, patterns)| {
            let text = match selector.place {
                Place::Scope => scope.name,
                Place::Version => scope.version,
                _ => return true,
            };
            !selector.path.is_empty() || patterns.iter().any(|pattern| pattern.matches(text, &[]))
        })
    }

    pub(super) fn is_keyless(&self) -> bool {
        self.needed_key().is_none()
    }
}

impl From<BTreeMap<String, Option<Patterns>>> for Condition {
    fn from(tests: BTreeMap<String, Option<Patterns>>) -> Self {
        let compile = |(selector, patterns): (String, _)| {
            let patterns = match patterns {
                None => Vec::new(),
                Some(Patterns::One(pattern)) => vec![pattern],
                Some(Patterns::Any(patterns)) => patterns,
            };
            (selector.into(), patterns.into_iter().map(Pattern::from).collect())
        };
        let mut tests: Vec<(Selector, _)> = tests.into_iter().map(compile).collect();
        // Tests that parse JSON go last.
        tests.sort_by_key(|(selector, _)| selector.path.len());
        Self(tests)
    }
}

#[inline]
fn find<'i, 'a>(attributes: &'i [Attribute<'a>], id: KeyId) -> Option<&'i Attribute<'a>> {
    attributes
        .iter()
        .rfind(|attribute| attribute.id == id)
        .filter(|attribute| !matches!(attribute.value, Value::Empty))
}

fn inside<'a>(value: Value<'a>, path: &[String]) -> Option<Cow<'a, [u8]>> {
    match (value, path) {
        (Value::Text(text), []) => Some(text.into()),
        (Value::Bool(flag), []) => Some(if flag { &b"true"[..] } else { b"false" }.into()),
        (Value::Int(int), []) => Some(int.to_string().into_bytes().into()),
        (Value::Double(double), []) => Some(double.to_string().into_bytes().into()),
        (Value::Bytes(_) | Value::Array(_) | Value::Map(_), []) => Some(Cow::default()),
        (Value::Map(map), [key, rest @ ..]) => {
            let mut pairs = Value::pairs(map, key_value_list::VALUES).flatten();
            inside(pairs.find(|(found, _)| *found == key.as_bytes())?.1, rest)
        }
        (Value::Text(text), _) => {
            // What stands before a cut still counts.
            let mut found = None;
            let _ = inside_json(&mut Reader::new(text), path, &mut found);
            found
        }
        _ => None,
    }
}

fn inside_json<'a>(
    reader: &mut Reader<'a>,
    path: &[String],
    found: &mut Option<Cow<'a, [u8]>>,
) -> Result<(), Syntax> {
    match (reader.peek()?, path) {
        (Kind::Object, [key, rest @ ..]) => {
            return reader.object(|reader, member| match member.raw == key.as_bytes() {
                true => inside_json(reader, rest, found),
                false => reader.skip().map(drop),
            });
        }
        (Kind::String, []) => *found = Some(reader.string()?.bytes()),
        (Kind::Bool | Kind::Number, []) => *found = Some(reader.skip()?.into()),
        (Kind::Array | Kind::Object, []) => *found = Some(reader.skip().map(|_| Cow::default())?),
        _ => drop(reader.skip()?),
    }
    Ok(())
}
