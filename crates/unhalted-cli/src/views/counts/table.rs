//! The table format of `stat`, which has perf's headings, columns and footer.

use super::lines::{Line, LineMetric, Summary};
use super::{Breakdown, Period, Printer, format_timestamp};
use crate::text::{align_rows, escape_control_chars};
use std::io::{self, Write};
use unhalted_model::text_table::TextColumn;

const VALUE_WIDTH: usize = 18;
const METRIC_WIDTH: usize = 26;
/// The times that perf also has, and prints in nanoseconds.
const PERF_TIME_EVENTS: [&str; 3] = ["duration_time", "user_time", "system_time"];

/// Returns the columns of the timestamp, the part and its number of CPUs, which have no width where they are empty.
pub fn list_prefix_columns(printer: &Printer) -> Vec<TextColumn> {
    let label_width = match printer.breakdown {
        Breakdown::Total => 0,
        Breakdown::Cpus(_) => 11,
        Breakdown::Locations { .. } => 16,
        Breakdown::Threads { .. } => 26,
    };
    let cpu_count_width = if printer.breakdown.has_locations() { 5 } else { 0 };
    vec![
        TextColumn::unpadded(0),
        TextColumn::left(0).with_width_range(label_width, 2 * label_width),
        TextColumn::right(0).with_width(cpu_count_width),
    ]
}

pub fn list_prefix_headings(printer: &Printer, period: Period) -> Vec<String> {
    let time = if matches!(period, Period::Interval(_)) { "#           time " } else { "" };
    let part = match printer.breakdown {
        Breakdown::Cpus(_) => "CPU",
        Breakdown::Threads { .. } => "comm-pid",
        _ => printer.breakdown.get_heading().unwrap_or_default(),
    };
    [time, part, if printer.breakdown.has_locations() { "cpus" } else { "" }].map(String::from).into()
}

pub fn list_prefix_cells(printer: &Printer, line: &Line, period: Period) -> Vec<String> {
    let timestamp = if let Period::Interval(time) = period { format_timestamp(time) + " " } else { String::new() };
    let label = printer.breakdown.get_heading().map(|_| printer.breakdown.format_label(line.part)).unwrap_or_default();
    let cpu_count = line.cpu_count.map(|cpu_count| cpu_count.to_string()).unwrap_or_default();
    vec![timestamp, escape_control_chars(&label).into(), cpu_count]
}

/// Writes `summary` to `out`. Column headings are written only before the first interval.
pub fn write_table(out: &mut Vec<u8>, printer: &Printer, summary: &Summary, period: Period) -> io::Result<()> {
    let mut columns = list_prefix_columns(printer);
    columns.extend([
        TextColumn::right(usize::from(printer.breakdown.get_heading().is_some())).with_width(VALUE_WIDTH),
        TextColumn::left(1).with_width_range(4, 16),
        TextColumn::left(1).with_width_range(16, 48),
        TextColumn::left(usize::from(printer.options.has_cgroups)).with_width_range(0, 48),
        TextColumn::unpadded(0),
    ]);
    let mut rows = Vec::new();
    if matches!(period, Period::Interval(_)) && printer.needs_headings {
        let headings = ["counts", "unit", "events", "", ""].map(String::from);
        rows.push([list_prefix_headings(printer, period), headings.into()].concat());
    }
    for line in summary.iter_lines() {
        let mut row = list_prefix_cells(printer, line, period);
        row.extend(list_count_cells(printer, line));
        rows.push(row);
        for metric in line.get_inline_metrics().iter().skip(1) {
            let mut row = list_prefix_cells(printer, line, period);
            row.resize(columns.len() - 1, String::new());
            row.push(format_metric(metric) + &format_estimate(printer, line.get_estimate_coverage_pct()));
            rows.push(row);
        }
    }
    write_rows(out, printer, summary, period, &columns, &rows)
}

/// Writes `rows`, and around them the title and the footer unless `period` is an interval.
pub fn write_rows(
    out: &mut Vec<u8>,
    printer: &Printer,
    summary: &Summary,
    period: Period,
    columns: &[TextColumn],
    rows: &[Vec<String>],
) -> io::Result<()> {
    let lines = align_rows(columns, rows);
    let table: String = lines.iter().flat_map(|line| [line.trim_ascii_end(), "\n"]).collect();
    if let Period::Interval(_) = period {
        return out.write_all(table.as_bytes());
    }
    let qualifier = if period == Period::Partial { " so far" } else { "" };
    let target = escape_control_chars(&printer.options.target_label);
    write!(out, "\n Performance counter stats{qualifier} for {target}")?;
    if summary.get_run_count() > 1 {
        write!(out, " ({} runs)", summary.get_run_count())?;
    }
    write!(out, ":\n\n{table}{}", if table.is_empty() { "" } else { "\n" })?;
    write_times(out, printer, summary)?;
    let reasons = if printer.options.is_for_parser { Vec::new() } else { summary.list_unsupported_reasons() };
    for reason in &reasons {
        writeln!(out, " {}", escape_control_chars(reason))?;
    }
    if !reasons.is_empty() {
        writeln!(out)?;
    }
    Ok(())
}

/// Writes the elapsed time, and a command's user and system time.
fn write_times(out: &mut Vec<u8>, printer: &Printer, summary: &Summary) -> io::Result<()> {
    let elapsed_seconds = summary.elapsed_ns.get_mean().unwrap_or(0.0) / 1e9;
    if printer.options.lists_runs {
        writeln!(out, "          # Table of individual measurements:")?;
        for run_time in &summary.run_times {
            let seconds = run_time.0 as f64 / 1e9;
            let deviation = seconds - elapsed_seconds;
            // As in perf, the bar has one mark, and another for each 5% of deviation.
            let bar = "#".repeat(1 + (20.0 * deviation.abs() / seconds).min(60.0) as usize);
            writeln!(out, "{seconds:VALUE_WIDTH$.6} ({deviation:+.6}) {bar}")?;
        }
        writeln!(out, "\n          # Final result:")?;
    }
    match summary.elapsed_ns.get_standard_error().zip(summary.elapsed_ns.get_standard_error_pct()) {
        Some((error_ns, error_pct)) => writeln!(
            out,
            "{elapsed_seconds:VALUE_WIDTH$.6} +- {:.6} seconds time elapsed  ( +-{error_pct:6.2}% )\n",
            error_ns / 1e9
        )?,
        None => writeln!(out, "{elapsed_seconds:VALUE_WIDTH$.9} seconds time elapsed\n")?,
    }
    if let Some((user_ns, system_ns)) = summary.user_ns.get_mean().zip(summary.system_ns.get_mean()) {
        writeln!(out, "{:VALUE_WIDTH$.9} seconds user", user_ns / 1e9)?;
        writeln!(out, "{:VALUE_WIDTH$.9} seconds sys\n", system_ns / 1e9)?;
    }
    Ok(())
}

/// Returns the cells for the value, unit, event name, cgroup and annotations of `line`.
fn list_count_cells(printer: &Printer, line: &Line) -> [String; 5] {
    let keeps_ns = printer.options.has_explicit_events
        && line.subject.usual_name.is_some_and(|name| PERF_TIME_EVENTS.contains(&name));
    let is_converted = line.subject.unit == "ns" && !keeps_ns;
    let mut value = match line.get_value() {
        Some(value) if is_converted => format!("{:.2}", value / 1e6),
        Some(value) => format!("{value:.*}", line.subject.decimals),
        None => line.get_missing_label().into(),
    };
    if printer.options.has_thousands_separators && line.get_value().is_some() {
        insert_thousands_separators(&mut value);
    }
    let unit = if is_converted { "msec" } else { line.subject.unit.as_str() };
    let mut annotations = line.get_inline_metrics().first().map_or_else(|| " ".repeat(METRIC_WIDTH), format_metric);
    if let Some(error_pct) = line.values.get_standard_error_pct() {
        annotations += &format!(" ( +-{error_pct:6.2}% )");
    }
    annotations += &format_estimate(printer, line.get_estimate_coverage_pct());
    let [unit, name, cgroup] = [unit, line.subject.name.as_str(), line.cgroup.as_deref().unwrap_or_default()]
        .map(|text| escape_control_chars(text).into_owned());
    [value, unit, name, cgroup, annotations]
}

fn format_metric(metric: &LineMetric) -> String {
    let shown = metric.to_shown();
    let value = format!("{:.*}{}", shown.decimals, shown.value, if shown.is_percentage { "%" } else { "" });
    format!(" # {:>8} {:<14}", if shown.value.is_nan() { "nan" } else { &value }, shown.label)
}

/// Returns the mark of an estimate with `coverage_pct`; empty for `None`.
pub fn format_estimate(printer: &Printer, coverage_pct: Option<f64>) -> String {
    match coverage_pct {
        Some(coverage_pct) if printer.options.is_for_parser => format!(" ({coverage_pct:.2}%)"),
        Some(coverage_pct) => format!(" (estimate: {:.1}% seen)", coverage_pct.min(99.9)),
        None => String::new(),
    }
}

/// Inserts commas into the decimal `number`.
fn insert_thousands_separators(number: &mut String) {
    let mut index = number.find('.').unwrap_or(number.len());
    while index > 3 {
        index -= 3;
        number.insert(index, ',');
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn separates_thousands() {
        let mut numbers = ["999.0", "1000", "123456789.5"].map(String::from);
        numbers.iter_mut().for_each(super::insert_thousands_separators);
        assert_eq!(numbers, ["999.0", "1,000", "123,456,789.5"]);
    }
}
