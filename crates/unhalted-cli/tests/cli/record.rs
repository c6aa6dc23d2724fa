//! `record` against loads with known timing.

use crate::*;
use rustix::process::Signal;
use std::os::unix::fs::PermissionsExt;
use std::thread::sleep;
use std::time::{Instant, UNIX_EPOCH};
use unhalted_testkit::*;

/// The start and end, in Unix nanoseconds.
type Burst = [i64; 2];

fn get_unix_ns() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64
}

/// Spins for 300 us about every 7 ms, during 800 ms, on a thread named `short-bursts`.
fn run_bursts(cpu: u32) -> Vec<Burst> {
    let work = move || {
        pin_to_cpu(cpu);
        let deadline = Instant::now() + 800 * MS;
        let mut bursts = Vec::with_capacity(1_000);
        sleep(7 * MS);
        while Instant::now() < deadline {
            let start = get_unix_ns();
            while get_unix_ns() < start + 300_000 {}
            bursts.push([start, get_unix_ns()]);
            sleep(7 * MS);
        }
        bursts
    };
    std::thread::Builder::new().name("short-bursts".into()).spawn(work).unwrap().join().unwrap()
}

/// Asserts that each burst starts with a slice and ends with a slice. A preempted burst has several slices.
#[track_caller]
fn assert_bursts_are_slices(bursts: &[Burst], all_slices: &[Value]) {
    let slices = filter_rows(all_slices, "name", "short-bursts");
    let get_error =
        |time: i64, field| slices.iter().map(|slice| (get_integer(slice, field) - time).abs()).min().unwrap();
    let errors_ns: Vec<_> =
        bursts.iter().map(|[start, end]| get_error(*start, "start_ns").max(get_error(*end, "end_ns"))).collect();
    // Steal between the context switch and the clock read delays a burst's own timestamp.
    let outlier_count = errors_ns.iter().filter(|error_ns| **error_ns > 50_000).count();
    assert!(bursts.len() > 50 && outlier_count <= bursts.len() / 25, "{errors_ns:?}");
    for [start, _] in bursts {
        let contains_start = |slice| (get_integer(slice, "start_ns")..=get_integer(slice, "end_ns")).contains(start);
        assert!(slices.iter().any(contains_start), "no slice contains the time {start}");
    }
}

#[test]
fn short_bursts_match_slices() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    for source in ["bpf", "perf"] {
        run_measurement(|| {
            let directory = create_directory();
            let recorder = Recorder::start(&mut create_command_in(&directory, &format!("record --source {source}")));
            let bursts = run_bursts(cpu);
            assert_contains(&recorder.stop(), "Nothing lost");
            assert_bursts_are_slices(&bursts, &run_export(&directory, "--slices unhalted.uhr"));
        });
    }
}

/// The workload of `unprivileged_command_is_traced`.
#[test]
#[ignore = "run by another test"]
fn print_bursts() {
    eprintln!("{:?}", run_bursts(get_first_cpu()));
}

#[test]
fn unprivileged_command_is_traced() {
    if !needs_root() || !needs_per_process_perf() {
        return;
    }
    run_measurement(|| {
        let (directory, _) = copy_to_public_directory(UNHALTED);
        let record = prefix_with_nobody("./unhalted record -- ./tests --ignored --nocapture record::print_bursts");
        let script = format!("cp {} tests; {record}", std::env::current_exe().unwrap().display());
        let stderr = capture_stderr(&mut create_script_in(&directory, &script));
        let bursts: Vec<Burst> =
            serde_json::from_str(stderr.lines().find(|line| line.starts_with("[[")).unwrap()).unwrap();
        let slices = run_export(&directory, "--slices unhalted.uhr");
        assert_bursts_are_slices(&bursts, &slices);
        assert!(slices.iter().all(|slice| slice["in_command"] == true));
        let tasks = run_export(&directory, "--tasks -i 1m unhalted.uhr");
        let expected_ns = sum_where(&slices, "run_ns", "name", "short-bursts");
        assert_within(1.0, sum_where(&tasks, "run_ns", "name", "short-bursts"), expected_ns);

        // The CPUs are polled, so their rows have the resolution of the polls.
        let output = assert_success(&mut create_command_in(&directory, "export unhalted.uhr -i 1ms --format json"));
        assert_contains(&decode_utf8(&output.stderr), "cannot resolve 1ms; using 100ms");
        let rows = parse_json_lines(&output.stdout);
        assert_eq!(rows[0]["interval_ns"], 100_000_000);
        assert!(rows.iter().all(|row| row["busy_pct"].is_f64() && row["peak_pct"].is_null()), "{rows:?}");
    });
}

#[test]
fn command_is_polled_without_bpf_and_perf() {
    run_measurement(|| {
        let directory = create_directory();
        let mut command = create_command_in(&directory, &format!("record -- taskset -c {} sh -c", get_first_cpu()));
        command.arg(format!("timeout 1 {SPIN} & timeout 1 {SPIN}; wait"));
        let stderr = run_without_bpf_and_perf(rustix::io::Errno::PERM, || capture_stderr(&mut command));
        assert_contains(&stderr, "the command's tasks are polled");
        let tasks = run_export(&directory, "--tasks -i 1m unhalted.uhr");
        assert_within(10.0, sum_where(&tasks, "run_ns", "in_command", true), 1e9);
        assert_within(20.0, sum_where(&tasks, "wait_ns", "in_command", true), 0.95e9);
        for shell in filter_rows(&tasks, "name", "sh") {
            assert!(shell["in_command"] == true || get_number(&shell, "run_ns") < 2e7, "{shell}");
        }
    });
}

#[test]
fn idle_cpu_has_counters_in_every_interval() {
    if !needs_root() {
        return;
    }
    for (interval, expected_row_count) in [("1ms", 1_500), ("100us", 15_000)] {
        run_measurement(|| {
            let directory = create_directory();
            let arguments = format!("record --source perf --duration 1.5s -i {interval} -e cpu-clock,cs");
            assert_success(&mut create_command_in(&directory, &arguments));
            let rows = filter_rows(&run_export(&directory, "unhalted.uhr"), "cpu", get_first_cpu());
            assert_eq!(rows.len(), expected_row_count);
            for row in &rows {
                assert!(row["busy_pct"].is_f64() && row["cs"].is_u64() && row["coarse"] == false, "{row}");
            }
            assert_within(1.0, get_column(&rows, "cpu-clock").iter().sum(), 1_500.0);

            // A throttled sampling timer would spread each `cs` count over the long gap before the next sample.
            let switch_counts = get_column(&rows, "switches");
            let is_near_switch = |index: usize| {
                let neighbours = index.saturating_sub(3)..(index + 4).min(rows.len());
                switch_counts[neighbours].iter().any(|count| *count > 0.0)
            };
            let outlier_count =
                (0..rows.len()).filter(|&index| rows[index]["cs"] != 0 && !is_near_switch(index)).count();
            assert!(outlier_count <= 4, "{outlier_count} rows have a cs count but no switch within 3 rows");
        });
    }
}

#[test]
fn command_and_competitor_have_separate_times() {
    let Some((loaded_cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    let workload = format!("sh -c '(taskset -c {loaded_cpu} timeout 1.2 sha256sum /dev/zero &); sleep 1.1'");
    for record in ["$U record", "$U record --source perf", "unshare -pf --mount-proc $U record"] {
        run_measurement(|| {
            let directory = create_directory();
            let _load = Load::spinner("competitor", loaded_cpu);
            // This also waits for the orphan, which inherits the output pipes.
            assert_success(&mut create_script_in(
                &directory,
                &format!("taskset -c {other_cpu} {record} -- {workload}"),
            ));
            let tasks = run_export(&directory, "--tasks -i 1m unhalted.uhr");
            for (name, is_in_command) in [("sha256sum", true), ("competitor", false)] {
                let rows = filter_rows(&tasks, "name", name);
                assert!(rows.iter().all(|row| row["in_command"] == is_in_command), "{rows:?}");
                assert_within(10.0, sum_where(&rows, "run_ns", "name", name), 0.55e9);
                assert_within(10.0, sum_where(&rows, "wait_ns", "name", name), 0.55e9);
            }
        });
    }
}

#[test]
fn throttled_time_matches_cpu_stat() {
    run_measurement(|| {
        let Some(quota) = Quota::new("unhalted-test-quota", 20) else { return };
        let directory = create_directory();
        let script = format!("{}; timeout 1.3 sha256sum /dev/zero; sleep 0.2", quota.format_enter_command());
        assert_success(create_command_in(&directory, "record -- sh -c").arg(script));
        let expected_ns = quota.read_throttled_ns();
        assert!(expected_ns > 5e8, "the cgroup was throttled for only {expected_ns} ns");
        let marks = run_export(&directory, "--marks unhalted.uhr");
        assert_within(1.0, sum_where(&marks, "throttled_ns", "label", "/unhalted-test-quota"), expected_ns);
    });
}

#[test]
fn switch_storm_is_lossless_and_compact() {
    if !needs_root() || !needs_program("perf") {
        return;
    }
    run_measurement(|| {
        let directory = create_directory();
        let cpus: Vec<_> = unhalted_collect::get_allowed_cpus().unwrap().iter().take(8).collect();
        let storms: String =
            cpus.iter().map(|cpu| format!("taskset -c {cpu} perf bench sched pipe -l 150000 & ")).collect();
        let stderr = capture_stderr(create_command_in(&directory, "record -e none -- sh -c").arg(storms + "wait"));
        assert_contains(&stderr, "Nothing lost");
        let switch_count: f64 = get_column(&run_export(&directory, "-i 1m unhalted.uhr"), "switches").iter().sum();
        assert!(switch_count >= 0.99 * 300_000.0 * cpus.len() as f64, "{switch_count} switches");
        let file_size = directory.path().join("unhalted.uhr").metadata().unwrap().len();
        assert!(file_size as f64 <= 4.0 * switch_count, "{file_size} bytes for {switch_count} switches");
    });
}

#[test]
fn suspended_recorder_keeps_totals() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let directory = create_directory();
        let _storm = Load::switch_storm(cpu);
        let recorder = Recorder::start(&mut create_command_in(&directory, "record"));
        send_signal(recorder.child.id(), Signal::STOP);
        sleep(2_500 * MS);
        send_signal(recorder.child.id(), Signal::CONT);
        sleep(700 * MS);
        assert_contains(&recorder.stop(), "is coarse");

        let rows = filter_rows(&run_export(&directory, "-i 100ms unhalted.uhr"), "cpu", cpu);
        for row in &rows {
            assert!(get_number(row, "idle_pct") < 2.0 && row["coarse"] == row["estimate"], "{row}");
        }
        let suspended_row = &rows[22];
        assert!(suspended_row["coarse"] == true && suspended_row["switches"].is_null(), "{suspended_row}");
        assert_eq!(rows[rows.len() - 2]["coarse"], false);
        assert_contains(get_string(get_finding(&run_report(&directory, ""), "gap"), "message"), "is coarse");
        let marks = run_export(&directory, "--marks unhalted.uhr");
        assert!(marks.iter().any(|mark| mark["kind"] == "coarse" && mark["cpu"] == cpu), "{marks:?}");
    });
}

/// Returns the length of the recording `name`, in seconds.
fn read_recorded_seconds(directory: &tempfile::TempDir, name: &str) -> f64 {
    sum_where(&run_export(directory, &format!("-i 100ms {name}")), "interval_ns", "cpu", get_first_cpu()) / 1e9
}

#[test]
fn unfinished_recording_is_readable() {
    run_measurement(|| {
        let directory = create_directory();
        let mut recorder = Recorder::start(&mut create_command_in(&directory, "record"));
        let start = Instant::now();
        wait_for_value(|| read_recorded_seconds(&directory, "unhalted.uhr"), |seconds| *seconds >= 1.0);
        assert_failure(
            &mut create_command_in(&directory, "record -f --duration 1ms"),
            "another unhalted is writing it",
        );
        // SIGKILL then arrives in the middle of a chunk.
        sleep(300 * MS);
        let elapsed_seconds = start.elapsed().as_secs_f64();
        recorder.child.kill().unwrap();
        recorder.child.wait().unwrap();

        let recorded_seconds = read_recorded_seconds(&directory, "unhalted.uhr");
        assert!(recorded_seconds > elapsed_seconds - 1.0, "{recorded_seconds} s of {elapsed_seconds} s were recorded");
        assert_contains(&capture_stderr(&mut create_command_in(&directory, "export unhalted.uhr")), "was cut short");
    });
}

#[test]
fn command_survives_a_full_disk() {
    if !needs_root() {
        return;
    }
    run_measurement(|| {
        let directory = create_directory();
        let workload = "sh -c 'sleep 1.2; head -c 1M /dev/zero > disk/filler
            for i in $(seq 900); do /bin/true; done; sleep 0.6; echo finished'";
        let script = format!(
            "mkdir disk; mount -t tmpfs -o size=64k none disk
            $U record -o disk/run.uhr -- {workload}; echo $?; cp disk/run.uhr ."
        );
        let mut command = create_script_in(&directory, r#"exec unshare -m sh -c "$SCRIPT""#);
        let output = assert_exit(command.env("SCRIPT", script), 0, "No space left");
        assert_eq!(decode_utf8(&output.stdout), "finished\n125\n");
        assert!(read_recorded_seconds(&directory, "run.uhr") >= 1.0);
    });
}

#[test]
fn existing_file_needs_overwrite() {
    let directory = create_directory();
    write_file(&directory, "unhalted.uhr", "original");
    assert_exit(&mut create_command_in(&directory, "record -- touch ran"), 125, "--overwrite");
    assert_eq!(read_file(&directory, "unhalted.uhr"), "original");
    assert!(!has_file(&directory, "ran"));

    let mut missing_program = create_command_in(&directory, "record --overwrite -- /no/such/program");
    assert_eq!(run_for_exit_code(&mut missing_program), Some(127));
    assert_eq!(read_file(&directory, "unhalted.uhr"), "original");
    assert_eq!(count_files(&directory), 1);
}

#[test]
fn output_files_are_private() {
    let directory = create_directory();
    let script = "set -e; umask 022
        echo old > unhalted.uhr; echo old > page; : > empty; : > target; ln -s target link
        $U record --overwrite -- true; $U report --html page -f
        $U export unhalted.uhr -o empty; $U export unhalted.uhr -o link; test -L link";
    assert_success(&mut create_script_in(&directory, script));
    for name in ["unhalted.uhr", "page", "empty", "target"] {
        let metadata = directory.path().join(name).metadata().unwrap();
        assert!(metadata.len() > 10, "{name}");
        assert_eq!(metadata.permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[test]
fn command_started_outside_cpu_list_is_tracked() {
    let Some((recorded_cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    let _lock = lock_machine();
    let directory = create_directory();
    let workload = format!("sh -c 'taskset -c {recorded_cpu} head -c 300M /dev/zero > /dev/null; true'");
    for source in ["bpf", "perf"] {
        let script = format!("taskset -c {other_cpu} $U record -f --source {source} -C {recorded_cpu} -- {workload}");
        assert_success(&mut create_script_in(&directory, &script));
        let tasks = run_export(&directory, "--tasks -i 10s unhalted.uhr");
        assert!(tasks.iter().any(|task| task["name"] == "head" && task["in_command"] == true), "{tasks:?}");
        assert_eq!(sum_where(&tasks, "run_ns", "cpu", other_cpu), 0.0, "{tasks:?}");
    }
}

#[test]
fn duration_applies_after_a_write_error() {
    let directory = create_directory();
    let start = Instant::now();
    let script = "$U record -o /dev/stdout --duration 1.5s -- sleep 60 | head -c 1";
    assert_contains(&capture_stderr(&mut create_script_in(&directory, script)), "runs on unrecorded");
    assert!(start.elapsed() < 30_000 * MS);
}

#[test]
fn failed_start_leaves_no_file() {
    let directory = create_directory();
    for (arguments, expected_code) in [
        ("-- /no/such/program", 127),
        ("-- /etc/passwd", 126),
        ("-o no/such/file -- true", 125),
        ("-i 10us", 2),
        ("-e nonsense", 2),
        ("--pin 65000", 2),
    ] {
        let mut command = create_command_in(&directory, &format!("record {arguments}"));
        assert_eq!(run_for_exit_code(&mut command), Some(expected_code), "{arguments}");
        assert_eq!(count_files(&directory), 0, "{arguments}");
    }
}

#[test]
fn duration_terminates_the_command() {
    let directory = create_directory();
    assert_eq!(run_for_exit_code(&mut create_command_in(&directory, "record --duration 0.2 -- sleep 60")), Some(143));
}

#[test]
fn sigusr1_is_marked_and_forwarded() {
    let directory = create_directory();
    let script = "trap 'echo checkpoint; exit 3' USR1; kill -USR1 $PPID; while :; do sleep 0.02; done";
    let output = assert_exit(create_command_in(&directory, "record -- sh -c").arg(script), 3, "Own cost");
    assert_eq!(decode_utf8(&output.stdout), "checkpoint\n");
    let marks = run_export(&directory, "--marks unhalted.uhr");
    assert_eq!(marks.len(), 1, "{marks:?}");
    assert_eq!(marks[0]["kind"], "mark");
    assert_eq!(marks[0]["label"], "SIGUSR1");
}
