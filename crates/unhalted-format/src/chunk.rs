//! A chunk holds all events of one time range, and can be decoded without any other chunk.
//!
//! It is encoded as a sequence of sections, each a tag and a length-prefixed payload. A reader skips unknown tags and
//! treats a missing section as empty. The payloads are positional, so never change a stored type: add a section.
//! Version 1 has the payloads of the first seven sections in a fixed order, without tags.

use crate::budget::{deserialize_list, reset_budget};
use crate::series::Series;
use crate::track::{OffCpuColumns, SchedTrack};
use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use std::sync::Arc;
use unhalted_model::{CgroupNameMap, InterruptTime, MigratedWait, OffCpuState, Priority, ThrottledWait};
use unhalted_model::{CpuSet, Nanos, Poll, Task, TaskIndex, TaskTimeDelta, Throttle, TimeRange, Timestamp};

/// A time range of a recording, as a recorder produces it and a [`Writer`](crate::Writer) stores it.
#[derive(Clone, Debug, Default)]
pub struct Chunk {
    pub(crate) time: TimeRange,
    pub(crate) clock_step_ns: i64,
    pub(crate) tasks: Vec<Arc<Task>>,
    /// Sorted by CPU.
    pub(crate) cpus: Vec<CpuEvents>,
    pub(crate) task_times: Vec<Timed<TaskTimeDelta>>,
    pub(crate) throttles: Vec<Timed<Throttle>>,
    pub(crate) series: Vec<Series>,
    /// Each one's offset from the start of the chunk, and its label.
    pub(crate) marks: Vec<(Nanos, String)>,
    /// Each task's last one, with its offset from the start of the chunk.
    pub(crate) switch_outs: Vec<(Nanos, TaskIndex, OffCpuState)>,
    /// The time of a timed wait's entry is the first nanosecond of the segment that ends the wait.
    pub(crate) throttled_waits: Vec<Timed<ThrottledWait>>,
    /// With the offset of the wait's end.
    pub(crate) migrated_waits: Vec<(Nanos, MigratedWait)>,
    pub(crate) interrupt_times: Vec<Timed<InterruptTime>>,
    /// By task index. The tasks past its end have the default.
    pub(crate) priorities: Vec<Priority>,
    pub(crate) cgroup_names: CgroupNameMap,
    pub(crate) has_coarse_tasks: bool,
}

/// An event with its time range.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Timed<T> {
    /// From the start of the chunk.
    offset: Nanos,
    length: Nanos,
    pub value: T,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CpuEvents {
    pub cpu: u32,
    /// Consecutive, from the start of the chunk.
    #[serde(deserialize_with = "deserialize_list")]
    pub polls: Vec<Poll>,
    pub track: Option<SchedTrack>,
}

struct Section {
    tag: u32,
    /// Returns `None` if the section is empty.
    encode: fn(&Chunk) -> Option<Vec<u8>>,
    /// Reads one payload from the start of the bytes into the chunk, and advances the bytes.
    decode: fn(&mut Chunk, &mut &[u8]) -> Option<()>,
}

/// Defines the section that stores one list of [`Chunk`].
macro_rules! list_section {
    ($tag:literal, $field:ident) => {
        Section {
            tag: $tag,
            encode: |chunk| encode_list(&chunk.$field),
            decode: |chunk, bytes| decode_list(bytes).map(|list| chunk.$field = list),
        }
    };
}

const VERSION_1_SECTION_COUNT: usize = 7;
const SECTIONS: &[Section] = &[
    Section { tag: 1, encode: encode_clock_step, decode: decode_clock_step },
    Section { tag: 2, encode: encode_tasks, decode: decode_tasks },
    list_section!(3, cpus),
    list_section!(4, task_times),
    list_section!(5, throttles),
    list_section!(6, series),
    list_section!(7, marks),
    Section { tag: 8, encode: encode_processes, decode: decode_processes },
    Section { tag: 9, encode: encode_off_cpu_columns, decode: decode_off_cpu_columns },
    list_section!(10, switch_outs),
    list_section!(11, throttled_waits),
    list_section!(12, migrated_waits),
    list_section!(13, interrupt_times),
    list_section!(14, priorities),
    Section { tag: 15, encode: encode_cgroup_names, decode: decode_cgroup_names },
    Section { tag: 16, encode: |chunk| chunk.has_coarse_tasks.then(Vec::new), decode: decode_coarse_tasks },
];

fn encode_value(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every sequence in a chunk has a known length")
}

fn decode_value<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, remainder) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = remainder;
    Some(value)
}

fn encode_list(list: &[impl Serialize]) -> Option<Vec<u8>> {
    (!list.is_empty()).then(|| encode_value(&list))
}

fn decode_list<T: DeserializeOwned>(bytes: &mut &[u8]) -> Option<Vec<T>> {
    let mut deserializer = postcard::Deserializer::from_bytes(bytes);
    let list = deserialize_list(&mut deserializer).ok()?;
    *bytes = deserializer.finalize().ok()?;
    Some(list)
}

fn encode_clock_step(chunk: &Chunk) -> Option<Vec<u8>> {
    (chunk.clock_step_ns != 0).then(|| encode_value(&chunk.clock_step_ns))
}

fn decode_clock_step(chunk: &mut Chunk, bytes: &mut &[u8]) -> Option<()> {
    chunk.clock_step_ns = decode_value(bytes)?;
    Some(())
}

fn encode_tasks(chunk: &Chunk) -> Option<Vec<u8>> {
    let entries = chunk.tasks.iter().map(|task| (task.tid, task.pid, &task.name, &task.cgroup, task.in_command));
    encode_list(&entries.collect::<Vec<_>>())
}

fn decode_tasks(chunk: &mut Chunk, bytes: &mut &[u8]) -> Option<()> {
    let create_task =
        |(tid, pid, name, cgroup, in_command)| Arc::new(Task { tid, pid, name, cgroup, in_command, ..Task::default() });
    chunk.tasks = decode_list(bytes)?.into_iter().map(create_task).collect();
    Some(())
}

fn encode_processes(chunk: &Chunk) -> Option<Vec<u8>> {
    encode_list(&chunk.tasks.iter().map(|task| (&task.process_name, task.process_start)).collect::<Vec<_>>())
}

fn decode_processes(chunk: &mut Chunk, bytes: &mut &[u8]) -> Option<()> {
    for (task, (name, start)) in chunk.tasks.iter_mut().zip(decode_list(bytes)?) {
        let task = Arc::make_mut(task);
        task.process_name = name;
        task.process_start = start;
    }
    Some(())
}

fn encode_off_cpu_columns(chunk: &Chunk) -> Option<Vec<u8>> {
    let tracks = chunk.cpus.iter().filter_map(|events| Some((events.cpu, &events.track.as_ref()?.off_cpu)));
    encode_list(&tracks.filter(|(_, columns)| !columns.causes.is_empty()).collect::<Vec<_>>())
}

fn decode_off_cpu_columns(chunk: &mut Chunk, bytes: &mut &[u8]) -> Option<()> {
    for (cpu, columns) in decode_list::<(u32, OffCpuColumns)>(bytes)? {
        let index = chunk.cpus.binary_search_by_key(&cpu, |events| events.cpu).ok()?;
        chunk.cpus[index].track.as_mut()?.off_cpu = columns;
    }
    Some(())
}

fn encode_cgroup_names(chunk: &Chunk) -> Option<Vec<u8>> {
    encode_list(&chunk.cgroup_names.iter().collect::<Vec<_>>())
}

fn decode_cgroup_names(chunk: &mut Chunk, bytes: &mut &[u8]) -> Option<()> {
    chunk.cgroup_names = decode_list(bytes)?.into_iter().collect();
    Some(())
}

fn decode_coarse_tasks(chunk: &mut Chunk, _: &mut &[u8]) -> Option<()> {
    chunk.has_coarse_tasks = true;
    Some(())
}

#[doc(hidden)]
impl Chunk {
    /// Decodes `bytes`, which are in format `version`. Returns `None` if they are malformed.
    pub fn decode(version: u32, time: TimeRange, mut bytes: &[u8]) -> Option<Self> {
        let mut chunk = Self { time, ..Self::default() };
        reset_budget();
        if version == 1 {
            for section in &SECTIONS[..VERSION_1_SECTION_COUNT] {
                (section.decode)(&mut chunk, &mut bytes)?;
            }
        }
        while version > 1 && !bytes.is_empty() {
            let (tag, mut payload): (u32, &[u8]) = decode_value(&mut bytes)?;
            if let Some(section) = SECTIONS.iter().find(|section| section.tag == tag) {
                (section.decode)(&mut chunk, &mut payload)?;
            }
        }
        chunk.has_valid_indices().then_some(chunk)
    }

    fn has_valid_indices(&self) -> bool {
        let is_valid_cpu = |cpu: u32| cpu < CpuSet::LIMIT;
        let is_valid_task = |task: &TaskIndex| task.to_usize() < self.tasks.len();
        let is_valid_track = |track: &SchedTrack| {
            let wakers = track.off_cpu.causes.iter().filter_map(|cause| cause.waker.as_ref()?.get_task());
            track.tasks.iter().chain(wakers).all(is_valid_task)
        };
        let mut throttled_waits = self.throttled_waits.iter().map(|timed| &timed.value);
        let mut deltas = self.task_times.iter().map(|timed| timed.value);
        self.cpus.is_sorted_by(|a, b| a.cpu < b.cpu)
            && self.cpus.iter().all(|events| is_valid_cpu(events.cpu) && events.track.iter().all(is_valid_track))
            && deltas.all(|delta| is_valid_task(&delta.task) && delta.cpu.is_none_or(is_valid_cpu))
            && self.series.iter().all(|series| series.cpu.is_none_or(is_valid_cpu))
            && self.switch_outs.iter().all(|(_, task, _)| is_valid_task(task))
            && throttled_waits.all(|wait| is_valid_task(&wait.task) && wait.cpu.is_none_or(is_valid_cpu))
            && self.interrupt_times.iter().all(|timed| is_valid_cpu(timed.value.cpu))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for section in SECTIONS {
            if let Some(payload) = (section.encode)(self) {
                bytes =
                    postcard::to_extend(&(section.tag, Bytes::new(&payload)), bytes).expect("a Vec can be extended");
            }
        }
        bytes
    }

    /// Returns its time: on `CLOCK_MONOTONIC` from a recorder, and on the reader's time axis from a file.
    pub fn get_time(&self) -> TimeRange {
        self.time
    }

    /// Returns how far Unix time has been stepped against the monotonic clock since the start of the recording.
    pub fn get_clock_step_ns(&self) -> i64 {
        self.clock_step_ns
    }

    /// Returns the tasks that its events refer to by [`TaskIndex`].
    #[inline]
    pub fn get_tasks(&self) -> &[Arc<Task>] {
        &self.tasks
    }

    #[inline]
    pub fn get_task(&self, index: TaskIndex) -> &Arc<Task> {
        &self.tasks[index.to_usize()]
    }

    pub fn get_priority(&self, index: TaskIndex) -> Priority {
        self.priorities.get(index.to_usize()).copied().unwrap_or_default()
    }

    /// Returns the path of each cgroup that its tasks and events refer to, at least once.
    pub fn iter_cgroups(&self) -> impl Iterator<Item = &Arc<str>> {
        let of_tasks = self.tasks.iter().flat_map(|task| &task.cgroup);
        let of_throttles = self.throttles.iter().map(|timed| &timed.value.cgroup);
        // A cgroup can have thousands of throttled waits.
        let of_waits: FxHashSet<_> = self.throttled_waits.iter().map(|timed| &timed.value.cgroup).collect();
        of_tasks.chain(of_throttles).chain(of_waits)
    }

    /// Returns its [`InterruptTime`] events, for a reader that needs them before the segments.
    pub fn iter_interrupt_times(&self) -> impl Iterator<Item = &InterruptTime> {
        self.interrupt_times.iter().map(|timed| &timed.value)
    }

    /// Whether there were too many active threads to poll, so that the times of some are summed or missing.
    pub fn has_coarse_tasks(&self) -> bool {
        self.has_coarse_tasks
    }

    pub fn get_cgroup_names(&self) -> &CgroupNameMap {
        &self.cgroup_names
    }

    pub fn set_cgroup_names(&mut self, names: CgroupNameMap) {
        self.cgroup_names = names;
    }

    /// Adds the throttled part of a wait. `time` is that of the task time, or of the segment, that has the wait.
    pub fn add_throttled_wait(&mut self, time: TimeRange, wait: ThrottledWait) {
        let time = if wait.tail.is_some() { TimeRange::from_length(time.start, Nanos(1)) } else { time };
        self.throttled_waits.push(self.attach_time(time, wait));
    }

    pub fn add_throttle(&mut self, time: TimeRange, throttle: Throttle) {
        self.throttles.push(self.attach_time(time, throttle));
    }

    /// Returns the encoded size of its segments, which is proportional to the cost of reading them.
    pub fn get_track_byte_count(&self) -> usize {
        self.cpus.iter().flat_map(|events| &events.track).map(SchedTrack::get_byte_count).sum()
    }

    pub fn add_mark(&mut self, time: Timestamp, label: String) {
        self.marks.push((time - self.time.start, label));
    }
}

impl Chunk {
    pub(crate) fn attach_time<T>(&self, time: TimeRange, value: T) -> Timed<T> {
        Timed { offset: time.start - self.time.start, length: time.get_length(), value }
    }

    /// Converts an `offset` from the start of the chunk. The result is never past the chunk's end.
    pub(crate) fn to_timestamp(&self, offset: Nanos) -> Timestamp {
        (self.time.start + offset).min(self.time.end)
    }

    /// Returns those of `events` that overlap `range`, each with its time.
    pub(crate) fn select_events<'a, T>(
        &'a self,
        events: &'a [Timed<T>],
        range: TimeRange,
    ) -> impl Iterator<Item = (TimeRange, &'a T)> {
        events.iter().filter_map(move |event| {
            let time = TimeRange::new(self.to_timestamp(event.offset), self.to_timestamp(event.offset + event.length));
            time.overlaps(range).then_some((time, &event.value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::VERSION;
    use crate::varint::write_varint;

    #[test]
    fn skips_unknown_sections() {
        let task = Task { process_name: Some("java".into()), process_start: Some(Nanos(70)), ..Task::default() };
        let chunk = Chunk { tasks: vec![task.into()], clock_step_ns: -5, ..Chunk::default() };
        let unknown_section = vec![99, 2, 0xff, 0xff];
        let bytes = [unknown_section.clone(), chunk.encode(), unknown_section].concat();
        let decoded = Chunk::decode(VERSION, chunk.time, &bytes).unwrap();
        assert_eq!(decoded.tasks, chunk.tasks);
        assert_eq!(decoded.clock_step_ns, -5);
        assert!(Chunk::decode(VERSION, chunk.time, &bytes[..bytes.len() - 1]).is_none());
    }

    #[test]
    fn cgroup_names_survive_encoding_and_aggregation() {
        let name = unhalted_model::CgroupName { pod: Some("web-0".into()), ..Default::default() };
        let mut chunk = Chunk::default();
        assert!(chunk.encode().is_empty());
        chunk.set_cgroup_names([("/a".into(), name.clone())].into_iter().collect());
        let bytes = crate::aggregate_chunk(chunk).encode();
        assert_eq!(bytes, b"\x0f\x0e\x01\x02/a\0\0\x01\x05web-0\0");
        let decoded = Chunk::decode(VERSION, TimeRange::default(), &bytes).unwrap();
        assert_eq!(decoded.get_cgroup_names().get_name("/a"), name);
    }

    #[test]
    fn section_tags_are_unique() {
        assert!(SECTIONS.is_sorted_by(|a, b| a.tag < b.tag));
    }

    #[test]
    fn rejects_lists_over_memory_budget() {
        let decode_polls = |poll_count: usize| {
            // No clock step and no tasks, then one CPU whose polls have four bytes each.
            let mut bytes = vec![0, 0, 1, 0];
            write_varint(&mut bytes, poll_count as u64);
            bytes.resize(bytes.len() + 4 * poll_count + 5, 0);
            Chunk::decode(1, TimeRange::default(), &bytes)
        };
        assert!(decode_polls(8_000_000).is_none());
        assert!(decode_polls(1).is_some());
    }
}
