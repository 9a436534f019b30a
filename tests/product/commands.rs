//! Handing a run over on the command line, and what the commands say to mistakes.

use serde_json::json;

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
fn every_evidence_vector_gets_its_exit_status() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/evidence");
    let site = Site::new("");
    for line in std::fs::read_to_string(format!("{folder}/expected.tsv")).unwrap().lines() {
        let (file, expected) = line.split_once('\t').unwrap();
        let status = |key: &str| {
            site.command(&format!("verify {file} {key}"))
                .current_dir(folder)
                .output()
                .unwrap()
                .status
                .code()
                .unwrap()
        };
        assert_eq!(status("--key issuer.pem").to_string(), expected, "{file}");
        assert!(expected != "0" || status("") == 3, "{file}");
    }
    assert!(!site.path("data").exists());
}

#[test]
fn a_manifest_verifies_with_its_receipt_and_changed_line_ends_are_named() {
    let site = Site::new("");
    site.seal(&[root(1), tool(1, 2, "a")]);
    site.write("manifest.jsonl", site.run(&format!("export {} --manifest", run_id(1))));
    site.write("receipt.json", site.run(&format!("export {} --receipt", run_id(1))));
    site.run("verify receipt.json --key issuer.pem");
    assert!(site.exits(2, "verify manifest.jsonl --key issuer.pem").0.contains("--receipt"));
    let manifest = site.read("manifest.jsonl");
    for (text, status, cause) in [
        (manifest.clone(), 0, "INTACT"),
        (manifest.replace('\n', "\r\n"), 1, "line ends"),
        (format!("\u{feff}{manifest}"), 1, "byte order mark"),
        (manifest.replace(r#""ok""#, r#""denied""#), 1, "not the one that was sealed"),
    ] {
        site.write("manifest.jsonl", text);
        assert!(
            site.exits(status, "verify manifest.jsonl --receipt receipt.json --key issuer.pem")
                .0
                .contains(cause)
        );
    }
}

#[test]
fn a_clients_requirements_are_checked_against_the_whole_run() {
    let site = Site::new("");
    site.seal(&[
        root(1),
        tool(1, 2, "lookup_order").with(RESULT, "1"),
        tool(1, 3, "delete").with("spanseal.tool.outcome", "denied"),
    ]);
    site.run("verify run.json --key issuer.pem --allow lookup_*,refund");
    site.exits(1, "verify run.json --key issuer.pem --allow refund");
    site.exits(1, "verify run.json --key issuer.pem --require safe");
    site.disclose(1, 1, "result");
    assert!(site.exits(1, "verify call.json --key issuer.pem --allow lookup_*").0.contains("whole manifest"));
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let as_saved = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n  "));
    let site = Site::new("\u{feff}issuer:\r\n  name: Acme\r\n");
    site.write(
        "spans.json",
        as_saved(serde_json::to_string_pretty(&message("a", &[root(1), tool(1, 2, "a")])).unwrap()),
    );
    site.run("seal spans.json --out out");
    assert_eq!(site.export(&run_id(1)).payload()["issuer"], "Acme");
    for name in ["run.json", "issuer.pem", "data/keys/signing.pem"] {
        site.write(name, as_saved(site.read(name)));
    }
    site.run("verify run.json --key issuer.pem");
    site.seal(&[root(2)]);
}

#[test]
fn a_bad_line_is_named_and_the_others_are_sealed() {
    let site = Site::new("");
    let line = |trace| serde_json::to_string(&message("a", &[root(trace)])).unwrap();
    site.write(
        "spans.jsonl",
        format!("{}\n{}\n\n{{\"resourceSpans\": [\"{CANARY}\n{}", &line(1)[..40], line(2), line(3)),
    );
    let message = site.fail("seal spans.jsonl --out out");
    assert!(
        message.contains("line 1: ") && message.contains("line 4: ") && !message.contains(CANARY),
        "{message}"
    );
    assert_eq!(site.json("runs").len(), 2);
}

#[test]
fn runs_are_found_by_prefix_service_conversation_and_time() {
    let site = Site::new("");
    let twin = |last| Span { trace_id: [vec![0xab; 15], vec![last]].concat(), ..root(0) };
    site.seal(&[twin(1).with("gen_ai.conversation.id", format!("{CANARY}@example.com"))]);
    site.seal(&[twin(2)]);
    assert!(
        site.fail("show abab").contains("more than one") && site.fail("show 1234").contains("spanseal runs")
    );
    let receipt = site.json("runs")[0]["receipt_id"].as_str().unwrap()[..12].to_owned();
    assert_eq!(
        site.json(&format!("show {receipt}"))[0]["header"]["run_id"],
        json!(const_hex::encode(twin(2).trace_id))
    );

    let conversation = format!("--conversation {CANARY}@example.com");
    for (index, (filter, count)) in [
        ("--all", 2),
        (&conversation, 1),
        ("--service other", 0),
        ("--service support-agent --since 1h", 2),
        ("--until 2020-01-01", 0),
    ]
    .into_iter()
    .enumerate()
    {
        site.run(&format!("export {filter} --out export-{index}"));
        assert_eq!(site.path(&format!("export-{index}")).read_dir().unwrap().count(), count, "{filter}");
    }
    assert!(!any_file_has(&site.path("data"), CANARY.as_bytes()));
}

#[test]
fn an_open_run_is_exported_only_when_asked_to_seal() {
    let site = Site::new("");
    site.serve("").send(&[tool(1, 2, "a")]);
    assert!(site.fail(&format!("export {}", run_id(1))).contains("--seal"));
    assert_eq!(Sealed::from_json(&site.run(&format!("export {} --seal", run_id(1)))).lines(&["tool"]), "a");
}

#[test]
fn terminal_escapes_in_evidence_stay_text() {
    let hostile = "\u{1b}[2J\u{9b}1m\u{202e}";
    let site = Site::new(&json!({"issuer": {"name": hostile}}).to_string().replace('\u{9b}', "\\u009b"));
    site.write(
        "spans.binpb",
        prost::Message::encode_to_vec(&message(
            hostile,
            &[root(1), tool(1, 2, hostile).with(RESULT, hostile)],
        )),
    );
    site.run("seal spans.binpb --out out");
    site.disclose(1, 1, "result,tool");
    for line in [
        "verify call.json --key issuer.pem",
        "verify call.json --key issuer.pem --json",
        "runs",
        "runs --json",
    ] {
        let shown = site.run(line);
        assert!(shown.contains("[2J") && !shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{shown:?}");
    }
}

#[test]
fn settings_come_from_variables_and_mistakes_are_named() {
    let site = Site::new(
        "issuer: {name: '${env:WHO} $$5 ${env:UNSET:-default}'}\npolicies: [{name: default, allowed_tools: '${env:TOOLS}'}]",
    );
    site.write("spans.binpb", request(&[root(1)]));
    let variables = [
        ("WHO", "007"),
        ("TOOLS", "[b, a]"),
        ("SPANSEAL_ISSUER__SPEC_URL", "https://example.com/spec"),
        ("SPANSEAL_PORT", "tcp://x"),
    ];
    assert!(site.command("seal spans.binpb --out out").envs(variables).status().unwrap().success());
    let sealed = Sealed::from_json(&site.read(&format!("out/{}.json", run_id(1))));
    assert_eq!(
        [&sealed.payload()["issuer"], &sealed.header["allowed_tools"]],
        [&json!("007 $5 default"), &json!(["a", "b"])]
    );
    assert_eq!(sealed.header["_verify"]["spec"], "https://example.com/spec");

    for (settings, cause) in [
        ("issuer: {name: '${env:UNSET}'}", "UNSET"),
        ("seal: {grase: 1s}", "seal.grase"),
        ("seal: {grace: soon}", "seal.grace"),
        ("drain: 1s\ndrain: 2s", "duplicate"),
        ("policies: [{name: support}]", "applies to nothing"),
        ("policies: [{name: default, allowed_tools: ['a*b']}]", "prefix"),
        ("dialects: [{tool: [x]}]", "dialects[0]"),
    ] {
        site.configure(settings);
        let message = site.fail("seal spans.binpb --out out");
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn completions_and_the_format_are_printed() {
    let site = Site::new("");
    assert!(
        site.run("completions bash").contains("disclose") && site.run("spec").contains("spanseal-manifest/1")
    );
}
