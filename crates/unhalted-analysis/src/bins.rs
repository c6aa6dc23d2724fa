//! Sums each CPU's events in bins of a fixed length, usually 1 ms, for a moving window of time.
//!
//! Segments fill the bins exactly. Polls supply only what the segments lack, spread evenly. A wait is reported when it
//! ends, so it is added to earlier bins as far as those are still open.

use std::collections::BTreeMap;
use unhalted_model::{Capabilities, CpuSet, CpuState, Nanos, PollEvent, Segment, TimeRange, Timestamp, TraceEvent};

/// One CPU's times in one bin, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct TimeBin {
    /// The time for which the usage is known.
    pub known: u32,
    /// The part of `known` for which only the mean of a longer range is known.
    pub coarse: u32,
    pub busy: u32,
    pub steal: u32,
    pub irq: u32,
    /// Summed over the tasks that waited.
    pub wait: u32,
    /// The part of `wait` that was due to a CPU quota.
    pub throttled: u32,
    /// The command's run time, if only its switches were recorded.
    pub command: u32,
}

impl TimeBin {
    /// Whether busy time and steal fill 90% of it, so that a task that woke would have had to wait.
    #[inline]
    pub fn is_saturated(&self) -> bool {
        self.known > 0 && u64::from(self.busy + self.steal) * 10 >= u64::from(self.known) * 9
    }

    #[inline]
    pub fn get_idle(&self) -> u32 {
        self.known.saturating_sub(self.busy + self.steal)
    }

    /// Returns the time that tasks spent in its run queue.
    #[inline]
    pub fn get_runnable(&self) -> u32 {
        self.wait.saturating_sub(self.throttled)
    }

    /// Adds a `segment` that lies within the bin. This cannot overflow, since a bin is at most a second.
    #[inline]
    fn add_segment(&mut self, segment: &Segment) {
        let length = segment.time.get_length().0 as u32;
        self.known += length;
        self.busy += (segment.run.0 + segment.irq.0) as u32;
        self.irq += segment.irq.0 as u32;
        self.steal += segment.steal.0 as u32;
        if segment.state == CpuState::SwitchesLost {
            self.coarse += length;
        }
    }
}

#[inline]
pub fn add_saturating(sum: &mut u32, time: Nanos) {
    *sum = sum.saturating_add(time.0.min(u32::MAX.into()) as u32);
}

/// Divides the time from `origin` into bins of length `step`.
#[derive(Clone, Copy, Debug)]
pub struct BinGrid {
    pub origin: Timestamp,
    pub step: Nanos,
}

impl BinGrid {
    #[inline]
    pub fn get_index(self, time: Timestamp) -> usize {
        ((time - self.origin).0 / self.step.0) as usize
    }

    #[inline]
    pub fn get_range(self, index: usize) -> TimeRange {
        TimeRange::from_length(self.origin + self.step.multiply(index as u64), self.step)
    }

    /// Returns the index of each bin that `time` overlaps, and the part of `time` in it.
    #[inline]
    pub fn split_range(self, time: TimeRange) -> impl Iterator<Item = (usize, TimeRange)> {
        let first_index = if time.is_empty() { 0 } else { self.get_index(time.start) };
        let parts = (first_index..).map(move |index| (index, self.get_range(index).intersect(time)));
        parts.take_while(|(_, part)| !part.is_empty())
    }

    /// Calls `visit` with each of `bins` that `time` overlaps, and the part of `time` in it.
    #[inline]
    pub fn for_each_bin<T>(self, bins: &mut [T], time: TimeRange, mut visit: impl FnMut(&mut T, TimeRange)) {
        for (index, part) in self.split_range(time) {
            let Some(bin) = bins.get_mut(index) else { break };
            visit(bin, part);
        }
    }

    /// Spreads `amount` evenly over `time`, and passes what falls in `range` to `add`, one of `bins` at a time.
    #[inline]
    pub fn spread<T>(
        self,
        bins: &mut [T],
        amount: Nanos,
        time: TimeRange,
        range: TimeRange,
        mut add: impl FnMut(&mut T, Nanos),
    ) {
        if amount > Nanos::ZERO {
            self.for_each_bin(bins, time.intersect(range), |bin, part| add(bin, time.prorate(amount, part)));
        }
    }
}

/// The parts of an event that are summed.
#[derive(Clone, Copy, Debug)]
pub struct ClipRanges {
    /// For everything but the waits of segments.
    pub range: TimeRange,
    /// For those waits. It starts earlier, since a wait precedes its segment.
    pub wait_range: TimeRange,
}

impl ClipRanges {
    /// Returns the range for a throttled wait that has `wait_end`.
    #[inline]
    pub fn select(self, wait_end: Option<Timestamp>) -> TimeRange {
        if wait_end.is_some() { self.wait_range } else { self.range }
    }
}

/// Bins that receive no further events.
pub struct ClosedBins<'a> {
    /// It starts at the first of these bins.
    pub grid: BinGrid,
    /// The index of that bin in the grid that the window was created with.
    pub first_index: usize,
    /// Each CPU and its bins, sorted by CPU. All have the same number.
    pub cpus: Vec<(u32, &'a [TimeBin])>,
}

/// The open bins of each CPU.
pub struct BinWindow {
    /// It starts at the first open bin.
    grid: BinGrid,
    first_index: usize,
    bin_count: usize,
    bins_by_cpu: BTreeMap<u32, Vec<TimeBin>>,
}

impl BinWindow {
    pub fn new(grid: BinGrid, cpus: &CpuSet) -> Self {
        Self { grid, first_index: 0, bin_count: 0, bins_by_cpu: cpus.iter().map(|cpu| (cpu, Vec::new())).collect() }
    }

    /// Returns the grid that starts at the first open bin.
    pub fn get_grid(&self) -> BinGrid {
        self.grid
    }

    pub fn add_cpu(&mut self, cpu: u32) {
        self.bins_by_cpu.entry(cpu).or_insert_with(|| vec![TimeBin::default(); self.bin_count]);
    }

    /// Returns the open bins of `cpu`, which are none if it has not been added.
    pub fn get_bins(&mut self, cpu: u32) -> &mut [TimeBin] {
        self.bins_by_cpu.get_mut(&cpu).map_or(&mut [], |bins| bins)
    }

    /// Opens the bins that start before `end`.
    pub fn open_until(&mut self, end: Timestamp) {
        self.bin_count = self.grid.get_index(end - Nanos(1)) + 1;
        for bins in self.bins_by_cpu.values_mut() {
            bins.resize(self.bin_count, TimeBin::default());
        }
    }

    /// Passes the open bins that end by `time` to `visit`, and removes them.
    pub fn close_until(&mut self, time: Timestamp, visit: impl FnOnce(&ClosedBins)) {
        let elapsed_count = self.grid.get_index(time);
        let closed_count = elapsed_count.min(self.bin_count);
        if closed_count > 0 {
            let cpus = self.bins_by_cpu.iter().map(|(cpu, bins)| (*cpu, &bins[..closed_count])).collect();
            visit(&ClosedBins { grid: self.grid, first_index: self.first_index, cpus });
        }
        for bins in self.bins_by_cpu.values_mut() {
            bins.drain(..closed_count);
        }
        self.bin_count -= closed_count;
        self.first_index += elapsed_count;
        self.grid.origin = self.grid.get_range(elapsed_count).start;
    }

    pub fn handle_event(&mut self, event: &TraceEvent, clip: ClipRanges, capabilities: &Capabilities) {
        let grid = self.grid;
        let Some(bins) = event.get_cpu().and_then(|cpu| self.bins_by_cpu.get_mut(&cpu)) else { return };
        match *event {
            TraceEvent::Segments { segments, .. } if capabilities.has_all_switches => {
                add_segments(bins, grid, segments, clip)
            }
            TraceEvent::Segments { segments, .. } => {
                for segment in segments {
                    grid.spread(bins, segment.run, segment.time, clip.range, |bin, run| {
                        add_saturating(&mut bin.command, run)
                    });
                }
            }
            TraceEvent::Poll(poll) => add_poll(bins, grid, poll, clip.range, capabilities),
            TraceEvent::TaskTime { time, delta } => {
                grid.spread(bins, delta.get_times().wait, time, clip.range, |bin, wait| {
                    add_saturating(&mut bin.wait, wait)
                });
            }
            TraceEvent::ThrottledWait { time, wait_end, wait } => {
                let range = clip.select(wait_end).intersect(TimeRange::from_start(grid.origin));
                grid.spread(bins, wait.throttled, time, range, |bin, part| add_saturating(&mut bin.throttled, part));
            }
            _ => {}
        }
    }
}

fn add_segments(bins: &mut [TimeBin], grid: BinGrid, segments: &[Segment], clip: ClipRanges) {
    let mut index = 0;
    let mut bin_range = TimeRange::default();
    for segment in segments.iter().filter(|segment| segment.state != CpuState::Unknown) {
        if segment.time.start >= bin_range.end {
            index = grid.get_index(segment.time.start);
            bin_range = grid.get_range(index).intersect(clip.range);
        }
        let wait_range = segment.get_wait_range();
        // Most segments lie within one bin, together with their wait.
        if let Some(bin) = bins.get_mut(index)
            && bin_range.contains_range(TimeRange::new(wait_range.start, segment.time.end))
        {
            add_saturating(&mut bin.wait, wait_range.get_length());
            bin.add_segment(segment);
            continue;
        }
        let wait_range = wait_range.intersect(clip.wait_range);
        grid.for_each_bin(bins, wait_range, |bin, part| add_saturating(&mut bin.wait, part.get_length()));
        grid.for_each_bin(bins, segment.time.intersect(clip.range), |bin, part| bin.add_segment(&segment.clip(part)));
    }
}

/// Adds the part of `event` in `range`, as far as the CPU's segments lack it. Those must have been added.
fn add_poll(bins: &mut [TimeBin], grid: BinGrid, event: PollEvent, range: TimeRange, capabilities: &Capabilities) {
    let PollEvent { time, poll, .. } = event;
    let Some(times) = poll.times else { return };
    let track = event.track.filter(|_| capabilities.has_all_switches);
    let mut steal =
        if track.is_some_and(|track| track.has_steal) { Nanos::ZERO } else { times.steal.unwrap_or_default() };
    // Segments without steal include what was stolen from their tasks, and the poll's busy time does not.
    if track.is_some() && steal > Nanos::ZERO {
        let overlap = time.intersect(range);
        let mut segment_busy = Nanos::ZERO;
        grid.for_each_bin(bins, overlap, |bin, _| segment_busy += Nanos(bin.busy.into()));
        let stolen_from_tasks = time.prorate(steal, range).min(segment_busy - time.prorate(times.busy, range));
        grid.for_each_bin(bins, overlap, |bin, _| {
            let part = stolen_from_tasks.scale_by_ratio(Nanos(bin.busy.into()), segment_busy);
            bin.busy -= part.0 as u32;
            add_saturating(&mut bin.steal, part);
        });
        steal = steal - stolen_from_tasks.scale_by_ratio(time.get_length(), overlap.get_length());
    }
    let mut spread = |amount: Nanos, get_field: fn(&mut TimeBin) -> &mut u32| {
        grid.spread(bins, amount.min(time.get_length()), time, range, |bin, part| add_saturating(get_field(bin), part));
    };
    if track.is_none() {
        spread(poll.length, |bin| &mut bin.known);
        spread(poll.length, |bin| &mut bin.coarse);
        spread(times.busy, |bin| &mut bin.busy);
    }
    spread(steal, |bin| &mut bin.steal);
    if track.is_none() || !capabilities.has_timed_interrupts {
        spread(times.irq.unwrap_or_default(), |bin| &mut bin.irq);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use unhalted_model::{Capabilities, CpuTimes, Nanos, Poll, PollEvent, Source, TimeRange, Timestamp, TrackInfo};

    #[test]
    fn polled_steal_reduces_busy_time() {
        let mut bins = [1_000, 0].map(|busy| TimeBin { known: 1_000, busy, ..TimeBin::default() });
        let times = CpuTimes { busy: Nanos(700), steal: Some(Nanos(400)), ..CpuTimes::default() };
        let poll = Poll { length: Nanos(2_000), source: Source::Perf, times: Some(times), tick_busy: None };
        let time = TimeRange::from_length(Timestamp(0), poll.length);
        let event = PollEvent { cpu: 0, time, poll: &poll, track: Some(TrackInfo { has_steal: false }) };
        let capabilities = Capabilities { has_all_switches: true, ..Capabilities::default() };
        add_poll(&mut bins, BinGrid { origin: time.start, step: Nanos(1_000) }, event, time, &capabilities);
        assert_eq!(bins.map(|bin| (bin.busy, bin.steal)), [(700, 350), (0, 50)]);
    }
}
