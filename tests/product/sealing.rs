//! When runs are sealed, under which policy, and what a later span does.

use serde_json::json;

use crate::support::*;

fn state(site: &Site, trace: u64) -> Option<String> {
    Some(site.json("runs").into_iter().find(|run| run["run_id"] == run_id(trace))?["state"].as_str()?.into())
}

#[test]
fn each_timer_waits_for_its_own_kind_of_run() {
    let site = Site::new("seal: {grace: 50ms, remote_grace: 1h, idle_timeout: 2h}");
    let server = site.serve("");
    let remote = |trace| Span { flags: 0x301, ..root(trace).under(99) };
    server.send(&[tool(1, 2, "a"), remote(2), tool(2, 2, "a"), root(3).under(99), tool(3, 2, "a")]);
    server.send(&[root(4)]);
    assert!(site.sealed(4).calls.is_empty());
    server.send(&[tool(1, 3, "b"), root(1)]);
    let late_root = site.sealed(1);
    assert_eq!((late_root.lines(&["tool"]), &late_root.header["revision"]), ("a b".into(), &json!(1)));
    assert_eq!([2, 3].map(|trace| state(&site, trace).unwrap()), ["open", "open"]);
    drop(server);

    site.configure("seal: {grace: 1h, remote_grace: 50ms, idle_timeout: 2h}");
    let server = site.serve("");
    server.send(&[remote(5), tool(5, 2, "a")]);
    assert_eq!([2, 5].map(|trace| site.sealed(trace).header["root"].take()), ["remote", "remote"]);
    assert_eq!(state(&site, 3).unwrap(), "open");
    drop(server);

    site.configure("seal: {idle_timeout: 50ms}");
    let _server = site.serve("");
    assert_eq!(site.sealed(3).gaps(), ["capture.root_missing"]);
}

#[test]
fn a_run_that_never_goes_quiet_is_sealed_all_the_same() {
    let site = Site::new("seal: {grace: 1h, remote_grace: 20ms, idle_timeout: 1h, max_open: 200ms}");
    let server = site.serve("");
    let mut ids = 2..;
    eventually("it has a revision", || {
        server.send(&[tool(1, ids.next()?, "a")]);
        (site.json("runs")[0]["revision"] != 0).then_some(())
    });
}

#[test]
fn an_ordinary_root_counts_whether_it_comes_first_or_last() {
    let site = Site::new("");
    let server = site.serve("--grace 50ms");
    server.send(&[span(1, ROOT, 0, "POST /chat"), span(3, ROOT, 0, "GET /health")]);
    // Enough other traces to push the first root out of memory and into the index.
    for first in [1000, 21_000] {
        server.send(&(first..first + 20_000).map(|trace| span(trace, ROOT, 0, "GET")).collect::<Vec<_>>());
    }
    server.send(&[tool(1, 2, "a"), tool(2, 2, "a")]);
    server.send(&[span(2, ROOT, 0, "POST /chat")]);
    for trace in [1, 2] {
        let header = site.sealed(trace).header;
        assert_eq!((&header["root"], &header["service"]), (&json!("local"), &json!("support-agent")));
    }
    assert_eq!(site.json("runs").len(), 2);
}

#[test]
fn a_late_call_makes_a_revision_and_leaves_the_seal_as_it_was() {
    let site = Site::new("");
    let first = site.seal(&[root(1), tool(1, 3, "a").with(RESULT, "1")]);
    site.write("first.json", site.read("run.json"));
    assert_eq!(site.seal(&[span(1, 9, ROOT, "GET")]).payload(), first.payload());
    let second = site.seal(&[tool(1, 2, "b")]);
    assert_eq!(
        (second.lines(&["tool"]), &second.header["supersedes"]),
        ("b a".into(), &first.payload()["id"])
    );
    assert_eq!(second.calls[1]["result"], first.calls[0]["result"]);
    assert!(site.run("verify first.json run.json --key issuer.pem").contains("Added       call 1 (b)"));
    assert_eq!(
        site.export(first.payload()["id"].as_str().unwrap()).bundle["manifest"],
        first.bundle["manifest"]
    );
}

#[test]
fn a_call_that_vanishes_between_revisions_is_an_alarm() {
    let site = Site::new("");
    let other = Site::new(&format!("keys: '{}'", site.path("data/keys").display()));
    site.seal(&[root(1), tool(1, 2, "embarrassing")]);
    other.seal(&[root(1)]);
    site.write("forked.json", other.read("run.json"));
    assert!(site.exits(1, "verify run.json forked.json --key issuer.pem").0.contains("two manifests"));
    other.seal(&[tool(1, 3, "harmless")]);
    site.write("rewritten.json", other.read("run.json"));
    assert!(site.exits(1, "verify run.json rewritten.json --key issuer.pem").0.contains("ALARM"));
}

#[test]
fn the_verdict_follows_the_policy() {
    let site = Site::new(
        "policies:
          - {name: support, services: [support-agent], allowed_tools: [refund, 'lookup_*'], approval_required: [refund]}
          - {name: default, allowed_tools: []}",
    );
    let stated = |trace, name, outcome: &str| tool(trace, 2, name).with("spanseal.tool.outcome", outcome);
    for (call, verdict, codes) in [
        (tool(1, 2, "lookup_order"), "safe", ""),
        (tool(2, 2, "refund").with("spanseal.tool.approved", true), "safe", ""),
        (tool(3, 2, "refund"), "uncertain", "policy.approval_unknown"),
        (stated(4, "delete", "denied"), "uncertain", "policy.unlisted_attempt"),
        (stated(5, "delete", "error"), "unsafe", "policy.unlisted_tool"),
        (span(6, 2, ROOT, "execute_tool"), "uncertain", "capture.tool_unnamed"),
    ] {
        let root =
            Span { trace_id: call.trace_id.clone(), ..root(0) }.with("spanseal.allowed_tools", json!(["*"]));
        let sealed = site.seal(&[root, call]);
        assert_eq!(
            (sealed.payload()["verdict"].as_str().unwrap(), sealed.codes().join(" ")),
            (verdict, codes.into())
        );
    }
}

#[test]
fn an_applications_own_list_can_convict_it_but_not_clear_it() {
    let site = Site::new("");
    let declaring =
        |trace| root(trace).with("spanseal.allowed_tools", json!(["a"])).with("spanseal.call_count", 1);
    let kept = site.seal(&[declaring(1), tool(1, 2, "a")]);
    assert_eq!(
        (kept.codes(), &kept.payload()["confidence"]),
        (vec!["policy.no_agreed_list"], &json!("high"))
    );
    assert_eq!(site.seal(&[declaring(2), tool(2, 2, "b")]).payload()["verdict"], "unsafe");
}

#[test]
fn hidden_names_open_on_request_and_keep_their_commitments() {
    let site =
        Site::new("policies: [{name: default, allowed_tools: [classified], hide: [tool, agent, service]}]");
    let first = site.seal(&[root(1), tool(1, 2, "classified"), tool(1, 3, "classified")]);
    assert!(!site.read("run.json").contains("classified") && !site.read("run.json").contains("support"));
    assert_ne!(first.calls[0]["tool"], first.calls[1]["tool"]);
    assert!(site.run("verify run.json --key issuer.pem").contains("rest on the issuer's word: policy."));
    assert!(site.exits(1, "verify run.json --key issuer.pem --require safe").0.contains("hidden"));

    let second = site.seal(&[tool(1, 4, "other")]);
    assert_eq!(
        (&second.calls[..2], &second.header["allowed_tools"]),
        (&first.calls[..], &first.header["allowed_tools"])
    );
    assert_eq!(second.payload()["verdict"], "unsafe");
    assert_eq!(
        [site.disclose(1, 1, "tool"), site.disclose(1, 0, "allowed_tools")],
        [r#""classified""#, r#"["classified"]"#]
    );
}
