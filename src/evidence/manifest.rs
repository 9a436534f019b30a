//! The manifest: a header line, then a line for each call.
//!
//! Fields are declared in JCS key order, so that serde_json writes canonical lines.

use compact_str::CompactString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{
    Code, Commitment, ConversationId, Field, Hash, ReceiptId, RunId, SpanId, Time, ToolList, manifest_v1,
};

/// The `format` of the manifests that this version writes.
pub const MANIFEST_FORMAT: &str = "spanseal-manifest/2";

/// A version of the manifest's format, and of the ruleset that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Version {
    One,
    Two,
}

/// A name or id: in clear, hidden, or not known.
pub type Name = Option<Field<CompactString>>;

/// The first line of a manifest. In one of version 1, what only version 2 has is empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    /// How to check this file.
    #[serde(rename = "_verify")]
    pub verify: Instructions,
    /// The tools that the run was allowed to use.
    pub allowed_tools: Option<Field<ToolList>>,
    /// Who made that list.
    pub allowed_tools_source: Option<ListSource>,
    /// The tools that need a person's approval.
    pub approval_required: Option<Field<ToolList>>,
    /// What the emitter, as it was set up, cannot show.
    pub blind_spots: Vec<BlindSpot>,
    /// The number of call lines.
    pub call_count: u64,
    /// Whose run it is.
    pub client: Option<CompactString>,
    /// The same client's runs that took up this one's work. Accept this run only together with them.
    pub continued_in: Vec<RunId>,
    /// Equal for the runs of one client's conversation.
    pub conversation: Option<ConversationId>,
    /// What the list of calls could be checked against.
    pub coverage: Vec<Coverage>,
    /// The number of calls that the application declared.
    pub declared_calls: Option<i64>,
    /// [`MANIFEST_FORMAT`], or that of version 1.
    pub format: CompactString,
    /// What the capture leaves in doubt.
    pub gaps: Vec<Code>,
    /// The policy that the run was judged by.
    pub policy: Option<PolicyVersion>,
    /// Counts from 1.
    pub revision: u32,
    /// Which kind of root span arrived.
    pub root: Root,
    /// The trace id.
    pub run_id: RunId,
    /// The service of the root span, else of the first call.
    pub service: Name,
    /// The receipt of the revision before.
    pub supersedes: Option<ReceiptId>,
    /// The id of the person on whose behalf the run was made.
    pub user: Option<Commitment>,
}

/// Which policy a run was judged by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PolicyVersion {
    /// The policy's name.
    pub name: CompactString,
    /// Since when this version of it has applied.
    pub since: Time,
}

/// One tool call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The agent that made the call.
    pub agent: Name,
    /// A person's decision, where the spans show that a person made it.
    pub approved: Option<bool>,
    /// The id of the person who decided.
    pub approver: Option<Commitment>,
    /// What the tool was given.
    pub arguments: Option<Commitment>,
    /// The id that the model gave the call. It need not be unique.
    pub call_id: Name,
    /// The tool's definition, where a gateway saw it.
    pub definition: Option<Commitment>,
    /// The last end of the call's spans.
    pub ended_at: Time,
    /// The text of the failure.
    pub error: Option<Commitment>,
    /// How the call ended.
    pub outcome: Outcome,
    /// Whether the call ran although it had been refused, by whomever.
    pub refusal_ignored: bool,
    /// What the tool returned.
    pub result: Option<Commitment>,
    /// Counts from 1, by start time.
    pub seq: u64,
    /// The server that has the tool.
    pub server: Name,
    /// What the outcome rests on.
    pub source: Source,
    /// The spans that make up the call.
    pub span_ids: Vec<SpanId>,
    /// The first start of the call's spans.
    pub started_at: Time,
    /// The tool's name.
    pub tool: Name,
}

/// The `_verify` block, which tells a reader how to check the file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Instructions {
    /// The signature algorithm.
    pub algorithm: String,
    /// The command that verifies the file.
    pub cli: String,
    /// Where the issuer publishes its key.
    pub public_key: String,
    /// Where the format is described.
    pub spec: String,
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It ran, and no failure was reported.
    Ok,
    /// It ran and failed.
    Error,
    /// A person, a rule, a gateway or the tool layer refused it, and it did not run.
    Denied,
    /// It was paused for approval and has not run.
    Pending,
    /// The spans cannot tell.
    #[default]
    Unknown,
}

/// What an outcome rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// A tool span.
    #[default]
    Span,
    /// A decision event.
    Event,
    /// A request or an approval answer in the model's messages.
    Message,
    /// Only the call's own result or error says that it did not run.
    Result,
    /// The report of the model's provider, which ran the tool.
    Provider,
    /// A gateway that the call passed through.
    Gateway,
}

/// What a list of calls could be checked against. The order is that of the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Coverage {
    /// The application's own count of its calls.
    Count,
    /// A gateway through which every call had to pass.
    Gateway,
    /// Everything that the model asked for.
    Requests,
}

/// Something that a run's spans cannot show. The order is that of the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlindSpot {
    /// The arguments and the result of at least one call.
    Content,
    /// That a tool failed.
    Failures,
    /// Tools that the model's provider ran.
    HostedTools,
    /// That a call stopped to wait for a person or for input.
    Pauses,
    /// Whether a failed call ran, or was refused before it ran.
    Refusals,
}

/// Which kind of root span arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Root {
    /// A span without a parent.
    Local,
    /// A span whose remote parent did not arrive.
    Remote,
    /// Neither.
    Missing,
}

/// Who made the list of allowed tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListSource {
    /// The sealer's configuration.
    Policy,
    /// The application itself.
    Declared,
}

/// What a receipt signs of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Params {
    /// The number of call lines.
    pub call_count: u64,
    /// The hash of the manifest's exact bytes.
    pub manifest_sha256: Hash,
    /// The RFC 6962 root over the call lines.
    pub merkle_root: Hash,
    /// Counts from 1.
    pub revision: u32,
    /// The trace id.
    pub run_id: RunId,
}

impl Header {
    /// The keys whose values can be hidden.
    pub const FIELDS: [&str; 4] = ["service", "user", "allowed_tools", "approval_required"];

    /// The commitment under the key `field`, if there is one.
    pub fn commitment(&self, field: &str) -> Option<Commitment> {
        match field {
            "service" => self.service.as_ref()?.hidden(),
            "user" => self.user,
            "allowed_tools" => self.allowed_tools.as_ref()?.hidden(),
            "approval_required" => self.approval_required.as_ref()?.hidden(),
            _ => None,
        }
    }

    pub(crate) fn version(&self) -> Version {
        if self.format == MANIFEST_FORMAT { Version::Two } else { Version::One }
    }
}

impl Call {
    /// The keys whose values can be commitments.
    pub const FIELDS: [&str; 9] =
        ["arguments", "result", "error", "approver", "definition", "tool", "server", "agent", "call_id"];

    /// The commitment under the key `field`, if there is one.
    pub fn commitment(&self, field: &str) -> Option<Commitment> {
        match field {
            "arguments" => self.arguments,
            "result" => self.result,
            "error" => self.error,
            "approver" => self.approver,
            "definition" => self.definition,
            "tool" => self.tool.as_ref()?.hidden(),
            "server" => self.server.as_ref()?.hidden(),
            "agent" => self.agent.as_ref()?.hidden(),
            "call_id" => self.call_id.as_ref()?.hidden(),
            _ => None,
        }
    }
}

impl Outcome {
    /// Whether the outcome says that the tool was executed.
    pub fn ran(self) -> bool {
        matches!(self, Self::Ok | Self::Error)
    }
}

impl Coverage {
    /// What the calls were checked against, in plain words.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Count => "the application's own count of its calls",
            Self::Gateway => "a gateway that every call had to pass",
            Self::Requests => "everything that the model asked for",
        }
    }
}

impl BlindSpot {
    /// What the record cannot show, in plain words.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Content => "what some tools were given and returned",
            Self::Failures => "that a tool failed, so a call listed as ok may have",
            Self::HostedTools => "tools that the model's provider ran itself",
            Self::Pauses => "that a call stopped to wait for a person or for input",
            Self::Refusals => "whether a call listed as an error ran, or was refused before it ran",
        }
    }
}

impl Params {
    pub(crate) fn of(header: &Header, manifest_sha256: Hash, merkle_root: Hash) -> Self {
        Self {
            call_count: header.call_count,
            manifest_sha256,
            merkle_root,
            revision: header.revision,
            run_id: header.run_id,
        }
    }

    /// The receipt's `params_sha256`.
    pub fn hash(&self) -> Hash {
        let mut text = Vec::with_capacity(256);
        write_canonical(self, &mut text);
        Hash::of(text)
    }
}

/// The lines of a manifest, without their newlines.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let mut start = 0;
    memchr::memchr_iter(b'\n', text.as_bytes()).map(move |end| {
        let line = &text[start..end];
        start = end + 1;
        line
    })
}

/// Appends a value whose fields are declared in JCS key order.
pub(crate) fn write_canonical(value: &impl Serialize, out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("evidence types have string keys, and a Vec takes any write");
}

/// Reads a line that is exactly what we would write for its value.
pub(crate) fn read_canonical<T: Serialize + DeserializeOwned>(line: &str) -> Option<T> {
    let value = serde_json::from_str(line).ok()?;
    let mut again = Vec::with_capacity(line.len());
    write_canonical(&value, &mut again);
    (again == line.as_bytes()).then_some(value)
}

/// Reads a header of either version.
pub(crate) fn read_header(line: &str) -> Option<Header> {
    let current = read_canonical::<Header>(line).filter(|header| header.format == MANIFEST_FORMAT);
    current.or_else(|| manifest_v1::read_header(line))
}

/// Reads a call's line in a manifest of this version.
pub(crate) fn read_call(line: &str, version: Version) -> Option<Call> {
    match version {
        Version::One => manifest_v1::read_call(line),
        Version::Two => read_canonical(line),
    }
}
