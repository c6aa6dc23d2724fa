//! Finds what caused each flight recorder's dump, and the findings that concern it.

use crate::finding::Finding;
use std::ops::Range;
use unhalted_format::Recording;
use unhalted_model::{Nanos, Origin};

/// A rule fires at the end of a window or of a wait, which can be this long after the end of a finding.
const MAX_DELAY: Nanos = Nanos::from_millis(1_000);

/// The rule or the request that caused a dump.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DumpCause {
    /// The index of the recording.
    pub file: usize,
    /// When it occurred, on the time axis.
    pub time: Nanos,
    /// What it was.
    pub origin: Origin,
}

impl DumpCause {
    fn concerns(&self, finding: &Finding) -> bool {
        let kind = finding.kind.get_name();
        let fits_measure = match self.origin.measure.as_deref() {
            None => false,
            Some("irq") => kind == "interrupts",
            Some(measure @ ("steal" | "throttled")) => kind == measure,
            Some("wait") => finding.kind.delays_workload() && kind != "blocked",
            Some(_) => finding.kind.delays_workload() && !["blocked", "steal", "throttled"].contains(&kind),
        };
        let has_subject = match self.origin.pid {
            Some(pid) => finding.victims.iter().chain(&finding.tasks).any(|task| task.pid == Some(pid)),
            None => self.origin.cpu.is_none_or(|cpu| finding.cpus.contains(cpu)),
        };
        fits_measure && has_subject && (finding.time.start..=finding.time.end + MAX_DELAY).contains(&self.time)
    }
}

/// Returns the causes of the dumps among `files` that lie in `range`, the earliest first.
pub fn list_dump_causes(files: &[Recording], range: &Range<Nanos>) -> Vec<DumpCause> {
    let get_cause = |(index, file): (usize, &Recording)| {
        let origin = file.description().dump.clone()?;
        Some(DumpCause { file: index, time: file.time().start + origin.offset_ns?, origin })
    };
    let mut causes: Vec<_> = files.iter().enumerate().filter_map(get_cause).collect();
    causes.retain(|cause| (range.start..=range.end).contains(&cause.time));
    causes.sort_by_key(|cause| cause.time);
    causes
}

/// Moves the findings that concern one of `causes` to the front, and keeps the order otherwise.
pub fn sort_by_relevance(findings: &mut [Finding], causes: &[DumpCause], files: &[Recording]) {
    let get_host = |index: usize| files[index].get_host_index();
    findings.sort_by_key(|finding| {
        !causes.iter().any(|cause| get_host(cause.file) == get_host(finding.file) && cause.concerns(finding))
    });
}
