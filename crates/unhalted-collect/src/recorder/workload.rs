//! Records a command's own tasks where the machine's source lacks their switches or their waits.
//!
//! The process tree is always polled, which gives the waits. Run time comes from perf's switch records if those are
//! allowed, and from the polls only for CPUs or times that the records do not cover.

use crate::JobHandle;
use crate::recorder::command_switches::CommandSwitches;
use crate::recorder::switch_cost::SwitchCosts;
use crate::root::Root;
use crate::sources::track_builder::RawCause;
use crate::tasks::cgroups::read_cgroup;
use crate::tasks::info::TaskInfo;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use unhalted_format::{ChunkBuilder, TrackTaskIndex};
use unhalted_model::{Nanos, OffCpuCause, RunWaitTimes, Task, Tid, TimeRange};

/// A parent receives the CPU time of its children with this resolution.
const MIN_UNPOLLED_TIME: Nanos = Nanos::from_millis(10);

pub struct WorkloadCollector {
    job: JobHandle,
    pub switches: Option<CommandSwitches>,
    /// Whether the machine's tracks have the command's run times.
    has_machine_switches: bool,
    /// By pid. A process that has exited is assumed to have been in the command's own cgroup.
    cgroups: FxHashMap<u32, Option<Arc<str>>>,
    command_cgroup: Option<Arc<str>>,
    /// The processes that were polled in this chunk.
    polled_pids: FxHashSet<u32>,
    /// The run time that polls have attributed to tasks so far.
    polled_time: Nanos,
    /// The run time that is in the tracks, or in task times that are no fallback.
    recorded_time: Nanos,
    switch_costs: SwitchCosts,
}

impl WorkloadCollector {
    pub fn new(job: JobHandle, switches: Option<CommandSwitches>, has_machine_switches: bool) -> Self {
        job.tree.lock().activities = Some(Vec::new());
        Self {
            command_cgroup: read_cgroup(&Root::default(), job.pid, None),
            job,
            switches,
            has_machine_switches,
            cgroups: FxHashMap::default(),
            polled_pids: FxHashSet::default(),
            polled_time: Nanos::ZERO,
            recorded_time: Nanos::ZERO,
            switch_costs: SwitchCosts::default(),
        }
    }

    /// Whether polls are the only source of the command's run time.
    pub fn depends_on_polls(&self) -> bool {
        !self.has_machine_switches && self.switches.as_ref().is_none_or(CommandSwitches::has_hung_up)
    }

    pub fn contains_process(&self, pid: u32) -> bool {
        self.polled_pids.contains(&pid) || self.job.tree.lock().has(pid)
    }

    fn create_task(&mut self, tid: Tid, info: TaskInfo) -> Arc<Task> {
        let read_current = || read_cgroup(&Root::default(), info.pid, self.command_cgroup.as_ref());
        let cgroup = self.cgroups.entry(info.pid).or_insert_with(read_current).clone();
        if info.pid == self.job.pid {
            self.command_cgroup.clone_from(&cgroup);
        }
        Task { in_command: true, ..info.to_task(tid.0, cgroup) }.into()
    }

    /// Adds what its threads did in `time`, which is the range since the last poll.
    pub fn poll(&mut self, builder: &mut ChunkBuilder, time: TimeRange) {
        let mut tree = self.job.tree.lock();
        // The tree is not read without this, and the command reports the true value only after its exec.
        tree.pre_exec_cpu_time.get_or_insert_default();
        let total_time = Nanos(tree.read_accounting().pollable);
        let activities = tree.activities.replace(Vec::new()).unwrap_or_default();
        let has_exited = tree.has_ended;
        drop(tree);
        let traced_times = self.switches.as_mut().map(CommandSwitches::take_traced_times).unwrap_or_default();
        self.recorded_time += traced_times.values().map(|traced| traced.run).sum();
        // The events hang up when the command exits, and otherwise because it became set-user-ID.
        let is_tracing = self.switches.as_ref().is_some_and(|switches| has_exited || !switches.has_hung_up());
        for activity in activities {
            let tid = Tid(activity.tid);
            self.polled_pids.insert(activity.info.pid);
            self.polled_time += activity.run;
            let task = self.create_task(tid, activity.info);
            let traced = traced_times.get(&tid).copied().unwrap_or_default();
            let mut times = RunWaitTimes::new(activity.run, activity.wait.unwrap_or_default());
            builder.set_priority(&task, activity.info.priority);
            let is_traced =
                is_tracing && self.switches.as_ref().is_some_and(|switches| switches.covers_cpu(activity.cpu));
            if is_traced {
                self.switch_costs.add_poll(tid, activity.run, traced);
            }
            if is_traced || self.has_machine_switches {
                builder.add_fallback_task_time(task, activity.cpu, time, times);
            } else {
                // A thread that has left the traced CPUs can have spent a part of the time on them.
                times.run = times.run - traced.run;
                self.recorded_time += times.run;
                builder.add_task_time(task, Some(activity.cpu), time, times);
            }
        }
        // A process that lived between two polls has left only its total, with its parent.
        let unpolled_time = total_time - self.polled_time;
        if unpolled_time >= MIN_UNPOLLED_TIME {
            self.polled_time += unpolled_time;
            if !is_tracing && !self.has_machine_switches {
                // The tracks can have it after all: the events hang up just before the command is known to have exited.
                let run = unpolled_time.min(total_time - self.recorded_time);
                self.recorded_time += run;
                let name = Some("(short-lived)".into());
                let task = Task { name, cgroup: self.command_cgroup.clone(), in_command: true, ..Task::default() };
                builder.add_task_time(task.into(), None, time, RunWaitTimes::new(run, Nanos::ZERO));
            }
        }
    }

    /// Adds its tracks, which have been drained until the end of `chunk_time`.
    pub fn end_chunk(&mut self, builder: &mut ChunkBuilder, chunk_time: TimeRange) {
        if let Some(mut switches) = self.switches.take() {
            for (cpu, track_builder) in switches.iter_tracks() {
                let mut tids = Vec::new();
                let (mut track, causes) = track_builder.take_track(builder, cpu, |thread| {
                    tids.push(thread.tid);
                    self.create_task(thread.tid, thread.info.unwrap_or_default())
                });
                let to_cause = |cause: &RawCause| OffCpuCause { state: cause.state, waker: None, wait_channel: None };
                track.off_cpu.causes = causes.iter().map(to_cause).collect();
                let take_cost = |index: TrackTaskIndex, gap| self.switch_costs.take_cost(tids[index.0 as usize], gap);
                builder.set_track(cpu, track.advance_starts(chunk_time, take_cost));
            }
            self.switch_costs.end_chunk();
            self.switches = Some(switches);
        }
        self.cgroups.clear();
        self.polled_pids.clear();
    }
}
