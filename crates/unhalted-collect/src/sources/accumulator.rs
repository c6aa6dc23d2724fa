//! Divides one CPU's time into task, interrupt, steal and idle time, from the running totals at each segment's end.
//!
//! A segment's interrupt and steal time are the increase of those totals, and the remainder is its task's or idle. The
//! hypervisor reports steal late, so a segment can receive more steal than its length. The excess is carried over, and
//! taken from the next segments of the same kind: a task segment of 2 ms that receives 5 ms of steal is all steal, and
//! so are the next 3 ms of tasks. Idle time is never exchanged for task time.

use crate::sources::ticks::MAX_STEAL_DELAY;
use unhalted_model::{CpuState, Nanos, Peak, SegmentTimes, Tid, TimeRange, Timestamp, Usage};
use unhalted_sys::bpf::Totals;

/// More carried steal than this is a jump of the counter, as after a migration.
const MAX_CARRIED_STEAL: Nanos = Nanos::from_millis(1_000);

const INITIAL_STEAL_LIMIT: Nanos = Nanos::from_millis(100);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IntervalTotals {
    pub task: Nanos,
    pub irq: Nanos,
    /// The part of `irq` that interrupted a task.
    pub irq_in_tasks: Nanos,
    /// `None` if the source does not report steal, which is then included in the other values.
    pub steal: Option<Nanos>,
    pub peak: Option<Nanos>,
}

pub struct CpuTimeAccumulator {
    interval_start: Timestamp,
    /// The running totals up to which segments have been added.
    position: Totals,
    interval: IntervalTotals,
    interval_steal: Nanos,
    peak: Peak,
    has_lost_switches: bool,
    has_gap: bool,
    carried_idle_steal: Nanos,
    carried_task_steal: Nanos,
    /// The elapsed time that is not steal. A counter that rises by more has jumped.
    steal_limit: Nanos,
}

impl CpuTimeAccumulator {
    pub fn new(start: Timestamp) -> Self {
        Self {
            interval_start: start,
            position: Totals { time: start.0, ..Totals::default() },
            interval: IntervalTotals::default(),
            interval_steal: Nanos::ZERO,
            peak: Peak::new(start),
            has_lost_switches: false,
            has_gap: false,
            carried_idle_steal: Nanos::ZERO,
            carried_task_steal: Nanos::ZERO,
            steal_limit: INITIAL_STEAL_LIMIT,
        }
    }

    /// Adds the segment that ends with the totals `end`, as far as `until`, and returns what was added. A later call can
    /// add the remainder. No time is added twice.
    #[inline]
    pub fn advance(&mut self, end: Totals, state: CpuState<Tid>, until: Timestamp) -> SegmentTimes {
        if end.time <= self.position.time || until.0 <= self.position.time {
            return SegmentTimes::default();
        }
        let max_increase = self.steal_limit.0 + (end.time - self.position.time);
        if self.position.steal == 0 || end.steal.wrapping_sub(self.position.steal) > max_increase {
            self.position.steal = end.steal; // the first reading, or a counter that restarted or jumped
        }
        let start = self.position;
        self.position = Totals { irq: end.irq.max(start.irq), ..end };
        if end.time > until.0 {
            self.position = interpolate(start, self.position, until.0);
        }
        let time = TimeRange::new(Timestamp(start.time), Timestamp(self.position.time));
        let length = time.get_length();
        let reported_steal = Nanos(self.position.steal - start.steal);
        self.steal_limit = (self.steal_limit + length - reported_steal).min(MAX_STEAL_DELAY);
        let reported_irq = Nanos(self.position.irq - start.irq).min(length);
        // The delay in waking an idle vCPU is reported only after the interrupt that wakes it has begun.
        let mut steal = reported_steal.min(if state == CpuState::Idle { length - reported_irq } else { length });
        let irq = reported_irq.min(length - steal);

        let carried = if state == CpuState::Idle { &mut self.carried_idle_steal } else { &mut self.carried_task_steal };
        *carried = (*carried + (reported_steal - steal)).min(MAX_CARRIED_STEAL);
        let late_steal = (length - steal - irq).min(*carried);
        *carried = *carried - late_steal;
        steal += late_steal;
        let remainder = length - steal - irq;

        let mut run = Nanos::ZERO;
        match state {
            // The probe writes a record at the first interrupt after a sleep, so interrupt time lies at the start.
            CpuState::Idle if irq > Nanos::ZERO => self.peak.add(TimeRange::from_length(time.start, irq), irq),
            CpuState::Idle => {}
            CpuState::Task(_) => {
                run = remainder;
                self.interval.irq_in_tasks += irq;
                self.peak.add(time, run + irq);
            }
            CpuState::SwitchesLost => {
                run = remainder.min(get_increase(start.task, self.position.task) - late_steal);
                self.interval.irq_in_tasks += irq.scale_by_ratio(run, remainder);
                self.has_lost_switches = true;
            }
            CpuState::Unknown => self.has_gap = true,
        }
        self.interval.task += run;
        self.interval.irq += irq;
        self.interval_steal += steal;
        SegmentTimes { length, run, irq, steal }
    }

    /// As [`Self::advance`], for the most frequent segment: one that ends by `until`, and has neither interrupts nor
    /// steal. For any other it does nothing, and returns `None`.
    #[inline(always)]
    pub fn advance_plain(&mut self, end: Totals, is_task: bool, until: Timestamp) -> Option<SegmentTimes> {
        let start = self.position;
        let differences = (end.steal ^ start.steal) | (end.irq ^ start.irq);
        if differences | self.carried_idle_steal.0 | self.carried_task_steal.0 != 0
            || end.time <= start.time
            || end.time > until.0
        {
            return None;
        }
        self.position = end;
        let length = Nanos(end.time - start.time);
        self.steal_limit = Nanos(self.steal_limit.0 + length.0).min(MAX_STEAL_DELAY);
        let mut run = Nanos::ZERO;
        if is_task {
            run = length;
            self.peak.add(TimeRange::new(Timestamp(start.time), Timestamp(end.time)), run);
            self.interval.task += run;
        }
        Some(SegmentTimes { length, run, ..SegmentTimes::default() })
    }

    pub fn has_steal(&self) -> bool {
        self.position.steal != 0
    }

    /// Ends the interval where the last segment ended. Returns `None` if a part of it is unknown.
    pub fn finish_interval(&mut self) -> Option<IntervalTotals> {
        let end = Timestamp(self.position.time);
        let mut totals = std::mem::take(&mut self.interval);
        let steal = std::mem::take(&mut self.interval_steal);
        totals.steal = self.has_steal().then_some(steal);
        // An interval that is no whole number of windows can have a mean above each of them.
        let mean = Usage::PEAK_WINDOW.scale_by_ratio(totals.task + totals.irq, end - self.interval_start);
        let peak = self.peak.get_maximum().max(mean);
        totals.peak = (!self.has_lost_switches || peak == Usage::PEAK_WINDOW).then_some(peak);
        self.interval_start = end;
        self.peak = Peak::new(end);
        self.has_lost_switches = false;
        (!std::mem::take(&mut self.has_gap)).then_some(totals)
    }
}

/// Returns the increase of a total. The task total can wrap around and decrease, which gives zero.
fn get_increase(start_ns: u64, end_ns: u64) -> Nanos {
    Nanos((end_ns.wrapping_sub(start_ns) as i64).max(0) as u64)
}

fn interpolate(start: Totals, end: Totals, time_ns: u64) -> Totals {
    let elapsed = Nanos(time_ns - start.time);
    let length = Nanos(end.time - start.time);
    let get_value = |start: u64, end| start.wrapping_add(get_increase(start, end).scale_by_ratio(elapsed, length).0);
    Totals {
        time: time_ns,
        steal: get_value(start.steal, end.steal),
        irq: get_value(start.irq, end.irq),
        task: get_value(start.task, end.task),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const MS: u64 = 1_000_000;

    /// Produces totals as the probe would.
    struct RecordStream {
        totals: Totals,
        accumulator: CpuTimeAccumulator,
    }

    impl RecordStream {
        fn new() -> Self {
            let mut stream = Self {
                totals: Totals { steal: 77 * MS, ..Totals::default() },
                accumulator: CpuTimeAccumulator::new(Timestamp(0)),
            };
            stream.add_segment(CpuState::Idle, MS, 0, 0);
            stream.accumulator.finish_interval();
            stream
        }

        fn skip_segment(&mut self, state: CpuState<Tid>, length: u64, steal: u64, irq: u64) {
            self.totals.time += length;
            self.totals.steal += steal;
            self.totals.irq += irq;
            if state != CpuState::Idle {
                self.totals.task = self.totals.task.wrapping_add(length).wrapping_sub(steal + irq);
            }
        }

        fn add_segment(&mut self, state: CpuState<Tid>, length: u64, steal: u64, irq: u64) -> Nanos {
            self.skip_segment(state, length, steal, irq);
            self.accumulator.advance(self.totals, state, Timestamp::MAX).run
        }
    }

    #[test]
    fn steal_stays_in_its_segment() {
        for (in_task, in_idle) in [(3 * MS, 0), (0, 3 * MS), (MS, 2 * MS)] {
            let mut stream = RecordStream::new();
            for _ in 0..100 {
                assert_eq!(stream.add_segment(CpuState::Task(Tid(7)), 5 * MS, in_task, 0), Nanos(5 * MS - in_task));
                stream.add_segment(CpuState::Idle, 5 * MS, in_idle, 0);
            }
            let totals = stream.accumulator.finish_interval().unwrap();
            assert_eq!((totals.task, totals.steal), (Nanos(100 * (5 * MS - in_task)), Some(Nanos(300 * MS))));
        }
    }

    #[test]
    fn late_steal_stays_in_idle() {
        let mut stream = RecordStream::new();
        stream.add_segment(CpuState::Idle, 10 * MS, 0, 0);
        stream.add_segment(CpuState::Idle, MS / 4, 4 * MS, MS / 5);
        assert_eq!(stream.add_segment(CpuState::Task(Tid(7)), 2 * MS, 0, 0), Nanos(2 * MS));
        stream.add_segment(CpuState::Idle, 10 * MS, 0, 0);
        let totals = stream.accumulator.finish_interval().unwrap();
        assert_eq!((totals.steal, totals.irq), (Some(Nanos(4 * MS)), Nanos(MS / 5)));
    }

    #[test]
    fn interrupts_are_not_task_time() {
        let mut stream = RecordStream::new();
        stream.add_segment(CpuState::Idle, 500 * MS, 0, 800_000);
        let totals = stream.accumulator.finish_interval().unwrap();
        assert_eq!((totals.task, totals.irq, totals.peak), (Nanos(0), Nanos(800_000), Some(Nanos(800_000))));
        assert_eq!(stream.add_segment(CpuState::Task(Tid(7)), 4 * MS, 0, MS), Nanos(3 * MS));
    }

    #[test]
    fn lost_switches_keep_totals() {
        let mut stream = RecordStream::new();
        stream.skip_segment(CpuState::Task(Tid(7)), 30 * MS, 5 * MS, MS);
        stream.skip_segment(CpuState::Idle, 70 * MS, 2 * MS, MS);
        stream.accumulator.advance(stream.totals, CpuState::SwitchesLost, Timestamp::MAX);
        let totals = stream.accumulator.finish_interval().unwrap();
        assert_eq!((totals.task, totals.irq, totals.steal), (Nanos(24 * MS), Nanos(2 * MS), Some(Nanos(7 * MS))));
        assert_eq!(totals.peak, None);
    }

    #[test]
    fn unknown_segment_affects_one_interval() {
        let mut stream = RecordStream::new();
        stream.add_segment(CpuState::Unknown, MS, 0, 0);
        assert_eq!(stream.accumulator.finish_interval(), None);
        stream.add_segment(CpuState::Task(Tid(7)), MS, 0, 0);
        assert_eq!(stream.accumulator.finish_interval().unwrap().task, Nanos(MS));
    }

    #[test]
    fn stale_record_adds_nothing() {
        let mut stream = RecordStream::new();
        stream.add_segment(CpuState::Task(Tid(7)), 2 * MS, 0, 0);
        let earlier = Totals { time: stream.totals.time - MS, ..stream.totals };
        assert_eq!(
            stream.accumulator.advance(earlier, CpuState::Task(Tid(7)), Timestamp::MAX),
            SegmentTimes::default()
        );
        assert_eq!(stream.add_segment(CpuState::Task(Tid(8)), MS, 0, 0), Nanos(MS));
    }

    #[test]
    fn steal_jump_is_ignored() {
        let mut stream = RecordStream::new();
        stream.totals.steal -= 50 * MS;
        assert_eq!(stream.add_segment(CpuState::Task(Tid(7)), MS, 0, 0), Nanos(MS));
        stream.add_segment(CpuState::Task(Tid(7)), MS, 1 << 50, 0);
        assert_eq!(stream.add_segment(CpuState::Task(Tid(7)), 3_000 * MS, 0, 0), Nanos(3_000 * MS));
    }

    proptest! {
        #![proptest_config(unhalted_testkit::create_seeded_config())]
        #[test]
        fn plain_segments_match_general_ones(
            segments in prop::collection::vec((0..3u32, 0..2 * MS, prop::sample::select(&[0, 0, 0, 3 * MS]), 0..2u64), 1..60),
        ) {
            let [mut stream, mut expected] = [RecordStream::new(), RecordStream::new()];
            for (tid, length, steal, irq) in segments {
                let state = CpuState::from_tid(tid);
                stream.skip_segment(state, length, steal, irq);
                let RecordStream { totals, accumulator } = &mut stream;
                let plain = accumulator.advance_plain(*totals, tid != 0, Timestamp::MAX);
                let times = plain.unwrap_or_else(|| accumulator.advance(*totals, state, Timestamp::MAX));
                prop_assert_eq!(times, expected.accumulator.advance(*totals, state, Timestamp::MAX));
            }
            prop_assert_eq!(stream.accumulator.finish_interval(), expected.accumulator.finish_interval());
        }

        #[test]
        fn interval_sums_match_totals(
            segments in prop::collection::vec((0..3u32, 100..9 * MS, 0..50u64, 0..40u64), 1..60),
            interval in 200_000..7 * MS,
        ) {
            let mut stream = RecordStream::new();
            let (start, mut sums) = (stream.totals, [0; 3]);
            let mut until = start.time + interval;
            let mut add = |totals: IntervalTotals| {
                assert!((totals.task + totals.irq + totals.steal.unwrap()).0 <= interval);
                sums.iter_mut().zip([totals.task, totals.irq, totals.steal.unwrap()]).for_each(|(sum, t)| *sum += t.0);
            };
            for (tid, length, steal, irq) in segments {
                stream.skip_segment(CpuState::from_tid(tid), length, length * steal / 100, length * irq / 100);
                stream.accumulator.advance(stream.totals, CpuState::from_tid(tid), Timestamp(until));
                while stream.totals.time > until {
                    add(stream.accumulator.finish_interval().unwrap());
                    until += interval;
                    stream.accumulator.advance(stream.totals, CpuState::from_tid(tid), Timestamp(until));
                }
            }
            add(stream.accumulator.finish_interval().unwrap());
            let expected = [stream.totals.task, stream.totals.irq, stream.totals.steal - start.steal];
            prop_assert!(sums.iter().zip(expected).all(|(sum, expected)| sum.abs_diff(expected) < 100), "{sums:?} {expected:?}");
        }
    }
}
