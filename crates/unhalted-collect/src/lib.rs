//! Everything that reads the running kernel: procfs and sysfs, the sources of busy time, counters, and the recorder.
//!
//! This crate has no stable interface. Use the `unhalted` crate.

#![forbid(unsafe_code)]

mod clock;
mod counting;
mod cpu_controller;
mod events;
mod hardware;
pub mod kernel;
mod machine;
mod monitor;
mod names;
mod recorder;
mod regions;
mod root;
mod schedule;
mod sources;
mod tasks;
mod wait;

pub use clock::{read_monotonic_clock, read_own_cpu_time};
pub use counting::DeltaReader;
pub use counting::{Count, Counts, EventSet, Job, JobExit, JobHandle, Settings, Status, Target};
pub use counting::{list_all_threads, list_process_threads, read_thread_name};
pub use cpu_controller::{CpuController, Limit, ProcessQuotas};
pub use events::{Catalog, CpuModel, Encoding, Event, Listing, Metric, MetricSet, MetricValue, Modes, Preset};
pub use hardware::{
    Check, Detail, MetricCheck, check_counters, check_metrics, check_unhalted_cycles, detect_idle_polling,
};
pub use machine::{TopologyLevel, read_cpu_locations};
pub use machine::{avoid_isolated_cpus, get_allowed_cpus, set_affinity};
pub use monitor::Monitor;
pub use names::{CgroupNames, KUBELET_LOG_DIRECTORIES, NameResolver, ResolvedName};
pub use recorder::{RecordOptions, Recorder, Step};
pub use regions::{Region, RegionTotal, Regions, Summary};
pub use root::{CachedFile, Root};
pub use schedule::Schedule;
pub use sources::collector::Options;
pub use sources::perf::can_open_sampling_timer;
pub use wait::until as wait_until;
