//! Turns a recording's metrics and derived events into plain counters, and formulas that its readers evaluate.

use crate::events::Kind;
use crate::{Catalog, Event, MetricSet};
use unhalted_model::{Formula, Operation, RecordedMetric, Result};

/// Returns the events to record for `events` and `metrics`, and the formulas over them. A recording holds only
/// unsigned counts, so a derived event becomes a counter for each term, and a metric.
pub fn plan_counters(
    catalog: &Catalog,
    events: Vec<Event>,
    metrics: &MetricSet,
) -> Result<(Vec<Event>, Vec<RecordedMetric>)> {
    let mut counters = Vec::new();
    let mut formulas = Vec::new();
    // The sampler drops the times, which would shift the indices.
    for event in events.into_iter().filter(|event| !matches!(event.kind, Kind::Time(..) | Kind::Elapsed)) {
        if !event.is_derived() {
            counters.push(event);
            continue;
        }
        let mut operations = vec![Operation::Number(0.0)];
        for (term, weight) in event.split_terms() {
            operations.extend([
                Operation::Count(counters.len()),
                Operation::Number(weight.into()),
                Operation::Multiply,
                Operation::Add,
            ]);
            counters.push(term);
        }
        formulas.push(RecordedMetric { name: event.name().into(), unit: String::new(), formula: Formula(operations) });
    }
    for metric in metrics.metrics() {
        let Some(mut formula) = metric.get_formula().cloned() else { continue };
        formula.map_events(|event| counters.len() + event);
        formulas.push(RecordedMetric { name: metric.name().into(), unit: metric.unit().into(), formula });
    }
    if !metrics.events().is_empty() {
        counters.extend(catalog.parse(metrics.events())?);
    }
    Ok((counters, formulas))
}

#[cfg(test)]
mod tests {
    use super::*;
    use unhalted_model::Nanos;

    #[test]
    fn formulas_refer_to_the_recorded_counters() {
        let catalog = Catalog::for_cpu_model("zen3").unwrap();
        let events = catalog.parse("steal,cs,PAPI_BR_UCN").unwrap();
        let (counters, formulas) =
            plan_counters(&catalog, events, &catalog.resolve_metrics("ipc,dp_gflops").unwrap()).unwrap();
        let names: Vec<_> = counters.iter().map(Event::name).collect();
        assert_eq!(names, ["cs", "PAPI_BR_UCN#1", "PAPI_BR_UCN#2", "instructions", "cycles"]);
        assert!(!counters[1].is_derived() && counters[2].joins_previous);
        let evaluate = |metric: &RecordedMetric| {
            metric.formula.evaluate(|event| Some([1.0, 50.0, 20.0, 9.0, 3.0][event]), Nanos(1))
        };
        assert_eq!(formulas.iter().map(evaluate).collect::<Vec<_>>(), [Some(30.0), Some(3.0)]);
    }
}
