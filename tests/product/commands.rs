//! Handing a run over on the command line.

use crate::support::*;

#[test]
fn the_demo_seals_opens_and_catches_an_edit() {
    let site = Site::new("");
    let shown = site.run("demo");
    assert!(
        shown.contains("SAFE") && shown.contains("card declined") && shown.contains("ALTERED"),
        "{shown}"
    );
    site.run("verify data/demo/run.json data/demo/call-2.json --key data/demo/issuer.pem");
    site.exits(1, "verify data/demo/edited.json --key data/demo/issuer.pem");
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
