//! Each consumer's time in all and over time, and its sums by process, name and cgroup.

use crate::buckets::{Buckets, RowKey};
use crate::claims::Claims;
use crate::consumer_table::{Consumer, ConsumerTable};
use crate::recordings::Recordings;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use unhalted_format::{Chunk, Recording};
use unhalted_model::{CgroupNameMap, CpuSet, Nanos, RunWaitTimes, Task, TaskIndex};

/// A consumer's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerTime {
    /// Its index in [`Report::consumers`](crate::Report::consumers).
    pub consumer: u32,
    /// How many processes it stands for.
    pub processes: u32,
    /// On a CPU.
    pub run: Nanos,
    /// Waiting for one.
    pub wait: Nanos,
    /// The part of `wait` that was due to a CPU quota.
    pub throttled: Nanos,
}

impl ConsumerTime {
    /// Adds the times and the processes of `other`.
    pub(crate) fn add(&mut self, other: &Self) {
        self.processes += other.processes;
        self.run += other.run;
        self.wait += other.wait;
        self.throttled += other.throttled;
    }

    /// Returns the time in a run queue.
    pub fn get_runnable(&self) -> Nanos {
        self.wait - self.throttled
    }

    pub(crate) fn get_times(&self) -> RunWaitTimes {
        RunWaitTimes { run: self.run, wait: self.wait, throttled: self.throttled }
    }
}

/// Sorts the heaviest first.
fn sort_by_time(times: &mut [ConsumerTime]) {
    times.sort_unstable_by_key(|entry| (Reverse(entry.run), Reverse(entry.wait), entry.consumer));
}

/// Times by consumer.
#[derive(Clone, Debug, Default)]
pub struct TimeByConsumer(FxHashMap<u32, RunWaitTimes>);

impl TimeByConsumer {
    #[inline]
    pub fn add(&mut self, consumer: u32, times: RunWaitTimes) {
        *self.0.entry(consumer).or_default() += times;
    }

    pub fn extend<'a>(&mut self, entries: impl IntoIterator<Item = &'a ConsumerTime>) {
        for entry in entries {
            self.add(entry.consumer, entry.get_times());
        }
    }

    /// Returns its entries, the longest run time first.
    pub fn sort_by_run_time(&self) -> Vec<ConsumerTime> {
        let to_entry = |(&consumer, &RunWaitTimes { run, wait, throttled })| ConsumerTime {
            consumer,
            processes: 1,
            run,
            wait,
            throttled,
        };
        let mut entries: Vec<_> = self.0.iter().map(to_entry).collect();
        sort_by_time(&mut entries);
        entries
    }
}

impl ConsumerTable {
    pub fn get(&self, entry: &ConsumerTime) -> &Consumer {
        &self.consumers[entry.consumer as usize]
    }

    /// Merges the consumers of each process in `ranked` into its heaviest one. That keeps its thread name only if it
    /// has nine tenths of the process's time.
    pub fn sum_by_process(&mut self, ranked: &[ConsumerTime]) -> Vec<ConsumerTime> {
        let mut sums = Vec::<ConsumerTime>::with_capacity(ranked.len());
        // By process: its index in `sums`, and the time of its heaviest consumer.
        let mut heaviest = FxHashMap::<u32, (usize, Nanos)>::with_capacity_and_hasher(ranked.len(), Default::default());
        for entry in ranked {
            match heaviest.entry(self.get(entry).process) {
                Entry::Occupied(occupied) => sums[occupied.get().0].add(&ConsumerTime { processes: 0, ..*entry }),
                Entry::Vacant(vacant) => {
                    vacant.insert((sums.len(), entry.run + entry.wait));
                    sums.push(*entry);
                }
            }
        }
        for sum in &mut sums {
            let Consumer { process, thread, .. } = self.get(sum);
            if thread.is_some() && heaviest[process].1.multiply(10) < (sum.run + sum.wait).multiply(9) {
                sum.consumer = self.intern_thread_group(sum.consumer);
            }
        }
        sort_by_time(&mut sums);
        sums
    }

    /// Returns the same times, with those that `is_small` selects by rank and value summed by host and name.
    pub fn sum_by_name(
        &mut self,
        ranked: &[ConsumerTime],
        is_small: impl Fn(usize, &ConsumerTime) -> bool,
    ) -> Vec<ConsumerTime> {
        let mut kept = Vec::new();
        let mut by_name = FxHashMap::<_, ConsumerTime>::default();
        for (rank, entry) in ranked.iter().enumerate() {
            if is_small(rank, entry) {
                let key = (self.get_host(self.get(entry)), self.get(entry).name.clone());
                by_name.entry(key).and_modify(|sum| sum.add(entry)).or_insert(*entry);
            } else {
                kept.push(*entry);
            }
        }
        for mut sum in by_name.into_values() {
            if sum.processes > 1 {
                sum.consumer = self.intern_name_group(sum.consumer);
            }
            kept.push(sum);
        }
        sort_by_time(&mut kept);
        kept
    }
}

#[derive(Debug)]
pub struct ProcessTable {
    pub consumer_table: ConsumerTable,
    pub buckets: Buckets,
    pub cgroup_names: CgroupNameMap,
    claims: Claims,
    /// The CPUs whose tasks count, if not all.
    cpus: Option<CpuSet>,
    totals: TimeByConsumer,
}

#[derive(Clone, Copy)]
pub struct InternedTask {
    pub consumer: u32,
    /// Whether its time counts from this recording, and not from another of its host.
    pub is_counted: bool,
}

/// Where a task's time was spent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Location {
    pub file: usize,
    pub host: usize,
    pub cpu: Option<u32>,
    pub bucket: usize,
}

impl ProcessTable {
    pub fn is_cpu_selected(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu))
    }

    pub fn new(recordings: &Recordings, buckets: Buckets, cpus: Option<CpuSet>) -> Self {
        let table = ConsumerTable::new(recordings.files());
        Self {
            consumer_table: table,
            buckets,
            cgroup_names: CgroupNameMap::default(),
            claims: Claims::default(),
            cpus,
            totals: TimeByConsumer::default(),
        }
    }

    pub fn get(&self, entry: &ConsumerTime) -> &Consumer {
        self.consumer_table.get(entry)
    }

    /// Interns each task of `chunk`. The files of commands must come before the files that watched their hosts.
    pub fn intern_tasks(&mut self, file_index: usize, file: &Recording, chunk: &Chunk) -> Vec<InternedTask> {
        self.claims.add_tasks(file_index, file, chunk.get_tasks());
        self.cgroup_names.merge(chunk.get_cgroup_names());
        let intern = |task: &Arc<Task>| InternedTask {
            consumer: self.consumer_table.intern_task(file_index, task),
            is_counted: !self.claims.is_claimed_by_other(file_index, file, task, chunk.get_time()),
        };
        chunk.get_tasks().iter().map(intern).collect()
    }

    /// Whether a recording other than `file` accounts for the time of `task` in `chunk`.
    pub fn is_claimed_by_other(&self, file_index: usize, file: &Recording, chunk: &Chunk, task: TaskIndex) -> bool {
        self.claims.is_claimed_by_other(file_index, file, chunk.get_task(task), chunk.get_time())
    }

    pub fn add(&mut self, location: Location, consumer: u32, times: RunWaitTimes) {
        if self.cpus.as_ref().is_some_and(|cpus| location.cpu.is_none_or(|cpu| !cpus.contains(cpu))) {
            return;
        }
        self.totals.add(consumer, times);
        let cpu_row = location.cpu.map(|cpu| RowKey::Cpu { host: location.host, cpu });
        let command_row =
            self.consumer_table.consumers[consumer as usize].in_command.then_some(RowKey::Command(location.file));
        self.buckets.add(location.bucket, [cpu_row, command_row], consumer, times);
    }

    /// Returns the processes. Those under 1% of `length` are summed by name.
    pub fn list_processes(&mut self, length: Nanos) -> Vec<ConsumerTime> {
        let by_process = self.consumer_table.sum_by_process(&self.totals.sort_by_run_time());
        self.consumer_table.sum_by_name(&by_process, |_, entry| entry.run.multiply(100) < length)
    }

    pub fn list_cgroups(&self) -> Vec<(String, Nanos)> {
        let mut sums = FxHashMap::<&str, Nanos>::default();
        for (consumer, times) in self.totals.0.iter().filter(|(_, times)| times.run > Nanos::ZERO) {
            let cgroup = self.consumer_table.consumers[*consumer as usize].cgroup.as_deref();
            *sums.entry(cgroup.unwrap_or("(removed or out of sight)")).or_default() += times.run;
        }
        let mut cgroups: Vec<_> = sums.into_iter().map(|(path, time)| (path.to_owned(), time)).collect();
        cgroups.sort_unstable_by(|a, b| b.1.cmp(&a.1).then(a.0.cmp(&b.0)));
        cgroups
    }
}
