//! Reads each CPU's running totals directly from the probe's memory, without a ring and without a system call.

use crate::root::Root;
use crate::sources::collector::Options;
use crate::sources::stream::Stream;
use crate::tasks::cache::TaskCache;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use unhalted_model::{CpuSet, Source, Unavailable};
use unhalted_sys::bpf::Probe;

/// Every loaded probe runs at every switch, so a process has one for all its event sets.
static SHARED_PROBE: Mutex<Weak<SharedProbe>> = Mutex::new(Weak::new());
/// The process that first took that lock. A child that was forked while it was held would block forever.
static LOCK_OWNER_PID: AtomicU32 = AtomicU32::new(0);

pub struct SharedProbe {
    pub probe: Probe,
    /// In the order of the probe's indices.
    pub cpus: CpuSet,
    /// For each, whether it ran a task at the start, which holds until its first record.
    pub was_busy: Vec<bool>,
    pub has_steal: bool,
}

impl SharedProbe {
    fn load(root: &Root) -> Result<Self, Unavailable> {
        let options = Options { root: root.clone(), skip_split: true, ..Options::default() };
        let machine = root.read_machine().map_err(Unavailable::from_reason)?;
        let stream = Stream::open(Source::Bpf, &options, None, &machine, &mut TaskCache::new(root, false))?;
        stream
            .into_shared_probe()
            .ok_or_else(|| Unavailable::from_reason("procfs hides the task that a nohz_full CPU runs"))
    }

    /// Returns the process's probe if it covers `cpus`, and otherwise loads a new one.
    fn get_or_load(root: &Root, cpus: &CpuSet) -> Result<Arc<Self>, Unavailable> {
        let pid = std::process::id();
        let can_block =
            LOCK_OWNER_PID.compare_exchange(0, pid, Relaxed, Relaxed).err().is_none_or(|owner| owner == pid);
        let guard = if can_block { SHARED_PROBE.lock().ok() } else { SHARED_PROBE.try_lock().ok() };
        let existing = guard.as_ref().and_then(|weak| weak.upgrade());
        if let Some(shared) = existing.filter(|shared| root.is_live() && cpus.without(&shared.cpus).is_empty()) {
            return Ok(shared);
        }
        let shared = Arc::new(Self::load(root)?);
        if let Some(mut guard) = guard {
            *guard = Arc::downgrade(&shared);
        }
        Ok(shared)
    }
}

#[derive(Clone, Copy, Default)]
struct CpuBpfTotals {
    probe_index: usize,
    /// Busy, idle and steal time. They never decrease.
    times_ns: [u64; 3],
    /// The last value of the run queue's steal counter; 0 before the CPU's first record.
    steal_counter: u64,
}

pub struct ProbeTotals {
    shared: Arc<SharedProbe>,
    pub cpus: CpuSet,
    cpu_totals: Vec<CpuBpfTotals>,
}

impl ProbeTotals {
    pub fn open(root: &Root, cpus: &CpuSet) -> Result<Self, Unavailable> {
        let shared = SharedProbe::get_or_load(root, cpus)?;
        let mut cpu_totals = Vec::new();
        for cpu in cpus.iter() {
            let probe_index = shared
                .cpus
                .get_index(cpu)
                .ok_or_else(|| Unavailable::from_reason(format!("CPU {cpu} is not present")))?;
            cpu_totals.push(CpuBpfTotals { probe_index, ..CpuBpfTotals::default() });
        }
        Ok(Self { shared, cpus: cpus.clone(), cpu_totals })
    }

    pub fn has_steal(&self) -> bool {
        self.shared.has_steal
    }

    /// Advances the totals to `now_ns`, which has only just passed.
    #[inline]
    pub fn update(&mut self, now_ns: u64) {
        let SharedProbe { probe, was_busy, .. } = &*self.shared;
        for CpuBpfTotals { probe_index, times_ns: [busy, idle, steal], steal_counter } in &mut self.cpu_totals {
            let snapshot = probe.read_snapshot_with_clock(*probe_index, || now_ns);
            let totals =
                snapshot.extrapolate_totals(snapshot.running_tid.map_or(was_busy[*probe_index], |tid| tid != 0));
            let elapsed_ns = totals.time.max(snapshot.totals.time) - probe.get_start_time();
            // The counter restarts or jumps when a virtual machine is migrated.
            let increase = totals.steal.wrapping_sub(*steal_counter);
            if *steal_counter != 0 && increase <= elapsed_ns.saturating_sub(*steal) {
                *steal += increase;
            }
            *steal_counter = totals.steal;
            // Steal is reported late, and then belongs to time that has already been returned as busy or idle.
            *busy = (*busy).max((totals.task.wrapping_add(totals.irq) as i64).max(0) as u64);
            *idle = (*idle).max(elapsed_ns.saturating_sub(*busy + *steal));
        }
    }

    /// Sums one time over the `cpu_indices` of [`Self::cpus`]. `time_index` is a [`CpuTime`](crate::events::CpuTime).
    #[inline]
    pub fn sum(&self, time_index: usize, cpu_indices: Range<usize>) -> u64 {
        self.cpu_totals[cpu_indices].iter().map(|totals| totals.times_ns[time_index]).sum()
    }
}
