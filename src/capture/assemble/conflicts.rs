//! Chooses among the contents that came under one span id, so that the verdict does not depend on which was first.

use foldhash::HashMap;

use super::attempts::is_about;
use crate::capture::facts::Span;
use crate::evidence::SpanId;

/// The spans to assemble: each of `first`, or a worse report of the same call, and then what else `later` reports.
pub(super) fn resolve<'f>(
    first: &'f [(SpanId, Span)],
    later: &'f [(SpanId, Span)],
) -> Vec<(SpanId, &'f Span)> {
    let mut spans: Vec<_> = first.iter().map(|(id, span)| (*id, span)).collect();
    if later.is_empty() {
        return spans;
    }
    let call = |id: SpanId, span: &Span| Some((id, span.execution()?.tool.as_ref().map(|tool| tool.tag)));
    let mut places: HashMap<_, _> =
        spans.iter().enumerate().filter_map(|(place, &(id, span))| Some((call(id, span)?, place))).collect();
    for (id, span) in later {
        let place = call(*id, span).map_or(spans.len(), |call| *places.entry(call).or_insert(spans.len()));
        match spans.get_mut(place) {
            Some((_, kept)) if severity(span) > severity(kept) => *kept = span,
            Some(_) => {}
            None => spans.push((*id, span)),
        }
    }
    spans
}

/// How bad it is if a tool span is true.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    DidNotRun,
    Ran,
    RanAlthoughRefused,
}

fn severity(span: &Span) -> Severity {
    let Some((observation, call)) = span.observation.as_deref().zip(span.execution()) else {
        return Severity::DidNotRun;
    };
    let last = observation
        .decisions
        .iter()
        .filter(|decision| is_about(decision, call))
        .max_by_key(|decision| decision.time);
    let is_refused = last.is_some_and(|decision| decision.answer.refuses());
    match call.outcome.ran() {
        true if call.approved == Some(false) || is_refused && call.result.is_some() => {
            Severity::RanAlthoughRefused
        }
        true if !is_refused => Severity::Ran,
        _ => Severity::DidNotRun,
    }
}
