//! Dialects: tables that say which key of an emitter's spans holds what.

mod pattern;
mod select;

use compact_str::CompactString;
use serde::Deserialize;

pub(super) use pattern::Pattern;
pub(super) use select::{Condition, Scope, Selector, View};

use super::facts::{Answer, Basis};
use super::keys::Keys;
use crate::error::ConfigError;
use crate::evidence::{BlindSpot, Outcome, Source};
use crate::yaml;

/// A set of dialects is one bit for each.
const MAX_DIALECTS: usize = 128;

/// How to read one emitter's spans. `docs/dialects.md` explains each key.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dialect {
    pub(super) name: CompactString,

    // What kind of span it is.
    pub(super) tool_span: Vec<Condition>,
    pub(super) detail_span: Vec<Condition>,
    pub(super) agent_span: Vec<Condition>,
    pub(super) model_span: Vec<Condition>,
    pub(super) refines: Vec<Condition>,
    pub(super) not_a_call: Vec<Condition>,
    pub(super) not_captured: Vec<Condition>,
    #[serde(deserialize_with = "yaml::parsed")]
    pub(super) mcp: bool,

    // Where a tool span's values are.
    pub(super) tool: Vec<Selector>,
    pub(super) tool_after: Vec<String>,
    pub(super) handoff_after: Vec<String>,
    #[serde(deserialize_with = "yaml::parsed")]
    pub(super) handoffs_without_spans: bool,
    pub(super) call_id: Vec<Selector>,
    pub(super) server: Vec<Selector>,
    pub(super) agent: Vec<Selector>,
    pub(super) conversation: Vec<Selector>,
    pub(super) arguments: Vec<Selector>,
    pub(super) result: Vec<Selector>,
    pub(super) error: Vec<Selector>,
    pub(super) placeholders: Vec<Pattern>,

    // How a call ended.
    pub(super) outcomes: Vec<OutcomeRule>,
    pub(super) failures: Vec<OutcomeRule>,
    pub(super) ends_cleanly_on: Option<Basis>,
    pub(super) blind_spots: Vec<BlindSpotRule>,
    pub(super) decisions: Vec<DecisionRule>,

    // What a model was offered and what it answered.
    pub(super) requests: Vec<Selector>,
    pub(super) requests_or_text: Vec<Selector>,
    pub(super) flat_requests: Vec<FlatRequests>,
    pub(super) output_shown: Vec<Condition>,
    pub(super) finish_reason: Vec<Selector>,
    pub(super) offered_tools: Vec<Selector>,
    pub(super) flat_offered_tools: Vec<String>,
    pub(super) output_tools: Vec<Pattern>,
    pub(super) output_tool_lists: Vec<Selector>,
    #[serde(deserialize_with = "yaml::parsed")]
    pub(super) hosted_calls_in_text: bool,
    pub(super) output_tool_results: Vec<String>,
    pub(super) history: Vec<Selector>,
    pub(super) model_input: Vec<Selector>,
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

/// What a tool span cannot show.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BlindSpotRule {
    pub(super) when: Condition,
    pub(super) spot: BlindSpot,
}

/// A model's requests spread over numbered keys, which share a prefix and differ in their ends.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FlatRequests {
    pub(super) prefix: String,
    pub(super) tool: String,
    pub(super) call_id: String,
    #[serde(default)]
    pub(super) arguments: String,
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
    /// The conditions that give a span a role by its name or scope alone, each with its dialect.
    by_name: Vec<(Set, Condition)>,
}

/// Some of the dialects, as a bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Set(pub(super) u128);

impl Dialects {
    /// Gives every selector its key's id, and tells `keys` which dialects each key points to.
    pub(super) fn new(own: &[Dialect], keys: &mut Keys) -> Result<Self, ConfigError> {
        let built_in: Vec<Dialect> = yaml::from_text(include_str!("built_in.yaml"))?;
        let room = MAX_DIALECTS - built_in.len();
        if own.len() > room {
            return Err(ConfigError::at("dialects", format!("there can be at most {room}")));
        }
        let mut dialects =
            Self { all: [own.to_vec(), built_in].concat(), keyless: Set(0), by_name: Vec::new() };
        for (index, dialect) in dialects.all.iter_mut().enumerate() {
            dialect.check().map_err(|problem| ConfigError::at(format!("dialects[{index}]"), problem))?;
            let own = Set(1 << index);
            dialect.bind(own, keys);
            let keyless_roles =
                dialect.roles().into_iter().flatten().filter(|condition| condition.is_keyless());
            dialects.by_name.extend(keyless_roles.map(|condition| (own, condition.clone())));
            if dialect.refines.iter().any(Condition::is_keyless) {
                dialects.keyless.add(own);
            }
        }
        Ok(dialects)
    }

    /// The dialects that can refine any span of this instrumentation, whatever its keys.
    pub(super) fn of_scope(&self, scope: Scope) -> Set {
        let can_apply = |dialect: &Dialect| {
            dialect.refines.iter().any(|condition| condition.is_keyless() && condition.allows(scope))
        };
        Set(self.each(self.keyless).filter(|(_, dialect)| can_apply(dialect)).map(|(one, _)| one.0).sum())
    }

    /// The dialects worth trying on a span whose keys point to `pointed`. `of_scope` is what [`Self::of_scope`] gave.
    pub(super) fn candidates(&self, pointed: Set, of_scope: Set, view: &View) -> Set {
        let mut candidates = pointed;
        for (one, condition) in &self.by_name {
            if candidates.0 & one.0 == 0 && view.meets(condition) {
                candidates.add(*one);
            }
        }
        if candidates != Set(0) {
            candidates.add(of_scope);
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
        if !self.arguments.iter().chain(&self.result).chain(&self.error).all(Selector::is_whole_value) {
            return Err(
                "`arguments`, `result` and `error` name whole attributes, without `#`, `$name` or `$scope`",
            );
        }
        Ok(())
    }

    /// The conditions that give a span a role.
    pub(super) fn roles(&self) -> [&Vec<Condition>; 4] {
        [&self.tool_span, &self.detail_span, &self.agent_span, &self.model_span]
    }

    fn bind(&mut self, own: Set, keys: &mut Keys) {
        let roles = [
            &mut self.tool_span,
            &mut self.detail_span,
            &mut self.agent_span,
            &mut self.model_span,
            &mut self.refines,
        ];
        let answers = self.decisions.iter_mut().flat_map(|rule| &mut rule.answers).map(|rule| &mut rule.when);
        for condition in roles.into_iter().flatten().chain(answers) {
            for selector in condition.selectors() {
                selector.bind(keys);
            }
            if let Some(id) = condition.needed_key() {
                keys.mark_dialects(id, own);
            }
        }
        // These are signs of calls on any span. The keys of `requests_or_text` are not, since they also hold other things.
        for selector in self.requests.iter_mut().chain(&mut self.finish_reason) {
            let id = selector.bind(keys);
            keys.mark_dialects(id, own);
        }
        let content = [
            &mut self.arguments,
            &mut self.result,
            &mut self.error,
            &mut self.requests,
            &mut self.requests_or_text,
            &mut self.offered_tools,
            &mut self.output_tool_lists,
            &mut self.history,
            &mut self.model_input,
        ];
        for selector in content.into_iter().flatten() {
            let id = selector.bind(keys);
            keys.mark_content(id);
        }

        let rules = self.outcomes.iter_mut().chain(&mut self.failures).map(|rule| &mut rule.when);
        let lists =
            [&mut self.not_a_call, &mut self.not_captured, &mut self.output_shown].into_iter().flatten();
        let conditions = lists.chain(rules).chain(self.blind_spots.iter_mut().map(|rule| &mut rule.when));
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
