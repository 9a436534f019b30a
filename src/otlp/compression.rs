//! The compressions in which requests and files come, as streaming decoders.

use std::io::{self, BufRead, ErrorKind, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    Gzip,
    Zlib,
    Zstd,
    SnappyFrames,
    Lz4,
}

/// Reads every frame of its input. `lz4_flex` alone reports the end after each frame.
struct Lz4Frames<R: BufRead>(lz4_flex::frame::FrameDecoder<R>);

/// Fails if bytes follow the stream. `flate2` alone would ignore them.
struct WholeZlib<R>(ZlibDecoder<R>);

impl Compression {
    /// The compression whose magic number `start` begins with.
    pub(crate) fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x1f, 0x8b, ..] => Some(Self::Gzip),
            [0x78, 0x01 | 0x9c | 0xda, ..] => Some(Self::Zlib),
            // The second is a skippable frame, which parallel compressors write first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Self::Zstd),
            [0x04, 0x22, 0x4d, 0x18, ..] => Some(Self::Lz4),
            _ => start.starts_with(b"\xff\x06\0\0sNaPpY").then_some(Self::SnappyFrames),
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib => "zlib",
            Self::Zstd => "zstd",
            Self::SnappyFrames => "snappy",
            Self::Lz4 => "lz4",
        }
    }

    /// A decoder that reads all of `input` or fails. A zstd window may have up to `2^zstd_window_log` bytes.
    pub(crate) fn decoder<'a>(
        self,
        input: impl BufRead + Send + 'a,
        zstd_window_log: u32,
    ) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(input)),
            Self::Zlib => Box::new(WholeZlib(ZlibDecoder::new(input))),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?;
                decoder.window_log_max(zstd_window_log)?;
                Box::new(decoder)
            }
            Self::SnappyFrames => Box::new(snap::read::FrameDecoder::new(input)),
            Self::Lz4 => Box::new(Lz4Frames(lz4_flex::frame::FrameDecoder::new(input))),
        })
    }
}

impl<R: BufRead> Read for Lz4Frames<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let size = self.0.read(buffer)?;
            if size > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(size);
            }
        }
    }
}

impl<R: BufRead> Read for WholeZlib<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() && !self.0.get_mut().fill_buf()?.is_empty() => {
                Err(ErrorKind::InvalidData.into())
            }
            size => Ok(size),
        }
    }
}
