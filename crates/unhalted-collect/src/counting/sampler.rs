//! Samples counters for a recording.
//!
//! Each CPU's groups are sampled in the kernel, in one of two ways:
//!
//! - The probe samples them at the first interrupt or context switch after each interval, and so never wakes a CPU.
//! - A timer on each CPU samples them at exactly the interval.
//!
//! The other events, such as those of a task or from the kernel's accounting, are read whenever the recorder drains the
//! samples. The difference between consecutive readings becomes one increment of a series, however far apart they are.
//! An event set, by contrast, aligns samples to common boundaries; see [`sample_schedule`](super::sample_schedule).

use super::backends::CounterBackends;
use super::counts::{CounterReading, ScalingMode, sum_deltas};
use super::perf_group::{PerfGroup, TimerSettings};
use super::sample_schedule::read_sample_limit;
use crate::events::Kind;
use crate::{Catalog, Event, Settings, Target};
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use unhalted_format::{CHUNK_LENGTH, Series, SeriesBuilder};
use unhalted_model::{Error, Increment, Nanos, Result, TimeRange, Timestamp};
use unhalted_sys::bpf::Probe;
use unhalted_sys::monotonic_ns;

/// Identifies a reading or a series. The order of the keys is the order of the series in a recording.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SeriesKey {
    /// An index among the perf backend's readings.
    Perf(usize),
    /// The index of an event that is not counted per CPU. All its readings form one series.
    Event(usize),
    /// An index among the accounting backend's readings.
    Accounting(usize),
}

pub struct Sampler {
    backends: CounterBackends,
    target: Target,
    pub events: Vec<Event>,
    pub notes: Vec<String>,
    interval_ns: u64,
    /// Whether the probe samples the groups, instead of timers.
    uses_probe: bool,
    /// The CPU and the slot of each group that the probe has refused, and that has a timer instead.
    refused_slots: BTreeSet<(u32, u32)>,
    /// The number of intervals after which the timers are replaced; see [`read_sample_limit`].
    timer_lifetime: u64,
    last_renewal_ns: u64,
    start_ns: u64,
    /// Each series, with its last reading.
    series: BTreeMap<SeriesKey, (CounterReading, SeriesBuilder)>,
    /// The last value of each reading that is not per CPU.
    last_task_readings: BTreeMap<SeriesKey, CounterReading>,
}

impl Sampler {
    /// Opens `events` for `target`, and starts sampling them every `interval`: from `probe` if that is possible.
    pub fn start(
        catalog: &Catalog,
        target: Target,
        mut events: Vec<Event>,
        interval: Nanos,
        probe: Option<&Probe>,
    ) -> Result<Self> {
        if let Some(event) = events.iter().find(|event| matches!(&event.kind, Kind::Perf(perf) if perf.is_snapshot)) {
            return Err(Error::bad_value(event.name(), "is an instantaneous value, and only counts can be recorded"));
        }
        // Every recording has these.
        events.retain(|event| !matches!(event.kind, Kind::Time(..) | Kind::Elapsed));
        let settings = Settings { root: catalog.get_root().clone(), by_interval: true, ..Settings::default() };
        let mut backends = CounterBackends::open(catalog, &target, &settings, &mut events)?;
        backends.perf.set_sample_origin(0);
        backends.perf.set_enabled(true)?;
        let mut sampler = Self {
            notes: std::mem::take(&mut backends.perf.notes),
            backends,
            target,
            events,
            interval_ns: interval.0,
            uses_probe: probe.is_some(),
            refused_slots: BTreeSet::new(),
            timer_lifetime: read_sample_limit(catalog.get_root()) * 3 / 4,
            last_renewal_ns: 0,
            start_ns: monotonic_ns(),
            series: BTreeMap::new(),
            last_task_readings: BTreeMap::new(),
        };
        sampler.drain_samples(probe)?;
        Ok(sampler)
    }

    /// Returns the reason that `event` cannot be counted, if there is one.
    pub fn get_unsupported_reason(&self, event: usize) -> Option<String> {
        self.backends.unsupported.get(&event).map(ToString::to_string)
    }

    /// Returns whether any event is sampled per CPU, at the interval.
    pub fn has_timers(&self) -> bool {
        self.backends.perf.supports_timers()
    }

    /// Returns the monotonic time by which [`Self::drain_samples`] must be called to replace the timers.
    pub fn get_renewal_deadline(&self) -> u64 {
        if self.has_timers() && !(self.uses_probe && self.refused_slots.is_empty()) {
            self.last_renewal_ns + self.timer_lifetime * self.interval_ns
        } else {
            u64::MAX
        }
    }

    /// Appends everything that has been counted so far to the series. `probe` is as for [`Self::start`].
    pub fn drain_samples(&mut self, probe: Option<&Probe>) -> Result<()> {
        let now_ns = monotonic_ns();
        let mut restart = None;
        // Renewing in the last third of the lifetime saves a separate wakeup.
        if now_ns >= self.get_renewal_deadline().saturating_sub(self.timer_lifetime * self.interval_ns / 3) {
            self.last_renewal_ns = now_ns;
            restart =
                Some(TimerSettings { period_ns: Some(self.interval_ns), capacity: 2 * self.timer_lifetime as usize });
        }
        let probe = probe.filter(|_| self.uses_probe);
        let mut group_counts = BTreeMap::new();
        let restart_group = |group: &mut PerfGroup| {
            if let Some((probe, cpu)) = probe.zip(group.get_bound_cpu()) {
                let slot = *group_counts.entry(cpu).and_modify(|count| *count += 1).or_insert(0);
                if !self.refused_slots.contains(&(cpu, slot)) {
                    // A group lacks its sampling event at the start, and after hotplug.
                    if group.handle.as_ref().is_some_and(|handle| handle.get_timer_fd().is_some()) {
                        return false;
                    }
                    if attach_to_probe(group, probe, cpu, slot, self.interval_ns).is_ok() {
                        return true;
                    }
                    // Its timer is overdue, so the next call starts it.
                    self.refused_slots.insert((cpu, slot));
                }
            }
            restart.is_some_and(|timer| group.restart_timer(monotonic_ns(), timer).is_ok())
        };
        let mut samples = Vec::new();
        self.backends.perf.drain_samples(restart_group, |index, time_ns, reading| {
            samples.push((SeriesKey::Perf(index), time_ns, *reading));
        })?;
        let mut accounting_readings = Vec::new();
        self.backends.accounting.read(now_ns - self.start_ns, &mut accounting_readings)?;
        if let Target::Job(job) = &self.target {
            job.mark_if_detached(samples.iter_mut().map(|(_, _, reading)| reading), now_ns);
        }
        for (index, reading) in accounting_readings.into_iter().enumerate() {
            samples.push((SeriesKey::Accounting(index), now_ns, reading));
        }

        // A task's readings on each core type can only be scaled together.
        let mut task_deltas = BTreeMap::<usize, Vec<CounterReading>>::new();
        for (key, time_ns, reading) in samples {
            if reading.cpu.is_none() {
                let last = self.last_task_readings.insert(key, reading).unwrap_or(reading);
                task_deltas.entry(reading.event).or_default().push(reading.subtract(&last));
                continue;
            }
            let (last, builder) =
                self.series.entry(key).or_insert_with(|| (reading, SeriesBuilder::new(Timestamp(time_ns))));
            // A timer's sample can be older than the last direct read.
            if Timestamp(time_ns) > builder.get_end() {
                builder.push(Timestamp(time_ns), to_increment(&[reading.subtract(last)]));
                *last = reading;
            }
        }
        for (event, deltas) in task_deltas {
            let (_, builder) = self
                .series
                .entry(SeriesKey::Event(event))
                .or_insert_with(|| (deltas[0], SeriesBuilder::new(Timestamp(now_ns))));
            if Timestamp(now_ns) > builder.get_end() {
                builder.push(Timestamp(now_ns), to_increment(&deltas));
            }
        }
        Ok(())
    }

    /// Removes and returns the counts in `chunk_time`. Call [`Self::drain_samples`] after its end first.
    pub fn take_series(&mut self, chunk_time: TimeRange) -> Vec<Series> {
        let mut taken = Vec::new();
        for (last, builder) in self.series.values_mut() {
            let series = builder.take_series(last.event as u32, last.cpu, chunk_time);
            if last.scaling_mode != ScalingMode::Absent {
                taken.push(series);
            }
        }
        taken
    }
}

fn attach_to_probe(group: &mut PerfGroup, probe: &Probe, cpu: u32, slot: u32, interval_ns: u64) -> io::Result<()> {
    // The probe adds up to a quarter of samples before idle. A full ring only makes the samples further apart.
    let capacity = (CHUNK_LENGTH.0 * 3 / 2 / interval_ns + 32) as usize;
    group.restart_timer(monotonic_ns(), TimerSettings { period_ns: None, capacity })?;
    let event = group.handle.as_ref().and_then(|handle| handle.get_timer_fd()).ok_or(io::ErrorKind::NotFound)?;
    probe.set_sampler(cpu, slot, event, interval_ns)
}

fn to_increment(deltas: &[CounterReading]) -> Increment {
    let total = sum_deltas(deltas, 1.0);
    match total.steps.filter(|_| deltas.iter().all(|delta| delta.loss_count == 0)) {
        // Migrating between core types loses a little running time.
        Some(count) if total.coverage > 0.99 => Increment { count, coverage: 100 },
        Some(count) => Increment { count, coverage: ((100.0 * total.coverage) as u8).max(1) },
        None => Increment { count: 0, coverage: 0 },
    }
}
