//! The sources of busy time. `bpf` and `perf` trace every context switch, and the others poll a file.

mod accumulator;
mod bpf;
pub(crate) mod collector;
pub(crate) mod denial;
mod off_cpu_tracker;
pub(crate) mod perf;
pub(crate) mod polled;
mod run_time;
pub(crate) mod segment_dispatcher;
pub(crate) mod stream;
pub(crate) mod ticks;
mod timer_suspension;
pub(crate) mod totals;
pub(crate) mod track_builder;
