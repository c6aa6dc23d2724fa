//! Evaluates a recording's metrics over the whole time of a report.

use std::collections::BTreeMap;
use unhalted_model::{Description, Increment, Nanos, TimeRange};

/// One metric of one recording, over all its CPUs or its command.
#[derive(Clone, Debug)]
pub struct MetricTotal {
    /// The recording's index.
    pub file: usize,
    pub name: String,
    pub unit: String,
    /// Whether it covers everything on the recorded CPUs, and so is not the value of a rank.
    pub is_by_cpu: bool,
    pub value: Option<f64>,
    /// The lowest share of the time, from 0 to 1, in which one of its counters ran. Below 1, the value is an estimate.
    pub coverage: f64,
}

#[derive(Default)]
struct SeriesSum {
    count: f64,
    total_ns: f64,
    /// The time outside gaps.
    known_ns: f64,
    running_ns: f64,
}

/// The sums by counter and CPU.
#[derive(Default)]
pub struct MetricSums(BTreeMap<(usize, Option<u32>), SeriesSum>);

impl MetricSums {
    /// Adds the part of `increments` that falls in `range`.
    pub fn add_increments(
        &mut self,
        counter: usize,
        cpu: Option<u32>,
        increments: &[(TimeRange, Increment)],
        range: TimeRange,
    ) {
        let sum = self.0.entry((counter, cpu)).or_default();
        for &(time, increment) in increments {
            let length_ns = time.intersect(range).get_length().0 as f64;
            sum.count += time.prorate(Nanos(increment.count), range).0 as f64;
            sum.total_ns += length_ns;
            sum.known_ns += if increment.coverage > 0 { length_ns } else { 0.0 };
            sum.running_ns += length_ns * f64::from(increment.coverage.min(100)) / 100.0;
        }
    }

    /// Returns the count of `counter`, extrapolated over each CPU's gaps, and its coverage.
    fn get_total(&self, counter: usize) -> Option<(f64, f64)> {
        let sums = self.0.range((counter, None)..=(counter, Some(u32::MAX))).map(|(_, sum)| sum);
        let total_ns: f64 = sums.clone().map(|sum| sum.total_ns).sum();
        let running_ns: f64 = sums.clone().map(|sum| sum.running_ns).sum();
        let count = sums.filter(|sum| sum.known_ns > 0.0).map(|sum| sum.count * sum.total_ns / sum.known_ns).sum();
        (running_ns > 0.0).then(|| (count, running_ns / total_ns))
    }

    pub fn evaluate(&self, file: usize, description: &Description, elapsed: Nanos) -> Vec<MetricTotal> {
        let totals: Vec<_> = (0..description.counters.len()).map(|counter| self.get_total(counter)).collect();
        let get_total = |counter: usize| *totals.get(counter)?;
        let mut results = Vec::new();
        for metric in &description.metrics {
            let get_value = |counter| Some(get_total(counter)?.0 * description.counters[counter].scale);
            let coverages = metric.formula.iter_events().map(|counter| get_total(counter).map_or(0.0, |total| total.1));
            results.push(MetricTotal {
                file,
                name: metric.name.clone(),
                unit: metric.unit.clone(),
                is_by_cpu: metric
                    .formula
                    .iter_events()
                    .any(|counter| description.counters.get(counter).is_some_and(|counter| counter.is_by_cpu)),
                value: metric.formula.evaluate_metric(get_value, elapsed),
                coverage: coverages.fold(1.0, f64::min),
            });
        }
        results
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use unhalted_model::Timestamp;

    #[test]
    fn gap_is_extrapolated_and_lowers_coverage() {
        let create_range = |start, end| TimeRange::new(Timestamp(start), Timestamp(end));
        let increments = [
            (create_range(0, 10), Increment { count: 30, coverage: 50 }),
            (create_range(10, 20), Increment { count: 0, coverage: 0 }),
        ];
        let mut sums = MetricSums::default();
        sums.add_increments(0, Some(0), &increments, create_range(0, 20));
        sums.add_increments(1, None, &increments[1..], create_range(0, 20));
        assert_eq!([sums.get_total(0), sums.get_total(1)], [Some((60.0, 0.25)), None]);
    }
}
