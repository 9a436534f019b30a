//! The long-running process: receivers, the API, and the jobs behind them.

mod delivery;
mod forward;
mod jobs;
mod metrics;
mod probes;
mod receiver;
mod writer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context as _;
use tokio::sync::Notify;
use tower::ServiceExt as _;

use self::delivery::Deliverer;
use self::forward::Forwarder;
use self::metrics::Metrics;
use self::receiver::{Budget, Protocol, Receiver};
use self::writer::Writer;
use crate::api;
use crate::config::Role;
use crate::error::Result;
use crate::net::listener::Listener;
use crate::operations::Store;
use crate::recorder::Recorder;
use crate::sealer::Sealer;
use crate::tasks::{Supervisor, Tasks, blocking};

/// A running server.
pub(crate) struct Server {
    /// Each listener's name and first address.
    pub(crate) addresses: Vec<(&'static str, SocketAddr)>,
    shared: Arc<Shared>,
    listeners: Tasks,
    jobs: Tasks,
    forwarder: Tasks,
}

/// What the server's parts have in common.
struct Shared {
    store: Store,
    metrics: Metrics,
    recorder: Recorder,
    draining: AtomicBool,
    /// Whether a write has failed since the sealer last checked. Runs may then look quiet only because their
    /// spans could not be stored, so the sealer restarts its timers.
    interrupted: AtomicBool,
    /// Wakes the forwarder when copies may have been added to the queue.
    queued: Notify,
}

impl Server {
    /// Checks every setting and key before it accepts anything.
    pub(crate) async fn start(store: Store, supervisor: &Supervisor) -> anyhow::Result<Self> {
        let config = store.config().clone();
        let shared = Arc::new(Shared {
            recorder: with_store(&store, Recorder::new).await?,
            store,
            metrics: Metrics::default(),
            draining: AtomicBool::new(false),
            interrupted: AtomicBool::new(false),
            queued: Notify::new(),
        });
        let sealer = match config.role {
            Role::All => {
                with_store(&shared.store, |store| store.vouching().enrol()).await?;
                Some(with_store(&shared.store, Sealer::new).await?)
            }
            Role::Receiver => None,
        };
        let deliverer = Deliverer::new(&shared.store)?;
        let forwarder = Forwarder::new(&config.exporters, shared.clone())?;

        let (writer, budget) =
            (Writer::start(shared.clone(), &supervisor.new_group())?, Arc::new(Budget::new(config.limits)));
        let protocols = &config.receivers.otlp.protocols;
        let mut receivers = Vec::new();
        for (protocol, settings) in [(Protocol::Grpc, &protocols.grpc), (Protocol::Http, &protocols.http)] {
            let Some(settings) = settings else { continue };
            let listener = Listener::bind(
                settings.endpoint.as_deref().unwrap_or(protocol.default_endpoint()),
                settings.tls.as_ref(),
            )
            .await?;
            let receiver =
                Receiver::new(protocol, settings, &listener, shared.clone(), writer.clone(), budget.clone())
                    .with_context(|| {
                        format!("configuration, receivers.otlp.protocols.{}", protocol.name())
                    })?;
            receivers.push((protocol, listener, Arc::new(receiver)));
        }
        let api_listener = Listener::bind(
            config.api.endpoint.as_deref().unwrap_or("localhost:4319"),
            config.api.tls.as_ref(),
        )
        .await?;
        // The health probes are added outside the API's check of `Host` and `Origin`: they reveal nothing
        // that a web page could use, and Kubernetes reaches them under any host name.
        let api = api::router(shared.store.clone(), probes::metrics(shared.clone()))?
            .merge(probes::health(shared.clone()));

        let mut server = Self {
            addresses: Vec::new(),
            shared,
            listeners: supervisor.new_group(),
            jobs: supervisor.new_group(),
            forwarder: supervisor.new_group(),
        };
        for (protocol, listener, receiver) in receivers {
            server.addresses.push((protocol.name(), listener.address()));
            listener.serve(config.limits, &server.listeners, move |request, peer| {
                receiver.clone().handle(request, peer)
            });
        }
        server.addresses.push(("api", api_listener.address()));
        api_listener.serve(config.limits, &server.listeners, move |request, _| {
            let answer = api.clone().oneshot(request);
            async move {
                let Ok(response) = answer.await;
                response
            }
        });
        if let Some(forwarder) = forwarder {
            server.forwarder.spawn("forwarding", forwarder.run(server.forwarder.stop.clone()));
        }
        if let Some(deliverer) = deliverer {
            deliverer.start(&server.jobs)?;
        }
        jobs::start(&server.shared, sealer, &server.jobs)?;
        Ok(server)
    }

    /// Fails the readiness check, and goes on receiving.
    pub(crate) fn drain(&self) {
        self.shared.draining.store(true, Ordering::Relaxed);
    }

    /// Answers the requests under way, stops the jobs, and lets the forwarder send for a few more seconds.
    /// Open runs stay in the store.
    pub(crate) async fn stop(self) {
        for tasks in [self.listeners, self.jobs, self.forwarder] {
            tasks.finish().await;
        }
    }
}

/// Uses the store from async code.
async fn with_store<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Result<T> {
    let store = store.clone();
    blocking(move || work(&store)).await
}
