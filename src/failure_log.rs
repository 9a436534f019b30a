//! Logging for work that is tried again and again.

/// Logs a failure when it begins or changes, and once when it ends, however often it recurs.
#[derive(Default)]
pub(crate) struct FailureLog(Option<String>);

impl FailureLog {
    pub(crate) fn note<T, E: std::fmt::Display>(&mut self, job: &str, result: &Result<T, E>) {
        let now = result.as_ref().err().map(|error| format!("{error:#}"));
        match &now {
            _ if now == self.0 => {}
            Some(problem) => tracing::error!("{job} fails, and is tried again: {problem}"),
            None => tracing::info!("{job} works again"),
        }
        self.0 = now;
    }
}
