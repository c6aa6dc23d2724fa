//! The rows of a report: a CPU's or a command's time in steps.

use std::collections::BTreeMap;
use unhalted_model::{CpuSet, Nanos, compute_ipc, compute_mhz};

/// Sums over a step of time. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Column {
    /// The time for which the usage is known.
    pub known: f64,
    pub busy: f64,
    pub steal: f64,
    pub irq: f64,
    /// Summed over the tasks that waited.
    pub wait: f64,
    /// The part of `wait` that was due to a CPU quota.
    pub throttled: f64,
    pub cycles: f64,
    pub instructions: f64,
    /// The time in which the cycles ran, where the frequency is known.
    pub clocked: f64,
    /// The time in which counts were lost.
    pub uncounted: f64,
}

impl Column {
    /// Returns the sum of both.
    pub fn merge(self, other: &Self) -> Self {
        Self {
            known: self.known + other.known,
            busy: self.busy + other.busy,
            steal: self.steal + other.steal,
            irq: self.irq + other.irq,
            wait: self.wait + other.wait,
            throttled: self.throttled + other.throttled,
            cycles: self.cycles + other.cycles,
            instructions: self.instructions + other.instructions,
            clocked: self.clocked + other.clocked,
            uncounted: self.uncounted + other.uncounted,
        }
    }

    /// Returns the sum of `columns`.
    pub fn sum<'a>(columns: impl IntoIterator<Item = &'a Self>) -> Self {
        columns.into_iter().fold(Self::default(), Self::merge)
    }

    /// Returns the time that tasks spent in a run queue.
    pub fn get_runnable(&self) -> f64 {
        (self.wait - self.throttled).max(0.0)
    }

    /// Converts `part`, one of its times, to a percentage of the known time.
    pub fn get_percent(&self, part: f64) -> Option<f64> {
        (self.known > 0.0).then(|| 100.0 * part / self.known)
    }

    /// Whether its counts are complete, and it was at least 5% busy. Below that, entering and leaving idle dominates.
    fn has_counts(&self) -> bool {
        self.cycles > 0.0 && self.uncounted == 0.0 && self.busy * 20.0 >= self.known
    }

    /// Returns the mean frequency while it ran.
    pub fn get_mhz(&self) -> Option<f64> {
        compute_mhz(self.cycles, self.clocked).filter(|_| self.has_counts())
    }

    /// Returns the instructions per cycle.
    pub fn get_ipc(&self) -> Option<f64> {
        compute_ipc(self.instructions, self.cycles).filter(|_| self.has_counts() && self.instructions > 0.0)
    }
}

/// The load of a CPU or a command over time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Row {
    /// Its recording; for a CPU that several cover, the first.
    pub file: usize,
    /// The mean of each step, from 0 to [`Row::FULL`], or [`Row::UNKNOWN`].
    pub load: Vec<u8>,
    /// The busiest bin of each step, likewise; empty where it would be the same as the mean, or is unknown.
    pub peak: Vec<u8>,
    /// All sums, in longer steps.
    pub columns: Vec<Column>,
}

impl Row {
    /// The load of a CPU that is always busy.
    pub const FULL: u8 = 200;
    /// A gap.
    pub const UNKNOWN: u8 = 255;

    /// Returns the sum of its columns.
    pub fn sum(&self) -> Column {
        Column::sum(&self.columns)
    }
}

/// One CPU.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CpuRow {
    /// The kernel's number.
    pub cpu: u32,
    /// Its load.
    pub row: Row,
    /// The 99th percentile of its bins' busy percentages.
    pub p99: Option<f64>,
    /// The busy percentage of its busiest bin.
    pub peak: Option<f64>,
    /// The time resolution of `p99` and `peak`: a bin, or with a polled source, a poll.
    pub resolution: Nanos,
    /// Its context switches, if they were all seen.
    pub switches: Option<u64>,
    /// Whether its steal is known.
    pub has_steal: bool,
    /// Whether its interrupt time is known.
    pub has_irq: bool,
    /// Whether the time that tasks waited for it is known.
    pub has_wait: bool,
    /// Whether its interrupt time comes from the timer tick's samples, and so can be far off.
    pub is_irq_estimated: bool,
}

/// A recorded command's own tasks. Its load is relative to the most CPUs that it used at once.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CommandRow {
    /// Its load. A column's `busy` is its tasks' run time.
    pub row: Row,
    /// Its run time on each CPU.
    pub by_cpu: BTreeMap<u32, Nanos>,
    /// Whether data was lost or CPUs were left out, so that its times may be too low.
    pub has_gaps: bool,
    /// Whether the time that its tasks waited is known.
    pub has_wait: bool,
}

impl CommandRow {
    /// Returns the CPUs on which it had at least a tenth of its run time.
    pub fn get_main_cpus(&self) -> CpuSet {
        let total: Nanos = self.by_cpu.values().copied().sum();
        let is_main = |time: Nanos| time > Nanos::ZERO && time.multiply(10) >= total;
        self.by_cpu.iter().filter(|(_, time)| is_main(**time)).map(|(cpu, _)| *cpu).collect()
    }
}
