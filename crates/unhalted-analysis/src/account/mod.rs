//! The time account: each nanosecond of each thread has one state, and a cause where the recording shows one.
//!
//! The account sums the same segments, task times and throttled waits as the tables of a report, so the two agree.
//! Segments go to their thread's sums at once. Waits and stalls are queued until the end of their chunk, because who had
//! a CPU, and what a waker had slept on, can be in the events of any CPU.

mod cgroups;
mod cpu_history;
mod polled_delays;
mod profile;
pub(crate) mod programs;
mod selector;
mod spans;
mod stalls;
mod state_timeline;
mod state_totals;
mod thread_map;
mod thread_sums;
mod waits;
mod wakeups;

pub use cgroups::{CgroupAccount, CgroupTimes, CgroupUpdate};
pub use profile::{Holder, Latencies, ThreadAccount, Wakeups, WorstWait, sum_by_key};
pub use selector::ThreadSelector;
pub use spans::{ThreadState, ThreadTimes, ThrottledRanges};
pub use stalls::{Sleep, Stall, WakerThread};
pub use state_timeline::{StateSpan, visit_thread_states};
pub use state_totals::{Cause, StateTotals, StateTotalsBuilder, TimeKind, TotalsByName};

use crate::bins::ClipRanges;
use crate::consumer_table::ConsumerTable;
use crate::consumers::ProcessTable;
use polled_delays::PolledDelays;
use programs::{Participant, Programs, TaskIds};
use rustc_hash::FxHashMap;
use spans::Coverage;
use std::cmp::Reverse;
use thread_map::{Thread, ThreadMap};
use thread_sums::ThreadSums;
use unhalted_format::{Chunk, Recording};
use unhalted_model::{
    Capabilities, CpuState, Error, InterruptTime, Nanos, OffCpuCause, PollEvent, Result, RunWaitTimes, Segment,
    TaskIndex, TimeRange, TraceEvent,
};
use waits::WaitQueue;
use wakeups::WakeupTracker;

const MAX_SELECTED_COUNT: usize = 50_000;
/// Past this many, the unselected threads that are not in the current chunk are retired, as if they had exited.
const MAX_INACTIVE_COUNT: usize = 20_000;
const MAX_STALLED_THREAD_COUNT: usize = 500;

/// A thread with unusual stalls.
pub struct StalledThread {
    pub ids: TaskIds,
    pub stalls: Vec<Stall>,
    /// Their length within the accounted range.
    pub stall_time: Nanos,
    /// The usual time between two of its wakeups.
    pub usual_interval: Option<Nanos>,
}

/// What remains of a recording's account.
#[derive(Default)]
pub struct AccountSummary {
    pub programs: Programs,
    pub stalled_threads: Vec<StalledThread>,
    pub selected_threads: Vec<ThreadAccount>,
    pub state_totals: TotalsByName,
}

/// The totals of one of the current chunk's tasks.
struct TaskEntry {
    ids: TaskIds,
    times: RunWaitTimes,
}

pub struct Account<'a> {
    file_index: usize,
    file: &'a Recording,
    capabilities: &'a Capabilities,
    selector: Option<&'a ThreadSelector>,
    coverage: Coverage,
    threads: ThreadMap<ThreadSums>,
    /// By task index.
    tasks: Vec<TaskEntry>,
    waits: WaitQueue,
    wakeups: WakeupTracker,
    polled_delays: PolledDelays,
    /// The current chunk's, by CPU.
    interrupts: FxHashMap<u32, Vec<InterruptTime>>,
    selected_count: usize,
    state_totals: Option<StateTotalsBuilder>,
    summary: AccountSummary,
}

impl<'a> Account<'a> {
    /// Creates the account of `range` of `file`. The threads that `selector` matches get a [`ThreadAccount`].
    pub fn new(file_index: usize, file: &'a Recording, range: TimeRange, selector: Option<&'a ThreadSelector>) -> Self {
        Self {
            file_index,
            file,
            capabilities: file.get_capabilities(),
            selector,
            coverage: Coverage::new(file, range),
            threads: ThreadMap::default(),
            tasks: Vec::new(),
            waits: WaitQueue::default(),
            wakeups: WakeupTracker::new(file.get_time().start),
            polled_delays: PolledDelays::default(),
            interrupts: FxHashMap::default(),
            selected_count: 0,
            state_totals: None,
            summary: AccountSummary::default(),
        }
    }

    /// With a `builder`, the summary gets its `state_totals`.
    pub fn with_state_totals(self, builder: Option<StateTotalsBuilder>) -> Self {
        Self { state_totals: builder, ..self }
    }

    /// `consumers` has the consumer of each task of `chunk`.
    pub fn start_chunk(&mut self, chunk: &Chunk, consumers: &[u32], table: &mut ConsumerTable) {
        let mut retired = Vec::new();
        self.threads.start_chunk(chunk, |thread| retired.push(thread));
        if self.threads.count_inactive() > MAX_INACTIVE_COUNT + self.selected_count {
            retired.extend(self.threads.extract_inactive(|thread| thread.value.profile.is_none()));
        }
        self.retire_threads(retired, table);
        let description = self.file.description();
        let programs = &mut self.summary.programs;
        self.wakeups.start_chunk(chunk);
        self.tasks.clear();
        for ((index, task), consumer) in (0..).map(TaskIndex).zip(chunk.get_tasks()).zip(consumers) {
            let ids = programs.intern(
                *consumer,
                &table.consumers[*consumer as usize],
                chunk.get_priority(index),
                description.rank.is_some(),
            );
            programs.list[ids.program as usize].is_recorder |=
                task.pid.is_some() && task.pid == description.recorder_pid;
            self.tasks.push(TaskEntry { ids, times: RunWaitTimes::default() });
            let sums = &mut self.threads.get_mut(index).value;
            if sums.profile.is_none()
                && self.selector.is_some_and(|selector| selector.matches(task, chunk.get_cgroup_names()))
            {
                self.selected_count += 1;
                sums.profile = (self.selected_count <= MAX_SELECTED_COUNT).then(Box::default);
            }
        }
    }

    /// Adds the part of `event` in `clip`. An event after the accounted range has an empty `clip.range`.
    pub fn handle_event(&mut self, event: &TraceEvent, chunk: &Chunk, clip: ClipRanges) {
        self.waits.handle_event(event);
        match *event {
            TraceEvent::Segments { cpu, track, segments, causes } => {
                self.handle_segments(cpu, track.has_steal, segments, causes, clip);
                self.wakeups.flush_runs(chunk, &self.tasks, &mut self.threads, &mut self.summary.programs);
            }
            TraceEvent::TaskTime { time, delta } => {
                let times = delta.get_times().prorate(time, clip.range);
                if delta.cpu.is_none() && chunk.has_coarse_tasks() {
                    self.polled_delays.add_summed_time(self.tasks[delta.task.to_usize()].ids, times.run);
                }
                self.add_times(delta.task, delta.cpu, times);
            }
            TraceEvent::ThrottledWait { time, wait_end, wait } => {
                let throttled = time.prorate(wait.throttled, clip.select(wait_end));
                self.add_times(wait.task, wait.cpu, RunWaitTimes::from_throttled(throttled));
                if let Some(profile) = &mut self.threads.get_mut(wait.task).value.profile {
                    *profile.throttled_by.entry(wait.cgroup.clone()).or_default() += throttled;
                }
                if let Some(totals) = &mut self.state_totals {
                    // A container's path differs from run to run, and its name does not.
                    let label = chunk.get_cgroup_names().format_label(&wait.cgroup).into();
                    totals.add_throttling(self.tasks[wait.task.to_usize()].ids, &label, throttled);
                }
            }
            TraceEvent::SwitchOut { time, task, state } => {
                self.threads.get_mut(task).lifetime.add_switch_out(time, state)
            }
            TraceEvent::InterruptTime { interrupt, .. } if self.selector.is_some() => {
                self.interrupts.entry(interrupt.cpu).or_default().push(interrupt.clone());
            }
            TraceEvent::Poll(PollEvent { cpu, time, poll, .. }) => {
                event.visit_losses(clip.range, self.capabilities, |_, time, _| self.coverage.add_loss(time));
                if let Some(times) = poll.times.filter(|_| self.capabilities.has_polled_waits()) {
                    self.polled_delays
                        .add_busy_time(cpu, time.prorate(times.busy - times.irq.unwrap_or_default(), clip.range));
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn add_times(&mut self, task: TaskIndex, cpu: Option<u32>, times: RunWaitTimes) {
        let entry = &mut self.tasks[task.to_usize()];
        entry.times += times;
        if let Some(cpu) = cpu.filter(|_| self.capabilities.has_polled_waits()) {
            self.polled_delays.add_times(cpu, self.threads.get_index(task), entry.ids, times);
        }
    }

    fn handle_segments(
        &mut self,
        cpu: u32,
        has_steal: bool,
        segments: &[Segment],
        causes: &[OffCpuCause],
        clip: ClipRanges,
    ) {
        let is_in_range = !clip.range.is_empty();
        if is_in_range {
            // Where only the command is traced, its idle segments stand for any other task.
            let idle_holder = if self.capabilities.has_all_switches { Participant::IDLE } else { Participant::UNKNOWN };
            self.waits.add_holders(cpu, segments, |segment| match segment.state {
                CpuState::Task(task) => self.tasks[task.to_usize()].ids.participant,
                CpuState::Idle => idle_holder,
                CpuState::SwitchesLost | CpuState::Unknown => {
                    self.coverage.add_loss(segment.time);
                    Participant::UNKNOWN
                }
            });
        }
        unhalted_model::visit_task_segments(segments, |task, segment| {
            let cause = segment.cause.map(|index| &causes[usize::from(index)]);
            let wait = segment.get_wait_range().intersect(clip.wait_range).get_length();
            self.add_times(
                task,
                Some(cpu),
                RunWaitTimes::new(if is_in_range { segment.run } else { Nanos::ZERO }, wait),
            );
            let thread = self.threads.get_mut(task);
            thread.lifetime.add_segment(segment, cause);
            let sums = &mut thread.value;
            sums.has_steal |= has_steal;
            if is_in_range && segment.irq + segment.steal > Nanos::ZERO {
                sums.irq += segment.irq;
                sums.steal += segment.steal;
                if let Some(profile) = &mut sums.profile {
                    *profile.irq_by_cpu.entry(cpu).or_default() += segment.irq;
                }
            }
            if let Some(cause) = cause {
                self.wakeups.add_sleep(task, thread, segment, cause, clip.wait_range);
                if let Some(totals) = &mut self.state_totals {
                    let time = segment.get_sleep_range().intersect(clip.wait_range);
                    totals.add_sleep(self.tasks[task.to_usize()].ids, cause, time);
                }
            }
            self.waits.add_wait(task, thread.value.profile.as_deref_mut(), cpu, segment, cause, clip);
        });
    }

    /// Attributes the queued waits and stalls of `chunk`.
    pub fn finish_chunk(&mut self, chunk: &Chunk, process_table: &ProcessTable) {
        let programs = &mut self.summary.programs;
        let time = chunk.get_time().intersect(self.coverage.range);
        let mut run_by_program = FxHashMap::<u32, Nanos>::default();
        for (index, TaskEntry { ids, times }) in (0..).map(TaskIndex).zip(&self.tasks) {
            let sums = &mut self.threads.get_mut(index).value;
            sums.times += *times;
            if self.state_totals.is_some() && !self.capabilities.has_wakeups {
                sums.is_claimed |= process_table.is_claimed_by_other(self.file_index, self.file, chunk, index);
            }
            if !times.is_zero() || sums.ids.is_none() && sums.has_time() {
                sums.ids = Some(*ids);
            }
            programs.list[ids.program as usize].runnable += times.wait - times.throttled;
            *run_by_program.entry(ids.program).or_default() += times.run;
        }
        for (index, run) in run_by_program {
            programs.list[index as usize].run += run;
            programs.list[index as usize].squared_load_ns += (run.0 as f64).powi(2) / time.get_length().0.max(1) as f64;
        }
        let is_cpu_selected = |cpu| process_table.is_cpu_selected(cpu);
        self.waits.finish_chunk(
            |task, wait_time, cpu, shares| {
                if let Some(profile) = &mut self.threads.get_mut(task).value.profile {
                    profile.add_wait(wait_time, cpu, shares);
                }
            },
            |task, cpu, share| {
                if let Some(totals) = self.state_totals.as_mut().filter(|_| self.capabilities.has_timed_waits) {
                    totals.add_delay(self.tasks[task.to_usize()].ids, share.holder, share.length, programs);
                }
                if self.capabilities.has_timed_waits && is_cpu_selected(cpu) && programs.get_ids(share.holder).is_some()
                {
                    programs.add_delay(self.tasks[task.to_usize()].ids, cpu, share);
                }
            },
        );
        self.polled_delays.finish_chunk(time, programs, is_cpu_selected);
        programs.prune();
        self.wakeups.finish_chunk(chunk, &self.tasks, &mut self.threads, programs);
        for profile in self.threads.active.iter_mut().filter_map(|thread| thread.value.profile.as_mut()) {
            profile.finish_chunk(&self.interrupts);
        }
        self.interrupts.clear();
    }

    fn retire_threads(&mut self, threads: Vec<Thread<ThreadSums>>, table: &mut ConsumerTable) {
        let range = self.coverage.range;
        for Thread { task, lifetime, value: mut sums } in threads {
            let Some(ids) = sums.ids else { continue };
            let (stalls, usual_interval) = sums.pattern.select_unusual(sums.times.run);
            if !stalls.is_empty() {
                if let Some(totals) = &mut self.state_totals {
                    totals.add_stalls(ids, &stalls, range, sums.pattern.stalls.len() >= stalls::MAX_STALL_COUNT);
                }
                let stall_time = stalls.iter().map(|stall| stall.sleep.time.intersect(range).get_length()).sum();
                self.summary.stalled_threads.push(StalledThread { ids, stalls, stall_time, usual_interval });
            }
            let time = lifetime.get_range(range);
            let times = sums.finish_times(&lifetime, &self.coverage, self.capabilities);
            if let Some(totals) = self.state_totals.as_mut().filter(|_| !sums.is_claimed && !time.is_empty()) {
                totals.add_thread(ids, &times);
            }
            let Some(profile) = sums.profile.take().filter(|_| !time.is_empty()) else { continue };
            let mut account = ThreadAccount {
                file: self.file_index,
                task,
                time,
                times,
                latencies: self.capabilities.has_timed_waits.then(Latencies::default),
                worst_waits: Vec::new(),
                delayed_by: Vec::new(),
                throttled_by: Vec::new(),
                interrupted_by: Vec::new(),
                woken_by: Vec::new(),
                wait_channels: Vec::new(),
                stalls: sums.pattern.stalls,
            };
            profile.fill_account(&mut account, &self.summary.programs, table);
            self.summary.selected_threads.push(account);
        }
        let stalled_threads = &mut self.summary.stalled_threads;
        if stalled_threads.len() >= 2 * MAX_STALLED_THREAD_COUNT {
            stalled_threads.sort_by_key(|thread| Reverse(thread.stall_time));
            stalled_threads.truncate(MAX_STALLED_THREAD_COUNT);
        }
    }

    pub fn finish(mut self, table: &mut ConsumerTable) -> Result<AccountSummary> {
        if self.selected_count > MAX_SELECTED_COUNT {
            let problem = format!(
                "is too many for one report, which takes up to {MAX_SELECTED_COUNT}; select fewer, or a shorter range"
            );
            return Err(Error::bad_value(&format!("{} threads", self.selected_count), problem));
        }
        self.coverage.add_missing_ranges(self.file);
        let threads = self.threads.take_all();
        self.retire_threads(threads, table);
        if let Some(totals) = self.state_totals {
            self.summary.state_totals = totals.finish(&self.summary.programs, table, *self.capabilities);
        }
        Ok(self.summary)
    }
}
