//! Aggregates samples over CPUs: by core, socket, node or core type, and by process, command or cgroup.

use crate::{CpuSample, Nanos, Place, Sample, Task, Topology, Usage};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The topology level that CPUs are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Level {
    Cpu,
    Core,
    Socket,
    Node,
    CoreType,
}

/// CPUs that are aggregated into one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    /// The number or name that they share; `?` for CPUs whose location is unknown.
    pub label: String,
    /// Their kernel numbers, ascending.
    pub cpus: Vec<u32>,
}

impl Level {
    /// Returns the level's name, in the singular.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Cpu => "CPU",
            Self::Core => "core",
            Self::Socket => "socket",
            Self::Node => "node",
            Self::CoreType => "core type",
        }
    }

    /// Groups `cpus`, which must be in ascending order. `topology` is `None` if it numbers CPUs differently.
    pub fn group_cpus(self, cpus: impl IntoIterator<Item = u32>, topology: Option<&Topology>) -> Vec<Group> {
        let unknown_location = Place::default();
        let mut groups = BTreeMap::<_, Vec<u32>>::new();
        for cpu in cpus {
            let location = topology.and_then(|topology| topology.places.get(&cpu)).unwrap_or(&unknown_location);
            let key = match self {
                Self::Cpu => (Some(cpu), None),
                Self::Core => (location.core, None),
                Self::Socket => (location.socket, None),
                Self::Node => (location.node, None),
                Self::CoreType => (None, location.core_type.as_deref()),
            };
            groups.entry((key == (None, None), key)).or_default().push(cpu);
        }
        let format_label = |(number, name): (Option<u32>, Option<&str>)| {
            number.map_or_else(|| name.unwrap_or("?").to_owned(), |number| number.to_string())
        };
        groups.into_iter().map(|((_, key), cpus)| Group { label: format_label(key), cpus }).collect()
    }
}

impl Sample {
    /// Iterates over the entries for `cpus`, skipping CPUs that the sample lacks.
    pub fn of<'a>(&'a self, cpus: &[u32]) -> impl Iterator<Item = &'a CpuSample> {
        cpus.iter().filter_map(|cpu| Some(&self.cpus[self.cpus.binary_search_by_key(cpu, |entry| entry.cpu).ok()?]))
    }

    /// Returns the combined usage of `cpus`, excluding those that have a gap.
    pub fn usage(&self, cpus: &[u32]) -> Option<Usage> {
        self.of(cpus).filter_map(|cpu| cpu.usage).reduce(Usage::combined)
    }
}

/// The key that threads are aggregated by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConsumerKind {
    /// Their process, regardless of thread names. Processes under 1% of a CPU are aggregated by name, because
    /// many short-lived ones could otherwise saturate a CPU without appearing in the ranking.
    Task,
    /// The name of their process.
    Command,
    /// Their cgroup.
    Cgroup,
}

/// Threads that are aggregated into one row.
#[derive(Clone, Debug)]
pub struct Consumer<'a> {
    /// The thread that ran longest on one CPU.
    pub example: &'a Task,
    /// The name of that thread's process.
    pub name: Option<&'a str>,
    /// Their process, if they have one in common.
    pub pid: Option<u32>,
    /// The number of distinct threads.
    pub threads: usize,
    /// Their time on the CPUs.
    pub time: Nanos,
}

#[derive(Default)]
struct ProcessTotal<'a> {
    time: Nanos,
    /// The fallback for recordings without process names: the main thread's name, or else the busiest thread's.
    representative: Option<((bool, Nanos), Option<&'a str>)>,
}

/// Returns the consumers of `cpus` in `sample`, in descending order of CPU time.
pub fn list_top_consumers<'a>(sample: &'a Sample, cpus: &[u32], kind: ConsumerKind) -> Vec<Consumer<'a>> {
    let iter_task_times = || sample.of(cpus).flat_map(|cpu| &cpu.tasks);
    let mut processes = FxHashMap::<_, ProcessTotal>::default();
    for task_time in iter_task_times() {
        let process = processes.entry((task_time.task.pid, task_time.task.process_start)).or_default();
        process.time += task_time.time;
        let priority = (Some(task_time.task.tid) == task_time.task.pid, task_time.time);
        process.representative = process.representative.max(Some((priority, task_time.task.name.as_deref())));
    }
    let get_name = |task: &'a Task| {
        let representative = processes[&(task.pid, task.process_start)].representative.filter(|_| task.pid.is_some());
        task.process_name.as_deref().or(representative.and_then(|(_, name)| name)).or(task.name.as_deref())
    };
    let mut by_key = FxHashMap::<_, Vec<_>>::default();
    for task_time in iter_task_times() {
        let process = (task_time.task.pid, task_time.task.process_start);
        let is_small = processes[&process].time.multiply(100) < sample.interval;
        let key = match kind {
            ConsumerKind::Task if !is_small => (Some(process), get_name(&task_time.task)),
            ConsumerKind::Task | ConsumerKind::Command => (None, get_name(&task_time.task)),
            ConsumerKind::Cgroup => (None, task_time.task.cgroup.as_deref()),
        };
        by_key.entry(key).or_default().push(task_time);
    }
    let mut consumers = Vec::new();
    for mut task_times in by_key.into_values() {
        let Some(longest) = task_times.iter().max_by_key(|task_time| task_time.time) else { continue };
        let example = &*longest.task;
        let time = task_times.iter().map(|task_time| task_time.time).sum();
        let pid = example.pid.filter(|_| task_times.iter().all(|task_time| task_time.task.pid == example.pid));
        // A thread has an entry for each CPU and name.
        task_times.sort_unstable_by_key(|task_time| (task_time.task.tid, task_time.task.process_start));
        task_times.dedup_by_key(|task_time| (task_time.task.tid, task_time.task.process_start));
        consumers.push(Consumer { example, name: get_name(example), pid, threads: task_times.len(), time });
    }
    consumers.sort_unstable_by_key(|consumer| (std::cmp::Reverse(consumer.time), consumer.example.pid));
    consumers
}
