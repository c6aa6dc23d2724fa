//! Sums one CPU's events over an interval.
//!
//! A CPU's usage can come from its segments or from its polls. Segments are exact at any interval, but only the probe's
//! have steal and interrupt time. Polls have those, but only as means over 100 to 500 ms. So other segments are used
//! only if the interval's boundaries fall inside a poll: 1 s intervals come from the polls, and 1 ms from the segments.

use super::TaskSums;
use crate::counter_deltas::{CounterDelta, add_hardware_metrics};
use unhalted_format::{Chunk, Recording};
use unhalted_model::{
    Capabilities, CpuSample, CpuState, CpuTimes, ModeSamples, Nanos, Peak, PollEvent, Recorded, Segment, SegmentTimes,
    Source, TimeRange, Timestamp, TraceEvent, TrackInfo, Usage,
};

/// An interval's boundary may differ from a poll's by the interval's length divided by this.
const BOUNDARY_TOLERANCE_DIVISOR: u64 = 200;

#[derive(Default)]
struct UsageSum {
    known_time: Nanos,
    times: Option<CpuTimes>,
    /// The task time that is not known to be user or system time.
    unsplit: Nanos,
}

impl UsageSum {
    fn from_times(length: Nanos, times: CpuTimes) -> Self {
        let unsplit = if times.user.is_some() { Nanos::ZERO } else { times.busy - times.irq.unwrap_or_default() };
        Self { known_time: length, times: Some(times), unsplit }
    }

    #[inline]
    fn add(&mut self, other: Self) {
        let add_if_known = |a: Option<Nanos>, b: Option<Nanos>| Some(a? + b?);
        self.known_time += other.known_time;
        self.unsplit += other.unsplit;
        self.times = match (self.times, other.times) {
            (Some(a), Some(b)) => Some(CpuTimes {
                busy: a.busy + b.busy,
                steal: add_if_known(a.steal, b.steal),
                irq: add_if_known(a.irq, b.irq),
                user: add_if_known(a.user, b.user).or(a.user).or(b.user),
            }),
            (a, b) => a.or(b),
        };
    }
}

/// Both candidates for the usage in the current chunk's part of the interval.
#[derive(Default)]
struct ChunkSums {
    track: Option<TrackInfo>,
    segments: SegmentTimes,
    has_unknown_segment: bool,
    polls: UsageSum,
    poll_source: Option<Source>,
    has_boundary_in_poll: bool,
}

#[derive(Default)]
struct IntervalSums {
    usage: UsageSum,
    poll_source: Option<Source>,
    /// The time in which the sampling timer could have interrupted a task.
    sampled_time: Nanos,
    peak: Option<Peak>,
    is_coarse: bool,
    switch_count: u64,
    wait: Nanos,
    command_time: Nanos,
}

#[derive(Default)]
pub struct CpuResampler {
    chunk_sums: ChunkSums,
    sums: IntervalSums,
    pub tasks: TaskSums,
    mode_samples: ModeSamples,
}

#[inline]
fn has_complete_segments(track: TrackInfo, capabilities: &Capabilities) -> bool {
    track.has_steal && capabilities.has_timed_interrupts
}

/// Whether `poll` can have anything that its CPU's segments lack.
#[inline]
pub fn needs_poll(poll: &PollEvent, capabilities: &Capabilities) -> bool {
    !poll.track.is_some_and(|track| capabilities.has_all_switches && has_complete_segments(track, capabilities))
}

impl CpuResampler {
    /// Adds an `event` of `chunk` to the interval `range`.
    #[inline]
    pub fn handle_event(
        &mut self,
        event: &TraceEvent,
        chunk: &Chunk,
        range: TimeRange,
        capabilities: &Capabilities,
        keeps_tasks: bool,
    ) {
        if keeps_tasks || capabilities.has_command {
            event.visit_task_times(range, |task, _, times| {
                if capabilities.has_command && chunk.get_task(task).in_command {
                    self.sums.command_time += times.run;
                }
                if keeps_tasks {
                    self.tasks.add(task, times);
                }
            });
        }
        match *event {
            TraceEvent::Segments { track, segments, .. } => self.handle_segments(track, segments, range),
            TraceEvent::TaskTime { time, delta } => self.sums.wait += time.prorate(delta.get_times().wait, range),
            TraceEvent::Poll(poll) => self.handle_poll(poll, range),
            TraceEvent::ModeSample { time, is_user_mode, .. } if time < range.start => {
                self.mode_samples.add_to_history(time, is_user_mode);
            }
            TraceEvent::ModeSample { time, is_user_mode, .. } => self.mode_samples.add(time, is_user_mode),
            _ => {}
        }
    }

    #[inline]
    fn handle_segments(&mut self, track: TrackInfo, segments: &[Segment], range: TimeRange) {
        self.chunk_sums.track = Some(track);
        let peak = self.sums.peak.get_or_insert_with(|| Peak::new(range.start));
        for segment in segments {
            self.sums.switch_count += u64::from(segment.is_switch);
            if segment.state == CpuState::Unknown {
                self.chunk_sums.has_unknown_segment = true;
                continue;
            }
            let busy = segment.run + segment.irq;
            peak.add(segment.time, busy);
            self.sums.sampled_time +=
                std::hint::select_unpredictable(segment.state == CpuState::Idle, Nanos::ZERO, busy);
            self.sums.wait += segment.wait;
            self.sums.is_coarse |= segment.state == CpuState::SwitchesLost;
            self.chunk_sums.segments += segment.get_times();
        }
    }

    fn handle_poll(&mut self, PollEvent { time, poll, .. }: PollEvent, range: TimeRange) {
        let tolerance = Nanos(range.get_length().0 / BOUNDARY_TOLERANCE_DIVISOR);
        let is_inside = |boundary: Timestamp| time.start + tolerance < boundary && boundary + tolerance < time.end;
        self.chunk_sums.has_boundary_in_poll |= is_inside(range.start) || is_inside(range.end);
        let Some(times) = poll.times else { return };
        let prorate = |amount| time.prorate(amount, range);
        let part = CpuTimes {
            busy: prorate(times.busy),
            steal: times.steal.map(prorate),
            irq: times.irq.map(prorate),
            user: times.user.map(prorate),
        };
        self.chunk_sums.polls.add(UsageSum::from_times(time.intersect(range).get_length(), part));
        self.chunk_sums.poll_source = Some(poll.source);
    }

    /// Takes the usage in `chunk` from either its segments or its polls.
    #[inline]
    pub fn finish_chunk(&mut self, chunk: &Chunk, capabilities: &Capabilities) {
        if !self.tasks.by_index.is_empty() {
            self.tasks.resolve_indices(chunk);
        }
        let chunk_sums = std::mem::take(&mut self.chunk_sums);
        let track = chunk_sums.track.filter(|_| capabilities.has_all_switches);
        match track {
            Some(track) if has_complete_segments(track, capabilities) || chunk_sums.has_boundary_in_poll => {
                let SegmentTimes { length, run, irq, steal } = chunk_sums.segments;
                let times = CpuTimes {
                    busy: run + irq,
                    steal: track.has_steal.then_some(steal),
                    irq: capabilities.has_timed_interrupts.then_some(irq),
                    user: None,
                };
                self.sums.usage.add(UsageSum::from_times(length, times));
            }
            _ => {
                let has_lost_track =
                    capabilities.has_all_switches && track.is_none() && chunk_sums.poll_source.is_some();
                self.sums.is_coarse |= has_lost_track || chunk_sums.has_unknown_segment;
                self.sums.poll_source = chunk_sums.poll_source.or(self.sums.poll_source);
                self.sums.usage.add(chunk_sums.polls);
            }
        }
    }

    /// Ends the interval `range`. Returns `None` for a CPU that `file` did not watch and that has no tasks.
    #[inline]
    pub fn finish_interval(
        &mut self,
        cpu: u32,
        range: TimeRange,
        file: &Recording,
        counts: &[CounterDelta],
    ) -> Option<CpuSample> {
        let description = file.description();
        let capabilities = file.get_capabilities();
        let sums = std::mem::take(&mut self.sums);
        let tasks = self.tasks.finish_interval(capabilities.has_waits);
        let sampled_user = self.mode_samples.finish_interval(range.end, sums.sampled_time);
        let usage = sums.compute_usage(range.get_length(), sampled_user, capabilities);
        let usage = usage.map(|usage| add_hardware_metrics(usage, counts, description));
        if usage.is_none()
            && tasks.is_empty()
            && sums.command_time + sums.wait == Nanos::ZERO
            && !description.cpus.contains(cpu)
        {
            return None;
        }
        let has_switches = capabilities.has_all_switches && usage.is_some() && !sums.is_coarse;
        let is_command_known = match capabilities.has_all_switches {
            true => has_switches,
            false => !sums.is_coarse && (usage.is_some() || sums.command_time > Nanos::ZERO),
        };
        let recorded = Recorded {
            wait: (capabilities.has_timed_waits && has_switches).then_some(sums.wait),
            switches: has_switches.then_some(sums.switch_count),
            command: (capabilities.has_command && is_command_known).then_some(sums.command_time),
            is_coarse: sums.is_coarse && capabilities.has_all_switches,
        };
        let command_source = if capabilities.has_switches { Source::Perf } else { Source::Schedstat };
        let source = sums.poll_source.or(description.source).unwrap_or(command_source);
        Some(CpuSample { cpu, source, usage, tasks, recorded })
    }
}

impl IntervalSums {
    /// Returns `None` unless the whole `length` is known. `sampled_user` is the sampling timer's estimate of user time.
    #[inline]
    fn compute_usage(&self, length: Nanos, sampled_user: Option<Nanos>, capabilities: &Capabilities) -> Option<Usage> {
        let UsageSum { known_time, times, unsplit } = self.usage;
        let times = times.filter(|_| known_time >= length)?;
        let mut usage = Usage::new(length, times.steal, times.busy, times.irq);
        if let Some(peak) = &self.peak
            && capabilities.has_all_switches
            && !self.is_coarse
            && length >= Usage::PEAK_WINDOW
        {
            usage.peak = Some(peak.get_maximum().max(Usage::PEAK_WINDOW.scale_by_ratio(usage.busy, length)));
        }
        if times.user.is_some() && (sampled_user.is_none() || unsplit == Nanos::ZERO) {
            usage = usage.with_user(times.user);
            usage.system = usage.system.map(|system| system - unsplit);
            return Some(usage);
        }
        Some(usage.with_user(sampled_user))
    }
}
