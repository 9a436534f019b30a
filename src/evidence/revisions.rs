//! What changed between two revisions of a run.

use std::collections::HashMap;

use super::tools::{HANDOFF_PREFIX, are_spellings};
use super::{Call, Hash, Name, Run, Source, SpanId, Time};

/// The differences between two whole manifests of one run.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Changes<'a> {
    /// Calls of the earlier revision that the later one lacks. More spans never cause this.
    pub vanished: Vec<&'a Call>,
    /// Calls that only the later revision has.
    pub added: Vec<&'a Call>,
    /// Calls as they were and as they are, where more than their number changed.
    pub changed: Vec<(&'a Call, &'a Call)>,
    /// The later revision comes straight after the earlier one, but supersedes another receipt.
    pub supersedes_another: bool,
}

impl Changes<'_> {
    /// Whether an honest issuer cannot have signed both revisions.
    pub fn is_alarming(&self) -> bool {
        !self.vanished.is_empty() || self.supersedes_another
    }
}

/// Something by which a call can be found again in a later revision.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Clue<'a> {
    /// The best clue, since one span can carry the decisions of many calls.
    SpanAndCallId(SpanId, &'a Name),
    Span(SpanId),
    CallId(&'a Name),
    Start(Time),
    /// A call id in clear, or opened. A hidden one gets a new commitment when its line gets other spans.
    CallIdText(Hash),
    UnopenedCallId,
    AnyCallId,
}

/// The later calls that have one clue.
#[derive(Default)]
struct Candidates {
    indexes: Vec<usize>,
    /// How many at the front are paired already, so that they are not stepped over again and again.
    paired: usize,
}

/// Pairs the calls of two revisions, as "Two revisions" in `docs/format.md` says.
pub fn compare_revisions<'a>(earlier: &'a Run, later: &'a Run) -> Changes<'a> {
    let mut by_clue: HashMap<Clue, Candidates> = HashMap::new();
    for (index, call) in later.calls.iter().enumerate() {
        let of_id = call
            .call_id
            .as_ref()
            .map(|_| [later.name(&call.call_id).map_or(Clue::UnopenedCallId, text_clue), Clue::AnyCallId]);
        for clue in span_clues(call)
            .chain([Clue::CallId(&call.call_id), Clue::Start(call.started_at)])
            .chain(of_id.into_iter().flatten())
        {
            by_clue.entry(clue).or_default().indexes.push(index);
        }
    }

    let follows = later.params.revision.checked_sub(1) == Some(earlier.params.revision);
    let superseded = later.header.as_ref().and_then(|header| header.supersedes);
    let mut changes = Changes {
        supersedes_another: follows && earlier.receipt_id.is_some() && superseded != earlier.receipt_id,
        ..Changes::default()
    };
    let mut is_paired = vec![false; later.calls.len()];
    for before in &earlier.calls {
        let tool = earlier.name(&before.tool);
        let tools_agree = |&index: &usize| match (&tool, later.name(&later.calls[index].tool)) {
            (Some(before), Some(after)) => {
                before.starts_with(HANDOFF_PREFIX) || are_spellings(before, &after)
            }
            // A later span can supply a name, and a later policy can hide it.
            _ => true,
        };
        let unpaired = clues(earlier, before).find_map(|clue| {
            let Candidates { indexes, paired } = by_clue.get_mut(&clue)?;
            *paired += indexes[*paired..].iter().take_while(|&&index| is_paired[index]).count();
            indexes[*paired..].iter().copied().filter(|&index| !is_paired[index]).find(tools_agree)
        });
        // Late spans can show that two lines were one call.
        let merged = || {
            clues(earlier, before)
                .find_map(|clue| by_clue.get(&clue)?.indexes.iter().copied().find(tools_agree))
        };
        let Some(index) = unpaired.or_else(merged) else {
            changes.vanished.push(before);
            continue;
        };
        is_paired[index] = true;
        let after = &later.calls[index];
        if *after != (Call { seq: after.seq, ..before.clone() }) {
            changes.changed.push((before, after));
        }
    }
    changes.added =
        later.calls.iter().zip(is_paired).filter(|(_, is_paired)| !is_paired).map(|(call, _)| call).collect();
    changes
}

/// What an earlier call is looked for by, the best clue first.
fn clues<'a>(run: &Run, call: &'a Call) -> impl Iterator<Item = Clue<'a>> + use<'a> {
    // A call that is known only from a decision or a request gets other spans when its tool span arrives.
    let may_get_spans = matches!(call.source, Source::Event | Source::Message | Source::Provider);
    let has_no_span = call.span_ids.is_empty();
    let is_found_by_id = call.call_id.is_some() && (has_no_span || may_get_spans);
    let id_text = run.name(&call.call_id).filter(|_| is_found_by_id);
    let others = [
        (has_no_span || is_found_by_id).then_some(Clue::CallId(&call.call_id)),
        id_text.clone().map(text_clue),
        is_found_by_id.then_some(if id_text.is_some() { Clue::UnopenedCallId } else { Clue::AnyCallId }),
        (call.source == Source::Message).then_some(Clue::CallId(&None)),
        has_no_span.then_some(Clue::Start(call.started_at)),
    ];
    span_clues(call).chain(others.into_iter().flatten())
}

fn text_clue<'a>(call_id: impl AsRef<str>) -> Clue<'a> {
    Clue::CallIdText(Hash::of(call_id.as_ref()))
}

fn span_clues(call: &Call) -> impl Iterator<Item = Clue<'_>> {
    let spans = call.span_ids.iter().copied();
    spans.clone().map(|span| Clue::SpanAndCallId(span, &call.call_id)).chain(spans.map(Clue::Span))
}
