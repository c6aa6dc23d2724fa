//! The detectors, one for each kind of finding. Their constants are the thresholds that `docs/report.md` states.
//!
//! To add one, implement `Detector` in a file of this directory, declare that module here, and list it in `REGISTRY`.

mod blocked;
pub mod burst;
mod contention;
mod context;
mod crowded;
pub(crate) mod gap;
mod interrupts;
mod overload;
mod precedence;
mod rank_imbalance;
mod rank_overlap;
mod slowdown;
pub mod steal;
mod throttled;
mod tick_error;

use crate::bins::ClosedBins;
use crate::consumers::ProcessTable;
use crate::finding::{Finding, Kind, Unchecked};
use crate::resolutions::Resolutions;
use crate::summary::RecordingSummary;
pub(crate) use context::FindingContext;
use std::cmp::Reverse;
use unhalted_format::{Chunk, Recording};
use unhalted_model::{Result, TimeRange, TraceEvent};

/// A report lists the checks that it could not make in this order.
const REGISTRY: &[Registration] = &[
    register::<contention::ContentionDetector>(),
    register::<overload::OverloadDetector>(),
    register::<blocked::BlockedDetector>(),
    register::<burst::BurstDetector>(),
    register::<steal::StealDetector>(),
    register::<throttled::ThrottledDetector>(),
    register::<crowded::CrowdedDetector>(),
    register::<interrupts::InterruptDetector>(),
    register::<tick_error::TickErrorDetector>(),
    register::<slowdown::SlowdownDetector>(),
    register::<rank_overlap::RankOverlapDetector>(),
    register::<rank_imbalance::RankImbalanceDetector>(),
    register::<gap::GapDetector>(),
];

/// Finds one kind of problem. Each recording gets an instance from `Default`, which receives its events and bins, in
/// time order for each kind of event and each CPU, and then reports. Only `get_kind` is required.
#[allow(unused_variables)]
pub(crate) trait Detector {
    fn get_kind() -> Kind
    where
        Self: Sized;

    /// Whether `report` applies only to recordings that have the usage of CPUs in the report's range.
    fn needs_cpu_usage() -> bool
    where
        Self: Sized,
    {
        false
    }

    /// Receives each `event` that overlaps `range`. `chunk` has the tasks that it refers to.
    fn handle_event(&mut self, context: &PassContext, event: &TraceEvent, chunk: &Chunk, range: TimeRange) {}

    /// Receives the next bins of all CPUs.
    fn handle_bins(&mut self, context: &PassContext, bins: &ClosedBins) {}

    /// Adds the findings for this instance's recording, whose `summary` is now complete, to `context`.
    fn report(&mut self, context: &mut FindingContext, summary: &RecordingSummary) -> Result<()> {
        Ok(())
    }

    /// Adds the findings that compare recordings, such as those of a job's ranks. It is called once, last.
    fn report_across_files(context: &mut FindingContext) -> Result<()>
    where
        Self: Sized,
    {
        Ok(())
    }
}

/// What a detector has during the pass over a recording.
pub(crate) struct PassContext<'a> {
    pub file: &'a Recording,
    pub resolutions: &'a Resolutions,
}

struct Registration {
    create: fn() -> Box<dyn Detector>,
    get_kind: fn() -> Kind,
    needs_cpu_usage: fn() -> bool,
    report_across_files: fn(&mut FindingContext) -> Result<()>,
}

const fn register<D: Detector + Default + 'static>() -> Registration {
    Registration {
        create: || Box::new(D::default()),
        get_kind: D::get_kind,
        needs_cpu_usage: D::needs_cpu_usage,
        report_across_files: D::report_across_files,
    }
}

/// One recording's instance of each detector.
pub(crate) type DetectorSet = Vec<Box<dyn Detector>>;

pub(crate) fn create_detectors() -> DetectorSet {
    REGISTRY.iter().map(|registration| (registration.create)()).collect()
}

/// Lets each detector report, and returns the findings, the costliest first. `detector_sets` parallels `summaries`.
pub(crate) fn collect_findings(
    summaries: &[RecordingSummary],
    detector_sets: &mut [DetectorSet],
    resolutions: &Resolutions,
    process_table: &mut ProcessTable,
) -> Result<(Vec<Finding>, Vec<Unchecked>)> {
    let mut findings = Vec::new();
    let mut unchecked = Vec::new();
    for (index, registration) in REGISTRY.iter().enumerate() {
        let kind = (registration.get_kind)();
        let needs_cpu_usage = (registration.needs_cpu_usage)();
        let mut context = FindingContext::new(kind, summaries, resolutions, process_table);
        for (summary, detectors) in summaries.iter().zip(detector_sets.iter_mut()) {
            if !needs_cpu_usage || (summary.capabilities.has_cpu_usage && !summary.time.is_empty()) {
                detectors[index].report(&mut context, summary)?;
            }
        }
        if needs_cpu_usage && summaries.iter().all(|summary| !summary.capabilities.has_cpu_usage) {
            context.skip_check("the rank that watched the machine is not among the files");
        }
        (registration.report_across_files)(&mut context)?;
        findings.append(&mut context.findings);
        unchecked.extend(context.skip_reasons.into_iter().map(|reason| Unchecked { kind, reason }));
    }
    findings.sort_by_key(|finding| (!finding.kind.delays_workload(), Reverse(finding.cost)));
    Ok((precedence::remove_redundant(findings, summaries), unchecked))
}
