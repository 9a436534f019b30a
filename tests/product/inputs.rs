//! The shapes and files that people have are read, and nothing else looks like a success.

use std::io::Write as _;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine as _};
use serde_json::{Value, json};
use spanseal::{Encoding, Error, Recorder, Signal};

use crate::support::*;

const GAP: &str = "capture.data_dropped";

/// A call of `delete` in this trace, as OTLP/JSON.
fn call(trace: u64) -> Value {
    serde_json::to_value(tool(trace, 3, "delete")).unwrap()
}

fn resource(span: Value) -> Value {
    json!({"resource": {"attributes": []}, "scopeSpans": [{"spans": [span]}]})
}

fn line(trace: u64) -> String {
    format!("{}\n", json!({"resourceSpans": [resource(call(trace))]}))
}

fn protobuf(trace: u64) -> Vec<u8> {
    request(&[tool(trace, 3, "delete")])
}

fn zipkin(trace: u64) -> String {
    json!([{"traceId": run_id(trace), "id": "0000000000000003", "name": CANARY, "duration": 5}]).to_string()
}

fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::bytes::encode(number, &content.to_vec(), &mut bytes);
    bytes
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    zstd::encode_all(bytes.as_ref(), 1).unwrap()
}

fn frame(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}

fn half(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    bytes.as_ref()[..bytes.as_ref().len() / 2].to_vec()
}

/// A site whose folder `in` has a run with one call of `lookup` for each trace.
fn site_with(traces: impl IntoIterator<Item = u64>) -> Site {
    let site = Site::new("");
    std::fs::create_dir(site.path("in")).unwrap();
    let spans: Vec<_> =
        traces.into_iter().flat_map(|trace| [root(trace), tool(trace, 2, "lookup")]).collect();
    site.write("in/good.binpb", request(&spans));
    site
}

fn written(site: &Site, trace: u64) -> Sealed {
    Sealed::from_json(&site.read(&format!("out/{}.json", run_id(trace))))
}

/// Functions from a trace to a JSON request with its call of `delete`.
const SHAPES: [fn(u64) -> Value; 10] = [
    |trace| json!({"batches": [resource(with_ids(trace, |id| BASE64_STANDARD.encode(id)))]}),
    |trace| json!({"resourceSpans": [resource(with_ids(trace, |id| BASE64_URL_SAFE_NO_PAD.encode(id)))]}),
    |trace| json!({"trace": {"resourceSpans": [resource(call(trace))]}, "metrics": {"inspectedBytes": "9"}}),
    |trace| json!({"result": {"resourceSpans": [resource(call(trace))]}}),
    |trace| json!({"resourceSpans": [{"instrumentationLibrarySpans": [{"instrumentationLibrary": {"name": "a"}, "spans": [call(trace)]}]}]}),
    |trace| json!({"resource_spans": [{"instrumentation_library_spans": [{"spans": [call(trace)]}]}]}),
    |trace| json!({"ResourceSpans": [{"ScopeSpans": [{"Spans": [call(trace)]}]}]}),
    |trace| resource(call(trace)),
    |trace| json!([{"resourceSpans": []}, {"resourceSpans": [resource(call(trace))]}]),
    |trace| json!({"future": {"a": [1]}, "resourceSpans": [{"future": 1}, resource(call(trace))]}),
];

fn with_ids(trace: u64, encode: fn(Vec<u8>) -> String) -> Value {
    let mut span = call(trace);
    for key in ["traceId", "spanId", "parentSpanId"] {
        span[key] = encode(const_hex::decode(span[key].as_str().unwrap()).unwrap()).into();
    }
    span
}

#[test]
fn every_json_shape_is_read_from_requests_and_files() {
    let (served, filed) = (Site::new(""), site_with(1..=SHAPES.len() as u64));
    let server = served.serve("--grace 50ms");
    for (trace, shape) in (1..).zip(SHAPES) {
        assert_eq!(server.post("/v1/traces", &[JSON], shape(trace).to_string().as_bytes()).text(), "{}");
        server.send(&[root(trace)]);
        filed.write(&format!("in/{trace}"), format!("{:#}", shape(trace)));
    }
    assert_eq!(filed.exits(0, "seal in --out out").1, "");
    for trace in 1..=SHAPES.len() as u64 {
        assert_eq!(served.sealed(trace).lines(&["tool"]), "delete", "shape {trace}");
        let sealed = written(&filed, trace);
        assert_eq!(
            (sealed.lines(&["tool"]), sealed.gaps()),
            ("lookup delete".into(), vec![]),
            "shape {trace}"
        );
    }
}

#[test]
fn every_kind_of_file_is_read_whatever_its_name() {
    let files: [fn(u64) -> Vec<u8>; 14] = [
        |trace| gzip(line(trace)),
        |trace| [zstd(line(99)), zstd(line(trace))].concat(),
        |trace| gzip(protobuf(trace)),
        |trace| [frame(protobuf(99)), frame(""), frame(protobuf(trace))].concat(),
        |trace| [frame(zstd(line(99))), frame(zstd(line(trace)))].concat(),
        |trace| gzip(frame(zstd(protobuf(trace)))),
        |trace| zstd(frame(protobuf(trace))),
        |trace| format!("\u{feff}{}", line(trace)).encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |trace| format!("\u{feff}{}", line(trace)).encode_utf16().flat_map(u16::to_be_bytes).collect(),
        |trace| format!("\u{feff}{}\u{feff}{}", line(99), line(trace)).replace('\n', "\r\n").into(),
        |trace| format!("{}{}", line(99).trim(), line(trace)).into(),
        |trace| format!("{:#}\n{:#}", resource(call(99)), resource(call(trace))).into(),
        |trace| format!("Started {{ok}}\n[main] INFO Exporter - {}\nBye\n", resource(call(trace))).into(),
        |trace| {
            let span = prost::Message::encode_to_vec(&tool(trace, 3, "delete"));
            field(1, &field(1000, &field(2, &span)))
        },
    ];
    let site = site_with(1..=files.len() as u64);
    for (trace, file) in (1..).zip(files) {
        site.write(&format!("in/.otlp.{trace}.log"), file(trace));
    }
    site.run("seal in --out out");
    for trace in 1..=files.len() as u64 {
        let sealed = written(&site, trace);
        assert_eq!(
            (sealed.lines(&["tool"]), sealed.gaps()),
            ("lookup delete".into(), vec![]),
            "file {trace}"
        );
    }
}

#[test]
fn a_request_that_is_not_understood_is_refused_with_its_field() {
    let site = Site::new("");
    let server = site.serve("");
    let recorder = Recorder::new(&site.store()).unwrap();
    let text = |value: Value| (Encoding::Json, value.to_string().into_bytes());
    let log = [&b"\x09\x01\0\0\0\0\0\0\0"[..], &field(5, &field(1, CANARY.as_bytes()))].concat();
    let mut parent = call(1);
    parent["children"] = json!([call(1)]);
    for ((encoding, body), cause) in [
        ((Encoding::Json, zipkin(1).into()), "`traceId`"),
        (text(json!([resource(call(1)), {"traceId": run_id(1), "id": "4"}])), "`traceId`"),
        (text(json!({"data": [{"spans": [{"spanID": "3", "operationName": CANARY}]}]})), "`data`"),
        (text(json!({"resourceSpans": [resource(call(1)), {"spans": [call(1)]}]})), "`spans`"),
        (text(json!({"resourceSpans": [resource(call(1))], "more": [resource(call(1))]})), "`more`"),
        (text(json!({"resourceSpans": [resource(parent)]})), "`children`"),
        (text(json!({"resourceSpans": [{"scopeSpans": [{"calls": [CANARY]}]}]})), "`calls`"),
        (text(json!({"resourceSpans": [{"scopeSpans": CANARY}]})), "`scopeSpans`"),
        (text(json!({CANARY: 1})), "may be content"),
        (text(json!({"resourceLogs": [{}]})), "/v1/logs"),
        (text(json!({"trace": {"resourceSpans": [resource(call(1))]}, "status": "PARTIAL"})), "Tempo"),
        ((Encoding::Protobuf, field(7, CANARY.as_bytes())), "field 7"),
        ((Encoding::Protobuf, [protobuf(1), field(8, &protobuf(1))].concat()), "field 8"),
        ((Encoding::Protobuf, field(1, &protobuf(1))), "field 1"),
        ((Encoding::Protobuf, field(1, &field(2, &field(2, &log)))), "/v1/logs"),
    ] {
        let reply =
            server.post("/v1/traces", &[if encoding == Encoding::Json { JSON } else { PROTOBUF }], &body);
        assert!(reply.status == 400 && contains(&reply.body, cause), "{cause}: {}", reply.text());
        assert!(!contains(&reply.body, CANARY));
        let result = recorder.record(Signal::Traces, encoding, &body);
        assert!(matches!(result, Err(Error::BadRequest(message)) if message.contains(cause)), "{cause}");
    }
    for empty in ["{}", "[]", r#"{"batches": []}"#, r#"{"resourceSpans": [{"resource": {}}], "future": 1}"#] {
        assert_eq!(server.post("/v1/traces", &[JSON], empty.as_bytes()).text(), "{}");
    }
    assert!(site.json("runs").is_empty() && !site.read("server.log").contains(CANARY));
}

#[test]
fn a_file_that_may_hold_any_run_leaves_none_safe() {
    let mut tar = vec![0; 1024];
    tar[..6].copy_from_slice(b"a.json");
    tar[257..262].copy_from_slice(b"ustar");
    for (file, cause) in [
        (half(zstd(line(1))), "zstd"),
        (half(gzip(line(1))), "gzip"),
        (half(frame(protobuf(1))), "cut off"),
        (half(protobuf(1)), "protobuf"),
        (half(line(1)), "cut off"),
        (line(1)[..9].into(), "cut off"),
        (half(format!("{:#}", resource(call(1)))), "cut off"),
        ([&line(1)[line(1).len() - 30..], &line(99)].concat().into(), "cut off"),
        ([line(99).repeat(2).into(), vec![0; 300]].concat(), "damaged"),
        (line(1).replace(&run_id(1), "not an id").into(), "`traceId`"),
        (frame(CANARY), "neither OTLP"),
        (vec![0; 4096], "neither OTLP"),
        (gzip(tar), "tar"),
        (b"PK\x03\x04".to_vec(), "zip"),
        (b"\xfd7zXZ\0".to_vec(), "xz"),
        (b"\x1b\x03\xf8\x25".to_vec(), "neither OTLP"),
    ] {
        let site = site_with([1, 2]);
        site.write("in/other", file);
        let message = site.fail("seal in --out out");
        assert!(message.contains("other") && message.contains(cause), "{cause}: {message}");
        assert!(!message.contains(CANARY));
        for sealed in [1, 2].map(|trace| written(&site, trace)) {
            assert_eq!((sealed.lines(&["tool"]), sealed.gaps()), ("lookup".into(), vec![GAP]), "{message}");
            assert_ne!(sealed.payload()["verdict"], "safe");
        }
    }
}

#[test]
fn spans_in_another_format_mark_only_their_runs() {
    let site = site_with(1..=5);
    site.write("in/zipkin.json", zipkin(1));
    site.write("in/console.txt", format!("{{\n  traceId: '{}',\n  duration: 12.5\n}}\n", run_id(2)));
    site.write("in/docker.log", json!({"log": line(3)}).to_string());
    site.write("in/table.csv", format!("trace_id,span_id,name\n{},03,delete\n", run_id(4)));
    let message = site.fail("seal in --out out");
    assert!(message.contains("4 files could not be read") && !message.contains(CANARY), "{message}");
    assert_eq!(
        [1, 2, 3, 4, 5].map(|trace| written(&site, trace).gaps() == [GAP]),
        [true, true, true, true, false]
    );
}

#[test]
fn a_cut_line_costs_neither_the_next_request_nor_an_earlier_seal() {
    let site = site_with([1]);
    site.run("seal in --out out");
    let (first, whole) = (written(&site, 1), line(9));
    site.write("in/log", [&whole[..18], "\n", &line(2), &whole[..21], &line(3)].concat());
    let message = site.fail("seal in --out out");
    assert!(message.contains("line 1: ") && message.contains("line 3: "), "{message}");
    assert_eq!([2, 3].map(|trace| written(&site, trace).lines(&["tool"])), ["delete", "delete"]);
    assert_eq!(written(&site, 1).payload(), first.payload());
}

#[test]
fn files_that_are_not_telemetry_are_named_and_cost_nothing() {
    let site = site_with([1]);
    let files: [(&str, Vec<u8>); 7] = [
        ("README.md", b"# Spans\n\nPost this:\n\n    {\"resourceSpans\": [...]}\n".into()),
        ("agent.py", b"span = {\"trace_id\": trace_id, \"start_time\": now}\n".into()),
        ("truth.json", br#"{"batches": [{"size": 2}], "result": {"calls": ["lookup"]}}"#.into()),
        ("settings.json", b"{\n  // a comment\n}\n".into()),
        ("app.log", format!("INFO trace_id={} span_id=03 started\n", run_id(1)).into()),
        ("chart.png", b"\x89PNG\r\n\x1a\n\0".into()),
        ("notes.gz", gzip("nothing")),
    ];
    files.iter().for_each(|(name, content)| site.write(&format!("in/{name}"), content));
    // The second time, the folder also has the store, the bundles and the copies.
    for _ in 0..2 {
        let message = site.exits(0, "seal . --out out --scrubbed copies").1;
        assert!(files.iter().all(|(name, _)| message.contains(&format!("{name} is not OTLP"))), "{message}");
        assert!(written(&site, 1).gaps().is_empty());
    }
    assert!(site.fail("seal in/README.md --out out").contains("not OTLP"));
    assert!(site.fail("seal out --out other").contains("no file with OTLP"));
}

#[test]
fn a_refused_span_fails_the_command_and_names_its_field() {
    for (key, value, cause) in [
        ("spanId", json!(CANARY), "`spanId` is not an id in hex or base64"),
        ("attributes", json!({CANARY: 1}), "`attributes`"),
        ("startTimeUnixNano", json!(CANARY), "`startTimeUnixNano`"),
    ] {
        let (site, mut span) = (site_with([1, 2]), call(1));
        span[key] = value;
        site.write("in/bad.json", resource(span).to_string());
        let message = site.fail("seal in --out out");
        assert!(message.contains("1 item refused because") && message.contains(cause), "{message}");
        assert!(!message.contains(CANARY));
        assert_eq!([1, 2].map(|trace| written(&site, trace).gaps() == [GAP]), [true, false]);
    }
}
