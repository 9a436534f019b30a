//! `erase` and retention: what they destroy is gone for good, and all else stays.

use std::ops::RangeInclusive;

use spanseal::error::RunError;
use spanseal::{Encoding, Error, Filter, Recorder, Refusal, RunState, Sealer, Signal, Store};

use crate::support::*;

#[test]
fn an_erased_run_still_verifies_and_disclose_says_why_it_cannot() {
    let site = Site::new("");
    let before = site.seal(&run(1));
    assert_eq!(site.disclose(1, 1, "arguments"), original(1, 2));

    assert!(site.run(&format!("erase {}", &run_id(1)[..8])).contains(&run_id(1)));
    assert_eq!(site.export(&run_id(1)).bundle, before.bundle);
    assert!(site.fail(&format!("disclose {} 1 --out refused.json", run_id(1))).contains("were erased"));
    assert!(!site.path("refused.json").exists());
    assert_eq!(site.json("runs")[0]["erased"], true);
    site.run(&format!("erase {}", run_id(1)));
    assert!(site.fail(&format!("erase {}", run_id(2))).contains("no run or receipt matches"));
}

#[test]
fn the_other_runs_of_a_request_still_open() {
    let site = Site::new("");
    let store = site.store();
    // Large enough for the ciphertexts to be stored side by side, outside their rows.
    let padding = |trace: u64| "x".repeat(trace as usize * 60_000);
    let padded = |trace| [root(trace), call(trace, 2).with(RESULT, padding(trace))];
    seal(&store, &(1..=6).flat_map(padded).collect::<Vec<_>>());

    let mut left = vec![1, 2, 3, 4, 5, 6];
    for erased in [3, 1, 6, 4, 2, 5] {
        store.erase(&run_id(erased)).unwrap();
        left.retain(|&trace| trace != erased);
        assert_erased(&store, erased);
        for &trace in &left {
            assert_opens(&store, trace);
            let result = store.disclose(&run_id(trace), 1, &["result"]).unwrap();
            assert!(result.disclosures[0].canonical.contains(&padding(trace)));
        }
    }
    seal(&store, &run(7));
    assert_opens(&store, 7);
}

#[test]
fn neither_a_resend_nor_a_late_span_undoes_it() {
    let site = Site::new("");
    let first = site.seal(&run(1));
    site.run(&format!("erase {}", run_id(1)));
    assert_eq!(site.seal(&run(1)).bundle, first.bundle);

    let second = site.seal(&[call(1, 2), call(1, 3)]);
    assert_eq!((second.calls.len(), &second.calls[0]), (2, &first.calls[0]));
    assert_eq!(second.gaps(), first.gaps());
    for seq in [1, 2] {
        assert!(site.fail(&format!("disclose {} {seq} --out call.json", run_id(1))).contains("were erased"));
    }
}

#[test]
fn a_run_that_is_erased_while_open_is_still_sealed() {
    let site = Site::new("seal: {grace: 50ms}");
    let server = site.serve("");
    server.send(&[call(1, 2)]);
    site.run(&format!("erase {}", run_id(1)));
    server.send(&run(1));
    assert_eq!(site.sealed(1).lines(&["tool"]), "search");
    assert_erased(&site.store(), 1);
}

#[test]
fn nothing_is_deleted_without_a_period_or_before_its_end() {
    for settings in ["", "retention: {originals: 1h, evidence: 1h}"] {
        let site = Site::new(settings);
        site.seal(&run(1));
        assert_eq!(site.store().apply_retention().unwrap(), 0);
        assert_opens(&site.store(), 1);
    }
}

#[test]
fn a_server_deletes_originals_and_evidence_each_after_its_own_period() {
    let site = Site::new("retention: {originals: 100ms, evidence: 1h}\nseal: {grace: 50ms}");
    let server = site.serve("");
    server.send(&run(1));
    eventually("the originals are gone", || (site.json("runs")[0]["erased"] == true).then_some(()));
    site.sealed(1);
    assert_erased(&site.store(), 1);
    drop(server);

    site.configure("retention: {evidence: 100ms}");
    let server = site.serve("");
    eventually("the evidence is gone", || (site.json("runs")[0]["state"] == "expired").then_some(()));
    assert!(site.fail(&format!("export {}", run_id(1))).contains("retention period"));
    assert_eq!(server.metric("ledger_entries"), 1.0);
    site.run("verify run.json --key issuer.pem");
}

#[test]
fn the_ledger_goes_on_after_expiry_and_a_resend_revives_nothing() {
    let site = Site::new("retention: {evidence: 1ms}");
    site.seal(&run(1));
    site.seal(&[call(1, 3)]);
    let store = site.store();
    assert_eq!(store.apply_retention().unwrap(), 1);

    let resent =
        Recorder::new(&store).unwrap().record(Signal::Traces, Encoding::Protobuf, &request(&run(1))).unwrap();
    assert_eq!((resent.refused, resent.refusal), (2, Some(Refusal::RunExpired)));
    assert_eq!(store.run(&run_id(1)).unwrap().state, RunState::Expired);
    assert!(site.seal(&run(2)).bundle["ledger"].as_str().unwrap().contains("\nindex 2\n"));
    site.run("ledger verify");
}

#[test]
fn an_open_run_keeps_its_evidence_and_is_come_back_to() {
    let site = Site::new("retention: {evidence: 1ms}");
    let store = site.store();
    seal(&store, &runs(1..=300));
    let open = record(&store, &run(301));
    seal(&store, &runs(302..=600));
    let expired = || {
        store.runs(&Filter::default()).unwrap().flatten().filter(|run| run.state == RunState::Expired).count()
    };
    eventually("the sealed runs expire", || {
        (store.apply_retention().is_ok() && expired() >= 599).then_some(())
    });
    assert_eq!(store.apply_retention().unwrap(), 0);

    Sealer::new(&store).unwrap().seal(&open).unwrap();
    assert_opens(&store, 301);
    assert_eq!(store.apply_retention().unwrap(), 1);
    assert_eq!(expired(), 600);
}

/// These reach into the embedded store's files.
mod embedded {
    use rusqlite::Connection;

    use super::*;

    const HOUR: i64 = 3_600_000;

    #[test]
    fn no_file_holds_the_key_of_an_erased_run() {
        let site = Site::new("");
        let store = site.store();
        // The first keys move when their table outgrows its first page. Later requests add more to each run.
        seal(&store, &runs(1..=3));
        seal(&store, &runs(4..=1200));
        seal(&store, &(1..=1200).map(|trace| call(trace, 3)).collect::<Vec<_>>());
        drop(store);

        for trace in [1, 3, 4, 150, 151, 700, 1200] {
            let keys = keys_of(&site, trace..=trace);
            assert_eq!((keys.len(), in_files(&site, &keys)), (2, 2));
            site.run(&format!("erase {}", run_id(trace)));
            assert_eq!(in_files(&site, &keys), 0, "run {trace}");
        }
        [2, 5, 149, 152, 1199].into_iter().for_each(|trace| assert_opens(&site.store(), trace));
    }

    #[test]
    fn no_file_holds_the_key_while_a_server_goes_on_writing() {
        let site = Site::new("seal: {grace: 50ms}");
        let server = site.serve("");
        for first in [1, 201, 401] {
            server.send(&runs(first..=first + 99));
            let keys = keys_of(&site, first..=first);
            assert_eq!(in_files(&site, &keys), 1);
            std::thread::scope(|scope| {
                scope.spawn(|| (first + 100..first + 200).for_each(|trace| server.send(&run(trace))));
                site.run(&format!("erase {}", run_id(first)));
            });
            assert_eq!(in_files(&site, &keys), 0);

            server.send(&[call(first, 2), call(first, 3)]);
            assert_eq!(site.sealed(first).calls.len(), 2);
            assert_eq!((keys_of(&site, first..=first).len(), in_files(&site, &keys)), (0, 0));
        }
        site.sealed(600);
        assert_opens(&site.store(), 600);
    }

    #[test]
    fn no_file_holds_a_key_after_retention_and_after_erasing_between_its_gaps() {
        let site = Site::new("retention: {originals: 1h, evidence: 3h}");
        let store = site.store();
        for first in (1..=900).step_by(30) {
            seal(&store, &runs(first..=first + 29));
        }
        let age = "UPDATE runs SET first_seen = first_seen - 4 * ?1, last_seen = last_seen - ?1 * \
                   CASE WHEN no % 100 = 0 THEN 0 WHEN no > 800 THEN 2 ELSE 4 END";
        database(&site).execute(age, [HOUR]).unwrap();
        let all = keys_of(&site, 1..=900);
        assert_eq!(in_files(&site, &all), 900);

        store.apply_retention().unwrap();
        assert_eq!(in_files(&site, &all), 9);
        let listed: Vec<_> = store.runs(&Filter::default()).unwrap().flatten().collect();
        assert_eq!(listed.iter().filter(|run| run.state == RunState::Expired).count(), 792);
        assert_eq!(
            (count(&site, "seals"), count(&site, "manifests"), count(&site, "ledger")),
            (108, 108, 900)
        );

        for survivor in listed.iter().filter(|run| !run.erased).map(|run| run.run_id.to_string()) {
            store.disclose(&survivor, 1, &[]).unwrap();
            site.run(&format!("erase {survivor}"));
            site.export(&survivor);
        }
        assert_eq!((in_files(&site, &all), count(&site, "vault")), (0, 0));
    }

    #[test]
    fn expired_evidence_leaves_no_text_behind() {
        // A large manifest is kept outside the database.
        for calls in [1, 500] {
            let site = Site::new("retention: {evidence: 1ms}");
            site.seal(&(2..2 + calls).map(|id| tool(1, id, "a_telling_name")).collect::<Vec<_>>());
            assert!(any_file_has(&site.path("data"), b"a_telling_name"));
            assert_eq!(site.store().apply_retention().unwrap(), 1);
            assert!(!any_file_has(&site.path("data"), b"a_telling_name"), "{calls} calls");
        }
    }

    #[test]
    fn a_run_from_a_clock_that_was_ahead_does_not_stop_retention() {
        let site = Site::new("retention: {originals: 1h}");
        let store = site.store();
        (1..=3).for_each(|trace| seal(&store, &run(trace)));
        let shift = |no: i64, hours: i64| {
            let sql =
                "UPDATE runs SET first_seen = first_seen + ?2, last_seen = last_seen + ?2 WHERE no = ?1";
            database(&site).execute(sql, [no, hours * HOUR]).unwrap();
        };
        shift(1, 1000);
        shift(2, -2);
        assert_eq!(store.apply_retention().unwrap(), 1);
        assert_erased(&store, 2);

        shift(1, -1002);
        assert_eq!(store.apply_retention().unwrap(), 1);
        assert_erased(&store, 1);
        assert_opens(&store, 3);
    }

    fn database(site: &Site) -> Connection {
        Connection::open(site.path("data/store.sqlite")).unwrap()
    }

    fn count(site: &Site, table: &str) -> i64 {
        database(site).query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    /// Of each wrapped key that is not destroyed, the end: its beginning is shared with other keys.
    fn keys_of(site: &Site, traces: RangeInclusive<u64>) -> Vec<[u8; 16]> {
        let db = database(site);
        let sql = "SELECT substr(key, -32, 16) FROM runs JOIN parts ON parts.id BETWEEN no << 24 AND (no << 24) + 99 \
                   JOIN vault_keys ON vault_keys.id = parts.vault WHERE trace = ? AND key <> zeroblob(length(key))";
        let mut query = db.prepare(sql).unwrap();
        let of_run = |trace| {
            query
                .query_map([trace_id(trace)], |row| row.get(0))
                .unwrap()
                .map(Result::unwrap)
                .collect::<Vec<_>>()
        };
        traces.flat_map(of_run).collect()
    }

    /// How many of `keys` are in the data folder. Another process reads it, since closing a file here would
    /// release this process's locks on it.
    fn in_files(site: &Site, keys: &[[u8; 16]]) -> usize {
        let mut read = std::process::Command::new("find");
        let bytes = read
            .arg(site.path("data"))
            .args(["-type", "f", "-exec", "cat", "{}", "+"])
            .output()
            .unwrap()
            .stdout;
        assert!(!bytes.is_empty());
        keys.iter().filter(|key| contains(&bytes, key)).count()
    }
}

fn original(trace: u64, id: u64) -> String {
    format!(r#"{{"query":"{CANARY} {trace} {id}"}}"#)
}

fn call(trace: u64, id: u64) -> Span {
    tool(trace, id, "search").with(ARGUMENTS, original(trace, id))
}

fn run(trace: u64) -> [Span; 2] {
    [root(trace), call(trace, 2)]
}

fn runs(traces: RangeInclusive<u64>) -> Vec<Span> {
    traces.flat_map(run).collect()
}

fn record(store: &Store, spans: &[Span]) -> Vec<spanseal::evidence::RunId> {
    Recorder::new(store).unwrap().record(Signal::Traces, Encoding::Protobuf, &request(spans)).unwrap().runs
}

fn seal(store: &Store, spans: &[Span]) {
    Sealer::new(store).unwrap().seal(&record(store, spans)).unwrap();
}

#[track_caller]
fn assert_opens(store: &Store, trace: u64) {
    assert_eq!(
        store.disclose(&run_id(trace), 1, &["arguments"]).unwrap().disclosures[0].canonical,
        original(trace, 2)
    );
}

#[track_caller]
fn assert_erased(store: &Store, trace: u64) {
    let result = store.disclose(&run_id(trace), 1, &[]);
    assert!(matches!(result, Err(Error::Run(RunError::Erased(_)))), "{result:?}");
}
