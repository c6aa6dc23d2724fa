//! Derives a CPU's usage from the sources that measure only task time: `perf`, `cpuacct` and `schedstat`.
//!
//! Task time is exact, but it is updated late, can include steal, and lacks the interrupts on an idle CPU. `/proc/stat`
//! has those, but only as samples. So task time is the basis, and the samples correct it only where the difference
//! exceeds their own error. For example, if `schedstat` has not moved and all ticks were busy, one task ran throughout.

use crate::kernel::schedstat::RunTime;
use crate::kernel::stat::{STEP, Ticks};
use unhalted_model::{Nanos, Usage};

/// How far sums of `/proc/stat` columns can be from the truth through rounding alone.
const MAX_ROUNDING_ERROR: Nanos = Nanos(2 * STEP.0);

/// The most by which the ticks' busy time can trail task time and offset a later excess. Its sampling error alone is
/// tens of ticks.
const MAX_TICK_DEFICIT: Nanos = Nanos::from_millis(200);

/// Removes steal from `time`, a busy time that includes an unknown part of it. The rest of the steal delayed wakeups from
/// idle. The ticks' busy time has no steal, so it is used as far as it lies between the two extremes.
pub fn subtract_steal(time: Nanos, ticks: &Ticks) -> Nanos {
    ticks.get_busy().clamp(time - ticks.steal.unwrap_or_default(), time)
}

/// Adds the interrupts that land on an idle CPU.
pub struct IdleInterrupts {
    /// How far the idle clock's busy time has run ahead of task time, plus `MAX_ROUNDING_ERROR`.
    idle_clock_excess: Nanos,
    /// The same of the ticks' busy time, plus `MAX_TICK_DEFICIT`.
    tick_excess: Nanos,
}

impl Default for IdleInterrupts {
    fn default() -> Self {
        Self { idle_clock_excess: MAX_ROUNDING_ERROR, tick_excess: MAX_TICK_DEFICIT }
    }
}

impl IdleInterrupts {
    /// `task` is without steal. The result has no user and system split yet.
    pub fn complete_usage(&mut self, task: Nanos, span: Nanos, ticks: &Ticks, is_idle_clock_valid: bool) -> Usage {
        let tick_estimate = ticks.irq.unwrap_or_default();
        let in_tasks = tick_estimate.scale_by_ratio(task.min(span), span);
        let get_excess = |busy: Nanos| busy - task;
        // Task time holds the interrupts that fell on tasks, as most network work does, except with
        // CONFIG_IRQ_TIME_ACCOUNTING. So only what it leaves unexplained is added, and what cannot fit into it.
        let excess = get_excess(self.tick_excess + (span - ticks.idle - ticks.steal.unwrap_or_default()));
        let mut in_idle = (excess - MAX_TICK_DEFICIT).clamp(tick_estimate - task, tick_estimate);
        self.tick_excess = (excess - in_idle).min(MAX_TICK_DEFICIT);
        let mut irq = tick_estimate;
        if is_idle_clock_valid {
            // Only an excess beyond rounding counts, or every upward rounding would become an interrupt.
            let excess = get_excess(self.idle_clock_excess + subtract_steal(span - ticks.idle, ticks));
            in_idle = excess - MAX_ROUNDING_ERROR.multiply(2);
            self.idle_clock_excess = excess - in_idle;
            irq = tick_estimate.max(in_tasks + in_idle);
        }
        Usage::new(span, ticks.steal, task + in_idle, ticks.irq.map(|_| irq))
    }
}

/// Tracks one CPU's total of task time.
#[derive(Default)]
pub struct RunTimeCounter {
    last: Option<RunTime>,
    /// `cpuacct`: time that came too late for its interval and did not fit into the next.
    carried: Nanos,
    /// `schedstat`: time already shown for a task that is still on the CPU.
    reported_early: Nanos,
}

impl RunTimeCounter {
    /// The change since the last reading; `None` if either is missing or the counter was reset.
    pub fn update(&mut self, now: Option<RunTime>) -> Option<RunTime> {
        let (before, now) = (std::mem::replace(&mut self.last, now)?, now?);
        let slices = now.slices.checked_sub(before.slices)?;
        (now.time >= before.time).then_some(RunTime { time: now.time - before.time, slices })
    }

    /// Task time by `cpuacct`, which is up to a tick late. `capacity` is the interval less its steal. `None` if the counter
    /// has grown by more than `max_growth`, or has stood still while the ticks sampled running tasks.
    pub fn correct_cpuacct(
        &mut self,
        change: RunTime,
        ticks: &Ticks,
        capacity: Nanos,
        max_growth: Nanos,
    ) -> Option<Nanos> {
        let is_stuck = change.time == Nanos::ZERO && ticks.user + ticks.system > MAX_ROUNDING_ERROR.multiply(2);
        if is_stuck || change.time > max_growth {
            // A `nohz_full` CPU updates the counter once a second while one task keeps it busy.
            return (ticks.idle == Nanos::ZERO).then_some(capacity);
        }
        let total = change.time + self.carried;
        self.carried = (total - capacity).min(STEP);
        Some(total.min(capacity))
    }

    /// Task time by `schedstat`, which accounts for a run only when it ends. Steal is included.
    pub fn correct_schedstat(
        &mut self,
        change: RunTime,
        ticks: &Ticks,
        tick: Nanos,
        span: Nanos,
        is_idle_clock_valid: bool,
    ) -> Nanos {
        let tick_estimate = span.scale_by_ratio(ticks.get_total() - ticks.idle, ticks.get_total());
        if change == RunTime::default() {
            // No switch: idle throughout, or one task throughout.
            let time = if (ticks.user + ticks.system) > ticks.idle { span } else { Nanos::ZERO };
            self.reported_early += time;
            return time;
        }
        // The ticks can miss or overcharge each run by one tick, and by no more.
        let max_tick_error = tick.multiply(change.slices) + MAX_ROUNDING_ERROR;
        let accounted = change.time - std::mem::take(&mut self.reported_early);
        if accounted > (tick_estimate + max_tick_error).min(span.multiply(2)) {
            return tick_estimate; // a run that began before the first reading
        }
        // A run is still open if more time is missing than the ticks' error explains, or if the CPU was never idle. The
        // ticks show the latter only if it hardly switched.
        let is_never_idle =
            ticks.idle == Nanos::ZERO && (is_idle_clock_valid || tick.multiply(10 * change.slices) <= span);
        if tick_estimate > accounted + max_tick_error || is_never_idle {
            self.reported_early = tick_estimate - accounted;
            return tick_estimate;
        }
        accounted.min(span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = Nanos::from_millis(1_000);
    const TICK: Nanos = Nanos::from_millis(4);

    fn create_ticks(user: u64, irq: u64, idle: u64) -> Ticks {
        Ticks {
            user: STEP.multiply(user),
            idle: STEP.multiply(idle),
            irq: Some(STEP.multiply(irq)),
            ..Ticks::default()
        }
    }

    fn create_run_time(millis: u64, slices: u64) -> RunTime {
        RunTime { time: Nanos::from_millis(millis), slices }
    }

    #[test]
    fn schedstat_overrides_aliased_ticks() {
        for tick_estimate in [create_ticks(0, 0, 100), create_ticks(99, 0, 1)] {
            assert_eq!(
                RunTimeCounter::default().correct_schedstat(
                    create_run_time(500, 250),
                    &tick_estimate,
                    TICK,
                    SECOND,
                    false
                ),
                Nanos::from_millis(500)
            );
        }
    }

    #[test]
    fn open_run_is_counted_once() {
        let mut counter = RunTimeCounter::default();
        let intervals = [
            (create_run_time(0, 1), 60),
            (create_run_time(0, 0), 100),
            (create_run_time(0, 0), 100),
            (create_run_time(2_900, 0), 30),
            (create_run_time(0, 0), 0),
        ];
        for (change, busy) in intervals {
            assert_eq!(
                counter.correct_schedstat(change, &create_ticks(busy, 0, 100 - busy), TICK, SECOND, false),
                STEP.multiply(busy)
            );
        }
    }

    #[test]
    fn preempted_spinner_is_busy() {
        assert_eq!(
            RunTimeCounter::default().correct_schedstat(
                create_run_time(980, 2),
                &create_ticks(100, 0, 0),
                TICK,
                SECOND,
                false
            ),
            SECOND
        );
    }

    #[test]
    fn idle_clock_detects_open_run() {
        assert_eq!(
            RunTimeCounter::default().correct_schedstat(
                create_run_time(900, 40),
                &create_ticks(100, 0, 0),
                TICK,
                SECOND,
                true
            ),
            SECOND
        );
    }

    #[test]
    fn run_before_start_is_ignored() {
        let actual = RunTimeCounter::default().correct_schedstat(
            create_run_time(3_600_000, 2),
            &create_ticks(20, 0, 80),
            TICK,
            SECOND,
            false,
        );
        assert_eq!(actual, STEP.multiply(20));
    }

    #[test]
    fn late_cpuacct_time_is_carried() {
        let mut counter = RunTimeCounter::default();
        let mut charge = |millis| {
            counter.correct_cpuacct(
                create_run_time(millis, 0),
                &create_ticks(100, 0, 0),
                SECOND,
                SECOND + MAX_ROUNDING_ERROR,
            )
        };
        assert_eq!([charge(1_004), charge(996)], [Some(SECOND); 2]);
    }

    #[test]
    fn jumping_or_stuck_counter_is_rejected() {
        let charge = |millis, idle| {
            RunTimeCounter::default().correct_cpuacct(
                create_run_time(millis, 0),
                &create_ticks(100 - idle, 0, idle),
                SECOND,
                SECOND + MAX_ROUNDING_ERROR,
            )
        };
        assert_eq!([charge(4_000, 70), charge(0, 70), charge(0, 100)], [None, None, Some(Nanos::ZERO)]);
        assert_eq!([charge(4_000, 0), charge(0, 0)], [Some(SECOND); 2]);
        let accounted = RunTimeCounter::default().correct_schedstat(
            create_run_time(4_000, 5_000),
            &create_ticks(30, 0, 70),
            TICK,
            SECOND,
            false,
        );
        assert_eq!(accounted, STEP.multiply(30));
    }

    #[test]
    fn idle_interrupts_are_added() {
        let mut interrupts = IdleInterrupts::default();
        let mut busy = |valid| interrupts.complete_usage(Nanos::ZERO, SECOND, &create_ticks(0, 5, 75), valid).busy;
        assert_eq!([busy(true), busy(true), busy(false)], [23, 25, 5].map(|steps| STEP.multiply(steps)));
    }

    #[test]
    fn softirqs_in_tasks_count_once() {
        let mut interrupts = IdleInterrupts::default();
        let busy = |idle: &u64| {
            interrupts.complete_usage(STEP.multiply(70), SECOND, &create_ticks(75 - idle, 25, *idle), false).busy
        };
        assert_eq!([35, 25, 28, 32, 34, 26].iter().map(busy).sum::<Nanos>(), STEP.multiply(6 * 70 + 2));
    }

    #[test]
    fn saturated_cpu_is_fully_busy() {
        for task in [50, 100] {
            let usage =
                IdleInterrupts::default().complete_usage(STEP.multiply(task), SECOND, &create_ticks(50, 50, 0), false);
            assert_eq!((usage.busy, usage.irq), (SECOND, Some(STEP.multiply(50))));
        }
    }

    #[test]
    fn idle_clock_rounding_is_ignored() {
        let mut interrupts = IdleInterrupts::default();
        for idle in [49, 51, 49, 50, 51, 49] {
            assert_eq!(
                interrupts.complete_usage(STEP.multiply(50), SECOND, &create_ticks(50, 0, idle), true).busy,
                STEP.multiply(50)
            );
        }
    }
}
