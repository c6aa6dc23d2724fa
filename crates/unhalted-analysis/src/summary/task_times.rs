//! Adds each task's run and wait time to its consumer, by CPU and bucket.
//!
//! A busy CPU has thousands of segments in one bucket. Those are first summed in an array by task index, and only the
//! sums go through the hash tables of the process table.

use crate::bins::{BinGrid, ClipRanges};
use crate::consumers::{InternedTask, Location, ProcessTable, TimeByConsumer};
use crate::resolutions::Resolutions;
use crate::summary::{RecordingSummary, SummaryScope};
use std::collections::BTreeMap;
use unhalted_format::{Chunk, Recording};
use unhalted_model::{
    Nanos, RunWaitTimes, Segment, TaskIndex, Tid, TimeRange, Timestamp, TraceEvent, visit_task_segments,
};

/// The most threads of a command whose run time is kept separately.
const MAX_COMMAND_THREAD_COUNT: usize = 10_000;

struct TaskState {
    interned: InternedTask,
    /// Set if it belongs to the command.
    command_tid: Option<Tid>,
    /// Its time at the pending location that is not in the process table yet.
    pending: RunWaitTimes,
}

pub struct TaskTimeSums<'a> {
    file: &'a Recording,
    coverage: SummaryScope,
    bucket_grid: BinGrid,
    pub process_table: &'a mut ProcessTable,
    /// Indexed by the current chunk's task indices.
    tasks: Vec<TaskState>,
    pending_tasks: Vec<TaskIndex>,
    pending_location: Location,
    times_by_cpu: BTreeMap<Option<u32>, TimeByConsumer>,
    command_time_by_cpu: BTreeMap<u32, Nanos>,
    command_threads: BTreeMap<Tid, Nanos>,
}

impl<'a> TaskTimeSums<'a> {
    pub fn new(
        file_index: usize,
        file: &'a Recording,
        coverage: SummaryScope,
        resolutions: &Resolutions,
        process_table: &'a mut ProcessTable,
    ) -> Self {
        Self {
            file,
            coverage,
            bucket_grid: resolutions.create_grid(resolutions.bucket_length),
            process_table,
            tasks: Vec::new(),
            pending_tasks: Vec::new(),
            pending_location: Location { file: file_index, host: file.get_host_index(), cpu: None, bucket: 0 },
            times_by_cpu: BTreeMap::new(),
            command_time_by_cpu: BTreeMap::new(),
            command_threads: BTreeMap::new(),
        }
    }

    /// Interns the tasks of `chunk`. Nothing may be pending. Returns each one's consumer.
    pub fn start_chunk(&mut self, chunk: &Chunk) -> Vec<u32> {
        let interned_tasks = self.process_table.intern_tasks(self.pending_location.file, self.file, chunk);
        self.tasks.clear();
        for (mut interned, task) in interned_tasks.into_iter().zip(chunk.get_tasks()) {
            let excluding_coverage = if task.in_command { SummaryScope::Remainder } else { SummaryScope::Command };
            interned.is_counted &= self.coverage != excluding_coverage;
            let command_tid = task.in_command.then_some(Tid(task.tid));
            self.tasks.push(TaskState { interned, command_tid, pending: RunWaitTimes::default() });
        }
        self.tasks.iter().map(|task| task.interned.consumer).collect()
    }

    /// Reduces the buckets that end by `time` to their heaviest consumers.
    pub fn close_buckets(&mut self, time: Timestamp) {
        self.process_table
            .buckets
            .close_before(self.bucket_grid.get_index(time), &mut self.process_table.consumer_table);
    }

    pub fn handle_event(&mut self, event: &TraceEvent, clip: ClipRanges) {
        match *event {
            TraceEvent::Segments { cpu, segments, .. } => self.handle_segments(cpu, segments, clip),
            TraceEvent::TaskTime { time, delta } => {
                for (bucket, part) in self.bucket_grid.split_range(time.intersect(clip.range)) {
                    self.add_time(delta.task, delta.cpu, bucket, delta.get_times().prorate(time, part));
                }
            }
            TraceEvent::ThrottledWait { time, wait_end, wait } => {
                for (bucket, part) in self.bucket_grid.split_range(time.intersect(clip.select(wait_end))) {
                    self.add_time(
                        wait.task,
                        wait.cpu,
                        bucket,
                        RunWaitTimes::from_throttled(time.prorate(wait.throttled, part)),
                    );
                }
            }
            _ => {}
        }
    }

    fn handle_segments(&mut self, cpu: u32, segments: &[Segment], clip: ClipRanges) {
        // The part of the pending bucket that counts.
        let mut pending_range = TimeRange::default();
        visit_task_segments(segments, |task, segment| {
            let wait_range = segment.get_wait_range();
            if pending_range.contains_range(TimeRange::new(wait_range.start, segment.time.end)) {
                self.add_pending(task, RunWaitTimes::new(segment.run, wait_range.get_length()));
                return;
            }
            for (bucket, part) in self.bucket_grid.split_range(wait_range.intersect(clip.wait_range)) {
                self.add_time(task, Some(cpu), bucket, RunWaitTimes::from_wait(part.get_length()));
            }
            for (bucket, part) in self.bucket_grid.split_range(segment.time.intersect(clip.range)) {
                let location = Location { cpu: Some(cpu), bucket, ..self.pending_location };
                if location != self.pending_location {
                    self.flush_pending();
                    self.pending_location = location;
                }
                pending_range = self.bucket_grid.get_range(bucket).intersect(clip.range);
                self.add_pending(task, RunWaitTimes::new(segment.clip(part).run, Nanos::ZERO));
            }
        });
    }

    #[inline]
    fn add_pending(&mut self, task: TaskIndex, times: RunWaitTimes) {
        let pending = &mut self.tasks[task.to_usize()].pending;
        if pending.is_zero() {
            self.pending_tasks.push(task);
        }
        *pending += times;
    }

    pub fn flush_pending(&mut self) {
        while let Some(task) = self.pending_tasks.pop() {
            let times = std::mem::take(&mut self.tasks[task.to_usize()].pending);
            self.add_to_tables(task, self.pending_location, times);
        }
    }

    fn add_time(&mut self, task: TaskIndex, cpu: Option<u32>, bucket: usize, times: RunWaitTimes) {
        let location = Location { cpu, bucket, ..self.pending_location };
        if location == self.pending_location {
            self.add_pending(task, times);
        } else {
            self.add_to_tables(task, location, times);
        }
    }

    fn add_to_tables(&mut self, task: TaskIndex, location: Location, times: RunWaitTimes) {
        if times.is_zero() {
            return;
        }
        let TaskState { interned, command_tid, .. } = self.tasks[task.to_usize()];
        if interned.is_counted {
            self.process_table.add(location, interned.consumer, times);
        }
        self.times_by_cpu.entry(location.cpu).or_default().add(interned.consumer, times);
        if let Some((tid, cpu)) = command_tid.zip(location.cpu) {
            *self.command_time_by_cpu.entry(cpu).or_default() += times.run;
            if self.command_threads.len() < MAX_COMMAND_THREAD_COUNT || self.command_threads.contains_key(&tid) {
                *self.command_threads.entry(tid).or_default() += times.run;
            }
        }
    }

    /// Moves the sums to `summary`.
    pub fn finish(mut self, summary: &mut RecordingSummary) {
        self.close_buckets(Timestamp::MAX);
        summary.times_by_cpu = self.times_by_cpu;
        summary.command_threads = self.command_threads;
        if let Some(command) = &mut summary.command {
            command.by_cpu = self.command_time_by_cpu;
        }
    }
}
