//! The output formats of `report` and `diff`.

pub mod diff;
mod diff_sentences;
pub mod html;
pub mod json;
mod task_table;
pub mod terminal;
pub mod thread_json;
mod thread_text;

use super::describe;
use crate::text::{TimeFormatter, format_count};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};
use unhalted_analysis::{CommandRow, Consumer, CpuRow, Finding, Holder, Recordings, Report};
use unhalted_model::Description;

fn get_description(recordings: &Recordings, file_index: usize) -> &Description {
    recordings.files()[file_index].description()
}

/// Returns the recorded command with shell quoting, or an empty string if there is none.
fn format_command_line(recordings: &Recordings) -> String {
    shell_words::join(&get_description(recordings, 0).command)
}

fn list_hosts(recordings: &Recordings) -> BTreeSet<&str> {
    recordings.files().iter().map(|file| file.description().machine.hostname.as_deref().unwrap_or("?")).collect()
}

/// Returns the fields of a report's header: hosts, ranks, CPUs, platform, time range, sources and start time.
fn list_header_fields(report: &Report, recordings: &Recordings) -> Vec<String> {
    let descriptions = || recordings.files().iter().map(|file| file.description());
    let hosts = list_hosts(recordings);
    let mut fields =
        vec![if hosts.len() == 1 { hosts.into_iter().collect() } else { format_count(hosts.len(), "host") }];
    let rank_count = descriptions().filter(|description| description.rank.is_some()).count();
    if rank_count > 0 {
        fields.push(format_count(rank_count, "rank"));
    }
    if !report.cpus.is_empty() {
        fields.push(format_count(report.cpus.len(), "CPU"));
    }
    fields.extend(describe::format_platform(&get_description(recordings, 0).machine.identity));
    let range = &report.resolutions.time;
    fields.push(match report.resolutions.get_length() {
        duration if duration == recordings.end() => duration.to_string(),
        _ => format!("{} to {} of {}", range.start.in_seconds(), range.end.in_seconds(), recordings.end()),
    });
    let sources = || descriptions().filter_map(|description| description.source);
    let source_names: BTreeSet<_> = sources().map(|source| source.name()).collect();
    if !source_names.is_empty() {
        let suffix = if sources().any(|source| source.is_estimate()) { " (an estimate)" } else { "" };
        fields.push(format!("source {}{suffix}", Vec::from_iter(source_names).join(", ")));
    }
    let start_time = UNIX_EPOCH + Duration::from_nanos(recordings.origin_unix_ns());
    fields.push(TimeFormatter::local().format(start_time, "%F %T"));
    fields
}

/// Formats `cpu` as `3`, or as `host:3` if `has_multiple_hosts` is set.
fn format_cpu_label(cpu: &CpuRow, recordings: &Recordings, has_multiple_hosts: bool) -> String {
    match &get_description(recordings, cpu.row.file).machine.hostname {
        Some(host) if has_multiple_hosts => format!("{host}:{}", cpu.cpu),
        _ => cpu.cpu.to_string(),
    }
}

fn get_rank(command: &CommandRow, recordings: &Recordings) -> Option<u32> {
    get_description(recordings, command.row.file).rank.as_ref().map(|rank| rank.rank)
}

/// Returns the name of what had a CPU, and its process if it is one.
fn describe_holder(holder: Holder, report: &Report) -> (&str, Option<&Consumer>) {
    match holder {
        Holder::Process(index) => (&report.consumers[index as usize].name, Some(&report.consumers[index as usize])),
        Holder::Interrupts => ("(interrupts)", None),
        Holder::Hypervisor => ("(hypervisor)", None),
        Holder::Idle => ("(wakeup from idle)", None),
        Holder::Unknown => ("(unknown)", None),
    }
}

/// Returns a sentence for the cause of each dump.
fn list_dump_causes(report: &Report) -> impl Iterator<Item = String> {
    report.dump_causes.iter().map(|cause| {
        let advice =
            cause.origin.pid.map(|pid| format!(" --task {pid} shows where its time went.")).unwrap_or_default();
        format!("Triggered at {} by {}.{advice}", cause.time.in_seconds(), cause.origin.cause)
    })
}

/// Returns the finding kinds that were not checked, grouped by reason.
fn list_unchecked(report: &Report) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for unchecked in &report.unchecked {
        by_reason.entry(unchecked.reason).or_default().push(unchecked.kind.get_name());
    }
    by_reason.into_iter().map(|(reason, kinds)| format!("{} ({reason})", kinds.join(", "))).collect()
}

/// Returns the first non-zero exit status of a recorded command.
fn find_failure_status(recordings: &Recordings) -> Option<u8> {
    recordings.files().iter().filter_map(|file| file.closing()?.status).find(|status| *status != 0)
}

/// Returns the `--from` and `--to` options that select `finding`, or `None` if its time range is empty.
fn format_view_options(finding: &Finding) -> Option<String> {
    let view = &finding.view;
    (!view.is_empty()).then(|| format!("--from {} --to {}", view.start.in_seconds(), view.end.in_seconds()))
}
