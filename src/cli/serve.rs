//! `spanseal serve`.

use std::time::Duration;

use anyhow::bail;
use humantime_serde::re::humantime::parse_duration;

use super::terminal::say;
use crate::config::{Auth, Config, Exporters, Role};
use crate::operations::Store;
use crate::server::Server;
use crate::tasks::Supervisor;

#[derive(clap::Args)]
pub(super) struct Args {
    /// Where OTLP over gRPC is received [default: localhost:4317]
    #[arg(long, value_name = "ADDR", env = "SPANSEAL_GRPC")]
    grpc: Option<String>,
    /// Where OTLP over HTTP is received [default: localhost:4318]
    #[arg(long, value_name = "ADDR", env = "SPANSEAL_HTTP")]
    http: Option<String>,
    /// Where the API, health checks and metrics are served [default: localhost:4319]
    #[arg(long, value_name = "ADDR", env = "SPANSEAL_API__ENDPOINT")]
    api: Option<String>,
    /// Send scrubbed copies on: http(s)://… for OTLP/HTTP, grpc(s)://… for gRPC
    #[arg(long, value_name = "URL", env = "SPANSEAL_FORWARD", hide_env_values = true)]
    forward: Option<String>,
    /// How long a run with a root must be quiet before it is sealed [default: 10s]
    #[arg(long, value_name = "TIME", env = "SPANSEAL_GRACE", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Let anyone who can connect send spans, also beyond loopback
    #[arg(long, env = "SPANSEAL_AUTH", value_parser = ["none"])]
    auth: Option<String>,
}

pub(super) fn run(mut config: Config, args: Args) -> anyhow::Result<()> {
    args.apply(&mut config)?;
    super::log::start(config.log.encoding);
    if config.policies.is_empty() && config.role == Role::All {
        tracing::info!("there is no policy, so no run can be `safe`; --config names a file with policies");
    }
    let store = Store::open_or_create(config)?;
    let runtime = super::runtime()?;
    let served = runtime.block_on(async {
        let supervisor = Supervisor::default();
        tokio::select! {
            served = serve(store, &supervisor) => served,
            death = supervisor.death() => Err(death.into()),
        }
    });
    // After a task has died, others may be waiting for it, and must not keep the process alive.
    if served.is_err() {
        runtime.shutdown_background();
    }
    served
}

/// Serves until a signal says to stop.
async fn serve(store: Store, supervisor: &Supervisor) -> anyhow::Result<()> {
    let drain = store.config().drain;
    let mut signals = Signals::new()?;
    let server = Server::start(store, supervisor).await?;
    let addresses: Vec<_> =
        server.addresses.iter().map(|(name, address)| format!("{name}={address}")).collect();
    // It is no failure if nothing reads standard output.
    let _ = say(format_args!("listening {}", addresses.join(" ")));
    if signals.next().await == Signal::Terminate {
        // An application in the same pod sends its last spans after the signal.
        tracing::info!("stopping in {drain:?}; spans are received until then");
        server.drain();
        let _ = tokio::time::timeout(drain, signals.next()).await;
    }
    server.stop().await;
    Ok(())
}

impl Args {
    fn apply(self, config: &mut Config) -> anyhow::Result<()> {
        let protocols = &mut config.receivers.otlp.protocols;
        for (receiver, endpoint) in [(&mut protocols.grpc, self.grpc), (&mut protocols.http, self.http)] {
            if endpoint.is_some() {
                receiver.get_or_insert_default().endpoint = endpoint;
            }
            if let (Some(receiver), Some(_)) = (receiver, &self.auth) {
                receiver.auth.get_or_insert(Auth::None);
            }
        }
        config.api.endpoint = self.api.or(config.api.endpoint.take());
        config.seal.grace = self.grace.unwrap_or(config.seal.grace);

        let Some(url) = self.forward.filter(|url| !url.is_empty()) else { return Ok(()) };
        let mut exporter = config.exporters.any().cloned().unwrap_or_default();
        config.exporters = Exporters::default();
        let slot;
        (slot, exporter.endpoint) = match url.split_once("://") {
            Some(("http" | "https", _)) => (&mut config.exporters.otlp_http, url),
            Some(("grpc", rest)) => (&mut config.exporters.otlp_grpc, format!("http://{rest}")),
            Some(("grpcs", rest)) => (&mut config.exporters.otlp_grpc, format!("https://{rest}")),
            _ => bail!("--forward must begin with http://, https://, grpc:// or grpcs://"),
        };
        *slot = Some(exporter);
        Ok(())
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum Signal {
    Interrupt,
    Terminate,
}

/// The requests to stop. They are caught from the moment that this is made.
pub(super) struct Signals {
    #[cfg(unix)]
    streams: [tokio::signal::unix::Signal; 2],
}

impl Signals {
    #[cfg(unix)]
    pub(super) fn new() -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self { streams: [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?] })
    }

    #[cfg(unix)]
    pub(super) async fn next(&mut self) -> Signal {
        let [interrupt, terminate] = &mut self.streams;
        tokio::select! {
            _ = interrupt.recv() => Signal::Interrupt,
            _ = terminate.recv() => Signal::Terminate,
        }
    }

    #[cfg(not(unix))]
    pub(super) fn new() -> std::io::Result<Self> {
        Ok(Self {})
    }

    #[cfg(not(unix))]
    pub(super) async fn next(&mut self) -> Signal {
        let _ = tokio::signal::ctrl_c().await;
        Signal::Interrupt
    }
}
