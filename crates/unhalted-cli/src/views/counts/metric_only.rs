//! `--metric-only`: a row for each part and cgroup, with a column for each metric.

use super::lines::{Line, LineMetric, Summary};
use super::perf_fields::{escape_field, format_json_field, list_json_prefix, write_separated_prefix};
use super::{Period, Printer, Style, table};
use crate::text::escape_control_chars;
use std::collections::BTreeMap;
use std::io::{self, Write};
use unhalted_model::text_table::TextColumn;

struct Row<'a> {
    /// One of the row's lines, which gives its part and its cgroup.
    line: &'a Line,
    /// By column. An unknown value is missing.
    cells: BTreeMap<usize, String>,
    /// The lowest coverage among the lines that are estimates.
    estimate_coverage_pct: Option<f64>,
}

/// Returns the headings and the rows. The metrics are the named ones, or if there are none, all but rates.
fn collect_rows(summary: &Summary) -> (Vec<String>, Vec<Row<'_>>) {
    let has_names = summary.iter_lines().flat_map(|line| &line.metrics).any(|metric| metric.name.is_some());
    let is_shown = |metric: &&LineMetric| metric.name.is_some() == has_names && (has_names || metric.unit != "/sec");
    let mut headings = Vec::new();
    let mut rows = BTreeMap::new();
    for line in summary.iter_lines() {
        for metric in line.metrics.iter().filter(is_shown) {
            let shown = metric.to_shown();
            let create_row = || Row { line, cells: BTreeMap::new(), estimate_coverage_pct: None };
            let row = rows.entry((line.part, &line.cgroup)).or_insert_with(create_row);
            let mut heading = if shown.is_percentage { metric.unit.to_string() } else { shown.label.into_owned() };
            let find_column = |heading: &String| headings.iter().position(|other| other == heading);
            if find_column(&heading).is_some_and(|column| row.cells.contains_key(&column)) {
                heading = format!("{heading} ({})", escape_control_chars(&line.subject.name));
            }
            let column = find_column(&heading).unwrap_or(headings.len());
            if column == headings.len() {
                headings.push(heading);
            }
            if !shown.value.is_nan() {
                row.cells.insert(column, format!("{:.*}", shown.decimals, shown.value));
            }
            let coverages = row.estimate_coverage_pct.into_iter().chain(line.get_estimate_coverage_pct());
            row.estimate_coverage_pct = coverages.reduce(f64::min);
        }
    }
    (headings, rows.into_values().collect())
}

pub fn write_metrics(out: &mut Vec<u8>, printer: &mut Printer, summary: &Summary, period: Period) -> io::Result<()> {
    let (headings, rows) = collect_rows(summary);
    let has_headings = printer.needs_headings || headings != printer.metric_headings || period == Period::Total;
    let list_cells =
        |row: &Row| (0..headings.len()).map(|column| row.cells.get(&column).cloned()).collect::<Vec<Option<String>>>();
    let get_cgroup =
        |row: &Row| printer.options.has_cgroups.then(|| row.line.cgroup.as_deref().unwrap_or_default().to_owned());
    match &printer.options.style {
        Style::Separated(separator) => {
            let has_time = matches!(period, Period::Interval(_)) || printer.options.labels_total;
            let prefix = [
                has_time.then_some("time"),
                printer.breakdown.get_heading(),
                printer.breakdown.has_locations().then_some("cpus"),
                printer.options.has_cgroups.then_some("cgroup"),
            ];
            if has_headings && !headings.is_empty() {
                for heading in prefix.into_iter().flatten().chain(headings.iter().map(String::as_str)) {
                    write!(out, "{heading}{separator}")?;
                }
                writeln!(out)?;
            }
            for row in &rows {
                write_separated_prefix(out, printer, separator, row.line, period)?;
                let cgroup = get_cgroup(row).map(|cgroup| escape_field(&cgroup, separator));
                for cell in cgroup.into_iter().chain(list_cells(row).into_iter().map(Option::unwrap_or_default)) {
                    write!(out, "{cell}{separator}")?;
                }
                writeln!(out)?;
            }
        }
        Style::PerfJson => {
            for row in &rows {
                let mut fields = list_json_prefix(&printer.breakdown, row.line, period);
                fields.extend(get_cgroup(row).map(|cgroup| format_json_field("cgroup", &cgroup)));
                for (heading, cell) in headings.iter().zip(list_cells(row)) {
                    fields.push(format_json_field(heading, cell.as_deref().unwrap_or("nan")));
                }
                writeln!(out, "{{{}}}", fields.join(", "))?;
            }
        }
        _ => {
            let mut columns = table::list_prefix_columns(printer);
            columns.push(TextColumn::left(usize::from(printer.options.has_cgroups)));
            columns.extend(headings.iter().map(|heading| TextColumn::right(2).with_width(heading.len().max(12))));
            columns.push(TextColumn::unpadded(0));
            let mut cell_rows = Vec::new();
            if has_headings && !headings.is_empty() {
                let prefix = table::list_prefix_headings(printer, period);
                cell_rows.push([prefix, vec![String::new()], headings.clone(), vec![String::new()]].concat());
            }
            for row in &rows {
                let mut cells = table::list_prefix_cells(printer, row.line, period);
                cells.push(escape_control_chars(&get_cgroup(row).unwrap_or_default()).into());
                cells.extend(list_cells(row).into_iter().map(|cell| cell.unwrap_or_else(|| "nan".into())));
                cells.push(table::format_estimate(printer, row.estimate_coverage_pct));
                cell_rows.push(cells);
            }
            table::write_rows(out, printer, summary, period, &columns, &cell_rows)?;
        }
    }
    printer.metric_headings = headings;
    Ok(())
}
