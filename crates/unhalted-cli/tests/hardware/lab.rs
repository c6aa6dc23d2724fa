//! An older kernel, hotplug and the paranoid levels. The emulated cycle counter does not stop in idle.

use crate::*;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

#[test]
#[ignore = "runs in the lab"]
fn half_busy_with_each_source() {
    pin_to_cpu(0);
    for offset in [MS, 3 * MS] {
        let _load = Load::half_busy(1, offset);
        let sources = ["bpf", "perf", "idle-clock", "schedstat", "ticks"];
        let children = sources.map(|source| {
            create_command(&format!("--format json -C 1 -d 1 -n 2 --source {source}"))
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
        });
        for (source, child) in sources.into_iter().zip(children) {
            // The first interval of a source that starts early includes the others' startup, which delays
            // CPU 1 in the emulator.
            let rows = parse_json_lines(&child.unwrap().wait_with_output().unwrap().stdout);
            let row = &rows[1];
            let busy = get_number(row, "busy_pct");
            println!("{source} at {offset:?}: {busy:.1}%");
            assert_eq!(row["source"], source);
            // The value of `ticks` depends on the load's phase, so it must be marked as an estimate.
            assert_eq!(row["estimate"], source == "ticks", "{row}");
            if source != "ticks" {
                assert_within(4.0, busy, 50.0);
            }
        }
    }
}

#[test]
#[ignore = "runs in the lab"]
fn schedstat_counts_a_task_without_switches() {
    pin_to_cpu(0);
    let _load = Load::spinner("spinner", 1);
    let rows = run_top_json("--source schedstat -C 1 -d 0.2 -n 3");
    assert_eq!(rows.len(), 3);
    assert!(rows.iter().all(|row| get_number(row, "busy_pct") > 95.0), "{rows:?}");
}

#[test]
#[ignore = "runs in the lab"]
fn free_running_cycles_are_not_unhalted_time() {
    assert_contains(get_string(find_check(&run_doctor(), "cycles-per-cpu"), "reason"), "does not stop");
    let row = &run_top_json("-C 1 -d 0.1 -n 1")[0];
    assert!(get_number(row, "busy_pct") < 10.0 && row["unhalted_pct"].is_null() && row["ipc"].is_null(), "{row}");

    let directory = create_directory();
    let (pid, stderr) = start_logger(&directory);
    assert_contains(&stderr, "does not stop");
    send_signal(pid, rustix::process::Signal::TERM);
    wait_for_log_lines(&directory, 1, 1);
}

/// Runs the binary while CPU 1 goes offline and comes back, and returns `field` of CPU 1 for each interval.
/// `offline_row_count` rows are read while the CPU is offline.
fn sample_across_hotplug(arguments: &str, field: &str, offline_row_count: usize) -> Vec<Option<f64>> {
    let (mut child, lines) = spawn_with_merged_output(arguments);
    let rows = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
    let mut pending_values = rows.filter(|row| row["cpu"] == 1).map(|row| row[field].as_f64());
    let mut values = vec![pending_values.next().unwrap()];
    set_cpu1_online(false);
    values.extend(pending_values.by_ref().take(offline_row_count));
    set_cpu1_online(true);
    let _load = Load::spinner("after", 1);
    values.extend(pending_values);
    assert!(child.wait().unwrap().success());
    println!("{arguments}: {values:?}");
    values
}

#[test]
#[ignore = "runs in the lab"]
fn values_resume_after_hotplug() {
    pin_to_cpu(0);
    let cases = [
        ("top --source bpf -d 0.1 -n 9", "busy_pct", 100.0, 2),
        ("top --source bpf -d 0.1 -n 9", "mhz", 1_000.0, 0),
        ("top --source perf -d 0.1 -n 9", "busy_pct", 100.0, 0),
        ("top --source idle-clock -d 0.1 -n 9", "busy_pct", 100.0, 0),
        ("stat -a -A -e cycles:u -I 100 --interval-count 9", "value", 1e8, 2),
    ];
    for (arguments, field, expected, offline_row_count) in cases {
        let values = sample_across_hotplug(&format!("{arguments} --format json"), field, offline_row_count);
        assert!(values[0].is_some());
        assert!(values[1..=offline_row_count.max(1)].iter().all(Option::is_none));
        // The median, because the emulator can stall for seconds around a hotplug.
        assert_within(10.0, compute_median(values[6..].iter().map(|value| value.unwrap())), expected);
    }
}

#[test]
#[ignore = "runs in the lab"]
fn initially_offline_cpu_is_counted() {
    pin_to_cpu(0);
    set_cpu1_online(false);
    let mut child = create_command("--format json -d 0.1 -n 5").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    lines.next();
    set_cpu1_online(true);
    let _load = Load::spinner("after", 1);
    let last_row: Value = serde_json::from_str(&lines.last().unwrap()).unwrap();
    assert!(child.wait().unwrap().success());
    assert!(last_row["cpu"] == 1 && last_row["source"] == "bpf", "{last_row}");
    assert!(get_number(&last_row, "user_pct") > 90.0 && last_row["cycles"].is_number(), "{last_row}");
}

#[test]
#[ignore = "runs in the lab"]
fn unprivileged_access_follows_paranoid_level() {
    const INSTRUCTION_COUNT: u64 = 200_000_000;
    for level in 0..=3 {
        set_paranoid_level(level);
        let options = "-e instructions,task-clock,context-switches,page-faults";
        let counts = run_stat_json(create_loop_stat_command(options, INSTRUCTION_COUNT).uid(NOBODY));
        match level {
            0 | 1 => assert_within(3.0, get_event_value(&counts, "instructions"), INSTRUCTION_COUNT as f64),
            2 => assert_within(1.0, get_event_value(&counts, "instructions:u"), INSTRUCTION_COUNT as f64),
            _ => {
                let note = get_string(find_event(&counts, "instructions"), "note");
                assert!(note.ends_with("sysctl kernel.perf_event_paranoid=2"), "{note}");
            }
        }
        // The emulated CPU runs one instruction per nanosecond.
        assert_within(5.0, get_event_value(&counts, "task-clock"), 200.0);
        assert!(get_event_value(&counts, "page-faults") > 20.0);

        let mut sleeper = create_command("stat --format json -e cs -- sh -c");
        let counts = run_stat_json(sleeper.arg("sleep 0.01; sleep 0.01; exit").uid(NOBODY));
        assert!(get_event_value(&counts, "cs") >= 4.0, "{counts:?}");

        let has_cpu_events = level == 0;
        let row = &capture_json(create_command("--format json -C 0 -d 0.1 -n 1").uid(NOBODY))[0];
        assert_eq!(row["source"], if has_cpu_events { "perf" } else { "idle-clock" });
        assert_eq!(row["cycles"].is_number(), has_cpu_events);
        let counts = run_stat_json(create_command("stat --format json -a --timeout 100").uid(NOBODY));
        for event in ["busy", "cpu-wait", "context-switches"] {
            assert!(get_event_value(&counts, event) >= 0.0, "{counts:?}");
        }
        assert_eq!(find_event(&counts, "cycles")["value"].is_number(), has_cpu_events);
    }
}
