//! The process table and the cgroup table, side by side. Each table sums to the busy time of the CPUs.

use crate::text::{align_rows, escape_and_truncate, escape_control_chars, truncate_start};
use unhalted_analysis::{Recordings, Report};
use unhalted_format::Recording;
use unhalted_model::text_table::TextColumn;
use unhalted_model::{Capabilities, Nanos};

const NAME_WIDTH: usize = 18;
const PROCESS_COLUMNS: [TextColumn; 5] = [
    TextColumn::right(0).with_width(6),
    TextColumn::right(1).with_width(7),
    TextColumn::right(1).with_width(7),
    TextColumn::right(1).with_width(7),
    TextColumn::left(2).with_width(NAME_WIDTH),
];
/// It follows the wait, in a report that has throttled time.
const THROTTLED_INDEX: usize = 3;
const THROTTLED_WIDTH: usize = 9;
const CGROUP_COLUMNS: [TextColumn; 2] = [TextColumn::right(2).with_width(6), TextColumn::unpadded(2)];
/// The total width of all columns before the cgroup's path.
const PATH_OFFSET: usize = 60;

/// Formats a run-queue wait `time`. It is a lower bound if it has gaps or was polled, because polling misses the time
/// between a task's last poll and its exit.
pub fn format_wait_time(time: Nanos, file: &Recording, has_gaps: bool) -> String {
    match file.get_capabilities() {
        Capabilities { has_waits: false, .. } => "-".into(),
        Capabilities { has_timed_waits: true, .. } if !has_gaps => time.to_string(),
        _ => format!(">{time}"),
    }
}

pub fn format_throttled_time(time: Nanos, file: &Recording) -> String {
    match file.get_capabilities() {
        Capabilities { has_throttled_waits: false, .. } => "-".into(),
        Capabilities { is_throttled_wait_estimated: true, .. } if time > Nanos::ZERO => format!("~{time}"),
        _ => time.to_string(),
    }
}

/// A row that does not correspond to a single process or cgroup.
struct SummaryRow {
    /// `~` for an estimate, `-` for time to subtract, or empty.
    prefix: &'static str,
    time: Nanos,
    label: String,
}

/// Returns a row for the sum of `unlisted_times`, and rows for the busy time that is not attributed to any task.
fn build_summary_rows(report: &Report, unlisted_times: &[Nanos]) -> Vec<SummaryRow> {
    let mut rows = Vec::new();
    if !unlisted_times.is_empty() {
        let label = format!("({} more)", unlisted_times.len());
        rows.push(SummaryRow { prefix: "", time: unlisted_times.iter().copied().sum(), label });
    }
    let irq_prefix = if report.cpus.iter().any(|cpu| cpu.is_irq_estimated) { "~" } else { "" };
    for (prefix, time, label) in [
        (irq_prefix, report.busy_time.interrupts, "(interrupts)"),
        ("", report.busy_time.unattributed, "(unattributed)"),
        ("-", report.busy_time.overcounted, "(overcounted)"),
    ] {
        // Skip values that would print as 0.0%. A report without CPUs has no busy time to sum to.
        if !report.cpus.is_empty() && time.percent_of(report.covered_time) >= 0.05 {
            rows.push(SummaryRow { prefix, time, label: label.into() });
        }
    }
    rows
}

fn format_percent(report: &Report, prefix: &str, time: Nanos) -> String {
    format!("{prefix}{:.1}", time.percent_of(report.covered_time))
}

fn build_process_rows(report: &Report, recordings: &Recordings, max_rows: usize) -> Vec<[String; 6]> {
    let processes = if max_rows == usize::MAX { report.processes.clone() } else { report.sum_processes_by_name() };
    let mut rows = vec![["%CPU", "ran", "waited", "throttled", "pid", "process"].map(String::from)];
    for process in processes.iter().take(max_rows) {
        let consumer = &report.consumers[process.consumer as usize];
        let file = &recordings.files()[consumer.file];
        let wait = format_wait_time(process.get_runnable(), file, false);
        let throttled = format_throttled_time(process.throttled, file);
        let pid = match process.processes {
            1 => consumer.pid.map_or("-".into(), |pid| pid.to_string()),
            count => format!("×{count}"),
        };
        let name = escape_and_truncate(&consumer.name, NAME_WIDTH);
        rows.push([format_percent(report, "", process.run), process.run.to_string(), wait, throttled, pid, name]);
    }
    let unlisted_times: Vec<_> = processes.iter().skip(max_rows).map(|process| process.run).collect();
    for SummaryRow { prefix, time, label } in build_summary_rows(report, &unlisted_times) {
        rows.push([
            format_percent(report, prefix, time),
            format!("{prefix}{time}"),
            "".into(),
            "".into(),
            "".into(),
            label,
        ]);
    }
    rows
}

fn build_cgroup_rows(report: &Report, max_rows: usize, path_width: usize) -> Vec<[String; 2]> {
    let mut rows = vec![["%CPU", "cgroup"].map(String::from)];
    for (path, time) in report.cgroups.iter().take(max_rows) {
        let label = report.cgroup_names.format_label(path);
        rows.push([format_percent(report, "", *time), truncate_start(&escape_control_chars(&label), path_width)]);
    }
    let unlisted_times: Vec<_> = report.cgroups.iter().skip(max_rows).map(|(_, time)| *time).collect();
    for SummaryRow { prefix, time, label } in build_summary_rows(report, &unlisted_times) {
        rows.push([format_percent(report, prefix, time), truncate_start(&label, path_width)]);
    }
    rows
}

/// Returns the heading and the rows for a terminal of `width` columns. Lists up to `max_rows` processes and cgroups.
pub fn render(report: &Report, recordings: &Recordings, max_rows: usize, width: usize) -> Vec<String> {
    let mut process_rows = build_process_rows(report, recordings, max_rows);
    let has_throttling = report.has_throttled_time();
    let path_offset = PATH_OFFSET + usize::from(has_throttling) * (THROTTLED_WIDTH + 1);
    let cgroup_rows = build_cgroup_rows(report, max_rows, width.saturating_sub(path_offset).max(10));
    process_rows.resize(process_rows.len().max(cgroup_rows.len()), Default::default());
    let mut columns = PROCESS_COLUMNS.to_vec();
    let mut process_rows: Vec<_> = process_rows.into_iter().map(Vec::from).collect();
    if has_throttling {
        columns.insert(THROTTLED_INDEX, TextColumn::right(1).with_width(THROTTLED_WIDTH));
    } else {
        for row in &mut process_rows {
            row.remove(THROTTLED_INDEX);
        }
    }
    let mut lines = align_rows(&columns, &process_rows);
    for (line, cgroup_line) in lines.iter_mut().zip(align_rows(&CGROUP_COLUMNS, &cgroup_rows)) {
        line.push_str(&cgroup_line);
    }
    lines
}
