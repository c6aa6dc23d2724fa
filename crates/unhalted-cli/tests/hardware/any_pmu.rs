//! Tests for any PMU, real or emulated.

use crate::*;
use std::io::Read;
use unhalted_collect::{Counts, Modes};

const LOOP_INSTRUCTIONS: u64 = 400_000_000;

fn count_events(events: &str, work: impl FnOnce()) -> Counts {
    let mut set = start_event_set(Target::Thread, Settings::default(), events);
    work();
    set.stop().unwrap().clone()
}

#[track_caller]
fn get_total(counts: &Counts, event_index: usize) -> f64 {
    counts.total(event_index).value.unwrap()
}

#[test]
fn known_loop_is_counted() {
    measure_with_pmu(|| {
        let counts = count_events("instructions:u", || counted_loop(LOOP_INSTRUCTIONS / 2));
        let library_count = counts.get("instructions:u").unwrap();
        let counts = run_stat_json(&mut create_loop_stat_command("-e PAPI_TOT_INS:u", LOOP_INSTRUCTIONS));
        let stat_count = get_event_value(&counts, "PAPI_TOT_INS:u");
        println!("{LOOP_INSTRUCTIONS} instructions: {library_count} by the library, {stat_count} by stat");
        assert_within(1.0, library_count, LOOP_INSTRUCTIONS as f64);
        assert_within(1.0, stat_count, LOOP_INSTRUCTIONS as f64);
    });
}

#[test]
fn multiplexed_events_are_scaled() {
    measure_with_pmu(|| {
        // Real PMUs can have ten counters and more.
        let event_count = if is_in_lab() { 10 } else { 24 };
        let instruction_count = LOOP_INSTRUCTIONS * if is_in_lab() { 2 } else { 20 };
        let events = vec!["instructions:u"; event_count].join(",");
        let counts = count_events(&events, || counted_loop(instruction_count / 2));
        for index in 0..event_count {
            let coverage = counts.total(index).coverage;
            let error = get_total(&counts, index) / instruction_count as f64 - 1.0;
            println!("{:+.2}% at {:.0}% coverage", 100.0 * error, 100.0 * coverage);
            assert!(coverage < 0.95);
            assert_within(2.0, get_total(&counts, index), instruction_count as f64);
        }
    });
}

#[test]
fn oversized_group_is_split() {
    measure_with_pmu(|| {
        let options = format!("-e {{{}}}", ["instructions:u"; 24].join(","));
        let instruction_count = LOOP_INSTRUCTIONS * if is_in_lab() { 1 } else { 10 };
        let stderr = capture_stderr(&mut create_loop_stat_command(&options, instruction_count));
        assert_contains(&stderr, "was split");
        assert!(!stderr.contains(r#""value":null"#), "{stderr}");
    });
}

#[test]
fn cycles_are_split_by_mode() {
    measure_with_pmu(|| {
        let mut zeros = std::fs::File::open("/dev/zero").unwrap();
        let mut buffer = vec![1; 4 << 20];
        let loop_counts = count_events("{cycles:u,cycles:k}", || counted_loop(LOOP_INSTRUCTIONS / 8));
        let read_counts = count_events("{cycles:u,cycles:k}", || {
            for _ in 0..50 {
                zeros.read_exact(&mut buffer).unwrap();
            }
        });
        let [loop_fraction, read_fraction] = [loop_counts, read_counts]
            .map(|counts| get_total(&counts, 0) / (get_total(&counts, 0) + get_total(&counts, 1)));
        println!("user share of cycles: {loop_fraction:.4} in a loop, {read_fraction:.4} in reads");
        assert!(loop_fraction > 0.95 && read_fraction < 0.05);
    });
}

#[test]
fn kernel_mode_setting_excludes_user_mode() {
    measure_with_pmu(|| {
        let settings = Settings { modes: Modes::Kernel, ..Settings::default() };
        let mut set = start_event_set(Target::Thread, settings, "instructions");
        counted_loop(LOOP_INSTRUCTIONS / 8);
        assert!(get_total(set.stop().unwrap(), 0) < LOOP_INSTRUCTIONS as f64 / 40.0);
    });
}

#[test]
fn default_events_include_descendants_and_ipc() {
    measure_with_pmu(|| {
        let mut command = create_command("stat --format json -- sh -c");
        command.args([r#""$@"; "$@"; exit"#, "sh"]).arg(std::env::current_exe().unwrap()).args(LOOP_ARGUMENTS);
        let counts = run_stat_json(command.env("LOOP_INSTRUCTIONS", (LOOP_INSTRUCTIONS / 2).to_string()));
        assert_within(5.0, get_event_value(&counts, "instructions"), LOOP_INSTRUCTIONS as f64);
        assert_eq!(find_event(&counts, "instructions")["metric_unit"], "insn per cycle");
        assert!(get_event_value(&counts, "cycles") > LOOP_INSTRUCTIONS as f64 / 16.0);
    });
}

#[test]
fn group_survives_an_unsupported_event() {
    measure_with_pmu(|| {
        // No processor stores to its instruction cache.
        let options = "-e {L1-icache-stores,instructions:u}";
        let counts = run_stat_json(&mut create_loop_stat_command(options, LOOP_INSTRUCTIONS / 2));
        assert!(get_string(find_event(&counts, "L1-icache-stores"), "note").starts_with("not supported"), "{counts:?}");
        assert_within(2.0, get_event_value(&counts, "instructions:u"), LOOP_INSTRUCTIONS as f64 / 2.0);
    });
}

#[test]
fn top_splits_busy_time_by_cycles() {
    measure_with_pmu(|| {
        let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
        pin_to_cpu(other_cpu);
        for (start_load, field) in
            [(Load::spinner as fn(&str, u32) -> Load, "user_pct"), (Load::kernel_spinner, "system_pct")]
        {
            let _load = start_load("load", cpu);
            let rows = run_top_json(&format!("-C {cpu} -d 50ms -n 3"));
            assert!(compute_field_median(&rows, field) > 0.85 * compute_field_median(&rows, "busy_pct"), "{rows:?}");
            assert!((200.0..7_000.0).contains(&compute_field_median(&rows, "mhz")), "{rows:?}");
            assert!(compute_field_median(&rows, "instructions") > 1e6, "{rows:?}");
        }
    });
}

#[test]
fn sampled_intervals_sum_to_the_total() {
    measure_with_pmu(|| {
        let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
        pin_to_cpu(other_cpu);
        let settings = Settings { by_interval: true, ..Settings::default() };
        let mut set =
            start_event_set(Target::Cpus([cpu].into_iter().collect()), settings, "{instructions:u,cycles:u},cs");
        set.sample_every(10 * MS);
        let _load = Load::spinner("load", cpu);
        let mut intervals = Vec::new();
        while intervals.len() < 40 {
            set.wait(set.next_batch(40).expect("sampling has stopped"), &[]).unwrap();
            intervals.extend(set.sampled_laps().unwrap());
        }
        let total = get_total(set.stop().unwrap(), 0);
        assert!(intervals.iter().filter(|interval| interval.elapsed().0 == 10_000_000).count() >= 35);
        intervals.push(set.lap().unwrap().clone());

        let values: Vec<_> = intervals.iter().map(|interval| get_total(interval, 0)).collect();
        assert_within(1.0, values.iter().sum(), total);
        let elapsed_ns = intervals.last().unwrap().end().0 as f64;
        assert_within(20.0, compute_median(values), total * 1e7 / elapsed_ns);
    });
}

#[test]
fn doctor_tests_the_counters() {
    measure_with_pmu(|| {
        let diagnosis = run_doctor();
        let counting = get_string(find_check(&diagnosis, "counting"), "found");
        let counter_count: u32 = counting.split(' ').next().unwrap().parse().unwrap();
        let sampling = find_check(&diagnosis, "sampling");
        if is_in_lab() {
            assert_eq!(counter_count, 7);
            assert_eq!(sampling["works"], true, "{sampling}");
        } else {
            assert!(counter_count >= 2, "{counting}");
            // Some hypervisors deliver no overflow interrupts.
            let field = if sampling["works"].as_bool().unwrap() { "found" } else { "reason" };
            assert_contains(get_string(sampling, field), "overflow interrupt");
        }
    });
}
