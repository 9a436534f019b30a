//! Decompresses a request's body within the limits on size and memory.

use std::io::Read as _;

use hyper::header::HeaderValue;

use super::budget::Reservation;
use super::reply::Failure;
use crate::otlp::compression::Compression;

/// The value of the header `grpc-accept-encoding`.
pub(super) const GRPC_ENCODINGS: &str = "gzip,deflate,zstd,snappy";

/// Decompression reserves memory and yields after each step.
const STEP: usize = 256 << 10;

/// A zstd window is memory too. Encoders use 8 MiB at most unless told otherwise; this allows 16.
const ZSTD_WINDOW_LOG: u32 = 24;
/// An lz4 decoder holds a whole block, and this is the largest.
const LZ4_BLOCK: usize = 4 << 20;
/// Snappy's densest instruction makes 64 bytes from 3.
const MAX_SNAPPY_RATIO: usize = 22;

/// A compression, as a header names it.
#[derive(Clone, Copy)]
pub(super) enum Coding {
    Stream(Compression),
    /// One snappy block or snappy frames. The Collector sends a block under this name over HTTP, and
    /// frames over gRPC. Its earlier versions sent frames over both.
    Snappy,
}

impl Coding {
    /// `None` if the body is not compressed.
    pub(super) fn named(header: Option<&HeaderValue>) -> Result<Option<Self>, Failure> {
        let name = header.map(|name| name.as_bytes().trim_ascii().to_ascii_lowercase());
        Ok(Some(match name.as_deref() {
            None | Some(b"" | b"identity") => return Ok(None),
            Some(b"gzip" | b"x-gzip") => Self::Stream(Compression::Gzip),
            Some(b"deflate" | b"zlib") => Self::Stream(Compression::Zlib),
            Some(b"zstd") => Self::Stream(Compression::Zstd),
            Some(b"lz4") => Self::Stream(Compression::Lz4),
            Some(b"x-snappy-framed") => Self::Stream(Compression::SnappyFrames),
            Some(b"snappy") => Self::Snappy,
            Some(_) => {
                return Err(Failure::Unsupported(
                    "the compression must be gzip, deflate, zstd, snappy, x-snappy-framed, lz4 or none",
                ));
            }
        }))
    }

    pub(super) async fn decompress(
        self,
        compressed: &[u8],
        limit: usize,
        reservation: &mut Reservation,
    ) -> Result<Vec<u8>, Failure> {
        match (self, Compression::of(compressed)) {
            (Self::Stream(compression), _)
            | (Self::Snappy, Some(compression @ Compression::SnappyFrames)) => {
                stream(compressed, compression, limit, reservation).await
            }
            (Self::Snappy, _) => snappy_block(compressed, limit, reservation).await,
        }
    }
}

async fn stream(
    compressed: &[u8],
    compression: Compression,
    limit: usize,
    reservation: &mut Reservation,
) -> Result<Vec<u8>, Failure> {
    let mut decoder = compression.decoder(compressed, ZSTD_WINDOW_LOG).map_err(damaged)?;
    let held = compressed.len() + if compression == Compression::Lz4 { LZ4_BLOCK } else { 0 };
    // gzip ends with the size of its content.
    let announced = compressed.last_chunk().filter(|_| compression == Compression::Gzip);
    let expected = announced.map_or(0, |&size| u32::from_le_bytes(size) as usize).min(limit) + 1;
    let mut bytes = Vec::with_capacity(if reservation.may_preallocate(expected) { expected } else { 0 });
    let mut step = 32 << 10;
    while bytes.len() <= limit {
        reservation.grow(held + bytes.len() + step).await?;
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

/// A block states its size first and is decoded in one piece, so that size is checked and reserved beforehand.
async fn snappy_block(
    compressed: &[u8],
    limit: usize,
    reservation: &mut Reservation,
) -> Result<Vec<u8>, Failure> {
    let size = snap::raw::decompress_len(compressed).map_err(damaged)?;
    if size / MAX_SNAPPY_RATIO > compressed.len() {
        return Err(damaged(()));
    }
    if size > limit {
        return Err(Failure::larger_than(limit));
    }
    reservation.grow(compressed.len() + size).await?;
    snap::raw::Decoder::new().decompress_vec(compressed).map_err(damaged)
}

/// The decoder's own message is dropped, since it may quote bytes of the body.
fn damaged<E>(_: E) -> Failure {
    Failure::BadRequest("the body is not compressed as its header says".into())
}
