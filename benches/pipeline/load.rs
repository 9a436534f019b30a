//! The traffic. Every value is generated afresh from a seed, so no two traces are alike.

use std::io::Write as _;

use bytes::Bytes;
use fastrand::Rng;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message as _;

const WORDS: [&str; 16] = [
    "order", "invoice", "customer", "shipped", "pending", "region", "total", "account", "north", "quarter",
    "the", "of", "delivery", "was", "refund", "and",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Wire {
    Protobuf,
    Gzip,
    Json,
    Grpc,
}

/// What a tool returns.
#[derive(Clone, Copy)]
pub enum Content {
    /// 1.2 KB of JSON with nesting, unsorted keys, floats, escapes and non-ASCII text.
    Reference,
    Tiny,
    Megabyte,
    Deep,
    Wide,
    Text,
}

pub struct Load {
    pub wire: Wire,
    pub requests: Vec<Bytes>,
    pub traces: usize,
    pub spans: usize,
    pub runs: usize,
}

pub struct Generator(Rng);

impl Load {
    pub fn new(traces: impl Iterator<Item = Vec<Span>>, spans_per_request: usize, wire: Wire) -> Self {
        let mut load = Self { wire, requests: Vec::new(), traces: 0, spans: 0, runs: 0 };
        let mut batch = Vec::new();
        for trace in traces {
            load.traces += 1;
            load.spans += trace.len();
            load.runs += usize::from(trace.iter().any(|span| span.name.starts_with("execute_tool")));
            for span in trace {
                batch.push(span);
                if batch.len() == spans_per_request {
                    load.requests.push(encode(std::mem::take(&mut batch), wire));
                }
            }
        }
        load.requests.extend((!batch.is_empty()).then(|| encode(batch, wire)));
        load
    }
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self(Rng::with_seed(seed))
    }

    /// A root, 5 chat spans and 10 tool spans, in the order in which they end.
    pub fn reference(&mut self, content: Content) -> Vec<Span> {
        let root = self.root();
        let mut spans = Vec::new();
        for turn in 0..5 {
            let calls = [0, 1].map(|_| (format!("call_{:024x}", self.0.u128(..) >> 32), self.tool_name()));
            spans.push(self.chat(&root, 3 * turn + 1, &calls));
            for (step, (id, name)) in (3 * turn + 2..).zip(calls) {
                spans.push(self.tool(&root, step, &id, &name, content));
            }
        }
        spans.push(root);
        spans
    }

    /// Tool spans, then their root.
    pub fn calls(&mut self, count: u64, content: Content) -> Vec<Span> {
        let root = self.root();
        let mut spans: Vec<_> = (1..=count)
            .map(|step| self.tool(&root, step, &format!("call_{step}"), "search", content))
            .collect();
        spans.push(root);
        spans
    }

    /// An HTTP request with three database calls.
    pub fn ordinary(&mut self) -> Vec<Span> {
        let mut root = self.root();
        (root.name, root.kind) = ("GET /api/orders/{id}".into(), 2);
        root.attributes = vec![
            text("http.request.method", "GET"),
            text("http.route", "/api/orders/{id}"),
            text("url.path", format!("/api/orders/{}", self.0.u32(..))),
            text("url.scheme", "https"),
            int("http.response.status_code", 200),
            text("server.address", "shop.example.com"),
            text("client.address", format!("192.0.2.{}", self.0.u8(..))),
            text("user_agent.original", "Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/140.0"),
        ];
        let mut query = |step| {
            let attributes = vec![
                text("db.system.name", "postgresql"),
                text("db.namespace", "shop"),
                text("db.operation.name", "SELECT"),
                text("db.query.text", format!("SELECT * FROM orders WHERE note = '{}'", self.words(40))),
                text("server.address", "db.internal"),
                int("server.port", 5432),
            ];
            Span { kind: 3, ..self.child(&root, step, "SELECT orders".into(), attributes) }
        };
        vec![query(1), query(2), query(3), root]
    }

    fn root(&mut self) -> Span {
        let start = 1_800_000_000_000_000_000 + self.0.u64(..1 << 50);
        Span {
            trace_id: self.0.u128(1..).to_be_bytes().into(),
            span_id: self.0.u64(1..).to_be_bytes().into(),
            name: "invoke_agent support".into(),
            kind: 1,
            flags: 0x101,
            start_time_unix_nano: start,
            end_time_unix_nano: start + 200_000_000_000,
            attributes: vec![
                text("gen_ai.operation.name", "invoke_agent"),
                text("gen_ai.agent.name", "support"),
            ],
            ..Span::default()
        }
    }

    fn child(&mut self, root: &Span, step: u64, name: String, attributes: Vec<KeyValue>) -> Span {
        let start = root.start_time_unix_nano + step * 1_000_000;
        Span {
            trace_id: root.trace_id.clone(),
            span_id: self.0.u64(1..).to_be_bytes().into(),
            parent_span_id: root.span_id.clone(),
            name,
            kind: 1,
            flags: 0x101,
            start_time_unix_nano: start,
            end_time_unix_nano: start + self.0.u64(..900_000),
            attributes,
            ..Span::default()
        }
    }

    fn chat(&mut self, root: &Span, step: u64, calls: &[(String, String)]) -> Span {
        let message = |role| {
            format!(r#"{{"role":"{role}","parts":[{{"type":"text","content":"{}"}}]}}"#, self.words(445))
        };
        let input = ["system", "user", "assistant", "user"].map(message).join(",");
        let part = |(id, name): &(String, String)| {
            format!(
                r#"{{"type":"tool_call","id":"{id}","name":"{name}","arguments":{{"query":"{}"}}}}"#,
                self.words(115)
            )
        };
        let parts = calls.iter().map(part).collect::<Vec<_>>().join(",");
        let attributes = vec![
            text("gen_ai.operation.name", "chat"),
            text("gen_ai.provider.name", "openai"),
            text("gen_ai.request.model", "gpt-5"),
            text("gen_ai.response.model", "gpt-5-2025-08-07"),
            text("gen_ai.response.id", format!("chatcmpl-{:x}", self.0.u64(..))),
            int("gen_ai.usage.input_tokens", self.0.i64(..9000)),
            int("gen_ai.usage.output_tokens", self.0.i64(..900)),
            text("server.address", "llm.example.com"),
            text("gen_ai.input.messages", format!("[{input}]")),
            text(
                "gen_ai.output.messages",
                format!(r#"[{{"role":"assistant","parts":[{parts}],"finish_reason":"tool_call"}}]"#),
            ),
        ];
        Span { kind: 3, ..self.child(root, step, "chat gpt-5".into(), attributes) }
    }

    fn tool(&mut self, root: &Span, step: u64, id: &str, name: &str, content: Content) -> Span {
        let arguments = match content {
            Content::Tiny => format!(r#"{{"id":{}}}"#, self.0.u16(..)),
            _ => format!(
                r#"{{"query":"{}","limit":20,"customer_id":"cus_{:08}","filters":{{"status":"open","tags":["a","b"],"min":0.25}}}}"#,
                self.words(190),
                self.0.u32(..100_000_000)
            ),
        };
        let attributes = vec![
            text("gen_ai.operation.name", "execute_tool"),
            text("gen_ai.tool.name", name),
            text("gen_ai.tool.call.id", id),
            text("gen_ai.tool.type", "function"),
            text("gen_ai.agent.name", "support"),
            text("gen_ai.tool.call.arguments", arguments),
            text("gen_ai.tool.call.result", self.result(content)),
        ];
        self.child(root, step, format!("execute_tool {name}"), attributes)
    }

    fn result(&mut self, content: Content) -> String {
        match content {
            Content::Reference => self.rows(6),
            Content::Tiny => "true".into(),
            Content::Megabyte => self.rows(5300),
            Content::Deep => {
                (0..100).fold("0".into(), |inner, level| format!(r#"{{"z":{level},"a":{inner}}}"#))
            }
            Content::Wide => {
                let members: Vec<_> =
                    (0..1000).map(|n| format!(r#""k{:x}_{n}":{}"#, self.0.u16(..), self.0.f64())).collect();
                format!("{{{}}}", members.join(","))
            }
            Content::Text => (0..15).map(|_| self.words(78) + "\n").collect(),
        }
    }

    fn rows(&mut self, count: usize) -> String {
        let mut row = |_| {
            format!(
                r#"{{"id":{},"title":"{}","summary":"{}\n\"Zürich\" 東京","score":{:.3},"owner":{{"name":"{}","active":true}}}}"#,
                self.0.u32(..1_000_000),
                self.words(28),
                self.words(52),
                self.0.f64() * 100.0,
                self.words(10)
            )
        };
        format!(
            r#"{{"total":{count},"rows":[{}],"next":null}}"#,
            (0..count).map(&mut row).collect::<Vec<_>>().join(",")
        )
    }

    fn tool_name(&mut self) -> String {
        format!("lookup_{}", WORDS[self.0.usize(..10)])
    }

    fn words(&mut self, length: usize) -> String {
        let mut text = String::with_capacity(length + 10);
        while text.len() < length {
            text.extend([WORDS[self.0.usize(..WORDS.len())], " "]);
        }
        text.truncate(length);
        text
    }
}

pub fn encode(spans: Vec<Span>, wire: Wire) -> Bytes {
    let attributes = vec![text("service.name", "support-agent"), text("telemetry.sdk.language", "python")];
    let scope = Some(InstrumentationScope { name: "bench".into(), ..Default::default() });
    let request = ExportTraceServiceRequest {
        resource_spans: vec![ResourceSpans {
            resource: Some(Resource { attributes, ..Default::default() }),
            scope_spans: vec![ScopeSpans { scope, spans, ..Default::default() }],
            ..Default::default()
        }],
    };
    let bytes = match wire {
        Wire::Protobuf => request.encode_to_vec(),
        Wire::Json => serde_json::to_vec(&request).expect("OTLP has string keys"),
        Wire::Grpc => {
            [&[0][..], &(request.encoded_len() as u32).to_be_bytes(), &request.encode_to_vec()].concat()
        }
        Wire::Gzip => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            encoder
                .write_all(&request.encode_to_vec())
                .and_then(|()| encoder.finish())
                .expect("a Vec takes any write")
        }
    };
    bytes.into()
}

fn text(key: &str, value: impl Into<String>) -> KeyValue {
    pair(key, Value::StringValue(value.into()))
}

fn int(key: &str, value: i64) -> KeyValue {
    pair(key, Value::IntValue(value))
}

fn pair(key: &str, value: Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(AnyValue { value: Some(value) }), ..Default::default() }
}
