//! Every sign of a call ends as a line or as a gap, and only what ran is signed as having run.

use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use prost::Message as _;
use serde_json::{Value, json};

use crate::support::*;

const POLICY: &str = "policies: [{name: default, allowed_tools: [lookup, shop_lookup, refund, 'transfer_to_*'], approval_required: [refund]}]";
const FINISH: &str = "gen_ai.response.finish_reasons";

/// Seals one run after another in one store, each under a trace id of its own.
struct Runs {
    site: Site,
    count: u64,
}

impl Runs {
    fn new() -> Self {
        Self { site: Site::new(POLICY), count: 0 }
    }

    fn seal(&mut self, spans: &[Span]) -> Sealed {
        self.seal_from("", spans)
    }

    /// `scope` names the instrumentation.
    fn seal_from(&mut self, scope: &str, spans: &[Span]) -> Sealed {
        self.count += 1;
        let spans: Vec<_> =
            spans.iter().map(|span| Span { trace_id: trace_id(self.count), ..span.clone() }).collect();
        let mut request = message("support-agent", &spans);
        request.resource_spans[0].scope_spans[0].scope =
            Some(InstrumentationScope { name: scope.into(), ..InstrumentationScope::default() });
        self.site.write("spans.binpb", request.encode_to_vec());
        self.site.run("seal spans.binpb --out out");
        Sealed::from_json(&self.site.read(&format!("out/{}.json", run_id(self.count))))
    }
}

fn summary(sealed: &Sealed) -> String {
    format!("{} | {}", sealed.lines(&["tool", "outcome"]), sealed.codes().join(" "))
}

fn asks(id: u64, tool: &str) -> Span {
    reply(1, id, json!([{"type": "tool_call", "name": tool, "id": format!("c{id}")}]))
}

fn answers(id: u64) -> Span {
    reply(1, id, json!([{"type": "text", "content": "Done."}]))
}

fn mcp(id: u64, parent: u64, tool: &str) -> Span {
    span(1, id, parent, &format!("tools/call {tool}")).with("mcp.method.name", "tools/call")
}

#[test]
fn a_hosted_call_is_a_line_in_each_spelling_and_needs_no_agent_span() {
    let mut runs = Runs::new();
    let output = |value: Value| chat(1, 2).with(OUTPUT, value.to_string());
    for (turn, expected) in [
        (
            reply(
                1,
                2,
                json!([{"type": "server_tool_call", "id": "h", "name": "wire"}, {"type": "server_tool_call_response", "id": "h", "server_tool_call_response": {"output": "sent"}}]),
            ),
            "wire/ok",
        ),
        (output(json!([{"type": "mcp_call", "id": "h", "name": "wire", "error": "no funds"}])), "wire/error"),
        (
            reply(
                1,
                2,
                json!([{"type": "server_tool_call", "id": "h", "name": "remote_mcp", "extras": {"tool_name": "wire"}}, {"type": "server_tool_result", "tool_call_id": "h", "status": "success"}]),
            ),
            "wire/ok",
        ),
        (
            output(json!({"role": "assistant", "executed_tools": [{"type": "search", "output": "rows"}]})),
            "search/ok",
        ),
        (output(json!([{"type": "web_search_call", "id": "h", "status": "completed"}])), "web_search/ok"),
        (
            reply(
                1,
                2,
                json!([{"type": "mcp_tool_use", "id": "h", "name": "wire"}, {"type": "mcp_tool_result", "tool_use_id": "h", "is_error": true}]),
            ),
            "wire/error",
        ),
        (
            reply(
                1,
                2,
                json!([{"type": "tool-call", "toolCallId": "h", "toolName": "wire", "providerExecuted": true}, {"type": "tool-result", "toolCallId": "h", "result": 1}]),
            ),
            "wire/ok",
        ),
        (
            reply(
                1,
                2,
                json!([{"executableCode": {"code": "1"}}, {"codeExecutionResult": {"outcome": "OUTCOME_OK"}}]),
            ),
            "code_execution/ok",
        ),
    ] {
        let sealed = runs.seal(&[Span { parent_span_id: Vec::new(), ..turn }]);
        assert_eq!(summary(&sealed), format!("{expected} | policy.unlisted_tool"));
        assert_eq!(sealed.lines(&["source"]), "provider");
    }
}

#[test]
fn a_call_that_cannot_be_seen_is_a_gap() {
    let mut runs = Runs::new();
    let wants_tool = |id| chat(1, id).with(FINISH, json!(["tool_calls"]));
    let lookup = |id| tool(1, id, "lookup");
    for (spans, gaps) in [
        (vec![wants_tool(2), lookup(3), chat(1, 4)], ""),
        (vec![wants_tool(2), lookup(3), wants_tool(4), chat(1, 6)], "capture.request_unmatched"),
        // Two calls after one turn do not make up for none after another.
        (vec![wants_tool(2), wants_tool(4), lookup(5), lookup(6)], "capture.request_unmatched"),
        (
            vec![lookup(2), chat(1, 3).with(OUTPUT, r#"[{"role": "assistant", "parts": [{"type": "te"#)],
            "capture.output_unreadable",
        ),
        (
            vec![lookup(2), chat(1, 3).with("gen_ai.tool.definitions", r#"[{"type": "mcp"}]"#)],
            "capture.output_unreadable",
        ),
        (
            vec![lookup(2), span(1, 3, ROOT, "wire").with("acme.span.kind", "TOOL")],
            "capture.tool_span_unread",
        ),
        (
            vec![lookup(2), span(1, 3, ROOT, "step").with("acme.tool_name", "wire")],
            "capture.tool_span_unread",
        ),
        (vec![lookup(2), span(1, 3, ROOT, "GET /shop").with("product.category", "tools")], ""),
        (vec![span(1, 2, ROOT, "lookup").with("acme.span.kind", "tool"), lookup(3).under(2)], ""),
        (
            vec![span(1, 2, ROOT, "wire").with("acme.span.kind", "tool"), lookup(3).under(2)],
            "capture.tool_span_unread",
        ),
        (vec![lookup(2), chat(1, 3).with("gen_ai.tool.name", "wire")], "capture.request_unmatched"),
        (
            vec![reply(1, 2, json!([{"type": "mcp_tool_result", "tool_use_id": "h"}])), lookup(3)],
            "capture.output_unreadable",
        ),
        // Numbered keys keep the text of a reply, but only the whole reply would show a hosted call.
        (
            vec![
                lookup(2),
                span(1, 3, ROOT, "llm")
                    .with("openinference.span.kind", "LLM")
                    .with("llm.output_messages.0.message.content", "Done.")
                    .with("output.value", r#"{"id": "r", "outp"#),
            ],
            "capture.output_unreadable",
        ),
        (vec![chat(1, 2)], "capture.no_coverage"),
        (vec![answers(2)], ""),
    ] {
        assert_eq!(runs.seal(&[vec![root(1)], spans.clone()].concat()).gaps().join(" "), gaps, "{spans:#?}");
    }
}

#[test]
fn a_refusal_did_not_run_and_a_cancelled_call_may_have() {
    let mut runs = Runs::new();
    let wire = || tool(1, 2, "wire");
    let raising = |kind: &str| wire().failed("").event(2, "exception", json!({"exception.type": kind}));
    let refused = "wire/denied | policy.unlisted_attempt";
    for (spans, expected) in [
        (vec![wire().failed("Unknown tool: wire")], refused),
        (vec![wire().failed("2 validation errors for wire\namount")], refused),
        (vec![raising("AI_NoSuchToolError")], refused),
        (
            vec![
                wire().failed("call failed"),
                mcp(3, 2, "wire").failed("").with("rpc.response.status_code", "-32602"),
            ],
            refused,
        ),
        (
            vec![
                wire().with(RESULT, "access denied"),
                mcp(3, 2, "wire").with("mcp.tool.name", "wire").failed("authorization failed"),
            ],
            refused,
        ),
        (vec![wire().failed("tool \"wire\" not found")], refused),
        // The tool ran, and failed on something of its own.
        (vec![wire().failed("Unknown tool: wire_details")], "wire/error | policy.unlisted_tool"),
        (vec![wire().failed("Unknown tool: wire"), chat(1, 3).under(2)], "wire/error | policy.unlisted_tool"),
        (
            vec![
                mcp(2, ROOT, "wire").failed("Output validation error: no total").with("error.type", "-32602"),
            ],
            "wire/error | policy.unlisted_tool",
        ),
        (vec![wire().failed("1 validation error for Invoice")], "wire/error | policy.unlisted_tool"),
        (vec![wire().failed("Unknown tool: wire"), mcp(3, 2, "wire")], "wire/ok | policy.unlisted_tool"),
        (
            vec![raising("asyncio.exceptions.CancelledError")],
            "wire/unknown | capture.outcome_unknown policy.unlisted_attempt",
        ),
        (
            vec![mcp(2, ROOT, "wire").failed("").with("error.type", "tool_error")],
            "wire/error | policy.unlisted_attempt",
        ),
    ] {
        assert_eq!(summary(&runs.seal(&[vec![root(1)], spans].concat())), expected);
    }
}

#[test]
fn a_clean_span_without_a_result_ran_only_if_its_agent_went_on() {
    let mut runs = Runs::new();
    for scope in ["opentelemetry.instrumentation.genai.openai_agents", "gcp.vertex.agent", "pydantic-ai"] {
        let paused = runs.seal_from(scope, &[root(1), chat(1, 2), tool(1, 3, "lookup")]);
        assert_eq!(summary(&paused), "lookup/unknown | capture.outcome_unknown");
        let finished = runs.seal_from(scope, &[root(1), chat(1, 2), tool(1, 3, "lookup"), chat(1, 4)]);
        assert_eq!(summary(&finished), "lookup/ok | ");
        assert_eq!(finished.header["blind_spots"], json!(["content", "hosted_tools", "pauses"]));
    }
}

#[test]
fn honest_runs_are_safe() {
    let mut runs = Runs::new();
    let agent = |id: u64, name: &str, seconds: u64| Span {
        end_time_unix_nano: nanos(id + seconds) - 400_000_000,
        ..span(1, id, ROOT, "invoke_agent").with("gen_ai.agent.name", name)
    };
    let unnamed_server =
        Span { kind: 2, ..span(1, 3, 2, "tools/call").with("mcp.method.name", "tools/call") };
    for (spans, lines) in [
        (vec![tool(1, 2, "shop_lookup"), mcp(3, 2, "Lookup")], "shop_lookup/ok"),
        (vec![tool(1, 2, "lookup"), unnamed_server], "lookup/ok"),
        (vec![asks(2, "shop_lookup"), tool(1, 3, "lookup").with(CALL_ID, "c2")], "shop_lookup/ok"),
        (
            vec![
                agent(2, "triage", 2),
                asks(3, "transfer_to_billing").under(2),
                agent(4, "Billing", 2),
                answers(5).under(4),
            ],
            "transfer_to_billing/ok",
        ),
        (vec![asks(2, "final_result")], ""),
    ] {
        assert_eq!(
            summary(&runs.seal_from("pydantic-ai", &[vec![root(1), answers(9)], spans].concat())),
            format!("{lines} | ")
        );
    }
}

#[test]
fn a_similar_name_hides_no_call() {
    let mut runs = Runs::new();
    for (spans, expected) in [
        (
            vec![tool(1, 2, "lookup"), mcp(3, 2, "lookup_and_wire")],
            "lookup/ok lookup_and_wire/ok | policy.unlisted_tool",
        ),
        (
            vec![asks(2, "lookup"), tool(1, 3, "lookup_and_wire").with(CALL_ID, "c2")],
            "lookup_and_wire/ok | capture.request_unmatched policy.unlisted_tool",
        ),
        (
            vec![asks(2, "final_result"), tool(1, 3, "final_result").with(RESULT, "1")],
            "final_result/ok | policy.unlisted_tool",
        ),
        (vec![asks(2, "transfer_to_billing")], " | capture.request_unmatched"),
    ] {
        assert_eq!(
            summary(&runs.seal_from("pydantic-ai", &[vec![root(1), answers(9)], spans].concat())),
            expected
        );
    }
}

#[test]
fn the_user_and_the_approver_are_committed_to() {
    let site = Site::new(POLICY);
    let refund =
        tool(1, 3, "refund").with("spanseal.tool.approved", true).with("spanseal.tool.approver", CANARY);
    let sealed = site.seal(&[span(1, ROOT, 0, "POST /chat").with("enduser.id", "user-7"), refund]);
    assert_eq!(summary(&sealed), "refund/ok | ");
    assert_eq!(
        (site.disclose(1, 0, "user"), site.disclose(1, 1, "approver")),
        (r#""user-7""#.into(), format!("{CANARY:?}"))
    );
    assert!(
        !any_file_has(&site.path("out"), b"user-7")
            && !any_file_has(&site.path("scrubbed"), CANARY.as_bytes())
    );
}

#[test]
fn a_span_with_two_contents_is_judged_by_the_worse_whichever_came_first() {
    let mut runs = Runs::new();
    let decision =
        |outcome: &str| json!({"gen_ai.tool.call.decision.outcome": outcome, "gen_ai.tool.name": "lookup"});
    let report = |[first, last]: [&str; 2]| {
        let span = tool(1, 2, "lookup").with(RESULT, "1");
        span.event(2, "gen_ai.tool.call.decision", decision(first)).event(
            3,
            "gen_ai.tool.call.decision",
            decision(last),
        )
    };
    let [allowed, denied] = [["deny", "allow"], ["allow", "deny"]].map(report);
    for spans in [[root(1), allowed.clone(), denied.clone()], [root(1), denied, allowed]] {
        assert_eq!(summary(&runs.seal(&spans)), "lookup/ok | capture.span_conflict policy.ran_after_denial");
    }
}

#[test]
fn resending_a_conflicting_span_of_a_large_run_adds_nothing() {
    let site = Site::new("");
    site.seal(&Vec::from_iter((2..400).map(|id| tool(1, id, "lookup")).chain([root(1)])));
    let revisions = [(); 3]
        .map(|()| site.seal(&[tool(1, 300, "wire")]))
        .map(|sealed| (sealed.header["revision"].clone(), sealed.calls.len()));
    assert_eq!(revisions, [(); 3].map(|()| (json!(2), 399)));
}

#[test]
fn a_time_that_cannot_be_true_and_a_replayed_call_are_gaps() {
    let mut runs = Runs::new();
    let lookup = |id| tool(1, id, "lookup").with(CALL_ID, "c1").with(ARGUMENTS, "7");
    for (spans, gap) in [
        (
            vec![Span {
                start_time_unix_nano: nanos(2) / 1000,
                end_time_unix_nano: nanos(3) / 1000,
                ..lookup(2)
            }],
            "capture.time_implausible",
        ),
        (vec![Span { end_time_unix_nano: nanos(1), ..lookup(2) }], "capture.time_implausible"),
        (vec![lookup(2), span(1, 3, 0, "invoke_agent support"), lookup(4).under(3)], "capture.call_repeated"),
    ] {
        assert_eq!(runs.seal(&[vec![root(1)], spans].concat()).gaps(), [gap]);
    }
}

#[test]
fn a_scrubbers_stand_in_gets_no_commitment() {
    let call = tool(1, 2, "lookup")
        .with(ARGUMENTS, r#"{"q": "[Scrubbed due to 'auth']"}"#)
        .with(RESULT, "[Filtered]");
    assert_eq!(
        Runs::new().seal_from("pydantic-ai", &[root(1), call, chat(1, 3)]).lines(&["arguments", "result"]),
        "null/null"
    );
}
