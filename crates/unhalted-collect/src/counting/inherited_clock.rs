//! Counts a process tree's run time with perf's task clock, which also covers children that nobody waits for.

use crate::events::builtin::SOFTWARE;
use unhalted_sys::perf::{CounterGroup, Flags, Scope, Selector};

/// Returns the selector of the task clock. It counts kernel mode regardless of the flags, which only make it available
/// to unprivileged users.
pub fn get_task_clock_selector() -> Selector {
    const TASK_CLOCK: u64 = 1;
    let flags = Flags { exclude_kernel: true, exclude_hypervisor: true, ..Flags::default() };
    Selector { pmu_type: SOFTWARE, config: [TASK_CLOCK, 0, 0, 0, 0], flags }
}

pub struct InheritedClock {
    groups: Vec<CounterGroup>,
    /// The tree's run time minus the sum of the groups.
    offset_ns: i64,
}

impl InheritedClock {
    /// Counts `tids` and their future descendants. Returns `None` if perf events are denied.
    pub fn open(tids: &[u32]) -> Option<Self> {
        let selector = get_task_clock_selector();
        let mut groups = Vec::new();
        for &tid in tids {
            let mut group = CounterGroup::new(Scope::WithDescendants(tid));
            match group.add(&selector).and_then(|()| group.set_enabled(true)) {
                Ok(()) => groups.push(group),
                Err(error) if error.raw_os_error() == Some(rustix::io::Errno::SRCH.raw_os_error()) => {}
                Err(_) => return None,
            }
        }
        Some(Self { groups, offset_ns: 0 })
    }

    /// Makes the clock read `run_time_ns` now.
    pub fn set_time(&mut self, run_time_ns: u64) {
        self.offset_ns += run_time_ns as i64 - self.read_time() as i64;
    }

    /// Returns the tree's run time in nanoseconds.
    pub fn read_time(&mut self) -> u64 {
        let counts = self.groups.iter_mut().filter_map(|group| Some(group.read().ok()??.values[0]));
        counts.sum::<u64>().saturating_add_signed(self.offset_ns)
    }
}
