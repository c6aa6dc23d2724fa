//! The `.uhr` format: its reader and its writer. `docs/format.md` specifies the bytes.
//!
//! This crate has no stable interface. Use the `unhalted` crate.

#![forbid(unsafe_code)]

mod aggregate;
mod budget;
mod chunk;
mod chunk_builder;
mod decoder;
pub mod frame;
mod frame_reader;
mod hosts;
pub mod output;
mod reader;
mod series;
#[cfg(feature = "synthetic")]
pub mod synthetic;
mod track;
mod varint;
mod writer;

pub use aggregate::aggregate_chunk;
pub use chunk::Chunk;
pub use chunk_builder::{CHUNK_LENGTH, ChunkBuilder};
pub use decoder::EventDecoder;
pub use frame::VERSION;
pub use hosts::align_recordings;
pub use reader::{Chunks, MAX_COUNTERS, Missing, Recording, read_description};
pub use series::{Series, SeriesBuilder};
pub use track::{OffCpuSpan, SchedTrack, TrackTaskIndex};
pub use writer::Writer;
