//! The tracks of each recording and its CPUs: slices, load, marks and quotas.

use super::packets::{Annotation, COUNTER, EXPLICIT_ORDER, Event, INSTANT, PacketWriter, Track};
use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::sync::Arc;
use unhalted_analysis::{Cut, Recordings, TimelineEvent, visit_timeline};
use unhalted_model::metrics::{BUSY, IPC, IRQ, MHZ, Metric, STEAL};
use unhalted_model::{Loss, Nanos, Task, TimeRange, TraceEvent};

static PLOTTED_METRICS: [&Metric; 5] = [&BUSY, &IRQ, &STEAL, &MHZ, &IPC];

/// What a track of one recording shows.
#[derive(Clone, PartialEq, Eq, Hash)]
enum TrackKey {
    Recording,
    Marks,
    Cpu(u32),
    Plot(u32, usize),
    Quota(String),
}

pub struct CpuTrackWriter<'a, W> {
    recordings: &'a Recordings,
    packets: &'a mut PacketWriter<W>,
    tracks: FxHashMap<(usize, TrackKey), u64>,
    /// What all slices of a task begin with, by its address, which is unique while the entry holds the task.
    task_events: FxHashMap<*const Task, (Arc<Task>, Vec<u8>)>,
}

impl<'a, W: Write> CpuTrackWriter<'a, W> {
    pub fn new(recordings: &'a Recordings, packets: &'a mut PacketWriter<W>) -> Self {
        Self { recordings, packets, tracks: FxHashMap::default(), task_events: FxHashMap::default() }
    }

    /// Returns the track that is the parent of all others of each recording.
    pub fn intern_root_tracks(&mut self) -> io::Result<Vec<u64>> {
        (0..self.recordings.files().len()).map(|file| self.intern_track(file, TrackKey::Recording)).collect()
    }

    /// A track is described when it is first used.
    fn intern_track(&mut self, file: usize, track_key: TrackKey) -> io::Result<u64> {
        let key = (file, track_key);
        if let Some(uuid) = self.tracks.get(&key) {
            return Ok(*uuid);
        }
        let description = self.recordings.files()[file].description();
        let (name, sort_order) = match &key.1 {
            TrackKey::Recording => {
                let rank = description.rank.as_ref().map(|rank| format!(", rank {}", rank.rank)).unwrap_or_default();
                (format!("{}{rank}", description.machine.hostname.as_deref().unwrap_or("unhalted")), 0)
            }
            TrackKey::Marks => ("marks".into(), 1),
            TrackKey::Quota(cgroup) => (format!("quota of {cgroup}"), 2),
            TrackKey::Cpu(cpu) => (format!("CPU {cpu}"), 8 * (cpu + 1)),
            TrackKey::Plot(cpu, metric) => {
                (format!("CPU {cpu} {}", PLOTTED_METRICS[*metric].name), 8 * (cpu + 1) + 1 + *metric as u32)
            }
        };
        let parent =
            (key.1 != TrackKey::Recording).then(|| self.intern_track(file, TrackKey::Recording)).transpose()?;
        let uuid = self.tracks.len() as u64 + 1;
        let counter = matches!(key.1, TrackKey::Plot(..)).then_some(());
        let child_ordering = if parent.is_none() { EXPLICIT_ORDER } else { 0 };
        let track = Track { uuid, name, parent, counter, child_ordering, sibling_order_rank: sort_order as i32 };
        self.packets.write_track(track)?;
        self.tracks.insert(key, uuid);
        Ok(uuid)
    }

    fn write_event(&mut self, file: usize, event: TimelineEvent) -> io::Result<()> {
        match event {
            TimelineEvent::Slice(slice) => {
                let has_waits = self.recordings.files()[file].get_capabilities().has_timed_waits;
                let track = self.intern_track(file, TrackKey::Cpu(slice.cpu))?;
                if self.task_events.len() > 10_000 {
                    self.task_events.clear();
                }
                let entry = self.task_events.entry(Arc::as_ptr(&slice.task));
                let (_, task_event) =
                    entry.or_insert_with(|| (Arc::clone(&slice.task), create_task_event(&slice.task).encode_to_vec()));
                self.packets.append_encoded(task_event);
                self.packets.append_number("wait_ns", has_waits.then_some(slice.wait.0))?;
                self.packets.write_slice(track, slice.time, None)
            }
            TimelineEvent::Loss { cpu, time, loss } => {
                let track = self.intern_track(file, TrackKey::Cpu(cpu))?;
                self.packets.append_name(if loss == Loss::Switches { "(switches lost)" } else { "(gap)" })?;
                self.packets.write_slice(track, time, None)
            }
            TimelineEvent::Other(&TraceEvent::Throttle { time, throttle }) if throttle.throttled > Nanos::ZERO => {
                let track = self.intern_track(file, TrackKey::Quota(throttle.cgroup.to_string()))?;
                self.packets.append_name("throttled")?;
                self.packets.append_number("throttled_ns", Some(throttle.throttled.0))?;
                self.packets.write_slice(track, time, None)
            }
            TimelineEvent::Other(&TraceEvent::Mark { label, time }) => {
                let track = self.intern_track(file, TrackKey::Marks)?;
                self.packets
                    .write_event(time, Event { kind: INSTANT, track, name: Some(label.into()), ..Event::default() })
            }
            _ => Ok(()),
        }
    }
}

fn create_task_event(task: &Task) -> Event {
    let numbers = [("pid", task.pid.map(u64::from)), ("tid", Some(task.tid.into()))];
    let numbers = numbers.into_iter().filter(|(_, number)| number.is_some());
    let cgroup = task.cgroup.as_deref().filter(|path| *path != "/");
    let cgroup = cgroup.map(|path| Annotation { name: "cgroup".into(), text: Some(path.into()), number: None });
    let annotations =
        numbers.map(|(name, number)| Annotation { name: name.into(), number, text: None }).chain(cgroup).collect();
    Event { name: Some(task.name.as_deref().unwrap_or("(unknown)").into()), annotations, ..Event::default() }
}

impl<W: Write> CpuTrackWriter<'_, W> {
    pub fn write_timelines(&mut self, cut: &Cut, mut progress: impl FnMut(f64)) -> Result<()> {
        let files = self.recordings.files();
        let mut slice_count = 0u64;
        for (index, file) in files.iter().enumerate() {
            for cpu in file.description().cpus.iter() {
                self.intern_track(index, TrackKey::Cpu(cpu))?;
            }
            visit_timeline(file, TimeRange::from_offsets(&cut.time), |event| {
                if let TimelineEvent::Slice(slice) = event {
                    slice_count += 1;
                    if slice_count.is_multiple_of(4_096) {
                        progress((index as f64 + cut.get_progress(slice.time.end.to_offset())) / files.len() as f64);
                    }
                }
                anyhow::Ok(self.write_event(index, event)?)
            })?;
        }
        Ok(())
    }

    /// A plot holds its value, so only changes are written. A gap in it is marked on its CPU's own track.
    pub fn write_plots(&mut self, cut: &Cut, mut progress: impl FnMut(f64)) -> Result<()> {
        let mut last_values = FxHashMap::default();
        for interval in self.recordings.intervals(cut) {
            let interval = interval?;
            for (cpu, usage) in interval.sample.cpus.iter().filter_map(|cpu| Some((cpu.cpu, cpu.usage?))) {
                for (metric_index, metric) in PLOTTED_METRICS.iter().enumerate() {
                    let value = metric.compute_from_usage(&usage).map(|value| (value * 100.0).round() / 100.0);
                    if value.is_some() && last_values.insert((interval.file, cpu, metric_index), value) != Some(value) {
                        let track = self.intern_track(interval.file, TrackKey::Plot(cpu, metric_index))?;
                        self.packets.write_event(
                            interval.time.start.into(),
                            Event { kind: COUNTER, track, value, ..Event::default() },
                        )?;
                    }
                }
            }
            progress(cut.get_progress(interval.time.end));
        }
        Ok(())
    }
}
