//! From OTLP requests to facts, vault items and scrubbed copies, and from facts to calls. No I/O.

mod alphabet;
pub(crate) mod assemble;
pub(crate) mod commit;
mod dialect;
pub(crate) mod facts;
mod keys;
mod messages;
mod read;
mod request;
pub(crate) mod scrub;

pub use dialect::Dialect;
pub(crate) use request::{Batch, CaptureError, Copy, MAX_COPY, Part};

use self::dialect::Dialects;
use self::keys::Keys;
use self::read::CommonKeys;
use self::scrub::{Allowances, ScrubConfig};
use crate::config::ConfigError;

/// How spans are read and scrubbed, compiled once from the configuration.
pub(crate) struct Rules {
    keys: Keys,
    dialects: Dialects,
    common: CommonKeys,
    allowances: Allowances,
}

impl Rules {
    pub(crate) fn new(dialects: &[Dialect], scrub: &ScrubConfig) -> Result<Self, ConfigError> {
        let mut keys = Keys::new();
        Ok(Self {
            dialects: Dialects::new(dialects, &mut keys)?,
            common: CommonKeys::new(&mut keys),
            allowances: Allowances::new(scrub, &mut keys)?,
            keys,
        })
    }
}
