//! The summary of one recording: what a report shows of it, and what detectors have to go on.

use crate::account::AccountSummary;
use crate::consumers::{ConsumerTime, TimeByConsumer};
use crate::cpu_sums::{CpuSums, LoadSum};
use crate::rows::{Column, CommandRow, CpuRow};
use std::collections::BTreeMap;
use std::sync::Arc;
use unhalted_format::Recording;
use unhalted_model::cgroup::is_within;
use unhalted_model::{Capabilities, Description, Nanos, Tid, TimeRange};

mod command;
mod counters;
mod metrics;
mod pass;
mod task_times;
mod throttling;

pub use metrics::MetricTotal;
pub use pass::{PassOptions, summarize_recording, visit_later_chunks};
pub use throttling::Throttling;

/// What a summary covers. A file that overlaps an earlier one of its host is summarized twice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SummaryScope {
    Everything,
    /// It covers all of the file's time, and adds only the command's tasks to the process table.
    Command,
    /// It covers the time that no earlier file covers, and adds the tasks outside the command.
    Remainder,
}

pub struct RecordingSummary<'a> {
    pub file_index: usize,
    pub file: &'a Recording,
    pub description: &'a Description,
    pub capabilities: &'a Capabilities,
    /// The part of the report's time that the file covers.
    pub time: TimeRange,
    /// In the order of the description's CPUs.
    pub cpus: Vec<CpuSums>,
    /// The load of all of those together.
    pub total_loads: Vec<LoadSum>,
    pub command: Option<CommandRow>,
    /// The run time of each of the command's threads, up to a limit.
    pub command_threads: BTreeMap<Tid, Nanos>,
    /// The consumers of each CPU, and under `None` those whose CPU is unknown.
    pub times_by_cpu: BTreeMap<Option<u32>, TimeByConsumer>,
    /// By cgroup.
    pub throttling: BTreeMap<Arc<str>, Throttling>,
    /// Whether a wait started in bins that were closed when it ended, so that detectors missed a part of it.
    pub has_long_waits: bool,
    /// It is empty in a summary of a remainder.
    pub account: AccountSummary,
    pub marks: Vec<(Nanos, String)>,
    pub metrics: Vec<MetricTotal>,
}

impl RecordingSummary<'_> {
    /// Returns how long its command ran within its time. The file that watches a host can outlast its command.
    pub fn get_command_length(&self) -> Nanos {
        let duration = self.file.closing().and_then(|closing| closing.command_ns).unwrap_or(Nanos(u64::MAX));
        TimeRange::from_length(self.file.get_time().start, duration).intersect(self.time).get_length()
    }

    /// Returns the sum of its command's row, which is all zeros without a command.
    pub fn sum_command(&self) -> Column {
        self.command.as_ref().map(|command| command.row.sum()).unwrap_or_default()
    }

    /// Returns how much of its time is in damaged chunks.
    pub fn get_damaged_time(&self) -> Nanos {
        self.file.get_missing_ranges().into_iter().map(|range| range.intersect(self.time).get_length()).sum()
    }

    /// Whether `cgroup` or one of its ancestors was throttled.
    pub fn is_in_throttled_cgroup(&self, cgroup: Option<&str>) -> bool {
        cgroup.is_some_and(|path| self.throttling.keys().any(|ancestor| is_within(path, ancestor)))
    }

    pub fn get_hostname(&self) -> &str {
        self.description.machine.hostname.as_deref().unwrap_or("?")
    }

    pub fn get_rank(&self) -> Option<u32> {
        Some(self.description.rank.as_ref()?.rank)
    }

    pub fn iter_cpu_rows(&self) -> impl Iterator<Item = &CpuRow> {
        self.cpus.iter().map(|sums| &sums.row)
    }

    pub fn get_cpu_row(&self, cpu: u32) -> Option<&CpuRow> {
        Some(&self.cpus[self.description.cpus.get_index(cpu)?].row)
    }

    fn get_cpu_row_mut(&mut self, cpu: u32) -> Option<&mut CpuRow> {
        Some(&mut self.cpus[self.description.cpus.get_index(cpu)?].row)
    }

    /// Returns the consumers of `cpu`, the longest run time first.
    pub fn list_top_cpu_consumers(&self, cpu: u32) -> Vec<ConsumerTime> {
        self.times_by_cpu.get(&Some(cpu)).map(TimeByConsumer::sort_by_run_time).unwrap_or_default()
    }

    /// Returns the consumers of all CPUs, the longest run time first.
    pub fn list_top_consumers(&self) -> Vec<ConsumerTime> {
        let mut all = TimeByConsumer::default();
        for times in self.times_by_cpu.values() {
            all.extend(&times.sort_by_run_time());
        }
        all.sort_by_run_time()
    }
}
