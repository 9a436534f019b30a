//! Counters and gauges in Prometheus's text format.

use std::fmt::{Display, Write as _};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::Result;
use crate::otlp::Signal;
use crate::store::queue::Shelf;
use crate::store::{Access, Store};

/// Why a request is refused as a whole.
pub(super) const REASONS: [&str; 6] =
    ["bad_request", "unauthenticated", "too_large", "overloaded", "store", "queue_full"];

#[derive(Default)]
pub(crate) struct Metrics {
    pub(super) accepted: [Counter; 3],
    pub(super) refused: [Counter; 3],
    pub(super) refused_requests: [Counter; REASONS.len()],
    pub(super) seals: Counter,
    pub(super) forwarded_bytes: Counter,
    pub(super) forward_retries: Counter,
    pub(super) set_aside_bytes: Counter,
    pub(super) dropped_bytes: Counter,
    pub(super) rejected_downstream: Counter,
}

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

/// A page of metrics.
#[derive(Default)]
pub(crate) struct Page(pub(crate) String);

impl Counter {
    pub(crate) fn add(&self, count: u64) {
        self.0.fetch_add(count, Ordering::Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Metrics {
    /// Reads the store, so it blocks.
    pub(crate) fn page(&self, store: &Store) -> Page {
        let mut page = Page::default();
        let signals = Signal::ALL.map(Signal::name);
        page.counters(
            "accepted_items",
            "Spans, log records and metrics acknowledged.",
            "signal",
            &signals,
            &self.accepted,
        );
        page.counters(
            "refused_items",
            "Items refused in a partial success.",
            "signal",
            &signals,
            &self.refused,
        );
        page.counters(
            "refused_requests",
            "Requests refused as a whole.",
            "reason",
            &REASONS,
            &self.refused_requests,
        );
        for (name, help, counter) in [
            ("seals", "Revisions sealed by this process.", &self.seals),
            ("forwarded_bytes", "Bytes that the next hop accepted.", &self.forwarded_bytes),
            ("forward_retries", "Sends to the next hop that have to be repeated.", &self.forward_retries),
            ("forward_set_aside_bytes", "Bytes that the next hop refused for good.", &self.set_aside_bytes),
            ("forward_dropped_bytes", "Bytes dropped from a full queue.", &self.dropped_bytes),
            (
                "forward_rejected_items",
                "Items that the next hop rejected in a partial success.",
                &self.rejected_downstream,
            ),
        ] {
            page.counter(name, help, counter);
        }
        let up = page.state_of(store).is_ok();
        page.gauge("store_up", "Whether the store can be read.", u8::from(up));
        page
    }
}

impl Page {
    pub(crate) fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help, [(String::new(), value)]);
    }

    pub(crate) fn counter(&mut self, name: &str, help: &str, counter: &Counter) {
        self.family(&format!("{name}_total"), "counter", help, [(String::new(), counter.get())]);
    }

    fn counters(&mut self, name: &str, help: &str, label: &str, values: &[&str], counters: &[Counter]) {
        let samples = values
            .iter()
            .zip(counters)
            .map(|(value, counter)| (format!("{{{label}=\"{value}\"}}"), counter.get()));
        self.family(&format!("{name}_total"), "counter", help, samples);
    }

    fn family(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, impl Display)>,
    ) {
        let _ = writeln!(self.0, "# HELP spanseal_{name} {help}\n# TYPE spanseal_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(self.0, "spanseal_{name}{labels} {value}");
        }
    }

    fn state_of(&mut self, store: &Store) -> Result<()> {
        let mut tx = store.begin(Access::Read)?;
        let (now, backlog) = (tx.now()?, tx.backlog()?);
        let overdue = backlog.earliest_due.map_or(0, |due| (now - due).max(0));
        self.gauge(
            "oldest_due_run_seconds",
            "How long the sealer is late for the most overdue run.",
            overdue as f64 / 1000.0,
        );
        self.gauge("set_aside_runs", "Runs that could not be sealed.", backlog.set_aside);
        self.gauge("queue_bytes", "Copies that wait for the next hop.", tx.shelved(&[Shelf::Queue])?);
        self.gauge(
            "set_aside_bytes",
            "Copies that the next hop refused for good.",
            tx.shelved(&[Shelf::SetAside])?,
        );
        if let Some(exporter) = store.config().exporters.any() {
            self.gauge("queue_capacity_bytes", "The size of the queue.", exporter.sending_queue.max_bytes);
        }
        if store.config().role == crate::config::Role::All {
            if store.config().delivery.is_some() {
                super::delivery::gauges(self, &mut tx)?;
            }
            let head = tx.head()?;
            self.gauge("ledger_entries", "The size of the current log.", head.size);
            self.gauge(
                "ledger_halted",
                "Whether signing has stopped until `ledger recover`.",
                u8::from(head.halted.is_some()),
            );
            if store.config().ledger.is_vouched_for() {
                self.gauge(
                    "witness_lag_seconds",
                    "How long the oldest entry has waited for the slowest witness or timestamp authority.",
                    crate::vouching::lag(&mut tx, store.config())? as f64 / 1000.0,
                );
            }
        }
        Ok(())
    }
}
