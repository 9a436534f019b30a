//! One call, as the steps of assembly build it up.

use super::tree::{Node, Place};
use crate::capture::facts::{Basis, Content, Name, Purpose, Request};
use crate::evidence::{BlindSpot, Commitment, Outcome, Source, SpanId};
use crate::vault::Tag;

/// One call, which becomes one line of the manifest.
#[derive(Default)]
pub(crate) struct Line<'f> {
    pub(crate) tool: Option<&'f Name>,
    pub(crate) server: Option<&'f Name>,
    pub(crate) agent: Option<&'f Name>,
    pub(crate) call_id: Option<&'f Name>,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) outcome: Outcome,
    pub(crate) source: Source,
    pub(crate) approved: Option<bool>,
    pub(crate) approver: Option<Commitment>,
    /// It was approved by a step that may not have asked anyone.
    pub(crate) is_approval_unproven: bool,
    pub(crate) refusal_ignored: bool,
    pub(crate) arguments: Option<Content>,
    pub(crate) result: Option<Commitment>,
    pub(crate) error: Option<Commitment>,
    pub(crate) span_ids: Vec<SpanId>,
    pub(crate) has_tool_span: bool,

    /// The outermost tool span or, failing that, the span with the decision or the request.
    pub(super) node: Option<Place>,
    /// The span of the agent that made the call.
    pub(super) scope: Option<Place>,
    pub(super) purpose: Purpose,
    /// What the outcome of its tool spans rests on.
    pub(super) basis: Basis,
    pub(super) blind_spots: Vec<BlindSpot>,
    /// Orders the lines that one reply of a model gave, which all have that reply's times.
    pub(super) position: u32,
    /// It was let through, and the span of its execution has not been seen yet.
    pub(super) awaits_span: bool,
    /// The model's request that it answers.
    pub(super) request: Option<&'f Request>,
    /// The request was reported only after the call began, as when a resumed agent repeats it.
    pub(super) precedes_request: bool,
    /// The id of the request that it answers, where that is not its own id.
    pub(super) recalled_id: Option<Tag>,
    /// Its spans show that the tool ran, whatever was decided about it.
    pub(super) is_shown_to_run: bool,
    /// Its span ended cleanly, but nothing shows that the call was not paused.
    pub(super) may_be_paused: bool,
    /// Its agent made it before asking a model, as an agent does that resumes after a pause.
    pub(super) is_before_any_turn: bool,
    /// It is `pending`, and a later run takes it up.
    pub(super) is_continued: bool,
    /// A decision asked a person about it.
    pub(super) was_asked: bool,
    /// A decision let it through, but did not say who made it.
    pub(super) was_allowed: bool,
}

impl<'f> Line<'f> {
    /// A line that has no tool span, for something that `carrier` reports.
    pub(super) fn reported_by(carrier: Option<(Place, &Node<'f>)>, time: u64) -> Self {
        let node = carrier.map(|(_, node)| node);
        Self {
            agent: node.and_then(|node| node.agent),
            start: time,
            end: time,
            span_ids: node.iter().map(|node| node.id).collect(),
            node: carrier.map(|(place, _)| place),
            scope: node.and_then(|node| node.scope),
            ..Self::default()
        }
    }

    /// What the lines of a manifest are sorted by.
    pub(super) fn order(&self) -> impl Ord + use<'f> {
        let text = |name: Option<&'f Name>| name.map(Name::sort_key);
        (
            self.start,
            self.end,
            self.span_ids.first().copied(),
            self.position,
            text(self.call_id),
            text(self.tool),
        )
    }

    /// Whether it waits for an answer, or may do so.
    pub(super) fn is_open(&self) -> bool {
        self.outcome == Outcome::Pending || self.may_be_paused
    }
}
