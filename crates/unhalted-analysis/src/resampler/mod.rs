//! Resamples one recording into intervals of any length, holding one chunk in memory at a time.

mod cpu;

use crate::counter_deltas::{CounterDelta, CounterSums, select_cpu_deltas};
use crate::recordings::Cut;
use cpu::CpuResampler;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};
use unhalted_format::{Chunk, Chunks, EventDecoder, Recording};
use unhalted_model::{
    CgroupNameMap, Nanos, Result, RunWaitTimes, Sample, Task, TaskIndex, TaskTime, TimeRange, Timestamp, TraceEvent,
};

/// One interval of one recording.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Interval {
    /// Its recording's index in [`Recordings::files`](crate::Recordings::files).
    pub file: usize,
    /// Its range on the time axis.
    pub time: Range<Nanos>,
    /// The CPUs. If another rank watched the machine, it has only those that the command ran on, with no usage.
    pub sample: Sample,
    /// Task time whose CPU is unknown.
    pub unplaced: Vec<TaskTime>,
    /// The counters, sorted by CPU and event.
    pub counts: Vec<CounterDelta>,
    pub(crate) throttled_times: ThrottledTimes,
}

/// The throttled part of the waits of each CPU and task that has one.
pub type ThrottledTimes = FxHashMap<(Option<u32>, Arc<Task>), Nanos>;

impl Interval {
    /// Returns the counters of `cpu`.
    pub fn counts_of(&self, cpu: u32) -> &[CounterDelta] {
        select_cpu_deltas(&self.counts, cpu)
    }
}

/// The time of each task in the current interval.
#[derive(Default)]
pub struct TaskSums {
    /// Of the current chunk, since an index is cheaper to hash than a task.
    by_index: FxHashMap<TaskIndex, RunWaitTimes>,
    by_task: FxHashMap<Arc<Task>, RunWaitTimes>,
}

impl TaskSums {
    #[inline]
    fn add(&mut self, task: TaskIndex, times: RunWaitTimes) {
        if !times.is_zero() {
            *self.by_index.entry(task).or_default() += times;
        }
    }

    fn resolve_indices(&mut self, chunk: &Chunk) {
        for (index, times) in self.by_index.drain() {
            *self.by_task.entry(chunk.get_task(index).clone()).or_default() += times;
        }
    }

    fn copy_throttled_times(&self, cpu: u32, throttled_times: &mut ThrottledTimes) {
        for (task, times) in self.by_task.iter().filter(|(_, times)| times.throttled > Nanos::ZERO) {
            throttled_times.insert((Some(cpu), task.clone()), times.throttled);
        }
    }

    fn finish_interval(&mut self, has_waits: bool) -> Vec<TaskTime> {
        if self.by_task.is_empty() {
            return Vec::new();
        }
        let convert = |(task, times): (_, RunWaitTimes)| TaskTime {
            task,
            time: times.run,
            wait: has_waits.then_some(times.wait),
        };
        let mut task_times: Vec<_> = self.by_task.drain().map(convert).collect();
        task_times.sort_unstable_by_key(|entry| (entry.task.tid, entry.time));
        task_times
    }
}

pub struct Resampler<'a> {
    file_index: usize,
    file: &'a Recording,
    origin_unix_ns: u64,
    keeps_tasks: bool,
    remaining: TimeRange,
    chunks: Chunks<'a>,
    /// A chunk that extends past the last interval.
    pending_chunk: Option<Chunk>,
    decoder: EventDecoder,
    clock_step_ns: i64,
    cpus: BTreeMap<u32, CpuResampler>,
    tasks_without_cpu: TaskSums,
    counters: CounterSums,
    /// Of the current interval.
    cgroup_names: CgroupNameMap,
}

impl<'a> Resampler<'a> {
    pub fn new(file_index: usize, file: &'a Recording, cut: &Cut, origin_unix_ns: u64) -> Self {
        let remaining = file.get_unique_time(TimeRange::from_offsets(&cut.time)).intersect(file.get_time());
        Self {
            file_index,
            file,
            origin_unix_ns,
            keeps_tasks: cut.tasks,
            remaining,
            chunks: file.iter_chunks(remaining),
            pending_chunk: None,
            decoder: EventDecoder::without_off_cpu_details(),
            clock_step_ns: 0,
            cpus: file.description().cpus.iter().map(|cpu| (cpu, CpuResampler::default())).collect(),
            tasks_without_cpu: TaskSums::default(),
            counters: CounterSums::default(),
            cgroup_names: CgroupNameMap::default(),
        }
    }

    /// Returns the start of its next interval; `None` after the last.
    pub fn get_next_start(&self) -> Option<Timestamp> {
        (!self.remaining.is_empty()).then_some(self.remaining.start)
    }

    /// Returns the next interval, which lasts until `end` or the end of the recording.
    pub fn read_interval(&mut self, end: Timestamp) -> Result<Interval> {
        let range = TimeRange::new(self.remaining.start, end.min(self.remaining.end));
        self.remaining.start = range.end;
        while let Some(chunk) = self.pending_chunk.take().map(Ok).or_else(|| self.chunks.next()) {
            let chunk = chunk.inspect_err(|_| self.remaining = TimeRange::default())?;
            let chunk_time = chunk.get_time();
            if chunk_time.start < range.end {
                self.add_chunk(&chunk, range);
            }
            if chunk_time.end > range.end {
                self.pending_chunk = Some(chunk);
            }
            if chunk_time.end >= range.end {
                break;
            }
        }
        Ok(self.finish_interval(range))
    }

    fn add_chunk(&mut self, chunk: &Chunk, range: TimeRange) {
        let capabilities = self.file.get_capabilities();
        let counter_count = self.file.description().counters.len();
        self.clock_step_ns = chunk.get_clock_step_ns();
        if self.keeps_tasks {
            self.cgroup_names.merge(chunk.get_cgroup_names());
        }
        self.decoder.decode(chunk, range, |event| match (*event, event.get_cpu()) {
            // Only a corrupt file has such an index.
            (TraceEvent::Counts { counter, .. }, _) if counter >= counter_count => {}
            (TraceEvent::Counts { counter, cpu, increments }, _) => self.counters.add(counter, cpu, increments, range),
            (TraceEvent::Poll(poll), _) if !cpu::needs_poll(&poll, capabilities) => {}
            (_, Some(cpu)) => {
                self.cpus.entry(cpu).or_default().handle_event(event, chunk, range, capabilities, self.keeps_tasks);
            }
            (_, None) if self.keeps_tasks => {
                event.visit_task_times(range, |task, _, times| self.tasks_without_cpu.add(task, times));
            }
            _ => {}
        });
        for cpu in self.cpus.values_mut() {
            cpu.finish_chunk(chunk, capabilities);
        }
        self.tasks_without_cpu.resolve_indices(chunk);
    }

    fn finish_interval(&mut self, range: TimeRange) -> Interval {
        let counts = self.counters.finish_interval(range.get_length());
        let mut cpus = Vec::with_capacity(self.cpus.len());
        let mut throttled_times = ThrottledTimes::default();
        for (&cpu, resampler) in &mut self.cpus {
            if self.keeps_tasks {
                resampler.tasks.copy_throttled_times(cpu, &mut throttled_times);
            }
            cpus.extend(resampler.finish_interval(cpu, range, self.file, select_cpu_deltas(&counts, cpu)));
        }
        let end_unix_ns = (self.origin_unix_ns + range.end.0).saturating_add_signed(self.clock_step_ns);
        let end = UNIX_EPOCH + Duration::from_nanos(end_unix_ns);
        let cgroup_names = std::mem::take(&mut self.cgroup_names);
        Interval {
            file: self.file_index,
            time: range.to_offsets(),
            sample: Sample { end, interval: range.get_length(), cpus, package_watts: None, cgroup_names },
            unplaced: self.tasks_without_cpu.finish_interval(false),
            counts,
            throttled_times,
        }
    }
}
