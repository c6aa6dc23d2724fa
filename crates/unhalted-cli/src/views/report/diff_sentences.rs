//! The sentences that state the changes of a `diff`. They contain untrusted names, which the caller escapes.

use unhalted_analysis::{Cause, Change, TimeKind, Verdict};
use unhalted_model::Nanos;

/// A cause with less of a change than this is stated with its share.
const MIN_SOLE_CAUSE_SHARE: f64 = 0.9;

/// Returns the kind of `cause`, and its name if it has one.
pub fn get_cause_fields(cause: &Cause) -> (&'static str, Option<&str>) {
    match cause {
        Cause::Process(name) => ("process", Some(name)),
        Cause::Interrupts => ("interrupts", None),
        Cause::Hypervisor => ("hypervisor", None),
        Cause::Quota(cgroup) => ("quota", Some(cgroup)),
        Cause::WaitChannel(name) => ("wait_channel", Some(name)),
    }
}

fn describe_cause(cause: &Cause, process: &str) -> String {
    match cause {
        Cause::Process(name) if **name == *process => format!("behind other threads of {name}"),
        Cause::Process(name) => format!("behind {name}"),
        Cause::Interrupts => "behind interrupts".into(),
        Cause::Hypervisor => "behind the hypervisor".into(),
        Cause::Quota(cgroup) => format!("by the quota of {cgroup}"),
        Cause::WaitChannel(name) => format!("in {name}"),
    }
}

/// Returns a sentence if `change` is a significant one in a thread state.
pub fn describe_state_change(change: &Change) -> Option<String> {
    let process = change.process.as_deref().filter(|_| change.verdict == Verdict::Changed)?;
    let difference = change.get_difference();
    let decimals = usize::from(difference.abs() < 9.95);
    let amount = format!("{:.decimals$}% {}", difference.abs(), if difference > 0.0 { "more" } else { "less" });
    let sole_cause = change.cause.as_ref().filter(|cause| cause.share >= MIN_SOLE_CAUSE_SHARE);
    let predicate = match change.state? {
        TimeKind::Runnable if sole_cause.is_some() => format!("lost {amount} of a CPU to waiting"),
        TimeKind::Runnable => format!("lost {amount} of a CPU to waiting in a run queue"),
        TimeKind::Throttled => format!("lost {amount} of a CPU to throttling"),
        TimeKind::Blocked => format!("spent {amount} of a thread's time blocked"),
        TimeKind::Sleeping => format!("spent {amount} of a thread's time sleeping"),
        TimeKind::Stalled => format!("spent {amount} of a thread's time stalled"),
    };
    let suffix = change.cause.as_ref().map(|cause| {
        let phrase = describe_cause(&cause.cause, process);
        match sole_cause {
            Some(_) => format!(" {phrase}"),
            None => format!(", {:.0}% of that {phrase}", 100.0 * cause.share),
        }
    });
    Some(format!("{process} {predicate}{}.", suffix.unwrap_or_default()))
}

/// Returns a sentence about the command's duration if `change` is significant.
pub fn describe_duration(change: &Change) -> Option<String> {
    let (a, b) = change.values[0].zip(change.values[1]).filter(|_| change.verdict == Verdict::Changed)?;
    let [before, after] = [a, b].map(|seconds| Nanos((seconds * 1e9).round() as u64));
    let method = if change.noise.is_some() { "on average" } else { "measured once each" };
    Some(format!("The command took {:.2} times as long: {before} in A and {after} in B, {method}.", b / a))
}
