//! Compares two sides of one or more runs each, and distinguishes change from noise.
//!
//! A difference is a change if Welch's t-test finds it significant, and it is large enough to matter. The variance is that
//! between a side's runs, or, if it has only one, that between batches of its time.

mod batches;
mod states;
mod statistics;

use crate::account::{Cause, TimeKind};
use crate::report::Report;
use crate::rows::Column;
use batches::{GetValue, IsKnown, Run};
use statistics::{Samples, compute_noise};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A change is also at least this share of the larger side.
const MIN_RELATIVE_CHANGE: f64 = 0.05;
/// The smallest change of a process that matters, in percent of a CPU.
const MIN_PROCESS_CHANGE: f64 = 1.0;

/// The duration of one run of a command has no variance, so it has changed only if it differs by this share of the shorter side...
const MIN_DURATION_CHANGE: f64 = 0.2;
/// ...and by this many seconds, which is more than start-up varies by.
const MIN_DURATION_CHANGE_SECONDS: f64 = 0.05;

/// How a difference is classified.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is significant.
    Changed,
    /// It is significant, but is too small to matter.
    Small,
    /// It is not significant.
    Noise,
    /// One side lacks the value, has large gaps, or is too short to show its variance.
    Unknown,
}

/// The cause that accounts for the most of a change in a state.
#[derive(Clone, Debug)]
pub struct ChangeCause {
    pub cause: Cause,
    /// Its part of the change, up to 1.
    pub share: f64,
}

/// One value on both sides.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Change {
    /// The name of the processes that it is of; `None` for the machine.
    pub process: Option<Arc<str>>,
    /// The value's name, which ends in its unit. A process's percents are of one CPU.
    pub metric: &'static str,
    /// Its value on the first side and on the second, as a mean over their runs.
    pub values: [Option<f64>; 2],
    /// How far apart the two could be by chance; `None` if that is unknown, or a process exists on one side only.
    pub noise: Option<f64>,
    pub verdict: Verdict,
    /// The state off the CPU that it measures, if it is one.
    pub state: Option<TimeKind>,
    /// Only a state that has changed can have one.
    pub cause: Option<ChangeCause>,
}

impl Change {
    /// Returns the second value minus the first, or 0 if either is unknown.
    pub fn get_difference(&self) -> f64 {
        self.values[0].zip(self.values[1]).map_or(0.0, |(a, b)| b - a)
    }

    fn clear_verdict(&mut self) {
        self.verdict = Verdict::Unknown;
        self.cause = None;
    }
}

/// Everything that two sides can be compared by.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// How long the command took, in seconds, if both sides have one.
    pub duration: Option<Change>,
    /// The machines' values, as means over their CPUs.
    pub machine: Vec<Change>,
    /// The processes' values, by name; the largest difference first.
    pub processes: Vec<Change>,
}

fn compute_change(process: Option<Arc<str>>, metric: &'static str, sides: [Samples; 2], min_change: f64) -> Change {
    let mut noise = compute_noise(&sides);
    let values = sides.each_ref().map(|side| side.overall);
    let verdict = match (values, noise) {
        ([Some(a), Some(b)], Some(noise))
            if (a - b).abs() > noise.max(min_change).max(MIN_RELATIVE_CHANGE * a.max(b)) =>
        {
            Verdict::Changed
        }
        // A process that exists on one side only needs no test.
        ([Some(a), Some(b)], _)
            if metric == "run_pct" && a.min(b) == 0.0 && sides.iter().any(|side| side.always_exceeds(min_change)) =>
        {
            noise = None;
            Verdict::Changed
        }
        ([Some(a), Some(b)], Some(noise)) if (a - b).abs() > noise => Verdict::Small,
        ([Some(_), Some(_)], Some(_)) => Verdict::Noise,
        _ => Verdict::Unknown,
    };
    Change { process, metric, values, noise, verdict, state: None, cause: None }
}

/// Returns what differs between the runs of two sides. Thread states are compared if the reports were built with
/// [`ReportOptions::keeps_state_totals`](crate::ReportOptions::keeps_state_totals).
pub fn compare_runs(sides: [&[Report]; 2]) -> Comparison {
    let reports = || sides.into_iter().flatten();
    let mut machine = compare_machines(sides);
    let mut processes = compare_processes(sides);
    // Polling misses some waits, so polled and timed waits cannot be compared.
    if reports().any(|report| report.has_polled_waits) && reports().any(|report| !report.has_polled_waits) {
        for change in machine.iter_mut().chain(&mut processes).filter(|change| change.metric == "wait_pct") {
            change.clear_verdict();
        }
    }
    if reports().any(Report::has_large_gaps) {
        for change in &mut processes {
            change.clear_verdict();
        }
    }
    Comparison { duration: compare_durations(sides), machine, processes }
}

fn compare_durations(sides: [&[Report]; 2]) -> Option<Change> {
    let get_seconds = |report: &Report| {
        Samples::from_batches(report.command_duration.map(|duration| duration.0 as f64 / 1e9), Vec::new())
    };
    let samples = sides.map(|reports| Samples::from_runs(reports.iter().map(get_seconds)));
    let mut change = compute_change(None, "duration_s", samples, 0.0);
    let [a, b] = [change.values[0]?, change.values[1]?];
    if change.noise.is_none() && (a - b).abs() >= MIN_DURATION_CHANGE_SECONDS.max(MIN_DURATION_CHANGE * a.min(b)) {
        change.verdict = Verdict::Changed;
    }
    Some(change)
}

fn compare_machines(sides: [&[Report]; 2]) -> Vec<Change> {
    // Each one's name, its value, the CPUs that have it, and the smallest change that matters.
    let metrics: [(_, GetValue, IsKnown, _); 6] = [
        ("busy_pct", |sum| sum.get_percent(sum.busy), |_| true, 1.0),
        ("irq_pct", |sum| sum.get_percent(sum.irq), |cpu| cpu.has_irq, 0.5),
        ("steal_pct", |sum| sum.get_percent(sum.steal), |cpu| cpu.has_steal, 0.5),
        ("wait_pct", |sum| sum.get_percent(sum.wait), |cpu| cpu.has_wait, 1.0),
        ("mhz", Column::get_mhz, |_| true, 0.0),
        ("ipc", Column::get_ipc, |_| true, 0.0),
    ];
    let mut changes = Vec::new();
    for (name, get_value, is_known, min_change) in metrics {
        let collect_batches = |report: &Report| report.collect_machine_batches(get_value, is_known);
        let samples = sides.map(|reports| Samples::from_runs(reports.iter().map(collect_batches)));
        changes.push(compute_change(None, name, samples, min_change));
    }
    changes.retain(|change| change.values != [None; 2]);
    changes
}

fn compare_processes(sides: [&[Report]; 2]) -> Vec<Change> {
    let runs = sides.map(|reports| Vec::from_iter(reports.iter().map(Run::new)));
    let names: BTreeSet<_> = runs.iter().flatten().flat_map(|run| run.running.keys()).copied().collect();
    let mut changes = Vec::new();
    for name in names {
        let compare_metric = |metric, get_samples: &dyn Fn(&Run) -> Samples| {
            let samples = runs.each_ref().map(|side| Samples::from_runs(side.iter().map(get_samples)));
            compute_change(Some(name.clone()), metric, samples, MIN_PROCESS_CHANGE)
        };
        let run_change = compare_metric("run_pct", &|run| run.get_samples(&run.running, name));
        let wait_change = compare_metric("wait_pct", &|run| match run.report.has_waits() {
            true => run.get_samples(&run.waiting, name),
            false => Samples::default(),
        });
        let state_changes = states::compare_states(name, &runs, &run_change);
        let is_listed = |change: &Change| change.values.iter().any(|value| *value >= Some(0.1));
        changes.extend([run_change, wait_change].into_iter().chain(state_changes).filter(is_listed));
    }
    changes.sort_by(|a, b| b.get_difference().abs().total_cmp(&a.get_difference().abs()));
    changes
}
