//! Metrics in `record`, `report`, `export` and `doctor`.

use crate::*;
use unhalted_testkit::{assert_contains, assert_within, report_skip};

const RECORD: &str = "record -e steal,page-faults -M Page_Faults_Per_Second,memory_read_estimate -- sh -c";

#[test]
fn recorded_metric_is_reported_and_exported() {
    let directory = create_directory();
    assert_success(create_command_in(&directory, RECORD).arg("for i in 1 2 3 4 5; do sleep 0.02; done"));
    let export =
        |content| capture_json(&mut create_command_in(&directory, &format!("export {content} -i 20ms --format json")));
    let select_known = |rows: Vec<Value>, key: &str, name: &str| {
        rows.into_iter().filter(|row| row[key] == name && !row["value"].is_null()).collect::<Vec<_>>()
    };
    let rates = select_known(export("--metrics"), "metric", "page_faults_per_second");
    let metric_total: f64 =
        rates.iter().map(|row| get_number(row, "value") * get_number(row, "interval_ns") / 1e9).sum();
    // The event is recorded twice: by its own name, and for the metric.
    let counts = select_known(export("--counters"), "event", "page-faults");
    let fault_count = counts.iter().map(|row| get_number(row, "value")).sum::<f64>() / 2.0;
    assert!(fault_count > 100.0, "{fault_count}");
    assert_within(5.0, metric_total, fault_count);

    let report = run_report(&directory, "");
    let metric = &report["metrics"][0];
    assert_eq!([&metric["metric"], &metric["unit"]], ["page_faults_per_second", "/sec"]);
    assert_eq!(metric["cpus"].is_array(), !counts[0]["cpu"].is_null(), "{metric}");
    let report_total = get_number(metric, "value") * get_number(&report, "to_ns") / 1e9;
    assert!(report_total >= 0.95 * fault_count, "{report_total} of {fault_count}");
    assert_contains(&capture_stdout(&mut create_command_in(&directory, "report")), "\npage_faults_per_second ");
}

#[test]
fn unknown_metric_is_refused_before_the_command_runs() {
    let directory = create_directory();
    assert_exit(&mut create_command_in(&directory, "record -M gflosp -- touch ran"), 2, "near: gflops");
    assert_eq!(count_files(&directory), 0);
}

#[test]
fn export_needs_recorded_metrics() {
    let mut command = create_command_in(RECORDINGS_DIRECTORY, "export version2-bpf.uhr --metrics");
    assert_failure(&mut command, "has no metrics");
}

#[test]
fn metrics_match_known_kernels() {
    let output = create_command("doctor --check-metrics").output().unwrap();
    let stderr = decode_utf8(&output.stderr);
    if stderr.contains("no metric can be checked") {
        assert_eq!(output.status.code(), Some(1));
        return report_skip("a PMU with a table of events");
    }
    assert!(output.status.success(), "{}{stderr}", decode_utf8(&output.stdout));
}
