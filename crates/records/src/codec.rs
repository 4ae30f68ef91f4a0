//! Compression of a batch's records, in the framing that Kafka's Java client reads and writes.

use std::cell::RefCell;
use std::fmt;
use std::io::{self, Read, Write};
use std::str::FromStr;

use lz4_flex::frame::{BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode;
use zstd::zstd_safe::{self, CCtx, DCtx};

use crate::BatchError;

/// The magic, version and oldest compatible version with which snappy-java starts a stream.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_BYTES: usize = 8;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// No snappy element yields more than 64 bytes from 3.
const SNAPPY_MAX_RATIO: usize = 22;

const LZ4_MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();
/// At its default level Kafka takes the fast compressor, and at any other the thorough one.
const LZ4_FAST_LEVEL: u32 = 9;
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;

const ZSTD_OUTPUT_FULL: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

thread_local! {
    // Setting up a context costs more than a small batch does.
    static ZSTD_ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static ZSTD_DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// How a batch's records are compressed. It prints and parses as in Kafka's `compression.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    #[inline]
    pub(crate) fn from_id(id: u8) -> Result<Self, BatchError> {
        Self::ALL.get(usize::from(id)).copied().ok_or(BatchError::UnknownCodec(id))
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        }
    }

    pub(crate) fn decompress<'a>(
        self,
        input: &'a [u8],
        scratch: &'a mut Vec<u8>,
        max_bytes: usize,
    ) -> Result<&'a [u8], BatchError> {
        scratch.clear();
        match self {
            Self::None => return Ok(input),
            Self::Gzip => read_bounded(flate2::bufread::MultiGzDecoder::new(input), scratch, max_bytes)?,
            Self::Snappy => decompress_snappy(input, scratch, max_bytes)?,
            Self::Lz4 => decompress_lz4(input, scratch, max_bytes)?,
            Self::Zstd => decompress_zstd(input, scratch, max_bytes)?,
        }
        if scratch.len() > max_bytes { Err(BatchError::TooLarge) } else { Ok(scratch) }
    }
}

/// A codec with its level, numbered as in Kafka's `compression.gzip.level` and the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    pub codec: Codec,
    /// `None` is the codec's default.
    pub level: Option<i32>,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        Self { codec, level: None }
    }
}

impl Compression {
    /// Appends the compressed form of `input` to `out`.
    pub(crate) fn compress(self, input: &[u8], out: &mut Vec<u8>) {
        let positive_level = self.level.and_then(|level| u32::try_from(level).ok());
        match (self.codec, positive_level) {
            (Codec::None, _) => out.write_all(input),
            (Codec::Gzip, level) => compress_gzip(input, level, out),
            (Codec::Snappy, _) => compress_snappy(input, out),
            (Codec::Lz4, None | Some(LZ4_FAST_LEVEL)) => compress_lz4(input, out),
            (Codec::Lz4, Some(level)) => compress_lz4_at(input, level, out),
            (Codec::Zstd, _) => compress_zstd(input, self.level.unwrap_or(zstd::DEFAULT_COMPRESSION_LEVEL), out),
        }
        .expect("compressing into memory cannot fail");
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Codec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|codec| codec.name().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| format!("{text:?} is not a codec: use none, gzip, snappy, lz4 or zstd"))
    }
}

fn compress_gzip(input: &[u8], level: Option<u32>, out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = flate2::write::GzEncoder::new(out, level.map(flate2::Compression::new).unwrap_or_default());
    encoder.write_all(input)?;
    encoder.try_finish()
}

fn compress_snappy(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(XERIAL_HEADER);
    let mut encoder = snap::raw::Encoder::new();
    for block in input.chunks(XERIAL_BLOCK_BYTES) {
        let start = out.len() + 4;
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let length = encoder.compress(block, &mut out[start..])?;
        out[start - 4..start].copy_from_slice(&(length as u32).to_be_bytes());
        out.truncate(start + length);
    }
    Ok(())
}

fn compress_lz4(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), out);
    encoder.write_all(input)?;
    Ok(encoder.try_finish()?)
}

fn compress_lz4_at(input: &[u8], level: u32, out: &mut Vec<u8>) -> io::Result<()> {
    let mut builder = lz4::EncoderBuilder::new();
    builder.level(level).block_size(lz4::BlockSize::Max64KB).block_mode(lz4::BlockMode::Independent);
    let mut encoder = builder.checksum(lz4::ContentChecksum::NoChecksum).build(out)?;
    encoder.write_all(input)?;
    encoder.finish().1
}

fn compress_zstd(input: &[u8], level: i32, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + zstd_safe::compress_bound(input.len()), 0);
    let length = ZSTD_ENCODER
        .with_borrow_mut(|encoder| encoder.compress(&mut out[start..], input, level))
        .map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
    out.truncate(start + length);
    Ok(())
}

fn read_bounded(decoder: impl Read, out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    let limit = (max_bytes as u64).saturating_add(1);
    match decoder.take(limit).read_to_end(out) {
        Ok(length) if length > max_bytes => Err(BatchError::TooLarge),
        Ok(_) => Ok(()),
        Err(_) => Err(BatchError::BadCompression),
    }
}

/// Java sends blocks in snappy-java's "xerial" framing; librdkafka sends one bare block.
fn decompress_snappy(input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    if !input.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_BYTES]) {
        return append_snappy_block(input, out, max_bytes);
    }
    let mut blocks = input.get(XERIAL_HEADER.len()..).ok_or(BatchError::BadCompression)?;
    while !blocks.is_empty() {
        let (block, rest) = blocks
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize))
            .ok_or(BatchError::BadCompression)?;
        append_snappy_block(block, out, max_bytes)?;
        blocks = rest;
    }
    Ok(())
}

fn append_snappy_block(block: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    let start = out.len();
    let length = snap::raw::decompress_len(block).map_err(|_| BatchError::BadCompression)?;
    if length > block.len().saturating_mul(SNAPPY_MAX_RATIO) {
        return Err(BatchError::BadCompression);
    }
    if length > max_bytes - start {
        return Err(BatchError::TooLarge);
    }
    out.resize(start + length, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..]).map_err(|_| BatchError::BadCompression)?;
    Ok(())
}

/// Accepts only what Java consumers can read: one whole frame of independent blocks.
fn decompress_lz4(input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    let flags = input.strip_prefix(&LZ4_MAGIC).and_then(<[u8]>::first);
    if flags.is_none_or(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) {
        return Err(BatchError::BadCompression);
    }
    let mut decoder = FrameDecoder::new(NoEnd(input));
    read_bounded(&mut decoder, out, max_bytes)?;
    if decoder.get_ref().0.is_empty() { Ok(()) } else { Err(BatchError::BadCompression) }
}

/// Fails where a slice would end, because lz4_flex takes the end of its input for a frame's end mark.
struct NoEnd<'a>(&'a [u8]);

impl Read for NoEnd<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(io::ErrorKind::InvalidData.into()) } else { self.0.read(buffer) }
    }
}

/// Decodes in one step and retries with more room, since a streaming decoder would allocate whatever
/// window the frame asks for.
fn decompress_zstd(input: &[u8], out: &mut Vec<u8>, max_bytes: usize) -> Result<(), BatchError> {
    let mut room = input.len().saturating_mul(4).max(64 << 10);
    loop {
        out.reserve_exact(room.min(max_bytes));
        match ZSTD_DECODER.with_borrow_mut(|decoder| decoder.decompress(out, input)) {
            Ok(_) => return Ok(()),
            Err(ZSTD_OUTPUT_FULL) if out.capacity() >= max_bytes => return Err(BatchError::TooLarge),
            Err(ZSTD_OUTPUT_FULL) => room = out.capacity().saturating_mul(4),
            Err(_) => return Err(BatchError::BadCompression),
        }
    }
}
