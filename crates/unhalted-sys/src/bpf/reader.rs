//! The running probe: each CPU's totals and ring, read from mapped memory with no system call.

use super::layout::{
    CHANNEL_COUNT, CHANNEL_WORDS, CPU_WORDS, Cpu, InterruptSource, Record, SAMPLERS_PER_CPU, SLOT_BYTES,
    SOURCES_PER_CPU, Totals, read_stopwatch,
};
use super::loader::{LoadError, Loader, Settings, add_error_context};
use super::syscall;
use crate::mapping::Mapping;
use crate::monotonic_ns;
use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

/// A CPU for the probe to watch.
#[derive(Clone, Copy)]
pub struct WatchedCpu {
    pub cpu: u32,
    /// Whether its ring may wake the reader, which costs that CPU an interrupt.
    pub can_wake_reader: bool,
}

/// One CPU at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Snapshot {
    /// The totals at its last record.
    pub totals: Totals,
    /// The thread that has run since; `None` before the first record.
    pub running_tid: Option<u32>,
    /// Whether the last record is missing from the ring.
    pub has_lost_records: bool,
    /// The time of the snapshot, and the interrupt total then.
    pub time: u64,
    pub irq: u64,
    head: u64,
}

impl Snapshot {
    /// Returns the totals that the probe would write if the open segment ended now. `is_busy` says whether a task runs.
    #[inline]
    pub fn extrapolate_totals(&self, is_busy: bool) -> Totals {
        let open_ns =
            self.time.saturating_sub(self.totals.time).saturating_sub(self.irq.saturating_sub(self.totals.irq));
        let task = self.totals.task.wrapping_add(if is_busy { open_ns } else { 0 });
        Totals { time: self.time, steal: self.totals.steal, irq: self.irq, task }
    }
}

struct Ring {
    watched: WatchedCpu,
    tail: u64,
    /// Of the last record that was read.
    totals: Totals,
}

pub struct Probe {
    _links: Vec<OwnedFd>,
    cpus: Mapping,
    records: Mapping,
    rings: Vec<Ring>,
    ring_slots: u64,
    samplers: OwnedFd,
    wakeup_ring: OwnedFd,
    wakeup_consumer: Mapping,
    wakeup_producer: Mapping,
    clock_offset: i64,
    start_time: u64,
    /// `None` without history.
    history: Option<HistoryMaps>,
    /// Whether it writes [`Record::Throttle`].
    pub has_throttling: bool,
}

struct HistoryMaps {
    channels: Mapping,
    sources: Mapping,
}

impl Probe {
    /// Loads and attaches the probe. The other methods name a CPU by its index in `watched_cpus`.
    ///
    /// `clock_offset` is what our time namespace adds to the kernel's clock; all results are on our clock.
    pub fn start(watched_cpus: &[WatchedCpu], settings: &Settings, clock_offset: i64) -> Result<Self, LoadError> {
        assert!(settings.ring_slots.is_power_of_two());
        let cpus = watched_cpus.iter().map(|watched| watched.cpu + 1).max().unwrap_or(1);
        let records = watched_cpus.len().max(1) as u32 * settings.ring_slots;
        let mut loader = Loader::new(cpus, records, settings)?;
        let page = rustix::param::page_size();
        let map = |fd: &OwnedFd, bytes| add_error_context("mapping a BPF map", Mapping::new(fd.as_fd(), bytes));
        let map_history = || {
            let channels = map(&loader.channels, CHANNEL_COUNT as usize * CHANNEL_WORDS * 8)?;
            Ok(HistoryMaps { channels, sources: map(&loader.sources, (cpus * SOURCES_PER_CPU) as usize * 16)? })
        };
        let mut probe = Self {
            history: settings.has_history.then(map_history).transpose()?,
            cpus: map(&loader.cpus, cpus as usize * size_of::<Cpu>())?,
            records: map(&loader.records, records as usize * SLOT_BYTES)?,
            wakeup_consumer: map(&loader.wakeup_ring, page)?,
            wakeup_producer: add_error_context(
                "mapping a BPF map",
                Mapping::read_only(loader.wakeup_ring.as_fd(), page, page),
            )?,
            _links: loader.attach(settings)?,
            has_throttling: loader.has_throttling,
            samplers: loader.samplers,
            wakeup_ring: loader.wakeup_ring,
            rings: watched_cpus.iter().map(|&watched| Ring { watched, tail: 0, totals: Totals::default() }).collect(),
            ring_slots: settings.ring_slots.into(),
            clock_offset,
            start_time: 0,
        };
        probe.start_time = monotonic_ns();
        for index in 0..watched_cpus.len() {
            let start_time = probe.start_time.wrapping_sub(clock_offset as u64);
            probe.get_word(index, offset_of!(Cpu, totals.time)).store(start_time, Relaxed);
            probe.get_word(index, offset_of!(Cpu, ring_start)).store(index as u64 * probe.ring_slots, Relaxed);
            probe.release_slots(index);
            probe.get_word(index, offset_of!(Cpu, watched)).store(1, Release);
        }
        Ok(probe)
    }

    /// Returns the time at which the totals were all zero.
    #[inline]
    pub fn get_start_time(&self) -> u64 {
        self.start_time
    }

    fn get_word(&self, index: usize, byte_offset: usize) -> &AtomicU64 {
        &self.cpus[self.rings[index].watched.cpu as usize * CPU_WORDS + byte_offset / 8]
    }

    /// Lets the probe reuse the slots that have been read.
    fn release_slots(&self, index: usize) {
        let Ring { watched, tail, .. } = self.rings[index];
        let wake_at = if watched.can_wake_reader { tail + self.ring_slots / 2 } else { u64::MAX };
        self.get_word(index, offset_of!(Cpu, wake_at)).store(wake_at, Relaxed);
        self.get_word(index, offset_of!(Cpu, limit)).store(tail + self.ring_slots, Release);
    }

    pub fn read_snapshot(&self, index: usize) -> Snapshot {
        self.read_snapshot_with_clock(index, monotonic_ns)
    }

    /// With a `clock` that may have been read a moment ago, so that the last record can be after the snapshot's time.
    #[inline]
    pub fn read_snapshot_with_clock(&self, index: usize, clock: impl Fn() -> u64) -> Snapshot {
        const WORD_COUNT: usize = offset_of!(Cpu, sources) / 8;
        let words: &[_; WORD_COUNT] =
            self.cpus[self.rings[index].watched.cpu as usize * CPU_WORDS..].first_chunk().expect("the CPU has a slot");
        let load = |offset: usize| words[offset / 8].load(Relaxed);
        loop {
            let seq = words[offset_of!(Cpu, seq) / 8].load(Acquire);
            let cpu: Cpu = bytemuck::cast::<[u64; CPU_WORDS], _>(std::array::from_fn(|index| {
                if index < WORD_COUNT { load(8 * index) } else { 0 }
            }));
            let time = clock();
            fence(Acquire);
            // The stopwatches too: one that stopped before `time` must not be read as running until then.
            let after = [offset_of!(Cpu, seq), offset_of!(Cpu, hard), offset_of!(Cpu, soft)].map(load);
            if seq & 1 == 0 && after == [seq, cpu.hard, cpu.soft] {
                let kernel_time = time.wrapping_sub(self.clock_offset as u64);
                return Snapshot {
                    totals: self.apply_clock_offset(cpu.totals),
                    running_tid: (seq != 0).then_some(cpu.running as u32),
                    has_lost_records: cpu.loss != 0,
                    time,
                    irq: read_stopwatch(cpu.hard, kernel_time) + read_stopwatch(cpu.soft, kernel_time),
                    head: cpu.head,
                };
            }
            // The writer has interrupts off, so only a hypervisor can keep it for long.
            std::hint::spin_loop();
        }
    }

    #[inline]
    fn apply_clock_offset(&self, totals: Totals) -> Totals {
        Totals { time: totals.time.wrapping_add_signed(self.clock_offset), ..totals }
    }

    /// Passes the records written before `snapshot` to `consume`, until that returns false. That record stays in the ring.
    /// Returns whether all were consumed.
    pub fn drain(&mut self, index: usize, snapshot: &Snapshot, mut consume: impl FnMut(&Record) -> bool) -> bool {
        let Ring { mut tail, mut totals, .. } = self.rings[index];
        let slots = &self.records.as_chunks::<2>().0[index * self.ring_slots as usize..][..self.ring_slots as usize];
        while tail < snapshot.head {
            let read_slot =
                |offset| slots[(tail + offset) as usize & (slots.len() - 1)].each_ref().map(|word| word.load(Relaxed));
            let (mut record, slot_count) = Record::decode(read_slot, totals);
            let mut next_totals = totals;
            match &mut record {
                Record::Segment(segment) => {
                    next_totals = segment.totals;
                    segment.totals = self.apply_clock_offset(segment.totals);
                }
                Record::Throttle { end, .. } => *end = end.wrapping_add_signed(self.clock_offset),
                Record::SwitchIn(_) | Record::Migration { .. } => {}
            }
            if !consume(&record) {
                break;
            }
            tail += slot_count;
            totals = next_totals;
        }
        self.rings[index].tail = tail;
        self.rings[index].totals = totals;
        self.release_slots(index);
        tail == snapshot.head
    }

    pub fn has_history(&self) -> bool {
        self.history.is_some()
    }

    /// Returns the name of the kernel function that a switch-in record's `wait_channel` stands for.
    pub fn read_wait_channel(&self, wait_channel: u16) -> Option<String> {
        let words: [u64; CHANNEL_WORDS] =
            self.history.as_ref()?.channels.copy_words(usize::from(wait_channel) * CHANNEL_WORDS);
        // A module's name follows a space, and a compiler's suffix a dot. Without a symbol, the name is an address.
        let name = bytemuck::cast_slice::<_, u8>(&words[1..]).split(|byte| b"\0 .".contains(byte)).next()?;
        (!name.is_empty() && !name.starts_with(b"0x")).then(|| String::from_utf8_lossy(name).into_owned())
    }

    /// Returns the nanoseconds that a CPU has spent in each source of interrupts since the start.
    pub fn iter_interrupt_totals(&self, index: usize) -> impl Iterator<Item = (InterruptSource, u64)> {
        let first_index = (self.rings[index].watched.cpu * SOURCES_PER_CPU) as usize;
        let entries = self.history.iter().flat_map(move |history| {
            (first_index..first_index + SOURCES_PER_CPU as usize).map(|entry| history.sources.copy_words(2 * entry))
        });
        entries.filter(|[source, _]| *source != 0).map(|[source, time]| (InterruptSource::decode(source as u32), time))
    }

    /// Makes the probe trigger `event`, which is a bpf-output event on `cpu`, at that CPU's first interrupt or context
    /// switch after each `interval_ns`. It replaces the event that had the same `slot` on that CPU. Requires history.
    pub fn set_sampler(&self, cpu: u32, slot: u32, event: BorrowedFd, interval_ns: u64) -> io::Result<()> {
        let is_supported = slot < SAMPLERS_PER_CPU && self.has_history();
        let index = self.rings.iter().position(|ring| ring.watched.cpu == cpu).filter(|_| is_supported);
        let index = index.ok_or(io::ErrorKind::Unsupported)?;
        let key = cpu * SAMPLERS_PER_CPU + slot;
        // SAFETY: the keys and values of `samplers` have 4 bytes.
        unsafe { syscall::update_element(self.samplers.as_fd(), key, &event.as_raw_fd().to_ne_bytes()) }?;
        self.get_word(index, offset_of!(Cpu, sampler_count)).fetch_max(u64::from(slot) + 1, Relaxed);
        self.get_word(index, offset_of!(Cpu, sample_interval)).store(interval_ns, Relaxed);
        Ok(())
    }

    /// Makes the probe wake the reader once, when a CPU's [`Totals::task`] reaches `task_ns`. Requires history.
    pub fn wake_at_task_time(&self, index: usize, task_ns: u64) {
        self.get_word(index, offset_of!(Cpu, wake_at_task)).store(task_ns, Relaxed);
    }

    /// Readable once a ring is half full, until [`Self::clear_wakeup`].
    pub fn get_wakeup_fd(&self) -> BorrowedFd<'_> {
        self.wakeup_ring.as_fd()
    }

    pub fn clear_wakeup(&self) {
        self.wakeup_consumer[0].store(self.wakeup_producer[0].load(Relaxed), Release);
    }
}
