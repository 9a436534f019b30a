//! The ruleset `spanseal:baseline`, version 1. The sealer and the verifier both judge by it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Call, Header, ListSource, Outcome, Root, Source};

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
    CallerMissing = "capture.caller_missing", Uncertain, "Of a call to an MCP server, only the server's side was recorded.";
    CountMismatch = "capture.count_mismatch", Uncertain, "The application counted a different number of calls than were recorded.";
    DataDropped = "capture.data_dropped", Uncertain, "Part of the run's record was dropped or refused on the way.";
    OutcomeUnknown = "capture.outcome_unknown", Uncertain, "For at least one call, the record cannot show for sure whether it ran.";
    ParentMissing = "capture.parent_missing", Uncertain, "A step between the start of the run and one of its calls was not recorded.";
    RequestUnmatched = "capture.request_unmatched", Uncertain, "The model asked for a call of which there is no record. It may still wait for approval.";
    RootMissing = "capture.root_missing", Uncertain, "The record of the run as a whole never arrived, so calls may be missing.";
    Sampled = "capture.sampled", Uncertain, "Tracing was sampled, so calls may be missing.";
    SpanConflict = "capture.span_conflict", Uncertain, "One step was reported twice with different contents. The first report is kept.";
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
    /// No rule was broken, and nothing is in doubt.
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
    /// The application's own count agrees.
    High,
}

/// Where a call's tool stands in the header's two lists. `None` where hidden values prevent saying.
#[derive(Clone, Copy)]
pub(crate) struct Standing {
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
        match (header.gaps.is_empty(), header.declared_calls) {
            (false, _) => Self::Low,
            (true, None) => Self::Moderate,
            (true, Some(_)) => Self::High,
        }
    }
}

/// The gaps that anyone can see in a manifest.
pub(crate) fn evident_gaps(header: &Header, calls: &[Call]) -> impl Iterator<Item = Code> + use<> {
    let miscounted = |declared| u64::try_from(declared) != Ok(header.call_count);
    [
        (Code::RootMissing, header.root == Root::Missing),
        (Code::OutcomeUnknown, calls.iter().any(is_doubtful)),
        (Code::CountMismatch, header.declared_calls.is_some_and(miscounted)),
    ]
    .into_iter()
    .filter_map(|(code, raised)| raised.then_some(code))
}

pub(crate) fn judge<'a>(header: &Header, calls: impl Iterator<Item = (&'a Call, Standing)>) -> Findings {
    let mut findings = Findings::default();
    findings.raised.extend(&header.gaps);
    let mut note = |code, raised| match raised {
        Some(true) => drop(findings.raised.insert(code)),
        Some(false) => {}
        None => drop(findings.undecided.insert(code)),
    };
    note(Code::NoAgreedList, Some(header.allowed_tools_source != Some(ListSource::Policy)));
    for (call, standing) in calls {
        let ran = call.outcome.ran();
        if header.allowed_tools.is_some() {
            let code = if ran { Code::UnlistedTool } else { Code::UnlistedAttempt };
            note(code, standing.allowed.map(|allowed| !allowed));
        }
        if ran && call.approved.is_none() && header.approval_required.is_some() {
            note(Code::ApprovalUnknown, standing.needs_approval);
        }
        note(Code::RanAfterDenial, Some(ran_after_denial(call)));
    }
    findings.undecided.retain(|code| !findings.raised.contains(code));
    findings
}

/// The codes that one line raises whatever the rest of its manifest says.
pub(crate) fn codes_of_line(call: &Call) -> impl Iterator<Item = Code> {
    let doubt = is_doubtful(call).then_some(Code::OutcomeUnknown);
    doubt.into_iter().chain(ran_after_denial(call).then_some(Code::RanAfterDenial))
}

fn is_doubtful(call: &Call) -> bool {
    call.outcome == Outcome::Unknown || call.source == Source::Result
}

fn ran_after_denial(call: &Call) -> bool {
    call.outcome.ran() && call.approved == Some(false)
}
