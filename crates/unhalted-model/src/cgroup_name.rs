//! The names that users know a cgroup by.

use crate::cgroup_ids::CgroupIds;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// What a cgroup belongs to. Every field is untrusted text, and several cgroups can have one name.
///
/// Recordings store it by position, so never change its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CgroupName {
    /// The systemd unit, unless that is the scope of a container or the slice of a pod.
    pub unit: Option<Arc<str>>,
    /// The container's name, or else its abbreviated id. It is `POD` for a sandbox, and `conmon:NAME` for conmon.
    pub container: Option<Arc<str>>,
    /// The pod's name, or else its uid.
    pub pod: Option<Arc<str>>,
    /// The pod's Kubernetes namespace.
    pub namespace: Option<Arc<str>>,
}

impl CgroupName {
    /// Returns the name that `path` gives without any file of a runtime.
    pub fn from_path(path: &str) -> Self {
        CgroupIds::parse(path).to_name()
    }

    /// Whether no field is set, as for a plain path such as `/demo`.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the text that a view shows for the cgroup `path`, which has this name: the display form and any
    /// components below the named cgroup, or `path` itself if the name is empty.
    pub fn format_label(&self, path: &str) -> String {
        match CgroupIds::parse(path).subpath {
            _ if self.is_empty() => path.into(),
            // crun runs all of a container's processes in this child of its scope.
            "/container" if self.container.is_some() => self.to_string(),
            subpath => format!("{self}{subpath}"),
        }
    }
}

/// Writes the known parts of `namespace/pod/container`, or else the unit. An empty name writes nothing.
impl fmt::Display for CgroupName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [&self.namespace, &self.pod, &self.container].map(Option::as_deref);
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() { f.pad(self.unit.as_deref().unwrap_or_default()) } else { f.pad(&parts.join("/")) }
    }
}

/// The names of cgroups by path, for those whose path alone does not give the name. Clones share their entries.
#[derive(Clone, Debug, Default)]
pub struct CgroupNameMap(Option<Arc<FxHashMap<Arc<str>, CgroupName>>>);

impl CgroupNameMap {
    /// Bounds the memory of a map that is merged from all chunks of a recording.
    const MAX_MERGED_COUNT: usize = 300_000;

    /// Returns the stored name of `path`, or else the one that the path gives.
    pub fn get_name(&self, path: &str) -> CgroupName {
        self.0.as_ref().and_then(|names| names.get(path)).cloned().unwrap_or_else(|| CgroupName::from_path(path))
    }

    /// Returns [`CgroupName::format_label`] for `path`.
    pub fn format_label(&self, path: &str) -> String {
        self.get_name(path).format_label(path)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<str>, &CgroupName)> {
        self.0.iter().flat_map(|names| names.iter())
    }

    /// Adds the entries of `later`. They replace earlier ones, since a runtime's files can appear after the cgroup.
    pub fn merge(&mut self, later: &Self) {
        let Some(names) = &mut self.0 else { return self.clone_from(later) };
        for (path, name) in later.iter() {
            if names.get(path).map_or(names.len() < Self::MAX_MERGED_COUNT, |earlier| earlier != name) {
                Arc::make_mut(names).insert(path.clone(), name.clone());
            }
        }
    }
}

impl FromIterator<(Arc<str>, CgroupName)> for CgroupNameMap {
    fn from_iter<T: IntoIterator<Item = (Arc<str>, CgroupName)>>(entries: T) -> Self {
        let names: FxHashMap<_, _> = entries.into_iter().collect();
        Self((!names.is_empty()).then(|| names.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn label_keeps_components_below_named_cgroup() {
        for (path, expected) in [
            ("/demo", "/demo"),
            ("/system.slice/nginx.service", "nginx.service"),
            ("/system.slice/nginx.service/workers", "nginx.service/workers"),
            ("/machine.slice/libpod-ID.scope/container", "0a0a0a0a0a0a"),
            ("/docker/ID/system.slice/cron.service", "0a0a0a0a0a0a/system.slice/cron.service"),
        ] {
            assert_eq!(CgroupNameMap::default().format_label(&path.replace("ID", &"0a".repeat(32))), expected);
        }
    }

    #[test]
    fn merge_prefers_later_name() {
        let create_entry =
            |(path, pod): (&str, &str)| (path.into(), CgroupName { pod: Some(pod.into()), ..CgroupName::default() });
        let first = CgroupNameMap::from_iter([("/a", "old"), ("/b", "kept")].map(create_entry));
        let mut merged = CgroupNameMap::default();
        merged.merge(&first);
        merged.merge(&CgroupNameMap::from_iter([("/a", "new"), ("/c", "added")].map(create_entry)));
        assert_eq!(["/a", "/b", "/c"].map(|path| merged.format_label(path)), ["new", "kept", "added"]);
        assert_eq!(first.format_label("/a"), "old");
    }
}
