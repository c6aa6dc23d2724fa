//! The `bpf` source: starts the probe, and feeds its records to a dispatcher.

use super::denial;
use super::segment_dispatcher::SegmentDispatcher;
use super::stream::TraceOptions;
use crate::kernel;
use crate::kernel::cgroup::Hierarchies;
use crate::tasks::cache::TaskCache;
use crate::tasks::info::{TaskInfo, round_start_time};
use unhalted_model::{CpuSet, CpuState, Machine, Nanos, Priority, TimeRange, Timestamp, Unavailable};
use unhalted_sys::bpf::{Probe, Record, SLOT_BYTES, Settings, ThreadIdentity, WatchedCpu};

/// Rings share 4 MiB, within 64 to 512 KiB each. Large ones share 64 MiB, within 64 KiB to 2 MiB.
fn compute_ring_slots(cpu_count: usize, are_large: bool) -> u32 {
    let (total_bytes, max_bytes) = if are_large { (64 << 20, 2 << 20) } else { (4 << 20, 512 << 10) };
    ((total_bytes / cpu_count.next_power_of_two()).clamp(64 << 10, max_bytes) / SLOT_BYTES) as u32
}

pub fn start_probe(
    machine: &Machine,
    cpus: &[WatchedCpu],
    trace_options: Option<TraceOptions>,
    tasks: &TaskCache,
    clock_offset: i64,
) -> Result<Probe, Unavailable> {
    // Checked first, so that nobody is advised to gain privileges that would not help.
    if !std::path::Path::new("/sys/kernel/btf/vmlinux").exists() {
        return Err(Unavailable::from_reason("/sys/kernel/btf/vmlinux is missing")
            .with_cure("mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF"));
    }
    // The probe needs atomic exchange, which arm64's BPF JIT gained later.
    let (major, minor) = if cfg!(target_arch = "x86_64") { (5, 12) } else { (5, 18) };
    let is_old =
        machine.kernel.as_deref().and_then(kernel::parse_version).is_some_and(|version| version < (major, minor));
    let settings = Settings {
        ring_slots: compute_ring_slots(cpus.len(), trace_options.is_some_and(|options| options.has_large_rings)),
        has_history: trace_options.is_some(),
        pid_namespace: tasks.get_pid_namespace(),
        has_cpu_cgroup: tasks.has_cpu_hierarchy(),
    };
    Probe::start(cpus, &settings, clock_offset).map_err(|error| {
        let mut why = denial::explain_bpf_error(&error);
        // Only a hint, because distributions backport BPF features to old versions.
        if is_old {
            why.reason += &format!(" (it also needs Linux {major}.{minor}, or its BPF features backported)");
        }
        why
    })
}

fn to_task_info(identity: ThreadIdentity, boottime_offset: i64) -> TaskInfo {
    let get_start = || round_start_time(identity.process_start.saturating_add_signed(boottime_offset));
    TaskInfo {
        pid: identity.pid,
        parent: identity.parent,
        priority: Priority { nice: identity.nice.unwrap_or(0), is_kernel_thread: identity.is_kernel_thread },
        name: identity.name,
        process_name: identity.process_name,
        process_start: (identity.process_start != 0).then(get_start),
        cgroups: Some(Hierarchies { unified: identity.unified_cgroup, cpu: identity.cpu_cgroup }),
    }
}

/// A time range in which a cgroup was throttled on a CPU.
pub struct RawThrottle {
    pub cpu: u32,
    /// An inode number in the hierarchy that has the `cpu` controller.
    pub cgroup: u32,
    pub time: TimeRange,
}

/// Advances `dispatcher` to `until`, which has passed. `boottime_offset` is our `CLOCK_BOOTTIME` less the kernel's.
pub fn drain_until(
    probe: &mut Probe,
    index: usize,
    dispatcher: &mut SegmentDispatcher,
    until: Timestamp,
    boottime_offset: i64,
    throttles: &mut Vec<RawThrottle>,
) {
    let snapshot = probe.read_snapshot(index);
    let is_drained = probe.drain(index, &snapshot, |record| {
        match (*record, &mut dispatcher.track) {
            (Record::Segment(record), _) => {
                let state = if record.is_after_loss { CpuState::SwitchesLost } else { CpuState::from_tid(record.tid) };
                let may_be_plain = record.identity.is_none() && !record.is_after_loss;
                if !(may_be_plain && dispatcher.advance_plain(record.totals, record.tid, until)) {
                    let info = record.identity.map(|identity| to_task_info(identity, boottime_offset));
                    dispatcher.advance(record.totals, state, info.as_ref(), until);
                    // A record that ends after `until` is read again.
                    if record.totals.time > until.0 {
                        return false;
                    }
                }
                dispatcher.add_switch_out(state, record.end_state);
            }
            (Record::SwitchIn(record), Some(track)) => track.next_switch_in = Some(record),
            (Record::Migration { cpu, wait_ns }, Some(track)) => {
                track.next_migration = Some(((cpu < CpuSet::LIMIT).then_some(cpu), Nanos(wait_ns)));
            }
            (Record::Throttle { cpu, cgroup, end, length_ns }, _) => {
                let time = TimeRange::new(Timestamp(end) - Nanos(length_ns), Timestamp(end));
                throttles.push(RawThrottle { cpu, cgroup, time });
            }
            (Record::SwitchIn(_) | Record::Migration { .. }, None) => {}
        }
        true
    });
    dispatcher.current_state = snapshot.running_tid.map(CpuState::from_tid).or(dispatcher.current_state);
    if !is_drained {
        return;
    }
    if snapshot.has_lost_records {
        dispatcher.advance(snapshot.totals, CpuState::SwitchesLost, None, until);
    }
    let state = dispatcher.current_state.unwrap_or(CpuState::Unknown);
    dispatcher.advance(snapshot.extrapolate_totals(state != CpuState::Idle), state, None, until);
}
