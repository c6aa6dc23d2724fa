//! Divides a report's time into up to ten batches, of whole periods if its load has one, and sums its values in each.

use super::statistics::{MIN_BATCH_COUNT, Samples};
use crate::consumers::ConsumerTime;
use crate::detectors::Detector;
use crate::detectors::gap::GapDetector;
use crate::report::Report;
use crate::rows::Column;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use unhalted_model::Nanos;

const MAX_BATCH_COUNT: usize = 10;

pub type SamplesByName<'a> = BTreeMap<&'a Arc<str>, Samples>;
pub type IsKnown = fn(&crate::CpuRow) -> bool;
pub type GetValue = fn(&Column) -> Option<f64>;

/// A report, and the percentages of a CPU of each of its process names.
pub struct Run<'a> {
    pub report: &'a Report,
    pub running: SamplesByName<'a>,
    pub waiting: SamplesByName<'a>,
    pub runnable: SamplesByName<'a>,
    pub throttled: SamplesByName<'a>,
}

impl<'a> Run<'a> {
    pub fn new(report: &'a Report) -> Self {
        Self {
            report,
            running: report.collect_process_batches(|entry| entry.run),
            waiting: report.collect_process_batches(|entry| entry.wait),
            runnable: report.collect_process_batches(ConsumerTime::get_runnable),
            throttled: report.collect_process_batches(|entry| entry.throttled),
        }
    }

    /// Returns the entry for `name` in one of its maps, or zeros if no such process ran.
    pub fn get_samples(&self, by_name: &SamplesByName, name: &Arc<str>) -> Samples {
        by_name.get(name).cloned().unwrap_or_else(|| self.report.create_zero_batches())
    }
}

impl Report {
    /// Returns each batch as a range of steps of length `step`; none if those are too long. The last step, which can be
    /// short, is in no batch.
    fn split_into_batches(&self, step: Nanos) -> Vec<Range<usize>> {
        let total_ns = step.0 * self.resolutions.count_steps(step).saturating_sub(1) as u64;
        let mut batch_count = MAX_BATCH_COUNT as u64;
        let mut batch_ns = total_ns / batch_count;
        // Batches that are no multiple of the load's period would vary, however steady the load.
        let mut periods = self.findings.iter().filter_map(|finding| finding.period);
        if let Some(period) = periods.find(|period| *period >= step && total_ns / period.0 >= MIN_BATCH_COUNT as u64) {
            let period_count = total_ns / period.0;
            batch_ns = period.0 * (period_count / batch_count).max(1);
            batch_count = batch_count.min(period_count);
        }
        if batch_ns < step.0 {
            return Vec::new();
        }
        let get_boundary = |batch: u64| ((batch * batch_ns + step.0 / 2) / step.0) as usize;
        (0..batch_count).map(|batch| get_boundary(batch)..get_boundary(batch + 1)).collect()
    }

    pub(super) fn collect_machine_batches(&self, get_value: GetValue, is_known: IsKnown) -> Samples {
        let rows = self.cpus.iter().filter(|cpu| is_known(cpu)).map(|cpu| &cpu.row.columns);
        let mut batch_values = Vec::new();
        for steps in self.split_into_batches(self.resolutions.column_length) {
            batch_values.extend(get_value(&Column::sum(rows.clone().flat_map(|columns| &columns[steps.clone()]))));
        }
        Samples::from_batches(get_value(&Column::sum(rows.flatten())), batch_values)
    }

    /// Returns the batches of a process that never ran.
    fn create_zero_batches(&self) -> Samples {
        Samples::from_batches(Some(0.0), vec![0.0; self.split_into_batches(self.resolutions.bucket_length).len()])
    }

    /// Whether so much is missing that processes would seem to have used less.
    pub(super) fn has_large_gaps(&self) -> bool {
        let gaps = self.findings.iter().filter(|finding| finding.kind == GapDetector::get_kind());
        gaps.map(|gap| gap.cost).sum::<Nanos>().multiply(50) > self.resolutions.get_length()
    }

    /// Returns the percentage of a CPU that `get_time` selects, for each process name.
    fn collect_process_batches(&self, get_time: fn(&ConsumerTime) -> Nanos) -> SamplesByName<'_> {
        let get_name = |entry: &ConsumerTime| &self.consumers[entry.consumer as usize].name;
        let mut by_name = SamplesByName::new();
        for entry in &self.processes {
            let batches = by_name.entry(get_name(entry)).or_insert_with(|| self.create_zero_batches());
            *batches.overall.get_or_insert(0.0) += get_time(entry).percent_of(self.covered_time);
        }
        for (index, steps) in self.split_into_batches(self.resolutions.bucket_length).into_iter().enumerate() {
            let length = self.resolutions.bucket_length.multiply(steps.len() as u64);
            for entry in self.buckets[steps].iter().flatten() {
                if let Some(batches) = by_name.get_mut(get_name(entry)) {
                    batches.values[index] += get_time(entry).percent_of(length);
                }
            }
        }
        by_name
    }

    pub(super) fn has_waits(&self) -> bool {
        self.cpus.iter().any(|cpu| cpu.has_wait) || self.commands.iter().any(|command| command.has_wait)
    }

    /// Returns the percentage of a CPU in each batch. `buckets` is empty if all are zero.
    pub(super) fn sum_buckets_by_batch(&self, buckets: &[Nanos]) -> Vec<f64> {
        let sum_batch = |steps: Range<usize>| {
            let length = self.resolutions.bucket_length.multiply(steps.len() as u64);
            buckets.get(steps).unwrap_or_default().iter().copied().sum::<Nanos>().percent_of(length)
        };
        self.split_into_batches(self.resolutions.bucket_length).into_iter().map(sum_batch).collect()
    }
}
