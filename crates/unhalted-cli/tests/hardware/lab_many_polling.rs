//! A guest with 32 CPUs that poll instead of halting, so that all of its cycles are unhalted.

use crate::*;
use rustix::process::Signal;

#[test]
#[ignore = "runs in the lab"]
fn all_cpus_are_counted_despite_low_file_limit() {
    let script = "ulimit -S -n 64
        exec $U stat -a -A --format json -e cycles,instructions,cs,faults -- sh -c 'ulimit -n; sleep 0.05'";
    let output = assert_success(&mut create_script(script));
    assert_eq!(decode_utf8(&output.stdout), "64\n");
    let counts = parse_json_lines(&output.stderr);
    assert_eq!(counts.len(), 4 * 32);
    assert!(counts.iter().all(|count| count["value"].is_number()), "{counts:?}");
}

#[test]
#[ignore = "runs in the lab"]
fn polling_cpu_is_unhalted_and_idle() {
    let rows = run_top_json("-d 0.1 -n 1");
    assert_eq!(rows.len(), 32);
    assert!(compute_field_median(&rows, "busy_pct") < 20.0, "{rows:?}");
    assert!(compute_field_median(&rows, "unhalted_pct") > 99.0, "{rows:?}");
    assert_contains(get_string(find_check(&run_doctor(), "cycles-per-cpu"), "found"), "nohlt");
}

#[test]
#[ignore = "runs in the lab"]
fn log_writes_counted_cycles() {
    let directory = create_directory();
    let (pid, stderr) = start_logger(&directory);
    send_signal(pid, Signal::USR1);
    std::thread::sleep(200 * MS);
    send_signal(pid, Signal::TERM);
    let lines = wait_for_log_lines(&directory, 31, 2);
    assert_within(25.0, lines[1].total_cycles - lines[0].total_cycles, 2e8);
    assert_contains(&stderr, "with nohlt, an idle CPU polls");
}
