//! A group of perf counting events that one `read` call reads together.

use super::page::Page;
use super::ring::Ring;
use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// The fields of `perf_event_attr` that select an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Selector {
    pub pmu_type: u32,
    pub config: [u64; 5],
    pub flags: Flags,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub exclude_hypervisor: bool,
    pub exclude_idle: bool,
    pub exclude_host: bool,
    pub exclude_guest: bool,
    /// Applies to a group leader only.
    pub pinned: bool,
}

/// The tasks or the CPU that a group counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    /// The thread that opens the group.
    OwnThread,
    /// A thread, and the threads and processes that it starts from now on.
    WithDescendants(u32),
    /// As `WithDescendants`, but enabled automatically at the thread's next exec.
    FromExec(u32),
    /// A thread, without the tasks that it starts.
    SingleThread(u32),
    /// As `SingleThread`, but enabled automatically at the thread's next exec.
    SingleThreadFromExec(u32),
    Cpu(u32),
    /// The tasks of a cgroup and of its descendants, while they are on `cpu`. `directory_fd` must stay open for as
    /// long as events are added.
    Cgroup {
        directory_fd: RawFd,
        cpu: u32,
    },
}

impl Scope {
    /// Returns the CPU that the scope is bound to; `None` if it follows a thread.
    pub fn get_cpu(self) -> Option<u32> {
        match self {
            Self::Cpu(cpu) | Self::Cgroup { cpu, .. } => Some(cpu),
            _ => None,
        }
    }

    /// Returns the thread that the scope follows, unless that is the calling thread.
    pub fn get_tid(self) -> Option<u32> {
        match self {
            Self::WithDescendants(tid)
            | Self::FromExec(tid)
            | Self::SingleThread(tid)
            | Self::SingleThreadFromExec(tid) => Some(tid),
            Self::OwnThread | Self::Cpu(_) | Self::Cgroup { .. } => None,
        }
    }

    pub fn is_enabled_by_exec(self) -> bool {
        matches!(self, Self::FromExec(_) | Self::SingleThreadFromExec(_))
    }
}

/// The result of one read of a group.
#[derive(Clone, Copy, Debug)]
pub struct GroupReading<'a> {
    pub enabled_ns: u64,
    pub running_ns: u64,
    pub values: &'a [u64],
}

pub struct CounterGroup {
    scope: Scope,
    /// The leader first.
    events: Vec<OwnedFd>,
    /// An additional sampling event, whose samples contain the values of the whole group.
    timer: Option<(Ring, OwnedFd)>,
    buffer: Vec<u64>,
    /// Whether a read of the leader returns only its own value, which spares the kernel an allocation. The whole group
    /// is then read through another member.
    has_plain_leader: bool,
}

/// The member count, the enabled time and the running time, which precede the values.
const HEADER_WORDS: usize = 3;

pub(super) fn build_attributes(selector: &Selector) -> perf_event_attr {
    let [config, config1, config2, config3, config4] = selector.config;
    let mut attr = perf_event_attr { type_: selector.pmu_type, config, config3, config4, ..Default::default() };
    attr.__bindgen_anon_3.config1 = config1;
    attr.__bindgen_anon_4.config2 = config2;
    // A timer needs this clock, and all members of a group must use the same one.
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.set_use_clockid(1);
    attr.set_exclude_user(selector.flags.exclude_user.into());
    attr.set_exclude_kernel(selector.flags.exclude_kernel.into());
    attr.set_exclude_hv(selector.flags.exclude_hypervisor.into());
    attr.set_exclude_idle(selector.flags.exclude_idle.into());
    attr.set_exclude_host(selector.flags.exclude_host.into());
    attr.set_exclude_guest(selector.flags.exclude_guest.into());
    attr
}

impl CounterGroup {
    /// Creates an empty, disabled group.
    pub fn new(scope: Scope) -> Self {
        Self { scope, events: Vec::new(), timer: None, buffer: vec![0; HEADER_WORDS], has_plain_leader: false }
    }

    /// Opens one more event. The group is unchanged if that fails.
    pub fn add(&mut self, selector: &Selector) -> io::Result<()> {
        if self.events.is_empty() {
            // Only the leader reports the error state, which a thread's software events never enter.
            self.has_plain_leader = self.scope == Scope::OwnThread && selector.pmu_type == sys::PERF_TYPE_SOFTWARE;
        }
        let event = self.open(build_attributes(selector), selector.flags.pinned)?;
        self.events.push(event);
        self.buffer.push(0);
        Ok(())
    }

    fn open(&self, mut attr: perf_event_attr, pinned: bool) -> io::Result<OwnedFd> {
        let group_format = if self.has_plain_leader && self.events.is_empty() { 0 } else { sys::PERF_FORMAT_GROUP };
        attr.read_format =
            (group_format | sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING).into();
        attr.set_inherit(matches!(self.scope, Scope::WithDescendants(_) | Scope::FromExec(_)).into());
        if self.events.is_empty() {
            attr.set_disabled(1);
            attr.set_pinned(pinned.into());
            attr.set_enable_on_exec(self.scope.is_enabled_by_exec().into());
        }
        let (pid, flags) = match self.scope {
            Scope::Cpu(_) => (-1, 0),
            Scope::Cgroup { directory_fd, .. } => (directory_fd, sys::PERF_FLAG_PID_CGROUP),
            scope => (scope.get_tid().unwrap_or(0) as i32, 0),
        };
        let cpu = self.scope.get_cpu().map_or(-1, |cpu| cpu as i32);
        super::open_with_flags(&mut attr, pid, cpu, self.events.first().map_or(-1, AsRawFd::as_raw_fd), flags)
    }

    /// Makes the kernel sample the running group every `period_ns`, on the group's CPU, into a ring buffer that holds
    /// `capacity` samples. Any previous timer is closed, and its undrained samples are lost.
    ///
    /// Without `period_ns`, it is sampled only when a BPF program writes to [`Self::get_timer_fd`].
    pub fn start_timer(&mut self, period_ns: Option<u64>, capacity: usize) -> io::Result<()> {
        self.stop_timer();
        let mut attr = build_attributes(&Selector { pmu_type: sys::PERF_TYPE_SOFTWARE, ..Selector::default() });
        attr.__bindgen_anon_1.sample_period = period_ns.unwrap_or(1);
        attr.sample_type = (sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_READ).into();
        if period_ns.is_none() {
            attr.config = sys::PERF_COUNT_SW_BPF_OUTPUT.into();
            // Some kernels reserve space for the program's payload even if the sample type omits it.
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_RAW);
        }
        let event = self.open(attr, false)?;
        let byte_count =
            (capacity * 8 * (self.buffer.len() + 3 + usize::from(period_ns.is_none()))).next_power_of_two();
        self.timer = Some((Ring::new(event.as_fd(), byte_count)?, event));
        self.buffer.push(0);
        // A member of another PMU that joins a running group starts only when the group is next put on the CPU.
        self.set_enabled(false).and_then(|()| self.set_enabled(true))
    }

    pub fn get_timer_fd(&self) -> Option<BorrowedFd<'_>> {
        self.timer.as_ref().map(|(_, event)| event.as_fd())
    }

    pub fn stop_timer(&mut self) {
        self.timer = None;
        self.buffer.truncate(HEADER_WORDS + self.events.len());
    }

    /// Passes each of the timer's samples to `consume`, with its time on the kernel's `CLOCK_MONOTONIC`. The enabled
    /// and running times are those of the timer event.
    ///
    /// Returns false if the timer was throttled, which on newer kernels stops the whole group.
    pub fn drain_samples(&mut self, mut consume: impl FnMut(u64, GroupReading)) -> bool {
        let Some((ring, _)) = &mut self.timer else { return true };
        let member_count = self.events.len();
        let mut was_throttled = false;
        ring.drain(|record| {
            was_throttled |= record.kind == sys::PERF_RECORD_THROTTLE;
            if record.kind == sys::PERF_RECORD_SAMPLE
                && let &[time_ns, _, enabled_ns, running_ns, ref values @ ..] = record.body
                && let Some(values) = values.get(..member_count)
            {
                consume(time_ns, GroupReading { enabled_ns, running_ns, values });
            }
            true
        });
        !was_throttled
    }

    /// Maps the page of the event at `member_index`. The scope must be [`Scope::OwnThread`], and the caller must be
    /// the thread that opened the group.
    pub fn map_page(&self, member_index: usize) -> io::Result<Page> {
        match self.events.get(member_index) {
            Some(event) if self.scope == Scope::OwnThread => Page::map_event(event.as_fd()),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        super::set_enabled(self.events.first().ok_or(io::ErrorKind::InvalidInput)?, enabled)
    }

    /// Reads the group. Returns `None` if it is in the error state: it was pinned and did not fit, or its CPU went
    /// offline.
    pub fn read(&mut self) -> io::Result<Option<GroupReading<'_>>> {
        if let ([leader], true) = (&self.events[..], self.has_plain_leader) {
            // The value takes the position of the member count.
            let words = &mut self.buffer[..HEADER_WORDS];
            let is_complete =
                rustix::io::read(leader, bytemuck::cast_slice_mut::<u64, u8>(words))? == size_of_val(words);
            let reading = GroupReading { enabled_ns: words[1], running_ns: words[2], values: &words[..1] };
            return Ok(is_complete.then_some(reading));
        }
        let event = self.events.get(usize::from(self.has_plain_leader)).ok_or(io::ErrorKind::InvalidInput)?;
        let mut retries = 0..1_000;
        let byte_count = loop {
            match rustix::io::read(event, bytemuck::cast_slice_mut::<u64, u8>(&mut self.buffer)) {
                // A child's inherited copy of the group is being created or destroyed.
                Err(rustix::io::Errno::CHILD) if retries.next().is_some() => std::thread::yield_now(),
                result => break result?,
            }
        };
        let reading = GroupReading {
            enabled_ns: self.buffer[1],
            running_ns: self.buffer[2],
            values: &self.buffer[HEADER_WORDS..][..self.events.len()],
        };
        Ok((byte_count == size_of_val(&*self.buffer)).then_some(reading))
    }
}
