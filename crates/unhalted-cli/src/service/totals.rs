//! The running totals since the start of the service. None of them ever decreases.

use std::collections::BTreeMap;
use unhalted_analysis::ThrottledRanges;
use unhalted_analysis::bins::{BinGrid, BinWindow, ClipRanges, TimeBin, add_saturating};
use unhalted_analysis::detectors::{burst, steal};
use unhalted_analysis::episodes::{Episode, EpisodeLimits, OpenEpisode};
use unhalted_format::Chunk;
use unhalted_model::{
    Capabilities, CpuSet, Description, Loss, Nanos, PollEvent, Segment, ThrottledWait, TimeRange, Timestamp,
    TraceEvent, Usage,
};

pub const BIN_LENGTH: Nanos = Nanos::from_millis(1);
/// After the process was stopped, only this much of the end of its chunk is divided into bins.
const MAX_BINNED_TIME: Nanos = Nanos::from_millis(5_000);
const EPISODE_BOUNDS_SECONDS: &[f64] = &[0.005, 0.02, 0.1, 0.5, 2.0];
const LATENCY_BOUNDS_SECONDS: &[f64] =
    &[0.00001, 0.00005, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1.0];
const FIRST_LATENCY_BOUND: Nanos = Nanos((LATENCY_BOUNDS_SECONDS[0] * 1e9) as u64);
const LOAD_BOUNDS: &[f64] = &[0.1, 0.5, 0.9, 0.99];
/// The machine's throttled time is binned as that of this CPU, in a window of its own.
const THROTTLE_CPU: u32 = 0;

#[derive(Clone, Debug)]
pub struct Histogram {
    /// Ascending.
    pub bounds: &'static [f64],
    /// For each bound, the observations up to it and above the previous one; and last, those above all bounds.
    pub counts: Vec<u64>,
    pub sum: f64,
}

impl Histogram {
    fn new(bounds: &'static [f64]) -> Self {
        Self { bounds, counts: vec![0; bounds.len() + 1], sum: 0.0 }
    }

    fn observe(&mut self, value: f64) {
        self.counts[self.bounds.iter().take_while(|bound| value > **bound).count()] += 1;
        self.sum += value;
    }

    /// Adds a bin of `cpu` to `open`, and observes the cost of the episode that this ends.
    #[inline]
    fn observe_episode(
        &mut self,
        open: &mut OpenEpisode,
        limits: EpisodeLimits,
        cpu: u32,
        time: TimeRange,
        cost: Option<Nanos>,
    ) {
        let ended = match cost {
            Some(cost) => open.extend_with(Episode { cpu, time, cost }, limits),
            None => open.close_if_expired(time.end, limits),
        };
        if let Some(episode) = ended {
            self.observe(episode.cost.0 as f64 / 1e9);
        }
    }
}

/// The part of a wait that preceded the chunk in which it ended, or the throttled part of that.
#[derive(Clone, Copy, Debug)]
pub struct EarlyWait {
    pub time: TimeRange,
    pub is_throttled: bool,
}

#[derive(Clone, Debug, Default)]
pub struct EarlyWaits(Vec<EarlyWait>);

impl EarlyWaits {
    /// Adds the part of `time` that precedes `origin`, the start of the open bins.
    #[inline]
    pub fn add(&mut self, time: TimeRange, origin: Timestamp, is_throttled: bool) {
        let time = TimeRange::new(time.start, time.end.min(origin));
        if !time.is_empty() {
            self.0.push(EarlyWait { time, is_throttled });
        }
    }

    /// Removes and returns them. A throttled part is subtracted from its wait, so it comes after that.
    pub fn take_sorted(&mut self) -> Vec<EarlyWait> {
        self.0.sort_by_key(|wait| wait.is_throttled);
        std::mem::take(&mut self.0)
    }
}

/// One CPU's totals. `None` is a value that the source has never reported.
#[derive(Clone, Debug, Default)]
pub struct CpuTotals {
    /// The sum of user, system, interrupt and unsplit time.
    pub busy: Nanos,
    pub user: Option<Nanos>,
    pub system: Option<Nanos>,
    pub irq: Option<Nanos>,
    pub unsplit: Nanos,
    pub steal: Option<Nanos>,
    pub idle: Nanos,
    /// Time without data, as while the CPU is offline.
    pub gap: Nanos,
    /// Time that tasks waited for it.
    pub wait: Option<Nanos>,
    /// The part of `wait` that was due to a CPU quota.
    pub throttled_wait: Option<Nanos>,
    pub switch_count: Option<u64>,
    /// The busy share of each millisecond.
    pub load: Option<Histogram>,
    /// The raw count of each counter, by its index in the description.
    pub counts: BTreeMap<usize, u64>,
    /// A poll is received before its chunk is complete, and again with the chunk.
    polled_until: Timestamp,
    early_waits: EarlyWaits,
    open_burst: OpenEpisode,
    open_steal: OpenEpisode,
}

impl CpuTotals {
    fn new(capabilities: &Capabilities) -> Self {
        Self {
            wait: capabilities.has_waits.then_some(Nanos::ZERO),
            throttled_wait: capabilities.has_throttled_waits.then_some(Nanos::ZERO),
            switch_count: capabilities.has_all_switches.then_some(0),
            load: capabilities.has_all_switches.then(|| Histogram::new(LOAD_BOUNDS)),
            ..Self::default()
        }
    }
}

/// Returns the part of `chunk` that is divided into bins.
pub fn get_binned_range(chunk: &Chunk) -> TimeRange {
    chunk.get_time().intersect(TimeRange::from_start(chunk.get_time().end - MAX_BINNED_TIME))
}

pub struct Totals {
    /// Every CPU that has been online.
    pub cpus: BTreeMap<u32, CpuTotals>,
    /// The seconds for which a CPU was saturated without a break, as a report's bursts are measured.
    pub bursts: Option<Histogram>,
    /// The seconds stolen in each episode.
    pub steal_episodes: Histogram,
    /// Whether steal is timed. Polled steal is spread over its poll, which would make one long episode of many short ones.
    pub has_timed_steal: bool,
    /// The seconds of each wait for a CPU, without its throttled part.
    pub latencies: Option<Histogram>,
    /// Those of the current chunk.
    pub throttled_ranges: ThrottledRanges,
    /// Time that cgroups were throttled by their quotas.
    pub throttled: Option<Nanos>,
    /// CPU time whose switches were lost, and whose totals were kept.
    pub coarse: Nanos,
    capabilities: Capabilities,
    window: BinWindow,
    throttle_window: BinWindow,
}

impl Totals {
    pub fn new(description: &Description) -> Self {
        let capabilities = Capabilities::from_description(description);
        let grid = BinGrid { origin: Timestamp(description.start_monotonic_ns), step: BIN_LENGTH };
        Self {
            cpus: description.cpus.iter().map(|cpu| (cpu, CpuTotals::new(&capabilities))).collect(),
            bursts: capabilities.has_all_switches.then(|| Histogram::new(EPISODE_BOUNDS_SECONDS)),
            steal_episodes: Histogram::new(EPISODE_BOUNDS_SECONDS),
            has_timed_steal: false,
            latencies: capabilities.has_timed_waits.then(|| Histogram::new(LATENCY_BOUNDS_SECONDS)),
            throttled_ranges: ThrottledRanges::default(),
            throttled: capabilities.has_throttling.then_some(Nanos::ZERO),
            coarse: Nanos::ZERO,
            capabilities,
            window: BinWindow::new(grid, &description.cpus),
            throttle_window: BinWindow::new(grid, &CpuSet::from_iter([THROTTLE_CPU])),
        }
    }

    fn get_cpu_totals(&mut self, cpu: u32) -> &mut CpuTotals {
        self.cpus.entry(cpu).or_insert_with(|| {
            self.window.add_cpu(cpu);
            CpuTotals::new(&self.capabilities)
        })
    }

    /// Adds the poll, unless it has been added.
    pub fn handle_poll(&mut self, PollEvent { cpu, time, poll, .. }: PollEvent) {
        let totals = self.get_cpu_totals(cpu);
        if time.end <= totals.polled_until {
            return;
        }
        totals.polled_until = time.end;
        let Some(times) = poll.times else {
            totals.gap += poll.length;
            return;
        };
        let usage = Usage::new(poll.length, times.steal, times.busy, times.irq).with_user(times.user);
        totals.busy += usage.busy;
        totals.idle += usage.idle;
        totals.unsplit += usage.unsplit();
        let sums = [&mut totals.user, &mut totals.system, &mut totals.irq, &mut totals.steal];
        for (sum, time) in sums.into_iter().zip([usage.user, usage.system, usage.irq, usage.steal]) {
            if let Some(time) = time {
                *sum.get_or_insert_default() += time;
            }
        }
    }

    pub fn start_chunk(&mut self, chunk: &Chunk) {
        let binned_range = get_binned_range(chunk);
        for window in [&mut self.window, &mut self.throttle_window] {
            window.close_until(binned_range.start, |_| {});
            window.open_until(binned_range.end);
        }
        self.throttled_ranges.clear();
    }

    /// `visit_bins` receives each CPU's complete bins and early waits, and with no CPU, bins that have only the machine's
    /// throttled time.
    pub fn finish_chunk(
        &mut self,
        chunk: &Chunk,
        mut visit_bins: impl FnMut(Option<u32>, BinGrid, &[TimeBin], &[EarlyWait]),
    ) {
        let chunk_time = chunk.get_time();
        self.window.close_until(chunk_time.end, |closed| {
            for ((&cpu, totals), &(_, bins)) in self.cpus.iter_mut().zip(&closed.cpus) {
                for (index, bin) in bins.iter().enumerate() {
                    let time = closed.grid.get_range(index);
                    if let Some(load) =
                        totals.load.as_mut().filter(|_| u64::from(bin.known) == BIN_LENGTH.0 && bin.coarse == 0)
                    {
                        load.observe(f64::from(bin.busy) / BIN_LENGTH.0 as f64);
                    }
                    if let Some(bursts) = &mut self.bursts {
                        bursts.observe_episode(
                            &mut totals.open_burst,
                            burst::EPISODE_LIMITS,
                            cpu,
                            time,
                            burst::get_bin_cost(bin, BIN_LENGTH),
                        );
                    }
                    let steal_cost = steal::get_bin_cost(bin, BIN_LENGTH).filter(|_| self.has_timed_steal);
                    self.steal_episodes.observe_episode(
                        &mut totals.open_steal,
                        steal::EPISODE_LIMITS,
                        cpu,
                        time,
                        steal_cost,
                    );
                }
                visit_bins(Some(cpu), closed.grid, bins, &totals.early_waits.take_sorted());
            }
        });
        self.throttle_window.close_until(chunk_time.end, |closed| visit_bins(None, closed.grid, closed.cpus[0].1, &[]));
    }

    pub fn handle_event(&mut self, event: &TraceEvent, chunk: &Chunk) {
        let chunk_time = chunk.get_time();
        let binned_range = get_binned_range(chunk);
        self.throttled_ranges.handle_event(event);
        if let Some(cpu) = event.get_cpu() {
            if let Some(wait) = &mut self.get_cpu_totals(cpu).wait {
                event.visit_task_times(chunk_time, |_, _, times| *wait += times.wait);
            }
            let wait_range = TimeRange::new(Timestamp(0), binned_range.end);
            self.window.handle_event(event, ClipRanges { range: binned_range, wait_range }, &self.capabilities);
        }
        event.visit_losses(chunk_time, &self.capabilities, |_, time, loss| {
            if loss == Loss::Switches {
                self.coarse += time.get_length();
            }
        });
        match *event {
            TraceEvent::Segments { cpu, track, segments, .. } => {
                self.has_timed_steal |= track.has_steal && self.capabilities.has_timed_interrupts;
                self.handle_segments(cpu, segments);
            }
            TraceEvent::ThrottledWait { time, wait_end, wait: &ThrottledWait { cpu: Some(cpu), throttled, .. } } => {
                let origin = self.window.get_grid().origin;
                let totals = self.get_cpu_totals(cpu);
                totals.throttled_wait = totals.throttled_wait.map(|sum| sum + throttled);
                if wait_end.is_some() {
                    totals.early_waits.add(time, origin, true);
                }
            }
            TraceEvent::Poll(poll) => self.handle_poll(poll),
            TraceEvent::Throttle { time, throttle } => {
                self.throttled = self.throttled.map(|sum| sum + throttle.throttled);
                let grid = self.throttle_window.get_grid();
                let bins = self.throttle_window.get_bins(THROTTLE_CPU);
                grid.spread(bins, throttle.throttled, time, binned_range, |bin, part| {
                    add_saturating(&mut bin.throttled, part)
                });
            }
            TraceEvent::Counts { counter, cpu: Some(cpu), increments } => {
                let count = self.get_cpu_totals(cpu).counts.entry(counter).or_default();
                *count = increments.iter().fold(*count, |sum, (_, increment)| sum.saturating_add(increment.count));
            }
            _ => {}
        }
    }

    fn handle_segments(&mut self, cpu: u32, segments: &[Segment]) {
        if let Some(switch_count) = &mut self.get_cpu_totals(cpu).switch_count {
            *switch_count += segments.iter().filter(|segment| segment.is_switch).count() as u64;
        }
        if let Some(latencies) = &mut self.latencies {
            // Where switches are frequent, nearly all waits are in the first bucket.
            let mut short_count = 0;
            let mut short_sum = 0;
            for segment in segments.iter().filter(|segment| segment.cause.is_some() || segment.wait > Nanos::ZERO) {
                let throttled = self.throttled_ranges.find(cpu, segment).unwrap_or_default().get_length();
                let latency = segment.wait - throttled;
                if latency <= FIRST_LATENCY_BOUND {
                    short_count += 1;
                    short_sum += latency.0;
                } else {
                    latencies.observe(latency.0 as f64 * 1e-9);
                }
            }
            latencies.counts[0] += short_count;
            latencies.sum += short_sum as f64 * 1e-9;
        }
        let origin = self.window.get_grid().origin;
        let early_waits = &mut self.get_cpu_totals(cpu).early_waits;
        for segment in segments {
            early_waits.add(segment.get_wait_range(), origin, false);
        }
    }
}
