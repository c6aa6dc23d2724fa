//! `report` and `diff` on synthetic recordings: findings that a test cannot cause on a real machine, and the views.

use crate::synthetic::*;
use crate::*;
use serde_json::json;
use tempfile::TempDir;
use unhalted_testkit::{assert_contains, assert_within, lock_machine};

/// A name with HTML and a terminal escape sequence.
const MALICIOUS_NAME: &str = "</script><img src=x onerror=alert(1)>\x1b[2J";

/// The task indices in [`create_solver_recording`].
const SOLVER_TASK: u32 = 0;
const OTHER_TASK: u32 = 1;

/// Writes 10 s of two CPUs. `solver` spins on CPU 1, whose segments `modify(start_ms, segment)` can change.
fn create_solver_recording(mut modify: impl FnMut(u64, &mut SyntheticSegment)) -> TempDir {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 2).with_counters();
    assert_eq!(recording.add_process(7, "solver", "/", false), SOLVER_TASK);
    assert_eq!(recording.add_process(8, "other", "/", false), OTHER_TASK);
    write_recording(&directory, "unhalted.uhr", &recording, 10_000, |cpu, time| {
        if cpu == 0 {
            return create_segment(500 * MS, None);
        }
        let mut segment = SyntheticSegment { ghz: 3.0, ipc: 2.0, ..create_segment(4 * MS, Some(SOLVER_TASK)) };
        modify(time / MS, &mut segment);
        segment
    });
    directory
}

fn report_on_solver(modify: impl FnMut(u64, &mut SyntheticSegment)) -> Value {
    run_report(create_solver_recording(modify), "")
}

#[test]
fn periodic_steal_is_found() {
    let report = report_on_solver(|start_ms, segment| {
        if start_ms > 1_000 && start_ms % 2_000 < 100 {
            segment.steal = 3 * MS;
        }
    });
    assert_findings(&report, &["steal"]);
    let steal = get_finding(&report, "steal");
    assert_eq!(
        select_fields(steal, &["cpus", "cost_ns", "period_ns", "first_ns", "last_ns"]),
        json!([[1], 300 * MS, 2_000 * MS, 2_000 * MS, 8_100 * MS])
    );
    assert_eq!(steal["tasks"][0]["pid"], 7);
}

#[test]
fn constant_steal_has_a_threshold() {
    assert_findings(&report_on_solver(|_, segment| segment.steal = 40_000), &[]);
    assert_eq!(get_finding(&report_on_solver(|_, segment| segment.steal = 200_000), "steal")["cost_ns"], 500 * MS);
}

#[test]
fn findings_cover_only_the_selected_cpus() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 2);
    let tasks = [0, 1].map(|cpu| recording.add_process(100 + cpu, "app", "/", false));
    write_recording(&directory, "unhalted.uhr", &recording, 4_000, |cpu, _| SyntheticSegment {
        steal: [2 * MS, MS][cpu as usize],
        ..create_segment(4 * MS, Some(tasks[cpu as usize]))
    });
    for (options, expected) in [("", json!([[0, 1], 3_000 * MS])), ("-C 1", json!([[1], 1_000 * MS]))] {
        let report = run_report(&directory, options);
        assert_eq!(select_fields(get_finding(&report, "steal"), &["cpus", "cost_ns"]), expected, "{options}");
    }
    let report = run_report(&directory, "-C 1");
    let [task] = get_array(get_finding(&report, "steal"), "tasks") else { panic!("expected one task in {report}") };
    assert_eq!(task["pid"], 101);
}

#[test]
fn screen_groups_processes_by_name() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1);
    let tasks: Vec<_> = (100..110).map(|pid| recording.add_process(pid, "cc1", "/", false)).collect();
    write_recording(&directory, "unhalted.uhr", &recording, 1_000, |_, time| {
        create_segment(100 * MS, Some(tasks[(time / (100 * MS)) as usize]))
    });
    assert_contains(&capture_stdout(&mut create_command_in(&directory, "report")), "×10  cc1");
    assert_contains(&capture_stdout(&mut create_command_in(&directory, "report --all")), "109  cc1");
}

#[test]
fn wait_is_clipped_to_the_time_range() {
    let directory = create_solver_recording(|start_ms, segment| {
        if start_ms == 2_100 {
            segment.wait = 256 * MS;
        }
    });
    for (range, expected_ms) in [("--from 1.9 --to 1.95", 50), ("--from 2.09 --to 3", 10)] {
        let report = run_report(&directory, range);
        assert_eq!(report["cpus"][1]["wait_ns"], expected_ms * MS, "{range}");
        assert_eq!(report["processes"][0]["wait_ns"], expected_ms * MS, "{range}");
    }
}

#[test]
fn long_wait_is_counted_in_full() {
    let report = report_on_solver(|start_ms, segment| {
        if start_ms == 8_000 {
            segment.wait = 5_120 * MS;
        }
    });
    assert_within(0.1, get_number(&report["cpus"][1], "wait_ns"), 5.12e9);
}

#[test]
fn overlapping_recordings_are_counted_once() {
    let directory = create_directory();
    for start_ms in [0, 2_000] {
        let mut recording = SyntheticRecording::new("host", 1);
        let task = recording.add_process(7, "solver", "/", false);
        recording.description.start_unix_ns += start_ms * MS;
        write_recording(&directory, &format!("{start_ms}.uhr"), &recording, 4_000, |_, _| SyntheticSegment {
            steal: MS,
            ..create_segment(10 * MS, Some(task))
        });
    }
    let report = run_report(&directory, ".");
    assert_within(0.1, sum_where(get_array(&report, "processes"), "run_ns", "name", "solver"), 5.4e9);
    assert_findings(&report, &["steal"]);
}

#[test]
fn job_name_excludes_ranks_of_an_earlier_job() {
    let directory = create_directory();
    for (rank, rank_count, start_ms) in [(0, 2, 9_000), (1, 2, 9_000), (2, 3, 0)] {
        let mut recording = SyntheticRecording::new("host", 4).as_rank(rank, rank, rank);
        recording.description.rank.as_mut().unwrap().size = Some(rank_count);
        recording.description.start_unix_ns += start_ms * MS;
        let name = format!("run.1.rank{rank}.uhr");
        write_recording(&directory, &name, &recording, 1_000, |_, _| create_segment(500 * MS, None));
    }
    assert_eq!(get_array(&run_report(&directory, "run.1"), "commands").len(), 2);
}

/// Returns the report on a solver recording whose segments from 4 s to 6 s are changed by `modify`.
fn report_on_temporary_change(modify: impl Fn(&mut SyntheticSegment)) -> Value {
    report_on_solver(|start_ms, segment| {
        if (4_000..6_000).contains(&start_ms) {
            modify(segment);
        }
    })
}

#[test]
fn frequency_drop_is_a_slowdown() {
    let report = report_on_temporary_change(|segment| segment.ghz = 1.5);
    let slowdown = get_finding(&report, "slowdown");
    assert_contains(get_string(slowdown, "message"), "from 3000 MHz to 1500 MHz between 4.000s and 6.000s");
    assert_eq!(slowdown["tasks"][0]["name"], "solver");
    assert_within(1.0, get_number(slowdown, "cost_ns"), 1e9);
    assert_findings(&report_on_temporary_change(|segment| segment.ghz = 2.8), &[]);
}

#[test]
fn ipc_drop_within_one_task_is_a_slowdown() {
    let report = report_on_temporary_change(|segment| segment.ipc = 0.5);
    assert_contains(get_string(get_finding(&report, "slowdown"), "message"), "IPC on CPU 1 fell from 2.00 to 0.50");
    let report = report_on_temporary_change(|segment| {
        segment.ipc = 0.5;
        segment.task = Some(OTHER_TASK);
    });
    assert_findings(&report, &[]);
}

/// Returns the report on three hosts with two ranks each. `south` has `steal_ns` in every 4 ms and runs at `ghz`;
/// the others have no steal and run at 3 GHz.
fn report_on_three_hosts(steal_ns: u64, ghz: f64) -> Value {
    let directory = create_directory();
    for rank in 0..6 {
        let host = ["north", "south", "west"][rank as usize / 2];
        let local_rank = rank % 2;
        let mut recording = SyntheticRecording::new(host, 2).as_rank(rank, local_rank, local_rank);
        if local_rank == 0 {
            recording = recording.with_counters();
        }
        let tasks = [0, 1].map(|cpu| recording.add_process(100 + cpu, "app", "/", cpu == local_rank));
        let (steal, ghz) = if host == "south" { (steal_ns, ghz) } else { (0, 3.0) };
        write_recording(&directory, &format!("run.rank{rank}.uhr"), &recording, 4_000, |cpu, _| SyntheticSegment {
            steal,
            ghz,
            ipc: 1.0,
            ..create_segment(4 * MS, Some(tasks[cpu as usize]))
        });
    }
    run_report(&directory, "run.uhr")
}

#[test]
fn slow_host_causes_rank_imbalance() {
    for (steal_ns, ghz, expected_cause) in [(MS, 3.0, "steal"), (0, 2.0, "a lower frequency")] {
        let report = report_on_three_hosts(steal_ns, ghz);
        let imbalance = get_finding(&report, "rank-imbalance");
        assert_eq!(select_fields(imbalance, &["ranks", "host"]), json!([[2, 3], "south"]));
        assert_contains(get_string(imbalance, "message"), expected_cause);
    }
    assert_findings(&report_on_three_hosts(20_000, 2.95), &[]);
}

#[test]
fn corrupt_chunk_is_a_gap() {
    let directory = create_solver_recording(|_, _| {});
    let path = directory.path().join("unhalted.uhr");
    let mut bytes = std::fs::read(&path).unwrap();
    let offset = bytes.len() * 2 / 3;
    bytes[offset] ^= 1;
    std::fs::write(path, bytes).unwrap();

    let report = run_report(&directory, "");
    assert_findings(&report, &["gap"]);
    assert_eq!(report["findings"][0]["cost_ns"], 500 * MS);
    assert_eq!(report["cpus"][1]["busy_pct"], 100.0);
    assert_contains(&capture_stdout(&mut create_command_in(&directory, "report")), "██??");
}

/// Writes `run.uhr`, in which a task with a malicious name saturates CPU 1 for 30 ms in every second.
fn create_malicious_name_recording(cpu_count: u32) -> TempDir {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new(MALICIOUS_NAME, cpu_count);
    let task = recording.add_process(7, MALICIOUS_NAME, MALICIOUS_NAME, false);
    write_recording(&directory, "run.uhr", &recording, 8_000, |cpu, time| match time / MS % 1_000 {
        200 if cpu == 1 => create_segment(30 * MS, Some(task)),
        _ => create_segment(10 * MS, None),
    });
    directory
}

#[test]
fn report_of_64_cpus_fits_one_screen() {
    let directory = create_malicious_name_recording(64);
    let run = |options| capture_stdout(&mut create_command_in(&directory, &format!("report run.uhr {options}")));
    let screen = run("");
    assert!(screen.lines().count() <= 26, "{screen}");
    assert!(screen.lines().all(|line| line.chars().count() <= 100), "{screen}");
    assert!(!screen.contains('\x1b'), "{screen:?}");
    for expected in ["1. burst · 240ms · --from 0.185s --to 0.245s", "57 more", "··░··"] {
        assert_contains(&screen, expected);
    }
    assert!(run("--all").lines().count() > 64);
    let csv = run("--format csv");
    assert!(csv.lines().nth(1).unwrap().starts_with("burst,240000000,"), "{csv}");
}

#[test]
fn page_is_interactive_and_escaped() {
    if !page::needs_browser() {
        return;
    }
    let _lock = lock_machine();
    let directory = create_malicious_name_recording(4);
    page::run_in_browser(&directory, "check");
    assert!(!read_file(&directory, "page.html").contains("<img"));
}

#[test]
fn diff_detects_a_change_in_duty_cycle() {
    let directory = create_directory();
    // The period of 500 ms aliases with the batches from which `diff` estimates the noise.
    for busy_ms in [100, 150] {
        let mut recording = SyntheticRecording::new("host", 1);
        let task = recording.add_process(7, "duty", "/", false);
        write_recording(&directory, &format!("{busy_ms}.uhr"), &recording, 4_000, |_, time| {
            create_segment(10 * MS, (time / MS % 500 < busy_ms).then_some(task))
        });
    }
    let diff = &capture_json(&mut create_command_in(&directory, "diff 100.uhr 150.uhr --format json"))[0];
    assert_eq!(diff["processes"][0]["verdict"], "changed");
    assert_eq!(diff["machine"][0]["verdict"], "changed");
}

/// Gives each 10 ms at random to `solver` (40%), to `other` (`other_percent`) or to idle.
fn create_noisy_recording(seed: u64, other_percent: u64) -> TempDir {
    let mut random = Random(seed);
    create_solver_recording(|_, segment| {
        segment.length = 10 * MS;
        segment.task = match random.generate_below(100) {
            ..40 => Some(SOLVER_TASK),
            value if value < 40 + other_percent => Some(OTHER_TASK),
            _ => None,
        };
    })
}

/// Returns `[name, metric]` for each value that `diff` reports as changed.
fn list_changes(before: &TempDir, after: &TempDir) -> Value {
    let diff = &capture_json(create_command("diff --format json").args([before.path(), after.path()]))[0];
    let rows = get_array(diff, "machine").iter().chain(get_array(diff, "processes"));
    rows.filter(|row| row["verdict"] == "changed").map(|row| select_fields(row, &["name", "metric"])).collect()
}

#[test]
fn diff_ignores_noise() {
    let before = create_noisy_recording(1, 10);
    for seed in 2..8 {
        assert_eq!(list_changes(&before, &create_noisy_recording(seed, 10)), json!([]), "seed {seed}");
    }
}

#[test]
fn diff_detects_a_change_above_noise() {
    let before = create_noisy_recording(1, 10);
    let after = create_noisy_recording(9, 35);
    assert_eq!(list_changes(&before, &after), json!([[null, "busy_pct"], ["other", "run_pct"]]));
    let table = capture_stdout(create_command("diff").args([before.path(), after.path()]));
    assert_contains(&table, "2 values changed beyond noise");
}

#[test]
fn commands_share_the_default_file_name() {
    let directory = create_directory();
    let workload = "sh -c 'sleep 0.2; true'";
    assert_success(&mut create_script_in(&directory, &format!("$U record -- {workload}")));
    let screen = capture_stdout(&mut create_command_in(&directory, "report"));
    assert!(screen.lines().any(|line| line == format!("$ {workload}")), "{screen}");
    let rows = run_export(&directory, "");
    assert!(!rows.is_empty());
    assert_eq!(rows, run_export(&directory, "unhalted.uhr"));
}
