//! Finds the part of each wait in a chunk that was due to a CPU quota, so that every reader gets the same value.
//!
//! The probe reports each time range in which a cgroup was throttled on a CPU. A wait is throttled where it overlaps a
//! range of its task's cgroup, or of an ancestor. For example, a wait from 20 to 102 ms and a range from 21 to 100 ms
//! give 79 ms of throttling, and a tail of 2 ms. Without those ranges, `cpu.stat` gives an estimate.

use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::{CHUNK_LENGTH, Chunk, EventDecoder};
use unhalted_model::cgroup::iter_ancestors;
use unhalted_model::{
    Nanos, Segment, Throttle, ThrottledWait, TimeRange, Timestamp, TraceEvent, merge_ranges, visit_task_segments,
};

/// A range is kept for this long, for the waits that have not ended yet.
const RANGE_TTL: Nanos = Nanos::from_millis(30_000);
/// The kernel starts to time a throttling within this long of stopping the task.
const MAX_START_DELAY: Nanos = Nanos(100_000);
/// Without ranges, a shorter wait is not taken for throttling.
const MIN_ESTIMATED_WAIT: Nanos = Nanos::from_millis(1);

/// By cgroup, each CPU and time range in which it was throttled.
#[derive(Default)]
pub struct ThrottleRanges(FxHashMap<Arc<str>, Vec<(u32, TimeRange)>>);

/// Returns, for each task of `chunk`, those of `entries` whose cgroup contains it.
fn select_by_task<'a, T>(chunk: &Chunk, entries: &'a FxHashMap<Arc<str>, T>) -> Vec<Vec<(&'a Arc<str>, &'a T)>> {
    let select = |path: &str| iter_ancestors(path).filter_map(|ancestor| entries.get_key_value(ancestor)).collect();
    chunk.get_tasks().iter().map(|task| task.cgroup.as_deref().map_or_else(Vec::new, select)).collect()
}

/// Returns the parts of `wait`, which ended on `cpu`, that lie in `ranges`. Those are sorted by their ends.
fn find_overlaps(ranges: &[(u32, TimeRange)], cpu: u32, wait: TimeRange) -> impl Iterator<Item = TimeRange> {
    let later = &ranges[ranges.partition_point(|(_, range)| range.end <= wait.start)..];
    // A task cannot run before the end of its throttling, but it can then migrate.
    let applies =
        move |(range_cpu, range): &&(u32, TimeRange)| *range_cpu == cpu || range.start <= wait.start + MAX_START_DELAY;
    let ended = later.iter().take_while(move |(_, range)| range.end <= wait.end + MAX_START_DELAY);
    ended.filter(applies).map(move |(_, range)| range.intersect(wait)).filter(|overlap| !overlap.is_empty())
}

impl ThrottleRanges {
    pub fn add(&mut self, cgroup: Arc<str>, cpu: u32, time: TimeRange) {
        self.0.entry(cgroup).or_default().push((cpu, time));
    }

    /// Returns the cgroups with a range that has ended since `time`, or shortly before it and may have been reported late.
    pub fn iter_cgroups_since(&self, time: Timestamp) -> impl Iterator<Item = &Arc<str>> {
        let is_recent = move |(_, range): &(u32, TimeRange)| range.end + CHUNK_LENGTH >= time;
        self.0.iter().filter(move |(_, ranges)| ranges.iter().rev().any(is_recent)).map(|(cgroup, _)| cgroup)
    }

    pub fn add_throttled_waits(&mut self, chunk: &mut Chunk) {
        self.0.retain(|_, ranges| {
            ranges.retain(|(_, range)| range.end + RANGE_TTL > chunk.get_time().start);
            ranges.sort_by_key(|(_, range)| range.end);
            !ranges.is_empty()
        });
        if self.0.is_empty() {
            return;
        }
        let ranges_by_task = select_by_task(chunk, &self.0);
        if ranges_by_task.iter().all(Vec::is_empty) {
            return;
        }
        add_waits(chunk, |event, waits| {
            let TraceEvent::Segments { cpu, segments, .. } = *event else { return };
            visit_task_segments(segments, |task, segment| {
                let mut overlaps = Vec::new();
                for (cgroup, ranges) in &ranges_by_task[task.to_usize()] {
                    overlaps
                        .extend(find_overlaps(ranges, cpu, segment.get_wait_range()).map(|overlap| (overlap, *cgroup)));
                }
                let Some(&(_, cgroup)) = overlaps.iter().max_by_key(|(overlap, _)| overlap.get_length()) else {
                    return;
                };
                overlaps.sort_unstable_by_key(|(overlap, _)| overlap.start);
                let merged = merge_ranges(overlaps.iter().map(|(overlap, _)| *overlap));
                let throttled = merged.iter().map(|range| range.get_length()).sum();
                let tail = merged.last().map(|last| segment.time.start - last.end);
                waits.push((
                    segment.time,
                    ThrottledWait { task, cpu: Some(cpu), cgroup: cgroup.clone(), throttled, tail },
                ));
            });
        });
    }
}

/// Estimates the throttled waits from `throttles`, the chunk's polls of `cpu.stat`. A timed wait is only estimated if
/// `needs_estimate` accepts its segment.
pub fn estimate_throttled_waits(
    chunk: &mut Chunk,
    throttles: Vec<(TimeRange, Throttle)>,
    needs_estimate: impl Fn(&Segment) -> bool,
) {
    let mut polls_by_cgroup = FxHashMap::<_, Vec<_>>::default();
    for (time, throttle) in throttles {
        polls_by_cgroup.entry(throttle.cgroup).or_default().push((time, throttle.throttled));
    }
    if polls_by_cgroup.is_empty() {
        return;
    }
    let polls_by_task = select_by_task(chunk, &polls_by_cgroup);
    // Returns the cgroup of a task that was throttled for longest, with that time, by `get_amount` of each poll.
    let find_longest = |task: usize, get_amount: &dyn Fn(TimeRange, Nanos) -> Nanos| {
        let sum_polls =
            |polls: &[(TimeRange, Nanos)]| polls.iter().map(|(time, amount)| get_amount(*time, *amount)).sum::<Nanos>();
        let sums = polls_by_task[task].iter().map(|(cgroup, polls)| (sum_polls(polls), (*cgroup).clone()));
        sums.max().filter(|(amount, _)| *amount > Nanos::ZERO)
    };
    add_waits(chunk, |event, waits| match *event {
        TraceEvent::TaskTime { time, delta } => {
            let longest = find_longest(delta.task.to_usize(), &|poll_time, amount| poll_time.prorate(amount, time));
            if let (Some((amount, cgroup)), Some(wait)) = (longest, delta.wait) {
                waits.push((
                    time,
                    ThrottledWait { task: delta.task, cpu: delta.cpu, cgroup, throttled: amount.min(wait), tail: None },
                ));
            }
        }
        TraceEvent::Segments { cpu, segments, .. } => visit_task_segments(segments, |task, segment| {
            // The kernel counts a throttling when it ends.
            let get_amount = |poll_time: TimeRange, amount| {
                if poll_time.overlaps(segment.get_wait_range()) { amount } else { Nanos::ZERO }
            };
            if segment.wait >= MIN_ESTIMATED_WAIT
                && needs_estimate(segment)
                && let Some((amount, cgroup)) = find_longest(task.to_usize(), &get_amount)
            {
                let throttled = amount.min(segment.wait);
                waits.push((
                    segment.time,
                    ThrottledWait { task, cpu: Some(cpu), cgroup, throttled, tail: Some(Nanos::ZERO) },
                ));
            }
        }),
        _ => {}
    });
}

/// Adds to `chunk` what `collect` appends for each of its events.
fn add_waits(chunk: &mut Chunk, mut collect: impl FnMut(&TraceEvent, &mut Vec<(TimeRange, ThrottledWait)>)) {
    let mut waits = Vec::new();
    EventDecoder::default().decode(chunk, chunk.get_time(), |event| collect(event, &mut waits));
    for (time, wait) in waits {
        chunk.add_throttled_wait(time, wait);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_range(start_ms: u64, end_ms: u64) -> TimeRange {
        TimeRange::new(Timestamp(start_ms * 1_000_000), Timestamp(end_ms * 1_000_000))
    }

    #[test]
    fn other_cpu_applies_only_to_a_wait_that_it_has_stopped() {
        let ranges = [(1, create_range(20, 100)), (0, create_range(150, 200))];
        let find = |cpu, wait| find_overlaps(&ranges, cpu, wait).collect::<Vec<_>>();
        assert_eq!(find(1, create_range(18, 102)), [create_range(20, 100)]);
        assert_eq!(find(0, create_range(20, 102)), [create_range(20, 100)]);
        assert_eq!(find(0, create_range(30, 34)), []);
        assert_eq!(find(1, create_range(140, 204)), []);
    }
}
