//! Stopping on SIGTERM, as in a pod: nothing that was acknowledged is lost.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::support::*;

#[test]
fn spans_that_come_after_sigterm_are_received_and_sealed_by_the_next_server() {
    let site = Site::new("drain: 1h");
    let server = site.serve("");
    server.send(&[tool(1, 2, "search")]);
    assert_eq!(server.get("/readyz").status, 200);

    server.signal("TERM");
    eventually("it is no longer ready", || (server.get("/readyz").status == 503).then_some(()));
    assert_eq!(server.get("/healthz").status, 200);
    server.send(&[tool(1, 3, "fetch"), root(1)]);
    // A second signal ends the drain.
    server.signal("TERM");
    assert!(server.wait().success());

    let _next = site.serve("--grace 50ms");
    let sealed = site.sealed(1);
    assert_eq!(sealed.lines(&["tool"]), "search fetch");
    assert!(!sealed.gaps().iter().any(|gap| gap.contains("root")), "{:?}", sealed.gaps());
}

#[test]
fn every_span_acknowledged_around_a_stop_is_stored_and_reaches_a_slow_next_hop() {
    let hop = Downstream::start();
    hop.answer(|_, _| {
        thread::sleep(Duration::from_millis(300));
        200
    });
    let site = Site::new(&format!("drain: 200ms\nexporters: {{otlp_http: {{endpoint: '{}'}}}}", hop.url()));
    let server = site.serve("");
    let (url, traces) = (format!("http://{}/v1/traces", server.http), AtomicU64::new(1));
    let acknowledged = Mutex::new(BTreeSet::new());
    let send_until_it_ends = || {
        for _ in 0..100_000 {
            let trace = traces.fetch_add(1, Ordering::Relaxed);
            let Ok(reply) = http("POST", &url, &[PROTOBUF], &request(&[tool(trace, 2, "search")])) else {
                return;
            };
            match reply.status {
                200 => drop(acknowledged.lock().unwrap().insert(run_id(trace))),
                status => assert!([429, 503].contains(&status), "{status} is not retryable"),
            }
        }
    };
    thread::scope(|scope| {
        (0..4).for_each(|_| drop(scope.spawn(send_until_it_ends)));
        eventually("traffic flows", || (acknowledged.lock().unwrap().len() > 50).then_some(()));
        server.signal("TERM");
        assert!(server.wait().success());
    });

    let acknowledged = acknowledged.into_inner().unwrap();
    let stored = site.json("runs").iter().map(|run| run["run_id"].as_str().unwrap().to_owned()).collect();
    assert!(acknowledged.is_subset(&stored));
    let _next = site.serve("");
    let forwarded = || hop.spans().iter().map(|span| const_hex::encode(&span.trace_id)).collect();
    eventually("all is forwarded", || acknowledged.is_subset(&forwarded()).then_some(()));
}

#[test]
fn a_next_hop_and_a_bucket_that_never_answer_do_not_hold_up_the_stop() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = format!("endpoint: 'http://{}', timeout: 1h", silent.local_addr().unwrap());
    let site = Site::new(&format!(
        "drain: 0s\nexporters: {{otlp_http: {{{peer}}}}}\n\
         delivery: {{s3: {{{peer}, bucket: evidence, access_key_id: id, secret_access_key: secret}}}}"
    ));
    let server = site.serve("--grace 50ms");
    server.send(&[root(1)]);
    eventually("the bundle is under way", || (server.metric("delivery_lag_seconds") > 0.0).then_some(()));

    server.signal("TERM");
    let stopping = thread::spawn(|| server.wait());
    eventually("it has stopped", || stopping.is_finished().then_some(()));
    assert!(stopping.join().unwrap().success());
    let next = site.serve("");
    assert!(next.metric("queue_bytes") > 0.0);
    assert_eq!(next.metric("delivery_backlog_bundles"), 1.0);
}

#[test]
fn with_json_logs_every_line_is_an_object() {
    let site = Site::new("log: {encoding: json}\ndrain: 0s\ndelivery: {folder: \"blocked/a\\nb\"}");
    site.write("blocked", "");
    let server = site.serve("--grace 50ms");
    server.send(&[root(1), tool(1, 2, "search").with(ARGUMENTS, CANARY)]);
    eventually("an error is logged", || site.read("server.log").contains("ERROR").then_some(()));
    server.signal("TERM");
    assert!(server.wait().success());

    let log = site.read("server.log");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(
        lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string()))
    );
    assert!(lines.iter().any(|line| line["message"].as_str().unwrap().starts_with("stopping")));
    assert!(!log.contains(CANARY));
}
