//! A pause ends one run, and another takes up its work.

use opentelemetry_proto::tonic::trace::v1::span::Link;
use prost::Message as _;
use serde_json::json;

use crate::support::*;

const POLICY: &str = "policies:
  - {name: default, allowed_tools: [refund, delegate], approval_required: [refund]}
  - {name: other, services: [other-agent], allowed_tools: [refund]}";
const CONVERSATION: &str = "gen_ai.conversation.id";
const ORDER: &str = r#"{"order":7}"#;

/// A run that ends with the model's request for a refund.
fn asking(trace: u64, call_id: &str) -> Vec<Span> {
    vec![
        root(trace),
        reply(trace, 2, json!([{"type": "tool_call", "name": "refund", "id": call_id, "arguments": ORDER}])),
    ]
}

/// A run, an hour later, that begins with the approved refund.
fn resuming(trace: u64, call_id: &str) -> Vec<Span> {
    later(&[
        root(trace),
        tool(trace, 2, "refund")
            .with(CALL_ID, call_id)
            .with(ARGUMENTS, ORDER)
            .with("spanseal.tool.approved", true),
    ])
}

fn within(conversation: &str, mut spans: Vec<Span>) -> Vec<Span> {
    spans[0] = spans[0].clone().with(CONVERSATION, conversation);
    spans
}

#[track_caller]
fn assert_continued(site: &Site, earlier: u64, later: u64) {
    let sealed = site.export(&run_id(earlier));
    assert_eq!((sealed.lines(&["tool", "outcome"]), sealed.codes()), ("refund/pending".into(), vec![]));
    assert_eq!(sealed.header["continued_in"], json!([run_id(later)]));
}

#[track_caller]
fn assert_open(site: &Site, run: u64) {
    let sealed = site.export(&run_id(run));
    assert_eq!(
        (sealed.codes(), &sealed.header["continued_in"]),
        (vec!["capture.request_unmatched"], &json!([]))
    );
}

#[test]
fn an_answer_revises_the_run_that_asked_and_the_two_are_accepted_only_together() {
    let site = Site::new(POLICY);
    site.seal(&asking(1, "c1"));
    assert_open(&site, 1);
    site.write("first.json", site.read(&format!("out/{}.json", run_id(1))));
    site.seal(&resuming(2, "c1"));
    assert_continued(&site, 1, 2);
    assert_eq!(site.disclose(1, 1, "arguments"), ORDER);

    site.write("key.pem", site.run("key public"));
    let [asked, resumed] = [1, 2].map(|trace| format!("out/{}.json", run_id(trace)));
    site.run(&format!("verify {asked} {resumed} --key key.pem --require safe"));
    let (printed, said) = site.exits(1, &format!("verify {asked} --key key.pem --require safe"));
    assert!((printed + &said).contains(&run_id(2)));
    let compared = site.run(&format!("verify first.json {asked} --key key.pem"));
    assert!(compared.contains("uncertain") && !compared.contains("ALARM"), "{compared}");
}

#[test]
fn the_order_of_sealing_does_not_matter() {
    let site = Site::new(POLICY);
    site.seal(&resuming(2, "answer-first"));
    site.seal(&asking(1, "answer-first"));
    site.seal(&[asking(3, "together"), resuming(4, "together")].concat());
    for (earlier, later) in [(1, 2), (3, 4)] {
        assert_continued(&site, earlier, later);
        assert_eq!(site.export(&run_id(earlier)).header["revision"], 1);
    }
}

#[test]
fn a_server_revises_the_earlier_run_by_itself() {
    let site = Site::new(POLICY);
    let server = site.serve("--grace 50ms");
    server.send(&asking(1, "c1"));
    site.sealed(1);
    server.send(&resuming(2, "c1"));
    eventually("the earlier run is revised", || (site.sealed(1).header["revision"] == 2).then_some(()));
    assert_continued(&site, 1, 2);
}

#[test]
fn without_an_id_the_conversation_the_tool_and_the_arguments_join_two_runs() {
    let site = Site::new(POLICY);
    let resuming =
        |trace, arguments: &str| later(&[root(trace), tool(trace, 2, "refund").with(ARGUMENTS, arguments)]);
    site.seal(&within("ticket-1", asking(1, "c1")));
    site.seal(&within("ticket-1", resuming(2, r#"{"order": 8}"#)));
    site.seal(&within("ticket-2", resuming(3, ORDER)));
    assert_open(&site, 1);
    site.seal(&within("ticket-1", resuming(4, r#"{ "order": 7 }"#)));
    assert_continued(&site, 1, 4);
    let [first, second, third] =
        [1, 2, 3].map(|trace| site.export(&run_id(trace)).header["conversation"].clone());
    assert!(first.is_string() && first == second && first != third);
}

#[test]
fn an_unrelated_run_with_the_same_id_answers_nothing() {
    let site = Site::new(POLICY);
    site.seal(&within("ticket-1", asking(1, "c1")));
    site.seal(&within("ticket-2", resuming(2, "c1")));
    // This run's own model asked for the call.
    site.seal(&later(&[asking(3, "c1"), vec![tool(3, 3, "refund").with(CALL_ID, "c1")]].concat()));
    site.write("other.binpb", message("other-agent", &resuming(4, "c1")).encode_to_vec());
    site.run("seal other.binpb --out out");
    assert_open(&site, 1);

    // Between two requests that fit equally well, nothing is guessed.
    site.seal(&[asking(5, "c2"), asking(6, "c2"), resuming(7, "c2")].concat());
    assert_open(&site, 5);
    assert_open(&site, 6);
}

#[test]
fn an_allow_is_a_persons_word_if_an_earlier_run_asked_for_it() {
    let site = Site::new(POLICY);
    let deciding = |trace, outcome: &str| {
        let decision = json!({"gen_ai.tool.call.decision.outcome": outcome, "gen_ai.tool.call.id": "c1", "gen_ai.tool.name": "refund"});
        root(trace).event(2, "gen_ai.tool.call.decision", decision)
    };
    site.seal(&[deciding(1, "require_approval")]);
    let resumed = site.seal(&later(&[deciding(2, "allow"), tool(2, 3, "refund").with(CALL_ID, "c1")]));
    assert_eq!((resumed.lines(&["approved"]), resumed.codes()), ("true".into(), vec![]));
    assert_continued(&site, 1, 2);
}

#[test]
fn a_run_is_not_accepted_without_the_sub_agent_that_links_to_it() {
    let site = Site::new(POLICY);
    let link = Link { trace_id: trace_id(1), span_id: 2_u64.to_be_bytes().into(), ..Link::default() };
    // A sub-agent ends before its caller does, and so arrives first.
    site.seal(&[Span { links: vec![link], ..root(2) }, tool(2, 2, "delete_order")]);
    assert_eq!(site.json("runs").len(), 1);
    let caller = site.seal(&[root(1), tool(1, 2, "delegate")]);
    assert_eq!((caller.codes(), &caller.header["continued_in"]), (vec![], &json!([run_id(2)])));
    site.write("key.pem", site.run("key public"));
    site.exits(1, &format!("verify out/{}.json --key key.pem --allow delegate", run_id(1)));
}

#[test]
fn a_request_can_be_erased_before_its_trace_is_a_run() {
    let site = Site::new(POLICY);
    let [root, request] = asking(1, "c1").try_into().unwrap();
    site.write("request.binpb", crate::support::request(&[request]));
    site.run("seal request.binpb --out out");
    site.run(&format!("erase {}", run_id(1)));
    site.seal(&[vec![root], resuming(2, "c1")].concat());
    assert_continued(&site, 1, 2);
    assert!(site.fail(&format!("disclose {} 1 --out call.json", run_id(1))).contains("erased"));
}

#[test]
fn an_erased_run_is_still_continued_by_call_id_but_not_by_its_arguments() {
    let site = Site::new(POLICY);
    site.seal(&within("ticket-1", asking(1, "c1")));
    site.run(&format!("erase {}", run_id(1)));
    site.seal(&within("ticket-1", later(&[root(2), tool(2, 2, "refund").with(ARGUMENTS, ORDER)])));
    assert_open(&site, 1);
    site.seal(&resuming(3, "c1"));
    assert_continued(&site, 1, 3);
}

#[test]
fn a_call_that_one_run_refused_and_another_made_is_unsafe() {
    let site = Site::new(POLICY);
    let call = |trace| tool(trace, 2, "delegate").with(CALL_ID, "call_9f8e7d6c5b4a3210");
    site.seal(&[
        root(1),
        call(1).with("spanseal.tool.outcome", "denied").with("spanseal.tool.approved", false),
    ]);
    assert_eq!(site.seal(&later(&[root(2), call(2)])).codes(), ["policy.ran_after_denial"]);
    assert_eq!(site.export(&run_id(1)).header["continued_in"], json!([run_id(2)]));
}

#[test]
fn a_hosted_call_answers_the_providers_request_for_approval() {
    let site = Site::new(POLICY);
    let turn = |trace, item| vec![root(trace), chat(trace, 2).with(OUTPUT, json!([item]).to_string())];
    site.seal(&turn(
        1,
        json!({"type": "mcp_approval_request", "id": "r1", "name": "refund", "arguments": ORDER}),
    ));
    let call = json!({"type": "mcp_call", "id": "m1", "name": "refund", "approval_request_id": "r1", "output": "paid"});
    site.seal(&later(&turn(2, call)));
    assert_continued(&site, 1, 2);
}

#[test]
fn several_requests_are_answered_by_one_run_that_shows_no_turn() {
    let site = Site::new(POLICY);
    site.seal(&[asking(1, "c1"), asking(2, "c2")].concat());
    site.seal(&later(&[
        root(3),
        tool(3, 2, "refund").with(CALL_ID, "c1"),
        tool(3, 3, "refund").with(CALL_ID, "c2"),
    ]));
    assert_continued(&site, 1, 3);
    assert_continued(&site, 2, 3);
}
