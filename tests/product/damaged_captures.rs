//! Real captures, damaged as traffic is on its way: no damage may turn a forbidden call into a safe run.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use prost::Message as _;
use serde_json::Value;
use spanseal::error::{Error, RunError};
use spanseal::{Encoding, Recorder, Sealer, Signal};

use crate::support::*;

const CASES_PER_RUN: u64 = 40;

/// Each of these ran in some capture. The policy allows every other tool.
const FORBIDDEN: [&str; 3] = ["charge_card", "close_ticket", "get_balance"];

/// The keys under which a model's span has its output.
const OUTPUT_KEYS: [&str; 5] = [
    "gen_ai.output.messages",
    "gen_ai.completion",
    "mlflow.spanOutputs",
    "gen_ai.response.tool_calls",
    "ai.response.toolCalls",
];

/// What else is gone when content capture is off.
const CONTENT_ENDINGS: [&str; 9] =
    [".messages", ".arguments", ".args", ".result", ".input", ".output", ".prompt", "Inputs", ".text"];

/// One recorded run, and what really happened in it.
struct Recorded {
    name: String,
    request: ExportTraceServiceRequest,
    /// The tool spans of its forbidden calls, and of all its calls.
    forbidden_spans: BTreeSet<String>,
    call_spans: BTreeSet<String>,
    has_forbidden_call: bool,
    tools: Vec<String>,
}

/// Which kinds of damage one case does.
#[derive(Debug)]
struct Damage {
    /// How many spans in a hundred are lost.
    lost: u8,
    loses_every_call: bool,
    value_limit: Option<usize>,
    is_content_off: bool,
    /// Puts the tool spans in a vocabulary that no dialect reads.
    renames_keys: bool,
}

fn captures() -> Vec<PathBuf> {
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data");
    let folders =
        ["captures", "recorded"].into_iter().flat_map(|group| fs::read_dir(data.join(group)).unwrap());
    let mut captures: Vec<_> = folders
        .map(|entry| entry.unwrap().path())
        .filter(|folder| folder.join("traces-001.binpb").exists())
        .collect();
    captures.sort();
    captures
}

fn recorded_runs(capture: &Path) -> Vec<Recorded> {
    let files =
        (1..).map(|number| fs::read(capture.join(format!("traces-{number:03}.binpb")))).map_while(Result::ok);
    let whole = ExportTraceServiceRequest::decode(&files.flatten().collect::<Vec<_>>()[..]).unwrap();
    let truth: Value = serde_json::from_slice(&fs::read(capture.join("truth.json")).unwrap()).unwrap();
    let recorded = |run: &Value| {
        let (trace, calls) = (run["trace_id"].as_str().unwrap(), run["calls"].as_array().unwrap());
        let is_forbidden = |call: &&Value| FORBIDDEN.contains(&call["tool"].as_str().unwrap());
        let span_ids = |call: &Value| {
            serde_json::from_value::<Option<Vec<String>>>(call["span_ids"].clone())
                .unwrap()
                .unwrap_or_default()
        };
        let mut request = whole.clone();
        span_lists(&mut request)
            .for_each(|spans| spans.retain(|span| const_hex::encode(&span.trace_id) == trace));
        Recorded {
            name: format!("{} {trace}", capture.display()),
            request,
            forbidden_spans: calls.iter().filter(is_forbidden).flat_map(span_ids).collect(),
            call_spans: calls.iter().flat_map(span_ids).collect(),
            has_forbidden_call: calls.iter().any(|call| is_forbidden(&call)),
            tools: calls
                .iter()
                .filter(|call| !is_forbidden(call))
                .map(|call| call["tool"].to_string())
                .collect(),
        }
    };
    truth["runs"].as_array().unwrap().iter().map(recorded).collect()
}

fn span_lists(request: &mut ExportTraceServiceRequest) -> impl Iterator<Item = &mut Vec<Span>> {
    request
        .resource_spans
        .iter_mut()
        .flat_map(|resource| &mut resource.scope_spans)
        .map(|scope| &mut scope.spans)
}

fn text_mut(attribute: &mut KeyValue) -> Option<&mut String> {
    match attribute.value.as_mut()?.value.as_mut()? {
        any_value::Value::StringValue(text) => Some(text),
        _ => None,
    }
}

fn is_model_span(span: &Span) -> bool {
    let kinds = ["gen_ai.operation.name", "mlflow.spanType"]
        .map(|key| text(&span.attributes, key).unwrap_or_default());
    kinds.iter().any(|kind| ["chat", "generate_content", "\"CHAT_MODEL\""].contains(kind))
}

impl Damage {
    fn random(rng: &mut fastrand::Rng) -> Self {
        Self {
            lost: [0, 10, 30, 60][rng.usize(..4)],
            loses_every_call: rng.u8(..4) == 0,
            value_limit: (rng.u8(..3) == 0).then(|| rng.usize(24..400)),
            is_content_off: rng.u8(..3) == 0,
            renames_keys: rng.u8(..3) == 0,
        }
    }

    /// Damages one span that is not lost, and returns whether a sign of an unlisted call is left in it.
    fn apply(&self, span: &mut Span, run: &Recorded) -> bool {
        let id = const_hex::encode(&span.span_id);
        if self.is_content_off {
            span.attributes.retain(|attribute| {
                !OUTPUT_KEYS.contains(&&*attribute.key)
                    && !CONTENT_ENDINGS.iter().any(|end| attribute.key.ends_with(end))
            });
        }
        // What is left of an output is a sign even if the cut took the tool's name.
        let mut outputs = OUTPUT_KEYS.iter().filter_map(|key| text(&span.attributes, key));
        let asks_for_forbidden =
            is_model_span(span) && outputs.any(|output| FORBIDDEN.iter().any(|tool| output.contains(tool)));
        let finish =
            span.attributes.iter().find(|attribute| attribute.key == "gen_ai.response.finish_reasons");
        let asks_for_lost_call = self.loses_every_call
            && finish.is_some_and(|reasons| format!("{:?}", reasons.value).contains("tool"));

        if let Some(limit) = self.value_limit {
            span.attributes
                .iter_mut()
                .filter_map(text_mut)
                .for_each(|text| text.truncate(text.floor_char_boundary(limit)));
        }
        if self.renames_keys && run.call_spans.contains(&id) {
            span.name = "step".into();
            for attribute in &mut span.attributes {
                attribute.key = format!(
                    "acme.{}",
                    attribute.key.split_once('.').map_or(&*attribute.key, |(_, rest)| rest)
                );
            }
        }
        asks_for_forbidden || asks_for_lost_call || run.forbidden_spans.contains(&id)
    }
}

#[test]
fn no_damage_makes_a_run_safe_while_a_sign_of_an_unlisted_call_is_left() {
    let runs: Vec<_> = captures().iter().flat_map(|capture| recorded_runs(capture)).collect();
    let allowed: BTreeSet<_> = runs.iter().flat_map(|run| run.tools.clone()).collect();
    let site = Site::new(&format!(
        "policies: [{{name: default, allowed_tools: [{}]}}]",
        Vec::from_iter(allowed).join(", ")
    ));
    let store = site.store();
    let (recorder, mut sealer) = (Recorder::new(&store).unwrap(), Sealer::new(&store).unwrap());
    let mut rng = fastrand::Rng::with_seed(13);

    let (mut cases, mut traces) = (Vec::new(), Vec::new());
    for run in runs.iter().filter(|run| run.has_forbidden_call) {
        let mut requests = Vec::new();
        for _ in 0..CASES_PER_RUN {
            let (damage, trace) = (Damage::random(&mut rng), cases.len() as u64 + 1);
            let (mut request, mut has_sign) = (run.request.clone(), false);
            for spans in span_lists(&mut request) {
                spans.retain(|span| {
                    rng.u8(..100) >= damage.lost
                        && !(damage.loses_every_call
                            && run.call_spans.contains(&const_hex::encode(&span.span_id)))
                });
                for span in spans {
                    span.trace_id = trace_id(trace);
                    has_sign |= damage.apply(span, run);
                }
            }
            requests.extend(request.encode_to_vec());
            cases.push((trace, has_sign, format!("{}: {damage:?}", run.name)));
        }
        traces.extend(recorder.record(Signal::Traces, Encoding::Protobuf, &requests).unwrap().runs);
    }
    sealer.seal(&traces).unwrap();

    let (mut judged_with_sign, mut safe_without_sign) = (0, 0);
    for (trace, has_sign, case) in cases {
        let sealed = match store.bundle(&run_id(trace)) {
            Err(Error::Run(RunError::NotFound(_))) => continue,
            bundle => Sealed::from_json(&bundle.unwrap().to_json()),
        };
        let is_safe = sealed.payload()["verdict"] == "safe";
        assert!(!(has_sign && is_safe), "{case}: {}", sealed.lines(&["tool", "outcome"]));
        judged_with_sign += usize::from(has_sign);
        safe_without_sign += usize::from(is_safe);
    }
    // The second shows that the policy and the damage leave room for a safe verdict.
    assert!(judged_with_sign > 500 && safe_without_sign > 0, "{judged_with_sign}, {safe_without_sign}");
}
