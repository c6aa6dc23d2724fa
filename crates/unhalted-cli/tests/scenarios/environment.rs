//! The directory, cgroup and processes of one scenario, all of which are removed on drop.

use crate::common::*;
use crate::scenario::{Affinity, Process, QuotaSetting};
use rustix::process::{Pid, Signal, kill_process};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;
use unhalted_testkit::*;

/// The cgroup that has a scenario's quota.
pub const QUOTA_CGROUP: &str = "/unhalted-test-scenario";

/// A child process that is stopped on drop.
struct RunningProcess {
    child: Child,
    script: String,
    stop_signal: Signal,
}

impl Drop for RunningProcess {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process(Pid::from_child(&self.child), self.stop_signal);
            let _ = self.child.wait();
        }
    }
}

struct Cgroup {
    /// The cgroup of the processes, which is that of `quota` or a child of it.
    path: PathBuf,
    quota: Quota,
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if self.path != self.quota.get_path() {
            let _ = std::fs::remove_dir(&self.path);
        }
    }
}

pub struct Environment {
    processes: Vec<RunningProcess>,
    cgroup: Option<Cgroup>,
    directory: TempDir,
    pub loaded_cpu: u32,
    pub other_cpu: u32,
}

impl Drop for Environment {
    fn drop(&mut self) {
        // A client stops before its server, and every process before its cgroup is removed.
        while self.processes.pop().is_some() {}
    }
}

impl Environment {
    /// Creates a public directory with the programs `unhalted` and `job`. If a prerequisite is missing, reports the test
    /// as skipped and returns `None`.
    pub fn new(quota: Option<QuotaSetting>) -> Option<Self> {
        let (loaded_cpu, other_cpu) = pick_two_cpus_as_root().filter(|_| needs_program("cc"))?;
        let cgroup = match quota {
            Some(setting) => Some(create_cgroup(setting)?),
            None => None,
        };
        let (directory, _) = copy_to_public_directory(UNHALTED);
        let environment = Self { processes: Vec::new(), cgroup, directory, loaded_cpu, other_cpu };
        environment.run_script("cc -O1 -pthread -o job \"$TESTS_DIRECTORY/scenarios/load.c\"");
        Some(environment)
    }

    pub fn get_directory(&self) -> &Path {
        self.directory.path()
    }

    /// Returns a command that runs `script` in the directory. `$DISK_DIRECTORY` is unlikely to be on a tmpfs.
    pub fn create_script(&self, script: &str) -> Command {
        let mut command = create_script_in(&self.directory, script);
        command.env("TESTS_DIRECTORY", concat!(env!("CARGO_MANIFEST_DIR"), "/tests"));
        command.env("DISK_DIRECTORY", env!("CARGO_TARGET_TMPDIR"));
        command.env("LOADED_CPU", self.loaded_cpu.to_string());
        command.stdin(Stdio::null());
        command
    }

    #[track_caller]
    pub fn run_script(&self, script: &str) {
        assert_success(&mut self.create_script(script));
    }

    /// Starts `command_line` on the loaded CPU and in the cgroup. `stop_signal` must also end the server's children.
    pub fn start_server(&mut self, command_line: &str, stop_signal: Signal) {
        let script = self.format_script(command_line, Affinity::LoadedCpu, true);
        self.spawn_script(script + " > /dev/null", Stdio::null(), stop_signal);
    }

    /// Starts `command_line` on the other CPU.
    pub fn start_client(&mut self, command_line: &str) {
        let script = self.format_script(command_line, Affinity::OtherCpu, false);
        self.spawn_script(script + " > /dev/null", Stdio::null(), Signal::KILL);
    }

    /// Returns once the process has prepared its load.
    pub fn start_process(&mut self, process: &Process) {
        let Process { name, arguments, policy_prefix, .. } = process;
        if !has_file(&self.directory, name) {
            std::fs::hard_link(self.get_directory().join("job"), self.get_directory().join(name)).unwrap();
        }
        let command_line = format!("{policy_prefix} ./{name} {arguments}");
        let script = self.format_script(&command_line, process.affinity, process.is_in_cgroup);
        let stdin = if process.is_deferred { Stdio::piped() } else { Stdio::null() };
        let child = self.spawn_script(script, stdin, Signal::KILL);
        std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
    }

    pub fn start_deferred_loads(&mut self) {
        for process in &mut self.processes {
            drop(process.child.stdin.take());
        }
    }

    /// A load that has exited would make a clean scenario pass without testing anything.
    pub fn assert_processes_are_running(&mut self) {
        for process in &mut self.processes {
            let status = process.child.try_wait().unwrap();
            assert!(status.is_none(), "`{}` exited early: {status:?}", process.script);
        }
    }

    /// The script ends in `exec`, so that the child's pid is that of the load.
    fn format_script(&self, command_line: &str, affinity: Affinity, is_in_cgroup: bool) -> String {
        let enter_command = match &self.cgroup {
            Some(cgroup) if is_in_cgroup => format!("echo $$ > {}/cgroup.procs && ", cgroup.path.display()),
            _ => String::new(),
        };
        let affinity_prefix = match affinity {
            Affinity::LoadedCpu => format!("taskset -c {}", self.loaded_cpu),
            Affinity::OtherCpu => format!("taskset -c {}", self.other_cpu),
            Affinity::AllCpus => String::new(),
        };
        // The parent-death signal ends the load if the test is killed, when no destructor runs.
        format!("{enter_command}exec setpriv --pdeathsig KILL {affinity_prefix} {command_line}")
    }

    fn spawn_script(&mut self, script: String, stdin: Stdio, stop_signal: Signal) -> &mut Child {
        let child = self.create_script(&script).stdin(stdin).stdout(Stdio::piped()).spawn().unwrap();
        self.processes.push(RunningProcess { child, script, stop_signal });
        &mut self.processes.last_mut().unwrap().child
    }
}

fn create_cgroup(setting: QuotaSetting) -> Option<Cgroup> {
    let (QuotaSetting::Own(quota_ms) | QuotaSetting::Parent(quota_ms)) = setting;
    let quota = Quota::new(QUOTA_CGROUP.trim_start_matches('/'), quota_ms)?;
    let path = match setting {
        QuotaSetting::Own(_) => quota.get_path().to_owned(),
        QuotaSetting::Parent(_) => quota.get_path().join("service"),
    };
    std::fs::create_dir_all(&path).unwrap();
    Some(Cgroup { path, quota })
}
