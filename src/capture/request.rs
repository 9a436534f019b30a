//! One pass over a request: read, commit and scrub each item, and group the facts by run.

use std::borrow::Cow;

use compact_str::CompactString;
use foldhash::HashMap;

use super::Rules;
use super::commit::{Committer, Originals};
use super::dialect::Scope;
use super::facts::{CLOCK_RESOLUTION, Carrier, Fact, Log, Observation, Parent, Sender, Span};
use super::fingerprint;
use super::read::{self, ContextReader, Read, Subject};
use super::record::{NO_FINGERPRINT, Record, record_id};
use super::scrub::{self, Scrubber};
use crate::error::NoRandomness;
use crate::evidence::RunId;
use crate::otlp::Signal;
use crate::otlp::envelope::{self, Group, Packer};
use crate::otlp::item::{Item, Refusal};
use crate::otlp::schema::{instrumentation_scope, resource};
use crate::otlp::value::Value;
use crate::otlp::wire::{Fields, Malformed};
use crate::random::Random;
use crate::vault::{Encrypted, IntakeKey};

/// A copy stays under the 4 MiB that gRPC receivers take by default.
pub(crate) const MAX_COPY: usize = (4 << 20) - (64 << 10);

/// The most resources, scopes and items in one request, and the most traces.
const MAX_ITEMS: usize = 250_000;
const MAX_TRACES: usize = 50_000;

/// The most room that is set aside for a new trace on a guess.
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
    /// Whether it has a sign of a call, and so is stored for good. Otherwise, if its trace is not a run yet, it is
    /// kept only among the parent links, until the idle timeout.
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
    context: ContextReader<'a>,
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

impl Part {
    /// The part as parent links: its records, and then its originals if it has any.
    pub(crate) fn to_links(&self) -> Cow<'_, [u8]> {
        let mut links = Cow::Borrowed(&self.records[..]);
        if let Some(originals) = &self.originals {
            Record::put_originals(links.to_mut(), originals);
        }
        links
    }

    /// The reverse of [`Self::to_links`].
    pub(crate) fn from_links(run: RunId, links: &[u8]) -> Self {
        let mut part = Self { run, ..Self::default() };
        for record in Record::all(links).flatten() {
            match record.originals() {
                Some(originals) => part.originals = Some(originals),
                None => {
                    part.has_root |= record.fact().is_ok_and(|fact| fact.is_root());
                    record.copy_to(&mut part.records);
                }
            }
        }
        part
    }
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
            context: ContextReader::default(),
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
            pass.context.begin_resource(Value::pairs(resource.head, resource::ATTRIBUTES).flatten());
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
        let [name, version] = [instrumentation_scope::NAME, instrumentation_scope::VERSION].map(|field| {
            let text = Fields(scope.head).one(field).unwrap_or_default();
            &text[..text.len().min(MAX_SCOPE)]
        });
        let scope_dialects = rules.dialects.of_scope(Scope { name, version });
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
                self.refuse(refusal, item.run().filter(|_| signal != Signal::Metrics));
                continue;
            }
            self.batch.accepted += 1;
            let subject = |carrier| Subject {
                item: &*item,
                scope: Scope { name, version },
                scope_dialects,
                sender,
                carrier,
            };
            let Read { is_ai, committed, .. } = match signal {
                Signal::Traces => self.span(subject(Carrier::SpanEvent))?,
                Signal::Logs => self.log(subject(Carrier::LogRecord))?,
                Signal::Metrics => Read::default(),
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

    fn span<'i>(&mut self, subject: Subject<'i, 'a>) -> Result<Read<'i, 'a>, NoRandomness> {
        let item = subject.item;
        let place = self.place(item.run().unwrap_or_default());
        let mut read = self.read(subject, place)?;
        let observation = read.observation.take();
        let parent = match item.parent() {
            None => Parent::None,
            Some(parent) if item.has_remote_parent() => Parent::Remote(parent),
            Some(parent) => Parent::Local(parent),
        };
        let is_root = !matches!(parent, Parent::Local(_));
        let has_sign_of_call = observation.as_deref().is_some_and(Observation::has_sign_of_call);
        let fingerprint = self.key.tag(&fingerprint::of(item, observation.is_some()).to_le_bytes()).0;
        let span = Span {
            parent,
            start: item.start,
            end: item.end.max(item.start),
            is_reversed: item.end.saturating_add(CLOCK_RESOLUTION) < item.start,
            sampled: is_sampled(item.trace_state),
            sender: if is_root || has_sign_of_call { subject.sender.clone() } else { Sender::default() },
            observation,
        };
        let part = &mut self.batch.parts[place];
        part.has_root |= is_root;
        part.creates_run |= has_sign_of_call;
        Record::put(
            &mut part.records,
            record_id(item.id().unwrap_or_default()),
            fingerprint,
            &Fact::Span(span),
        );
        Ok(read)
    }

    fn log<'i>(&mut self, subject: Subject<'i, 'a>) -> Result<Read<'i, 'a>, NoRandomness> {
        let item = subject.item;
        let Some(run) = item.run() else { return Ok(Read::default()) };
        let place = self.place(run);
        let Some(observation) = self.read(subject, place)?.observation else { return Ok(Read::default()) };
        // A log record has no id, so its time, its span and what it says serve as one.
        let time = if item.start == 0 { item.end } else { item.start };
        let identity: Vec<u8> = observation
            .identity()
            .chain([time])
            .flat_map(u64::to_le_bytes)
            .chain(item.span_id.iter().copied())
            .collect();
        let id = self.key.tag(&identity).0.cast_signed();
        let part = &mut self.batch.parts[place];
        part.creates_run |= observation.has_sign_of_call();
        Record::put(
            &mut part.records,
            id,
            NO_FINGERPRINT,
            &Fact::Log(Log { span: item.id(), time, observation }),
        );
        Ok(Read { is_ai: true, ..Read::default() })
    }

    /// Reads an item of the part at `place`.
    #[inline]
    fn read<'i>(&mut self, subject: Subject<'i, 'a>, place: usize) -> Result<Read<'i, 'a>, NoRandomness> {
        let mut committer = Committer {
            originals: &mut self.originals[place],
            random: &mut self.random,
            key: self.key,
            wildcards: &self.rules.wildcards,
        };
        read::read(self.rules, subject, &mut self.context, &mut committer)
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
            if !clear.is_empty() && !part.records.is_empty() {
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
