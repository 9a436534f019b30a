//! Delivery to a folder. Buckets are tested against a real S3 server, in tests/deploy.

use std::fs;

use crate::support::*;

const SETTINGS: &str = "delivery: {folder: outbox/sealed}\nseal: {grace: 50ms}\ndrain: 0s\n";

#[test]
fn every_revision_is_delivered_under_its_own_name_and_verifies() {
    let site = Site::new(SETTINGS);
    let server = site.serve("");
    server.send(&[root(1), tool(1, 2, "search").with(ARGUMENTS, CANARY)]);
    let first = site.sealed(1);
    server.send(&[tool(1, 3, "fetch")]);
    let second = site.sealed(1);

    assert_eq!(delivered(&site, &server), [name(&first), name(&second)]);
    assert_eq!(Sealed::from_json(&site.read(&path(&first))).lines(&["tool"]), "search");
    assert_eq!(Sealed::from_json(&site.read(&path(&second))).lines(&["tool"]), "search fetch");
    site.run("verify outbox/sealed --key issuer.pem");
    assert!(!any_file_has(&site.path("outbox"), CANARY.as_bytes()));
}

#[test]
fn an_outage_stops_no_sealing_and_is_made_up_for_after_a_crash() {
    let site = Site::new(SETTINGS);
    site.write("outbox", "a file where the folder should be");
    let server = site.serve("");
    server.send(&(1..=300).map(root).collect::<Vec<_>>());
    eventually("all wait for delivery", || {
        (server.metric("delivery_backlog_bundles") == 300.0).then_some(())
    });
    eventually("the lag shows", || (server.metric("delivery_lag_seconds") > 0.0).then_some(()));
    eventually("the cause is logged", || site.read("server.log").contains("outbox/sealed").then_some(()));
    drop(server);

    fs::remove_file(site.path("outbox")).unwrap();
    let server = site.serve("");
    assert_eq!(delivered(&site, &server).len(), 300);
    assert_eq!(server.metric("delivery_lag_seconds"), 0.0);
}

#[test]
fn a_bundle_that_is_refused_blocks_no_other_and_outlives_retention() {
    let site = Site::new("");
    let [refused, other] = [1, 2].map(|trace| site.seal(&[root(trace)]));
    fs::create_dir_all(site.path(&path(&refused))).unwrap();
    site.configure(&format!("{SETTINGS}retention: {{evidence: 1ms}}"));
    assert_eq!(site.store().apply_retention().unwrap(), 0);

    let server = site.serve("");
    let expired = |trace| {
        site.json("runs").iter().any(|run| run["run_id"] == run_id(trace) && run["state"] == "expired")
    };
    eventually("the delivered run expires", || expired(2).then_some(()));
    assert_eq!(Sealed::from_json(&site.read(&path(&other))).payload(), other.payload());
    assert_eq!(server.metric("delivery_backlog_bundles"), 1.0);
    assert!(!expired(1));

    fs::remove_dir(site.path(&path(&refused))).unwrap();
    eventually("the other run expires too", || expired(1).then_some(()));
    site.run(&format!("verify {} --key issuer.pem", path(&refused)));
}

#[test]
fn what_was_delivered_is_not_sent_again_and_what_expired_is_passed_over() {
    let site = Site::new("retention: {evidence: 1ms}");
    site.seal(&[root(1)]);
    assert_eq!(site.store().apply_retention().unwrap(), 1);
    site.configure(SETTINGS);
    let taken = site.seal(&[root(2)]);
    assert_eq!(delivered(&site, &site.serve("")), [name(&taken)]);

    fs::remove_file(site.path(&path(&taken))).unwrap();
    let later = site.seal(&[root(3)]);
    assert_eq!(delivered(&site, &site.serve("")), [name(&later)]);
}

#[test]
fn an_authority_that_is_down_holds_bundles_back_only_briefly() {
    let authority = Downstream::start();
    authority.answer(|_, _| 503);
    let parties = format!("timestamp_authorities: [{{endpoint: '{}'}}]", authority.url());
    let site = Site::new(&format!("{SETTINGS}ledger: {{interval: 100ms, wait: 500ms, {parties}}}"));
    let server = site.serve("");
    server.send(&[root(1)]);
    let sealed = site.sealed(1);
    assert_eq!(delivered(&site, &server), [name(&sealed)]);
    assert!(server.metric("witness_lag_seconds") >= 0.6);
}

#[test]
fn wrong_settings_are_refused_at_the_start() {
    let keys = "access_key_id: id, secret_access_key: secret";
    for (settings, cause) in [
        ("{folder: ''}".into(), "name a folder"),
        ("{folder: a, s3: {bucket: b}}".into(), "delivery"),
        ("{s3: {bucket: b, endpoint: 'http://127.0.0.1:1'}}".into(), "needs credentials"),
        (
            format!("{{s3: {{bucket: 's3://b/c', endpoint: 'http://127.0.0.1:1', {keys}}}}}"),
            "goes in `prefix`",
        ),
        (format!("{{s3: {{bucket: b, endpoint: '127.0.0.1:1', {keys}}}}}"), "must be a URL"),
        (format!("{{s3: {{bucket: b, prefix: ../c, endpoint: 'http://127.0.0.1:1', {keys}}}}}"), "`prefix`"),
    ] {
        let settings: String = settings;
        let site = Site::new(&format!("delivery: {settings}"));
        let output = site
            .wrapped(
                &["env", "-i", "AWS_METADATA_ENDPOINT=http://127.0.0.1:1"],
                &format!("{SERVE} --config config.yaml"),
            )
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(cause), "{settings}: {message}");
    }
}

/// These reach into the embedded store's files.
mod embedded {
    use super::*;

    #[test]
    fn a_damaged_seal_blocks_no_other() {
        let site = Site::new(SETTINGS);
        let [_, sound] = [1, 2].map(|trace| site.seal(&[root(trace)]));
        let db = rusqlite::Connection::open(site.path("data/store.sqlite")).unwrap();
        db.execute("UPDATE manifests SET bytes = CAST(bytes || ' ' AS BLOB) WHERE id = 0", []).unwrap();

        let server = site.serve("");
        eventually("the damage is logged", || site.read("server.log").contains("sealed hash").then_some(()));
        assert_eq!(files(&site), [name(&sound)]);
        assert_eq!(server.metric("delivery_backlog_bundles"), 1.0);
    }

    #[test]
    fn a_restored_store_does_not_overwrite_the_revision_that_it_lost() {
        let site = Site::new(SETTINGS);
        site.run("key public");
        site.run("backup earlier");
        let lost = site.seal(&[root(1), tool(1, 2, "search")]);
        assert_eq!(delivered(&site, &site.serve("")), [name(&lost)]);

        fs::remove_dir_all(site.path("data")).unwrap();
        fs::rename(site.path("earlier"), site.path("data")).unwrap();
        let again = site.seal(&[root(1), tool(1, 3, "fetch")]);
        assert_eq!(again.bundle["params"]["revision"], lost.bundle["params"]["revision"]);
        assert_eq!(delivered(&site, &site.serve("")).len(), 2);
        assert_eq!(Sealed::from_json(&site.read(&path(&lost))).lines(&["tool"]), "search");
    }
}

fn name(sealed: &Sealed) -> String {
    let params = &sealed.bundle["params"];
    let [run, receipt] = [&params["run_id"], &sealed.payload()["id"]].map(|id| id.as_str().unwrap());
    format!("{run}.{}.{receipt}.json", params["revision"])
}

fn path(sealed: &Sealed) -> String {
    format!("outbox/sealed/{}", name(sealed))
}

/// The folder's files, once nothing waits.
fn delivered(site: &Site, server: &Server) -> Vec<String> {
    eventually("all is delivered", || (server.metric("delivery_backlog_bundles") == 0.0).then_some(()));
    files(site)
}

fn files(site: &Site) -> Vec<String> {
    let entries = site.path("outbox/sealed").read_dir().unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    // A server that is killed as it writes leaves a hidden file.
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    names
}
