//! The queue, and the next hop's moods.

use crate::support::*;

fn site(downstream: &Downstream, queue: &str) -> Site {
    let retry = "retry_on_failure: {initial_interval: 20ms, max_interval: 50ms}";
    Site::new(&format!(
        "seal: {{grace: 50ms}}\nexporters: {{otlp_http: {{endpoint: '{}', {retry}, sending_queue: {{{queue}}}}}}}",
        downstream.url()
    ))
}

#[test]
fn a_resend_is_one_line_and_is_forwarded_with_the_manifests_hashes() {
    let downstream = Downstream::start();
    let site = site(&downstream, "");
    let server = site.serve("");
    let call = tool(1, 2, "a").with(ARGUMENTS, CANARY).with(RESULT, "1");
    server.send(&[root(1), call.clone(), call.clone()]);
    server.send(std::slice::from_ref(&call));
    let first = site.sealed(1);
    server.send(&[call, root(1)]);
    let calls: Vec<_> =
        downstream.await_spans(6).into_iter().filter(|span| span.name == "execute_tool a").collect();
    assert_eq!((site.sealed(1).payload(), first.calls.len(), calls.len()), (first.payload(), 1, 4));
    for (key, field) in [(ARGUMENTS, "arguments"), (RESULT, "result")] {
        let hash = format!("sha256:{}", first.calls[0][field]["sha256"].as_str().unwrap());
        assert!(calls.iter().all(|span| text(&span.attributes, key) == Some(&hash)));
    }

    let notice = eventually("the seal is announced", || logs_in(downstream.bodies("logs").first()?).pop());
    assert_eq!(
        (notice.trace_id, text(&notice.attributes, "spanseal.receipt.id")),
        (trace_id(1), first.payload()["id"].as_str())
    );
}

#[test]
fn sealing_goes_on_without_the_next_hop_and_nothing_is_lost_to_a_kill() {
    let downstream = Downstream::start();
    downstream.answer(|_, _| 503);
    let site = site(&downstream, "");
    let server = site.serve("");
    let many: Vec<_> = (2..1000).map(|id| tool(2, id, "a")).collect();
    server.send(&[root(1), tool(1, 2, "a")]);
    server.send(&many);
    assert_eq!(site.sealed(1).calls.len(), 1);
    drop(server);
    let server = site.serve("");
    downstream.answer(|_, _| 200);
    assert_eq!(downstream.await_spans(1000).len(), 1000);
    eventually("the queue is empty", || (server.metric("queue_bytes") == 0.0).then_some(()));
}

#[test]
fn requests_are_split_to_fit_the_next_hop() {
    let downstream = Downstream::start();
    let site = site(&downstream, "");
    site.configure(&(site.read("config.yaml") + "\nscrub: {keep: [note]}"));
    let server = site.serve("");
    let spans: Vec<_> =
        (2..62).map(|id| span(1, id, ROOT, "GET").with("note", "x".repeat(100_000))).collect();
    downstream.answer(|_, body| if body.len() > 4 << 20 { 500 } else { 200 });
    server.send(&spans);
    assert_eq!(downstream.await_spans(60).len(), 60);
    downstream.answer(|_, body| if body.len() > 300_000 { 413 } else { 200 });
    server.send(&spans);
    assert_eq!(downstream.await_spans(120).len(), 120);
}

#[test]
fn what_is_refused_for_good_is_set_aside_and_blocks_nothing() {
    let downstream = Downstream::start();
    downstream.answer(|_, body| if contains(body, "poison") { 400 } else { 200 });
    let site = site(&downstream, "");
    let server = site.serve("");
    server.send(&[span(1, 2, 0, "poison")]);
    eventually("it is set aside", || (server.metric("set_aside_bytes") > 0.0).then_some(()));
    server.send(&[span(2, 2, 0, "GET")]);
    assert_eq!(downstream.await_spans(1)[0].name, "GET");

    downstream.answer(|_, _| 200);
    assert_eq!(site.json("queue --retry")[0]["set_aside_bytes"], 0);
    assert_eq!(downstream.await_spans(2)[1].name, "poison");
}

#[test]
fn refused_copies_fill_the_queue_until_they_are_discarded() {
    let downstream = Downstream::start();
    downstream.answer(|_, _| 401);
    let site = site(&downstream, "max_bytes: 10");
    let server = site.serve("");
    server.send(&[span(1, 2, 0, "GET")]);
    eventually("it is set aside", || (server.metric("set_aside_bytes") > 0.0).then_some(()));
    downstream.answer(|_, _| 200);
    assert_eq!(server.post("/v1/traces", &[PROTOBUF], &request(&[span(2, 2, 0, "GET")])).status, 503);

    assert_eq!(site.json("queue --discard")[0]["set_aside_bytes"], 0);
    server.send(&[span(2, 2, 0, "GET")]);
    assert_eq!(downstream.await_spans(1)[0].trace_id, trace_id(2));
}

#[test]
fn a_full_queue_records_the_evidence_and_asks_for_a_retry() {
    let downstream = Downstream::start();
    downstream.answer(|_, _| 503);
    let site = site(&downstream, "max_bytes: 100");
    let server = site.serve("");
    server.send(&[root(1)]);
    let reply = server.post("/v1/traces", &[PROTOBUF], &request(&[root(2), tool(2, 2, "a")]));
    assert!(reply.status == 503 && reply.headers.contains_key("retry-after"));
    assert_eq!(site.sealed(2).lines(&["tool"]), "a");
}

#[test]
fn the_operator_can_drop_the_oldest_copies_instead() {
    let downstream = Downstream::start();
    downstream.answer(|_, _| 503);
    let site = site(&downstream, "max_bytes: 500, drop_oldest: true");
    let server = site.serve("");
    (1..=20).for_each(|trace| server.send(&[span(trace, 2, 0, "GET")]));
    eventually("the queue is within its size", || (server.metric("queue_bytes") <= 500.0).then_some(()));
    assert!(server.metric("forward_dropped_bytes_total") > 0.0);
    downstream.answer(|_, _| 200);
    eventually("the newest arrives", || {
        downstream.spans().into_iter().find(|span| span.trace_id == trace_id(20))
    });
    assert!(downstream.spans().iter().all(|span| span.trace_id != trace_id(1)));
}

#[test]
fn grpc_carries_the_copies_to_a_second_instance() {
    let (first, second) = (Site::new(""), Site::new(""));
    let next = second.serve("--grace 50ms");
    let server = first.serve(&format!("--forward grpc://{}", next.grpc));
    server.send(&[root(1), tool(1, 2, "a").with(ARGUMENTS, CANARY)]);
    assert_eq!(second.sealed(1).lines(&["tool"]), "a");
    assert!(second.disclose(1, 1, "arguments").starts_with("\"sha256:"));
}
