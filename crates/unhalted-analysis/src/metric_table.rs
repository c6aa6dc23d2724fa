//! The table of a recording's metrics in each interval.

use crate::counter_deltas::CounterDelta;
use crate::resampler::Interval;
use crate::table::{Table, push_interval, push_origin};
use std::io;
use unhalted_model::metrics::Value;
use unhalted_model::{Description, RecordedMetric};

/// Writes a row for each metric: on each CPU that counted it, or once if it is the command's or the machine's.
pub fn write_metrics(table: &mut impl Table, interval: &Interval, description: &Description) -> io::Result<()> {
    for metric in &description.metrics {
        let is_by_cpu = |counter: usize| description.counters.get(counter).is_some_and(|counter| counter.is_by_cpu);
        if !metric.formula.iter_events().all(is_by_cpu) {
            write_row(table, interval, description, metric, None, &interval.counts)?;
            continue;
        }
        for deltas in interval.counts.chunk_by(|a, b| a.cpu == b.cpu) {
            // A hybrid processor's metric exists on one core type.
            if deltas.iter().any(|delta| Some(delta.event) == metric.formula.iter_events().next()) {
                write_row(table, interval, description, metric, deltas[0].cpu, deltas)?;
            }
        }
    }
    Ok(())
}

fn write_row(
    table: &mut impl Table,
    interval: &Interval,
    description: &Description,
    metric: &RecordedMetric,
    cpu: Option<u32>,
    deltas: &[CounterDelta],
) -> io::Result<()> {
    let select_deltas = |counter: usize| deltas.iter().filter(move |delta| delta.event == counter);
    let get_value = |counter| {
        select_deltas(counter).next()?;
        let count: Option<f64> = select_deltas(counter).map(|delta| Some(delta.steps? as f64)).sum();
        Some(count? * description.counters[counter].scale)
    };
    let value = metric.formula.evaluate_metric(get_value, interval.time.end - interval.time.start);
    let get_coverage = |counter| select_deltas(counter).map(|delta| delta.coverage).reduce(f64::min).unwrap_or(0.0);
    push_interval(table, interval, cpu);
    table.text(Some(&metric.name));
    table.value(value.map_or(Value::Unknown, Value::Real));
    table.text(Some(&metric.unit));
    table.value(Value::Real(100.0 * metric.formula.iter_events().map(get_coverage).fold(1.0, f64::min)));
    push_origin(table, description);
    table.end_row()
}
