//! Finds the cgroup of [`Target::Cgroup`](crate::Target::Cgroup), and decides which events can count it.

use crate::events::{Class, Kind};
use crate::kernel::cgroup::{escape_path, find_mount};
use crate::{Event, Root};
use std::fs::File;
use std::path::{Component, Path};
use unhalted_model::{Error, Result, Unavailable};

/// Opens the directory of the cgroup `path`, in the hierarchy that has the `perf_event` controller.
pub fn open_cgroup_directory(root: &Root, path: &str) -> Result<File> {
    let create_error = |problem: String| Error::bad_value(path, format!("is not a cgroup: {problem}"));
    let mountinfo = escape_path(&Root::default().read_bytes("proc/self/mountinfo").unwrap_or_default());
    let sysfs = root.join("sys").canonicalize().unwrap_or_default();
    let mount = find_mount(&mountinfo, &sysfs, Some("perf_event")).or_else(|| find_mount(&mountinfo, &sysfs, None));
    let mount = mount.ok_or_else(|| create_error("no hierarchy with the perf_event controller is mounted".into()))?;
    let relative_path = Path::new(path).strip_prefix(&mount.point).unwrap_or(path.trim_start_matches('/').as_ref());
    if relative_path.components().any(|component| component == Component::ParentDir) {
        return Err(create_error("it contains `..`".into()));
    }
    let directory = mount.point.join(relative_path);
    // With the final component, a file fails with `ENOTDIR`.
    File::open(directory.join(".")).map_err(|error| create_error(format!("{}: {error}", directory.display())))
}

/// Returns whether `event` can be restricted to a cgroup. A PMU that CPUs share cannot tell tasks apart.
pub fn is_counted_for_cgroup(event: &Event) -> bool {
    let is_shared = event.encodings().iter().any(|encoding| encoding.class == Class::Shared && encoding.cpus.is_some());
    !is_shared && !matches!(event.kind, Kind::Time(..))
}

pub fn explain_missing_for_cgroup() -> Unavailable {
    Unavailable::from_reason("the event cannot be counted for a cgroup")
}
