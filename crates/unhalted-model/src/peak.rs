//! Finds the busiest millisecond of an interval, in constant time for a segment of any length.
//!
//! The interval is divided into windows of 1 ms from its start. Only the sum of the open window and the maximum so far
//! are kept. A segment's busy time is spread evenly, so all windows that it covers whole have the same sum, and only
//! its first two and its last need to be computed.

use crate::{Nanos, TimeRange, Timestamp, Usage};

const WINDOW: Nanos = Usage::PEAK_WINDOW;

pub struct Peak {
    window_end: Timestamp,
    window_sum: Nanos,
    maximum: Nanos,
}

impl Peak {
    #[inline]
    pub fn new(start: Timestamp) -> Self {
        Self { window_end: start + WINDOW, window_sum: Nanos::ZERO, maximum: Nanos::ZERO }
    }

    /// Adds `busy`, spread evenly over `time`. Calls must be in time order.
    #[inline(always)]
    pub fn add(&mut self, time: TimeRange, busy: Nanos) {
        if time.end <= self.window_end {
            self.window_sum += busy;
        } else {
            self.add_across_windows(time, busy);
        }
    }

    fn add_across_windows(&mut self, time: TimeRange, busy: Nanos) {
        let get_busy = |window_start: Timestamp| {
            let overlap = time.intersect(TimeRange::from_length(window_start, WINDOW));
            busy.scale_by_ratio(overlap.get_length(), time.get_length())
        };
        let get_window_start =
            |time: Timestamp| self.window_end + WINDOW.multiply((time - self.window_end).0 / WINDOW.0);
        let first_start = get_window_start(time.start);
        let last_start = get_window_start(time.end);
        let open_sum = self.window_sum + get_busy(self.window_end - WINDOW);
        self.maximum = self.maximum.max(open_sum).max(get_busy(first_start)).max(get_busy(first_start + WINDOW));
        self.window_sum = get_busy(last_start);
        self.window_end = last_start + WINDOW;
    }

    #[inline]
    pub fn get_maximum(&self) -> Nanos {
        self.maximum.max(self.window_sum)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(unhalted_testkit::create_seeded_config())]
        #[test]
        fn matches_brute_force(segments in prop::collection::vec((0..40u64, 1..40u64, 0..=4u64), 1..12)) {
            const STEP: u64 = WINDOW.0 / 10;
            let mut peak = Peak::new(Timestamp(0));
            let mut busy_by_step = Vec::new();
            for (pause, length, quarters) in segments {
                busy_by_step.extend((0..pause).map(|_| 0));
                let time = TimeRange::from_length(Timestamp(busy_by_step.len() as u64 * STEP), Nanos(length * STEP));
                peak.add(time, Nanos(length * STEP * quarters / 4));
                busy_by_step.extend((0..length).map(|_| STEP * quarters / 4));
            }
            let expected = busy_by_step.chunks(10).map(|window| window.iter().sum()).max().unwrap();
            prop_assert_eq!(peak.get_maximum(), Nanos(expected));
        }
    }
}
