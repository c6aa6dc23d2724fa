//! The value types of unhalted, and the arithmetic on them. Nothing here reads or writes a file.
//!
//! This crate has no stable interface. Use the `unhalted` crate.

#![forbid(unsafe_code)]

mod capabilities;
pub mod cgroup;
pub mod cgroup_ids;
mod cgroup_name;
mod cpu_set;
mod cycles;
mod description;
mod error;
mod event;
mod formula;
mod machine;
pub mod metrics;
mod mode_samples;
mod off_cpu;
mod peak;
mod rank;
mod rollup;
mod sample;
mod segment;
mod source;
pub mod text_table;
mod time;
mod timestamp;
mod usage;

pub use capabilities::Capabilities;
pub use cgroup_name::{CgroupName, CgroupNameMap};
pub use cpu_set::CpuSet;
pub use cycles::{CyclesInIdle, Hardware, MAX_PLAUSIBLE_MHZ, compute_ipc, compute_mhz};
pub use description::{Closing, Counter, Description, Origin, RecordedMetric, Role, Switches, Waits};
pub use error::{Error, Result, Unavailable, suggest_names};
pub use event::{CpuTimes, Increment, Poll, PollEvent, RunWaitTimes, TaskTimeDelta, Throttle, TraceEvent, TrackInfo};
pub use formula::{Formula, Operation};
pub use machine::{Identity, Machine, Place, Topology};
pub use mode_samples::ModeSamples;
pub use off_cpu::{InterruptTime, MigratedWait, OffCpuCause, OffCpuState, Priority, ThrottledWait, Waker};
pub use peak::Peak;
pub use rank::Rank;
pub use rollup::{Consumer, ConsumerKind, Group, Level, list_top_consumers};
pub use sample::{CpuSample, Recorded, Sample, Task, TaskTime};
pub use segment::{CpuState, Loss, Segment, SegmentTimes, TaskIndex, Tid, visit_task_segments};
pub use source::Source;
pub use time::{Nanos, parse_duration, parse_offset};
pub use timestamp::{TimeRange, Timestamp, merge_ranges};
pub use usage::Usage;
