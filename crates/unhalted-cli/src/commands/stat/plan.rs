//! Chooses the events, and divides them into one event set for each cgroup.

use super::Args;
use super::metrics::plan_metrics;
use super::selection::Selection;
use crate::views::counts::{PrintOptions, SetLayout, Style};
use std::collections::BTreeSet;
use std::ops::Range;
use unhalted_collect::{Catalog, Event, ProcessQuotas};
use unhalted_model::{Error, Result, Source};

/// The events that each `-d` adds. The two of a ratio share a group.
const DETAILED_EVENTS: [&str; 3] = [
    "{L1-dcache-loads,L1-dcache-load-misses},{LLC-loads,LLC-load-misses}",
    "{L1-icache-loads,L1-icache-load-misses},{dTLB-loads,dTLB-load-misses},{iTLB-loads,iTLB-load-misses}",
    "{L1-dcache-prefetches,L1-dcache-prefetch-misses}",
];

/// The events of one event set.
#[derive(Default)]
pub struct SetPlan {
    pub events: Vec<Event>,
    pub layout: SetLayout,
}

/// Returns whether the default events start with perf's, in its order, even those that this machine lacks.
pub fn has_perf_defaults(args: &Args, options: &PrintOptions) -> bool {
    let is_perf_output = matches!(options.style, Style::Separated(_) | Style::PerfJson) || options.is_for_parser;
    is_perf_output || args.counted.detailed > 0
}

/// Returns the default events that are times.
fn list_default_times(args: &Args, selection: Selection, options: &PrintOptions) -> Vec<&'static str> {
    let interval = args.timing.interval;
    // Values that come only from procfs are too coarse for short intervals.
    let is_long_interval = interval.is_none_or(|interval| interval >= Source::Ticks.finest_interval());
    let has_footer = interval.is_none() && options.style == Style::Table;
    let mut events = Vec::new();
    match selection {
        _ if args.target.has_cgroups() => {}
        Selection::Cpus(_) if is_long_interval => events.extend(["busy", "cpu-wait", "steal"]),
        Selection::Cpus(_) => events.extend(["busy", "steal"]),
        _ if !is_long_interval => events.push("cpu-wait"),
        _ => {
            if !has_footer || selection != Selection::Command || args.target.no_inherit {
                events.extend(["user_time", "system_time"]);
            }
            events.push("cpu-wait");
            if !args.breakdown.per_thread {
                events.push("steal");
            }
            let pids = match selection {
                _ if args.target.no_inherit || args.breakdown.per_thread => &[],
                Selection::Command => &[std::process::id()][..],
                Selection::Processes(pids) => pids,
                _ => &[],
            };
            if !pids.is_empty() && ProcessQuotas::find(pids).is_some() {
                events.push("throttled");
            }
        }
    }
    if interval.is_none() && !has_footer && !args.breakdown.per_thread {
        events.push("duration_time");
    }
    events
}

/// Returns the lists of events to count, in the order of the output.
fn list_events(args: &Args, selection: Selection, options: &PrintOptions, catalog: &Catalog) -> Vec<String> {
    const SOFTWARE_EVENTS: &str = "context-switches,cpu-migrations,page-faults";
    let counted = &args.counted;
    let detailed = &DETAILED_EVENTS[..DETAILED_EVENTS.len().min(counted.detailed.into())];
    let mut lists = Vec::new();
    let explicit = counted.events.join(",");
    let explicit = if counted.group && !explicit.contains('{') { format!("{{{explicit}}}") } else { explicit };
    let clock = if selection.is_on_cpus() { "cpu-clock" } else { "task-clock" };
    if counted.is_explicit() {
        lists.extend((!counted.events.is_empty()).then_some(explicit.as_str()));
        lists.extend(detailed);
    } else if has_perf_defaults(args, options) {
        lists.extend([clock, SOFTWARE_EVENTS, "{cycles,instructions},{branches,branch-misses}"]);
        lists.extend(detailed);
        lists.extend(list_default_times(args, selection, options));
    } else {
        lists.extend((!selection.is_on_cpus() || args.target.has_cgroups()).then_some(clock));
        lists.extend(list_default_times(args, selection, options));
        lists.push(SOFTWARE_EVENTS);
        lists.extend(catalog.has_core_pmu().then_some("{cycles,instructions}"));
    }
    lists.into_iter().map(String::from).collect()
}

/// Returns each cgroup with the indices of its events, of which there are `event_count`. `None` is no restriction.
fn assign_cgroups(args: &Args, event_count: usize) -> Result<Vec<(Option<&str>, Range<usize>)>> {
    let names = args.target.cgroup.iter().chain(&args.target.for_each_cgroup);
    let names: Vec<_> = names.map(|name| Some(name.trim()).filter(|name| !name.is_empty())).collect();
    if args.target.cgroup.len() > 1 {
        if let Some(name) = names.iter().skip(event_count).flatten().next() {
            let problem = "has no event: -G pairs cgroups with events, and --for-each-cgroup repeats the events";
            return Err(Error::bad_value(name, problem));
        }
        return Ok((0..event_count).map(|index| (names.get(index).copied().flatten(), index..index + 1)).collect());
    }
    let mut seen_names = BTreeSet::new();
    let cgroups = names.into_iter().filter(|name| name.is_some() && seen_names.insert(*name));
    Ok(cgroups.map(|cgroup| (cgroup, 0..event_count)).collect())
}

/// Returns the event sets to open. There is at least one, which measures the time.
pub fn plan_sets(args: &Args, selection: Selection, options: &PrintOptions, catalog: &Catalog) -> Result<Vec<SetPlan>> {
    let lists = list_events(args, selection, options, catalog);
    let mut events = if lists.is_empty() { Vec::new() } else { catalog.parse(&lists.join(","))? };
    let core_pmu = args.counted.cputype.as_ref().map(|core_type| catalog.find_core_pmu(core_type)).transpose()?;
    if let Some(pmu) = &core_pmu {
        for event in &mut events {
            event.restrict_to_core_pmu(pmu);
        }
    }
    let metrics = plan_metrics(&args.counted, core_pmu.as_deref(), catalog)?;
    if !metrics.metrics.is_empty() && args.target.cgroup.len() > 1 {
        return Err(Error::bad_value("-G", "takes one cgroup if there are metrics; use --for-each-cgroup"));
    }
    let mut assignments = assign_cgroups(args, events.len())?;
    if assignments.is_empty() {
        assignments.push((None, 0..events.len()));
    }
    let mut plans = Vec::<SetPlan>::new();
    let mut positions = 0..;
    for (cgroup, event_indices) in assignments {
        let index = plans.iter().position(|plan| plan.layout.cgroup.as_deref() == cgroup).unwrap_or(plans.len());
        if index == plans.len() {
            let layout = SetLayout { cgroup: cgroup.map(Into::into), ..SetLayout::default() };
            plans.push(SetPlan { events: Vec::new(), layout });
        }
        let SetPlan { events: set_events, layout } = &mut plans[index];
        for event in events[event_indices].iter().cloned() {
            set_events.extend(if args.counted.no_merge { event.split_by_pmu() } else { vec![event] });
        }
        // With metrics, each cgroup has one assignment.
        layout.first_metric_event = set_events.len();
        layout.metrics.clone_from(&metrics.metrics);
        set_events.extend_from_slice(&metrics.events);
        let added_count = set_events.len() + layout.metrics.len() - layout.positions.len();
        layout.positions.extend(positions.by_ref().take(added_count));
    }
    // Only a set without a cgroup has ring buffers, and the first set is the one that waits.
    plans.sort_by_key(|plan| plan.layout.cgroup.is_some());
    Ok(plans)
}
