//! A segment is a time range in which one thread, or none, had a CPU. It ends at a context switch or a checkpoint.

use crate::{Nanos, TimeRange};
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

/// A thread's id, as the kernel's scheduler reports it. 0 is the idle task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub u32);

/// An index in a chunk's list of tasks. It has no meaning in another chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskIndex(pub u32);

impl TaskIndex {
    #[inline]
    pub fn to_usize(self) -> usize {
        self.0 as usize
    }
}

/// What had the CPU during a segment. A collector identifies a task by [`Tid`], and a chunk by [`TaskIndex`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CpuState<T> {
    /// In a track that has only a command's switches, this stands for anything but the command.
    Idle,
    Task(T),
    /// The switches were lost, but the total times are known.
    SwitchesLost,
    #[default]
    Unknown,
}

impl CpuState<Tid> {
    #[inline]
    pub fn from_tid(tid: u32) -> Self {
        if tid == 0 { Self::Idle } else { Self::Task(Tid(tid)) }
    }
}

impl<T> CpuState<T> {
    #[inline]
    pub fn map_task<U>(self, convert: impl FnOnce(T) -> U) -> CpuState<U> {
        match self {
            Self::Idle => CpuState::Idle,
            Self::Task(task) => CpuState::Task(convert(task)),
            Self::SwitchesLost => CpuState::SwitchesLost,
            Self::Unknown => CpuState::Unknown,
        }
    }

    #[inline]
    pub fn get_loss(&self) -> Option<Loss> {
        match self {
            Self::SwitchesLost => Some(Loss::Switches),
            Self::Unknown => Some(Loss::Everything),
            Self::Idle | Self::Task(_) => None,
        }
    }
}

/// What a recording lacks for a time range of a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// The total times are known. Users see this as "coarse".
    Switches,
    /// Users see this as a "gap".
    Everything,
}

/// How the length of one or more segments divides. The remainder is idle time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SegmentTimes {
    pub length: Nanos,
    /// Time in tasks, without interrupts and steal.
    pub run: Nanos,
    pub irq: Nanos,
    pub steal: Nanos,
}

impl AddAssign for SegmentTimes {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.length += other.length;
        self.run += other.run;
        self.irq += other.irq;
        self.steal += other.steal;
    }
}

/// A segment as a reader receives it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    pub time: TimeRange,
    pub state: CpuState<TaskIndex>,
    /// Time in tasks, without interrupts and steal.
    pub run: Nanos,
    pub irq: Nanos,
    pub steal: Nanos,
    /// How long the task had waited for a CPU before `time`.
    pub wait: Nanos,
    /// How long the task had been off its CPU before that wait. Without timed waits, this includes the wait.
    pub sleep: Nanos,
    /// Why it had been off its CPU, as an index in the causes of its batch.
    pub cause: Option<u16>,
    /// Whether it starts with a context switch.
    pub is_switch: bool,
}

impl Segment {
    /// Returns the part in `range`, which can be empty. The sleep, the wait and the switch stay with the start of the segment.
    #[inline]
    pub fn clip(&self, range: TimeRange) -> Self {
        if range.contains_range(self.time) { *self } else { self.clip_partial(range) }
    }

    #[inline(never)]
    fn clip_partial(&self, range: TimeRange) -> Self {
        let time = self.time.intersect(range);
        let steal = self.time.prorate(self.steal, range);
        let irq = self.time.prorate(self.irq, range).min(time.get_length() - steal);
        let remainder = time.get_length() - steal - irq;
        let run = match self.state {
            CpuState::Task(_) => remainder,
            _ => self.time.prorate(self.run, range).min(remainder),
        };
        let start = if range.contains(self.time.start) { *self } else { Self::default() };
        Self { time, state: self.state, run, irq, steal, ..start }
    }

    #[inline]
    pub fn get_times(&self) -> SegmentTimes {
        SegmentTimes { length: self.time.get_length(), run: self.run, irq: self.irq, steal: self.steal }
    }

    /// Returns when the task waited for a CPU. It is shorter than `wait` if that started before the time axis.
    #[inline]
    pub fn get_wait_range(&self) -> TimeRange {
        TimeRange::new(self.time.start - self.wait, self.time.start)
    }

    /// Returns when the task slept, likewise.
    #[inline]
    pub fn get_sleep_range(&self) -> TimeRange {
        let end = self.time.start - self.wait;
        TimeRange::new(end - self.sleep, end)
    }
}

/// Calls `visit` with each of `segments` that is a task's.
#[inline]
pub fn visit_task_segments(segments: &[Segment], mut visit: impl FnMut(TaskIndex, &Segment)) {
    // Tasks and idle alternate unpredictably, so they are told apart by a bit mask, and not by a branch for each.
    for group in segments.chunks(u64::BITS as usize) {
        let mut task_mask = 0u64;
        for (index, segment) in group.iter().enumerate() {
            task_mask |= u64::from(matches!(segment.state, CpuState::Task(_))) << index;
        }
        while task_mask != 0 {
            let segment = &group[task_mask.trailing_zeros() as usize];
            if let CpuState::Task(task) = segment.state {
                visit(task, segment);
            }
            task_mask &= task_mask - 1;
        }
    }
}
