//! Helpers for the tests that write synthetic recordings.

pub use unhalted_format::synthetic::{SyntheticRecording, SyntheticSegment};

use std::path::Path;
use unhalted_model::Nanos;

/// One millisecond, in nanoseconds.
pub const MS: u64 = 1_000_000;

/// Returns a segment of `length` nanoseconds in which `task` runs. With `None`, the CPU is idle.
pub fn create_segment(length: u64, task: Option<u32>) -> SyntheticSegment {
    SyntheticSegment { length, task, ..SyntheticSegment::default() }
}

/// Writes the file `name`. `get_segment(cpu, time)` returns the segment that starts at `time` nanoseconds.
pub fn write_recording(
    directory: impl AsRef<Path>,
    name: &str,
    recording: &SyntheticRecording,
    length_ms: u64,
    get_segment: impl FnMut(u32, u64) -> SyntheticSegment,
) {
    recording.write(&directory.as_ref().join(name), Nanos(length_ms * MS), get_segment).unwrap();
}

/// A linear congruential generator. The field is its seed.
pub struct Random(pub u64);

impl Random {
    pub fn generate_below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % limit
    }
}
