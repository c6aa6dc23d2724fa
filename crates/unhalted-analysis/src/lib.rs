//! From recordings to intervals, tables and reports.
//!
//! This crate has no stable interface. Use the `unhalted` crate.

#![forbid(unsafe_code)]

mod account;
mod attribution;
pub mod bins;
mod buckets;
mod cgroup_pattern;
mod claims;
mod consumer_table;
mod consumers;
mod counter_deltas;
mod cpu_sums;
mod detail;
pub mod detectors;
mod diff;
mod dump_causes;
pub mod episodes;
mod finding;
mod metric_table;
mod recordings;
mod report;
mod resampler;
mod resolutions;
mod rows;
mod state_tables;
mod summary;
pub mod table;
mod thread_states;
mod timeline;

pub use account::{
    Cause, CgroupAccount, CgroupTimes, CgroupUpdate, Holder, Latencies, Sleep, Stall, StateSpan, ThreadAccount,
    ThreadSelector, ThreadState, ThreadTimes, ThrottledRanges, TimeKind, WakerThread, Wakeups, WorstWait, sum_by_key,
    visit_thread_states,
};
pub use buckets::{RowBuckets, RowKey};
pub use cgroup_pattern::CgroupPattern;
pub use consumer_table::Consumer;
pub use consumers::ConsumerTime;
pub use counter_deltas::CounterDelta;
pub use detail::{Detail, DetailSlice, DetailSpan, Details};
pub use diff::{Change, ChangeCause, Comparison, Verdict, compare_runs};
pub use dump_causes::DumpCause;
pub use finding::{Finding, Kind, Unchecked};
pub use recordings::{Cut, Recordings};
pub use report::{BusyTime, Report, ReportOptions};
pub use resampler::Interval;
pub use resolutions::Resolutions;
pub use rows::{Column, CommandRow, CpuRow, Row};
pub use summary::MetricTotal;
pub use thread_states::visit_all_thread_states;
pub use timeline::{Slice, TimelineEvent, visit_timeline};
