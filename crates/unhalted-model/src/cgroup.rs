//! Relations between cgroup paths.

/// Whether `path` leaves the reader's cgroup namespace, which the kernel shows with leading `..` components.
pub fn is_outside_namespace(path: &str) -> bool {
    path.split('/').nth(1) == Some("..")
}

/// Whether the cgroup `path` is `ancestor` or one of its descendants.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    let suffix = path.strip_prefix(ancestor.trim_end_matches('/'));
    suffix.is_some_and(|suffix| (suffix.is_empty() || suffix.starts_with('/')) && !is_outside_namespace(suffix))
}

/// Returns the cgroup `path`, and then each of its ancestors.
pub fn iter_ancestors(path: &str) -> impl Iterator<Item = &str> {
    let find_last_slash = |path: &str| (path != "/").then(|| path.rfind('/'))?;
    std::iter::successors(Some(path), move |path| find_last_slash(path).map(|index| &path[..index.max(1)]))
        .filter(move |ancestor| is_within(path, ancestor))
}

/// Converts a path as a user types it to the kernel's form. It can be the cgroup's directory under a usual mount point.
pub fn normalize_path(path: &str) -> String {
    const MOUNT_POINTS: [&str; 4] =
        ["/sys/fs/cgroup/cpu,cpuacct", "/sys/fs/cgroup/cpu", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
    let mount_point = MOUNT_POINTS.into_iter().find(|mount_point| is_within(path, mount_point));
    format!("/{}", path[mount_point.map_or(0, str::len)..].trim_matches('/'))
}
