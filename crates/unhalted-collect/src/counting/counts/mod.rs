//! Turns two raw readings into counts, scaled for the time in which an event was not on the PMU.
//!
//! The kernel reports a raw count with two times: how long the event was enabled, and how long it was running. They
//! differ when events are multiplexed. A count of 100 that ran for 1 s of 3 s is reported as 300, with a coverage of
//! 33%.
//!
//! On a hybrid machine a task has one reading for each core type, and each runs only while the task is on that type.
//! These readings are added first and scaled together: 900 in 1 s and 100 in 1 s, of 4 s in total, give 2,000.

mod combine;

use crate::Event;
use crate::events::Term;
use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;
use unhalted_model::Nanos;

/// One event's cumulative values, or their change, for one target: a CPU, a thread with its descendants, or a PMU.
#[derive(Clone, Copy, Debug, Default)]
pub struct CounterReading {
    /// The event's index in its set.
    pub event: usize,
    pub cpu: Option<u32>,
    /// The thread that it was opened for, unless that is the calling thread.
    pub tid: Option<NonZeroU32>,
    pub raw_count: u64,
    /// The time for which it should have counted.
    pub enabled_ns: u64,
    /// The time for which it did count.
    pub running_ns: u64,
    /// Changes whenever counts are lost. In a delta it is 0 or 1.
    pub loss_count: u64,
    /// The time for which its tasks ran after the kernel had removed their events. It only lowers the coverage.
    pub detached_ns: u64,
    pub scaling_mode: ScalingMode,
    /// Its part in a derived event.
    pub(crate) term: Option<Term>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ScalingMode {
    /// Extrapolated from the running time to the enabled time.
    #[default]
    Linear,
    /// Not extrapolated, because the missed time is not comparable: for example, the task was on another core type.
    Partial,
    /// One of a task's readings for every core type. Their sum is extrapolated.
    HybridPart,
    /// An instantaneous value, which is not subtracted.
    Snapshot,
    /// Left out, because its CPU has not been online yet.
    Absent,
}

impl CounterReading {
    /// Creates a reading that covers all of `elapsed_ns`.
    pub fn from_exact_count(event: usize, cpu: Option<u32>, raw_count: u64, elapsed_ns: u64) -> Self {
        Self { event, cpu, raw_count, enabled_ns: elapsed_ns, running_ns: elapsed_ns, ..Self::default() }
    }

    /// Returns the change since `before`, with [`ScalingMode::Linear`] applied.
    pub fn subtract(&self, before: &Self) -> Self {
        let enabled_ns = self.enabled_ns.saturating_sub(before.enabled_ns);
        let detached_ns = self.detached_ns.saturating_sub(before.detached_ns);
        if self.loss_count != before.loss_count {
            return Self { raw_count: 0, enabled_ns, running_ns: 0, loss_count: 1, detached_ns, ..*self };
        }
        let mut running_ns = self.running_ns.saturating_sub(before.running_ns);
        // A reading for one core type has only its share of the enabled time, and may run for longer.
        if !matches!(self.scaling_mode, ScalingMode::Partial | ScalingMode::HybridPart) {
            running_ns = running_ns.min(enabled_ns);
        }
        let delta = self.raw_count.saturating_sub(before.raw_count);
        let raw_count = match self.scaling_mode {
            ScalingMode::Snapshot => self.raw_count,
            ScalingMode::Linear if running_ns < enabled_ns => scale_count(delta, enabled_ns, running_ns),
            _ => delta,
        };
        Self { raw_count, enabled_ns, running_ns, loss_count: 0, detached_ns, ..*self }
    }
}

/// Returns `count * numerator / denominator`, without intermediate overflow.
#[inline]
pub(crate) fn scale_count(count: u64, numerator: u64, denominator: u64) -> u64 {
    Nanos(count).scale_by_ratio(Nanos(numerator), Nanos(denominator)).0
}

/// Returns whether a task's event on a hybrid machine was multiplexed. Migrating between core types loses a little
/// running time too, so 1% is tolerated.
fn is_hybrid_multiplexed(deltas: &[CounterReading], running_ns: u64, enabled_ns: u64) -> bool {
    deltas.iter().all(|delta| delta.scaling_mode == ScalingMode::HybridPart) && running_ns < enabled_ns / 100 * 99
}

/// An event's count before scaling, with its time on and off the PMU.
#[derive(Clone, Copy)]
pub struct UnscaledCount {
    pub value: Option<u64>,
    pub running_ns: u64,
    pub missed_ns: u64,
}

/// Whether a count has a value, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The count has a value.
    Counted,
    /// The event was never scheduled on a counter, or its source has not been updated yet.
    NotCounted,
    /// Counts were lost, as when a CPU goes offline.
    Gap,
    /// The event cannot be counted; see [`EventSet::why_unsupported`](crate::EventSet::why_unsupported).
    Unsupported,
}

/// One event's count over a time range.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Count {
    /// The value in the event's unit. If `coverage` is below 1, it is an estimate.
    pub value: Option<f64>,
    /// The same as a raw integer count, before it is multiplied by [`Event::scale`].
    pub steps: Option<u64>,
    /// Whether there is a value, and if not, why.
    pub status: Status,
    /// The fraction of the time, from 0 to 1, in which the event was counted.
    pub coverage: f64,
    /// The time in which the event was counted, summed over CPUs and threads.
    pub running: Nanos,
}

/// The counts of an [`EventSet`](crate::EventSet) over a time range. An `event` parameter is an index into the set.
#[derive(Clone, Debug)]
pub struct Counts {
    events: Arc<[Event]>,
    time_range: Range<Nanos>,
    /// The part of `time_range` whose counts were discarded.
    paused: Nanos,
    /// Sorted by event and CPU.
    deltas: Vec<CounterReading>,
}

impl Counts {
    pub(super) fn from_events(events: Arc<[Event]>) -> Self {
        Self { events, time_range: Nanos::ZERO..Nanos::ZERO, paused: Nanos::ZERO, deltas: Vec::new() }
    }

    /// Stores the change from `before` to `after`, reusing the allocation.
    pub(super) fn set_deltas(&mut self, before: &[CounterReading], after: &[CounterReading], time_range: Range<Nanos>) {
        let present = after.iter().zip(before).filter(|(after, _)| after.scaling_mode != ScalingMode::Absent);
        self.deltas.clear();
        self.deltas.extend(present.map(|(after, before)| after.subtract(before)));
        self.deltas.sort_unstable_by_key(|delta| (delta.event, delta.cpu));
        self.time_range = time_range;
    }

    /// Returns the total of `event` as an integer in its [`Event::integer_unit`]; `None` if any of its CPUs has a gap.
    #[inline]
    pub fn integer(&self, event: usize) -> Option<u64> {
        let raw_count = match self.get_deltas(event) {
            [only] if only.scaling_mode == ScalingMode::Linear && only.running_ns > 0 && only.term.is_none() => {
                Some(only.raw_count)
            }
            deltas if deltas.iter().any(|delta| delta.loss_count > 0) => None,
            _ => self.total(event).steps,
        };
        Some(self.events[event].to_integer_unit(raw_count?))
    }

    /// Undoes the scaling of `value`, which is the [`Self::integer`] of `event`.
    #[inline]
    pub(super) fn get_unscaled(&self, event: usize, value: Option<u64>) -> UnscaledCount {
        let deltas = self.get_deltas(event);
        let mut enabled_ns = 0;
        let mut running_ns = 0;
        for delta in deltas {
            enabled_ns += delta.enabled_ns;
            running_ns += delta.running_ns;
        }
        let is_linear = |delta: &CounterReading| delta.scaling_mode == ScalingMode::Linear && delta.loss_count == 0;
        if running_ns < enabled_ns
            && (deltas.iter().all(is_linear) || is_hybrid_multiplexed(deltas, running_ns, enabled_ns))
        {
            let value = Some(scale_count(value.unwrap_or(0), running_ns, enabled_ns));
            UnscaledCount { value, running_ns, missed_ns: enabled_ns - running_ns }
        } else {
            UnscaledCount { value, running_ns, missed_ns: 0 }
        }
    }

    /// Returns the events, in the order in which they were added.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Returns the length of the time range.
    pub fn elapsed(&self) -> Nanos {
        self.time_range.end - self.time_range.start - self.paused
    }

    /// Returns the end of the time range, measured from the set's start or last reset.
    pub fn end(&self) -> Nanos {
        self.time_range.end
    }

    /// Returns the total value of the event called `name`; `None` if there is no such event or it has no value.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.total(self.events.iter().position(|event| event.name.eq_ignore_ascii_case(name))?).value
    }

    fn get_deltas(&self, event: usize) -> &[CounterReading] {
        let find_start = |event| self.deltas.partition_point(|delta| delta.event < event);
        &self.deltas[find_start(event)..find_start(event + 1)]
    }

    /// Returns the count of `event` over all CPUs or threads. Those with a gap are excluded, and lower the coverage.
    pub fn total(&self, event: usize) -> Count {
        self.sum_event(event, self.get_deltas(event))
    }

    /// Iterates over the count of `event` on each CPU. An event that is not counted per CPU has one entry, with `None`.
    pub fn by_cpu(&self, event: usize) -> impl Iterator<Item = (Option<u32>, Count)> {
        let deltas = self.get_deltas(event);
        let counts =
            deltas.chunk_by(|a, b| a.cpu == b.cpu).map(move |chunk| (chunk[0].cpu, self.sum_event(event, chunk)));
        counts.chain(deltas.is_empty().then(|| (None, self.total(event))))
    }

    pub(super) fn is_per_cpu(&self, event: usize) -> bool {
        self.get_deltas(event).first().is_some_and(|delta| delta.cpu.is_some())
    }

    /// Returns the count of `event` on `cpu`.
    pub fn on_cpu(&self, event: usize, cpu: u32) -> Count {
        let deltas = self.get_deltas(event);
        let find_start = |cpu| deltas.partition_point(|delta| delta.cpu < Some(cpu));
        self.sum_event(event, &deltas[find_start(cpu)..find_start(cpu + 1)])
    }

    fn sum_event(&self, event: usize, deltas: &[CounterReading]) -> Count {
        let count = sum_deltas(deltas, self.events[event].scale);
        if count.status == Status::Counted && self.paused > Nanos::ZERO && self.elapsed() == Nanos::ZERO {
            return Count { value: None, steps: None, status: Status::NotCounted, coverage: 0.0, ..count };
        }
        count
    }
}

/// Returns whether some terms of a derived event were counted and others were not.
fn lacks_term(deltas: &[CounterReading]) -> bool {
    let mut all_terms = 0u64;
    let mut counted_terms = 0;
    for delta in deltas {
        let bit = delta.term.map_or(0, |term| 1 << term.index);
        all_terms |= bit;
        counted_terms |= if delta.running_ns > 0 { bit } else { 0 };
    }
    counted_terms != 0 && counted_terms != all_terms
}

/// Sums the `deltas` of one event. `scale` converts its raw count to its unit.
pub fn sum_deltas(deltas: &[CounterReading], scale: f64) -> Count {
    let sum = |get_field: fn(&CounterReading) -> u64| deltas.iter().map(get_field).fold(0, u64::saturating_add);
    let enabled_ns = sum(|delta| delta.enabled_ns);
    let running_ns = sum(|delta| delta.running_ns);
    let status = if deltas.is_empty() {
        Status::Unsupported
    } else if running_ns == 0 && sum(|delta| delta.loss_count) > 0 {
        Status::Gap
    } else if (running_ns == 0 && enabled_ns > 0) || lacks_term(deltas) {
        Status::NotCounted
    } else {
        // This includes a task that never ran, whose count is zero.
        Status::Counted
    };
    let weigh = |delta: &CounterReading| i128::from(delta.raw_count) * delta.term.map_or(1, |term| term.weight.into());
    // A difference is negative only by the error of its terms.
    let mut raw_count = deltas.iter().map(weigh).sum::<i128>().clamp(0, u64::MAX.into()) as u64;
    if is_hybrid_multiplexed(deltas, running_ns, enabled_ns) {
        raw_count = scale_count(raw_count, enabled_ns, running_ns);
    }
    let steps = (status == Status::Counted).then_some(raw_count);
    let total_ns = enabled_ns + deltas.iter().map(|delta| delta.detached_ns).max().unwrap_or(0);
    let coverage = if total_ns > 0 { (running_ns as f64 / total_ns as f64).min(1.0) } else { steps.is_some().into() };
    Count { value: steps.map(|count| count as f64 * scale), steps, status, coverage, running: Nanos(running_ns) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Catalog, Root};

    const SECOND_NS: u64 = 1_000_000_000;

    /// Returns the raw count, the coverage in percent and the status.
    fn compute_total(readings: &[CounterReading]) -> (Option<u64>, u64, Status) {
        let events = Catalog::new(&Root::default()).parse("cs").unwrap().into();
        let mut counts = Counts::from_events(events);
        counts.set_deltas(&vec![CounterReading::default(); readings.len()], readings, Nanos(0)..Nanos(SECOND_NS));
        let count = counts.total(0);
        (count.steps, (count.coverage * 100.0).round() as u64, count.status)
    }

    fn create_reading(raw_count: u64, enabled_s: u64, running_s: u64) -> CounterReading {
        CounterReading {
            raw_count,
            enabled_ns: enabled_s * SECOND_NS,
            running_ns: running_s * SECOND_NS,
            ..CounterReading::default()
        }
    }

    fn create_hybrid_reading(raw_count: u64, running_s: u64) -> CounterReading {
        CounterReading { scaling_mode: ScalingMode::HybridPart, ..create_reading(raw_count, 2, running_s) }
    }

    #[test]
    fn multiplexed_count_is_scaled() {
        assert_eq!(compute_total(&[create_reading(100, 3, 1)]), (Some(300), 33, Status::Counted));
        assert_eq!(compute_total(&[create_reading(1 << 62, 2, 1)]).0, Some(1 << 63));
    }

    #[test]
    fn unscheduled_group_is_not_counted() {
        assert_eq!(compute_total(&[create_reading(0, 1, 0)]), (None, 0, Status::NotCounted));
    }

    #[test]
    fn sleeping_task_counts_zero() {
        assert_eq!(compute_total(&[create_reading(0, 0, 0)]), (Some(0), 100, Status::Counted));
    }

    #[test]
    fn event_without_readings_is_unsupported() {
        assert_eq!(compute_total(&[]), (None, 0, Status::Unsupported));
    }

    #[test]
    fn hybrid_readings_are_added() {
        let readings = [create_hybrid_reading(900, 3), create_hybrid_reading(100, 1)];
        assert_eq!(compute_total(&readings), (Some(1_000), 100, Status::Counted));
    }

    #[test]
    fn multiplexed_hybrid_sum_is_scaled() {
        let readings = [create_hybrid_reading(900, 1), create_hybrid_reading(100, 1)];
        assert_eq!(compute_total(&readings), (Some(2_000), 50, Status::Counted));
    }

    #[test]
    fn partial_reading_is_not_scaled() {
        let partial = CounterReading { scaling_mode: ScalingMode::Partial, ..create_reading(900, 2, 1) };
        assert_eq!(compute_total(&[partial]), (Some(900), 50, Status::Counted));
    }

    #[test]
    fn derived_event_needs_every_term() {
        let create_term = |index, weight, reading| CounterReading { term: Some(Term { index, weight }), ..reading };
        let minuend = create_term(0, 4, create_reading(100, 2, 1));
        assert_eq!(compute_total(&[minuend, create_term(1, -1, create_reading(50, 2, 2))]).0, Some(750));
        assert_eq!(compute_total(&[minuend, create_term(1, -1, create_reading(900, 2, 2))]).0, Some(0));
        assert_eq!(compute_total(&[minuend, create_term(1, -1, create_reading(0, 2, 0))]).2, Status::NotCounted);
    }

    #[test]
    fn detached_time_only_lowers_coverage() {
        let detached = CounterReading { detached_ns: 3 * SECOND_NS, ..create_reading(7, 1, 1) };
        assert_eq!(compute_total(&[detached]), (Some(7), 25, Status::Counted));
    }

    #[test]
    fn lost_counts_are_a_gap() {
        let lost = CounterReading { loss_count: 1, ..create_reading(5, 1, 1) };
        assert_eq!(compute_total(&[lost]), (None, 0, Status::Gap));
        assert_eq!(compute_total(&[lost, create_reading(7, 1, 1)]), (Some(7), 50, Status::Counted));
    }
}
