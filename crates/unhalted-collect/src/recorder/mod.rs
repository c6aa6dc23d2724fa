//! The recorder turns everything that this user may observe into chunks, with as few wakeups as possible.
//!
//! It sleeps until the next poll is due or a ring is half full. A poll reads the totals that have no ring: `/proc/stat`,
//! the command's processes and the cgroups' throttling. There is one poll for each chunk of 500 ms, or one every 100 ms
//! while one of those is the only source of a value. At the end of a chunk, the collectors add their tracks.

mod command_switches;
mod counters;
mod descendants;
mod interrupts;
mod local_ranks;
mod metrics;
mod quotas;
mod role;
mod switch_cost;
mod system;
mod throttled_waits;
mod workload;

use crate::clock::{read_monotonic_clock, read_own_cpu_time, read_unix_offset};
use crate::counting::sampler::Sampler;
use crate::recorder::command_switches::CommandSwitches;
use crate::recorder::quotas::Quotas;
use crate::recorder::role::RecorderRole;
use crate::recorder::system::SystemCollector;
use crate::recorder::workload::WorkloadCollector;
use crate::sources::track_builder::TrackBuilder;
use crate::tasks::cgroups::read_cgroup;
use crate::{CgroupNames, Job, NameResolver, Root, get_allowed_cpus, wait};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};
use unhalted_format::{CHUNK_LENGTH, Chunk, ChunkBuilder};
use unhalted_model::{
    Closing, CpuSet, Description, Error, Nanos, PollEvent, Rank, Result, Segment, Source, Switches, TimeRange,
    Timestamp, Waits,
};

/// For counters with a resolution of 10 ms, and for the periods of a quota.
const POLL_INTERVAL: Nanos = Nanos::from_millis(100);
/// A polled source needs at least this long between two readings.
const MIN_POLL_INTERVAL: Nanos = Nanos::from_millis(50);
/// A chunk ends early at this size.
const MAX_CHUNK_BYTES: usize = 2 << 20;
/// Files that are read this soon after a deadline count as read at it, which keeps polls aligned.
const MAX_POLL_LATENESS: Nanos = Nanos::from_millis(3);
/// The two clocks are slewed alike, so a smaller difference is only the time between reading them.
const MIN_CLOCK_STEP_NS: u64 = 1_000_000;

/// What to record, and how.
#[derive(Clone, Debug)]
pub struct RecordOptions {
    /// Where the kernel's files are.
    pub root: Root,
    /// The source that must be used; by default, the best that works.
    pub source: Option<Source>,
    /// The CPUs; by default, all.
    pub cpus: Option<CpuSet>,
    /// How often each CPU reads its counters: from [`Recorder::SHORTEST_INTERVAL`] to an hour.
    pub interval: Duration,
    /// Whether timers read the counters at exactly `interval`, which wakes idle CPUs. Otherwise, with the `bpf` source
    /// and an `interval` of at least 1 ms, a CPU reads them at its first interrupt or context switch after that time.
    pub has_exact_interval: bool,
    /// The events to count, as [`Catalog::parse`](crate::Catalog::parse) reads them.
    pub events: Option<String>,
    /// The metrics to count, as [`Catalog::resolve_metrics`](crate::Catalog::resolve_metrics) reads them.
    pub metrics: Option<String>,
    /// Whether to count cycles and instructions, where there is a PMU and no events are named.
    pub counts_by_default: bool,
    /// The command, for the description.
    pub command: Vec<String>,
    /// This process's rank in a parallel job.
    pub rank: Option<Rank>,
    /// An identifier that is equal for all ranks of the job, and differs between jobs.
    pub job_name: String,
    /// Whether to use the live view's small rings, which suit a recorder that never waits for a disk.
    pub saves_memory: bool,
}

impl Default for RecordOptions {
    fn default() -> Self {
        Self {
            root: Root::default(),
            source: None,
            cpus: None,
            interval: Duration::from_millis(1),
            has_exact_interval: false,
            events: None,
            metrics: None,
            counts_by_default: true,
            command: Vec::new(),
            rank: None,
            job_name: String::new(),
            saves_memory: false,
        }
    }
}

/// Why [`Recorder::wait`] has returned.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box would change the documented API, and a step comes twice a second")]
pub enum Step {
    /// A chunk is complete.
    Chunk(Chunk),
    /// The wakeup descriptor with this index is readable or closed.
    Woken(usize),
    /// The requested length has been recorded.
    Done,
}

/// Records the machine, and a command if there is one.
///
/// ```no_run
/// use unhalted::{Nanos, RecordOptions, Recorder, Step, recording::Writer};
///
/// let mut recorder = Recorder::start(&RecordOptions::default(), None)?;
/// let mut file = Writer::create("run.uhr".as_ref(), false, recorder.description())?;
/// while let Step::Chunk(chunk) = recorder.wait(Some(Nanos::from_millis(2_000)), &[])? {
///     file.append(&chunk)?;
/// }
/// file.close(Some(&recorder.closing(None)))?;
/// # Ok::<(), unhalted_model::Error>(())
/// ```
pub struct Recorder {
    description: Description,
    notes: Vec<String>,
    role: RecorderRole,
    system: Option<SystemCollector>,
    workload: Option<WorkloadCollector>,
    quotas: Option<Quotas>,
    sampler: Option<Sampler>,
    builder: ChunkBuilder,
    cgroup_names: CgroupNames,
    last_poll_time: Timestamp,
    /// The rings have been drained until this time, so no poll can end earlier.
    drained_until: Timestamp,
    setup_cpu_time: Nanos,
}

/// Creates the collector for the command of `job`. If its switches cannot be traced, `notes` receives the reason.
fn open_workload(
    job: &Job,
    options: &RecordOptions,
    description: &Description,
    has_machine_switches: bool,
    notes: &mut Vec<String>,
) -> WorkloadCollector {
    let online = &description.machine.topology.online;
    let (cpus, recorder_count) = match &options.rank {
        // If the launcher does not say, there can be a rank for each CPU.
        Some(rank) => (&description.binding, rank.local_size.map_or(online.len(), |size| size as usize)),
        None => (online, 1),
    };
    let mut switches = None;
    if !has_machine_switches {
        match CommandSwitches::open(job.handle().pid, cpus, online.len(), recorder_count) {
            Ok(opened) => switches = Some(opened),
            Err(reason) => notes.push(format!("the command's tasks are polled: {reason}")),
        }
    }
    WorkloadCollector::new(job.handle(), switches, has_machine_switches)
}

impl Recorder {
    /// The shortest interval of the counters.
    pub const SHORTEST_INTERVAL: Duration = Duration::from_micros(100);

    /// Opens the sources and the counters. The recording starts when this returns, so release `job` afterwards.
    pub fn start(options: &RecordOptions, job: Option<&Job>) -> Result<Self> {
        if !(Self::SHORTEST_INTERVAL..=Duration::from_secs(3_600)).contains(&options.interval) {
            return Err(Error::bad_value(&format!("{:?}", options.interval), "is not an interval from 100us to 1h"));
        }
        let mut description = Description {
            made_by: format!("unhalted {}", env!("CARGO_PKG_VERSION")),
            recorder_pid: Some(std::process::id()),
            interval_ns: options.interval.into(),
            command: options.command.clone(),
            rank: options.rank.clone(),
            binding: get_allowed_cpus()?,
            machine: options.root.read_machine()?,
            ..Description::default()
        };
        if let Some(cpus) = &options.cpus {
            cpus.check_online(&description.machine.topology.online)?;
        }
        let role = RecorderRole::choose(options, job.is_some(), &description.binding, &description.machine);
        let mut system = role.records_cpus.then(|| SystemCollector::open(options, &role, job)).transpose()?;
        if let Some(system) = &system {
            description.source = Some(system.collector.source());
            description.cpus = system.get_recorded_cpus().clone();
        }
        let has_machine_switches = description.source.is_some_and(Source::sees_switches);
        let has_timed_waits = system.as_mut().is_some_and(SystemCollector::has_timed_waits);
        let mut notes = Vec::new();
        let mut workload = job
            .filter(|_| !has_timed_waits)
            .map(|job| open_workload(job, options, &description, has_machine_switches, &mut notes));
        if has_machine_switches {
            description.switches = Switches::Machine;
        } else if workload.as_ref().is_some_and(|workload| workload.switches.is_some()) {
            description.switches = Switches::Command;
        }
        let polls_tasks = workload.is_some() || system.as_ref().is_some_and(SystemCollector::has_task_poll);
        if has_timed_waits {
            description.waits = Waits::Timed;
        } else if polls_tasks && Root::default().has("proc/self/schedstat") {
            description.waits = Waits::Polled;
        }
        let probe = system.as_mut().and_then(SystemCollector::get_probe);
        let sampler = counters::start_counters(options, &role, job, probe, &mut description, &mut notes)?;
        let read_own_cgroup = || read_cgroup(&Root::default(), std::process::id(), None).unwrap_or("/".into());
        let only_cgroup = (!role.records_cpus).then(read_own_cgroup);
        let quotas = Quotas::open(&options.root, only_cgroup.as_deref(), read_monotonic_clock());
        description.has_quotas = quotas.is_some();
        description.has_wakeups = has_timed_waits;
        description.has_states =
            description.switches == Switches::Command || system.as_mut().is_some_and(SystemCollector::has_states);
        if description.has_quotas && description.waits != Waits::Unknown {
            let is_timed = system.as_ref().is_some_and(|system| system.throttle_ranges.is_some());
            description.throttled_waits = if is_timed { Waits::Timed } else { Waits::Polled };
        }

        let start = system.as_mut().map_or_else(|| Ok(read_monotonic_clock()), SystemCollector::start_recording)?;
        if let Some(WorkloadCollector { switches: Some(switches), .. }) = &mut workload {
            switches.set_start(start);
        }
        description.start_monotonic_ns = start.0;
        description.start_unix_ns = start.0.wrapping_add_signed(read_unix_offset());
        Ok(Self {
            description,
            notes,
            role,
            system,
            workload,
            quotas,
            sampler,
            builder: ChunkBuilder::new(start),
            cgroup_names: CgroupNames::new(&options.root),
            last_poll_time: start,
            drained_until: start,
            setup_cpu_time: read_own_cpu_time(),
        })
    }

    /// Returns the metadata of the recording.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Returns a message for each deviation from the options.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Returns the length of the chunks so far.
    pub fn length(&self) -> Nanos {
        self.builder.get_start() - self.get_start()
    }

    /// If this rank records its host and another rank there still records, returns a descriptor that becomes readable
    /// when that rank exits.
    #[doc(hidden)]
    pub fn find_running_rank(&self) -> Option<OwnedFd> {
        self.role.local_ranks.as_ref()?.connect_to_follower()
    }

    #[doc(hidden)]
    pub fn set_name_resolver(&mut self, resolver: NameResolver) {
        self.cgroup_names.set_resolver(resolver);
    }

    /// Adds a mark with `label` at the current time.
    pub fn mark(&mut self, label: &str) {
        self.builder.add_mark(read_monotonic_clock(), label);
    }

    /// Records until a chunk is complete, one of `wakeup_fds` is readable, or the recording has the given `length`.
    pub fn wait(&mut self, length: Option<Nanos>, wakeup_fds: &[BorrowedFd]) -> Result<Step> {
        let recording_end =
            length.map_or(Timestamp::MAX, |length| self.get_start() + length.max(self.get_min_poll_interval()));
        while self.builder.get_start() < recording_end {
            let poll_deadline = self.get_poll_deadline(recording_end);
            let renewal_deadline = Timestamp(self.sampler.as_ref().map_or(u64::MAX, Sampler::get_renewal_deadline));
            let ready_index = self.sleep_until(poll_deadline.min(renewal_deadline), wakeup_fds)?;
            let now = read_monotonic_clock();
            if now >= poll_deadline {
                // A traced source can be cut at a past time, so the recording ends exactly on time.
                let is_exact_end = self.description.switches == Switches::Machine && poll_deadline == recording_end;
                let is_on_time = is_exact_end || now - poll_deadline <= MAX_POLL_LATENESS;
                self.poll(if is_on_time { poll_deadline.max(self.drained_until) } else { now })?;
                if self.last_poll_time
                    >= self.get_next_boundary(self.builder.get_start(), CHUNK_LENGTH).min(recording_end)
                {
                    return self.end_chunk().map(Step::Chunk);
                }
            } else if ready_index.is_none() {
                self.drain_until(now);
                if let Some(sampler) = self.sampler.as_mut().filter(|_| now >= renewal_deadline) {
                    sampler.drain_samples(self.system.as_mut().and_then(SystemCollector::get_probe))?;
                }
                let byte_count: usize = self.iter_tracks().map(|track| track.get_byte_count()).sum();
                if byte_count > MAX_CHUNK_BYTES && !self.has_polled_source() {
                    self.poll(now)?;
                    return self.end_chunk().map(Step::Chunk);
                }
            }
            if let Some(index) = ready_index {
                return Ok(Step::Woken(index));
            }
        }
        Ok(Step::Done)
    }

    /// Polls now, unless the last poll is too recent for the source. Returns the chunk that this completes, if any.
    #[doc(hidden)]
    pub fn poll_now(&mut self) -> Result<Option<Chunk>> {
        let can_poll_without_procfs = self.system.as_ref().is_some_and(|system| system.collector.has_exact_steal());
        let now = read_monotonic_clock();
        if now - self.last_poll_time < if can_poll_without_procfs { Nanos::from_millis(2) } else { MIN_POLL_INTERVAL } {
            return Ok(None);
        }
        self.poll(now)?;
        // Each poll postpones the regular one, so frequent calls must end chunks themselves.
        (now - self.builder.get_start() >= CHUNK_LENGTH).then(|| self.end_chunk()).transpose()
    }

    /// Returns the polls of the chunk that is not complete yet.
    #[doc(hidden)]
    pub fn iter_pending_polls(&self) -> impl Iterator<Item = PollEvent<'_>> {
        self.builder.iter_polls()
    }

    /// Ends the current chunk now, as at the end of a recording. A polled source can need up to 50 ms more.
    pub fn flush(&mut self) -> Result<Chunk> {
        std::thread::sleep((self.last_poll_time + self.get_min_poll_interval() - read_monotonic_clock()).into());
        self.poll(read_monotonic_clock().max(self.last_poll_time + Nanos(1)))?;
        self.end_chunk()
    }

    /// Returns the cost and the losses of the recording so far. `status` is the command's exit status.
    pub fn closing(&mut self, status: Option<u8>) -> Closing {
        let setup_ns = self.setup_cpu_time;
        let mut closing = Closing { status, setup_ns, cost_ns: read_own_cpu_time() - setup_ns, ..Closing::default() };
        closing.coarse_task_ns = self.system.as_ref().map_or(Nanos::ZERO, |system| system.coarse_task_time);
        let system_statistics = self.system.as_ref().map(|system| system.statistics);
        for statistics in self.iter_tracks().map(|track| track.statistics).chain(system_statistics) {
            closing.switches += statistics.switch_count;
            closing.coarse_ns += statistics.coarse_time;
            closing.lost_ns += statistics.lost_time;
        }
        closing
    }

    fn get_start(&self) -> Timestamp {
        Timestamp(self.description.start_monotonic_ns)
    }

    /// Returns the first multiple of `step` from the start of the recording that is after `time`.
    fn get_next_boundary(&self, time: Timestamp, step: Nanos) -> Timestamp {
        self.get_start() + step.multiply((time - self.get_start()).0 / step.0 + 1)
    }

    fn get_poll_deadline(&self, recording_end: Timestamp) -> Timestamp {
        let needs_frequent_polls = self.has_polled_source()
            || self.workload.as_ref().is_some_and(WorkloadCollector::depends_on_polls)
            || self.quotas.as_ref().is_some_and(Quotas::needs_frequent_polls);
        let step = if needs_frequent_polls { POLL_INTERVAL } else { CHUNK_LENGTH };
        // Neither the poll after a late one nor the last poll may be too short for the source.
        let deadline = self.get_next_boundary(self.last_poll_time + MIN_POLL_INTERVAL, step).min(recording_end);
        if recording_end - deadline < self.get_min_poll_interval() { recording_end } else { deadline }
    }

    /// Sleeps until `deadline`, or until a ring must be drained. Returns the index of a ready one of `wakeup_fds`.
    fn sleep_until(&mut self, deadline: Timestamp, wakeup_fds: &[BorrowedFd]) -> Result<Option<usize>> {
        let mut timeout = Duration::from(deadline - read_monotonic_clock());
        if let Some((stream, _)) = self.system.as_mut().and_then(|system| system.collector.get_stream()) {
            timeout = timeout.min(stream.get_drain_timeout());
        }
        let mut fds = wakeup_fds.to_vec();
        fds.extend(self.system.iter().flat_map(|system| system.collector.get_ring_fds()));
        fds.extend(
            self.workload.iter().flat_map(|workload| &workload.switches).flat_map(CommandSwitches::get_ring_fds),
        );
        Ok(wait::until(Instant::now() + timeout, &fds)?.filter(|index| *index < wakeup_fds.len()))
    }

    fn iter_tracks(&mut self) -> impl Iterator<Item = &mut TrackBuilder> {
        let command_switches = self.workload.iter_mut().flat_map(|workload| &mut workload.switches);
        let command_tracks = command_switches.flat_map(CommandSwitches::iter_tracks).map(|(_, track)| track);
        self.system.iter_mut().flat_map(SystemCollector::iter_tracks).chain(command_tracks)
    }

    fn has_polled_source(&self) -> bool {
        self.description.source.is_some_and(|source| !source.sees_switches())
    }

    fn get_min_poll_interval(&self) -> Nanos {
        if self.has_polled_source() { MIN_POLL_INTERVAL } else { Nanos::ZERO }
    }

    fn drain_until(&mut self, until: Timestamp) {
        if let Some(system) = &mut self.system {
            system.collector.drain_until(until);
        }
        self.drain_workload_until(until);
    }

    fn drain_workload_until(&mut self, until: Timestamp) {
        self.drained_until = until;
        if let Some(WorkloadCollector { switches: Some(switches), .. }) = &mut self.workload {
            switches.drain_until(until);
        }
    }

    fn poll(&mut self, end: Timestamp) -> Result<()> {
        let time = TimeRange::new(std::mem::replace(&mut self.last_poll_time, end), end);
        if let Some(system) = &mut self.system {
            system.poll(&mut self.builder, end)?;
        }
        self.drain_workload_until(end);
        if let Some(workload) = &mut self.workload {
            workload.poll(&mut self.builder, time);
        }
        if let Some(quotas) = &mut self.quotas {
            quotas.poll(TimeRange::new(self.builder.get_start(), end));
        }
        Ok(())
    }

    /// Ends the chunk at the last poll.
    fn end_chunk(&mut self) -> Result<Chunk> {
        let time = TimeRange::new(self.builder.get_start(), self.last_poll_time);
        if let Some(system) = &mut self.system {
            system.end_chunk(&mut self.builder, time, self.workload.as_ref());
        }
        if let Some(workload) = &mut self.workload {
            workload.end_chunk(&mut self.builder, time);
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.drain_samples(self.system.as_mut().and_then(SystemCollector::get_probe))?;
            self.builder.add_series(sampler.take_series(time));
        }
        let initial_offset_ns = self.description.start_unix_ns.wrapping_sub(self.description.start_monotonic_ns) as i64;
        let clock_step_ns = read_unix_offset() - initial_offset_ns;
        if clock_step_ns.unsigned_abs() > MIN_CLOCK_STEP_NS {
            self.builder.set_clock_step(clock_step_ns);
        }
        let mut chunk = self.builder.finish_chunk(time.end);
        let start = self.get_start();
        let ranges = self.system.as_mut().and_then(|system| system.throttle_ranges.as_mut());
        let throttled_cgroups = ranges.as_ref().map(|ranges| ranges.iter_cgroups_since(time.start));
        let throttled_polls = self.quotas.as_mut().map(|quotas| quotas.finish_chunk(&mut chunk, throttled_cgroups));
        // The probe has not seen the start of a throttling that preceded it.
        let needs_estimate =
            |segment: &Segment| ranges.is_none() || segment.cause.is_none() && segment.get_wait_range().start < start;
        throttled_waits::estimate_throttled_waits(&mut chunk, throttled_polls.unwrap_or_default(), needs_estimate);
        if let Some(ranges) = ranges {
            ranges.add_throttled_waits(&mut chunk);
        }
        chunk.set_cgroup_names(self.cgroup_names.collect_names(chunk.iter_cgroups()));
        Ok(chunk)
    }
}
