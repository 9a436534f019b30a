//! Reads a request's body within the limits on size, speed and memory.

use std::time::Duration;

use http_body_util::BodyExt as _;
use hyper::body::{Body as _, Incoming};
use tokio::time::{Instant, timeout, timeout_at};

use super::budget::Reservation;
use super::reply::Failure;

/// A body may pause for this long, and must otherwise keep up this many bytes a second.
const PAUSE: Duration = Duration::from_secs(10);
const MIN_RATE: f64 = 32_768.0;

/// Reads a whole body. `announced` gets its first bytes, and returns its total size if they state one.
pub(super) async fn read(
    body: &mut Incoming,
    limit: usize,
    announced: impl Fn(&[u8]) -> Option<usize>,
    reservation: &mut Reservation,
) -> Result<Vec<u8>, Failure> {
    let mut expected = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut bytes = Vec::new();
    let mut deadline = Instant::now() + PAUSE;
    while expected <= limit {
        let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(|_| Failure::TooSlow)? else {
            return Ok(bytes);
        };
        let Ok(data) = frame.map_err(|_| Failure::TooSlow)?.into_data() else { continue };
        let size = bytes.len() + data.len();
        expected =
            expected.max(size).max(announced(if bytes.is_empty() { &data } else { &bytes }).unwrap_or(0));
        if expected > limit {
            break;
        }
        // Time spent waiting for memory does not count against the sender's deadline.
        let left = deadline.saturating_duration_since(Instant::now());
        reservation.grow(size).await?;
        deadline = Instant::now() + PAUSE.min(left + Duration::from_secs_f64(data.len() as f64 / MIN_RATE));
        if size > bytes.capacity() && reservation.may_preallocate(expected) {
            bytes.reserve_exact(expected - bytes.len());
        }
        bytes.extend_from_slice(&data);
    }
    Err(Failure::larger_than(limit))
}

/// Reads and drops the rest of a refused body. Otherwise an HTTP/1 client that is still sending would see
/// a broken connection instead of the reply.
pub(super) async fn discard(mut body: Incoming) {
    let _ = timeout(Duration::from_secs(2), async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
