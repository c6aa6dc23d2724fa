//! `--format json` and `--format csv`, which have the same fields whatever the other options are.

use super::lines::{Line, LineMetric, Summary};
use super::{Breakdown, Period, Printer, Style};
use crate::views::table::{format_csv, format_json_lines};
use serde_json::{Value, json};
use std::io;
use unhalted_collect::Status;

const CSV_KEYS: [&str; 19] = [
    "event",
    "value",
    "unit",
    "coverage_pct",
    "cpu",
    "time_ns",
    "interval_ns",
    "spread_pct",
    "metric",
    "metric_unit",
    "partial",
    "note",
    "metric_name",
    "location",
    "cpu_count",
    "tid",
    "thread",
    "cgroup",
    "total",
];

/// Writes a record for each line, and then one for each of its named metrics.
pub fn write_records(out: &mut Vec<u8>, printer: &Printer, summary: &Summary, period: Period) -> io::Result<()> {
    let mut objects = Vec::new();
    for line in summary.iter_lines() {
        let serialize = |metric| serialize_record(&printer.breakdown, summary, line, metric, period);
        let derived = line.metrics.first().filter(|metric| metric.name.is_none());
        if !line.subject.is_metric && (!printer.options.is_metric_only || derived.is_some()) {
            objects.push(serialize(derived));
        }
        objects.extend(line.metrics.iter().filter(|metric| metric.name.is_some()).map(Some).map(serialize));
    }
    match printer.options.style {
        Style::Csv => out.extend(format_csv(&CSV_KEYS, printer.needs_headings, objects)?),
        _ => out.extend(format_json_lines(objects)),
    }
    Ok(())
}

fn serialize_record(
    breakdown: &Breakdown,
    summary: &Summary,
    line: &Line,
    metric: Option<&LineMetric>,
    period: Period,
) -> Value {
    // Serialize whole counts as integers, for parsers that distinguish them from floats.
    let to_json_number =
        |value: f64| if value.fract() == 0.0 && value < 2e18 { json!(value as u64) } else { json!(value) };
    let elapsed_ns = summary.elapsed_ns.get_mean().unwrap_or(0.0) as u64;
    let named_metric = metric.filter(|metric| metric.name.is_some());
    let metric_name = named_metric.and_then(|metric| metric.name.as_deref());
    let values = named_metric.map_or(&line.values, |metric| &metric.values);
    let coverage_pct = named_metric.map_or(line.get_coverage_pct(), LineMetric::get_coverage_pct);
    let note = values.get_mean().is_none().then(|| match &line.unsupported_reason {
        Some(reason) => format!("not supported: {reason}"),
        None => line.get_missing_label().trim_matches(['<', '>']).into(),
    });
    // A named metric's record has no count, so that a sum over the records has each count once.
    let counted_line = Some(line).filter(|_| metric_name.is_none());
    json!({
        "event": counted_line.map(|line| line.subject.name.as_str()),
        "value": counted_line.and_then(Line::get_value).map(to_json_number),
        "unit": counted_line.map(|line| line.subject.unit.as_str()),
        "coverage_pct": (line.status != Status::Unsupported).then(|| (coverage_pct * 100.0).round() / 100.0),
        "cpu": line.part.filter(|_| matches!(breakdown, Breakdown::Cpus(_))),
        "time_ns": if let Period::Interval(time) = period { time.as_nanos() as u64 } else { elapsed_ns },
        "interval_ns": summary.counted_ns.get_mean().unwrap_or(0.0) as u64,
        "spread_pct": values.get_standard_error_pct(),
        "metric": metric.and_then(|metric| metric.values.get_mean()),
        "metric_unit": metric.map(|metric| metric.unit),
        "partial": period == Period::Partial,
        "note": note,
        "metric_name": metric_name,
        "location": breakdown.has_locations().then(|| breakdown.format_label(line.part)),
        "cpu_count": line.cpu_count,
        "tid": line.part.filter(|_| matches!(breakdown, Breakdown::Threads { .. })),
        "thread": breakdown.get_thread_name(line.part),
        "cgroup": line.cgroup.as_deref(),
        "total": period == Period::Total,
    })
}
