//! From OTLP requests to facts, vault items and scrubbed copies, and from facts to calls. No I/O.

mod alphabet;
pub(crate) mod assemble;
pub(crate) mod commit;
mod dialect;
pub(crate) mod facts;
mod fingerprint;
mod keys;
mod messages;
mod read;
pub(crate) mod record;
mod request;
pub(crate) mod scrub;

pub use dialect::Dialect;
pub(crate) use request::{Batch, CaptureError, MAX_COPY, Part, ScrubbedCopy};

use compact_str::CompactString;

use self::dialect::Dialects;
use self::keys::Keys;
use self::read::CommonKeys;
use self::scrub::{Allowances, ScrubConfig};
use crate::error::ConfigError;
use crate::policy::Policy;

/// How spans are read and scrubbed, compiled once from the configuration.
pub(crate) struct Rules {
    keys: Keys,
    dialects: Dialects,
    common: CommonKeys,
    allowances: Allowances,
    /// What stands before `*` in the policies' lists.
    wildcards: Vec<CompactString>,
}

impl Rules {
    pub(crate) fn new(
        own_dialects: &[Dialect],
        scrub: &ScrubConfig,
        policies: &[Policy],
    ) -> Result<Self, ConfigError> {
        let mut keys = Keys::new();
        Ok(Self {
            dialects: Dialects::new(own_dialects, &mut keys)?,
            common: CommonKeys::new(&mut keys),
            allowances: Allowances::new(scrub, &mut keys)?,
            wildcards: policies.iter().flat_map(Policy::wildcards).map(Into::into).collect(),
            keys,
        })
    }
}
