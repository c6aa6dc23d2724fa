//! Resolves cgroup paths to the names of units, containers and pods, and caches the results.

mod container_configs;
mod container_stores;
mod files;
mod kubelet_logs;
#[cfg(test)]
mod tests;

pub use kubelet_logs::KUBELET_LOG_DIRECTORIES;

use crate::Root;
use container_stores::ContainerStores;
use kubelet_logs::KubeletLogs;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use unhalted_model::cgroup_ids::CgroupIds;
use unhalted_model::{CgroupName, CgroupNameMap};

/// How long after the first lookup of a cgroup its runtime's files are still expected.
const PENDING_TIMEOUT: Duration = Duration::from_secs(5);
/// The interval between the attempts for a pending cgroup, and the minimum between two reads of a directory.
const PENDING_RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// The interval between later attempts. Some never succeed, such as those for a sandbox without root.
const LATE_RETRY_INTERVAL: Duration = Duration::from_secs(30);
/// An entry is evicted after one to two of these without a lookup.
const EVICTION_INTERVAL: Duration = Duration::from_secs(60);
const MAX_ENTRY_COUNT: usize = 16_384;

/// The result of one search for a cgroup's name.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct ResolvedName {
    name: CgroupName,
    is_from_files: bool,
    /// Whether every id in the path has a name.
    is_complete: bool,
}

/// Calls [`CgroupNames::resolve_fully`] with more privileges. Returns `None` if that has failed.
pub type NameResolver = Arc<dyn Fn(&str) -> Option<ResolvedName> + Send + Sync>;

struct Entry {
    name: CgroupName,
    /// Whether `name` differs from the name that the path alone gives.
    is_from_files: bool,
    last_lookup_time: Instant,
    /// `None` once every id in the path has a name.
    retry: Option<Retry>,
}

#[derive(Clone, Copy)]
struct Retry {
    pending_deadline: Instant,
    next_attempt_time: Instant,
    /// The time of the listing of the kubelet's logs that the last attempt used.
    listing_time: Option<Instant>,
}

/// Finds the names of cgroups in their paths, and in the files of container runtimes under a [`Root`].
pub struct CgroupNames {
    entries: FxHashMap<Box<str>, Entry>,
    last_eviction_time: Instant,
    sources: Sources,
}

struct Sources {
    root: Root,
    kubelet_logs: KubeletLogs,
    container_stores: ContainerStores,
    resolver: Option<NameResolver>,
}

impl CgroupNames {
    /// Creates an empty cache. It reads no file until a path has a container id or a pod uid.
    pub fn new(root: &Root) -> Self {
        let sources = Sources {
            root: root.clone(),
            kubelet_logs: Default::default(),
            container_stores: Default::default(),
            resolver: None,
        };
        Self { entries: FxHashMap::default(), last_eviction_time: Instant::now(), sources }
    }

    /// Returns the name of the cgroup `path`. While an id stands for a name, later calls repeat the search.
    pub fn resolve(&mut self, path: &str) -> CgroupName {
        self.resolve_entry(path, Instant::now()).0
    }

    /// As [`Self::resolve`], for the [`NameResolver`] of another instance.
    pub fn resolve_fully(&mut self, path: &str) -> ResolvedName {
        let (name, is_from_files) = self.resolve_entry(path, Instant::now());
        ResolvedName { name, is_from_files, is_complete: self.entries[path].retry.is_none() }
    }

    /// Makes `resolver` search for names. This instance reads files only when that fails.
    pub fn set_resolver(&mut self, resolver: NameResolver) {
        self.sources.resolver = Some(resolver);
    }

    /// Whether `path` has a container id or a pod uid whose name [`Self::resolve`] has not found yet, and the first
    /// call of that for `path` is less than 5 s old or still to come.
    pub fn is_pending(&self, path: &str) -> bool {
        self.is_pending_at(path, Instant::now())
    }

    /// Resolves `paths`, and returns the names that a path alone does not give.
    pub(crate) fn collect_names<'a>(&mut self, paths: impl Iterator<Item = &'a Arc<str>>) -> CgroupNameMap {
        let now = Instant::now();
        let resolve = |path: &Arc<str>| {
            let (name, is_from_files) = self.resolve_entry(path, now);
            is_from_files.then(|| (path.clone(), name))
        };
        paths.filter_map(resolve).collect()
    }

    fn is_pending_at(&self, path: &str, now: Instant) -> bool {
        match self.entries.get(path) {
            Some(entry) => entry.retry.is_some_and(|retry| now < retry.pending_deadline),
            None => CgroupIds::parse(path).has_runtime_id(),
        }
    }

    /// Returns the name of `path`, and [`Entry::is_from_files`].
    fn resolve_entry(&mut self, path: &str, now: Instant) -> (CgroupName, bool) {
        self.evict_entries(now);
        let entry = match self.entries.get_mut(path) {
            Some(entry) => entry,
            None => self.entries.entry(path.into()).or_insert(Entry::new(path, now)),
        };
        entry.last_lookup_time = now;
        self.sources.update_entry(entry, path, now);
        (entry.name.clone(), entry.is_from_files)
    }

    fn evict_entries(&mut self, now: Instant) {
        if now - self.last_eviction_time >= EVICTION_INTERVAL {
            let previous_time = std::mem::replace(&mut self.last_eviction_time, now);
            self.entries.retain(|_, entry| entry.last_lookup_time >= previous_time);
            self.sources.container_stores.remove_older_than(previous_time);
        }
        if self.entries.len() >= MAX_ENTRY_COUNT {
            let mut times: Vec<_> = self.entries.values().map(|entry| entry.last_lookup_time).collect();
            let median_time = *times.select_nth_unstable(MAX_ENTRY_COUNT / 2).1;
            self.entries.retain(|_, entry| entry.last_lookup_time > median_time);
        }
    }
}

impl Entry {
    fn new(path: &str, now: Instant) -> Self {
        let ids = CgroupIds::parse(path);
        let retry = Retry { pending_deadline: now + PENDING_TIMEOUT, next_attempt_time: now, listing_time: None };
        Self {
            name: ids.to_name(),
            is_from_files: false,
            last_lookup_time: now,
            retry: ids.has_runtime_id().then_some(retry),
        }
    }
}

impl Sources {
    /// Searches for the missing names of `entry`, if an attempt is due or another entry has caused a new listing.
    fn update_entry(&mut self, entry: &mut Entry, path: &str, now: Instant) {
        let Some(retry) = &mut entry.retry else { return };
        let is_due = now >= retry.next_attempt_time;
        if !is_due && retry.listing_time == self.kubelet_logs.listing_time {
            return;
        }
        let ids = CgroupIds::parse(path);
        let mut container = ids.container_id.and_then(|id| self.kubelet_logs.find_container(id));
        let find_pod = |logs: &KubeletLogs| logs.find_pod(ids.pod_uid.as_deref()?);
        if is_due {
            let interval = if now < retry.pending_deadline { PENDING_RETRY_INTERVAL } else { LATE_RETRY_INTERVAL };
            retry.next_attempt_time = now + interval;
            if let Some(resolved) = self.resolver.as_ref().and_then(|resolver| resolver(path)) {
                retry.listing_time = self.kubelet_logs.listing_time;
                (entry.name, entry.is_from_files) = (resolved.name, resolved.is_from_files);
                entry.retry.take_if(|_| resolved.is_complete);
                return;
            }
            if container.is_none() && (ids.container_id.is_some() || find_pod(&self.kubelet_logs).is_none()) {
                self.kubelet_logs.refresh(&self.root, now, interval);
                container = ids.container_id.and_then(|id| self.find_container(id, ids.user_id, now, interval));
            }
        }
        retry.listing_time = self.kubelet_logs.listing_time;

        let name = &mut entry.name;
        let pod = container.clone().filter(|found| found.pod.is_some()).or_else(|| find_pod(&self.kubelet_logs));
        if let Some(CgroupName { pod, namespace, .. }) = pod {
            (name.pod, name.namespace) = (pod, namespace);
            entry.is_from_files = true;
        }
        if let Some(container) = container.and_then(|found| found.container) {
            name.container = Some(ids.format_container(&container).into());
            entry.is_from_files = true;
            entry.retry = None;
        } else if ids.container_id.is_none() && entry.is_from_files {
            entry.retry = None;
        }
    }

    fn find_container(
        &mut self,
        id: &str,
        user_id: Option<u32>,
        now: Instant,
        max_age: Duration,
    ) -> Option<CgroupName> {
        self.kubelet_logs
            .find_container(id)
            .or_else(|| container_configs::read_name(&self.root, id))
            .or_else(|| self.container_stores.find_container(&self.root, id, None, now, max_age))
            .or_else(|| self.container_stores.find_container(&self.root, id, Some(user_id?), now, max_age))
    }
}
