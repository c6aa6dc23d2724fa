//! Counters that are read in user space. In the lab, the tests enable `perf_user_access`.

use crate::*;
use std::io::Read;

fn start_user_space_set(events: &str) -> EventSet {
    if is_in_lab() {
        write_guest_setting("/proc/sys/kernel/perf_user_access", "1");
    }
    start_event_set(Target::Thread, Settings::default(), events)
}

/// Reads the first event in user space.
fn read_first_value(set: &mut EventSet) -> u64 {
    set.values().unwrap()[0].unwrap()
}

/// Asserts that a read through the kernel lies between two reads in user space, to within `tolerance`.
#[track_caller]
fn assert_matches_kernel(set: &mut EventSet, tolerance: u64) {
    let before = read_first_value(set);
    let kernel_value = set.read().unwrap().integer(0).unwrap();
    let after = read_first_value(set);
    let is_ordered = before <= kernel_value + tolerance && kernel_value <= after + tolerance;
    assert!(
        is_ordered && after <= before + 50_000 + tolerance,
        "before {before}, kernel {kernel_value}, after {after}"
    );
}

#[test]
fn reads_match_kernel_across_context_switches() {
    measure_with_pmu(|| {
        let mut set = start_user_space_set("instructions:u,cycles:u");
        let _competitor = Load::spinner("competitor", get_first_cpu());
        pin_to_cpu(get_first_cpu());
        for iteration in 0..60 {
            counted_loop(2_000_000);
            std::thread::sleep(MS * (iteration % 2));
            assert_matches_kernel(&mut set, 0);
        }
        assert_within(1.0, read_first_value(&mut set) as f64, 240e6);
    });
}

#[test]
fn reads_match_kernel_when_multiplexed() {
    measure_with_pmu(|| {
        let mut set = start_user_space_set("instructions:u");
        counted_loop(1_000_000);
        assert_matches_kernel(&mut set, 0);
        let _competing_set = start_user_space_set(&["instructions:u"; 20].join(","));
        for _ in 0..100 {
            counted_loop(2_000_000);
            // A scaled estimate can decrease slightly.
            assert_matches_kernel(&mut set, 200_000);
        }
        assert!(set.read().unwrap().total(0).coverage < 0.9);
        assert_within(3.0, read_first_value(&mut set) as f64, 402e6);
    });
}

#[test]
fn read_takes_at_most_100_instructions() {
    measure_with_pmu(|| {
        // It counts both modes, so that a system call would be included.
        let mut set = start_user_space_set("instructions");
        let mut read = || set.values().unwrap()[0].unwrap();
        let cost = compute_median((0..101).map(|_| [read(), read()]).map(|[before, after]| (after - before) as f64));
        println!("a read takes {cost} instructions");
        // Other machines may forbid user-space reads, and do not run an optimised build.
        if is_in_lab() {
            assert!(cost <= 100.0);
        } else {
            report_skip("the lab's optimised build");
        }
    });
}

#[test]
fn reset_before_first_read() {
    measure_with_pmu(|| {
        let mut set = start_user_space_set("instructions:u");
        set.reset().unwrap();
        for _ in 0..3 {
            assert_matches_kernel(&mut set, 0);
        }
    });
}

#[test]
fn regions_are_separate_when_multiplexed() {
    measure_with_pmu(|| {
        let _competing_set = start_user_space_set(&["instructions:u"; 12].join(","));
        let regions = unhalted_collect::Regions::new("instructions:u").unwrap();
        let mut zeros = std::fs::File::open("/dev/zero").unwrap();
        let mut buffer = vec![0; 1 << 20];
        for _ in 0..1_000 {
            let user_region = regions.enter("user").unwrap();
            counted_loop(200_000);
            drop(user_region);
            let _kernel_region = regions.enter("kernel").unwrap();
            zeros.read_exact(&mut buffer).unwrap();
        }
        let summary = regions.summary().unwrap();
        let [user, kernel] = ["user", "kernel"].map(|name| summary.total(name).unwrap());
        assert!(user.is_estimate[0] && summary.to_string().contains('~'), "{summary}");
        assert_within(10.0, user.values[0].unwrap() as f64, 400e6);
        assert!(kernel.values[0].unwrap() < 20_000_000, "{summary}");
    });
}

#[test]
fn delta_reader_counts_only_between_start_and_stop() {
    measure_with_pmu(|| {
        drop(start_user_space_set("instructions:u"));
        let events = Catalog::new(&Root::default()).parse("instructions:u,cycles:u").unwrap();
        let mut reader =
            unhalted_collect::DeltaReader::open(Target::Thread, Settings::default(), events, false).unwrap();
        for _ in 0..3 {
            reader.start().unwrap();
            counted_loop(2_000_000);
            assert_within(1.0, reader.read_and_reset().unwrap()[0].unwrap() as f64, 4e6);
            counted_loop(1_000_000);
            assert_within(1.0, reader.stop().unwrap()[0].unwrap() as f64, 2e6);
            counted_loop(1_000_000);
        }
    });
}
