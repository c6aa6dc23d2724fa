//! Recordings that released versions wrote, in the lab's guest. Every later release must read them in full, so the
//! files are never regenerated; a new version of the format adds its own.

use crate::*;
use serde_json::json;

#[test]
fn version_1_with_bpf_source() {
    let export = |arguments| run_export(RECORDINGS_DIRECTORY, &format!("version1-bpf.uhr {arguments}"));
    let row = &export("-i 1h")[1];
    assert_eq!(
        select_fields(
            row,
            &["time_ns", "busy_pct", "irq_pct", "wait_ns", "switches", "command_ns", "cycles:u", "host"]
        ),
        json!([1_798_909_720_456_760_216u64, 41.8662, 0.1107, 496_088_832, 111, 508_867_008, 500_331_392, "lab"])
    );
    assert_eq!(export("--slices").len(), 102);
    let marks = export("--marks");
    // The value in the cgroup's cpu.stat.
    assert_eq!(sum_where(&marks, "throttled_ns", "label", "/demo"), 495_956_000.0);
    assert!(marks.iter().any(|mark| mark["label"] == "SIGUSR1"));
    assert!(marks.iter().all(|mark| mark["kind"] != "gap"));
    let report = run_report(RECORDINGS_DIRECTORY, "version1-bpf.uhr");
    assert_eq!(
        select_fields(&get_finding(&report, "throttled")["tasks"][0], &["pid", "name", "cgroup", "in_command"]),
        json!([96, "gzip", "/demo", true])
    );
}

#[test]
fn version_1_with_polled_source() {
    let row = &run_export(RECORDINGS_DIRECTORY, "version1-polled.uhr -i 1h")[1];
    assert_eq!(select_fields(row, &["busy_pct", "source", "rank"]), json!([93.4743, "schedstat", 0]));
    let report = run_report(RECORDINGS_DIRECTORY, "version1-polled.uhr");
    assert_eq!(
        select_fields(&report["commands"][0], &["status", "run_ns", "wait_ns"]),
        json!([143, 694_904_944, 5_131_696])
    );
    assert_no_finding(&report, "gap");
}

#[test]
fn version_2_with_states() {
    let report = run_report(RECORDINGS_DIRECTORY, "version2-bpf.uhr --task gzip");
    let thread = &report["threads"][0];
    assert_eq!(
        select_fields(thread, &["unit", "lifetime_ns", "run_ns", "throttled_ns", "sleeping_ns", "unknown_ns"]),
        json!(["demo.service", 2_577_337_472u64, 469_657_296, 1_869_380_176, 86_606_896, 0])
    );
    assert_eq!(thread["woken_by"][0]["name"], "head");
    assert_eq!(thread["wait_channels"][0]["function"], "pipe_read");
    // The value in the cgroup's cpu.stat.
    assert_eq!(get_finding(&report, "throttled")["cost_ns"], 3_797_481_000u64);
    assert_eq!(run_export(RECORDINGS_DIRECTORY, "version2-bpf.uhr --states").len(), 792);
    let interrupts = run_export(RECORDINGS_DIRECTORY, "version2-bpf.uhr --interrupts -i 1h");
    assert_eq!(select_fields(&interrupts[1], &["name", "irq_ns"]), json!(["RCU", 116_928]));
}
