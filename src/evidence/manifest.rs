//! The manifest: a header line, then a line for each call.
//!
//! Fields are declared in JCS key order, so that serde_json writes canonical lines.

use compact_str::CompactString;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Code, Commitment, Field, Hash, ReceiptId, RunId, SpanId, Time};
use crate::json::jcs;

/// The `format` of a manifest's header.
pub const MANIFEST_FORMAT: &str = "spanseal-manifest/1";

/// A name or id: in clear, hidden, or not known.
pub type Name = Option<Field<CompactString>>;

/// The first line of a manifest.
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
    /// The number of call lines.
    pub call_count: u64,
    /// The number of calls that the application declared.
    pub declared_calls: Option<i64>,
    /// Always [`MANIFEST_FORMAT`].
    pub format: CompactString,
    /// What the capture leaves in doubt.
    pub gaps: Vec<Code>,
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
}

/// One tool call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    /// The agent that made the call.
    pub agent: Name,
    /// A person's decision, where one was recorded.
    pub approved: Option<bool>,
    /// What the tool was given.
    pub arguments: Option<Commitment>,
    /// The id that the model gave the call. It need not be unique.
    pub call_id: Name,
    /// The last end of the call's spans.
    pub ended_at: Time,
    /// The text of the failure.
    pub error: Option<Commitment>,
    /// How the call ended.
    pub outcome: Outcome,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It ran, and no failure was reported.
    Ok,
    /// It failed.
    Error,
    /// It was refused and did not run.
    Denied,
    /// It was paused for approval and has not run.
    Pending,
    /// The spans cannot tell.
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
    /// An approval answer in the agent's input.
    Message,
    /// Only the call's own result says that it did not run.
    Result,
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

/// Tool names, sorted and without repeats. An entry that ends in `*` matches by prefix.
///
/// ```
/// use spanseal::evidence::ToolList;
///
/// let list = ToolList::from_iter(["lookup_*", "charge_card"]);
/// assert!(list.contains("lookup_customer"));
/// assert!(!list.contains("charge"));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<CompactString>")]
pub struct ToolList(Vec<CompactString>);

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
    pub const FIELDS: [&str; 3] = ["service", "allowed_tools", "approval_required"];

    /// The commitment under the key `field`, if there is one.
    pub fn commitment(&self, field: &str) -> Option<Commitment> {
        match field {
            "service" => self.service.as_ref()?.hidden(),
            "allowed_tools" => self.allowed_tools.as_ref()?.hidden(),
            "approval_required" => self.approval_required.as_ref()?.hidden(),
            _ => None,
        }
    }
}

impl Call {
    /// The keys whose values can be commitments.
    pub const FIELDS: [&str; 7] = ["arguments", "result", "error", "tool", "server", "agent", "call_id"];

    /// The commitment under the key `field`, if there is one.
    pub fn commitment(&self, field: &str) -> Option<Commitment> {
        match field {
            "arguments" => self.arguments,
            "result" => self.result,
            "error" => self.error,
            "tool" => self.tool.as_ref()?.hidden(),
            "server" => self.server.as_ref()?.hidden(),
            "agent" => self.agent.as_ref()?.hidden(),
            "call_id" => self.call_id.as_ref()?.hidden(),
            _ => None,
        }
    }
}

impl Outcome {
    /// Whether the tool was executed.
    pub fn ran(self) -> bool {
        matches!(self, Self::Ok | Self::Error)
    }
}

impl ToolList {
    /// Whether an entry matches `tool`.
    pub fn contains(&self, tool: &str) -> bool {
        // A sender can declare a list of any length, which must not be read through for each call.
        if self.0.len() > 16 * tool.len() {
            let has = |wanted: &str| {
                self.0.binary_search_by(|entry| jcs::key_order(entry.as_bytes(), wanted.as_bytes())).is_ok()
            };
            let mut prefixes = (0..=tool.len()).filter_map(|length| tool.get(..length));
            return has(tool) || prefixes.any(|prefix| has(&format!("{prefix}*")));
        }
        self.entries().any(|entry| match entry.strip_suffix('*') {
            Some(prefix) => tool.starts_with(prefix),
            None => tool == entry,
        })
    }

    /// The entries, in JCS key order.
    pub fn entries(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(CompactString::as_str)
    }
}

impl From<Vec<CompactString>> for ToolList {
    fn from(mut entries: Vec<CompactString>) -> Self {
        entries.sort_by(|a, b| jcs::key_order(a.as_bytes(), b.as_bytes()));
        entries.dedup();
        Self(entries)
    }
}

impl<T: Into<CompactString>> FromIterator<T> for ToolList {
    fn from_iter<I: IntoIterator<Item = T>>(entries: I) -> Self {
        entries.into_iter().map(Into::into).collect::<Vec<_>>().into()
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
