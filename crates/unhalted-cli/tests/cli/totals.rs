//! A report counts each process, CPU and rank once, on synthetic recordings.

use crate::synthetic::*;
use crate::*;
use serde_json::json;
use tempfile::TempDir;
use unhalted_testkit::assert_contains;

/// Writes the file `name` in steps of 10 ms. `get_task(cpu, step)` returns the task that runs in a step.
fn write_schedule(
    directory: &TempDir,
    name: &str,
    recording: &SyntheticRecording,
    length_ms: u64,
    get_task: impl Fn(u32, u64) -> Option<u32>,
) {
    write_recording(directory, name, recording, length_ms, |cpu, time| {
        create_segment(10 * MS, get_task(cpu, time / (10 * MS)))
    });
}

/// Returns `[name, pid, run time in ms]` for each process.
fn list_processes(report: &Value) -> Vec<Value> {
    let describe =
        |process: &Value| json!([process["name"], process["pid"], get_integer(process, "run_ns") as u64 / MS]);
    get_array(report, "processes").iter().map(describe).collect()
}

#[track_caller]
fn capture_text(directory: &TempDir, arguments: &str) -> String {
    capture_stdout(&mut create_command_in(directory, arguments))
}

#[test]
fn missing_process_name_comes_from_the_main_thread() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1);
    let template = recording.add_process(7, "java", "/", false);
    let mut task = recording.get_task(template);
    task.process_name = None;
    let main_thread = recording.add_task(task);
    let workers: Vec<_> =
        (0..40).map(|index| recording.add_thread(main_thread, 8 + index, &format!("worker-{index}"))).collect();
    // The main thread runs last.
    write_schedule(&directory, "a.uhr", &recording, 1_000, |_, step| {
        Some(if step < 99 { workers[step as usize % 40] } else { main_thread })
    });
    assert_eq!(list_processes(&run_report(&directory, "a.uhr")), [json!(["java", 7, 1_000])]);
}

#[test]
fn cgroup_change_keeps_one_process_row() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1);
    let [in_a, in_b] = ["/a", "/b"].map(|cgroup| recording.add_process(7, "app", cgroup, false));
    write_schedule(&directory, "a.uhr", &recording, 1_000, |_, step| Some(if step < 30 { in_a } else { in_b }));
    let report = run_report(&directory, "a.uhr");
    assert_eq!(list_processes(&report), [json!(["app", 7, 1_000])]);
    let cgroups: Value =
        get_array(&report, "cgroups").iter().map(|row| select_fields(row, &["cgroup", "run_ns"])).collect();
    assert_eq!(cgroups, json!([["/b", 700 * MS], ["/a", 300 * MS]]));
}

/// Writes `a.uhr` and `b.uhr`, each 2 s of the same host, whose CPU 1 runs a spinner.
fn write_two_dumps(second_start_ms: u64) -> TempDir {
    let directory = create_directory();
    for (name, start_ms) in [("a.uhr", 0), ("b.uhr", second_start_ms)] {
        let mut recording = SyntheticRecording::new("host", 2);
        let spinner = recording.add_process(7, "spinner", "/", false);
        recording.description.start_unix_ns += start_ms * MS;
        write_schedule(&directory, name, &recording, 2_000, |cpu, _| (cpu == 1).then_some(spinner));
    }
    directory
}

#[test]
fn host_in_several_files_is_counted_once() {
    for (second_start_ms, recorded_ms, has_gap) in [(10_000, 4_000, true), (1_230, 3_230, false)] {
        let directory = write_two_dumps(second_start_ms);
        let report = run_report(&directory, ".");
        assert_eq!(get_column(get_array(&report, "cpus"), "busy_pct"), [0.0, 100.0]);
        assert_eq!(list_processes(&report), [json!(["spinner", 7, recorded_ms])]);
        assert_eq!(report["busy"]["busy_ns"], recorded_ms * MS);
        for arguments in ["--tasks .", "--slices ."] {
            assert_eq!(sum_where(&run_export(&directory, arguments), "run_ns", "pid", 7), (recorded_ms * MS) as f64);
        }
        let screen = capture_text(&directory, "report .");
        assert_contains(&screen, " 2 CPUs");
        assert!(screen.lines().any(|line| line.starts_with(" 100.0") && line.contains("spinner")), "{screen}");
        assert_eq!(screen.contains("No recording covers host from 2.000s to 10.000s"), has_gap, "{screen}");
    }
}

#[test]
fn concatenated_recordings_are_rejected() {
    let directory = write_two_dumps(10_000);
    let mut command = create_script_in(&directory, "cat a.uhr b.uhr > both; $U report both");
    assert_failure(&mut command, "both holds more than one recording");
}

#[test]
fn rank_file_overrides_host_file() {
    let directory = create_directory();
    for rank in 0..4 {
        let mut recording = SyntheticRecording::new("host", 4).as_rank(rank, rank, rank);
        let tasks = [0, 1, 2, 3].map(|cpu| recording.add_process(100 + cpu, "app", "/", cpu == rank));
        // The file of rank 0 has only the first half of each other rank's time, which polling can cause.
        let get_task = |cpu: u32, step| (cpu == rank || step < 50).then_some(tasks[cpu as usize]);
        write_schedule(&directory, &format!("run.rank{rank}.uhr"), &recording, 1_000, get_task);
    }
    let mut processes = list_processes(&run_report(&directory, "run.uhr"));
    processes.sort_by_key(|process| process[1].as_u64());
    assert_eq!(processes, [100, 101, 102, 103].map(|pid| json!(["app", pid, 1_000])));
    assert_contains(&capture_text(&directory, "report run.uhr"), "×4  app");
    assert_eq!(sum_where(&run_export(&directory, "--tasks -i 1h run.uhr"), "run_ns", "name", "app"), 4e9);
}

#[test]
fn screen_tables_sum_to_busy_time() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1);
    let tasks: Vec<_> = (0..10)
        .map(|index| recording.add_process(100 + index, &format!("app{index}"), &format!("/{index}"), false))
        .collect();
    write_recording(&directory, "unhalted.uhr", &recording, 1_000, |_, time| {
        let task = tasks[(time / (10 * MS)) as usize % 10];
        SyntheticSegment { irq: MS, ..create_segment(10 * MS, Some(task)) }
    });
    let screen = capture_text(&directory, "report");
    let rows: Vec<_> = screen.lines().skip_while(|line| !line.contains("%CPU")).skip(1).collect();
    // The `%CPU` columns of the process table and of the cgroup table.
    for column_start in [0, 52] {
        let mut total_percent = 0.0;
        for row in &rows {
            let cell: String = row.chars().skip(column_start).take(6).collect();
            total_percent += cell.trim().parse::<f64>().unwrap();
        }
        assert_eq!(total_percent, 100.0, "{screen}");
    }
    assert_contains(&screen, "(5 more)");
    assert_contains(&screen, "(interrupts)");
}

#[test]
fn cpu_list_filters_the_report() {
    let directory = write_two_dumps(10_000);
    assert_eq!(run_report(&directory, "a.uhr -C 0")["processes"], json!([]));
    assert_eq!(list_processes(&run_report(&directory, "a.uhr -C 1")), [json!(["spinner", 7, 2_000])]);
    assert_eq!(run_for_exit_code(&mut create_command_in(&directory, "report a.uhr -C 2")), Some(2));
}

#[test]
fn diff_reports_a_change_in_duration() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1).as_rank(0, 0, 0);
    let task = recording.add_process(7, "app", "/", true);
    for (name, length_ms) in [("a.uhr", 1_630), ("b.uhr", 3_260), ("c.uhr", 1_700)] {
        write_schedule(&directory, name, &recording, length_ms, |_, _| Some(task));
    }
    let table = capture_text(&directory, "diff a.uhr b.uhr");
    assert_contains(&table, "took 2.00 times as long: 1.63s in A and 3.26s in B");
    assert!(!table.contains("Nothing changed"), "{table}");
    let diff = &capture_json(&mut create_command_in(&directory, "diff a.uhr b.uhr --format json"))[0];
    assert_eq!(diff["duration"]["verdict"], "changed");
    assert_contains(&capture_text(&directory, "diff a.uhr c.uhr"), "Nothing changed");
}

#[test]
fn messages_match_their_values() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1);
    let task = recording.add_process(7, "batch", "/", false);
    write_schedule(&directory, "a.uhr", &recording, 4_000, |_, _| None);
    write_schedule(&directory, "b.uhr", &recording, 4_000, |_, step| {
        (step == 50 || (100..133).contains(&step)).then_some(task)
    });
    let report = run_report(&directory, "b.uhr");
    assert_contains(get_string(get_finding(&report, "burst"), "message"), "2 bursts of 10ms to 330ms, 340ms in all");
    let table = capture_text(&directory, "diff a.uhr b.uhr");
    assert!(table.lines().any(|line| line.starts_with("batch") && line.ends_with("+8.5   only B  changed")), "{table}");
}
