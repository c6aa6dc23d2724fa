//! Schedules an event set's short intervals, so that the reader wakes once for each batch of them.
//!
//! A timer on each CPU writes that CPU's counters to a ring buffer at every interval boundary. When the reader wakes,
//! it does the following for each boundary that has passed:
//!
//! 1. It computes `busy`, `idle` and `steal` at the boundary from the traced switches, and queues them in `pending`.
//! 2. It takes each group's sample that is within half an interval of the boundary.
//! 3. If every group has one, the interval is complete. If not, the interval is merged into the next.
//!
//! For example, a batch of 10 ms intervals holds at most 25, so the reader wakes 4 times a second instead of 100. If
//! too many boundaries lack a sample, the set goes back to one read for each interval.

use super::counts::CounterReading;
use super::perf_group::TimerSettings;
use crate::Root;
use crate::sources::polled::get_tick_length;
use std::collections::VecDeque;
use unhalted_model::Nanos;

/// Above this, waking for each interval is cheap enough.
pub const MAX_SAMPLED_INTERVAL: Nanos = Nanos::from_millis(25);
const MAX_BATCH_TIME: Nanos = Nanos::from_millis(250);
/// A reader that lags by more than this was suspended, and the ring buffers have overflowed.
const MAX_READER_LAG: Nanos = Nanos::from_millis(10_000);

/// Returns the number of samples that a timer may take between two scheduler ticks.
///
/// The kernel throttles a timer that exceeds it, and an idle CPU has no ticks. Only a new timer resets the count, so
/// timers must be replaced before they reach this number.
pub fn read_sample_limit(root: &Root) -> u64 {
    let max_rate: u64 = root.read_parsed("proc/sys/kernel/perf_event_max_sample_rate").unwrap_or(0);
    (max_rate.saturating_mul(get_tick_length().0) / 1_000_000_000).max(4)
}

/// The interval boundaries. All times are on the event set's clock.
pub struct SampleSchedule {
    pub interval_ns: u64,
    /// The number of intervals in a batch.
    batch_size: u64,
    /// The number of intervals after which the timers are replaced; see [`read_sample_limit`].
    timer_lifetime: u64,
    last_renewal_ns: u64,
    next_boundary_ns: u64,
    /// The past boundaries that still wait for their samples, each with its readings of CPU times.
    pub pending: VecDeque<(u64, Vec<CounterReading>)>,
    /// Incremented for each boundary that lacked a sample, and decremented for each that did not.
    miss_score: u64,
}

impl SampleSchedule {
    pub fn new(root: &Root, start_ns: u64, interval: Nanos) -> Self {
        let sample_limit = read_sample_limit(root);
        Self {
            interval_ns: interval.0,
            batch_size: (MAX_BATCH_TIME.0 / interval.0).min(sample_limit / 4),
            timer_lifetime: sample_limit / 2,
            last_renewal_ns: start_ns,
            next_boundary_ns: start_ns + interval.0,
            pending: VecDeque::new(),
            miss_score: 0,
        }
    }

    pub fn get_timer_settings(&self) -> TimerSettings {
        TimerSettings { period_ns: Some(self.interval_ns), capacity: 4 * self.batch_size as usize }
    }

    /// Returns the next boundary and advances past it, unless it is after `clock_ns`.
    pub fn take_boundary(&mut self, clock_ns: u64) -> Option<u64> {
        let boundary_ns = self.next_boundary_ns;
        if boundary_ns > clock_ns || self.is_failing(clock_ns) {
            return None;
        }
        self.next_boundary_ns += self.interval_ns;
        Some(boundary_ns)
    }

    /// Returns the time at which the next batch, of at most `max_intervals`, is ready.
    pub fn get_batch_end(&self, max_intervals: u64) -> u64 {
        match max_intervals.checked_sub(self.pending.len() as u64 + 1) {
            Some(remaining) => self.next_boundary_ns + remaining.min(self.batch_size - 1) * self.interval_ns,
            // They have all ended, and only wait for their samples.
            None => self.next_boundary_ns - self.interval_ns / 2,
        }
    }

    /// Returns the settings of new timers, if the current ones must be replaced at `clock_ns`. That is only done in the
    /// first quarter of an interval, so that the new timers stay aligned with the boundaries.
    pub fn take_timer_renewal(&mut self, clock_ns: u64) -> Option<TimerSettings> {
        let last_boundary_ns = self.next_boundary_ns - self.interval_ns;
        let is_due = clock_ns - self.last_renewal_ns >= self.timer_lifetime * self.interval_ns;
        if !is_due || clock_ns >= last_boundary_ns + self.interval_ns / 4 {
            return None;
        }
        self.last_renewal_ns = last_boundary_ns;
        Some(self.get_timer_settings())
    }

    pub fn record_boundary(&mut self, has_samples: bool) {
        self.miss_score = if has_samples { self.miss_score.saturating_sub(1) } else { self.miss_score + 1 };
    }

    /// Returns whether sampling should stop: a group is multiplexed, a CPU is offline, or the reader lags too far.
    pub fn is_failing(&self, clock_ns: u64) -> bool {
        self.miss_score >= (self.batch_size / 2).max(10)
            || Nanos(clock_ns) - Nanos(self.next_boundary_ns) > MAX_READER_LAG
    }
}
