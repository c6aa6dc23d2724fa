//! Estimates the user-mode part of a CPU's task time from the samples of the sampling timer.
//!
//! The estimate is the task time multiplied by the share of samples that were in user mode. An interval with fewer than
//! eight samples is filled up with the latest ones of the preceding second. For example, a 100 ms interval with 4
//! samples, 3 of them in user mode, after 4 samples in the kernel, is 3/8 user time.

use crate::{Nanos, Timestamp};
use std::collections::VecDeque;

const MIN_SAMPLE_COUNT: usize = 8;
const MAX_SAMPLE_AGE: Nanos = Nanos::from_millis(1_000);

#[derive(Default)]
pub struct ModeSamples {
    user_count: u64,
    total_count: u64,
    /// The time of each recent sample and whether it was in user mode, the newest first.
    history: VecDeque<(Timestamp, bool)>,
}

impl ModeSamples {
    /// Adds a sample of the current interval.
    pub fn add(&mut self, time: Timestamp, is_user_mode: bool) {
        self.user_count += u64::from(is_user_mode);
        self.total_count += 1;
        self.add_to_history(time, is_user_mode);
    }

    /// Adds a sample from before the current interval.
    pub fn add_to_history(&mut self, time: Timestamp, is_user_mode: bool) {
        self.history.truncate(MIN_SAMPLE_COUNT - 1);
        self.history.push_front((time, is_user_mode));
    }

    /// Ends the interval at `end`, and returns the user-mode part of `sampled_time`. That is the time in which a sample
    /// could be taken, so it includes the interrupts that preempted tasks.
    pub fn finish_interval(&mut self, end: Timestamp, sampled_time: Nanos) -> Option<Nanos> {
        let mut user_count = std::mem::take(&mut self.user_count);
        let mut total_count = std::mem::take(&mut self.total_count);
        for &(time, is_user_mode) in self.history.iter().skip(total_count as usize) {
            if end - time > MAX_SAMPLE_AGE {
                break;
            }
            user_count += u64::from(is_user_mode);
            total_count += 1;
        }
        (total_count > 0).then(|| sampled_time.scale_by_ratio(Nanos(user_count), Nanos(total_count)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_interval_uses_recent_samples() {
        let mut samples = ModeSamples::default();
        for time in 0..20 {
            samples.add(Timestamp(time), time % 4 != 0);
        }
        assert_eq!(samples.finish_interval(Timestamp(20), Nanos(100)), Some(Nanos(75)));
        assert_eq!(samples.finish_interval(Timestamp(30), Nanos(8)), Some(Nanos(6)));
        assert_eq!(samples.finish_interval(Timestamp(2 * MAX_SAMPLE_AGE.0), Nanos(8)), None);
    }
}
