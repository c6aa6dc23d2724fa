//! Selects threads by their process, their name or their cgroup.

use crate::CgroupPattern;
use unhalted_model::cgroup::normalize_path;
use unhalted_model::{CgroupNameMap, Error, Result, Task};

/// The kernel truncates a task's name to this many bytes.
const MAX_NAME_BYTES: usize = 15;

#[derive(Clone, Debug, Default)]
pub struct ThreadSelector {
    id: Option<u32>,
    pub(crate) name: Option<String>,
    pub(crate) cgroup: Option<String>,
    cgroup_pattern: Option<CgroupPattern>,
}

impl ThreadSelector {
    /// Selects the threads that match both `task`, which is a pid, a tid or a name, and `cgroup`, which is a
    /// [`CgroupPattern`].
    pub fn parse(task: Option<&str>, cgroup: Option<&str>) -> Result<Self> {
        let [task, cgroup] = [task, cgroup].map(|text| text.map(str::trim));
        if task == Some("") {
            return Err(Error::bad_value("", "is not a pid or a name"));
        }
        Ok(Self {
            id: task.and_then(|task| task.parse().ok()),
            name: task.map(Into::into),
            cgroup: cgroup.map(normalize_path),
            cgroup_pattern: cgroup.map(str::parse).transpose()?,
        })
    }

    pub fn matches(&self, task: &Task, cgroup_names: &CgroupNameMap) -> bool {
        let matches_name = |requested: &str| {
            let truncated = &requested.as_bytes()[..requested.len().min(MAX_NAME_BYTES)];
            let mut names = [&task.name, &task.process_name].into_iter().flatten().map(|name| name.trim());
            names.any(|name| name.eq_ignore_ascii_case(requested) || name.as_bytes().eq_ignore_ascii_case(truncated))
        };
        let matches_id = self.id.is_some_and(|id| task.pid == Some(id) || task.tid == id);
        let matches_cgroup = |pattern: &CgroupPattern| {
            task.cgroup.as_deref().is_some_and(|path| pattern.matches(path, || cgroup_names.get_name(path)))
        };
        task.tid != 0
            && (matches_id || self.name.as_deref().is_none_or(matches_name))
            && self.cgroup_pattern.as_ref().is_none_or(matches_cgroup)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_values_as_typed() {
        let name = Some("worker".into());
        let process_name = Some("a-very-long-nam".into());
        let task =
            Task { tid: 8, pid: Some(7), name, process_name, cgroup: Some("/pod/app".into()), ..Task::default() };
        let matches =
            |name, cgroup| ThreadSelector::parse(name, cgroup).unwrap().matches(&task, &CgroupNameMap::default());
        for name in ["7", " 8\n", "Worker", "a-very-long-name"] {
            assert!(matches(Some(name), None), "{name}");
        }
        for cgroup in ["/", "pod", "/pod/app/", "/sys/fs/cgroup/pod", "/sys/fs/cgroup/cpu/pod/app"] {
            assert!(matches(None, Some(cgroup)), "{cgroup}");
        }
        assert!(!matches(Some("work"), None) && !matches(None, Some("/po")) && !matches(Some("7"), Some("/other")));
        assert!(ThreadSelector::parse(Some(" "), None).is_err());
    }
}
