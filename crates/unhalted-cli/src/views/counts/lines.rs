//! Aggregates counts into one line for each event and part, averaged over the runs.

use super::breakdown::{Breakdown, PartId};
use super::statistics::RunningStats;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;
use unhalted_collect::{Counts, Event, EventSet, Metric, Status};
use unhalted_model::{Nanos, Unavailable};

/// Says where the events of one event set appear in the output.
#[derive(Default)]
pub struct SetLayout {
    pub cgroup: Option<Rc<str>>,
    /// The position of each event, and then of each metric, among those of all sets.
    pub positions: Vec<usize>,
    /// The index from which the set's events are those of `metrics`.
    pub first_metric_event: usize,
    pub metrics: Vec<PlacedMetric>,
}

/// A metric of `--metrics`. Its event indices are relative to [`SetLayout::first_metric_event`].
#[derive(Clone)]
pub struct PlacedMetric {
    pub metric: Metric,
    pub name: Rc<str>,
    /// The first event of its `MetricSet`.
    pub first_event: usize,
    /// The event on whose line it is shown. An unsupported metric has no events, and gets its own line.
    pub line_event: Option<usize>,
}

impl PlacedMetric {
    fn create_line_metric(&self) -> LineMetric {
        LineMetric { name: Some(self.name.clone()), unit: self.metric.unit(), ..LineMetric::default() }
    }
}

/// The counts of one event set, with what is needed to show them.
pub struct SetCounts<'a> {
    pub layout: &'a SetLayout,
    pub set: &'a EventSet,
    pub counts: &'a Counts,
}

/// A value that is computed from counts, such as instructions per cycle.
#[derive(Default)]
pub struct LineMetric {
    /// `Some` for a metric of `--metrics`.
    pub name: Option<Rc<str>>,
    pub unit: &'static str,
    pub values: RunningStats,
    /// For a named metric, the lowest coverage of its events.
    coverage: RunningStats,
}

/// A metric as perf shows it.
pub struct ShownMetric<'a> {
    /// NaN if it is unknown.
    pub value: f64,
    pub decimals: usize,
    /// Whether the table appends a percent sign to the value, which `label` then lacks.
    pub is_percentage: bool,
    pub label: Cow<'a, str>,
}

impl LineMetric {
    pub fn get_coverage_pct(&self) -> f64 {
        100.0 * self.coverage.get_mean().unwrap_or(0.0)
    }

    /// Applies perf's precision, and scales rates to K, M or G.
    pub fn to_shown(&self) -> ShownMetric<'_> {
        let value = self.values.get_mean().unwrap_or(f64::NAN);
        let shown = ShownMetric { value, decimals: 3, is_percentage: false, label: self.unit.into() };
        if let Some(name) = &self.name {
            let label = format!("{}  {name}", self.unit).trim_start().to_owned();
            return ShownMetric { decimals: 2, label: label.into(), ..shown };
        }
        if let Some(label) = self.unit.strip_prefix("% ") {
            return ShownMetric { value, decimals: 2, is_percentage: true, label: label.into() };
        }
        for (divisor, label) in [(1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec")] {
            if self.unit == "/sec" && value >= divisor {
                return ShownMetric { value: value / divisor, label: label.into(), ..shown };
            }
        }
        if self.unit == "insn per cycle" { ShownMetric { decimals: 2, ..shown } } else { shown }
    }
}

/// What a line is about: an event, or a metric that this machine lacks.
#[derive(Default)]
pub struct Subject {
    pub name: String,
    pub usual_name: Option<&'static str>,
    pub unit: String,
    pub decimals: usize,
    pub is_metric: bool,
}

impl Subject {
    fn from_event(event: &Event) -> Self {
        Self {
            name: event.name().into(),
            usual_name: event.usual_name(),
            unit: event.unit().into(),
            decimals: if event.scale() == 1.0 { 0 } else { 2 },
            is_metric: false,
        }
    }
}

pub struct Line {
    pub subject: Rc<Subject>,
    pub cgroup: Option<Rc<str>>,
    pub part: PartId,
    /// The number of CPUs that were summed, if parts are groups of CPUs.
    pub cpu_count: Option<usize>,
    pub status: Status,
    pub unsupported_reason: Option<Unavailable>,
    pub values: RunningStats,
    pub running_ns: RunningStats,
    coverage: RunningStats,
    /// All but the first go on additional rows.
    pub metrics: Vec<LineMetric>,
}

#[derive(Default)]
pub struct Summary {
    /// The keys give perf's order: by part and then by event for groups of CPUs, and otherwise the reverse.
    lines: BTreeMap<(PartId, usize, PartId), Line>,
    /// The time in which counting was enabled.
    pub counted_ns: RunningStats,
    pub elapsed_ns: RunningStats,
    /// The elapsed time of each run.
    pub run_times: Vec<Nanos>,
    /// The CPU times of a command that is the target.
    pub user_ns: RunningStats,
    pub system_ns: RunningStats,
}

impl Summary {
    pub fn get_run_count(&self) -> usize {
        self.run_times.len()
    }

    pub fn iter_lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.values()
    }

    pub fn retain_lines(&mut self, is_kept: impl Fn(&Line) -> bool) {
        self.lines.retain(|_, line| is_kept(line));
    }

    /// Adds the counts of one run, from each of `sets`.
    pub fn add_run<'a>(&mut self, breakdown: &Breakdown, sets: impl Iterator<Item = SetCounts<'a>>) {
        for (index, set) in sets.enumerate() {
            if index == 0 {
                self.counted_ns.add_value(set.counts.elapsed().0 as f64);
                self.elapsed_ns.add_value(set.counts.get_wall_time().0 as f64);
                self.run_times.push(set.counts.get_wall_time());
            }
            self.add_set(breakdown, &set);
        }
    }

    fn add_set(&mut self, breakdown: &Breakdown, set: &SetCounts) {
        let parts = breakdown.split(set.counts);
        let get_key = |index: usize, part: PartId| {
            (part.filter(|_| breakdown.has_locations()), set.layout.positions[index], part)
        };
        let events = set.counts.events();
        for (event_index, event) in events.iter().enumerate() {
            let subject = Rc::new(Subject::from_event(event));
            let mut event_parts: Vec<_> = parts.iter().map(|(part, counts)| (*part, &**counts)).collect();
            event_parts.retain(|(_, counts)| counts.total(event_index).status != Status::Unsupported);
            if event_parts.is_empty() {
                event_parts.extend(breakdown.list_parts().into_iter().map(|part| (part, set.counts)));
            }
            for (part, counts) in event_parts {
                let count = counts.total(event_index);
                let line = self.lines.entry(get_key(event_index, part)).or_insert_with(|| Line {
                    cpu_count: breakdown.has_locations().then(|| counts.by_cpu(event_index).count()),
                    status: count.status,
                    ..Line::new(subject.clone(), set.layout, part, set.set.why_unsupported(event_index))
                });
                if let Some(value) = count.value {
                    line.values.add_value(value);
                }
                line.running_ns.add_value(count.running.0 as f64);
                line.coverage.add_value(count.coverage);
                match event_index.checked_sub(set.layout.first_metric_event) {
                    Some(metric_event) => line.add_named_metrics(set.layout, counts, metric_event),
                    None => line.add_derived_metric(counts, event_index),
                }
            }
        }
        for (index, placed) in set.layout.metrics.iter().enumerate().filter(|(_, placed)| placed.line_event.is_none()) {
            let subject = Rc::new(Subject { name: placed.name.to_string(), is_metric: true, ..Subject::default() });
            for part in breakdown.list_parts() {
                self.lines.entry(get_key(events.len() + index, part)).or_insert_with(|| Line {
                    cpu_count: breakdown.has_locations().then_some(1),
                    metrics: vec![placed.create_line_metric()],
                    ..Line::new(subject.clone(), set.layout, part, placed.metric.why_unsupported())
                });
            }
        }
    }

    /// Returns each distinct reason that events are unsupported, after the names of those events.
    pub fn list_unsupported_reasons(&self) -> Vec<String> {
        let mut names_by_reason: Vec<(_, Vec<_>)> = Vec::new();
        for line in self.iter_lines() {
            let Some(reason) = &line.unsupported_reason else { continue };
            let name = line.subject.name.as_str();
            match names_by_reason.iter_mut().find(|(other, _)| *other == reason) {
                Some((_, names)) if names.contains(&name) => {}
                Some((_, names)) => names.push(name),
                None => names_by_reason.push((reason, vec![name])),
            }
        }
        names_by_reason.iter().map(|(reason, names)| format!("{}: {reason}", names.join(", "))).collect()
    }
}

impl Line {
    /// Creates a line without values, which has the status `Unsupported`.
    fn new(subject: Rc<Subject>, layout: &SetLayout, part: PartId, unsupported_reason: Option<&Unavailable>) -> Self {
        Self {
            subject,
            cgroup: layout.cgroup.clone(),
            part,
            cpu_count: None,
            status: Status::Unsupported,
            unsupported_reason: unsupported_reason.cloned(),
            values: RunningStats::default(),
            running_ns: RunningStats::default(),
            coverage: RunningStats::default(),
            metrics: Vec::new(),
        }
    }

    /// Adds the metrics that are shown on the line of `metric_event`.
    fn add_named_metrics(&mut self, layout: &SetLayout, counts: &Counts, metric_event: usize) {
        let metrics = layout.metrics.iter().filter(|placed| placed.line_event == Some(metric_event));
        for (index, placed) in metrics.enumerate() {
            if index == self.metrics.len() {
                self.metrics.push(placed.create_line_metric());
            }
            if let Some(result) = placed.metric.compute(counts, layout.first_metric_event + placed.first_event) {
                self.metrics[index].values.add_value(result.value);
                self.metrics[index].coverage.add_value(result.coverage);
            }
        }
    }

    fn add_derived_metric(&mut self, counts: &Counts, event_index: usize) {
        if let Some((value, unit)) = counts.derived(event_index, None) {
            if self.metrics.is_empty() {
                self.metrics.push(LineMetric { unit, ..LineMetric::default() });
            }
            self.metrics[0].values.add_value(value);
        }
    }

    pub fn get_value(&self) -> Option<f64> {
        self.values.get_mean()
    }

    /// Returns the metrics to show beside the value. The line of an unsupported metric does not repeat it.
    pub fn get_inline_metrics(&self) -> &[LineMetric] {
        if self.subject.is_metric { &[] } else { &self.metrics }
    }

    /// Returns perf's placeholder for a missing value.
    pub fn get_missing_label(&self) -> &'static str {
        if self.status == Status::Unsupported { "<not supported>" } else { "<not counted>" }
    }

    pub fn get_coverage_pct(&self) -> f64 {
        100.0 * self.coverage.get_mean().unwrap_or(0.0)
    }

    /// Returns the lowest coverage of the value and the named metrics, if any of them is an estimate.
    pub fn get_estimate_coverage_pct(&self) -> Option<f64> {
        const FULL_COVERAGE_PCT: f64 = 99.995;
        let coverages = self.metrics.iter().filter_map(|metric| metric.coverage.get_mean());
        let coverages = coverages.chain(self.get_value().and(self.coverage.get_mean()));
        coverages.map(|coverage| 100.0 * coverage).filter(|percent| *percent < FULL_COVERAGE_PCT).reduce(f64::min)
    }
}
