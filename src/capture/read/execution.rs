//! Reads a tool span: which tool it is about, what went in and out, and how it ended.

use std::borrow::Cow;

use super::{Committed, Pick, Reading, name, server_name, tool_name, without_url};
use crate::capture::commit::Committer;
use crate::capture::dialect::View;
use crate::capture::facts::{Basis, Execution, Layer, Purpose, Sender, Server, ServerClue};
use crate::error::NoRandomness;
use crate::evidence::tools::{HANDOFF_PREFIX, words};
use crate::evidence::{BlindSpot, Outcome, Source};
use crate::otlp::proto::StatusCode;
use crate::otlp::value::Value;

/// A refusal says what it is at its start. Further on, a text may quote anything.
const SEARCHED_ERROR_BYTES: usize = 1024;

/// What the first matching rules say.
#[derive(Default)]
struct Ruling {
    outcome: Option<(Outcome, Source)>,
    approved: Option<bool>,
}

pub(super) fn read<'i, 'a>(
    reading: &mut Reading<'_, 'i, 'a>,
    layer: Layer,
    sender: &Sender,
    committed: &mut Committed<'i, 'a>,
    committer: &mut Committer,
) -> Result<Execution, NoRandomness> {
    let item = reading.view.item;
    let is_captured = !reading.applying().any(|(_, dialect)| reading.view.meets_any(&dialect.not_captured));
    let picks: [Pick; 2] = [|dialect| &dialect.arguments, |dialect| &dialect.result];
    let [given, returned] = picks.map(|pick| is_captured.then(|| reading.content(pick)).flatten());
    let arguments = committer.content(given.map_or(Value::Empty, |attribute| attribute.value))?;
    let result = committer.value(returned.map_or(Value::Empty, |attribute| attribute.value))?;
    *committed = [given.zip(arguments.map(|content| content.commitment)), returned.zip(result)];

    let (tool, purpose) = tool(reading, layer);
    reading.view.result =
        returned.filter(|_| result.is_some()).map_or(Value::Empty, |attribute| attribute.value);
    reading.view.failed = item.status_code == StatusCode::Error as u64
        || reading.value(reading.common.error_type).is_some_and(|kind| kind != Value::Text(b""));
    let view = reading.view;
    let Ruling { outcome: stated, approved } = outcome_rules(reading, view);
    let (mut outcome, mut source) =
        stated.unwrap_or((if view.failed { Outcome::Error } else { Outcome::Ok }, Source::Span));

    let (mut error, mut is_reworded) = (Value::Empty, false);
    if outcome == Outcome::Error {
        let texts = error_texts(reading);
        error = texts.into_iter().find(|text| *text != Value::Empty).unwrap_or_default();
        (reading.view.failed, reading.view.error) = (true, error);
        // What is reported as a failure may be a refusal or a cancellation, and only its wording tells.
        let view = View { failed: true, tool: tool.as_deref().unwrap_or_default(), ..view };
        (outcome, source) = failure_rule(reading, view, texts).unwrap_or((outcome, source));
        is_reworded = outcome != Outcome::Error;
    }
    let basis = match stated {
        _ if is_reworded => Basis::Wording,
        Some(_) => Basis::Stated,
        None if outcome == Outcome::Ok && result.is_none() && purpose != Purpose::Handoff => {
            reading.applying().find_map(|(_, dialect)| dialect.ends_cleanly_on).unwrap_or_default()
        }
        None => Basis::Status,
    };
    let has_no_content = arguments.is_none() && result.is_none() && purpose == Purpose::Call;
    Ok(Execution {
        layer,
        purpose,
        server: server(reading, layer, sender, committer)?,
        tool: tool_name(tool, committer)?,
        call_id: name(reading.text(|dialect| &dialect.call_id), committer)?,
        outcome,
        basis,
        source,
        approved,
        arguments,
        result,
        error: committer.value(error)?,
        blind_spots: blind_spots(
            reading,
            outcome,
            has_no_content && matches!(basis, Basis::Pauses | Basis::PausesAndRefusals),
        ),
        dropped_data: item.dropped_attributes > 0 || item.dropped_events > 0,
    })
}

fn tool<'a>(reading: &mut Reading<'_, '_, 'a>, layer: Layer) -> (Option<Cow<'a, [u8]>>, Purpose) {
    let tool = reading.text(|dialect| &dialect.tool).or_else(|| tool_in_span_name(reading, layer));
    let Some(text) = tool.as_deref() else { return (None, Purpose::Call) };
    let mut prefixes = reading.applying().flat_map(|(_, dialect)| &dialect.handoff_after);
    if let Some(agent) = prefixes.find_map(|prefix| text.strip_prefix(prefix.as_bytes())) {
        // The span names the agent that takes over. The tool that the model called is named after it.
        let tool = HANDOFF_PREFIX.to_owned() + &words(&String::from_utf8_lossy(agent)).join("_");
        return (Some(tool.into_bytes().into()), Purpose::Handoff);
    }
    (tool, Purpose::Call)
}

/// MCP's conventions end a span's name with the tool, which may have spaces. Others may go on with the arguments,
/// so there only the first word counts.
fn tool_in_span_name<'a>(reading: &Reading<'_, '_, 'a>, layer: Layer) -> Option<Cow<'a, [u8]>> {
    let mut prefixes = reading.applying().flat_map(|(_, dialect)| &dialect.tool_after);
    let rest = prefixes.find_map(|prefix| reading.view.item.name.strip_prefix(prefix.as_bytes()))?;
    let is_wordy =
        rest.iter().all(|&byte| !byte.is_ascii() || byte.is_ascii_alphanumeric() || b" _-.".contains(&byte));
    let tool = if layer.is_mcp() && is_wordy {
        rest.trim_ascii()
    } else {
        rest.split(|&byte| byte == b' ').next()?
    };
    (!tool.is_empty()).then_some(tool.into())
}

fn outcome_rules(reading: &mut Reading, view: View) -> Ruling {
    let mut ruling = Ruling::default();
    for (one, dialect) in reading.applying() {
        for rule in &dialect.outcomes {
            let adds = ruling.outcome.is_none() && rule.outcome.is_some()
                || ruling.approved.is_none() && rule.approved.is_some();
            if adds && view.meets(&rule.when) {
                reading.used.add(one);
                ruling.outcome = ruling.outcome.or(rule.outcome.map(|outcome| (outcome, rule.source)));
                ruling.approved = ruling.approved.or(rule.approved);
            }
        }
    }
    ruling
}

/// What the first rule for failures says that fits the result, or one of these texts about the error.
fn failure_rule<'a>(
    reading: &mut Reading,
    view: View<'_, 'a>,
    errors: [Value<'a>; 3],
) -> Option<(Outcome, Source)> {
    let start = |text: &'a [u8]| Value::Text(&text[..text.len().min(SEARCHED_ERROR_BYTES)]);
    let mut texts: Vec<_> =
        errors.iter().chain([&view.result]).filter_map(|value| value.text()).map(start).collect();
    texts.dedup();
    if texts.is_empty() {
        texts.push(Value::Empty);
    }
    let mut rules =
        reading.applying().flat_map(|(one, dialect)| dialect.failures.iter().map(move |rule| (one, rule)));
    let (one, rule) =
        rules.find(|(_, rule)| texts.iter().any(|&error| View { error, ..view }.meets(&rule.when)))?;
    reading.used.add(one);
    Some((rule.outcome?, rule.source))
}

/// The exception's message, the status message and the dialect's own attribute. One that is missing is empty.
fn error_texts<'a>(reading: &mut Reading<'_, '_, 'a>) -> [Value<'a>; 3] {
    let item = reading.view.item;
    let exception = item.inner.iter().rfind(|attribute| attribute.id == reading.common.exception_message);
    let own = reading.content(|dialect| &dialect.error);
    let texts = [
        exception.map(|attribute| attribute.value),
        Some(Value::Text(item.status_message)),
        own.map(|attribute| attribute.value),
    ];
    texts.map(|value| {
        value
            .filter(|value| value.text().is_none_or(|text| !text.is_empty() && !reading.is_placeholder(text)))
            .unwrap_or_default()
    })
}

fn blind_spots(reading: &Reading, outcome: Outcome, may_hide_pause: bool) -> Vec<BlindSpot> {
    let rules = reading.applying().flat_map(|(_, dialect)| &dialect.blind_spots);
    let rules = rules.filter(|rule| rule.spot != BlindSpot::Refusals || outcome == Outcome::Error);
    let stated = rules.filter(|rule| reading.view.meets(&rule.when)).map(|rule| rule.spot);
    stated.chain(may_hide_pause.then_some(BlindSpot::Pauses)).collect()
}

fn server(
    reading: &mut Reading,
    layer: Layer,
    sender: &Sender,
    committer: &mut Committer,
) -> Result<Option<Server>, NoRandomness> {
    let service = sender
        .service
        .as_ref()
        .filter(|service| layer == Layer::McpServer && !service.starts_with("unknown_service"));
    let (clue, text) = match (reading.text(|dialect| &dialect.server), service) {
        (Some(stated), _) => (ServerClue::Stated, Some(stated)),
        (None, Some(service)) => (ServerClue::Service, Some(service.as_bytes().into())),
        (None, None) => (ServerClue::Address, address(reading).map(Into::into)),
    };
    Ok(server_name(text, committer)?.map(|name| Server { clue, name }))
}

/// `host[:port]` from the standard attributes.
fn address(reading: &Reading) -> Option<Vec<u8>> {
    let mut address = without_url(reading.value(reading.common.server_address)?.text()?).to_vec();
    if let (Some(Value::Int(port)), false) =
        (reading.value(reading.common.server_port), address.contains(&b':'))
    {
        address.extend_from_slice(format!(":{port}").as_bytes());
    }
    Some(address)
}
