//! The state of `serve`: totals that never decrease, and a flight recorder that rules or requests can dump.

mod cgroup_series;
mod dumps;
mod flight_recorder;
mod privileges;
mod rule;
mod sliding_window;
mod task_trigger;
mod totals;
mod trigger;

pub use cgroup_series::{CgroupOptions, CgroupSeries, CgroupTotals};
pub use dumps::{Dump, DumpDirectory};
pub use privileges::{drop_privileges, retain_capabilities};
pub use rule::Rule;
pub use totals::{CpuTotals, Histogram, Totals};

use crate::service::flight_recorder::FlightRecorder;
use crate::service::trigger::{Firing, Trigger};
use std::os::fd::BorrowedFd;
use unhalted_collect::kernel::parse_numbers;
use unhalted_collect::{
    CachedFile, NameResolver, RecordOptions, Recorder, Root, Step, avoid_isolated_cpus, read_monotonic_clock,
};
use unhalted_format::{Chunk, EventDecoder};
use unhalted_model::{Capabilities, Description, Error, Nanos, Origin, Result, Timestamp};

/// What the flight recorder keeps, and when it is dumped.
#[derive(Clone, Debug)]
pub struct FlightOptions {
    /// How much of the time before its cause a dump has.
    pub pre_trigger_time: Nanos,
    /// How much it has of the time after its cause.
    pub post_trigger_time: Nanos,
    /// The memory limit for both, in bytes.
    pub max_bytes: u64,
    pub rules: Vec<Rule>,
    /// The minimum time between two dumps that one rule causes, unless the rule has its own.
    pub cooldown: Nanos,
}

struct DumpRequest {
    origin: Origin,
    time: Timestamp,
}

pub struct Service {
    recorder: Recorder,
    options: FlightOptions,
    decoder: EventDecoder,
    pub totals: Totals,
    pub cgroups: Option<CgroupSeries>,
    /// One for each rule.
    pub triggers: Vec<Trigger>,
    pub flight_recorder: FlightRecorder,
    /// How many triggers and requests came too soon after another to get a dump of their own.
    pub suppressed_count: u64,
    pending_dump: Option<DumpRequest>,
    clock_step_ns: i64,
    statm_file: Option<CachedFile>,
}

/// Why [`Service::wait`] has returned.
#[derive(Debug)]
pub enum Event {
    /// A chunk has been added.
    Chunk,
    /// The wakeup descriptor with this index is readable or closed.
    Woken(usize),
    /// A dump is ready to be written.
    Dump(Dump),
}

impl Service {
    /// Starts recording into memory, and moves the calling thread off isolated CPUs.
    pub fn start(
        record_options: &RecordOptions,
        options: FlightOptions,
        cgroup_options: Option<CgroupOptions>,
    ) -> Result<Self> {
        let recorder = Recorder::start(&RecordOptions { saves_memory: true, ..record_options.clone() }, None)?;
        avoid_isolated_cpus(&record_options.root)?;
        let description = recorder.description();
        let create_trigger = |rule| Trigger::new(rule, options.cooldown, description);
        Ok(Self {
            decoder: EventDecoder::default(),
            totals: Totals::new(description),
            cgroups: cgroup_options.map(|options| CgroupSeries::new(options, &record_options.root)),
            triggers: options.rules.iter().map(create_trigger).collect::<Result<_>>()?,
            flight_recorder: FlightRecorder::new(
                options.pre_trigger_time + options.post_trigger_time,
                options.max_bytes,
            ),
            suppressed_count: 0,
            pending_dump: None,
            clock_step_ns: 0,
            statm_file: Root::default().open_cached("proc/self/statm").ok(),
            recorder,
            options,
        })
    }

    /// Makes `resolver` find the names of containers, instead of this process.
    pub fn set_name_resolver(&mut self, resolver: NameResolver) {
        if let Some(cgroups) = &mut self.cgroups {
            cgroups.names.set_resolver(resolver.clone());
        }
        self.recorder.set_name_resolver(resolver);
    }

    pub fn get_description(&self) -> &Description {
        self.recorder.description()
    }

    /// Returns a message for each deviation from the options.
    pub fn get_notes(&self) -> Vec<String> {
        let rule_warnings = self.options.rules.iter().filter_map(|rule| rule.get_warning(self.get_description()));
        self.recorder.notes().iter().cloned().chain(rule_warnings).collect()
    }

    /// Whether it has perf events, which it must open again after hotplug.
    pub fn has_perf_events(&self) -> bool {
        Capabilities::from_description(self.get_description()).has_switches
            || !self.get_description().counters.is_empty()
    }

    /// Records until one of `wakeup_fds` is readable, a dump is ready, or a chunk is complete.
    pub fn wait(&mut self, wakeup_fds: &[BorrowedFd]) -> Result<Event> {
        let is_due =
            |request: &mut DumpRequest| self.flight_recorder.get_end() >= request.time + self.options.post_trigger_time;
        if let Some(request) = self.pending_dump.take_if(is_due) {
            return Ok(Event::Dump(self.create_dump(request)));
        }
        match self.recorder.wait(None, wakeup_fds)? {
            Step::Woken(index) => return Ok(Event::Woken(index)),
            Step::Chunk(chunk) => self.add_chunk(chunk)?,
            Step::Done => {}
        }
        Ok(Event::Chunk)
    }

    /// Brings each CPU's time by mode up to date. The other totals advance with each chunk.
    pub fn refresh_totals(&mut self) -> Result<()> {
        if let Some(chunk) = self.recorder.poll_now()? {
            self.add_chunk(chunk)?;
        }
        for poll in self.recorder.iter_pending_polls() {
            self.totals.handle_poll(poll);
        }
        Ok(())
    }

    /// Returns the resident memory of this process.
    pub fn read_resident_bytes(&mut self) -> Option<u64> {
        let page_count = parse_numbers(self.statm_file.as_mut()?.read().ok()?).nth(1)??;
        Some(page_count * rustix::param::page_size() as u64)
    }

    /// Requests a dump around the current time. If one is pending, that only gets a mark.
    pub fn request_dump(&mut self, cause: &str) {
        self.recorder.mark(cause);
        self.suppressed_count += u64::from(self.pending_dump.is_some());
        let origin = Origin { cause: cause.into(), ..Origin::default() };
        self.pending_dump.get_or_insert_with(|| DumpRequest { origin, time: read_monotonic_clock() });
    }

    /// Returns the log lines about suppressed dumps that are due.
    pub fn take_log_lines(&mut self) -> Vec<String> {
        let now = self.flight_recorder.get_end();
        self.triggers.iter_mut().filter_map(|trigger| trigger.take_log_line(now)).collect()
    }

    /// Stops recording, and returns the pending dump.
    pub fn finish(mut self) -> Result<Option<Dump>> {
        let chunk = self.recorder.flush()?;
        self.add_chunk(chunk)?;
        Ok(self.pending_dump.take().map(|request| self.create_dump(request)))
    }

    fn create_dump(&self, DumpRequest { origin, time }: DumpRequest) -> Dump {
        Dump {
            description: self.get_description().clone().into(),
            origin,
            trigger_time: time,
            clock_step_ns: self.clock_step_ns,
            frames: self.flight_recorder.get_frames_since(time - self.options.pre_trigger_time),
        }
    }

    fn add_chunk(&mut self, mut chunk: Chunk) -> Result<()> {
        self.clock_step_ns = chunk.get_clock_step_ns();
        let mut firings = self.evaluate_chunk(&chunk);
        firings.sort_by_key(|(index, firing)| (firing.time, *index));
        for (index, firing) in firings {
            self.handle_firing(index, firing, &mut chunk);
        }
        self.flight_recorder.push(&chunk).map_err(|error| Error::System { call: "compressing a chunk", error })
    }

    /// Adds `chunk` to all totals, and returns each firing in it with the index of its trigger.
    fn evaluate_chunk(&mut self, chunk: &Chunk) -> Vec<(usize, Firing)> {
        let Self { totals, cgroups, triggers, .. } = self;
        totals.start_chunk(chunk);
        if let Some(cgroups) = cgroups {
            cgroups.start_chunk(chunk);
        }
        for trigger in triggers.iter_mut() {
            trigger.start_chunk(chunk);
        }
        self.decoder.decode(chunk, chunk.get_time(), |event| {
            totals.handle_event(event, chunk);
            if let Some(cgroups) = cgroups {
                cgroups.handle_event(event);
            }
            for trigger in triggers.iter_mut() {
                trigger.handle_event(event, &totals.throttled_ranges);
            }
        });
        totals.finish_chunk(chunk, |cpu, grid, bins, early_waits| {
            for trigger in triggers.iter_mut() {
                trigger.handle_bins(cpu, grid, bins, early_waits);
            }
        });
        if let Some(cgroups) = cgroups {
            cgroups.finish_chunk(chunk.get_time().end);
        }
        let mut firings = Vec::new();
        for (index, trigger) in triggers.iter_mut().enumerate() {
            firings.extend(trigger.finish_chunk(chunk).into_iter().map(|firing| (index, firing)));
        }
        firings
    }

    fn handle_firing(&mut self, index: usize, Firing { time, cpu, pid, detail }: Firing, chunk: &mut Chunk) {
        let trigger = &mut self.triggers[index];
        let cause = format!("{}{}", trigger.rule, detail.map(|detail| format!(" ({detail})")).unwrap_or_default());
        let reason = match (trigger.get_remaining_cooldown(time), &self.pending_dump) {
            (Some(remainder), _) => format!("the rule's cooldown ends in {remainder}"),
            (None, Some(pending)) => {
                chunk.add_mark(time, cause.clone());
                format!("it is marked in the dump for {}", pending.origin.cause)
            }
            (None, None) => {
                trigger.start_cooldown(time);
                chunk.add_mark(time, cause.clone());
                let measure = Some(trigger.rule.get_measure_name().into());
                let origin = Origin { cause, measure, cpu, pid, ..Origin::default() };
                self.pending_dump = Some(DumpRequest { origin, time });
                return;
            }
        };
        self.suppressed_count += 1;
        trigger.add_suppression(format!("{cause}: dump suppressed, because {reason}"));
    }
}
