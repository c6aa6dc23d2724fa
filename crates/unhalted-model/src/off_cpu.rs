//! Why a thread was off its CPU. These structs are stored by position, so never change their fields.
//!
//! Between two segments, a thread first sleeps and then waits for a CPU. The later segment has both lengths:
//!
//! ```text
//! | segment | sleep ............... | wait ..................................... | segment |
//!           ^ switch-out            ^ wakeup        | throttled ...... | tail .. ^ switch-in
//! ```

use crate::{Nanos, TaskIndex};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum OffCpuState {
    /// It stayed runnable.
    Preempted,
    /// In a recording without wakeups, this includes `Blocked`.
    Sleeping,
    /// In uninterruptible sleep, which `ps` shows as D.
    Blocked,
    /// It did not exist yet.
    New,
    Exited,
}

/// What ended a sleep. A chunk identifies a task by [`TaskIndex`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Waker<T = TaskIndex> {
    Task(T),
    /// The sleep was timed, or has timed out.
    Timer,
    /// The name of an IRQ or a softirq.
    Interrupt(Arc<str>),
}

impl<T> Waker<T> {
    pub fn map_task<U>(&self, convert: impl FnOnce(&T) -> U) -> Waker<U> {
        match self {
            Self::Task(task) => Waker::Task(convert(task)),
            Self::Timer => Waker::Timer,
            Self::Interrupt(name) => Waker::Interrupt(name.clone()),
        }
    }

    pub fn get_task(&self) -> Option<&T> {
        if let Self::Task(task) = self { Some(task) } else { None }
    }

    /// Returns the name of the interrupt, unless it is a task.
    pub fn get_interrupt_name(&self) -> Option<&str> {
        match self {
            Self::Task(_) => None,
            Self::Timer => Some("timer"),
            Self::Interrupt(name) => Some(name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct OffCpuCause {
    pub state: OffCpuState,
    pub waker: Option<Waker>,
    /// The kernel function that it slept in. Only a long sleep has it.
    pub wait_channel: Option<Arc<str>>,
}

/// The part of a task's wait in which the quota of `cgroup` had run out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThrottledWait {
    pub task: TaskIndex,
    pub cpu: Option<u32>,
    /// The task's own cgroup, or an ancestor.
    pub cgroup: Arc<str>,
    pub throttled: Nanos,
    /// For how long the wait went on after the throttling. `None` if this is a part of a task time, and not of one wait.
    pub tail: Option<Nanos>,
}

/// A wait that ended on `cpu`, and whose first `length` was spent in the queue of `previous_cpu`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct MigratedWait {
    pub cpu: u32,
    /// `None` if it is unknown.
    pub previous_cpu: Option<u32>,
    pub length: Nanos,
}

/// The time that a CPU spent in one IRQ or softirq.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InterruptTime {
    pub cpu: u32,
    pub name: Arc<str>,
    /// Whether it handled packets that the interrupted task had sent, as over loopback, which is that task's own work.
    pub is_for_sender: bool,
    pub time: Nanos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Priority {
    /// From -20 to 19, or one of the two constants.
    pub nice: i8,
    pub is_kernel_thread: bool,
}

impl Priority {
    pub const REAL_TIME_NICE: i8 = -21;
    /// For `SCHED_IDLE`.
    pub const IDLE_NICE: i8 = 20;
}
