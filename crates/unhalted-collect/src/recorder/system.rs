//! Records the machine's CPUs: their polls, their tracks, and the task times that the source lacks.

use crate::Job;
use crate::recorder::RecordOptions;
use crate::recorder::descendants::DescendantSet;
use crate::recorder::interrupts::Interrupts;
use crate::recorder::role::RecorderRole;
use crate::recorder::throttled_waits::ThrottleRanges;
use crate::recorder::workload::WorkloadCollector;
use crate::sources::collector::{Options, UsageCollector};
use crate::sources::stream::TraceOptions;
use crate::sources::ticks::from_ticks;
use crate::sources::track_builder::RawCause;
use crate::sources::track_builder::{TrackBuilder, TrackStatistics};
use crate::tasks::cache::TaskCache;
use crate::tasks::info::TaskInfo;
use crate::tasks::poll::TaskPoll;
use crate::tasks::thread_table::ThreadEntry;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use unhalted_format::ChunkBuilder;
use unhalted_model::{CpuSet, Nanos, Poll, Result, RunWaitTimes, Source, TaskTime, Tid, TimeRange, Timestamp};
use unhalted_model::{OffCpuCause, Task, Waker};
use unhalted_sys::bpf;

pub struct SystemCollector {
    pub collector: UsageCollector,
    /// The CPUs that are recorded, if not all that the collector watches.
    recorded_cpus: Option<CpuSet>,
    /// For the run times and waits that the source lacks.
    task_poll: Option<(TaskPoll, TaskCache)>,
    descendants: Option<DescendantSet>,
    interrupts: Interrupts,
    /// `None` unless the source times throttling.
    pub throttle_ranges: Option<ThrottleRanges>,
    /// The losses of CPUs and chunks that have no track.
    pub statistics: TrackStatistics,
    /// The length of the chunks in which there were too many threads to poll.
    pub coarse_task_time: Nanos,
    covers_all_cpus: bool,
}

fn is_recorded(recorded_cpus: &Option<CpuSet>, cpu: u32) -> bool {
    recorded_cpus.as_ref().is_none_or(|cpus| cpus.contains(cpu))
}

impl SystemCollector {
    pub fn open(options: &RecordOptions, role: &RecorderRole, job: Option<&Job>) -> Result<Self> {
        let root = &options.root;
        // A command's tasks are identified by their forks, which happen on any CPU.
        let (cpus, recorded_cpus) = if job.is_some() { (None, role.cpus.clone()) } else { (role.cpus.clone(), None) };
        let collector_options = Options { root: root.clone(), source: options.source, cpus, ..Options::default() };
        let trace_options = TraceOptions { has_large_rings: !options.saves_memory };
        let mut collector = UsageCollector::open(collector_options, &role.sources, Some(trace_options))?;
        let mut descendants = job.map(|_| DescendantSet::default());
        // perf reports only later forks, so the command itself is added here. Its cgroup is read now, since its
        // children inherit that, and it can have exited before their forks are read.
        if collector.source() == Source::Perf
            && let Some((job, descendants)) = job.zip(descendants.as_mut())
            && let Some((_, tasks)) = collector.get_stream()
        {
            descendants.set_member(Tid(job.handle().pid), true);
            tasks.resolve_task(job.handle().pid, None, Nanos::ZERO);
        }
        let has_throttling =
            collector.get_stream().and_then(|(stream, _)| stream.get_probe()).is_some_and(|probe| probe.has_throttling);
        let mut system = Self {
            collector,
            recorded_cpus,
            task_poll: None,
            descendants,
            interrupts: Interrupts::new(root),
            throttle_ranges: has_throttling.then(ThrottleRanges::default),
            statistics: TrackStatistics::default(),
            coarse_task_time: Nanos::ZERO,
            covers_all_cpus: role.cpus.is_none(),
        };
        // A rank that records only its own CPU polls no processes, or the cost would grow with the ranks.
        let records_own_cpu = options.rank.is_some() && role.cpus != options.cpus;
        if root.is_live() && !system.has_timed_waits() && !records_own_cpu {
            let cpu_count = system.collector.machine().topology.online.len();
            let (poll, tasks) =
                system.task_poll.insert((TaskPoll::with_budget(root, cpu_count), TaskCache::new(root, true)));
            poll.poll(Nanos::ZERO, tasks);
        }
        Ok(system)
    }

    pub fn get_recorded_cpus(&self) -> &CpuSet {
        self.recorded_cpus.as_ref().unwrap_or(self.collector.cpus())
    }

    pub fn get_probe(&mut self) -> Option<&bpf::Probe> {
        self.collector.get_stream()?.0.get_probe()
    }

    pub fn has_timed_waits(&mut self) -> bool {
        self.collector.get_stream().is_some_and(|(stream, _)| stream.has_waits())
    }

    pub fn has_states(&mut self) -> bool {
        self.collector.get_stream().is_some_and(|(stream, _)| stream.has_states())
    }

    pub fn has_task_poll(&self) -> bool {
        self.task_poll.is_some()
    }

    pub fn iter_tracks(&mut self) -> impl Iterator<Item = &mut TrackBuilder> {
        self.collector.get_stream().into_iter().flat_map(|(stream, _)| stream.iter_tracks()).map(|(_, track, _)| track)
    }

    /// Discards what has been collected so far, and returns the start of the recording.
    pub fn start_recording(&mut self) -> Result<Timestamp> {
        self.collector.sample()?;
        let start = self.collector.get_interval_start();
        self.end_chunk(&mut ChunkBuilder::new(start), TimeRange::new(start, start), None);
        self.iter_tracks().for_each(TrackBuilder::clear);
        Ok(start)
    }

    /// Adds each CPU's poll that ends at `end`.
    pub fn poll(&mut self, builder: &mut ChunkBuilder, end: Timestamp) -> Result<()> {
        let sample = self.collector.sample_at(end)?;
        for (entry, ticks) in sample.cpus.iter().zip(self.collector.ticks.iter().flatten()) {
            if !is_recorded(&self.recorded_cpus, entry.cpu) {
                continue;
            }
            if entry.usage.is_none() {
                self.statistics.lost_time += sample.interval;
            }
            let tick_busy = ticks.map(|ticks| from_ticks(&ticks, sample.interval).busy);
            builder.add_poll(
                entry.cpu,
                Poll { length: sample.interval, source: entry.source, times: entry.usage.map(Into::into), tick_busy },
            );
        }
        Ok(())
    }

    pub fn end_chunk(
        &mut self,
        builder: &mut ChunkBuilder,
        chunk_time: TimeRange,
        workload: Option<&WorkloadCollector>,
    ) {
        self.poll_tasks(builder, chunk_time, workload);
        self.update_descendants();
        let source = self.collector.source();
        let Some((stream, tasks)) = self.collector.get_stream() else { return };
        stream.suspend_idle_timers(chunk_time.get_length());
        let mut resolve_task = |tid: Tid, info: Option<&TaskInfo>, run_time| {
            let mut task = tasks.resolve_task(tid.0, info, run_time);
            if self.descendants.as_ref().is_some_and(|descendants| descendants.contains(tid)) {
                Arc::make_mut(&mut task).in_command = true;
            }
            task
        };
        let mut tracks = Vec::new();
        // A thread that has changed its name in this chunk is a waker under the name that has run longest.
        let mut longest_by_tid = FxHashMap::<Tid, (Nanos, Arc<Task>)>::default();
        for (cpu, track_builder, has_steal) in stream.iter_tracks() {
            if !is_recorded(&self.recorded_cpus, cpu) {
                track_builder.clear();
                continue;
            }
            let (mut track, causes) = track_builder.take_track(builder, cpu, |thread| {
                let task = resolve_task(thread.tid, thread.info.as_ref(), thread.run_time);
                if longest_by_tid.get(&thread.tid).is_none_or(|(run_time, _)| *run_time < thread.run_time) {
                    longest_by_tid.insert(thread.tid, (thread.run_time, task.clone()));
                }
                task
            });
            let polls = builder.get_polls(cpu);
            track.has_steal =
                has_steal || polls.iter().all(|poll| poll.times.and_then(|times| times.steal) == Some(Nanos::ZERO));
            // The track is dropped if the CPU was offline, which it would show as idle, or if the polls replace it.
            if polls.iter().any(|poll| poll.times.is_none() || poll.source != source) {
                self.statistics.coarse_time +=
                    polls.iter().filter(|poll| poll.times.is_some()).map(|poll| poll.length).sum();
                track_builder.statistics.lost_time = Nanos::ZERO;
            } else if !polls.is_empty() {
                tracks.push((cpu, track, causes));
            }
        }
        // A waker can have run on any CPU, so it is identified after all tracks' threads.
        for (cpu, mut track, causes) in tracks {
            for RawCause { state, waker, wait_channel } in causes {
                let waker = waker.map(|waker| match waker {
                    bpf::Waker::Thread(tid) => {
                        let task = longest_by_tid.get(&Tid(tid)).map(|(_, task)| task.clone());
                        Waker::Task(
                            builder.intern_task(task.unwrap_or_else(|| resolve_task(Tid(tid), None, Nanos::ZERO))),
                        )
                    }
                    bpf::Waker::Interrupt(source) => self.interrupts.resolve_waker(source),
                });
                let wait_channel = wait_channel.and_then(|id| stream.get_probe()?.read_wait_channel(id)).map(Arc::from);
                track.off_cpu.causes.push(OffCpuCause { state, waker, wait_channel });
            }
            builder.set_track(cpu, track);
        }
        self.interrupts.poll(stream, builder, chunk_time, |cpu| is_recorded(&self.recorded_cpus, cpu));
        for throttle in stream.take_throttles() {
            if let Some((ranges, cgroup)) =
                self.throttle_ranges.as_mut().zip(tasks.resolve_quota_cgroup(throttle.cgroup))
            {
                ranges.add(cgroup, throttle.cpu, throttle.time);
            }
        }
    }

    fn update_descendants(&mut self) {
        let Some((stream, _)) = self.collector.get_stream() else { return };
        let mut children = stream.take_forks();
        let Some(descendants) = &mut self.descendants else { return };
        for (_, track_builder, _) in stream.iter_tracks() {
            for &ThreadEntry { tid, info, .. } in track_builder.threads.get_entries() {
                let Some(info) = info.filter(|info| info.parent != 0) else { continue };
                children.push((tid, Tid(info.parent)));
                // In a PID namespace, this is the only way to learn our own thread id as the probe reports it.
                if info.pid == std::process::id() && descendants.recorder_tid.is_none_or(|known| tid < known) {
                    descendants.recorder_tid = Some(tid);
                }
            }
        }
        descendants.add_children(children);
    }

    /// Adds the polled times of all tasks but those that `workload` records.
    fn poll_tasks(&mut self, builder: &mut ChunkBuilder, chunk_time: TimeRange, workload: Option<&WorkloadCollector>) {
        let Some((poll, tasks)) = &mut self.task_poll else { return };
        let has_switches = self.collector.source().sees_switches();
        let polled = poll.poll(chunk_time.get_length(), tasks);
        if polled.is_coarse {
            builder.mark_coarse_tasks();
            self.coarse_task_time += chunk_time.get_length();
        }
        // A sum of threads has no CPU, so it can only be added if all are recorded.
        let has_all_cpus = self.covers_all_cpus && !has_switches;
        for TaskTime { task, time, .. } in polled.summed.into_iter().filter(|_| has_all_cpus) {
            if !task.pid.zip(workload).is_some_and(|(pid, workload)| workload.contains_process(pid)) {
                builder.add_task_time(task, None, chunk_time, RunWaitTimes::new(time, Nanos::ZERO));
            }
        }
        for (cpu, entries) in polled.by_cpu {
            if !self.collector.cpus().contains(cpu) || !is_recorded(&self.recorded_cpus, cpu) {
                continue;
            }
            for TaskTime { task, time, wait } in entries {
                let times = RunWaitTimes::new(time, wait.unwrap_or_default());
                builder.set_priority(&task, tasks.get_priority(task.tid));
                match task.pid.zip(workload) {
                    Some((pid, workload)) if workload.contains_process(pid) => {}
                    _ if has_switches => builder.add_fallback_task_time(task, cpu, chunk_time, times),
                    _ => builder.add_task_time(task, Some(cpu), chunk_time, times),
                }
            }
        }
        tasks.end_interval();
    }
}
