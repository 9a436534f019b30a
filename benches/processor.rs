//! What a span costs the application's thread in `SealingProcessor`, beside `BatchSpanProcessor`.
//!
//!     cargo bench --bench processor --no-default-features --features processor

use std::error::Error;
use std::time::{Duration, Instant};

use opentelemetry::trace::{Span as _, TraceContextExt as _, Tracer as _, TracerProvider as _};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, SdkTracerProvider, SpanData, SpanExporter, SpanProcessor,
};
use spanseal::Config;
use spanseal::sdk::SealingProcessor;

/// A burst fits the batch processor's default queue, so that neither drops nor waits.
const BURST: usize = 2000;
const BURSTS: usize = 51;
const CALLS_PER_RUN: usize = 10;

/// Enough to fill the queue several times, so that the store sets the pace.
const FLOOD: usize = 200_000;

#[derive(Debug)]
struct Discard;

impl SpanExporter for Discard {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let batch = || BatchSpanProcessor::builder(Discard).build();
    let sealing = SealingProcessor::builder(Config::in_folder(folder.path())).wrapping(batch()).build()?;

    println!("ns a span, the median of {BURSTS} bursts of {BURST}:");
    bursts("BatchSpanProcessor", &batch())?;
    bursts("SealingProcessor", &sealing)?;

    let start = Instant::now();
    for _ in 0..FLOOD / BURST {
        burst(&sealing);
    }
    sealing.force_flush()?;
    let rate = FLOOD as f64 / start.elapsed().as_secs_f64();
    println!("{FLOOD} spans without a pause, made, stored and exported: {rate:.0} a second");
    Ok(sealing.shutdown_with_timeout(Duration::from_secs(120))?)
}

fn bursts(name: &str, processor: &impl SpanProcessor) -> OTelSdkResult {
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for _ in 0..BURSTS {
        let (on_start, on_end) = burst(processor);
        starts.push(on_start);
        ends.push(on_end);
        processor.force_flush()?;
    }
    println!("  {name:20} on_start {:5}   on_end {:5}", median(starts), median(ends));
    Ok(())
}

/// The time in `on_start` and in `on_end`. Making the spans is left out.
fn burst(processor: &impl SpanProcessor) -> (Duration, Duration) {
    let tracer = SdkTracerProvider::builder().build().tracer("bench");
    let mut spans = Vec::new();
    for _ in 0..BURST / CALLS_PER_RUN {
        let run = Context::new().with_span(tracer.start("invoke_agent support"));
        for call in 0..CALLS_PER_RUN {
            let mut span = tracer.start_with_context("execute_tool search", &run);
            span.set_attributes([
                KeyValue::new("gen_ai.operation.name", "execute_tool"),
                KeyValue::new("gen_ai.tool.name", "search"),
                KeyValue::new("gen_ai.tool.call.id", format!("call_{call}")),
                KeyValue::new("gen_ai.tool.call.arguments", format!(r#"{{"query": "{call:0200}"}}"#)),
                KeyValue::new("gen_ai.tool.call.result", format!(r#"{{"text": "{call:01000}"}}"#)),
            ]);
            spans.push(span);
        }
    }
    let ended: Vec<_> = spans.iter().filter_map(|span| span.exported_data()).collect();
    let context = Context::new();

    let start = Instant::now();
    spans.iter_mut().for_each(|span| processor.on_start(span, &context));
    let started = Instant::now();
    ended.into_iter().for_each(|span| processor.on_end(span));
    (started - start, started.elapsed())
}

fn median(mut times: Vec<Duration>) -> u128 {
    times.sort_unstable();
    times[times.len() / 2].as_nanos() / BURST as u128
}
