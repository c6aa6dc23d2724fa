//! Tests that need a PMU. `any_pmu` runs wherever there is one; `cargo xtask lab` runs all of them, in emulated guests.

mod any_pmu;
#[path = "../common/mod.rs"]
mod common;
mod lab;
mod lab_isolated;
mod lab_many_polling;
mod lab_recording;
mod user_reads;

use common::*;
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command};
use unhalted_collect::{Catalog, EventSet, Root, Settings, Target};
use unhalted_testkit::*;

/// The arguments with which this test binary runs only [`known_loop`].
const LOOP_ARGUMENTS: [&str; 3] = ["--ignored", "--exact", "known_loop"];

/// The workload of other tests: a loop of `$LOOP_INSTRUCTIONS` instructions.
#[test]
#[ignore = "run by other tests"]
fn known_loop() {
    let instruction_count: u64 = std::env::var("LOOP_INSTRUCTIONS").map_or(2, |count| count.parse().unwrap());
    counted_loop(instruction_count / 2);
}

/// Appends a workload of `instruction_count` instructions, plus about a million for its startup, to `command`.
fn append_loop(mut command: Command, instruction_count: u64) -> Command {
    command.arg("--").arg(std::env::current_exe().unwrap()).args(LOOP_ARGUMENTS);
    command.env("LOOP_INSTRUCTIONS", instruction_count.to_string());
    command
}

fn create_loop_stat_command(options: &str, instruction_count: u64) -> Command {
    append_loop(create_command(&format!("stat --format json {options}")), instruction_count)
}

/// Runs `test` as a measurement that needs a PMU and root.
fn measure_with_pmu(test: impl Fn()) {
    if !Catalog::new(&Root::default()).has_core_pmu() {
        assert!(!is_in_lab(), "the guest has no PMU");
        report_skip("a PMU");
    } else if needs_root() {
        run_measurement(test);
    }
}

fn start_event_set(target: Target, settings: Settings, events: &str) -> EventSet {
    let mut set = EventSet::with_settings(target, settings);
    set.add(events).unwrap();
    set.start().unwrap();
    set
}

/// Changes a system setting of the lab guest. Panics on any other machine.
fn write_guest_setting(path: &str, value: &str) {
    assert!(is_in_lab(), "this test changes the system, and runs only under `cargo xtask lab`");
    std::fs::write(path, value).unwrap();
}

fn set_cpu1_online(is_online: bool) {
    write_guest_setting("/sys/devices/system/cpu/cpu1/online", if is_online { "1" } else { "0" });
}

fn set_paranoid_level(level: u32) {
    write_guest_setting("/proc/sys/kernel/perf_event_paranoid", &level.to_string());
}

fn run_top_json(arguments: &str) -> Vec<Value> {
    capture_json(&mut create_command(&format!("--format json {arguments}")))
}

fn run_doctor() -> Vec<Value> {
    capture_json(&mut create_command("doctor --format json"))
}

#[track_caller]
fn find_check<'a>(diagnosis: &'a [Value], name: &str) -> &'a Value {
    find_row(diagnosis, "check", name)
}

/// Starts the binary, and returns the lines of its standard output and standard error together.
fn spawn_with_merged_output(arguments: &str) -> (Child, impl Iterator<Item = String> + use<>) {
    let (reader, writer) = std::io::pipe().unwrap();
    let child = create_command(arguments).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    (child, BufReader::new(reader).lines().map(Result::unwrap))
}

/// Starts `log` in `directory`, and returns its pid and its standard error.
fn start_logger(directory: &tempfile::TempDir) -> (u32, String) {
    let output = assert_success(create_command("log --dir").arg(directory.path()));
    (decode_utf8(&output.stdout).trim().parse().unwrap(), decode_utf8(&output.stderr))
}
