//! Opens a recording, and iterates over its intact chunks.
//!
//! Opening reads only the frame headers and the metadata, and builds a sparse index of chunk offsets. A range is then
//! read from the nearest indexed chunk. Time between two intact chunks is reported as missing.

use crate::chunk::Chunk;
use crate::frame::{FrameKind, PREAMBLE_BYTES};
use crate::frame_reader::{Frame, FrameReader};
use crate::hosts::HostLink;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use unhalted_model::{Capabilities, Closing, Description, Nanos, Result, TimeRange, Timestamp};

const CHUNKS_PER_INDEX_ENTRY: usize = 64;
const MAX_LENGTH: Nanos = Nanos::from_millis(10 * 366 * 86_400_000);
/// The year 2200.
const MAX_START_NS: u64 = 7_258_118_400_000_000_000;
pub const MAX_COUNTERS: usize = 4_096;
const MAX_FORMULA_STEPS: usize = 32_768;
/// The most that Linux can be built for.
const MAX_CPUS: usize = 8_192;
/// Three bytes of JSON can expand to a list item of 64 bytes, so the number of items is limited.
const MAX_JSON_ITEMS: usize = 2 << 20;

/// A `.uhr` file, as far as it had been written when it was opened.
#[derive(Debug)]
pub struct Recording {
    frames: FrameReader,
    description: Description,
    capabilities: Capabilities,
    /// The outer `None` means that it has no closing frame.
    closing: Option<Option<Closing>>,
    /// On the recorder's monotonic clock.
    recorded_time: TimeRange,
    /// Where it starts on the time axis.
    pub(crate) axis_start: Timestamp,
    pub(crate) host_link: HostLink,
    /// The starts of some chunks on the monotonic clock, and their offsets in the file.
    index: Vec<(Timestamp, u64)>,
    missing: Mutex<Vec<TimeRange>>,
}

/// A time range of a recording whose chunks are damaged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missing {
    /// The range, on the time axis.
    pub time: Range<Nanos>,
}

fn parse_description(json: &[u8]) -> Option<Description> {
    if memchr::memchr_iter(b',', json).count() > MAX_JSON_ITEMS {
        return None;
    }
    serde_json::from_slice(json).ok()
}

/// Reads only the description of the recording at `path`. Returns `None` unless the file starts with an intact one.
pub fn read_description(path: &Path) -> Option<Description> {
    let frames = FrameReader::open(path).ok()?;
    let frame = frames.read_frame(PREAMBLE_BYTES).ok()??;
    parse_description(&frames.read_content(&frame).ok()??)
}

/// Fails if `frame` is the description of a second recording, as after `cat a.uhr b.uhr`.
fn check_not_concatenated(frames: &FrameReader, frame: &Frame) -> Result<()> {
    let offset = frame.offset - PREAMBLE_BYTES;
    if offset > 0 && frames.read_version(offset).is_some() {
        let problem =
            format!("holds more than one recording, the second from byte {offset}; pass them as separate files");
        return Err(frames.create_error(problem));
    }
    Ok(())
}

impl Recording {
    /// Opens the file at `path`, and reads its metadata.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let frames = FrameReader::open(path.as_ref())?;
        let mut description = None;
        let mut closing = None;
        let mut index = Vec::new();
        let mut end = Timestamp(0);
        let mut chunk_count = 0;
        let mut offset = PREAMBLE_BYTES;
        while let Some(frame) = frames.find_next_frame(&mut offset)? {
            let time = frame.header.time;
            match frame.header.kind {
                Some(FrameKind::Description) => {
                    check_not_concatenated(&frames, &frame)?;
                    if description.is_none() {
                        description = frames.read_content(&frame)?.and_then(|json| parse_description(&json));
                    }
                }
                Some(FrameKind::Closing) => {
                    closing = frames.read_content(&frame)?.and_then(|json| serde_json::from_slice(&json).ok());
                    end = end.max(time.end);
                }
                Some(FrameKind::Chunk) if end <= time.start && !time.is_empty() => {
                    if chunk_count % CHUNKS_PER_INDEX_ENTRY == 0 {
                        index.push((time.start, frame.offset));
                    }
                    chunk_count += 1;
                    end = time.end;
                }
                _ => {}
            }
        }
        let description =
            description.ok_or_else(|| frames.create_error("is cut short or damaged: its description is lost"))?;
        let start = Timestamp(description.start_monotonic_ns);
        if (end - start).max(description.interval_ns) > MAX_LENGTH
            || description.start_unix_ns.max(start.0) > MAX_START_NS
        {
            return Err(frames.create_error("claims a length of over ten years, or a start after the year 2200"));
        }
        if description.counters.len() > MAX_COUNTERS || description.cpus.len() > MAX_CPUS {
            return Err(frames.create_error(format!("claims over {MAX_COUNTERS} counters, or over {MAX_CPUS} CPUs")));
        }
        if description.metrics.iter().map(|metric| 1 + metric.formula.0.len()).sum::<usize>() > MAX_FORMULA_STEPS {
            return Err(frames.create_error(format!("claims metrics of over {MAX_FORMULA_STEPS} steps")));
        }
        Ok(Self {
            frames,
            capabilities: Capabilities::from_description(&description),
            description,
            closing,
            recorded_time: TimeRange::new(start, end.max(start)),
            axis_start: Timestamp(0),
            host_link: HostLink::default(),
            index,
            missing: Mutex::default(),
        })
    }

    /// Returns the path of its file.
    pub fn path(&self) -> &Path {
        &self.frames.path
    }

    /// Returns how and where it was recorded.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Whether it is complete, and neither still being written nor truncated.
    pub fn is_closed(&self) -> bool {
        self.closing.is_some()
    }

    /// Returns how it ended, if it is closed. A flight recorder's dump has no such data.
    pub fn closing(&self) -> Option<&Closing> {
        self.closing.as_ref()?.as_ref()
    }

    /// Returns its range on the time axis, which starts with the earliest of the recordings that were opened together.
    pub fn time(&self) -> Range<Nanos> {
        self.get_time().to_offsets()
    }

    /// Returns the damaged ranges that reading has found so far, in time order.
    pub fn missing(&self) -> Vec<Missing> {
        self.get_missing_ranges().into_iter().map(|range| Missing { time: range.to_offsets() }).collect()
    }
}

#[doc(hidden)]
impl Recording {
    #[inline]
    pub fn get_capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub fn get_time(&self) -> TimeRange {
        self.to_time_axis(self.recorded_time)
    }

    pub fn get_missing_ranges(&self) -> Vec<TimeRange> {
        self.missing.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the intact chunks that overlap `range`. Their times are on the time axis, as `range` is.
    pub fn iter_chunks(&self, range: TimeRange) -> Chunks<'_> {
        let to_monotonic =
            |time: Timestamp| (self.recorded_time.start + (time - self.axis_start)).min(self.recorded_time.end);
        let remaining = TimeRange::new(to_monotonic(range.start), to_monotonic(range.end));
        let entry = self.index.partition_point(|(start, _)| *start <= remaining.start).saturating_sub(1);
        let offset = self.index.get(entry).map_or(self.frames.file_size, |(_, offset)| *offset);
        Chunks { recording: self, offset, remaining, min_start: self.recorded_time.start }
    }

    fn to_time_axis(&self, range: TimeRange) -> TimeRange {
        TimeRange::from_length(self.axis_start + (range.start - self.recorded_time.start), range.get_length())
    }

    fn add_missing_range(&self, monotonic_range: TimeRange) {
        let range = self.to_time_axis(monotonic_range);
        let mut missing = self.missing.lock().unwrap_or_else(PoisonError::into_inner);
        if !range.is_empty() && !missing.iter().any(|known| known.overlaps(range)) {
            let index = missing.partition_point(|known| known.start < range.start);
            missing.insert(index, range);
        }
    }

    /// Returns `None` if the chunk in `frame` is damaged.
    fn read_chunk(&self, frame: &Frame) -> Result<Option<Chunk>> {
        let Some(content) = self.frames.read_content(frame)? else { return Ok(None) };
        let Some(mut chunk) = Chunk::decode(self.frames.version, self.to_time_axis(frame.header.time), &content) else {
            return Ok(None);
        };
        chunk.clock_step_ns = chunk.clock_step_ns.saturating_sub(self.description.clock_step_ns);
        Ok(Some(chunk))
    }
}

/// An iterator over a recording's chunks. The chunks' times are on the time axis; its own fields are on the
/// recorder's monotonic clock.
pub struct Chunks<'a> {
    recording: &'a Recording,
    offset: u64,
    remaining: TimeRange,
    /// A chunk that starts before this overlaps the previous one, and is skipped.
    min_start: Timestamp,
}

impl Chunks<'_> {
    fn read_next_chunk(&mut self) -> Result<Option<Chunk>> {
        let recording = self.recording;
        while !self.remaining.is_empty() {
            let Some(frame) = recording.frames.find_next_frame(&mut self.offset)? else { break };
            let time = frame.header.time;
            if frame.header.kind != Some(FrameKind::Chunk) {
                continue;
            }
            if time.start >= self.remaining.end {
                break;
            }
            if time.overlaps(self.remaining)
                && TimeRange::new(self.min_start, recording.recorded_time.end).contains_range(time)
                && let Some(chunk) = recording.read_chunk(&frame)?
            {
                recording.add_missing_range(TimeRange::new(self.remaining.start, time.start));
                self.remaining.start = time.end;
                self.min_start = time.end;
                return Ok(Some(chunk));
            }
        }
        recording.add_missing_range(std::mem::take(&mut self.remaining));
        Ok(None)
    }
}

impl Iterator for Chunks<'_> {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read_next_chunk().inspect_err(|_| self.remaining = TimeRange::default()).transpose()
    }
}
