//! Dialects: tables that say which key of an emitter's spans holds what.

mod select;

use compact_str::CompactString;
use serde::Deserialize;

pub(super) use select::{Condition, Selector, View};

use super::facts::Answer;
use super::keys::Keys;
use crate::error::ConfigError;
use crate::evidence::{Outcome, Source};
use crate::yaml;

/// A set of dialects is one bit for each.
const MAX_DIALECTS: usize = 64;

/// How to read one emitter's spans. `docs/dialects.md` explains each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dialect {
    pub(super) name: CompactString,

    pub(super) tool_span: Vec<Condition>,
    pub(super) detail_span: Vec<Condition>,
    pub(super) agent_span: Vec<Condition>,
    pub(super) refines: Vec<Condition>,
    pub(super) not_a_call: Vec<Condition>,
    pub(super) not_captured: Vec<Condition>,
    #[serde(deserialize_with = "yaml::parsed")]
    pub(super) mcp: bool,

    pub(super) tool: Vec<Selector>,
    pub(super) tool_after: Vec<String>,
    pub(super) call_id: Vec<Selector>,
    pub(super) server: Vec<Selector>,
    pub(super) agent: Vec<Selector>,
    pub(super) conversation: Vec<Selector>,
    pub(super) arguments: Vec<Selector>,
    pub(super) result: Vec<Selector>,
    pub(super) placeholders: Vec<String>,
    pub(super) outcomes: Vec<OutcomeRule>,

    pub(super) requests: Vec<Selector>,
    pub(super) flat_requests: Vec<FlatRequests>,
    pub(super) history: Vec<Selector>,
    pub(super) decisions: Vec<DecisionRule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct OutcomeRule {
    pub(super) when: Condition,
    pub(super) outcome: Option<Outcome>,
    #[serde(default, deserialize_with = "yaml::parsed_some")]
    pub(super) approved: Option<bool>,
    #[serde(default)]
    pub(super) source: Source,
}

/// A model's requests spread over numbered keys, which share a prefix and differ in their ends.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FlatRequests {
    pub(super) prefix: String,
    pub(super) tool: String,
    pub(super) call_id: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DecisionRule {
    /// The span event or log record that has the decision. Without one, the span itself has it.
    pub(super) event: Option<String>,
    pub(super) tool: Vec<Selector>,
    pub(super) call_id: Vec<Selector>,
    pub(super) server: Vec<Selector>,
    pub(super) answers: Vec<AnswerRule>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AnswerRule {
    pub(super) when: Condition,
    pub(super) answer: Answer,
}

/// The operator's dialects, then the built-in ones.
pub(super) struct Dialects {
    all: Vec<Dialect>,
    /// Those that can apply to a span in which no key points to them.
    keyless: Set,
    /// Those that can make a span a call or an agent's by its name or scope alone.
    by_name: Set,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Set(pub(super) u64);

impl Dialects {
    /// Gives every selector its key's id, and tells `keys` which dialects each key points to.
    pub(super) fn new(own: &[Dialect], keys: &mut Keys) -> Result<Self, ConfigError> {
        let built_in: Vec<Dialect> = yaml::from_text(include_str!("built_in.yaml"))?;
        let room = MAX_DIALECTS - built_in.len();
        if own.len() > room {
            return Err(ConfigError::at("dialects", format!("there can be at most {room}")));
        }
        let mut dialects = Self { all: [own.to_vec(), built_in].concat(), keyless: Set(0), by_name: Set(0) };
        for (index, dialect) in dialects.all.iter_mut().enumerate() {
            dialect.check().map_err(|problem| ConfigError::at(format!("dialects[{index}]"), problem))?;
            let own = Set(1 << index);
            dialect.bind(own, keys);
            if [&dialect.tool_span, &dialect.detail_span, &dialect.agent_span]
                .into_iter()
                .flatten()
                .any(Condition::is_keyless)
            {
                dialects.by_name.add(own);
            }
            if dialect.refines.iter().any(Condition::is_keyless) {
                dialects.keyless.add(own);
            }
        }
        Ok(dialects)
    }

    /// The dialects worth trying on a span whose keys point to `pointed`.
    pub(super) fn candidates(&self, pointed: Set, view: &View) -> Set {
        let named = |(_, dialect): &(Set, &Dialect)| {
            let marks = [&dialect.tool_span, &dialect.detail_span, &dialect.agent_span];
            marks.into_iter().any(|conditions| view.meets_any(conditions))
        };
        let mut candidates = pointed;
        self.each(Set(self.by_name.0 & !pointed.0)).filter(named).for_each(|(one, _)| candidates.add(one));
        if candidates != Set(0) {
            candidates.add(self.keyless);
        }
        candidates
    }

    pub(super) fn each(&self, Set(mut left): Set) -> impl Iterator<Item = (Set, &Dialect)> + Clone {
        std::iter::from_fn(move || {
            let index = left.trailing_zeros();
            let dialect = self.all.get(index as usize)?;
            left &= left - 1;
            Some((Set(1 << index), dialect))
        })
    }
}

impl Set {
    pub(super) fn add(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Dialect {
    fn check(&self) -> Result<(), &'static str> {
        if self.name.is_empty() || self.name.contains(char::is_whitespace) {
            return Err("it needs a `name` without spaces, such as acme@1");
        }
        if !self.arguments.iter().chain(&self.result).all(Selector::is_whole_value) {
            return Err("`arguments` and `result` name whole attributes, without `#`, `$name` or `$scope`");
        }
        Ok(())
    }

    fn bind(&mut self, own: Set, keys: &mut Keys) {
        let marks = [&mut self.tool_span, &mut self.detail_span, &mut self.agent_span, &mut self.refines];
        let answers = self.decisions.iter_mut().flat_map(|rule| &mut rule.answers).map(|rule| &mut rule.when);
        for condition in marks.into_iter().flatten().chain(answers) {
            for selector in condition.selectors() {
                selector.bind(keys);
            }
            if let Some(id) = condition.needed_key() {
                keys.point(id, own);
            }
        }
        for selector in &mut self.requests {
            let id = selector.bind(keys);
            keys.point(id, own);
        }
        for selector in [&mut self.arguments, &mut self.result, &mut self.requests, &mut self.history]
            .into_iter()
            .flatten()
        {
            let id = selector.bind(keys);
            keys.mark_content(id);
        }

        let outcomes = self.outcomes.iter_mut().map(|rule| &mut rule.when);
        let conditions = self.not_a_call.iter_mut().chain(&mut self.not_captured).chain(outcomes);
        let of_decisions =
            self.decisions.iter_mut().flat_map(|rule| [&mut rule.tool, &mut rule.call_id, &mut rule.server]);
        let names =
            [&mut self.tool, &mut self.call_id, &mut self.server, &mut self.agent, &mut self.conversation];
        for selector in
            names.into_iter().chain(of_decisions).flatten().chain(conditions.flat_map(Condition::selectors))
        {
            selector.bind(keys);
        }
    }
}
