//! Sums the throttling of each cgroup.

use std::collections::BTreeMap;
use std::sync::Arc;
use unhalted_model::{Nanos, Throttle, TimeRange, merge_ranges};

/// Bounds the ranges that a finding reads again.
const MAX_RANGE_LENGTH: Nanos = Nanos::from_millis(10_000);

#[derive(Clone, Default)]
pub struct Throttling {
    pub total: Nanos,
    pub throttled_period_count: u64,
    /// The last known quota, and its period.
    pub quota: Nanos,
    pub period: Nanos,
    /// From the first poll with throttling to the last.
    pub time: TimeRange,
    /// The poll with the most throttling.
    pub worst_time: TimeRange,
    worst_amount: Nanos,
    /// The first runs of consecutive polls with throttling.
    pub first_ranges: Vec<TimeRange>,
}

/// Adds the part of `throttle`, which was polled over `time`, that falls in `range`.
pub fn add_throttle(
    by_cgroup: &mut BTreeMap<Arc<str>, Throttling>,
    time: TimeRange,
    throttle: &Throttle,
    range: TimeRange,
) {
    let amount = time.prorate(throttle.throttled, range);
    if amount == Nanos::ZERO && throttle.throttled_period_count == 0 {
        return;
    }
    let sum = by_cgroup.entry(throttle.cgroup.clone()).or_insert(Throttling { time, ..Throttling::default() });
    sum.total += amount;
    sum.throttled_period_count = sum.throttled_period_count.saturating_add(throttle.throttled_period_count);
    sum.quota = throttle.quota;
    sum.period = throttle.period;
    sum.time.end = time.end;
    if sum.first_ranges.iter().map(|range| range.get_length()).sum::<Nanos>() < MAX_RANGE_LENGTH {
        sum.first_ranges = merge_ranges(sum.first_ranges.iter().copied().chain([time.intersect(range)]));
    }
    if amount >= sum.worst_amount {
        sum.worst_amount = amount;
        // The kernel accounts for throttling when it ends, which can be a period after it started.
        sum.worst_time = TimeRange::new(time.start - throttle.period, time.end);
    }
}
