//! Reads and decompresses a request's body within its limits.

use std::io::Read;
use std::time::Duration;

use http_body_util::BodyExt as _;
use hyper::body::{Body as _, Incoming};
use hyper::header::HeaderValue;
use tokio::time::{Instant, timeout, timeout_at};

use super::budget::Reservation;
use super::reply::Failure;

/// A body may pause for this long, and must otherwise keep up this many bytes a second.
const PAUSE: Duration = Duration::from_secs(10);
const MIN_RATE: f64 = 32_768.0;

/// Decompression reserves memory and yields after each step.
const STEP: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    None,
    Gzip,
    Deflate,
    Zstd,
}

impl Compression {
    pub(super) const ACCEPTED: &str = "gzip,deflate,zstd";

    pub(super) fn named(header: Option<&HeaderValue>) -> Result<Self, Failure> {
        match header.map(|name| name.as_bytes().trim_ascii().to_ascii_lowercase()).as_deref() {
            None | Some(b"" | b"identity") => Ok(Self::None),
            Some(b"gzip" | b"x-gzip") => Ok(Self::Gzip),
            Some(b"deflate" | b"zlib") => Ok(Self::Deflate),
            Some(b"zstd") => Ok(Self::Zstd),
            Some(_) => Err(Failure::Unsupported("the compression must be gzip, deflate, zstd or none")),
        }
    }
}

/// `announced` gives the whole size, as soon as the start of the body tells it.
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
        // The time that we make it wait is not the sender's.
        let left = deadline.saturating_duration_since(Instant::now());
        reservation.grow(size).await?;
        deadline = Instant::now() + PAUSE.min(left + Duration::from_secs_f64(data.len() as f64 / MIN_RATE));
        if size > bytes.capacity() && reservation.may_expect(expected) {
            bytes.reserve_exact(expected - bytes.len());
        }
        bytes.extend_from_slice(&data);
    }
    Err(Failure::larger_than(limit))
}

/// An HTTP/1 client that is still sending would see a broken connection, and not the reason.
pub(super) async fn discard(mut body: Incoming) {
    let _ = timeout(Duration::from_secs(2), async { while let Some(Ok(_)) = body.frame().await {} }).await;
}

pub(super) async fn decompress(
    compressed: &[u8],
    how: Compression,
    limit: usize,
    reservation: &mut Reservation,
) -> Result<Vec<u8>, Failure> {
    let damaged = |_| Failure::Bad("the body is not compressed as its header says".into());
    let mut expected = 0;
    let mut decoder: Box<dyn Read + Send> = match how {
        Compression::None => Box::new(compressed),
        Compression::Gzip => {
            expected = compressed.last_chunk().map_or(0, |&size| u32::from_le_bytes(size) as usize);
            Box::new(flate2::bufread::MultiGzDecoder::new(compressed))
        }
        Compression::Deflate => Box::new(flate2::bufread::ZlibDecoder::new(compressed)),
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::with_buffer(compressed).map_err(damaged)?;
            // The window is memory too. Encoders use 8 MiB at most unless told otherwise.
            decoder.window_log_max(24).map_err(damaged)?;
            Box::new(decoder)
        }
    };
    let expected = expected.min(limit) + 1;
    let mut bytes = Vec::with_capacity(if reservation.may_expect(expected) { expected } else { 0 });
    let mut step = 32 << 10;
    while bytes.len() <= limit {
        reservation.grow(compressed.len() + bytes.len() + step).await?;
        if (&mut decoder).take(step as u64).read_to_end(&mut bytes).map_err(damaged)? < step {
            return if bytes.len() <= limit { Ok(bytes) } else { Err(Failure::larger_than(limit)) };
        }
        step = STEP;
        if bytes.len() > 4 << 20 {
            // Growing by doubling would hold the old and the new buffer at once. Untouched pages cost nothing.
            bytes.reserve_exact((limit + STEP).saturating_sub(bytes.len()));
            tokio::task::yield_now().await;
        }
    }
    Err(Failure::larger_than(limit))
}
