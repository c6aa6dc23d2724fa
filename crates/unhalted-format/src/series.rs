//! A series holds the increments of one counter within a chunk, as three columns of varints.

use crate::varint::{read_varint, write_varint};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use unhalted_model::{Increment, Nanos, TimeRange, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Series {
    /// An index in the description's counters.
    pub counter: u32,
    /// `None` if it counted the command.
    pub cpu: Option<u32>,
    #[serde(with = "serde_bytes")]
    lengths: Vec<u8>,
    #[serde(with = "serde_bytes")]
    counts: Vec<u8>,
    #[serde(with = "serde_bytes")]
    coverages: Vec<u8>,
}

impl Series {
    fn push(&mut self, length: Nanos, increment: Increment) {
        write_varint(&mut self.lengths, length.0);
        write_varint(&mut self.counts, increment.count);
        self.coverages.push(increment.coverage);
    }

    pub fn iter_increments(&self, chunk_time: TimeRange) -> impl Iterator<Item = (TimeRange, Increment)> {
        let mut cursor = SeriesCursor::new(chunk_time);
        std::iter::from_fn(move || cursor.read_increment(self))
    }
}

/// A read position in a series. The increments that it returns fill the chunk's time exactly, even if the columns are
/// corrupt.
#[derive(Clone, Debug, Default)]
pub(crate) struct SeriesCursor {
    remaining: TimeRange,
    length_offset: usize,
    count_offset: usize,
    coverage_offset: usize,
}

impl SeriesCursor {
    pub fn new(chunk_time: TimeRange) -> Self {
        Self { remaining: chunk_time, ..Self::default() }
    }

    #[inline]
    pub fn read_increment(&mut self, series: &Series) -> Option<(TimeRange, Increment)> {
        if self.remaining.is_empty() {
            return None;
        }
        let max_length = self.remaining.get_length().0;
        let length = read_varint(&series.lengths, &mut self.length_offset).unwrap_or(max_length);
        let count = read_varint(&series.counts, &mut self.count_offset).unwrap_or(0);
        let coverage = read_varint(&series.coverages, &mut self.coverage_offset).unwrap_or(0).min(100) as u8;
        let time = TimeRange::from_length(self.remaining.start, Nanos(length.clamp(1, max_length)));
        self.remaining.start = time.end;
        Some((time, Increment { count, coverage }))
    }
}

/// Queues the increments of one counter that are in no chunk yet.
pub struct SeriesBuilder {
    end: Timestamp,
    increments: VecDeque<(TimeRange, Increment)>,
}

impl SeriesBuilder {
    pub fn new(start: Timestamp) -> Self {
        Self { end: start, increments: VecDeque::new() }
    }

    /// Returns the time of the last reading.
    pub fn get_end(&self) -> Timestamp {
        self.end
    }

    /// Adds what was counted from the last reading until `end`.
    pub fn push(&mut self, end: Timestamp, increment: Increment) {
        self.increments.push_back((TimeRange::new(self.end, end), increment));
        self.end = end;
    }

    /// Removes and returns what falls in `chunk_time`. An increment that extends past it is divided.
    pub fn take_series(&mut self, counter: u32, cpu: Option<u32>, chunk_time: TimeRange) -> Series {
        let mut series = Series { counter, cpu, ..Series::default() };
        let mut filled_until = chunk_time.start;
        for &(time, increment) in self.increments.iter().filter(|(time, _)| time.overlaps(chunk_time)) {
            if time.start > filled_until {
                series.push(time.start - filled_until, Increment::default());
            }
            let part = time.intersect(chunk_time);
            let count = time.prorate(Nanos(increment.count), part).0;
            series.push(part.get_length(), Increment { count, ..increment });
            filled_until = part.end;
        }
        self.increments.retain(|(time, _)| time.end > chunk_time.end);
        series
    }
}
