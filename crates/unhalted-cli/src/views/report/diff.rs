//! The output of `diff`: the comparison of two sides.

use super::diff_sentences::{describe_duration, describe_state_change, get_cause_fields};
use super::json::round_value;
use super::{find_failure_status, format_command_line, get_description, list_header_fields};
use crate::args::Format;
use crate::charset;
use crate::text::{
    Styler, align_rows, escape_and_truncate, escape_control_chars, escape_json, format_count, format_value,
};
use crate::views::describe;
use crate::views::table::format_csv;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::PathBuf;
use unhalted_analysis::{Change, Column, Comparison, Recordings, Report, Verdict, compare_runs};
use unhalted_model::Nanos;
use unhalted_model::text_table::TextColumn;

// `--all` removes these two limits on the process rows.
const MAX_CHANGED_ROWS: usize = 12;
const MAX_UNCHANGED_ROWS: usize = 4;

const MAX_SENTENCE_COUNT: usize = 3;

const NAME_WIDTH: usize = 18;
const MAX_SETTING_WIDTH: usize = 36;
const SETTING_COUNT: usize = 9;
/// The settings after this many are measurements, which differ in every run.
const ENVIRONMENT_SETTING_COUNT: usize = 6;
const NAME_COLUMN: TextColumn = TextColumn::left(0).with_width(NAME_WIDTH);
const VALUE_COLUMN: TextColumn = TextColumn::right(1).with_width(8);
const CHANGE_COLUMNS: [TextColumn; 7] = [
    NAME_COLUMN,
    TextColumn::left(1).with_width(13),
    VALUE_COLUMN,
    VALUE_COLUMN,
    VALUE_COLUMN,
    VALUE_COLUMN,
    TextColumn::unpadded(2),
];

/// One of the two inputs of a comparison. Each list has an entry for each run, and at least one.
pub struct Side<'a> {
    pub paths: &'a [PathBuf],
    pub runs: &'a [Recordings],
    pub reports: &'a [Report],
}

/// Returns the environment of the recording, and the values that were measured once and so have no noise estimate.
fn list_run_settings(recordings: &Recordings, report: &Report) -> [(&'static str, Option<String>); SETTING_COUNT] {
    let description = get_description(recordings, 0);
    let commands = &report.commands;
    let total = Column::sum(&commands.iter().map(|command| command.row.sum()).collect::<Vec<_>>());
    let has_command = !commands.is_empty();
    let has_wait = has_command && commands.iter().all(|command| command.has_wait);
    [
        ("kernel", description.machine.kernel.clone()),
        ("processor", describe::format_processor(&description.machine.identity)),
        ("CPUs", Some(report.cpus.len().to_string())),
        ("source", description.source.map(|source| source.name().into())),
        ("command", Some(format_command_line(recordings)).filter(|command| !command.is_empty())),
        ("status", has_command.then(|| find_failure_status(recordings).unwrap_or(0).to_string())),
        ("length", Some(report.resolutions.get_length().to_string())),
        ("command ran", has_command.then(|| Nanos(total.busy as u64).to_string())),
        ("command waited", has_wait.then(|| Nanos(total.wait as u64).to_string())),
    ]
}

impl Side<'_> {
    /// Returns the settings of its only run, or the distinct values of the environments of several.
    fn list_settings(&self) -> Vec<(&'static str, Option<String>)> {
        let by_run: Vec<_> = self
            .runs
            .iter()
            .zip(self.reports)
            .map(|(recordings, report)| list_run_settings(recordings, report))
            .collect();
        let join_values = |index: usize| {
            let values: BTreeSet<_> = by_run.iter().filter_map(|settings| settings[index].1.as_deref()).collect();
            (by_run[0][index].0, (!values.is_empty()).then(|| Vec::from_iter(values).join(", ")))
        };
        (0..if by_run.len() == 1 { SETTING_COUNT } else { ENVIRONMENT_SETTING_COUNT }).map(join_values).collect()
    }

    fn list_finding_kinds(&self) -> BTreeSet<&'static str> {
        self.reports.iter().flat_map(|report| &report.findings).map(|finding| finding.kind.get_name()).collect()
    }
}

/// Returns the name and both values of each setting that differs between `sides`.
fn list_changed_settings(sides: &[Side; 2]) -> Vec<(&'static str, [Option<String>; 2])> {
    let pairs = sides[0].list_settings().into_iter().zip(sides[1].list_settings());
    pairs.filter(|(a, b)| a != b).map(|((name, a), (_, b))| (name, [a, b])).collect()
}

fn is_significant(change: &Change) -> bool {
    change.verdict == Verdict::Changed
}

fn get_verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Changed => "changed",
        Verdict::Small => "small",
        Verdict::Noise => "noise",
        Verdict::Unknown => "unknown",
    }
}

fn serialize_change(change: &Change) -> Value {
    let (cause_kind, cause_name) = change.cause.as_ref().map(|cause| get_cause_fields(&cause.cause)).unzip();
    json!({
        "name": change.process.as_deref(),
        "metric": change.metric,
        "a": round_value(change.values[0]),
        "b": round_value(change.values[1]),
        "noise": round_value(change.noise),
        "verdict": get_verdict_name(change.verdict),
        "cause_kind": cause_kind,
        "cause": cause_name,
        "cause_share_pct": round_value(change.cause.as_ref().map(|cause| 100.0 * cause.share)),
        "summary": describe_state_change(change),
    })
}

fn build_change_row(change: &Change) -> [String; 7] {
    let decimals = match change.metric {
        "duration_s" => 3,
        "ipc" => 2,
        _ => 1,
    };
    let [a, b] = change.values.map(|value| format_value(value, decimals));
    let delta = match change.values {
        [Some(a), Some(b)] => format!("{:+.decimals$}", b - a),
        _ => "-".into(),
    };
    let noise = match (change.noise, change.values) {
        (Some(noise), _) => format!("±{noise:.decimals$}"),
        (None, [Some(0.0), Some(_)]) if is_significant(change) => "only B".into(),
        (None, [Some(_), Some(0.0)]) if is_significant(change) => "only A".into(),
        (None, _) => "-".into(),
    };
    let scope = if change.metric == "duration_s" { "command" } else { "machine" };
    let name = escape_and_truncate(change.process.as_deref().unwrap_or(scope), NAME_WIDTH);
    [name, change.metric.into(), a, b, delta, noise, get_verdict_name(change.verdict).into()]
}

/// Appends a line for each of `changes` to `lines`, in bold if the change is significant.
fn push_change_lines<'a>(lines: &mut Vec<String>, changes: impl Iterator<Item = &'a Change>, styler: Styler) {
    for change in changes {
        let line = align_rows(&CHANGE_COLUMNS, &[build_change_row(change)]).concat();
        lines.push(if is_significant(change) { styler.bold(&line) } else { styler.dim(&line) });
    }
}

/// Returns the process rows of the table. Unless `shows_all` is set, a `wait_pct` that only repeats `runnable_pct` is
/// left out.
fn select_process_rows(comparison: &Comparison, shows_all: bool) -> Vec<&Change> {
    let get_key = |change: &Change| {
        (change.process.clone(), change.values.map(|value| format_value(value, 1)), get_verdict_name(change.verdict))
    };
    let runnable_rows = comparison.processes.iter().filter(|change| change.metric == "runnable_pct");
    let runnable_keys: BTreeSet<_> = runnable_rows.map(get_key).collect();
    let is_repeated = |change: &Change| change.metric == "wait_pct" && runnable_keys.contains(&get_key(change));
    comparison.processes.iter().filter(|change| shows_all || !is_repeated(change)).collect()
}

fn format_table(sides: &[Side; 2], comparison: &Comparison, shows_all: bool) -> String {
    let styler = Styler::for_stdout();
    let mut lines = Vec::new();
    for (label, side) in ["A", "B"].into_iter().zip(sides) {
        let header = list_header_fields(&side.reports[0], &side.runs[0]).join(" · ");
        let prefix = if side.runs.len() > 1 { format!("{} runs, the first ", side.runs.len()) } else { String::new() };
        lines.push(
            escape_control_chars(&format!("{label}  {prefix}{} · {header}", side.paths[0].display())).into_owned(),
        );
        let kinds = Vec::from_iter(side.list_finding_kinds()).join(", ");
        lines.push(format!("   findings: {}", if kinds.is_empty() { "none" } else { &kinds }));
    }

    let mut setting_rows = Vec::new();
    for (name, values) in list_changed_settings(sides) {
        let [a, b] = values.map(|value| escape_and_truncate(value.as_deref().unwrap_or("-"), MAX_SETTING_WIDTH));
        setting_rows.push([name.into(), format!("{} -> {}", a.trim_end(), b.trim_end())]);
    }
    if !setting_rows.is_empty() {
        let heading = match sides[0].runs.len() {
            1 => "Seen once on each side, so with no measure of noise",
            _ => "Settings that differ",
        };
        lines.push(format!("\n{}", styler.dim(heading)));
        lines.extend(align_rows(&[NAME_COLUMN, TextColumn::unpadded(1)], &setting_rows));
    }

    lines.push(String::new());
    lines.extend(align_rows(&CHANGE_COLUMNS[..6], &[["", "", "A", "B", "B - A", "noise"].map(String::from)]));
    let tested_duration = comparison.duration.iter().filter(|change| change.noise.is_some());
    push_change_lines(&mut lines, tested_duration.chain(&comparison.machine), styler);
    let process_rows = select_process_rows(comparison, shows_all);
    lines.push(String::new());
    for (is_changed, max_rows) in [(true, MAX_CHANGED_ROWS), (false, MAX_UNCHANGED_ROWS)] {
        let changes = process_rows.iter().copied().filter(|change| is_significant(change) == is_changed);
        push_change_lines(&mut lines, changes.take(if shows_all { usize::MAX } else { max_rows }), styler);
    }

    let all_changes = || comparison.machine.iter().chain(process_rows.iter().copied());
    let duration = comparison.duration.as_ref().and_then(describe_duration);
    let conclusion = match all_changes().filter(|change| is_significant(change)).count() {
        0 if all_changes().all(|change| change.verdict == Verdict::Unknown) => {
            "A side is too short to tell change from noise.".into()
        }
        0 if duration.is_some() => "Its use of the CPUs per second did not change beyond noise.".into(),
        0 if sides[0].list_finding_kinds() != sides[1].list_finding_kinds() => {
            "Nothing changed beyond noise, but the findings differ.".into()
        }
        0 => "Nothing changed beyond noise.".into(),
        count => format!("{} changed beyond noise.", format_count(count, "value")),
    };
    lines.push(String::new());
    lines.extend(duration.map(|sentence| styler.bold(&sentence)));
    lines.push(format!("{conclusion} {}", styler.dim("A process's percents are of one CPU.")));
    let sentences = comparison.processes.iter().filter_map(describe_state_change);
    for sentence in sentences.take(if shows_all { usize::MAX } else { MAX_SENTENCE_COUNT }) {
        lines.push(styler.bold(&escape_control_chars(&sentence)));
    }
    lines.join("\n") + "\n"
}

pub fn render(sides: &[Side; 2], format: Format, shows_all: bool) -> std::io::Result<Vec<u8>> {
    let comparison = compare_runs([sides[0].reports, sides[1].reports]);
    match format {
        Format::Table => Ok(charset::adapt_to_stdout(format_table(sides, &comparison, shows_all)).into()),
        Format::Csv => {
            let changes = comparison.duration.iter().chain(&comparison.machine).chain(&comparison.processes);
            let columns =
                ["name", "metric", "a", "b", "noise", "verdict", "cause_kind", "cause", "cause_share_pct", "summary"];
            format_csv(&columns, true, changes.map(serialize_change))
        }
        Format::Json => {
            let settings = list_changed_settings(sides).into_iter();
            let object = json!({
                "settings": settings.map(|(name, [a, b])| json!({"name": name, "a": a, "b": b})).collect::<Value>(),
                "duration": comparison.duration.as_ref().map(serialize_change),
                "machine": comparison.machine.iter().map(serialize_change).collect::<Value>(),
                "processes": comparison.processes.iter().map(serialize_change).collect::<Value>(),
                "findings": {"a": sides[0].list_finding_kinds(), "b": sides[1].list_finding_kinds()},
            "runs": {"a": sides[0].runs.len(), "b": sides[1].runs.len()},
            });
            Ok(format!("{}\n", escape_json(&object)).into())
        }
    }
}
