//! Reading recordings, with synthetic ones whose values are exact.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use std::ops::Range;
use std::sync::LazyLock;
use unhalted_analysis::{
    Cut, Interval, Recordings, ReportOptions, ThreadSelector, TimelineEvent, visit_thread_states, visit_timeline,
};
use unhalted_format::frame::{self, FrameEncoder, FrameHeader, FrameKind, HEADER_BYTES, PREAMBLE_BYTES};
use unhalted_format::synthetic::{SyntheticRecording, SyntheticSegment};
use unhalted_model::{Error, Loss, Nanos, OffCpuState, TimeRange, Timestamp};

const MS: u64 = 1_000_000;

/// Two seconds. CPU 0 works 3 ms in every 10; CPU 1 spins at 2 GHz and loses a fifth to steal.
static SAMPLE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut synthetic = SyntheticRecording::new("host", 2).with_counters().with_states();
    let tasks = [synthetic.add_process(10, "bursty", "/a", false), synthetic.add_process(11, "spinner", "/b", true)];
    let file = tempfile::NamedTempFile::new().unwrap();
    let get_segment = |cpu, time: u64| match (cpu, time % (10 * MS)) {
        (0, 0) => SyntheticSegment {
            length: 3 * MS,
            task: Some(tasks[0]),
            wait: 1_024,
            throttled: 256,
            state: Some(OffCpuState::Sleeping),
            sleep: 7 * MS - 1_024,
            waker: Some(tasks[1]),
            ..SyntheticSegment::default()
        },
        (0, _) => SyntheticSegment { length: 7 * MS, ..SyntheticSegment::default() },
        _ => SyntheticSegment {
            length: 5 * MS,
            task: Some(tasks[1]),
            steal: MS,
            ghz: 2.0,
            ipc: 1.5,
            ..SyntheticSegment::default()
        },
    };
    synthetic.write(file.path(), Nanos(2_000 * MS), get_segment).unwrap();
    std::fs::read(file.path()).unwrap()
});

fn open_bytes(bytes: &[u8]) -> unhalted_model::Result<Recordings> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Recordings::open(&[file.path()])
}

fn collect_intervals(recordings: &Recordings, interval: u64, time: Range<u64>) -> Vec<Interval> {
    let cut = Cut { interval: Nanos(interval), time: Nanos(time.start)..Nanos(time.end), tasks: true };
    recordings.intervals(&cut).map(Result::unwrap).collect()
}

/// Returns the header and the byte range of each frame.
fn locate_frames(bytes: &[u8]) -> Vec<(FrameHeader, Range<usize>)> {
    let offset = |start: usize| {
        FrameHeader::parse(&bytes[start..]).map(|header| (header, start..start + header.get_frame_size() as usize))
    };
    std::iter::successors(offset(PREAMBLE_BYTES as usize), |(_, range)| offset(range.end)).collect()
}

fn sum_known_millis(recordings: &Recordings) -> u64 {
    let all = collect_intervals(recordings, 100 * MS, 0..u64::MAX);
    all.iter().filter_map(|interval| interval.sample.cpus[0].usage).map(|usage| usage.span.0 / MS).sum()
}

fn read_with_all_views(recordings: &Recordings) {
    let end = recordings.end();
    for interval in
        recordings.intervals(&Cut { interval: Nanos(end.0 / 37 + 1), time: Nanos::ZERO..end, tasks: true }).flatten()
    {
        for usage in interval.sample.cpus.iter().filter_map(|cpu| cpu.usage) {
            assert_eq!(usage.busy + usage.idle + usage.steal.unwrap_or_default(), usage.span);
        }
    }
    let _ =
        visit_timeline(&recordings.files()[0], TimeRange::from_offsets(&(Nanos::ZERO..end)), |_| Ok::<_, Error>(()));
    let _ = visit_thread_states(&recordings.files()[0], TimeRange::from_offsets(&(Nanos::ZERO..end)), |_| {
        Ok::<_, Error>(())
    });
    let selector = Some(ThreadSelector::default());
    if let Ok(mut report) = unhalted_analysis::Report::build(
        recordings,
        &ReportOptions {
            time: Nanos::ZERO..end.min(Nanos(3_000 * MS)),
            selector,
            keeps_state_totals: true,
            ..ReportOptions::default()
        },
        drop,
    ) {
        let _ = (
            unhalted_analysis::compare_runs([std::slice::from_ref(&report); 2]),
            report.collect_details(recordings, 1_000),
        );
    }
}

#[test]
fn truncated_file_keeps_complete_chunks() {
    let frames = locate_frames(&SAMPLE);
    for length in (0..SAMPLE.len()).step_by(7) {
        let complete_count = frames
            .iter()
            .filter(|(header, range)| header.kind == Some(FrameKind::Chunk) && range.end <= length)
            .count();
        match open_bytes(&SAMPLE[..length]) {
            Ok(opened) => {
                assert!(sum_known_millis(&opened) == 500 * complete_count as u64 && !opened.files()[0].is_closed())
            }
            Err(error) => assert!(length < frames[0].1.end, "{error}"),
        }
    }
}

#[test]
fn damage_loses_one_chunk() {
    for (header, range) in locate_frames(&SAMPLE) {
        for offset in [range.start, range.start + 9, range.start + HEADER_BYTES + 3, range.end - 1] {
            let mut bytes = SAMPLE.clone();
            bytes[offset] ^= 0x10;
            let opened = open_bytes(&bytes).unwrap();
            let lost = header.time.start.0 - 5_000 * MS..header.time.end.0 - 5_000 * MS;
            assert_eq!(sum_known_millis(&opened), 2_000 - (lost.end - lost.start) / MS);
            let reported: Vec<_> =
                opened.files()[0].missing().iter().map(|missing| missing.time.start.0..missing.time.end.0).collect();
            assert_eq!(reported, Vec::from_iter((!lost.is_empty()).then_some(lost)));
        }
    }
}

#[test]
fn damage_is_gap_in_timeline() {
    let mut bytes = SAMPLE.clone();
    bytes[locate_frames(&SAMPLE)[3].1.end - 1] ^= 1;
    let (opened, mut actual) = (open_bytes(&bytes).unwrap(), Vec::new());
    let collect_event = |event: TimelineEvent| {
        match event {
            TimelineEvent::Slice(slice) if slice.cpu == 1 => {
                actual.push(("ran", slice.time.start.0 / MS, slice.time.end.0 / MS))
            }
            TimelineEvent::Loss { cpu: 1, time, loss: Loss::Everything } => {
                actual.push(("gap", time.start.0 / MS, time.end.0 / MS))
            }
            _ => {}
        }
        Ok::<_, Error>(())
    };
    visit_timeline(&opened.files()[0], TimeRange::from_offsets(&(Nanos::ZERO..opened.end())), collect_event).unwrap();
    assert_eq!(actual, [("ran", 0, 500), ("gap", 500, 1_000), ("ran", 1_000, 2_000)]);
}

#[test]
fn invalid_files_are_rejected() {
    let prefix = &SAMPLE[..locate_frames(&SAMPLE)[0].1.end];
    let cases = [
        (Vec::new(), "is empty"),
        (b"time,cpu\n1,2\n3,4\n".to_vec(), "is not an unhalted recording"),
        ([&SAMPLE[..8], &[99, 0, 0, 0], &SAMPLE[12..]].concat(), "has format version 99"),
        (
            [prefix, &frame::assemble_frame(2, TimeRange::new(Timestamp(0), Timestamp(1)), u32::MAX, b"")].concat(),
            "claims a chunk of 4294967295 bytes",
        ),
        (
            [prefix, &frame::assemble_frame(2, TimeRange::new(Timestamp(0), Timestamp(u64::MAX)), 0, b"")].concat(),
            "over ten years",
        ),
        ([&SAMPLE[..12], &[b'u'; 200_000][..]].concat(), "its description is lost"),
    ];
    for (bytes, problem) in cases {
        let error = open_bytes(&bytes).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}

#[test]
fn seek_skips_earlier_chunks() {
    let (file, mut synthetic) = (tempfile::NamedTempFile::new().unwrap(), SyntheticRecording::new("host", 1));
    let task = synthetic.add_process(1, "odd-seconds", "/", false);
    let get_segment = |_, time| SyntheticSegment {
        length: 500 * MS,
        task: (time / (1_000 * MS) % 2 == 1).then_some(task),
        ..SyntheticSegment::default()
    };
    synthetic.write(file.path(), Nanos(200_000 * MS), get_segment).unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    let last_of_first_chunk = locate_frames(&bytes)[1].1.end - 1;
    bytes[last_of_first_chunk] ^= 1;
    let opened = open_bytes(&bytes).unwrap();
    let intervals = collect_intervals(&opened, 1_000 * MS, 150_750 * MS..151_750 * MS);
    assert_eq!(intervals[0].sample.cpus[0].usage.unwrap().busy, Nanos(750 * MS));
    assert!(opened.files()[0].missing().is_empty());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() })]

    #[test]
    fn interval_sums_are_exact(interval in 300_000..900 * MS) {
        let all = collect_intervals(&open_bytes(&SAMPLE).unwrap(), interval, 0..u64::MAX);
        prop_assert_eq!(all.len() as u64, (2_000 * MS).div_ceil(interval));
        let sum = |cpu: usize, part: fn(&unhalted_model::CpuSample) -> u64| all.iter().map(|interval| part(&interval.sample.cpus[cpu])).sum::<u64>();
        prop_assert_eq!(sum(0, |cpu| cpu.usage.unwrap().busy.0), 600 * MS);
        prop_assert_eq!(sum(0, |cpu| cpu.tasks.iter().map(|ran| ran.time.0).sum()), 600 * MS);
        prop_assert_eq!(sum(0, |cpu| cpu.recorded.wait.unwrap().0), 200 * 1_024);
        prop_assert_eq!(sum(0, |cpu| cpu.recorded.switches.unwrap()), 399);
        prop_assert_eq!(sum(1, |cpu| cpu.usage.unwrap().steal.unwrap().0), 400 * MS);
        prop_assert_eq!(sum(1, |cpu| cpu.usage.unwrap().hardware.unwrap().instructions.unwrap()), 3 * 1_600 * MS);
    }
}

fn get_fuzz_case_count() -> u32 {
    std::env::var("FUZZ_CASES").map_or(1_500, |cases| cases.parse().unwrap())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), cases: get_fuzz_case_count(), failure_persistence: None, ..Config::default() })]

    /// The changes are made inside a frame, and its checksums are then recomputed, so that they reach every decoder.
    #[test]
    fn fuzzed_content_is_handled(
        frame in any::<prop::sample::Index>(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), Just(0xff), Just(0), b'0'..=b'9'], 1..10usize, any::<bool>()), 1..5),
        shift in prop_oneof![4 => Just(0), 1 => -900_000_000..900_000_000i64, 1 => any::<i64>()],
    ) {
        let frames = locate_frames(&SAMPLE);
        let (header, range) = frame.get(&frames);
        let mut content = header.decompress(&SAMPLE[range.start + HEADER_BYTES..range.end]).unwrap();
        for (offset, byte, length, inserts) in changes {
            let offset = offset.index(content.len());
            content.splice(offset..(offset + if inserts { 0 } else { length }).min(content.len()), vec![byte; length]);
        }
        let time = TimeRange::new(header.time.start, Timestamp(header.time.end.0.wrapping_add_signed(shift)));
        let changed = FrameEncoder::default().encode(header.kind.unwrap(), time, &content).unwrap();
        if let Ok(opened) = open_bytes(&[&SAMPLE[..range.start], &changed, &SAMPLE[range.end..]].concat()) {
            read_with_all_views(&opened);
        }
    }
}

/// Fails if a key of `stored` is missing from `parsed`, or has another value there.
fn assert_keys_kept(stored: &serde_json::Value, parsed: &serde_json::Value, path: &str) {
    use serde_json::Value::{Array, Object};
    match stored {
        Object(fields) => {
            for (key, field) in fields {
                let path = format!("{path}.{key}");
                assert_keys_kept(field, parsed.get(key).unwrap_or_else(|| panic!("{path} is not read")), &path);
            }
        }
        Array(items) => items.iter().enumerate().for_each(|(index, item)| assert_keys_kept(item, &parsed[index], path)),
        _ => assert_eq!(stored, parsed, "{path}"),
    }
}

/// The structs have `#[serde(default)]`, so a renamed field would otherwise read as its default without an error.
#[test]
fn version_1_json_keys_are_read() {
    for name in ["version1-bpf.uhr", "version1-polled.uhr"] {
        let path = format!("{}/../unhalted-cli/tests/recordings/{name}", env!("CARGO_MANIFEST_DIR"));
        let bytes = std::fs::read(path).unwrap();
        let recordings = open_bytes(&bytes).unwrap();
        let file = &recordings.files()[0];
        let description = serde_json::to_value(file.description()).unwrap();
        let closing = serde_json::to_value(file.closing()).unwrap();
        for (kind, parsed) in [(FrameKind::Description, description), (FrameKind::Closing, closing)] {
            let (header, range) =
                locate_frames(&bytes).into_iter().find(|(header, _)| header.kind == Some(kind)).unwrap();
            let content = header.decompress(&bytes[range][HEADER_BYTES..]).unwrap();
            assert_keys_kept(&serde_json::from_slice(&content).unwrap(), &parsed, name);
        }
    }
}
