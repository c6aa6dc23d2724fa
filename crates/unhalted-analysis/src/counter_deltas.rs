//! Sums a recording's counters over an interval, and derives the hardware metrics from them.

use unhalted_model::{Description, Hardware, Increment, Nanos, Role, TimeRange, Usage};

/// What one counter counted in one interval. Between two readings, counts are spread evenly.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct CounterDelta {
    /// Its index in [`Description::counters`].
    pub event: usize,
    /// Its CPU; `None` if it counted the command, or the machine as a whole.
    pub cpu: Option<u32>,
    /// The count before the counter's scale is applied; `None` is a gap.
    pub steps: Option<u64>,
    /// The share of the time, from 0 to 1, in which it ran. Below 1, the count is an estimate.
    pub coverage: f64,
}

struct CounterSum {
    cpu: Option<u32>,
    counter: usize,
    count: u64,
    covered_time: Nanos,
    min_coverage: u8,
}

impl CounterSum {
    fn new(cpu: Option<u32>, counter: usize) -> Self {
        Self { cpu, counter, count: 0, covered_time: Nanos::ZERO, min_coverage: 100 }
    }
}

/// The sums of the current interval, sorted by CPU and counter.
#[derive(Default)]
pub struct CounterSums(Vec<CounterSum>);

impl CounterSums {
    /// Adds the part of `increments` that falls in `range`.
    pub fn add(&mut self, counter: usize, cpu: Option<u32>, increments: &[(TimeRange, Increment)], range: TimeRange) {
        let index =
            self.0.binary_search_by_key(&(cpu, counter), |sum| (sum.cpu, sum.counter)).unwrap_or_else(|index| {
                self.0.insert(index, CounterSum::new(cpu, counter));
                index
            });
        let sum = &mut self.0[index];
        for &(time, increment) in increments {
            sum.count = sum.count.saturating_add(time.prorate(Nanos(increment.count), range).0);
            sum.covered_time += time.intersect(range).get_length();
            sum.min_coverage = sum.min_coverage.min(increment.coverage);
        }
    }

    /// Ends an interval of `length`. The result is sorted by CPU and counter.
    pub fn finish_interval(&mut self, length: Nanos) -> Vec<CounterDelta> {
        let mut deltas = Vec::with_capacity(self.0.len());
        for sum in &mut self.0 {
            let is_complete = sum.min_coverage > 0 && sum.covered_time >= length;
            let coverage = if is_complete { f64::from(sum.min_coverage) / 100.0 } else { 0.0 };
            deltas.push(CounterDelta {
                event: sum.counter,
                cpu: sum.cpu,
                steps: is_complete.then_some(sum.count),
                coverage,
            });
            *sum = CounterSum::new(sum.cpu, sum.counter);
        }
        deltas
    }
}

/// Returns those of an interval's `deltas` that are of `cpu`.
pub fn select_cpu_deltas(deltas: &[CounterDelta], cpu: u32) -> &[CounterDelta] {
    let find_start = |cpu| deltas.partition_point(|delta| delta.cpu < Some(cpu));
    &deltas[find_start(cpu)..find_start(cpu + 1)]
}

/// Returns `usage` with the hardware metrics that follow from its CPU's `deltas`.
pub fn add_hardware_metrics(usage: Usage, deltas: &[CounterDelta], description: &Description) -> Usage {
    let find_delta = |role| deltas.iter().find(|delta| description.counters[delta.event].role == Some(role));
    let get_count = |role| find_delta(role)?.steps;
    let by_mode = get_count(Role::UserCycles).zip(get_count(Role::KernelCycles));
    let Some(cycles) = by_mode.map(|(user, kernel)| user.saturating_add(kernel)).or(get_count(Role::Cycles)) else {
        return usage;
    };
    let hardware = Hardware {
        span: usage.span,
        cycles,
        user_cycles: by_mode.map_or(0, |(user, _)| user),
        instructions: get_count(Role::Instructions),
        coverage: find_delta(Role::UserCycles).or(find_delta(Role::Cycles)).map_or(0.0, |delta| delta.coverage),
        ..Hardware::default()
    };
    let reference_time = get_count(Role::ReferenceCycles)
        .filter(|count| description.reference_hz > 0 && (*count > 0 || cycles == 0))
        .map(|count| Nanos(count).scale_by_ratio(Nanos(1_000_000_000), Nanos(description.reference_hz)));
    let hardware = hardware.with_unhalted_time(&usage, reference_time, description.cycles_in_idle);
    if by_mode.is_some() { hardware.split(usage) } else { Usage { hardware: Some(hardware), ..usage } }
}
