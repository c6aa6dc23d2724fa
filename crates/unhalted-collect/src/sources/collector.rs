//! Chooses a source, and turns it into one sample an interval.

use super::polled::{PolledSource, Reading, SHORTEST_SPAN};
use super::stream::{Stream, TraceOptions};
use crate::clock::read_monotonic_clock;
use crate::kernel::stat::Ticks;
use crate::machine::hotplug::Hotplug;
use crate::tasks::cache::TaskCache;
use crate::tasks::poll::TaskPoll;
use crate::{Root, wait};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant, SystemTime};
use unhalted_model::{
    CpuSample, CpuSet, Error, Machine, Nanos, Result, Sample, Source, Timestamp, Topology, Unavailable,
};

/// What to monitor, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where the kernel's files are.
    pub root: Root,
    /// The source that must be used; by default, the best that works.
    pub source: Option<Source>,
    /// The CPUs; by default, all. Isolated CPUs get a sampling timer only if they are named here.
    pub cpus: Option<CpuSet>,
    /// Whether samples list the threads that ran.
    pub tasks: bool,
    /// Whether to read hardware counters, where there are any. Each sample then interrupts each CPU once.
    pub counters: bool,
    /// Whether to omit the sampling timer that splits busy time into user and system.
    pub skip_split: bool,
}

/// Measures each CPU's usage from one source, without hardware counters.
pub struct UsageCollector {
    options: Options,
    machine: Machine,
    source: Source,
    stream: Option<Stream>,
    /// `None` if `/proc/stat` cannot be read, which a source that sees switches can do without.
    polled: Option<PolledSource>,
    tasks: TaskCache,
    task_poll: Option<TaskPoll>,
    hotplug: Option<Hotplug>,
    cpus: CpuSet,
    interval_start: Timestamp,
    last_span: Nanos,
    /// For a recorder: the change of `/proc/stat` for each CPU of the last sample.
    pub(crate) ticks: Option<Vec<Option<Ticks>>>,
}

impl UsageCollector {
    /// Tries the sources in the order of `candidates`. With `trace_options`, every switch is kept.
    pub(crate) fn open(options: Options, candidates: &[Source], trace_options: Option<TraceOptions>) -> Result<Self> {
        let machine = options.root.read_machine()?;
        Self::open_on(machine, options, candidates, trace_options)
    }

    /// As [`Self::open`], for a `machine` that has been loaded from `options.root`.
    pub(crate) fn open_on(
        machine: Machine,
        options: Options,
        candidates: &[Source],
        trace_options: Option<TraceOptions>,
    ) -> Result<Self> {
        let root = &options.root.clone();
        let mut tasks = TaskCache::new(root, options.tasks || trace_options.is_some());
        let hotplug = root.is_live().then(|| Hotplug::new(root, &machine.topology.possible));
        let check_cpus = |online: &CpuSet| options.cpus.iter().try_for_each(|selected| selected.check_online(online));
        check_cpus(&machine.stat_cpus.iter().chain(machine.topology.online.iter()).collect())?;

        let (source, (stream, polled)) = open_first_available(options.source, candidates.iter().copied(), |source| {
            Ok(match source.sees_switches() {
                true => (Some(Stream::open(source, &options, trace_options, &machine, &mut tasks)?), None),
                false => (None, Some(PolledSource::open(source, root, &machine)?)),
            })
        })?;
        check_cpus(if stream.is_some() { &machine.topology.online } else { &machine.stat_cpus })?;
        // `bpf` hardly ever needs a fallback, so it gets one that reads no further file.
        let fallback_sources = Source::ALL.into_iter().filter(|other| match source {
            Source::Bpf => matches!(other, Source::IdleClock | Source::Ticks),
            _ => !other.sees_switches(),
        });
        let polled = match polled {
            None if !machine.stat_cpus.is_empty() => Some(
                open_first_available(None, fallback_sources, |source| PolledSource::open(source, root, &machine))?.1,
            ),
            polled => polled,
        };
        let task_poll = (options.tasks && root.is_live() && stream.is_none()).then(|| TaskPoll::new(root));

        let mut collector = Self {
            options,
            machine,
            source,
            stream,
            polled,
            tasks,
            task_poll,
            hotplug,
            cpus: CpuSet::default(),
            interval_start: Timestamp(0),
            last_span: SHORTEST_SPAN,
            ticks: trace_options.map(|_| Vec::new()),
        };
        collector.sample()?;
        Ok(collector)
    }

    /// Tries every source on `root`, the best first, by really opening it.
    pub fn try_sources(root: &Root, machine: &Machine) -> Vec<(Source, Result<(), Unavailable>)> {
        let options = Options { root: root.clone(), ..Options::default() };
        let try_source = |source: Source| {
            if source.sees_switches() {
                return Stream::open(source, &options, None, machine, &mut TaskCache::new(root, false)).map(drop);
            }
            if PolledSource::open(source, root, machine)?.is_all_zero() {
                return Err(Unavailable::from_reason("every value in /proc/stat is 0, as in a sandboxed kernel"));
            }
            Ok(())
        };
        Source::ALL.map(|source| (source, try_source(source))).into()
    }

    /// The machine, as of the last sample.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The machine's topology, unless it numbers CPUs differently from the samples.
    pub fn topology(&self) -> Option<&Topology> {
        (self.stream.is_some() || self.machine.stat_matches_sysfs).then_some(&self.machine.topology)
    }

    /// The CPUs of the last sample.
    pub fn cpus(&self) -> &CpuSet {
        &self.cpus
    }

    /// The source in use.
    pub fn source(&self) -> Source {
        self.source
    }

    pub(crate) fn get_ring_fds(&self) -> Vec<BorrowedFd<'_>> {
        self.stream.as_ref().map(Stream::get_ring_fds).unwrap_or_default()
    }

    pub(crate) fn drain_until(&mut self, until: Timestamp) {
        if let Some(stream) = &mut self.stream {
            stream.drain_until(until, &mut self.tasks);
        }
    }

    pub(crate) fn has_exact_steal(&self) -> bool {
        self.stream.as_ref().is_some_and(Stream::has_steal)
    }

    /// Returns the source's stream, and the cache that resolves its threads.
    pub(crate) fn get_stream(&mut self) -> Option<(&mut Stream, &mut TaskCache)> {
        Some((self.stream.as_mut()?, &mut self.tasks))
    }

    pub(crate) fn get_interval_start(&self) -> Timestamp {
        self.interval_start
    }

    /// How long the current interval has lasted.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos((read_monotonic_clock() - self.interval_start).0)
    }

    /// Sleeps until `deadline` and returns `None`, or until one of `wakeup_fds` is readable or closed and returns its
    /// index. Unlike a plain sleep, this empties the kernel's rings when they fill.
    pub fn wait(&mut self, deadline: Instant, wakeup_fds: &[BorrowedFd]) -> Result<Option<usize>> {
        loop {
            let Some(stream) = &mut self.stream else { return wait::until(deadline, wakeup_fds) };
            let next = deadline.min(Instant::now() + stream.get_drain_timeout());
            let ready_index = wait::until(next, &[wakeup_fds, &stream.get_ring_fds()].concat())?
                .filter(|index| *index < wakeup_fds.len());
            if ready_index.is_none() && Instant::now() >= deadline {
                return Ok(None);
            }
            stream.drain_until(read_monotonic_clock(), &mut self.tasks);
            if ready_index.is_some() {
                return Ok(ready_index);
            }
        }
    }

    /// Ends the current interval, and begins the next.
    pub fn sample(&mut self) -> Result<Sample> {
        self.sample_at(read_monotonic_clock())
    }

    /// As [`Self::sample`], at a time that has passed. Only a source that traces switches uses `time` exactly.
    pub(crate) fn sample_at(&mut self, time: Timestamp) -> Result<Sample> {
        // Two calls within one step of the clock must not give an interval of no length.
        let now = time.max(self.interval_start + Nanos(1));
        let end = SystemTime::now();
        let span = now - std::mem::replace(&mut self.interval_start, now);
        let changed_cpus =
            self.hotplug.as_mut().map(|hotplug| hotplug.take_changed_cpus(&self.options.root)).unwrap_or_default();
        // One short interval can be followed by long ones, which need this reading. Two mean a high sampling rate.
        let is_high_sample_rate = std::mem::replace(&mut self.last_span, span).max(span) < SHORTEST_SPAN;
        let can_skip_poll = is_high_sample_rate && self.stream.is_some() && changed_cpus.is_empty();
        let mut readings = match &mut self.polled {
            Some(polled) if can_skip_poll => polled.create_unknown_readings(span),
            Some(polled) => polled.read(span)?,
            None => Vec::new(),
        };
        if let Some(stream) = &mut self.stream {
            stream.drain_until(now, &mut self.tasks);
            if !self.machine.stat_matches_sysfs {
                readings =
                    self.machine.topology.online.iter().map(|cpu| (cpu, Reading::create_unknown(span))).collect();
            }
        }
        let mut polled_tasks =
            self.task_poll.as_mut().map(|poll| poll.poll(span, &mut self.tasks).by_cpu).unwrap_or_default();

        readings.retain(|(cpu, _)| self.options.cpus.as_ref().is_none_or(|selected| selected.contains(*cpu)));
        if readings.len() != self.cpus.len() {
            self.cpus = readings.iter().map(|(cpu, _)| *cpu).collect();
        }
        if let Some(ticks) = &mut self.ticks {
            *ticks = readings.iter().map(|(_, reading)| reading.ticks).collect();
        }
        let mut cpus = Vec::with_capacity(readings.len());
        for (cpu, reading) in readings {
            let traced =
                self.stream.as_mut().and_then(|stream| stream.finish_interval(cpu, now, &reading, &mut self.tasks));
            cpus.push(match traced {
                _ if !reading.is_online || changed_cpus.contains(cpu) => {
                    CpuSample::new(cpu, self.source, None, Vec::new())
                }
                Some((usage, tasks)) => CpuSample::new(cpu, self.source, Some(usage), tasks),
                None => {
                    let source = reading.usage.and(self.polled.as_ref()).map_or(self.source, |polled| polled.source);
                    CpuSample::new(cpu, source, reading.usage, polled_tasks.remove(&cpu).unwrap_or_default())
                }
            });
        }
        self.tasks.end_interval();
        self.handle_hotplug(&changed_cpus)?;
        Ok(Sample { end, interval: span, cpus, package_watts: None, cgroup_names: Default::default() })
    }

    fn handle_hotplug(&mut self, changed_cpus: &CpuSet) -> Result<()> {
        if changed_cpus.is_empty() {
            return Ok(());
        }
        self.machine.topology = self.options.root.read_machine()?.topology;
        if let Some(stream) = &mut self.stream {
            // This fails for a CPU that is offline; its return is another change.
            for cpu in changed_cpus.iter() {
                let _ = stream.open_perf_event(cpu);
            }
        }
        Ok(())
    }
}

/// Opens the named source, or else the first of `candidates` that works.
fn open_first_available<T>(
    selected: Option<Source>,
    candidates: impl IntoIterator<Item = Source>,
    mut open: impl FnMut(Source) -> Result<T, Unavailable>,
) -> Result<(Source, T)> {
    let mut failure = None;
    for name in candidates.into_iter().filter(|source| selected.is_none_or(|selected| selected == *source)) {
        match open(name) {
            Ok(opened) => return Ok((name, opened)),
            Err(why) => failure = Some(Error::SourceUnavailable { name, why }),
        }
    }
    Err(failure.expect("there is always a candidate"))
}
