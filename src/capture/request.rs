//! One pass over a request: read, commit and scrub each item, and group the facts by run.

use compact_str::CompactString;
use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Rules;
use super::commit::{Committer, Originals};
use super::facts::{Carrier, Fact, Observation, Parent, Sender, Span};
use super::read::{Committed, Reading};
use super::record::{ERASED, Record, record_id};
use super::scrub::{self, Scrubber};
use crate::error::NoRandomness;
use crate::evidence::RunId;
use crate::otlp::Signal;
use crate::otlp::envelope::{self, Group, Packer};
use crate::otlp::item::{Item, Refusal};
use crate::otlp::schema::{instrumentation_scope, key_value_list, resource};
use crate::otlp::value::Value;
use crate::otlp::wire::{Fields, Malformed};
use crate::random::Random;
use crate::vault::{Encrypted, IntakeKey};

/// A copy stays under the 4 MiB that gRPC receivers take by default.
pub(crate) const MAX_COPY: usize = (4 << 20) - (64 << 10);

/// The most resources, scopes and items in one request, and the most traces.
const MAX_ITEMS: usize = 250_000;
const MAX_TRACES: usize = 50_000;

const MAX_DIGEST_DEPTH: usize = 256;
const LIKELY_SIZE: usize = 64 << 10;
const MAX_SERVICE: usize = 512;
/// Dialects search a scope's name once for each of its spans.
const MAX_SCOPE: usize = 256;

/// Everything that one request leaves to be stored.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) parts: Vec<Part>,
    pub(crate) copies: Vec<ScrubbedCopy>,
    pub(crate) accepted: u64,
    pub(crate) refused: u64,
    /// Why the first refused item was refused.
    pub(crate) refusal: Option<Refusal>,
    /// How many values were withheld under each key.
    pub(crate) withheld: Vec<(CompactString, u64)>,
}

/// What one request says about one trace.
#[derive(Default)]
pub(crate) struct Part {
    pub(crate) run: RunId,
    pub(crate) records: Vec<u8>,
    /// Whether it has more than parent links, which are kept only for a while if their trace is no run.
    pub(crate) creates_run: bool,
    /// Whether it has a span without a parent, or with a remote one.
    pub(crate) has_root: bool,
    pub(crate) originals: Option<Encrypted>,
}

/// A scrubbed request.
#[derive(Clone, Debug)]
pub(crate) struct ScrubbedCopy {
    pub(crate) signal: Signal,
    pub(crate) request: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CaptureError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has more than {MAX_ITEMS} items or {MAX_TRACES} traces; send smaller batches")]
    TooMany,
    #[error(transparent)]
    NoRandomness(#[from] NoRandomness),
}

struct Pass<'r, 'a> {
    rules: &'r Rules,
    key: &'r IntakeKey,
    random: Random,
    scrubber: Scrubber<'r, 'a>,
    /// Absent if no copy is wanted.
    packer: Option<Packer>,
    batch: Batch,
    /// Beside each of the batch's parts.
    originals: Vec<Originals>,
    places: HashMap<RunId, usize>,
    /// How many resources, scopes and items have been met.
    met: usize,
}

impl Batch {
    /// About how much memory it takes until it is stored.
    pub(crate) fn size(&self) -> usize {
        let part = |part: &Part| {
            1024 + part.records.len() + part.originals.as_ref().map_or(0, |locked| locked.ciphertext.len())
        };
        self.parts.iter().map(part).chain(self.copies.iter().map(|copy| copy.request.len())).sum()
    }
}

impl Rules {
    /// Reads a protobuf request, sent with `credential`.
    pub(crate) fn capture(
        &self,
        signal: Signal,
        request: &[u8],
        credential: Option<&str>,
        key: &IntakeKey,
        with_copy: bool,
    ) -> Result<Batch, CaptureError> {
        let mut pass = Pass {
            rules: self,
            key,
            random: Random::default(),
            scrubber: Scrubber::new(&self.keys, &self.allowances),
            packer: with_copy.then(|| Packer::new(MAX_COPY, request.len() / 3)),
            batch: Batch::default(),
            originals: Vec::new(),
            places: HashMap::default(),
            met: 0,
        };
        let mut item = Item::default();
        for resource in envelope::resources(request) {
            let resource = pass.meet(resource)?;
            let sender = Sender { service: service(resource), credential: credential.map(Into::into) };
            if let Some(packer) = &mut pass.packer {
                packer.resource(scrub::schema_url(resource.schema_url), |out| {
                    pass.scrubber.resource(resource.head, out)
                });
            }
            for scope in resource.scopes() {
                let scope = pass.meet(scope)?;
                pass.scope(signal, scope, &sender, &mut item)?;
            }
        }
        Ok(pass.finish(signal)?)
    }
}

impl<'a> Pass<'_, 'a> {
    fn scope(
        &mut self,
        signal: Signal,
        scope: Group<'a>,
        sender: &Sender,
        item: &mut Item<'a>,
    ) -> Result<(), CaptureError> {
        let rules = self.rules;
        let keys = |key: &[u8]| rules.keys.id(key);
        let name = Fields(scope.head).one(instrumentation_scope::NAME).unwrap_or_default();
        let name = &name[..name.len().min(MAX_SCOPE)];
        if let Some(packer) = &mut self.packer {
            packer.scope(scrub::schema_url(scope.schema_url), |out| self.scrubber.scope(scope.head, out));
        }
        for bytes in scope.items() {
            let bytes = self.meet(bytes)?;
            let read = match signal {
                Signal::Traces => item.read_span(bytes, &keys),
                Signal::Logs => item.read_log(bytes, &keys),
                // Spans sent to the wrong path must not pass as metrics.
                Signal::Metrics if envelope::signal_of(bytes) != Some(signal) => Err(Refusal::Malformed),
                Signal::Metrics => Ok(()),
            };
            if let Err(refusal) = read {
                self.refuse(refusal, item.run().filter(|_| signal == Signal::Traces));
                continue;
            }
            self.batch.accepted += 1;
            let (is_ai, committed) = match signal {
                Signal::Traces => self.span(item, name, sender)?,
                Signal::Logs => (self.log(item, name, sender)?, [None; 2]),
                Signal::Metrics => (false, [None; 2]),
            };
            let Some(packer) = &mut self.packer else { continue };
            packer.item(|out| match signal {
                Signal::Metrics => out.extend_from_slice(bytes),
                _ if !is_ai && self.scrubber.leaves_untouched(item) => out.extend_from_slice(bytes),
                Signal::Traces => self.scrubber.span(item, &committed, out),
                Signal::Logs => self.scrubber.log(item, out),
            });
        }
        Ok(())
    }

    fn span<'i>(
        &mut self,
        item: &'i Item<'a>,
        scope: &'a [u8],
        sender: &Sender,
    ) -> Result<(bool, Committed<'i, 'a>), NoRandomness> {
        let place = self.place(item.run().unwrap_or_default());
        let mut reading = Reading::of(self.rules, item, scope, sender);
        let observation = self.observation(reading.as_mut(), Carrier::SpanEvent, place)?;
        let parent = match item.parent() {
            None => Parent::None,
            Some(parent) if item.has_remote_parent() => Parent::Remote(parent),
            Some(parent) => Parent::Local(parent),
        };
        let (is_root, opens_run) =
            (!matches!(parent, Parent::Local(_)), observation.as_deref().is_some_and(Observation::opens_run));
        let fingerprint = self.fingerprint(item, observation.is_some());
        let creates_run = observation.is_some();
        let span = Span {
            parent,
            start: item.start,
            end: item.end.max(item.start),
            sampled: is_sampled(item.trace_state),
            sender: if is_root || opens_run { sender.clone() } else { Sender::default() },
            observation,
        };
        let part = &mut self.batch.parts[place];
        part.has_root |= is_root;
        part.creates_run |= creates_run;
        Record::put(
            &mut part.records,
            record_id(item.id().unwrap_or_default()),
            fingerprint,
            &Fact::Span(span),
        );
        Ok((reading.is_some(), reading.map_or([None; 2], |reading| reading.committed)))
    }

    fn log(&mut self, item: &Item<'a>, scope: &'a [u8], sender: &Sender) -> Result<bool, NoRandomness> {
        let mut reading = Reading::of(self.rules, item, scope, sender);
        let Some(run) = item.run().filter(|_| reading.is_some()) else {
            return Ok(false);
        };
        let place = self.place(run);
        let Some(observation) = self.observation(reading.as_mut(), Carrier::LogRecord, place)? else {
            return Ok(false);
        };
        // A log record has no id, so its time, its span and what it says serve as one.
        let time = if item.start == 0 { item.end } else { item.start };
        let identity: Vec<u8> = observation
            .tags()
            .chain([time])
            .flat_map(u64::to_le_bytes)
            .chain(item.span_id.iter().copied())
            .collect();
        let id = self.key.tag(&identity).0.cast_signed();
        let part = &mut self.batch.parts[place];
        part.creates_run = true;
        Record::put(&mut part.records, id, ERASED, &Fact::Log { span: item.id(), time, observation });
        Ok(true)
    }

    fn observation(
        &mut self,
        reading: Option<&mut Reading>,
        events: Carrier,
        place: usize,
    ) -> Result<Option<Box<Observation>>, NoRandomness> {
        let mut committer = Committer {
            originals: &mut self.originals[place],
            random: &mut self.random,
            key: self.key,
            wildcards: &self.rules.wildcards,
        };
        reading.map_or(Ok(None), |reading| reading.observation(events, &mut committer))
    }

    /// A fingerprint that does not depend on the encoding or on the order of attributes.
    ///
    /// It is keyed, since it must not help anyone to guess the content.
    fn fingerprint(&self, item: &Item, with_content: bool) -> u64 {
        let mut digest = xxh3_64_with_seed(item.parent_span_id, item.start ^ item.end.rotate_left(32));
        if with_content {
            let texts = [item.span_id, item.name, item.status_message];
            digest =
                texts.into_iter().fold(digest ^ item.status_code, |seed, text| xxh3_64_with_seed(text, seed));
            digest = item
                .attributes
                .iter()
                .chain(&item.inner)
                .map(|attribute| value_digest(attribute.value, xxh3_64_with_seed(attribute.key, 0), 0))
                .fold(digest, u64::wrapping_add);
        }
        self.key.tag(&digest.to_le_bytes()).0
    }

    #[inline]
    fn meet<T>(&mut self, next: Result<T, Malformed>) -> Result<T, CaptureError> {
        self.met += 1;
        if self.met > MAX_ITEMS || self.places.len() > MAX_TRACES {
            return Err(CaptureError::TooMany);
        }
        Ok(next?)
    }

    fn refuse(&mut self, refusal: Refusal, run: Option<RunId>) {
        self.batch.refused += 1;
        self.batch.refusal.get_or_insert(refusal);
        if let Some(run) = run {
            let place = self.place(run);
            let part = &mut self.batch.parts[place];
            part.creates_run = true;
            Record::refused(self.key).copy_to(&mut part.records);
        }
    }

    #[inline]
    fn place(&mut self, run: RunId) -> usize {
        *self.places.entry(run).or_insert_with(|| {
            // Traces of one sender tend to be alike, so the last one's size saves most of the growing.
            let like = |last: Option<usize>| {
                Vec::with_capacity(last.map_or(0, |size| size.min(LIKELY_SIZE) * 9 / 8))
            };
            let records = like(self.batch.parts.last().map(|part| part.records.len()));
            self.batch.parts.push(Part { run, records, ..Part::default() });
            self.originals.push(Originals(like(self.originals.last().map(|originals| originals.0.len()))));
            self.originals.len() - 1
        })
    }

    fn finish(mut self, signal: Signal) -> Result<Batch, NoRandomness> {
        for (part, Originals(clear)) in self.batch.parts.iter_mut().zip(self.originals) {
            if !clear.is_empty() {
                part.originals = Some(self.key.encrypt(part.run, clear, &mut self.random)?);
            }
        }
        self.batch.parts.retain(|part| !part.records.is_empty());
        let copies = self.packer.into_iter().flat_map(Packer::finish);
        self.batch.copies = copies.map(|request| ScrubbedCopy { signal, request }).collect();
        let withheld = self.scrubber.withheld.into_iter();
        self.batch.withheld =
            withheld.map(|(key, count)| (CompactString::from_utf8_lossy(key), count)).collect();
        Ok(self.batch)
    }
}

fn service(resource: Group) -> Option<CompactString> {
    let (_, name) = Value::pairs(resource.head, resource::ATTRIBUTES)
        .flatten()
        .filter(|(key, _)| *key == b"service.name")
        .last()?;
    let name = name.text().filter(|name| !name.is_empty())?;
    Some(CompactString::from_utf8_lossy(&name[..name.len().min(MAX_SERVICE)]))
}

/// Whether the trace state has a sampling threshold above zero.
#[inline]
fn is_sampled(state: &[u8]) -> bool {
    let members =
        state.split(|&byte| byte == b',').filter_map(|member| member.trim_ascii().strip_prefix(b"ot="));
    let mut thresholds = members
        .flat_map(|fields| fields.split(|&byte| byte == b';'))
        .filter_map(|field| field.strip_prefix(b"th:"));
    thresholds.any(|threshold| threshold.iter().any(|&digit| digit != b'0'))
}

fn value_digest(value: Value, seed: u64, depth: usize) -> u64 {
    match value {
        Value::Array(array) if depth < MAX_DIGEST_DEPTH => Value::items(array)
            .flatten()
            .fold(!seed, |seed, item| value_digest(item, seed.rotate_left(1), depth + 1)),
        Value::Map(map) if depth < MAX_DIGEST_DEPTH => Value::pairs(map, key_value_list::VALUES)
            .flatten()
            .map(|(key, value)| value_digest(value, xxh3_64_with_seed(key, seed), depth + 1))
            .fold(seed, u64::wrapping_add),
        Value::Text(bytes) | Value::Bytes(bytes) | Value::Array(bytes) | Value::Map(bytes) => {
            xxh3_64_with_seed(bytes, seed)
        }
        Value::Empty => seed,
        Value::Bool(flag) => xxh3_64_with_seed(&[flag.into()], seed),
        Value::Int(int) => xxh3_64_with_seed(&int.to_le_bytes(), seed),
        Value::Double(double) => xxh3_64_with_seed(&double.to_le_bytes(), seed),
    }
}
