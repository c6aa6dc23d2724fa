//! The metadata at the start and at the end of a recording. Both are stored as JSON, so field names are part of the
//! format.

use crate::{CpuSet, CyclesInIdle, Formula, Machine, Nanos, Rank, Source};
use serde::{Deserialize, Serialize};

/// How and where a recording was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// The version of the program that made it.
    pub made_by: String,
    /// The machine, at the start.
    pub machine: Machine,
    /// The source of the CPUs' busy time; `None` if another rank watched the machine.
    pub source: Option<Source>,
    /// The CPUs that the source watched.
    pub cpus: CpuSet,
    /// Whose switches it holds.
    pub switches: Switches,
    /// How it measured the time that tasks waited for a CPU.
    pub waits: Waits,
    /// Whether it could read the throttling of cgroups.
    pub has_quotas: bool,
    /// Whether its context switches say if a thread went to sleep or was preempted.
    pub has_states: bool,
    /// Whether it has each wakeup, and the time of interrupts by name.
    pub has_wakeups: bool,
    /// How it found the part of each wait that was due to a CPU quota.
    pub throttled_waits: Waits,
    /// The process that recorded it.
    pub recorder_pid: Option<u32>,
    /// The interval of its counters, and the default for reading it.
    pub interval_ns: Nanos,
    /// Its start on `CLOCK_MONOTONIC`, the clock of its chunks.
    pub start_monotonic_ns: u64,
    /// The same moment in Unix time.
    pub start_unix_ns: u64,
    /// The part of the chunks' clock step that `start_unix_ns` already includes.
    #[doc(hidden)]
    pub clock_step_ns: i64,
    /// The recorded command and its arguments; empty if there was none.
    pub command: Vec<String>,
    /// Its rank in a parallel job.
    pub rank: Option<Rank>,
    /// The CPUs that the command or probe could run on at the start.
    pub binding: CpuSet,
    /// The events that it counted.
    pub counters: Vec<Counter>,
    /// The metrics that follow from those events.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<RecordedMetric>,
    /// Why it was written, if it is a flight recorder's dump.
    pub dump: Option<Origin>,
    #[doc(hidden)]
    pub cycles_in_idle: CyclesInIdle,
    #[doc(hidden)]
    pub reference_hz: u64,
}

/// Why a flight recorder wrote a dump.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The name that it was written under.
    pub name: String,
    /// The rule that fired, or the request that caused it.
    pub cause: String,
    /// When that was, from the start of the dump.
    pub offset_ns: Option<Nanos>,
    /// The rule's measure, such as `steal`.
    pub measure: Option<String>,
    /// The CPU on which the rule fired.
    pub cpu: Option<u32>,
    /// The process that made it fire.
    pub pid: Option<u32>,
}

/// Whose context switches a recording holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Switches {
    /// Those of all tasks.
    Machine,
    /// Those of the command's own tasks.
    Command,
    /// None: task times were polled.
    #[default]
    None,
}

/// How a recording measured the time that tasks waited for a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Waits {
    /// Each wait, with the switch that ended it.
    Timed,
    /// Each task's total, read periodically and attributed to the CPU that it last ran on.
    Polled,
    /// It was not measured.
    #[default]
    Unknown,
}

/// An event that a recording counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counter {
    /// Its name, as it was given.
    pub name: String,
    /// The unit of its values; empty for a plain count.
    pub unit: String,
    /// The factor that converts a raw count to that unit.
    pub scale: f64,
    /// Its meaning for the metrics that are derived from hardware counters.
    pub role: Option<Role>,
    /// Whether it was counted for each CPU, and not for the command or a package.
    pub is_by_cpu: bool,
}

/// A metric whose events a recording counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordedMetric {
    /// Its name.
    pub name: String,
    /// The unit of its values; empty for a plain count.
    pub unit: String,
    /// Its event indices refer to [`Description::counters`].
    #[doc(hidden)]
    pub formula: Formula,
}

/// The counters that metrics are derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Role {
    Cycles,
    UserCycles,
    KernelCycles,
    ReferenceCycles,
    Instructions,
    UserInstructions,
}

/// How a recording ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Closing {
    /// The command's exit status, as a shell gives it.
    pub status: Option<u8>,
    /// The command's elapsed time. The recording can be longer: a polled source needs up to 50 ms more, and the rank
    /// that records a host continues until that host's last rank exits. `None` without a command, and in files of 0.1.0.
    pub command_ns: Option<Nanos>,
    /// The recorder's CPU time before the start.
    pub setup_ns: Nanos,
    /// Its CPU time from then on. The probe's time, on the watched CPUs, is not in it.
    pub cost_ns: Nanos,
    /// The context switches that were kept.
    pub switches: u64,
    /// CPU time whose switches were lost, and whose totals were kept.
    pub coarse_ns: Nanos,
    /// The time during which there were too many active threads to poll each of them.
    pub coarse_task_ns: Nanos,
    /// CPU time for which there is no data.
    pub lost_ns: Nanos,
}

impl Description {
    /// Returns the shortest interval for which its busy time is accurate.
    pub fn finest_interval(&self) -> Nanos {
        match self.source {
            Some(source) if !source.sees_switches() => source.finest_interval().into(),
            _ => self.finest_task_interval(),
        }
    }

    /// Returns the shortest interval for which its task times are accurate.
    pub fn finest_task_interval(&self) -> Nanos {
        if self.switches == Switches::None { Source::Ticks.finest_interval().into() } else { Nanos(1_000) }
    }

    /// Returns the index of the first counter that has `role`.
    #[doc(hidden)]
    pub fn find_counter(&self, role: Role) -> Option<usize> {
        self.counters.iter().position(|counter| counter.role == Some(role))
    }
}
