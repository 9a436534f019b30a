//! Why evidence is refused, by whose problem it is.

use super::ClientsRun;
use super::{Code, RunId, TimestampError};

/// Why evidence is refused. Messages can quote the file, so escape them before display.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file is not evidence that this version understands.
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    /// The file is not what was sealed, or was never sound.
    #[error(transparent)]
    Altered(#[from] Altered),
    /// The file is intact, but not what the client asked for.
    #[error(transparent)]
    Unmet(#[from] Unmet),
}

/// Why a file cannot be understood.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unreadable {
    #[error("the file is not UTF-8 text; use the original, or save it as UTF-8")]
    NotUtf8,
    #[error("{0}; ask the issuer for the file again")]
    Json(String),
    #[error("this is not a bundle or a receipt ({0}); `spanseal export` makes a bundle")]
    Shape(String),
    #[error("its {what} is {found}, which this version does not know; a newer spanseal may")]
    Unknown { what: &'static str, found: String },
    #[error("this is a manifest, which is checked together with its receipt; add --receipt")]
    ManifestAlone,
}

/// Which check of integrity failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Altered {
    #[error("the receipt's signature does not match its contents")]
    Signature,
    #[error("the receipt is malformed: {0}")]
    Receipt(&'static str),
    #[error(
        "the receipt is not one of an observed run, under the ruleset spanseal:baseline in the version of its manifest"
    )]
    Ruleset,
    #[error("the run's parameters are not those that the receipt signs")]
    Params,
    #[error("the manifest is not the one that was sealed")]
    Manifest,
    #[error(
        "the manifest's line ends were changed to CRLF, as Windows editors and git do; use an unconverted copy"
    )]
    LineEnds,
    #[error("the manifest was saved with a byte order mark, which the sealed one lacks; use the original")]
    ByteOrderMark,
    #[error("line {0} of the manifest is not a canonical line in its right place")]
    Line(u64),
    #[error("the manifest's header is unsound: {0}")]
    Header(&'static str),
    #[error("the manifest shows the gap {}, but its header leaves it out", .0.name())]
    GapLeftOut(Code),
    #[error("the receipt's verdict does not follow from the manifest")]
    Verdict,
    #[error("the bundle must have either a manifest or single calls in rising order")]
    Calls,
    #[error("call {0} is not proven to be part of the sealed run")]
    Path(u64),
    #[error("the disclosed {field:?} of call {seq} is not what was sealed")]
    Disclosure { seq: u64, field: String },
    #[error("the bundle's instructions for verifying differ from the sealed ones")]
    Instructions,
    #[error("the ledger proof does not hold: {0}")]
    Ledger(&'static str),
    #[error("a timestamp is not base64")]
    Timestamp,
}

/// Which of the client's requirements is not met.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unmet {
    #[error(
        "it is signed by the key {0}, which is not among those you supplied; if the issuer has rotated its key, get the new one from them directly"
    )]
    OtherKey(String),
    #[error("the receipt expired at {0}")]
    Expired(String),
    #[error("your requirement can be checked only against the whole manifest; ask for the run's bundle")]
    WholeManifest,
    #[error("the tool of call {0} is hidden; ask the issuer to disclose it")]
    HiddenTool(u64),
    #[error("call {seq} used {tool}, which is not on your list")]
    Unlisted { seq: u64, tool: String },
    #[error("you require the verdict safe, but it is {0}")]
    Verdict(&'static str),
    #[error(
        "the run goes on in run {}, and is accepted only together with it; verify that run's bundle beside this one",
        missing.first().map(RunId::to_string).unwrap_or_default()
    )]
    Continued {
        /// The run that meets every other requirement.
        run: ClientsRun,
        /// The runs that continue it and are not known to be accepted.
        missing: Vec<RunId>,
    },
    #[error("your policy is not met: {0}")]
    Policy(&'static str),
    #[error("you require a timestamp, but {0}")]
    Timestamp(TimestampError),
}

impl Error {
    /// The exit status of `spanseal verify`.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Unreadable(_) => 2,
            Self::Altered(_) | Self::Unmet(_) => 1,
        }
    }
}

impl From<serde_json::Error> for Unreadable {
    fn from(error: serde_json::Error) -> Self {
        // The position would be one in the canonical text, which the reader never sees.
        let message = error.to_string();
        let (cause, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
        Self::Shape(cause.chars().take(200).collect())
    }
}
