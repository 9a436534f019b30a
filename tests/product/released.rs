//! What each release stored still opens, whole.

use std::fs;
use std::path::Path;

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

/// Run 1 has two revisions under two keys, run 2 is erased, run 4 is open, and trace 5 has only a root so far.
#[test]
fn the_store_and_bundles_of_0_1_0_open() {
    let site = crate::ledger::embedded();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/released/0.1.0"), &site.path("."));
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
    assert_eq!(downstream.await_spans(11).len(), 11);
    let open = site.sealed(4);
    assert_eq!(open.lines(&["call_id", "outcome"]), "c2/ok c3/ok c9/denied");
    assert_eq!(open.codes(), ["capture.request_unmatched"]);
    site.run("ledger verify");
}
