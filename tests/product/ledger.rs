//! Audits, keys, backups and recovery.

use serde_json::{Value, json};

use crate::support::*;

/// A site whose store is a file, which a test can copy and edit.
pub fn embedded() -> Site {
    let mut site = Site::new("");
    site.database = None;
    site
}

/// Replaces the data folder with the backup in `saved`.
pub fn restore(site: &Site) {
    std::fs::remove_dir_all(site.path("data")).unwrap();
    std::fs::rename(site.path("saved"), site.path("data")).unwrap();
}

fn audit(site: &Site, status: i32, arguments: &str) -> Value {
    serde_json::from_str(&site.exits(status, &format!("ledger verify --json {arguments}")).0).unwrap()
}

#[test]
fn the_audit_finds_each_kind_of_damage() {
    let site = embedded();
    site.seal(&[root(1), tool(1, 2, "lookup")]);
    site.seal(&[tool(1, 3, "refund")]);
    site.seal(&[root(2)]);
    site.store().record(r#"{"count": 1}"#).unwrap();
    assert_eq!(audit(&site, 0, "")["receipts"], 4);

    for (number, edit) in [
        "UPDATE ledger SET entry = zeroblob(68) WHERE position = 2",
        "UPDATE ledger SET nodes = zeroblob(32) WHERE position = 1",
        "DELETE FROM ledger WHERE position = 1",
        "DELETE FROM seals WHERE position = 0",
        "DELETE FROM manifests WHERE id = 0",
        "UPDATE seals SET receipt = replace(receipt, 'uncertain', 'safe') WHERE position = 1",
        "UPDATE seals SET params = '{\"count\":2}' WHERE position = 3",
        "UPDATE checkpoints SET note = (SELECT note FROM checkpoints WHERE position = 1) WHERE position = 2",
        "UPDATE checkpoints SET note = 'x' WHERE position = 4",
        "DELETE FROM checkpoints WHERE position = 4",
        "UPDATE head SET size = 3",
        "UPDATE runs SET revision = 1",
        "UPDATE runs SET revision = 2",
    ]
    .into_iter()
    .enumerate()
    {
        site.run(&format!("backup copy{number}"));
        let copy = rusqlite::Connection::open(site.path(&format!("copy{number}/store.sqlite"))).unwrap();
        assert_ne!(copy.execute(edit, []).unwrap(), 0, "{edit}");
        let found = site.output(&format!("ledger verify --data copy{number}"));
        assert!(found.status.code() == Some(1) && contains(&found.stdout, "UNSOUND"), "{edit}: {found:?}");
    }
}

#[test]
fn a_client_audits_a_remote_log_and_lists_a_runs_revisions() {
    let site = embedded();
    site.seal(&[root(1), tool(1, 2, "lookup")]);
    site.run("backup saved");
    site.seal(&[root(2)]);
    site.seal(&[tool(1, 3, "refund")]);
    let remote = |status, arguments: &str| {
        let server = site.serve("");
        audit(&site, status, &format!("http://{}/ --data nowhere {arguments}", server.api))
    };

    let found = remote(0, &format!("--key issuer.pem --run {} --save seen", run_id(1)));
    let revisions = found["revisions"].as_array().unwrap().iter();
    assert_eq!(
        revisions.map(|found| json!([found["revision"], found["index"]])).collect::<Value>(),
        json!([[1, 0], [2, 2]])
    );
    site.write("seen", format!("\u{feff}{}", site.read("seen").replace('\n', "\r\n")));
    remote(3, "--checkpoint seen");
    site.write("other.pem", Site::new("").run("key public"));
    remote(1, "--key other.pem");

    restore(&site);
    assert!(
        remote(1, "--key issuer.pem --checkpoint seen")["problems"][0].to_string().contains("rolled back")
    );
    (3..6).for_each(|trace| drop(site.seal(&[root(trace)])));
    assert!(remote(1, "--key issuer.pem --checkpoint seen")["problems"][0].to_string().contains("rewritten"));
    assert!(!site.path("nowhere").exists());
}

#[test]
fn rotation_keeps_the_ledger_and_old_evidence_verifiable() {
    let site = Site::new("");
    let server = site.serve("--grace 50ms");
    server.send(&[root(1), tool(1, 2, "lookup").with(ARGUMENTS, CANARY)]);
    let before = site.sealed(1);
    site.write("old.pem", site.run("key public"));
    site.write("seen", site.run("ledger checkpoint"));

    site.run("key rotate");
    server.send(&[root(2)]);
    let after = site.sealed(2);
    site.exits(1, "verify run.json --key old.pem");
    site.export(&run_id(1));
    site.run("verify run.json --key old.pem");
    assert_eq!(site.disclose(1, 1, "arguments"), format!("{CANARY:?}"));
    assert_eq!(audit(&site, 0, "--checkpoint seen")["receipts"], 2);

    let keys = server.get("/api/trust/pubkey").json();
    assert_eq!(keys["publicKey"], after.bundle["receipt"]["publicKey"]);
    assert_eq!(keys["retired"][0]["publicKey"], before.bundle["receipt"]["publicKey"]);
    assert_eq!(site.read("data/keys/signing.pem").matches("BEGIN").count(), 1);
}

#[test]
fn rotation_takes_a_spare_key_from_the_key_file_and_writes_nothing() {
    let (site, spare) = (Site::new(""), Site::new(""));
    site.seal(&[root(1)]);
    site.write("spare.pem", spare.run("key generate"));
    let both = site.read("data/keys/signing.pem") + &spare.read("data/keys/signing.pem");
    site.write("data/keys/signing.pem", &both);

    site.run("key rotate");
    site.seal(&[root(2)]);
    site.run("verify run.json --key spare.pem");
    assert_eq!(site.read("data/keys/signing.pem"), both);
    site.export(&run_id(1));
}

#[test]
fn a_backup_of_a_live_store_is_a_whole_store() {
    let site = embedded();
    let server = site.serve("--grace 50ms");
    server.send(&[root(1), tool(1, 2, "lookup").with(ARGUMENTS, CANARY)]);
    site.sealed(1);
    server.send(&[tool(2, 2, "refund")]);
    site.run("backup saved");
    site.fail("backup saved");
    drop(server);

    restore(&site);
    audit(&site, 0, "--checkpoint run.json");
    assert_eq!(site.disclose(1, 1, "arguments"), format!("{CANARY:?}"));
    assert_eq!(site.seal(&[root(2)]).lines(&["tool"]), "refund");
}

#[test]
fn a_recovered_log_cites_the_old_one_and_runs_go_on_in_it() {
    let site = Site::new("");
    let first = site.seal(&[root(1), tool(1, 2, "lookup")]);
    site.write("seen", site.run("ledger checkpoint"));
    assert!(site.run("ledger recover --origin example.com/second").starts_with("example.com/second+"));
    assert!(site.fail("ledger recover --origin example.com/second").contains("no earlier one had"));
    site.seal(&[tool(1, 3, "refund")]);
    site.run("ledger recover");
    site.export(first.payload()["id"].as_str().unwrap());

    let server = site.serve("");
    for place in [String::new(), format!("http://{}", server.api)] {
        let found =
            audit(&site, 0, &format!("{place} --key issuer.pem --checkpoint seen --run {}", run_id(1)));
        assert_eq!(found["revisions"][1], json!({"revision": 2, "origin": "example.com/second", "index": 1}));
        let citation =
            server.get(&format!("/api/trust/receipt/{}", found["logs"][1]["citation"].as_str().unwrap()));
        assert!(site.read("seen").starts_with(citation.json()["params"]["recovered_from"].as_str().unwrap()));
    }
}
