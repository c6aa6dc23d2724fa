//! Polls procfs for the run time of each thread, for the sources that do not trace context switches.
//!
//! Each poll reads every process's CPU clock, and then the threads of the processes whose clocks have advanced, the
//! busiest first; see [`PolledProcess`]. A process that exits between two polls is missed.
//!
//! A recorder's polls have a budget of file reads. Beyond it a poll is coarse: the unread threads of a heavy process are
//! summed, and a light process is omitted. Where there are thousands of tasks, only the heavy processes have their
//! clocks read in every poll. Time that cannot be assigned to one poll is never reported.

use super::cache::TaskCache;
use super::change_detector::TaskChangeDetector;
use super::namespace;
use super::open_files::{OpenFiles, READS_PER_OPEN};
use super::polled_process::{MIN_HEAVY_TIME, PollContext, PolledProcess, retain_listed};
use super::procfs;
use crate::Root;
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use unhalted_model::{Nanos, TaskTime};

/// The budgets below are multiplied by the number of CPUs divided by this.
const CPUS_PER_BUDGET: usize = 8;
/// The budget grows by this many reads of an open file in each poll.
const READS_PER_POLL: usize = 850;
/// Unused reads are kept for a burst, up to those of this many polls.
const MAX_SAVED_POLLS: usize = 10;
/// The most that one thread can cost: its `schedstat`, its `stat` and its cgroup.
const READS_PER_THREAD: usize = 3 * (1 + READS_PER_OPEN);
/// The kernel sums a process's clock over its threads. A poll reads the clocks of about this many threads.
const CLOCK_THREADS_PER_POLL: usize = 9_000;
/// The system call itself costs as much as this many threads.
const CLOCK_THREADS_PER_PROCESS: usize = 8;
/// Listing `/proc` visits every thread. With more than this, new processes are found by trying the new pids.
const MAX_LISTED_THREAD_COUNT: usize = 1_000;
const MAX_TRIED_PID_COUNT: u32 = 8_000;
/// `/proc` is then listed once in this many polls, since a container can have a made-up `/proc/loadavg`.
const POLLS_PER_LISTING: u64 = 120;
/// The identity of a summed process that has run this long is read regardless of the budget.
const MIN_IDENTIFIED_TIME: Nanos = Nanos::from_millis(20);

#[derive(Default)]
pub struct PolledTimes {
    /// The threads that ran, by the CPU that they last ran on.
    pub by_cpu: FxHashMap<u32, Vec<TaskTime>>,
    /// For each heavy process, the time of the threads that the budget has left unread.
    pub summed: Vec<TaskTime>,
    /// Whether the budget has left any thread unread.
    pub is_coarse: bool,
}

#[derive(Default)]
struct ProcessEntry {
    process: Box<PolledProcess>,
    /// The number of the last poll that read its clock.
    clock_poll: u64,
    is_heavy: bool,
}

/// A process whose clock has advanced.
struct ActiveProcess<'a> {
    pid: u32,
    /// Zero if it has no clock.
    run_time: Nanos,
    process: &'a mut PolledProcess,
}

pub struct TaskPoll {
    root: Root,
    /// Whether process CPU clocks can be read, which avoids reading the files of sleeping processes.
    has_clocks: bool,
    change_detector: TaskChangeDetector,
    files: OpenFiles,
    /// The first poll only records the baseline.
    poll_count: u64,
    /// On `CLOCK_BOOTTIME`.
    poll_time: Nanos,
    processes: FxHashMap<u32, ProcessEntry>,
    /// As in [`PollContext`].
    change_poll: u64,
    /// The newest pid in each of the last two polls, the older first.
    last_pids: [u32; 2],
    /// The multiplier of the budgets; `None` if the polls have none.
    budget_factor: Option<usize>,
    saved_reads: usize,
}

fn read_clock(pid: u32) -> Option<Nanos> {
    unhalted_sys::read_process_cpu_time(pid).map(Nanos::from)
}

impl TaskPoll {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            has_clocks: namespace::shares_our_pids(root),
            change_detector: TaskChangeDetector::new(root),
            files: OpenFiles::new(root),
            poll_count: 0,
            poll_time: Nanos::ZERO,
            processes: FxHashMap::default(),
            change_poll: 0,
            last_pids: [0; 2],
            budget_factor: None,
            saved_reads: 0,
        }
    }

    /// Creates polls with a budget for a machine of `cpu_count` CPUs. That needs process clocks.
    pub fn with_budget(root: &Root, cpu_count: usize) -> Self {
        let poll = Self::new(root);
        let factor = cpu_count.div_ceil(CPUS_PER_BUDGET);
        let saved_reads = factor * READS_PER_POLL * MAX_SAVED_POLLS;
        Self { budget_factor: poll.has_clocks.then_some(factor), saved_reads, ..poll }
    }

    /// Returns the threads that ran since the previous poll. `span` is the time since that poll.
    pub fn poll(&mut self, span: Nanos, cache: &mut TaskCache) -> PolledTimes {
        self.poll_count += 1;
        let thread_count = self.update_processes();
        let mut context = PollContext {
            root: &self.root,
            files: &mut self.files,
            cache,
            poll_number: self.poll_count,
            previous_poll_time: std::mem::replace(&mut self.poll_time, Nanos(unhalted_sys::get_boottime_ns())),
            change_poll: self.change_poll,
        };
        let factor = self.budget_factor.filter(|_| self.poll_count > 1);
        let clock_cost = thread_count + CLOCK_THREADS_PER_PROCESS * self.processes.len();
        let stride = factor.map_or(1, |factor| clock_cost.div_ceil(factor * CLOCK_THREADS_PER_POLL).max(1));
        let budget = factor.map_or(usize::MAX, |factor| self.saved_reads + factor * READS_PER_POLL);
        let mut times = PolledTimes::default();
        let ActiveProcesses { active, exited_pids, has_omissions } =
            find_active_processes(&mut self.processes, self.has_clocks, stride as u64, self.poll_count);
        times.is_coarse = has_omissions;
        poll_processes(active, self.has_clocks, budget, span, &mut context, &mut times);
        for pid in exited_pids {
            self.processes.remove(&pid);
        }
        if let Some(factor) = factor {
            let max_saved_reads = factor * READS_PER_POLL * MAX_SAVED_POLLS;
            self.saved_reads = budget.saturating_sub(self.files.read_count).min(max_saved_reads);
        }
        self.files.end_poll();
        times
    }

    /// Adds the new processes, and returns the machine's number of threads.
    fn update_processes(&mut self) -> usize {
        let has_changed = self.change_detector.has_changed();
        let (thread_count, last_pid) = self.change_detector.get_thread_count_and_last_pid().unwrap_or_default();
        // A process has its pid a moment before it can be found, so each pid is tried in two polls.
        let first_pid = self.last_pids[0] + 1;
        self.last_pids = [if self.poll_count == 1 { last_pid } else { self.last_pids[1] }, last_pid];
        let can_try_pids = self.has_clocks
            && self.poll_count > 1
            && thread_count > MAX_LISTED_THREAD_COUNT
            && (last_pid + 1).wrapping_sub(first_pid) <= MAX_TRIED_PID_COUNT;
        let create_entry = |clock_poll| ProcessEntry { clock_poll, is_heavy: true, ..ProcessEntry::default() };
        if has_changed {
            self.change_poll = self.poll_count;
        }
        if can_try_pids {
            // Only the id of a main thread, or of the calling thread, has a process clock.
            let own_tid = rustix::thread::gettid().as_raw_pid() as u32;
            for pid in (first_pid..=last_pid).filter(|pid| *pid != own_tid && read_clock(*pid).is_some()) {
                self.processes.entry(pid).or_insert_with(|| create_entry(self.poll_count - 1));
            }
            if self.poll_count.is_multiple_of(POLLS_PER_LISTING) {
                retain_listed(&mut self.processes, procfs::list_processes(&self.root), || create_entry(0));
            }
        } else if has_changed {
            let pids = procfs::list_processes(&self.root);
            retain_listed(&mut self.processes, pids, || create_entry(self.poll_count - 1));
        }
        thread_count
    }
}

#[derive(Default)]
struct ActiveProcesses<'a> {
    /// The busiest first.
    active: Vec<ActiveProcess<'a>>,
    exited_pids: Vec<u32>,
    /// Whether a process has run whose clock the previous poll did not read.
    has_omissions: bool,
}

/// Returns the processes that have run since the previous poll. The clock of a light process is read once in `stride`
/// polls.
fn find_active_processes(
    processes: &mut FxHashMap<u32, ProcessEntry>,
    has_clocks: bool,
    stride: u64,
    poll_number: u64,
) -> ActiveProcesses<'_> {
    let mut result = ActiveProcesses::default();
    for (&pid, ProcessEntry { process, clock_poll, is_heavy }) in processes {
        let age = poll_number - *clock_poll;
        if !*is_heavy && age < stride && !(u64::from(pid) + poll_number).is_multiple_of(stride) {
            continue;
        }
        *clock_poll = poll_number;
        let cpu_time = has_clocks.then(|| read_clock(pid)).flatten();
        let run_time = cpu_time.unwrap_or_default() - process.cpu_time.unwrap_or_default();
        *is_heavy = poll_number > 1 && run_time >= MIN_HEAVY_TIME.multiply(age);
        if cpu_time.is_none() && process.cpu_time.is_some() {
            result.exited_pids.push(pid);
        } else if cpu_time.is_some() && cpu_time == process.cpu_time {
            continue;
        } else if age == 1 {
            result.active.push(ActiveProcess { pid, run_time, process });
        } else {
            process.cpu_time = cpu_time;
            process.incomplete_poll = poll_number;
            result.has_omissions = true;
        }
    }
    result.active.sort_unstable_by_key(|active| Reverse(active.run_time));
    result
}

/// Adds the times of `active` to `times`, in about `budget` reads.
fn poll_processes(
    mut active: Vec<ActiveProcess>,
    has_clocks: bool,
    budget: usize,
    span: Nanos,
    context: &mut PollContext,
    times: &mut PolledTimes,
) {
    let estimate_reads = |process: &PolledProcess| READS_PER_THREAD * (1 + process.get_thread_count());
    let mut pending_reads: usize = active.iter().map(|active| estimate_reads(active.process)).sum();
    // The name of a heavy process is worth more than the times of single threads.
    if pending_reads > budget {
        let unnamed = active.iter_mut().filter(|active| active.process.task.is_none());
        for active in unnamed.take_while(|active| active.run_time >= MIN_HEAVY_TIME).take(budget / READS_PER_THREAD) {
            active.process.read_identity(active.pid, active.run_time, context);
        }
    }
    for ActiveProcess { pid, run_time, process } in active {
        pending_reads -= estimate_reads(process);
        // One process with very many threads must leave reads for the others.
        let remaining_reads = budget.saturating_sub(context.files.read_count);
        let max_reads = remaining_reads.saturating_sub(pending_reads).max(remaining_reads / 2);
        let unread_time = if max_reads > READS_PER_THREAD {
            // The threads' times add up to the clock only if they are read just after it, so it is read again.
            let cpu_time = match process.get_thread_count() {
                _ if !has_clocks => None,
                ..=MAX_LISTED_THREAD_COUNT => read_clock(pid),
                _ => Some(process.cpu_time.unwrap_or_default() + run_time),
            };
            process.poll_threads(pid, cpu_time, max_reads, context, |cpu, task_time| {
                times.by_cpu.entry(cpu).or_default().push(TaskTime { time: task_time.time.min(span), ..task_time });
            })
        } else {
            process.cpu_time = Some(process.cpu_time.unwrap_or_default() + run_time);
            process.incomplete_poll = context.poll_number;
            Some(run_time)
        };
        let Some(time) = unread_time else { continue };
        times.is_coarse = true;
        if time >= MIN_IDENTIFIED_TIME {
            process.read_identity(pid, time, context);
        }
        if let Some(task) = process.task.clone().filter(|_| time >= MIN_HEAVY_TIME) {
            times.summed.push(TaskTime { task, time, wait: None });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc::channel;
    use std::time::Duration;
    use unhalted_testkit::read_thread_cpu_time;

    #[test]
    fn exited_thread_is_credited_to_process() {
        let root = Root::default();
        let mut poll = TaskPoll::new(&root);
        let mut cache = TaskCache::new(&root, true);
        poll.poll(Nanos::ZERO, &mut cache);
        std::thread::spawn(|| while read_thread_cpu_time() < Duration::from_millis(60) {}).join().unwrap();
        // The thread stays in procfs for a moment after it has been joined.
        std::thread::sleep(Duration::from_millis(50));
        let polled = poll.poll(Nanos::from_millis(60_000), &mut cache);
        let is_own_process =
            |task_time: &&TaskTime| (task_time.task.pid, task_time.task.tid) == (Some(std::process::id()), 0);
        let credited = polled.by_cpu.values().flatten().find(is_own_process).expect("a row for the process");
        assert!(credited.time >= Nanos::from_millis(30), "{:?}", credited.time);
    }

    #[test]
    fn finds_woken_thread_among_sleepers() {
        const SPIN_TIME: Duration = Duration::from_millis(2);
        let (tid_sender, tid_receiver) = channel();
        let spawn_sleeper = |_| {
            let (wake_sender, wake_receiver) = channel();
            let tid_sender = tid_sender.clone();
            std::thread::spawn(move || {
                for () in wake_receiver {
                    let end = read_thread_cpu_time() + SPIN_TIME;
                    while read_thread_cpu_time() < end {}
                    tid_sender.send(rustix::thread::gettid().as_raw_pid() as u32).unwrap();
                }
            });
            wake_sender
        };
        let sleepers: Vec<_> = (0..20).map(spawn_sleeper).collect();
        let root = Root::default();
        let mut poll = TaskPoll::new(&root);
        let mut cache = TaskCache::new(&root, true);
        poll.poll(Nanos::ZERO, &mut cache);
        for sleeper in sleepers.iter().chain(&sleepers) {
            sleeper.send(()).unwrap();
            let tid = tid_receiver.recv().unwrap();
            let polled = poll.poll(Nanos::from_millis(1_000), &mut cache);
            let task_time = polled
                .by_cpu
                .values()
                .flatten()
                .find(|task_time| task_time.task.tid == tid)
                .expect("the thread that woke");
            assert!(task_time.time >= SPIN_TIME.into(), "{:?}", task_time.time);
            assert_eq!(task_time.task.pid, Some(std::process::id()));
        }
    }
}
