//! Divides the change of one process's CPU clock among its threads.
//!
//! It reads each thread's `schedstat`, the likeliest first, until the changes add up to that of the clock. A thread's
//! time is attributed to the CPU that it last ran on. The remainder belongs to threads that have exited, and goes to the
//! process as a whole (tid 0). For example, if the clock advanced by 50 ms and the live threads by 30 and 5 ms, tid 0
//! gets 15 ms.
//!
//! If the reads run out first, the remainder also has the time of the unread threads. Those become stale: their next
//! read only sets a baseline, so that no time is reported twice.

use super::cache::TaskCache;
use super::info::TaskInfo;
use super::open_files::{OpenFiles, READS_PER_OPEN};
use super::procfs::{self, SchedstatDelta};
use crate::Root;
use crate::kernel::task::{ThreadSchedstat, parse_schedstat, parse_stat};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_model::{Nanos, Task, TaskTime};

/// A smaller remainder of exited threads is carried over to the next poll.
const MIN_EXITED_TIME: Nanos = Nanos::from_millis(10);
/// A thread or a process that runs this long in each poll is read before the others.
pub const MIN_HEAVY_TIME: Nanos = Nanos(500_000);
/// Listing this many threads costs as much as one read of an open file.
const LISTED_THREADS_PER_READ: usize = 3;

/// What one poll shares among all processes.
pub struct PollContext<'a> {
    pub root: &'a Root,
    pub files: &'a mut OpenFiles,
    pub cache: &'a mut TaskCache,
    /// It starts at 1, with the poll that only records the baseline.
    pub poll_number: u64,
    /// On `CLOCK_BOOTTIME`.
    pub previous_poll_time: Nanos,
    /// The number of the last poll before which a thread had started or exited anywhere.
    pub change_poll: u64,
}

#[derive(Default)]
struct Thread {
    schedstat: ThreadSchedstat,
    /// The numbers of the last polls in which it was read, and in which its run time had advanced.
    read_poll: u64,
    active_poll: u64,
    is_heavy: bool,
}

#[derive(Default)]
pub struct PolledProcess {
    pub cpu_time: Option<Nanos>,
    /// The process as a whole, as of the last read of its identity.
    pub task: Option<Arc<Task>>,
    /// The number of the last poll that left the time of some threads unread.
    pub incomplete_poll: u64,
    /// The number of the last poll in which `threads` was complete.
    listing_poll: u64,
    threads: FxHashMap<u32, Thread>,
    /// The increase of `cpu_time` minus the run time that has been reported.
    unreported_ns: i64,
}

impl PolledProcess {
    pub fn get_thread_count(&self) -> usize {
        self.threads.len().max(1)
    }

    /// Calls `report` with the CPU and the time of each thread of `pid` that ran since the previous poll, in about
    /// `max_reads` reads. `cpu_time` is its clock now. If the reads have run out, returns the unread threads' time.
    pub fn poll_threads(
        &mut self,
        pid: u32,
        cpu_time: Option<Nanos>,
        max_reads: usize,
        context: &mut PollContext,
        mut report: impl FnMut(u32, TaskTime),
    ) -> Option<Nanos> {
        let read_limit = context.files.read_count.saturating_add(max_reads);
        let is_first_poll = context.poll_number == 1;
        // Without a clock every process gets here, so the main thread's file is only read once a thread has run.
        let mut leader_stat = (cpu_time.is_some() && !is_first_poll).then(|| context.files.read(pid, pid, "stat"));
        if leader_stat.as_deref().and_then(parse_stat).is_some_and(|leader| leader.start > context.previous_poll_time) {
            *self = Self::default(); // the pid may have been reused
        }
        let previous_cpu_time = std::mem::replace(&mut self.cpu_time, cpu_time).unwrap_or_default();
        let process_delta = cpu_time.filter(|_| !is_first_poll).map(|current| current - previous_cpu_time);
        self.list_threads(pid, max_reads, context);

        let mut is_complete = self.listing_poll == context.poll_number;
        let mut thread_sum = Nanos::ZERO;
        let incomplete_poll = self.incomplete_poll;
        for (&tid, thread) in self.sort_threads(context.poll_number) {
            // The clock is the sum of the threads' run times, so when they match to the nanosecond, the rest slept.
            if Some(thread_sum) == process_delta {
                break;
            }
            if context.files.read_count >= read_limit {
                is_complete = false;
                break;
            }
            let previous_poll = std::mem::replace(&mut thread.read_poll, context.poll_number);
            let Some(current) = parse_schedstat(&context.files.read(pid, tid, "schedstat")) else { continue };
            let previous = std::mem::replace(&mut thread.schedstat, current);
            let is_stale = previous_poll < incomplete_poll;
            let limit = process_delta.filter(|_| !is_stale).map(|limit| limit - thread_sum);
            let delta = SchedstatDelta::new(&previous, &current, limit);
            let poll_count = if is_stale { context.poll_number - previous_poll } else { 1 };
            thread.is_heavy = !is_first_poll && delta.run_time >= MIN_HEAVY_TIME.multiply(poll_count);
            if is_first_poll || delta.run_time == Nanos::ZERO {
                continue;
            }
            thread.active_poll = context.poll_number;
            if is_stale {
                is_complete = false;
                continue;
            }
            // This stands for the occasional read of its cgroup.
            context.files.read_count += 1;
            let leader_stat = leader_stat.get_or_insert_with(|| context.files.read(pid, pid, "stat"));
            let read_stat = || context.files.read(pid, tid, "stat");
            let Some((info, cpu)) = procfs::identify_thread(pid, tid, leader_stat, read_stat) else { continue };
            thread_sum += delta.run_time;
            let task = context.cache.resolve_task(tid, Some(&info), delta.run_time);
            report(cpu, TaskTime { task, time: delta.run_time, wait: delta.wait_time });
        }

        self.unreported_ns += process_delta.map_or(0, |delta| delta.0 as i64 - thread_sum.0 as i64);
        if !is_complete && Some(thread_sum) != process_delta {
            self.incomplete_poll = context.poll_number;
            let time = Nanos(self.unreported_ns.max(0) as u64);
            self.unreported_ns = self.unreported_ns.min(0);
            return Some(time);
        }
        if self.unreported_ns >= MIN_EXITED_TIME.0 as i64
            && let Some(leader_stat) = &leader_stat
            && let Some((info, cpu)) = procfs::identify_thread(pid, pid, leader_stat, Vec::new)
        {
            let time = Nanos(std::mem::take(&mut self.unreported_ns) as u64);
            report(cpu, TaskTime { task: resolve_process(pid, &info, time, context.cache), time, wait: None });
        }
        None
    }

    /// Reads the name and the cgroup of `pid`, which has just run for `run_time`, into `task`.
    pub fn read_identity(&mut self, pid: u32, run_time: Nanos, context: &mut PollContext) {
        context.files.read_count += 1 + READS_PER_OPEN;
        let identity = procfs::identify_thread(pid, pid, &context.files.read(pid, pid, "stat"), Vec::new);
        self.task = identity.map(|(info, _)| resolve_process(pid, &info, run_time, context.cache));
    }

    /// Updates `threads`, unless that takes more than half of `max_reads` for each poll since the last listing.
    fn list_threads(&mut self, pid: u32, max_reads: usize, context: &mut PollContext) {
        if self.listing_poll >= context.change_poll {
            self.listing_poll = context.poll_number;
            return;
        }
        let age = (context.poll_number - self.listing_poll) as usize;
        if self.threads.len() / LISTED_THREADS_PER_READ > max_reads.saturating_mul(age) / 2 {
            return;
        }
        let read_poll = std::mem::replace(&mut self.listing_poll, context.poll_number);
        let tids = procfs::list_threads(context.root, pid);
        context.files.read_count += 2 * READS_PER_OPEN + tids.len() / LISTED_THREADS_PER_READ;
        retain_listed(&mut self.threads, tids, || Thread { read_poll, ..Thread::default() });
    }

    /// Returns the heavy threads, and then the most recently active. After an incomplete poll, the threads that were
    /// read longest ago follow the heavy ones instead, so that a new heavy thread is eventually found.
    fn sort_threads(&mut self, poll_number: u64) -> Vec<(&u32, &mut Thread)> {
        let was_incomplete = self.incomplete_poll + 1 == poll_number;
        let mut threads = Vec::from_iter(&mut self.threads);
        threads.sort_by_cached_key(|(_, thread)| {
            (!thread.is_heavy, if was_incomplete { thread.read_poll } else { poll_number - thread.active_poll })
        });
        threads
    }
}

fn resolve_process(pid: u32, leader: &TaskInfo, run_time: Nanos, cache: &mut TaskCache) -> Arc<Task> {
    Task { tid: 0, ..Task::clone(&cache.resolve_task(pid, Some(leader), run_time)) }.into()
}

/// Makes `ids` the keys of `entries`, keeping existing values. `create` supplies the new ones.
pub fn retain_listed<T>(entries: &mut FxHashMap<u32, T>, ids: Vec<u32>, create: impl Fn() -> T) {
    *entries = ids.into_iter().map(|id| (id, entries.remove(&id).unwrap_or_else(&create))).collect();
}
