//! Measures the CPU time that steal and unrelated processes take during a test, from procfs and without the product.

use crate::MS;
use rustix::process::{Pid, WaitOptions, getpid, set_child_subreaper, waitpid};
use std::collections::BTreeMap;
use std::fmt;
use std::time::{Duration, Instant};

/// procfs truncates times to 10 ms, so a difference of one such tick can be rounding alone.
const MIN_SIGNIFICANT_TIME: Duration = Duration::from_millis(20);

/// The fraction of one CPU that is allowed for background activity. The tests' tightest tolerances are 1% to 2%.
const BACKGROUND_FRACTION: f64 = 0.005;

/// `PF_KTHREAD`, in the `flags` field of `/proc/PID/stat`.
const KERNEL_THREAD_FLAG: u64 = 0x0020_0000;

/// The kernel threads that work on a test's behalf. Others, such as those for writeback and reclaim, disturb it.
const RELATED_KERNEL_THREADS: [&str; 3] = ["ksoftirqd/", "migration/", "rcu"];

/// The CPU time that a test could not use.
#[derive(Debug, Default)]
pub struct Disturbance {
    pub elapsed: Duration,
    /// The steal of the CPU that had the most.
    pub steal: Duration,
    /// The CPU time of processes other than this one, its descendants and the kernel threads that work for it.
    pub unrelated_time: Duration,
    /// The name and pid of the unrelated process with the most CPU time, including that of its reaped children.
    pub busiest_process: Option<String>,
}

impl Disturbance {
    pub fn is_significant(&self) -> bool {
        self.steal.max(self.unrelated_time) >= self.get_threshold()
    }

    fn get_threshold(&self) -> Duration {
        MIN_SIGNIFICANT_TIME.max(self.elapsed.mul_f64(BACKGROUND_FRACTION) + 10 * MS)
    }

    fn from_snapshots(before: &Snapshot, after: &Snapshot, elapsed: Duration) -> Self {
        let steal_deltas = after.steal.iter().filter_map(|(cpu, steal)| steal.checked_sub(*before.steal.get(cpu)?));

        // The time of a process that exits moves to its parent's `children_time`, so the totals include it. They fall
        // if the parent ignores SIGCHLD, and the live processes' own time is then the better lower bound.
        let total_delta = after.sum_unrelated_time().saturating_sub(before.sum_unrelated_time());
        let mut live_delta = Duration::ZERO;
        let mut max_delta = Duration::ZERO;
        let mut busiest_process = None;
        for (pid, process) in &after.unrelated {
            let earlier = before.unrelated.get(pid).filter(|earlier| earlier.start_ticks == process.start_ticks);
            live_delta += process.own_time.saturating_sub(earlier.map_or(Duration::ZERO, |earlier| earlier.own_time));
            let delta =
                process.get_total_time().saturating_sub(earlier.map_or(Duration::ZERO, Process::get_total_time));
            if delta > max_delta {
                max_delta = delta;
                busiest_process = Some(format!("{} (pid {pid})", process.name));
            }
        }
        Self {
            elapsed,
            steal: steal_deltas.max().unwrap_or_default(),
            unrelated_time: total_delta.max(live_delta),
            busiest_process,
        }
    }
}

impl fmt::Display for Disturbance {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "steal {} ms and unrelated processes {} ms in {} ms (threshold {} ms)",
            self.steal.as_millis(),
            self.unrelated_time.as_millis(),
            self.elapsed.as_millis(),
            self.get_threshold().as_millis(),
        )?;
        match &self.busiest_process {
            Some(process) if !self.unrelated_time.is_zero() => {
                write!(formatter, "; the busiest was {process}, with its children")
            }
            _ => Ok(()),
        }
    }
}

/// While this exists, the process is a child subreaper. The orphans that a test starts, such as the tmux server,
/// therefore stay its descendants, and their CPU time is never added to that of init.
pub struct DisturbanceMeter {
    start: Instant,
    before: Snapshot,
}

impl DisturbanceMeter {
    pub fn start() -> Self {
        reap_orphans();
        set_child_subreaper(Some(getpid())).unwrap();
        Self { start: Instant::now(), before: Snapshot::read() }
    }

    /// Returns the disturbance since the start.
    pub fn read(&self) -> Disturbance {
        Disturbance::from_snapshots(&self.before, &Snapshot::read(), self.start.elapsed())
    }
}

impl Drop for DisturbanceMeter {
    fn drop(&mut self) {
        let _ = set_child_subreaper(None);
        reap_orphans();
    }
}

/// Reaps adopted processes that have exited. The kernel makes them children of the main thread, whereas a test's
/// direct children belong to its own thread, so this takes no exit status from a test that runs in parallel.
fn reap_orphans() {
    let path = format!("/proc/self/task/{}/children", std::process::id());
    for pid in std::fs::read_to_string(path).unwrap_or_default().split_whitespace() {
        if let Some(pid) = pid.parse().ok().and_then(Pid::from_raw) {
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
    }
}

struct Process {
    name: String,
    parent_pid: u32,
    is_kernel_thread: bool,
    start_ticks: u64,
    own_time: Duration,
    /// The CPU time of the children that it has reaped.
    children_time: Duration,
}

impl Process {
    /// Parses the text of `/proc/PID/stat`.
    fn parse_stat(stat: &str) -> Option<Self> {
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        // `number` is as in proc_pid_stat(5), where the name is field 2.
        let get_field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: name.escape_debug().to_string(),
            parent_pid: get_field(4)? as u32,
            is_kernel_thread: get_field(9)? & KERNEL_THREAD_FLAG != 0,
            start_ticks: get_field(22)?,
            own_time: convert_ticks(get_field(14)? + get_field(15)?),
            children_time: convert_ticks(get_field(16)? + get_field(17)?),
        })
    }

    fn get_total_time(&self) -> Duration {
        self.own_time + self.children_time
    }
}

struct Snapshot {
    /// By CPU number.
    steal: BTreeMap<u32, Duration>,
    /// By pid.
    unrelated: BTreeMap<u32, Process>,
}

impl Snapshot {
    fn read() -> Self {
        Self { steal: read_steal(), unrelated: select_unrelated(read_processes(), std::process::id()) }
    }

    fn sum_unrelated_time(&self) -> Duration {
        self.unrelated.values().map(Process::get_total_time).sum()
    }
}

/// Returns each online CPU's steal since boot, from `/proc/stat`.
pub fn read_steal() -> BTreeMap<u32, Duration> {
    parse_steal(&std::fs::read_to_string("/proc/stat").unwrap_or_default())
}

fn parse_steal(stat: &str) -> BTreeMap<u32, Duration> {
    let parse_line = |line: &str| {
        let (cpu, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
        Some((cpu.parse().ok()?, convert_ticks(columns.split_whitespace().nth(7)?.parse().ok()?)))
    };
    stat.lines().filter_map(parse_line).collect()
}

fn read_processes() -> BTreeMap<u32, Process> {
    let read_process = |entry: std::fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        Some((pid, Process::parse_stat(&String::from_utf8_lossy(&stat))?))
    };
    std::fs::read_dir("/proc").unwrap().flatten().filter_map(read_process).collect()
}

/// Removes `test_pid` with its descendants, and the kernel threads that work on a test's behalf.
fn select_unrelated(mut processes: BTreeMap<u32, Process>, test_pid: u32) -> BTreeMap<u32, Process> {
    let mut related_pids = vec![test_pid];
    while let Some(related_pid) = related_pids.pop() {
        processes.remove(&related_pid);
        let children = processes.iter().filter(|(_, process)| process.parent_pid == related_pid);
        related_pids.extend(children.map(|(pid, _)| *pid));
    }
    processes.retain(|_, process| {
        !process.is_kernel_thread || !RELATED_KERNEL_THREADS.iter().any(|prefix| process.name.starts_with(prefix))
    });
    processes
}

fn convert_ticks(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1_000 / rustix::param::clock_ticks_per_second())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{lock_machine, wait_until_true};
    use std::process::Command;

    const TEST_PID: u32 = 100;

    /// Each process is `[pid, parent pid, own ticks, children's ticks]`. Pids 2 and 3 are kernel threads.
    fn create_snapshot(stat: &str, processes: &[[u32; 4]]) -> Snapshot {
        let create_process = |&[pid, parent_pid, own, children]: &[u32; 4]| {
            let (name, flags) = match pid {
                2 => ("ksoftirqd/0", KERNEL_THREAD_FLAG),
                3 => ("kworker/u8:4", KERNEL_THREAD_FLAG),
                _ => ("a) b", 0),
            };
            let stat =
                format!("{pid} ({name}) S {parent_pid} 0 0 0 -1 {flags} 0 0 0 0 {own} 0 0 {children} 20 0 1 0 7 0");
            (pid, Process::parse_stat(&stat).unwrap())
        };
        let processes = processes.iter().map(create_process).collect();
        Snapshot { steal: parse_steal(stat), unrelated: select_unrelated(processes, TEST_PID) }
    }

    fn compare_processes(before: &[[u32; 4]], after: &[[u32; 4]]) -> Disturbance {
        Disturbance::from_snapshots(&create_snapshot("", before), &create_snapshot("", after), 1_000 * MS)
    }

    #[test]
    fn threshold_grows_with_elapsed_time() {
        for (elapsed_ms, lost_ms, expected) in
            [(100, 10, false), (100, 20, true), (2_000, 20, true), (10_000, 50, false), (10_000, 60, true)]
        {
            let elapsed = elapsed_ms * MS;
            let by_steal = Disturbance { elapsed, steal: lost_ms * MS, ..Disturbance::default() };
            let by_processes = Disturbance { elapsed, unrelated_time: lost_ms * MS, ..Disturbance::default() };
            assert_eq!(by_steal.is_significant(), expected, "{by_steal}");
            assert_eq!(by_processes.is_significant(), expected, "{by_processes}");
        }
    }

    #[test]
    fn steal_is_the_maximum_over_cpus() {
        let before = create_snapshot("cpu  0 0 0 0 0 0 0 30\ncpu0 0 0 0 0 0 0 0 10\ncpu1 0 0 0 0 0 0 0 20", &[]);
        let after = create_snapshot("cpu  0 0 0 0 0 0 0 38\ncpu0 9 9 9 9 9 9 9 15\ncpu1 0 0 0 0 0 0 0 23", &[]);
        assert_eq!(Disturbance::from_snapshots(&before, &after, 1_000 * MS).steal, 50 * MS);
    }

    #[test]
    fn descendants_and_softirqs_are_excluded() {
        let before = [[1, 0, 5, 5], [2, 0, 0, 0], [TEST_PID, 1, 0, 0]];
        let after = [[1, 0, 5, 5], [2, 0, 50, 0], [TEST_PID, 1, 50, 50], [101, TEST_PID, 50, 0], [99, 101, 50, 0]];
        assert_eq!(compare_processes(&before, &after).unrelated_time, Duration::ZERO);
    }

    #[test]
    fn workqueue_workers_are_unrelated() {
        assert_eq!(compare_processes(&[[3, 2, 1, 0]], &[[3, 2, 9, 0]]).unrelated_time, 80 * MS);
    }

    #[test]
    fn unrelated_processes_are_summed() {
        let disturbance = compare_processes(&[[1, 0, 5, 0]], &[[1, 0, 6, 0], [7, 1, 30, 0]]);
        assert_eq!(disturbance.unrelated_time, 310 * MS);
        assert_eq!(disturbance.busiest_process.unwrap(), "a) b (pid 7)");
    }

    #[test]
    fn reaped_process_counts_only_since_the_start() {
        let disturbance = compare_processes(&[[1, 0, 0, 0], [7, 1, 500, 0]], &[[1, 0, 0, 504]]);
        assert_eq!(disturbance.unrelated_time, 40 * MS);
    }

    #[test]
    fn unreaped_exit_hides_no_other_process() {
        let disturbance = compare_processes(&[[1, 0, 0, 0], [7, 1, 500, 0]], &[[1, 0, 9, 0]]);
        assert_eq!(disturbance.unrelated_time, 90 * MS);
    }

    /// Starts a process whose parent exits at once, and returns its pid.
    fn spawn_orphan(command: &str) -> u32 {
        let output = Command::new("sh").args(["-c", &format!("{command} >/dev/null 2>&1 & echo $!")]).output().unwrap();
        String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
    }

    #[test]
    fn own_orphan_is_excluded_and_reaped() {
        let _lock = lock_machine();
        let meter = DisturbanceMeter::start();
        let pid = spawn_orphan("setsid sleep 0.2");
        assert!(read_processes().contains_key(&pid));
        assert!(!Snapshot::read().unrelated.contains_key(&pid));
        drop(meter);
        wait_until_true("the orphan is reaped", || {
            reap_orphans();
            !read_processes().contains_key(&pid)
        });
    }

    #[test]
    fn unrelated_load_is_detected() {
        let _lock = lock_machine();
        // It is orphaned before the meter starts, so it is no descendant.
        let pid = spawn_orphan("timeout 0.3 sh -c 'while :; do :; done'");
        let meter = DisturbanceMeter::start();
        assert!(meter.before.unrelated.contains_key(&pid));
        std::thread::sleep(350 * MS);
        let disturbance = meter.read();
        assert!(disturbance.unrelated_time >= disturbance.get_threshold(), "{disturbance}");
    }
}
