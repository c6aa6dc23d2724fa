//! The names in the files of `tests/golden` come from release 0.1.0. A later release may add names, but keeps these.

use crate::*;
use std::collections::BTreeSet;
use unhalted_testkit::{lock_machine, needs_root, wait_for_value};

/// Parses a golden file whose entries are a line of arguments and a line of expected names.
fn parse_entries(golden: &str) -> Vec<(&str, &str)> {
    golden.trim_end().split("\n\n").map(|entry| entry.split_once('\n').unwrap()).collect()
}

fn run_on_recordings(arguments: &str) -> String {
    capture_stdout(&mut create_command_in(RECORDINGS_DIRECTORY, arguments))
}

/// Adds the path of each field in `value`, such as `findings.tasks.pid`, to `paths`.
fn collect_paths(value: &Value, prefix: &str, paths: &mut BTreeSet<String>) {
    for item in value.as_array().into_iter().flatten() {
        collect_paths(item, prefix, paths);
    }
    for (key, field) in value.as_object().into_iter().flatten() {
        paths.insert(format!("{prefix}{key}"));
        collect_paths(field, &format!("{prefix}{key}."), paths);
    }
}

#[track_caller]
fn assert_none_missing(expected: &str, actual: &BTreeSet<String>, context: &str) {
    let missing: Vec<_> = expected.split_whitespace().filter(|name| !actual.contains(*name)).collect();
    assert!(missing.is_empty(), "{context} lacks {missing:?}; it has {actual:?}");
}

#[test]
fn json_fields_are_kept() {
    for (arguments, expected) in parse_entries(include_str!("../golden/json_fields.txt")) {
        let mut paths = BTreeSet::new();
        collect_paths(&parse_json_lines(run_on_recordings(arguments).as_bytes()).into(), "", &mut paths);
        assert_none_missing(expected, &paths, arguments);
    }
}

#[test]
fn csv_columns_keep_their_positions() {
    for (arguments, expected) in parse_entries(include_str!("../golden/csv_headers.txt")) {
        let output = run_on_recordings(arguments);
        let header = format!("{},", output.lines().next().unwrap());
        assert!(header.starts_with(&format!("{expected},")), "{arguments}: {header}");
    }
}

#[test]
fn options_are_kept() {
    for (subcommand, expected) in parse_entries(include_str!("../golden/options.txt")) {
        let help = run_on_recordings(&format!("{subcommand} --help"));
        let option_lines = help.lines().filter(|line| line.trim_start().starts_with('-'));
        let words = option_lines.flat_map(|line| line.trim_start().splitn(4, [' ', ',', '[']).take(3));
        assert_none_missing(expected, &words.map(String::from).collect(), subcommand);
    }
}

#[test]
fn prometheus_series_are_kept() {
    if !needs_root() {
        return;
    }
    let _lock = lock_machine();
    let server = TestServer::start("exec $SERVE -e page-faults --trigger 'busy > 99% for 1m'");
    // The counters appear with the first chunk.
    let body = wait_for_value(|| server.fetch_metrics(), |body| body.contains("unhalted_cpu_events_total{"));
    // The label values are the parts between quotes.
    let strip_values = |line: &str| line.split('"').step_by(2).collect::<String>().replace('=', "");
    let series = body.lines().filter_map(|line| Some(strip_values(line.rsplit_once(' ')?.0))).collect();
    assert_none_missing(include_str!("../golden/prometheus_series.txt"), &series, "/metrics");
}
