//! The outer layer of a `.uhr` file: a preamble, then frames that are each compressed and checksummed separately.

use crate::chunk::Chunk;
pub(crate) use crate::output::RECORDING_SIGNATURE as SIGNATURE;
use std::io;
use unhalted_model::{TimeRange, Timestamp};

/// The format version that this release writes, and the newest that it reads.
pub const VERSION: u32 = 2;
pub const PREAMBLE_BYTES: u64 = 12;

pub const MARKER: &[u8; 4] = b"uhrF";
pub const HEADER_BYTES: usize = 40;
/// The limit on a frame's uncompressed content.
pub const MAX_CONTENT_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Description = 1,
    Chunk = 2,
    Closing = 3,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    /// `None` for a kind that a later release has added.
    pub kind: Option<FrameKind>,
    pub compressed_size: usize,
    pub content_size: usize,
    /// On the recorder's monotonic clock.
    pub time: TimeRange,
    checksum: u32,
}

pub fn encode_preamble() -> Vec<u8> {
    [&SIGNATURE[..], &VERSION.to_le_bytes()].concat()
}

impl FrameHeader {
    /// Parses the header at the start of `bytes`. Returns `None` if it is incomplete or damaged.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; HEADER_BYTES] = bytes.first_chunk()?;
        let read_u32 = |offset: usize| u32::from_le_bytes(bytes.as_chunks().0[offset / 4]);
        let read_time = |offset: usize| Timestamp(u64::from_le_bytes(bytes.as_chunks().0[offset / 8]));
        if !bytes.starts_with(MARKER) || read_u32(36) != crc32fast::hash(&bytes[..36]) {
            return None;
        }
        let kinds = [FrameKind::Description, FrameKind::Chunk, FrameKind::Closing];
        Some(Self {
            kind: kinds.into_iter().find(|kind| *kind as u32 == read_u32(4)),
            compressed_size: read_u32(8) as usize,
            content_size: read_u32(12) as usize,
            time: TimeRange::new(read_time(16), read_time(24)),
            checksum: read_u32(32),
        })
    }

    pub fn get_frame_size(&self) -> u64 {
        (HEADER_BYTES + self.compressed_size) as u64
    }

    /// Returns the content of the frame, given the bytes after the header; `None` if they are damaged.
    pub fn decompress(&self, compressed: &[u8]) -> Option<Vec<u8>> {
        if crc32fast::hash(compressed) != self.checksum {
            return None;
        }
        zstd::bulk::decompress(compressed, self.content_size).ok()
    }
}

/// Creates frames. It reuses the compressor's memory.
#[derive(Default)]
pub struct FrameEncoder(Option<zstd::bulk::Compressor<'static>>);

impl FrameEncoder {
    pub fn encode(&mut self, kind: FrameKind, time: TimeRange, content: &[u8]) -> io::Result<Vec<u8>> {
        if content.len() > MAX_CONTENT_BYTES {
            return Err(io::Error::other(format!("a chunk is over the limit of {} MiB", MAX_CONTENT_BYTES >> 20)));
        }
        let compressor = match &mut self.0 {
            Some(compressor) => compressor,
            none => none.insert(zstd::bulk::Compressor::new(1)?),
        };
        Ok(assemble_frame(kind as u32, time, content.len() as u32, &compressor.compress(content)?))
    }

    pub fn encode_chunk(&mut self, chunk: &Chunk) -> io::Result<Vec<u8>> {
        self.encode(FrameKind::Chunk, chunk.time, &chunk.encode())
    }
}

/// Reverses [`FrameEncoder::encode_chunk`].
pub fn decode_chunk_frame(frame: &[u8]) -> Option<Chunk> {
    let header = FrameHeader::parse(frame)?;
    Chunk::decode(VERSION, header.time, &header.decompress(&frame[HEADER_BYTES..])?)
}

pub fn assemble_frame(kind: u32, time: TimeRange, content_size: u32, compressed: &[u8]) -> Vec<u8> {
    let mut frame = Vec::with_capacity(HEADER_BYTES + compressed.len());
    frame.extend(MARKER);
    frame.extend([kind, compressed.len() as u32, content_size].map(u32::to_le_bytes).as_flattened());
    frame.extend([time.start.0, time.end.0].map(u64::to_le_bytes).as_flattened());
    frame.extend(crc32fast::hash(compressed).to_le_bytes());
    frame.extend(crc32fast::hash(&frame).to_le_bytes());
    frame.extend(compressed);
    frame
}
