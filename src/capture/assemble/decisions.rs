//! What a decision, or a further tool span, changes about a call.

use super::Line;
use super::stages::Report;
use crate::capture::facts::{Answer, Carrier, Decision};
use crate::evidence::{Outcome, Source};

impl<'f> Line<'f> {
    /// Applies a decision that was reported apart from the call's own spans.
    pub(super) fn apply(&mut self, decision: &Decision) {
        self.was_asked |= self.outcome == Outcome::Pending;
        self.note_who_decided(decision);
        if self.has_tool_span && self.outcome.ran() {
            if decision.time <= self.end {
                self.end_on(decision);
            }
            return;
        }
        // Until the tool span of a call that was let through arrives, nothing shows whether it ran.
        self.outcome = stopping_outcome(decision).unwrap_or(Outcome::Unknown);
        self.source = source(decision);
        self.awaits_span = self.outcome == Outcome::Unknown;
        self.may_be_paused = false;
        self.arguments = self.arguments.or(decision.arguments);
        if !self.has_tool_span {
            self.end = decision.time;
        }
    }

    pub(super) fn note_who_decided(&mut self, decision: &Decision) {
        self.approver = decision.approver.or(self.approver);
        match decision.answer {
            Answer::Asked => self.was_asked = true,
            // `allow` may come from a rule, unless it answers a request for approval.
            Answer::Allowed if !self.was_asked => self.was_allowed = true,
            Answer::Allowed | Answer::Approved => {
                (self.approved, self.is_approval_unproven) = (Some(true), false)
            }
            Answer::Confirmed => (self.approved, self.is_approval_unproven) = (Some(true), true),
            Answer::Denied => self.approved = Some(false),
            Answer::Blocked => {}
        }
    }

    /// Applies the last decision that was made while the call's tool span was open.
    ///
    /// A span that ends on a refusal or a question, and shows no result, did not get to run the tool.
    pub(super) fn end_on(&mut self, last: &Decision) {
        let Some(outcome) = stopping_outcome(last) else { return };
        if self.is_shown_to_run || self.outcome == Outcome::Ok && self.result.is_some() {
            self.refusal_ignored |= outcome == Outcome::Denied;
        } else {
            (self.outcome, self.source, self.error, self.may_be_paused) =
                (outcome, source(last), None, false);
        }
    }

    /// Continues the call with a later attempt, which decides the outcome and supplies the values.
    pub(super) fn resume(&mut self, mut next: Self) {
        if self.has_tool_span {
            (next.start, next.end) = (self.start, self.end.max(next.end));
            self.span_ids.append(&mut next.span_ids);
            next.span_ids = std::mem::take(&mut self.span_ids);
            next.arguments = next.arguments.or(self.arguments);
            next.is_before_any_turn = self.is_before_any_turn;
        }
        if !next.outcome.ran() {
            next.arguments = next.arguments.or(self.arguments);
        }
        next.call_id = next.call_id.or(self.call_id);
        next.server = next.server.or(self.server);
        next.is_approval_unproven = next.approved.is_none() && self.is_approval_unproven;
        next.approved = next.approved.or(self.approved);
        next.approver = next.approver.or(self.approver);
        next.was_asked = self.was_asked || self.outcome == Outcome::Pending;
        next.was_allowed = self.was_allowed;
        *self = next;
    }
}

/// The outcome of a call that this decision stops. `None` if it lets the call through.
fn stopping_outcome(decision: &Decision) -> Option<Outcome> {
    match Report::from(decision.answer) {
        Report::Question => Some(Outcome::Pending),
        Report::Refusal => Some(Outcome::Denied),
        _ => None,
    }
}

fn source(decision: &Decision) -> Source {
    match decision.carrier {
        Carrier::SpanEvent | Carrier::LogRecord => Source::Event,
        Carrier::Message(_) => Source::Message,
    }
}
