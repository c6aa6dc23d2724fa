//! The ways in which `record` limits its cost: no timer on an idle CPU, and a budget for polling threads.

use crate::*;
use std::process::Command;
use std::thread::sleep;
use unhalted_testkit::*;

/// Returns the number of timer interrupts that `cpu` has taken.
fn read_timer_interrupt_count(cpu: u32) -> f64 {
    let table = read_file("/proc", "interrupts");
    let column = table.lines().next().unwrap().split_whitespace().position(|name| name == format!("CPU{cpu}")).unwrap();
    let line = table.lines().find(|line| line.contains("LOC:") || line.ends_with("arch_timer")).unwrap();
    line.split_whitespace().nth(1 + column).unwrap().parse().unwrap()
}

#[test]
fn only_an_explicit_interval_starts_timers() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let directory = create_directory();
        let [default_count, explicit_count] = ["", "-i 1ms"].map(|option| {
            let arguments = format!("record -f --source bpf -e cpu-clock,cs {option}");
            let recorder = Recorder::start(&mut create_command_in(&directory, &arguments));
            sleep(600 * MS);
            let before = read_timer_interrupt_count(cpu);
            sleep(1_000 * MS);
            let count = read_timer_interrupt_count(cpu) - before;
            recorder.stop();
            count
        });
        // The scheduler's tick can interrupt the CPU too.
        assert!(default_count < 400.0 && explicit_count > 800.0, "{default_count} and {explicit_count} interrupts");
    });
}

#[test]
fn counts_stay_with_their_burst_without_timers() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let directory = create_directory();
        let _load = Load::repeat("faulting", cpu, || {
            || {
                // The allocation is large enough to be mapped afresh, so each page faults.
                let mut memory = std::hint::black_box(vec![0u8; 64 << 20]);
                memory.iter_mut().step_by(2 << 20).for_each(|byte| *byte = 1);
                drop(std::hint::black_box(memory));
                sleep(70 * MS);
            }
        });
        assert_success(&mut create_command_in(&directory, "record --source bpf --duration 1.5s -e cpu-clock,faults"));
        let rows = filter_rows(&run_export(&directory, "unhalted.uhr"), "cpu", cpu);
        assert_within(1.0, get_column(&rows, "cpu-clock").iter().sum(), 1_500.0);
        let busy_percents = get_column(&rows, "busy_pct");
        let fault_counts = get_column(&rows, "faults");
        let is_near_burst =
            |index: &usize| busy_percents[index.saturating_sub(1)..rows.len().min(index + 2)].iter().sum::<f64>() > 2.0;
        let total: f64 = fault_counts.iter().sum();
        let near_bursts: f64 = (0..rows.len()).filter(is_near_burst).map(|index| fault_counts[index]).sum();
        assert!(total > 300.0 && near_bursts >= 0.95 * total, "{near_bursts} of {total} faults are near a burst");
    });
}

#[test]
fn groups_beyond_the_probe_limit_are_counted() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    let directory = create_directory();
    let events = format!("{},{{cpu-clock,faults}}", ["{cs,migrations}"; 17].join(","));
    assert_success(&mut create_command_in(&directory, &format!("record --source bpf --duration 1.2s -e {events}")));
    let rows = run_export(&directory, "-i 100ms unhalted.uhr");
    assert_within(2.0, sum_where(&rows, "cpu-clock", "cpu", get_first_cpu()), 1_200.0);
}

#[test]
fn user_time_is_sampled_after_an_idle_period() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let directory = create_directory();
        let recorder = Recorder::start(&mut create_command_in(&directory, "record --source bpf -e none"));
        sleep(1_050 * MS);
        let load = Load::half_busy(cpu, MS);
        sleep(400 * MS);
        drop(load);
        recorder.stop();
        // The load runs between ticks, so only the sampling timer can find that it is in user mode.
        let rows = filter_rows(&run_export(&directory, "-i 10s unhalted.uhr"), "cpu", cpu);
        assert!(get_number(&rows[0], "user_pct") > 0.6 * get_number(&rows[0], "busy_pct"), "{rows:?}");
    });
}

#[test]
fn coarse_polls_are_stated_and_keep_heavy_processes() {
    let Some((cpu, other_cpu)) = pick_two_cpus() else { return };
    run_measurement(|| {
        let directory = create_directory();
        let _wakers = Load::wakers(other_cpu, 2_000, 400 * MS);
        let _spinner = Load::spinner("spinner", cpu);
        let mut neighbour = Command::new("taskset");
        neighbour.args(["-c", &cpu.to_string(), "timeout", "4", "sh", "-c", "while :; do :; done"]);
        let recorder = Recorder::start(&mut create_command_in(&directory, "record --source ticks"));
        // With this many threads, the recorder finds a new process without listing `/proc`.
        neighbour.status().unwrap();
        let summary = recorder.stop();
        assert_contains(&summary, "too many active threads");

        let report = run_report(&directory, "");
        assert_contains(get_string(get_finding(&report, "gap"), "message"), "too many active threads");
        let rows = run_export(&directory, "--tasks -i 500ms unhalted.uhr");
        // The neighbour is read in every poll. The spinner's time is its own once it is found, and its process's before.
        assert_within(15.0, sum_where(&rows, "run_ns", "name", "sh"), 1.9e9);
        let own_rows = filter_rows(&rows, "pid", std::process::id());
        let is_spinner = |row: &&serde_json::Value| row["name"] == "spinner" || row["tid"].is_null();
        let spinner_ns: f64 = own_rows.iter().filter(is_spinner).map(|row| get_number(row, "run_ns")).sum();
        assert!((1.8e9..3.4e9).contains(&spinner_ns), "{spinner_ns} ns");
        assert!(sum_where(&own_rows, "run_ns", "name", "spinner") > 0.4e9, "the spinner was not found");
    });
}
