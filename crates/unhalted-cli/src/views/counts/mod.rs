//! The output of `stat`: perf's table, its `-x` columns and its JSON, and this program's own JSON and CSV.

mod breakdown;
mod lines;
mod metric_only;
mod perf_fields;
mod records;
mod statistics;
mod table;

pub use breakdown::Breakdown;
pub use lines::{PlacedMetric, SetCounts, SetLayout, Summary};

use std::io;
use std::time::Duration;

#[derive(PartialEq, Eq)]
pub enum Style {
    Table,
    /// perf's columns, with this separator.
    Separated(String),
    PerfJson,
    Json,
    Csv,
}

/// The period that a summary covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Period {
    /// The interval that ended at this offset from the start.
    Interval(Duration),
    /// From the start until now, on SIGUSR1.
    Partial,
    /// The whole run.
    Total,
}

/// The options that change the appearance of the output.
pub struct PrintOptions {
    pub style: Style,
    /// A description of the counted command, tasks or CPUs.
    pub target_label: String,
    pub has_cgroups: bool,
    pub has_thousands_separators: bool,
    /// Whether the table goes to a file, where it has only what a parser of perf's table expects.
    pub is_for_parser: bool,
    /// Whether the user chose the events.
    pub has_explicit_events: bool,
    pub lists_runs: bool,
    /// Whether `-x` lines of the total start with `summary`.
    pub labels_total: bool,
    pub clears_screen: bool,
    pub is_metric_only: bool,
}

pub struct Printer {
    pub options: PrintOptions,
    pub breakdown: Breakdown,
    /// Whether headings are due before the next interval or CSV row.
    needs_headings: bool,
    /// The headings that `--metric-only` has last printed.
    metric_headings: Vec<String>,
}

impl Printer {
    pub fn new(options: PrintOptions, breakdown: Breakdown) -> Self {
        Self { options, breakdown, needs_headings: true, metric_headings: Vec::new() }
    }

    /// Appends `summary` to `out`.
    pub fn write_summary(&mut self, out: &mut Vec<u8>, mut summary: Summary, period: Period) -> io::Result<()> {
        if matches!(self.breakdown, Breakdown::Threads { hides_zeros: true, .. }) {
            summary.retain_lines(|line| line.get_value() != Some(0.0));
        }
        if self.options.clears_screen && matches!(period, Period::Interval(_)) {
            out.extend(b"\x1b[H\x1b[2J");
            self.needs_headings = true;
        }
        match &self.options.style {
            Style::Json | Style::Csv => records::write_records(out, self, &summary, period)?,
            _ if self.options.is_metric_only => metric_only::write_metrics(out, self, &summary, period)?,
            Style::Table => table::write_table(out, self, &summary, period)?,
            Style::Separated(separator) => perf_fields::write_separated(out, self, separator, &summary, period)?,
            Style::PerfJson => perf_fields::write_json(out, self, &summary, period)?,
        }
        self.needs_headings = false;
        Ok(())
    }
}

/// Formats the end of an interval as perf does.
fn format_timestamp(time: Duration) -> String {
    format!("{:6}.{:09}", time.as_secs(), time.subsec_nanos())
}
