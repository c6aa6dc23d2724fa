//! Reads the quotas and the throttling of cgroups, in either version of the `cpu` controller.

use crate::kernel::cgroup::Mount;
use crate::kernel::task::parse_status_number;
use crate::root::Root;
use crate::tasks::cgroups;
use std::collections::BTreeSet;
use unhalted_model::Nanos;
use unhalted_model::cgroup::iter_ancestors;

/// A cgroup may run for `quota` in every `period`.
#[derive(Clone, Copy)]
pub struct Limit {
    pub quota: Nanos,
    pub period: Nanos,
}

/// The counters of `cpu.stat`. They start at zero in a new cgroup.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ThrottleCounters {
    pub period_count: u64,
    pub throttled_period_count: u64,
    pub throttled: Nanos,
}

/// The hierarchy that has the `cpu` controller.
pub struct CpuController {
    pub(crate) mount: Mount,
    /// The unified hierarchy, if `mount` is another.
    other_mount: Option<Mount>,
    is_unified: bool,
}

impl CpuController {
    /// Returns `None` if no hierarchy is mounted.
    pub fn open(root: &Root) -> Option<Self> {
        let mounts = root.is_live().then(|| cgroups::read_mounts(root))?;
        Some(match mounts.cpu {
            Some(mount) => Self { mount, other_mount: mounts.unified, is_unified: false },
            None => Self { mount: mounts.unified?, other_mount: None, is_unified: true },
        })
    }

    fn read_file(&self, cgroup: &str, name: &str) -> Option<String> {
        std::fs::read_to_string(cgroups::get_directory(&self.mount, cgroup)?.join(name)).ok()
    }

    /// Whether `cgroup` exists in this hierarchy, or in the unified one.
    pub fn has_cgroup(&self, cgroup: &str) -> bool {
        let mut mounts = std::iter::once(&self.mount).chain(&self.other_mount);
        mounts.any(|mount| cgroups::get_directory(mount, cgroup).is_some_and(|directory| directory.exists()))
    }

    /// Returns `None` if `cgroup` has no quota.
    pub fn read_limit(&self, cgroup: &str) -> Option<Limit> {
        let parse_micros = |text: &str| Some(Nanos(1_000).multiply(text.trim().parse().ok()?));
        if self.is_unified {
            let text = self.read_file(cgroup, "cpu.max")?;
            let (quota, period) = text.split_once(' ')?;
            return Some(Limit { quota: parse_micros(quota)?, period: parse_micros(period)? });
        }
        let read_micros = |name| parse_micros(&self.read_file(cgroup, name)?);
        Some(Limit { quota: read_micros("cpu.cfs_quota_us")?, period: read_micros("cpu.cfs_period_us")? })
    }

    pub(crate) fn read_counters(&self, cgroup: &str) -> Option<ThrottleCounters> {
        let text = self.read_file(cgroup, "cpu.stat")?;
        let get_value = |key| parse_status_number(text.as_bytes(), key);
        Some(ThrottleCounters {
            period_count: get_value("nr_periods ")?,
            throttled_period_count: get_value("nr_throttled ")?,
            throttled: Nanos(
                get_value("throttled_time ").or_else(|| get_value("throttled_usec ")?.checked_mul(1_000))?,
            ),
        })
    }
}

/// The cgroups whose quotas apply to some processes.
pub struct ProcessQuotas {
    controller: CpuController,
    cgroups: BTreeSet<String>,
}

impl ProcessQuotas {
    /// Finds the quotas of the current cgroups of `pids`, and of their ancestors. Returns `None` if there are none.
    pub fn find(pids: &[u32]) -> Option<Self> {
        let root = Root::default();
        let controller = CpuController::open(&root)?;
        let paths: BTreeSet<_> = pids.iter().filter_map(|pid| cgroups::read_cgroup(&root, *pid, None)).collect();
        let limited =
            paths.iter().flat_map(|path| iter_ancestors(path)).filter(|path| controller.read_limit(path).is_some());
        let cgroups: BTreeSet<_> = limited.map(String::from).collect();
        (!cgroups.is_empty()).then_some(Self { controller, cgroups })
    }

    /// Returns their total throttled time; `None` once one has been removed.
    pub fn read_throttled_time(&self) -> Option<Nanos> {
        self.cgroups.iter().map(|cgroup| Some(self.controller.read_counters(cgroup)?.throttled)).sum()
    }
}
