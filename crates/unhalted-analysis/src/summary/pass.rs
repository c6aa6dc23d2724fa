//! Builds a recording's summary in one pass over its events, in bounded memory.
//!
//! Each event goes to the bins, to the sums by task, command, counter and cgroup, to the account and to the detectors. Bins are closed
//! 600 ms later, and then go to the CPUs' rows and to the detectors. After the end of the range, further chunks are
//! read only for the waits that started before it.

use super::command::CommandSums;
use super::counters::CounterColumns;
use super::metrics::MetricSums;
use super::task_times::TaskTimeSums;
use super::throttling::add_throttle;
use crate::account::{Account, AccountSummary, StateTotalsBuilder, ThreadSelector};
use crate::bins::{BinGrid, BinWindow, ClipRanges};
use crate::consumers::ProcessTable;
use crate::cpu_sums::{CpuSums, LoadSum};
use crate::detectors::{Detector, PassContext};
use crate::resolutions::Resolutions;
use crate::summary::{RecordingSummary, SummaryScope};
use std::collections::BTreeMap;
use unhalted_format::{Chunk, EventDecoder, Recording};
use unhalted_model::{CyclesInIdle, Nanos, PollEvent, Result, Segment, TimeRange, Timestamp, TraceEvent};

/// Run-queue latency is reported at switch-in, so bins stay open for this long. The earlier part of a longer wait is
/// added only to the columns.
const BIN_CLOSE_DELAY: Nanos = Nanos::from_millis(600);
/// The most bins that are opened at once, however long a chunk is.
const MAX_OPEN_BIN_COUNT: u64 = 2_000_000;

/// A wait that ends after the summarized range is in a later chunk. Those are read for at least `BIN_CLOSE_DELAY`, and then up
/// to this long, or until their tracks come to `MAX_LATER_BYTES`.
const MAX_LOOKAHEAD: Nanos = Nanos::from_millis(30_000);
const MAX_LATER_BYTES: usize = 2 << 20;

#[derive(Clone, Copy)]
pub struct PassOptions<'a> {
    pub resolutions: &'a Resolutions,
    pub selector: Option<&'a ThreadSelector>,
    pub keeps_state_totals: bool,
}

struct Pass<'a: 'b, 'b> {
    summary: RecordingSummary<'a>,
    resolutions: &'b Resolutions,
    coverage: SummaryScope,
    window: BinWindow,
    tasks: TaskTimeSums<'b>,
    account: Option<Account<'b>>,
    command: Option<CommandSums>,
    counters: CounterColumns,
    metric_sums: MetricSums,
    detectors: &'b mut [Box<dyn Detector>],
}

/// Summarizes `file` into the result, `process_table` and `detectors`, and calls `progress` with values from 0 to 1.
pub fn summarize_recording<'a>(
    file_index: usize,
    file: &'a Recording,
    coverage: SummaryScope,
    options: PassOptions,
    process_table: &mut ProcessTable,
    detectors: &mut [Box<dyn Detector>],
    progress: &mut impl FnMut(f64),
) -> Result<RecordingSummary<'a>> {
    let PassOptions { resolutions, selector, keeps_state_totals } = options;
    let state_totals = keeps_state_totals.then(|| StateTotalsBuilder::new(resolutions));
    let description = file.description();
    let capabilities = file.get_capabilities();
    let time = resolutions.get_range().intersect(file.get_time());
    let total_count =
        if description.cpus.is_empty() { 0 } else { resolutions.count_steps(resolutions.total_load_step) };
    let summary = RecordingSummary {
        file_index,
        file,
        description,
        capabilities,
        time,
        cpus: description.cpus.iter().map(|cpu| CpuSums::new(file_index, file, cpu, resolutions)).collect(),
        total_loads: vec![LoadSum::default(); total_count],
        command: None,
        command_threads: BTreeMap::new(),
        times_by_cpu: BTreeMap::new(),
        throttling: BTreeMap::new(),
        has_long_waits: false,
        account: AccountSummary::default(),
        marks: Vec::new(),
        metrics: Vec::new(),
    };
    let mut pass = Pass {
        summary,
        resolutions,
        coverage,
        window: BinWindow::new(resolutions.create_grid(resolutions.bin_length), &description.cpus),
        tasks: TaskTimeSums::new(file_index, file, coverage, resolutions, process_table),
        account: (coverage != SummaryScope::Remainder)
            .then(|| Account::new(file_index, file, time, selector).with_state_totals(state_totals)),
        command: capabilities.has_command.then(|| CommandSums::new(file_index, file, resolutions)),
        counters: CounterColumns::new(description, resolutions),
        metric_sums: MetricSums::default(),
        detectors,
    };
    pass.close_bins(time.start);
    let max_bins_per_cpu = (MAX_OPEN_BIN_COUNT / description.cpus.len().max(1) as u64).max(1_000);
    let mut decoder = EventDecoder::default();
    for chunk in file.iter_chunks(time) {
        let chunk = chunk?;
        let overlap = chunk.get_time().intersect(time);
        pass.start_chunk(&chunk);
        for (_, range) in (BinGrid { origin: overlap.start, step: resolutions.bin_length.multiply(max_bins_per_cpu) })
            .split_range(overlap)
        {
            pass.start_range(range);
            decoder.decode(&chunk, range, |event| pass.handle_event(event, &chunk, range));
            pass.tasks.flush_pending();
        }
        pass.finish_chunk(&chunk);
        progress((overlap.end - time.start).percent_of(time.get_length()) / 100.0);
    }
    if !time.is_empty() {
        let mut decoder = EventDecoder::default();
        visit_later_chunks(file, time.end, |chunk| {
            pass.start_chunk(chunk);
            decoder.decode(chunk, TimeRange::from_start(time.end), |event| pass.handle_later_event(event, chunk));
            pass.tasks.flush_pending();
            pass.finish_chunk(chunk);
        })?;
    }
    pass.finish()
}

/// Calls `visit` with the chunks that can hold the end of a wait or a sleep that started before `end`.
pub fn visit_later_chunks(file: &Recording, end: Timestamp, mut visit: impl FnMut(&Chunk)) -> Result<()> {
    if !file.get_capabilities().has_timed_waits && !file.get_capabilities().has_states {
        return Ok(());
    }
    let mut byte_count = 0;
    for chunk in file.iter_chunks(TimeRange::from_length(end, MAX_LOOKAHEAD)) {
        let chunk = chunk?;
        visit(&chunk);
        byte_count += chunk.get_track_byte_count();
        if chunk.get_time().end >= end + BIN_CLOSE_DELAY && byte_count > MAX_LATER_BYTES {
            break;
        }
    }
    Ok(())
}

impl<'a> Pass<'a, '_> {
    fn start_chunk(&mut self, chunk: &Chunk) {
        let consumers = self.tasks.start_chunk(chunk);
        if let Some(account) = &mut self.account {
            account.start_chunk(chunk, &consumers, &mut self.tasks.process_table.consumer_table);
        }
    }

    fn finish_chunk(&mut self, chunk: &Chunk) {
        if let Some(account) = &mut self.account {
            account.finish_chunk(chunk, self.tasks.process_table);
        }
    }

    fn start_range(&mut self, range: TimeRange) {
        self.close_bins(range.start - BIN_CLOSE_DELAY);
        self.window.open_until(range.end);
        self.tasks.close_buckets(range.start);
        if let Some(command) = &mut self.command {
            command.add_known_time(range);
        }
    }

    /// Returns the parts of `range` and of the time before it in which this summary covers `cpu`.
    fn get_clip_ranges(&self, cpu: Option<u32>, range: TimeRange) -> ClipRanges {
        let mut wait_range = TimeRange::new(self.summary.time.start, range.end);
        if self.coverage == SummaryScope::Remainder {
            wait_range.start = wait_range.start.max(self.summary.file.get_covered_until(cpu));
        }
        ClipRanges { range: range.intersect(wait_range), wait_range }
    }

    fn handle_event(&mut self, event: &TraceEvent, chunk: &Chunk, range: TimeRange) {
        let clip = self.get_clip_ranges(event.get_cpu(), range);
        if clip.range.is_empty() {
            return;
        }
        self.add_times(event, chunk, clip);
        let summary = &mut self.summary;
        let has_all_switches = summary.capabilities.has_all_switches;
        match *event {
            TraceEvent::Segments { cpu, track, segments, .. } => {
                if let Some(row) = summary.get_cpu_row_mut(cpu) {
                    let is_counted = |segment: &&Segment| segment.is_switch && segment.time.start >= clip.range.start;
                    let switch_count = segments.iter().filter(is_counted).count() as u64;
                    row.switches = has_all_switches.then(|| row.switches.unwrap_or(0) + switch_count);
                    row.has_steal |= track.has_steal;
                }
            }
            TraceEvent::Poll(PollEvent { cpu, time, poll, .. }) if time.overlaps(clip.range) => {
                if let Some((row, times)) = summary.get_cpu_row_mut(cpu).zip(poll.times) {
                    row.has_steal |= times.steal.is_some();
                    row.has_irq |= times.irq.is_some();
                }
            }
            TraceEvent::Counts { counter, cpu, increments } => {
                let is_by_cpu = summary.description.counters.get(counter).is_some_and(|counter| counter.is_by_cpu);
                let is_selected = !is_by_cpu || cpu.is_none_or(|cpu| self.tasks.process_table.is_cpu_selected(cpu));
                if is_selected && !summary.description.metrics.is_empty() {
                    self.metric_sums.add_increments(counter, cpu, increments, clip.range);
                }
                let row = match cpu {
                    Some(cpu) => summary.get_cpu_row_mut(cpu).map(|cpu_row| &mut cpu_row.row),
                    None => self.command.as_mut().map(|command| &mut command.row.row),
                };
                if let Some(row) = row {
                    self.counters.add_increments(row, counter, cpu, increments, clip.range);
                }
            }
            // One that spans several ranges is added in the first.
            TraceEvent::Throttle { time, throttle } if range.contains(time.start.max(summary.time.start)) => {
                add_throttle(&mut summary.throttling, time, throttle, summary.time);
            }
            TraceEvent::Mark { time, label } => summary.marks.push((time.to_offset(), label.into())),
            _ => {}
        }
        let context = PassContext { file: summary.file, resolutions: self.resolutions };
        for detector in self.detectors.iter_mut() {
            detector.handle_event(&context, event, chunk, range);
        }
    }

    /// Adds the part of any wait in `event` that precedes the end of the summary.
    fn handle_later_event(&mut self, event: &TraceEvent, chunk: &Chunk) {
        if let TraceEvent::Segments { .. } | TraceEvent::ThrottledWait { .. } | TraceEvent::MigratedWait { .. } = event
        {
            let end = self.summary.time.end;
            self.add_times(event, chunk, self.get_clip_ranges(event.get_cpu(), TimeRange::new(end, end)));
        }
    }

    fn add_times(&mut self, event: &TraceEvent, chunk: &Chunk, clip: ClipRanges) {
        self.window.handle_event(event, clip, self.summary.capabilities);
        self.tasks.handle_event(event, clip);
        if let Some(command) = &mut self.command {
            command.handle_event(event, chunk, clip);
        }
        if let Some(account) = &mut self.account {
            account.handle_event(event, chunk, clip);
        }
        match *event {
            TraceEvent::Segments { cpu, segments, .. } => self.add_early_waits(cpu, segments, clip.wait_range),
            TraceEvent::ThrottledWait { time, wait_end, wait } => {
                let grid = self.resolutions.create_grid(self.resolutions.column_length);
                if let Some(cpu_row) = wait.cpu.and_then(|cpu| self.summary.get_cpu_row_mut(cpu)) {
                    grid.spread(
                        &mut cpu_row.row.columns,
                        wait.throttled,
                        time,
                        clip.select(wait_end),
                        |column, part| column.throttled += part.0 as f64,
                    );
                }
            }
            _ => {}
        }
    }

    /// Adds the parts of waits whose bins are already closed to the columns of `cpu`.
    fn add_early_waits(&mut self, cpu: u32, segments: &[Segment], wait_range: TimeRange) {
        let closed_range = TimeRange::new(wait_range.start, self.window.get_grid().origin.min(wait_range.end));
        let grid = self.resolutions.create_grid(self.resolutions.column_length);
        for segment in segments.iter().filter(|segment| segment.time.start - segment.wait < closed_range.end) {
            let early_range = segment.get_wait_range().intersect(closed_range);
            if !early_range.is_empty()
                && let Some(cpu_row) = self.summary.get_cpu_row_mut(cpu)
            {
                grid.for_each_bin(&mut cpu_row.row.columns, early_range, |column, part| {
                    column.wait += part.get_length().0 as f64
                });
                self.summary.has_long_waits = true;
            }
        }
    }

    fn close_bins(&mut self, end: Timestamp) {
        let summary = &mut self.summary;
        let context = PassContext { file: summary.file, resolutions: self.resolutions };
        self.window.close_until(end, |bins| {
            for (sums, (_, cpu_bins)) in summary.cpus.iter_mut().zip(&bins.cpus) {
                sums.add_bins(bins.first_index, cpu_bins, self.resolutions, &mut summary.total_loads);
            }
            for detector in self.detectors.iter_mut() {
                detector.handle_bins(&context, bins);
            }
        });
    }

    fn finish(mut self) -> Result<RecordingSummary<'a>> {
        self.close_bins(self.summary.time.end + self.resolutions.bin_length);
        let mut summary = self.summary;
        summary.metrics = self.metric_sums.evaluate(summary.file_index, summary.description, summary.time.get_length());
        for sums in &mut summary.cpus {
            sums.finish();
            self.counters.estimate_clocked_time(&mut sums.row.row, summary.description.cycles_in_idle);
        }
        if let Some(command) = self.command {
            let mut command = command.finish();
            command.has_gaps |= summary.get_damaged_time() > Nanos::ZERO;
            self.counters.estimate_clocked_time(&mut command.row, CyclesInIdle::Stops);
            summary.command = Some(command);
        }
        if let Some(account) = self.account {
            summary.account = account.finish(&mut self.tasks.process_table.consumer_table)?;
        }
        self.tasks.finish(&mut summary);
        Ok(summary)
    }
}
