//! Evaluates a rule's mean over a sliding window.
//!
//! The window advances in steps of one bin, or of a hundredth of its length if that is more. It fires when the rule
//! becomes true, and cannot fire again until the rule has been false.

use crate::service::rule::{Rule, Threshold};
use crate::service::totals::EarlyWait;
use std::collections::VecDeque;
use unhalted_analysis::bins::{BinGrid, TimeBin};
use unhalted_model::{Nanos, TimeRange, Timestamp};

const MAX_STEP_COUNT: u64 = 100;

#[derive(Default)]
pub struct SlidingWindow {
    /// The measured time of each complete step, and their sum.
    steps: VecDeque<Nanos>,
    sum: Nanos,
    open_step_time: Nanos,
    open_step_bin_count: u64,
    is_satisfied: bool,
}

impl SlidingWindow {
    /// Adds the next `bins`, and returns the first time in them at which `rule` became true. `early_waits` precede them.
    pub fn add_bins(
        &mut self,
        rule: &Rule,
        grid: BinGrid,
        bins: &[TimeBin],
        early_waits: &[EarlyWait],
        is_gap: impl Fn(&TimeBin) -> bool,
    ) -> Option<Timestamp> {
        let Threshold::Mean { percent, window } = rule.threshold else { return None };
        let bins_per_window = window.0.div_ceil(grid.step.0);
        let bins_per_step = bins_per_window.div_ceil(MAX_STEP_COUNT);
        let step_count = bins_per_window.div_ceil(bins_per_step);
        let window_length = grid.step.multiply(step_count * bins_per_step);
        let open_step = TimeRange::new(grid.origin - grid.step.multiply(self.open_step_bin_count), grid.origin);
        for wait in early_waits {
            let mut step_time = open_step;
            for measured in std::iter::once(&mut self.open_step_time).chain(self.steps.iter_mut().rev()) {
                *measured = rule.apply_wait(*measured, wait.time.intersect(step_time).get_length(), wait.is_throttled);
                step_time = TimeRange::new(step_time.start - grid.step.multiply(bins_per_step), step_time.start);
            }
        }
        self.sum = self.steps.iter().copied().sum();
        let mut fire_time = None;
        for (index, bin) in bins.iter().enumerate() {
            // A window with a gap has no known mean.
            if is_gap(bin) {
                *self = Self::default();
                continue;
            }
            self.open_step_time += rule.get_measured_time(bin);
            self.open_step_bin_count += 1;
            if self.open_step_bin_count < bins_per_step {
                continue;
            }
            self.open_step_bin_count = 0;
            self.steps.push_back(self.open_step_time);
            self.sum += std::mem::take(&mut self.open_step_time);
            if self.steps.len() as u64 > step_count {
                self.sum = self.sum - self.steps.pop_front().unwrap_or_default();
            }
            let is_satisfied =
                self.steps.len() as u64 == step_count && rule.compare(self.sum.percent_of(window_length), percent);
            if is_satisfied && !self.is_satisfied {
                fire_time.get_or_insert(grid.get_range(index).end);
            }
            self.is_satisfied = is_satisfied;
        }
        fire_time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fires_on_rising_edge() {
        const MS: u32 = 1_000_000;
        let rule = "steal > 20% for 50ms".parse().unwrap();
        let mut window = SlidingWindow::default();
        let grid = BinGrid { origin: Timestamp(0), step: Nanos(MS.into()) };
        let get_fire_millis = |stolen: std::ops::Range<usize>| {
            let create_bin = |index| TimeBin {
                known: MS,
                steal: if stolen.contains(&index) { MS } else { 0 },
                ..TimeBin::default()
            };
            window
                .add_bins(&rule, grid, &(0..200).map(create_bin).collect::<Vec<_>>(), &[], |_| false)
                .map(|time| time.0 / u64::from(MS))
        };
        let actual = [100..110, 100..200, 0..200, 0..0, 20..31].map(get_fire_millis);
        assert_eq!(actual, [None, Some(111), None, None, Some(31)]);
    }

    #[test]
    fn early_wait_counts_where_it_occurred() {
        let count_firings = |rule: &str, is_throttled: bool| {
            let rule = rule.parse().unwrap();
            let mut window = SlidingWindow::default();
            let bins = [TimeBin { known: 1_000_000, ..TimeBin::default() }; 500];
            let create_grid =
                |start_ms| BinGrid { origin: Nanos::from_millis(start_ms).into(), step: Nanos::from_millis(1) };
            window.add_bins(&rule, create_grid(0), &bins, &[], |_| false);
            let wait = EarlyWait {
                time: TimeRange::new(create_grid(200).origin, create_grid(500).origin),
                is_throttled: false,
            };
            let waits = [wait, EarlyWait { is_throttled: true, ..wait }];
            let waits = &waits[..1 + usize::from(is_throttled)];
            window.add_bins(&rule, create_grid(500), &bins, waits, |_| false).iter().count()
        };
        assert_eq!(count_firings("wait > 120% for 100ms", false), 0);
        assert_eq!(count_firings("wait > 90% for 100ms", true), 1);
        assert_eq!(count_firings("runnable > 90% for 100ms", false), 1);
        assert_eq!(count_firings("runnable > 10% for 100ms", true), 0);
    }
}
