//! Traces the context switches of a command's own tasks, which needs no privileges: one perf event for each CPU.

use crate::root::Root;
use crate::sources::denial::{self, PerfScope};
use crate::sources::perf::{SwitchTracker, TracedCpu};
use crate::sources::segment_dispatcher::SegmentDispatcher;
use crate::sources::track_builder::TrackBuilder;
use crate::tasks::namespace;
use crate::tasks::registry::ThreadRegistry;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use unhalted_model::{CpuSet, CpuState, Nanos, Tid, Timestamp, Unavailable};
use unhalted_sys::perf::SwitchEventReader;

const MAX_RING_BYTES: usize = 512 << 10;

/// The sum of a thread's segments in the tracks.
#[derive(Clone, Copy, Default)]
pub struct TracedTime {
    pub run: Nanos,
    pub segment_count: u64,
}

pub struct CommandSwitches {
    /// In these dispatchers, idle stands for anything but the command.
    cpus: BTreeMap<u32, TracedCpu>,
    tracker: SwitchTracker,
    /// The events of a command that has exited, or become set-user-ID, are always readable.
    has_hung_up: bool,
}

/// Returns the size of each ring, such that `process_count` processes with `ring_count` rings each stay within the
/// user's `limit_bytes` of locked memory.
fn compute_ring_bytes(limit_bytes: usize, process_count: usize, ring_count: usize, page_size: usize) -> usize {
    let share = limit_bytes / process_count.max(1) / ring_count.max(1);
    1 << share.saturating_sub(page_size).clamp(page_size, MAX_RING_BYTES.max(page_size)).ilog2()
}

fn create_dispatcher(start: Timestamp) -> SegmentDispatcher {
    SegmentDispatcher { current_state: Some(CpuState::Idle), ..SegmentDispatcher::new(start, true, true) }
}

impl CommandSwitches {
    /// Traces process `pid` and its descendants on `cpus`. `recorder_count` processes on this host do the same.
    pub fn open(pid: u32, cpus: &CpuSet, online_count: usize, recorder_count: usize) -> Result<Self, Unavailable> {
        let kib_per_cpu: usize = Root::default().read_parsed("proc/sys/kernel/perf_event_mlock_kb").unwrap_or(516);
        let limit_bytes = kib_per_cpu.saturating_mul(1_024 * online_count);
        let ring_bytes = compute_ring_bytes(limit_bytes, recorder_count, cpus.len(), rustix::param::page_size());
        let mut traced_cpus = BTreeMap::new();
        for cpu in cpus.iter() {
            let reader = SwitchEventReader::open_for_command(pid, cpu, ring_bytes)
                .map_err(|error| denial::explain_perf_error(error, PerfScope::OwnTasks))?;
            traced_cpus.insert(cpu, TracedCpu::new(create_dispatcher(Timestamp(0)), Some(reader)));
        }
        let registry = ThreadRegistry::new(Some(Root::default()).filter(namespace::shares_our_pids), &[pid]);
        let tracker =
            SwitchTracker::new(Some(registry), cpus.len() >= online_count, true, namespace::read_monotonic_offset());
        Ok(Self { cpus: traced_cpus, tracker, has_hung_up: false })
    }

    pub fn set_start(&mut self, start: Timestamp) {
        for traced in self.cpus.values_mut() {
            traced.dispatcher = create_dispatcher(start);
        }
    }

    /// Whether a task's time on `cpu` is in the tracks.
    pub fn covers_cpu(&self, cpu: u32) -> bool {
        self.cpus.contains_key(&cpu)
    }

    /// Whether the kernel has stopped reporting.
    pub fn has_hung_up(&self) -> bool {
        self.has_hung_up
    }

    pub fn get_ring_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.cpus.values().filter(|_| !self.has_hung_up).filter_map(|traced| Some(traced.reader.as_ref()?.as_fd()))
    }

    pub fn iter_tracks(&mut self) -> impl Iterator<Item = (u32, &mut TrackBuilder)> {
        self.cpus.iter_mut().filter_map(|(cpu, traced)| Some((*cpu, traced.dispatcher.track.as_deref_mut()?)))
    }

    /// Returns what has been added to the tracks for each thread since the last call.
    pub fn take_traced_times(&mut self) -> FxHashMap<Tid, TracedTime> {
        let mut times = FxHashMap::<_, TracedTime>::default();
        for thread in
            self.cpus.values_mut().flat_map(|traced| &mut traced.dispatcher.threads).flat_map(|threads| threads.drain())
        {
            let sum = times.entry(thread.tid).or_default();
            sum.run += thread.run_time;
            sum.segment_count += thread.segment_count;
        }
        times
    }

    /// Adds everything up to `until`, which has passed, to the tracks.
    pub fn drain_until(&mut self, until: Timestamp) {
        self.tracker.drain_until(&mut self.cpus, until, |_, _| {});
        if let Some(reader) = self.cpus.values().find_map(|traced| traced.reader.as_ref()) {
            let mut fds = [PollFd::new(reader, PollFlags::empty())];
            self.has_hung_up = poll(&mut fds, Some(&Timespec::default())).is_ok_and(|ready_count| ready_count > 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rings_of_128_ranks_fit_limit() {
        const PAGE_SIZE: usize = 4_096;
        for (online_count, ring_count) in [(128, 1), (128, 2), (128, 64), (256, 128), (2, 1)] {
            let limit_bytes = online_count * (516 << 10);
            let ring_bytes = compute_ring_bytes(limit_bytes, 128, ring_count, PAGE_SIZE);
            assert!(128 * ring_count * (PAGE_SIZE + ring_bytes) <= limit_bytes, "{online_count} {ring_count}");
        }
        assert_eq!(compute_ring_bytes(8 * (516 << 10), 1, 8, PAGE_SIZE), 512 << 10);
    }
}
