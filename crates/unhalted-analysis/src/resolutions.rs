//! The steps in which a report divides its time. They grow with the range, so that a report's size is bounded.

use crate::bins::BinGrid;
use crate::recordings::Recordings;
use std::ops::Range;
use unhalted_format::Recording;
use unhalted_model::{Nanos, TimeRange};

const MAX_BIN_COUNT: u64 = 4_000_000_000;
const MAX_LOAD_STEP_COUNT: u64 = 2_000_000;
const MAX_TOTAL_LOAD_STEP_COUNT: u64 = 1_000_000;
const MAX_COLUMN_COUNT: u64 = 300_000;
const MAX_BUCKET_COUNT: u64 = 240;

/// The time range that a report covers, and the steps into which it is divided from its start.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resolutions {
    /// On the time axis.
    pub time: Range<Nanos>,
    /// Of the percentiles and peaks: a millisecond, unless that would be billions of steps.
    pub bin_length: Nanos,
    /// Of [`Row::load`](crate::Row::load) and [`Row::peak`](crate::Row::peak).
    pub load_step: Nanos,
    /// Of [`Report::totals`](crate::Report::totals).
    pub total_load_step: Nanos,
    /// Of [`Row::columns`](crate::Row::columns).
    pub column_length: Nanos,
    /// Of [`Report::buckets`](crate::Report::buckets).
    pub bucket_length: Nanos,
}

/// Returns the number of CPUs and commands, summed over the files.
pub fn count_rows(recordings: &Recordings) -> usize {
    let count_file_rows =
        |file: &Recording| file.description().cpus.len() + usize::from(file.get_capabilities().has_command);
    recordings.files().iter().map(count_file_rows).sum()
}

/// Returns the shortest of 1, 2, 5, 10 ms and so on that is a multiple of `unit`, and divides `length` into at most
/// `max_count` steps.
fn choose_step(length: Nanos, max_count: u64, unit: Nanos) -> Nanos {
    let mut steps =
        (0..13).flat_map(|power| [1, 2, 5].map(|digit| Nanos::from_millis(digit).multiply(10u64.pow(power))));
    steps.find(|step| step.0 % unit.0 == 0 && step.multiply(max_count.max(1)) >= length).unwrap_or(length)
}

impl Resolutions {
    pub(crate) fn fit_to_range(recordings: &Recordings, time: Range<Nanos>) -> Self {
        let length = time.end - time.start;
        let row_count = count_rows(recordings).max(1) as u64;
        let host_count =
            recordings.files().iter().filter(|file| file.get_capabilities().has_cpu_usage).count().max(1) as u64;
        let bin = choose_step(length, MAX_BIN_COUNT / row_count, Nanos(1)).min(Nanos::from_millis(1_000));
        Self {
            time,
            bin_length: bin,
            load_step: choose_step(length, MAX_LOAD_STEP_COUNT / row_count, bin),
            total_load_step: choose_step(length, MAX_TOTAL_LOAD_STEP_COUNT / host_count, bin),
            column_length: choose_step(length, (MAX_COLUMN_COUNT / row_count).clamp(100, 4_000), bin),
            bucket_length: choose_step(length, MAX_BUCKET_COUNT, bin),
        }
    }

    pub fn get_length(&self) -> Nanos {
        self.time.end - self.time.start
    }

    pub(crate) fn get_range(&self) -> TimeRange {
        TimeRange::from_offsets(&self.time)
    }

    #[inline]
    pub(crate) fn create_grid(&self, step: Nanos) -> BinGrid {
        BinGrid { origin: self.time.start.into(), step }
    }

    pub(crate) fn count_steps(&self, step: Nanos) -> usize {
        self.get_length().0.div_ceil(step.0) as usize
    }
}
