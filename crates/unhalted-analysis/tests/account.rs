//! The time account of random schedules, in which each thread's true states are known.

use proptest::prelude::*;
use std::collections::BTreeMap;
use unhalted_analysis::{Holder, Recordings, Report, ReportOptions, ThreadSelector, visit_thread_states};
use unhalted_format::synthetic::{SyntheticRecording, SyntheticSegment};
use unhalted_model::{Error, Nanos, OffCpuState, TimeRange, Timestamp};

const LENGTH_NS: u64 = 1_600_000_000;
const CPU_COUNT: usize = 3;
const THREAD_COUNT: usize = 6;
const FIRST_TID: u32 = 100;

/// One decision of the scheduler: a thread or none, a length, a kind of sleep, and the percentages of the thread's time
/// off a CPU that were a wait, and of that wait that were throttled.
type Step = (usize, u64, usize, u64, u64);

#[derive(Default)]
struct Schedule {
    /// By CPU and start.
    segments: [BTreeMap<u64, SyntheticSegment>; CPU_COUNT],
    /// Each one's thread, the name of its state, and its time.
    true_spans: Vec<(usize, &'static str, TimeRange)>,
}

fn create_schedule(steps: &[Step]) -> Schedule {
    let mut schedule = Schedule::default();
    let mut cpu_ends = [0; CPU_COUNT];
    let mut thread_ends = [0; THREAD_COUNT];
    for &(thread, length, state_index, wait_percent, throttled_percent) in steps.iter().cycle() {
        let Some(cpu) = (0..CPU_COUNT).filter(|cpu| cpu_ends[*cpu] < LENGTH_NS).min_by_key(|cpu| cpu_ends[*cpu]) else {
            break;
        };
        let start = cpu_ends[cpu];
        let mut segment = SyntheticSegment { length: length.min(LENGTH_NS - start), ..SyntheticSegment::default() };
        cpu_ends[cpu] += segment.length;
        if let Some(previous_end) = thread_ends.get(thread).copied().filter(|end| *end <= start) {
            let (state, name) = [
                (OffCpuState::Preempted, "runnable"),
                (OffCpuState::Sleeping, "sleeping"),
                (OffCpuState::Blocked, "blocked"),
            ][state_index];
            let off_cpu = start - previous_end;
            segment.task = Some(thread as u32);
            segment.state = Some(state);
            // The probe measures a wait after a sleep in units of 256 ns.
            segment.wait =
                if state == OffCpuState::Preempted { off_cpu } else { off_cpu * wait_percent / 100 / 256 * 256 };
            segment.sleep = off_cpu - segment.wait;
            segment.throttled = segment.wait * throttled_percent / 100;
            let bounds =
                [previous_end, start - segment.wait, start - segment.throttled, start, cpu_ends[cpu]].map(Timestamp);
            for (name, pair) in [name, "runnable", "throttled", "running"].into_iter().zip(bounds.windows(2)) {
                schedule.true_spans.push((thread, name, TimeRange::new(pair[0], pair[1])));
            }
            thread_ends[thread] = cpu_ends[cpu];
        }
        schedule.segments[cpu].insert(start, segment);
    }
    for (thread, end) in thread_ends.into_iter().enumerate().filter(|(_, end)| *end > 0) {
        schedule.true_spans.push((thread, "unknown", TimeRange::from_start(Timestamp(end))));
    }
    schedule
}

fn write_and_open(schedule: &Schedule, directory: &tempfile::TempDir) -> Recordings {
    let mut recording = SyntheticRecording::new("host", CPU_COUNT as u32).with_states();
    for tid in (FIRST_TID..).take(THREAD_COUNT) {
        recording.add_process(tid, &format!("task{tid}"), "/", false);
    }
    let path = directory.path().join("run.uhr");
    let get_segment = |cpu: u32, time: u64| match schedule.segments[cpu as usize].range(..=time).next_back().unwrap() {
        (start, segment) if *start == time => *segment,
        (start, segment) => SyntheticSegment {
            length: start + segment.length - time,
            task: segment.task,
            ..SyntheticSegment::default()
        },
    };
    recording.write(&path, Nanos(LENGTH_NS), get_segment).unwrap();
    Recordings::open(&[path]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..unhalted_testkit::create_seeded_config() })]
    #[test]
    fn every_view_has_the_true_states(
        steps in prop::collection::vec((0..THREAD_COUNT + 2, 1_000..90_000_000u64, 0..3usize, 0..=100u64, prop_oneof![Just(0), 0..=100u64]), 20..60),
        start_ns in prop_oneof![Just(0), 0..LENGTH_NS - 1],
        length_ns in 1..2 * LENGTH_NS,
    ) {
        let schedule = create_schedule(&steps);
        let directory = tempfile::tempdir().unwrap();
        let recordings = write_and_open(&schedule, &directory);
        let range = TimeRange::new(Timestamp(start_ns), Timestamp(LENGTH_NS.min(start_ns + length_ns)));
        let get_expected = |tid: u32, state: &str| -> Nanos {
            let spans = schedule.true_spans.iter().filter(|(thread, name, _)| FIRST_TID + *thread as u32 == tid && *name == state);
            spans.map(|(.., time)| time.intersect(range).get_length()).sum()
        };

        let mut exported = BTreeMap::<_, Nanos>::new();
        visit_thread_states(&recordings.files()[0], range, |span| {
            *exported.entry((span.task.tid, span.state.get_name())).or_default() += span.time.get_length();
            Ok::<_, Error>(())
        }).unwrap();
        for (&(tid, state), &time) in &exported {
            prop_assert_eq!(time, get_expected(tid, state), "{} of {} in the export", state, tid);
        }

        let selector = Some(ThreadSelector::parse(None, Some("/")).unwrap());
        let options = ReportOptions { time: range.to_offsets(), selector, ..ReportOptions::default() };
        let Ok(report) = Report::build(&recordings, &options, |_| {}) else {
            prop_assert!(exported.is_empty());
            return Ok(());
        };
        let threads = report.threads.as_ref().unwrap();
        prop_assert!(exported.keys().all(|(tid, _)| threads.iter().any(|thread| thread.task.tid == *tid)));
        for thread in threads {
            let states = thread.times.list_states();
            prop_assert_eq!(states.iter().filter_map(|(_, time)| *time).sum::<Nanos>(), range.get_length());
            for (state, time) in states {
                let expected = get_expected(thread.task.tid, if state == "run" { "running" } else { state });
                prop_assert_eq!(time.unwrap_or_default(), expected, "{} of {}", state, thread.task.tid);
            }
            prop_assert_eq!(Some(thread.delayed_by.iter().map(|(_, time)| *time).sum()), thread.times.runnable);
            let is_own = |holder: &Holder| matches!(holder, Holder::Process(index) if report.consumers[*index as usize].pid == thread.task.pid);
            prop_assert!(!thread.delayed_by.iter().any(|(holder, _)| is_own(holder)));
            let process = report.processes.iter().find(|entry| report.consumers[entry.consumer as usize].pid == thread.task.pid);
            let process = process.copied().unwrap_or_default();
            prop_assert_eq!((process.run, Some(process.get_runnable()), Some(process.throttled)), (thread.times.run, thread.times.runnable, thread.times.throttled));
        }
    }
}
