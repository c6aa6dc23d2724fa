//! Validates the counters of `/proc/stat`, and implements the two sources that need nothing else.

use crate::kernel::stat::{STEP, Ticks};

use super::run_time::subtract_steal;
use unhalted_model::{Nanos, Usage};

/// A column that falls no further than this is rounding, or iowait being reassigned.
const MAX_JITTER: Nanos = Nanos(5 * STEP.0);

/// Steal is reported when it ends, so it can belong to earlier intervals, by up to this long.
pub(super) const MAX_STEAL_DELAY: Nanos = Nanos::from_millis(60_000);

/// The bounds of the time between two reads of a counter. They differ if the reader was preempted.
#[derive(Clone, Copy, Debug)]
pub struct ElapsedBounds {
    pub min: Nanos,
    pub max: Nanos,
}

impl ElapsedBounds {
    /// Returns the most that one CPU's time can have grown by, allowing for rounding, late ticks and clock drift.
    pub fn get_max_growth(self) -> Nanos {
        self.max + Nanos(self.max.0 / 20) + MAX_JITTER
    }
}

/// Tracks one CPU's line.
#[derive(Default)]
pub struct TickCounter {
    /// Each column's highest value, so that jitter is not counted again on the way back up.
    highest: Option<Ticks>,
    /// The time in earlier intervals that no column has accounted for.
    unaccounted: Nanos,
}

impl TickCounter {
    /// The change since the last reading; `None` if there is none, or if it contradicts the `elapsed` time.
    pub fn update(&mut self, now: Option<Ticks>, elapsed: ElapsedBounds) -> Option<Ticks> {
        let (before, now) = (std::mem::replace(&mut self.highest, now)?, now?);
        let get_increase_within = |before: Nanos, now: Nanos, limit: Nanos| {
            (before - now <= MAX_JITTER && now - before <= limit).then_some(now - before)
        };
        let get_increase = |before, now| get_increase_within(before, now, elapsed.get_max_growth());
        let max_steal = elapsed.get_max_growth() + self.unaccounted;
        let change = Ticks {
            user: get_increase(before.user, now.user)?,
            system: get_increase(before.system, now.system)?,
            idle: get_increase(before.idle, now.idle)?,
            irq: match before.irq.zip(now.irq) {
                Some((before, now)) => Some(get_increase(before, now)?),
                None => None,
            },
            // A hypervisor can reset steal, as in a migration, with no harm to the other columns.
            steal: before.steal.zip(now.steal).and_then(|(before, now)| get_increase_within(before, now, max_steal)),
        };
        self.highest = Some(Ticks {
            user: before.user + change.user,
            system: before.system + change.system,
            idle: before.idle + change.idle,
            irq: change.irq.map_or(now.irq, |_| before.irq.max(now.irq)),
            steal: change.steal.map_or(now.steal, |_| before.steal.max(now.steal)),
        });
        self.unaccounted = (self.unaccounted + elapsed.max - change.get_total()).min(MAX_STEAL_DELAY);
        // A CPU that is never idle takes every tick, so the idle column is stuck if the others fall far short. In
        // sandboxed kernels and in a capture, all are.
        let is_stuck = change.idle == Nanos::ZERO && change.get_total().multiply(2) < elapsed.min;
        (change.get_total() > Nanos::ZERO && !is_stuck).then_some(change)
    }
}

/// Returns the user-mode part of `in_tasks` by the ticks' ratio; `None` if they sampled less than half of it.
pub fn split_by_ticks(ticks: &Ticks, in_tasks: Nanos) -> Option<Nanos> {
    let sampled = ticks.user + ticks.system;
    (sampled > Nanos::ZERO && sampled.multiply(2) >= in_tasks).then(|| in_tasks.scale_by_ratio(ticks.user, sampled))
}

/// Returns the usage that the kernel sampled at its ticks. The columns need not add up to the wall time, so only their ratios count.
pub fn from_ticks(ticks: &Ticks, span: Nanos) -> Usage {
    let scaled = |part| span.scale_by_ratio(part, ticks.get_total());
    let usage = Usage::new(span, ticks.steal.map(scaled), scaled(ticks.get_busy()), ticks.irq.map(scaled));
    usage.with_user(Some(usage.in_tasks().scale_by_ratio(ticks.user, ticks.user + ticks.system)))
}

/// As [`from_ticks`]. Where the columns add up to far more than `span`, it is busy for no longer than it was not idle.
pub fn from_bounded_ticks(ticks: &Ticks, span: Nanos) -> Usage {
    let usage = from_ticks(ticks, span);
    if ticks.get_total() <= span + Nanos(span.0 / 4) + MAX_JITTER || usage.busy <= span - ticks.idle {
        return usage;
    }
    let scale = |time: Nanos| time.scale_by_ratio(span - ticks.idle, usage.busy);
    let steal = usage.steal.map(|steal| steal.min(ticks.idle));
    Usage::new(span, steal, scale(usage.busy), usage.irq.map(scale)).with_user(usage.user.map(scale))
}

/// Returns the usage in which all time is busy that the kernel has not timed as idle or steal.
pub fn from_idle_clock(ticks: &Ticks, span: Nanos) -> Usage {
    let usage = Usage::new(span, ticks.steal, subtract_steal(span - ticks.idle, ticks), ticks.irq);
    usage.with_user(split_by_ticks(ticks, usage.in_tasks()))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = Nanos::from_millis(1_000);

    /// Busy, steal and idle percentages of each interval between the given `/proc/stat` columns.
    fn compute_percentages(readings: &[&str]) -> Vec<Option<(u64, Option<u64>, u64)>> {
        let mut counter = TickCounter::default();
        let percent = |time: Nanos| time.percent_of(SECOND).round() as u64;
        let interval = |columns| {
            let (_, ticks) = crate::kernel::stat::parse(format!("cpu0 {columns}").as_bytes()).next().unwrap();
            let usage = from_bounded_ticks(&counter.update(ticks, ElapsedBounds { min: SECOND, max: SECOND })?, SECOND);
            Some((percent(usage.busy), usage.steal.map(percent), percent(usage.idle)))
        };
        readings.iter().map(interval).collect::<Vec<_>>().split_off(1)
    }

    #[test]
    fn decreasing_steal_is_unknown() {
        let actual =
            compute_percentages(&["0 0 0 0 0 0 0 900000000", "3 0 2 95 0 0 0 100000000", "3 0 2 185 0 0 0 100000010"]);
        assert_eq!(actual, [Some((5, None, 95)), Some((0, Some(10), 90))]);
    }

    #[test]
    fn steal_is_neither_busy_nor_idle() {
        assert_eq!(compute_percentages(&["0 0 0 0 0 0 0 0", "50 0 0 0 0 0 0 50"]), [Some((50, Some(50), 0))]);
    }

    #[test]
    fn iowait_is_idle() {
        assert_eq!(compute_percentages(&["0 0 0 0 9", "0 0 0 101 8"]), [Some((0, None, 100))]);
        assert_eq!(compute_percentages(&["0 0 0 0 0", "0 0 2 0 98"]), [Some((2, None, 98))]);
    }

    #[test]
    fn jitter_counts_once() {
        assert_eq!(compute_percentages(&["0 0 0 0 501", "99 0 0 0 500", "198 0 0 0 501"]), [Some((100, None, 0)); 2]);
    }

    #[test]
    fn guest_time_counts_once() {
        assert_eq!(compute_percentages(&["0 0 0 0 0 0 0 0 0 0", "50 0 0 50 0 0 0 0 50 0"]), [Some((50, Some(0), 50))]);
    }

    #[test]
    fn jump_affects_one_interval() {
        for jumped in [[100, 2_000_100], [300, 100], [300, 9_000_000]] {
            let [user, idle] = jumped;
            let actual = compute_percentages(&[
                "300 0 0 2000000",
                &format!("{user} 0 0 {idle}"),
                &format!("{} 0 0 {}", user + 25, idle + 75),
            ]);
            assert_eq!(actual, [None, Some((25, None, 75))]);
        }
    }

    #[test]
    fn invalid_idle_column_is_unknown() {
        for idle in [[500u64, 500], [10u64.pow(19); 2], [10u64.pow(19), 10u64.pow(19) + 97]] {
            assert_eq!(compute_percentages(&[&format!("0 0 0 {}", idle[0]), &format!("3 0 0 {}", idle[1])]), [None]);
        }
    }

    #[test]
    fn columns_are_bounded_by_clock() {
        assert_eq!(compute_percentages(&["0 0 0 0", "100 0 0 100"]), [Some((0, None, 100))]);
        assert_eq!(compute_percentages(&["0 0 0 0", "100 0 0 80"]), [Some((20, None, 80))]);
        assert_eq!(compute_percentages(&["0 0 0 0", "20 0 0 180"]), [None]);
    }

    #[test]
    fn long_steal_requires_stall() {
        assert_eq!(compute_percentages(&["0 0 0 0 0 0 0 0", "10 0 0 90 0 0 0 400"]), [Some((10, None, 90))]);
        assert_eq!(
            compute_percentages(&["0 0 0 0 0 0 0 0", "0 0 0 0 0 0 0 0", "0 0 0 0 0 0 0 200"]),
            [None, Some((0, Some(100), 0))]
        );
    }

    #[test]
    fn unchanged_columns_are_unknown() {
        assert_eq!(compute_percentages(&["0 0 0 0 0 0 0 0 0 0"; 2]), [None]);
    }

    #[test]
    fn steal_is_subtracted_once() {
        let ticks = Ticks {
            user: STEP.multiply(10),
            idle: STEP.multiply(90),
            steal: Some(STEP.multiply(10)),
            ..Ticks::default()
        };
        assert_eq!(from_idle_clock(&ticks, SECOND).busy, STEP.multiply(10));
    }

    #[test]
    fn idle_clock_includes_unsampled_work() {
        let ticks = Ticks { system: STEP, idle: STEP.multiply(45), steal: Some(STEP.multiply(5)), ..Ticks::default() };
        let usage = from_idle_clock(&ticks, SECOND);
        assert_eq!((usage.busy, usage.unsplit(), usage.system), (STEP.multiply(50), STEP.multiply(50), None));
    }
}
