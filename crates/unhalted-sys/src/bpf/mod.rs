//! The BPF probe (`bpf/probe.c`): loading it, and reading what it writes.

mod btf;
mod layout;
mod loader;
mod reader;
mod syscall;

pub use layout::{
    InterruptSource, PackedCause, Record, SLOT_BYTES, SegmentRecord, SwitchInRecord, ThreadIdentity, ThreadState,
    Totals, Waker,
};
pub use loader::{CHECKPOINT_NS, LoadError, Settings};
pub use reader::{Probe, Snapshot, WatchedCpu};
