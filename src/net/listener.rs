//! Accepts connections and serves HTTP/1 and HTTP/2 on them, within limits that no client can use up.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::response::Response;
use hyper::Request;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::tls::Acceptor;
use crate::config::{Limits, ServerTls};
use crate::tasks::Tasks;

const HANDSHAKE: Duration = Duration::from_secs(10);
/// How long to wait for a request's head. This also closes a kept-alive connection that sends no request.
const IDLE: Duration = Duration::from_secs(120);
/// How long requests under way may take to finish when the server stops, and when their connection is closed
/// to make room for another.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
const EVICTION_GRACE: Duration = Duration::from_secs(1);

const STREAMS: u32 = 16;
const STREAM_WINDOW: u32 = 256 << 10;

pub(crate) struct Listener {
    sockets: Vec<TcpListener>,
    addresses: Vec<SocketAddr>,
    tls: Option<Arc<Acceptor>>,
}

/// The client's certificate, if it had to show one.
pub(crate) type Peer = Option<Arc<CertificateDer<'static>>>;

/// The open connections, oldest first, each with the means to close it.
type OpenConnections = Arc<Mutex<BTreeMap<u64, CancellationToken>>>;

impl Listener {
    /// Listens on every address of `endpoint`, since clients differ in what they take `localhost` to mean.
    pub(crate) async fn bind(endpoint: &str, tls: Option<&ServerTls>) -> anyhow::Result<Self> {
        anyhow::ensure!(
            endpoint.contains(':') && !endpoint.contains('/'),
            "cannot listen on {endpoint}; write host:port, without a scheme or a path"
        );
        let failure = || format!("cannot listen on {endpoint}; choose another host:port");
        let named = if endpoint.starts_with(':') { format!("0.0.0.0{endpoint}") } else { endpoint.into() };
        let mut wanted: Vec<_> = tokio::net::lookup_host(named).await.with_context(failure)?.collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut listener = Self {
            sockets: Vec::new(),
            addresses: Vec::new(),
            tls: tls.map(Acceptor::new).transpose()?.map(Arc::new),
        };
        for mut address in wanted {
            address.set_port(listener.addresses.first().unwrap_or(&address).port());
            match TcpListener::bind(address).await {
                Ok(socket) => {
                    listener.addresses.push(socket.local_addr()?);
                    listener.sockets.push(socket);
                }
                // A machine without IPv6 still has ::1 in its hosts file.
                Err(error) if error.kind() != ErrorKind::AddrInUse && !listener.sockets.is_empty() => {}
                Err(error) => return Err(error).with_context(failure),
            }
        }
        anyhow::ensure!(!listener.sockets.is_empty(), failure());
        Ok(listener)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.addresses[0]
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.addresses.iter().all(|address| address.ip().is_loopback())
    }

    pub(crate) fn serve<H, F>(self, limits: Limits, tasks: &Tasks, handle: H)
    where
        H: Fn(Request<Incoming>, Peer) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response> + Send + 'static,
    {
        let own = tasks.clone();
        let accept = async move {
            let (room, open) = (Arc::new(Semaphore::new(limits.connections)), OpenConnections::default());
            for number in 0.. {
                let (accepted, ..) = futures_util::future::select_all(
                    self.sockets.iter().map(|socket| Box::pin(socket.accept())),
                )
                .await;
                // At the limit of connections or of file descriptors, the oldest connection is closed, so
                // that idle connections cannot lock new clients out.
                if accepted.is_err() || room.available_permits() == 0 {
                    open.lock().pop_first().inspect(|(_, evict)| evict.cancel());
                }
                let (Ok((stream, _)), Ok(permit)) = (accepted, room.clone().acquire_owned().await) else {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                    continue;
                };
                let close = own.stop.child_token();
                open.lock().insert(number, close.clone());
                let (open, tls, handle, stop) =
                    (open.clone(), self.tls.clone(), handle.clone(), own.stop.clone());
                own.tracker.spawn(async move {
                    let grace_over = async {
                        close.cancelled().await;
                        tokio::time::sleep(if stop.is_cancelled() { SHUTDOWN_GRACE } else { EVICTION_GRACE })
                            .await;
                    };
                    tokio::select! {
                        () = connection(stream, tls, handle, close.clone()) => {}
                        () = grace_over => {}
                    }
                    open.lock().remove(&number);
                    drop(permit);
                });
            }
        };
        tasks.spawn("listener", tasks.stop.clone().run_until_cancelled_owned(accept));
    }
}

async fn connection<H, F>(stream: TcpStream, tls: Option<Arc<Acceptor>>, handle: H, close: CancellationToken)
where
    H: Fn(Request<Incoming>, Peer) -> F + Send + Sync + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let _ = stream.set_nodelay(true);
    let Some(tls) = tls else {
        return http(stream, move |request| handle(request, None), close).await;
    };
    if let Ok(Ok(stream)) = timeout(HANDSHAKE, tls.current().accept(stream)).await {
        let peer = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned().map(Arc::new);
        Box::pin(http(stream, move |request| handle(request, peer.clone()), close)).await;
    }
}

async fn http<F: Future<Output = Response> + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handle: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    close: CancellationToken,
) {
    let mut builder = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE).max_buf_size(64 << 10);
    // A stream that waits for memory must not use up the window of the others on its connection.
    builder
        .http2()
        .max_concurrent_streams(STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAMS * STREAM_WINDOW)
        .max_frame_size(STREAM_WINDOW / 4);
    let service = hyper::service::service_fn(move |request| {
        futures_util::FutureExt::map(handle(request), Ok::<_, Infallible>)
    });
    let mut served = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if close.run_until_cancelled(served.as_mut()).await.is_none() {
        served.as_mut().graceful_shutdown();
        let _ = served.await;
    }
}
