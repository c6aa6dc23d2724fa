//! The hardware counter values of an interval, and the metrics derived from them.

use crate::{Nanos, Usage};
use std::array::from_fn;

/// No core is this fast, so a higher frequency means that cycles were counted outside the measured time.
pub const MAX_PLAUSIBLE_MHZ: f64 = 10_000.0;

/// Computes the mean frequency of `cycles` that ran in `time_ns`; `None` if `time_ns` is zero.
pub fn compute_mhz(cycles: f64, time_ns: f64) -> Option<f64> {
    (time_ns > 0.0).then(|| cycles * 1e3 / time_ns)
}

/// Computes the instructions per cycle; `None` if `cycles` is zero.
pub fn compute_ipc(instructions: f64, cycles: f64) -> Option<f64> {
    (cycles > 0.0).then(|| instructions / cycles)
}

/// One or more CPUs' hardware counters over an interval.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hardware {
    /// The time between the counters' readings, summed over the CPUs that were counted. Never zero.
    pub span: Nanos,
    /// Core cycles.
    pub cycles: u64,
    /// Core cycles in user mode.
    pub user_cycles: u64,
    /// Instructions retired.
    pub instructions: Option<u64>,
    /// The time outside the halt state. Unlike busy time, it includes idle polling.
    pub unhalted: Option<Nanos>,
    /// The time during which the cycles were counted: the denominator of [`Self::mhz`].
    pub clocked: Option<Nanos>,
    /// Whether an idle CPU counts cycles too, so that they do not measure work.
    pub counts_idle: bool,
    /// The minimum fraction of the interval, from 0 to 1, for which the counters ran. Below 1, the counts are scaled
    /// estimates.
    pub coverage: f64,
    /// Shares of the pipeline's slots, weighted by cycles, in the order of [`Self::TOP_DOWN`].
    pub top_down: Option<[f64; 5]>,
    /// The time that the core spent in each of [`Self::SLEEP_STATES`].
    pub sleep: Option<[Option<Nanos>; 4]>,
}

/// What the cycle counter does on an idle CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CyclesInIdle {
    #[default]
    Stops,
    /// It runs because the CPU never halts.
    Polls,
    /// It runs though the CPU halts.
    KeepsCounting,
}

impl Hardware {
    /// The level-1 top-down categories. Only AMD processors report the last one.
    pub const TOP_DOWN: [&str; 5] = ["retiring", "bad speculation", "front end", "back end", "sibling thread"];
    /// The idle states that cores report.
    pub const SLEEP_STATES: [&str; 4] = ["C1", "C3", "C6", "C7"];

    /// Sets `unhalted` and `clocked`. `reference` is the unhalted time according to a reference cycle counter.
    #[doc(hidden)]
    pub fn with_unhalted_time(self, usage: &Usage, reference: Option<Nanos>, in_idle: CyclesInIdle) -> Self {
        let span = self.span;
        let reference = reference.map(|time| time.min(span));
        let busy = usage.busy.scale_by_ratio(span, usage.span);
        let (unhalted, clocked) = match (in_idle, reference) {
            (CyclesInIdle::KeepsCounting, _) => (None, Some(span)),
            (_, Some(time)) => (reference, Some(time)),
            (CyclesInIdle::Polls, None) => (Some(span), Some(span)),
            // Fall back to busy time. Below 5% load, idle transitions take as many cycles as the work.
            (CyclesInIdle::Stops, None) => (Some(busy), Some(busy).filter(|busy| busy.multiply(20) >= span)),
        };
        let hardware = Self { unhalted, clocked, counts_idle: in_idle != CyclesInIdle::Stops, ..self };
        Self { clocked: clocked.filter(|_| hardware.mhz().is_none_or(|mhz| mhz < MAX_PLAUSIBLE_MHZ)), ..hardware }
    }

    /// Adds these counters to `usage`, and splits its busy time by them.
    #[doc(hidden)]
    pub fn split(self, usage: Usage) -> Usage {
        let user = self.user_part(self.clocked.map_or(usage.busy, |time| time.scale_by_ratio(usage.span, self.span)));
        Usage { hardware: Some(self), ..if self.cycles > 0 { usage.with_user(Some(user)) } else { usage } }
    }

    /// Returns the mean frequency while the CPU ran.
    pub fn mhz(&self) -> Option<f64> {
        compute_mhz(self.cycles as f64, self.clocked?.0 as f64)
    }

    /// Returns the instructions per cycle; `None` if the cycles include idle time.
    pub fn ipc(&self) -> Option<f64> {
        if self.counts_idle {
            return None;
        }
        compute_ipc(self.instructions? as f64, self.cycles as f64)
    }

    /// Scales `time` by the fraction of the cycles that were in user mode.
    pub fn user_part(&self, time: Nanos) -> Nanos {
        time.scale_by_ratio(Nanos(self.user_cycles), Nanos(self.cycles))
    }

    #[doc(hidden)]
    pub fn combine(self, other: Self) -> Self {
        let cycles = self.cycles + other.cycles;
        // A CPU whose frequency is unknown is assumed to run at the frequency of the others.
        let extrapolate_time = |known: &Self| Some(known.clocked?.scale_by_ratio(Nanos(cycles), Nanos(known.cycles)));
        Self {
            span: self.span + other.span,
            cycles,
            user_cycles: self.user_cycles + other.user_cycles,
            instructions: self.instructions.zip(other.instructions).map(|(a, b)| a + b),
            unhalted: self.unhalted.zip(other.unhalted).map(|(a, b)| a + b),
            clocked: self
                .clocked
                .zip(other.clocked)
                .map(|(a, b)| a + b)
                .or(extrapolate_time(&self))
                .or(extrapolate_time(&other)),
            counts_idle: self.counts_idle || other.counts_idle,
            coverage: self.coverage.min(other.coverage),
            top_down: self
                .top_down
                .zip(other.top_down)
                .map(|(a, b)| from_fn(|index| a[index] + b[index]))
                .or(self.top_down)
                .or(other.top_down),
            sleep: self.sleep.zip(other.sleep).map(|(a, b)| from_fn(|index| Some(a[index]? + b[index]?))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = Nanos::from_millis(1_000);

    /// Returns the unhalted percentage, MHz and IPC for an interval of one second.
    fn compute_metrics(
        cycles: u64,
        busy_ms: u64,
        reference_ms: Option<u64>,
        in_idle: CyclesInIdle,
    ) -> [Option<f64>; 3] {
        let usage = Usage::new(SECOND, None, Nanos::from_millis(busy_ms), None);
        let hardware = Hardware { span: SECOND, cycles, instructions: Some(2 * cycles), ..Hardware::default() };
        let hardware = hardware.with_unhalted_time(&usage, reference_ms.map(Nanos::from_millis), in_idle);
        [hardware.unhalted.map(|time| time.percent_of(SECOND)), hardware.mhz(), hardware.ipc()]
    }

    #[test]
    fn unhalted_time_is_capped_at_span() {
        assert_eq!(
            compute_metrics(4_500_000_000, 1_000, Some(1_002), CyclesInIdle::Stops),
            [Some(100.0), Some(4_500.0), Some(2.0)]
        );
    }

    #[test]
    fn busy_time_replaces_reference_cycles() {
        assert_eq!(
            compute_metrics(1_500_000_000, 500, None, CyclesInIdle::Stops),
            [Some(50.0), Some(3_000.0), Some(2.0)]
        );
    }

    #[test]
    fn implausible_frequency_is_unknown() {
        assert_eq!(compute_metrics(9_000_000, 1, None, CyclesInIdle::Stops)[1], None);
        assert_eq!(compute_metrics(3_000_000_000, 100, None, CyclesInIdle::Stops)[1], None);
    }

    #[test]
    fn polling_cpu_is_unhalted() {
        assert_eq!(
            compute_metrics(2_000_000_000, 10, Some(1_000), CyclesInIdle::Polls),
            [Some(100.0), Some(2_000.0), None]
        );
    }

    #[test]
    fn free_running_counter_gives_only_frequency() {
        assert_eq!(compute_metrics(2_000_000_000, 10, None, CyclesInIdle::KeepsCounting), [None, Some(2_000.0), None]);
    }
}
