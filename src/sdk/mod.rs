//! A span processor for `opentelemetry_sdk`, which seals runs inside the application.
//!
//! ```
//! use std::time::Duration;
//!
//! use opentelemetry::trace::TracerProvider as _;
//! use opentelemetry_sdk::trace::SdkTracerProvider;
//! use spanseal::Config;
//! use spanseal::evidence::{Confidence, Verdict};
//! use spanseal::sdk::{AgentRun, SealingProcessor};
//!
//! # let folder = tempfile::tempdir()?;
//! let mut config = Config::in_folder(folder.path());
//! config.policies.push(spanseal::config::Policy::allowing(["get_weather"]));
//! let processor = SealingProcessor::new(config)?;
//! let bundles = processor.bundles();
//! let provider = SdkTracerProvider::builder().with_span_processor(processor).build();
//!
//! let run = AgentRun::start(provider.tracer("agent"), "forecaster");
//! run.call("get_weather", r#"{"city": "Bern"}"#).succeed("sunny");
//! let bundle = bundles.wait(run.finish(), Duration::from_secs(60))?;
//!
//! assert_eq!(bundle.receipt.payload.verdict, Verdict::Safe);
//! assert_eq!(bundle.receipt.payload.confidence, Confidence::High);
//! provider.shutdown()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bundles;
mod decode;
mod encode;
mod forward;
mod processor;
mod queue;
mod run;
mod sampler;
mod worker;

pub use self::bundles::{Bundles, WaitError};
pub use self::processor::{Builder, SealingProcessor};
pub use self::run::{AgentRun, ToolCall};
pub use self::sampler::RecordAll;
