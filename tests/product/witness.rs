//! `spanseal witness`, and a log that submits to it.

use std::io::{BufRead as _, BufReader};
use std::net::TcpListener;
use std::process::{Child, Stdio};

use ed25519_dalek::SigningKey;
use serde_json::Value;
use spanseal::evidence::{Checkpoint, Hash, KeyRole, NoteKey, merkle};

use crate::ledger::{embedded, restore};
use crate::support::*;

/// A client's witness, which keeps its state in the site's folder `client`. It is killed when dropped.
struct Witness {
    child: Child,
    address: String,
    key: String,
}

impl Witness {
    /// `logs` has a verifier key on each line.
    fn start(site: &Site, logs: &str) -> Self {
        let logs: String = logs.lines().map(|log| format!(" --log {log}")).collect();
        let mut command = site.command(&format!("witness --data client --listen 127.0.0.1:0{logs}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let (address, key) =
            line.trim().strip_prefix("listening witness=").unwrap().split_once(" key=").unwrap();
        Self { child, address: address.into(), key: key.into() }
    }

    /// Starts one for the site's log, and has the site submit to it.
    fn of(site: &Site) -> Self {
        site.run("key public");
        let witness = Self::start(site, &site.run("ledger key"));
        site.configure(&settings(&witness.address, &witness.key, "60s"));
        witness
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn settings(address: &str, key: &str, timeout: &str) -> String {
    format!(
        "ledger: {{interval: 50ms, wait: 60s, timeout: {timeout}, witnesses: [{{endpoint: 'http://{address}', key: '{key}'}}]}}
seal: {{grace: 50ms}}
api: {{token: secret}}
"
    )
}

/// What the client's policy makes of a file.
#[track_caller]
fn judge(site: &Site, status: i32, file: &str) -> Value {
    let line = format!("verify {file} --key issuer.pem --policy client/witness/policy --json");
    serde_json::from_str(&site.exits(status, &line).0).unwrap()
}

#[test]
fn the_witness_refuses_a_fork_also_after_its_restart() {
    let site = Site::new("");
    let key = SigningKey::from_bytes(&[1; 32]);
    let log = NoteKey::new("example.com/log", KeyRole::Log, key.verifying_key().into()).to_string();
    let submit = |witness: &Witness, origin: &str, key: &SigningKey, old: u64, entries: &str| {
        use base64::Engine as _;
        let leaves: Vec<_> = entries.bytes().map(|entry| merkle::leaf([entry])).collect();
        let size = leaves.len() as u64;
        let proof = merkle::consistency_ranges(old, size).into_iter().map(|range| {
            let root = merkle::root(&leaves[range.start as usize..range.end as usize]);
            base64::prelude::BASE64_STANDARD.encode(root.0) + "\n"
        });
        let note = Checkpoint { origin: origin.into(), size, root: merkle::root(&leaves) }.sign(key);
        let body = format!("old {old}\n{}\n{note}", proof.collect::<String>());
        http("POST", &format!("http://{}/add-checkpoint", witness.address), &[], body.as_bytes()).unwrap()
    };
    let add = |witness: &Witness, old, entries| submit(witness, "example.com/log", &key, old, entries);

    let witness = Witness::start(&site, &log);
    assert_eq!(submit(&witness, "example.com/other", &key, 0, "abc").status, 404);
    assert_eq!(submit(&witness, "example.com/log", &SigningKey::from_bytes(&[2; 32]), 0, "abc").status, 403);
    assert_eq!(add(&witness, 0, "abc").status, 200);
    assert!(
        site.fail(&format!("witness --data client --listen 127.0.0.1:0 --log {log}"))
            .contains("another witness")
    );
    let first_key = witness.key.clone();
    drop(witness);

    let witness = Witness::start(&site, &log);
    assert_eq!(witness.key, first_key);
    let stale = add(&witness, 0, "xyzw");
    assert_eq!((stale.status, stale.text()), (409, "3\n".into()));
    assert_eq!(stale.headers["content-type"], "text/x.tlog.size");
    for (entries, status) in [("abx", 422), ("abxd", 422), ("ab", 400), ("abc", 200)] {
        assert_eq!(add(&witness, 3, entries).status, status, "{entries}");
    }
    let statuses = std::thread::scope(|scope| {
        let rivals =
            ["abcd", "abce", "abcf", "abcg"].map(|entries| scope.spawn(|| add(&witness, 3, entries).status));
        rivals.map(|rival| rival.join().unwrap())
    });
    assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), 1, "{statuses:?}");

    let name = Hash::of("example.com/log");
    let shown = http("GET", &format!("http://{}/{name}/checkpoint", witness.address), &[], &[]).unwrap();
    assert!(shown.text().starts_with("example.com/log\n4\n") && shown.text().contains("— spanseal-witness/"));
    drop(witness);
    site.write(&format!("client/witness/{name}.checkpoint"), "");
    assert!(
        site.fail(&format!("witness --data client --listen 127.0.0.1:0 --log {log}")).contains("damaged")
    );
}

#[test]
fn exports_use_the_earliest_vouched_checkpoint_also_after_a_rotation() {
    let site = Site::new("");
    let witness = Witness::of(&site);
    site.seal(&[root(1), tool(1, 2, "lookup").with(ARGUMENTS, CANARY)]);
    judge(&site, 0, &format!("out/{}.json", run_id(1)));
    drop(witness);

    // The old key's last checkpoint is still unvouched when the new key has signed.
    site.seal(&[root(2)]);
    site.seal(&[root(3)]);
    site.run("key rotate");
    site.seal(&[root(4)]);
    let _witness = Witness::of(&site);
    for (trace, size) in [(4, 4), (1, 1), (2, 3), (3, 3)] {
        site.export(&run_id(trace));
        assert_eq!(judge(&site, 0, "run.json")["ledger"]["size"], size);
    }
    site.disclose(1, 1, "arguments");
    assert_eq!(judge(&site, 0, "call.json")["ledger"]["size"], 1);
    site.run("ledger verify");
}

#[test]
fn an_outage_stops_no_sealing_and_the_export_says_so() {
    let site = Site::new("");
    assert!(!site.serve("").get("/metrics").text().contains("witness_lag"));
    let key = Witness::of(&site).key.clone();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    site.configure(&settings(&silent.local_addr().unwrap().to_string(), &key, "200ms"));
    let server = site.serve("");
    server.send(&[root(1)]);
    site.sealed(1);
    eventually("the lag shows", || (server.metric("witness_lag_seconds") > 0.0).then_some(()));
    for export in [format!("export {} --out run.json", run_id(1)), "export --all --out all".into()] {
        assert!(site.exits(0, &export).1.contains("not vouched for by spanseal-witness/"));
    }
    judge(&site, 1, "run.json");
    // Without the server's settings, an export still knows who is missing.
    site.configure("ledger: {wait: 100ms}");
    assert!(site.exits(0, &format!("export {}", run_id(1))).1.contains("not vouched for"));
    drop(server);

    let _witness = Witness::of(&site);
    let server = site.serve("");
    site.configure("ledger: {wait: 60s}");
    server.send(&[root(2)]);
    site.sealed(2);
    judge(&site, 0, "run.json");
    assert_eq!(server.metric("witness_lag_seconds"), 0.0);
}

#[test]
fn replicas_and_commands_that_submit_at_once_raise_no_false_alarm() {
    let site = Site::new("");
    let _witness = Witness::of(&site);
    let replicas = [site.serve(""), site.serve("")];
    site.write("issuer.pem", site.run("key public"));
    std::thread::scope(|scope| {
        for worker in 0..4 {
            let (site, replica) = (&site, &replicas[worker % 2]);
            scope.spawn(move || {
                for trace in (1..=4).map(|number| 10 * worker as u64 + number) {
                    replica.send(&[root(trace)]);
                    site.run(&format!("export {} --seal --out {trace}.json", run_id(trace)));
                    judge(site, 0, &format!("{trace}.json"));
                }
            });
        }
    });
    assert_eq!(site.json("ledger verify")[0]["receipts"], 16);
}

#[test]
fn delivered_bundles_wait_for_their_cosignature() {
    let site = Site::new("");
    let _witness = Witness::of(&site);
    let slow = site.read("config.yaml").replace("interval: 50ms", "interval: 2s");
    site.configure(&format!("{slow}delivery: {{folder: delivered}}"));
    site.write("issuer.pem", site.run("key public"));
    let server = site.serve("");
    server.send(&[root(1)]);
    let file = eventually("a bundle is delivered", || {
        let mut files = site.path("delivered").read_dir().ok()?.map(|file| file.unwrap().path());
        files.find(|file| file.extension().is_some_and(|extension| extension == "json"))
    });
    judge(&site, 0, &format!("delivered/{}", file.file_name().unwrap().display()));
}

#[test]
fn a_store_behind_its_witness_receives_but_does_not_sign_until_it_is_recovered() {
    let site = embedded();
    let witness = Witness::of(&site);
    site.seal(&[root(1)]);
    for copy in ["saved", "for-seal", "for-export", "for-record"] {
        site.run(&format!("backup {copy}"));
    }
    assert!(site.fail("ledger recover").contains("--force"));
    site.seal(&[root(2)]);

    site.write("spans.binpb", request(&[root(3)]));
    assert!(site.fail("seal spans.binpb --out out --data for-seal").contains("signing has stopped"));
    let open = |data: &str| {
        let mut config = spanseal::Config::from_yaml(&site.read("config.yaml"), &[]).unwrap();
        config.data = site.path(data);
        spanseal::Store::open(config).unwrap()
    };
    assert!(matches!(open("for-record").record("{}"), Err(spanseal::Error::Halted(_))));
    let recorder = spanseal::Recorder::new(&open("for-export")).unwrap();
    recorder.record(spanseal::Signal::Traces, spanseal::Encoding::Protobuf, &request(&[root(3)])).unwrap();
    assert!(
        site.fail(&format!("export {} --seal --data for-export", run_id(3))).contains("signing has stopped")
    );

    restore(&site);
    let server = site.serve("");
    server.send(&[root(3), tool(3, 2, "lookup")]);
    eventually("the sealer has tried", || site.read("server.log").contains("sealing fails").then_some(()));
    assert_eq!([server.metric("ledger_halted"), server.metric("ledger_entries")], [1.0, 1.0]);
    server.send(&[tool(3, 3, "refund")]);
    assert!(site.exits(1, "ledger verify").0.contains("has seen 2 entries"));

    site.run("ledger recover");
    assert_eq!(site.sealed(3).lines(&["tool"]), "lookup refund");
    judge(&site, 1, "run.json");
    drop(witness);
    let _witness = Witness::of(&site);
    site.export(&run_id(3));
    judge(&site, 0, "run.json");
    site.run("ledger verify");
}

#[test]
fn an_operator_who_restores_and_reseals_is_refused_by_the_witness_and_the_policy() {
    // The rewritten log ends up as long as the honest one, or longer.
    for padding in [0, 2] {
        let site = embedded();
        let witness = Witness::of(&site);
        site.run("backup saved");
        site.seal(&[root(1), tool(1, 2, "delete_account")]);
        judge(&site, 0, "run.json");

        restore(&site);
        site.configure("");
        site.seal(&[root(1)]);
        (0..padding).for_each(|trace| drop(site.seal(&[root(10 + trace)])));
        site.configure(&settings(&witness.address, &witness.key, "60s"));
        let said = site.exits(0, &format!("export {} --out run.json", run_id(1))).1;
        assert!(said.contains("has seen other entries"), "{said}");
        site.run("verify run.json --key issuer.pem");
        assert!(judge(&site, 1, "run.json")["problem"].to_string().contains("too few of its witnesses"));
    }
}
