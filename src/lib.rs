//! Proves which tools an AI agent ran, in what order and with what outcome, without showing their content.
//!
//! | feature | adds |
//! |---|---|
//! | none | [`evidence`]: the formats and their verification |
//! | `engine` | `Store`, `Recorder` and `Sealer`, on an embedded database |
//! | `processor` | `sdk`: a span processor for `opentelemetry_sdk` |
//! | `server` | the `spanseal` command, with its receivers and PostgreSQL |
//!
//! From an OTLP request to a disclosure that a client has verified:
//!
//! ```
//! # #[cfg(feature = "engine")]
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use spanseal::evidence::{Timestamp, Trust, verify};
//! use spanseal::{Config, Encoding, Recorder, Sealer, Signal, Store};
//!
//! let request = br#"{"resourceSpans": [{"scopeSpans": [{"spans": [{
//!     "traceId": "5b8efff798038103d269b633813fc60c", "spanId": "eee19b7ec3c1b174",
//!     "name": "execute_tool get_weather",
//!     "attributes": [{"key": "gen_ai.tool.call.arguments", "value": {"stringValue": "{\"city\": \"Bern\"}"}}]
//! }]}]}]}"#;
//!
//! # let folder = tempfile::tempdir()?;
//! let store = Store::open_or_create(Config::in_folder(folder.path()))?;
//! let recorded = Recorder::new(&store)?.record(Signal::Traces, Encoding::Json, request)?;
//! Sealer::new(&store)?.seal(&recorded.runs)?;
//! let file = store.disclose("5b8efff7", 1, &["arguments"])?.to_json();
//!
//! let verified = verify(file.as_bytes(), &Trust::keys(store.public_keys()?), Timestamp::now())?;
//! assert_eq!(verified.run.unwrap().disclosures[0].canonical, r#"{"city":"Bern"}"#);
//! # Ok(())
//! # }
//! # #[cfg(not(feature = "engine"))]
//! # fn main() {}
//! ```

// The smaller builds leave out the only callers of some shared code.
#![cfg_attr(not(all(feature = "server", feature = "processor")), allow(dead_code, unused_imports))]

pub mod evidence;
mod json;

#[cfg(feature = "engine")]
mod archive;
#[cfg(feature = "engine")]
mod capture;
#[cfg(feature = "engine")]
pub mod config;
#[cfg(feature = "engine")]
pub mod error;
#[cfg(feature = "engine")]
mod failure_log;
#[cfg(feature = "engine")]
mod files;
#[cfg(feature = "engine")]
mod keyring;
#[cfg(feature = "engine")]
mod keys;
#[cfg(feature = "engine")]
mod operations;
#[cfg(feature = "engine")]
mod otlp;
#[cfg(feature = "engine")]
mod policy;
#[cfg(feature = "engine")]
mod random;
#[cfg(feature = "engine")]
mod recorder;
#[cfg(feature = "engine")]
mod sealer;
#[cfg(feature = "engine")]
mod store;
#[cfg(feature = "engine")]
mod vault;
#[cfg(feature = "engine")]
mod yaml;

#[cfg(feature = "processor")]
pub mod sdk;

#[cfg(feature = "server")]
mod api;
#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "server")]
mod monitor;
#[cfg(feature = "server")]
mod net;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod tasks;
#[cfg(feature = "server")]
mod vouching;
#[cfg(feature = "server")]
mod witness;

#[cfg(feature = "engine")]
pub use self::{
    archive::{Envelope, Filter, RunState, RunSummary},
    config::Config,
    error::Error,
    keys::generate_keys,
    operations::Store,
    otlp::{Signal, item::Refusal},
    recorder::{Encoding, Recorded, Recorder},
    sealer::Sealer,
};

/// Compiles the manual's examples.
#[cfg(all(doctest, feature = "processor"))]
#[doc = include_str!("../docs/rust.md")]
struct Manual;
