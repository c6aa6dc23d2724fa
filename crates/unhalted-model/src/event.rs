//! The events of a recording. Every view reads this one stream, whether a file or a running recorder supplies it.
//!
//! The structs that derive `Serialize` are stored by position. Never change their fields; add a kind of event instead.

use crate::{Capabilities, Loss, Nanos, Segment, Source, TaskIndex, TimeRange, Timestamp, Usage, visit_task_segments};
use crate::{InterruptTime, MigratedWait, OffCpuCause, OffCpuState, ThrottledWait};
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;
use std::sync::Arc;

/// A reader requests the events of a time range. It receives the throttled and the migrated waits, then each CPU's
/// segments, mode samples and polls, and then the other kinds. The events of one kind and CPU are in time order.
///
/// Segments are clipped to the requested range. The other events keep their whole `time`, so a reader that sums
/// them applies [`TimeRange::prorate`].
#[derive(Clone, Copy, Debug)]
pub enum TraceEvent<'a> {
    /// Consecutive segments of one CPU. They come in batches, since there can be millions a second.
    Segments {
        cpu: u32,
        track: TrackInfo,
        segments: &'a [Segment],
        causes: &'a [OffCpuCause],
    },
    /// `wait.throttled` is spread evenly over `time`. The part of a timed wait comes once, like the segment that starts
    /// at `wait_end`, and its `time` precedes that.
    ThrottledWait {
        time: TimeRange,
        wait_end: Option<Timestamp>,
        wait: &'a ThrottledWait,
    },
    MigratedWait {
        wait_end: Timestamp,
        wait: &'a MigratedWait,
    },
    /// The last time in the chunk at which `task` left a CPU.
    SwitchOut {
        time: Timestamp,
        task: TaskIndex,
        state: OffCpuState,
    },
    InterruptTime {
        time: TimeRange,
        interrupt: &'a InterruptTime,
    },
    /// The sampling timer interrupted a task. The samples of a chunk that precede the requested range come too.
    ModeSample {
        cpu: u32,
        time: Timestamp,
        is_user_mode: bool,
    },
    Poll(PollEvent<'a>),
    TaskTime {
        time: TimeRange,
        delta: &'a TaskTimeDelta,
    },
    Throttle {
        time: TimeRange,
        throttle: &'a Throttle,
    },
    /// Consecutive increments of the counter with index `counter` in the description. Without `cpu`, it counted the
    /// command or the whole machine.
    Counts {
        counter: usize,
        cpu: Option<u32>,
        increments: &'a [(TimeRange, Increment)],
    },
    Mark {
        time: Timestamp,
        label: &'a str,
    },
}

impl TraceEvent<'_> {
    /// Returns the CPU that it occurred on, if it has one.
    #[inline]
    pub fn get_cpu(&self) -> Option<u32> {
        match *self {
            Self::Segments { cpu, .. } | Self::ModeSample { cpu, .. } | Self::Poll(PollEvent { cpu, .. }) => Some(cpu),
            Self::TaskTime { delta, .. } => delta.cpu,
            Self::ThrottledWait { wait, .. } => wait.cpu,
            Self::InterruptTime { interrupt, .. } => Some(interrupt.cpu),
            Self::Counts { cpu, .. } => cpu,
            _ => None,
        }
    }

    /// Calls `visit` with each task, CPU and task time that this event has in the requested `range`. A segment's wait
    /// counts at the start of the segment.
    #[inline]
    pub fn visit_task_times(&self, range: TimeRange, mut visit: impl FnMut(TaskIndex, Option<u32>, RunWaitTimes)) {
        match *self {
            Self::Segments { cpu, segments, .. } => {
                visit_task_segments(segments, |task, segment| {
                    visit(task, Some(cpu), RunWaitTimes::new(segment.run, segment.wait))
                });
            }
            Self::TaskTime { time, delta } => visit(delta.task, delta.cpu, delta.get_times().prorate(time, range)),
            Self::ThrottledWait { time, wait_end, wait } => {
                let times = RunWaitTimes::from_throttled(wait.throttled);
                match wait_end {
                    Some(wait_end) if !range.contains(wait_end) => {}
                    Some(_) => visit(wait.task, wait.cpu, times),
                    None => visit(wait.task, wait.cpu, times.prorate(time, range)),
                }
            }
            _ => {}
        }
    }

    /// Calls `visit` with each CPU and part of the requested `range` for which this event shows a loss.
    #[inline]
    pub fn visit_losses(
        &self,
        range: TimeRange,
        capabilities: &Capabilities,
        mut visit: impl FnMut(u32, TimeRange, Loss),
    ) {
        match *self {
            Self::Segments { cpu, segments, .. } => {
                for segment in segments {
                    if let Some(loss) = segment.state.get_loss() {
                        visit(cpu, segment.time, loss);
                    }
                }
            }
            Self::Poll(PollEvent { cpu, time, poll, track }) => {
                if poll.times.is_none() {
                    visit(cpu, time.intersect(range), Loss::Everything);
                } else if capabilities.has_all_switches && track.is_none() {
                    visit(cpu, time.intersect(range), Loss::Switches);
                }
            }
            _ => {}
        }
    }
}

/// What holds for all segments of one CPU in a chunk.
#[derive(Clone, Copy, Debug, Default)]
pub struct TrackInfo {
    /// If not, the segments' steal is zero, and their other times include it.
    pub has_steal: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct PollEvent<'a> {
    pub cpu: u32,
    pub time: TimeRange,
    pub poll: &'a Poll,
    /// Set if segments cover the same time.
    pub track: Option<TrackInfo>,
}

/// One CPU's usage between two readings of the source.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Poll {
    pub length: Nanos,
    pub source: Source,
    /// `None` is a gap.
    pub times: Option<CpuTimes>,
    /// The busy time that `top` would have shown.
    pub tick_busy: Option<Nanos>,
}

/// The parts of a [`Usage`] that a recording stores.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CpuTimes {
    pub busy: Nanos,
    pub steal: Option<Nanos>,
    pub irq: Option<Nanos>,
    pub user: Option<Nanos>,
}

impl From<Usage> for CpuTimes {
    fn from(usage: Usage) -> Self {
        Self { busy: usage.busy, steal: usage.steal, irq: usage.irq, user: usage.user }
    }
}

/// A task's time that is in no segment, because it was polled or its segments were aggregated.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TaskTimeDelta {
    pub task: TaskIndex,
    pub cpu: Option<u32>,
    pub run: Nanos,
    pub wait: Option<Nanos>,
}

impl TaskTimeDelta {
    pub fn get_times(&self) -> RunWaitTimes {
        RunWaitTimes::new(self.run, self.wait.unwrap_or_default())
    }
}

/// A cgroup's use of its CPU quota between two polls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Throttle {
    pub cgroup: Arc<str>,
    pub quota: Nanos,
    pub period: Nanos,
    pub period_count: u64,
    pub throttled_period_count: u64,
    /// Summed over the CPUs on which it had runnable tasks.
    pub throttled: Nanos,
}

/// What a counter counted between two readings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Increment {
    /// Already scaled for multiplexing.
    pub count: u64,
    /// The percentage of the time in which the counter ran; 0 is a gap.
    pub coverage: u8,
}

/// The time that one or more tasks ran, and waited for a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RunWaitTimes {
    pub run: Nanos,
    pub wait: Nanos,
    /// The part of `wait` that was due to a CPU quota.
    pub throttled: Nanos,
}

impl RunWaitTimes {
    #[inline]
    pub fn new(run: Nanos, wait: Nanos) -> Self {
        Self { run, wait, throttled: Nanos::ZERO }
    }

    #[inline]
    pub fn from_throttled(throttled: Nanos) -> Self {
        Self { throttled, ..Self::default() }
    }

    #[inline]
    pub fn from_wait(wait: Nanos) -> Self {
        Self::new(Nanos::ZERO, wait)
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self == Self::default()
    }

    /// Spreads the times evenly over `whole`, and returns what falls in `part`.
    #[inline]
    pub fn prorate(self, whole: TimeRange, part: TimeRange) -> Self {
        Self {
            run: whole.prorate(self.run, part),
            wait: whole.prorate(self.wait, part),
            throttled: whole.prorate(self.throttled, part),
        }
    }
}

impl AddAssign for RunWaitTimes {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.run += other.run;
        self.wait += other.wait;
        self.throttled += other.throttled;
    }
}
