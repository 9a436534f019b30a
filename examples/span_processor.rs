//! Seals an agent's run inside its own process, with nothing else running.
//!
//!     cargo run --example span_processor DATA_DIR

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use opentelemetry::trace::TracerProvider as _;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use spanseal::Config;
use spanseal::config::Policy;
use spanseal::sdk::{AgentRun, RecordAll, SealingProcessor};

fn main() -> ExitCode {
    let Some(data) = std::env::args_os().nth(1) else {
        eprintln!("usage: span_processor DATA_DIR");
        return ExitCode::from(2);
    };
    match seal_a_run(data.into()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn seal_a_run(data: PathBuf) -> Result<(), Box<dyn Error>> {
    let mut config = Config::in_folder(&data);
    config.policies.push(Policy::allowing(["lookup_customer", "charge_card", "issue_refund"]));

    // To export scrubbed spans as well: `SealingProcessor::builder(config).wrapping(batch).build()`.
    let processor = SealingProcessor::new(config)?;
    let bundles = processor.bundles();
    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name("support-agent").build())
        .with_sampler(RecordAll::default())
        .with_span_processor(processor)
        .build();

    let run = AgentRun::start(provider.tracer("support-agent"), "support");
    run.call("lookup_customer", r#"{"customer": "C-1042"}"#).succeed(r#"{"balance": 129.50}"#);
    run.call("charge_card", r#"{"amount": 129.50}"#).approved().fail("card declined: expired");
    run.call("issue_refund", r#"{"customer": "C-1042", "amount": 9000}"#).deny();
    let bundle = bundles.wait(run.finish(), Duration::from_secs(30))?;
    provider.shutdown()?;

    let (params, verdict) = (bundle.params, bundle.receipt.payload.verdict);
    println!("Sealed run {} with {} calls: {}", params.run_id, params.call_count, verdict.name());
    println!("See it with: spanseal show {} --data {}", params.run_id, data.display());
    Ok(())
}
