//! Keeps one finding for each cause. Several detectors can see one cause, and the most specific finding stays.

use crate::consumer_table::Consumer;
use crate::detectors::Detector;
use crate::detectors::gap::GapDetector;
use crate::finding::Finding;
use crate::summary::RecordingSummary;
use unhalted_model::TimeRange;
use unhalted_model::cgroup::is_within;

/// With this many waiting tasks for each CPU, everything delays everything, and no one pair matters.
const MIN_HEAVY_QUEUE_LENGTH: u64 = 10;

fn has_common_name(first: &[Consumer], second: &[Consumer]) -> bool {
    first.iter().any(|task| second.iter().any(|other| other.name == task.name))
}

fn is_heavy(overload: &Finding) -> bool {
    overload.cost
        >= (overload.time.end - overload.time.start).multiply(MIN_HEAVY_QUEUE_LENGTH * overload.cpus.len() as u64)
}

/// Whether `finding` only shows the cause that `other`, of the same host and time, names better.
fn is_explained_by(finding: &Finding, other: &Finding) -> bool {
    let shares_cpu = finding.cpus.iter().any(|cpu| other.cpus.contains(cpu));
    let first_task = &finding.tasks[..finding.tasks.len().min(1)];
    let is_in_other_cgroup = |task: &Consumer| {
        task.cgroup.as_ref().zip(other.cgroup.as_ref()).is_some_and(|(path, cgroup)| is_within(path, cgroup))
    };
    match (finding.kind.get_name(), other.kind.get_name()) {
        ("burst", "throttled") => first_task.iter().any(is_in_other_cgroup),
        // A thread that stalls on its writes also saturates a CPU while it makes them.
        ("burst", "blocked") => finding.cost < other.cost && has_common_name(first_task, &other.victims),
        ("burst", "contention" | "overload" | "crowded" | "rank-imbalance") => {
            shares_cpu && has_common_name(first_task, &other.tasks)
        }
        ("crowded" | "overload", "contention") => {
            shares_cpu
                && !other.is_mutual
                && has_common_name(&finding.tasks, &other.tasks)
                && !(finding.kind.get_name() == "overload" && is_heavy(finding))
        }
        // A task that is short of quota would only have been throttled sooner without its other waits.
        ("contention" | "crowded", "throttled") => {
            finding.cost < other.cost && !finding.victims.is_empty() && finding.victims.iter().all(is_in_other_cgroup)
        }
        // The victim of a far larger delay is not the one to blame, as when it delays the culprit's helper processes.
        ("contention", "contention") => {
            shares_cpu
                && !other.is_mutual
                && finding.cost.multiply(4) < other.cost
                && has_common_name(&finding.culprits, &other.victims)
        }
        ("contention", "crowded") => shares_cpu && finding.is_mutual,
        ("contention", "overload") => finding.is_mutual || is_heavy(other),
        ("crowded", "overload") => is_heavy(other),
        ("crowded" | "overload", "rank-overlap" | "rank-imbalance") => {
            shares_cpu && has_common_name(&finding.tasks, &other.tasks)
        }
        ("contention", "rank-overlap") => shares_cpu && has_common_name(first_task, &other.tasks),
        ("contention", "rank-imbalance") => shares_cpu && has_common_name(&finding.victims, &other.victims),
        _ => false,
    }
}

/// Removes the findings that another explains. Of those that overlapping recordings of one host have in common, as a
/// flight recorder's dumps do, the first stays. A gap belongs to its file, and always stays.
pub fn remove_redundant(findings: Vec<Finding>, summaries: &[RecordingSummary]) -> Vec<Finding> {
    let coincide = |a: &Finding, b: &Finding| {
        TimeRange::from_offsets(&a.time).overlaps(TimeRange::from_offsets(&b.time))
            && summaries[a.file].get_hostname() == summaries[b.file].get_hostname()
    };
    let mut kept: Vec<Finding> = Vec::new();
    for finding in &findings {
        let is_duplicate = |other: &Finding| {
            other.file != finding.file
                && coincide(finding, other)
                && (other.kind, &other.cpus, &other.ranks, &other.cgroup)
                    == (finding.kind, &finding.cpus, &finding.ranks, &finding.cgroup)
        };
        let is_explained = findings.iter().any(|other| coincide(finding, other) && is_explained_by(finding, other));
        if finding.kind == GapDetector::get_kind() || !(is_explained || kept.iter().any(is_duplicate)) {
            kept.push(finding.clone());
        }
    }
    kept
}
