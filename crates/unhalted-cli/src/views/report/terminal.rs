//! The terminal format of `report`: the findings, then the CPUs, ranks, processes and cgroups, or the selected threads.

use super::task_table::{self, format_throttled_time, format_wait_time};
use super::thread_text;
use super::{
    find_failure_status, format_command_line, format_cpu_label, format_view_options, get_description, get_rank,
    list_header_fields, list_hosts, list_unchecked,
};
use crate::text::{self, Styler, align_rows, escape_and_truncate, escape_control_chars, format_value};
use crate::views::EIGHTH_BLOCKS;
use unhalted_analysis::{Column, CommandRow, CpuRow, Finding, Recordings, Report, Row, ThreadAccount};
use unhalted_model::Nanos;
use unhalted_model::text_table::TextColumn;

// `--all` removes these limits.
const MAX_FINDINGS: usize = 6;
const MAX_DETAILED_FINDINGS: usize = 3;
const MAX_ROWS: usize = 8;
const MAX_PROCESSES: usize = 5;
const MAX_METRICS: usize = 40;
const MAX_CAUSES: usize = 4;

const MAX_LABEL_WIDTH: usize = 20;
const MIN_HEAT_MAP_WIDTH: usize = 20;
/// 90% load.
const SATURATED_LOAD: u8 = Row::FULL / 10 * 9;

struct Renderer<'a> {
    report: &'a Report,
    recordings: &'a Recordings,
    shows_all: bool,
    styler: Styler,
    width: usize,
    lines: Vec<String>,
}

/// A table row that ends in a heat map.
struct HeatRow<'a> {
    /// The label, followed by the values.
    cells: Vec<String>,
    /// The load series that the heat map averages.
    series: Vec<&'a Row>,
}

pub fn render(report: &Report, recordings: &Recordings, shows_all: bool) -> String {
    let styler = Styler::for_stdout();
    let width = text::get_stdout_width();
    let mut renderer = Renderer { report, recordings, shows_all, styler, width, lines: Vec::new() };
    renderer.write_header();
    renderer.write_findings();
    if let Some(threads) = &report.threads {
        renderer.write_threads(threads);
    } else {
        renderer.write_cpus();
        renderer.write_commands();
        renderer.write_metrics();
        renderer.write_tasks();
    }
    renderer.lines.iter().flat_map(|line| [line.trim_end(), "\n"]).collect()
}

/// Returns the row for the combined usage of `cpus`. The p99 and the peak are the maximum over the CPUs.
fn build_cpu_row<'a>(
    label: String,
    cpus: &[(&'a CpuRow, Column)],
    has_throttling: bool,
    has_counters: bool,
) -> HeatRow<'a> {
    let sum = Column::sum(cpus.iter().map(|(_, sum)| sum));
    let cpus = || cpus.iter().map(|(cpu, _)| *cpu);
    let irq_pct = sum.get_percent(sum.irq).filter(|_| cpus().all(|cpu| cpu.has_irq));
    let irq_prefix = if irq_pct.is_some() && cpus().any(|cpu| cpu.is_irq_estimated) { "~" } else { "" };
    let mut cells = vec![
        label,
        format_value(sum.get_percent(sum.busy), 1),
        format_value(cpus().filter_map(|cpu| cpu.p99).reduce(f64::max), 0),
        format_value(cpus().filter_map(|cpu| cpu.peak).reduce(f64::max), 0),
        format!("{irq_prefix}{}", format_value(irq_pct, 1)),
        format_value(sum.get_percent(sum.steal).filter(|_| cpus().all(|cpu| cpu.has_steal)), 1),
        format_value(sum.get_percent(sum.get_runnable()).filter(|_| cpus().all(|cpu| cpu.has_wait)), 1),
    ];
    if has_throttling {
        cells.push(format_value(sum.get_percent(sum.throttled), 1));
    }
    if has_counters {
        cells.extend([format_value(sum.get_mhz(), 0), format_value(sum.get_ipc(), 2)]);
    }
    HeatRow { cells, series: cpus().map(|cpu| &cpu.row).collect() }
}

fn build_command_row<'a>(
    command: &'a CommandRow,
    sum: &Column,
    recordings: &Recordings,
    has_throttling: bool,
) -> HeatRow<'a> {
    let description = get_description(recordings, command.row.file);
    let host = description.machine.hostname.as_deref().unwrap_or("?");
    let label = get_rank(command, recordings).map_or("command".into(), |rank| format!("{rank} on {host}"));
    let cpus = command.get_main_cpus();
    let cpu_list = match cpus.to_string() {
        list if list.len() <= 9 => list,
        _ => format!("({})", cpus.len()),
    };
    let run_time = format!("{}{}", if command.has_gaps { ">" } else { "" }, Nanos(sum.busy as u64));
    let file = &recordings.files()[command.row.file];
    let wait_time = format_wait_time(Nanos(sum.get_runnable() as u64), file, command.has_gaps);
    let mut cells = vec![escape_and_truncate(&label, MAX_LABEL_WIDTH), cpu_list, run_time, wait_time];
    cells.extend(has_throttling.then(|| format_throttled_time(Nanos(sum.throttled as u64), file)));
    HeatRow { cells, series: vec![&command.row] }
}

impl Renderer<'_> {
    fn get_row_limit(&self, default_limit: usize) -> usize {
        if self.shows_all { usize::MAX } else { default_limit }
    }

    /// Returns the index of the first finding that satisfies `predicate`, or `usize::MAX`, for use as a sort key.
    fn get_finding_index(&self, predicate: impl FnMut(&Finding) -> bool) -> usize {
        self.report.findings.iter().position(predicate).unwrap_or(usize::MAX)
    }

    /// Escapes and word-wraps `text`. The first line starts with `prefix`, and the others are indented by its width.
    fn write_wrapped(&mut self, prefix: &str, text: &str, style: fn(Styler, &str) -> String) {
        let indent = textwrap::core::display_width(prefix);
        let options = textwrap::Options::new(self.width - indent).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for (index, line) in textwrap::wrap(&escape_control_chars(text), options).iter().enumerate() {
            let prefix = if index == 0 { prefix.into() } else { " ".repeat(indent) };
            self.lines.push(prefix + &style(self.styler, line));
        }
    }

    fn write_header(&mut self) {
        self.write_wrapped("", &list_header_fields(self.report, self.recordings).join(" · "), Styler::plain);
        let command = format_command_line(self.recordings);
        if !command.is_empty() {
            self.lines.push(escape_and_truncate(&format!("$ {command}"), self.width));
        }
        if let Some(status) = find_failure_status(self.recordings) {
            self.lines.push(self.styler.warning(&format!("It ended with status {status}.")));
        }
    }

    fn write_findings(&mut self) {
        let Report { findings, marks, .. } = self.report;
        let styler = self.styler;
        self.lines.push(String::new());
        for sentence in super::list_dump_causes(self.report).take(self.get_row_limit(MAX_ROWS)) {
            self.write_wrapped("", &sentence, Styler::bold);
        }
        if findings.is_empty() {
            self.lines.push(styler.bold("No findings."));
        }
        for (number, finding) in (1..).zip(findings).take(self.get_row_limit(MAX_FINDINGS)) {
            let name = finding.kind.get_name();
            let name = if finding.kind.delays_workload() { styler.warning(name) } else { styler.bold(name) };
            let mut title = format!("{number}. {name} · {}", finding.cost);
            if let Some(options) = format_view_options(finding) {
                title += &format!(" · {}", styler.dim(&options));
            }
            self.lines.push(title);
            if number <= self.get_row_limit(MAX_DETAILED_FINDINGS) {
                self.write_wrapped("   ", &finding.message, Styler::plain);
                self.write_wrapped("   ", &format!("Try: {}", finding.advice), Styler::dim);
            } else {
                self.lines.push(format!("   {}", escape_and_truncate(&finding.message, self.width - 3)));
            }
        }
        if findings.len() > self.get_row_limit(MAX_DETAILED_FINDINGS) {
            self.lines.push(format!("--all shows all {} findings in full.", findings.len()));
        }
        let unchecked = list_unchecked(self.report);
        if !unchecked.is_empty() {
            self.write_wrapped("", &format!("Not checked: {}.", unchecked.join("; ")), Styler::dim);
        }
        let marks = marks.iter().take(self.get_row_limit(MAX_ROWS));
        let marks: Vec<_> = marks.map(|(time, label)| format!("{label} at {}", time.in_seconds())).collect();
        if !marks.is_empty() {
            self.write_wrapped("Marks: ", &marks.join(", "), Styler::plain);
        }
    }

    /// Formats the mean load of `series` as `width` characters, each of which covers at least one time bin. A character
    /// with a low mean is shaded if any of its bins is saturated.
    fn format_heat_map(&self, series: &[&Row], width: usize) -> String {
        let bin_count = series.first().map_or(0, |row| row.load.len());
        let mut heat_map = String::new();
        for x in 0..width {
            let start = x * bin_count / width;
            let end = ((x + 1) * bin_count / width).max(start + 1).min(bin_count);
            let mut loads = Vec::<u8>::new();
            let mut peaks = Vec::<u8>::new();
            for row in series {
                let is_known = |load: &&u8| **load != Row::UNKNOWN;
                loads.extend(row.load.get(start..end).unwrap_or_default().iter().filter(is_known));
                peaks.extend(row.peak.get(start..end).unwrap_or_default().iter().filter(is_known));
            }
            let sum: f64 = loads.iter().map(|load| f64::from(*load)).sum();
            let mean = sum / loads.len() as f64 / f64::from(Row::FULL);
            let is_saturated = loads.iter().chain(&peaks).any(|load| *load >= SATURATED_LOAD);
            heat_map += &match (mean * 8.0).round() as usize {
                _ if loads.is_empty() => self.styler.warning("?"),
                0..=2 if is_saturated => self.styler.heat(1.0, "░"),
                0 => self.styler.dim("·"),
                eighths => self.styler.heat(mean, EIGHTH_BLOCKS[eighths]),
            };
        }
        heat_map
    }

    /// Writes a table whose last column is a heat map that fills the remaining width.
    fn write_heat_table(&mut self, headings: &[&str], rows: &[HeatRow]) {
        let mut columns = vec![TextColumn::left(0)];
        columns.resize(headings.len(), TextColumn::right(2));
        let mut cells = vec![headings.iter().map(|heading| heading.to_string()).collect()];
        cells.extend(rows.iter().map(|row| row.cells.clone()));
        let lines = align_rows(&columns, &cells);

        let heat_map_width = self.width.saturating_sub(lines[0].len() + 2).max(MIN_HEAT_MAP_WIDTH);
        let range = &self.report.resolutions.time;
        let is_from_start = range.start == Nanos::ZERO;
        let start_label = if is_from_start { "0s".into() } else { range.start.in_seconds() };
        let end_label = if is_from_start { range.end.to_string() } else { range.end.in_seconds() };
        let end_width = heat_map_width.saturating_sub(start_label.len());
        self.lines.push(String::new());
        self.lines.push(self.styler.dim(&format!("{}  {start_label}{end_label:>end_width$}", lines[0])));
        for (line, row) in lines[1..].iter().zip(rows) {
            self.lines.push(format!("{line}  {}", self.format_heat_map(&row.series, heat_map_width)));
        }
    }

    fn write_cpus(&mut self) {
        let cpus = &self.report.cpus;
        let Some(resolution) = cpus.iter().map(|cpu| cpu.resolution).max() else { return };
        // List the CPUs that appear in findings, and then the busiest. The rest share one row.
        let mut listed: Vec<_> = cpus.iter().map(|cpu| (cpu, cpu.row.sum())).collect();
        let get_priority = |cpu: &CpuRow| {
            self.get_finding_index(|finding| finding.file == cpu.row.file && finding.cpus.contains(cpu.cpu))
        };
        listed.sort_by(|a, b| get_priority(a.0).cmp(&get_priority(b.0)).then(b.1.busy.total_cmp(&a.1.busy)));
        let listed_count = if cpus.len() > self.get_row_limit(MAX_ROWS) { MAX_ROWS - 1 } else { cpus.len() };
        let unlisted = listed.split_off(listed_count);
        listed.sort_by_key(|(cpu, _)| (cpu.row.file, cpu.cpu));

        let has_multiple_hosts = list_hosts(self.recordings).len() > 1;
        let has_counters = listed.iter().any(|(_, sum)| sum.cycles > 0.0);
        let has_throttling = self.report.has_throttled_time();
        let mut rows = Vec::new();
        for (cpu, sum) in listed {
            let label = format_cpu_label(cpu, self.recordings, has_multiple_hosts);
            rows.push(build_cpu_row(
                escape_and_truncate(&label, MAX_LABEL_WIDTH),
                &[(cpu, sum)],
                has_throttling,
                has_counters,
            ));
        }
        if !unlisted.is_empty() {
            rows.push(build_cpu_row(format!("{} more", unlisted.len()), &unlisted, has_throttling, has_counters));
        }
        let mut headings = vec!["CPU", "mean", "p99", "peak", "irq", "steal", "wait"];
        headings.extend(has_throttling.then_some("throttled"));
        if has_counters {
            headings.extend(["MHz", "IPC"]);
        }
        self.write_heat_table(&headings, &rows);
        let suffix = if cpus.iter().any(|cpu| cpu.has_irq && cpu.is_irq_estimated) { ", ~ an estimate" } else { "" };
        let legend =
            format!("Percent; p99 and peak are per {resolution}. ░ is saturation within a low mean, ? a gap{suffix}.");
        self.write_wrapped("", &legend, Styler::dim);
    }

    fn write_commands(&mut self) {
        let commands = &self.report.commands;
        // List the ranks that appear in findings, and then those with the longest run-queue wait.
        let mut listed: Vec<_> = commands.iter().map(|command| (command, command.row.sum())).collect();
        let get_priority = |command| {
            let rank = get_rank(command, self.recordings);
            self.get_finding_index(|finding| rank.is_some_and(|rank| finding.ranks.contains(&rank)))
        };
        listed.sort_by(|a, b| get_priority(a.0).cmp(&get_priority(b.0)).then(b.1.wait.total_cmp(&a.1.wait)));
        listed.truncate(self.get_row_limit(MAX_ROWS));
        listed.sort_by_key(|(command, _)| command.row.file);

        let Some((first_command, _)) = listed.first() else { return };
        let has_ranks = get_rank(first_command, self.recordings).is_some();
        let has_throttling = self.report.has_throttled_time();
        let rows: Vec<_> = listed
            .iter()
            .map(|(command, sum)| build_command_row(command, sum, self.recordings, has_throttling))
            .collect();
        let mut headings = vec![if has_ranks { "rank" } else { "" }, "CPUs", "ran", "waited"];
        headings.extend(has_throttling.then_some("throttled"));
        self.write_heat_table(&headings, &rows);
        let mut legend = String::new();
        if commands.len() > listed.len() {
            legend += &format!("{} more ranks waited less. ", commands.len() - listed.len());
        }
        if has_ranks {
            legend += "Run time includes spinning, so it says nothing about balance.";
        }
        if !legend.is_empty() {
            self.write_wrapped("", &legend, Styler::dim);
        }
    }

    fn write_threads(&mut self, threads: &[ThreadAccount]) {
        let mut lines = thread_text::render_table(threads, self.recordings, self.get_row_limit(MAX_ROWS));
        lines[0] = self.styler.dim(&lines[0]);
        self.lines.push(String::new());
        self.lines.extend(lines);
        if let Some(limits) = thread_text::describe_limits(threads, self.recordings) {
            self.write_wrapped("", limits, Styler::dim);
        }
        for section in thread_text::list_sections(threads, self.report) {
            self.lines.push(String::new());
            self.write_wrapped("", &section.heading, Styler::bold);
            let min_time = if self.shows_all { Nanos::ZERO } else { Nanos(section.entries[0].0.0 / 100) };
            for (time, text) in
                section.entries.iter().take(self.get_row_limit(MAX_CAUSES)).filter(|(time, _)| *time >= min_time)
            {
                self.write_wrapped(&format!("{time:>8}  "), text, Styler::plain);
            }
        }
    }

    fn write_metrics(&mut self) {
        let metrics = &self.report.metrics;
        let mut rows = vec![["metric", "value", "unit", ""].map(String::from)];
        for metric in metrics.iter().take(self.get_row_limit(MAX_METRICS)) {
            let description = get_description(self.recordings, metric.file);
            let mut remarks = Vec::new();
            if self.recordings.files().len() > 1 {
                remarks.extend(description.machine.hostname.clone());
                remarks.extend(match metric.is_by_cpu {
                    true => Some(format!("CPUs {}", description.cpus)),
                    false => description.rank.as_ref().map(|rank| format!("rank {}", rank.rank)),
                });
            }
            if metric.value.is_some() && metric.coverage < 0.995 {
                remarks.push(format!("an estimate from {:.0}% of the time", 100.0 * metric.coverage));
            }
            let cells = [metric.name.clone(), format_value(metric.value, 2), metric.unit.clone(), remarks.join(", ")];
            rows.push(cells.map(|cell| escape_and_truncate(&cell, 60)));
        }
        if rows.len() > 1 {
            let columns = [TextColumn::left(0), TextColumn::right(2), TextColumn::left(2), TextColumn::unpadded(2)];
            let mut lines = align_rows(&columns, &rows);
            lines[0] = self.styler.dim(&lines[0]);
            self.lines.push(String::new());
            self.lines.extend(lines);
        }
        if metrics.len() >= rows.len() {
            self.write_wrapped("", &format!("{} more with --all.", metrics.len() + 1 - rows.len()), Styler::dim);
        }
    }

    fn write_tasks(&mut self) {
        let mut lines = task_table::render(self.report, self.recordings, self.get_row_limit(MAX_PROCESSES), self.width);
        if lines.len() > 1 {
            lines[0] = self.styler.dim(&lines[0]);
            self.lines.push(String::new());
            self.lines.extend(lines);
        }
    }
}
