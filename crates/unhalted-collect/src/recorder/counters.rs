//! Chooses a recording's counters, and describes them.

use crate::counting::sampler::Sampler;
use crate::events::Class;
use crate::hardware::{self, get_default_events};
use crate::recorder::RecordOptions;
use crate::recorder::metrics::plan_counters;
use crate::recorder::role::RecorderRole;
use crate::{Catalog, Event, Job, Target};
use std::time::Duration;
use unhalted_format::MAX_COUNTERS;
use unhalted_model::{Counter, Description, Error, Result, Role};
use unhalted_sys::bpf::Probe;

/// Starts counting on the recorded CPUs where that is allowed, and otherwise for the command. Fills in the counters of
/// `description`. Returns `None` if there is nothing to count.
pub fn start_counters(
    options: &RecordOptions,
    role: &RecorderRole,
    job: Option<&Job>,
    probe: Option<&Probe>,
    description: &mut Description,
    notes: &mut Vec<String>,
) -> Result<Option<Sampler>> {
    let catalog = Catalog::new(&options.root);
    let requested = options.events.as_deref();
    let metrics = options.metrics.as_deref().map(|list| catalog.resolve_metrics(list)).transpose()?.unwrap_or_default();
    for metric in metrics.metrics() {
        notes.extend(metric.why_unsupported().map(|reason| format!("{} is not recorded: {reason}", metric.name())));
    }
    let uses_defaults = requested.is_none() && metrics.events().is_empty();
    if uses_defaults && !(catalog.has_core_pmu() && options.root.is_live() && options.counts_by_default) {
        return Ok(None);
    }
    let cpu_target = role.records_cpus.then(|| role.cpus.clone().map_or(Target::AllCpus, Target::Cpus));
    // A busy CPU need not have an interrupt or a switch more often than this.
    let probe = probe.filter(|_| !options.has_exact_interval && options.interval >= Duration::from_millis(1));
    let mut sampler = None;
    for target in cpu_target.into_iter().chain(job.map(Job::target)) {
        let events = match (requested, &target) {
            (Some(names), _) => catalog.parse(names),
            _ if !uses_defaults => Ok(Vec::new()),
            (None, Target::Job(_)) => catalog.parse("{cycles,instructions}"),
            (None, _) => get_default_events(&catalog),
        };
        let (events, formulas) = plan_counters(&catalog, events?, &metrics)?;
        description.metrics = formulas;
        if sampler.insert(Sampler::start(&catalog, target, events, options.interval.into(), probe)?).has_timers() {
            break;
        }
    }
    let Some(mut sampler) = sampler else { return Ok(None) };
    let event_count = sampler.events.len();
    if event_count > MAX_COUNTERS {
        return Err(Error::bad_value(
            &format!("{event_count} events"),
            format!("is over the limit of {MAX_COUNTERS} for a recording"),
        ));
    }
    let mut failures = Vec::new();
    for (index, event) in sampler.events.iter().enumerate() {
        failures.extend(
            sampler.get_unsupported_reason(index).map(|reason| format!("{} is not recorded: {reason}", event.name())),
        );
    }
    if !uses_defaults {
        notes.append(&mut failures);
    } else if failures.len() == event_count {
        return Ok(None);
    }
    notes.append(&mut sampler.notes);
    let has_timers = sampler.has_timers();
    description.counters = sampler.events.iter().map(|event| describe_event(event, has_timers)).collect();
    if has_timers && description.counters.iter().any(|counter| counter.role.is_some()) {
        description.cycles_in_idle = hardware::detect_cycles_in_idle(&catalog);
        description.reference_hz = unhalted_sys::cpu::reference_hz();
    }
    Ok(Some(sampler))
}

fn describe_event(event: &Event, has_timers: bool) -> Counter {
    let encoding = event.encodings().first();
    let excluded_modes =
        encoding.map(|encoding| (encoding.selector.flags.exclude_user, encoding.selector.flags.exclude_kernel));
    let role = match (event.usual_name(), excluded_modes) {
        (Some("cycles"), Some((false, false))) => Some(Role::Cycles),
        (Some("cycles"), Some((false, true))) => Some(Role::UserCycles),
        (Some("cycles"), Some((true, false))) => Some(Role::KernelCycles),
        (Some("ref-cycles"), Some((false, false))) => Some(Role::ReferenceCycles),
        (Some("instructions"), Some((false, false))) => Some(Role::Instructions),
        (Some("instructions"), Some((false, true))) => Some(Role::UserInstructions),
        _ => None,
    };
    let is_by_cpu = has_timers && encoding.is_some_and(|encoding| encoding.class != Class::Shared);
    Counter { name: event.name().into(), unit: event.unit().into(), scale: event.scale(), role, is_by_cpu }
}
