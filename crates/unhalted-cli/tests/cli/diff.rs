//! `diff` of thread states and of several runs, on synthetic recordings with exact expected values.

use crate::synthetic::*;
use crate::*;
use serde_json::json;
use tempfile::TempDir;
use unhalted_model::OffCpuState;
use unhalted_testkit::assert_contains;

/// In every 100 ms on one CPU, `server` sleeps, then waits, and then runs until the end of the period. Times are
/// milliseconds, and so also percents.
#[derive(Clone, Copy)]
struct Load {
    run_ms: u64,
    /// The time for which `neighbour_name` has the CPU while the server waits.
    delay_ms: u64,
    neighbour_name: &'static str,
    throttled_ms: u64,
    sleep_state: OffCpuState,
    /// The wait channel is then `futex_wait`, and otherwise `hrtimer_nanosleep`.
    is_woken_by_task: bool,
    has_states: bool,
    length_ms: u64,
}

const BASE: Load = Load {
    run_ms: 30,
    delay_ms: 0,
    neighbour_name: "noise",
    throttled_ms: 0,
    sleep_state: OffCpuState::Sleeping,
    is_woken_by_task: false,
    has_states: true,
    length_ms: 5_000,
};

fn write_load(directory: &TempDir, name: &str, load: Load) {
    let mut recording = SyntheticRecording::new("host", 1);
    if load.has_states {
        recording = recording.with_states();
    }
    recording.description.command = vec!["server".into()];
    let server = recording.add_process(7, "server", "/pod", true);
    let neighbour = recording.add_process(8, load.neighbour_name, "/", false);
    let wait_ms = load.delay_ms + load.throttled_ms;
    let sleep_ms = 100 - load.run_ms - wait_ms;
    write_recording(directory, name, &recording, load.length_ms, |_, time| match time / MS % 100 {
        0 => create_segment((sleep_ms + load.throttled_ms) * MS, None),
        offset_ms if offset_ms < 100 - load.run_ms => create_segment(load.delay_ms * MS, Some(neighbour)),
        _ => SyntheticSegment {
            state: load.has_states.then_some(load.sleep_state),
            sleep: if load.has_states { sleep_ms * MS } else { 0 },
            waker: load.is_woken_by_task.then_some(neighbour),
            wait: wait_ms * MS,
            throttled: load.throttled_ms * MS,
            ..create_segment(load.run_ms * MS, Some(server))
        },
    });
}

/// Writes the runs `a0.uhr`, `a1.uhr` and so on, and `b0.uhr` and so on.
fn write_sides(before: &[Load], after: &[Load]) -> TempDir {
    let directory = create_directory();
    for (side, loads) in [("a", before), ("b", after)] {
        for (index, load) in loads.iter().enumerate() {
            write_load(&directory, &format!("{side}{index}.uhr"), *load);
        }
    }
    directory
}

fn run_diff(directory: &TempDir, options: &str) -> String {
    capture_stdout(&mut create_script_in(directory, &format!("$U diff a*.uhr --vs b*.uhr {options}")))
}

fn read_diff(directory: &TempDir) -> Value {
    serde_json::from_str(&run_diff(directory, "--format json")).unwrap()
}

fn find_server_row(diff: &Value, metric: &str) -> Value {
    find_row(&filter_rows(get_array(diff, "processes"), "name", "server"), "metric", metric).clone()
}

fn list_summaries(diff: &Value) -> Vec<&str> {
    get_array(diff, "processes").iter().filter_map(|row| row["summary"].as_str()).collect()
}

#[test]
fn names_the_delaying_process() {
    let directory = write_sides(&[BASE], &[Load { delay_ms: 16, ..BASE }]);
    let expected = "server lost 16% more of a CPU to waiting behind noise.";
    let diff = read_diff(&directory);
    assert_eq!(list_summaries(&diff), [expected]);
    let fields = select_fields(&find_server_row(&diff, "runnable_pct"), &["verdict", "cause_kind", "cause"]);
    assert_eq!(fields, json!(["changed", "process", "noise"]));
    assert_eq!(run_diff(&directory, "").lines().last(), Some(expected));
    assert_contains(&run_diff(&directory, "--format csv"), &format!(",changed,process,noise,100.0,{expected}"));
}

#[test]
fn names_the_cause_of_an_improvement() {
    let diff = read_diff(&write_sides(&[Load { delay_ms: 16, ..BASE }], &[BASE]));
    assert_eq!(list_summaries(&diff), ["server lost 16% less of a CPU to waiting behind noise."]);
}

#[test]
fn names_the_quota() {
    let diff = read_diff(&write_sides(&[BASE], &[Load { throttled_ms: 40, ..BASE }]));
    assert_eq!(list_summaries(&diff), ["server lost 40% more of a CPU to throttling by the quota of /pod."]);
}

#[test]
fn names_the_wait_channel_of_blocked_time() {
    let blocked = Load { sleep_state: OffCpuState::Blocked, is_woken_by_task: true, ..BASE };
    let diff = read_diff(&write_sides(&[BASE], &[blocked]));
    assert_eq!(list_summaries(&diff), ["server spent 70% more of a thread's time blocked in futex_wait."]);
}

#[test]
fn reports_new_sleep() {
    let diff = read_diff(&write_sides(&[Load { run_ms: 95, ..BASE }], &[BASE]));
    assert_eq!(list_summaries(&diff), ["server spent 65% more of a thread's time sleeping in hrtimer_nanosleep."]);
}

#[test]
fn reports_stalls_although_total_sleep_is_equal() {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1).with_states();
    let server = recording.add_process(7, "server", "/", false);
    let holder = recording.add_process(8, "holder", "/", false);
    // A timer wakes the server every 2 ms. With `stall_ms`, it waits that long for `holder` once in every 500 ms.
    for (name, stall_ms) in [("a0.uhr", 0), ("b0.uhr", 100)] {
        write_recording(&directory, name, &recording, 10_000, |_, time| {
            let offset_ms = time / MS % 500;
            let segment =
                SyntheticSegment { state: Some(OffCpuState::Sleeping), ..create_segment(MS / 100, Some(server)) };
            match time % MS {
                0 if stall_ms > 0 && offset_ms == 200 + stall_ms => {
                    SyntheticSegment { sleep: stall_ms * MS - segment.length, waker: Some(holder), ..segment }
                }
                0 => SyntheticSegment { sleep: 2 * MS - segment.length, ..segment },
                _ if stall_ms > 0 && offset_ms == 200 => create_segment(stall_ms * MS - segment.length, None),
                _ => create_segment(2 * MS - segment.length, None),
            }
        });
    }
    assert_eq!(
        list_summaries(&read_diff(&directory)),
        ["server spent 20% more of a thread's time stalled in futex_wait."]
    );
}

#[test]
fn omits_sleep_that_mirrors_run_time() {
    let diff = read_diff(&write_sides(&[BASE], &[Load { run_ms: 50, ..BASE }]));
    assert_eq!(get_array(&diff, "processes"), [find_server_row(&diff, "run_pct")]);
}

#[test]
fn values_equal_those_of_report_task() {
    let load = Load { delay_ms: 7, throttled_ms: 11, sleep_state: OffCpuState::Blocked, ..BASE };
    let directory = write_sides(&[BASE], &[load]);
    let diff = read_diff(&directory);
    let report = run_report(&directory, "b0.uhr --task server");
    for state in ["runnable", "throttled", "blocked"] {
        let expected = 100.0 * get_number(&report["threads"][0], &format!("{state}_ns")) / 5e9;
        let actual = get_number(&find_server_row(&diff, &format!("{state}_pct")), "b");
        assert!((actual - expected).abs() < 1e-4, "{state}: {actual} is not {expected}");
    }
}

#[test]
fn unknown_state_has_no_verdict() {
    let load = Load { delay_ms: 7, throttled_ms: 11, sleep_state: OffCpuState::Blocked, ..BASE };
    let diff = read_diff(&write_sides(&[Load { has_states: false, ..BASE }], &[load]));
    for metric in ["throttled_pct", "blocked_pct"] {
        assert_eq!(select_fields(&find_server_row(&diff, metric), &["a", "verdict"]), json!([null, "unknown"]));
    }
    assert_eq!(find_server_row(&diff, "runnable_pct")["verdict"], "unknown");
    assert_eq!(find_server_row(&diff, "wait_pct")["verdict"], "changed");
    assert!(list_summaries(&diff).is_empty());
}

#[test]
fn cause_names_are_escaped() {
    let directory = write_sides(&[BASE], &[Load { delay_ms: 16, neighbour_name: "=x\x1b[2J", ..BASE }]);
    assert_contains(&run_diff(&directory, ""), r"behind =x\u{1b}[2J.");
    assert_contains(&run_diff(&directory, "--format csv"), r",process,'=x\u{1b}[2J,");
}

#[test]
fn equal_runs_have_no_change() {
    let runs = [5, 6, 7].map(|delay_ms| Load { delay_ms, throttled_ms: 10, ..BASE });
    for run_count in [1, 3] {
        let table = run_diff(&write_sides(&runs[..run_count], &runs[..run_count]), "--all");
        assert!(table.lines().last().unwrap().starts_with("Nothing changed beyond noise."), "{table}");
    }
}

#[test]
fn variation_between_runs_is_noise() {
    let create_runs = |delays: [u64; 3]| delays.map(|delay_ms| Load { delay_ms, ..BASE });
    let before = create_runs([5, 15, 25]);
    let after = create_runs([15, 25, 35]);
    let get_verdict = |diff: Value| find_server_row(&diff, "runnable_pct")["verdict"].clone();
    assert_eq!(get_verdict(read_diff(&write_sides(&before[..1], &after[..1]))), "changed");
    assert_eq!(get_verdict(read_diff(&write_sides(&before, &after))), "noise");
}

#[test]
fn several_runs_are_averaged() {
    let create_runs = |delays: &[u64]| Vec::from_iter(delays.iter().map(|&delay_ms| Load { delay_ms, ..BASE }));
    let diff = read_diff(&write_sides(&create_runs(&[4, 5, 6]), &create_runs(&[20, 21, 21, 22])));
    assert_eq!(diff["runs"], json!({"a": 3, "b": 4}));
    let row = find_server_row(&diff, "runnable_pct");
    assert_eq!(["a", "b"].map(|side| (100.0 * get_number(&row, side)).round()), [500.0, 2_100.0]);
    assert_contains(&list_summaries(&diff).concat(), "server lost 16% more of a CPU to waiting behind noise.");
}

#[test]
fn process_in_one_of_several_runs_is_noise() {
    let diff = read_diff(&write_sides(&[BASE; 3], &[BASE, BASE, Load { delay_ms: 30, ..BASE }]));
    assert_eq!(find_row(get_array(&diff, "processes"), "name", "noise")["verdict"], "noise");
}

#[test]
fn duration_is_tested_between_runs() {
    let create_runs = |lengths: [u64; 3]| lengths.map(|length_ms| Load { length_ms, ..BASE });
    let steady = write_sides(&create_runs([1_990, 2_000, 2_010]), &create_runs([2_190, 2_200, 2_210]));
    assert_contains(&run_diff(&steady, ""), "took 1.10 times as long");
    let varied = write_sides(&create_runs([1_000, 2_000, 3_000]), &create_runs([2_000, 3_000, 4_000]));
    assert_eq!(read_diff(&varied)["duration"]["verdict"], "noise");
}

#[test]
fn misuse_is_rejected() {
    let directory = write_sides(&[BASE; 2], &[BASE; 2]);
    for rank in [0, 1] {
        let recording = SyntheticRecording::new("host", 1).as_rank(rank, 0, 0);
        write_recording(&directory, &format!("rank{rank}.uhr"), &recording, 100, |_, _| create_segment(MS, None));
    }
    for (arguments, expected_message) in [
        ("a0.uhr", "needs a second recording"),
        ("a0.uhr a1.uhr b0.uhr", "is a third run"),
        ("a0.uhr --vs b0.uhr b1.uhr", "is the only run on its side"),
        ("a0.uhr ./a0.uhr --vs b0.uhr b1.uhr", "is on one side twice"),
        ("rank0.uhr rank1.uhr --vs b0.uhr b1.uhr", "has different ranks"),
    ] {
        assert_exit(&mut create_command_in(&directory, &format!("diff {arguments}")), 2, expected_message);
    }
}
