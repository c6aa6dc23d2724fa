//! Synthetic recordings, for tests and benchmarks of what our machines cannot do: steal, hundreds of CPUs, counters.

use crate::chunk_builder::{CHUNK_LENGTH, ChunkBuilder};
use crate::series::SeriesBuilder;
use crate::track::{OffCpuSpan, SchedTrack, TrackTaskIndex};
use crate::writer::Writer;
use rustc_hash::FxHashMap;
use std::path::Path;
use std::sync::Arc;
use unhalted_model::{
    Counter, CpuSet, CpuState, Description, Increment, Nanos, Poll, Rank, Result, Role, RunWaitTimes, SegmentTimes,
    Source, Switches, Task, TimeRange, Timestamp, Usage, Waits,
};
use unhalted_model::{OffCpuCause, OffCpuState, TaskIndex, ThrottledWait, Waker};

/// One segment of a CPU. Times are nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct SyntheticSegment {
    pub length: u64,
    /// From [`SyntheticRecording::add_process`]; `None` is idle.
    pub task: Option<u32>,
    pub steal: u64,
    pub irq: u64,
    pub wait: u64,
    /// The last part of `wait`, in which the task's own cgroup was throttled.
    pub throttled: u64,
    /// Why the task had been off its CPU, for how long before its wait, and the task that woke it, or else a timer.
    pub state: Option<OffCpuState>,
    pub sleep: u64,
    pub waker: Option<u32>,
    pub ghz: f64,
    pub ipc: f64,
}

/// The metadata and the tasks of a recording that is to be written.
pub struct SyntheticRecording {
    pub description: Description,
    /// Every chunk gets these.
    pub cgroup_names: unhalted_model::CgroupNameMap,
    tasks: Vec<Arc<Task>>,
}

impl SyntheticRecording {
    /// Describes `cpu_count` CPUs of `host`, recorded with the `bpf` source.
    pub fn new(host: &str, cpu_count: u32) -> Self {
        let cpus: CpuSet = (0..cpu_count).collect();
        let mut description = Description {
            source: Some(Source::Bpf),
            switches: Switches::Machine,
            waits: Waits::Timed,
            has_quotas: true,
            interval_ns: Nanos::from_millis(1),
            start_monotonic_ns: 5_000_000_000,
            start_unix_ns: 1_800_000_000_000_000_000,
            binding: cpus.clone(),
            cpus: cpus.clone(),
            ..Description::default()
        };
        description.machine.hostname = Some(host.into());
        description.machine.topology.online = cpus;
        description.machine.identity.reports_steal = true;
        Self { description, cgroup_names: Default::default(), tasks: Vec::new() }
    }

    /// Makes it a rank's, bound to `cpu`. Unless it is the first on its host, it sees only its command there.
    pub fn as_rank(mut self, rank: u32, local_rank: u32, cpu: u32) -> Self {
        let description = &mut self.description;
        description.rank = Some(Rank { launcher: "PMI".into(), rank, local_rank: Some(local_rank), ..Rank::default() });
        description.command = vec!["./app".into()];
        description.binding = [cpu].into_iter().collect();
        if local_rank > 0 {
            description.source = None;
            description.cpus = CpuSet::default();
            description.switches = Switches::Command;
            description.waits = Waits::Polled;
        }
        self
    }

    /// Declares that it has states, wakeups and throttled waits.
    pub fn with_states(mut self) -> Self {
        self.description.has_states = true;
        self.description.has_wakeups = true;
        self.description.throttled_waits = Waits::Timed;
        self
    }

    /// Adds counters for cycles and instructions.
    pub fn with_counters(mut self) -> Self {
        let counter = |(name, role): (&str, Role)| Counter {
            name: name.into(),
            scale: 1.0,
            role: Some(role),
            is_by_cpu: true,
            ..Counter::default()
        };
        self.description.counters =
            [("cycles", Role::Cycles), ("instructions", Role::Instructions)].map(counter).into();
        self
    }

    /// Adds a process with one thread.
    pub fn add_process(&mut self, pid: u32, name: &str, cgroup: &str, in_command: bool) -> u32 {
        self.add_task(Task {
            tid: pid,
            pid: Some(pid),
            name: Some(name.into()),
            cgroup: Some(cgroup.into()),
            in_command,
            process_name: Some(name.into()),
            process_start: None,
        })
    }

    /// Adds a thread to the process of the task with index `process_task`.
    pub fn add_thread(&mut self, process_task: u32, tid: u32, name: &str) -> u32 {
        self.add_task(Task { tid, name: Some(name.into()), ..self.get_task(process_task) })
    }

    /// Returns a copy of a task, to be changed and passed to [`Self::add_task`].
    pub fn get_task(&self, index: u32) -> Task {
        Task::clone(&self.tasks[index as usize])
    }

    /// Adds any task, and returns its index.
    pub fn add_task(&mut self, task: Task) -> u32 {
        self.tasks.push(task.into());
        self.tasks.len() as u32 - 1
    }

    /// Writes a recording of `length` to `path`. `get_segment` receives a CPU and the nanoseconds since the start, and
    /// returns the segment that starts then. A segment is truncated at the end of a chunk.
    pub fn write(
        &self,
        path: &Path,
        length: Nanos,
        mut get_segment: impl FnMut(u32, u64) -> SyntheticSegment,
    ) -> Result<()> {
        let description = &self.description;
        let cpus = if description.source.is_some() { &description.cpus } else { &description.binding };
        let time = TimeRange::from_length(Timestamp(description.start_monotonic_ns), length);
        let mut writer = Writer::create(path, true, description)?;
        let mut builder = ChunkBuilder::new(time.start);
        while builder.get_start() < time.end {
            let chunk_time = TimeRange::from_length(builder.get_start(), CHUNK_LENGTH).intersect(time);
            let mut throttled_waits = Vec::new();
            for cpu in cpus.iter() {
                let get_cpu_segment = |start: Timestamp| get_segment(cpu, (start - time.start).0);
                self.add_cpu(&mut builder, cpu, chunk_time, &mut throttled_waits, get_cpu_segment);
            }
            let mut chunk = builder.finish_chunk(chunk_time.end);
            for (wait_end, wait) in throttled_waits {
                chunk.add_throttled_wait(TimeRange::from_start(wait_end), wait);
            }
            chunk.set_cgroup_names(self.cgroup_names.clone());
            writer.append(&chunk)?;
        }
        writer.close(None)
    }

    fn add_cpu(
        &self,
        builder: &mut ChunkBuilder,
        cpu: u32,
        chunk_time: TimeRange,
        throttled_waits: &mut Vec<(Timestamp, ThrottledWait)>,
        mut get_segment: impl FnMut(Timestamp) -> SyntheticSegment,
    ) {
        let description = &self.description;
        let mut track = SchedTrack::default();
        let mut track_indices = FxHashMap::default();
        let mut cause_indices = FxHashMap::default();
        let mut counters: Vec<_> = description.counters.iter().map(|_| SeriesBuilder::new(chunk_time.start)).collect();
        let mut total = SegmentTimes::default();
        let mut time = chunk_time.start;
        while time < chunk_time.end {
            let segment = get_segment(time);
            let times = segment.get_times(chunk_time.end - time);
            let mut state = CpuState::Idle;
            let mut wait = Nanos(segment.wait);
            if let Some(index) = segment.task {
                let task = &self.tasks[index as usize];
                state = CpuState::Task(*track_indices.entry(index).or_insert_with(|| {
                    track.tasks.push(builder.intern_task(task.clone()));
                    TrackTaskIndex(track.tasks.len() as u32 - 1)
                }));
                if description.waits == Waits::Polled {
                    builder.add_task_time(task.clone(), Some(cpu), chunk_time, RunWaitTimes::from_wait(wait));
                    wait = Nanos::ZERO;
                }
                if let Some(cgroup) = task.cgroup.as_ref().filter(|_| segment.throttled > 0).cloned() {
                    let task = builder.intern_task(task.clone());
                    let throttled = Nanos(segment.throttled);
                    throttled_waits.push((
                        time,
                        ThrottledWait { task, cpu: Some(cpu), cgroup, throttled, tail: Some(Nanos::ZERO) },
                    ));
                }
            }
            let cause = segment.state.map(|state| {
                *cause_indices.entry((state, segment.waker)).or_insert_with(|| {
                    let waker_task = segment.waker.map(|index| builder.intern_task(self.tasks[index as usize].clone()));
                    track.off_cpu.causes.push(create_cause(state, waker_task));
                    track.off_cpu.causes.len() as u16 - 1
                })
            });
            track.push(state, times, OffCpuSpan { cause, sleep: Nanos(segment.sleep), wait });
            total += times;
            time += times.length;
            for (counter, rate) in counters.iter_mut().zip([segment.ghz, segment.ghz * segment.ipc]) {
                counter.push(time, Increment { count: (times.run.0 as f64 * rate) as u64, coverage: 100 });
            }
        }
        track.has_steal = description.source.is_some();
        builder.set_track(cpu, track);
        if let Some(source) = description.source {
            let usage = Usage::new(total.length, Some(total.steal), total.run + total.irq, Some(total.irq));
            builder.add_poll(
                cpu,
                Poll { length: total.length, source, times: Some(usage.into()), tick_busy: Some(usage.busy) },
            );
        }
        for (index, counter) in (0..).zip(&mut counters) {
            builder.add_series([counter.take_series(index, Some(cpu), chunk_time)]);
        }
    }
}

fn create_cause(state: OffCpuState, waker_task: Option<TaskIndex>) -> OffCpuCause {
    let (waker, wait_channel) = match (state, waker_task) {
        (OffCpuState::Preempted, _) => (None, None),
        (_, Some(task)) => (Some(Waker::Task(task)), Some("futex_wait".into())),
        (_, None) => (Some(Waker::Timer), Some("hrtimer_nanosleep".into())),
    };
    OffCpuCause { state, waker, wait_channel }
}

impl SyntheticSegment {
    fn get_times(&self, max_length: Nanos) -> SegmentTimes {
        let length = Nanos(self.length.clamp(1, max_length.0));
        let irq = Nanos(self.irq).scale_by_ratio(length, Nanos(self.length));
        let steal = Nanos(self.steal).scale_by_ratio(length, Nanos(self.length));
        let run = if self.task.is_some() { length - irq - steal } else { Nanos::ZERO };
        SegmentTimes { length, run, irq, steal }
    }
}
