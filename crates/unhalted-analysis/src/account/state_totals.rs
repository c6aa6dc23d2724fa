//! The account's times and their causes, summed by process name, for comparing recordings.
//!
//! The times are the sums of each thread's [`ThreadTimes`], so they equal those of selected threads.

use super::programs::{Participant, Programs, TaskIds};
use super::spans::{ThreadState, ThreadTimes};
use super::stalls::Stall;
use crate::bins::BinGrid;
use crate::consumer_table::ConsumerTable;
use crate::resolutions::Resolutions;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;
use unhalted_model::{Capabilities, Nanos, OffCpuCause, TimeRange};

/// Further programs have no totals, and a program's further causes are not named.
const MAX_PROGRAM_COUNT: usize = 5_000;
const MAX_CAUSE_COUNT: usize = 64;

/// A kind of time off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TimeKind {
    Runnable,
    Throttled,
    Blocked,
    Sleeping,
    /// The part of `Sleeping` in unusual stalls.
    Stalled,
}

/// Why threads were in a state. The names are untrusted text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cause {
    /// Processes of this name had the CPU. It can be the name of the waiting process itself.
    Process(Arc<str>),
    Interrupts,
    Hypervisor,
    /// The quota of this cgroup had run out.
    Quota(Arc<str>),
    WaitChannel(Arc<str>),
}

#[derive(Clone, Debug, Default)]
pub struct StateTotals {
    pub times: ThreadTimes,
    pub thread_count: usize,
    pub in_command: bool,
    /// Whether a thread had more stalls than the account keeps.
    pub has_dropped_stalls: bool,
    /// Of each recording that has contributed.
    pub capabilities: Vec<Capabilities>,
    /// In each step of [`Resolutions::bucket_length`], without the sleep after a thread's last run.
    pub sleeping_by_bucket: Vec<Nanos>,
    pub blocked_by_bucket: Vec<Nanos>,
    pub stalled_by_bucket: Vec<Nanos>,
    pub causes: FxHashMap<(TimeKind, Cause), Nanos>,
}

impl StateTotals {
    fn add_cause(&mut self, state: TimeKind, cause: Cause, time: Nanos) {
        let key = (state, cause);
        if let Some(sum) = self.causes.get_mut(&key) {
            *sum += time;
        } else if self.causes.len() < MAX_CAUSE_COUNT {
            self.causes.insert(key, time);
        } else if let Some((smallest_key, _)) =
            self.causes.iter().min_by_key(|(_, sum)| **sum).filter(|(_, sum)| **sum < time)
        {
            self.causes.remove(&smallest_key.clone());
            self.causes.insert(key, time);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.times = self.times.merge(&other.times);
        self.thread_count += other.thread_count;
        self.in_command |= other.in_command;
        self.has_dropped_stalls |= other.has_dropped_stalls;
        self.capabilities.extend(other.capabilities);
        self.capabilities.dedup();
        for (sums, times) in [
            (&mut self.sleeping_by_bucket, other.sleeping_by_bucket),
            (&mut self.blocked_by_bucket, other.blocked_by_bucket),
            (&mut self.stalled_by_bucket, other.stalled_by_bucket),
        ] {
            sums.resize(sums.len().max(times.len()), Nanos::ZERO);
            for (sum, time) in sums.iter_mut().zip(times) {
                *sum += time;
            }
        }
        for ((state, cause), time) in other.causes {
            self.add_cause(state, cause, time);
        }
    }
}

pub type TotalsByName = BTreeMap<Arc<str>, StateTotals>;

#[derive(Default)]
struct ProgramEntry {
    totals: StateTotals,
    /// One of its consumers. In a recording with only thread names, that is renamed when the main thread appears.
    consumer: Option<u32>,
    /// The delays that [`Programs::delays`] leaves out.
    own_delay: Nanos,
    interrupt_delay: Nanos,
    steal_delay: Nanos,
}

pub struct StateTotalsBuilder {
    grid: BinGrid,
    bucket_count: usize,
    /// By program.
    entries: Vec<ProgramEntry>,
}

impl StateTotalsBuilder {
    pub fn new(resolutions: &Resolutions) -> Self {
        Self {
            grid: resolutions.create_grid(resolutions.bucket_length),
            bucket_count: resolutions.count_steps(resolutions.bucket_length),
            entries: Vec::new(),
        }
    }

    #[inline]
    fn get_entry(&mut self, ids: TaskIds) -> Option<&mut ProgramEntry> {
        let index = ids.program as usize;
        if (self.entries.len()..MAX_PROGRAM_COUNT).contains(&index) {
            self.entries.resize_with(index + 1, ProgramEntry::default);
        }
        self.entries.get_mut(index)
    }

    pub fn add_sleep(&mut self, ids: TaskIds, cause: &OffCpuCause, time: TimeRange) {
        let kind = match ThreadState::from_cause(cause) {
            ThreadState::Sleeping => TimeKind::Sleeping,
            ThreadState::Blocked => TimeKind::Blocked,
            _ => return,
        };
        self.add_range(ids, kind, cause.wait_channel.as_ref(), time);
    }

    /// Adds the parts in `range` of a thread's unusual `stalls`. Those in uninterruptible sleep count as blocked time.
    pub fn add_stalls(&mut self, ids: TaskIds, stalls: &[Stall], range: TimeRange, has_dropped_stalls: bool) {
        for Stall { sleep, .. } in stalls.iter().filter(|stall| stall.sleep.state == ThreadState::Sleeping) {
            self.add_range(ids, TimeKind::Stalled, sleep.wait_channel.as_ref(), sleep.time.intersect(range));
        }
        if let Some(entry) = self.get_entry(ids) {
            entry.totals.has_dropped_stalls |= has_dropped_stalls;
        }
    }

    fn add_range(&mut self, ids: TaskIds, kind: TimeKind, wait_channel: Option<&Arc<str>>, time: TimeRange) {
        let Self { grid, bucket_count, .. } = *self;
        let Some(ProgramEntry { totals, .. }) = self.get_entry(ids) else { return };
        let buckets = match kind {
            TimeKind::Blocked => &mut totals.blocked_by_bucket,
            TimeKind::Stalled => &mut totals.stalled_by_bucket,
            _ => &mut totals.sleeping_by_bucket,
        };
        buckets.resize(bucket_count, Nanos::ZERO);
        grid.for_each_bin(buckets, time, |sum, part| *sum += part.get_length());
        if let Some(name) = wait_channel {
            totals.add_cause(kind, Cause::WaitChannel(name.clone()), time.get_length());
        }
    }

    pub fn add_throttling(&mut self, ids: TaskIds, cgroup: &Arc<str>, time: Nanos) {
        if let Some(entry) = self.get_entry(ids) {
            entry.totals.add_cause(TimeKind::Throttled, Cause::Quota(cgroup.clone()), time);
        }
    }

    /// Adds the `time` for which `holder` had the CPU that `victim` waited for, unless `holder` is another program.
    pub fn add_delay(&mut self, victim: TaskIds, holder: Participant, time: Nanos, programs: &Programs) {
        let Some(entry) = self.get_entry(victim) else { return };
        match holder {
            Participant::INTERRUPTS => entry.interrupt_delay += time,
            Participant::HYPERVISOR => entry.steal_delay += time,
            _ if programs.get_ids(holder).is_some_and(|ids| ids.program == victim.program) => entry.own_delay += time,
            _ => {}
        }
    }

    pub fn add_thread(&mut self, ids: TaskIds, times: &ThreadTimes) {
        if let Some(entry) = self.get_entry(ids) {
            entry.consumer.get_or_insert(ids.consumer);
            entry.totals.times = entry.totals.times.merge(times);
            entry.totals.thread_count += 1;
        }
    }

    /// Returns the totals of all but kernel threads and the recorder.
    pub fn finish(mut self, programs: &Programs, table: &ConsumerTable, capabilities: Capabilities) -> TotalsByName {
        let mut names: Vec<_> = programs.list.iter().map(|program| &program.name).collect();
        for (name, entry) in names.iter_mut().zip(&self.entries) {
            *name = entry.consumer.map_or(*name, |consumer| &table.consumers[consumer as usize].name);
        }
        for (&(victim, culprit), delay) in &programs.delays {
            if let Some((entry, culprit)) = self.entries.get_mut(victim as usize).zip(culprit) {
                let cause = Cause::Process(names[culprit as usize].clone());
                entry.totals.add_cause(TimeKind::Runnable, cause, delay.total);
            }
        }
        let mut by_name = TotalsByName::new();
        for ((mut entry, program), name) in self.entries.into_iter().zip(&programs.list).zip(&names) {
            if entry.totals.thread_count == 0 || !program.can_be_victim() {
                continue;
            }
            for (cause, time) in [
                (Cause::Process(Arc::clone(name)), entry.own_delay),
                (Cause::Interrupts, entry.interrupt_delay),
                (Cause::Hypervisor, entry.steal_delay),
            ] {
                entry.totals.add_cause(TimeKind::Runnable, cause, time);
            }
            entry.totals.in_command = program.in_command;
            entry.totals.capabilities.push(capabilities);
            by_name.entry(Arc::clone(name)).or_default().merge(entry.totals);
        }
        // The totals of these names would be incomplete.
        for name in names.iter().skip(MAX_PROGRAM_COUNT) {
            by_name.remove(*name);
        }
        by_name
    }
}
