//! Keeping a sampler from hiding calls. The SDK shows a processor neither the sampler nor what it drops.

use opentelemetry::trace::{Link, SpanKind, TraceId};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{Sampler, SamplingDecision, SamplingResult, ShouldSample};

/// A sampler that records every span as evidence, and lets another one choose which are exported.
///
/// The default leaves that choice to the SDK's default sampler, which follows the parent. On its own,
/// that one drops a whole run when the caller's `traceparent` is not sampled.
///
/// ```
/// use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};
/// use spanseal::sdk::RecordAll;
///
/// let builder = SdkTracerProvider::builder().with_sampler(RecordAll::exporting(Sampler::TraceIdRatioBased(0.1)));
/// ```
#[derive(Clone, Debug)]
pub struct RecordAll(Box<dyn ShouldSample>);

impl RecordAll {
    /// The wrapped processor gets only what `sampler` samples.
    pub fn exporting(sampler: impl ShouldSample + 'static) -> Self {
        Self(Box::new(sampler))
    }
}

impl Default for RecordAll {
    fn default() -> Self {
        Self::exporting(Sampler::ParentBased(Box::new(Sampler::AlwaysOn)))
    }
}

impl ShouldSample for RecordAll {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> SamplingResult {
        let mut result = self.0.should_sample(parent, trace, name, kind, attributes, links);
        if result.decision == SamplingDecision::Drop {
            result.decision = SamplingDecision::RecordOnly;
        }
        result
    }
}

/// What to say if the environment chooses a sampler that drops runs.
pub(super) fn environment_warning() -> Option<String> {
    let sampler = std::env::var("OTEL_TRACES_SAMPLER").ok()?;
    let argument = std::env::var("OTEL_TRACES_SAMPLER_ARG").unwrap_or_default();
    drops_runs(&sampler, &argument).then(|| {
        format!("OTEL_TRACES_SAMPLER is {sampler:?}, which hides calls unless the provider has `RecordAll`")
    })
}

/// The SDK takes a ratio that it cannot read as 1.
fn drops_runs(sampler: &str, argument: &str) -> bool {
    let is_fraction = argument.parse().is_ok_and(|ratio: f64| ratio < 1.0);
    sampler.ends_with("always_off") || sampler.ends_with("traceidratio") && is_fraction
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_samplers_that_drop_runs_are_warned_of() {
        assert!(drops_runs("always_off", "") && drops_runs("parentbased_always_off", ""));
        assert!(drops_runs("traceidratio", "0.5") && drops_runs("parentbased_traceidratio", "0"));
        assert!(!drops_runs("traceidratio", "1.0") && !drops_runs("traceidratio", ""));
        assert!(!drops_runs("always_on", "0.5"));
    }
}
