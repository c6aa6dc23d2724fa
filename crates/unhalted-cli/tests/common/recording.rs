//! Helpers that write recordings with the real binary, and read them back.

use super::*;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, ChildStderr, Stdio};

/// A running `unhalted record`, which is killed on drop.
pub struct Recorder {
    pub child: Child,
    stderr: BufReader<ChildStderr>,
}

impl Recorder {
    /// Returns once the recording has started.
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let mut recorder = Self { child, stderr };
        let mut line = String::new();
        recorder.stderr.read_line(&mut line).unwrap();
        assert!(line.starts_with("unhalted: recording"), "{line}");
        recorder
    }

    /// Sends SIGINT, and then acts like [`Self::wait`].
    pub fn stop(self) -> String {
        send_signal(self.child.id(), Signal::INT);
        self.wait()
    }

    /// Asserts that the recorder exits successfully, and returns the rest of its standard error.
    pub fn wait(mut self) -> String {
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        assert!(self.child.wait().unwrap().success(), "{stderr}");
        stderr
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Returns the rows of `export --format json`. A shell expands `arguments`.
#[track_caller]
pub fn run_export(directory: impl AsRef<Path>, arguments: &str) -> Vec<Value> {
    capture_json(&mut create_script_in(&directory, &format!("$U export --format json {arguments}")))
}

/// Returns the object of `report --format json`.
#[track_caller]
pub fn run_report(directory: impl AsRef<Path>, arguments: &str) -> Value {
    capture_json(&mut create_command_in(&directory, &format!("report --format json {arguments}"))).remove(0)
}

pub fn list_finding_kinds(report: &Value) -> Vec<&str> {
    get_array(report, "findings").iter().map(|finding| get_string(finding, "kind")).collect()
}

/// Returns the highest-ranked finding of `kind`.
#[track_caller]
pub fn get_finding<'a>(report: &'a Value, kind: &str) -> &'a Value {
    find_row(get_array(report, "findings"), "kind", kind)
}

/// Asserts that the kinds of the report's findings are exactly `expected`.
#[track_caller]
pub fn assert_findings(report: &Value, expected: &[&str]) {
    assert_eq!(list_finding_kinds(report), expected, "{}", report["findings"]);
}

#[track_caller]
pub fn assert_no_finding(report: &Value, kind: &str) {
    assert!(!list_finding_kinds(report).contains(&kind), "{}", report["findings"]);
}
