//! Polls `cpu.stat` for the cgroups that a CPU quota may be throttling.
//!
//! A read costs about 15 us, and a node can have thousands of quotas. So where there are many, a cgroup is polled only
//! once the probe has seen it throttled or, without the probe, once it has used a good part of its quota.

use crate::cpu_controller::{CpuController, Limit, ThrottleCounters};
use crate::root::Root;
use crate::tasks::cgroups;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;
use unhalted_format::{Chunk, EventDecoder};
use unhalted_model::cgroup::iter_ancestors;
use unhalted_model::{Nanos, Throttle, TimeRange, Timestamp};

/// How long a cgroup's quota, or its lack of one, is cached.
const QUOTA_TTL: Nanos = Nanos::from_millis(2_000);
/// A cgroup is polled for this long after the last sign of throttling.
const ACTIVE_TIME: Nanos = Nanos::from_millis(1_500);
/// The interval at which removed cgroups are forgotten.
const EXPIRY_INTERVAL: Nanos = Nanos::from_millis(30_000);
/// With more active cgroups than this, each is polled only at the end of a chunk.
const MAX_FREQUENT_COUNT: usize = 32;
/// If at most this many cgroups have run in a chunk, and the quotas are few enough for frequent polls, all are activated.
/// That times their first throttling better.
const MAX_UNFILTERED_COUNT: usize = 64;
/// The kernel's smallest quota.
const MIN_QUOTA: Nanos = Nanos::from_millis(1);
/// A cgroup can be throttled with part of its quota left on other CPUs, so this fraction of it activates the cgroup.
const QUOTA_DIVISOR: u64 = 4;

#[derive(Default)]
struct CgroupState {
    limit: Option<Limit>,
    limit_expiry_time: Timestamp,
    counters: ThrottleCounters,
    poll_time: Timestamp,
}

pub struct Quotas {
    controller: CpuController,
    states: FxHashMap<Arc<str>, CgroupState>,
    /// The cgroups that are polled, and until when.
    active: FxHashMap<Arc<str>, Timestamp>,
    /// The polls of the current chunk.
    polls: Vec<(TimeRange, Throttle)>,
    expiry_time: Timestamp,
}

impl Quotas {
    /// Reads the initial counters of every cgroup, or of `only_cgroup` and its ancestors. Returns `None` if no hierarchy
    /// is mounted.
    pub fn open(root: &Root, only_cgroup: Option<&str>, now: Timestamp) -> Option<Self> {
        let controller = CpuController::open(root)?;
        let mut paths = Vec::new();
        match only_cgroup {
            Some(path) => paths.extend(iter_ancestors(path).map(Arc::from)),
            None => cgroups::walk(&controller.mount, |path, _| paths.push(path)),
        }
        let mut states = FxHashMap::default();
        for path in paths {
            if let limit @ Some(_) = controller.read_limit(&path)
                && let Some(counters) = controller.read_counters(&path)
            {
                states
                    .insert(path, CgroupState { limit, limit_expiry_time: now + QUOTA_TTL, counters, poll_time: now });
            }
        }
        let mut active = FxHashMap::default();
        if states.len() <= MAX_FREQUENT_COUNT {
            active.extend(states.keys().map(|path| (path.clone(), now + ACTIVE_TIME)));
        }
        Some(Self { controller, states, active, polls: Vec::new(), expiry_time: now + EXPIRY_INTERVAL })
    }

    /// Whether [`Self::poll`] reads anything.
    pub fn needs_frequent_polls(&self) -> bool {
        (1..=MAX_FREQUENT_COUNT).contains(&self.active.len())
    }

    /// Polls at the end of `time`, which is the part of the current chunk that has passed.
    pub fn poll(&mut self, time: TimeRange) {
        if self.needs_frequent_polls() {
            self.poll_active(time);
        }
    }

    /// Adds the polls to `chunk`, and returns those with throttling. `throttled_cgroups` are the cgroups that the probe
    /// has seen throttled in it; `None` without the probe.
    pub fn finish_chunk<'a>(
        &mut self,
        chunk: &mut Chunk,
        throttled_cgroups: Option<impl Iterator<Item = &'a Arc<str>>>,
    ) -> Vec<(TimeRange, Throttle)> {
        let now = chunk.get_time().end;
        let paths = chunk.get_tasks().iter().filter_map(|task| task.cgroup.as_deref());
        let mut running = FxHashSet::default();
        for path in paths {
            running.insert(path);
            if running.len() > MAX_UNFILTERED_COUNT {
                break;
            }
        }
        let count_quotas = || self.states.values().filter(|state| state.limit.is_some()).count();
        if running.len() <= MAX_UNFILTERED_COUNT && count_quotas() <= MAX_FREQUENT_COUNT {
            for path in running.into_iter().flat_map(iter_ancestors) {
                self.activate(path, now, Nanos(u64::MAX));
            }
        } else if throttled_cgroups.is_none() {
            for (path, run_time) in sum_run_times(chunk) {
                self.activate(path, now, run_time.multiply(QUOTA_DIVISOR));
            }
        }
        for path in throttled_cgroups.into_iter().flatten() {
            self.activate(path, now, Nanos(u64::MAX));
        }
        self.poll_active(chunk.get_time());
        self.active.retain(|_, end| *end > now);
        self.remove_expired(now);
        for (time, throttle) in &self.polls {
            chunk.add_throttle(*time, throttle.clone());
        }
        self.polls.drain(..).filter(|(_, throttle)| throttle.throttled > Nanos::ZERO).collect()
    }

    /// Starts or continues to poll `path`, if it has a quota of at most `max_quota`.
    fn activate(&mut self, path: &str, now: Timestamp, max_quota: Nanos) {
        if max_quota < MIN_QUOTA {
            return;
        }
        let entry = self.states.entry(path.into());
        let path = entry.key().clone();
        let state = entry.or_default();
        if now >= state.limit_expiry_time {
            state.limit = self.controller.read_limit(&path);
            state.limit_expiry_time = now + QUOTA_TTL;
        }
        if state.limit.is_some_and(|limit| limit.quota <= max_quota) {
            self.active.insert(path, now + ACTIVE_TIME);
        }
    }

    fn poll_active(&mut self, chunk_time: TimeRange) {
        for cgroup in self.active.keys() {
            let Some(state) = self.states.get_mut(cgroup).filter(|state| state.poll_time < chunk_time.end) else {
                continue;
            };
            let Some((Limit { quota, period }, current)) = state.limit.zip(self.controller.read_counters(cgroup))
            else {
                continue;
            };
            let time = TimeRange::new(state.poll_time.max(chunk_time.start), chunk_time.end);
            state.poll_time = time.end;
            let mut previous = std::mem::replace(&mut state.counters, current);
            // Counters that decrease belong to a new cgroup of the same name.
            if current.period_count < previous.period_count {
                previous = ThrottleCounters::default();
            }
            let throttled_period_count = current.throttled_period_count.saturating_sub(previous.throttled_period_count);
            // The first poll after a pause would otherwise include the periods of the pause.
            let max_period_count = (time.get_length().0 / period.0.max(1) + 1).max(throttled_period_count);
            let throttle = Throttle {
                cgroup: cgroup.clone(),
                quota,
                period,
                period_count: (current.period_count - previous.period_count).min(max_period_count),
                throttled_period_count,
                throttled: current.throttled - previous.throttled,
            };
            if throttle.period_count > 0 || throttle.throttled > Nanos::ZERO {
                self.polls.push((time, throttle));
            }
        }
    }

    fn remove_expired(&mut self, now: Timestamp) {
        if now < self.expiry_time {
            return;
        }
        self.expiry_time = now + EXPIRY_INTERVAL;
        self.states.retain(|path, state| {
            let has_baseline = state.counters.throttled_period_count > 0 || state.counters.throttled > Nanos::ZERO;
            self.active.contains_key(path) || has_baseline && self.controller.has_cgroup(path)
        });
    }
}

/// Returns the run time in `chunk` of each cgroup, with its descendants.
fn sum_run_times(chunk: &Chunk) -> FxHashMap<&str, Nanos> {
    let mut by_task = vec![Nanos::ZERO; chunk.get_tasks().len()];
    EventDecoder::without_off_cpu_details().decode(chunk, chunk.get_time(), |event| {
        event.visit_task_times(chunk.get_time(), |task, _, times| by_task[task.to_usize()] += times.run);
    });
    let mut by_cgroup = FxHashMap::default();
    for (task, run_time) in chunk.get_tasks().iter().zip(by_task) {
        for path in task.cgroup.as_deref().into_iter().flat_map(iter_ancestors) {
            *by_cgroup.entry(path).or_default() += run_time;
        }
    }
    by_cgroup
}
