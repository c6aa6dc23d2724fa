//! Keeps the latest chunks in memory, compressed.
//!
//! When they exceed the memory limit, the oldest chunks are aggregated first, and then dropped. The newest four keep
//! their context switches for as long as an older chunk can be dropped instead, since they are what a dump is for.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use unhalted_format::frame::{FrameEncoder, decode_chunk_frame};
use unhalted_format::{CHUNK_LENGTH, Chunk, aggregate_chunk};
use unhalted_model::{Nanos, TimeRange, Timestamp};

/// The memory that a frame takes beyond its bytes.
const FRAME_OVERHEAD_BYTES: u64 = 80;
const PROTECTED_FRAME_COUNT: usize = 4;

#[derive(Clone, Debug)]
pub struct Frame {
    pub time: TimeRange,
    pub bytes: Arc<[u8]>,
}

pub struct FlightRecorder {
    max_length: Nanos,
    max_bytes: u64,
    encoder: FrameEncoder,
    frames: VecDeque<Frame>,
    byte_count: u64,
    /// How many of the oldest frames cannot be aggregated further.
    aggregated_count: usize,
    end: Timestamp,
}

impl FlightRecorder {
    pub fn new(max_length: Nanos, max_bytes: u64) -> Self {
        Self {
            max_length,
            max_bytes,
            encoder: FrameEncoder::default(),
            frames: VecDeque::new(),
            byte_count: 0,
            aggregated_count: 0,
            end: Timestamp(0),
        }
    }

    pub fn get_byte_count(&self) -> u64 {
        self.byte_count
    }

    pub fn get_end(&self) -> Timestamp {
        self.end
    }

    pub fn get_length(&self) -> Nanos {
        self.frames.front().map_or(Nanos::ZERO, |oldest| self.end - oldest.time.start)
    }

    pub fn get_frames_since(&self, time: Timestamp) -> Vec<Frame> {
        self.frames.iter().filter(|frame| frame.time.end > time).cloned().collect()
    }

    pub fn push(&mut self, chunk: &Chunk) -> io::Result<()> {
        let frame = Frame { time: chunk.get_time(), bytes: self.encoder.encode_chunk(chunk)?.into() };
        self.byte_count += frame.bytes.len() as u64 + FRAME_OVERHEAD_BYTES;
        self.end = frame.time.end;
        self.frames.push_back(frame);
        // A dump is taken up to a chunk after it is due.
        let expiry_time = self.end - (self.max_length + CHUNK_LENGTH);
        while let Some(oldest) = self.frames.front() {
            let is_expired = oldest.time.end <= expiry_time;
            if !is_expired && self.byte_count <= self.max_bytes {
                break;
            }
            let can_aggregate =
                self.aggregated_count == 0 || self.aggregated_count + PROTECTED_FRAME_COUNT < self.frames.len();
            if !is_expired && can_aggregate {
                self.aggregate_next_frame()?;
            } else {
                self.byte_count -= oldest.bytes.len() as u64 + FRAME_OVERHEAD_BYTES;
                self.frames.pop_front();
                self.aggregated_count = self.aggregated_count.saturating_sub(1);
            }
        }
        Ok(())
    }

    fn aggregate_next_frame(&mut self) -> io::Result<()> {
        let frame = &mut self.frames[self.aggregated_count];
        let chunk = decode_chunk_frame(&frame.bytes).ok_or(io::ErrorKind::InvalidData)?;
        let bytes = self.encoder.encode_chunk(&aggregate_chunk(chunk))?;
        // A chunk that would not shrink by half keeps its switches.
        if 2 * bytes.len() <= frame.bytes.len() {
            self.byte_count -= (frame.bytes.len() - bytes.len()) as u64;
            frame.bytes = bytes.into();
        }
        self.aggregated_count += 1;
        Ok(())
    }
}
