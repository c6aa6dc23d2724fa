//! Selects as many single slices as a page can hold: all of them, or those around the findings.
//!
//! A detail has everything that a report sums for one CPU, so a reader can compute the task table of any range in it.

use crate::consumers::{InternedTask, ProcessTable};
use crate::detectors::Detector;
use crate::detectors::gap::GapDetector;
use crate::finding::Finding;
use crate::recordings::Recordings;
use crate::report::Report;
use crate::summary::visit_later_chunks;
use std::collections::BTreeMap;
use std::ops::Range;
use unhalted_format::{Chunk, EventDecoder};
use unhalted_model::{
    CpuSet, CpuState, Nanos, Result, RunWaitTimes, Segment, Task, Tid, TimeRange, Timestamp, TraceEvent,
};

/// The most findings, and CPUs of each, that get slices when not everything fits.
const MAX_FINDING_COUNT: usize = 12;
const MAX_CPU_COUNT: usize = 16;
/// A reader spreads a slice's interrupt and steal time evenly. A slice is split where that would be off by more than
/// this many nanoseconds.
const MAX_SPREAD_ERROR: f64 = 20_000.0;

/// One run of a thread, or a part of one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DetailSlice {
    /// On the time axis.
    pub time: Range<Nanos>,
    /// Its index in [`Report::consumers`].
    pub consumer: u32,
    /// How long it had waited, or zero if that is not known.
    pub wait: Nanos,
    /// The part of the time that went to interrupts and steal, as far as that is known.
    pub taken: Nanos,
    /// Whether it continues the previous slice, without a switch.
    pub is_continuation: bool,
    /// Whether the report's tables take this time from this recording, and not from another of its host.
    pub is_counted: bool,
}

/// Task time that is in no slice, spread evenly over a range: it was polled, it is a wait that ends later,
/// or it is the throttled part of a wait.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DetailSpan {
    /// On the time axis.
    pub time: Range<Nanos>,
    /// Its index in [`Report::consumers`].
    pub consumer: u32,
    /// Time on a CPU.
    pub run: Nanos,
    /// Time waiting for one.
    pub wait: Nanos,
    /// Time throttled by a CPU quota, which the `wait` of a slice or of another span includes.
    pub throttled: Nanos,
}

/// All that one recording has of one CPU within a range of time.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Detail {
    /// The recording.
    pub file: usize,
    /// `None` holds the time that is on no known CPU.
    pub cpu: Option<u32>,
    /// The range.
    pub time: Range<Nanos>,
    /// In order.
    pub slices: Vec<DetailSlice>,
    /// In no order.
    pub spans: Vec<DetailSpan>,
    /// The parts of `time` in which the switches are known, so that no slice means idle. In order.
    pub traced: Vec<Range<Nanos>>,
}

/// What [`Report::collect_details`] has selected.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Details {
    /// By recording and CPU.
    pub details: Vec<Detail>,
    /// Whether they cover all CPUs for all of the report's time.
    pub is_complete: bool,
    /// Whether no switches were lost either.
    pub has_every_slice: bool,
}

/// A detail that is being filled.
#[derive(Default)]
struct DetailBuilder {
    detail: Detail,
    /// The time until which an earlier recording covers this CPU.
    covered_until: Timestamp,
    last_tid: Tid,
    /// The lowest and the highest rate of interrupt and steal time that keep the last slice within [`MAX_SPREAD_ERROR`].
    allowed_rates: (f64, f64),
}

impl Detail {
    fn count_entries(&self) -> usize {
        self.slices.len() + self.spans.len()
    }
}

impl DetailBuilder {
    fn get_range(&self) -> TimeRange {
        TimeRange::from_offsets(&self.detail.time)
    }

    /// Returns the part of the detail's range in which this file accounts for `task`.
    fn get_counted_range(&self, task: &Task) -> TimeRange {
        let range = self.get_range();
        if task.in_command {
            range
        } else {
            TimeRange::new(self.covered_until.max(range.start).min(range.end), range.end)
        }
    }

    fn add_segment(&mut self, segment: &Segment, chunk: &Chunk, tasks: &[InternedTask]) {
        let range = self.get_range();
        if segment.time.overlaps(range) && segment.state.get_loss().is_none() {
            let time = segment.time.intersect(range).to_offsets();
            match self.detail.traced.last_mut() {
                Some(last) if last.end == time.start => last.end = time.end,
                _ => self.detail.traced.push(time),
            }
        }
        let CpuState::Task(index) = segment.state else { return };
        let task = chunk.get_task(index);
        let InternedTask { consumer, is_counted } = tasks[index.to_usize()];
        if segment.time.start >= range.end && is_counted {
            let wait_range = segment.get_wait_range();
            self.add_span(task, consumer, RunWaitTimes::from_wait(wait_range.get_length()), wait_range);
        }
        let counted_range = self.get_counted_range(task);
        for (part, is_counted) in
            [(TimeRange::new(range.start, counted_range.start), false), (counted_range, is_counted)]
        {
            if segment.time.overlaps(part) {
                let Segment { time, wait, irq, steal, .. } = segment.clip(part);
                let slice = DetailSlice {
                    time: time.to_offsets(),
                    consumer,
                    wait,
                    taken: irq + steal,
                    is_continuation: false,
                    is_counted,
                };
                self.add_slice(Tid(task.tid), slice);
            }
        }
    }

    fn add_slice(&mut self, tid: Tid, mut slice: DetailSlice) {
        if std::mem::replace(&mut self.last_tid, tid) == tid
            && let Some(last) = self.detail.slices.last_mut()
            && (last.time.end, last.consumer, last.is_counted) == (slice.time.start, slice.consumer, slice.is_counted)
        {
            let length = (last.time.end - last.time.start).0 as f64;
            let taken = last.taken.0 as f64;
            let min_rate = self.allowed_rates.0.max((taken - MAX_SPREAD_ERROR) / length);
            let max_rate = self.allowed_rates.1.min((taken + MAX_SPREAD_ERROR) / length);
            let rate = (taken + slice.taken.0 as f64) / (slice.time.end - last.time.start).0 as f64;
            if (min_rate..=max_rate).contains(&rate) && slice.wait == Nanos::ZERO {
                last.time.end = slice.time.end;
                last.taken += slice.taken;
                self.allowed_rates = (min_rate, max_rate);
                return;
            }
            slice.is_continuation = true;
        }
        self.allowed_rates = (0.0, 1.0);
        self.detail.slices.push(slice);
    }

    /// Adds the part of `times`, which are spread over `time`, that is in this detail and counts for `task`.
    fn add_span(&mut self, task: &Task, consumer: u32, times: RunWaitTimes, time: TimeRange) {
        let part = time.intersect(self.get_counted_range(task));
        if !part.is_empty() {
            let RunWaitTimes { run, wait, throttled } = times.prorate(time, part);
            self.detail.spans.push(DetailSpan { time: part.to_offsets(), consumer, run, wait, throttled });
        }
    }
}

/// The part of one recording for which details are requested.
struct Selection {
    file_index: usize,
    /// `None` selects all.
    cpus: Option<CpuSet>,
    range: TimeRange,
}

impl Selection {
    /// Returns up to about `max_entries` slices and spans. If CPUs are selected, a detail that is full ends early. If
    /// not, the result is then `None`.
    fn read_details(
        &self,
        recordings: &Recordings,
        process_table: &mut ProcessTable,
        max_entries: usize,
    ) -> Result<Option<Vec<Detail>>> {
        let file = &recordings.files()[self.file_index];
        let max_entries_per_cpu = max_entries / self.cpus.as_ref().map_or(1, |cpus| cpus.len().max(1));
        let mut builders = BTreeMap::<Option<u32>, DetailBuilder>::new();
        let mut decoder = EventDecoder::with_cpus(self.cpus.clone());
        let create_builder = |cpu| DetailBuilder {
            detail: Detail { file: self.file_index, cpu, time: self.range.to_offsets(), ..Detail::default() },
            covered_until: file.get_covered_until(cpu),
            ..DetailBuilder::default()
        };
        // Returns the number of entries so far.
        let mut add_chunk = |chunk: &Chunk| {
            let tasks = process_table.intern_tasks(self.file_index, file, chunk);
            decoder.decode(chunk, TimeRange::from_start(self.range.start), |event| match *event {
                TraceEvent::Segments { cpu, segments, .. } => {
                    let builder = builders.entry(Some(cpu)).or_insert_with(|| create_builder(Some(cpu)));
                    for segment in segments {
                        if builder.detail.count_entries() > max_entries_per_cpu {
                            builder.detail.time.end = builder.detail.time.end.min(segment.time.start.to_offset());
                        }
                        builder.add_segment(segment, chunk, &tasks);
                    }
                }
                TraceEvent::TaskTime { time, delta } if tasks[delta.task.to_usize()].is_counted => {
                    let builder = builders.entry(delta.cpu).or_insert_with(|| create_builder(delta.cpu));
                    builder.add_span(
                        chunk.get_task(delta.task),
                        tasks[delta.task.to_usize()].consumer,
                        delta.get_times(),
                        time,
                    );
                }
                TraceEvent::ThrottledWait { time, wait, .. } if tasks[wait.task.to_usize()].is_counted => {
                    let builder = builders.entry(wait.cpu).or_insert_with(|| create_builder(wait.cpu));
                    let times = RunWaitTimes::from_throttled(wait.throttled);
                    builder.add_span(chunk.get_task(wait.task), tasks[wait.task.to_usize()].consumer, times, time);
                }
                _ => {}
            });
            builders.values().map(|builder| builder.detail.count_entries()).sum::<usize>()
        };
        let mut read_until = self.range.start;
        for chunk in file.iter_chunks(self.range) {
            let chunk = chunk?;
            read_until = chunk.get_time().end;
            if add_chunk(&chunk) > max_entries && self.cpus.is_none() {
                return Ok(None);
            }
        }
        visit_later_chunks(file, self.range.end, |chunk| {
            if chunk.get_time().start >= read_until {
                add_chunk(chunk);
            }
        })?;
        Ok(Some(builders.into_values().map(|builder| builder.detail).collect()))
    }
}

impl Report {
    /// Selects up to about `max_entries` slices and spans. New consumers are added to the report's.
    pub fn collect_details(&mut self, recordings: &Recordings, max_entries: usize) -> Result<Details> {
        self.process_table.consumer_table.consumers = std::mem::take(&mut self.consumers);
        let details = self.read_details(recordings, max_entries);
        self.consumers = std::mem::take(&mut self.process_table.consumer_table.consumers);
        details
    }

    fn read_details(&mut self, recordings: &Recordings, max_entries: usize) -> Result<Details> {
        if let Some(details) = self.read_all_details(recordings, max_entries)? {
            let is_loss = |finding: &Finding| finding.kind == GapDetector::get_kind() && finding.cost > Nanos::ZERO;
            return Ok(Details { details, is_complete: true, has_every_slice: !self.findings.iter().any(is_loss) });
        }
        let selections = self.select_around_findings(recordings);
        let mut details = Vec::new();
        for selection in &selections {
            let selected =
                selection.read_details(recordings, &mut self.process_table, max_entries / selections.len())?;
            details.extend(selected.unwrap_or_default());
        }
        Ok(Details { details, is_complete: false, has_every_slice: false })
    }

    /// Returns all details of all files; `None` if they have over `max_entries` slices and spans.
    fn read_all_details(&mut self, recordings: &Recordings, mut max_entries: usize) -> Result<Option<Vec<Detail>>> {
        // At most every other switch is to idle.
        if self.cpus.iter().filter_map(|row| row.switches).sum::<u64>() > 2 * max_entries as u64 {
            return Ok(None);
        }
        let mut all_details = Vec::new();
        for file_index in 0..recordings.files().len() {
            let selection = Selection { file_index, cpus: None, range: self.resolutions.get_range() };
            let Some(details) = selection.read_details(recordings, &mut self.process_table, max_entries)? else {
                return Ok(None);
            };
            max_entries = max_entries.saturating_sub(details.iter().map(Detail::count_entries).sum());
            all_details.extend(details);
        }
        Ok(Some(all_details))
    }

    /// Returns the CPUs and the time of the first findings, without overlaps.
    fn select_around_findings(&self, recordings: &Recordings) -> Vec<Selection> {
        let has_switches = |finding: &&Finding| recordings.files()[finding.file].get_capabilities().has_switches;
        let mut selections: Vec<Selection> = Vec::new();
        for finding in self.findings.iter().filter(has_switches).take(MAX_FINDING_COUNT) {
            let mut range = TimeRange::from_offsets(&finding.view).intersect(self.resolutions.get_range());
            // The cause of a long finding shows at its start.
            range.end = range.end.min(range.start + Nanos::from_millis(5_000));
            let mut cpus = finding.cpus.clone();
            for other in
                selections.iter().filter(|other| other.file_index == finding.file && other.range.overlaps(range))
            {
                cpus = cpus.without(other.cpus.as_ref().unwrap_or(&finding.cpus));
            }
            if !cpus.is_empty() && !range.is_empty() {
                let cpus = Some(cpus.iter().take(MAX_CPU_COUNT).collect());
                selections.push(Selection { file_index: finding.file, cpus, range });
            }
        }
        selections
    }
}
