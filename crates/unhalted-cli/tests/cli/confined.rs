//! Behaviour with reduced privileges, and inside namespaces.

use crate::*;
use rustix::io::Errno;
use std::time::Duration;
use unhalted_testkit::*;

const PID_NAMESPACE: &str = "unshare --pid --fork --mount-proc --kill-child";
const TIME_NAMESPACE: &str = "unshare --time --monotonic 5000 --fork";

#[test]
fn doctor_hint_enables_bpf() {
    if !needs_root() || !needs_program("setcap") {
        return;
    }
    let _lock = lock_machine();
    let (_directory, program) = copy_to_public_directory(UNHALTED);
    let mut doctor = create_script(&prefix_with_nobody(&format!("{program} doctor --format json")));
    let setcap = format!("setcap cap_bpf,cap_perfmon+ep '{program}'");
    assert_eq!(find_row(&capture_json(&mut doctor), "source", "bpf")["cure"], format!("sudo {setcap}, or run as root"));
    assert_success(&mut create_script(&setcap));
    assert_eq!(find_row(&capture_json(&mut doctor), "source", "bpf")["chosen"], true);
}

#[test]
fn namespaces_do_not_change_busy_time() {
    let Some((cpu, other_cpu)) = pick_two_cpus_as_root() else { return };
    run_measurement(|| {
        pin_to_cpu(other_cpu);
        let _load = Load::half_busy(cpu, MS);
        for (unshare, source) in [(PID_NAMESPACE, "bpf"), (TIME_NAMESPACE, "bpf"), (TIME_NAMESPACE, "perf")] {
            let script = format!("{unshare} $U --source {source} -C {cpu} -d 0.2 -n 5 --format json");
            let rows = capture_json(&mut create_script(&script));
            assert!((compute_field_median(&rows, "busy_pct") - 50.0).abs() < 5.0, "{unshare}: {rows:?}");
            assert!(rows.iter().all(|row| row["source"] == source), "{unshare}: {rows:?}");
        }
    });
}

#[test]
fn perf_source_is_unavailable_in_pid_namespace() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    let diagnosis = capture_json(&mut create_script(&format!("{PID_NAMESPACE} $U doctor --format json")));
    assert_contains(get_string(find_row(&diagnosis, "source", "perf"), "reason"), "PID namespace");
}

#[test]
fn pids_are_those_of_the_namespace() {
    let Some((cpu, _)) = pick_two_cpus_as_root().filter(|_| needs_program("tmux")) else { return };
    run_measurement(|| {
        let _load = Load::half_busy(cpu, Duration::ZERO);
        let tmux = Tmux::start(100, 50, &format!("{PID_NAMESPACE} {UNHALTED} -d 0.2"));
        // This process is outside the namespace, so it has no pid there.
        let own_name = std::fs::read_to_string("/proc/self/comm").unwrap();
        tmux.wait_for(&format!(" -  {}", own_name.trim()));
        tmux.wait_for(" 1  unhalted");
        tmux.send_keys(&["q"]);
    });
}

#[test]
fn seccomp_denial_selects_another_source() {
    let _lock = lock_machine();
    for errno in [Errno::PERM, Errno::NOSYS] {
        run_without_bpf_and_perf(errno, || {
            let diagnosis = capture_json(&mut create_command("doctor --format json"));
            for source in ["bpf", "perf"] {
                assert_contains(get_string(find_row(&diagnosis, "source", source), "reason"), "seccomp");
            }
            let rows = capture_json(&mut create_command("-n 1 -d 0.1 --format json"));
            assert!(rows[0]["busy_pct"].is_number(), "{rows:?}");
        });
    }
}

/// Runs every subcommand under the wrapper `prefix`, and checks that `stat` and `record` find a workload's CPU time.
fn assert_all_commands_work(prefix: &str) {
    let directory = create_directory();
    let script = r#"set -e; workload='head -c 2G /dev/zero'
        $U doctor; $U list; $U -n 1 -d 0.1; $U generate share
        $U stat --format json -o stat.json -- $workload > /dev/null; $U stat -a -I 100 --interval-count 2
        $U record -- $workload > /dev/null; $U top unhalted.uhr; $U report --html page; $U diff unhalted.uhr unhalted.uhr
        $U export unhalted.uhr -o rows.parquet
        $U serve --listen 0 --after 0 2> stderr & trap 'kill $! 2> /dev/null || true' EXIT
        until grep -qs serving stderr; do kill -0 $!; sleep 0.02; done
        kill -USR1 $!
        timeout 20 sh -c 'until [ -e unhalted-*.uhr ]; do sleep 0.02; done'
        kill $!; wait $!; $U report unhalted-*.uhr"#;
    assert_success(create_script_in(&directory, &format!("exec {prefix} sh -c \"$SCRIPT\"")).env("SCRIPT", script));
    let counted_ms = get_event_value(&parse_json_lines(read_file(&directory, "stat.json").as_bytes()), "task-clock");
    assert!(counted_ms > 0.0);
    let tasks = run_export(&directory, "--tasks -i 1h unhalted.uhr");
    assert_within(60.0, sum_where(&tasks, "run_ns", "in_command", true) / 1e6, counted_ms);
}

#[test]
fn all_commands_work_under_seccomp() {
    run_measurement(|| run_without_bpf_and_perf(Errno::PERM, || assert_all_commands_work("")));
}

#[test]
fn all_commands_work_in_pid_namespace() {
    if !needs_root() {
        return;
    }
    run_measurement(|| assert_all_commands_work(PID_NAMESPACE));
    run_measurement(|| run_without_bpf_and_perf(Errno::NOSYS, || assert_all_commands_work(PID_NAMESPACE)));
}

#[test]
fn commands_work_without_proc_stat() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    let (directory, _) = copy_to_public_directory(UNHALTED);
    let hide_stat = "mount -t proc -o subset=pid proc /proc";
    let deny_stat = "touch blocked; chmod 0 blocked; mount --bind blocked /proc/stat";
    for mount in [hide_stat, deny_stat] {
        let confine =
            |script: &str| create_script_in(&directory, &format!("unshare --mount sh -c '{mount}; {script}'"));
        let counts = run_stat_json(&mut confine(&prefix_with_nobody("./unhalted stat --format json -- true")));
        assert!(get_event_value(&counts, "task-clock") > 0.0, "{counts:?}");
        assert!(find_event(&counts, "steal")["value"].is_null(), "{counts:?}");
        let rows = capture_json(&mut confine("./unhalted -n 1 -d 0.1 --format json"));
        assert!(rows[0]["source"] == "bpf" && rows[0]["busy_pct"].is_number(), "{rows:?}");
        assert_success(&mut confine("$U record -f -- true && $U report && $U list && $U doctor"));
        assert_failure(&mut confine(&prefix_with_nobody("./unhalted -n 1")), "cannot read /proc/stat");
    }
}

#[test]
fn exhausted_locked_memory_is_reported() {
    if !needs_root() || !needs_per_process_perf() {
        return;
    }
    let _lock = lock_machine();
    let (directory, _) = copy_to_public_directory(UNHALTED);
    // The ring buffers of the outer recorder use all of the user's perf_event_mlock_kb.
    let nested = prefix_with_nobody("./unhalted record -o outer.uhr -- ./unhalted record -o inner.uhr -- true");
    let stderr = capture_stderr(&mut create_script_in(&directory, &format!("ulimit -l 0; {nested}")));
    assert_contains(&stderr, "locked memory is used up");
}
