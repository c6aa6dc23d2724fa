//! Wraps perf_event_open(2): opens events, and reads their ring buffers.

mod counter;
mod page;
mod ring;
mod switch_events;

pub use counter::{CounterGroup, Flags, GroupReading, Scope, Selector};
pub use page::{Page, PageReading};
pub use switch_events::{PerfRecord, SwitchEventReader, SwitchEventSettings, ThreadIds};

use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, PERF_RECORD_SAMPLE, perf_event_attr};
use perf_event_open_sys::ioctls;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

/// Calls perf_event_open(2). `pid`, `cpu` and `group_fd` are passed unchanged, with -1 for none.
fn open(attr: &mut perf_event_attr, pid: i32, cpu: i32, group_fd: i32) -> io::Result<OwnedFd> {
    open_with_flags(attr, pid, cpu, group_fd, 0)
}

fn open_with_flags(attr: &mut perf_event_attr, pid: i32, cpu: i32, group_fd: i32, flags: u32) -> io::Result<OwnedFd> {
    let flags = flags | PERF_FLAG_FD_CLOEXEC;
    attr.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: `attr` is valid for the size that it states.
    let fd = unsafe { perf_event_open_sys::perf_event_open(attr, pid, cpu, group_fd, flags.into()) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn set_enabled(event: &OwnedFd, is_enabled: bool) -> io::Result<()> {
    let request = if is_enabled { ioctls::ENABLE } else { ioctls::DISABLE };
    // SAFETY: the descriptor is an open perf event, and these requests take no address.
    if unsafe { request(event.as_raw_fd(), 0) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Counts the samples that arrive while `workload` runs, from an event of the calling thread that overflows every
/// `period` counts.
pub fn count_overflows(selector: &Selector, period: u64, workload: impl FnOnce()) -> io::Result<usize> {
    let mut attr = counter::build_attributes(selector);
    attr.__bindgen_anon_1.sample_period = period;
    let event = open(&mut attr, 0, -1, -1)?;
    let mut ring = ring::Ring::new(event.as_fd(), 0)?;
    workload();
    let mut sample_count = 0;
    ring.drain(|record| {
        sample_count += usize::from(record.kind == PERF_RECORD_SAMPLE);
        true
    });
    Ok(sample_count)
}
