//! Which process gets a thread's time, on the real kernel: thread names, exec, pid reuse, namespaces and cgroups.

use crate::*;
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use tempfile::TempDir;
use unhalted_testkit::*;

/// How `record` runs.
#[derive(Clone, Copy, Debug)]
enum Mode {
    Bpf,
    Perf,
    /// As `nobody`, who can trace only the command.
    Unprivileged,
    /// As `nobody`, with `bpf` and `perf_event_open` denied.
    Polled,
}

const ALL_MODES: [Mode; 4] = [Mode::Bpf, Mode::Perf, Mode::Unprivileged, Mode::Polled];

/// Returns a directory that any user may write to, with `./unhalted`, and `identity.c` built as `./alpha` and `./beta`.
fn build_loads() -> Option<TempDir> {
    if !needs_program("cc") {
        return None;
    }
    let (directory, _) = copy_to_public_directory(UNHALTED);
    let script = format!("cc -O1 -pthread -o alpha {}/tests/identity.c && ln alpha beta", env!("CARGO_MANIFEST_DIR"));
    assert_success(&mut create_script_in(&directory, &script));
    Some(directory)
}

fn build_loads_as_root() -> Option<TempDir> {
    if needs_root() { build_loads() } else { None }
}

/// Records `workload`, and returns the report.
fn record_and_report(directory: &TempDir, mode: Mode, workload: &str) -> Value {
    let record = match mode {
        Mode::Bpf => "./unhalted record --source bpf".into(),
        Mode::Perf => "./unhalted record --source perf".into(),
        Mode::Unprivileged | Mode::Polled => prefix_with_nobody("./unhalted record"),
    };
    let mut command = create_script_in(directory, &format!("{record} -f -- {workload}"));
    match mode {
        Mode::Polled => run_without_bpf_and_perf(Errno::PERM, || assert_success(&mut command)),
        _ => assert_success(&mut command),
    };
    run_report(directory, "")
}

/// Starts to record the whole machine as `nobody`, who can only poll other processes.
fn start_unprivileged_recorder(directory: &TempDir, options: &str) -> Recorder {
    let record = prefix_with_nobody(&format!("./unhalted record -f {options}"));
    Recorder::start(&mut create_script_in(directory, &format!("exec {record}")))
}

#[track_caller]
fn find_processes(report: &Value, name: &str) -> Vec<Value> {
    filter_rows(get_array(report, "processes"), "name", name)
}

fn get_run_ms(report: &Value, name: &str) -> f64 {
    sum_where(get_array(report, "processes"), "run_ns", "name", name) / 1e6
}

#[test]
fn named_threads_share_one_process_row() {
    let Some(directory) = build_loads_as_root() else { return };
    for mode in ALL_MODES {
        run_measurement(|| {
            let report = record_and_report(&directory, mode, "./alpha threads");
            assert_eq!(find_processes(&report, "alpha").len(), 1, "{mode:?}: {report}");
            assert!(!report.to_string().contains("http-exec"), "{mode:?}: {report}");
            assert_within(15.0, get_run_ms(&report, "alpha"), 400.0);
        });
    }
}

#[test]
fn polled_threads_have_their_process_name() {
    let Some(directory) = build_loads_as_root() else { return };
    run_measurement(|| {
        let recorder = start_unprivileged_recorder(&directory, "");
        assert_success(&mut create_script_in(&directory, "./alpha threads"));
        recorder.stop();
        assert_within(15.0, get_run_ms(&run_report(&directory, ""), "alpha"), 400.0);
        let tasks = run_export(&directory, "--tasks -i 1h");
        assert_eq!(find_row(&tasks, "name", "http-exec-07")["process_name"], "alpha");
    });
}

#[test]
fn live_view_uses_the_main_thread_name() {
    let Some(directory) = build_loads_as_root().filter(|_| needs_program("tmux")) else { return };
    let load = format!("for i in 1 2 3 4 5 6; do {}/alpha threads; done", directory.path().display());
    for source in ["bpf", "perf", "ticks"] {
        run_measurement(|| {
            let tmux = Tmux::start(100, 40, &format!("{load} & exec {UNHALTED} -d 0.5 --source {source}"));
            let screen = tmux.wait_for_all(&["alpha ×", "q quit"]);
            assert!(!screen.contains("http-exec"), "{source}: {screen}");
        });
    }
}

#[test]
fn run_time_includes_context_switches() {
    let Some(directory) = build_loads_as_root() else { return };
    for mode in ALL_MODES {
        run_measurement(|| {
            let run_ms = get_run_ms(&record_and_report(&directory, mode, "./alpha yield"), "alpha");
            assert!((run_ms - 800.0).abs() < 80.0, "{mode:?}: {run_ms} ms");
        });
    }
}

#[test]
fn run_time_is_split_at_a_name_change() {
    let Some(directory) = build_loads_as_root() else { return };
    for workload in ["./alpha exec", "./alpha rename", "./alpha thread-exec"] {
        for mode in [Mode::Bpf, Mode::Perf, Mode::Unprivileged] {
            run_measurement(|| {
                let report = record_and_report(&directory, mode, workload);
                for name in ["alpha", "beta"] {
                    let run_ms = get_run_ms(&report, name);
                    assert!((run_ms - 400.0).abs() < 30.0, "{workload}, {mode:?}: {name} ran for {run_ms} ms");
                }
            });
        }
        // A poll cannot tell when within its 100 ms the name changed.
        run_measurement(|| {
            let report = record_and_report(&directory, Mode::Polled, workload);
            assert_within(5.0, get_number(&report["commands"][0], "run_ns") / 1e6, 800.0);
            assert_within(30.0, get_run_ms(&report, "beta"), 400.0);
        });
    }
}

#[test]
fn reused_pid_is_another_process() {
    let Some(directory) = build_loads_as_root() else { return };
    for mode in [Mode::Bpf, Mode::Perf] {
        run_measurement(|| {
            let processes = find_processes(&record_and_report(&directory, mode, "./alpha reuse"), "same-pid");
            assert_eq!(processes.len(), 2, "{mode:?}: {processes:?}");
            assert_eq!(get_integer(&processes[0], "pid"), get_integer(&processes[1], "pid"));
            for process in &processes {
                assert_within(10.0, get_number(process, "run_ns") / 1e6, 200.0);
            }
        });
    }
}

fn count_workload(directory: &TempDir, workload: &str) -> Vec<Value> {
    run_stat_json(&mut create_command_in(directory, &format!("stat --format json -- {workload}")))
}

#[test]
fn stat_counts_unwaited_children() {
    let Some(directory) = build_loads() else { return };
    for workload in ["./alpha ignore-one", "./alpha ignore-many", "./alpha no-wait"] {
        run_measurement(|| {
            assert_within(20.0, get_event_value(&count_workload(&directory, workload), "task-clock"), 500.0);
        });
    }
    run_measurement(|| {
        let counts = run_without_bpf_and_perf(Errno::PERM, || count_workload(&directory, "./alpha ignore-one"));
        assert_within(10.0, get_event_value(&counts, "task-clock"), 500.0);
        assert!(get_number(find_event(&counts, "task-clock"), "coverage_pct") < 100.0, "{counts:?}");
    });
}

#[test]
fn stat_counts_across_exec_in_a_thread() {
    let Some(directory) = build_loads() else { return };
    run_measurement(|| {
        assert_within(5.0, get_event_value(&count_workload(&directory, "./alpha thread-exec"), "task-clock"), 800.0);
    });
}

#[test]
fn processes_between_polls_are_unattributed() {
    if !needs_root() {
        return;
    }
    let (directory, _) = copy_to_public_directory(UNHALTED);
    run_measurement(|| {
        let recorder = start_unprivileged_recorder(&directory, "-d 1.5s");
        let load = "timeout 1.5 sh -c 'while :; do timeout 0.01 yes >/dev/null; done' || true";
        assert_success(&mut create_script(load));
        recorder.wait();

        let report = run_report(&directory, "");
        let busy_ns = get_column(get_array(&report, "cpus"), "busy_pct").iter().sum::<f64>() / 100.0 * 1.5e9;
        let [tasks_ns, interrupts_ns, unattributed_ns] =
            ["tasks_ns", "interrupts_ns", "unattributed_ns"].map(|field| get_number(&report["busy"], field));
        assert_within(2.0, tasks_ns + interrupts_ns + unattributed_ns, busy_ns);
        assert!(unattributed_ns > busy_ns / 2.0, "{report}");
        assert_eq!(report["cpus"][0]["irq_estimate"], true);
        let screen = capture_stdout(&mut create_command_in(&directory, "report"));
        assert_eq!(screen.matches("(unattributed)").count(), 2, "{screen}");
        assert_contains(&screen, "~ an estimate");
    });
}

#[test]
fn nested_namespace_pid_matches_procfs() {
    let Some(directory) = build_loads_as_root() else { return };
    let _lock = lock_machine();
    // The shell of the inner namespace reads its pid from the outer one's procfs.
    let inner = "read pid rest < /proc/self/stat; echo $pid; exec ./alpha spin";
    let script = r#"unshare --pid --fork --mount-proc ./unhalted record -- unshare --pid --fork sh -c "$INNER""#;
    let stdout = capture_stdout(create_script_in(&directory, script).env("INNER", inner));
    let pid: u32 = stdout.trim().parse().unwrap();
    assert!(pid > 1);
    assert_eq!(find_processes(&run_report(&directory, ""), "alpha")[0]["pid"], pid);
}

#[test]
fn non_utf8_cgroup_is_throttled() {
    let Some(directory) = build_loads_as_root() else { return };
    let Some(quota) = Quota::new(OsStr::from_bytes(b"unhalted-caf\xe9"), 50) else { return };
    std::os::unix::fs::symlink(quota.get_path(), directory.path().join("cgroup")).unwrap();
    for mode in [Mode::Bpf, Mode::Perf] {
        run_measurement(|| {
            let workload = "sh -c 'echo $$ > cgroup/cgroup.procs; exec ./alpha spin'";
            let report = record_and_report(&directory, mode, workload);
            let throttled = get_finding(&report, "throttled");
            assert_eq!(throttled["cgroup"], r"/unhalted-caf\xe9");
            assert_eq!(throttled["tasks"][0]["name"], "alpha", "{throttled}");
        });
    }
}

#[test]
fn quota_mounted_as_root_excludes_other_tasks() {
    let Some(directory) = build_loads_as_root() else { return };
    let Some(quota) = Quota::new("unhalted-mounted", 30) else { return };
    let cgroup = quota.get_path();
    let mount = format!("mount --bind {} {}", cgroup.display(), cgroup.parent().unwrap().display());
    let record = prefix_with_nobody("./unhalted record -f -- ./alpha spin");
    let last_cpu = unhalted_collect::get_allowed_cpus().unwrap().iter().last().unwrap();
    for unshare in ["unshare --mount", "unshare --mount --cgroup"] {
        run_measurement(|| {
            let _unrelated_load = Load::spinner("unrelated", last_cpu);
            let script = format!("{}; exec {unshare} sh -c '{mount}; {record}'", quota.format_enter_command());
            assert_success(&mut create_script_in(&directory, &script));
            let report = run_report(&directory, "");
            let throttled = get_finding(&report, "throttled");
            let words = get_string(throttled, "message").split(['%', ' ']);
            let last_number = words.rev().find_map(|word| word.parse().ok()).unwrap();
            assert_within(20.0, last_number, 100.0);
            assert_eq!(get_array(throttled, "tasks").len(), 1, "{throttled}");
        });
    }
}
