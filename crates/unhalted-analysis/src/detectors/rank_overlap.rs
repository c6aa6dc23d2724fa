//! Finds ranks that share a core, and ranks whose threads are bound to a single core.

use crate::detectors::context::{format_ranks, format_with_tasks};
use crate::detectors::{Detector, FindingContext};
use crate::finding::{Finding, Kind};
use crate::rows::{Column, CommandRow};
use crate::summary::RecordingSummary;
use std::collections::{BTreeMap, BTreeSet};
use unhalted_model::{CpuSet, Nanos, Result};

/// A rank counts as queued if it waited for this share of its run time, and for 5% of its elapsed time.
const MIN_WAIT_PERCENT: f64 = 25.0;

/// A rank that ran on one core.
struct Placement<'a> {
    rank: u32,
    summary: &'a RecordingSummary<'a>,
    /// The CPUs of that core that it used.
    cpus: CpuSet,
    is_bound: bool,
}

/// The ranks of one host.
#[derive(Default)]
struct HostRanks<'a> {
    rank_count: usize,
    core_count: usize,
    placements_by_core: BTreeMap<u32, Vec<Placement<'a>>>,
}

#[derive(Default)]
pub(crate) struct RankOverlapDetector;

impl Detector for RankOverlapDetector {
    fn get_kind() -> Kind {
        Kind { name: "rank-overlap", delays_workload: true }
    }

    fn report_across_files(context: &mut FindingContext) -> Result<()> {
        let ranks = context.list_ranks();
        if ranks.len() < 2 {
            context.skip_check("not a job of several ranks");
        }
        let mut hosts = BTreeMap::new();
        for (rank, summary) in ranks {
            let host = hosts.entry(summary.get_hostname()).or_insert_with(|| HostRanks {
                core_count: list_cores(summary, &summary.description.machine.topology.online).len(),
                ..HostRanks::default()
            });
            host.rank_count += 1;
            if let Some(placement) = find_placement(rank, summary) {
                let core = list_cores(summary, &placement.cpus).first().copied().unwrap_or(0);
                host.placements_by_core.entry(core).or_default().push(placement);
            }
        }
        for host in hosts.values() {
            host.report_shared_cores(context);
            host.report_confined_threads(context);
        }
        Ok(())
    }
}

/// Returns the cores of `cpus`. A CPU whose core is unknown counts as a core of its own.
fn list_cores(summary: &RecordingSummary, cpus: &CpuSet) -> BTreeSet<u32> {
    let locations = &summary.description.machine.topology.places;
    cpus.iter()
        .map(|cpu| locations.get(&cpu).and_then(|location| location.core).unwrap_or(CpuSet::LIMIT + cpu))
        .collect()
}

fn is_queued(summary: &RecordingSummary) -> bool {
    let Column { busy, wait, .. } = summary.sum_command();
    Nanos(wait as u64).multiply(20) >= summary.get_command_length() && 100.0 * wait >= busy * MIN_WAIT_PERCENT
}

/// Returns the placement of a rank that was bound to one core, or that was queued and mostly ran on one CPU.
fn find_placement<'a>(rank: u32, summary: &'a RecordingSummary<'a>) -> Option<Placement<'a>> {
    let binding = if summary.command.is_some() { &summary.description.binding } else { &summary.description.cpus };
    // A command can change its own affinity, so the CPUs that it ran on must agree with the initial binding.
    let used_cpus = summary.command.as_ref().map(CommandRow::get_main_cpus).unwrap_or_default();
    if list_cores(summary, binding).len() == 1 && used_cpus.without(binding).is_empty() {
        return Some(Placement { rank, summary, cpus: binding.clone(), is_bound: true });
    }
    let time_by_cpu = &summary.command.as_ref()?.by_cpu;
    let (cpu, time) = time_by_cpu.iter().max_by_key(|(_, time)| **time)?;
    let is_mostly_there = time.multiply(2) > time_by_cpu.values().copied().sum();
    (is_queued(summary) && is_mostly_there).then(|| Placement {
        rank,
        summary,
        cpus: [*cpu].into_iter().collect(),
        is_bound: false,
    })
}

fn collect_cpus<'a>(placements: impl IntoIterator<Item = &'a Placement<'a>>) -> CpuSet {
    placements.into_iter().flat_map(|placement| placement.cpus.iter()).collect()
}

impl HostRanks<'_> {
    fn report_shared_cores(&self, context: &mut FindingContext) {
        let has_enough_cores = self.rank_count <= self.core_count;
        // With more ranks than cores, a hardware thread for each is the best possible placement.
        let is_shared = |placements: &&Vec<Placement>| {
            placements.len() > 1 && (has_enough_cores || placements.len() > collect_cpus(*placements).len())
        };
        let shared_cores = self.placements_by_core.values().filter(is_shared);
        let core_count = shared_cores.clone().count();
        let placements: Vec<_> = shared_cores.flatten().collect();
        let advice = match has_enough_cores {
            true => {
                "Bind each rank to a core of its own (--bind-to core, -bind-to core, srun --cpu-bind=cores), and check any CPU list."
            }
            false => "This host has more ranks than cores. Start fewer on it, or use more hosts.",
        };
        self.report_placements(context, &placements, advice, |ranks, cpus| {
            if core_count > 1 {
                format!("{core_count} cores ({cpus}) were each shared among {ranks}")
            } else if placements.iter().all(|placement| placement.is_bound) {
                format!("One core ({cpus}) had {ranks} bound to it")
            } else {
                format!("One core ({cpus}) was shared by {ranks}")
            }
        });
    }

    fn report_confined_threads(&self, context: &mut FindingContext) {
        let mut placements = Vec::new();
        for core_placements in self.placements_by_core.values() {
            let [placement] = &core_placements[..] else { continue };
            let run_times = placement.summary.command_threads.values();
            let total: Nanos = run_times.clone().copied().sum();
            let busy_thread_count = run_times.filter(|time| time.multiply(20) >= total).count();
            if placement.is_bound && is_queued(placement.summary) && busy_thread_count > placement.cpus.len() {
                placements.push(placement);
            }
        }
        let advice = "Give each rank as many cores as it has threads (--map-by slot:PE=N, -bind-to core:N, srun -c N), or run fewer threads.";
        self.report_placements(context, &placements, advice, |ranks, cpus| {
            format!("The threads of {ranks} were bound to one core ({cpus})")
        });
    }

    /// Adds a finding unless `placements` is empty. `describe` starts its message, given the lists of ranks and of CPUs.
    fn report_placements(
        &self,
        context: &mut FindingContext,
        placements: &[&Placement],
        advice: &str,
        describe: impl Fn(String, String) -> String,
    ) {
        let Some(&&Placement { summary, .. }) = placements.first() else { return };
        let ranks: Vec<_> = placements.iter().map(|placement| placement.rank).collect();
        let cpus = collect_cpus(placements.iter().copied());
        let cost: Nanos = placements.iter().map(|placement| Nanos(placement.summary.sum_command().wait as u64)).sum();
        let tasks = context.select_command_consumers(placements.iter().map(|placement| placement.summary));
        let mut message = describe(format_ranks(&ranks), context.format_cpu_list(summary, &cpus));
        let free_core_count = self.core_count.saturating_sub(self.placements_by_core.len());
        let are_all_placed = self.placements_by_core.values().map(Vec::len).sum::<usize>() == self.rank_count;
        if free_core_count > 0 && are_all_placed {
            message += &format!(", while {free_core_count} of {} cores had no rank", self.core_count);
        }
        message += ".";
        if cost > Nanos::ZERO {
            message += &format!(" They waited {cost} for a CPU.");
        }
        message += &format_with_tasks("The tasks are {}.", &tasks);
        let finding = context.create_finding(summary, summary.time, summary.time);
        context.findings.push(Finding {
            message,
            advice: advice.into(),
            cost,
            cpus,
            victims: tasks.clone(),
            tasks,
            ranks,
            ..finding
        });
    }
}
