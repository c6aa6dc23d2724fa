//! Each thread's life as consecutive spans of one state, by the same rules as the account's sums.

use super::spans::{Coverage, ThreadState, ThrottledRanges};
use super::thread_map::{Thread, ThreadMap};
use crate::summary::visit_later_chunks;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::{Chunk, EventDecoder, Recording};
use unhalted_model::{
    CpuState, Error, Nanos, OffCpuCause, Segment, Task, TaskIndex, TimeRange, Timestamp, TraceEvent, Waker,
};

#[derive(Clone, Copy, Debug)]
pub struct StateSpan<'a> {
    pub time: TimeRange,
    pub task: &'a Arc<Task>,
    pub state: ThreadState,
    /// The CPU that it ran on, or that it got at the end of its wait.
    pub cpu: Option<u32>,
    /// What ended a sleep.
    pub waker: Option<&'a Waker<Arc<Task>>>,
    pub wait_channel: Option<&'a str>,
    /// The cgroup whose quota throttled it.
    pub quota_cgroup: Option<&'a str>,
    /// The parts of a running span in which the thread made no progress.
    pub irq: Nanos,
    pub steal: Option<Nanos>,
}

impl<'a> StateSpan<'a> {
    fn new(time: TimeRange, task: &'a Arc<Task>, state: ThreadState) -> Self {
        Self {
            time,
            task,
            state,
            cpu: None,
            waker: None,
            wait_channel: None,
            quota_cgroup: None,
            irq: Nanos::ZERO,
            steal: None,
        }
    }
}

/// A running span that a later segment can extend.
struct OpenRun {
    task: Arc<Task>,
    cpu: u32,
    segment: Segment,
    has_steal: bool,
}

#[derive(Default)]
struct Cursor {
    /// The end of its spans so far; `None` before the first.
    end: Option<Timestamp>,
    open_run: Option<OpenRun>,
}

struct Emitter<F, E> {
    coverage: Coverage,
    visit: F,
    /// The first error from `visit`, which is not called again.
    result: Result<(), E>,
}

impl<F: FnMut(&StateSpan) -> Result<(), E>, E> Emitter<F, E> {
    /// Emits the part of `span` that is new and in the range, after an unknown span for any time before it.
    fn emit(&mut self, thread: &mut Thread<Cursor>, span: StateSpan) {
        let remaining = TimeRange::new(
            thread.value.end.unwrap_or_else(|| thread.lifetime.get_range(self.coverage.range).start),
            self.coverage.range.end,
        );
        let time = span.time.intersect(remaining);
        if time.is_empty() || self.result.is_err() {
            return;
        }
        if remaining.start < time.start {
            self.result = (self.visit)(&StateSpan::new(
                TimeRange::new(remaining.start, time.start),
                span.task,
                ThreadState::Unknown,
            ));
        }
        if self.result.is_ok() {
            self.result = (self.visit)(&StateSpan { time, ..span });
        }
        thread.value.end = Some(time.end);
    }

    fn close_run(&mut self, thread: &mut Thread<Cursor>) {
        if let Some(OpenRun { task, cpu, segment, has_steal }) = thread.value.open_run.take() {
            let span = StateSpan::new(segment.time, &task, ThreadState::Running);
            self.emit(
                thread,
                StateSpan { cpu: Some(cpu), irq: segment.irq, steal: has_steal.then_some(segment.steal), ..span },
            );
        }
    }

    fn finish_thread(&mut self, mut thread: Thread<Cursor>) {
        self.close_run(&mut thread);
        // A task without spans has only woken others, or has only polled time.
        if thread.value.end.is_none() {
            return;
        }
        let task = thread.task.clone();
        if let Some((state, time)) = thread.lifetime.get_final_sleep(&self.coverage) {
            self.emit(&mut thread, StateSpan::new(time, &task, state));
        }
        let time = thread.lifetime.get_range(self.coverage.range);
        self.emit(&mut thread, StateSpan::new(time, &task, ThreadState::Unknown));
    }
}

/// A task's segment, with an index in the chunk's causes.
struct QueuedSegment {
    task: TaskIndex,
    cpu: u32,
    segment: Segment,
    has_steal: bool,
    cause_index: Option<usize>,
}

struct TimelineBuilder<'a, F, E> {
    file: &'a Recording,
    decoder: EventDecoder,
    threads: ThreadMap<Cursor>,
    emitter: Emitter<F, E>,
}

impl<F: FnMut(&StateSpan) -> Result<(), E>, E> TimelineBuilder<'_, F, E> {
    fn add_chunk(&mut self, chunk: &Chunk, range: TimeRange) {
        let mut queue = Vec::new();
        let mut causes = Vec::<(OffCpuCause, Option<Waker<Arc<Task>>>)>::new();
        let mut first_cause_by_cpu = FxHashMap::default();
        let mut throttled_ranges = ThrottledRanges::default();
        let mut quota_cgroups = FxHashMap::default();
        let mut switch_outs = Vec::new();
        self.threads.start_chunk(chunk, |thread| self.emitter.finish_thread(thread));
        self.decoder.decode(chunk, range, |event| {
            throttled_ranges.handle_event(event);
            event.visit_losses(range, self.file.get_capabilities(), |_, time, _| self.emitter.coverage.add_loss(time));
            match *event {
                TraceEvent::Segments { cpu, track, segments, causes: track_causes } => {
                    let first_cause = *first_cause_by_cpu.entry(cpu).or_insert_with(|| {
                        let resolve = |waker: &Waker| waker.map_task(|task| chunk.get_task(*task).clone());
                        causes.extend(
                            track_causes.iter().map(|cause| (cause.clone(), cause.waker.as_ref().map(resolve))),
                        );
                        causes.len() - track_causes.len()
                    });
                    for segment in segments {
                        if let CpuState::Task(task) = segment.state {
                            let cause_index = segment.cause.map(|index| first_cause + usize::from(index));
                            queue.push(QueuedSegment {
                                task,
                                cpu,
                                segment: *segment,
                                has_steal: track.has_steal,
                                cause_index,
                            });
                        }
                    }
                }
                TraceEvent::ThrottledWait { wait_end, wait, .. } => {
                    _ = quota_cgroups.insert((wait.cpu, wait_end), wait.cgroup.clone())
                }
                TraceEvent::SwitchOut { time, task, state } => switch_outs.push((task, time, state)),
                _ => {}
            }
        });
        let mut order: Vec<_> = queue.iter().collect();
        order.sort_by_key(|queued| queued.segment.time.start);
        for &QueuedSegment { task, cpu, ref segment, has_steal, cause_index } in order {
            let cause = cause_index.map(|index| &causes[index]);
            let thread = self.threads.get_mut(task);
            let task = chunk.get_task(task);
            thread.lifetime.add_segment(segment, cause.map(|(cause, _)| cause));
            let is_continued = |run: &&mut OpenRun| {
                run.cpu == cpu && run.segment.time.end == segment.time.start && run.task.name == task.name
            };
            if let Some(OpenRun { segment: run, .. }) = thread
                .value
                .open_run
                .as_mut()
                .filter(is_continued)
                .filter(|_| range.start < self.emitter.coverage.range.end)
            {
                run.time.end = segment.time.end;
                run.irq += segment.irq;
                run.steal += segment.steal;
                continue;
            }
            self.emitter.close_run(thread);
            let span = StateSpan::new(segment.get_sleep_range(), task, ThreadState::Runnable);
            if let Some((cause, waker)) = cause {
                let wait_channel = cause.wait_channel.as_deref();
                self.emitter.emit(
                    thread,
                    StateSpan { state: ThreadState::from_cause(cause), waker: waker.as_ref(), wait_channel, ..span },
                );
            }
            let wait = StateSpan { time: segment.get_wait_range(), cpu: Some(cpu), ..span };
            if let Some(throttled) = throttled_ranges.find(cpu, segment) {
                let quota_cgroup = quota_cgroups.get(&(Some(cpu), Some(segment.time.start))).map(|cgroup| &**cgroup);
                self.emitter.emit(thread, StateSpan { time: TimeRange::new(wait.time.start, throttled.start), ..wait });
                self.emitter
                    .emit(thread, StateSpan { time: throttled, state: ThreadState::Throttled, quota_cgroup, ..wait });
            }
            self.emitter.emit(thread, wait);
            thread.value.open_run = Some(OpenRun { task: task.clone(), cpu, segment: *segment, has_steal });
        }
        for (task, time, state) in switch_outs {
            self.threads.get_mut(task).lifetime.add_switch_out(time, state);
        }
    }
}

/// Calls `visit` with the spans of the threads of `file` in `range`. Those of one thread are consecutive and in time order.
pub fn visit_thread_states<E: From<Error>>(
    file: &Recording,
    range: TimeRange,
    visit: impl FnMut(&StateSpan) -> Result<(), E>,
) -> Result<(), E> {
    let range = file.get_unique_time(range).intersect(file.get_time());
    let emitter = Emitter { coverage: Coverage::new(file, range), visit, result: Ok(()) };
    let mut builder =
        TimelineBuilder { file, decoder: EventDecoder::default(), threads: ThreadMap::default(), emitter };
    for chunk in file.iter_chunks(range) {
        builder.add_chunk(&chunk?, range);
        if builder.emitter.result.is_err() {
            return builder.emitter.result;
        }
    }
    builder.emitter.coverage.add_missing_ranges(file);
    if !range.is_empty() {
        builder.decoder = EventDecoder::default();
        visit_later_chunks(file, range.end, |chunk| builder.add_chunk(chunk, TimeRange::from_start(range.end)))?;
    }
    for thread in builder.threads.take_all() {
        builder.emitter.finish_thread(thread);
    }
    builder.emitter.result
}
