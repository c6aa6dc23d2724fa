//! Finds cgroups: their paths from the probe's ids, which are inode numbers, or from `/proc`, and their directories.

use super::namespace::is_in_initial;
use super::procfs::read_thread_file;
use crate::Root;
use crate::kernel::cgroup::{Hierarchies, Mount, escape_path, parse_membership, parse_mounts, unescape_path};
use crate::kernel::task::parse_stat;
use rustc_hash::FxHashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use unhalted_model::cgroup::is_within;

/// The id of a removed cgroup is evicted this many intervals after a walk has first missed it.
const EVICTION_INTERVAL_COUNT: u64 = 20;

/// Consecutive walks of a hierarchy are one interval apart for each this many cgroups, which bounds their cost.
const WALKED_CGROUPS_PER_INTERVAL: usize = 150;

pub struct CgroupPaths(Hierarchies<Option<Hierarchy>>);

struct Hierarchy {
    mount: Mount,
    paths: FxHashMap<u32, CachedPath>,
    /// Whether procfs spells a path as a walk does, which it does not in a cgroup namespace.
    matches_procfs: bool,
    last_walk_interval: Option<u64>,
    /// The size of `paths` after the last walk.
    walked_count: usize,
}

#[derive(Default)]
struct CachedPath {
    /// `None` for a cgroup that no walk has found, because it has been removed or is outside the mount.
    path: Option<Arc<str>>,
    /// The interval of the first walk that has missed it.
    missing_since: Option<u64>,
}

pub fn read_mounts(root: &Root) -> Hierarchies<Option<Mount>> {
    let mountinfo = escape_path(&Root::default().read_bytes("proc/self/mountinfo").unwrap_or_default());
    parse_mounts(&mountinfo, &root.join("sys").canonicalize().unwrap_or_default())
}

/// Reads the cgroup of thread `tid`. Returns `previous` if the thread is exiting or gone.
pub fn read_cgroup(root: &Root, tid: u32, previous: Option<&Arc<str>>) -> Option<Arc<str>> {
    let read_changed_path = || {
        let text = escape_path(&root.read_bytes(&format!("proc/{tid}/cgroup"))?);
        let path = parse_membership(&text).select_path().filter(|path| Some(*path) != previous.map(|path| &**path))?;
        // Version 1 shows every exiting thread in the root cgroup.
        let is_exiting = parse_stat(&read_thread_file(root, tid, tid, "stat"))?.is_exiting;
        (!is_exiting).then(|| path.into())
    };
    read_changed_path().or_else(|| previous.cloned())
}

/// Returns the directory of the cgroup `path`; `None` if `mount` does not contain it.
pub fn get_directory(mount: &Mount, path: &str) -> Option<PathBuf> {
    let suffix = is_within(path, &mount.root).then(|| &path[mount.root.len()..])?;
    let mut directory = mount.point.clone();
    for name in suffix.split('/').filter(|name| !name.is_empty()) {
        directory.push(name);
        // A name can also hold the characters of an escape.
        if name.contains("\\x") && !directory.exists() {
            directory.set_file_name(unescape_path(name));
        }
    }
    Some(directory)
}

/// Calls `visit` with the path and inode of every cgroup under `mount`.
pub fn walk(mount: &Mount, mut visit: impl FnMut(Arc<str>, u64)) {
    let mut pending = vec![mount.point.clone()];
    while let Some(directory) = pending.pop() {
        let (Ok(metadata), Ok(suffix)) = (directory.metadata(), directory.strip_prefix(&mount.point)) else { continue };
        let suffix = escape_path(suffix.as_os_str().as_bytes());
        let separator = if suffix.is_empty() && !mount.root.is_empty() { "" } else { "/" };
        visit(format!("{}{separator}{suffix}", mount.root).into(), metadata.ino());
        // Two links mean no subdirectory, which avoids listing the many files of each leaf.
        if metadata.nlink() != 2 {
            let entries = directory.read_dir().into_iter().flatten().flatten();
            pending.extend(
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
            );
        }
    }
}

impl CgroupPaths {
    pub fn new(root: &Root) -> Self {
        let mounts = read_mounts(root);
        let create_hierarchy = |mount| Hierarchy {
            mount,
            paths: FxHashMap::default(),
            matches_procfs: is_in_initial("cgroup"),
            last_walk_interval: None,
            walked_count: 0,
        };
        Self(Hierarchies { unified: mounts.unified.map(create_hierarchy), cpu: mounts.cpu.map(create_hierarchy) })
    }

    pub fn has_cpu_hierarchy(&self) -> bool {
        self.0.cpu.is_some()
    }

    /// As [`Self::resolve_path`], for an `id` in the hierarchy that has the `cpu` controller.
    pub fn resolve_quota_path(&mut self, id: u32, interval_index: u64) -> Option<Arc<str>> {
        self.0.cpu.as_mut().or(self.0.unified.as_mut())?.resolve_path(id, interval_index)
    }

    /// Learns the paths for `ids` from procfs, if one is unknown and thread `tid` is still in those cgroups.
    pub fn learn_from_thread(&mut self, root: &Root, tid: u32, ids: Hierarchies<u32>) {
        let Hierarchies { unified, cpu } = &mut self.0;
        let unified = unified.as_mut().filter(|hierarchy| hierarchy.needs_procfs(ids.unified));
        let cpu = cpu.as_mut().filter(|hierarchy| hierarchy.needs_procfs(ids.cpu));
        if unified.is_none() && cpu.is_none() {
            return;
        }
        let text = escape_path(&root.read_bytes(&format!("proc/{tid}/cgroup")).unwrap_or_default());
        let paths = parse_membership(&text);
        for (hierarchy, id, path) in [(unified, ids.unified, paths.unified), (cpu, ids.cpu, paths.cpu)] {
            if let Some((hierarchy, path)) = hierarchy.zip(path) {
                hierarchy.insert_if_matching(id, path);
            }
        }
    }

    /// Returns the path for `ids`. An unknown id causes a walk of the hierarchy, unless the last one is too recent.
    pub fn resolve_path(&mut self, ids: Hierarchies<u32>, interval_index: u64) -> Option<Arc<str>> {
        let resolve = |hierarchy: &mut Option<Hierarchy>, id| {
            hierarchy.as_mut().map(|hierarchy| hierarchy.resolve_path(id, interval_index))
        };
        match (resolve(&mut self.0.unified, ids.unified), resolve(&mut self.0.cpu, ids.cpu)) {
            // It was in a cgroup that has no path now; its path in the other hierarchy would mislead.
            (_, Some(None)) | (Some(None), None) => None,
            (Some(None), Some(Some(path))) => Some(path).filter(|path| &**path != "/"),
            (unified, cpu) => Hierarchies { unified: unified.flatten(), cpu: cpu.flatten() }.select_path(),
        }
    }
}

impl Hierarchy {
    fn insert_if_matching(&mut self, id: u32, path: &str) {
        let metadata = get_directory(&self.mount, path).and_then(|directory| directory.metadata().ok());
        if metadata.is_some_and(|metadata| metadata.ino() as u32 == id) {
            self.paths.insert(id, CachedPath { path: Some(path.into()), missing_since: None });
        }
    }

    fn needs_procfs(&self, id: u32) -> bool {
        self.matches_procfs && !self.paths.contains_key(&id)
    }

    fn resolve_path(&mut self, id: u32, interval_index: u64) -> Option<Arc<str>> {
        // Only a walk evicts the ids of removed cgroups.
        let has_doubled = self.paths.len() > 2 * self.walked_count + WALKED_CGROUPS_PER_INTERVAL;
        let pause = if self.matches_procfs { (self.walked_count / WALKED_CGROUPS_PER_INTERVAL) as u64 } else { 0 };
        let may_walk = self.last_walk_interval.is_none_or(|last| interval_index > last + pause);
        if may_walk && (has_doubled || !self.paths.contains_key(&id)) {
            self.walk(interval_index);
        }
        if self.last_walk_interval == Some(interval_index) {
            self.paths.entry(id).or_default();
        }
        self.paths.get(&id)?.path.clone()
    }

    fn walk(&mut self, interval_index: u64) {
        for entry in self.paths.values_mut() {
            entry.missing_since.get_or_insert(interval_index);
        }
        walk(&self.mount, |path, inode| {
            self.paths.insert(inode as u32, CachedPath { path: Some(path), missing_since: None });
        });
        self.paths.retain(|_, entry| {
            entry.missing_since.is_none_or(|since| since + EVICTION_INTERVAL_COUNT > interval_index)
        });
        self.walked_count = self.paths.len();
        self.last_walk_interval = Some(interval_index);
    }
}
