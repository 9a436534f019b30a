//! The evidence formats and their verification, with no I/O, clock or randomness.
//!
//! ```
//! use spanseal::evidence::{Issuer, PublicKey, Timestamp, Trust, verify};
//!
//! # let pem = include_str!("../../tests/data/evidence/issuer.pem");
//! # let file = include_bytes!("../../tests/data/evidence/whole-run.json");
//! let trust = Trust::keys(PublicKey::all_from_pem(pem)?);
//! let verified = verify(file, &trust, Timestamp::now())?;
//! assert_eq!(verified.issuer, Issuer::Confirmed);
//! for call in verified.run.iter().flat_map(|run| &run.calls) {
//!     println!("{} {:?} {:?}", call.seq, call.tool, call.outcome);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod acceptance;
mod bundle;
pub(crate) mod checkpoint;
mod commitment;
mod error;
mod history;
mod ids;
pub(crate) mod key;
mod legacy;
pub(crate) mod manifest;
mod manifest_v1;
pub mod merkle;
mod receipt;
mod revisions;
pub(crate) mod rfc3161;
pub(crate) mod ruleset;
mod run;
mod time;
mod tlog_policy;
pub(crate) mod tools;
mod trust;
mod verify;
pub(crate) mod witness;

pub use acceptance::{Acceptance, ClientsRun};
pub use bundle::{BUNDLE_FORMAT, Bundle, ProvenLine};
pub use checkpoint::{Checkpoint, KeyRole, LedgerEntry, NoteKey, NoteSignature, SignedCheckpoint, TlogProof};
pub use commitment::{Commitment, Disclosure, Field, Form};
pub use error::{Altered, Error, Unmet, Unreadable};
pub use history::{Fork, History};
pub use ids::{ConversationId, Hash, InvalidHex, ReceiptId, RunId, Salt, SpanId};
pub use jiff::Timestamp;
pub use key::{KeyError, PublicKey};
pub use manifest::{
    BlindSpot, Call, Coverage, Header, Instructions, ListSource, MANIFEST_FORMAT, Name, Outcome, Params,
    PolicyVersion, Root, Source,
};
pub(crate) use receipt::Signer;
pub use receipt::{Payload, Receipt, Ruleset, Subject};
pub use revisions::{Changes, compare_revisions};
pub use rfc3161::{Stamped, TimestampError, TimestampRoots};
pub use ruleset::{Code, Confidence, Verdict};
pub use run::Run;
pub use time::Time;
pub use tlog_policy::{PolicyError, TlogPolicy};
pub use tools::ToolList;
pub use trust::{Issuer, Ledger, Trust, Witnessed};
pub use verify::{Verified, is_manifest, verify, verify_manifest};
