//! Points and ranges on a time axis.

use crate::Nanos;
use serde::{Deserialize, Serialize};
use std::ops::{Add, AddAssign, Range, Sub};

/// A point in time, in nanoseconds. A collector counts on `CLOCK_MONOTONIC`, and a reader from the start of the
/// earliest recording that it has opened. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const MAX: Self = Self(u64::MAX);

    /// Returns the time since the origin of the axis.
    #[inline]
    pub fn to_offset(self) -> Nanos {
        Nanos(self.0)
    }
}

impl From<Nanos> for Timestamp {
    #[inline]
    fn from(offset: Nanos) -> Self {
        Self(offset.0)
    }
}

impl Add<Nanos> for Timestamp {
    type Output = Self;

    #[inline]
    fn add(self, duration: Nanos) -> Self {
        Self(self.0.saturating_add(duration.0))
    }
}

impl AddAssign<Nanos> for Timestamp {
    #[inline]
    fn add_assign(&mut self, duration: Nanos) {
        *self = *self + duration;
    }
}

impl Sub<Nanos> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, duration: Nanos) -> Self {
        Self(self.0.saturating_sub(duration.0))
    }
}

impl Sub for Timestamp {
    type Output = Nanos;

    #[inline]
    fn sub(self, earlier: Self) -> Nanos {
        Nanos(self.0.saturating_sub(earlier.0))
    }
}

/// Formats it in seconds with three decimals, as findings do.
impl std::fmt::Display for Timestamp {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:.3}s", self.0 as f64 / 1e9)
    }
}

/// A half-open range of time. It is empty unless `start` is before `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeRange {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl TimeRange {
    #[inline]
    pub fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end }
    }

    #[inline]
    pub fn from_length(start: Timestamp, length: Nanos) -> Self {
        Self::new(start, start + length)
    }

    /// Returns the range from `start` to the end of the axis.
    #[inline]
    pub fn from_start(start: Timestamp) -> Self {
        Self::new(start, Timestamp::MAX)
    }

    /// Converts offsets from the origin of the axis, which is how the public interface gives times.
    pub fn from_offsets(offsets: &Range<Nanos>) -> Self {
        Self::new(offsets.start.into(), offsets.end.into())
    }

    pub fn to_offsets(self) -> Range<Nanos> {
        self.start.to_offset()..self.end.to_offset()
    }

    #[inline]
    pub fn get_length(self) -> Nanos {
        self.end - self.start
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    #[inline]
    pub fn contains(self, time: Timestamp) -> bool {
        self.start <= time && time < self.end
    }

    #[inline]
    pub fn contains_range(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    #[inline]
    pub fn intersect(self, other: Self) -> Self {
        Self::new(self.start.max(other.start), self.end.min(other.end))
    }

    #[inline]
    pub fn overlaps(self, other: Self) -> bool {
        !self.intersect(other).is_empty()
    }

    /// Spreads `amount` evenly over this range, and returns what falls in `part`. Adjacent parts add up exactly.
    #[inline]
    pub fn prorate(self, amount: Nanos, part: Self) -> Nanos {
        if amount == Nanos::ZERO || part.contains_range(self) {
            return amount;
        }
        let get_amount_until =
            |time: Timestamp| amount.scale_by_ratio(time.min(self.end) - self.start, self.get_length());
        get_amount_until(part.end) - get_amount_until(part.start)
    }
}

/// Joins those of `ranges` that touch or overlap. They must be sorted by their starts.
pub fn merge_ranges(ranges: impl IntoIterator<Item = TimeRange>) -> Vec<TimeRange> {
    let mut merged: Vec<TimeRange> = Vec::new();
    for range in ranges {
        match merged.last_mut() {
            Some(last) if range.start <= last.end => last.end = last.end.max(range.end),
            _ => merged.push(range),
        }
    }
    merged
}
