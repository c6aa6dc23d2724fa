//! The heaviest consumers in each step of time, for the whole report and optionally for each of its rows.
//!
//! A step keeps its heaviest processes, then the heaviest names of the rest, then one sum of all that remains. So its
//! size is bounded and its total is exact.

use crate::consumer_table::ConsumerTable;
use crate::consumers::{ConsumerTime, TimeByConsumer};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use unhalted_model::{Nanos, RunWaitTimes};

/// The most processes that a step keeps, and the most names.
const MAX_KEPT: usize = 30;
/// Limits for all rows together. Steps are lengthened to meet the first, and keep fewer consumers to meet the second.
const MAX_ROW_STEPS: usize = 16_000;
const MAX_ROW_ENTRIES: usize = 160_000;

/// A row of a report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RowKey {
    /// A CPU.
    Cpu {
        /// The index of its host.
        host: usize,
        /// The kernel's number.
        cpu: u32,
    },
    /// The command of the recording with this index.
    Command(usize),
}

/// The heaviest consumers of each row, over time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RowBuckets {
    /// The length of a step: a multiple of [`Resolutions::bucket_length`](crate::Resolutions::bucket_length).
    pub step: Nanos,
    /// Each row's steps. Rows and trailing steps in which nothing ran are absent.
    pub rows: FxHashMap<RowKey, Vec<Vec<ConsumerTime>>>,
}

#[derive(Debug, Default)]
struct OpenBucket {
    all: TimeByConsumer,
    rows: FxHashMap<RowKey, TimeByConsumer>,
}

#[derive(Debug, Default)]
pub struct Buckets {
    open: BTreeMap<usize, OpenBucket>,
    pub all: Vec<Vec<ConsumerTime>>,
    pub by_row: RowBuckets,
    /// How many buckets make a row's step; 0 if rows are not kept.
    buckets_per_row_step: usize,
    kept_per_row_step: usize,
}

impl Buckets {
    /// `row_count` is 0 if only the whole report's buckets are needed.
    pub fn new(bucket_count: usize, bucket_length: Nanos, row_count: usize) -> Self {
        let buckets_per_row_step = (row_count * bucket_count).div_ceil(MAX_ROW_STEPS).min(bucket_count);
        let row_step_count = row_count * bucket_count.div_ceil(buckets_per_row_step.max(1));
        Self {
            open: BTreeMap::new(),
            all: vec![Vec::new(); bucket_count],
            by_row: RowBuckets {
                step: bucket_length.multiply(buckets_per_row_step as u64),
                rows: FxHashMap::default(),
            },
            buckets_per_row_step,
            kept_per_row_step: (MAX_ROW_ENTRIES / 2 / row_step_count.max(1)).clamp(1, MAX_KEPT),
        }
    }

    pub fn add(&mut self, index: usize, rows: [Option<RowKey>; 2], consumer: u32, times: RunWaitTimes) {
        let bucket = self.open.entry(index).or_default();
        bucket.all.add(consumer, times);
        for row in rows.into_iter().flatten().filter(|_| self.buckets_per_row_step > 0) {
            bucket.rows.entry(row).or_default().add(consumer, times);
        }
    }

    /// Reduces the buckets before `end` to their heaviest consumers. They can still be added to.
    pub fn close_before(&mut self, end: usize, table: &mut ConsumerTable) {
        let still_open = self.open.split_off(&end);
        for (index, bucket) in std::mem::replace(&mut self.open, still_open) {
            let Some(closed) = self.all.get_mut(index) else { continue };
            merge_into(closed, bucket.all, MAX_KEPT, table);
            for (row, times) in bucket.rows {
                let steps = self.by_row.rows.entry(row).or_default();
                let step_index = index / self.buckets_per_row_step;
                steps.resize(steps.len().max(step_index + 1), Vec::new());
                merge_into(&mut steps[step_index], times, self.kept_per_row_step, table);
            }
        }
    }
}

/// Adds `times` to `step`, which ends up with at most `kept_count` processes, as many names, and a sum of the rest.
fn merge_into(step: &mut Vec<ConsumerTime>, mut times: TimeByConsumer, kept_count: usize, table: &mut ConsumerTable) {
    times.extend(&*step);
    *step = table.sum_by_process(&times.sort_by_run_time());
    if step.len() > 2 * kept_count + 1 {
        *step = table.sum_by_name(step, |rank, _| rank >= kept_count);
    }
    if step.len() > 2 * kept_count + 1 {
        let consumer = table.intern_others(table.get(&step[2 * kept_count]).file);
        let mut others = ConsumerTime { consumer, ..ConsumerTime::default() };
        for entry in step.drain(2 * kept_count..) {
            others.add(&entry);
        }
        step.push(others);
    }
    step.shrink_to_fit();
}
