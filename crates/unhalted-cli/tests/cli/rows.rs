//! `top` when it prints rows.

use crate::*;
use rustix::process::Signal;
use serde_json::json;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use unhalted_testkit::*;

struct TopOutput {
    stdout: String,
    /// The `--outfile` of CPU 0.
    outfile: String,
}

/// Runs `top` for one interval of 1 s for each of `updates`, which change the files in `root` during that interval.
fn run_intervals(root: &FakeRoot, options: &str, updates: &[&dyn Fn()]) -> TopOutput {
    let directory = create_directory();
    let mut command = create_command_with_root(root, &format!("{options} -d 1 -n {} --outfile load", updates.len()));
    command.current_dir(&directory).env("LC_ALL", "de_DE.UTF-8").stdout(Stdio::piped()).stderr(Stdio::null());
    let child = command.spawn().unwrap();
    wait_until_true("the outfile exists", || has_file(&directory, "load.cpu0"));
    let count_rows = || read_file(&directory, "load.cpu0").lines().filter(|line| !line.starts_with('#')).count();
    for (index, update) in updates.iter().enumerate() {
        wait_for_value(count_rows, |row_count| *row_count == index);
        update();
    }
    let stdout = decode_utf8(&child.wait_with_output().unwrap().stdout);
    TopOutput { stdout, outfile: read_file(&directory, "load.cpu0") }
}

/// Returns an array with the values of `fields` for each JSON line in `stdout`.
fn select_columns(stdout: &str, fields: &[&str]) -> Value {
    parse_json_lines(stdout.as_bytes()).iter().map(|row| select_fields(row, fields)).collect()
}

#[test]
fn ticks_match_golden_rows() {
    let run = |options| {
        let root = FakeRoot::with_stat("cpu0 0 0 0 0 0 0 0 5 0 0");
        run_intervals(&root, options, &[&|| root.write("proc/stat", "cpu0 30 10 10 20 5 2 3 25 10 0")])
    };
    let csv = run("--format csv").stdout;
    let (header, row) = csv.trim_end().split_once('\n').unwrap();
    let expected_header = "time_ns,interval_ns,cpu,busy_pct,user_pct,system_pct,irq_pct,steal_pct,idle_pct,";
    assert!(header.starts_with(expected_header), "{header}");
    assert_eq!(row.splitn(3, ',').last().unwrap(), "0,55.0,40.0,10.0,5.0,20.0,25.0,,,,,,ticks,true,0.0,,,true");

    let TopOutput { stdout: table, outfile } = run("--format table");
    assert!(table.ends_with("   0  55.0  40.0  10.0   5.0     0.0  20.0  25.0     -  ticks (estimate)\n"), "{table}");
    let expected_outfile = "# source: ticks (an estimate from timer ticks)\n0 40.00 15.00 25.00 20.00\n";
    assert!(outfile.ends_with(expected_outfile), "{outfile}");
}

#[test]
fn rows_follow_cpu_numbers_across_hotplug() {
    let root = FakeRoot::with_stat("cpu 9 9 9 9\ncpu0 0 0 0 0\ncpu4 0 0 0 0");
    let first_update = || root.write("proc/stat", "cpu0 10 0 0 90\ncpu8 0 0 0 500");
    let second_update = || root.write("proc/stat", "cpu8 80 0 0 520\ncpu4 1 0 0 9\ncpu0 30 0 0 170");
    let output = run_intervals(&root, "--format json", &[&first_update, &second_update]);
    let expected = json!([[0, 10.0], [4, null], [8, null], [0, 20.0], [4, null], [8, 80.0]]);
    assert_eq!(select_columns(&output.stdout, &["cpu", "busy_pct"]), expected);
}

#[test]
fn unreported_steal_is_null() {
    for (flags, expected_steal) in [("fpu hypervisor", json!(null)), ("fpu", json!(0.0))] {
        let root = FakeRoot::with_stat("cpu0 0 0 0 0 0 0 0 0");
        root.write("proc/cpuinfo", &format!("flags : {flags}"));
        let output = run_intervals(&root, "--format json", &[&|| root.write("proc/stat", "cpu0 50 0 0 50 0 0 0 0")]);
        assert_eq!(select_columns(&output.stdout, &["busy_pct", "steal_pct"]), json!([[50.0, expected_steal]]));
    }
}

#[test]
fn polled_sources_measure_time_between_ticks() {
    for source in ["idle-clock", "cpuacct", "schedstat"] {
        run_measurement(|| {
            // Only `source` and the sources that rank below it are available.
            let root = FakeRoot::with_stat("");
            root.write("proc/sys/kernel/osrelease", if source == "idle-clock" { "6.1.0" } else { "7.3.0" });
            let write_counters = |run_ns: u64, idle_ticks: u64| {
                root.write(
                    "proc/schedstat",
                    &format!("version 17\ncpu0 0 0 0 0 0 0 {run_ns} 0 {}", run_ns / 2_000_000),
                );
                if source != "schedstat" {
                    root.write("sys/fs/cgroup/cpu,cpuacct/cpuacct.usage_percpu", &format!("{run_ns} "));
                }
                root.write("proc/stat", &format!("cpu0 0 0 0 {idle_ticks}"));
            };
            write_counters(1, 100);
            let output = run_intervals(&root, "--format json", &[&|| write_counters(500_000_001, 150)]);
            let row = &parse_json_lines(output.stdout.as_bytes())[0];
            assert_eq!(select_fields(row, &["source", "user_pct", "estimate"]), json!([source, null, false]));
            assert!((get_number(row, "busy_pct") - 50.0).abs() < 3.0, "{row}");
        });
    }
}

#[test]
fn implausible_idle_time_is_a_gap() {
    run_measurement(|| {
        let root = FakeRoot::with_stat("cpu0 0 0 0 10000000000000000000\ncpu1 0 0 0 500\ncpu2 0 0 0 0");
        let update = || root.write("proc/stat", "cpu0 3 0 0 10000000000000000097\ncpu1 3 0 0 500\ncpu2 100 0 0 100");
        let rows = parse_json_lines(run_intervals(&root, "--format json", &[&update]).stdout.as_bytes());
        assert!(rows[0]["busy_pct"].is_null() && rows[1]["busy_pct"].is_null(), "{rows:?}");
        assert!(get_number(&rows[2], "busy_pct") < 5.0, "{rows:?}");
    });
}

#[test]
fn implausible_cpuacct_time_is_a_gap() {
    let root = FakeRoot::with_stat("");
    let write_counters = |usage_ns: u64, stat: &str| {
        root.write("sys/fs/cgroup/cpuacct/cpuacct.usage_percpu", &usage_ns.to_string());
        root.write("proc/stat", stat);
    };
    write_counters(0, "cpu0 0 0 0 0");
    let update = || write_counters(4_000_000_000, "cpu0 30 0 0 70");
    let output = run_intervals(&root, "--source cpuacct --format json", &[&update]);
    assert_eq!(select_columns(&output.stdout, &["cpu", "busy_pct"]), json!([[0, null]]));
}

#[test]
fn all_zero_ticks_are_unavailable() {
    let root = FakeRoot::with_stat("cpu0 0 0 0 0 0 0 0 0 0 0");
    let output = assert_exit(&mut create_command_with_root(&root, "-n 1 -d 0.1 --format json"), 0, "unavailable");
    assert_eq!(select_columns(&decode_utf8(&output.stdout), &["busy_pct", "idle_pct"]), json!([[null, null]]));
}

#[test]
fn interval_is_raised_to_the_source_resolution() {
    run_measurement(|| {
        let mut command = create_command("--source ticks -d 1ms -n 2 --format json");
        let rows = parse_json_lines(&assert_exit(&mut command, 0, "ticks cannot resolve 1ms; using 100ms").stdout);
        assert!(rows.len() >= 2, "{rows:?}");
        assert!(rows.iter().all(|row| get_number(row, "interval_ns") >= 45e6), "{rows:?}");
    });
}

#[test]
fn live_rows_are_consistent_and_do_not_drift() {
    const INTERVAL_NS: i64 = 100_000_000;
    run_measurement(|| {
        let rows = capture_json(&mut create_command(&format!("-d 0.1 -n 20 -C {} --format json", get_first_cpu())));
        assert_eq!(rows.len(), 20);
        for row in &rows {
            let sum_fields = |fields: &[&str]| fields.iter().filter_map(|field| row[field].as_f64()).sum::<f64>();
            assert!((sum_fields(&["busy_pct", "steal_pct", "idle_pct"]) - 100.0).abs() < 0.001, "{row}");
            let busy_parts = sum_fields(&["user_pct", "system_pct", "irq_pct", "unsplit_pct"]);
            assert!((busy_parts - get_number(row, "busy_pct")).abs() < 0.001, "{row}");
        }
        // Idle is computed as the remainder of an interval, so the intervals are compared with the timestamps.
        let get_offset_ns = |row: &Value| get_integer(row, "time_ns") - get_integer(&rows[0], "time_ns");
        assert_within(1.0, get_column(&rows[1..], "interval_ns").iter().sum(), get_offset_ns(&rows[19]) as f64);

        let phases_ns: Vec<_> =
            rows.iter().map(|row| ((get_offset_ns(row) + INTERVAL_NS / 2) % INTERVAL_NS) as f64).collect();
        let drift_ns = compute_median(phases_ns[10..].to_vec()) - compute_median(phases_ns[..10].to_vec());
        assert!(drift_ns.abs() < 500_000.0, "{phases_ns:?}");
    });
}

#[test]
fn closed_pipe_is_not_an_error() {
    let mut child = create_command("-d 0.1").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let header = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert!(header.starts_with("time"), "{header}");
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && !decode_utf8(&output.stderr).contains("pipe"), "{output:?}");
}

#[test]
fn sigterm_flushes_the_partial_interval() {
    let mut command = create_command("--source ticks -d 1h --format json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    // The partial interval must exceed the source's resolution of 100 ms.
    std::thread::sleep(200 * MS);
    send_signal(child.id(), Signal::TERM);
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && parse_json_lines(&output.stdout)[0]["busy_pct"].is_number(), "{output:?}");
}

#[test]
fn sigterm_interrupts_a_blocked_write() {
    let root = FakeRoot::server(1_024);
    let mut command = create_command_with_root(&root, "-d 0.1 --format json");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    send_signal(child.id(), Signal::TERM);
    assert!(wait_for_value(|| child.try_wait().unwrap(), Option::is_some).unwrap().success());
}
