//! Builds a report: what happened in a time range of some recordings, and which processes were involved.
//!
//! One pass summarizes each recording. The detectors then report from the summaries, and read the chunks around their
//! episodes again to name the processes. Last, the rows of recordings that cover the same CPUs are merged.

use crate::account::{ThreadAccount, ThreadSelector, TotalsByName};
use crate::buckets::{Buckets, RowBuckets};
use crate::consumer_table::Consumer;
use crate::consumers::{ConsumerTime, ProcessTable};
use crate::cpu_sums::{CpuSums, quantize_loads};
use crate::detectors::{DetectorSet, collect_findings, create_detectors};
use crate::dump_causes::{DumpCause, list_dump_causes, sort_by_relevance};
use crate::finding::{Finding, Unchecked};
use crate::recordings::Recordings;
use crate::resolutions::{Resolutions, count_rows};
use crate::rows::{Column, CommandRow, CpuRow};
use crate::summary::{PassOptions, RecordingSummary, SummaryScope, summarize_recording};
use crate::thread_states::is_superseded;
use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use unhalted_format::Recording;
use unhalted_model::{CgroupNameMap, CpuSet, Error, Nanos, Result, TimeRange, merge_ranges, suggest_names};

const NS_PER_DAY: u64 = 86_400_000_000_000;
const MAX_CPU_DAYS: u64 = 10_000;

/// What a report covers.
#[derive(Clone, Debug, Default)]
pub struct ReportOptions {
    /// On the time axis.
    pub time: Range<Nanos>,
    /// The CPUs to which its rows, tasks and findings are limited; by default, all.
    pub cpus: Option<CpuSet>,
    /// Whether to fill in [`Report::row_buckets`].
    pub keeps_row_buckets: bool,
    /// Whether to sum thread states by process name, for [`compare_runs`](crate::compare_runs).
    pub keeps_state_totals: bool,
    /// The threads for [`Report::threads`].
    pub selector: Option<ThreadSelector>,
}

/// How the CPUs' busy time divides. It equals `tasks + interrupts + unattributed - overcounted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BusyTime {
    /// The sum over [`Report::cpus`].
    pub busy: Nanos,
    /// The run time of all of [`Report::processes`].
    pub tasks: Nanos,
    /// The interrupt time that is in no task's run time.
    pub interrupts: Nanos,
    /// Busy time of no known task: the tasks were hidden or exited between two polls, or their switches were lost.
    pub unattributed: Nanos,
    /// Run time beyond the busy time: steal that the source cannot separate from tasks, time on CPUs that no file
    /// watched, and the error of polled counters.
    pub overcounted: Nanos,
}

impl BusyTime {
    fn new(cpus: &[CpuRow], processes: &[ConsumerTime]) -> Self {
        let sum = Column::sum(cpus.iter().flat_map(|cpu| &cpu.row.columns));
        let busy = Nanos(sum.busy as u64);
        let tasks = processes.iter().map(|entry| entry.run).sum();
        let interrupts = Nanos(sum.irq as u64).min(busy - tasks);
        Self { busy, tasks, interrupts, unattributed: busy - tasks - interrupts, overcounted: tasks - busy }
    }
}

/// What recordings show of a time range.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// The time range, and the steps in which the rows divide it.
    pub resolutions: Resolutions,
    /// The time that the files cover, minus the mean of their gaps. It is the denominator of the shares of processes and
    /// cgroups.
    pub covered_time: Nanos,
    /// Whether any recording's waits were polled, which misses some.
    pub has_polled_waits: bool,
    /// What caused each of the recordings that is a flight recorder's dump.
    pub dump_causes: Vec<DumpCause>,
    /// Those that concern a dump's cause first, and otherwise the worst first.
    pub findings: Vec<Finding>,
    /// What the recordings' sources could not show.
    pub unchecked: Vec<Unchecked>,
    /// Each watched CPU of each host.
    pub cpus: Vec<CpuRow>,
    /// Each recorded command, or rank.
    pub commands: Vec<CommandRow>,
    /// For each recording that watched CPUs, their mean load in steps of [`Resolutions::total_load_step`].
    pub totals: Vec<(usize, Vec<u8>)>,
    /// Everything that ran. Other fields refer to these by index.
    pub consumers: Vec<Consumer>,
    /// The processes, the heaviest first. Those under 1% of a CPU are summed by name.
    pub processes: Vec<ConsumerTime>,
    /// With a selector, its threads, the one with the most run and wait time first.
    pub threads: Option<Vec<ThreadAccount>>,
    /// The cgroups, the heaviest first, with their time on the CPUs.
    pub cgroups: Vec<(String, Nanos)>,
    /// The names for the cgroup paths in all other fields.
    pub cgroup_names: CgroupNameMap,
    /// The heaviest consumers in each step of [`Resolutions::bucket_length`].
    pub buckets: Vec<Vec<ConsumerTime>>,
    /// The same for each row, if [`ReportOptions::keeps_row_buckets`] was set.
    pub row_buckets: RowBuckets,
    /// The busy time, divided into tasks, interrupts and the unattributed remainder.
    pub busy_time: BusyTime,
    /// How long the recorded commands took, from the first one's start to the last one's end.
    pub command_duration: Option<Nanos>,
    /// The marks, with their labels.
    pub marks: Vec<(Nanos, String)>,
    /// The metrics of each recording that has any.
    pub metrics: Vec<crate::MetricTotal>,
    pub(crate) process_table: ProcessTable,
    pub(crate) state_totals: TotalsByName,
}

impl Report {
    /// Reads `recordings`, and calls `progress` with values from 0 to 1.
    pub fn build(recordings: &Recordings, options: &ReportOptions, mut progress: impl FnMut(f64)) -> Result<Self> {
        let files = recordings.files();
        check_options(files, options)?;
        let resolutions = Resolutions::fit_to_range(recordings, options.time.clone());
        let row_count = if options.keeps_row_buckets { count_rows(recordings) } else { 0 };
        let buckets =
            Buckets::new(resolutions.count_steps(resolutions.bucket_length), resolutions.bucket_length, row_count);
        let mut process_table = ProcessTable::new(recordings, buckets, options.cpus.clone());
        let mut detector_sets: Vec<_> = files.iter().map(|_| create_detectors()).collect();
        let pass_options = PassOptions {
            resolutions: &resolutions,
            selector: options.selector.as_ref(),
            keeps_state_totals: options.keeps_state_totals,
        };
        let (mut summaries, mut remainders) =
            summarize_files(files, pass_options, &mut process_table, &mut detector_sets, |done| progress(0.8 * done))?;
        let threads = options
            .selector
            .as_ref()
            .map(|selector| collect_threads(&mut summaries, selector, &process_table))
            .transpose()?;
        let (mut findings, unchecked) =
            collect_findings(&summaries, &mut detector_sets, &resolutions, &mut process_table)?;
        findings.retain(|finding| {
            finding.cpus.is_empty() || finding.cpus.iter().any(|cpu| process_table.is_cpu_selected(cpu))
        });
        let dump_causes = list_dump_causes(files, &resolutions.time);
        sort_by_relevance(&mut findings, &dump_causes, files);
        progress(1.0);

        let covered_time = compute_covered_time(&summaries);
        let command_duration = get_command_duration(&summaries);
        let state_totals = collect_state_totals(&mut summaries, files);
        let mut sums_by_cpu = BTreeMap::<_, CpuSums>::new();
        let mut commands = Vec::new();
        let mut totals = Vec::new();
        let mut marks = Vec::new();
        let mut metrics = Vec::new();
        for mut summary in summaries {
            commands.extend(summary.command.take());
            metrics.append(&mut summary.metrics);
            let unique_time = summary.file.get_unique_time(resolutions.get_range());
            marks.extend(summary.marks.drain(..).filter(|(time, _)| unique_time.contains((*time).into())));
            let summary = remainders.remove(&summary.file_index).unwrap_or(summary);
            if !summary.cpus.is_empty() {
                totals.push((summary.file_index, quantize_loads(&summary.total_loads)));
            }
            for sums in summary.cpus.into_iter().filter(|sums| process_table.is_cpu_selected(sums.row.cpu)) {
                match sums_by_cpu.entry((summary.file.get_host_index(), sums.row.cpu)) {
                    Entry::Vacant(entry) => _ = entry.insert(sums),
                    Entry::Occupied(entry) => entry.into_mut().merge(sums),
                }
            }
        }
        marks.sort();
        let cpus: Vec<_> = sums_by_cpu.into_values().map(|sums| sums.row).collect();
        let processes = process_table.list_processes(covered_time);
        Ok(Self {
            resolutions,
            covered_time,
            has_polled_waits: files.iter().any(|file| file.get_capabilities().has_polled_waits()),
            dump_causes,
            findings,
            unchecked,
            busy_time: BusyTime::new(&cpus, &processes),
            cpus,
            commands,
            totals,
            cgroups: process_table.list_cgroups(),
            cgroup_names: process_table.cgroup_names.clone(),
            consumers: std::mem::take(&mut process_table.consumer_table.consumers),
            processes,
            threads,
            buckets: std::mem::take(&mut process_table.buckets.all),
            row_buckets: std::mem::take(&mut process_table.buckets.by_row),
            command_duration,
            marks,
            metrics,
            process_table,
            state_totals,
        })
    }

    /// Whether a CPU quota has throttled any of its processes.
    pub fn has_throttled_time(&self) -> bool {
        self.processes.iter().any(|process| process.throttled > Nanos::ZERO)
    }

    /// Returns [`Self::processes`] with those of one name summed, which suits the many compilers of a build. A process
    /// with over a third of its name's run time stays separate.
    pub fn sum_processes_by_name(&self) -> Vec<ConsumerTime> {
        let mut entries_by_name = BTreeMap::<_, Vec<ConsumerTime>>::new();
        for entry in &self.processes {
            entries_by_name.entry(&self.consumers[entry.consumer as usize].name).or_default().push(*entry);
        }
        let mut sums = Vec::new();
        for entries in entries_by_name.into_values() {
            let total: Nanos = entries.iter().map(|entry| entry.run).sum();
            let mut group: Option<ConsumerTime> = None;
            for entry in entries {
                match &mut group {
                    _ if entry.processes == 1 && entry.run.multiply(3) > total => sums.push(entry),
                    Some(group) => group.add(&entry),
                    None => group = Some(entry),
                }
            }
            sums.extend(group);
        }
        sums.sort_by_key(|entry| Reverse(entry.run));
        sums
    }
}

fn check_options(files: &[Recording], options: &ReportOptions) -> Result<()> {
    for cpu in options.cpus.iter().flat_map(CpuSet::iter) {
        if !files.iter().any(|file| file.description().cpus.contains(cpu)) {
            return Err(Error::bad_value(&cpu.to_string(), "is not a CPU that these recordings watched"));
        }
    }
    let mut cpu_days = 0;
    for file in files {
        let length = file.get_time().intersect(TimeRange::from_offsets(&options.time)).get_length();
        cpu_days += file.description().cpus.len() as u64 * (length.0 / NS_PER_DAY);
    }
    if cpu_days > MAX_CPU_DAYS {
        let problem = format!("is too much for one report, which takes up to {MAX_CPU_DAYS}; choose a shorter range");
        return Err(Error::bad_value(&format!("{cpu_days} CPU-days"), problem));
    }
    Ok(())
}

/// Returns a summary of each file, and by file index a second one of what an overlapping file adds to earlier files.
fn summarize_files<'a>(
    files: &'a [Recording],
    options: PassOptions,
    process_table: &mut ProcessTable,
    detector_sets: &mut [DetectorSet],
    mut progress: impl FnMut(f64),
) -> Result<(Vec<RecordingSummary<'a>>, BTreeMap<usize, RecordingSummary<'a>>)> {
    let mut passes = Vec::new();
    for (index, file) in files.iter().enumerate() {
        match file.has_overlap() {
            true => passes.extend([(index, SummaryScope::Command), (index, SummaryScope::Remainder)]),
            false => passes.push((index, SummaryScope::Everything)),
        }
    }
    // A command's processes must be claimed before the file that watched its host is added.
    passes.sort_by_key(|&(index, coverage)| {
        files[index].get_capabilities().has_cpu_usage && coverage != SummaryScope::Command
    });
    let mut summaries = Vec::new();
    let mut remainders = BTreeMap::new();
    for (pass_index, &(index, coverage)) in passes.iter().enumerate() {
        let mut report_progress = |done: f64| progress((pass_index as f64 + done) / passes.len() as f64);
        let detectors = if coverage == SummaryScope::Remainder { &mut [] } else { &mut detector_sets[index][..] };
        let summary = summarize_recording(
            index,
            &files[index],
            coverage,
            options,
            process_table,
            detectors,
            &mut report_progress,
        )?;
        match coverage {
            SummaryScope::Remainder => _ = remainders.insert(index, summary),
            _ => summaries.push(summary),
        }
    }
    summaries.sort_by_key(|summary| summary.file_index);
    Ok((summaries, remainders))
}

/// Returns the selected threads. Where several files of a host have one at the same time, the most detailed is used.
fn collect_threads(
    summaries: &mut [RecordingSummary],
    selector: &ThreadSelector,
    process_table: &ProcessTable,
) -> Result<Vec<ThreadAccount>> {
    let mut by_identity = BTreeMap::<_, Vec<ThreadAccount>>::new();
    let mut order: Vec<_> = summaries.iter_mut().collect();
    order.sort_by_key(|summary| (!summary.capabilities.has_wakeups, summary.capabilities.has_cpu_usage));
    for summary in order {
        for thread in std::mem::take(&mut summary.account.selected_threads) {
            let others =
                by_identity.entry((summary.file.get_host_index(), thread.task.pid, thread.task.tid)).or_default();
            if !others.iter().any(|other| other.file != thread.file && other.time.overlaps(thread.time)) {
                others.push(thread);
            }
        }
    }
    let mut threads: Vec<_> = by_identity.into_values().flatten().collect();
    threads.sort_by_key(|ThreadAccount { times, .. }| {
        Reverse(times.run + times.runnable.unwrap_or_default() + times.throttled.unwrap_or_default())
    });
    if !threads.is_empty() {
        return Ok(threads);
    }
    let consumers = process_table.consumer_table.consumers.iter();
    let (value, known): (_, BTreeSet<_>) = match &selector.name {
        Some(name) => (name.clone(), consumers.map(|consumer| consumer.name.to_string()).collect()),
        None => (
            selector.cgroup.clone().unwrap_or_default(),
            consumers.filter_map(|consumer| consumer.cgroup.as_deref().map(Into::into)).collect(),
        ),
    };
    let scope = selector
        .name
        .as_ref()
        .and(selector.cgroup.as_ref())
        .map(|cgroup| format!(" of cgroup {cgroup}"))
        .unwrap_or_default();
    let suggestion = suggest_names(&value, known.into_iter().filter(|name| *name != value));
    Err(Error::bad_value(&value, format!("matches no thread{scope} that ran in this time range{suggestion}")))
}

/// Merges the state totals of `summaries`. There are none if files overlap, since each account covers all of its file.
fn collect_state_totals(summaries: &mut [RecordingSummary], files: &[Recording]) -> TotalsByName {
    let mut by_name = TotalsByName::new();
    if files.iter().any(Recording::has_overlap) {
        return by_name;
    }
    for summary in summaries.iter_mut().filter(|summary| !is_superseded(summary.file, files)) {
        for (name, totals) in std::mem::take(&mut summary.account.state_totals) {
            by_name.entry(name).or_default().merge(totals);
        }
    }
    by_name
}

/// Returns the time that any of `summaries` covers, less their mean damaged time.
fn compute_covered_time(summaries: &[RecordingSummary]) -> Nanos {
    let mut ranges: Vec<_> = summaries.iter().map(|summary| summary.time).filter(|time| !time.is_empty()).collect();
    ranges.sort_by_key(|range| range.start);
    let covered: Nanos = merge_ranges(ranges).into_iter().map(TimeRange::get_length).sum();
    let damaged: Nanos = summaries.iter().map(RecordingSummary::get_damaged_time).sum();
    covered - Nanos(damaged.0 / summaries.len() as u64)
}

/// Returns `None` without a command, or if a file is truncated.
fn get_command_duration(summaries: &[RecordingSummary]) -> Option<Nanos> {
    let mut commands = summaries.iter().filter(|summary| summary.command.is_some() && !summary.time.is_empty());
    let start = commands.clone().map(|summary| summary.time.start).min()?;
    let end = commands.clone().map(|summary| summary.time.start + summary.get_command_length()).max()?;
    commands.all(|summary| summary.file.is_closed()).then_some(end - start)
}
