//! The trust API, and who may use it.

use serde_json::{Value, json};

use crate::support::*;

const SETTINGS: &str = "{api: {token: operator-secret}, seal: {grace: 50ms}}";
const TOKEN: (&str, &str) = ("authorization", "Bearer operator-secret");

/// A request to each route that needs the token.
fn guarded_routes() -> [(&'static str, String, Value); 5] {
    let run = format!("/api/runs/{}", run_id(1));
    [
        ("GET", "/api/runs".into(), Value::Null),
        ("GET", run.clone(), Value::Null),
        ("GET", format!("{run}/bundle"), Value::Null),
        ("POST", format!("{run}/disclosures"), json!({"seq": 1})),
        ("POST", "/api/trust/record_ai_run".into(), json!({"params": {}})),
    ]
}

fn ask(server: &Server, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    http(method, &format!("http://{}{path}", server.api), headers, body.as_bytes()).unwrap()
}

fn call(server: &Server, operation: &str, arguments: Value) -> Reply {
    ask(server, "POST", &format!("/api/trust/{operation}"), &[TOKEN], &arguments.to_string())
}

fn run_with_content() -> [Span; 2] {
    [root(1), tool(1, 2, "lookup").with(ARGUMENTS, CANARY)]
}

#[test]
fn token_routes_are_closed_until_a_token_is_configured() {
    let site = Site::new("");
    site.seal(&run_with_content());
    let server = site.serve("");
    for (method, path, body) in guarded_routes() {
        for headers in [&[][..], &[TOKEN], &[("authorization", "Bearer ")]] {
            let reply = ask(&server, method, &path, headers, &body.to_string());
            assert!(reply.status == 403 && reply.text().contains("api.token"), "{path}: {}", reply.text());
        }
    }
}

#[test]
fn a_senders_token_gives_no_right_and_no_token_is_logged() {
    let senders = "extensions: {bearertokenauth: {token: sender-secret}}
receivers: {otlp: {protocols: {grpc: , http: {auth: {authenticator: bearertokenauth}}}}}";
    let site = Site::new(senders);
    site.seal(&run_with_content());
    let mut command = site.command(SERVE);
    command.env("SPANSEAL_API__TOKEN", "operator-secret");
    let server = site.start(command);

    let sender = ("authorization", "Bearer sender-secret");
    assert_eq!(server.post("/v1/traces", &[PROTOBUF, sender], &request(&[root(2)])).status, 200);
    assert_eq!(server.post("/v1/traces", &[PROTOBUF, TOKEN], &request(&[root(2)])).status, 401);
    for (method, path, body) in guarded_routes() {
        let status = |headers: &[_]| ask(&server, method, &path, headers, &body.to_string()).status;
        assert_eq!([status(&[]), status(&[sender]), status(&[TOKEN])], [401, 401, 200], "{path}");
    }
    assert!(!site.read("server.log").contains("-secret"));

    site.write("tokens", "\u{feff}# on call\r\nsender-secret\r\n");
    site.configure(&format!("{senders}\napi: {{token_file: tokens}}"));
    let refusal = site.fail(SERVE);
    assert!(refusal.contains("senders could disclose") && !refusal.contains("-secret"), "{refusal}");
}

#[test]
fn no_web_page_reaches_the_api_but_probes_do() {
    let site = Site::new("api: {token: operator-secret, allowed_hosts: [Trust.example.com]}");
    let server = site.serve("");
    let status = |path, header| ask(&server, "GET", path, &[TOKEN, header], "").status;
    for path in ["/api/runs", "/api/trust/pubkey", "/mcp", "/metrics"] {
        for from_page in [
            ("origin", "https://page.example"),
            ("origin", "null"),
            ("origin", "http://localhost:3000"),
            ("sec-fetch-site", "cross-site"),
            ("host", "rebound.example:4319"),
            ("host", "127.0.0.1.rebound.example"),
        ] {
            assert_eq!(status(path, from_page), 403, "{path} {from_page:?}");
        }
    }
    for path in ["/healthz", "/readyz", "/metrics", "/api/runs"] {
        for host in ["10.42.0.7:4319", "[fd00::7]:4319", "localhost", "trust.example.com.:443"] {
            assert_eq!(status(path, ("host", host)), 200, "{path} {host}");
        }
    }
}

#[test]
fn a_receiver_serves_only_health_and_metrics() {
    let site = Site::new("");
    site.run("key public");
    site.configure("{role: receiver, api: {token: operator-secret}}");
    let server = site.serve("");
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(server.get(path).status, 200);
    }
    let public =
        ["/api/trust/pubkey", "/api/trust/ledger", "/mcp"].map(|path| ("GET", path.into(), Value::Null));
    for (method, path, body) in guarded_routes().into_iter().chain(public) {
        assert_eq!(ask(&server, method, &path, &[TOKEN], &body.to_string()).status, 404, "{path}");
    }
}

#[test]
fn a_manifest_verifies_against_its_receipts_address() {
    let site = Site::new(SETTINGS);
    let first = site.seal(&run_with_content());
    site.run(&format!("export {} --manifest --out first.jsonl", run_id(1)));
    let second = site.seal(&[tool(1, 3, "refund")]);
    let server = site.serve("");
    site.write("served.pem", server.get("/api/trust/pubkey.pem").body);

    let path = |sealed: &Sealed| format!("/api/trust/receipt/{}", sealed.payload()["id"].as_str().unwrap());
    let verify = |sealed| {
        format!("verify first.jsonl --key served.pem --receipt http://{}{}", server.api, path(sealed))
    };
    assert!(site.exits(0, &verify(&first)).1.contains("a later revision"));
    site.exits(1, &verify(&second));
    assert_eq!(server.get(&path(&first)).json()["superseded_by"], second.payload()["id"]);
    assert_eq!(server.get(&path(&second)).json()["superseded_by"], Value::Null);

    let whole = path(&first);
    assert_eq!(server.get(&whole[..whole.len() - 1]).status, 404);
    assert_eq!(server.get(&format!("/api/trust/receipt/{}", run_id(1))).status, 404);
}

#[test]
fn a_notary_records_parameters_that_cannot_pass_for_an_observed_run() {
    let site = Site::new("");
    let sealed = site.seal(&run_with_content());
    site.run(&format!("export {} --manifest --out run.jsonl", run_id(1)));
    let notary = Site::new(SETTINGS);
    let server = notary.serve("");
    site.write("notary.pem", notary.run("key public"));

    let params = &sealed.bundle["params"];
    let envelope = call(&server, "record_ai_run", json!({"params": params})).json();
    let payload = &envelope["receipt"]["payload"];
    assert_eq!(payload["reasonCodes"], json!(["record.self_reported"]));
    assert_eq!(
        [&payload["subject"]["name"], &payload["subject"]["hash"]],
        [&payload["id"], &payload["params_sha256"]]
    );
    let url = format!("http://{}/api/trust/receipt/{}", server.api, payload["id"].as_str().unwrap());
    assert_eq!(
        site.json(&format!("verify run.jsonl --key notary.pem --receipt {url}"))[0]["verdict"],
        "uncertain"
    );

    let valid = |params| {
        call(&server, "verify_ai_run", json!({"receipt_id": payload["id"], "params": params})).json()["valid"]
            .clone()
    };
    assert_eq!([valid(params.clone()), valid(json!({"call_count": 0}))], [true, false]);
    assert_eq!(call(&server, "ledger_verify", json!({"receipt_id": payload["id"]})).json()["valid"], true);
    assert_eq!(notary.json("ledger verify")[0]["receipts"], 1);

    let mut forged = sealed.bundle.clone();
    (forged["receipt"], forged["ledger"]) = (envelope["receipt"].clone(), envelope["ledger"].clone());
    site.write("forged.json", forged.to_string());
    site.exits(1, "verify forged.json --key notary.pem");
}

#[test]
fn bad_or_large_parameters_are_refused_and_nothing_is_signed() {
    let site = Site::new(SETTINGS);
    let server = site.serve("");
    let nested = |depth| format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth));
    let record = |params: &str| {
        ask(&server, "POST", "/api/trust/record_ai_run", &[TOKEN], &format!(r#"{{"params": {params}}}"#))
    };
    for params in [
        "[]",
        "null",
        "{",
        r#"{"a":1,"a":2}"#,
        r#"{"a":9007199254740993}"#,
        r#"{"a":"\ud800"}"#,
        &nested(128),
    ] {
        assert_eq!(record(params).status, 400, "{params}");
    }
    assert_eq!(record(&json!({"a": "x".repeat(70_000)}).to_string()).status, 413);
    for path in ["/api/trust/verify_ai_run", "/mcp"] {
        assert_eq!(ask(&server, "POST", path, &[JSON], &" ".repeat((256 << 10) + 1)).status, 413);
    }
    assert_eq!(server.metric("ledger_entries"), 0.0);

    site.write("issuer.pem", site.run("key public"));
    for params in [&nested(126), r#"{"é": 4.50, "e": [1e21, "\u2028"]}"#] {
        site.write("envelope.json", record(params).body);
        site.run("verify envelope.json --key issuer.pem");
    }
}

#[test]
fn runs_are_paged_and_handed_over_as_on_the_command_line() {
    let site = Site::new(SETTINGS);
    site.seal(&run_with_content());
    site.write("many.binpb", request(&(2..=1003).map(root).collect::<Vec<_>>()));
    site.run("seal many.binpb --out out");
    let server = site.serve("");
    let get = |path: &str| ask(&server, "GET", path, &[TOKEN], "");

    let (mut pages, mut ids, mut after) = (Vec::new(), std::collections::BTreeSet::new(), String::new());
    loop {
        let page = get(&format!("/api/runs?limit=99999{after}")).json();
        let runs = page["runs"].as_array().unwrap();
        pages.push(runs.len());
        ids.extend(runs.iter().map(|run| run["run_id"].to_string()));
        let Some(next) = page["next"].as_str() else { break };
        after = format!("&after={next}");
    }
    assert_eq!((pages, ids.len()), (vec![500, 500, 3], 1003));
    assert_eq!(get("/api/runs?service=another").json()["runs"], json!([]));
    assert_eq!(get("/api/runs?since=someday").status, 400);

    let entries =
        |query| get(&format!("/api/trust/ledger/entries?{query}")).json()["entries"].as_array().map(Vec::len);
    assert_eq!(
        [entries("count=99999"), entries("start=1000"), entries("start=1004")],
        [Some(1000), Some(3), None]
    );
    assert_eq!(get("/api/trust/ledger/consistency?from=1&to=18446744073709551615").status, 400);
    site.run(&format!("ledger verify http://{} --key issuer.pem --checkpoint run.json", server.api));

    let run = format!("/api/runs/{}", run_id(1));
    assert_eq!(get(&format!("{run}/bundle")).text(), site.run(&format!("export {}", run_id(1))));
    let open = || ask(&server, "POST", &format!("{run}/disclosures"), &[TOKEN], r#"{"seq": 1}"#);
    site.write("call.json", open().body);
    assert!(site.run("verify call.json --key issuer.pem").contains(CANARY));
    site.run(&format!("erase {}", run_id(1)));
    assert_eq!(open().status, 410);
}
