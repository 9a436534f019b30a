//! The promises under faults, each against the sender's own list of what was acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep, spawn};
use std::time::Duration;

use spanseal::evidence::{Timestamp, Trust, verify};

use crate::support::*;

/// Sends calls of many runs at once, some again, and keeps the list of those acknowledged.
#[derive(Default)]
struct Sender {
    targets: Mutex<Vec<String>>,
    acknowledged: Mutex<BTreeMap<u64, BTreeSet<u64>>>,
    done: AtomicBool,
}

impl Sender {
    /// Sends from two threads for as long as `faults` runs.
    fn during(&self, faults: impl FnOnce()) {
        scope(|threads| {
            for seed in [1, 2] {
                threads.spawn(move || self.send(fastrand::Rng::with_seed(seed)));
            }
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(faults));
            self.done.store(true, Ordering::Relaxed);
            result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }

    fn aim(&self, servers: &[&Server]) {
        *self.targets.lock().unwrap() =
            servers.iter().map(|server| format!("http://{}/v1/traces", server.http)).collect();
    }

    fn send(&self, mut rng: fastrand::Rng) {
        while !self.done.load(Ordering::Relaxed) {
            sleep(Duration::from_millis(2));
            let Some(url) = rng.choice(self.targets.lock().unwrap().clone()) else { continue };
            let trace = self.count() / 40 + rng.u64(1..5);
            let ids: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.u64(2..60)).collect();
            // Some results are large enough to be stored outside the database.
            let call = |&id: &u64| {
                tool(trace, id, "a")
                    .with(ARGUMENTS, id)
                    .with(RESULT, "x".repeat(if id % 20 == 0 { 60_000 } else { 9 }))
            };
            let spans: Vec<_> = ids.iter().map(call).chain([root(trace)]).collect();
            match http("POST", &url, &[PROTOBUF], &request(&spans)).map(|reply| reply.status) {
                Ok(200) => self.acknowledged.lock().unwrap().entry(trace).or_default().extend(ids),
                Ok(status) => assert_eq!(status, 503, "a sender would drop its spans"),
                Err(_) => {}
            }
        }
    }

    fn count(&self) -> u64 {
        self.acknowledged.lock().unwrap().values().map(|ids| ids.len() as u64).sum()
    }

    fn await_more(&self) {
        let before = self.count();
        eventually("more is acknowledged", || (self.count() > before + 20).then_some(()));
    }

    /// Each acknowledged call is in its run's latest manifest once, opens, and was forwarded with its hash.
    fn check(&self, site: &Site, downstream: &Downstream) {
        eventually("all is sealed", || {
            site.json("runs --all").iter().all(|run| run["state"] == "sealed").then_some(())
        });
        eventually("all is forwarded", || (site.json("queue")[0]["queued_bytes"] == 0).then_some(()));
        let mut forwarded: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for span in downstream.spans() {
            let hashes = forwarded.entry((span.trace_id, const_hex::encode(span.span_id))).or_default();
            hashes.extend(text(&span.attributes, ARGUMENTS).map(String::from));
        }
        let store = site.store();
        let trust = Trust::keys(store.public_keys().unwrap());
        for (&trace, ids) in self.acknowledged.lock().unwrap().iter() {
            let file = store.bundle(&run_id(trace)).unwrap().to_json();
            let run = verify(file.as_bytes(), &trust, Timestamp::now()).unwrap().run.unwrap();
            assert_eq!(run.header.unwrap().gaps, []);
            for id in ids {
                let span_id = format!("{id:016x}");
                let lines: Vec<_> =
                    run.calls.iter().filter(|call| call.span_ids[0].to_string() == span_id).collect();
                assert_eq!(lines.len(), 1, "call {id} of run {trace}");
                let hash = format!("sha256:{}", lines[0].arguments.unwrap().sha256);
                assert_eq!(forwarded.get(&(trace_id(trace), span_id)), Some(&[hash].into()));
                assert_eq!(
                    store.disclose(&run_id(trace), lines[0].seq, &[]).unwrap().disclosures[0].canonical,
                    id.to_string()
                );
            }
        }
        site.run("ledger verify");
        println!("{} acknowledged calls checked", self.count());
    }
}

fn site(downstream: &Downstream) -> Site {
    Site::new(&format!(
        "seal: {{grace: 20ms, idle_timeout: 200ms}}\nexporters: {{otlp_http: {{endpoint: '{}'}}}}",
        downstream.url()
    ))
}

/// A server whose faults are switched by files in the site's folder `faults`.
fn serve_with_faults(site: &Site) -> Server {
    let library = FaultLibrary::build();
    site.start(library.command(site, SERVE))
}

#[test]
fn a_call_survives_a_kill_between_the_reply_and_the_seal() {
    let site = Site::new("");
    site.serve("--grace 1h").send(&[tool(1, 2, "lookup").with(ARGUMENTS, CANARY)]);
    let server = site.serve("--grace 50ms");
    server.send(&[root(1)]);
    assert_eq!(site.sealed(1).lines(&["tool", "outcome"]), "lookup/ok");
    assert!(!any_file_has(&site.path("."), CANARY.as_bytes()));
    assert_eq!(site.disclose(1, 1, "arguments"), format!("{CANARY:?}"));
}

/// `TEST_KILLS` sets how many.
#[test]
fn kills_at_random_moments_lose_and_double_nothing() {
    let (downstream, sender) = (Downstream::start(), Sender::default());
    let site = site(&downstream);
    let mut rng = fastrand::Rng::with_seed(9);
    let mut heads = BTreeMap::new();
    sender.during(|| {
        for _ in 0..std::env::var("TEST_KILLS").map_or(36, |kills| kills.parse().unwrap()) {
            let server = site.serve("");
            sender.aim(&[&server]);
            sleep(Duration::from_micros(rng.u64(..200_000)));
            // A checkpoint that has left the process must stay true whenever the process dies.
            let checkpoint = server.get("/api/trust/ledger/checkpoint").text();
            server.signal("KILL");
            sender.aim(&[]);
            heads.insert(checkpoint.lines().nth(1).unwrap().parse::<u64>().unwrap(), checkpoint);
        }
    });
    let server = site.serve("");
    assert!(sender.count() > 20 && heads.len() > 1);
    sender.check(&site, &downstream);
    for checkpoint in heads.values().rev().step_by(heads.len() / 40 + 1) {
        site.write("earlier", checkpoint);
        site.write("issuer.pem", site.run("key public"));
        site.run(&format!("ledger verify http://{} --key issuer.pem --checkpoint earlier", server.api));
    }
}

#[test]
fn two_servers_on_one_folder_share_one_ledger() {
    let (downstream, sender) = (Downstream::start(), Sender::default());
    let site = site(&downstream);
    let [first, second] = scope(|threads| {
        [(); 2].map(|()| threads.spawn(|| site.serve(""))).map(|thread| thread.join().unwrap())
    });
    sender.aim(&[&first, &second]);
    sender.during(|| {
        sender.await_more();
        site.write("spans.binpb", request(&[root(1), root(2)]));
        site.run("seal spans.binpb --out out");
        sender.await_more();
        sender.aim(&[&second]);
        drop(first);
        sender.await_more();
    });
    sender.check(&site, &downstream);
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn failed_writes_and_syncs_and_a_full_disk_are_never_acknowledged() {
    let (downstream, sender) = (Downstream::start(), Sender::default());
    let site = site(&downstream);
    let server = serve_with_faults(&site);
    sender.aim(&[&server]);
    sender.during(|| {
        for (trace, fault) in (1_000_000..).zip(["write", "sync", "full"].repeat(2)) {
            sender.await_more();
            site.write(&format!("faults/{fault}"), "1");
            let result = "x".repeat(if trace % 2 == 0 { 60_000 } else { 9 });
            assert_eq!(
                server
                    .post(
                        "/v1/traces",
                        &[PROTOBUF],
                        &request(&[root(trace), tool(trace, 2, "a").with(RESULT, result)])
                    )
                    .status,
                503
            );
            sleep(Duration::from_millis(100));
            fs::remove_file(site.path(&format!("faults/{fault}"))).unwrap();
        }
        sender.await_more();
    });
    drop(server);
    let _server = site.serve("");
    sender.check(&site, &downstream);
    let log = site.read("server.log");
    assert!(
        log.contains("disk is full; free some space")
            && log.contains("check the data folder's disk")
            && log.contains("works again"),
        "{log}"
    );
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_clock_step_neither_hurries_nor_holds_up_a_seal() {
    let site = Site::new("seal: {grace: 1s, idle_timeout: 1h}");
    let server = serve_with_faults(&site);
    let steps = |count| {
        eventually("the step is noticed", || {
            (site.read("server.log").matches("clock was stepped").count() >= count).then_some(())
        })
    };
    server.send(&[tool(1, 2, "a"), root(2)]);
    site.sealed(2);
    site.write("faults/clock", "86400");
    steps(1);
    server.send(&[root(3)]);
    site.sealed(3);
    assert!(site.fail(&format!("show {}", run_id(1))).contains("not sealed yet"));

    server.send(&[root(1)]);
    site.write("faults/clock", "-86400");
    assert_eq!(site.sealed(1).lines(&["tool"]), "a");
    steps(2);
    site.run("ledger verify");
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_server_whose_writer_or_sealer_dies_says_why_and_exits() {
    for thread in ["writer", "sealing"] {
        let site = Site::new("seal: {grace: 50ms}");
        let mut server = serve_with_faults(&site);
        server.send(&[tool(1, 2, "a")]);
        site.write(&format!("faults/panic-{thread}"), "1");
        // This gives the writer work. The process may end before it replies.
        let url = format!("http://{}/v1/traces", server.http);
        let reply = http("POST", &url, &[PROTOBUF], &request(&[root(2)]));
        if thread == "writer" {
            assert!(reply.is_err() || reply.is_ok_and(|reply| reply.status == 503));
        }
        assert_eq!(eventually("the server exits", || server.exit_status()).code(), Some(1));
        let log = site.read("server.log");
        let last = log.lines().rfind(|line| line.starts_with("error: ")).expect(&log);
        assert!(last.contains(&format!("the {thread} task has died")), "{log}");
        assert!(last.contains("Invalid argument"), "the cause is missing: {log}");

        let server = site.serve("");
        server.send(&[root(1)]);
        assert_eq!(site.sealed(1).lines(&["tool"]), "a");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_read_that_is_stuck_holds_up_no_acknowledgement() {
    let site = Site::new("api: {token: operator}");
    // A result of this size goes to a segment file, which a disclosure reads inside its transaction.
    site.seal(&[root(1), tool(1, 2, "a").with(RESULT, "x".repeat(60_000))]);
    let server = serve_with_faults(&site);
    site.write("faults/stall", "1");
    let url = format!("http://{}/api/runs/{}/disclosures", server.api, run_id(1));
    let disclosure =
        spawn(move || http("POST", &url, &[JSON, ("authorization", "Bearer operator")], br#"{"seq": 1}"#));
    eventually("the read is stuck", || site.path("faults/stalled").exists().then_some(()));

    let url = format!("http://{}/v1/traces", server.http);
    let sending = spawn(move || http("POST", &url, &[PROTOBUF], &request(&[root(2), tool(2, 2, "a")])));
    eventually("the spans get a reply", || sending.is_finished().then_some(()));
    assert_eq!(sending.join().unwrap().unwrap().status, 200);
    assert!(!disclosure.is_finished());

    fs::remove_file(site.path("faults/stall")).unwrap();
    assert_eq!(disclosure.join().unwrap().unwrap().status, 200);
}

#[test]
fn a_missing_or_wrong_key_is_an_error_and_is_never_replaced() {
    let (site, other) = (Site::new(""), Site::new(""));
    site.seal(&[root(1), tool(1, 2, "a").with(RESULT, "1")]);
    other.run("key public");
    let disclose = format!("disclose {} 1 --out call.json", run_id(1));
    for (name, command) in [("data/keys/signing.pem", SERVE), ("data/keys/vault.pem", &disclose)] {
        let right = site.read(name);
        fs::remove_file(site.path(name)).unwrap();
        assert!(site.fail(command).contains("is missing; restore it") && !site.path(name).exists());
        site.write(name, other.read(name));
        assert!(site.fail(command).contains("not the key that this store was made with"));
        site.write(name, "nonsense");
        assert!(site.fail(command).contains("does not hold a key"));
        site.write(name, right);
    }
}

#[test]
fn sealing_needs_no_vault_key() {
    let site = Site::new("policies: [{name: default, hide: [tool]}]");
    site.run("key public");
    fs::rename(site.path("data/keys/vault.pem"), site.path("offline.pem")).unwrap();
    site.seal(&[root(1), tool(1, 2, "a").with(RESULT, "1")]);
    fs::rename(site.path("offline.pem"), site.path("data/keys/vault.pem")).unwrap();
    assert_eq!([site.disclose(1, 1, "result"), site.disclose(1, 1, "tool")], ["1", r#""a""#]);
}

#[test]
fn a_run_that_cannot_be_sealed_is_set_aside_and_blocks_no_other() {
    let site = Site::new("");
    let server = site.serve("--grace 1h");
    server.send(&[root(1), tool(1, 2, "a")]);
    server.send(&[root(2), root(3)]);
    drop(server);
    let db = rusqlite::Connection::open(site.path("data/store.sqlite")).unwrap();
    db.execute_batch(
        "UPDATE parts SET records = substr(records, 1, 30) WHERE id = (SELECT min(id) FROM parts)",
    )
    .unwrap();
    let server = site.serve("--grace 20ms");
    site.sealed(2);
    site.sealed(3);
    eventually("it is set aside", || (server.metric("set_aside_runs") == 1.0).then_some(()));
    assert!(
        site.run("runs").contains("set aside: the store is damaged")
            && site.read("server.log").contains(&run_id(1))
    );
    assert_eq!(server.post("/v1/traces", &[PROTOBUF], &request(&[root(4)])).status, 200);
}

#[test]
fn damage_is_named_and_never_signed_or_handed_over() {
    let site = Site::new("");
    site.seal(&[root(1), tool(1, 2, "a").with(RESULT, "x".repeat(60_000))]);
    site.seal(&[root(2)]);
    site.write("data/segments/00000001", vec![0; 65_536]);
    assert!(site.fail(&format!("disclose {} 1 --out call.json", run_id(1))).contains("damaged"));

    let db = rusqlite::Connection::open(site.path("data/store.sqlite")).unwrap();
    db.execute_batch("UPDATE ledger SET nodes = zeroblob(32) WHERE position = 1").unwrap();
    site.write("spans.binpb", request(&[root(3)]));
    assert!(site.fail("seal spans.binpb --out out").contains("does not lead to its last checkpoint"));
    db.execute_batch("UPDATE identity SET version = 99").unwrap();
    assert!(site.fail("runs").contains("newer spanseal"));
    drop(db);

    let file = fs::read(site.path("data/store.sqlite")).unwrap();
    for damaged in [&file[..file.len() / 2], &file[100..]] {
        site.write("data/store.sqlite", damaged);
        assert!(site.fail(SERVE).contains("restore a backup"));
    }
}

#[test]
fn forwarded_copies_do_not_pile_up_on_disk() {
    let downstream = Downstream::start();
    let site = site(&downstream);
    site.configure(&(site.read("config.yaml") + "\nscrub: {other_telemetry: keep}"));
    let server = site.serve("");
    (1..=40).for_each(|trace| server.send(&[span(trace, 1, 0, "GET").with("note", "x".repeat(1 << 20))]));
    eventually("the first segment is gone", || {
        server.send(&[root(1)]);
        (!site.path("data/segments/00000001").exists()).then_some(())
    });
    assert!(site.path("data/segments/00000002").exists() && downstream.await_spans(40).len() >= 40);
}
