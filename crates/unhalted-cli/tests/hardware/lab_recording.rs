//! The recorder with a PMU, under Debian's paranoid level, and through hotplug.

use crate::*;
use std::os::unix::process::CommandExt;

#[test]
#[ignore = "runs in the lab"]
fn sampled_instructions_match_stat() {
    pin_to_cpu(1);
    for options in ["-e instructions:u", "-i 100us -e cycles,instructions:u"] {
        let directory = create_directory();
        let mut stat = create_command_in(&directory, "stat --format json -C 1 -e instructions:u --");
        stat.args([UNHALTED, "record", "-C", "1"]).args(options.split(' '));
        let counted = get_event_value(&run_stat_json(&mut append_loop(stat, 1_200_000_000)), "instructions:u");
        let rows = run_export(&directory, "-i 10ms unhalted.uhr");
        assert!(rows.iter().all(|row| row["instructions:u"].is_u64()));
        let sampled = sum_where(&rows, "instructions:u", "cpu", 1);
        println!("{options}: {sampled} sampled, {counted} counted");
        assert!(sampled > 1.2e9);
        assert_within(1.0, sampled, counted);
    }
}

#[test]
#[ignore = "runs in the lab"]
fn default_counters_cover_every_interval() {
    pin_to_cpu(0);
    let directory = create_directory();
    // Beside a spinning CPU, the emulated kernel takes over a minute to attach the probe.
    let recorder = Recorder::start(&mut create_command_in(&directory, "record -C 1 --duration 0.7s"));
    let _load = Load::spinner("spinner", 1);
    recorder.wait();
    let rows = run_export(&directory, "unhalted.uhr");
    assert_eq!(rows.len(), 700);
    assert!(rows.iter().all(|row| row["cycles"].is_u64() && row["instructions"].is_u64()));
    assert_within(1.0, compute_field_median(&rows, "mhz"), 1_000.0);
    assert!(compute_field_median(&rows, "user_pct") > 90.0);
}

#[test]
#[ignore = "runs in the lab"]
fn unprivileged_recording_follows_paranoid_level() {
    for (level, has_perf) in [(2, true), (3, false)] {
        set_paranoid_level(level);
        let (directory, program) = copy_to_public_directory(UNHALTED);
        let mut record = Command::new(program);
        record.arg("record").current_dir(&directory).uid(NOBODY).gid(NOBODY);
        let stderr = capture_stderr(&mut append_loop(record, 600_000_000));
        assert_eq!(stderr.contains("every switch of the command"), has_perf, "{stderr}");
        let tasks = run_export(&directory, "--tasks -i 1m unhalted.uhr");
        assert_within(5.0, sum_where(&tasks, "run_ns", "in_command", true), 6e8);
        let counters = run_export(&directory, "--counters -i 1m unhalted.uhr");
        assert_within(1.0, sum_where(&counters, "value", "event", "instructions:u"), if has_perf { 6e8 } else { 0.0 });
        let report = run_report(&directory, "");
        assert_eq!(report["processes"][0]["in_command"], true, "{report}");
        assert_eq!(report["commands"][0]["ipc"].is_f64(), has_perf, "{report}");
    }
}

#[test]
#[ignore = "runs in the lab"]
fn offline_cpu_is_a_gap() {
    pin_to_cpu(0);
    let directory = create_directory();
    let recorder = Recorder::start(&mut create_command_in(&directory, "record -e none"));
    for is_online in [false, true] {
        std::thread::sleep(700 * MS);
        set_cpu1_online(is_online);
    }
    let load = Load::spinner("after", 1);
    std::thread::sleep(1_100 * MS);
    assert_contains(&recorder.stop(), "is a gap");
    drop(load);
    assert_eq!(get_finding(&run_report(&directory, ""), "gap")["cpus"][0], 1);
    let rows = filter_rows(&run_export(&directory, "-i 100ms unhalted.uhr"), "cpu", 1);
    assert!(rows[0]["busy_pct"].is_number(), "{rows:?}");
    assert!(rows[8..14].iter().all(|row| row["busy_pct"].is_null()), "{rows:?}");
    assert!(get_number(&rows[rows.len() - 2], "busy_pct") > 95.0, "{rows:?}");
}

#[test]
#[ignore = "runs in the lab"]
fn served_counters_are_monotonic_across_hotplug() {
    pin_to_cpu(0);
    for (level, expected_capability) in [(2, "CAP_PERFMON"), (3, "CAP_SYS_ADMIN")] {
        set_paranoid_level(level);
        let server = TestServer::start("exec $SERVE");
        assert!(server.startup_message.ends_with(expected_capability), "{}", server.startup_message);
        assert_eq!(server.read_status_field("NoNewPrivs:"), "1");
        let mut previous = server.scrape();
        let mut scrape_after = |delay| {
            std::thread::sleep(delay);
            let current = server.scrape();
            assert_monotonic(&previous, &current);
            previous = current.clone();
            current
        };
        for is_online in [false, true] {
            scrape_after(600 * MS);
            set_cpu1_online(is_online);
        }
        let _load = Load::spinner("after", 1);
        let before = scrape_after(700 * MS);
        let after = scrape_after(1_000 * MS);
        let get_increase = |series: &str| after[series] - before[series];
        assert!(after[r#"cpu_gap_seconds_total{cpu="1"}"#] > 0.5, "{after:?}");
        assert!(get_increase(r#"cpu_busy_seconds_total{cpu="1"}"#) > 0.9, "{after:?}");
        assert!(get_increase(r#"cpu_events_total{cpu="1",event="instructions"}"#) > 4e8, "{after:?}");
    }
}

/// The lab's kernel throttles whole run queues, whereas newer ones throttle each task. It also has cgroup version 2.
#[test]
#[ignore = "runs in the lab"]
fn throttling_and_wait_channels_on_an_older_kernel() {
    pin_to_cpu(0);
    let directory = create_directory();
    write_guest_setting("/sys/fs/cgroup/cgroup.subtree_control", "+cpu");
    let quota = Quota::new("unhalted-test-lab", 30).unwrap();
    let mut record = create_command_in(&directory, "record -e none -- taskset 2 sh -c");
    record.arg(format!("{}; exec \"$@\"", quota.format_enter_command())).arg("sh");
    assert_success(&mut append_loop(record, 300_000_000));
    let report = run_report(&directory, "--cgroup unhalted-test-lab");
    assert_eq!(report["threads"][0]["estimate"], false, "{report}");
    assert_within(2.0, get_number(&report["threads"][0], "throttled_ns"), quota.read_throttled_ns());

    assert_success(&mut create_command_in(&directory, "record -f -e none -- sleep 0.1"));
    let report = run_report(&directory, "--task sleep");
    assert_contains(get_string(&report["threads"][0]["wait_channels"][0], "function"), "nanosleep");
    assert_eq!(report["threads"][0]["woken_by"][0]["name"], "timer", "{report}");
}

#[test]
#[ignore = "runs in the lab"]
fn cgroup_metrics_with_version_2() {
    pin_to_cpu(0);
    write_guest_setting("/sys/fs/cgroup/cgroup.subtree_control", "+cpu");
    let quota = Quota::new("unhalted-test-metrics", 30).unwrap();
    let server = TestServer::start("exec $SERVE -e none --cgroups unhalted-test-metrics");
    let mut load = Command::new("taskset");
    load.args(["2", "sh", "-c", &format!("{}; shift; exec \"$@\"", quota.format_enter_command()), "sh"]);
    assert_success(&mut append_loop(load, 200_000_000));
    std::thread::sleep(1_200 * MS);
    let metrics = server.scrape();
    let get_value =
        |name: &str, labels: &str| metrics[&format!(r#"cgroup_{name}{{cgroup="/unhalted-test-metrics"{labels}}}"#)];
    assert_eq!(get_value("quota_cpus", ""), 0.3);
    assert_within(10.0, get_value("cpu_seconds_total", ""), 0.21);
    assert_within(3.0, get_value("delay_seconds_total", r#",cause="quota""#), quota.read_throttled_ns() / 1e9);
    let period_count = get_value("throttled_periods_total", "");
    assert_contains(&read_file(quota.get_path(), "cpu.stat"), &format!("nr_throttled {period_count}\n"));
}
