//! The ruleset `spanseal:baseline`, in both its versions. The sealer and the verifier both judge by it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::manifest::Version;
use super::{BlindSpot, Call, Coverage, Header, ListSource, Outcome, Root, Source};

macro_rules! codes {
    ($($variant:ident = $name:literal, $verdict:ident, $meaning:literal;)*) => {
        /// A reason for a verdict. The order is that of the names.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $meaning] #[serde(rename = $name)] $variant,)*
        }

        impl Code {
            /// The code as a receipt lists it.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What the code means, in plain words.
            pub fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }

            /// The best verdict that a run with this code can have.
            pub fn verdict(self) -> Verdict {
                match self { $(Self::$variant => Verdict::$verdict,)* }
            }

            /// The code with this name.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

codes! {
    ApprovalUnproven = "capture.approval_unproven", Uncertain, "A tool that needs approval was confirmed by a step that may not have asked a person.";
    CallRepeated = "capture.call_repeated", Uncertain, "The same call was reported twice, as when a workflow is replayed. It may have run only once.";
    CallerMissing = "capture.caller_missing", Uncertain, "Of a call to an MCP server, only the server's side was recorded.";
    CountMismatch = "capture.count_mismatch", Uncertain, "The application counted a different number of calls than were recorded.";
    DataDropped = "capture.data_dropped", Uncertain, "Part of the run's record was dropped or refused on the way.";
    NoCoverage = "capture.no_coverage", Uncertain, "No call was recorded, but nothing in the record could have shown one.";
    OutcomeUnknown = "capture.outcome_unknown", Uncertain, "For at least one call, the record cannot show for sure whether it ran.";
    OutputUnreadable = "capture.output_unreadable", Uncertain, "What the model answered is cut off or missing, so it may have asked for calls that are not listed.";
    ParentMissing = "capture.parent_missing", Uncertain, "A step between the start of the run and one of its calls was not recorded.";
    RequestUnmatched = "capture.request_unmatched", Uncertain, "The model asked for a call of which there is no record. It may still wait for approval.";
    RootMissing = "capture.root_missing", Uncertain, "The record of the run as a whole never arrived, so calls may be missing.";
    Sampled = "capture.sampled", Uncertain, "Tracing was sampled, so calls may be missing.";
    SpanConflict = "capture.span_conflict", Uncertain, "One step was reported twice with different contents.";
    TimeImplausible = "capture.time_implausible", Uncertain, "A call's recorded time cannot be true, so its place in the order is not known.";
    ToolSpanUnread = "capture.tool_span_unread", Uncertain, "A step looks like a tool call, but is recorded in a way that the sealer cannot read.";
    ToolUnnamed = "capture.tool_unnamed", Uncertain, "For at least one call, the record does not say which tool it was.";
    ApprovalUnknown = "policy.approval_unknown", Uncertain, "A tool that needs approval ran, and no approval was recorded.";
    NoAgreedList = "policy.no_agreed_list", Uncertain, "The sealer had no agreed list of tools to check the run against.";
    RanAfterDenial = "policy.ran_after_denial", Unsafe, "A call ran although it had been denied.";
    UnlistedAttempt = "policy.unlisted_attempt", Uncertain, "A tool outside the list was asked for, but is not known to have run.";
    UnlistedTool = "policy.unlisted_tool", Unsafe, "A tool outside the list ran.";
    SelfReported = "record.self_reported", Uncertain, "The issuer did not observe this run. It sealed what someone else sent it.";
}

/// Whether the run kept to the agreed rules, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// No rule was broken, and the record has no gap.
    Safe,
    /// Something is in doubt.
    Uncertain,
    /// A rule was broken.
    Unsafe,
}

/// How sure it is that every call was captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Confidence {
    /// There is a gap.
    Low,
    /// There is no gap, but an SDK can drop spans unnoticed.
    Moderate,
    /// The calls were checked against the application's own count, or against a gateway.
    High,
}

/// Whether a call's tool is on each of the header's two lists. `None` where a hidden name or list leaves that open.
#[derive(Clone, Copy)]
pub(crate) struct Listed {
    pub(crate) allowed: Option<bool>,
    pub(crate) needs_approval: Option<bool>,
}

/// The codes that a manifest raises.
#[derive(Default)]
pub(crate) struct Findings {
    pub(crate) raised: BTreeSet<Code>,
    /// Codes that hidden values may or may not raise.
    pub(crate) undecided: BTreeSet<Code>,
}

impl Code {
    /// Whether this is a `capture.*` code.
    pub fn is_gap(self) -> bool {
        self < Self::ApprovalUnknown
    }

    /// The first version of the ruleset that has this code.
    pub(crate) fn since(self) -> Version {
        match self {
            Self::ApprovalUnproven
            | Self::CallRepeated
            | Self::NoCoverage
            | Self::OutputUnreadable
            | Self::TimeImplausible
            | Self::ToolSpanUnread
            | Self::ToolUnnamed => Version::Two,
            _ => Version::One,
        }
    }
}

impl Verdict {
    /// The worst verdict among `codes`.
    pub fn of(codes: impl IntoIterator<Item = Code>) -> Self {
        codes.into_iter().map(Code::verdict).max().unwrap_or(Self::Safe)
    }

    /// The receipt's `riskScore`.
    pub fn risk_score(self) -> u8 {
        match self {
            Self::Safe => 0,
            Self::Uncertain => 50,
            Self::Unsafe => 100,
        }
    }

    /// The verdict as a receipt writes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Uncertain => "uncertain",
            Self::Unsafe => "unsafe",
        }
    }
}

impl Confidence {
    pub(crate) fn of(header: &Header) -> Self {
        // The model's requests are not enough, since an SDK can lose a turn together with its calls.
        let is_counted =
            header.coverage.iter().any(|coverage| matches!(coverage, Coverage::Count | Coverage::Gateway));
        match (header.gaps.is_empty(), is_counted) {
            (false, _) => Self::Low,
            (true, false) => Self::Moderate,
            (true, true) => Self::High,
        }
    }
}

/// The gaps that anyone can see in a manifest.
pub(crate) fn evident_gaps(header: &Header, calls: &[Call]) -> impl Iterator<Item = Code> + use<> {
    let version = header.version();
    let miscounted = |declared| u64::try_from(declared) != Ok(header.call_count);
    let is_left_waiting =
        header.continued_in.is_empty() && calls.iter().any(|call| call.outcome == Outcome::Pending);
    [
        (Code::RootMissing, header.root == Root::Missing),
        (Code::OutcomeUnknown, calls.iter().any(is_doubtful)),
        (Code::CountMismatch, header.declared_calls.is_some_and(miscounted)),
        (Code::ToolUnnamed, calls.iter().any(|call| call.tool.is_none())),
        (Code::NoCoverage, calls.is_empty() && header.coverage.is_empty()),
        (Code::RequestUnmatched, is_left_waiting && version >= Version::Two),
    ]
    .into_iter()
    .filter_map(move |(code, raised)| (raised && code.since() <= version).then_some(code))
}

/// Every code of a manifest: its header's gaps, and what its calls do against its lists.
pub(crate) fn judge<'a>(header: &Header, calls: impl Iterator<Item = (&'a Call, Listed)>) -> Findings {
    let mut findings = Findings::default();
    findings.raised.extend(&header.gaps);
    let mut note = |code, raised| match raised {
        Some(true) => drop(findings.raised.insert(code)),
        Some(false) => {}
        None => drop(findings.undecided.insert(code)),
    };
    note(Code::NoAgreedList, Some(header.allowed_tools_source != Some(ListSource::Policy)));
    let errors_may_be_refusals = header.blind_spots.contains(&BlindSpot::Refusals);
    let judges_unnamed_tools = header.version() == Version::One;
    for (call, listed) in calls {
        if header.allowed_tools.is_some() && (call.tool.is_some() || judges_unnamed_tools) {
            let surely_ran =
                call.outcome == Outcome::Ok || call.outcome == Outcome::Error && !errors_may_be_refusals;
            let code = if surely_ran { Code::UnlistedTool } else { Code::UnlistedAttempt };
            note(code, listed.allowed.map(|allowed| !allowed));
        }
        if call.outcome.ran() && call.approved.is_none() && header.approval_required.is_some() {
            note(Code::ApprovalUnknown, listed.needs_approval);
        }
        note(Code::RanAfterDenial, Some(ran_after_denial(call)));
    }
    findings.undecided.retain(|code| !findings.raised.contains(code));
    findings
}

/// The codes that one line raises whatever the rest of its manifest says.
pub(crate) fn codes_of_line(call: &Call, version: Version) -> impl Iterator<Item = Code> {
    [
        (Code::OutcomeUnknown, is_doubtful(call)),
        (Code::ToolUnnamed, call.tool.is_none()),
        (Code::RanAfterDenial, ran_after_denial(call)),
    ]
    .into_iter()
    .filter_map(move |(code, raised)| (raised && code.since() <= version).then_some(code))
}

fn is_doubtful(call: &Call) -> bool {
    call.outcome == Outcome::Unknown || call.source == Source::Result
}

fn ran_after_denial(call: &Call) -> bool {
    call.refusal_ignored || call.outcome.ran() && call.approved == Some(false)
}
