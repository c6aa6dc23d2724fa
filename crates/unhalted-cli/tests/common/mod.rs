//! Helpers that run the real binary and read its output.

// Each test binary uses a subset of these.
#![allow(dead_code)]

mod json;
mod recording;
mod serving;

pub use json::*;
pub use recording::*;
pub use serving::*;

use rustix::process::{Pid, Signal};
use serde_json::Value;
use std::path::Path;
use std::process::{Command, Output};
use tempfile::TempDir;

pub const UNHALTED: &str = env!("CARGO_BIN_EXE_unhalted");

/// Returns a command that runs the binary. `arguments` is split at whitespace.
pub fn create_command(arguments: &str) -> Command {
    let mut command = Command::new(UNHALTED);
    command.args(arguments.split_whitespace());
    command
}

pub fn create_command_in(directory: impl AsRef<Path>, arguments: &str) -> Command {
    let mut command = create_command(arguments);
    command.current_dir(directory);
    command
}

/// Returns a command that runs `script` in a shell, with the path of the binary in `$U`.
pub fn create_script(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).env("U", UNHALTED);
    command
}

pub fn create_script_in(directory: impl AsRef<Path>, script: &str) -> Command {
    let mut command = create_script(script);
    command.current_dir(directory);
    command
}

pub fn decode_utf8(bytes: &[u8]) -> String {
    String::from_utf8(bytes.into()).unwrap()
}

#[track_caller]
pub fn assert_success(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}: {}", output.status, decode_utf8(&output.stderr));
    output
}

/// Asserts that `command` exits with `expected_code`, and that its standard error contains `expected_message`.
#[track_caller]
pub fn assert_exit(command: &mut Command, expected_code: i32, expected_message: &str) -> Output {
    let output = command.output().unwrap();
    let stderr = decode_utf8(&output.stderr);
    assert_eq!(output.status.code(), Some(expected_code), "{command:?}: {stderr}");
    assert!(stderr.contains(expected_message), "{command:?}: {expected_message:?} is missing from: {stderr}");
    output
}

/// Asserts that `command` fails with any status, and that its standard error contains `expected_message`.
#[track_caller]
pub fn assert_failure(command: &mut Command, expected_message: &str) {
    let output = command.output().unwrap();
    assert!(!output.status.success(), "{command:?}: {output:?}");
    assert!(decode_utf8(&output.stderr).contains(expected_message), "{command:?}: {output:?}");
}

pub fn run_for_exit_code(command: &mut Command) -> Option<i32> {
    command.output().unwrap().status.code()
}

/// Asserts that `command` succeeds, and returns its standard output.
#[track_caller]
pub fn capture_stdout(command: &mut Command) -> String {
    decode_utf8(&assert_success(command).stdout)
}

/// Asserts that `command` succeeds, and returns its standard error.
#[track_caller]
pub fn capture_stderr(command: &mut Command) -> String {
    decode_utf8(&assert_success(command).stderr)
}

/// Asserts that `command` succeeds, and parses its standard output as JSON lines.
#[track_caller]
pub fn capture_json(command: &mut Command) -> Vec<Value> {
    parse_json_lines(&assert_success(command).stdout)
}

/// Runs a `stat --format json` command, and returns the objects on its standard error.
#[track_caller]
pub fn run_stat_json(command: &mut Command) -> Vec<Value> {
    let stderr = capture_stderr(command);
    stderr.lines().filter(|line| line.starts_with('{')).map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn send_signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn create_directory() -> TempDir {
    tempfile::tempdir().unwrap()
}

pub fn count_files(directory: impl AsRef<Path>) -> usize {
    directory.as_ref().read_dir().unwrap().count()
}

pub fn has_file(directory: impl AsRef<Path>, name: &str) -> bool {
    directory.as_ref().join(name).exists()
}

#[track_caller]
pub fn read_file(directory: impl AsRef<Path>, name: &str) -> String {
    std::fs::read_to_string(directory.as_ref().join(name)).unwrap()
}

#[track_caller]
pub fn write_file(directory: impl AsRef<Path>, name: &str, text: &str) {
    std::fs::write(directory.as_ref().join(name), text).unwrap();
}

/// A line of a file that `log` writes.
#[derive(Debug)]
pub struct LogLine {
    pub total_cycles: f64,
    /// The rest of the line, such as `(+120) (end)`.
    pub suffix: String,
}

pub fn read_log_lines(directory: impl AsRef<Path>, cpu: u32) -> Vec<LogLine> {
    let parse_line = |line: &str| {
        let (_timestamp, rest) = line.split_once(' ')?;
        let (total_cycles, suffix) = rest.split_once(' ')?;
        Some(LogLine { total_cycles: total_cycles.parse().unwrap(), suffix: suffix.into() })
    };
    read_file(directory, &format!("cpu_{cpu:02}.log")).lines().filter_map(parse_line).collect()
}

/// Waits until the log of `cpu` has `line_count` lines, and returns them.
#[track_caller]
pub fn wait_for_log_lines(directory: impl AsRef<Path>, cpu: u32, line_count: usize) -> Vec<LogLine> {
    unhalted_testkit::wait_for_value(|| read_log_lines(&directory, cpu), |lines| lines.len() == line_count)
}
