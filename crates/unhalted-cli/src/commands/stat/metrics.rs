//! Resolves `--metrics` and `--topdown` to events, and chooses the line on which each metric is shown.

use super::args::CountedArgs;
use crate::views::counts::PlacedMetric;
use unhalted_collect::{Catalog, Event, Metric};
use unhalted_model::Result;

#[derive(Default)]
pub struct MetricPlan {
    pub events: Vec<Event>,
    pub metrics: Vec<PlacedMetric>,
}

/// Returns the names of the requested metrics and groups, restricted to `core_pmu` where that applies.
fn list_requested_names(args: &CountedArgs, core_pmu: Option<&str>, catalog: &Catalog) -> Vec<String> {
    let top_down_groups = match args.td_level {
        _ if !args.topdown => &[][..],
        1 => &["TopdownL1"],
        _ => &["TopdownL1", "TopdownL2"],
    };
    let mut names = Vec::new();
    for name in args.metrics.iter().flat_map(|list| list.split(',')).chain(top_down_groups.iter().copied()) {
        let qualified =
            core_pmu.map(|pmu| format!("{pmu}/{name}/")).filter(|name| catalog.resolve_metrics(name).is_ok());
        names.push(qualified.unwrap_or_else(|| name.trim().into()));
    }
    names
}

/// Returns the name to show for `metric`. A spelling such as `IPC` or `tma_retiring` is kept, since scripts match it.
fn get_shown_name<'a>(metric: &'a Metric, requested_names: &'a [String]) -> &'a str {
    let is_spelling = |name: &&String| {
        let lowercase = name.to_ascii_lowercase();
        lowercase == metric.name()
            || (lowercase.starts_with("tma_") && lowercase.ends_with(&format!("_{}", metric.name())))
    };
    requested_names.iter().find(is_spelling).map_or(metric.name(), String::as_str)
}

pub fn plan_metrics(args: &CountedArgs, core_pmu: Option<&str>, catalog: &Catalog) -> Result<MetricPlan> {
    let mut plan = MetricPlan::default();
    let names = list_requested_names(args, core_pmu, catalog);
    if names.is_empty() {
        return Ok(plan);
    }
    let mut sets = vec![catalog.resolve_metrics(&names.join(","))?];
    if args.metric_no_merge {
        sets = sets[0].metrics().iter().map(|metric| catalog.resolve_metrics(metric.name())).collect::<Result<_>>()?;
    }
    for set in &sets {
        let first_event = plan.events.len();
        if !set.events().is_empty() {
            plan.events.extend(catalog.parse(set.events())?);
        }
        for metric in set.metrics() {
            let events: Vec<_> = metric.event_indices().iter().map(|event| first_event + event).collect();
            let is_free = |event: &&usize| plan.metrics.iter().all(|other| other.line_event != Some(**event));
            let line_event = events.iter().find(is_free).or(events.first()).copied();
            let name = get_shown_name(metric, &names).into();
            plan.metrics.push(PlacedMetric { metric: metric.clone(), name, first_event, line_event });
        }
    }
    Ok(plan)
}
