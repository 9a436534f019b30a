//! The checks of a run's lines and disclosures against parameters that a receipt signs.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::manifest::{self, Version, lines, read_canonical};
use super::ruleset::{Listed, codes_of_line, evident_gaps, judge};
use super::{
    Altered, Call, Code, Commitment, Confidence, Coverage, Disclosure, Error, Field, Form, Hash, Header,
    MANIFEST_FORMAT, Name, Params, Payload, ProvenLine, ReceiptId, ToolList, Unreadable, Verdict,
    manifest_v1, merkle,
};

/// The part of a run that a verified file shows.
#[derive(Clone, Debug)]
pub struct Run {
    /// What the receipt signs.
    pub params: Params,
    /// Absent if the file has only single calls.
    pub header: Option<Header>,
    /// The calls in the file, by `seq`.
    pub calls: Vec<Call>,
    /// The disclosures in the file.
    pub disclosures: Vec<Disclosure>,
    /// Codes that could not be recomputed, because names are hidden.
    pub undecided: Vec<Code>,
    /// What the receipt says of the run. It is `uncertain` if the receipt is a notary's.
    pub verdict: Verdict,
    /// The id of the receipt, unless that is a notary's.
    pub receipt_id: Option<ReceiptId>,
    version: Version,
    /// Each opened commitment's place in `disclosures`.
    opened: HashMap<Commitment, usize>,
}

impl Run {
    /// The canonical text that a disclosure gives for `commitment`.
    pub fn opened(&self, commitment: Commitment) -> Option<&str> {
        Some(&self.disclosures.get(*self.opened.get(&commitment)?)?.canonical)
    }

    /// The text of a name that is in clear or disclosed.
    pub fn name<'a>(&self, name: &'a Name) -> Option<Cow<'a, str>> {
        let commitment = match name.as_ref()? {
            Field::Clear(text) => return Some(Cow::Borrowed(text)),
            Field::Hidden(commitment) => *commitment,
        };
        let text: String = serde_json::from_str(self.opened(commitment)?).ok()?;
        Some(Cow::Owned(match commitment.form {
            Form::Bytes => String::from_utf8_lossy(&BASE64_STANDARD.decode(text).ok()?).into_owned(),
            _ => text,
        }))
    }

    /// A list that is in clear or disclosed.
    pub fn list<'a>(&self, list: &'a Option<Field<ToolList>>) -> Option<Cow<'a, ToolList>> {
        match list.as_ref()? {
            Field::Clear(list) => Some(Cow::Borrowed(list)),
            Field::Hidden(commitment) => read_canonical(self.opened(*commitment)?).map(Cow::Owned),
        }
    }

    /// Whether the call's tool is on `list`. `None` where a hidden name or list leaves that open.
    pub fn is_listed(&self, call: &Call, list: Option<&ToolList>) -> Option<bool> {
        if call.tool.is_none() || list.is_some_and(|list| list.entries().next().is_none()) {
            return Some(false);
        }
        let list = list?;
        match self.name(&call.tool) {
            Some(tool) => Some(list.contains(&tool)),
            None => list.entries().any(|entry| entry == "*").then_some(true),
        }
    }

    /// Reads a whole manifest, whose hash the receipt signs as `signed`.
    pub(super) fn of_manifest(text: &str, signed: Hash) -> Result<Self, Error> {
        if Hash::of(text) != signed {
            return Err(how_altered(text, signed).into());
        }
        let mut lines = lines(text);
        let header = read_header(lines.next().unwrap_or_default())?;
        let mut leaves = Vec::new();
        let mut calls = Vec::new();
        for (seq, line) in (1..).zip(lines) {
            calls.push(
                read_call(line, header.version())
                    .filter(|call| call.seq == seq)
                    .ok_or(Altered::Line(seq + 1))?,
            );
            leaves.push(merkle::leaf(line));
        }
        if !text.ends_with('\n') || header.call_count != calls.len() as u64 {
            return Err(Altered::Header("it counts other lines than the manifest has").into());
        }
        if let Some(gap) = evident_gaps(&header, &calls).find(|gap| !header.gaps.contains(gap)) {
            return Err(Altered::GapLeftOut(gap).into());
        }
        let params = Params::of(&header, signed, merkle::root(&leaves));
        Ok(Self::new(params, header.version(), Some(header), calls))
    }

    /// Reads single lines, each proven against the signed `params`.
    pub(super) fn of_lines(lines: &[ProvenLine], params: Params, version: Version) -> Result<Self, Altered> {
        let proven = |ProvenLine { line, path }: &ProvenLine| {
            let call = read_call(line, version).ok_or(Altered::Calls)?;
            let path: Vec<Hash> = path
                .iter()
                .map(|hash| hash.parse())
                .collect::<Result<_, _>>()
                .map_err(|_| Altered::Path(call.seq))?;
            let head = (params.call_count, params.merkle_root);
            match call.seq > 0 && merkle::is_included(merkle::leaf(line), call.seq - 1, &path, head) {
                true => Ok(call),
                false => Err(Altered::Path(call.seq)),
            }
        };
        let calls: Vec<Call> = lines.iter().map(proven).collect::<Result<_, _>>()?;
        if calls.is_empty() || !calls.is_sorted_by(|a, b| a.seq < b.seq) {
            return Err(Altered::Calls);
        }
        Ok(Self::new(params, version, None, calls))
    }

    pub(super) fn open(&mut self, disclosures: Vec<Disclosure>) -> Result<(), Altered> {
        for (index, disclosure) in disclosures.iter().enumerate() {
            let Disclosure { seq, field, canonical, .. } = disclosure;
            let commitment = match self.calls.binary_search_by_key(seq, |call| call.seq) {
                Ok(found) => self.calls[found].commitment(field),
                Err(_) => {
                    self.header.as_ref().filter(|_| *seq == 0).and_then(|header| header.commitment(field))
                }
            };
            let is_list = *seq == 0 && matches!(field.as_str(), "allowed_tools" | "approval_required");
            let commitment = commitment
                .filter(|&commitment| disclosure.opens(commitment))
                .filter(|_| !is_list || read_canonical::<ToolList>(canonical).is_some())
                .ok_or_else(|| Altered::Disclosure { seq: *seq, field: field.clone() })?;
            self.opened.insert(commitment, index);
        }
        self.disclosures = disclosures;
        Ok(())
    }

    /// Checks that the ruleset gives what the receipt says, as far as the file shows.
    pub(super) fn check_verdict(&mut self, payload: &Payload) -> Result<(), Altered> {
        if payload.ruleset.baseline_version() != Some(self.version) {
            return Err(Altered::Ruleset);
        }
        (self.verdict, self.receipt_id) = (payload.verdict, Some(payload.id));
        let codes = &payload.reason_codes;
        let mut sound = is_sorted(codes)
            && codes.iter().all(|&code| code != Code::SelfReported && code.since() <= self.version)
            && payload.verdict == Verdict::of(codes.iter().copied())
            && self
                .calls
                .iter()
                .flat_map(|call| codes_of_line(call, self.version))
                .all(|code| codes.contains(&code))
            && payload.risk_score == payload.verdict.risk_score()
            && (payload.confidence == Confidence::Low) == codes.iter().any(|code| code.is_gap());
        if let Some(header) = &self.header {
            let (allowed, required) =
                (self.list(&header.allowed_tools), self.list(&header.approval_required));
            let listed = |call| Listed {
                allowed: self.is_listed(call, allowed.as_deref()),
                needs_approval: self.is_listed(call, required.as_deref()),
            };
            let findings = judge(header, self.calls.iter().map(|call| (call, listed(call))));
            sound &= codes.iter().filter(|code| !findings.undecided.contains(code)).eq(&findings.raised)
                && payload.confidence == Confidence::of(header);
            self.undecided = findings.undecided.into_iter().collect();
        }
        if sound { Ok(()) } else { Err(Altered::Verdict) }
    }

    fn new(params: Params, version: Version, header: Option<Header>, calls: Vec<Call>) -> Self {
        Self {
            params,
            version,
            header,
            calls,
            verdict: Verdict::Uncertain,
            receipt_id: None,
            disclosures: Vec::new(),
            undecided: Vec::new(),
            opened: HashMap::new(),
        }
    }
}

/// Why `text` does not have the `signed` hash. An editor may only have added a byte order mark or changed line ends.
fn how_altered(text: &str, signed: Hash) -> Altered {
    let without_bom = text.trim_start_matches('\u{feff}');
    if Hash::of(without_bom) == signed {
        Altered::ByteOrderMark
    } else if Hash::of(without_bom.replace("\r\n", "\n")) == signed {
        Altered::LineEnds
    } else {
        Altered::Manifest
    }
}

fn read_header(line: &str) -> Result<Header, Error> {
    let Some(header) = manifest::read_header(line) else {
        let value: Value = serde_json::from_str(line).unwrap_or_default();
        return Err(match &value["format"] {
            found @ Value::String(format) if format != MANIFEST_FORMAT && format != manifest_v1::FORMAT => {
                Unreadable::Unknown { what: "manifest's format", found: found.to_string() }.into()
            }
            _ => Altered::Line(1).into(),
        });
    };
    let is_list = |list: &Option<Field<ToolList>>| {
        list.as_ref().and_then(Field::hidden).is_none_or(|commitment| commitment.form == Form::Json)
    };
    let problem = if header.revision == 0 || (header.revision == 1) != header.supersedes.is_none() {
        "its revision and what it supersedes do not agree"
    } else if header.allowed_tools.is_some() != header.allowed_tools_source.is_some() {
        "its list of tools and that list's source do not agree"
    } else if !is_sorted(&header.gaps)
        || !header.gaps.iter().all(|code| code.is_gap() && code.since() <= header.version())
    {
        "its gaps are not sorted capture codes"
    } else if !is_sorted(&header.coverage)
        || !is_sorted(&header.blind_spots)
        || !is_sorted(&header.continued_in)
    {
        "its coverage, its blind spots or the runs that continue it are not sorted"
    } else if header.coverage.contains(&Coverage::Count) != header.declared_calls.is_some() {
        "its coverage and its declared number of calls do not agree"
    } else if header.continued_in.contains(&header.run_id) {
        "it names its own run as one that continues it"
    } else if header.declared_calls.is_some_and(|count| !(0..1 << 53).contains(&count)) {
        "its declared number of calls is out of range"
    } else if !is_name(&header.service)
        || !is_list(&header.allowed_tools)
        || !is_list(&header.approval_required)
    {
        "a hidden value has the wrong form"
    } else {
        return Ok(header);
    };
    Err(Altered::Header(problem).into())
}

fn read_call(line: &str, version: Version) -> Option<Call> {
    manifest::read_call(line, version).filter(|call| {
        [&call.tool, &call.server, &call.agent, &call.call_id].into_iter().all(is_name)
            && (call.outcome.ran() || !call.refusal_ignored)
    })
}

/// Whether the items rise, with no repeats.
fn is_sorted<T: Ord>(items: &[T]) -> bool {
    items.is_sorted_by(|a, b| a < b)
}

fn is_name(name: &Name) -> bool {
    name.as_ref().and_then(Field::hidden).is_none_or(|commitment| commitment.form != Form::Json)
}
