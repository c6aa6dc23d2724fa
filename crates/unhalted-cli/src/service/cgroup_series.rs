//! The running totals of the cgroups that `serve --cgroups` exports, whose number is bounded.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use unhalted_analysis::{CgroupAccount, CgroupPattern, CgroupTimes, CgroupUpdate};
use unhalted_collect::{CgroupNames, CpuController, Limit, Root};
use unhalted_format::Chunk;
use unhalted_model::{CgroupName, Nanos, Timestamp, TraceEvent};

/// The interval at which a cgroup's existence, quota and name are read again.
const REFRESH_INTERVAL: Nanos = Nanos::from_millis(20_000);
/// A removed cgroup keeps its series for this long after its last run, so that a scrape gets its last values.
const MIN_IDLE_TIME: Nanos = Nanos::from_millis(30_000);

#[derive(Clone, Debug)]
pub struct CgroupOptions {
    pub pattern: CgroupPattern,
    pub max_count: usize,
}

#[derive(Default)]
pub struct CgroupTotals {
    pub name: CgroupName,
    pub times: CgroupTimes,
    pub limit: Option<Limit>,
    /// `None` if it has never had a quota.
    pub throttled_period_count: Option<u64>,
    last_run_time: Timestamp,
    has_pending_name: bool,
}

impl CgroupTotals {
    fn resolve_name(&mut self, names: &mut CgroupNames, path: &str) {
        self.name = names.resolve(path);
        self.has_pending_name = names.is_pending(path);
    }

    fn set_limit(&mut self, limit: Option<Limit>) {
        self.limit = limit;
        self.throttled_period_count = self.throttled_period_count.or(limit.map(|_| 0));
    }
}

pub struct CgroupSeries {
    /// By path.
    pub totals: BTreeMap<Arc<str>, CgroupTotals>,
    /// The sum over the selected cgroups without an entry in `totals`, each without its descendants.
    pub overflow: Option<CgroupTotals>,
    options: CgroupOptions,
    account: CgroupAccount,
    controller: Option<CpuController>,
    pub(super) names: CgroupNames,
    /// Each key of `totals`, sorted by when it is refreshed next.
    refresh_queue: VecDeque<(Timestamp, Arc<str>)>,
    /// The current chunk's cgroups with a quota, and their throttled periods.
    throttles: Vec<(Arc<str>, Limit, u64)>,
}

impl CgroupSeries {
    pub fn new(options: CgroupOptions, root: &Root) -> Self {
        Self {
            totals: BTreeMap::new(),
            overflow: None,
            options,
            account: CgroupAccount::default(),
            controller: CpuController::open(root),
            names: CgroupNames::new(root),
            refresh_queue: VecDeque::new(),
            throttles: Vec::new(),
        }
    }

    pub fn start_chunk(&mut self, chunk: &Chunk) {
        self.account.start_chunk(chunk);
    }

    pub fn handle_event(&mut self, event: &TraceEvent) {
        self.account.handle_event(event);
        if let TraceEvent::Throttle { throttle, .. } = event {
            let limit = Limit { quota: throttle.quota, period: throttle.period };
            self.throttles.push((throttle.cgroup.clone(), limit, throttle.throttled_period_count));
        }
    }

    /// Adds the chunk that ends at `now`.
    pub fn finish_chunk(&mut self, now: Timestamp) {
        self.refresh_due(now);
        let Self { totals, options, names, controller, .. } = self;
        let mut updates = self.account.finish_chunk();
        updates.retain(|update| match totals.get_mut(update.path) {
            Some(entry) => {
                entry.times += update.total;
                entry.last_run_time = now;
                // A runtime can write its files after it has started the container.
                if entry.has_pending_name {
                    entry.resolve_name(names, update.path);
                }
                false
            }
            None => options.pattern.matches(update.path, || names.resolve(update.path)),
        });
        // The heaviest get the free series, and a parent gets one before its children.
        if totals.len() < options.max_count {
            updates.sort_unstable_by_key(|update| (Reverse(update.total.run), update.path.len()));
        }
        for CgroupUpdate { path, direct, total } in updates {
            if totals.len() >= options.max_count {
                self.overflow.get_or_insert_default().times += direct;
                continue;
            }
            let mut entry = CgroupTotals { times: total, last_run_time: now, ..CgroupTotals::default() };
            entry.resolve_name(names, path);
            entry.set_limit(controller.as_ref().and_then(|controller| controller.read_limit(path)));
            totals.insert(path.clone(), entry);
            self.refresh_queue.push_back((now + REFRESH_INTERVAL, path.clone()));
        }
        for (path, limit, period_count) in self.throttles.drain(..) {
            let entry = match (totals.get_mut(&path), &mut self.overflow) {
                (Some(entry), _) => {
                    entry.limit = Some(limit);
                    entry
                }
                (None, Some(overflow)) if options.pattern.matches(&path, || names.resolve(&path)) => overflow,
                _ => continue,
            };
            *entry.throttled_period_count.get_or_insert(0) += period_count;
        }
    }

    fn refresh_due(&mut self, now: Timestamp) {
        while let Some((_, path)) = self.refresh_queue.pop_front_if(|(time, _)| *time <= now) {
            let Some(entry) = self.totals.get_mut(&path) else { continue };
            let limit = self.controller.as_ref().and_then(|controller| controller.read_limit(&path));
            if limit.is_some() || self.controller.as_ref().is_some_and(|controller| controller.has_cgroup(&path)) {
                entry.set_limit(limit);
                entry.resolve_name(&mut self.names, &path);
            } else if now - entry.last_run_time >= MIN_IDLE_TIME {
                self.totals.remove(&path);
                continue;
            }
            self.refresh_queue.push_back((now + REFRESH_INTERVAL, path));
        }
    }
}
