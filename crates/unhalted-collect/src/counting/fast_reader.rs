//! The fast path of [`EventSet::values`](crate::EventSet::values): reads with no system call, or with one cheap one.
//!
//! A full read through the backends is the baseline. Each event has a [`ReadMethod`] that gives a cheap raw value, and
//! an offset, which is the event's count at the baseline minus that raw value. A fast read returns their sum.
//!
//! For example, if `instructions` is 400 at the baseline while its hardware counter is at 1,000, the offset is -600.
//! When `rdpmc` later returns 1,250, the count is 650.
//!
//! A fast read fails, and the caller takes a new baseline, if any of these holds:
//!
//! - The baseline is older than its TTL.
//! - The thread was switched out, and an event depends on that, as `task-clock` and `context-switches` do.
//! - A hardware counter was descheduled, so that its count needs scaling.

use super::accounting::get_fault_count;
use super::backends::CounterBackends;
use super::counts::{CounterReading, Counts};
use crate::events::{AccountingEvent, Class, Kind};
use crate::{Event, Target};
use std::ops::Range;
use unhalted_sys::monotonic_ns;
use unhalted_sys::perf::Page;
use unhalted_sys::process::read_thread_rusage;

/// Bounds the drift between the kernel's clocks and `CLOCK_MONOTONIC`, and the delay until hotplug is detected.
const BASELINE_TTL_NS: u64 = 10_000_000;
/// For values that procfs updates in steps of 10 ms.
const FILE_TTL_NS: u64 = 1_000_000;

enum ReadMethod {
    /// The value is constant while the baseline is valid.
    Constant,
    /// The thread's run time, which advances with the clock until the thread is switched out.
    TaskClock,
    /// The set's own clock.
    Elapsed,
    Counter(Counter),
    /// The terms of a derived event, with their weights.
    WeightedSum(Vec<(Counter, i64)>),
    /// The thread's page faults, from `getrusage`.
    Faults(AccountingEvent),
    /// A member of the group of software events, which one `read` call updates together.
    Software {
        group_index: usize,
        member_index: usize,
    },
    /// One of the probe's times, summed over a range of its CPUs.
    Probe {
        time_index: usize,
        cpu_indices: Range<usize>,
        in_microseconds: bool,
    },
}

struct EventReader {
    method: ReadMethod,
    /// Added to the method's raw value, with wrapping. `None` while the event has no value.
    offset: Option<u64>,
}

/// The conditions under which a baseline stays valid.
#[derive(Default)]
struct Validity {
    ttl_ns: Option<u64>,
    ends_at_switch: bool,
}

impl Validity {
    fn limit_ttl(&mut self, max_ttl_ns: u64) {
        self.ttl_ns = Some(self.ttl_ns.map_or(max_ttl_ns, |ttl_ns| ttl_ns.min(max_ttl_ns)));
    }
}

/// A hardware counter, which had been descheduled for `missed_ns` at the baseline.
struct Counter {
    page: Page,
    missed_ns: u64,
}

impl Counter {
    /// Returns the raw count; `None` if it cannot be read, or has been descheduled since the baseline.
    #[inline]
    fn read(&self) -> Option<u64> {
        self.page.read().filter(|reading| reading.missed_ns == self.missed_ns).map(|reading| reading.count)
    }

    /// Makes the kernel's `reading` the baseline, and returns its raw count; `None` if the page does not match it.
    fn set_baseline(&mut self, reading: &CounterReading) -> Option<u64> {
        self.missed_ns = reading.enabled_ns.wrapping_sub(reading.running_ns);
        // The page must be just ahead of the kernel's count, or it is off by the counter's width.
        (self.page.read()?.count.wrapping_sub(reading.raw_count) < 1 << 31).then_some(reading.raw_count)
    }
}

/// Returns the wrapping sum of raw counts times their weights; `None` if a count is missing.
#[inline]
fn sum_weighted(mut terms: impl Iterator<Item = (Option<u64>, i64)>) -> Option<u64> {
    terms.try_fold(0u64, |sum, (count, weight)| Some(sum.wrapping_add(count?.wrapping_mul(weight as u64))))
}

/// Adds `offset` to the weighted sum `raw_value`. A difference is negative only by the error of its terms.
#[inline]
fn add_offset_clamped(offset: u64, raw_value: u64) -> u64 {
    (offset.wrapping_add(raw_value) as i64).max(0) as u64
}

/// Selects the method for `event`, at `index` in its set, and restricts `validity` as that method requires. Returns
/// `None` if the event needs a full read each time.
fn select_method(
    index: usize,
    event: &Event,
    target: &Target,
    backends: &CounterBackends,
    validity: &mut Validity,
) -> Option<ReadMethod> {
    let accounting_event = match &event.kind {
        _ if backends.unsupported.contains_key(&index) => return Some(ReadMethod::Constant),
        Kind::Elapsed => {
            // It never expires, but needs the time.
            validity.limit_ttl(u64::MAX);
            return Some(ReadMethod::Elapsed);
        }
        Kind::Time(kind, _) => {
            let Some(cpu_indices) = backends.cpu_times.get_probe_indices(*kind, index) else {
                validity.limit_ttl(FILE_TTL_NS);
                return backends.cpu_times.is_read_from_file(*kind).then_some(ReadMethod::Constant);
            };
            validity.limit_ttl(BASELINE_TTL_NS);
            return Some(ReadMethod::Probe {
                time_index: *kind as usize,
                cpu_indices,
                in_microseconds: event.scale != 1.0,
            });
        }
        _ if !matches!(target, Target::Thread) => return None,
        Kind::Perf(perf)
            if perf.encodings.iter().all(|encoding| encoding.class == Class::Core) && event.scale == 1.0 =>
        {
            let mut counters =
                backends.perf.map_event_pages(index)?.into_iter().map(|page| Counter { page, missed_ns: 0 });
            if !event.is_derived() {
                return counters.next().filter(|_| counters.next().is_none()).map(ReadMethod::Counter);
            }
            let get_weight = |reading: &CounterReading| reading.term.map_or(1, |term| term.weight.into());
            let weights = backends.perf.iter_last_readings(index).map(get_weight);
            return Some(ReadMethod::WeightedSum(counters.zip(weights).collect()));
        }
        Kind::Perf(perf) => match perf.accounting_event {
            Some(accounting_event) if !event.has_modes => accounting_event,
            _ if event.scale != 1.0 => return None,
            _ => {
                let (group_index, member_index) = backends.perf.find_software_event(index)?;
                return Some(ReadMethod::Software { group_index, member_index });
            }
        },
        Kind::Accounting(accounting_event) => *accounting_event,
        Kind::Missing(_) => return Some(ReadMethod::Constant),
    };
    match accounting_event {
        AccountingEvent::Faults | AccountingEvent::MinorFaults | AccountingEvent::MajorFaults => {
            Some(ReadMethod::Faults(accounting_event))
        }
        AccountingEvent::TaskClock => {
            validity.ends_at_switch = true;
            validity.limit_ttl(BASELINE_TTL_NS);
            Some(ReadMethod::TaskClock)
        }
        AccountingEvent::Switches | AccountingEvent::Migrations | AccountingEvent::Wait => {
            validity.ends_at_switch = true;
            Some(ReadMethod::Constant)
        }
        AccountingEvent::UserTime | AccountingEvent::SystemTime | AccountingEvent::Throttled => None,
    }
}

pub struct FastReader {
    readers: Vec<EventReader>,
    /// Whether there is a baseline, and every method is [`ReadMethod::Counter`].
    has_only_counters: bool,
    /// A page that detects context switches, with its generation at the baseline. `None` if no method needs it.
    switch_page: Option<(Page, Option<u32>)>,
    /// The lifetime of a baseline; `None` if no method needs the time.
    ttl_ns: Option<u64>,
    /// The monotonic time of the baseline; `None` if there is no valid one.
    baseline_time_ns: Option<u64>,
}

impl FastReader {
    /// Returns `None` if any of `events` needs a full read each time.
    pub fn new(target: &Target, events: &[Event], backends: &CounterBackends) -> Option<Self> {
        let mut validity = Validity::default();
        let mut readers = Vec::new();
        for (index, event) in events.iter().enumerate() {
            let method = select_method(index, event, target, backends, &mut validity)?;
            readers.push(EventReader { method, offset: None });
        }
        let switch_page = if validity.ends_at_switch { Some((Page::map_switch_event().ok()?, None)) } else { None };
        Some(Self { readers, has_only_counters: false, switch_page, ttl_ns: validity.ttl_ns, baseline_time_ns: None })
    }

    /// Returns whether the last read left a baseline, which implies that no count was scaled.
    #[inline]
    pub fn has_baseline(&self) -> bool {
        self.baseline_time_ns.is_some()
    }

    /// Discards the baseline. Call it before a full read, and whenever the set's origin changes.
    pub fn invalidate_baseline(&mut self) {
        self.baseline_time_ns = None;
        self.has_only_counters = false;
        if let Some((page, generation)) = &mut self.switch_page {
            *generation = page.read_generation();
        }
    }

    /// Makes `counts` the baseline. They must be from a full read that began at `read_start_ns` and has just ended.
    /// There is no baseline afterwards if a count is scaled, because scaling needs the kernel's times.
    pub fn set_baseline(&mut self, counts: &Counts, backends: &CounterBackends, read_start_ns: u64) {
        let now_ns = monotonic_ns();
        for (event, reader) in self.readers.iter_mut().enumerate() {
            let total = counts.total(event);
            let compute_offset = |raw_value: u64| total.steps.map(|count| count.wrapping_sub(raw_value));
            let mut readings = backends.perf.iter_last_readings(event);
            reader.offset = match &mut reader.method {
                ReadMethod::Constant | ReadMethod::TaskClock => counts.integer(event),
                ReadMethod::Elapsed => counts.integer(event).map(|elapsed_ns| elapsed_ns + (now_ns - read_start_ns)),
                ReadMethod::Faults(kind) => compute_offset(get_fault_count(&backends.accounting.last_usage, *kind)),
                ReadMethod::Software { .. } => readings.next().and_then(|reading| compute_offset(reading.raw_count)),
                ReadMethod::Counter(_) | ReadMethod::WeightedSum(_) | ReadMethod::Probe { .. }
                    if total.coverage != 1.0 =>
                {
                    return;
                }
                ReadMethod::Counter(counter) => {
                    let Some(raw_count) = readings.next().and_then(|reading| counter.set_baseline(reading)) else {
                        return;
                    };
                    compute_offset(raw_count)
                }
                ReadMethod::WeightedSum(terms) => {
                    let terms = terms.iter_mut().zip(readings);
                    let counts = terms.map(|((counter, weight), reading)| (counter.set_baseline(reading), *weight));
                    let Some(raw_value) = sum_weighted(counts) else { return };
                    compute_offset(raw_value)
                }
                ReadMethod::Probe { time_index, cpu_indices, .. } => {
                    let totals = backends.cpu_times.get_probe();
                    totals.and_then(|totals| compute_offset(totals.sum(*time_index, cpu_indices.clone())))
                }
            };
        }
        self.baseline_time_ns = Some(now_ns);
        self.has_only_counters = !self.readers.is_empty()
            && self.readers.iter().all(|reader| matches!(reader.method, ReadMethod::Counter(_)));
    }

    /// Fills `values` if the set has only hardware counters, and returns whether it did. The pages check the calling
    /// thread themselves, so the caller need not.
    #[inline]
    pub fn read_counters(&self, values: &mut [Option<u64>]) -> bool {
        if !self.has_only_counters {
            return false;
        }
        for (reader, value) in self.readers.iter().zip(values) {
            let ReadMethod::Counter(counter) = &reader.method else { return false };
            let Some(offset) = reader.offset else { return false };
            let Some(count) = counter.read() else { return false };
            *value = Some(offset.wrapping_add(count));
        }
        true
    }

    /// Fills `values` for any mix of methods. Returns false if a full read is needed.
    #[inline]
    pub fn read(&self, backends: &mut CounterBackends, values: &mut [Option<u64>]) -> bool {
        let Some(baseline_time_ns) = self.baseline_time_ns else { return false };
        let mut elapsed_ns = 0;
        if let Some(ttl_ns) = self.ttl_ns {
            let now_ns = monotonic_ns();
            elapsed_ns = now_ns - baseline_time_ns;
            if elapsed_ns >= ttl_ns {
                return false;
            }
            backends.cpu_times.update_probe(now_ns);
        }
        // Checked after the clock is read, so that `elapsed_ns` cannot include a switch.
        if let Some((page, generation)) = &self.switch_page
            && (generation.is_none() || page.read_generation() != *generation)
        {
            return false;
        }
        let mut usage = None;
        let mut last_read_group = None;
        for (reader, value) in self.readers.iter().zip(values) {
            let Some(offset) = reader.offset else { continue };
            *value = Some(match &reader.method {
                ReadMethod::Counter(counter) => match counter.read() {
                    Some(count) => offset.wrapping_add(count),
                    None => return false,
                },
                ReadMethod::WeightedSum(terms) => {
                    match sum_weighted(terms.iter().map(|(counter, weight)| (counter.read(), *weight))) {
                        Some(raw_value) => add_offset_clamped(offset, raw_value),
                        None => return false,
                    }
                }
                ReadMethod::Constant => offset,
                ReadMethod::Software { group_index, member_index } => {
                    let needs_read = last_read_group.replace(*group_index) != Some(*group_index);
                    match backends.perf.read_raw_count(*group_index, *member_index, needs_read) {
                        Some(raw_count) => offset.wrapping_add(raw_count),
                        None => return false,
                    }
                }
                ReadMethod::Faults(kind) => {
                    offset.wrapping_add(get_fault_count(usage.get_or_insert_with(|| read_thread_rusage(false)), *kind))
                }
                ReadMethod::TaskClock | ReadMethod::Elapsed => (offset + elapsed_ns).max(value.unwrap_or(0)),
                ReadMethod::Probe { time_index, cpu_indices, in_microseconds } => {
                    let totals = backends.cpu_times.get_probe();
                    let time_ns =
                        offset.wrapping_add(totals.map_or(0, |totals| totals.sum(*time_index, cpu_indices.clone())));
                    if *in_microseconds { time_ns / 1_000 } else { time_ns }
                }
            });
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weighted_sum_follows_its_terms_from_the_baseline() {
        let sum = |first, second| sum_weighted([(Some(first), 4), (second, -1)].into_iter());
        // The count is 30 at a baseline whose raw sum is negative.
        let offset = 30u64.wrapping_sub(sum(100, Some(1_000)).unwrap());
        let read = |first, second| sum(first, second).map(|raw_value| add_offset_clamped(offset, raw_value));
        assert_eq!(read(110, Some(1_005)), Some(65));
        assert_eq!(read(100, Some(1_040)), Some(0));
        assert_eq!(read(110, None), None);
    }
}
