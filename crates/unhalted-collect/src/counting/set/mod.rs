//! [`EventSet`]: counts a list of named events, each with the best backend that the user has permission for.
//!
//! The backends only report cumulative readings. The set keeps three snapshots of them: at the start or last reset, at
//! the last lap, and the latest. Every count is the difference between two of those. Their times are on the set's own
//! clock, which advances only while the set is running.

mod delta_reader;
mod sampled;

pub use delta_reader::DeltaReader;

use super::backends::CounterBackends;
use super::counts::{CounterReading, Counts, UnscaledCount};
use super::fast_reader::FastReader;
use super::job::JobHandle;
use super::sample_schedule::SampleSchedule;
use crate::events::{Class, Kind};
use crate::{Catalog, Event, Modes, Root};
use std::sync::Arc;
use std::time::Duration;
use unhalted_model::{CpuSet, Error, Nanos, Result, Source, Unavailable};
use unhalted_sys::monotonic_ns;
use unhalted_sys::owner::{Process, Thread};

/// The tasks or CPUs whose events are counted.
#[derive(Clone)]
pub enum Target {
    /// The thread that opens or first starts the set. Any other thread gets an error.
    Thread,
    /// These processes, with all their threads and descendants, present and future.
    Processes(Vec<u32>),
    /// A command; see [`Job::target`](crate::Job::target).
    Job(JobHandle),
    /// Everything that runs on these CPUs.
    Cpus(CpuSet),
    /// Everything that runs on any CPU. Counters are not read on isolated CPUs, since that would interrupt them.
    AllCpus,
    /// These running threads.
    Threads {
        /// Their ids. Those that have exited are ignored.
        tids: Vec<u32>,
        /// Whether perf events also count the threads and processes that they start.
        with_descendants: bool,
    },
    /// The tasks of a cgroup and of its descendants. Only perf events can count them.
    Cgroup {
        /// The cgroup's path, relative to the mount point of its hierarchy.
        path: String,
        /// The CPUs to count on; `None` for all, as in [`Self::AllCpus`].
        cpus: Option<CpuSet>,
    },
}

/// The settings of an [`EventSet`].
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The directory that contains `proc/` and `sys/`.
    pub root: Root,
    /// The source of `busy` and `idle`; by default, the best available one.
    pub source: Option<Source>,
    /// The modes of events that have no mode modifier.
    pub modes: Modes,
    /// Whether to take software events from the kernel's accounting even where perf events are permitted, which starts
    /// faster.
    pub prefer_accounting: bool,
    /// Whether the counts will be read in intervals. Counts that accrue evenly are then preferred to those that are
    /// only complete at the end.
    pub by_interval: bool,
}

/// Events that are started, read and stopped together.
///
/// ```
/// use unhalted::{EventSet, Target};
///
/// let mut set = EventSet::new(Target::Thread);
/// set.add("task-clock,page-faults,instructions")?;
/// set.start()?;
/// std::hint::black_box(vec![1u8; 1 << 24]);
/// let counts = set.stop()?;
/// assert!(counts.get("page-faults") > Some(0.0));
/// // `None` on a machine with no hardware counters:
/// println!("{:?}", counts.total(2).value);
/// # Ok::<(), unhalted_model::Error>(())
/// ```
pub struct EventSet {
    target: Target,
    settings: Settings,
    catalog: Catalog,
    events: Arc<[Event]>,
    backends: Option<CounterBackends>,
    /// `None` while the set is stopped.
    last_start: Option<StartTime>,
    /// The snapshot at the start or the last reset.
    origin: Snapshot,
    lap_start: Snapshot,
    latest: Snapshot,
    /// The buffer for the next snapshot.
    spare_readings: Vec<CounterReading>,
    /// `Some` while timers sample the laps.
    schedule: Option<SampleSchedule>,
    /// The last results, which are reused so that a read does not allocate.
    counts: Counts,
    values: Vec<Option<u64>>,
    /// `None` until it is initialized, and `Some(None)` if the events do not support it.
    fast_reader: Option<Option<FastReader>>,
    process: Process,
    thread: Option<Thread>,
}

/// The time of a start, on the set's clock and on `CLOCK_MONOTONIC`.
#[derive(Clone, Copy)]
struct StartTime {
    clock_ns: u64,
    monotonic_ns: u64,
}

impl StartTime {
    /// Converts `clock_ns`, a time on the set's clock since this start, to `CLOCK_MONOTONIC`.
    fn to_monotonic_time(self, clock_ns: u64) -> u64 {
        self.monotonic_ns + (clock_ns - self.clock_ns)
    }
}

/// The readings of all backends at one time on the set's clock.
#[derive(Default)]
struct Snapshot {
    clock_ns: u64,
    readings: Vec<CounterReading>,
}

impl Snapshot {
    fn copy_from(&mut self, other: &Self) {
        self.clock_ns = other.clock_ns;
        self.readings.clone_from(&other.readings);
    }
}

impl EventSet {
    /// Creates an empty set for `target`, with default settings.
    pub fn new(target: Target) -> Self {
        Self::with_settings(target, Settings::default())
    }

    /// Creates an empty set for `target`.
    pub fn with_settings(target: Target, settings: Settings) -> Self {
        Self {
            target,
            catalog: Catalog::new(&settings.root),
            settings,
            events: [].into(),
            backends: None,
            last_start: None,
            origin: Snapshot::default(),
            lap_start: Snapshot::default(),
            latest: Snapshot::default(),
            spare_readings: Vec::new(),
            schedule: None,
            counts: Counts::from_events([].into()),
            values: Vec::new(),
            fast_reader: None,
            process: Process::current(),
            thread: None,
        }
    }

    /// Adds the events in `names`, in the syntax of [`Catalog::parse`]. After an error, none of them has been added.
    pub fn add(&mut self, names: &str) -> Result<()> {
        self.add_events(self.catalog.parse(names)?)
    }

    pub(crate) fn add_events(&mut self, mut added: Vec<Event>) -> Result<()> {
        if self.last_start.is_some() {
            return Err(Error::Misuse("cannot add events: the event set is running"));
        }
        for event in &mut added {
            event.apply_default_modes(self.settings.modes);
        }
        self.events = self.events.iter().cloned().chain(added).collect();
        self.backends = None;
        self.fast_reader = None;
        self.thread = None;
        self.origin = Snapshot::default();
        self.lap_start = Snapshot::default();
        self.latest = Snapshot::default();
        Ok(())
    }

    /// Returns the events, in the order in which they were added.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Opens the counters ahead of [`Self::start`]. After an error, nothing stays open.
    pub fn open(&mut self) -> Result<()> {
        self.check_owner()?;
        if self.backends.is_none() {
            let mut events = self.events.to_vec();
            self.backends = Some(CounterBackends::open(&self.catalog, &self.target, &self.settings, &mut events)?);
            self.events = events.into();
            self.counts = Counts::from_events(self.events.clone());
            self.values = vec![None; self.events.len()];
            self.thread = matches!(self.target, Target::Thread).then(Thread::current);
            // The page of a counter that is mapped after a `read` is off by the counter's width, until the next switch.
            let is_counter = |event: &Event| event.encodings().iter().any(|encoding| encoding.class == Class::Core);
            if self.thread.is_some() && self.events.iter().any(is_counter) {
                self.init_fast_reader();
            }
        }
        Ok(())
    }

    /// Returns the reason that the event at index `event` of an open set cannot be counted, if there is one.
    pub fn why_unsupported(&self, event: usize) -> Option<&Unavailable> {
        self.backends.as_ref()?.unsupported.get(&event)
    }

    /// Returns warnings about how an open set deviates from the request, such as a group that was split.
    pub fn notes(&self) -> &[String] {
        self.backends.as_ref().map_or(&[], |backends| &backends.perf.notes)
    }

    /// Returns the source of an open set's `busy` and `idle`.
    pub fn source(&self) -> Option<Source> {
        self.backends.as_ref()?.cpu_times.get_source()
    }

    /// Returns the shortest interval that all events of an open set can resolve.
    pub fn finest_interval(&self) -> Duration {
        let Some(backends) = &self.backends else { return Duration::ZERO };
        let finest_interval = backends.cpu_times.get_finest_interval();
        if backends.accounting.has_tick_lag() {
            finest_interval.max(Source::Cpuacct.finest_interval())
        } else {
            finest_interval
        }
    }

    /// Starts counting from zero.
    pub fn start(&mut self) -> Result<()> {
        self.open()?;
        if self.last_start.is_some() {
            return Err(Error::Misuse("cannot start the event set: it is already running"));
        }
        self.take_snapshot(self.latest.clock_ns)?;
        self.reset_origin();
        self.last_start = Some(StartTime { clock_ns: self.latest.clock_ns, monotonic_ns: monotonic_ns() });
        self.set_enabled(true)
    }

    /// Returns the counts since the start or the last reset; for a stopped set, up to the stop. They include coverage
    /// and per-CPU values. For the totals alone, [`Self::values`] is faster.
    pub fn read(&mut self) -> Result<&Counts> {
        self.refresh_readings()?;
        compute_counts(&mut self.counts, &self.origin, &self.origin, &self.latest);
        Ok(&self.counts)
    }

    /// Returns each event's total as an integer in its [`Event::integer_unit`]; `None` if it has no value or part of it
    /// was lost. This makes no system call wherever the kernel allows that.
    #[inline]
    pub fn values(&mut self) -> Result<&[Option<u64>]> {
        if let Some(Some(fast_reader)) = &self.fast_reader
            && fast_reader.read_counters(&mut self.values)
        {
            return Ok(&self.values);
        }
        self.read_mixed_values()
    }

    /// The path of [`Self::values`] for sets that have more than hardware counters. It is not inlined, to keep the
    /// counters' path short.
    #[inline(never)]
    fn read_mixed_values(&mut self) -> Result<&[Option<u64>]> {
        self.check_owner()?;
        if let Some(Some(fast_reader)) = &self.fast_reader
            && let Some(backends) = &mut self.backends
            && fast_reader.read(backends, &mut self.values)
        {
            return Ok(&self.values);
        }
        self.read_kernel_values()
    }

    /// The slow path of [`Self::values`]: a full read, which also becomes the fast reader's baseline.
    #[inline(never)]
    fn read_kernel_values(&mut self) -> Result<&[Option<u64>]> {
        self.init_fast_reader();
        self.invalidate_baseline();
        self.read()?;
        for (index, (event, value)) in self.events.iter().zip(&mut self.values).enumerate() {
            // Task time that the fast reader extrapolated can be slightly ahead of the kernel's, and must not decrease.
            let min_value = if event.unit == "msec" { value.unwrap_or(0) } else { 0 };
            *value = self.counts.integer(index).map(|value| value.max(min_value));
        }
        if let Some(Some(fast_reader)) = &mut self.fast_reader
            && let Some(backends) = &self.backends
            && let Some(start) = self.last_start
        {
            fast_reader.set_baseline(&self.counts, backends, start.to_monotonic_time(self.latest.clock_ns));
        }
        Ok(&self.values)
    }

    fn init_fast_reader(&mut self) {
        if self.fast_reader.is_none()
            && let Some(backends) = &self.backends
        {
            self.fast_reader = Some(FastReader::new(&self.target, &self.events, backends));
        }
    }

    /// As [`Self::values`], but never scaled, so that two of them can be subtracted.
    #[inline]
    pub(crate) fn read_unscaled(&mut self) -> Result<impl ExactSizeIterator<Item = UnscaledCount>> {
        self.values()?;
        // A scaled count never takes the fast path, so its last full reading is this one.
        Ok(self.values.iter().enumerate().map(|(event, value)| self.counts.get_unscaled(event, *value)))
    }

    /// Returns the counts since the last lap, start or reset. Consecutive laps have no gap between them, and do not
    /// affect [`Self::read`].
    pub fn lap(&mut self) -> Result<&Counts> {
        self.refresh_readings()?;
        compute_counts(&mut self.counts, &self.origin, &self.lap_start, &self.latest);
        self.lap_start.copy_from(&self.latest);
        Ok(&self.counts)
    }

    /// Resets the counts to zero, and continues counting.
    pub fn reset(&mut self) -> Result<()> {
        self.refresh_readings()?;
        self.reset_origin();
        Ok(())
    }

    /// Stops counting, and returns the counts since the start or the last reset.
    pub fn stop(&mut self) -> Result<&Counts> {
        self.check_owner()?;
        let clock_ns = self.read_clock().ok_or(Error::Misuse("cannot stop the event set: it is not running"))?;
        self.take_snapshot(clock_ns)?;
        self.stop_sampling();
        self.last_start = None;
        self.invalidate_baseline();
        self.set_enabled(false)?;
        self.read()
    }

    #[inline]
    fn check_owner(&self) -> Result<()> {
        match self.thread {
            _ if !self.process.is_current() => Err(Error::AfterFork),
            Some(thread) if !thread.is_current() => Err(Error::WrongThread),
            _ => Ok(()),
        }
    }

    fn invalidate_baseline(&mut self) {
        if let Some(Some(fast_reader)) = &mut self.fast_reader {
            fast_reader.invalidate_baseline();
        }
    }

    fn reset_origin(&mut self) {
        self.origin.copy_from(&self.latest);
        self.lap_start.copy_from(&self.latest);
        self.values.fill(None);
        self.invalidate_baseline();
    }

    /// Appends the CPU times and the elapsed time at `clock_ns`. Unlike counters, these can be read for a past time.
    fn read_times(&mut self, clock_ns: u64, readings: &mut Vec<CounterReading>) -> Result<()> {
        if let Some(backends) = &mut self.backends
            && !backends.cpu_times.is_empty()
        {
            let time_ns = self.last_start.map_or_else(monotonic_ns, |start| start.to_monotonic_time(clock_ns));
            backends.cpu_times.read(clock_ns, time_ns, readings)?;
        }
        for (index, event) in self.events.iter().enumerate() {
            if matches!(event.kind, Kind::Elapsed) {
                readings.push(CounterReading::from_exact_count(index, None, clock_ns, clock_ns));
            }
        }
        Ok(())
    }

    /// Reads the set's clock; `None` while the set is stopped.
    fn read_clock(&self) -> Option<u64> {
        self.last_start.map(|start| start.clock_ns + (monotonic_ns() - start.monotonic_ns).max(1))
    }

    /// Converts `clock_ns` to `CLOCK_MONOTONIC`. Returns the current time while the set is stopped.
    fn to_monotonic_time(&self, clock_ns: u64) -> u64 {
        self.last_start.map_or_else(monotonic_ns, |start| start.to_monotonic_time(clock_ns))
    }

    fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        let Some(backends) = &mut self.backends else { return Ok(()) };
        backends.accounting.set_enabled(enabled);
        backends.perf.set_enabled(enabled)
    }

    fn refresh_readings(&mut self) -> Result<()> {
        self.check_owner()?;
        match self.read_clock() {
            Some(clock_ns) => self.take_snapshot(clock_ns),
            None if self.latest.clock_ns > 0 => Ok(()),
            None => Err(Error::Misuse("cannot read the event set: it has not been started")),
        }
    }

    /// Reads all backends into `latest`.
    fn take_snapshot(&mut self, clock_ns: u64) -> Result<()> {
        self.queue_past_boundaries(clock_ns)?;
        let Some(backends) = &mut self.backends else { return Ok(()) };
        let mut readings = std::mem::take(&mut self.spare_readings);
        readings.clear();
        backends.accounting.read(clock_ns, &mut readings)?;
        let first_perf_index = readings.len();
        backends.perf.read(clock_ns, &mut readings)?;
        if let Target::Job(job) = &self.target {
            job.mark_if_detached(&mut readings[first_perf_index..], clock_ns);
        }
        self.read_times(clock_ns, &mut readings)?;
        self.spare_readings = std::mem::replace(&mut self.latest, Snapshot { clock_ns, readings }).readings;
        Ok(())
    }
}

/// Stores the change from `before` to `after` in `counts`, with times relative to `origin`.
fn compute_counts(counts: &mut Counts, origin: &Snapshot, before: &Snapshot, after: &Snapshot) {
    let since_origin = |snapshot: &Snapshot| Nanos(snapshot.clock_ns) - Nanos(origin.clock_ns);
    counts.set_deltas(&before.readings, &after.readings, since_origin(before)..since_origin(after));
}
