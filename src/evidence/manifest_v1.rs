//! The lines of a manifest of version 1, which are read into today's types. Fields are in JCS key order.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::manifest::read_canonical;
use super::{
    Call, Code, Commitment, Coverage, Field, Header, Instructions, ListSource, Name, Outcome, ReceiptId,
    Root, RunId, Source, SpanId, Time, ToolList,
};

pub(super) const FORMAT: &str = "spanseal-manifest/1";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct HeaderLine {
    #[serde(rename = "_verify")]
    verify: Instructions,
    allowed_tools: Option<Field<ToolList>>,
    allowed_tools_source: Option<ListSource>,
    approval_required: Option<Field<ToolList>>,
    call_count: u64,
    declared_calls: Option<i64>,
    format: CompactString,
    gaps: Vec<Code>,
    revision: u32,
    root: Root,
    run_id: RunId,
    service: Name,
    supersedes: Option<ReceiptId>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct CallLine {
    agent: Name,
    approved: Option<bool>,
    arguments: Option<Commitment>,
    call_id: Name,
    ended_at: Time,
    error: Option<Commitment>,
    outcome: Outcome,
    result: Option<Commitment>,
    seq: u64,
    server: Name,
    source: Source,
    span_ids: Vec<SpanId>,
    started_at: Time,
    tool: Name,
}

pub(super) fn read_header(line: &str) -> Option<Header> {
    let line = read_canonical::<HeaderLine>(line).filter(|line| line.format == FORMAT)?;
    Some(Header {
        verify: line.verify,
        allowed_tools: line.allowed_tools,
        allowed_tools_source: line.allowed_tools_source,
        approval_required: line.approval_required,
        call_count: line.call_count,
        declared_calls: line.declared_calls,
        format: line.format,
        gaps: line.gaps,
        revision: line.revision,
        root: line.root,
        run_id: line.run_id,
        service: line.service,
        supersedes: line.supersedes,
        coverage: line.declared_calls.map(|_| Coverage::Count).into_iter().collect(),
        blind_spots: Vec::new(),
        client: None,
        continued_in: Vec::new(),
        conversation: None,
        policy: None,
        user: None,
    })
}

pub(super) fn read_call(line: &str) -> Option<Call> {
    let line = read_canonical::<CallLine>(line)
        .filter(|line| !matches!(line.source, Source::Provider | Source::Gateway))?;
    Some(Call {
        agent: line.agent,
        approved: line.approved,
        arguments: line.arguments,
        call_id: line.call_id,
        ended_at: line.ended_at,
        error: line.error,
        outcome: line.outcome,
        result: line.result,
        seq: line.seq,
        server: line.server,
        source: line.source,
        span_ids: line.span_ids,
        started_at: line.started_at,
        tool: line.tool,
        approver: None,
        definition: None,
        refusal_ignored: false,
    })
}
