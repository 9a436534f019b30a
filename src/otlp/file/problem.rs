//! What reading a file can find besides requests.

use std::collections::BTreeSet;
use std::io;

use crate::evidence::RunId;
use crate::otlp::json::InvalidJson;
use crate::otlp::shape::WrongShape;
use crate::otlp::signs::Signs;

/// A part of a file that could not be read, and the runs that may lack spans because of it.
#[derive(Debug)]
pub(crate) struct Unread {
    pub(crate) problem: Problem,
    pub(crate) loss: Loss,
}

/// The runs whose spans may be in unread input. The default is none.
#[derive(Debug, Default)]
pub(crate) struct Loss {
    /// Everything in the input that is spelled like a trace id.
    pub(crate) named: BTreeSet<RunId>,
    /// Set if bytes are missing or no id can be made out, so that the spans may be of any run.
    pub(crate) any_run: bool,
}

/// Why a part of a file could not be read. No message quotes it.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("it is {0}; take the OTLP files out of it first")]
    Container(&'static str),
    #[error("it is compressed with {0}; unpack it first")]
    UnknownCompression(&'static str),
    #[error("its {0} compression is cut off or damaged")]
    DamagedCompression(&'static str),
    #[error("it is compressed too many times over; unpack it first")]
    TooManyLayers,
    #[error("it is neither OTLP nor a known compression; if it holds no spans, move it away")]
    UnknownBinary,
    #[error("it has spans in a format other than OTLP; export them as OTLP")]
    OtherFormat,
    #[error("it stands among OTLP/JSON requests, but is not JSON")]
    StrayText,
    #[error("it is damaged: binary data stands among the text")]
    BinaryInText,
    #[error("it is larger than 1 GiB; write one request on each line")]
    TooLarge,
    #[error("it is cut off")]
    CutOff,
    #[error(transparent)]
    Json(#[from] InvalidJson),
    #[error(transparent)]
    Protobuf(#[from] WrongShape),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Unread {
    /// For input that is missing, or in which no id can be made out.
    pub(crate) fn of_any_run(problem: impl Into<Problem>) -> Self {
        Self { problem: problem.into(), loss: Loss { any_run: true, ..Loss::default() } }
    }

    /// For text that is all there, so that its ids tell which runs it is about.
    pub(super) fn of_named_runs(problem: impl Into<Problem>, signs: Signs) -> Self {
        Self { problem: problem.into(), loss: Loss { any_run: signs.ids.is_empty(), named: signs.ids } }
    }

    /// For text of which a part is missing or damaged.
    pub(super) fn of_broken_text(problem: impl Into<Problem>, signs: Signs) -> Self {
        Self { problem: problem.into(), loss: Loss { any_run: true, named: signs.ids } }
    }
}

impl Loss {
    pub(crate) fn add(&mut self, other: Self) {
        self.any_run |= other.any_run;
        self.named.extend(other.named);
    }
}
