//! The checks of a run's lines and disclosures against parameters that a receipt signs.

use std::borrow::Cow;
use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

use super::manifest::{lines, read_canonical};
use super::ruleset::{Standing, codes_of_line, evident_gaps, judge};
use super::{
    Altered, Call, Code, Commitment, Confidence, Disclosure, Error, Field, Form, Hash, Header,
    MANIFEST_FORMAT, Name, Params, Payload, ProvenLine, ToolList, Unreadable, Verdict, merkle,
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
            return Err(why_not(text, signed).into());
        }
        let mut lines = lines(text);
        let header = read_header(lines.next().unwrap_or_default())?;
        let mut leaves = Vec::new();
        let mut calls = Vec::new();
        for (seq, line) in (1..).zip(lines) {
            calls.push(read_call(line).filter(|call| call.seq == seq).ok_or(Altered::Line(seq + 1))?);
            leaves.push(merkle::leaf(line));
        }
        if !text.ends_with('\n') || header.call_count != calls.len() as u64 {
            return Err(Altered::Header("it counts other lines than the manifest has").into());
        }
        if let Some(gap) = evident_gaps(&header, &calls).find(|gap| !header.gaps.contains(gap)) {
            return Err(Altered::GapLeftOut(gap).into());
        }
        let params = Params::of(&header, signed, merkle::root(&leaves));
        Ok(Self::new(params, Some(header), calls))
    }

    /// Reads single lines, each proven against the signed `params`.
    pub(super) fn of_lines(lines: &[ProvenLine], params: Params) -> Result<Self, Altered> {
        let proven = |ProvenLine { line, path }: &ProvenLine| {
            let call = read_call(line).ok_or(Altered::Calls)?;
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
        Ok(Self::new(params, None, calls))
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
            let is_list = *seq == 0 && field != "service";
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
        let codes = &payload.reason_codes;
        let mut sound = codes.is_sorted_by(|a, b| a < b)
            && !codes.contains(&Code::SelfReported)
            && payload.verdict == Verdict::of(codes.iter().copied())
            && self.calls.iter().flat_map(codes_of_line).all(|code| codes.contains(&code))
            && payload.risk_score == payload.verdict.risk_score()
            && (payload.confidence == Confidence::Low) == codes.iter().any(|code| code.is_gap());
        if let Some(header) = &self.header {
            let (allowed, required) =
                (self.list(&header.allowed_tools), self.list(&header.approval_required));
            let standing = |call| Standing {
                allowed: self.is_listed(call, allowed.as_deref()),
                needs_approval: self.is_listed(call, required.as_deref()),
            };
            let findings = judge(header, self.calls.iter().map(|call| (call, standing(call))));
            sound &= codes.iter().filter(|code| !findings.undecided.contains(code)).eq(&findings.raised)
                && payload.confidence == Confidence::of(header);
            self.undecided = findings.undecided.into_iter().collect();
        }
        if sound { Ok(()) } else { Err(Altered::Verdict) }
    }

    fn new(params: Params, header: Option<Header>, calls: Vec<Call>) -> Self {
        Self { params, header, calls, disclosures: Vec::new(), undecided: Vec::new(), opened: HashMap::new() }
    }
}

/// Names the innocent ways in which a manifest's bytes change.
fn why_not(text: &str, signed: Hash) -> Altered {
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
    let Some(header) = read_canonical::<Header>(line).filter(|header| header.format == MANIFEST_FORMAT)
    else {
        let value: Value = serde_json::from_str(line).unwrap_or_default();
        return Err(match &value["format"] {
            found @ Value::String(format) if format != MANIFEST_FORMAT => {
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
    } else if !header.gaps.is_sorted_by(|a, b| a < b) || !header.gaps.iter().all(|code| code.is_gap()) {
        "its gaps are not sorted capture codes"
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

fn read_call(line: &str) -> Option<Call> {
    read_canonical(line)
        .filter(|call: &Call| [&call.tool, &call.server, &call.agent, &call.call_id].into_iter().all(is_name))
}

fn is_name(name: &Name) -> bool {
    name.as_ref().and_then(Field::hidden).is_none_or(|commitment| commitment.form != Form::Json)
}
