//! Captures requests and stores them. The server, `spanseal seal` and the span processor all go through this.

use std::collections::BTreeMap;
use std::sync::Arc;

use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::capture::scrub::{HASH_PREFIX, MAX_COUNTED_KEYS, hash_text};
use crate::capture::{Batch, CaptureError, Rules, ScrubbedCopy};
use crate::config::{Config, Queue};
use crate::error::{Error, Result};
use crate::evidence::{Hash, RunId};
use crate::keyring::Keyring;
use crate::otlp::item::Refusal;
use crate::otlp::{Signal, json, shape};
use crate::store::intake::{self, Origin, RefusedRecord};
use crate::store::queue::{self, CopyQueue};
use crate::store::{Access, Database, millis, withheld};
use crate::vault::IntakeKey;

/// Reads OTLP requests, commits to their content and stores what they say. It needs no signing key.
#[derive(Clone)]
pub struct Recorder(Arc<Inner>);

struct Inner {
    database: Database,
    /// How parts are added to their runs.
    origin: Origin,
    rules: Rules,
    key: IntakeKey,
    /// How many values were withheld under each attribute key since the counts were last saved.
    withheld: Mutex<BTreeMap<CompactString, u64>>,
}

/// How a request is encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Binary protobuf.
    Protobuf,
    /// OTLP/JSON.
    Json,
}

/// What became of a request, once it is durable.
#[derive(Debug)]
#[non_exhaustive]
pub struct Recorded {
    /// How many spans, log records or metrics were accepted.
    pub accepted: u64,
    /// How many were refused.
    pub refused: u64,
    /// Why the first of those was refused.
    pub refusal: Option<Refusal>,
    /// The runs that the request has spans of. A trace with only a model's requests is among them, but gets no seal.
    pub runs: Vec<RunId>,
    /// The copy that may leave, as one or more protobuf requests.
    pub scrubbed: Vec<Vec<u8>>,
}

/// What became of the requests that shared a commit.
pub(crate) struct Committed {
    pub(crate) runs: Vec<RunId>,
    /// The evidence is stored, but the copies found no room.
    pub(crate) queue_full: bool,
}

impl Recorder {
    pub(crate) fn from_parts(config: &Config, database: Database, keyring: &Keyring) -> Result<Self> {
        let rules = Rules::new(&config.dialects, &config.scrub, &config.policies)?;
        Ok(Self(Arc::new(Inner {
            database,
            origin: Origin::Sender {
                check_delay: millis(config.seal.shortest()),
                record_limit: config.limits.spans_per_run,
            },
            rules,
            key: keyring.intake_key()?,
            withheld: Mutex::default(),
        })))
    }

    /// Stores one OTLP export request, and returns after the sync.
    pub fn record(&self, signal: Signal, encoding: Encoding, request: &[u8]) -> Result<Recorded> {
        let converted = (encoding == Encoding::Json).then(|| to_protobuf(signal, request)).transpose()?;
        let mut batches = [self.capture(signal, converted.as_deref().unwrap_or(request), None, true)?];
        let Committed { runs, .. } = self.commit(&mut batches, None)?;
        let [Batch { accepted, refused, refusal, copies, .. }] = batches;
        Ok(Recorded {
            accepted,
            refused,
            refusal,
            runs,
            scrubbed: copies.into_iter().map(|copy| copy.request).collect(),
        })
    }

    /// The part of the work that needs no store, and so can run on any number of cores.
    pub(crate) fn capture(
        &self,
        signal: Signal,
        protobuf: &[u8],
        credential: Option<&str>,
        with_copy: bool,
    ) -> Result<Batch> {
        shape::check(signal, protobuf).map_err(|error| Error::BadRequest(error.to_string()))?;
        self.0.rules.capture(signal, protobuf, credential, &self.0.key, with_copy).map_err(
            |error| match error {
                CaptureError::Malformed(error) => Error::BadRequest(error.to_string()),
                CaptureError::TooMany => Error::TooLarge(error.to_string()),
                CaptureError::NoRandomness(error) => error.into(),
            },
        )
    }

    /// Stores the batches under one sync, with their copies if there is a `queue`.
    ///
    /// Afterwards the copies have the hashes that the manifests will have, and the counts include refusals by the store.
    pub(crate) fn commit(&self, batches: &mut [Batch], queue: Option<Queue>) -> Result<Committed> {
        let mut tx = self.0.database.begin(Access::Write)?;
        let (owners, parts): (Vec<usize>, Vec<_>) = batches
            .iter()
            .enumerate()
            .flat_map(|(owner, batch)| batch.parts.iter().map(move |part| (owner, part)))
            .unzip();
        let admitted = intake::admit(&mut tx, &parts, &self.0.key, self.0.origin)?;

        for RefusedRecord { part, refusal } in admitted.refused {
            let batch = &mut batches[owners[part]];
            (batch.accepted, batch.refused) = (batch.accepted.saturating_sub(1), batch.refused + 1);
            batch.refusal.get_or_insert(refusal);
        }
        if !admitted.stored_hashes.is_empty() {
            batches
                .iter_mut()
                .flat_map(|batch| &mut batch.copies)
                .for_each(|copy| restore_hashes(copy, &admitted.stored_hashes));
        }
        let mut queue_full = false;
        if let Some(queue) = queue {
            queue_full = !queue.drop_oldest
                && queue::size(&mut tx, &[CopyQueue::Outgoing, CopyQueue::SetAside])? >= queue.max_bytes;
            if !queue_full {
                queue::push(
                    &mut tx,
                    CopyQueue::Outgoing,
                    &batches.iter().flat_map(|batch| &batch.copies).collect::<Vec<_>>(),
                )?;
            }
        }
        tx.commit()?;

        let mut withheld = self.0.withheld.lock();
        for (key, count) in batches.iter_mut().flat_map(|batch| batch.withheld.drain(..)) {
            if withheld.len() < MAX_COUNTED_KEYS || withheld.contains_key(&key) {
                *withheld.entry(key).or_default() += count;
            }
        }
        Ok(Committed { runs: admitted.runs.into_iter().map(|run| run.id).collect(), queue_full })
    }

    /// Adds the counts of withheld values to those that [`Store::withheld`](crate::Store::withheld) lists.
    pub fn save_counts(&self) -> Result<()> {
        let counts = std::mem::take(&mut *self.0.withheld.lock());
        if counts.is_empty() {
            return Ok(());
        }
        self.0.database.with(Access::Relaxed, |tx| {
            withheld::add(tx, counts.iter().map(|(key, count)| (key.as_str(), *count)))
        })
    }
}

pub(crate) fn to_protobuf(signal: Signal, text: &[u8]) -> Result<Vec<u8>> {
    json::to_protobuf(signal, text).map_err(|error| Error::BadRequest(error.to_string()))
}

/// Makes the copy of a resent span agree with the manifest.
///
/// The span was hashed again with fresh salts, but the store keeps the first hashes. `stored` maps each fresh hash
/// to the first one. Both have the same length, so they are swapped in place.
fn restore_hashes(copy: &mut ScrubbedCopy, stored: &HashMap<Hash, Hash>) {
    let places: Vec<usize> = memchr::memmem::find_iter(&copy.request, HASH_PREFIX).collect();
    for place in places {
        let Some(text) = copy.request[place..].first_chunk_mut() else { continue };
        let fresh = const_hex::decode_to_array(&text[HASH_PREFIX.len()..]).map(Hash);
        if let Some(&first) = fresh.ok().and_then(|fresh| stored.get(&fresh)) {
            *text = hash_text(first);
        }
    }
}
