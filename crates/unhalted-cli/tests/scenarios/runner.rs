//! Starts a scenario's loads, records them, and returns the report.

use crate::common::*;
use crate::environment::Environment;
use crate::scenario::{Scenario, Target};
use crate::servers::start_server_and_client;
use serde_json::Value;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use unhalted_testkit::*;

/// Long enough for clients to connect, and for the first period of `load.c` to begin.
const WARM_UP_TIME: Duration = Duration::from_millis(500);

const RECORD: &str = "./unhalted record -e none -o run.uhr";

/// If a prerequisite is missing, reports the test as skipped and returns `None`.
pub fn run_scenario(scenario: &Scenario) -> Option<Value> {
    let mut environment = Environment::new(scenario.quota)?;
    let mut record_command = create_record_command(&environment, scenario)?;
    for &(server, traffic) in &scenario.servers {
        start_server_and_client(&mut environment, server, traffic)?;
    }
    for process in &scenario.processes {
        environment.start_process(process);
    }
    std::thread::sleep(WARM_UP_TIME);

    if scenario.processes.iter().any(|process| process.is_deferred) {
        let recorder = Recorder::start(&mut record_command);
        environment.start_deferred_loads();
        recorder.wait();
    } else {
        assert_success(&mut record_command);
    }
    environment.assert_processes_are_running();

    // The loads stop before the report, which they would slow down.
    let temporary_directory = create_directory();
    let output_directory = match std::env::var_os("SCENARIO_DIRECTORY") {
        Some(directory) => std::path::absolute(Path::new(&directory).join(scenario.name)).unwrap(),
        None => temporary_directory.path().to_owned(),
    };
    std::fs::create_dir_all(&output_directory).unwrap();
    assert_success(environment.create_script("mv run*.uhr \"$0\"").arg(&output_directory));
    drop(environment);
    Some(run_report(&output_directory, "run.uhr"))
}

fn create_record_command(environment: &Environment, scenario: &Scenario) -> Option<Command> {
    let mut command_line = match scenario.target {
        Target::Machine => format!("{RECORD} --duration 4s"),
        Target::Command(script) => {
            if scenario.is_unprivileged && !needs_per_process_perf() {
                return None;
            }
            format!("{RECORD} -- sh -c '{script}'")
        }
        Target::MpiJob(script) => {
            if !needs_mpi_compiler("mpicc.mpich") {
                return None;
            }
            environment.run_script("mpicc.mpich -O1 -o ring \"$TESTS_DIRECTORY/ring.c\"");
            let launcher = "env HOME=. UCX_TLS=self,sm timeout 60 mpirun.mpich -n 2";
            let Environment { loaded_cpu, other_cpu, .. } = environment;
            // The launcher may never close a rank's standard input, for which `load.c` waits.
            format!("{launcher} {RECORD} --pin {loaded_cpu},{other_cpu} -- sh -c 'exec < /dev/null; {script}'")
        }
    };
    if scenario.is_unprivileged {
        command_line = prefix_with_nobody(&command_line);
    }
    Some(environment.create_script(&format!("exec {command_line}")))
}
