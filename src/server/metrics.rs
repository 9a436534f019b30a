//! What `/metrics` shows: this process's counters, and gauges that are read from the store for each scrape.

use prometheus_client::encoding::prometheus_text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::config::Role;
use crate::error::Result;
use crate::operations::Store;
use crate::otlp::Signal;
use crate::store::queue::{self, CopyQueue};
use crate::store::{Access, Millis, ledger, runs, undelivered};
use crate::vouching;

const PREFIX: &str = "spanseal";

/// Why a request is refused as a whole.
const REASONS: [&str; 6] =
    ["bad_request", "unauthenticated", "too_large", "overloaded", "store", "queue_full"];

/// The counters of this process.
pub(super) struct Metrics {
    registry: Registry,
    /// For each signal, by its number.
    pub(super) accepted: [Counter; 3],
    pub(super) refused: [Counter; 3],
    refused_requests: [Counter; REASONS.len()],
    pub(super) seals: Counter,
    pub(super) forwarded_bytes: Counter,
    pub(super) forward_retries: Counter,
    pub(super) set_aside_bytes: Counter,
    pub(super) dropped_bytes: Counter,
    pub(super) rejected_downstream: Counter,
}

/// The gauges of one scrape.
struct Gauges(Registry);

impl Metrics {
    /// The counter of requests that were refused for one of [`REASONS`].
    pub(super) fn refused_requests(&self, reason: &str) -> Option<&Counter> {
        REASONS.iter().position(|known| *known == reason).map(|index| &self.refused_requests[index])
    }

    /// The page in Prometheus's text format. It reads the store, so it blocks.
    pub(super) fn page(&self, store: &Store) -> String {
        let mut gauges = Gauges(Registry::with_prefix(PREFIX));
        let is_up = gauges.read(store).is_ok();
        gauges.count("store_up", "Whether the store can be read", is_up.into());
        let mut page = String::new();
        for registry in [&self.registry, &gauges.0] {
            // Writing to a string cannot fail.
            let _ = encode(&mut page, registry);
        }
        page
    }
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix(PREFIX);
        let signals = Signal::ALL.map(Signal::name);
        let accepted = labelled(
            &mut registry,
            "accepted_items",
            "Spans, log records and metrics acknowledged",
            "signal",
            signals,
        );
        let refused =
            labelled(&mut registry, "refused_items", "Items refused in a partial success", "signal", signals);
        let refused_requests =
            labelled(&mut registry, "refused_requests", "Requests refused as a whole", "reason", REASONS);
        let mut counter = |name: &str, help: &str| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Self {
            accepted,
            refused,
            refused_requests,
            seals: counter("seals", "Revisions sealed by this process"),
            forwarded_bytes: counter("forwarded_bytes", "Bytes that the next hop accepted"),
            forward_retries: counter("forward_retries", "Sends to the next hop that have to be repeated"),
            set_aside_bytes: counter("forward_set_aside_bytes", "Bytes that the next hop refused for good"),
            dropped_bytes: counter("forward_dropped_bytes", "Bytes dropped from a full queue"),
            rejected_downstream: counter(
                "forward_rejected_items",
                "Items that the next hop rejected in a partial success",
            ),
            registry,
        }
    }
}

impl Gauges {
    fn read(&mut self, store: &Store) -> Result<()> {
        let config = store.config();
        let tx = &mut store.database().begin(Access::Read)?;
        let (now, backlog) = (tx.now()?, runs::backlog(tx)?);
        let age = |since: Option<Millis>| since.map_or(0, |since| (now - since).max(0));
        self.seconds(
            "oldest_due_run_seconds",
            "How long the sealer is late for the most overdue run",
            age(backlog.earliest_due),
        );
        self.count("set_aside_runs", "Runs that could not be sealed", backlog.set_aside);
        self.count(
            "queue_bytes",
            "Copies that wait for the next hop",
            queue::size(tx, &[CopyQueue::Outgoing])?,
        );
        self.count(
            "set_aside_bytes",
            "Copies that the next hop refused for good",
            queue::size(tx, &[CopyQueue::SetAside])?,
        );
        if let Some(exporter) = config.exporters.any() {
            self.count("queue_capacity_bytes", "The size of the queue", exporter.sending_queue.max_bytes);
        }
        // A process that only receives has no right to read the rest.
        if config.role != Role::All {
            return Ok(());
        }
        if config.delivery.is_some() {
            let undelivered::Backlog { bundles, since } = undelivered::backlog(tx)?;
            self.count("delivery_backlog_bundles", "Sealed revisions that wait for delivery", bundles);
            self.seconds("delivery_lag_seconds", "How long the oldest of them has waited", age(since));
        }
        let head = ledger::head(tx)?;
        self.count("ledger_entries", "The size of the current log", head.size);
        self.count(
            "ledger_halted",
            "Whether signing has stopped until `ledger recover`",
            head.halted.is_some().into(),
        );
        if config.ledger.is_vouched_for() {
            let help = "How long the oldest entry has waited for the slowest witness or timestamp authority";
            self.seconds("witness_lag_seconds", help, vouching::lag(tx, config)?);
        }
        Ok(())
    }

    fn count(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    fn seconds(&mut self, name: &str, help: &str, millis: Millis) {
        match millis {
            // As a float it would be written `0.0`, and scripts look for `0`.
            0 => self.count(name, help, 0),
            _ => self.0.register(name, help, ConstGauge::new(millis as f64 / 1000.0)),
        }
    }
}

/// Registers one counter for each value of `label`. They all show from the start, so that a first increase is seen.
fn labelled<const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    label: &'static str,
    values: [&'static str; N],
) -> [Counter; N] {
    let family = Family::<[(&str, &str); 1], Counter>::default();
    registry.register(name, help, family.clone());
    values.map(|value| family.get_or_create_owned(&[(label, value)]))
}
