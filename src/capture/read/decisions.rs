//! Reads decisions on whether a call may run: from events, from attributes, and from an agent's messages.

use super::{Reading, name, reply, server_name, tool_name};
use crate::capture::commit::{Committer, json_text};
use crate::capture::dialect::{DecisionRule, Selector, View};
use crate::capture::facts::{Answer, Carrier, Decision, Observation};
use crate::capture::messages::{self, Approval};
use crate::error::NoRandomness;
use crate::otlp::value::Value;

/// The key under which an application names the person who decided.
pub(super) const APPROVER: &str = "spanseal.tool.approver";

/// `events` is what the item's events count as.
pub(super) fn read(
    reading: &mut Reading,
    events: Carrier,
    observation: &mut Observation,
    committer: &mut Committer,
) -> Result<(), NoRandomness> {
    let item = reading.view.item;
    let decisions = &mut observation.decisions;
    for (one, dialect) in reading.dialects.each(reading.candidates) {
        let before = decisions.len();
        for rule in &dialect.decisions {
            let Some(event_name) = &rule.event else {
                // An agent's span has such a decision from its input. Any other span is the decision's own.
                let (carrier, time) = if observation.is_agent {
                    (Carrier::Message(None), item.start)
                } else {
                    (events, item.end)
                };
                decisions.extend(by_rule(rule, reading.view, carrier, time, committer)?);
                continue;
            };
            for event in item.events.iter().filter(|event| event.name == event_name.as_bytes()) {
                let view = View { attributes: item.attributes_of(event), ..reading.view };
                let time = if event.time == 0 { item.start } else { event.time };
                decisions.extend(by_rule(rule, view, events, time, committer)?);
            }
        }
        if decisions.len() > before {
            reading.used.add(one);
        }
    }
    if observation.is_agent { read_history(reading, observation, committer) } else { Ok(()) }
}

fn by_rule(
    rule: &DecisionRule,
    view: View,
    carrier: Carrier,
    time: u64,
    committer: &mut Committer,
) -> Result<Option<Decision>, NoRandomness> {
    let Some(matching) = rule.answers.iter().find(|answer| view.meets(&answer.when)) else {
        return Ok(None);
    };
    let text = |selectors: &[Selector]| selectors.iter().find_map(|selector| view.text(selector));
    let approver = view.attributes.iter().rfind(|attribute| attribute.key == APPROVER.as_bytes());
    let approver = approver.map(|attribute| attribute.value).filter(|value| *value != Value::Text(b""));
    Ok(Some(Decision {
        // Naming who decided is the application's word that a person did.
        answer: match matching.answer {
            Answer::Allowed | Answer::Confirmed if approver.is_some() => Answer::Approved,
            Answer::Blocked if approver.is_some() => Answer::Denied,
            answer => answer,
        },
        carrier,
        time,
        tool: tool_name(text(&rule.tool), committer)?,
        call_id: name(text(&rule.call_id), committer)?,
        server: server_name(text(&rule.server), committer)?,
        arguments: None,
        approver: committer.value(approver.unwrap_or_default())?,
    }))
}

/// Reads an agent's messages for answers to approval requests, for the arguments of the calls that were decided
/// on, and for calls that were the agent's final answer.
fn read_history(
    reading: &mut Reading,
    observation: &mut Observation,
    committer: &mut Committer,
) -> Result<(), NoRandomness> {
    let Some(history) =
        reading.content(|dialect| &dialect.history).and_then(|history| json_text(history.value))
    else {
        return Ok(());
    };
    if !observation.decisions.is_empty() {
        let calls = messages::calls_by_id(&history).into_iter();
        let mut calls: foldhash::HashMap<_, _> =
            calls.map(|(id, call)| (committer.key.tag(&id), call)).collect();
        for decision in &mut observation.decisions {
            let call = decision.call_id.as_ref().and_then(|id| calls.remove(&id.tag));
            decision.arguments = reply::arguments(reading, call.and_then(|call| call.arguments), committer)?;
        }
    }
    for Approval { approved, id, call } in messages::approvals(&history) {
        observation.decisions.push(Decision {
            answer: if approved { Answer::Approved } else { Answer::Denied },
            carrier: Carrier::Message(id.map(|id| committer.key.tag(&id))),
            time: reading.view.item.start,
            tool: tool_name(call.tool, committer)?,
            call_id: name(call.call_id, committer)?,
            server: None,
            arguments: reply::arguments(reading, call.arguments, committer)?,
            approver: None,
        });
    }
    for (_, dialect) in reading.applying() {
        let ids = messages::answered_with(&history, &dialect.output_tool_results);
        observation.output_call_ids.extend(ids.iter().map(|id| committer.key.tag(id)));
    }
    Ok(())
}
