//! Collects the events of the next chunk.

use crate::chunk::{Chunk, CpuEvents};
use crate::series::Series;
use crate::track::SchedTrack;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_model::{InterruptTime, MigratedWait, OffCpuState, Priority};
use unhalted_model::{Nanos, Poll, PollEvent, RunWaitTimes, Task, TaskIndex, TaskTimeDelta, TimeRange, Timestamp};

/// The usual length of a chunk, and so the most that a crash can lose.
pub const CHUNK_LENGTH: Nanos = Nanos::from_millis(500);
const MAX_MARK_COUNT: usize = 1_000;

pub struct ChunkBuilder {
    chunk: Chunk,
    task_indices: FxHashMap<Arc<Task>, TaskIndex>,
    /// The indices of the task times whose run time is only kept if their CPU ends up without a track.
    fallback_indices: Vec<usize>,
    /// By task index.
    switch_outs: Vec<Option<(Nanos, OffCpuState)>>,
}

impl ChunkBuilder {
    pub fn new(start: Timestamp) -> Self {
        let chunk = Chunk { time: TimeRange::from_start(start), ..Chunk::default() };
        Self { chunk, task_indices: FxHashMap::default(), fallback_indices: Vec::new(), switch_outs: Vec::new() }
    }

    pub fn get_start(&self) -> Timestamp {
        self.chunk.time.start
    }

    pub fn get_tasks(&self) -> &[Arc<Task>] {
        &self.chunk.tasks
    }

    pub fn intern_task(&mut self, task: Arc<Task>) -> TaskIndex {
        *self.task_indices.entry(task).or_insert_with_key(|task| {
            self.chunk.tasks.push(task.clone());
            TaskIndex(self.chunk.tasks.len() as u32 - 1)
        })
    }

    fn find_cpu(&self, cpu: u32) -> Result<usize, usize> {
        self.chunk.cpus.binary_search_by_key(&cpu, |events| events.cpu)
    }

    fn get_cpu_events(&mut self, cpu: u32) -> &mut CpuEvents {
        let index = self.find_cpu(cpu).unwrap_or_else(|index| {
            self.chunk.cpus.insert(index, CpuEvents { cpu, ..CpuEvents::default() });
            index
        });
        &mut self.chunk.cpus[index]
    }

    /// Adds the poll that follows the previous one of `cpu`.
    pub fn add_poll(&mut self, cpu: u32, poll: Poll) {
        self.get_cpu_events(cpu).polls.push(poll);
    }

    pub fn get_polls(&self, cpu: u32) -> &[Poll] {
        self.find_cpu(cpu).map_or(&[], |index| &self.chunk.cpus[index].polls)
    }

    /// Returns the polls so far, for a reader that cannot wait for the end of the chunk.
    pub fn iter_polls(&self) -> impl Iterator<Item = PollEvent<'_>> {
        self.chunk.cpus.iter().flat_map(|events| crate::decoder::iter_polls(&self.chunk, events))
    }

    pub fn set_track(&mut self, cpu: u32, track: SchedTrack) {
        self.get_cpu_events(cpu).track = Some(track);
    }

    /// Adds what `task` ran and waited during `time`, outside any track.
    pub fn add_task_time(&mut self, task: Arc<Task>, cpu: Option<u32>, time: TimeRange, times: RunWaitTimes) {
        if !times.is_zero() {
            let wait = (times.wait > Nanos::ZERO).then_some(times.wait);
            let delta = TaskTimeDelta { task: self.intern_task(task), cpu, run: times.run, wait };
            self.chunk.task_times.push(self.chunk.attach_time(time, delta));
        }
    }

    /// As [`Self::add_task_time`], for a run time that the track of `cpu` has too, unless that is lost.
    pub fn add_fallback_task_time(&mut self, task: Arc<Task>, cpu: u32, time: TimeRange, times: RunWaitTimes) {
        let first_index = self.chunk.task_times.len();
        self.add_task_time(task, Some(cpu), time, times);
        self.fallback_indices.extend(first_index..self.chunk.task_times.len());
    }

    pub fn set_priority(&mut self, task: &Arc<Task>, priority: Priority) {
        if priority != Priority::default() {
            let index = self.intern_task(task.clone()).to_usize();
            self.chunk.priorities.resize(self.chunk.priorities.len().max(index + 1), Priority::default());
            self.chunk.priorities[index] = priority;
        }
    }

    /// Records that `task` left a CPU at `offset` from the start of the chunk. Only its last switch-out is kept.
    pub fn add_switch_out(&mut self, offset: Nanos, task: TaskIndex, state: OffCpuState) {
        self.switch_outs.resize(self.chunk.tasks.len(), None);
        let last = &mut self.switch_outs[task.to_usize()];
        if last.is_none_or(|(last_offset, _)| last_offset < offset) {
            *last = Some((offset, state));
        }
    }

    /// Adds a wait that ends at `offset` from the start of the chunk.
    pub fn add_migrated_wait(&mut self, offset: Nanos, wait: MigratedWait) {
        self.chunk.migrated_waits.push((offset, wait));
    }

    pub fn add_interrupt_time(&mut self, time: TimeRange, interrupt: InterruptTime) {
        self.chunk.interrupt_times.push(self.chunk.attach_time(time, interrupt));
    }

    pub fn add_series(&mut self, series: impl IntoIterator<Item = Series>) {
        self.chunk.series.extend(series);
    }

    pub fn add_mark(&mut self, time: Timestamp, label: &str) {
        if self.chunk.marks.len() < MAX_MARK_COUNT {
            self.chunk.add_mark(time, label.into());
        }
    }

    pub fn mark_coarse_tasks(&mut self) {
        self.chunk.has_coarse_tasks = true;
    }

    pub fn set_clock_step(&mut self, clock_step_ns: i64) {
        self.chunk.clock_step_ns = clock_step_ns;
    }

    /// Returns the chunk that ends at `end`, and starts the next one there.
    pub fn finish_chunk(&mut self, end: Timestamp) -> Chunk {
        for index in std::mem::take(&mut self.fallback_indices) {
            let cpu_index = self.chunk.task_times[index].value.cpu.and_then(|cpu| self.find_cpu(cpu).ok());
            if cpu_index.is_none_or(|cpu_index| self.chunk.cpus[cpu_index].track.is_some()) {
                self.chunk.task_times[index].value.run = Nanos::ZERO;
            }
        }
        for (index, last) in (0..).zip(&self.switch_outs) {
            self.chunk.switch_outs.extend(last.map(|(offset, state)| (offset, TaskIndex(index), state)));
        }
        let mut chunk = std::mem::replace(self, Self::new(end)).chunk;
        chunk.time.end = end;
        chunk.task_times.retain(|timed| !timed.value.get_times().is_zero());
        chunk
    }
}
