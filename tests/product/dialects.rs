//! Emitters that are not among the captures, as their sources describe them, and an operator's own.

use serde_json::json;

use crate::support::*;

const SUMMARY: &[&str] = &["tool", "call_id", "server", "outcome", "approved"];

fn named(id: u64, name: &str, attributes: serde_json::Value) -> Span {
    Span { attributes: pairs(attributes), ..span(1, id, ROOT, name) }
}

#[test]
fn each_emitter_is_read_by_its_own_keys() {
    let spring = json!({"spring.ai.kind": "tool_call", "spring.ai.tool.definition.name": "a", "spring.ai.tool.call.id": "c"});
    let gateway = json!({"mcp.method.name": "tools/call", "mcp.target": "crm", "gen_ai.tool.name": "a"});
    let envoy = json!({"mcp.method.name": "tools/call", "mcp.tool.name": "a"});
    let claude = |id, tool| named(id, "claude_code.tool", json!({"tool_name": tool, "tool_use_id": tool}));
    let blocked = |id, decision| {
        named(id, "claude_code.tool.blocked_on_user", json!({"decision": decision, "source": "user_reject"}))
            .under(id - 1)
    };
    let gemini =
        json!({"gen_ai.operation.name": "tool_call", "gen_ai.tool.name": "a", "gen_ai.tool.call_id": "c"});
    for (detector, spans, expected) in [
        ("spring-ai@1", vec![named(2, "tool_call a", spring)], "a/c/null/ok/null"),
        (
            "quarkus-langchain4j@1",
            vec![named(2, "langchain4j.tools.a", json!({})).event(
                2,
                "exception",
                json!({"exception.type": "E"}),
            )],
            "a/null/null/error/null",
        ),
        (
            "rig@1",
            vec![tool(1, 2, "a").with("gen_ai.tool.call.outcome", "skipped")],
            "a/null/null/denied/null",
        ),
        (
            "agentgateway@1",
            vec![
                named(2, "tools/call", gateway.clone()),
                named(3, "guardrail", json!({"mcp.method.name": "tools/call", "mcp.target": "crm"})).under(2),
                named(4, "tools/call crm_a", gateway).under(2).with("mcp.error.code", -32602),
            ],
            "a/null/crm/denied/null",
        ),
        (
            "envoy-ai-gateway@1",
            vec![named(2, "CallTool", envoy).event(
                2,
                "route to backend",
                json!({"mcp.backend.name": "crm"}),
            )],
            "a/null/crm/ok/null",
        ),
        (
            "claude-code@1",
            vec![
                claude(2, "Read"),
                blocked(3, "accept"),
                claude(4, "Bash"),
                blocked(5, "reject"),
                claude(6, "Edit"),
                named(7, "claude_code.tool.execution", json!({"success": false})).under(6),
            ],
            "Read/Read/null/ok/null Bash/Bash/null/denied/false Edit/Edit/null/error/null",
        ),
        ("gemini-cli@1", vec![named(2, "tool_call", gemini)], "a/c/null/ok/null"),
    ] {
        let sealed = Site::new("").seal(&[spans, vec![root(1)]].concat());
        assert_eq!(sealed.lines(SUMMARY), expected);
        assert!(
            sealed.payload()["detectors"].as_array().unwrap().contains(&detector.into()),
            "{}",
            sealed.payload()
        );
    }
}

#[test]
fn gemini_denials_come_from_log_records() {
    let site = Site::new("");
    let record = |second, mut attributes: serde_json::Value| {
        attributes["event.name"] = "gemini_cli.tool_call".into();
        log(1, second, "", attributes)
    };
    site.write(
        "logs.binpb",
        logs_request(&[
            record(2, json!({"function_name": "a", "decision": "reject", "success": false, "mcp_server_name": "crm"})),
            record(3, json!({"function_name": "b", "error_type": "policy_violation", "success": false})),
            record(4, json!({"function_name": "c", "decision": "reject", "success": true})),
        ]),
    );
    site.run("seal logs.binpb --out out");
    assert_eq!(site.export(&run_id(1)).lines(SUMMARY), "a/null/crm/denied/false b/null/null/denied/null");
}

#[test]
fn the_dialect_in_the_docs_reads_an_operators_own_attributes() {
    let site = Site::new(&format!(
        "{}\nscrub: {{keep: ['acme.*']}}",
        code_blocks(include_str!("../../docs/dialects.md"), "yaml").next().unwrap()
    ));
    let step = |id, state| {
        named(
            id,
            "step",
            json!({"acme.kind": "action", "acme.action": "a", "acme.meta": r#"{"id": "c7"}"#, "acme.payload": CANARY, "acme.state": state}),
        )
    };
    let sealed = site.seal(&[root(1), step(2, "done"), step(3, "vetoed")]);
    assert_eq!(sealed.lines(SUMMARY), "a/c7/null/ok/null a/c7/null/denied/false");
    assert!(contains(&std::fs::read(site.path("scrubbed/traces-000001.binpb")).unwrap(), "vetoed"));
    assert!(!any_file_has(&site.path("scrubbed"), CANARY.as_bytes()));
    assert_eq!(site.disclose(1, 1, "arguments"), format!("{CANARY:?}"));
}
