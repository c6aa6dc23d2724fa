//! Reads without system calls or allocations, against the kernel's own values.

mod common;

use common::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Instant;
use unhalted::{Error, EventSet, Regions, Target};
use unhalted_testkit::*;

thread_local! {
    static ALLOCATION_COUNT: Cell<u64> = const { Cell::new(0) };
}

struct CountingAllocator;

// SAFETY: every call is forwarded to the system allocator.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATION_COUNT.set(ALLOCATION_COUNT.get() + 1);
        // SAFETY: the caller upholds the contract of `GlobalAlloc::alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the contract of `GlobalAlloc::dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn read_values<const N: usize>(set: &mut EventSet) -> [f64; N] {
    let values = set.values().unwrap();
    assert_eq!(values.len(), N);
    std::array::from_fn(|index| values[index].unwrap() as f64)
}

#[track_caller]
fn assert_monotonic(previous: &[f64], current: &[f64]) {
    assert!(previous.iter().zip(current).all(|(previous, current)| current >= previous), "{previous:?} {current:?}");
}

/// Returns the number of `read` calls of this thread, on any descriptor.
fn count_read_syscalls() -> u64 {
    let io = std::fs::read_to_string("/proc/thread-self/io").unwrap();
    io.lines().find_map(|line| line.strip_prefix("syscr: ")).unwrap().parse().unwrap()
}

fn call_each_method(set: &mut EventSet) {
    std::thread::sleep(2 * MS);
    for _ in 0..50 {
        set.values().unwrap();
    }
    set.read().unwrap();
    set.reset().unwrap();
    set.stop().unwrap();
    set.start().unwrap();
}

#[test]
fn reads_do_not_allocate() {
    let test = || {
        for events in [
            "task-clock,cs",
            "task-clock,page-faults:u",
            "task-clock,cs,page-faults",
            "cpu-wait,migrations,user_time,duration_time",
            "steal,cs",
        ] {
            let mut set = start_event_set(Target::Thread, events);
            call_each_method(&mut set);
            let before = ALLOCATION_COUNT.get();
            for _ in 0..10 {
                call_each_method(&mut set);
            }
            assert_eq!(ALLOCATION_COUNT.get(), before, "{events}");
        }
    };
    test();
    run_unprivileged(test);
}

#[test]
fn task_time_and_switches_match_the_kernel() {
    measure_as_both_users(|| {
        let mut set = start_event_set(Target::Thread, "task-clock,context-switches");
        let _competitor = Load::bursts("competitor", get_first_cpu(), MS, 5 * MS, MS);
        pin_to_cpu(get_first_cpu());
        set.reset().unwrap();
        let start = Instant::now();
        let time_before = read_thread_cpu_time();
        let mut previous = [0.0; 2];
        while start.elapsed() < 300 * MS {
            let current = read_values(&mut set);
            assert_monotonic(&previous, &current);
            previous = current;
        }
        let expected_time = read_thread_cpu_time() - time_before;
        let expected_switches = set.read().unwrap().total(1).value.unwrap();

        let [task_time_ns, switches] = previous;
        assert!(expected_time < 280 * MS, "the thread ran for {expected_time:?} of 300 ms, despite its competitor");
        assert_within(3.0, task_time_ns, expected_time.as_nanos() as f64);
        assert!(expected_switches >= 30.0, "only {expected_switches} context switches");
        assert!(expected_switches - switches <= 2.0, "{switches} context switches, expected {expected_switches}");
    });
}

#[test]
fn reads_make_few_system_calls() {
    if !needs_root() {
        return;
    }
    run_measurement(|| {
        let mut set = start_event_set(Target::Thread, "task-clock,cs,busy,steal");
        let before = count_read_syscalls();
        for _ in 0..100_000 {
            set.values().unwrap();
        }
        let syscall_count = count_read_syscalls() - before;
        assert!(syscall_count < 1_000, "{syscall_count} system calls for 100000 reads");
    });
}

#[test]
fn overlapping_sets_read_cpu_times() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let events = format!("busy:cpu{cpu},idle:cpu{cpu},steal:cpu{cpu},duration_time");
        let mut whole_set = start_event_set(Target::Thread, &events);
        let mut half_set = start_event_set(Target::Thread, &events);
        let load = Load::half_busy(cpu, MS);
        whole_set.reset().unwrap();
        let before = load.get_cpu_time();
        let mut previous = [0.0; 4];
        for iteration in 0..200 {
            std::thread::sleep(3 * MS);
            let current = read_values(&mut whole_set);
            assert_monotonic(&previous, &current);
            previous = current;
            if iteration == 99 {
                half_set.reset().unwrap();
            }
        }
        let [half_busy, _, _, _] = read_values(&mut half_set);
        let expected_busy = (load.get_cpu_time() - before).as_nanos() as f64;

        let [busy, idle, steal, duration] = previous;
        assert!((busy - expected_busy).abs() < 0.04 * duration, "{previous:?}, expected {expected_busy} busy");
        assert_within(0.5, busy + idle + steal, duration);
        assert_within(20.0, half_busy, busy / 2.0);
    });
}

#[test]
fn page_faults_match_a_perf_event() {
    const FAULT_COUNT: usize = 400;
    const HUGE_PAGE_SIZE: usize = 2 << 20;
    if !needs_root() {
        return;
    }
    // The first event comes from the kernel's task accounting, and the second from a perf event.
    let mut set = start_event_set(Target::Thread, "page-faults,page-faults:u");
    for _ in 0..3 {
        let before: [f64; 2] = read_values(&mut set);
        // This size gets a new mapping, and one write per huge page faults once with or without huge pages.
        let mut memory = Vec::<u8>::with_capacity(FAULT_COUNT * HUGE_PAGE_SIZE);
        for byte in memory.spare_capacity_mut().iter_mut().skip(HUGE_PAGE_SIZE / 2).step_by(HUGE_PAGE_SIZE) {
            byte.write(1);
        }
        std::hint::black_box(memory);
        let after: [f64; 2] = read_values(&mut set);
        for (before, after) in before.iter().zip(after) {
            assert_within(2.0, after - before, FAULT_COUNT as f64);
        }
    }
    let [_, fast_value] = read_values(&mut set);
    assert_within(1.0, set.read().unwrap().get("page-faults:u").unwrap(), fast_value);
}

#[test]
fn read_from_another_thread_fails() {
    let mut set = start_event_set(Target::Thread, "task-clock");
    set.values().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(matches!(set.values(), Err(Error::WrongThread)));
            assert!(matches!(set.stop(), Err(Error::WrongThread)));
        });
    });
    set.stop().unwrap();
}

#[test]
fn nested_regions_have_per_thread_totals() {
    run_measurement(|| {
        let regions = Regions::new("context-switches").unwrap();
        let work = |sleep_count| {
            let _outer = regions.enter("outer").unwrap();
            for _ in 0..sleep_count {
                let _inner = regions.enter("inner").unwrap();
                std::thread::sleep(MS);
            }
            // It ends with the enclosing region.
            regions.begin("unclosed").unwrap();
        };
        // An explicit join also waits for the thread-local destructors.
        std::thread::scope(|scope| {
            for thread in [10, 30].map(|sleep_count| scope.spawn(move || work(sleep_count))) {
                thread.join().unwrap();
            }
        });

        let summary = regions.summary().unwrap();
        let paths: Vec<_> = summary.totals.iter().map(|total| (total.path.join("/"), total.calls)).collect();
        assert_eq!(paths, [("outer".into(), 2), ("outer/inner".into(), 40), ("outer/unclosed".into(), 2)]);
        let mut call_counts = Vec::new();
        for total in summary.by_thread.iter().filter(|total| total.path.join("/") == "outer/inner") {
            assert!((total.calls - 2..total.calls + 8).contains(&total.values[0].unwrap()), "{total:?}");
            call_counts.push(total.calls);
        }
        call_counts.sort();
        assert_eq!(call_counts, [10, 30]);
    });
}

#[test]
fn region_end_must_match_begin() {
    let regions = Regions::new("context-switches").unwrap();
    assert!(regions.end("a").is_err());
    regions.begin("a").unwrap();
    assert!(regions.end("b").is_err());
    regions.end("a").unwrap();
}
