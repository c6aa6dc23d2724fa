//! The real binary, run as a user would run it.

mod bad_input;
mod cgroup_load;
#[path = "../common/mod.rs"]
mod common;
mod confined;
mod daemonset;
mod diff;
mod doctor;
mod export;
mod findings;
mod identity;
mod list;
mod log;
mod manual;
mod metrics;
mod mpi;
mod names;
mod old_recordings;
mod output_files;
mod page;
mod record;
mod record_cost;
mod released_names;
mod report;
mod rows;
mod screen;
mod serve;
mod serve_cgroups;
mod serve_triggers;
mod stat;
mod stat_options;
mod stat_versus_perf;
mod synthetic;
mod threads;
mod totals;
mod wrapping;

use common::*;
use serde_json::Value;
use std::process::Command;

/// A shell command that uses one CPU until it is killed.
const SPIN: &str = "sh -c 'while :; do :; done'";

const RECORDINGS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings");

fn create_command_with_root(root: &unhalted_testkit::FakeRoot, arguments: &str) -> Command {
    let mut command = create_command(arguments);
    command.arg("--root").arg(root.path());
    command
}
