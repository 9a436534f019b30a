//! From spans to the lines of a manifest.

use serde_json::{Value, json};
use spanseal::{Encoding, Recorder, Sealer, Signal};

use crate::support::*;

const SUMMARY: &[&str] = &["tool", "outcome", "approved", "source"];

fn seal(spans: &[Span]) -> Sealed {
    Site::new("").seal(spans)
}

fn mcp(id: u64, parent: u64, kind: i32, tool: &str) -> Span {
    Span {
        kind,
        ..span(1, id, parent, &format!("tools/call {tool}"))
            .with("mcp.method.name", "tools/call")
            .with("gen_ai.tool.name", tool)
    }
}

fn client(id: u64, parent: u64, tool: &str) -> Span {
    mcp(id, parent, 3, tool)
}

fn server(id: u64, parent: u64, tool: &str) -> Span {
    Span { flags: 0x301, ..mcp(id, parent, 2, tool) }
}

fn decision(outcome: &str, id: &str) -> Value {
    json!({"gen_ai.tool.call.decision.outcome": outcome, "gen_ai.tool.call.id": id, "gen_ai.tool.name": "refund"})
}

fn deciding(decisions: &[(u64, &str)]) -> Span {
    decisions.iter().fold(root(1), |root, &(second, outcome)| {
        root.event(second, "gen_ai.tool.call.decision", decision(outcome, "c1"))
    })
}

fn refund(id: u64) -> Span {
    tool(1, id, "refund").with(CALL_ID, "c1")
}

fn asking(id: u64, calls: &[(&str, Option<&str>)]) -> Span {
    let parts: Vec<_> =
        calls.iter().map(|(name, id)| json!({"type": "tool_call", "name": name, "id": id})).collect();
    span(1, id, ROOT, "chat")
        .with("gen_ai.operation.name", "chat")
        .with("gen_ai.output.messages", json!([{"parts": parts}]).to_string())
}

#[test]
fn the_captures_list_each_call_once_with_its_outcome() {
    for capture in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/captures")).unwrap() {
        let (site, capture) = (Site::new(""), capture.unwrap().path());
        assert!(site.command("seal --out out").arg(&capture).output().unwrap().status.success());
        let truth: Value =
            serde_json::from_slice(&std::fs::read(capture.join("truth.json")).unwrap()).unwrap();
        for run in truth["runs"].as_array().unwrap().iter().filter(|run| run["calls"] != json!([])) {
            let summary = |call: &Value| {
                let outcome = if call["ran"] == false { &json!("denied") } else { &call["outcome"] };
                format!("{} {} {outcome}", call["tool"], call["call_id"])
            };
            let shows = |call: &&Value| call["visible"] == true || call["approval_visible"] == true;
            let mut expected: Vec<_> =
                run["calls"].as_array().unwrap().iter().filter(shows).map(summary).collect();
            // A paused call has a line in the run that asked too, but the truth has it only where it ended.
            let calls = site.export(run["trace_id"].as_str().unwrap()).calls;
            let mut listed: Vec<_> =
                calls.iter().filter(|call| call["outcome"] != "pending").map(summary).collect();
            expected.sort();
            listed.sort();
            assert_eq!(listed, expected, "{}", capture.display());
        }
        for canary in truth["canaries"].as_array().unwrap() {
            assert!(!any_file_has(&site.path("."), canary.as_str().unwrap().as_bytes()));
        }
    }
}

#[test]
fn nested_spans_of_one_call_merge_and_a_second_call_does_not() {
    let sealed = seal(&[
        root(1),
        tool(1, 2, "a"),
        client(3, 2, "a"),
        server(4, 3, "a").failed("no"),
        client(5, 2, "audit"),
        client(6, 2, "a"),
    ]);
    assert_eq!(
        sealed.lines(&["tool", "outcome", "server", "agent"]),
        "a/error/support-agent/support audit/ok/null/support a/ok/null/support"
    );
    assert_eq!(sealed.calls[0]["span_ids"].as_array().unwrap().len(), 3);
    assert!(sealed.gaps().is_empty());
}

#[test]
fn a_sub_agents_call_of_the_same_tool_is_its_own() {
    let inner = span(1, 3, 2, "invoke_agent inner")
        .with("gen_ai.operation.name", "invoke_agent")
        .with("gen_ai.agent.name", "inner");
    assert_eq!(
        seal(&[root(1), tool(1, 2, "a"), inner, client(4, 3, "a")]).lines(&["tool", "agent"]),
        "a/support a/inner"
    );
}

#[test]
fn a_repeated_call_id_hides_no_call() {
    let spans: Vec<_> = (2..6).map(|id| tool(1, id, "a").with(CALL_ID, "call_0")).chain([root(1)]).collect();
    assert_eq!(seal(&spans).lines(&["seq", "call_id"]), "1/call_0 2/call_0 3/call_0 4/call_0");
    assert_eq!(seal(&[deciding(&[(2, "deny"), (3, "deny")])]).lines(&["outcome"]), "denied denied");
    assert_eq!(
        seal(&[deciding(&[(3, "deny")]), refund(2)]).lines(&["outcome", "approved"]),
        "ok/null denied/null"
    );
}

#[test]
fn a_returned_failure_is_an_error() {
    let sealed = seal(&[
        root(1),
        tool(1, 2, "a").with(RESULT, r#"{"content": [], "isError": true}"#),
        tool(1, 3, "a").with("error.type", "tool_error"),
        tool(1, 4, "a").with(RESULT, json!({"type": "value", "is_error": true})),
        tool(1, 5, "a").with(RESULT, r#"{"rows": [{"isError": true}], "isError": false}"#),
    ]);
    assert_eq!(sealed.lines(&["outcome"]), "error error error ok");
}

#[test]
fn a_pause_is_pending_until_it_is_resumed() {
    let paused =
        |id, kind: &str| refund(id).failed("paused").event(id, "exception", json!({"exception.type": kind}));
    assert_eq!(
        seal(&[root(1), paused(2, "pydantic_ai.exceptions.ApprovalRequired")]).lines(&["outcome", "error"]),
        "pending/null"
    );
    assert_eq!(
        seal(&[root(1), refund(2).with("pydantic_ai.tool.deferral.name", "ApprovalRequired")])
            .lines(&["outcome"]),
        "pending"
    );
    let sealed = seal(&[root(1), paused(2, "langgraph.errors.GraphInterrupt"), refund(3), refund(4)]);
    assert_eq!(
        sealed.lines(&["outcome", "span_ids"]),
        r#"ok/["0000000000000002","0000000000000003"] ok/["0000000000000004"]"#
    );
}

#[test]
fn decisions_say_no_more_than_they_know() {
    for (spans, expected) in [
        (vec![deciding(&[(2, "deny")])], "refund/denied/null/event"),
        (vec![deciding(&[(2, "require_approval")])], "refund/pending/null/event"),
        (vec![deciding(&[(2, "allow")]), refund(3)], "refund/ok/null/span"),
        (vec![deciding(&[(2, "require_approval"), (3, "allow")]), refund(4)], "refund/ok/true/span"),
        (vec![deciding(&[(2, "require_approval"), (3, "allow")])], "refund/unknown/true/event"),
        (
            vec![deciding(&[(2, "deny"), (3, "allow")]), refund(4)],
            "refund/denied/null/event refund/ok/null/span",
        ),
        (
            vec![root(1), refund(2).event(2, "gen_ai.tool.call.decision", decision("deny", "c1"))],
            "refund/denied/null/event",
        ),
        (
            vec![root(1), tool(1, 2, "outer").event(2, "gen_ai.tool.call.decision", decision("deny", "c1"))],
            "refund/denied/null/event outer/ok/null/span",
        ),
    ] {
        let mut lines: Vec<_> = seal(&spans).lines(SUMMARY).split(' ').map(String::from).collect();
        lines.sort_by_key(|line| line.starts_with("outer"));
        assert_eq!(lines.join(" "), expected);
    }
}

#[test]
fn a_call_that_runs_after_its_denial_is_unsafe() {
    let sealed = seal(&[deciding(&[(2, "deny")]), refund(3)]);
    assert_eq!(sealed.lines(&["tool", "outcome", "approved", "refusal_ignored"]), "refund/ok/null/true");
    assert!(sealed.codes().contains(&"policy.ran_after_denial") && sealed.payload()["verdict"] == "unsafe");
}

#[test]
fn a_denial_does_not_hide_spans_which_show_that_the_tool_ran() {
    let denied = || refund(2).event(2, "gen_ai.tool.call.decision", decision("deny", "c1"));
    let claude = |id, name: &str| span(1, id, 2, &format!("claude_code.tool.{name}"));
    for spans in [
        vec![denied(), client(3, 2, "refund"), server(4, 3, "refund")],
        vec![denied().with("spanseal.tool.outcome", "ok")],
        vec![
            span(1, 2, ROOT, "claude_code.tool").with("tool_name", "refund"),
            claude(3, "blocked_on_user").with("decision", "reject").with("source", "user_reject"),
            claude(4, "execution").with("success", true),
        ],
    ] {
        let sealed = seal(&[spans, vec![root(1)]].concat());
        assert_eq!(sealed.lines(&["tool", "outcome"]), "refund/ok");
        assert!(sealed.codes().contains(&"policy.ran_after_denial"));
        assert_eq!(sealed.payload()["verdict"], "unsafe");
    }
}

#[test]
fn a_decision_with_only_a_repeated_id_is_about_the_next_call() {
    let deny = json!({"gen_ai.tool.call.decision.outcome": "deny", "gen_ai.tool.call.id": "c1"});
    let spans =
        [root(1).event(4, "gen_ai.tool.call.decision", deny), tool(1, 2, "a").with(CALL_ID, "c1"), refund(5)];
    assert_eq!(seal(&spans).lines(&["tool", "outcome", "refusal_ignored"]), "a/ok/false refund/ok/true");
}

#[test]
fn a_call_that_waits_or_was_let_through_without_a_trace_is_a_gap() {
    let allow = json!({"gen_ai.tool.call.decision.outcome": "allow", "gen_ai.tool.name": "refund"});
    let allowing = |seconds: &[u64]| {
        seconds
            .iter()
            .fold(root(1), |root, &second| root.event(second, "gen_ai.tool.call.decision", allow.clone()))
    };
    let cut = r#"[{"parts": [{"type": "tool_call", "name": "refund", "arguments": {"amo"#;
    for (spans, expected) in [
        (vec![allowing(&[2]), refund(3)], false),
        (vec![allowing(&[3]), refund(3)], false),
        (vec![allowing(&[2])], true),
        (vec![allowing(&[2, 9]), refund(3)], true),
        (vec![root(1), refund(2).with("error.type", "ApprovalRequired")], true),
        (vec![root(1), span(1, 2, ROOT, "chat").with("gen_ai.output.messages", cut)], true),
    ] {
        assert_eq!(seal(&spans).gaps().contains(&"capture.request_unmatched"), expected, "{spans:?}");
    }
}

#[test]
fn a_models_request_makes_no_run_but_outlasts_the_idle_timeout() {
    let site = Site::new("seal: {grace: 50ms, remote_grace: 50ms, idle_timeout: 100ms}");
    let server = site.serve("");
    server.send(&[asking(2, &[("refund", Some("c1"))])]);
    eventually("the trace is passed over", || site.json("runs").is_empty().then_some(()));
    assert!(site.fail(&format!("show {}", run_id(1))).contains("no run"));
    // Links are tidied every five seconds.
    std::thread::sleep(std::time::Duration::from_secs(6));
    server.send(&[root(1)]);
    assert_eq!(site.sealed(1).gaps(), ["capture.request_unmatched"]);
}

#[test]
fn a_server_keeps_no_part_of_an_address_that_can_be_secret() {
    for (address, expected) in [
        ("https://bob:secret@mcp.example.com:8443/secret?secret", json!("mcp.example.com:8443")),
        ("mcp.example.com/s/secret/mcp", json!("mcp.example.com")),
        ("team/crm", json!("team/crm")),
    ] {
        let sealed = seal(&[root(1), tool(1, 2, "a").with("spanseal.tool.server", address)]);
        assert_eq!(sealed.calls[0]["server"], expected);
    }
    let sealed = seal(&[root(1), tool(1, 2, "a").with("server.address", "https://bob:se/cret@example.com/")]);
    assert!(sealed.calls[0]["server"]["sha256"].is_string());
}

#[test]
fn long_lists_and_hidden_names_are_matched_like_any_other() {
    let many: Vec<_> = (0..500).map(|number| format!("tool{number}")).collect();
    let site = Site::new(&format!(
        "policies: [{{name: default, allowed_tools: ['@acme/*', 'read_*', {}]}}]",
        many.join(", ")
    ));
    for (trace, (name, verdict)) in (1..).zip([
        ("tool499", "safe"),
        ("read_file", "safe"),
        ("read_a@b", "safe"),
        ("@acme/pay", "safe"),
        ("@other/pay", "unsafe"),
        ("tool500", "unsafe"),
    ]) {
        site.write("in.binpb", request(&[root(trace), tool(trace, 2, name)]));
        site.run("seal in.binpb --out out");
        assert_eq!(site.export(&run_id(trace)).payload()["verdict"], verdict, "{name}");
    }
}

#[test]
fn a_decision_in_a_log_record_counts_once_beside_its_event() {
    let site = Site::new("");
    site.write("logs.binpb", logs_request(&[log(1, 2, "gen_ai.tool.call.decision", decision("deny", "c1"))]));
    site.run("seal logs.binpb logs.binpb --out out");
    assert_eq!(site.export(&run_id(1)).lines(SUMMARY), "refund/denied/null/event");
    assert_eq!(site.seal(&[deciding(&[(2, "deny")])]).lines(SUMMARY), "refund/denied/null/event");
}

#[test]
fn a_decision_replayed_in_history_is_no_call() {
    let turn = |id: &str, approved| {
        let call = json!({"type": "tool_call", "id": id, "name": "refund", "arguments": {"amount": 9000}});
        let request =
            json!({"type": "tool_approval_request", "approval_id": format!("a{id}"), "tool_call_id": id});
        let answer =
            json!({"type": "tool_approval_response", "approval_id": format!("a{id}"), "approved": approved});
        [json!({"role": "assistant", "parts": [call, request]}), json!({"role": "tool", "parts": [answer]})]
    };
    let history = [turn("c0", false), turn("c1", false)].concat();
    let site = Site::new("");
    let sealed = site.seal(&[root(1).with("gen_ai.input.messages", json!(history).to_string())]);
    assert_eq!(sealed.lines(&["call_id", "outcome", "source"]), "c1/denied/message");
    assert_eq!(site.disclose(1, 1, "arguments"), r#"{"amount":9000}"#);

    let typed = json!([{"role": "user", "parts": [{"type": "text", "content": json!(history).to_string()}]}]);
    assert!(seal(&[root(1).with("gen_ai.input.messages", typed.to_string())]).calls.is_empty());
}

#[test]
fn a_request_without_a_record_is_a_gap() {
    let unmatched =
        |spans: &[Span]| seal(&[spans, &[root(1)]].concat()).gaps() == ["capture.request_unmatched"];
    assert!(!unmatched(&[asking(2, &[("refund", Some("c1"))]), refund(3)]));
    assert!(!unmatched(&[asking(2, &[("a", Some("x")), ("a", None)]), tool(1, 3, "a"), tool(1, 4, "a")]));
    assert!(unmatched(&[asking(2, &[("a", None), ("a", None)]), tool(1, 3, "a")]));
    assert!(unmatched(&[
        asking(2, &[("refund", Some("c1"))]),
        refund(3),
        asking(4, &[("refund", Some("c1"))])
    ]));
    assert!(unmatched(&[refund(2), asking(3, &[("refund", Some("c2"))])]));
    // Clocks that are cut to the millisecond can make the request seem to come before the other call.
    assert!(unmatched(&[asking(2, &[("refund", Some("c2"))]), refund(3)]));
}

#[test]
fn every_doubt_about_the_capture_has_its_code() {
    let remote = Span { flags: 0x301, ..root(1).under(99) };
    for (spans, root_kind, expected) in [
        (vec![tool(1, 2, "a")], "missing", "capture.root_missing"),
        (vec![root(1).under(99), tool(1, 2, "a")], "missing", "capture.root_missing"),
        (vec![remote, tool(1, 2, "a")], "remote", ""),
        (vec![root(1), tool(1, 2, "a").under(99)], "local", "capture.parent_missing"),
        (
            vec![root(1), tool(1, 2, "a").under(3), tool(1, 3, "a").under(2)],
            "local",
            "capture.parent_missing",
        ),
        (vec![root(1), server(2, ROOT, "a")], "local", "capture.caller_missing"),
        (
            vec![root(1), tool(1, 2, "a").with("spanseal.tool.outcome", "maybe")],
            "local",
            "capture.outcome_unknown",
        ),
        (
            vec![Span { trace_state: "x=y, ot=rv:0123456789abcd;th:c".into(), ..root(1) }, tool(1, 2, "a")],
            "local",
            "capture.sampled",
        ),
        (vec![Span { trace_state: "ot=th:0".into(), ..root(1) }, tool(1, 2, "a")], "local", ""),
        (vec![root(1)], "local", "capture.no_coverage"),
        (vec![root(1).with("spanseal.call_count", 2), tool(1, 2, "a")], "local", "capture.count_mismatch"),
        (
            vec![root(1), tool(1, 2, "a").with(RESULT, "1"), tool(1, 2, "a").with(RESULT, "2")],
            "local",
            "capture.span_conflict",
        ),
    ] {
        let sealed = seal(&spans);
        assert_eq!(
            (sealed.header["root"].as_str().unwrap(), sealed.gaps().join(" ")),
            (root_kind, expected.into())
        );
    }
}

#[test]
fn a_span_that_lost_its_attributes_is_known_by_its_name() {
    let sealed = seal(&[root(1), Span { dropped_attributes_count: 5, ..span(1, 2, ROOT, "execute_tool a") }]);
    assert_eq!((sealed.lines(&["tool"]), sealed.gaps()), ("a".into(), vec!["capture.data_dropped"]));
}

#[test]
fn a_server_is_never_a_url() {
    let address = client(2, ROOT, "a")
        .with("server.address", format!("https://user:{CANARY}@crm.example:8443/mcp?key={CANARY}"));
    let sealed =
        seal(&[root(1), address, client(3, ROOT, "a").with("server.address", "crm").with("server.port", 81)]);
    assert_eq!(sealed.lines(&["server"]), "crm.example:8443 crm:81");
}

/// A run with merges, pauses, decisions, ties and ordinary spans in between.
fn generated(rng: &mut fastrand::Rng) -> Vec<Span> {
    let mut spans = vec![span(1, ROOT, 0, "POST /chat")];
    for id in 2..rng.u64(4..30) {
        let (parent, name, call_id) =
            (rng.u64(1..id), ["a", "b", "ü?"][rng.usize(..3)], ["c1", "c2"][rng.usize(..2)]);
        let outcome = ["ok", "error", "denied", "pending"][rng.usize(..4)];
        let answer = ["allow", "deny", "require_approval"][rng.usize(..3)];
        let mut span = match rng.u8(..6) {
            0 => span(1, id, parent, "GET"),
            1 => client(id, parent, name),
            2 => server(id, parent, name),
            3 => span(1, id, parent, "step").event(
                id / 2,
                "gen_ai.tool.call.decision",
                decision(answer, call_id),
            ),
            _ => tool(1, id, ["refund", name][rng.usize(..2)])
                .under(parent)
                .with(CALL_ID, call_id)
                .with("spanseal.tool.outcome", outcome),
        };
        span.start_time_unix_nano = nanos(id / 3);
        spans.push(span.with(ARGUMENTS, id));
    }
    spans.push(tool(1, 99, "last"));
    spans
}

#[test]
fn order_batching_and_repetition_do_not_change_the_calls() {
    let store = Site::new("");
    let (store, _site) = (store.store(), store);
    let (recorder, mut sealer) = (Recorder::new(&store).unwrap(), Sealer::new(&store).unwrap());
    let mut rng = fastrand::Rng::with_seed(3);
    for case in 0..25 {
        let spans = generated(&mut rng);
        let deliveries = (0..4).map(|delivery| {
            let trace = 1 + case * 4 + delivery;
            let mut spans: Vec<_> =
                spans.iter().map(|span| Span { trace_id: trace_id(trace), ..span.clone() }).collect();
            // All deliveries use the same call ids, and must not be taken for parts of one conversation.
            spans[0] = spans[0].clone().with("gen_ai.conversation.id", trace.to_string());
            if delivery > 0 {
                spans.extend(rng.choose_multiple(spans.clone(), 5));
                rng.shuffle(&mut spans);
            }
            let mut runs = Vec::new();
            for batch in spans.chunks([usize::MAX, 1, 3, 7][delivery as usize]) {
                runs.extend(
                    recorder.record(Signal::Traces, Encoding::Protobuf, &request(batch)).unwrap().runs,
                );
                if delivery > 0 && rng.u8(..6) == 0 {
                    sealer.seal(&runs).unwrap();
                }
            }
            sealer.seal(&runs).unwrap();
            let mut sealed = Sealed::from_json(&store.bundle(&run_id(trace)).unwrap().to_json());
            // Salts differ between deliveries, so commitments are compared by what they open to.
            for (seq, call) in (1..).zip(&mut sealed.calls) {
                for opened in
                    store.disclose(&run_id(trace), seq, &[]).iter().flat_map(|bundle| &bundle.disclosures)
                {
                    call[&opened.field] = opened.canonical.as_str().into();
                }
            }
            (sealed.calls, sealed.header["gaps"].take(), sealed.header["root"].take())
        });
        let deliveries: Vec<_> = deliveries.collect();
        deliveries.iter().for_each(|delivery| assert_eq!(delivery, &deliveries[0], "case {case}"));
    }
}
