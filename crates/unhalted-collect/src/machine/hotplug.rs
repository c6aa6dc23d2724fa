//! Detects CPUs that went offline or came online, even if they were back before the next sample. Their perf events and
//! clocks stop, which would otherwise be reported as idle or busy time.
//!
//! The kernel recreates a CPU's `topology` directory, with a new inode, each time that the CPU comes online. The inodes
//! are compared only when the uevent count or the suspended time has changed, which is cheap to check.

use super::topology::CPU_DIRECTORY;
use crate::Root;
use crate::root::CachedFile;
use rustix::time::{ClockId, clock_gettime};
use std::os::unix::fs::MetadataExt;
use unhalted_model::CpuSet;

pub struct Hotplug {
    uevent_count_file: Option<CachedFile>,
    last_change_token: Option<(u64, i64)>,
    /// Each CPU with the inode of its `topology` directory.
    inodes: Vec<(u32, Option<u64>)>,
}

impl Hotplug {
    pub fn new(root: &Root, cpus: &CpuSet) -> Self {
        let inodes = cpus.iter().map(|cpu| (cpu, None)).collect();
        let mut hotplug = Self {
            uevent_count_file: root.open_cached("sys/kernel/uevent_seqnum").ok(),
            last_change_token: None,
            inodes,
        };
        hotplug.take_changed_cpus(root);
        hotplug
    }

    /// Returns the CPUs that went offline or came online since the last call.
    pub fn take_changed_cpus(&mut self, root: &Root) -> CpuSet {
        let token = self.read_change_token();
        if token.is_some() && token == self.last_change_token {
            return CpuSet::default();
        }
        self.last_change_token = token;
        let mut changed_cpus = Vec::new();
        for (cpu, last_inode) in &mut self.inodes {
            let directory = root.join(format!("{CPU_DIRECTORY}/cpu{cpu}/topology"));
            let inode = directory.metadata().ok().map(|metadata| metadata.ino());
            if inode != *last_inode {
                *last_inode = inode;
                changed_cpus.push(*cpu);
            }
        }
        changed_cpus.into_iter().collect()
    }

    /// Reads a value that changes with every hotplug: the uevent count, and the suspended time in units of 100 ms,
    /// because a suspend takes CPUs offline without a uevent.
    fn read_change_token(&mut self) -> Option<(u64, i64)> {
        let awake_time = clock_gettime(ClockId::Monotonic);
        let suspended_time = clock_gettime(ClockId::Boottime) - awake_time;
        let count = crate::kernel::parse_numbers(self.uevent_count_file.as_mut()?.read().ok()?).next()??;
        Some((count, suspended_time.tv_sec * 10 + suspended_time.tv_nsec / 100_000_000))
    }
}
