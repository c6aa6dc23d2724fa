//! `export` and `top FILE`, on synthetic recordings with exact expected values.

use crate::synthetic::*;
use crate::*;
use tempfile::TempDir;
use unhalted_model::OffCpuState;
use unhalted_testkit::{Tmux, assert_contains, needs_program, needs_python_module};

/// A task name with a spreadsheet formula, CSV syntax, a terminal escape sequence and HTML.
const MALICIOUS_NAME: &str = "=x,\"\x1b[2J<b>";

/// Writes 2 s on each of two hosts, of which the second starts 250 ms later. CPU 1 is busy for 3 ms in every 10.
fn create_two_host_job() -> TempDir {
    let directory = create_directory();
    for (rank, host, name) in [(0, "north", "solver"), (1, "south", MALICIOUS_NAME)] {
        let mut recording = SyntheticRecording::new(host, 2).as_rank(rank, 0, 1);
        recording.description.start_unix_ns += u64::from(rank) * 250 * MS;
        let task = recording.add_process(42, name, "/job", true);
        let get_segment = |cpu, time| match (cpu, time % (10 * MS)) {
            (1, 0) => create_segment(3 * MS, Some(task)),
            (1, _) => create_segment(7 * MS, None),
            _ => create_segment(500 * MS, None),
        };
        write_recording(&directory, &format!("run.rank{rank}.uhr"), &recording, 2_000, get_segment);
    }
    directory
}

/// Returns the standard output of the Python `program`. Its modules are in `.ci/requirements.txt`.
fn run_python(directory: &TempDir, program: &str) -> String {
    capture_stdout(Command::new("python3").args(["-c", program]).current_dir(directory)).trim().into()
}

#[test]
fn files_merge_on_one_time_axis() {
    let rows = run_export(create_two_host_job(), "run.rank1.uhr run.rank0.uhr run.rank0.uhr -i 1s");
    let mut intervals = Vec::new();
    for row in filter_rows(&rows, "cpu", 1) {
        assert_eq!(row["busy_pct"], 30.0);
        let end_ms = get_integer(&row, "time_ns") as u64 / MS % 1_000_000;
        intervals.push((end_ms, get_integer(&row, "interval_ns") as u64 / MS, get_integer(&row, "rank")));
    }
    assert_eq!(intervals, [(1_000, 1_000, 0), (1_000, 750, 1), (2_000, 1_000, 0), (2_000, 1_000, 1), (2_250, 250, 1)]);
    assert_eq!(rows[0]["host"], "north");
    assert_eq!(rows[2]["host"], "south");
}

#[test]
fn fields_start_with_those_of_live_rows() {
    let list_keys = |rows: Vec<Value>| Vec::from_iter(rows[0].as_object().unwrap().keys().cloned());
    let mut live_keys = list_keys(capture_json(&mut create_command("-n 1 -d 0.1 --format json")));
    let mut exported_keys = list_keys(run_export(create_two_host_job(), "run.rank0.uhr -i 1s"));
    assert_eq!(live_keys.pop().unwrap(), "irq_estimate");
    assert_eq!(exported_keys.pop().unwrap(), "irq_estimate");
    assert!(exported_keys.starts_with(&live_keys), "{exported_keys:?}");
}

#[test]
fn time_range_is_resampled() {
    let rows = run_export(create_two_host_job(), "run.rank0.uhr -i 500us --from 0.012 --to 14ms");
    assert_eq!(get_column(&filter_rows(&rows, "cpu", 1), "busy_pct"), [100.0, 100.0, 0.0, 0.0]);
}

#[test]
fn task_names_are_escaped() {
    let directory = create_two_host_job();
    assert_eq!(run_export(&directory, "--tasks -i 1m run.rank1.uhr")[0]["name"], MALICIOUS_NAME);
    let csv = capture_stdout(&mut create_command_in(&directory, "export --slices --to 1ms run.rank1.uhr"));
    let row = csv::Reader::from_reader(csv.as_bytes()).records().next().unwrap().unwrap();
    assert_eq!(&row[5], r#"'=x,"\u{1b}[2J<b>"#);
}

/// Writes 1 s of one CPU. In every 10 ms, `client` runs for 6 ms and wakes `server` after 2 ms. That is runnable for 1 ms,
/// is throttled for 3 ms, and runs for 4 ms. A timer wakes `client`.
fn create_client_server_recording() -> TempDir {
    let directory = create_directory();
    let mut recording = SyntheticRecording::new("host", 1).with_states();
    let client = recording.add_process(7, "client", "/", false);
    let process = recording.add_process(8, "server", "/pod", false);
    let server = recording.add_thread(process, 9, MALICIOUS_NAME);
    let state = Some(OffCpuState::Sleeping);
    write_recording(&directory, "run.uhr", &recording, 1_000, |_, time| match time % (10 * MS) {
        0 => SyntheticSegment { state, sleep: 4 * MS, ..create_segment(6 * MS, Some(client)) },
        _ => SyntheticSegment {
            state,
            sleep: 2 * MS,
            waker: Some(client),
            wait: 4 * MS,
            throttled: 3 * MS,
            ..create_segment(4 * MS, Some(server))
        },
    });
    directory
}

#[test]
fn task_rows_end_with_throttled_time() {
    let rows = run_export(create_client_server_recording(), "run.uhr --tasks -i 100ms");
    assert_eq!(rows[0].as_object().unwrap().keys().next_back().unwrap(), "throttled_ns");
    assert_eq!(get_column(&filter_rows(&rows, "pid", 8), "wait_ns"), [40e6; 10]);
    assert_eq!(get_column(&filter_rows(&rows, "pid", 8), "throttled_ns"), [30e6; 10]);
    assert_eq!(get_column(&filter_rows(&rows, "pid", 7), "throttled_ns"), [0.0; 10]);
}

#[test]
fn unknown_throttled_time_is_null() {
    let rows = run_export(create_two_host_job(), "run.rank0.uhr --tasks -i 1m");
    assert_eq!(rows[0].get("throttled_ns"), Some(&Value::Null));
}

#[test]
fn duckdb_reads_parquet() {
    let directory = create_two_host_job();
    assert_success(&mut create_script_in(&directory, "$U export *.uhr -i 50us -o cpus.parquet"));
    assert_success(&mut create_script_in(&directory, "$U export *.uhr --slices --format parquet > slices"));
    if !needs_python_module("duckdb") {
        return;
    }
    let program = r#"import duckdb
print(duckdb.sql("""select host, rank, count(*), round(avg(busy_pct), 3), count(cycles), bool_or(coarse)
    from 'cpus.parquet' where cpu = 1 group by all order by 1""").fetchall())
print(duckdb.sql("select count(*), sum(end_ns - start_ns) from read_parquet('slices') where name = 'solver'").fetchall())"#;
    let expected = "[('north', 0, 40000, 30.0, 0, False), ('south', 1, 40000, 30.0, 0, False)]\n[(200, 600000000)]";
    assert_eq!(run_python(&directory, program), expected);
}

#[test]
fn trace_matches_perfetto_schema() {
    let directory = create_two_host_job();
    assert_success(&mut create_script_in(&directory, "$U export *.uhr --format perfetto -o trace"));
    if !needs_python_module("perfetto") {
        return;
    }
    let program = r#"from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
trace = Trace.FromString(open("trace", "rb").read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size
tracks = {p.track_descriptor.uuid: p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")}
def find_events(name, kind):
    is_selected = lambda track: (tracks[track.parent_uuid].name, track.name) == ("north, rank 0", name)
    return [p for p in trace.packet if p.track_event.type == kind and is_selected(tracks[p.track_event.track_uuid])]
begins = find_events("CPU 1", TrackEvent.TYPE_SLICE_BEGIN)
ends = find_events("CPU 1", TrackEvent.TYPE_SLICE_END)
slices = {(begin.track_event.name, end.timestamp - begin.timestamp) for begin, end in zip(begins, ends)}
print(len(begins), slices, begins[0].track_event.debug_annotations[0].uint_value)
busy = [p.track_event for p in find_events("CPU 1 busy_pct", TrackEvent.TYPE_COUNTER)]
print([event.double_counter_value for event in busy[:3]], tracks[busy[0].track_uuid].HasField("counter"))"#;
    assert_eq!(run_python(&directory, program), "200 {('solver', 3000000)} 42\n[100.0, 0.0, 100.0] True");
}

/// Checks the schema and the nesting of `trace`, and defines `slices`, `instants` and `flows`. Each event is a tuple of its
/// process's track, its track, its name, its length in milliseconds and its arguments.
const READ_THREAD_TRACKS: &str = r#"from collections import Counter
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent
trace = Trace.FromString(open("trace", "rb").read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size
tracks = {p.track_descriptor.uuid: p.track_descriptor for p in trace.packet if p.HasField("track_descriptor")}
slices, instants, flows, open_slices, open_flows = Counter(), Counter(), Counter(), {}, {}
def describe(packet, end):
    event, track = packet.track_event, tracks[packet.track_event.track_uuid]
    arguments = " ".join(f"{a.name}={a.string_value or a.uint_value}" for a in event.debug_annotations)
    return tracks[track.parent_uuid].name, track.name, event.name, (end - packet.timestamp) / 1e6, arguments
# Perfetto sorts by time, and keeps the file's order for equal times.
for packet in sorted(trace.packet, key=lambda packet: packet.timestamp):
    event = packet.track_event
    if "(tid" not in getattr(tracks.get(event.track_uuid), "name", ""):
        continue
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        assert open_slices.setdefault(event.track_uuid, packet) is packet
    elif event.type == TrackEvent.TYPE_SLICE_END:
        slices[describe(open_slices.pop(event.track_uuid), packet.timestamp)] += 1
    else:
        instants[describe(packet, packet.timestamp)] += 1
    open_flows.update((flow_id, packet) for flow_id in event.flow_ids)
    for flow_id in event.terminating_flow_ids:
        source = describe(open_flows.pop(flow_id), packet.timestamp)
        flows[source[0], source[3], describe(packet, 0)[0], event.name] += 1
assert not open_slices and not open_flows
"#;

#[test]
fn trace_has_thread_states() {
    let directory = create_client_server_recording();
    assert_success(&mut create_command_in(&directory, "export run.uhr --format perfetto -o trace"));
    if !needs_python_module("perfetto") {
        return;
    }
    let query = r#"for (process, thread, *fields), count in slices.items():
    if process == "server (pid 8)": print(count, thread, *fields)"#;
    let expected = [
        "sleeping 2.0 wait_channel=futex_wait waker_name=client waker_pid=7 waker_tid=7",
        "runnable 1.0 cpu=0",
        "throttled 3.0 cpu=0 quota_cgroup=/pod",
        "running 4.0 cpu=0",
    ];
    let expected = expected.map(|fields| format!("100 {MALICIOUS_NAME} (tid 9) {fields}")).join("\n");
    assert_eq!(run_python(&directory, &format!("{READ_THREAD_TRACKS}{query}")), expected);
}

#[test]
fn trace_has_wakeups_in_range() {
    let directory = create_client_server_recording();
    // The range ends within the eleventh sleep of the server.
    assert_success(&mut create_command_in(&directory, "export run.uhr --to 101ms --format perfetto -o trace"));
    if !needs_python_module("perfetto") {
        return;
    }
    let query = "for key, count in [*instants.items(), *flows.items()]: print(count, *key)";
    let expected = "10 client (pid 7) client (tid 7) wakeup 0.0 woken_tid=9
10 client (pid 7) client (tid 7) wakeup 0.0 waker_name=timer woken_tid=7
10 client (pid 7) 0.0 server (pid 8) runnable";
    assert_eq!(run_python(&directory, &format!("{READ_THREAD_TRACKS}{query}")), expected);
}

#[test]
fn invalid_input_is_rejected() {
    let directory = create_two_host_job();
    write_file(&directory, "notes", "original text");
    for (arguments, expected_code, expected_message) in [
        ("notes", 1, "notes is not an unhalted recording"),
        ("absent.uhr", 1, "cannot read absent.uhr"),
        ("/dev/null", 1, "is not a regular file"),
        ("run.rank0.uhr --from 3s", 2, "past the recording's end, 2s"),
        ("run.rank0.uhr --from 1s --to 0.5", 2, "is not after the start"),
        ("run.rank0.uhr -o notes", 1, "--overwrite"),
        ("run.rank0.uhr -o run.rank0.uhr --overwrite", 1, "is not replaced"),
        ("run.rank0.uhr -o /dev/full", 1, "No space left"),
    ] {
        let mut command = create_command_in(&directory, &format!("export {arguments}"));
        assert_exit(&mut command, expected_code, expected_message);
    }
    assert_eq!(read_file(&directory, "notes"), "original text");
}

#[test]
fn closed_pipe_is_not_an_error() {
    let directory = create_two_host_job();
    let script = "$U export run.rank0.uhr --from 0 -i 10us | head -1";
    assert_eq!(capture_stderr(&mut create_script_in(&directory, script)), "");
}

#[test]
fn replay_prints_rows() {
    let directory = create_two_host_job();
    assert_eq!(capture_json(&mut create_command_in(&directory, "top run.rank0.uhr -C 1 --format json")).len(), 2);
}

#[test]
fn replay_seeks_and_zooms() {
    if !needs_program("tmux") {
        return;
    }
    let directory = create_two_host_job();
    let script = format!("{UNHALTED} top {}/run.rank0.uhr; echo ended $?; cat", directory.path().display());
    let tmux = Tmux::start(80, 24, &script);
    tmux.wait_for("replay at 0.");
    tmux.send_keys(&["$", "Left"]);
    let screen = tmux.wait_for_all(&["replay at 1.95s of 2s · every 50ms", "p play"]);
    assert_contains(&screen, "solver");
    assert_contains(&screen, "30.0");
    tmux.send_keys(&["+", "+", "+", "+", "+", "0", "Right"]);
    tmux.wait_for_all(&["replay at 0.002s of 2s · every 1ms", "100"]);
    tmux.send_keys(&["q"]);
    tmux.wait_for("ended 0");
}
