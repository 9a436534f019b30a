//! The wire: encodings, reply codes, and spans that must not cost their batch.

use std::io::Write as _;

use bytes::Bytes;
use http_body_util::{BodyExt as _, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message as _;
use serde_json::json;
use spanseal::{Encoding, Recorder, Signal};

use crate::support::*;

const GRACE: &str = "--grace 50ms";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn snappy_frames(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = snap::write::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.into_inner().unwrap()
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn json_request(spans: &str) -> String {
    format!(r#"{{"resourceSpans": [{{"scopeSpans": [{{"spans": [{spans}]}}]}}]}}"#)
}

/// The status code, and the reply's message.
fn grpc(server: &Server, encoding: &str, message: &[u8]) -> (String, Bytes) {
    let body =
        [&[u8::from(encoding != "identity")][..], &(message.len() as u32).to_be_bytes(), message].concat();
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let stream = TokioIo::new(tokio::net::TcpStream::connect(&server.grpc).await.unwrap());
        let (mut sender, connection) =
            hyper::client::conn::http2::handshake(TokioExecutor::new(), stream).await.unwrap();
        tokio::spawn(connection);
        let request = hyper::Request::post(format!("http://{}{}", server.grpc, Signal::Traces.grpc_path()))
            .header("content-type", "application/grpc")
            .header("grpc-encoding", encoding);
        let (head, body) = sender
            .send_request(request.body(Full::new(Bytes::from(body))).unwrap())
            .await
            .unwrap()
            .into_parts();
        let body = body.collect().await.unwrap();
        let status = body.trailers().unwrap_or(&head.headers)["grpc-status"].to_str().unwrap().to_owned();
        let body = body.to_bytes();
        (status, body.slice(body.len().min(5)..))
    })
}

#[test]
fn every_encoding_and_compression_gives_the_same_run() {
    let site = Site::new("");
    let server = site.serve(GRACE);
    let compress = |name, bytes: Vec<u8>| match name {
        "gzip" => gzip(&bytes),
        "zstd" => zstd::encode_all(&bytes[..], 1).unwrap(),
        "snappy" => snap::raw::Encoder::new().compress_vec(&bytes).unwrap(),
        "x-snappy-framed" => snappy_frames(&bytes),
        // Two frames, of which a decoder might read only the first.
        "lz4" => bytes.chunks(bytes.len() / 2).flat_map(lz4).collect(),
        _ => bytes,
    };
    for (first, compression) in
        (10..).step_by(10).zip(["identity", "gzip", "zstd", "snappy", "x-snappy-framed", "lz4"])
    {
        let spans = |trace| {
            message("a", &[root(trace), tool(trace, 2, "a").with(ARGUMENTS, json!({"n": [1, 2.5, "é"]}))])
        };
        let header = ("content-encoding", compression);
        let reply = server.post(
            "/v1/traces",
            &[PROTOBUF, header],
            &compress(compression, spans(first).encode_to_vec()),
        );
        assert_eq!((reply.status, reply.headers["content-type"].to_str().unwrap()), (200, PROTOBUF.1));
        let body = compress(compression, serde_json::to_vec(&spans(first + 1)).unwrap());
        let reply =
            server.post("/v1/traces", &[("content-type", "application/json; charset=utf-8"), header], &body);
        assert_eq!((reply.json(), reply.headers["content-type"].to_str().unwrap()), (json!({}), JSON.1));
        assert_eq!(
            grpc(&server, compression, &compress(compression, spans(first + 2).encode_to_vec())),
            ("0".into(), Bytes::new())
        );
        for trace in first..first + 3 {
            site.sealed(trace);
            assert_eq!(site.disclose(trace, 1, "arguments"), r#"{"n":[1,2.5,"é"]}"#);
        }
    }
}

#[test]
fn each_failure_has_the_code_that_makes_a_sender_do_the_right_thing() {
    let site = Site::new(
        "receivers: {otlp: {protocols: {grpc: {max_recv_msg_size_mib: 6}, http: {max_request_body_size: 100000}}}}",
    );
    let server = site.serve(GRACE);
    let large = |size| request(&[span(1, 1, 0, "GET").with("blob", "x".repeat(size))]);
    let cut = format!(r#"{{"resourceSpans": ["{CANARY}"#);
    for (path, headers, body, status) in [
        ("/v1/traces", vec![PROTOBUF], vec![], 200),
        ("/v1/logs", vec![JSON], b"{}".to_vec(), 200),
        ("/v1/metrics", vec![JSON], br#"{"resourceMetrics": []}"#.to_vec(), 200),
        ("/v1/traces", vec![PROTOBUF], CANARY.into(), 400),
        ("/v1/traces", vec![JSON], cut.into(), 400),
        ("/v1/traces", vec![PROTOBUF, ("content-encoding", "gzip")], CANARY.into(), 400),
        ("/v1/profiles", vec![PROTOBUF], vec![], 404),
        ("/v1/traces", vec![PROTOBUF], large(2_000_000), 413),
        ("/v1/traces", vec![PROTOBUF, ("content-encoding", "gzip")], gzip(&large(200_000)), 413),
        ("/v1/traces", vec![("content-type", "text/plain")], vec![], 415),
        ("/v1/traces", vec![PROTOBUF, ("content-encoding", "br")], vec![], 415),
    ] {
        let reply = server.post(path, &headers, &body);
        assert_eq!(reply.status, status, "{}", reply.text());
        assert!(!contains(&reply.body, CANARY) && (status == 200 || reply.body.len() > 20));
    }
    assert_eq!(http("GET", &format!("http://{}/v1/traces", server.http), &[], &[]).unwrap().status, 405);
    assert_eq!(grpc(&server, "identity", &large(5 << 20)).0, "0");
    assert_eq!(grpc(&server, "identity", &large(7 << 20)).0, "8");
    assert_eq!(grpc(&server, "gzip", &gzip(&large(7 << 20))).0, "8");
    assert_eq!(grpc(&server, "identity", CANARY.as_bytes()).0, "3");
    assert_eq!(server.metric(r#"refused_requests_total{reason="too_large"}"#), 4.0);
    assert!(!site.read("server.log").contains(CANARY));
}

#[test]
fn snappy_and_lz4_stay_within_the_size_limit() {
    let site = Site::new("receivers: {otlp: {protocols: {grpc: {}, http: {max_request_body_size: 100000}}}}");
    let server = site.serve(GRACE);
    let large = request(&[span(1, 1, 0, "GET").with("blob", "x".repeat(1_000_000))]);
    let small = request(&[root(1)]);
    for (name, body, status) in [
        ("snappy", snap::raw::Encoder::new().compress_vec(&large).unwrap(), 413),
        ("snappy", snappy_frames(&large), 413),
        ("lz4", lz4(&large), 413),
        // A block of four bytes that announces 90,000.
        ("snappy", b"\x90\xbf\x05\0".to_vec(), 400),
        ("lz4", lz4(&small)[..40].to_vec(), 400),
        ("x-snappy-framed", snappy_frames(&small)[..40].to_vec(), 400),
        ("snappy", snappy_frames(&small), 200),
    ] {
        let reply = server.post("/v1/traces", &[PROTOBUF, ("content-encoding", name)], &body);
        assert_eq!(reply.status, status, "{name}: {}", reply.text());
    }
    assert_eq!(grpc(&server, "snappy", &snappy_frames(&small)).0, "0");
}

#[test]
fn grpc_refuses_a_message_with_only_unknown_fields() {
    let site = Site::new("");
    assert_eq!(grpc(&site.serve(GRACE), "identity", b"\x3a\x02hi").0, "3");
}

#[test]
fn a_refused_span_is_counted_and_costs_no_other() {
    let site = Site::new("");
    let server = site.serve(GRACE);
    let body = request(&[root(1), Span { trace_id: vec![1, 2, 3], ..tool(1, 2, "a") }, tool(1, 3, "b")]);
    for reply in
        [server.post("/v1/traces", &[PROTOBUF], &body).body.into(), grpc(&server, "identity", &body).1]
    {
        let partial = ExportTraceServiceResponse::decode(reply).unwrap().partial_success.unwrap();
        assert!(partial.rejected_spans == 1 && partial.error_message.contains("16 bytes"));
    }
    assert_eq!(site.sealed(1).lines(&["tool"]), "b");

    let good = serde_json::to_string(&root(2)).unwrap();
    let bad = format!(r#"{{"kind": {{}}, "traceId": "{}", "spanId": "0000000000000002"}}"#, run_id(2));
    let reply = server.post("/v1/traces", &[JSON], json_request(&format!("{bad}, {good}")).as_bytes());
    assert_eq!(reply.json()["partialSuccess"]["rejectedSpans"], "1");
    assert_eq!(site.sealed(2).gaps(), ["capture.data_dropped", "capture.no_coverage"]);
}

#[test]
fn odd_values_are_accepted_as_they_are() {
    let site = Site::new("");
    let server = site.serve(GRACE);
    let deep = (0..64).fold(json!(1), |inner, _| json!({"k": inner}));
    let mut body = request(&[root(1), tool(1, 2, "a").with(ARGUMENTS, deep.clone()).with(RESULT, "????")]);
    let place = memchr::memmem::find(&body, b"????").unwrap();
    body[place..place + 4].copy_from_slice(b"\xff\xfe\x00\x80");
    assert_eq!(server.post("/v1/traces", &[PROTOBUF], &body).body, b"");
    assert_eq!(site.sealed(1).calls[0]["result"]["form"], "bytes");
    assert_eq!(
        [site.disclose(1, 1, "arguments"), site.disclose(1, 1, "result")],
        [deep.to_string(), r#""//4AgA==""#.into()]
    );
}

#[test]
fn json_may_be_nested_up_to_the_limit() {
    let site = Site::new("");
    let server = site.serve(GRACE);
    let value =
        [r#"{"kvlistValue":{"values":[{"key":"k","value":"#.repeat(250), "{}".into(), "}]}}".repeat(250)]
            .concat();
    let span = format!(
        r#"{{"traceId":"{}","spanId":"00000000000000ab","name":"execute_tool a","attributes":[{{"key":"{RESULT}","value":{value}}}]}}"#,
        run_id(1)
    );
    let body = format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{span}]}}]}}]}}"#);
    assert_eq!(
        server.post("/v1/traces", &[("content-type", "application/json")], body.as_bytes()).text(),
        "{}"
    );
    assert_eq!(site.sealed(1).lines(&["tool"]), "a");
}

#[test]
fn every_json_spelling_that_the_collector_accepts_is_read() {
    let site = Site::new("");
    let server = site.serve(GRACE);
    let body = format!(
        r#"{{"resource_spans": [{{"resource": null, "future": [{{}}], "scope_spans": [{{"spans": [{{
            "trace_id": "{}", "spanId": "00000000000000AB", "parentSpanId": null, "traceState": null, "flags": "256",
            "name": "execute_tool a", "kind": "SPAN_KIND_INTERNAL", "links": null,
            "startTimeUnixNano": "1728758542911000001", "endTimeUnixNano": 1728758542911000003,
            "status": {{"code": "STATUS_CODE_ERROR", "message": "x\ud83d"}},
            "attributes": [{{"value": {{}}}}, {{"key": "n", "value": {{"doubleValue": null}}}},
                {{"key": "{ARGUMENTS}", "value": {{"arrayValue": {{"values": [
                    {{}}, {{"arrayValue": {{}}}}, {{"kvlistValue": {{}}}}, {{"intValue": "-5"}}, {{"intValue": 1e+21}}, {{"doubleValue": "1.5"}}]}}}}}},
                {{"key": "{RESULT}", "value": {{"bytesValue": "-_8"}}}}]
        }}]}}]}}]}}"#,
        run_id(1).to_uppercase()
    );
    assert_eq!(server.post("/v1/traces", &[JSON], body.as_bytes()).json(), json!({}));
    let lines = site.sealed(1).lines(&["outcome", "started_at", "ended_at"]);
    assert_eq!(lines, "error/2024-10-12T18:42:22.911000001Z/2024-10-12T18:42:22.911000003Z");
    let opened = ["arguments", "result", "error"].map(|field| site.disclose(1, 1, field));
    assert_eq!(opened, ["[null,[],{},-5,1e+21,1.5]", r#""+/8=""#, "\"x\u{fffd}\""]);
}

#[test]
fn a_run_past_its_limit_refuses_further_spans_and_says_so() {
    let site = Site::new("limits: {spans_per_run: 3}");
    let server = site.serve(GRACE);
    let reply = server.post(
        "/v1/traces",
        &[PROTOBUF],
        &request(&[root(1), tool(1, 2, "a"), tool(1, 3, "b"), tool(1, 4, "c"), root(2)]),
    );
    assert_eq!(
        ExportTraceServiceResponse::decode(&reply.body[..]).unwrap().partial_success.unwrap().rejected_spans,
        1
    );
    let sealed = site.sealed(1);
    assert_eq!((sealed.lines(&["tool"]), sealed.gaps()), ("a b".into(), vec!["capture.data_dropped"]));
    assert_eq!(site.sealed(2).gaps(), ["capture.no_coverage"]);
}

#[test]
#[ignore = "reads the public vectors in ../shared; .ci/run runs it"]
fn the_public_vectors_are_read_as_the_opentelemetry_proto_crate_reads_them() {
    use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Metrics;

    let site = Site::new("scrub: {other_telemetry: keep}");
    let recorder = Recorder::new(&site.store()).unwrap();
    let passed = |signal, name| {
        let text = std::fs::read(format!("../shared/vectors/otlp/{name}.json")).unwrap();
        (recorder.record(signal, Encoding::Json, &text).unwrap().scrubbed.concat(), text)
    };
    let (ours, text) = passed(Signal::Traces, "trace");
    assert_eq!(
        spans_in(&ours),
        spans_in(
            &serde_json::from_slice::<opentelemetry_proto::tonic::trace::v1::TracesData>(&text)
                .unwrap()
                .encode_to_vec()
        )
    );
    for name in ["logs", "events"] {
        let (ours, text) = passed(Signal::Logs, name);
        assert_eq!(
            logs_in(&ours),
            logs_in(
                &serde_json::from_slice::<opentelemetry_proto::tonic::logs::v1::LogsData>(&text)
                    .unwrap()
                    .encode_to_vec()
            )
        );
    }
    let (ours, text) = passed(Signal::Metrics, "metrics");
    let metrics = |request: Metrics| request.resource_metrics[0].scope_metrics[0].metrics.clone();
    assert_eq!(metrics(Metrics::decode(&ours[..]).unwrap()), metrics(serde_json::from_slice(&text).unwrap()));
}
