//! Upgrades of the released store, on whichever database the tests run on.

use std::fs::File;
use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::released;
use crate::support::*;

const STARTED: &str = "upgrading the store to version ";
const FINISHED: &str = "the store has version ";

/// A store of version 1, in PostgreSQL if `TEST_POSTGRES` is set.
fn old_store() -> Site {
    released::on_postgres().unwrap_or_else(released::on_sqlite)
}

/// The runs as an undisturbed upgrade leaves them.
fn expected_runs() -> Vec<Value> {
    old_store().json("runs --all")
}

/// The store has all its runs, opens old content, signs, and passes its audit.
#[track_caller]
fn assert_whole(site: &Site, runs: &[Value]) {
    assert_eq!(site.json("runs --all"), runs);
    assert_eq!(site.json("runs --conversation ticket-7").len(), 3);
    assert_eq!(site.disclose(1, 2, "agent"), r#""support""#);
    assert!(site.seal(&[tool(5, 2, "lookup_order")]).gaps().is_empty());
    site.run("ledger verify");
}

/// Runs `work` while no process can take its turn at migrating the store.
fn with_migrations_blocked<T>(site: &Site, work: impl FnOnce() -> T) -> T {
    let Some(database) = &site.database else {
        let db = rusqlite::Connection::open(site.path("data/store.sqlite")).unwrap();
        db.execute_batch("BEGIN IMMEDIATE").unwrap();
        return work();
    };
    // The number is `Lock::Migration` in `src/store/postgres/session.rs`.
    with_advisory_lock(database, 1000, work)
}

fn with_advisory_lock<T>(database: &Database, number: u32, work: impl FnOnce() -> T) -> T {
    let mut psql = Command::new("psql");
    let mut psql =
        psql.args(["-XqAt", &database.url()]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let lock = format!("SELECT pg_advisory_lock('public'::regnamespace::oid::int, {number});");
    writeln!(psql.stdin.as_mut().unwrap(), "{lock}").unwrap();
    assert!(BufReader::new(psql.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap() > 0);
    let result = work();
    // Waiting closes its input, which ends it and frees the lock.
    assert!(psql.wait().unwrap().success());
    result
}

#[test]
fn an_upgrade_shows_its_progress_on_standard_error_and_happens_once() {
    let site = old_store();
    let (listing, progress) = site.exits(0, "runs --all --json");
    assert!(progress.starts_with(STARTED) && progress.contains(FINISHED), "{progress}");
    assert_eq!(site.exits(0, "runs --all --json"), (listing, String::new()));

    let site = old_store();
    let _server = site.serve("--grace 1h");
    let log = site.read("server.log");
    assert!(log.contains(STARTED) && log.contains(FINISHED), "{log}");
}

/// Kills the process before its first write, sync or message to the database, then before its second, and so on.
#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_kill_at_any_point_of_an_upgrade_leaves_a_store_that_opens_whole() {
    use std::os::unix::process::ExitStatusExt as _;

    let (library, runs) = (FaultLibrary::build(), expected_runs());
    let mut interrupted_upgrades = 0;
    for point in 1.. {
        let site = old_store();
        let mut command = library.command(&site, "runs");
        site.write("faults/kill", point.to_string());
        let output = command.output().unwrap();
        let progress = String::from_utf8(output.stderr).unwrap();
        println!("point {point}: {}, after {progress:?}", output.status);
        assert!(output.status.success() || output.status.signal() == Some(9));
        assert_whole(&site, &runs);
        if progress.contains(FINISHED) {
            break;
        }
        assert!(!output.status.success(), "it ended without an upgrade");
        interrupted_upgrades += usize::from(progress.contains(STARTED));
    }
    assert!(interrupted_upgrades >= 4, "only {interrupted_upgrades} kills came during the upgrade");
}

#[test]
fn processes_that_start_together_share_one_upgrade() {
    let (site, runs) = (old_store(), expected_runs());
    let logs = ["a.log", "b.log", "c.log", "d.log"];
    let processes = with_migrations_blocked(&site, || {
        let processes = logs.map(|log| {
            let log = File::create(site.path(log)).unwrap();
            site.command("runs --all --json").stdout(Stdio::piped()).stderr(log).spawn().unwrap()
        });
        eventually("each has found the old version", || {
            logs.iter().all(|log| site.read(log).contains(STARTED)).then_some(())
        });
        processes
    });
    for (process, log) in processes.into_iter().zip(logs) {
        let output = process.wait_with_output().unwrap();
        assert!(output.status.success() && site.read(log).contains(FINISHED), "{}", site.read(log));
        let listed = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        assert_eq!(listed.map(Result::unwrap).collect::<Vec<_>>(), runs);
    }
    assert_whole(&site, &runs);
}

/// A server of version 1 cannot seal after the upgrade, but it keeps the lock of the sealing job until it ends.
#[test]
fn an_old_server_that_still_runs_does_not_keep_a_new_one_from_sealing() {
    let site = old_store();
    let seal_the_open_run = || {
        let _server = site.serve("--grace 50ms");
        site.sealed(4)
    };
    let sealed = match &site.database {
        Some(database) => with_advisory_lock(database, 1, seal_the_open_run),
        None => {
            let lock = File::create(site.path("data/seal.lock")).unwrap();
            lock.lock().unwrap();
            seal_the_open_run()
        }
    };
    assert_eq!(sealed.lines(&["call_id"]), "c2 c3 c9");
}

#[test]
fn a_receiver_refuses_an_older_store_until_another_process_has_upgraded_it() {
    let site = old_store();
    let settings = site.read("config.yaml");
    let as_receiver = format!("{settings}role: receiver\n");
    site.configure(&as_receiver);
    let message = site.fail(SERVE);
    assert!(message.contains("version 1") && message.contains("start one that seals first"), "{message}");

    site.configure(&settings);
    assert!(site.exits(0, "runs").1.contains(STARTED), "the receiver has changed the store");
    site.configure(&as_receiver);
    site.serve("").send(&[root(7)]);
}

#[test]
fn a_running_server_stops_using_a_store_that_a_newer_version_has_upgraded() {
    let site = Site::new("");
    let change_version = |by: i32| {
        let sql = format!("UPDATE identity SET version = version + {by}");
        match &site.database {
            Some(database) => database.execute(&sql),
            None => rusqlite::Connection::open(site.path("data/store.sqlite"))
                .unwrap()
                .execute_batch(&sql)
                .unwrap(),
        }
    };
    let server = site.serve("--grace 1h");
    server.send(&[root(1)]);

    change_version(1);
    assert_eq!(server.post("/v1/traces", &[PROTOBUF], &request(&[root(2)])).status, 503);
    assert_eq!(server.get("/readyz").status, 503);
    assert!(site.read("server.log").contains("newer spanseal"), "{}", site.read("server.log"));
    assert!(site.fail(SERVE).contains("newer spanseal"));

    change_version(-1);
    let stored: Vec<_> = site.json("runs --all").into_iter().map(|run| run["run_id"].clone()).collect();
    assert_eq!(stored, [run_id(1)]);
}
