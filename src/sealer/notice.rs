//! The log record that tells the tracing backend of a seal, so that it shows beside the trace.

use prost::Message as _;

use crate::capture::{MAX_COPY, ScrubbedCopy};
use crate::evidence::Verdict;
use crate::otlp::Signal;
use crate::otlp::envelope::Packer;
use crate::otlp::proto::{self, SeverityNumber};
use crate::otlp::schema::{instrumentation_scope, log_record, resource};
use crate::otlp::value::Value;
use crate::otlp::wire::{Wire, put};
use crate::store::Millis;
use crate::store::runs::RunRow;

/// One record for each of `runs`, which have just been sealed.
pub(super) fn notices(runs: &[&RunRow], now: Millis) -> Vec<ScrubbedCopy> {
    let mut packer = Packer::new(MAX_COPY, 256 * runs.len());
    let mut service = None;
    for (run, latest) in runs.iter().filter_map(|run| Some((run, run.latest.as_ref()?))) {
        let name = latest.service.as_deref().unwrap_or("spanseal");
        if service.replace(name) != Some(name) {
            packer.resource(&[], |out| {
                Value::Text(name.as_bytes()).put_pair(out, resource::ATTRIBUTES, b"service.name", 0)
            });
            packer.scope(&[], |out| put(out, instrumentation_scope::NAME, Wire::Bytes(b"spanseal")));
        }
        let severity =
            if latest.verdict == Verdict::Unsafe { SeverityNumber::Warn } else { SeverityNumber::Info };
        let record = proto::LogRecord {
            time_unix_nano: now.cast_unsigned().saturating_mul(1_000_000),
            severity_number: severity.into(),
            trace_id: run.id.0.into(),
            event_name: "spanseal.run.sealed".into(),
            ..Default::default()
        };
        packer.item(|out| {
            out.extend(record.encode_to_vec());
            Value::Text(b"run sealed").put(out, log_record::BODY, 0);
            for (key, value) in [
                ("spanseal.receipt.id", Value::Text(latest.receipt_id.to_string().as_bytes())),
                ("spanseal.verdict", Value::Text(latest.verdict.name().as_bytes())),
                ("spanseal.revision", Value::Int(run.revision.into())),
            ] {
                value.put_pair(out, log_record::ATTRIBUTES, key.as_bytes(), 0);
            }
        });
    }
    packer.finish().into_iter().map(|request| ScrubbedCopy { signal: Signal::Logs, request }).collect()
}
