//! A recording as a timeline: consecutive segments of one thread are joined into slices, and losses are made explicit.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use unhalted_format::{Chunk, EventDecoder, Recording};
use unhalted_model::{
    CpuState, Description, Error, Loss, Nanos, PollEvent, Segment, Task, TimeRange, TraceEvent, TrackInfo,
};

/// A time range in which one thread had a CPU.
#[derive(Clone, Debug)]
pub struct Slice<'a> {
    pub cpu: u32,
    /// From the switch to the thread until the switch away, on the time axis.
    pub time: TimeRange,
    /// An exec or a rename starts a new slice.
    pub task: Cow<'a, Arc<Task>>,
    /// How long the thread had waited for a CPU, if the recording has timed waits.
    pub wait: Nanos,
    pub irq: Nanos,
    /// If it is unknown, the thread's time includes it.
    pub steal: Option<Nanos>,
}

impl Slice<'_> {
    fn is_continued_by(&self, segment: &Segment, task: &Arc<Task>) -> bool {
        let is_same_name = Arc::ptr_eq(&self.task, task) || self.task.name == task.name;
        self.time.end == segment.time.start && self.task.tid == task.tid && is_same_name
    }

    /// Returns the thread's time, without interrupts and steal.
    #[inline]
    pub fn get_run_time(&self) -> Nanos {
        self.time.get_length() - self.irq - self.steal.unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum TimelineEvent<'a> {
    Slice(&'a Slice<'a>),
    /// The recording lacks data of `cpu`, or the file is damaged.
    Loss {
        cpu: u32,
        time: TimeRange,
        loss: Loss,
    },
    /// From here on, Unix time is `offset_ns` ahead of where the time axis puts it.
    ClockStep {
        offset_ns: i64,
    },
    /// Any event that needs no joining, such as a mark.
    Other(&'a TraceEvent<'a>),
}

struct TimelineBuilder<F, E> {
    visit: F,
    /// The first error from `visit`, which is not called again.
    result: Result<(), E>,
    /// By CPU. A slice stays open until something else has its CPU, which can be in a later chunk.
    open_slices: BTreeMap<u32, Slice<'static>>,
}

impl<F: FnMut(TimelineEvent) -> Result<(), E>, E> TimelineBuilder<F, E> {
    #[inline]
    fn emit(&mut self, event: TimelineEvent) {
        if self.result.is_ok()
            && let Err(error) = (self.visit)(event)
        {
            self.result = Err(error);
        }
    }

    fn handle_loss(&mut self, cpu: u32, time: TimeRange, loss: Loss) {
        if let Some(slice) = self.open_slices.remove(&cpu) {
            self.emit(TimelineEvent::Slice(&slice));
        }
        self.emit(TimelineEvent::Loss { cpu, time, loss });
    }

    /// Reports `time`, for which `file` has no intact chunk.
    fn handle_missing_range(&mut self, file: &Recording, time: TimeRange) {
        let Description { binding, cpus, .. } = file.description();
        let cpus = if file.get_capabilities().has_only_command_switches() { binding } else { cpus };
        if !time.is_empty() {
            for cpu in cpus.iter() {
                self.handle_loss(cpu, time, Loss::Everything);
            }
        }
    }

    fn handle_segments(&mut self, chunk: &Chunk, cpu: u32, track: TrackInfo, segments: &[Segment]) {
        // Within a batch, the slice borrows its task, which saves reference counting at each switch.
        let mut open_slice: Option<Slice> = self.open_slices.remove(&cpu);
        for segment in segments {
            let task = if let CpuState::Task(index) = segment.state { Some(chunk.get_task(index)) } else { None };
            if let Some(slice) = &mut open_slice {
                if let Some(task) = task.filter(|task| slice.is_continued_by(segment, task)) {
                    slice.time.end = segment.time.end;
                    slice.task = Cow::Borrowed(task);
                    slice.wait += segment.wait;
                    slice.irq += segment.irq;
                    slice.steal = slice.steal.map(|steal| steal + segment.steal);
                    continue;
                }
                self.emit(TimelineEvent::Slice(slice));
            }
            let Segment { time, wait, irq, steal, .. } = *segment;
            let steal = track.has_steal.then_some(steal);
            open_slice = task.map(|task| Slice { cpu, time, task: Cow::Borrowed(task), wait, irq, steal });
            if let Some(loss) = segment.state.get_loss() {
                self.emit(TimelineEvent::Loss { cpu, time, loss });
            }
        }
        if let Some(slice) = open_slice {
            self.open_slices.insert(cpu, Slice { task: Cow::Owned(slice.task.into_owned()), ..slice });
        }
    }
}

/// Calls `visit` with the events of `file` in `range`. Those of one CPU are in time order, and the CPUs take turns a
/// chunk at a time.
pub fn visit_timeline<E: From<Error>>(
    file: &Recording,
    range: TimeRange,
    visit: impl FnMut(TimelineEvent) -> Result<(), E>,
) -> Result<(), E> {
    let range = file.get_unique_time(range).intersect(file.get_time());
    let mut builder = TimelineBuilder { visit, result: Ok(()), open_slices: BTreeMap::new() };
    let mut decoder = EventDecoder::default();
    let mut read_until = range.start;
    let mut clock_step_ns = 0;
    for chunk in file.iter_chunks(range) {
        let chunk = chunk?;
        builder.handle_missing_range(file, TimeRange::new(read_until, chunk.get_time().start));
        read_until = chunk.get_time().end;
        if chunk.get_clock_step_ns() != clock_step_ns {
            clock_step_ns = chunk.get_clock_step_ns();
            builder.emit(TimelineEvent::ClockStep { offset_ns: clock_step_ns });
        }
        decoder.decode(&chunk, range, |event| match *event {
            TraceEvent::Segments { cpu, track, segments, .. } => builder.handle_segments(&chunk, cpu, track, segments),
            TraceEvent::Poll(PollEvent { track: None, .. }) => {
                event.visit_losses(range, file.get_capabilities(), |cpu, time, loss| {
                    builder.handle_loss(cpu, time, loss)
                });
            }
            _ => builder.emit(TimelineEvent::Other(event)),
        });
        if builder.result.is_err() {
            return builder.result;
        }
    }
    builder.handle_missing_range(file, TimeRange::new(read_until, range.end));
    for slice in std::mem::take(&mut builder.open_slices).values() {
        builder.emit(TimelineEvent::Slice(slice));
    }
    builder.result
}
