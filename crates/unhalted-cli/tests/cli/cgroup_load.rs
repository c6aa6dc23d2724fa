//! A process that runs in a cgroup.

use crate::{create_script, read_file};
use std::process::Child;
use std::time::Duration;
use unhalted_testkit::{Quota, wait_for_value};

/// The process is killed on drop.
pub struct CgroupLoad(Child);

impl CgroupLoad {
    /// Returns once the process for `command` is in `cgroup`.
    fn start(cgroup: &Quota, command: &str) -> Self {
        let mut script = create_script(&format!(r#"echo $$ > "$CGROUP/cgroup.procs"; exec {command}"#));
        let load = Self(script.env("CGROUP", cgroup.get_path()).spawn().unwrap());
        let pid = load.get_pid().to_string();
        wait_for_value(|| read_file(cgroup.get_path(), "cgroup.procs"), |pids| pids.lines().any(|line| line == pid));
        load
    }

    pub fn start_spinner(cgroup: &Quota, cpu: u32) -> Self {
        Self::start(cgroup, &format!("taskset -c {cpu} sh -c 'while :; do :; done'"))
    }

    pub fn start_sleeper(cgroup: &Quota, interval: Duration) -> Self {
        Self::start(cgroup, &format!("tail -f -s {} --pid {} /dev/null", interval.as_secs_f64(), std::process::id()))
    }

    pub fn get_pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for CgroupLoad {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
