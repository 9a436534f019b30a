//! What the forwarded copy has, and what it never has.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use prost::Message as _;
use serde_json::{Value, json};
use spanseal::{Encoding, Recorder, Sealer, Signal};

use crate::support::*;

/// Keys under which frameworks put content, and some that none has used yet.
const CONTENT_KEYS: [&str; 16] = [
    ARGUMENTS,
    RESULT,
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.prompt.0.content",
    "gen_ai.tool.description",
    "llm.invocation_parameters",
    "input.value",
    "ai.toolCall.args",
    "exception.message",
    "exception.stacktrace",
    "gen_ai.request.stop_sequences",
    "gen_ai.usage.note",
    "db.query.text",
    "url.full",
    "acme.anything",
];

/// Keys whose values leave if they look like what the key is for.
const LISTED_KEYS: [&str; 6] = [
    "gen_ai.tool.name",
    CALL_ID,
    "gen_ai.agent.name",
    "error.type",
    "server.address",
    "gen_ai.conversation.id",
];

struct Planter(fastrand::Rng);

impl Planter {
    /// Text that no one would take for a name.
    fn prose(&mut self) -> String {
        let shapes =
            ["\"@\"", "{\"q\":\"@\"}", "https://example.com/@", "/search?q=@", "'@'", "to=@", "memo://x/?@"];
        self.0.choice(shapes).unwrap().replace('@', CANARY)
    }

    fn value(&mut self) -> Value {
        let call = json!([{"role": "assistant", "parts": [{"type": "tool_call", "id": CANARY, "name": CANARY, "arguments": CANARY}]}]);
        let values = [
            json!(CANARY),
            json!(self.prose()),
            json!([CANARY]),
            json!({CANARY: {"k": [CANARY]}}),
            json!(call.to_string()),
            call,
        ];
        self.0.choice(values).unwrap()
    }

    fn attributes(&mut self) -> Vec<KeyValue> {
        let attribute = |planter: &mut Self| match planter.0.u8(..6) {
            0 => pair(&planter.prose(), json!(1)),
            // A URL's host is a server's name, and a path is a name like any other.
            1 => pair(planter.0.choice(LISTED_KEYS).unwrap(), json!(format!("say \"{CANARY}\""))),
            _ => pair(planter.0.choice(CONTENT_KEYS).unwrap(), planter.value()),
        };
        (0..self.0.usize(1..6)).map(|_| attribute(self)).collect()
    }

    fn request(&mut self, trace: u64) -> ExportTraceServiceRequest {
        let mut spans =
            [root(trace), tool(trace, 2, "a"), span(trace, 3, ROOT, "GET"), span(trace, 4, 3, "chat")]
                .map(|span| span.failed(CANARY));
        for span in &mut spans {
            span.name = format!("{} {}", span.name, self.prose());
            span.trace_state = format!("vendor={CANARY},ot=th:0;x:{CANARY}");
            span.attributes.extend(self.attributes());
            for name in ["exception".into(), "gen_ai.choice".into(), CANARY.into(), self.prose()] {
                span.events.push(Event { name, attributes: self.attributes(), ..Event::default() });
            }
            span.links.push(Link {
                trace_id: CANARY.into(),
                trace_state: CANARY.into(),
                attributes: self.attributes(),
                ..Link::default()
            });
        }
        let mut request = message("a", &spans);
        let resource = &mut request.resource_spans[0];
        resource.schema_url = self.prose();
        let secrets = json!({"process.command_line": CANARY, "process.command_args": [CANARY], "gen_ai.main_agent.description": CANARY});
        resource.resource.as_mut().unwrap().attributes.extend(pairs(secrets));
        resource.scope_spans[0].scope = Some(InstrumentationScope {
            name: self.prose(),
            attributes: self.attributes(),
            ..Default::default()
        });
        request
    }

    fn log(&mut self, trace: u64) -> LogRecord {
        let event_name = self.0.choice(["gen_ai.choice", "", CANARY]).unwrap();
        LogRecord {
            body: Some(any(self.value())),
            attributes: self.attributes(),
            severity_text: CANARY.into(),
            ..log(trace, 2, event_name, json!({}))
        }
    }
}

fn scrubbed(settings: &str, spans: &[Span]) -> Vec<Span> {
    let site = Site::new(settings);
    spans_in(
        &Recorder::new(&site.store())
            .unwrap()
            .record(Signal::Traces, Encoding::Protobuf, &request(spans))
            .unwrap()
            .scrubbed
            .concat(),
    )
}

#[test]
fn a_canary_in_every_place_that_can_carry_content_is_found_nowhere() {
    let site = Site::new("");
    let store = site.store();
    let (recorder, mut sealer) = (Recorder::new(&store).unwrap(), Sealer::new(&store).unwrap());
    let mut planter = Planter(fastrand::Rng::with_seed(5));
    for trace in 1..150 {
        let spans = planter.request(trace);
        let (encoding, body) = if trace % 2 == 0 {
            (Encoding::Protobuf, spans.encode_to_vec())
        } else {
            (Encoding::Json, serde_json::to_vec(&spans).unwrap())
        };
        let traces = recorder.record(Signal::Traces, encoding, &body).unwrap();
        let logs =
            recorder.record(Signal::Logs, Encoding::Protobuf, &logs_request(&[planter.log(trace)])).unwrap();
        // Spans sent to the wrong path must not slip through as metrics.
        assert!(recorder.record(Signal::Metrics, Encoding::Protobuf, &spans.encode_to_vec()).is_err());
        sealer.seal(&traces.runs).unwrap();
        assert_eq!(
            (spans_in(&traces.scrubbed.concat()).len(), logs_in(&logs.scrubbed.concat()).len()),
            (4, 1)
        );
        let bundle = store.bundle(&run_id(trace)).unwrap().to_json().into_bytes();
        for output in [traces.scrubbed, logs.scrubbed, vec![bundle]].concat() {
            assert!(!contains(&output, CANARY), "trace {trace}: {}", String::from_utf8_lossy(&output));
        }
    }
    recorder.save_counts().unwrap();
    assert!(!any_file_has(&site.path("."), CANARY.as_bytes()));
}

#[test]
fn a_backend_still_gets_a_useful_trace() {
    let metadata = json!({
        "gen_ai.request.model": "claude@2026", "gen_ai.usage.input_tokens": 12, "gen_ai.response.finish_reasons": ["stop"],
        "http.route": "/users/{id}", "http.response.status_code": 200, "error.type": "TimeoutError",
    });
    let sent = Span {
        attributes: pairs(metadata),
        flags: 0x301,
        trace_state: "ot=th:8".into(),
        ..span(1, 2, ROOT, "chat gpt-5")
    }
    .failed("")
    .event(2, "exception", json!({"exception.type": "TimeoutError"}));
    assert_eq!(scrubbed("", std::slice::from_ref(&sent)), [sent]);
}

#[test]
fn an_operator_can_keep_more_but_never_content() {
    let spans = [tool(1, 2, "a")
        .with("acme.tier", "gold plan")
        .with("url.path", "/a")
        .with(ARGUMENTS, CANARY)
        .with("gen_ai.prompt.0.content", CANARY)];
    let kept = &scrubbed("scrub: {keep: [acme.tier, 'gen_ai.*']}", &spans)[0].attributes;
    assert_eq!(
        [text(kept, "acme.tier"), text(kept, "url.path"), text(kept, "gen_ai.prompt.0.content")]
            .map(Option::unwrap),
        ["gold plan", "[withheld]", "[withheld]"]
    );
    assert!(text(kept, ARGUMENTS).unwrap().starts_with("sha256:"));

    let site = Site::new(&format!("scrub: {{keep: [{RESULT}]}}"));
    assert!(site.fail(SERVE).contains("holds content"));
}

#[test]
fn other_telemetry_can_pass_untouched() {
    let query = span(1, 2, ROOT, "SELECT 'x'").with("db.query.text", "SELECT 'x'").failed("timeout");
    let spans = scrubbed(
        "scrub: {other_telemetry: keep}",
        &[query.clone(), query.clone().with("input.value", CANARY), query.clone().with("llm.x", 1)],
    );
    assert_eq!(spans[0], query);
    assert!(spans[1..].iter().all(|span| text(&span.attributes, "db.query.text") == Some("[withheld]")));
}

#[test]
fn withheld_keys_are_listed_with_their_counts() {
    let site = Site::new("");
    site.seal(&[
        root(1).with("acme.tier", CANARY),
        tool(1, 2, "a").with("acme.tier", CANARY).with("url.path", CANARY),
    ]);
    assert_eq!(
        site.json("withheld"),
        [json!({"key": "acme.tier", "count": 2}), json!({"key": "url.path", "count": 1})]
    );
}
