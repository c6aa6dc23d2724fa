//! Configures the probe for the running kernel, loads it and attaches it.

use super::btf::Btf;
use super::layout::{CHANNEL_COUNT, Config, SAMPLERS_PER_CPU, SOURCES_PER_CPU, THREAD_COUNT};
use super::syscall;
use aya_obj::{EbpfSectionKind, Object};
use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

/// The least time between two records that interrupts write.
pub const CHECKPOINT_NS: u32 = 1_000_000;

#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);
static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!("../../bpf/probe.o"));

/// On x86, timers and IPIs bypass `irq_handler`. `reschedule` is left out because its handler is empty.
const X86_VECTORS: [&str; 10] = [
    "local_timer",
    "call_function",
    "call_function_single",
    "irq_work",
    "x86_platform_ipi",
    "spurious_apic",
    "error_apic",
    "thermal_apic",
    "threshold_apic",
    "deferred_error_apic",
];

pub struct Settings {
    /// Slots in each CPU's ring; a power of two.
    pub ring_slots: u32,
    /// The inode of the PID namespace to report pids in, if not the host's.
    pub pid_namespace: Option<u32>,
    /// Whether the `cpu` controller has a version 1 hierarchy.
    pub has_cpu_cgroup: bool,
    /// Whether records also give each task's parent and why it was off its CPU, and interrupts are timed by source.
    pub has_history: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the kernel's type information cannot be read: {0}")]
    NoBtf(io::Error),
    #[error("the kernel's type information lacks {0}")]
    Missing(String),
    #[error("the kernel's verifier refused the probe: {0}")]
    Refused(String),
    #[error("{step}: {error}")]
    Call { step: &'static str, error: io::Error },
}

pub fn add_error_context<T>(step: &'static str, result: io::Result<T>) -> Result<T, LoadError> {
    result.map_err(|error| LoadError::Call { step, error })
}

/// The probe's maps, before anything runs.
pub struct Loader {
    object: Object,
    pub cpus: OwnedFd,
    pub records: OwnedFd,
    pub wakeup_ring: OwnedFd,
    pub channels: OwnedFd,
    pub sources: OwnedFd,
    pub samplers: OwnedFd,
    threads: OwnedFd,
    throttles: OwnedFd,
    /// Whether it reports throttling, which is known once it is attached.
    pub has_throttling: bool,
}

impl Loader {
    pub fn new(cpu_count: u32, slot_count: u32, settings: &Settings) -> Result<Self, LoadError> {
        let mut object = Object::parse(&OBJECT.0).expect("the built-in probe is a valid object");
        let mut create_map = |name, entries: u32| {
            let map = object.maps.get_mut(name).expect("the built-in probe has this map");
            map.set_max_entries(entries.max(1));
            add_error_context("creating a BPF map", syscall::create_map(name, map))
        };
        let cpus = create_map("cpus", cpu_count)?;
        let records = create_map("records", slot_count)?;
        let wakeup_ring = create_map("wakeup_ring", rustix::param::page_size() as u32)?;
        let history_factor = u32::from(settings.has_history);
        let threads = create_map("threads", history_factor * THREAD_COUNT)?;
        let throttles = create_map("throttles", history_factor * cpu_count)?;
        let channels = create_map("channels", history_factor * CHANNEL_COUNT)?;
        let sources = create_map("sources", history_factor * cpu_count * SOURCES_PER_CPU)?;
        let samplers = create_map("samplers", history_factor * cpu_count * SAMPLERS_PER_CPU)?;
        Ok(Self {
            object,
            cpus,
            records,
            wakeup_ring,
            channels,
            sources,
            samplers,
            threads,
            throttles,
            has_throttling: false,
        })
    }

    /// Starts the probe. It runs until the returned links are closed.
    pub fn attach(&mut self, settings: &Settings) -> Result<Vec<OwnedFd>, LoadError> {
        // Always the real /sys: these are the types of the kernel that we run on, whatever root is being shown.
        let data = std::fs::read("/sys/kernel/btf/vmlinux").map_err(LoadError::NoBtf)?;
        let btf = Btf::parse(&data).ok_or_else(|| LoadError::NoBtf(io::ErrorKind::InvalidData.into()))?;
        let config = build_config(&btf, settings)?;
        self.has_throttling = config.has_throttling != 0;
        let _constants = self.relocate_maps(&config)?;
        let mut links = Vec::new();
        // Wakeups come first, so that every sleep that the switches show has its waker.
        let history_tracepoints = [
            ("on_waking", "sched_waking"),
            ("on_wakeup_new", "sched_wakeup_new"),
            ("on_migrate", "sched_migrate_task"),
        ];
        let selected = history_tracepoints.into_iter().filter(|_| settings.has_history);
        let needs_enqueues = self.has_throttling && btf.find_offset("task_struct", "sched_throttle_work").is_none();
        let selected = selected.chain(needs_enqueues.then_some(("on_wakeup", "sched_wakeup")));
        for (name, tracepoint) in selected.chain([("on_switch", "sched_switch")]) {
            let id =
                btf.find_typedef(&format!("btf_trace_{tracepoint}")).ok_or(LoadError::Missing(tracepoint.into()))?;
            let program = self.load(name, Some(id))?;
            links.push(add_error_context("attaching to the scheduler", syscall::attach(program.as_fd(), None))?);
        }
        self.attach_interrupts(settings, &mut links)?;
        Ok(links)
    }

    fn attach_interrupts(&self, settings: &Settings, links: &mut Vec<OwnedFd>) -> Result<(), LoadError> {
        let mut attach = |program: &OwnedFd, tracepoint: String, is_required: bool| {
            let name = CString::new(tracepoint).expect("a tracepoint's name has no NUL");
            match syscall::attach(program.as_fd(), Some(&name)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !is_required => Ok(()),
                result => add_error_context("attaching to interrupts", result).map(|link| links.push(link)),
            }
        };
        // The exit first: an entry without its exit would leave a stopwatch running.
        let mut attach_pair = |entry: &OwnedFd, exit: &OwnedFd, name: &str, is_required: bool| {
            attach(exit, format!("{name}_exit"), is_required)?;
            attach(entry, format!("{name}_entry"), is_required)
        };
        let hard_exit = self.load("on_hard_exit", None)?;
        attach_pair(&self.load("on_soft_entry", None)?, &self.load("on_soft_exit", None)?, "softirq", true)?;
        attach_pair(&self.load("on_irq_entry", None)?, &hard_exit, "irq_handler", true)?;
        if cfg!(target_arch = "x86_64") {
            let vector_entry = self.load("on_vector_entry", None)?;
            for vector in X86_VECTORS {
                attach_pair(&vector_entry, &hard_exit, vector, false)?;
            }
        }
        if settings.has_history {
            attach_pair(
                &self.load("on_timer_entry", None)?,
                &self.load("on_timer_exit", None)?,
                "hrtimer_expire",
                true,
            )?;
            attach(&self.load("on_packet", None)?, "netif_rx".into(), false)?;
        }
        Ok(())
    }

    /// Points the code at its maps. The result must stay open until the programs are loaded.
    fn relocate_maps(&mut self, config: &Config) -> Result<OwnedFd, LoadError> {
        let globals = HashMap::from([("config", (bytemuck::bytes_of(config), true))]);
        self.object.patch_map_data(globals).expect("`Config` matches the probe's struct");
        let maps = std::mem::take(&mut self.object.maps);
        let rodata = maps.values().find(|map| map.section_kind() == EbpfSectionKind::Rodata);
        let constants =
            add_error_context("creating a BPF map", syscall::create_constants(rodata.expect("`config` is constant")))?;
        let get_fd = |name: &str| match name {
            "cpus" => &self.cpus,
            "records" => &self.records,
            "threads" => &self.threads,
            "throttles" => &self.throttles,
            "channels" => &self.channels,
            "sources" => &self.sources,
            "samplers" => &self.samplers,
            "wakeup_ring" => &self.wakeup_ring,
            _ => &constants,
        };
        let maps = maps.iter().map(|(name, map)| (name.as_str(), get_fd(name).as_raw_fd(), map));
        self.object.relocate_maps(maps, &HashSet::new()).expect("the probe refers only to its own maps");
        Ok(constants)
    }

    fn load(&self, name: &str, tracepoint_type: Option<u32>) -> Result<OwnedFd, LoadError> {
        let program = &self.object.programs[name];
        let code = &self.object.functions[&program.function_key()].instructions;
        let load = |log: &mut [u8]| syscall::load_program(name, code, &program.license, tracepoint_type, log);
        load(&mut []).or_else(|error| {
            let mut log = vec![0; 1 << 20];
            load(&mut log).map_err(|_| {
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                match log.lines().rfind(|line| !line.starts_with("processed ")) {
                    Some(reason) => LoadError::Refused(reason.to_owned()),
                    None => LoadError::Call { step: "loading the probe", error },
                }
            })
        })
    }
}

/// Returns the probe's configuration for the running kernel.
fn build_config(btf: &Btf, settings: &Settings) -> Result<Config, LoadError> {
    let get_task_offset =
        |member| btf.find_offset("task_struct", member).ok_or(LoadError::Missing(format!("task_struct.{member}")));
    let mut config = Config {
        pid_ns_inode: settings.pid_namespace.unwrap_or(0),
        ring_slots: settings.ring_slots,
        checkpoint_ns: CHECKPOINT_NS,
        weak_order: u32::from(!cfg!(target_arch = "x86_64")),
        task_pid: get_task_offset("pid")?,
        task_tgid: get_task_offset("tgid")?,
        task_comm: get_task_offset("comm")?,
        task_leader: get_task_offset("group_leader")?,
        task_start: get_task_offset("start_boottime")?,
        ..Config::default()
    };
    if settings.has_history {
        config.has_history = 1;
        config.task_parent = get_task_offset("real_parent")?;
        // It was renamed in Linux 5.14.
        config.task_state = get_task_offset("__state").or_else(|_| get_task_offset("state"))?;
        config.task_flags = get_task_offset("flags")?;
        config.task_policy = get_task_offset("policy")?;
        config.task_static_priority = get_task_offset("static_prio")?;
        config.has_run_delay = configure_run_delay(btf, &mut config).is_some().into();
        config.has_throttling = configure_throttling(btf, &mut config).is_some().into();
        config.has_wait_channels = btf.find_enum_value("bpf_func_id", "BPF_FUNC_snprintf").is_some().into();
    }
    if settings.pid_namespace.is_some() {
        configure_pid_namespace(btf, &mut config).ok_or(LoadError::Missing("the members of struct pid".into()))?;
    }
    config.has_steal = configure_steal(btf, &mut config).is_some().into();
    config.has_cgroups = configure_cgroups(btf, &mut config).is_some().into();
    config.has_cpu_cgroup = (settings.has_cpu_cgroup && configure_cpu_cgroup(btf, &mut config).is_some()).into();
    Ok(config)
}

/// Needs CONFIG_SCHED_INFO and CONFIG_FAIR_GROUP_SCHED. Without them, a wait is timed from the start of the wakeup.
fn configure_run_delay(btf: &Btf, config: &mut Config) -> Option<()> {
    config.task_delay = btf.find_offset("task_struct", "sched_info.run_delay")?;
    config.task_last_queued = btf.find_offset("task_struct", "sched_info.last_queued")?;
    configure_run_queue(btf, config)
}

fn configure_run_queue(btf: &Btf, config: &mut Config) -> Option<()> {
    config.task_cfs_rq = btf.find_offset("task_struct", "se.cfs_rq")?;
    config.cfs_rq_rq = btf.find_offset("cfs_rq", "rq")?;
    config.rq_clock = btf.find_offset("rq", "clock")?;
    Some(())
}

/// Needs CONFIG_CFS_BANDWIDTH.
fn configure_throttling(btf: &Btf, config: &mut Config) -> Option<()> {
    config.cfs_rq_throttle_count = btf.find_offset("cfs_rq", "throttle_count")?;
    config.task_parent_entity = btf.find_offset("task_struct", "se.parent")?;
    config.entity_parent = btf.find_offset("sched_entity", "parent")?;
    config.entity_cfs_rq = btf.find_offset("sched_entity", "cfs_rq")?;
    config.cfs_rq_group = btf.find_offset("cfs_rq", "tg")?;
    config.group_cgroup = btf.find_offset("task_group", "css.cgroup")?;
    config.rq_cpu = btf.find_offset("rq", "cpu")?;
    configure_run_queue(btf, config)
}

fn configure_pid_namespace(btf: &Btf, config: &mut Config) -> Option<()> {
    config.task_thread_pid = btf.find_offset("task_struct", "thread_pid")?;
    config.pid_level = btf.find_offset("pid", "level")?;
    config.pid_numbers = btf.find_offset("pid", "numbers")?;
    config.upid_size = btf.get_struct_size("upid")?;
    config.upid_number = btf.find_offset("upid", "nr")?;
    config.upid_namespace = btf.find_offset("upid", "ns")?;
    config.namespace_inode = btf.find_offset("pid_namespace", "ns.inum")?;
    Some(())
}

/// Needs CONFIG_FAIR_GROUP_SCHED and CONFIG_PARAVIRT_TIME_ACCOUNTING.
fn configure_steal(btf: &Btf, config: &mut Config) -> Option<()> {
    config.rq_steal = btf.find_offset("rq", "prev_steal_time_rq")?;
    configure_run_queue(btf, config)
}

fn configure_cgroups(btf: &Btf, config: &mut Config) -> Option<()> {
    config.task_cgroups = btf.find_offset("task_struct", "cgroups")?;
    config.cgroups_unified = btf.find_offset("css_set", "dfl_cgrp")?;
    config.cgroup_node = btf.find_offset("cgroup", "kn")?;
    config.node_id = btf.find_offset("kernfs_node", "id")?;
    Some(())
}

fn configure_cpu_cgroup(btf: &Btf, config: &mut Config) -> Option<()> {
    config.cgroups_cpu =
        btf.find_offset("css_set", "subsys")? + 8 * btf.find_enum_value("cgroup_subsys_id", "cpu_cgrp_id")?;
    config.css_cgroup = btf.find_offset("cgroup_subsys_state", "cgroup")?;
    Some(())
}
