//! Deadlines that do not drift.

use std::time::{Duration, Instant};

/// Deadlines at fixed multiples of an interval, regardless of how late each one is handled.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    deadline: Instant,
    interval: Duration,
}

impl Schedule {
    /// Starts now. `interval` must not be zero.
    pub fn new(interval: Duration) -> Self {
        Self::with_first_interval(interval, interval)
    }

    /// As [`Self::new`], but the first deadline is after `first`.
    pub fn with_first_interval(first: Duration, interval: Duration) -> Self {
        Self { deadline: Instant::now() + first, interval }
    }

    /// Returns the end of the current interval.
    pub fn get_deadline(&self) -> Instant {
        self.deadline
    }

    /// Returns the time between deadlines.
    pub fn get_interval(&self) -> Duration {
        self.interval
    }

    /// Advances to the next deadline, after the current one was handled at `now`. Deadlines that were missed, or are
    /// less than half an interval away, are skipped: a stall gives one long interval instead of many short ones.
    pub fn advance(&mut self, now: Instant) {
        let delay = (now + self.interval / 2).saturating_duration_since(self.deadline);
        let interval_count = delay.as_nanos() / self.interval.as_nanos() + 1;
        self.deadline += Duration::from_nanos((interval_count * self.interval.as_nanos()) as u64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_do_not_shift_deadlines() {
        let mut schedule = Schedule::new(Duration::from_millis(100));
        let first = schedule.get_deadline();
        for (served_ms, next_ms) in [(3, 100), (130, 200), (260, 400), (1_010, 1_100)] {
            schedule.advance(first + Duration::from_millis(served_ms));
            assert_eq!(schedule.get_deadline() - first, Duration::from_millis(next_ms));
        }
    }
}
