//! The causes behind the times of a thread that a user has asked about.

use super::cpu_history::Share;
use super::programs::{Participant, Programs};
use super::spans::ThreadTimes;
use super::stalls::Stall;
use crate::consumer_table::ConsumerTable;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;
use unhalted_model::{InterruptTime, Nanos, Task, TimeRange, Waker};

const MAX_WORST_WAIT_COUNT: usize = 5;
const MAX_HOLDERS_PER_WAIT: usize = 3;
const MAX_STALL_COUNT: usize = 5;
/// A bucket of latencies keeps this many leading bits, so a percentile is within 1%.
const LATENCY_BITS: u32 = 7;

/// What had a CPU while a thread waited for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Holder {
    /// An index in [`Report::consumers`](crate::Report::consumers).
    Process(u32),
    Interrupts,
    Hypervisor,
    /// Nothing: the CPU was still waking up, or switching.
    Idle,
    Unknown,
}

/// A histogram of the times that a thread has waited in a run queue.
#[derive(Clone, Debug, Default)]
pub struct Latencies {
    pub count: u64,
    pub max: Nanos,
    /// By the middle of each bucket.
    counts: FxHashMap<Nanos, u64>,
}

impl Latencies {
    #[inline]
    pub(super) fn add(&mut self, latency: Nanos) {
        let dropped_bits = (u64::BITS - latency.0.leading_zeros()).saturating_sub(LATENCY_BITS);
        *self.counts.entry(Nanos(latency.0 >> dropped_bits << dropped_bits | 1 << dropped_bits >> 1)).or_default() += 1;
        self.count += 1;
        self.max = self.max.max(latency);
    }

    pub fn merge(mut self, other: &Self) -> Self {
        for (latency, count) in &other.counts {
            *self.counts.entry(*latency).or_default() += count;
        }
        Self { count: self.count + other.count, max: self.max.max(other.max), ..self }
    }

    /// Returns the shortest latency that `percent` of all do not exceed; `None` if there are none.
    pub fn get_percentile(&self, percent: u64) -> Option<Nanos> {
        let mut remaining_count = (self.count * percent).div_ceil(100);
        let mut buckets = BTreeMap::from_iter(&self.counts).into_iter();
        let (latency, _) = buckets.find(|(_, count)| {
            remaining_count = remaining_count.saturating_sub(**count);
            remaining_count == 0
        })?;
        Some(self.max.min(*latency))
    }
}

#[derive(Clone, Debug)]
pub struct WorstWait<H = Holder> {
    /// It can include throttling.
    pub time: TimeRange,
    pub latency: Nanos,
    pub cpu: u32,
    /// The largest first.
    pub holders: Vec<(H, Nanos)>,
}

/// The sleeps that one waker has ended.
#[derive(Clone, Debug)]
pub struct Wakeups {
    /// A task is an index in [`Report::consumers`](crate::Report::consumers).
    pub waker: Waker<u32>,
    pub count: u64,
    pub off_cpu: Nanos,
}

/// One thread's account. Each list has the largest time first, and is empty if the recording lacks its events.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ThreadAccount {
    /// The index of its recording.
    pub file: usize,
    /// Its last identity.
    pub task: Arc<Task>,
    /// The part of the report's range in which it existed.
    pub time: TimeRange,
    pub times: ThreadTimes,
    /// `None` without timed waits.
    pub latencies: Option<Latencies>,
    pub worst_waits: Vec<WorstWait>,
    pub delayed_by: Vec<(Holder, Nanos)>,
    /// The cgroups whose quota ran out.
    pub throttled_by: Vec<(Arc<str>, Nanos)>,
    /// An estimate: its interrupt time in each chunk, divided as that of its CPU was.
    pub interrupted_by: Vec<(Arc<str>, Nanos)>,
    pub woken_by: Vec<Wakeups>,
    pub wait_channels: Vec<(Arc<str>, Nanos)>,
    pub stalls: Vec<Stall>,
}

#[derive(Default)]
pub struct Profile {
    pub latencies: Latencies,
    worst_waits: Vec<WorstWait<Participant>>,
    delayed_by: FxHashMap<Participant, Nanos>,
    pub throttled_by: FxHashMap<Arc<str>, Nanos>,
    /// In the current chunk.
    pub irq_by_cpu: FxHashMap<u32, Nanos>,
    interrupted_by: FxHashMap<Arc<str>, Nanos>,
    pub woken_by: FxHashMap<Waker<u32>, (u64, Nanos)>,
    pub wait_channels: FxHashMap<Arc<str>, Nanos>,
}

/// Sums `entries` by key, and returns them with the largest time first.
pub fn sum_by_key<K: Ord + Hash>(entries: impl IntoIterator<Item = (K, Nanos)>) -> Vec<(K, Nanos)> {
    let mut sums = BTreeMap::<K, Nanos>::new();
    for (key, time) in entries {
        *sums.entry(key).or_default() += time;
    }
    let mut sums: Vec<_> = sums.into_iter().filter(|(_, time)| *time > Nanos::ZERO).collect();
    sums.sort_by_key(|(_, time)| Reverse(*time));
    sums
}

impl Profile {
    pub fn add_wait(&mut self, time: TimeRange, cpu: u32, shares: &[Share]) {
        for share in shares {
            *self.delayed_by.entry(share.holder).or_default() += share.length;
        }
        let latency = shares.iter().map(|share| share.length).sum();
        let index = self.worst_waits.partition_point(|other| other.latency >= latency);
        if index < MAX_WORST_WAIT_COUNT && latency > Nanos::ZERO {
            let holders = shares.iter().map(|share| (share.holder, share.length)).collect();
            self.worst_waits.insert(index, WorstWait { time, latency, cpu, holders });
            self.worst_waits.truncate(MAX_WORST_WAIT_COUNT);
        }
    }

    /// Divides the chunk's interrupt time among the names in `interrupts`, which are by CPU.
    pub fn finish_chunk(&mut self, interrupts: &FxHashMap<u32, Vec<InterruptTime>>) {
        for (cpu, irq) in self.irq_by_cpu.drain() {
            let entries = interrupts.get(&cpu).into_iter().flatten();
            let total = entries.clone().map(|entry| entry.time).sum();
            for entry in entries {
                *self.interrupted_by.entry(entry.name.clone()).or_default() += irq.scale_by_ratio(entry.time, total);
            }
        }
    }

    /// Fills the lists of `account`, in which the threads of a process are summed.
    pub fn fill_account(self, account: &mut ThreadAccount, programs: &Programs, table: &mut ConsumerTable) {
        let mut to_holder = |participant: Participant| match (participant, programs.get_ids(participant)) {
            (_, Some(ids)) => Holder::Process(table.intern_thread_group(ids.consumer)),
            (Participant::IDLE, _) => Holder::Idle,
            (Participant::INTERRUPTS, _) => Holder::Interrupts,
            (Participant::HYPERVISOR, _) => Holder::Hypervisor,
            _ => Holder::Unknown,
        };
        account.delayed_by = sum_by_key(self.delayed_by.into_iter().map(|(holder, time)| (to_holder(holder), time)));
        for WorstWait { time, latency, cpu, holders } in self.worst_waits {
            let mut holders = sum_by_key(holders.into_iter().map(|(holder, time)| (to_holder(holder), time)));
            holders.truncate(MAX_HOLDERS_PER_WAIT);
            account.worst_waits.push(WorstWait { time, latency, cpu, holders });
        }
        let mut by_waker = FxHashMap::<_, (u64, Nanos)>::default();
        for (waker, (count, off_cpu)) in self.woken_by {
            let sum = by_waker.entry(waker.map_task(|consumer| table.intern_thread_group(*consumer))).or_default();
            *sum = (sum.0 + count, sum.1 + off_cpu);
        }
        account.woken_by =
            by_waker.into_iter().map(|(waker, (count, off_cpu))| Wakeups { waker, count, off_cpu }).collect();
        account.woken_by.sort_by_key(|wakeups| Reverse((wakeups.off_cpu, wakeups.count)));
        account.latencies = account.latencies.take().map(|_| self.latencies);
        account.throttled_by = sum_by_key(self.throttled_by);
        // Without timed waits, a wait after a preemption can be one for the quota.
        if account.latencies.is_none() && !account.throttled_by.is_empty() {
            account.delayed_by.clear();
            account.worst_waits.clear();
        }
        account.interrupted_by = sum_by_key(self.interrupted_by);
        account.wait_channels = sum_by_key(self.wait_channels);
        account.stalls.truncate(MAX_STALL_COUNT);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_one_percent() {
        let mut latencies = Latencies::default();
        assert_eq!(latencies.get_percentile(50), None);
        for micros in 1..=1_000 {
            latencies.add(Nanos(micros * 1_000));
        }
        for (percent, expected_ns) in [(1, 10_000), (50, 500_000), (99, 990_000), (100, 1_000_000)] {
            let actual = latencies.get_percentile(percent).unwrap();
            assert!(actual.0.abs_diff(expected_ns) * 100 <= expected_ns, "{percent}: {actual:?}");
        }
    }
}
