//! The HTML report in Chromium. Its table must equal `report --from --to` for every kind of recording.

use crate::mpi::MPICH;
use crate::synthetic::*;
use crate::*;
use tempfile::TempDir;
use unhalted_testkit::{
    check_prerequisite, copy_to_public_directory, lock_machine, needs_program, needs_root, prefix_with_nobody,
};

pub fn needs_browser() -> bool {
    let has_driver = has_file(env!("CARGO_MANIFEST_DIR"), "node_modules/playwright-core");
    needs_program("chromium")
        && needs_program("node")
        && check_prerequisite("`npm ci` in crates/unhalted-cli", has_driver)
}

/// Writes the page of `run.uhr` in `directory`, runs an `action` of `page.mjs` on it, and returns the standard output.
pub fn run_in_browser(directory: &TempDir, action: &str) -> String {
    let script = format!("$U report run.uhr -f --html page.html >/dev/null && node $SCRIPT {action} page.html");
    let mut command = create_script_in(directory, &script);
    capture_stdout(command.env("SCRIPT", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/page.mjs")))
}

/// Returns the number of random views in which the table was exact, and the number in which it was an estimate.
fn compare_with_report(directory: &TempDir) -> [u32; 2] {
    serde_json::from_str(&run_in_browser(directory, "compare")).unwrap()
}

#[track_caller]
fn assert_table_is_exact(directory: &TempDir) {
    let [exact_count, estimate_count] = compare_with_report(directory);
    assert!(exact_count > 0 && estimate_count == 0, "{exact_count} exact views and {estimate_count} estimates");
}

#[test]
fn table_matches_report_for_each_source() {
    if !needs_root() || !needs_browser() {
        return;
    }
    let _lock = lock_machine();
    let (directory, _) = copy_to_public_directory(UNHALTED);
    let workload = "sh -c 'for sum in md5sum sha1sum sha256sum; do timeout 1 $sum /dev/zero & done
        sleep 0.3; ls -R /usr/bin >/dev/null; wait'";
    for record in ["$U record --source bpf", "$U record --source perf", &prefix_with_nobody("./unhalted record")] {
        println!("{record}");
        assert_success(&mut create_script_in(&directory, &format!("{record} -f -o run.uhr -- {workload}")));
        assert_table_is_exact(&directory);
    }
}

#[test]
fn table_matches_report_for_mpi_job() {
    if !needs_browser() {
        return;
    }
    let _lock = lock_machine();
    let Some(job) = MPICH.record(3, "-- ./ring 300") else { return };
    assert_table_is_exact(&job.directory);
}

/// Writes four CPUs, on which six tasks run for random times up to `max_slice_ns`, with random waits, throttling
/// and steal.
fn write_random_recording(max_slice_ns: u64) -> TempDir {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 4).with_states();
    let tasks: Vec<_> =
        (0..6).map(|index| recording.add_process(100 + index, &format!("app{index}"), "/", false)).collect();
    let mut random = Random(1);
    write_recording(&directory, "run.uhr", &recording, 4_000, |cpu, _| {
        let length = 1 + random.generate_below(max_slice_ns);
        let task = tasks[cpu as usize + random.generate_below(3) as usize];
        let steal = if random.generate_below(5) == 0 { length / 2 } else { 0 };
        let wait = random.generate_below(2) * random.generate_below(20 * max_slice_ns);
        SyntheticSegment {
            steal,
            wait,
            throttled: if wait.is_multiple_of(3) { wait / 2 } else { 0 },
            ..create_segment(length, Some(task))
        }
    });
    directory
}

#[test]
fn table_matches_report_with_steal_and_long_waits() {
    if !needs_browser() {
        return;
    }
    let _lock = lock_machine();
    assert_table_is_exact(&write_random_recording(60 * MS));
}

#[test]
fn large_recording_marks_estimates() {
    if !needs_browser() {
        return;
    }
    let _lock = lock_machine();
    let [exact_count, estimate_count] = compare_with_report(&write_random_recording(30_000));
    assert!(exact_count > 0 && estimate_count > 0, "{exact_count} exact views and {estimate_count} estimates");
}

#[test]
fn tooltip_shows_slice_and_uncapped_wait() {
    if !needs_browser() {
        return;
    }
    let _lock = lock_machine();
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1);
    let first_task = recording.add_process(7, "first", "/", false);
    let second_task = recording.add_process(8, "second", "/", false);
    write_recording(&directory, "run.uhr", &recording, 300, |_, time| {
        let task = if time < 150 * MS { first_task } else { second_task };
        // From 200 ms on, each slice of 0.25 ms has waited for 25 ms, so a hundred tasks wait at any time.
        let wait = if time >= 200 * MS { 25 * MS } else { 0 };
        SyntheticSegment { wait, ..create_segment(MS / 4, Some(task)) }
    });
    run_in_browser(&directory, "hover");
}
