//! The terminal format of the selected threads: a table of their states, and then the causes, summed over all of them.

use super::describe_holder;
use crate::text::{align_rows, escape_and_truncate, format_count};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use unhalted_analysis::{Holder, Recordings, Report, ThreadAccount, ThreadTimes, sum_by_key};
use unhalted_model::text_table::TextColumn;
use unhalted_model::{Nanos, Waker};

const NAME_WIDTH: usize = 16;

type TimesByName = [(Arc<str>, Nanos)];

/// A heading, and entries that can need wrapping. Each entry has a time, and untrusted text.
pub struct Section {
    pub heading: String,
    pub entries: Vec<(Nanos, String)>,
}

fn format_time(time: Option<Nanos>) -> String {
    time.map_or("-".into(), |time| if time == Nanos::ZERO { "0".into() } else { time.to_string() })
}

fn build_row(tid: String, name: &str, times: &ThreadTimes, is_estimate: impl Fn(&str) -> bool) -> Vec<String> {
    let mut cells = vec![tid, escape_and_truncate(name, NAME_WIDTH), times.lifetime.to_string()];
    for (state, time) in times.list_states() {
        cells.push(format!(
            "{}{}",
            if time > Some(Nanos::ZERO) && is_estimate(state) { "~" } else { "" },
            format_time(time)
        ));
    }
    cells
}

/// Returns the heading and up to `max_rows` rows of the table of states.
pub fn render_table(threads: &[ThreadAccount], recordings: &Recordings, max_rows: usize) -> Vec<String> {
    let is_estimate = |threads: &[ThreadAccount], state: &str| {
        threads.iter().map(|thread| recordings.files()[thread.file].get_capabilities()).any(
            |capabilities| match state {
                "runnable" | "sleeping" => capabilities.has_polled_waits(),
                "throttled" => capabilities.is_throttled_wait_estimated,
                _ => false,
            },
        )
    };
    let build_sum_row = |label: String, threads: &[ThreadAccount]| {
        let sum = threads.iter().fold(ThreadTimes::default(), |sum, thread| sum.merge(&thread.times));
        build_row(String::new(), &label, &sum, |state| is_estimate(threads, state))
    };
    let states = ThreadTimes::default().list_states().map(|(state, _)| state);
    let mut rows = vec![["tid", "thread", "lifetime"].into_iter().chain(states).map(String::from).collect()];
    let (listed, unlisted) = threads.split_at(max_rows.min(threads.len()));
    for thread in listed {
        let name = thread.task.name.as_deref().unwrap_or("(unknown)");
        rows.push(build_row(thread.task.tid.to_string(), name, &thread.times, |state| {
            is_estimate(std::slice::from_ref(thread), state)
        }));
    }
    if !unlisted.is_empty() {
        rows.push(build_sum_row(format!("({} more)", unlisted.len()), unlisted));
    }
    if threads.len() > 1 {
        rows.push(build_sum_row("(all)".into(), threads));
    }
    let mut columns = vec![TextColumn::right(0), TextColumn::left(1)];
    columns.resize(rows[0].len(), TextColumn::right(2));
    align_rows(&columns, &rows)
}

fn format_holder(holder: Holder, report: &Report) -> String {
    match describe_holder(holder, report) {
        (_, Some(process)) => process.to_string(),
        (name, None) => name.into(),
    }
}

fn list_worst_waits(
    threads: &[ThreadAccount],
    report: &Report,
    format_owner: impl Fn(&ThreadAccount) -> String,
) -> Section {
    let mut latencies =
        threads.iter().filter_map(|thread| thread.latencies.clone()).reduce(|sum, other| sum.merge(&other));
    let heading = match latencies.take_if(|latencies| latencies.count > 0) {
        Some(latencies) => format!(
            "Run-queue latency: p50 {}, p99 {} and max {} in {}. The longest:",
            format_time(latencies.get_percentile(50)),
            format_time(latencies.get_percentile(99)),
            latencies.max,
            format_count(latencies.count as usize, "wait"),
        ),
        None => "The longest waits after a preemption:".into(),
    };
    let mut entries = Vec::new();
    for (thread, wait) in threads.iter().flat_map(|thread| thread.worst_waits.iter().map(move |wait| (thread, wait))) {
        let holders = wait.holders.iter().filter(|(_, time)| time.multiply(10) >= wait.latency);
        let holders: Vec<_> =
            holders.map(|(holder, time)| format!("{} {time}", format_holder(*holder, report))).collect();
        entries.push((
            wait.latency,
            format!("at {} on CPU {}{}: {}", wait.time.start, wait.cpu, format_owner(thread), holders.join(", ")),
        ));
    }
    Section { heading, entries }
}

fn list_wakers(threads: &[ThreadAccount], report: &Report) -> Vec<(Nanos, String)> {
    let mut sums = BTreeMap::<_, (u64, Nanos)>::new();
    for wakeups in threads.iter().flat_map(|thread| &thread.woken_by) {
        let name = match &wakeups.waker {
            Waker::Task(index) => report.consumers[*index as usize].to_string(),
            Waker::Timer => "a timer".into(),
            Waker::Interrupt(name) => format!("the interrupt {name}"),
        };
        let sum = sums.entry(name).or_default();
        *sum = (sum.0 + wakeups.count, sum.1 + wakeups.off_cpu);
    }
    sums.into_iter()
        .map(|(name, (count, time))| (time, format!("{name}, {}", format_count(count as usize, "time"))))
        .collect()
}

/// Returns the sections that have entries, each with the largest first.
pub fn list_sections(threads: &[ThreadAccount], report: &Report) -> Vec<Section> {
    let format_owner =
        |thread: &ThreadAccount| if threads.len() > 1 { format!(", tid {}", thread.task.tid) } else { String::new() };
    let sum_by_name = |get_list: fn(&ThreadAccount) -> &TimesByName| -> Vec<_> {
        sum_by_key(threads.iter().flat_map(get_list).cloned())
            .into_iter()
            .map(|(name, time)| (time, name.to_string()))
            .collect()
    };
    let quotas = sum_by_name(|thread| &thread.throttled_by).into_iter();
    let quotas = quotas.map(|(time, path)| (time, report.cgroup_names.format_label(&path))).collect();
    let delays = sum_by_key(threads.iter().flat_map(|thread| thread.delayed_by.iter().copied()));
    let mut stalls = Vec::new();
    for (thread, stall) in threads.iter().flat_map(|thread| thread.stalls.iter().map(move |stall| (thread, stall))) {
        let sleep = &stall.sleep;
        let channel = sleep.wait_channel.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        let text = format!(
            "at {}{}: {}{channel}, {}",
            sleep.time.start,
            format_owner(thread),
            sleep.state.get_name(),
            stall.describe_chain(&report.consumers)
        );
        stalls.push((sleep.time.get_length(), text));
    }
    let create_section = |heading: &str, entries| Section { heading: heading.into(), entries };
    let mut sections = vec![
        list_worst_waits(threads, report, format_owner),
        create_section(
            "Runnable while its CPU was used by:",
            delays.into_iter().map(|(holder, time)| (time, format_holder(holder, report))).collect(),
        ),
        create_section("Throttled by the quota of:", quotas),
        create_section("Interrupted by (an estimate):", sum_by_name(|thread| &thread.interrupted_by)),
        create_section("Off its CPU until woken by:", list_wakers(threads, report)),
        create_section("Wait channels of its long sleeps:", sum_by_name(|thread| &thread.wait_channels)),
        create_section("The longest sleeps that no timer ended:", stalls),
    ];
    for section in &mut sections {
        section.entries.sort_by_key(|(time, _)| Reverse(*time));
    }
    sections.retain(|section| !section.entries.is_empty());
    sections
}

/// Returns what the recordings of `threads` cannot show, if anything.
pub fn describe_limits(threads: &[ThreadAccount], recordings: &Recordings) -> Option<&'static str> {
    let capabilities = threads.iter().map(|thread| recordings.files()[thread.file].get_capabilities());
    capabilities.filter(|capabilities| !capabilities.has_wakeups).map(|capabilities| match capabilities.has_states {
        true => "This recording has no wakeups, which only the bpf source records, so sleeping includes blocked. - is not known, and ~ an estimate.",
        false => "This recording has no thread states, so sleep is unknown, as are wakers and wait channels. - is not known, and ~ an estimate.",
    }).next()
}
