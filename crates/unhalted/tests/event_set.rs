//! `EventSet` on the real kernel, as root and unprivileged, against work of known size.

mod common;

use common::*;
use unhalted::{Counts, Error, EventSet, Root, Settings, Source, Status, Target};
use unhalted_testkit::*;

fn sleep_repeatedly(sleep_count: u32) {
    for _ in 0..sleep_count {
        std::thread::sleep(MS / 5);
    }
}

#[track_caller]
fn assert_switch_count(counts: &Counts, expected: f64) {
    let actual = counts.total(0).value.unwrap();
    assert!((expected - 2.0..expected + 10.0).contains(&actual), "{actual} context switches, expected {expected}");
}

#[test]
fn start_read_reset_and_stop() {
    measure_as_both_users(|| {
        let mut set = start_event_set(Target::Thread, "context-switches:u");
        sleep_repeatedly(50);
        assert_switch_count(set.read().unwrap(), 50.0);
        sleep_repeatedly(50);
        assert_switch_count(set.lap().unwrap(), 100.0);
        sleep_repeatedly(20);
        assert_switch_count(set.lap().unwrap(), 20.0);
        assert_switch_count(set.read().unwrap(), 120.0);
        set.reset().unwrap();
        sleep_repeatedly(30);
        assert_switch_count(set.stop().unwrap(), 30.0);
        sleep_repeatedly(30);
        assert_switch_count(set.read().unwrap(), 30.0);
        set.start().unwrap();
        sleep_repeatedly(15);
        assert_switch_count(set.stop().unwrap(), 15.0);
    });
}

#[test]
fn counters_mix_with_cpu_times() {
    let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
    let reports_steal = Root::default().read_machine().unwrap().identity.reports_steal;
    measure_as_both_users(|| {
        pin_to_cpu(other_cpu);
        let _load = Load::half_busy(cpu, MS);
        let events = format!("task-clock,busy:cpu{cpu},idle:cpu{cpu},steal:cpu{cpu},stealtime:::CPU{}", cpu + 1);
        let mut set = start_event_set(Target::Thread, &events);
        std::thread::sleep(1_000 * MS);
        let counts = set.stop().unwrap().clone();
        let get_fraction = |event| counts.total(event).steps.map(|time| time as f64 / counts.elapsed().0 as f64);
        let [task_clock, busy, idle] = [0, 1, 2].map(|event| get_fraction(event).unwrap());
        let steal = get_fraction(3);

        assert!(task_clock < 0.02, "{counts:?}");
        assert_within(2.5, busy + idle + steal.unwrap_or(0.0), 1.0);
        assert!(steal.is_some() || !reports_steal, "{counts:?}");
        assert_eq!(steal, get_fraction(4));
        if check_prerequisite("a source other than ticks", !set.source().unwrap().is_estimate()) {
            assert_within(10.0, busy, 0.5);
        }
    });
}

#[test]
fn process_target_includes_threads() {
    measure_as_both_users(|| {
        let load = Load::spinner("spinner", get_first_cpu());
        let mut set = start_event_set(Target::Processes(vec![std::process::id()]), "task-clock");
        let before = load.get_cpu_time();
        std::thread::sleep(500 * MS);
        let actual_ms = set.stop().unwrap().total(0).value.unwrap();
        assert_within(8.0, actual_ms, (load.get_cpu_time() - before).as_secs_f64() * 1e3);
    });
}

#[test]
fn unsupported_event_has_a_reason() {
    let mut set = start_event_set(Target::Thread, "cstate_none/x/,page-faults");
    let counts = set.stop().unwrap();
    assert_eq!([counts.total(0).status, counts.total(1).status], [Status::Unsupported, Status::Counted]);
    assert_contains(&set.why_unsupported(0).unwrap().reason, "no cstate_none PMU");
}

#[test]
fn misuse_is_an_error() {
    let mut set = EventSet::new(Target::Thread);
    assert!(set.add("cs,nonsense").is_err());
    assert!(set.events().is_empty());
    set.add("cpu-wait").unwrap();
    assert!(matches!(set.read(), Err(Error::Misuse(_))));
    assert!(matches!(set.stop(), Err(Error::Misuse(_))));
    set.start().unwrap();
    assert!(matches!(set.start(), Err(Error::Misuse(_))));
    assert!(matches!(set.add("cs"), Err(Error::Misuse(_))));
    std::thread::spawn(move || assert!(matches!(set.read(), Err(Error::WrongThread)))).join().unwrap();
}

fn count_open_perf_events() -> usize {
    let descriptors = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
    let targets = descriptors.filter_map(|entry| entry.path().read_link().ok());
    targets.filter(|target| target.ends_with("anon_inode:[perf_event]")).count()
}

#[test]
fn failed_start_closes_perf_events() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    // The counters open, and then the source of busy time fails.
    run_without_bpf(|| {
        let settings = Settings { source: Some(Source::Bpf), ..Settings::default() };
        let mut set = EventSet::with_settings(Target::AllCpus, settings);
        set.add("cs,faults,busy").unwrap();
        assert!(matches!(set.start(), Err(Error::SourceUnavailable { .. })));
        wait_for_value(count_open_perf_events, |count| *count == 0);
    });
}
