//! Lists tasks and reads their files in procfs, for everything that polls threads.

use super::info::TaskInfo;
use crate::Root;
use crate::kernel::task::{ThreadSchedstat, parse_stat};
use unhalted_model::Nanos;

/// A thread's run time and its process's clock are read at different moments, and each can lag by a tick.
const CLOCK_TOLERANCE: Nanos = Nanos::from_millis(20);

/// Returns the pids of all processes, in no particular order.
pub fn list_processes(root: &Root) -> Vec<u32> {
    root.list_numbered("proc", "")
}

/// Returns the tids of process `pid`, in no particular order.
pub fn list_threads(root: &Root, pid: u32) -> Vec<u32> {
    root.list_numbered(&format!("proc/{pid}/task"), "")
}

/// Returns the path of a thread's file `name`, relative to the root.
pub fn get_thread_path(pid: u32, tid: u32, name: &str) -> String {
    format!("proc/{pid}/task/{tid}/{name}")
}

/// Reads a thread's file `name`. The result is empty if the thread has exited.
pub fn read_thread_file(root: &Root, pid: u32, tid: u32, name: &str) -> Vec<u8> {
    root.read_bytes(&get_thread_path(pid, tid, name)).unwrap_or_default()
}

/// Returns a thread's identity and the CPU that it last ran on; `None` if it has exited.
///
/// `leader_stat` is the `stat` file of the main thread. `read_stat` reads that of `tid`, and is only called for
/// another thread.
pub fn identify_thread(
    pid: u32,
    tid: u32,
    leader_stat: &[u8],
    read_stat: impl FnOnce() -> Vec<u8>,
) -> Option<(TaskInfo, u32)> {
    let thread_stat = (tid != pid).then(read_stat);
    let thread = parse_stat(thread_stat.as_deref().unwrap_or(leader_stat))?;
    Some((TaskInfo::from_stat(pid, &thread, &parse_stat(leader_stat)?), thread.cpu))
}

/// The change between two reads of a thread's `schedstat`.
pub struct SchedstatDelta {
    pub run_time: Nanos,
    /// `None` if the reads were of different threads.
    pub wait_time: Option<Nanos>,
}

impl SchedstatDelta {
    /// Computes the change from `previous` to `current`.
    ///
    /// A tid passes to another thread when it is reused, and when a thread other than the main one calls exec. The
    /// change of the process's CPU clock, `process_delta`, bounds the run time in both cases.
    pub fn new(previous: &ThreadSchedstat, current: &ThreadSchedstat, process_delta: Option<Nanos>) -> Self {
        let delta_ns = current.run_ns.checked_sub(previous.run_ns);
        let run_time = Nanos(delta_ns.unwrap_or(current.run_ns));
        match process_delta {
            Some(limit) if run_time > limit + CLOCK_TOLERANCE => Self { run_time: limit, wait_time: None },
            _ => Self { run_time, wait_time: delta_ns.map(|_| Nanos(current.wait_ns) - Nanos(previous.wait_ns)) },
        }
    }

    /// Returns whether both reads were of the same thread. If not, the change of its other counters is meaningless.
    pub fn is_same_thread(&self) -> bool {
        self.wait_time.is_some()
    }
}
