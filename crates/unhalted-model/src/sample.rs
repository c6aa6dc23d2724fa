//! What a monitor reports for one interval.

use crate::{CgroupNameMap, Nanos, Source, Usage};
use std::sync::Arc;
use std::time::SystemTime;

/// One interval of every watched CPU.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The end of the interval.
    pub end: SystemTime,
    /// Its measured length.
    pub interval: Nanos,
    /// Every CPU that has been online since the start, ascending.
    pub cpus: Vec<CpuSample>,
    /// The mean power of all processor packages, where they report their energy.
    pub package_watts: Option<f64>,
    /// The names of the cgroups of its tasks.
    #[doc(hidden)]
    pub cgroup_names: CgroupNameMap,
}

/// One interval of one CPU.
#[derive(Clone, Debug)]
pub struct CpuSample {
    /// The kernel's number for the CPU.
    pub cpu: u32,
    /// Where the busy time came from. A CPU that the monitor's source cannot cover gets the next best.
    pub source: Source,
    /// `None` is a gap: the CPU was offline, or its counters cannot be trusted for this interval.
    pub usage: Option<Usage>,
    /// The threads that ran, if `Options::tasks` was set. They are not sorted.
    pub tasks: Vec<TaskTime>,
    /// The values that only a recording has.
    pub recorded: Recorded,
}

/// Additional values for one interval of one CPU that was resampled from a recording.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recorded {
    /// How long tasks had waited for a CPU, of those that got this one in the interval.
    pub wait: Option<Nanos>,
    /// How many times the CPU passed from one thread, or from idle, to another.
    pub switches: Option<u64>,
    /// How long the recorded command's tasks ran.
    pub command: Option<Nanos>,
    /// Whether some of its switches are missing, so that it shows the mean of a longer range.
    pub is_coarse: bool,
}

impl CpuSample {
    #[doc(hidden)]
    pub fn new(cpu: u32, source: Source, usage: Option<Usage>, tasks: Vec<TaskTime>) -> Self {
        Self { cpu, source, usage, tasks, recorded: Recorded::default() }
    }

    /// Whether its busy time is an estimate.
    pub fn is_estimate(&self) -> bool {
        self.source.is_estimate() || self.recorded.is_coarse
    }
}

/// A thread's time on one CPU.
#[derive(Clone, Debug)]
pub struct TaskTime {
    /// The thread.
    pub task: Arc<Task>,
    /// How long it ran.
    pub time: Nanos,
    /// How long it waited for a CPU first, where that is known.
    pub wait: Option<Nanos>,
}

/// A thread. Its name and cgroup are chosen by whoever runs it: escape them for wherever they are shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    /// Its own id. With the `bpf` source that is the host's, whatever the PID namespace. 0 is a sum of several threads.
    pub tid: u32,
    /// Its process, as numbered in the root's `proc/`; `None` outside that PID namespace.
    pub pid: Option<u32>,
    /// Its name; `None` if it ended before that could be read.
    pub name: Option<String>,
    /// The path of its cgroup.
    pub cgroup: Option<Arc<str>>,
    /// Whether it is the recorded command, or descends from it.
    pub in_command: bool,
    /// The name of its process, which is that of the main thread; `None` in a recording that lacks it.
    pub process_name: Option<String>,
    /// When its process started, as time since boot in steps of 10 ms. Pids are reused, so only both together
    /// identify a process. Compare with [`Self::is_same_start`].
    pub process_start: Option<Nanos>,
}

impl Task {
    /// Returns the name of its process if that is known, and otherwise the thread's own.
    pub fn get_process_name(&self) -> Option<&str> {
        self.process_name.as_deref().or(self.name.as_deref())
    }

    /// Whether two values of [`Self::process_start`] for one pid denote one process. An unknown start matches any.
    pub fn is_same_start(first: Option<Nanos>, second: Option<Nanos>) -> bool {
        // perf reports a fork slightly after the start time that procfs and the probe read.
        const TOLERANCE: Nanos = Nanos::from_millis(20);
        first.zip(second).is_none_or(|(first, second)| first.0.abs_diff(second.0) <= TOLERANCE.0)
    }
}
