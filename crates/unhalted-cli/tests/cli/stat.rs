//! What `stat` counts, and how it prints it.

use crate::*;
use rustix::io::Errno;
use std::time::Duration;
use unhalted_testkit::*;

/// The workload of `software_counts_match_perf`: page faults and context switches, in a thread that exits first.
#[test]
#[ignore = "run by another test"]
fn known_work() {
    let work = || {
        // Each block gets a new mapping, which is too small for a huge page.
        let blocks: Vec<_> = (0..200).map(|_| std::hint::black_box(vec![1u8; 1 << 20])).collect();
        for _ in 0..1_000 {
            std::thread::sleep(Duration::from_micros(20));
        }
        counted_loop(5_000_000_000);
        blocks.len()
    };
    assert_eq!(std::thread::spawn(work).join().unwrap(), 200);
}

#[test]
fn software_counts_match_perf() {
    const EVENTS: &str = "task-clock,context-switches,page-faults";
    if !needs_root() || !needs_program("perf") {
        return;
    }
    let (directory, program) = copy_to_public_directory(UNHALTED);
    assert_success(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(directory.path().join("tests")));
    assert_success(&mut create_script_in(&directory, "mkfifo release control ack"));
    let workload = "sh -c 'echo $$; read line; exec ./tests --ignored --exact stat::known_work >/dev/null'";
    for program in [&program, &prefix_with_nobody(&program)] {
        for options in ["", &format!("-e {EVENTS}")] {
            // Both count the same run. The workload blocks on a FIFO until perf, which runs as root, has attached.
            let script = format!(
                "exec 3<>release 4<>control 5<>ack
                {program} stat --format json {options} -- {workload} <&3 | {{
                    read pid; perf stat -x, -o perf.csv -e {EVENTS} -p $pid -D -1 --control fd:4,5 &
                    echo enable >&4; timeout 20 head -n 1 <&5; echo >&3; cat; wait; }}"
            );
            run_measurement(|| {
                let counts = run_stat_json(&mut create_script_in(&directory, &script));
                let perf_csv = read_file(&directory, "perf.csv");
                for event in EVENTS.split(',') {
                    let line = perf_csv.lines().find(|line| line.contains(&format!(",{event},"))).unwrap();
                    let expected: f64 = line.split(',').next().unwrap().parse().unwrap();
                    let mut tolerance_percent = 2.0;
                    if event == "task-clock" {
                        // perf's task-clock includes steal.
                        tolerance_percent += 100.0 * sum_where(&counts, "value", "event", "steal") / 1e6 / expected;
                    }
                    println!("{event}: {}, perf {expected}", get_event_value(&counts, event));
                    assert_within(tolerance_percent, get_event_value(&counts, event), expected);
                }
            });
        }
    }
}

#[test]
fn cpu_wait_is_counted_without_perf() {
    run_measurement(|| {
        let mut command = create_command(&format!("stat --format json -- taskset -c {} sh -c", get_first_cpu()));
        command.arg(format!("timeout 1 {SPIN} & timeout 1 {SPIN}; wait"));
        let counts = run_without_bpf_and_perf(Errno::PERM, || run_stat_json(&mut command));
        assert_within(10.0, get_event_value(&counts, "task-clock"), 1_000.0);
        assert_within(15.0, get_event_value(&counts, "cpu-wait"), 1e9);
        assert_within(10.0, get_event_value(&counts, "duration_time"), 1e9);
    });
}

#[test]
fn orphans_are_counted_until_the_command_exits() {
    for (lifetime_seconds, expected_ms) in [(0.3, 300.0), (0.8, 500.0)] {
        run_measurement(|| {
            // The test also waits for the orphan, which inherits the output pipes.
            let script = format!("(timeout {lifetime_seconds} {SPIN} &); sleep 0.5");
            let counts = run_stat_json(create_command("stat --format json -- sh -c").arg(script));
            assert_within(15.0, get_event_value(&counts, "task-clock"), expected_ms);
        });
    }
}

#[test]
fn intervals_end_with_the_target_process() {
    run_measurement(|| {
        let mut spinner = create_script(&format!("exec timeout 0.9 {SPIN}")).spawn().unwrap();
        let mut command = create_command(&format!("stat --format json -I 200 -p {}", spinner.id()));
        let counts = run_without_bpf_and_perf(Errno::PERM, || run_stat_json(&mut command));
        spinner.wait().unwrap();
        let task_clocks = filter_rows(&counts, "event", "task-clock");
        assert_eq!(task_clocks.len(), 5, "{counts:?}");
        assert_within(10.0, compute_field_median(&task_clocks, "metric"), 1.0);
    });
}

#[test]
fn cpus_are_counted_separately_or_summed() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let _load = Load::half_busy(cpu, MS);
        let arguments = format!("stat --format json -A -C {cpu},{other_cpu} -e busy,cs -- sleep 1");
        let counts = run_stat_json(&mut create_command(&arguments));
        assert_eq!(counts.len(), 4);
        let loaded_counts = filter_rows(&counts, "cpu", cpu);
        assert_eq!(loaded_counts.len(), 2);
        assert_within(10.0, get_event_value(&loaded_counts, "busy"), 5e8);
        assert_within(20.0, get_event_value(&loaded_counts, "cs"), 500.0);

        let totals = run_stat_json(&mut create_command("stat --format json -a --timeout 500"));
        assert!(get_event_value(&totals, "context-switches") >= 240.0, "{totals:?}");
    });
}

#[test]
fn repeat_gives_mean_and_standard_error() {
    run_measurement(|| {
        let directory = create_directory();
        let mut command = create_command_in(&directory, "stat --format json -r 3 -e duration_time -- sh -c");
        let counts = run_stat_json(command.arg("echo >>runs; sleep 0.$(wc -l <runs)"));
        assert_eq!(read_file(&directory, "runs").lines().count(), 3);
        // 0.1, 0.2 and 0.3 s have a standard error of 28.9%.
        assert_within(30.0, get_event_value(&counts, "duration_time"), 2.2e8);
        assert_within(40.0, get_number(&counts[0], "spread_pct"), 27.0);
    });
}

#[test]
fn unknown_event_fails_before_the_run() {
    let directory = create_directory();
    write_file(&directory, "out", "original");
    assert_exit(&mut create_command_in(&directory, "stat -o out -e cs,cyclse -- touch ran"), 2, "near: cycles");
    assert_eq!(count_files(&directory), 1);
    assert_eq!(read_file(&directory, "out"), "original");
}

#[test]
fn csv_with_unsupported_event_is_appended() {
    let directory = create_directory();
    write_file(&directory, "out", "original");
    let mut command = create_command_in(&directory, "stat -o out --append --format csv -e cstate_none/x/,cs -- true");
    assert_eq!(capture_stderr(&mut command), "");
    let csv = read_file(&directory, "out");
    assert!(csv.starts_with("originalevent,value,"), "{csv}");
    assert_contains(&csv, "\ncstate_none/x/,,");
}

fn list_event_values(counts: &[Value], event: &str) -> Vec<f64> {
    get_column(&filter_rows(counts, "event", event), "value")
}

#[test]
fn idle_cpu_has_every_short_interval() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        // An idle CPU has no ticks, so a single sampling timer would be throttled long before the end.
        let arguments = format!("stat --format json -C {cpu} -e cs,cpu-clock -I 2 --interval-count 1500");
        let counts = run_stat_json(&mut create_command(&arguments));
        assert!(counts.iter().all(|count| count["coverage_pct"] == 100.0));
        let clocks_ms = list_event_values(&counts, "cpu-clock");
        assert_eq!(clocks_ms.len(), 1_500);
        assert_within(15.0, clocks_ms.iter().sum(), 3_000.0);
        assert_within(5.0, compute_median(clocks_ms), 2.0);
    });
}

#[test]
fn short_intervals_align_across_events() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let _load = Load::repeat("intermittent", cpu, move || {
            move || {
                let storm = Load::switch_storm(cpu);
                std::thread::sleep(50 * MS);
                drop(storm);
                std::thread::sleep(50 * MS);
            }
        });
        let arguments = format!("stat --format json -C {cpu} -e busy,cs -I 10 --interval-count 100");
        let counts = run_stat_json(&mut create_command(&arguments));
        // The intervals end on the sampling schedule, not when `stat` wakes up.
        assert!(filter_rows(&counts, "interval_ns", 10_000_000).len() >= 180, "{counts:?}");
        let pairs: Vec<_> =
            list_event_values(&counts, "busy").into_iter().zip(list_event_values(&counts, "cs")).collect();
        let idle_count = pairs.iter().filter(|(busy_ns, switches)| *busy_ns < 1e6 && *switches < 50.0).count();
        let storm_count = pairs.iter().filter(|(busy_ns, switches)| *busy_ns > 8e6 && *switches > 500.0).count();
        assert!(idle_count >= 30 && storm_count >= 30, "{pairs:?}");
    });
}

#[test]
fn process_tree_with_mixed_owners_is_fully_counted() {
    if !needs_root() {
        return;
    }
    let (_directory, program) = copy_to_public_directory(UNHALTED);
    run_measurement(|| {
        let _load = Load::spinner("spinner", get_first_cpu());
        // `stat` is in the tree of this process. As `nobody`, it can open perf events only for itself.
        let stat = format!("{program} stat --format json -e task-clock --timeout 500 -p {}", std::process::id());
        let counts = run_stat_json(&mut create_script(&prefix_with_nobody(&stat)));
        assert_eq!(counts[0]["coverage_pct"], 100.0);
        assert_within(15.0, get_event_value(&counts, "task-clock"), 500.0);
    });
}
