//! Counts events: with perf events where they are permitted, and otherwise from the kernel's accounting.
//!
//! An [`EventSet`] or a recorder's `Sampler` distributes its events over three `backends`: `perf`, `accounting`
//! (procfs and getrusage) and `cpu_time` (busy, idle and steal). Each appends cumulative readings, and `counts`
//! subtracts and scales two sets of them.

mod accounting;
mod backends;
mod cgroup;
mod counts;
mod cpu_time;
mod derived;
#[cfg(test)]
mod fake_kernel;
mod fast_reader;
mod grouping;
mod inherited_clock;
mod job;
mod perf;
mod perf_api;
mod perf_group;
mod pmu_selection;
#[cfg(test)]
mod pmu_tests;
mod poller;
mod sample_schedule;
pub(crate) mod sampler;
pub(crate) mod self_test;
mod set;
mod threads;
pub(crate) mod tree;

pub use counts::{Count, Counts, Status};
pub(crate) use counts::{UnscaledCount, scale_count};
pub use job::{Job, JobExit, JobHandle};
pub use set::{DeltaReader, EventSet, Settings, Target};
pub use threads::{list_all_threads, list_process_threads, read_thread_name};
