//! A track for each thread, below one for its process, with a slice for each state and an instant for each wakeup.
//!
//! These are named tracks, and not Perfetto's process and thread tracks, because pids repeat across hosts. A track's UUID
//! is a hash of its parent, id and name. So the caches can be cleared, which only repeats identical descriptors.

use super::packets::{EXPLICIT_ORDER, Event, INSTANT, PacketWriter, Track};
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::sync::Arc;
use unhalted_analysis::{StateSpan, ThreadState};
use unhalted_model::{Task, Timestamp, Waker};

const MAX_CACHED_COUNT: usize = 20_000;
/// Tracks are sorted by this plus their id, so that processes follow the tracks of CPUs.
const FIRST_ORDER_RANK: i32 = 1 << 20;
/// The UUIDs of the other tracks count up from 1.
const HASHED_UUID_BIT: u64 = 1 << 62;

pub struct ThreadTrackWriter<'a, W> {
    packets: &'a mut PacketWriter<W>,
    /// By recording.
    root_tracks: Vec<u64>,
    range_end: Timestamp,
    described_tracks: FxHashSet<u64>,
    /// By the task's address, which is unique while the entry holds the task.
    task_tracks: FxHashMap<*const Task, (Arc<Task>, u64)>,
    /// By recording and tid, the flow that the thread's next slice terminates.
    open_flows: FxHashMap<(usize, u32), u64>,
    flow_count: u64,
}

impl<'a, W: Write> ThreadTrackWriter<'a, W> {
    pub fn new(packets: &'a mut PacketWriter<W>, root_tracks: Vec<u64>, range_end: Timestamp) -> Self {
        Self {
            packets,
            root_tracks,
            range_end,
            described_tracks: FxHashSet::default(),
            task_tracks: FxHashMap::default(),
            open_flows: FxHashMap::default(),
            flow_count: 0,
        }
    }

    /// `id_label` is `pid` or `tid`.
    fn intern_track(&mut self, parent: u64, name: Option<&str>, id_label: &str, id: Option<u32>) -> io::Result<u64> {
        let uuid = BuildHasherDefault::<DefaultHasher>::default().hash_one((parent, name, id)) | HASHED_UUID_BIT;
        if self.described_tracks.len() >= MAX_CACHED_COUNT {
            self.described_tracks.clear();
        }
        if self.described_tracks.insert(uuid) {
            let name = name.unwrap_or("(unknown)");
            self.packets.write_track(Track {
                uuid,
                name: id.map_or_else(|| name.into(), |id| format!("{name} ({id_label} {id})")),
                parent: Some(parent),
                counter: None,
                child_ordering: EXPLICIT_ORDER,
                sibling_order_rank: FIRST_ORDER_RANK.saturating_add_unsigned(id.unwrap_or(u32::MAX)),
            })?;
        }
        Ok(uuid)
    }

    fn intern_thread_track(&mut self, file: usize, task: &Arc<Task>) -> io::Result<u64> {
        if let Some((_, track)) = self.task_tracks.get(&Arc::as_ptr(task)) {
            return Ok(*track);
        }
        let process_track = self.intern_track(self.root_tracks[file], task.process_name.as_deref(), "pid", task.pid)?;
        let track = self.intern_track(process_track, task.name.as_deref(), "tid", Some(task.tid))?;
        if self.task_tracks.len() >= MAX_CACHED_COUNT {
            self.task_tracks.clear();
        }
        self.task_tracks.insert(Arc::as_ptr(task), (task.clone(), track));
        Ok(track)
    }

    pub fn write_span(&mut self, file: usize, span: &StateSpan) -> io::Result<()> {
        let flow_id = self.open_flows.remove(&(file, span.task.tid));
        if span.state == ThreadState::Unknown {
            return Ok(());
        }
        let track = self.intern_thread_track(file, span.task)?;
        self.packets.append_name(span.state.get_name())?;
        self.packets.append_number("cpu", span.cpu)?;
        self.packets.append_text("wait_channel", span.wait_channel)?;
        self.packets.append_text("quota_cgroup", span.quota_cgroup)?;
        if let Some(waker) = span.waker {
            let waker_task = waker.get_task();
            let waker_name = waker.get_interrupt_name().or(waker_task.and_then(|task| task.name.as_deref()));
            self.packets.append_text("waker_name", waker_name)?;
            self.packets.append_number("waker_pid", waker_task.and_then(|task| task.pid))?;
            self.packets.append_number("waker_tid", waker_task.map(|task| task.tid))?;
        }
        self.packets.write_slice(track, span.time, flow_id)?;
        match span.waker {
            // A sleep that the range truncates has its wakeup later.
            Some(waker) if span.time.end < self.range_end => self.write_wakeup(file, track, span, waker),
            _ => Ok(()),
        }
    }

    /// Writes the wakeup that ends `span`: on the waker's track with a flow, or for an interrupt on `track` itself.
    fn write_wakeup(&mut self, file: usize, track: u64, span: &StateSpan, waker: &Waker<Arc<Task>>) -> io::Result<()> {
        let mut event = Event { kind: INSTANT, track, ..Event::default() };
        if let Some(waker_task) = waker.get_task() {
            self.flow_count += 1;
            self.open_flows.insert((file, span.task.tid), self.flow_count);
            event.flow_id = Some(self.flow_count);
            event.track = self.intern_thread_track(file, waker_task)?;
        }
        self.packets.append_name("wakeup")?;
        self.packets.append_text("waker_name", waker.get_interrupt_name())?;
        self.packets.append_number("woken_tid", Some(span.task.tid))?;
        self.packets.write_event(span.time.end, event)
    }
}
