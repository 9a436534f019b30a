//! The three levels that every signal's request has: resources, scopes and items.
//!
//! The signals share these field numbers, so those of traces serve for all.

use super::Signal;
use super::schema::{log_record, metric, resource_spans, scope_spans, span, traces_request};
use super::wire::{Fields, Malformed, Open, Wire, put, put_nested};

/// Where a resource listed its scopes in OTLP 0.15 to 0.18, as `instrumentation_library_spans`.
pub(super) const OLD_SCOPES: u32 = 1000;

/// A resource with its scopes, or a scope with its items.
#[derive(Clone, Copy)]
pub(crate) struct Group<'a> {
    /// The encoded `Resource` or `InstrumentationScope`.
    pub(crate) head: &'a [u8],
    pub(crate) schema_url: &'a [u8],
    /// The whole encoded group.
    pub(super) body: &'a [u8],
}

/// Collects items into requests of a bounded size, and leaves out groups that got none.
pub(crate) struct Packer {
    limit: usize,
    done: Vec<Vec<u8>>,
    out: Vec<u8>,
    resource: Level,
    scope: Level,
    /// The size of the items in `out`.
    filled: usize,
}

/// The resource or the scope that items are being added to.
#[derive(Default)]
struct Level {
    /// The group's fields other than its members.
    fields: Vec<u8>,
    /// Set once the group has been started in the current request.
    open: Option<Open>,
}

pub(crate) fn resources(request: &[u8]) -> impl Iterator<Item = Result<Group<'_>, Malformed>> {
    Fields(request).all(traces_request::RESOURCE_SPANS).map(|bytes| Group::read(bytes?))
}

/// Every item of a request, as far as it can be read.
pub(crate) fn items(request: &[u8]) -> impl Iterator<Item = &[u8]> {
    resources(request).flatten().flat_map(Group::scopes).flatten().flat_map(Group::items).flatten()
}

/// The signal of an item. Protobuf does not say, but the signals' field types differ.
pub(crate) fn signal_of(item: &[u8]) -> Option<Signal> {
    let mut signal = Signal::Logs;
    for field in Fields(item) {
        match field.ok()? {
            (span::START_TIME_UNIX_NANO | span::END_TIME_UNIX_NANO, Wire::Fixed64(_))
            | (span::KIND, Wire::Varint(_)) => return Some(Signal::Traces),
            (log_record::TIME_UNIX_NANO | log_record::OBSERVED_TIME_UNIX_NANO, Wire::Fixed64(_))
            | (log_record::SEVERITY_NUMBER, Wire::Varint(_)) => return Some(Signal::Logs),
            (metric::NAME, Wire::Bytes(name)) => {
                // A span has its trace id under this number, and an id is rarely printable.
                let is_text = str::from_utf8(name).is_ok_and(|name| !name.contains(char::is_control));
                signal = if is_text { Signal::Metrics } else { Signal::Traces };
            }
            _ => {}
        }
    }
    Some(signal)
}

/// Packs a request again, into requests of at most `limit` bytes where its items allow.
pub(crate) fn split(request: &[u8], limit: usize) -> Result<Vec<Vec<u8>>, Malformed> {
    let mut packer = Packer::new(limit, 0);
    for resource in resources(request) {
        let resource = resource?;
        packer.resource(resource.schema_url, |out| out.extend_from_slice(resource.head));
        for scope in resource.scopes() {
            let scope = scope?;
            packer.scope(scope.schema_url, |out| out.extend_from_slice(scope.head));
            for item in scope.items() {
                let item = item?;
                packer.item(|out| out.extend_from_slice(item));
            }
        }
    }
    Ok(packer.finish())
}

impl<'a> Group<'a> {
    pub(crate) fn scopes(self) -> impl Iterator<Item = Result<Self, Malformed>> {
        self.items().chain(Fields(self.body).all(OLD_SCOPES)).map(|bytes| Self::read(bytes?))
    }

    pub(crate) fn items(self) -> impl Iterator<Item = Result<&'a [u8], Malformed>> {
        Fields(self.body).all(scope_spans::SPANS)
    }

    fn read(body: &'a [u8]) -> Result<Self, Malformed> {
        let mut group = Self { head: &[], schema_url: &[], body };
        for field in Fields(body) {
            match field? {
                (resource_spans::RESOURCE, Wire::Bytes(head)) => group.head = head,
                (resource_spans::SCHEMA_URL, Wire::Bytes(url)) => group.schema_url = url,
                _ => {}
            }
        }
        Ok(group)
    }
}

impl Packer {
    pub(crate) fn new(limit: usize, capacity: usize) -> Self {
        let out = Vec::with_capacity(capacity.min(limit));
        Self { limit, done: Vec::new(), out, resource: Level::default(), scope: Level::default(), filled: 0 }
    }

    pub(crate) fn resource(&mut self, schema_url: &[u8], head: impl FnOnce(&mut Vec<u8>)) {
        self.scope.close(&mut self.out);
        self.resource.replace(&mut self.out, schema_url, head);
    }

    pub(crate) fn scope(&mut self, schema_url: &[u8], head: impl FnOnce(&mut Vec<u8>)) {
        self.scope.replace(&mut self.out, schema_url, head);
    }

    #[inline]
    pub(crate) fn item(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let before = self.out.len();
        let (starts_resource, starts_scope) = (self.resource.open.is_none(), self.scope.open.is_none());
        self.open();
        let start = self.out.len();
        put_nested(&mut self.out, scope_spans::SPANS, write);
        let size = self.out.len() - start;
        // A new request has to repeat the current resource and scope. It is started only once the items so
        // far are larger than those, or a huge resource would be copied for every item.
        let repeated = |level: &Level, is_new| if is_new { 0 } else { level.fields.len() };
        if self.out.len() > self.limit
            && self.filled > repeated(&self.resource, starts_resource) + repeated(&self.scope, starts_scope)
        {
            let item = self.out.split_off(start);
            self.out.truncate(before);
            self.resource.open.take_if(|_| starts_resource);
            self.scope.open.take_if(|_| starts_scope);
            self.flush();
            self.open();
            self.out.extend_from_slice(&item);
        }
        self.filled += size;
    }

    pub(crate) fn finish(mut self) -> Vec<Vec<u8>> {
        self.flush();
        self.done
    }

    #[inline]
    fn open(&mut self) {
        self.resource.open(&mut self.out, traces_request::RESOURCE_SPANS);
        self.scope.open(&mut self.out, resource_spans::SCOPE_SPANS);
    }

    fn flush(&mut self) {
        self.scope.close(&mut self.out);
        self.resource.close(&mut self.out);
        self.filled = 0;
        if !self.out.is_empty() {
            self.done.push(std::mem::take(&mut self.out));
        }
    }
}

impl Level {
    fn replace(&mut self, out: &mut Vec<u8>, schema_url: &[u8], head: impl FnOnce(&mut Vec<u8>)) {
        self.close(out);
        self.fields.clear();
        put_nested(&mut self.fields, resource_spans::RESOURCE, head);
        if !schema_url.is_empty() {
            put(&mut self.fields, resource_spans::SCHEMA_URL, Wire::Bytes(schema_url));
        }
    }

    #[inline]
    fn open(&mut self, out: &mut Vec<u8>, number: u32) {
        if self.open.is_none() {
            self.open = Some(Open::new(out, number));
            out.extend_from_slice(&self.fields);
        }
    }

    fn close(&mut self, out: &mut Vec<u8>) {
        if let Some(open) = self.open.take() {
            open.close(out);
        }
    }
}
