//! What a recording can show. Readers ask this, so that only this file knows which source provides what.

use crate::{Description, Source, Switches, Waits};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// It has the usage of CPUs. In a parallel job, only one rank of each host records that.
    pub has_cpu_usage: bool,
    /// It was recorded around a command.
    pub has_command: bool,
    /// It has the context switches of the command at least.
    pub has_switches: bool,
    /// It has every context switch of its CPUs.
    pub has_all_switches: bool,
    /// It has the time that tasks waited for a CPU, polled or timed.
    pub has_waits: bool,
    /// Each wait is stored with the segment that follows it.
    pub has_timed_waits: bool,
    /// Segments have their interrupt time. Otherwise only polls have it, as an estimate from timer ticks.
    pub has_timed_interrupts: bool,
    /// It has the throttling of cgroups.
    pub has_throttling: bool,
    /// It tells the throttled part of waits from the rest.
    pub has_throttled_waits: bool,
    /// That part is only an estimate from `cpu.stat`.
    pub is_throttled_wait_estimated: bool,
    /// It tells sleep from preemption.
    pub has_states: bool,
    /// It has each wakeup and the names of interrupts, and tells blocked from sleeping.
    pub has_wakeups: bool,
    /// Its busy time is only an estimate from timer ticks.
    pub is_busy_estimated: bool,
}

impl Capabilities {
    pub fn from_description(description: &Description) -> Self {
        Self {
            has_cpu_usage: description.source.is_some(),
            has_command: !description.command.is_empty(),
            has_switches: description.switches != Switches::None,
            has_all_switches: description.switches == Switches::Machine,
            has_waits: description.waits != Waits::Unknown,
            has_timed_waits: description.waits == Waits::Timed,
            has_timed_interrupts: description.source.is_some_and(|source| !source.is_irq_estimated()),
            has_throttling: description.has_quotas,
            has_throttled_waits: description.throttled_waits != Waits::Unknown,
            is_throttled_wait_estimated: description.throttled_waits == Waits::Polled,
            has_states: description.has_states,
            has_wakeups: description.has_wakeups,
            is_busy_estimated: description.source.is_some_and(Source::is_estimate),
        }
    }

    /// Whether its waits were polled, which misses those of threads that exit between two polls.
    pub fn has_polled_waits(&self) -> bool {
        self.has_waits && !self.has_timed_waits
    }

    /// Whether the throttled part of each wait was timed.
    pub fn has_timed_throttling(&self) -> bool {
        self.has_throttled_waits && !self.is_throttled_wait_estimated
    }

    /// Whether it has the context switches of the command, and no others.
    pub fn has_only_command_switches(&self) -> bool {
        self.has_switches && !self.has_all_switches
    }
}
