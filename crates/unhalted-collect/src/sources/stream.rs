//! The sources that trace every context switch. `bpf` and `perf` are two transports for the same segments.

use super::{bpf, denial, perf};
use crate::clock::read_monotonic_clock;
use crate::sources::collector::Options;
use crate::sources::perf::{SwitchTracker, TracedCpu};
use crate::sources::polled::{Reading, get_tick_length};
use crate::sources::run_time::{IdleInterrupts, subtract_steal};
use crate::sources::segment_dispatcher::SegmentDispatcher;
use crate::sources::ticks::split_by_ticks;
use crate::sources::totals::SharedProbe;
use crate::sources::track_builder::TrackBuilder;
use crate::tasks::cache::TaskCache;
use crate::tasks::namespace;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;
use unhalted_model::{CpuSet, CpuState, Machine, Nanos, Source, TaskTime, Tid, Timestamp, Unavailable, Usage};
use unhalted_sys::bpf::{CHECKPOINT_NS, Probe, WatchedCpu};
use unhalted_sys::perf::SwitchEventReader;

/// The smallest ring holds a second of checkpoints. One that must not wake the reader is drained this often.
const NO_WAKEUP_DRAIN_INTERVAL: Duration = Duration::from_millis(250);

/// Requests that every segment be kept, for a recording.
#[derive(Clone, Copy)]
pub struct TraceOptions {
    /// Whether to spend memory on rings that outlast a slow disk.
    pub has_large_rings: bool,
}

enum Transport {
    Probe(Probe),
    Perf(SwitchTracker),
}

pub struct Stream {
    transport: Transport,
    /// In the order of the probe's indices.
    cpus: BTreeMap<u32, TracedCpu>,
    idle_interrupts: BTreeMap<u32, IdleInterrupts>,
    /// Isolated CPUs that the user did not name, which must not be interrupted.
    protected_cpus: CpuSet,
    /// Whether `bpf` runs the sampling timer. `perf` always does, to learn what a CPU that never switches runs.
    has_timer: bool,
    /// With trace options, under `perf`: each new thread and its parent.
    forks: Option<Vec<(Tid, Tid)>>,
    throttles: Vec<bpf::RawThrottle>,
    clock_offset: i64,
    boottime_offset: i64,
}

impl Stream {
    pub fn open(
        source: Source,
        options: &Options,
        trace_options: Option<TraceOptions>,
        machine: &Machine,
        tasks: &mut TaskCache,
    ) -> Result<Self, Unavailable> {
        if !options.root.is_live() {
            return Err(Unavailable::from_reason("the root is a snapshot directory, not the running kernel's procfs"));
        }
        let topology = &machine.topology;
        let cpus = options.cpus.as_ref().unwrap_or(&topology.present);
        let protected_cpus = if options.cpus.is_some() { CpuSet::default() } else { topology.isolated.clone() };
        let clock_offset = namespace::read_monotonic_offset();
        let (transport, start) = if source == Source::Bpf {
            let watched: Vec<_> =
                cpus.iter().map(|cpu| WatchedCpu { cpu, can_wake_reader: !protected_cpus.contains(cpu) }).collect();
            let probe = bpf::start_probe(machine, &watched, trace_options, tasks, clock_offset)?;
            let start = Timestamp(probe.get_start_time());
            (Transport::Probe(probe), start)
        } else {
            perf::check_namespace()?;
            let start = read_monotonic_clock();
            let covers_all_cpus = topology.online.without(&cpus.without(&protected_cpus)).is_empty();
            // A thread that runs on an untraced CPU would seem to sleep.
            let has_states = trace_options.is_some() && covers_all_cpus;
            (
                Transport::Perf(SwitchTracker::new(tasks.create_registry(), covers_all_cpus, has_states, clock_offset)),
                start,
            )
        };
        let create_cpu =
            |cpu| (cpu, TracedCpu::new(SegmentDispatcher::new(start, options.tasks, trace_options.is_some()), None));
        let mut stream = Self {
            transport,
            cpus: cpus.iter().map(create_cpu).collect(),
            idle_interrupts: BTreeMap::new(),
            protected_cpus,
            has_timer: source == Source::Perf || !options.skip_split,
            forks: trace_options.map(|_| Vec::new()),
            throttles: Vec::new(),
            clock_offset,
            boottime_offset: namespace::get_boottime_offset(),
        };
        for cpu in cpus.iter().filter(|cpu| topology.online.contains(*cpu)) {
            // `bpf` can do without the timer: the ticks then split its busy time.
            if let Err(error) = stream.open_perf_event(cpu)
                && source == Source::Perf
            {
                return Err(denial::explain_perf_error(error, denial::PerfScope::Everything));
            }
        }
        stream.find_initial_states(machine, tasks);
        Ok(stream)
    }

    pub fn get_probe(&self) -> Option<&Probe> {
        if let Transport::Probe(probe) = &self.transport { Some(probe) } else { None }
    }

    /// Opens the perf event of `cpu`, at the start or after hotplug has killed it.
    pub fn open_perf_event(&mut self, cpu: u32) -> std::io::Result<()> {
        let needs_switches = self.get_probe().is_none();
        let is_allowed = self.has_timer && !self.protected_cpus.contains(cpu);
        let Some(traced) = self.cpus.get_mut(&cpu).filter(|_| is_allowed) else { return Ok(()) };
        traced.reader = None;
        traced.suspension = Default::default();
        if needs_switches {
            traced.dispatcher.current_state = None;
        }
        traced.reader = Some(SwitchEventReader::open(cpu, perf::create_settings(needs_switches))?);
        Ok(())
    }

    /// A busy CPU soon takes a tick or a timer sample, so one that sends no record is idle. Only a `nohz_full` CPU can
    /// be busy without either. procfs shows what those run, without interrupting them.
    fn find_initial_states(&mut self, machine: &Machine, tasks: &mut TaskCache) {
        let has_probe = self.get_probe().is_some();
        let max_silence = if has_probe { get_tick_length() + Nanos(CHECKPOINT_NS.into()) } else { perf::TIMER_PERIOD };
        std::thread::sleep((max_silence + Nanos::from_millis(2)).into());
        self.drain_until(read_monotonic_clock(), tasks);
        let mut runnable_by_cpu = None;
        for (cpu, traced) in self.cpus.iter_mut().filter(|(_, traced)| traced.dispatcher.current_state.is_none()) {
            traced.dispatcher.current_state = if has_probe && machine.topology.nohz_full.contains(*cpu) {
                let tid = runnable_by_cpu.get_or_insert_with(|| tasks.read_runnable_threads()).get(cpu);
                tid.map(|tid| CpuState::Task(Tid(*tid))).or(tasks.sees_every_task().then_some(CpuState::Idle))
            } else {
                (has_probe || traced.reader.is_some()).then_some(CpuState::Idle)
            };
        }
    }

    pub fn has_steal(&self) -> bool {
        self.cpus.values().any(|traced| traced.dispatcher.accumulator.has_steal())
    }

    /// Returns the probe alone; `None` without one, or if the state of a CPU is unknown.
    pub fn into_shared_probe(self) -> Option<SharedProbe> {
        let has_steal = self.has_steal();
        let Transport::Probe(probe) = self.transport else { return None };
        let states = self.cpus.values().map(|traced| traced.dispatcher.current_state);
        let was_busy = states.map(|state| Some(state? != CpuState::Idle)).collect::<Option<_>>()?;
        Some(SharedProbe { probe, cpus: self.cpus.keys().copied().collect(), was_busy, has_steal })
    }

    pub fn has_waits(&self) -> bool {
        self.get_probe().is_some_and(|probe| probe.has_history())
    }

    /// Whether its tracks tell sleep from preemption.
    pub fn has_states(&self) -> bool {
        match &self.transport {
            Transport::Probe(probe) => probe.has_history(),
            Transport::Perf(tracker) => tracker.has_states(),
        }
    }

    /// Returns the traced CPUs, in the order of the probe's indices.
    pub fn iter_cpus(&self) -> impl Iterator<Item = u32> {
        self.cpus.keys().copied()
    }

    /// Returns the throttling that has ended since the last call.
    pub fn take_throttles(&mut self) -> Vec<bpf::RawThrottle> {
        std::mem::take(&mut self.throttles)
    }

    /// Returns each traced CPU with its track, and whether its steal is known.
    pub fn iter_tracks(&mut self) -> impl Iterator<Item = (u32, &mut TrackBuilder, bool)> {
        let has_probe = self.get_probe().is_some();
        let traced_cpus = self.cpus.iter_mut().filter(move |(_, traced)| has_probe || traced.reader.is_some());
        traced_cpus.filter_map(|(cpu, TracedCpu { dispatcher, .. })| {
            Some((*cpu, dispatcher.track.as_deref_mut()?, dispatcher.accumulator.has_steal()))
        })
    }

    /// Returns each thread that was created since the last call, and its parent.
    pub fn take_forks(&mut self) -> Vec<(Tid, Tid)> {
        self.forks.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// Returns the descriptors that become readable when a ring must be drained.
    pub fn get_ring_fds(&self) -> Vec<BorrowedFd<'_>> {
        match self.get_probe() {
            Some(probe) => vec![probe.get_wakeup_fd()],
            None => self.cpus.values().filter_map(|traced| Some(traced.reader.as_ref()?.as_fd())).collect(),
        }
    }

    /// Returns the maximum interval between drains of ring buffers that have no wakeup fd.
    pub fn get_drain_timeout(&self) -> Duration {
        if self.get_probe().is_some() && !self.protected_cpus.is_empty() {
            NO_WAKEUP_DRAIN_INTERVAL
        } else {
            perf::TIMER_DRAIN_INTERVAL
        }
    }

    /// Stops the sampling timer of each CPU that was idle in the chunk of `chunk_length` that has just ended.
    pub fn suspend_idle_timers(&mut self, chunk_length: Nanos) {
        let Transport::Probe(probe) = &self.transport else { return };
        for (index, traced) in self.cpus.values_mut().enumerate() {
            if let Some(timer) = &traced.reader {
                traced.suspension.end_chunk(chunk_length, timer, probe, index);
            }
        }
    }

    /// Advances every dispatcher to `until`, which has passed.
    pub fn drain_until(&mut self, until: Timestamp, tasks: &mut TaskCache) {
        match &mut self.transport {
            Transport::Probe(probe) => {
                probe.clear_wakeup();
                for (index, traced) in self.cpus.values_mut().enumerate() {
                    bpf::drain_until(
                        probe,
                        index,
                        &mut traced.dispatcher,
                        until,
                        self.boottime_offset,
                        &mut self.throttles,
                    );
                    traced.drain_mode_samples(until, self.clock_offset);
                    if let Some(timer) = &traced.reader {
                        traced.suspension.resume_if_busy(timer, probe, index);
                    }
                }
            }
            Transport::Perf(tracker) => tracker.drain_until(&mut self.cpus, until, |child, parent| {
                tasks.inherit_cgroup(child.0, parent.0);
                if let Some(forks) = &mut self.forks {
                    forks.push((child, parent));
                }
            }),
        }
    }

    /// Ends the interval of `cpu` at `end`, until which it has been drained. `polled` supplies what the stream lacks.
    /// Returns `None` if the stream did not cover all of it.
    pub fn finish_interval(
        &mut self,
        cpu: u32,
        end: Timestamp,
        polled: &Reading,
        tasks: &mut TaskCache,
    ) -> Option<(Usage, Vec<TaskTime>)> {
        let has_probe = self.get_probe().is_some();
        let dispatcher = &mut self.cpus.get_mut(&cpu).filter(|traced| has_probe || traced.reader.is_some())?.dispatcher;
        let mut task_times = Vec::new();
        for thread in dispatcher.threads.iter_mut().flat_map(|threads| threads.drain()) {
            if thread.run_time > Nanos::ZERO {
                let task = tasks.resolve_task(thread.tid.0, thread.info.as_ref(), thread.run_time);
                task_times.push(TaskTime { task, time: thread.run_time, wait: None });
            }
        }
        let totals = dispatcher.accumulator.finish_interval();
        let sampled_time = totals.map_or(Nanos::ZERO, |totals| totals.task + totals.irq_in_tasks);
        let sampled_user = dispatcher.mode_samples.finish_interval(end, sampled_time);
        let totals = totals?;

        let steal = totals.steal.or(polled.ticks.and_then(|ticks| ticks.steal));
        let busy_with_steal = totals.task + totals.irq;
        let busy = match &polled.ticks {
            Some(ticks) if totals.steal.is_none() => subtract_steal(busy_with_steal, ticks),
            _ => busy_with_steal,
        };
        let remove_steal = |time: Nanos| time.scale_by_ratio(busy, busy_with_steal);
        let usage = match &polled.ticks {
            _ if has_probe => Usage::new(polled.span, steal, busy, Some(remove_steal(totals.irq))),
            Some(ticks) => {
                let idle_interrupts = self.idle_interrupts.entry(cpu).or_default();
                idle_interrupts.complete_usage(
                    remove_steal(totals.task),
                    polled.span,
                    ticks,
                    polled.is_idle_clock_valid,
                )
            }
            None => Usage::new(polled.span, None, totals.task, None),
        };
        let user = sampled_user.map(remove_steal).or_else(|| split_by_ticks(polled.ticks.as_ref()?, usage.in_tasks()));
        Some((Usage { peak: totals.peak, ..usage.with_user(user) }, task_times))
    }
}
