//! The names that need no sysfs: the kernel's generic events (`perf_event.h`) and this crate's own.

use super::{AccountingEvent, CpuTime};

pub const SOFTWARE_PMU: &str = "software";
pub const HARDWARE: u32 = 0;
pub const SOFTWARE: u32 = 1;
pub const CACHE: u32 = 3;
pub const CYCLES: u64 = 0;
pub const INSTRUCTIONS: u64 = 1;
pub const REF_CYCLES: u64 = 9;

#[derive(Clone, Copy)]
pub enum BuiltinKind {
    /// A type and a config that any core PMU translates.
    Generic(u32, u64),
    Software(u64, Option<AccountingEvent>),
    Accounting(AccountingEvent),
    Time(CpuTime),
    Elapsed,
}

pub struct Builtin {
    /// The canonical name first.
    pub names: &'static [&'static str],
    pub kind: BuiltinKind,
    pub unit: &'static str,
    pub help: &'static str,
}

const fn define_hardware_event(names: &'static [&'static str], config: u64, help: &'static str) -> Builtin {
    Builtin { names, kind: BuiltinKind::Generic(HARDWARE, config), unit: "", help }
}

const fn define_software_event(
    names: &'static [&'static str],
    config: u64,
    accounting_event: Option<AccountingEvent>,
    help: &'static str,
) -> Builtin {
    Builtin {
        names,
        kind: BuiltinKind::Software(config, accounting_event),
        unit: if config < 2 { "msec" } else { "" },
        help,
    }
}

const fn define_time_event(names: &'static [&'static str], kind: BuiltinKind, help: &'static str) -> Builtin {
    Builtin { names, kind, unit: "ns", help }
}

pub static BUILTINS: &[Builtin] = &[
    define_time_event(
        &["busy"],
        BuiltinKind::Time(CpuTime::Busy),
        "CPU time in tasks and interrupts; busy:cpu3 is one CPU's",
    ),
    define_time_event(
        &["idle"],
        BuiltinKind::Time(CpuTime::Idle),
        "CPU time with nothing to do; idle:cpu3 is one CPU's",
    ),
    define_time_event(
        &["steal"],
        BuiltinKind::Time(CpuTime::Steal),
        "CPU time taken by the hypervisor; steal:cpu3 is one CPU's",
    ),
    define_time_event(
        &["cpu-wait"],
        BuiltinKind::Accounting(AccountingEvent::Wait),
        "Time that tasks were ready but had no CPU",
    ),
    define_time_event(
        &["throttled"],
        BuiltinKind::Accounting(AccountingEvent::Throttled),
        "Time that a CPU quota stopped the tasks' cgroup, summed over CPUs",
    ),
    define_time_event(&["duration_time"], BuiltinKind::Elapsed, "Wall time"),
    define_time_event(
        &["user_time"],
        BuiltinKind::Accounting(AccountingEvent::UserTime),
        "Task time in user mode, as split by the timer tick",
    ),
    define_time_event(
        &["system_time"],
        BuiltinKind::Accounting(AccountingEvent::SystemTime),
        "Task time in the kernel, as split by the timer tick",
    ),
    define_software_event(
        &["task-clock"],
        1,
        Some(AccountingEvent::TaskClock),
        "Time that tasks ran; for a CPU, wall time",
    ),
    define_software_event(&["cpu-clock"], 0, Some(AccountingEvent::TaskClock), "As task-clock, by the CPU's own clock"),
    define_software_event(
        &["context-switches", "cs"],
        3,
        Some(AccountingEvent::Switches),
        "Times that a task left its CPU",
    ),
    define_software_event(
        &["cpu-migrations", "migrations"],
        4,
        Some(AccountingEvent::Migrations),
        "Times that a task moved to another CPU",
    ),
    define_software_event(&["page-faults", "faults"], 2, Some(AccountingEvent::Faults), "Page faults"),
    define_software_event(&["minor-faults"], 5, Some(AccountingEvent::MinorFaults), "Page faults that needed no I/O"),
    define_software_event(&["major-faults"], 6, Some(AccountingEvent::MajorFaults), "Page faults that needed I/O"),
    define_software_event(&["alignment-faults"], 7, None, "Unaligned accesses that the kernel completed"),
    define_software_event(&["emulation-faults"], 8, None, "Instructions that the kernel emulated"),
    define_software_event(&["cgroup-switches"], 11, None, "Switches to a task of another cgroup"),
    define_software_event(&["dummy"], 9, None, "Always 0; a placeholder in perf's command lines"),
    define_hardware_event(&["cycles", "cpu-cycles"], CYCLES, "Unhalted core cycles"),
    define_hardware_event(&["instructions"], INSTRUCTIONS, "Instructions retired"),
    define_hardware_event(&["ref-cycles"], REF_CYCLES, "Unhalted cycles of the constant reference clock"),
    define_hardware_event(&["cache-references"], 2, "Cache accesses, at the level that the kernel chooses"),
    define_hardware_event(&["cache-misses"], 3, "Cache misses, at the level that the kernel chooses"),
    define_hardware_event(&["branches", "branch-instructions"], 4, "Branches retired"),
    define_hardware_event(&["branch-misses"], 5, "Branches mispredicted"),
    define_hardware_event(&["bus-cycles"], 6, "Bus cycles"),
    define_hardware_event(
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
        7,
        "Cycles with no instruction to issue",
    ),
    define_hardware_event(&["stalled-cycles-backend", "idle-cycles-backend"], 8, "Cycles stalled on a resource"),
];

/// Returns the name in sysfs of the Arm event that the kernel's driver uses for a generic event.
pub fn get_arm_alias(pmu_type: u32, config: u64) -> Option<&'static str> {
    Some(match (pmu_type, config) {
        (HARDWARE, CYCLES) => "cpu_cycles",
        (HARDWARE, INSTRUCTIONS) => "inst_retired",
        (HARDWARE, 2) | (CACHE, 0) => "l1d_cache",
        (HARDWARE, 3) | (CACHE, 0x10000) => "l1d_cache_refill",
        (HARDWARE, 4) => "br_retired",
        (HARDWARE, 5) | (CACHE, 0x10005) => "br_mis_pred",
        (HARDWARE, 6) => "bus_cycles",
        (HARDWARE, 7) => "stall_frontend",
        (HARDWARE, 8) => "stall_backend",
        (CACHE, 1) => "l1i_cache",
        (CACHE, 0x10001) => "l1i_cache_refill",
        (CACHE, 2) => "ll_cache_rd",
        (CACHE, 0x10002) => "ll_cache_miss_rd",
        (CACHE, 3) => "l1d_tlb",
        (CACHE, 0x10003) => "l1d_tlb_refill",
        (CACHE, 4) => "l1i_tlb",
        (CACHE, 0x10004) => "l1i_tlb_refill",
        (CACHE, 5) => "br_pred",
        _ => return None,
    })
}

pub fn find_builtin(name: &str) -> Option<&'static Builtin> {
    BUILTINS.iter().find(|builtin| builtin.names.iter().any(|other| other.eq_ignore_ascii_case(name)))
}
