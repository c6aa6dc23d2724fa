//! Adds each sleep to its thread, counts who wakes whom, and queues the long sleeps until their chains can be followed.

use super::TaskEntry;
use super::programs::Programs;
use super::spans::ThreadState;
use super::stalls::{MIN_LINK_SLEEP, MIN_STALL, RecentSleeps, Sleep, Stall, WakerKey, WakerThread};
use super::thread_map::{Thread, ThreadMap};
use super::thread_sums::ThreadSums;
use unhalted_format::Chunk;
use unhalted_model::{Nanos, OffCpuCause, Segment, TaskIndex, TimeRange, Timestamp, Waker};

/// A waker's own wakeup is looked for this long before the current chunk.
const MAX_LINK_AGE: Nanos = Nanos::from_millis(1_000);

/// Consecutive wakeups of a task by one waker.
#[derive(Clone, Default)]
struct WakeupRun {
    waker: Option<Waker>,
    count: u64,
    off_cpu: Nanos,
}

pub struct WakeupTracker {
    recording_start: Timestamp,
    /// By task index.
    open_runs: Vec<WakeupRun>,
    closed_runs: Vec<(TaskIndex, WakeupRun)>,
    long_sleeps: Vec<(TaskIndex, TimeRange, OffCpuCause)>,
    recent_sleeps: RecentSleeps,
}

fn get_waker_key(waker: &Waker, task: TaskIndex, chunk: &Chunk, tasks: &[TaskEntry]) -> WakerKey {
    match *waker {
        Waker::Timer => WakerKey::Timer,
        Waker::Interrupt(_) => WakerKey::Interrupt,
        Waker::Task(waker) if chunk.get_task(waker).pid == chunk.get_task(task).pid => {
            WakerKey::Thread(chunk.get_task(waker).tid)
        }
        Waker::Task(waker) => WakerKey::Program(tasks[waker.to_usize()].ids.program),
    }
}

impl WakeupTracker {
    pub fn new(recording_start: Timestamp) -> Self {
        Self {
            recording_start,
            open_runs: Vec::new(),
            closed_runs: Vec::new(),
            long_sleeps: Vec::new(),
            recent_sleeps: RecentSleeps::default(),
        }
    }

    pub fn start_chunk(&mut self, chunk: &Chunk) {
        self.open_runs.resize(chunk.get_tasks().len(), WakeupRun::default());
    }

    /// Adds the part in `range` of the sleep before `segment`.
    #[inline]
    pub fn add_sleep(
        &mut self,
        task: TaskIndex,
        thread: &mut Thread<ThreadSums>,
        segment: &Segment,
        cause: &OffCpuCause,
        range: TimeRange,
    ) {
        let state = ThreadState::from_cause(cause);
        let time = segment.get_sleep_range();
        let length = time.intersect(range).get_length();
        thread.value.add_sleep(state, length);
        if state == ThreadState::Runnable || cause.waker.is_none() || time.start >= range.end {
            return;
        }
        let is_woken_in_range = range.contains(time.end);
        if is_woken_in_range {
            thread.value.pattern.add_wakeup_time(time.end);
        }
        let run = &mut self.open_runs[task.to_usize()];
        if run.waker != cause.waker {
            self.closed_runs
                .push((task, std::mem::replace(run, WakeupRun { waker: cause.waker.clone(), ..WakeupRun::default() })));
        }
        run.count += u64::from(is_woken_in_range);
        run.off_cpu += length;
        if let Some((profile, name)) = thread.value.profile.as_mut().zip(cause.wait_channel.as_ref()) {
            *profile.wait_channels.entry(name.clone()).or_default() += length;
        }
        if segment.sleep >= MIN_LINK_SLEEP && length > Nanos::ZERO {
            self.long_sleeps.push((task, time, cause.clone()));
        }
    }

    /// Adds the wakeups that have been counted to their threads and programs.
    pub fn flush_runs(
        &mut self,
        chunk: &Chunk,
        tasks: &[TaskEntry],
        threads: &mut ThreadMap<ThreadSums>,
        programs: &mut Programs,
    ) {
        for (task, WakeupRun { waker, count, off_cpu }) in self.closed_runs.drain(..) {
            let Some(waker) = waker else { continue };
            let program = tasks[task.to_usize()].ids.program;
            programs.list[program as usize].wakeup_count += count;
            match waker {
                Waker::Task(waker) => programs.add_wakeups(program, tasks[waker.to_usize()].ids.program, count),
                Waker::Interrupt(_) => programs.list[program as usize].exchange_count += count,
                Waker::Timer => {}
            }
            let sums = &mut threads.get_mut(task).value;
            sums.pattern.add_wakeups(get_waker_key(&waker, task, chunk, tasks), count);
            if let Some(profile) = sums.profile.as_mut().filter(|_| count > 0 || off_cpu > Nanos::ZERO) {
                let sum =
                    profile.woken_by.entry(waker.map_task(|waker| tasks[waker.to_usize()].ids.consumer)).or_default();
                *sum = (sum.0 + count, sum.1 + off_cpu);
            }
        }
    }

    pub fn finish_chunk(
        &mut self,
        chunk: &Chunk,
        tasks: &[TaskEntry],
        threads: &mut ThreadMap<ThreadSums>,
        programs: &mut Programs,
    ) {
        self.closed_runs.extend((0..).map(TaskIndex).zip(self.open_runs.drain(..)));
        self.flush_runs(chunk, tasks, threads, programs);
        let mut stalls = Vec::new();
        for (task, time, cause) in self.long_sleeps.drain(..) {
            let Some(waker) = &cause.waker else { continue };
            let to_thread =
                |waker: &TaskIndex| WakerThread { tid: chunk.get_task(*waker).tid, ids: tasks[waker.to_usize()].ids };
            let state = ThreadState::from_cause(&cause);
            let sleep =
                Sleep { time, state, wait_channel: cause.wait_channel.clone(), waker: Some(waker.map_task(to_thread)) };
            let is_timed = state == ThreadState::Sleeping && *waker == Waker::Timer;
            if !is_timed && time.get_length() >= MIN_STALL && time.start > self.recording_start {
                let waker_key = get_waker_key(waker, task, chunk, tasks);
                let is_woken_by_peer = waker_key == WakerKey::Program(tasks[task.to_usize()].ids.program);
                stalls.push((task, Stall { sleep: sleep.clone(), chain: Vec::new(), waker_key, is_woken_by_peer }));
            }
            self.recent_sleeps.add(chunk.get_task(task).tid, sleep);
        }
        for (task, stall) in stalls {
            threads
                .get_mut(task)
                .value
                .pattern
                .add_stall(Stall { chain: self.recent_sleeps.find_chain(&stall.sleep), ..stall });
        }
        self.recent_sleeps.remove_before(chunk.get_time().end - MAX_LINK_AGE);
    }
}
