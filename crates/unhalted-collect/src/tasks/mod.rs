//! Identifies threads: their names, processes and cgroups.

pub mod cache;
pub mod cgroups;
pub mod change_detector;
pub mod info;
pub mod namespace;
mod open_files;
pub mod poll;
mod polled_process;
pub mod procfs;
pub mod registry;
pub mod thread_table;
