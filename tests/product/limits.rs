//! Hostile sizes and slow senders, against a cap of 256 MB. They need the optimised binary, so `.ci/run` runs them.

use std::io::Write as _;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::scope;

use crate::support::*;

const CAP: u64 = 256_000_000;

/// Runs `abuse` while good traffic goes on, none of which may be refused, and checks the server's peak memory.
fn withstand(abuse: impl FnOnce(&Site, &Server) + Send) {
    let (site, downstream, done) = (Site::new(""), Downstream::start(), AtomicBool::new(false));
    let server = site.serve(&format!("--grace 50ms --forward {}", downstream.url()));
    let last = scope(|threads| {
        let abuser = threads.spawn(|| {
            abuse(&site, &server);
            done.store(true, Ordering::Relaxed);
        });
        (1000..).find(|&trace| {
            server.send(&[root(trace), tool(trace, 2, "a")]);
            std::thread::sleep(std::time::Duration::from_millis(20));
            done.load(Ordering::Relaxed) || abuser.is_finished()
        })
    });
    assert_eq!(
        site.export(&eventually("the last run is sealed", || site
            .output(&format!("show {}", run_id(last?)))
            .status
            .success()
            .then(|| run_id(last.unwrap()))))
            .calls
            .len(),
        1
    );

    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak = 1024 * peak.trim_end_matches("kB").trim().parse::<u64>().unwrap();
    println!("{}: {} MB at most", std::thread::current().name().unwrap_or_default(), peak / 1_000_000);
    assert!(peak < CAP, "{peak} bytes");
}

/// The statuses of `count` requests sent at once. A connection that is closed on a sender counts as retryable.
fn at_once(
    server: &Server,
    count: usize,
    headers: &[(&str, &str)],
    body: impl Fn(u64) -> std::sync::Arc<[u8]> + Sync,
) -> Vec<u16> {
    let url = format!("http://{}/v1/traces", server.http);
    scope(|threads| {
        let (url, body) = (&url, &body);
        let send = |number| {
            threads.spawn(move || http("POST", url, headers, &body(number)).map_or(503, |reply| reply.status))
        };
        (1..=count as u64)
            .map(send)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .collect()
    })
}

/// The field `number` with this content.
fn field(number: u8, content: &[u8]) -> Vec<u8> {
    let mut bytes = vec![number << 3 | 2];
    prost::encode_length_delimiter(content.len(), &mut bytes).unwrap();
    [&bytes, content].concat()
}

#[test]
#[ignore = "needs TEST_BINARY"]
fn decompression_bombs() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&[0; 1 << 20]).unwrap();
    let bombs = [("gzip", gzip.finish().unwrap()), ("zstd", zstd::encode_all(&[0; 1 << 20][..], 1).unwrap())];
    withstand(|_, server| {
        for (name, member) in bombs {
            let bomb: std::sync::Arc<[u8]> = member.repeat(1000).into();
            let statuses = at_once(server, 20, &[PROTOBUF, ("content-encoding", name)], |_| bomb.clone());
            assert!(
                statuses.contains(&413) && statuses.iter().all(|status| [413, 503].contains(status)),
                "{statuses:?}"
            );
        }
    });
}

#[test]
#[ignore = "needs TEST_BINARY"]
fn millions_of_empty_spans_and_attributes() {
    withstand(|_, server| {
        let within = |spans: &[u8]| field(1, &field(2, spans));
        assert_eq!(
            server.post("/v1/traces", &[PROTOBUF], &within(&field(2, &[]).repeat(30_000_000))).status,
            413
        );
        let json = format!(
            r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{}{{}}]}}]}}]}}"#,
            "{},".repeat(20_000_000)
        );
        assert_eq!(server.post("/v1/traces", &[JSON], json.as_bytes()).status, 413);
        let reply =
            server.post("/v1/traces", &[PROTOBUF], &within(&field(2, &field(9, &[]).repeat(30_000_000))));
        assert!(reply.status == 200 && reply.text().contains("more than 65536 attributes"));
        let tiny: Vec<_> = (10_000..59_000).map(|trace| span(trace, 1, 0, "execute_tool a")).collect();
        assert_eq!(server.post("/v1/traces", &[PROTOBUF], &request(&tiny)).status, 200);
    });
}

#[test]
#[ignore = "needs TEST_BINARY"]
fn more_slow_senders_than_there_is_room_for() {
    withstand(|_, server| {
        let head = "POST /v1/traces HTTP/1.1\r\nhost: x\r\ncontent-type: application/x-protobuf\r\ncontent-length: 60000000\r\n\r\n";
        let stall = |number: usize| {
            let mut stream = TcpStream::connect(&server.http).unwrap();
            let _ =
                stream.write_all(&[head.as_bytes(), &[0; 40_000]].concat()[..[0, 20, 40_000][number % 3]]);
            stream
        };
        let _stalled: Vec<_> = (0..1100).map(stall).collect();
        server.send(&[root(1), tool(1, 2, "a").with(RESULT, "x".repeat(5_000_000))]);
    });
}

#[test]
#[ignore = "needs TEST_BINARY"]
fn two_hundred_large_requests_at_once() {
    withstand(|site, server| {
        for (trace, size) in [(1, 4_000_000), (2, 60_000_000)] {
            let body: std::sync::Arc<[u8]> =
                request(&[root(trace), tool(trace, 2, "a").with(RESULT, "x".repeat(size))]).into();
            let statuses = at_once(server, 200, &[PROTOBUF], |_| body.clone());
            assert!(
                statuses.contains(&200) && statuses.iter().all(|status| [200, 503].contains(status)),
                "{statuses:?}"
            );
            assert_eq!(site.sealed(trace).calls.len(), 1);
        }
    });
}

#[test]
#[ignore = "needs TEST_BINARY"]
fn results_of_twenty_megabytes() {
    withstand(|site, server| {
        let rows = format!("[{}0]", r#"{"b":"two words","a":1.5},"#.repeat(770_000));
        let wide = format!(
            "{{{}}}",
            (0..1_700_000).rev().map(|key| format!("\"{key}\":1")).collect::<Vec<_>>().join(",")
        );
        for (trace, result) in (1..).zip([rows, wide, "\u{1}".repeat(20_000_000)]) {
            server.send(&[root(trace), tool(trace, 2, "a").with(RESULT, result.as_str())]);
            site.sealed(trace);
            assert!(site.disclose(trace, 1, "result").len() >= result.len());
        }
    });
}

#[test]
#[ignore = "needs TEST_BINARY"]
fn a_run_of_a_hundred_thousand_calls() {
    withstand(|site, server| {
        let call = |id| {
            tool(1, id, "lookup_customer")
                .with(CALL_ID, format!("call_{id:024}"))
                .with(ARGUMENTS, id)
                .with(RESULT, id)
        };
        for first in (2..100_002).step_by(500) {
            server.send(&(first..first + 500).map(call).collect::<Vec<_>>());
        }
        server.send(&[root(1)]);
        assert_eq!(site.sealed(1).calls.len(), 100_000);
    });
}
