//! The stages that a call goes through, and which later reports under its id still belong to it.
//!
//! Some models number their calls from the start in every turn, so the same id can also be a new call.

use super::Line;
use crate::capture::facts::Answer;
use crate::evidence::Outcome;

/// How far a call has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// It is paused, or may be.
    Waiting,
    /// It was let through, and the span of its execution has yet to come.
    Cleared,
    /// A decision refused it.
    RefusalDecided,
    /// A tool span shows that it was refused, but not who decided.
    RefusalShown,
    /// A decision refused it, and a tool span shows the refusal.
    Refused,
    /// It ran, or ended in a way that is not known.
    Finished,
}

/// The next thing that is reported under a call's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Report {
    /// A decision asks for approval.
    Question,
    /// A decision lets it through, perhaps by a rule.
    Permission,
    /// A person approves.
    Approval,
    /// A person or a rule refuses.
    Refusal,
    /// A tool span that ends in a pause.
    PausedSpan,
    /// A tool span that ends in a refusal.
    RefusedSpan,
    /// Any other tool span.
    Execution,
}

/// What a report is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Subject {
    Same,
    /// A new call that has the same id.
    New,
    /// The same call, which went ahead although it was refused.
    Defied,
}

impl Stage {
    pub(super) fn subject_of(self, report: Report) -> Subject {
        use Subject::{Defied, New, Same};
        #[rustfmt::skip]
        let row = match self {
            //                       Question  Permission  Approval  Refusal  PausedSpan  RefusedSpan  Execution
            Self::Waiting        => [Same,     Same,       Same,     Same,    Same,       Same,        Same],
            Self::Cleared        => [Same,     Same,       Same,     Same,    Same,       Same,        Same],
            Self::RefusalDecided => [New,      New,        Same,     New,     New,        Same,        Defied],
            Self::RefusalShown   => [New,      New,        Same,     Same,    New,        New,         New],
            Self::Refused        => [New,      New,        Same,     New,     New,        New,         Defied],
            Self::Finished       => [New,      New,        New,      New,     New,        New,         New],
        };
        row[report as usize]
    }

    /// The stage of a call whose last decision, if any, had this answer.
    pub(super) fn of(line: &Line, last_answer: Option<Answer>) -> Self {
        let is_decided =
            line.approved == Some(false) || last_answer.map(Report::from) == Some(Report::Refusal);
        match line.outcome {
            _ if line.is_open() => Self::Waiting,
            Outcome::Denied if !line.has_tool_span => Self::RefusalDecided,
            Outcome::Denied if is_decided => Self::Refused,
            Outcome::Denied => Self::RefusalShown,
            _ if line.awaits_span => Self::Cleared,
            _ => Self::Finished,
        }
    }
}

impl Report {
    pub(super) fn of_span(line: &Line) -> Self {
        match line.outcome {
            _ if line.is_open() => Self::PausedSpan,
            Outcome::Denied => Self::RefusedSpan,
            _ => Self::Execution,
        }
    }
}

impl From<Answer> for Report {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Asked => Self::Question,
            Answer::Allowed => Self::Permission,
            Answer::Approved | Answer::Confirmed => Self::Approval,
            Answer::Blocked | Answer::Denied => Self::Refusal,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Report::{Approval, Execution, PausedSpan, Permission, Question, Refusal, RefusedSpan};
    use super::Stage::{Cleared, Finished, RefusalDecided, RefusalShown, Refused, Waiting};
    use super::*;

    const REPORTS: [Report; 7] =
        [Question, Permission, Approval, Refusal, PausedSpan, RefusedSpan, Execution];

    fn reports_about(stage: Stage, subject: Subject) -> Vec<Report> {
        REPORTS.into_iter().filter(|&report| stage.subject_of(report) == subject).collect()
    }

    #[test]
    fn an_open_call_takes_every_report_and_a_finished_one_none() {
        assert_eq!(reports_about(Waiting, Subject::Same), REPORTS);
        assert_eq!(reports_about(Cleared, Subject::Same), REPORTS);
        assert_eq!(reports_about(Finished, Subject::New), REPORTS);
    }

    #[test]
    fn only_an_execution_defies_a_refusal_and_only_one_that_was_decided() {
        assert_eq!(reports_about(RefusalDecided, Subject::Defied), [Execution]);
        assert_eq!(reports_about(Refused, Subject::Defied), [Execution]);
        assert_eq!(reports_about(RefusalShown, Subject::Defied), []);
    }

    #[test]
    fn a_refusal_takes_its_missing_half_and_a_persons_change_of_mind() {
        assert_eq!(reports_about(RefusalDecided, Subject::Same), [Approval, RefusedSpan]);
        assert_eq!(reports_about(RefusalShown, Subject::Same), [Approval, Refusal]);
        assert_eq!(reports_about(Refused, Subject::Same), [Approval]);
    }

    #[test]
    fn a_lines_stage_follows_from_its_outcome_and_its_last_decision() {
        let line = |outcome, has_tool_span| Line { outcome, has_tool_span, ..Line::default() };
        let cases = [
            (line(Outcome::Pending, true), None, Waiting),
            (Line { may_be_paused: true, ..line(Outcome::Unknown, true) }, None, Waiting),
            (Line { awaits_span: true, ..line(Outcome::Unknown, false) }, Some(Answer::Approved), Cleared),
            (line(Outcome::Denied, false), Some(Answer::Blocked), RefusalDecided),
            (line(Outcome::Denied, true), None, RefusalShown),
            (line(Outcome::Denied, true), Some(Answer::Denied), Refused),
            (line(Outcome::Unknown, true), None, Finished),
            (line(Outcome::Error, true), Some(Answer::Allowed), Finished),
        ];
        for (line, last_answer, stage) in cases {
            assert_eq!(Stage::of(&line, last_answer), stage);
        }
    }
}
