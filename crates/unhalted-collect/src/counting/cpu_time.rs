//! The backend for `busy`, `idle` and `steal`, as cumulative times for each CPU.
//!
//! They come from the probe's totals, which are the fastest to read, or else from a [`UsageCollector`]. Steal comes
//! from `/proc/stat` unless one of those has it in nanoseconds.

use super::counts::CounterReading;
use crate::events::CpuTime;
use crate::kernel::stat;
use crate::machine::hotplug::Hotplug;
use crate::machine::read_online_cpus;
use crate::root::CachedFile;
use crate::sources::collector::UsageCollector;
use crate::sources::polled::SHORTEST_SPAN;
use crate::sources::totals::ProbeTotals;
use crate::{Options, Root};
use std::ops::Range;
use std::time::Duration;
use unhalted_model::{CpuSet, Error, Result, Source, Timestamp, Unavailable};

/// One event, with the CPUs that it covers.
pub struct CpuTimeRequest {
    pub event: usize,
    pub kind: CpuTime,
    pub cpus: CpuSet,
}

#[derive(Default)]
pub struct CpuTimes {
    /// Used if the probe is available and no past time has to be read.
    probe: Option<(ProbeTotals, Root, Hotplug)>,
    /// Not started for `steal` alone, unless a source was requested.
    collector: Option<Box<UsageCollector>>,
    stat_file: Option<CachedFile>,
    /// Each CPU's steal in `stat_file` at the last read, sorted by CPU.
    steal_ns_by_cpu: Vec<(u32, Option<u64>)>,
    /// Whether `stat_file` reports any steal, whose 10 ms steps then limit the resolution.
    has_coarse_steal: bool,
    readings: Vec<(CpuTime, CounterReading)>,
    /// The probe's CPUs that have gone offline since the start, and are still offline.
    offline: CpuSet,
    last_read_ns: u64,
    /// The reason that `steal` is unsupported.
    steal_failure: Option<Unavailable>,
    /// The reason that `busy` and `idle` are unsupported.
    source_failure: Option<Unavailable>,
}

/// When to read the probe's totals directly.
#[derive(Clone, Copy)]
pub enum ProbePolicy {
    Never,
    /// Only if a source has to be started anyway.
    IfSourceNeeded,
    /// Also for `steal` alone.
    Always,
}

/// Opens `/proc/stat`, and also returns whether it reports any steal yet.
fn open_steal_file(root: &Root) -> Result<(CachedFile, bool), Unavailable> {
    let mut file = root.open_cached("proc/stat").map_err(Unavailable::from_reason)?;
    let lines: Vec<_> = stat::parse(file.read().map_err(Unavailable::from_reason)?).collect();
    let has_steal = lines.iter().any(|(_, ticks)| ticks.is_some_and(|ticks| ticks.has_steal()));
    if lines.is_empty() {
        return Err(Unavailable::from_reason("/proc/stat lists no CPU"));
    }
    if !has_steal && !root.read_machine().map_err(Unavailable::from_reason)?.identity.reports_steal {
        return Err(Unavailable::from_reason("no hypervisor reports steal here"));
    }
    Ok((file, has_steal))
}

impl CpuTimes {
    pub fn open(options: Options, probe_policy: ProbePolicy, requests: &[CpuTimeRequest]) -> Result<Self> {
        let root = options.root.clone();
        let is_source_requested = options.source.is_some();
        let needs_steal = requests.iter().any(|request| request.kind == CpuTime::Steal);
        let needs_source = is_source_requested || requests.iter().any(|request| request.kind != CpuTime::Steal);
        let uses_probe = match probe_policy {
            ProbePolicy::Never => false,
            ProbePolicy::IfSourceNeeded => needs_source,
            ProbePolicy::Always => needs_source || needs_steal,
        };
        let mut times = Self::default();
        let mut sources = &Source::ALL[..];
        if uses_probe && options.source.is_none_or(|source| source == Source::Bpf) {
            let cpus = requests.iter().flat_map(|request| request.cpus.iter()).collect();
            match ProbeTotals::open(&root, &cpus) {
                Ok(totals) => times.probe = Some((totals, root.clone(), Hotplug::new(&root, &cpus))),
                Err(why) if is_source_requested => return Err(Error::SourceUnavailable { name: Source::Bpf, why }),
                // The probe is the first source, and need not be tried again.
                Err(_) => sources = &sources[1..],
            }
        }
        if needs_source && times.probe.is_none() {
            match UsageCollector::open(options, sources, None) {
                Ok(collector) => times.collector = Some(collector.into()),
                // The set's other events need no source.
                Err(Error::SourceUnavailable { why, .. }) if !is_source_requested => times.source_failure = Some(why),
                Err(error) => return Err(error),
            }
        }
        let has_exact_steal = times.get_probe().is_some_and(ProbeTotals::has_steal)
            || times.collector.as_ref().is_some_and(|collector| collector.has_exact_steal());
        if needs_steal && !has_exact_steal {
            match open_steal_file(&root) {
                Ok((file, has_steal)) => {
                    times.stat_file = Some(file);
                    times.has_coarse_steal = has_steal;
                }
                Err(reason) => times.steal_failure = Some(reason),
            }
            if !needs_source {
                times.probe = None;
            }
        }
        for request in requests {
            if times.get_unsupported_reason(request.kind).is_none() {
                for cpu in request.cpus.iter() {
                    times
                        .readings
                        .push((request.kind, CounterReading::from_exact_count(request.event, Some(cpu), 0, 0)));
                }
            }
        }
        Ok(times)
    }

    pub fn get_unsupported_reason(&self, kind: CpuTime) -> Option<&Unavailable> {
        if kind == CpuTime::Steal { self.steal_failure.as_ref() } else { self.source_failure.as_ref() }
    }

    pub fn is_empty(&self) -> bool {
        self.readings.is_empty()
    }

    pub fn get_collector(&mut self) -> Option<&mut UsageCollector> {
        self.collector.as_deref_mut()
    }

    #[inline]
    pub fn get_probe(&self) -> Option<&ProbeTotals> {
        self.probe.as_ref().map(|(totals, ..)| totals)
    }

    #[inline]
    pub fn update_probe(&mut self, now_ns: u64) {
        if let Some((totals, ..)) = &mut self.probe {
            totals.update(now_ns);
        }
    }

    /// Returns the indices of the CPUs of `event` among the probe's; `None` unless `kind` comes from the probe and the
    /// indices are contiguous.
    pub fn get_probe_indices(&self, kind: CpuTime, event: usize) -> Option<Range<usize>> {
        if self.is_read_from_file(kind) {
            return None;
        }
        let probe_cpus = &self.get_probe()?.cpus;
        let readings = self.readings.iter().filter(|(_, reading)| reading.event == event);
        let indices: Vec<_> = readings.filter_map(|(_, reading)| probe_cpus.get_index(reading.cpu?)).collect();
        let range = *indices.first()?..indices.last()? + 1;
        (range.len() == indices.len()).then_some(range)
    }

    /// Returns whether `kind` comes from a file, which the kernel updates only at scheduler ticks.
    pub fn is_read_from_file(&self, kind: CpuTime) -> bool {
        (kind == CpuTime::Steal && self.stat_file.is_some())
            || self.get_source().is_some_and(|source| !source.sees_switches())
    }

    pub fn get_source(&self) -> Option<Source> {
        self.collector.as_ref().map(|collector| collector.source()).or(self.get_probe().map(|_| Source::Bpf))
    }

    pub fn get_finest_interval(&self) -> Duration {
        let interval = self.get_source().map_or(Duration::ZERO, Source::finest_interval);
        if self.has_coarse_steal { interval.max(Source::Ticks.finest_interval()) } else { interval }
    }

    /// Appends the totals to `readings`. `clock_ns` is the time for which the set has run, which at a start equals that
    /// of the previous read. `time_ns` is the same moment on `CLOCK_MONOTONIC`.
    pub fn read(&mut self, clock_ns: u64, time_ns: u64, readings: &mut Vec<CounterReading>) -> Result<()> {
        let is_start = clock_ns == std::mem::replace(&mut self.last_read_ns, clock_ns);
        let mut sample = None;
        // A polled source returns no usage for too short a span, so such a span is left for the next read.
        if let Some(collector) = &mut self.collector
            && (is_start || collector.source().sees_switches() || collector.elapsed() >= SHORTEST_SPAN.into())
        {
            sample = Some(collector.sample_at(Timestamp(time_ns))?);
        }
        if let Some(file) = &mut self.stat_file {
            self.steal_ns_by_cpu.clear();
            for (cpu, ticks) in stat::parse(file.read()?) {
                self.steal_ns_by_cpu.push((cpu, ticks.and_then(|ticks| Some(ticks.steal?.0))));
            }
        }
        let mut changed_cpus = CpuSet::default();
        if let Some((totals, root, hotplug)) = &mut self.probe {
            totals.update(time_ns);
            changed_cpus = hotplug.take_changed_cpus(root);
            if !changed_cpus.is_empty() {
                self.offline = totals.cpus.without(&read_online_cpus(root).unwrap_or_default());
            }
        }
        for (kind, reading) in &mut self.readings {
            let cpu = reading.cpu.unwrap_or_default();
            reading.enabled_ns = clock_ns;
            if *kind == CpuTime::Steal && self.stat_file.is_some() {
                let index = self.steal_ns_by_cpu.binary_search_by_key(&cpu, |(cpu, _)| *cpu).ok();
                let steal_ns = index.and_then(|index| self.steal_ns_by_cpu[index].1);
                reading.loss_count += u64::from(steal_ns.is_none_or(|steal_ns| steal_ns < reading.raw_count));
                reading.raw_count = steal_ns.unwrap_or(reading.raw_count);
                reading.running_ns = clock_ns;
            } else if let Some((totals, ..)) = &self.probe
                && let Some(index) = totals.cpus.get_index(cpu)
            {
                // An offline CPU would otherwise appear idle.
                reading.loss_count += u64::from(changed_cpus.contains(cpu) || self.offline.contains(cpu));
                reading.raw_count = totals.sum(*kind as usize, index..index + 1);
                reading.running_ns = clock_ns;
            } else if let Some(sample) = &sample {
                match (sample.usage(&[cpu]), *kind) {
                    (Some(usage), CpuTime::Busy) => reading.raw_count += usage.busy.0,
                    (Some(usage), CpuTime::Idle) => reading.raw_count += usage.idle.0,
                    (Some(usage), CpuTime::Steal) => reading.raw_count += usage.steal.unwrap_or_default().0,
                    (None, _) => reading.loss_count += 1,
                }
                reading.running_ns = clock_ns;
            }
        }
        readings.extend(self.readings.iter().map(|(_, reading)| *reading));
        Ok(())
    }
}
