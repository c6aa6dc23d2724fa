//! The names and properties of the sources of busy time.

use crate::{Error, Result};
use std::time::Duration;

/// A mechanism that measures a CPU's busy time.
// Recordings store these by position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// A BPF probe on every switch and interrupt.
    Bpf,
    /// perf's record of every switch.
    Perf,
    /// Wall time less the idle time in `/proc/stat`.
    IdleClock,
    /// The root cgroup's task time for each CPU.
    Cpuacct,
    /// The scheduler's task time in `/proc/schedstat`.
    Schedstat,
    /// The kernel's sample at each timer tick, as `top` shows it.
    Ticks,
}

impl Source {
    /// Every source, the best first.
    pub const ALL: [Self; 6] = [Self::Bpf, Self::Perf, Self::IdleClock, Self::Cpuacct, Self::Schedstat, Self::Ticks];

    /// Returns the name that users type and see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Perf => "perf",
            Self::IdleClock => "idle-clock",
            Self::Cpuacct => "cpuacct",
            Self::Schedstat => "schedstat",
            Self::Ticks => "ticks",
        }
    }

    /// Returns a short description of what it measures.
    pub fn summary(self) -> &'static str {
        match self {
            Self::Bpf => "every switch and interrupt",
            Self::Perf => "every switch",
            Self::IdleClock => "timed idle, to 10 ms",
            Self::Cpuacct => "timed tasks, to one tick",
            Self::Schedstat => "timed tasks, updated at each switch",
            Self::Ticks => "an estimate from timer ticks",
        }
    }

    /// Whether its busy time is sampled at timer ticks, and so can have a large error.
    pub fn is_estimate(self) -> bool {
        self == Self::Ticks
    }

    /// Whether its interrupt time comes from the timer tick's samples, and so can have a large error.
    pub fn is_irq_estimated(self) -> bool {
        self != Self::Bpf
    }

    /// Whether it reports every context switch, which gives every task's time and the busiest millisecond.
    pub fn sees_switches(self) -> bool {
        matches!(self, Self::Bpf | Self::Perf)
    }

    /// Returns the shortest interval that it can measure. A polled source has a resolution of 10 ms, and needs 100 ms.
    pub fn finest_interval(self) -> Duration {
        Duration::from_micros(if self.sees_switches() { 100 } else { 100_000 })
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl std::str::FromStr for Source {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace('_', "-");
        Self::ALL.into_iter().find(|source| source.name() == name).ok_or_else(|| {
            Error::bad_value(text, format!("is not a source; they are {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}
