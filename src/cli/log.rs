//! Where the process's own log goes: to standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt as _;
use tracing_subscriber::util::SubscriberInitExt as _;

use crate::config::LogEncoding;
use crate::operations::UPGRADE_LOG_TARGET;

/// Starts a server's log. Only this crate's lines are shown, since those of libraries could quote content.
pub(super) fn start(encoding: LogEncoding) {
    let ours = Targets::new().with_target("spanseal", Level::INFO);
    let lines =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    match encoding {
        LogEncoding::Console => lines.finish().with(ours).init(),
        LogEncoding::Json => lines.json().flatten_event(true).finish().with(ours).init(),
    }
}

/// Shows the progress of a store's upgrade, and nothing else. It is for the commands that keep no log.
pub(super) fn show_upgrades() {
    let lines = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_level(false)
        .without_time();
    lines
        .log_internal_errors(false)
        .finish()
        .with(Targets::new().with_target(UPGRADE_LOG_TARGET, Level::INFO))
        .init();
}
