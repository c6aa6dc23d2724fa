//! `report --task`, `export --states` and `export --interrupts`, compared with the kernel's own totals for real loads.

use crate::*;
use serde_json::json;
use std::io::{Read, Write};
use std::path::Path;
use std::thread::sleep;
use tempfile::TempDir;
use unhalted_testkit::*;

const STATE_FIELDS: [&str; 8] =
    ["run_ns", "irq_ns", "steal_ns", "runnable_ns", "throttled_ns", "sleeping_ns", "blocked_ns", "unknown_ns"];

/// Returns the selected threads of a report, after checking that each one's states add up to its lifetime.
#[track_caller]
fn report_threads(directory: impl AsRef<Path>, options: &str) -> Vec<Value> {
    let threads = get_array(&run_report(directory, options), "threads").to_vec();
    for thread in &threads {
        let sum: i64 = STATE_FIELDS.iter().filter_map(|field| thread[field].as_i64()).sum();
        assert_eq!(sum, get_integer(thread, "lifetime_ns"), "{thread}");
    }
    threads
}

fn record_machine(duration: &str) -> TempDir {
    let directory = create_directory();
    assert_success(&mut create_command_in(&directory, &format!("record -e none --duration {duration}")));
    directory
}

/// A shell script that spins for a fixed amount of work, and then writes its pid and its `schedstat` to `result`.
const SPIN_AND_REPORT: &str = "i=0; while [ $i -lt 500000 ]; do i=$((i + 1)); done; read run wait count < /proc/$$/schedstat; echo $$ $wait > result";

/// Returns the pid and the wait that [`SPIN_AND_REPORT`] has written.
fn read_result(directory: impl AsRef<Path>) -> (String, f64) {
    let text = read_file(directory, "result");
    let (pid, wait_ns) = text.trim().split_once(' ').unwrap();
    (pid.into(), wait_ns.parse().unwrap())
}

#[test]
fn runnable_time_matches_schedstat() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let _load = Load::spinner("competitor", cpu);
        let directory = create_directory();
        assert_success(
            create_command_in(&directory, &format!("record -e none -- taskset -c {cpu} sh -c")).arg(SPIN_AND_REPORT),
        );
        let (pid, expected_ns) = read_result(&directory);
        let [thread] = &report_threads(&directory, &format!("--task {pid}"))[..] else { panic!("expected one thread") };
        assert_within(2.0, get_number(thread, "runnable_ns"), expected_ns);
        assert_eq!(thread["delayed_by"][0]["pid"], std::process::id(), "{thread}");
        assert_within(5.0, get_number(&thread["delayed_by"][0], "delay_ns"), expected_ns);
        assert_eq!(thread["worst_waits"][0]["wait_ns"], thread["runqueue_latency"]["max_ns"], "{thread}");
        assert_eq!(select_fields(thread, &["throttled_ns", "unknown_ns"]), json!([0, 0]), "{thread}");

        let rows = filter_rows(&run_export(&directory, "--states"), "tid", get_integer(thread, "tid"));
        assert_eq!(sum_where(&rows, "duration_ns", "state", "runnable"), get_number(thread, "runnable_ns"));
        assert!(rows.windows(2).all(|pair| pair[0]["end_ns"] == pair[1]["start_ns"]), "{rows:?}");
    });
}

#[test]
fn unprivileged_recording_tells_preemption_from_sleep() {
    let Some((cpu, _)) = pick_two_cpus_as_root().filter(|_| needs_per_process_perf()) else { return };
    run_measurement(|| {
        let _load = Load::spinner("competitor", cpu);
        let (directory, unhalted) = copy_to_public_directory(UNHALTED);
        write_file(&directory, "job.sh", &format!("{SPIN_AND_REPORT}; sleep 0.7"));
        assert_success(&mut create_script_in(
            &directory,
            &prefix_with_nobody(&format!("{unhalted} record -- taskset -c {cpu} sh job.sh")),
        ));
        let (pid, expected_ns) = read_result(&directory);
        let thread = &report_threads(&directory, &format!("--task {pid}"))[0];
        assert_within(3.0, get_number(thread, "runnable_ns"), expected_ns);
        assert_within(3.0, get_number(thread, "sleeping_ns"), 0.7e9);
        assert_eq!(
            select_fields(thread, &["blocked_ns", "irq_ns", "woken_by", "estimate"]),
            json!([null, null, [], true])
        );
    });
}

#[test]
fn throttled_time_matches_cpu_stat() {
    let Some((cpu, _)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let Some(quota) = Quota::new("unhalted-test-threads", 30) else { return };
        let directory = create_directory();
        let script = format!("{}; {SPIN_AND_REPORT}", quota.format_enter_command());
        assert_success(create_command_in(&directory, &format!("record -e none -- taskset -c {cpu} sh -c")).arg(script));
        let [thread] = &report_threads(&directory, "--cgroup unhalted-test-threads")[..] else {
            panic!("expected one thread")
        };
        assert_within(2.0, get_number(thread, "throttled_ns"), quota.read_throttled_ns());
        assert_within(2.0, get_number(thread, "wait_ns"), read_result(&directory).1);
        assert_eq!(thread["throttled_by"][0]["cgroup"], "/unhalted-test-threads", "{thread}");
        let report = run_report(&directory, "");
        for table in ["processes", "cpus", "commands"] {
            assert_within(
                0.01,
                get_column(get_array(&report, table), "throttled_ns").iter().sum(),
                get_number(thread, "throttled_ns"),
            );
        }
    });
}

#[test]
fn stat_shows_throttling_under_a_quota() {
    let Some(quota) = Quota::new("unhalted-test-stat-quota", 30) else { return };
    run_measurement(|| {
        let before_ns = quota.read_throttled_ns();
        let script = format!(
            "{}; exec $U stat --format json -- sh -c 'timeout 1.5 sha256sum /dev/zero; sleep 0.2'",
            quota.format_enter_command()
        );
        let counts = run_stat_json(&mut create_script(&script));
        assert_within(10.0, get_event_value(&counts, "throttled"), quota.read_throttled_ns() - before_ns);
    });
}

#[test]
fn stall_has_its_chain_of_wakers() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        // The timer interrupts the spinner, which must not count as the waker.
        let _spinner = Load::spinner("spinner", other_cpu);
        let (mut relay_input, mut origin_output) = std::io::pipe().unwrap();
        let (mut last_input, mut relay_output) = std::io::pipe().unwrap();
        let origin = Load::repeat("origin", other_cpu, || {
            move || {
                sleep(300 * MS);
                origin_output.write_all(&[0]).unwrap();
            }
        });
        let relay = Load::repeat("relay", cpu, || {
            move || _ = relay_input.read(&mut [0]).and_then(|_| relay_output.write(&[0]))
        });
        let last = Load::repeat("last", cpu, || move || _ = last_input.read(&mut [0]));
        let directory = record_machine("1.5s");
        drop((origin, relay, last));

        let threads = report_threads(&directory, &format!("--task {}", std::process::id()));
        let [origin, relay, last] = ["origin", "relay", "last"].map(|name| find_row(&threads, "name", name));
        assert_eq!(select_fields(&origin["woken_by"][0], &["name", "pid"]), json!(["timer", null]), "{origin}");
        assert_contains(get_string(&origin["wait_channels"][0], "function"), "nanosleep");
        assert_within(2.0, get_number(last, "sleeping_ns"), 1.5e9);
        assert_eq!(last["woken_by"][0]["pid"], std::process::id(), "{last}");
        let stall = &last["stalls"][0];
        assert_within(5.0, get_number(stall, "off_cpu_ns"), 300e6);
        assert_contains(get_string(stall, "function"), "pipe_read");
        let wakers = [&stall["waker"]["tid"], &stall["chain"][0]["waker"]["tid"], &stall["chain"][1]["waker"]["name"]];
        assert_eq!(wakers, [&relay["tid"], &origin["tid"], &json!("timer")], "{stall}");

        // A range inside one sleep has none of the thread's segments.
        let start_ns = get_integer(stall, "at_ns") + 100_000_000;
        let threads =
            report_threads(&directory, &format!("--task last --from {start_ns}ns --to {}ns", start_ns + 50_000_000));
        assert_eq!(threads[0]["sleeping_ns"], 50_000_000, "{threads:?}");
    });
}

#[test]
fn interrupts_by_name_add_up_to_the_cpu_total() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        let _load = steer_softirqs(other_cpu, cpu);
        let directory = record_machine("1s");
        let rows = filter_rows(&run_export(&directory, "--interrupts"), "cpu", cpu);
        let expected_ns = sum_where(&run_export(&directory, "-i 1s"), "irq_pct", "cpu", cpu) * 1e7;
        assert_within(2.0, get_column(&rows, "irq_ns").iter().sum(), expected_ns);
        assert!(sum_where(&rows, "irq_ns", "name", "NET_RX") > expected_ns / 3.0, "{rows:?}");
    });
}

#[test]
fn version_1_recording_has_unknown_sleep() {
    let report = run_report(RECORDINGS_DIRECTORY, "version1-bpf.uhr");
    assert_eq!(
        find_row(get_array(&report, "not_checked"), "kind", "blocked")["reason"],
        "the recording has no wakeups"
    );
    let process = &report["processes"][0];
    let threads = report_threads(RECORDINGS_DIRECTORY, &format!("version1-bpf.uhr --task {}", process["pid"]));
    assert!(get_column(&threads, "run_ns").iter().sum::<f64>() >= get_number(process, "run_ns"), "{threads:?}");
    assert_eq!(select_fields(&threads[0], &["sleeping_ns", "blocked_ns", "throttled_ns"]), json!([null, null, null]));
    assert_failure(
        &mut create_command_in(RECORDINGS_DIRECTORY, "export version1-bpf.uhr --interrupts"),
        "no interrupts by name",
    );
}

#[test]
fn selector_without_a_match_is_an_error() {
    for (options, expected) in [
        ("--task no-such-task", "\"no-such-task\" matches no thread"),
        ("--cgroup none/", "\"/none\" matches no thread"),
        ("--task 1 -C 0", "cannot be used with"),
    ] {
        assert_failure(
            &mut create_command_in(RECORDINGS_DIRECTORY, &format!("report version1-bpf.uhr {options}")),
            expected,
        );
    }
}
