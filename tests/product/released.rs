//! What each release stored still opens, whole.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/released").join(name)
}

/// A site with the embedded store as 0.1.0 left it.
pub fn on_sqlite() -> Site {
    let site = crate::ledger::embedded();
    copy(&fixture("0.1.0"), &site.path("."));
    site
}

/// A site with the PostgreSQL store as 0.1.0 left it, or `None` without `TEST_POSTGRES`.
pub fn on_postgres() -> Option<Site> {
    let site = Site::new("");
    site.database.as_ref()?.restore(&fixture("0.1.0-postgres/store.sql"));
    copy(&fixture("0.1.0-postgres"), &site.path("."));
    Some(site)
}

#[test]
fn the_store_and_bundles_of_0_1_0_open() {
    assert_opens(&on_sqlite(), 11);
}

#[test]
fn a_span_that_0_1_0_stored_conflicts_with_another_under_its_id() {
    let site = on_sqlite();
    let stored =
        site.export(&run_id(1)).calls[0]["span_ids"][0].as_str().map(|id| u64::from_str_radix(id, 16));
    let sealed = site.seal(&[tool(1, stored.unwrap().unwrap(), "delete_account")]);
    assert!(sealed.gaps().contains(&"capture.span_conflict"));
}

/// This store also has run 6 (trace `b54cda58fbbee87e0000000000000006`), sealed with one call of `lookup_order`.
/// It ends with a model's request for `issue_refund`, with the call id `call_refund_6`, that has no tool span.
/// In its run 4, the request without a tool span is for `lookup_invoice`, with the call id `c11`.
#[test]
fn the_postgresql_store_of_0_1_0_opens() {
    let Some(site) = on_postgres() else { return };
    assert_opens(&site, 6);
    let unanswered = site.export(&run_id(6));
    assert_eq!(unanswered.lines(&["tool", "outcome"]), "lookup_order/ok");
    assert_eq!(unanswered.codes(), ["capture.request_unmatched"]);

    // The upgrade has found that request, so an answer that comes after it still joins the two runs.
    site.seal(&later(&[root(7), tool(7, 2, "issue_refund").with(CALL_ID, "call_refund_6")]));
    let continued = site.export(&run_id(6));
    assert_eq!(continued.lines(&["tool", "outcome"]), "lookup_order/ok issue_refund/pending");
    assert_eq!(continued.header["continued_in"], serde_json::json!([run_id(7)]));
}

/// Run 1 has two revisions under two keys, run 2 is erased, run 4 is open, and trace 5 has only a root so far.
/// The copies of `queued_spans` spans wait for the next hop.
fn assert_opens(site: &Site, queued_spans: usize) {
    site.run("verify revision-1.json revision-2.json call.json --key issuer.pem");
    assert_eq!(site.run("key public"), site.read("issuer.pem"));

    let kept = Sealed::from_json(&site.read("revision-2.json"));
    let exported = site.export(&run_id(1));
    assert_eq!((exported.payload(), &exported.calls), (kept.payload(), &kept.calls));
    assert_eq!(site.disclose(1, 1, "result"), format!("{:?}", "row ".repeat(13_000)));
    assert_eq!(site.disclose(1, 2, "agent"), r#""support""#);
    assert!(site.fail(&format!("disclose {} 1 --out erased.json", run_id(2))).contains("erased"));
    assert_eq!(site.json("runs --conversation ticket-7").len(), 3);

    site.seal(&[tool(5, 2, "lookup_order")]);
    assert!(site.export(&run_id(5)).gaps().is_empty());
    let downstream = Downstream::start();
    let _server = site.serve(&format!("--grace 50ms --forward {}", downstream.url()));
    assert_eq!(downstream.await_spans(queued_spans).len(), queued_spans);
    let open = site.sealed(4);
    assert_eq!(open.lines(&["call_id", "outcome"]), "c2/ok c3/ok c9/denied");
    assert_eq!(open.codes(), ["capture.request_unmatched"]);
    site.run("ledger verify");
}
