//! The results of the detectors.

use super::Consumer;
use std::ops::Range;
use unhalted_model::{CpuSet, Nanos};

/// What a finding is about. Each detector defines its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub(crate) name: &'static str,
    pub(crate) delays_workload: bool,
}

impl Kind {
    /// Returns the name that users see.
    pub fn get_name(self) -> &'static str {
        self.name
    }

    /// Whether it is about time that the workload lost, as opposed to the accuracy of measurements.
    pub fn delays_workload(self) -> bool {
        self.delays_workload
    }
}

/// A problem that a detector has found. Its texts contain task names, so a view must escape them.
#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    /// What happened, where, who was involved and what it cost, in words.
    pub message: String,
    /// What to try.
    pub advice: String,
    /// The time that it cost, or for the kinds that [cost none](Kind::delays_workload), the time that it concerns.
    pub cost: Nanos,
    /// From its first occurrence to its last.
    pub time: Range<Nanos>,
    /// The range that a view should show: the worst occurrence, with a margin.
    pub view: Range<Nanos>,
    /// The index of the recording that it was found in.
    pub file: usize,
    /// The CPUs, on that recording's host.
    pub cpus: CpuSet,
    /// The processes that caused it or were delayed by it, the most involved first.
    pub tasks: Vec<Consumer>,
    /// The processes that lost time, the most first; empty if unknown.
    pub victims: Vec<Consumer>,
    /// The processes that the recording shows to have caused it, likewise.
    pub culprits: Vec<Consumer>,
    /// Whether its victims delayed each other, and nothing shows which one is the intruder.
    pub(crate) is_mutual: bool,
    pub ranks: Vec<u32>,
    pub cgroup: Option<String>,
    /// The interval between its occurrences, if that is regular.
    pub period: Option<Nanos>,
}

/// A kind of finding that the recordings' sources cannot support, wholly or in part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unchecked {
    pub kind: Kind,
    pub reason: &'static str,
}
