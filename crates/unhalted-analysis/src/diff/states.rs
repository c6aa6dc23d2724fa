//! Compares the time that the threads of one process name spent in each state off the CPU, and finds the cause of a
//! change.

use super::batches::Run;
use super::statistics::Samples;
use super::{Change, ChangeCause, MIN_PROCESS_CHANGE, Verdict, compute_change};
use crate::account::{Cause, StateTotals, TimeKind};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use unhalted_model::Capabilities;

/// A cause is named if it accounts for this share of a change.
const MIN_CAUSE_SHARE: f64 = 1.0 / 3.0;
/// A command's sleep that grows or shrinks by this factor is a change of its own, even if the run time mirrors it.
const MIN_SLEEP_FACTOR: f64 = 4.0;

/// One process name in one run.
struct Process<'a> {
    run: &'a Run<'a>,
    name: &'a Arc<str>,
    totals: &'a StateTotals,
}

type Sides<'a> = [Vec<Process<'a>>; 2];

impl Process<'_> {
    fn collect_samples(&self, state: TimeKind) -> Samples {
        let Self { run, name, totals } = *self;
        let is_always_known = |is_known: fn(&Capabilities) -> bool| totals.capabilities.iter().all(is_known);
        let (time, batch_values) = match state {
            TimeKind::Runnable if is_always_known(|file| file.has_waits) => {
                (totals.times.runnable, run.get_samples(&run.runnable, name).values)
            }
            TimeKind::Throttled if is_always_known(|file| file.has_throttled_waits) => {
                (totals.times.throttled, run.get_samples(&run.throttled, name).values)
            }
            TimeKind::Blocked if is_always_known(|file| file.has_wakeups) => {
                (totals.times.blocked, run.report.sum_buckets_by_batch(&totals.blocked_by_bucket))
            }
            TimeKind::Sleeping if is_always_known(|file| file.has_states) => {
                (totals.times.sleeping, run.report.sum_buckets_by_batch(&totals.sleeping_by_bucket))
            }
            TimeKind::Stalled if is_always_known(|file| file.has_wakeups) => {
                let buckets = &totals.stalled_by_bucket;
                (Some(buckets.iter().copied().sum()), run.report.sum_buckets_by_batch(buckets))
            }
            _ => return Samples::default(),
        };
        time.map_or_else(Samples::default, |time| {
            Samples::from_batches(Some(time.percent_of(run.report.covered_time)), batch_values)
        })
    }

    /// Returns, for each of its recordings, the capabilities that decide what `state` includes and how it was measured.
    fn list_methods(&self, state: TimeKind) -> BTreeSet<[bool; 3]> {
        let get_method = |file: &Capabilities| match state {
            TimeKind::Runnable => [file.has_timed_waits, file.has_throttled_waits, file.has_timed_throttling()],
            TimeKind::Throttled => [file.has_timed_throttling(), false, false],
            _ => [file.has_timed_waits, file.has_wakeups, false],
        };
        self.totals.capabilities.iter().map(get_method).collect()
    }
}

/// Returns the mean time in `state` of each cause on both sides, in percent of a CPU.
fn average_causes<'a>(sides: &'a Sides, state: TimeKind) -> BTreeMap<&'a Cause, [f64; 2]> {
    let mut means = BTreeMap::<_, [f64; 2]>::new();
    for (side, processes) in sides.iter().enumerate() {
        for process in processes {
            for ((_, cause), time) in process.totals.causes.iter().filter(|((other, _), _)| *other == state) {
                means.entry(cause).or_default()[side] +=
                    time.percent_of(process.run.report.covered_time) / processes.len() as f64;
            }
        }
    }
    means
}

/// Returns the cause that accounts for the most of a `difference` in `state`, and its time on both sides.
fn find_cause(sides: &Sides, state: TimeKind, difference: f64) -> Option<(ChangeCause, [f64; 2])> {
    let get_share = |[a, b]: [f64; 2]| (b - a) / difference;
    let means = average_causes(sides, state).into_iter().filter(|(_, values)| get_share(*values) >= MIN_CAUSE_SHARE);
    let (cause, values) = means.max_by(|(_, a), (_, b)| get_share(*a).total_cmp(&get_share(*b)))?;
    Some((ChangeCause { cause: cause.clone(), share: get_share(values).min(1.0) }, values))
}

fn compare_state(name: &Arc<str>, sides: &Sides, state: TimeKind, metric: &'static str) -> Change {
    let samples =
        sides.each_ref().map(|side| Samples::from_runs(side.iter().map(|process| process.collect_samples(state))));
    let mut change = compute_change(Some(name.clone()), metric, samples, MIN_PROCESS_CHANGE);
    change.state = Some(state);
    let methods: BTreeSet<_> = sides.iter().flatten().map(|process| process.list_methods(state)).collect();
    // Two lower bounds say nothing about the difference.
    let has_dropped_stalls = |side: &Vec<Process>| side.iter().any(|process| process.totals.has_dropped_stalls);
    if methods.len() > 1 || (state == TimeKind::Stalled && sides.iter().all(has_dropped_stalls)) {
        change.verdict = Verdict::Unknown;
    }
    if change.verdict == Verdict::Changed {
        change.cause = find_cause(sides, state, change.get_difference()).map(|(cause, _)| cause);
    }
    change
}

/// Whether `sleep` shows something that `run` and the changes of the `other_states` do not. A thread's states add up to
/// its lifetime, so its sleep usually only mirrors them, and an idle thread is in a recording only if it happens to wake.
fn is_sleep_informative(sides: &Sides, sleep: &Change, run: &Change, other_states: &[Change]) -> bool {
    let difference = sleep.get_difference();
    let is_mirrored_by = |other_difference: f64| -other_difference / difference >= 0.5;
    let is_active = run.values.iter().any(|value| *value >= Some(MIN_PROCESS_CHANGE));
    if sleep.verdict != Verdict::Changed
        || !is_active
        || is_mirrored_by(other_states.iter().map(Change::get_difference).sum())
    {
        return false;
    }
    let thread_counts: BTreeSet<_> = sides.iter().flatten().map(|process| process.totals.thread_count).collect();
    if !is_mirrored_by(run.get_difference()) {
        return thread_counts.len() == 1;
    }
    // A server sleeps whenever it lacks requests, but a command's sleep adds to its duration.
    if !sides.iter().flatten().all(|process| process.totals.in_command) {
        return false;
    }
    let cause_values = find_cause(sides, TimeKind::Sleeping, difference).map(|(_, values)| values);
    let total_values = sleep.values.map(Option::unwrap_or_default);
    cause_values.into_iter().chain([total_values]).any(|[a, b]| a.max(b) >= MIN_SLEEP_FACTOR * a.min(b))
}

/// Returns the changes in the states of the processes `name`, whose run time changed by `run_change`. There are none
/// unless every run has such a process.
pub fn compare_states(name: &Arc<str>, runs: &[Vec<Run>; 2], run_change: &Change) -> Vec<Change> {
    let sides = runs.each_ref().map(|side| {
        side.iter().map(|run| Some(Process { run, name, totals: run.report.state_totals.get(name)? })).collect()
    });
    let [Some(before), Some(after)] = sides else { return Vec::new() };
    let sides = [before, after];
    let mut changes = vec![
        compare_state(name, &sides, TimeKind::Runnable, "runnable_pct"),
        compare_state(name, &sides, TimeKind::Throttled, "throttled_pct"),
        compare_state(name, &sides, TimeKind::Blocked, "blocked_pct"),
    ];
    let sleep = compare_state(name, &sides, TimeKind::Sleeping, "sleeping_pct");
    let stalls = compare_state(name, &sides, TimeKind::Stalled, "stalled_pct");
    if stalls.verdict != Verdict::Changed && is_sleep_informative(&sides, &sleep, run_change, &changes) {
        changes.push(sleep);
    }
    changes.push(stalls);
    changes
}
