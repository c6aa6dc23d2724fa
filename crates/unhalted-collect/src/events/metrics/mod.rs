//! Metrics: formulas over events, such as instructions per cycle, with the same names on every processor.

mod definitions;
mod event_groups;

use super::expansion::{Expansion, Input, expand_formula};
use super::libpfm_names::strip_prefix;
use super::pmu::Pmu;
use crate::{Catalog, Counts};
use definitions::{Definition, GROUPS, Group};
use event_groups::{EventGroups, Member};
use unhalted_model::{Error, Formula, Nanos, Result, Unavailable, suggest_names};

/// Metrics, with the events that they need, as returned by [`Catalog::resolve_metrics`].
///
/// ```
/// use unhalted::{Catalog, EventSet, Root, Target};
///
/// let metrics = Catalog::new(&Root::default()).resolve_metrics("ipc,gflops,page_faults_per_second")?;
/// let mut set = EventSet::new(Target::Thread);
/// set.add(metrics.events())?;
/// set.start()?;
/// std::hint::black_box(vec![1u8; 1 << 24]);
/// let counts = set.stop()?;
/// for metric in metrics.metrics() {
///     // `None` where the processor cannot count it:
///     println!("{}: {:?} {}", metric.name(), metric.compute(counts, 0), metric.unit());
/// }
/// # Ok::<(), unhalted_model::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct MetricSet {
    events: String,
    metrics: Vec<Metric>,
}

/// One metric of a [`MetricSet`], on one core type.
#[derive(Clone, Debug)]
pub struct Metric {
    name: String,
    group: &'static str,
    unit: &'static str,
    description: &'static str,
    core_pmu: Option<String>,
    event_names: Vec<&'static str>,
    formula: Result<Formula, Unavailable>,
}

/// The value of a [`Metric`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct MetricValue {
    /// The value in the metric's unit. If `coverage` is below 1, it is an estimate.
    pub value: f64,
    /// The lowest [coverage](crate::Count::coverage) of its events.
    pub coverage: f64,
}

impl MetricSet {
    /// Returns the events to count, as a list for [`EventSet::add`](crate::EventSet::add). The events of a ratio are in
    /// the same braces. It is empty if no metric is supported.
    pub fn events(&self) -> &str {
        &self.events
    }

    /// Returns the metrics, in the order in which they were named.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }
}

impl Metric {
    /// Returns its name. On a hybrid processor each core type has its own metric, such as `cpu_atom/ipc/`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the name of the group that it belongs to.
    pub fn group(&self) -> &'static str {
        self.group
    }

    /// Returns the unit of its values, such as `GB/s`.
    pub fn unit(&self) -> &'static str {
        self.unit
    }

    /// Returns what it measures.
    pub fn description(&self) -> &'static str {
        self.description
    }

    /// Returns the core PMU that counts its events, if any does.
    pub fn core_pmu(&self) -> Option<&str> {
        self.core_pmu.as_deref()
    }

    /// Returns the reason that this machine cannot measure it. Even without one, the kernel may refuse its events.
    pub fn why_unsupported(&self) -> Option<&Unavailable> {
        self.formula.as_ref().err()
    }

    /// Returns the names of the events that it reads.
    pub fn event_names(&self) -> &[&'static str] {
        &self.event_names
    }

    /// Returns the indices of the events that it reads in [`MetricSet::events`], in ascending order.
    pub fn event_indices(&self) -> Vec<usize> {
        let indices: std::collections::BTreeSet<_> = self.formula.iter().flat_map(Formula::iter_events).collect();
        indices.into_iter().collect()
    }

    pub(crate) fn get_formula(&self) -> Option<&Formula> {
        self.formula.as_ref().ok()
    }

    /// Evaluates it over a time range of length `elapsed`. `get_value` returns the [value](crate::Count::value) of the
    /// event at an index in [`MetricSet::events`]. The result is `None` if a value is unknown or a divisor is 0.
    pub fn evaluate(&self, get_value: impl Fn(usize) -> Option<f64>, elapsed: Nanos) -> Option<f64> {
        self.formula.as_ref().ok()?.evaluate_metric(get_value, elapsed)
    }

    /// Evaluates it over the totals of `counts`, in whose set [`MetricSet::events`] starts at the index `first_event`.
    pub fn compute(&self, counts: &Counts, first_event: usize) -> Option<MetricValue> {
        let get_count =
            |event| (first_event + event < counts.events().len()).then(|| counts.total(first_event + event));
        let value = self.evaluate(|event| get_count(event)?.value, counts.elapsed())?;
        let coverages = self.event_indices().into_iter().filter_map(|event| Some(get_count(event)?.coverage));
        Some(MetricValue { value, coverage: coverages.fold(1.0, f64::min) })
    }
}

/// A metric whose events have no indices yet.
struct Candidate<'a> {
    group: &'static Group,
    definition: &'static Definition,
    /// `None` if it reads no event of a core.
    pmu: Option<&'a Pmu>,
    expansion: Result<Expansion, Unavailable>,
}

fn iter_definitions() -> impl Iterator<Item = (&'static Group, &'static Definition)> {
    GROUPS.iter().flat_map(|group| group.metrics.iter().map(move |definition| (group, definition)))
}

fn has_name(name: &str, aliases: &str, requested: &str) -> bool {
    aliases.split_whitespace().chain([name]).any(|other| other.eq_ignore_ascii_case(requested))
}

impl Catalog {
    /// Resolves `list`, a comma-separated list of metrics and groups of metrics. An unknown name is an error. A metric
    /// that this machine lacks is not, and has a [reason](Metric::why_unsupported). A group has only its supported
    /// metrics, unless there are none.
    pub fn resolve_metrics(&self, list: &str) -> Result<MetricSet> {
        let mut candidates = Vec::<Candidate>::new();
        let mut seen_names = std::collections::HashSet::new();
        for name in list.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            if !seen_names.insert(name.to_ascii_lowercase()) {
                continue;
            }
            for candidate in self.find_candidates(name)? {
                if !candidates.iter().any(|other| self.format_name(other) == self.format_name(&candidate)) {
                    candidates.push(candidate);
                }
            }
        }
        if candidates.is_empty() {
            return Err(Error::bad_value(list, "names no metric"));
        }
        Ok(self.create_metric_set(candidates))
    }

    /// Lists every metric, supported or not.
    pub fn list_metrics(&self) -> Vec<Metric> {
        let candidates = iter_definitions().flat_map(|(group, definition)| self.expand_metric(group, definition));
        self.create_metric_set(candidates.collect()).metrics
    }

    /// Returns the metrics that `text` names: a metric or a group, optionally on one core type as in `cpu_core/ipc/`.
    fn find_candidates(&self, text: &str) -> Result<Vec<Candidate<'_>>> {
        let qualified = text.trim_end_matches('/').split_once('/');
        let name = qualified.map_or(text, |(_, name)| name.trim());
        let short_name = strip_prefix(name, "tma_").unwrap_or(name);
        let mut candidates = Vec::new();
        for (group, definition) in iter_definitions() {
            if has_name(group.name, group.aliases, name)
                || has_name(definition.name, definition.aliases, name)
                || definition.name.eq_ignore_ascii_case(short_name)
            {
                candidates.extend(self.expand_metric(group, definition));
            }
        }
        if candidates.is_empty() {
            let name: String = name.chars().take(80).collect();
            let names = iter_definitions().flat_map(|(group, definition)| [group.name.into(), definition.name.into()]);
            let suggestion = suggest_names(&name, names);
            return Err(Error::bad_value(
                &name,
                format!("is not a metric{suggestion}; `unhalted list --metrics` shows them all"),
            ));
        }
        if let Some((pmu_name, _)) = qualified {
            candidates.retain(|candidate| candidate.pmu.is_some_and(|pmu| pmu.matches_name(pmu_name.trim())));
            if candidates.is_empty() {
                return Err(Error::bad_value(pmu_name, format!("is not a core PMU that counts {name}")));
            }
        }
        let is_group = GROUPS.iter().any(|group| has_name(group.name, group.aliases, name));
        if is_group && candidates.iter().any(|candidate| candidate.expansion.is_ok()) {
            candidates.retain(|candidate| candidate.expansion.is_ok());
        }
        Ok(candidates)
    }

    /// Expands `definition` for each core type, or once if it does not depend on that.
    fn expand_metric(&self, group: &'static Group, definition: &'static Definition) -> Vec<Candidate<'_>> {
        let expand =
            |pmu| Candidate { group, definition, pmu, expansion: expand_formula(self, pmu, definition.formula) };
        let without_core = expand(None);
        if without_core.expansion.is_ok() || !self.has_core_pmu() {
            return vec![without_core];
        }
        self.get_core_pmus().map(|pmu| expand(Some(pmu))).collect()
    }

    /// Restricts `name` to the core type `pmu`, if there are several.
    fn qualify_name(&self, pmu: Option<&Pmu>, name: &str) -> String {
        match pmu {
            Some(pmu) if self.get_core_pmus().count() > 1 => format!("{}/{name}/", pmu.name),
            _ => name.to_owned(),
        }
    }

    fn format_name(&self, candidate: &Candidate) -> String {
        self.qualify_name(candidate.pmu, candidate.definition.name)
    }

    /// Adds the inputs of `candidate` to `groups`. Returns the group index and the event name of each.
    fn group_inputs(&self, candidate: &Candidate, groups: &mut EventGroups) -> Vec<(usize, String)> {
        let inputs = candidate.expansion.as_ref().map_or(&[][..], |expansion| &expansion.inputs);
        let create_member = |input: &Input| Member {
            name: self.qualify_name(candidate.pmu.filter(|_| input.core_encoding.is_some()), input.name),
            needs_counter: input.core_encoding.as_ref().is_none_or(|encoding| !self.needs_slots_leader(encoding)),
        };
        let mut group_by_scope = std::collections::BTreeMap::new();
        let mut locations = Vec::new();
        for input in inputs {
            let group_index = match &input.core_encoding {
                None => groups.add_scope(None, &[create_member(input)]),
                Some(encoding) => *group_by_scope.entry(input.scope).or_insert_with(|| {
                    let scope =
                        inputs.iter().filter(|other| other.scope == input.scope && other.core_encoding.is_some());
                    groups.add_scope(Some(&encoding.pmu), &scope.map(create_member).collect::<Vec<_>>())
                }),
            };
            locations.push((group_index, create_member(input).name));
        }
        locations
    }

    fn create_metric_set(&self, candidates: Vec<Candidate>) -> MetricSet {
        let mut groups = EventGroups::default();
        let all_locations: Vec<_> =
            candidates.iter().map(|candidate| self.group_inputs(candidate, &mut groups)).collect();
        let mut metrics = Vec::new();
        for (candidate, locations) in candidates.into_iter().zip(all_locations) {
            let name = self.format_name(&candidate);
            let mut event_names = Vec::new();
            let formula = candidate.expansion.map(|Expansion { mut formula, inputs }| {
                event_names.extend(inputs.iter().map(|input| input.name));
                formula.map_events(|input| groups.find_event(locations[input].0, &locations[input].1));
                formula
            });
            event_names.sort_unstable();
            event_names.dedup();
            let Definition { unit, description, .. } = *candidate.definition;
            let core_pmu = candidate.pmu.map(|pmu| pmu.name.clone());
            metrics.push(Metric {
                name,
                group: candidate.group.name,
                unit,
                description,
                core_pmu,
                event_names,
                formula,
            });
        }
        MetricSet { events: groups.format_list(), metrics }
    }
}
