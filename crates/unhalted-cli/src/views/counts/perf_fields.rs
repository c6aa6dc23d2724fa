//! The formats of `perf stat -x` and `perf stat -j`, which have the same fields in the same order.

use super::breakdown::{Breakdown, PartId};
use super::lines::{Line, LineMetric, Summary};
use super::{Period, Printer, format_timestamp};
use crate::text::{escape_control_chars, escape_csv_cell, escape_json};
use std::io::{self, Write};
use unhalted_collect::Status;

/// Returns the part to show for `line`. perf shows the wall time under the first one.
fn get_shown_part(breakdown: &Breakdown, line: &Line) -> PartId {
    let is_wall_time = line.subject.usual_name == Some("duration_time");
    if is_wall_time { breakdown.list_parts().pop_first().flatten() } else { line.part }
}

/// Returns the spread, which every line has if there are several runs.
fn get_spread_pct(summary: &Summary, line: &Line) -> Option<f64> {
    (summary.get_run_count() > 1).then(|| line.values.get_standard_error_pct().unwrap_or(0.0))
}

/// Returns the coverage. perf prints 100 for an event that is unsupported or was never enabled.
fn get_running_pct(summary: &Summary, line: &Line) -> f64 {
    let was_enabled = line.status != Status::Unsupported && summary.counted_ns.get_mean() != Some(0.0);
    if was_enabled { line.get_coverage_pct() } else { 100.0 }
}

/// Escapes a name that others can choose. perf's fields are not quoted, so it must not contain `separator`.
pub fn escape_field(text: &str, separator: &str) -> String {
    let escaped = escape_csv_cell(text);
    if separator.is_empty() { escaped } else { escaped.replace(separator, if separator == "_" { "-" } else { "_" }) }
}

/// Writes the fields that identify the interval and the part of `line`, each followed by `separator`.
pub fn write_separated_prefix(
    out: &mut Vec<u8>,
    printer: &Printer,
    separator: &str,
    line: &Line,
    period: Period,
) -> io::Result<()> {
    match period {
        Period::Interval(time) => write!(out, "{}{separator}", format_timestamp(time))?,
        Period::Total if printer.options.labels_total => write!(out, "{:>16}{separator}", "summary")?,
        _ => {}
    }
    if printer.breakdown.get_heading().is_some() {
        let label = printer.breakdown.format_label(get_shown_part(&printer.breakdown, line));
        write!(out, "{}{separator}", escape_field(&label, separator))?;
    }
    line.cpu_count.map_or(Ok(()), |cpu_count| write!(out, "{cpu_count}{separator}"))
}

pub fn write_separated(
    out: &mut Vec<u8>,
    printer: &Printer,
    separator: &str,
    summary: &Summary,
    period: Period,
) -> io::Result<()> {
    let write_metric = |out: &mut Vec<u8>, metric: Option<&LineMetric>| match metric.map(LineMetric::to_shown) {
        Some(metric) if metric.value.is_nan() => writeln!(out, "{separator}{}", metric.label),
        Some(metric) => writeln!(out, "{:.*}{separator}{}", metric.decimals, metric.value, metric.label),
        None => writeln!(out, "{separator}"),
    };
    for line in summary.iter_lines() {
        write_separated_prefix(out, printer, separator, line, period)?;
        match line.get_value() {
            Some(value) => write!(out, "{value:.*}", line.subject.decimals)?,
            None => write!(out, "{}", line.get_missing_label())?,
        }
        let unit = escape_control_chars(&line.subject.unit);
        let name = escape_control_chars(&line.subject.name);
        write!(out, "{separator}{unit}{separator}{name}{separator}")?;
        if printer.options.has_cgroups {
            write!(out, "{}{separator}", escape_field(line.cgroup.as_deref().unwrap_or_default(), separator))?;
        }
        let spread_pct = get_spread_pct(summary, line);
        if let Some(spread_pct) = spread_pct {
            write!(out, "{spread_pct:.2}%{separator}")?;
        }
        let running_ns = line.running_ns.get_mean().unwrap_or(0.0);
        write!(out, "{running_ns:.0}{separator}{:.2}{separator}", get_running_pct(summary, line))?;
        write_metric(out, line.get_inline_metrics().first())?;
        for metric in line.get_inline_metrics().iter().skip(1) {
            write_separated_prefix(out, printer, separator, line, period)?;
            let empty_field_count = 5 + usize::from(printer.options.has_cgroups) + usize::from(spread_pct.is_some());
            write!(out, "{}", separator.repeat(empty_field_count))?;
            write_metric(out, Some(metric))?;
        }
    }
    Ok(())
}

pub fn format_json_field(key: &str, text: &str) -> String {
    format!("{} : {}", escape_json(&key.into()), escape_json(&text.into()))
}

/// Returns the JSON fields that identify the interval and the part of `line`.
pub fn list_json_prefix(breakdown: &Breakdown, line: &Line, period: Period) -> Vec<String> {
    let mut fields = Vec::new();
    if let Period::Interval(time) = period {
        fields.push(format!(r#""interval" : {}"#, format_timestamp(time).trim_start()));
    }
    if let Some(key) = breakdown.get_heading() {
        let label = match (breakdown, get_shown_part(breakdown, line)) {
            (Breakdown::Cpus(_), Some(cpu)) => cpu.to_string(),
            (_, part) => breakdown.format_label(part),
        };
        fields.push(format_json_field(key, &label));
    }
    fields.extend(line.cpu_count.map(|cpu_count| format!(r#""aggregate-number" : {cpu_count}"#)));
    fields
}

pub fn write_json(out: &mut Vec<u8>, printer: &Printer, summary: &Summary, period: Period) -> io::Result<()> {
    let mut write_object = |mut fields: Vec<String>, metric: Option<&LineMetric>| {
        // In perf's format, a zero with an empty unit means that there is no metric.
        let (value, label) =
            metric.map(LineMetric::to_shown).map_or((0.0, "".into()), |shown| (shown.value, shown.label));
        let value = if value.is_nan() { r#""nan""#.into() } else { format!("{value:.6}") };
        fields.extend([format!(r#""metric-value" : {value}"#), format_json_field("metric-unit", &label)]);
        writeln!(out, "{{{}}}", fields.join(", "))
    };
    for line in summary.iter_lines() {
        let prefix = list_json_prefix(&printer.breakdown, line, period);
        let mut fields = prefix.clone();
        let value = line.get_value().map_or_else(|| line.get_missing_label().into(), |value| format!("{value:.6}"));
        fields.push(format_json_field("counter-value", &value));
        fields.push(format_json_field("unit", &line.subject.unit));
        fields.push(format_json_field("event", &line.subject.name));
        if printer.options.has_cgroups {
            fields.push(format_json_field("cgroup", line.cgroup.as_deref().unwrap_or_default()));
        }
        fields.extend(get_spread_pct(summary, line).map(|spread_pct| format!(r#""variance" : {spread_pct:.2}"#)));
        fields.push(format!(r#""event-runtime" : {:.0}"#, line.running_ns.get_mean().unwrap_or(0.0)));
        fields.push(format!(r#""pcnt-running" : {:.2}"#, get_running_pct(summary, line)));
        write_object(fields, line.get_inline_metrics().first())?;
        for metric in line.get_inline_metrics().iter().skip(1) {
            write_object(prefix.clone(), Some(metric))?;
        }
    }
    Ok(())
}
