//! Log records to send.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest;
pub use opentelemetry_proto::tonic::logs::v1::LogRecord;
use opentelemetry_proto::tonic::logs::v1::{ResourceLogs, ScopeLogs};
use prost::Message as _;
use serde_json::Value;

use super::{ROOT, nanos, pairs, trace_id};

/// An event within the root span.
pub fn log(trace: u64, second: u64, event: &str, attributes: Value) -> LogRecord {
    LogRecord {
        time_unix_nano: nanos(second),
        event_name: event.into(),
        attributes: pairs(attributes),
        trace_id: trace_id(trace),
        span_id: ROOT.to_be_bytes().into(),
        ..LogRecord::default()
    }
}

pub fn logs_request(records: &[LogRecord]) -> Vec<u8> {
    let scope_logs = vec![ScopeLogs { log_records: records.into(), ..ScopeLogs::default() }];
    ExportLogsServiceRequest { resource_logs: vec![ResourceLogs { scope_logs, ..ResourceLogs::default() }] }
        .encode_to_vec()
}

pub fn logs_in(request: &[u8]) -> Vec<LogRecord> {
    let resources = ExportLogsServiceRequest::decode(request).unwrap().resource_logs;
    resources
        .into_iter()
        .flat_map(|resource| resource.scope_logs)
        .flat_map(|scope| scope.log_records)
        .collect()
}
