//! Each finding is reported for a real load that causes it, and not for a similar load that does not.

use crate::mpi::MPICH;
use crate::*;
use serde_json::json;
use std::time::UNIX_EPOCH;
use unhalted_testkit::*;

/// Records the machine for 2 s, and returns the report.
fn record_and_report() -> Value {
    let directory = create_directory();
    assert_success(&mut create_command_in(&directory, "record -e none --duration 2s"));
    run_report(&directory, "")
}

/// Runs `test(loaded_cpu, other_cpu)` as a measurement that needs root.
fn measure_as_root(test: impl Fn(u32, u32)) {
    if let Some((loaded_cpu, other_cpu)) = pick_two_cpus_as_root() {
        run_measurement(|| test(loaded_cpu, other_cpu));
    }
}

/// Starts a spinner on each allowed CPU other than `excluded_cpu`.
fn start_spinners(excluded_cpu: Option<u32>) -> Vec<Load> {
    let cpus = unhalted_collect::get_allowed_cpus().unwrap();
    cpus.iter().filter(|cpu| Some(*cpu) != excluded_cpu).map(|cpu| Load::spinner("spinner", cpu)).collect()
}

#[test]
fn idle_machine_has_no_findings() {
    measure_as_root(|_, _| assert_findings(&record_and_report(), &[]));
}

#[test]
fn uniform_full_load_has_no_findings() {
    measure_as_root(|_, _| {
        let _loads = start_spinners(None);
        assert_findings(&record_and_report(), &[]);
    });
}

#[test]
fn uniform_light_load_has_no_findings() {
    measure_as_root(|loaded_cpu, other_cpu| {
        let _loads = [loaded_cpu, other_cpu].map(|cpu| Load::bursts("light", cpu, MS * 2 / 5, MS * 53 / 10, MS));
        assert_findings(&record_and_report(), &[]);
    });
}

#[test]
fn periodic_bursts() {
    measure_as_root(|cpu, _| {
        let directory = create_directory();
        let _load = Load::bursts("collector", cpu, 20 * MS, 250 * MS, MS);
        assert_success(&mut create_command_in(&directory, "record --duration 2s"));
        let report = run_report(&directory, "");
        let burst = get_finding(&report, "burst");
        assert_eq!(burst["cpus"], json!([cpu]), "{burst}");
        assert_eq!(burst["tasks"][0]["thread"], "collector", "{burst}");
        assert_eq!(burst["tasks"][0]["pid"], std::process::id(), "{burst}");
        assert_within(1.0, get_number(burst, "period_ns"), 250e6);
        assert_within(15.0, get_number(burst, "cost_ns"), 160e6);
        let row = find_row(get_array(&report, "cpus"), "cpu", cpu);
        assert!(get_number(row, "busy_pct") < 12.0 && get_number(row, "p99_pct") > 99.0, "{row}");

        // `show` has the options that select one burst.
        let detail = run_report(&directory, get_string(burst, "show"));
        assert_eq!(detail["processes"][0]["pid"], std::process::id(), "{detail}");
        assert!(get_number(&detail, "to_ns") - get_number(&detail, "from_ns") < 60e6, "{detail}");
        assert_within(10.0, get_number(&detail["processes"][0], "run_ns"), 20e6);
    });
}

#[test]
fn single_burst_has_its_start_time() {
    measure_as_root(|cpu, _| {
        let directory = create_directory();
        let recorder = Recorder::start(&mut create_command_in(&directory, "record --duration 1.5s"));
        std::thread::sleep(600 * MS);
        let load = Load::spinner("once", cpu);
        let expected_start_ns = UNIX_EPOCH.elapsed().unwrap().as_nanos() as f64;
        std::thread::sleep(150 * MS);
        drop(load);
        recorder.wait();

        let report = run_report(&directory, "");
        let burst = get_finding(&report, "burst");
        assert!(burst["period_ns"].is_null(), "{burst}");
        assert_eq!(burst["tasks"][0]["thread"], "once", "{burst}");
        let start_ns = get_number(&report, "start_unix_ns") + get_number(burst, "first_ns");
        assert!((start_ns - expected_start_ns).abs() < 10e6, "{burst}");
    });
}

#[test]
fn shared_cpu_is_crowded_while_another_is_idle() {
    measure_as_root(|cpu, _| {
        let _loads = ["left", "right"].map(|name| Load::spinner(name, cpu));
        let report = record_and_report();
        assert_findings(&report, &["crowded"]);
        let crowded = get_finding(&report, "crowded");
        assert_eq!(crowded["cpus"], json!([cpu]), "{crowded}");
        assert_within(10.0, get_number(crowded, "cost_ns"), 2e9);
        // No thread is named, because neither has most of the process's time.
        let [task] = get_array(crowded, "tasks") else { panic!("expected one task in {crowded}") };
        assert_eq!(select_fields(task, &["pid", "thread"]), json!([std::process::id(), null]));
    });
}

#[test]
fn shared_cpu_is_not_crowded_while_none_is_idle() {
    measure_as_root(|cpu, _| {
        let _loads = ["left", "right"].map(|name| Load::spinner(name, cpu));
        let _other_loads = start_spinners(Some(cpu));
        assert_findings(&record_and_report(), &[]);
    });
}

#[test]
fn softirq_load() {
    measure_as_root(|cpu, other_cpu| {
        let _load = steer_softirqs(other_cpu, cpu);
        let report = record_and_report();
        let interrupts = get_finding(&report, "interrupts");
        assert_eq!(interrupts["cpus"], json!([cpu]), "{interrupts}");
        assert!(get_number(interrupts, "last_ns") - get_number(interrupts, "first_ns") > 1.5e9, "{interrupts}");
    });
}

#[test]
fn tick_synchronous_load() {
    measure_as_root(|cpu, _| {
        let _load = Load::half_busy(cpu, MS);
        let report = record_and_report();
        assert_findings(&report, &["tick-error"]);
        let tick_error = get_finding(&report, "tick-error");
        assert_eq!(tick_error["cpus"], json!([cpu]), "{tick_error}");
        assert_eq!(tick_error["tasks"][0]["thread"], "half-busy", "{tick_error}");
    });
}

/// Records two bursts of 250 ms in a cgroup with `quota`, and returns the report.
fn record_bursts_in_cgroup(quota: &Quota) -> Value {
    let directory = create_directory();
    let bursts = "for i in 1 2; do sleep 0.6; timeout 0.25 sha256sum /dev/zero; done; sleep 0.3";
    let script = format!("{}; {bursts}", quota.format_enter_command());
    assert_success(create_command_in(&directory, "record -- sh -c").arg(script));
    run_report(&directory, "")
}

#[test]
fn bursts_over_quota_are_throttled() {
    measure_as_root(|_, _| {
        let Some(quota) = Quota::new("unhalted-test-findings", 30) else { return };
        let report = record_bursts_in_cgroup(&quota);
        assert_no_finding(&report, "crowded");
        let throttled = get_finding(&report, "throttled");
        assert_eq!(throttled["cgroup"], "/unhalted-test-findings");
        assert_eq!(throttled["tasks"][0]["name"], "sha256sum", "{throttled}");
        assert_within(1.0, get_number(throttled, "cost_ns"), quota.read_throttled_ns());
        assert!((0.5e9..1.1e9).contains(&get_number(throttled, "first_ns")), "{throttled}");
    });
}

#[test]
fn bursts_under_quota_are_not_throttled() {
    measure_as_root(|_, _| {
        let Some(quota) = Quota::new("unhalted-test-findings", 400) else { return };
        let report = record_bursts_in_cgroup(&quota);
        assert_no_finding(&report, "throttled");
        assert_no_finding(&report, "crowded");
    });
}

#[test]
fn ranks_on_one_core_overlap() {
    measure_as_root(|cpu, _| {
        let Some(job) = MPICH.record(2, &format!("--pin {cpu} -- ./ring 500")) else { return };
        let report = run_report(&job.directory, "run.uhr");
        let overlap = get_finding(&report, "rank-overlap");
        assert_eq!(select_fields(overlap, &["ranks", "cpus"]), json!([[0, 1], [cpu]]), "{overlap}");
        assert_eq!(overlap["tasks"][1]["name"], "ring", "{overlap}");
        assert!(get_number(overlap, "cost_ns") > 0.7e9, "{overlap}");
        assert_no_finding(&report, "rank-imbalance");
    });
}

#[test]
fn ranks_on_two_cores_have_no_findings() {
    measure_as_root(|cpu, other_cpu| {
        let Some(job) = MPICH.record(2, &format!("--pin {cpu},{other_cpu} -- ./ring 700")) else { return };
        assert_findings(&run_report(&job.directory, "."), &[]);
    });
}

#[test]
fn threaded_rank_on_one_core_overlaps() {
    measure_as_root(|cpu, _| {
        let directory = create_directory();
        let script = "timeout 0.7 sha256sum /dev/zero & timeout 0.7 sha256sum /dev/zero; wait";
        let mut command = create_command_in(&directory, &format!("record --pin {cpu} -- sh -c"));
        assert_success(command.arg(script).env("PMI_RANK", "0"));
        let report = run_report(&directory, ".");
        let message = get_string(get_finding(&report, "rank-overlap"), "message");
        assert!(message.starts_with("The threads of rank 0 were bound to one core"), "{message}");
    });
}

#[test]
fn preempted_rank_causes_imbalance() {
    measure_as_root(|cpu, other_cpu| {
        let _load = Load::spinner("competitor", cpu);
        let Some(job) = MPICH.record(2, &format!("--pin {other_cpu},{cpu} -- ./ring 600")) else { return };
        let report = run_report(&job.directory, "run.uhr");
        let imbalance = get_finding(&report, "rank-imbalance");
        assert_eq!(select_fields(imbalance, &["ranks", "cpus"]), json!([[1], [cpu]]), "{imbalance}");
        assert_eq!(imbalance["tasks"][0]["thread"], "competitor", "{imbalance}");
        // The other rank busy-waits, so busy time alone does not show the imbalance.
        for cpu in [cpu, other_cpu] {
            let row = find_row(get_array(&report, "cpus"), "cpu", cpu);
            assert!(get_number(row, "busy_pct") > 80.0, "{row}");
        }
    });
}

#[test]
fn failure_of_the_host_recorder_is_a_gap() {
    let _lock = lock_machine();
    let directory = create_directory();
    // Rank 0 records the host. Rank 1 outlives it, and rank 2 never starts.
    let script = "export PMI_SIZE=3
        PMI_RANK=1 MPI_LOCALRANKID=1 $U record -- timeout 20 sh -c 'touch started
            until [ -e exited ]; do sleep 0.02; done; sleep 1.2; false' &
        timeout 20 sh -c 'until [ -e started ]; do sleep 0.02; done'
        PMI_RANK=0 MPI_LOCALRANKID=0 $U record -- sh -c 'sleep 0.2; false'
        touch exited; wait";
    assert_success(&mut create_script_in(&directory, script));
    let report = run_report(&directory, "").to_string();
    assert_contains(&report, "so the CPUs are unknown from then");
    assert_contains(&report, "There is no file for rank 2.");
}

#[test]
fn polled_recording_lists_unchecked_findings() {
    measure_as_root(|cpu, _| {
        let directory = create_directory();
        let script =
            format!("taskset -c {cpu} sh -c 'timeout 1.5 sha256sum /dev/zero & timeout 1.5 md5sum /dev/zero; wait'");
        run_without_bpf_and_perf(rustix::io::Errno::PERM, || {
            assert_success(create_command_in(&directory, "record -- sh -c").arg(script))
        });
        let report = run_report(&directory, "--html page.html");
        assert_contains(&get_finding(&report, "crowded")["tasks"].to_string(), "md5sum");
        let unchecked: Vec<_> =
            get_array(&report, "not_checked").iter().map(|entry| get_string(entry, "kind")).collect();
        for kind in ["burst", "interrupts", "slowdown", "rank-imbalance"] {
            assert!(unchecked.contains(&kind), "{kind} is missing from {unchecked:?}");
        }
    });
}
