//! A thread's identity as a source reports it, before its cgroup is resolved to a path.

use crate::kernel::cgroup::Hierarchies;
use crate::kernel::stat::STEP;
use crate::kernel::task::TaskStat;
use std::sync::Arc;
use unhalted_model::{Nanos, Priority, Task};

/// A task's `comm`: up to 15 bytes, then a NUL. All zeros if unknown.
pub type Comm = [u8; 16];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TaskInfo {
    /// 0 if unknown, or outside the PID namespace.
    pub pid: u32,
    /// The thread that started its process, or adopted it; 0 if unknown.
    pub parent: u32,
    /// The default if unknown.
    pub priority: Priority,
    pub name: Comm,
    /// The name of the process's main thread.
    pub process_name: Comm,
    pub process_start: Option<Nanos>,
    /// Only the probe reports these ids.
    pub cgroups: Option<Hierarchies<u32>>,
}

impl TaskInfo {
    /// Builds the identity from `thread`'s `stat`, and that of `leader`, the main thread of process `pid`.
    pub fn from_stat(pid: u32, thread: &TaskStat, leader: &TaskStat) -> Self {
        let name = parse_comm(thread.name);
        let process_name = parse_comm(leader.name);
        Self {
            pid,
            priority: thread.priority,
            name,
            process_name,
            process_start: Some(leader.start),
            ..Self::default()
        }
    }

    pub fn to_task(self, tid: u32, cgroup: Option<Arc<str>>) -> Task {
        Task {
            tid,
            pid: Some(self.pid).filter(|pid| *pid != 0),
            name: decode_comm(&self.name),
            cgroup,
            in_command: false,
            process_name: decode_comm(&self.process_name),
            process_start: self.process_start,
        }
    }

    /// Returns whether `other` can belong to the same process. An unknown value matches any value.
    pub fn is_same_process(&self, other: &Self) -> bool {
        let is_same_pid = self.pid == other.pid || self.pid == 0 || other.pid == 0;
        is_same_pid && Task::is_same_start(self.process_start, other.process_start)
    }
}

/// Rounds a start time down as procfs does, so that every source gives a process the same value.
pub fn round_start_time(boottime_ns: u64) -> Nanos {
    Nanos(boottime_ns - boottime_ns % STEP.0)
}

/// Returns the `comm` behind a name in procfs, which adds a worker's current queue and a kernel thread's full name.
pub fn parse_comm(name: &[u8]) -> Comm {
    let colon = name.iter().position(|byte| *byte == b':').filter(|_| name.starts_with(b"kworker/"));
    let queue_start = colon.and_then(|colon| Some(colon + name[colon..].iter().position(|byte| b"-+".contains(byte))?));
    let mut comm = Comm::default();
    let length = queue_start.unwrap_or(name.len()).min(comm.len() - 1);
    comm[..length].copy_from_slice(&name[..length]);
    comm
}

fn decode_comm(comm: &Comm) -> Option<String> {
    let name = comm.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
    Some(String::from_utf8_lossy(name).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn procfs_name_is_reduced_to_comm() {
        let reduce = |name: &str| decode_comm(&parse_comm(name.as_bytes()));
        assert_eq!(reduce("kworker/u8:1-events_unbound").unwrap(), "kworker/u8:1");
        assert_eq!(reduce("kworker/0:1H+kblockd").unwrap(), "kworker/0:1H");
        assert_eq!(reduce("rcu_exp_gp_kthread_worker").unwrap(), "rcu_exp_gp_kthr");
        assert_eq!(reduce("pool:http-1").unwrap(), "pool:http-1");
        assert_eq!(reduce(""), None);
    }
}
