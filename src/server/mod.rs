//! The long-running process: receivers, the API, and the jobs behind them.

pub(crate) mod client;
mod delivery;
mod forward;
pub(crate) mod jobs;
pub(crate) mod listener;
pub(crate) mod metrics;
mod receiver;
pub(crate) mod tls;
pub(crate) mod tokens;
pub(crate) mod witness;
mod writer;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context as _;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::delivery::Courier;
use self::forward::Forwarder;
use self::listener::Listener;
use self::metrics::Metrics;
use self::receiver::{Budget, Protocol, Receiver};
use self::writer::Writer;
use crate::config::Role;
use crate::error::{Result, StoreError};
pub(crate) use crate::trouble::Trouble;
use crate::{Recorder, Sealer, Store, api};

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
pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) metrics: Metrics,
    recorder: Recorder,
    draining: AtomicBool,
    /// A write has failed since the sealer last looked.
    interrupted: AtomicBool,
    /// There is something new in the queue.
    queued: Notify,
}

/// Tasks that stop together.
#[derive(Clone, Default)]
pub(crate) struct Tasks {
    pub(crate) tracker: TaskTracker,
    pub(crate) stop: CancellationToken,
}

impl Server {
    /// Checks every setting and key before it accepts anything.
    pub(crate) async fn start(store: Store) -> anyhow::Result<Self> {
        let config = store.config().clone();
        let shared = Arc::new(Shared {
            recorder: blocking(&store, Recorder::new).await?,
            store,
            metrics: Metrics::default(),
            draining: AtomicBool::new(false),
            interrupted: AtomicBool::new(false),
            queued: Notify::new(),
        });
        let sealer = match config.role {
            Role::All => {
                blocking(&shared.store, crate::vouching::enrol).await?;
                Some(blocking(&shared.store, Sealer::new).await?)
            }
            Role::Receiver => None,
        };
        let courier = Courier::new(&shared.store)?;
        let forwarder = Forwarder::new(&config.exporters, shared.clone())?;

        let (writer, budget) = (Writer::start(shared.clone())?, Arc::new(Budget::new(config.limits)));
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
        let api = api::router(shared.clone())?;

        let mut server = Self {
            addresses: Vec::new(),
            shared,
            listeners: Tasks::default(),
            jobs: Tasks::default(),
            forwarder: Tasks::default(),
        };
        for (protocol, listener, receiver) in receivers {
            server.addresses.push((protocol.name(), listener.address()));
            listener.serve(config.limits, &server.listeners, move |request, peer| {
                receiver.clone().handle(request, peer)
            });
        }
        server.addresses.push(("api", api_listener.address()));
        api_listener
            .serve(config.limits, &server.listeners, move |request, _| api::handle(api.clone(), request));
        if let Some(forwarder) = forwarder {
            server.forwarder.tracker.spawn(forwarder.run(server.forwarder.stop.clone()));
        }
        if let Some(courier) = courier {
            courier.start(&server.jobs);
        }
        jobs::start(&server.shared, sealer, &server.jobs);
        Ok(server)
    }

    /// Fails the readiness check, and goes on receiving.
    pub(crate) fn drain(&self) {
        self.shared.draining.store(true, Ordering::Relaxed);
    }

    /// Answers the requests under way, then gives the queue a last chance. Open runs stay in the store.
    pub(crate) async fn stop(self) {
        for tasks in [self.listeners, self.jobs, self.forwarder] {
            tasks.finish().await;
        }
    }
}

impl Tasks {
    pub(crate) async fn finish(self) {
        self.stop.cancel();
        self.tracker.close();
        self.tracker.wait().await;
    }
}

impl Shared {
    pub(crate) fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }
}

/// Uses the store from async code.
pub(crate) async fn blocking<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&Store) -> Result<T> + Send + 'static,
) -> Result<T> {
    let store = store.clone();
    tokio::task::spawn_blocking(move || work(&store))
        .await
        .map_err(|error| StoreError::Unavailable(error.to_string()))?
}
