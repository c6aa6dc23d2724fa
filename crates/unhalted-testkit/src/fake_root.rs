//! A directory with a synthetic `proc/` and `sys/`.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;
use tempfile::TempDir;

pub struct FakeRoot(TempDir);

impl FakeRoot {
    /// Creates a root whose only file is `proc/stat`, with the text `stat`.
    pub fn with_stat(stat: &str) -> Self {
        let root = Self(tempfile::tempdir().unwrap());
        root.write("proc/stat", stat);
        root
    }

    /// Creates two sockets, each a NUMA node, of two-thread cores. Sibling threads are `cpu_count / 2` apart.
    pub fn server(cpu_count: u32) -> Self {
        let root = Self::with_stat("");
        root.set_ticks(cpu_count, Duration::ZERO);
        root.write(
            "proc/cpuinfo",
            "vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t: 143\nmodel name\t: Test  CPU\nflags\t: fpu\n",
        );
        for list in ["possible", "present", "online"] {
            root.write_cpu(list, &format!("0-{}", cpu_count - 1));
        }
        let core_count = cpu_count / 2;
        let cores_per_socket = core_count / 2;
        for cpu in 0..cpu_count {
            let core = cpu % core_count;
            let socket = core / cores_per_socket;
            let first = socket * cores_per_socket;
            let last = first + cores_per_socket - 1;
            let package = format!("{first}-{last},{}-{}", first + core_count, last + core_count);
            root.write_cpu(
                &format!("cpu{cpu}/topology/thread_siblings_list"),
                &format!("{core},{}", core + core_count),
            );
            root.write_cpu(&format!("cpu{cpu}/topology/core_siblings_list"), &package);
            root.write_cpu(&format!("cpu{cpu}/topology/physical_package_id"), &socket.to_string());
            if cpu == first {
                root.write(&format!("sys/devices/system/node/node{socket}/cpulist"), &package);
            }
        }
        root
    }

    /// Writes `proc/stat` as of `elapsed`, during which CPU n was n % 101 percent busy, a quarter of it in the kernel.
    pub fn set_ticks(&self, cpu_count: u32, elapsed: Duration) {
        let mut stat = String::from("cpu  1 1 1 1\n");
        for cpu in 0..cpu_count {
            let busy = u64::from(cpu % 101);
            let get_ticks = |percent: u64| 8_000_000 + percent * elapsed.as_millis() as u64 / 1_000;
            let [user, system, idle] = [busy - busy / 4, busy / 4, 100 - busy].map(get_ticks);
            writeln!(stat, "cpu{cpu} {user} 0 {system} {idle} 0 0 0 0 0 0").unwrap();
        }
        self.write("proc/stat", &stat);
    }

    /// Replaces a file atomically, so that no reader sees a partial write.
    pub fn write(&self, file: &str, text: &str) {
        let path = self.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path.with_extension("new"), format!("{text}\n")).unwrap();
        std::fs::rename(path.with_extension("new"), path).unwrap();
    }

    pub fn write_cpu(&self, file: &str, text: &str) {
        self.write(&format!("sys/devices/system/cpu/{file}"), text);
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }
}
