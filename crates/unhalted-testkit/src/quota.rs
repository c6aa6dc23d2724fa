//! A cgroup with a CPU quota, for a test's own processes.

use std::path::{Path, PathBuf};

/// The cgroup is removed on drop.
pub struct Quota(PathBuf);

impl Quota {
    /// Creates a cgroup that may run for `quota_ms` in every 100 ms. Without root or the `cpu` controller, reports the
    /// test as skipped and returns `None`.
    pub fn new(name: impl AsRef<Path>, quota_ms: u32) -> Option<Self> {
        if !crate::needs_root() {
            return None;
        }
        let (mount_point, quota_file) = if Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists() {
            ("/sys/fs/cgroup/cpu", "cpu.cfs_quota_us")
        } else {
            ("/sys/fs/cgroup", "cpu.max")
        };
        let quota = Self(Path::new(mount_point).join(name));
        let result = std::fs::create_dir_all(&quota.0)
            .and_then(|()| std::fs::write(quota.0.join(quota_file), (1_000 * quota_ms).to_string()));
        crate::check_prerequisite("the cpu cgroup controller", result.is_ok()).then_some(quota)
    }

    pub fn get_path(&self) -> &Path {
        &self.0
    }

    /// Returns a shell command that moves its shell into the cgroup.
    pub fn format_enter_command(&self) -> String {
        format!("echo $$ > {}/cgroup.procs", self.0.display())
    }

    /// Returns the total throttled time from `cpu.stat`.
    pub fn read_throttled_ns(&self) -> f64 {
        let stat = std::fs::read_to_string(self.0.join("cpu.stat")).unwrap();
        let get_value = |key| stat.lines().find_map(|line| line.strip_prefix(key)?.parse::<f64>().ok());
        get_value("throttled_time ").or(get_value("throttled_usec ").map(|micros| micros * 1e3)).unwrap()
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}
