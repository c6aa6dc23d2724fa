//! Writes dumps to a directory, within a budget.

use crate::service::flight_recorder::Frame;
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use unhalted_format::{Writer, read_description};
use unhalted_model::{Description, Error, Nanos, Origin, Result, TimeRange, Timestamp};

/// More than a description's two copies and a closing take, on machines of up to a few thousand CPUs.
const METADATA_BYTES: u64 = 64 << 10;
const PARTIAL_EXTENSION: &str = "partial";

/// What a flight recorder held around one moment.
#[derive(Debug)]
pub struct Dump {
    pub(super) description: Box<Description>,
    /// Its `name` and `offset_ns` are set when it is written.
    pub origin: Origin,
    pub(super) trigger_time: Timestamp,
    /// How far Unix time has been stepped since the service began.
    pub(super) clock_step_ns: i64,
    pub(super) frames: Vec<Frame>,
}

/// What precedes a dump's frames in a pipe.
#[derive(Serialize, Deserialize)]
struct DumpHeader {
    description: Box<Description>,
    origin: Origin,
    trigger_time: Timestamp,
    clock_step_ns: i64,
    /// Each frame's time and size in bytes.
    frames: Vec<(TimeRange, u64)>,
}

impl Dump {
    /// Writes it to a pipe, for another process to store.
    pub fn send(self, pipe: &mut impl Write) -> io::Result<()> {
        let Self { description, origin, trigger_time, clock_step_ns, frames } = self;
        let sizes = frames.iter().map(|frame| (frame.time, frame.bytes.len() as u64)).collect();
        let header =
            serde_json::to_string(&DumpHeader { description, origin, trigger_time, clock_step_ns, frames: sizes })?;
        pipe.write_all((header + "\n").as_bytes())?;
        frames.iter().try_for_each(|frame| pipe.write_all(&frame.bytes))
    }

    /// Reads what [`Self::send`] wrote. Returns `None` at the end of the pipe.
    pub fn receive(pipe: &mut impl BufRead) -> io::Result<Option<Self>> {
        let mut line = String::new();
        if pipe.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        let DumpHeader { description, origin, trigger_time, clock_step_ns, frames: sizes } =
            serde_json::from_str(&line)?;
        let mut frames = Vec::new();
        for (time, size) in sizes {
            let mut bytes = Vec::new();
            if pipe.take(size).read_to_end(&mut bytes)? as u64 != size {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            frames.push(Frame { time, bytes: bytes.into() });
        }
        Ok(Some(Self { description, origin, trigger_time, clock_step_ns, frames }))
    }

    fn to_unix_ns(&self, time: Timestamp) -> u64 {
        (self.description.start_unix_ns + (time.0 - self.description.start_monotonic_ns))
            .saturating_add_signed(self.clock_step_ns)
    }

    /// Returns the time of its cause.
    pub fn get_trigger_time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_nanos(self.to_unix_ns(self.trigger_time))
    }
}

/// A directory for dumps. Whatever else is in it is left alone, and so is a dump that has been renamed or copied.
#[derive(Debug)]
pub struct DumpDirectory {
    path: PathBuf,
    max_bytes: u64,
}

impl DumpDirectory {
    /// Checks that files can be made in `path`. The dumps there may take up to `max_bytes` bytes.
    pub fn open(path: &Path, max_bytes: u64) -> Result<Self> {
        let (access, flags) =
            (rustix::fs::Access::WRITE_OK | rustix::fs::Access::EXEC_OK, rustix::fs::AtFlags::EACCESS);
        let usable = rustix::fs::accessat(rustix::fs::CWD, path.join("."), access, flags);
        usable.map_err(|error| Error::Write { path: path.into(), error: error.into() })?;
        Ok(Self { path: path.into(), max_bytes })
    }

    /// Returns the path and the size of each dump of `host`, the oldest first. A dump contains the name that it was
    /// written under, which distinguishes it from a renamed or copied one.
    fn list_host_dumps(&self, host: &Option<String>) -> Vec<(PathBuf, u64)> {
        let inspect_entry = |entry: std::fs::DirEntry| {
            let file_name = entry.file_name().into_string().ok()?;
            let name = file_name.strip_suffix(PARTIAL_EXTENSION).map_or(&*file_name, |name| name.trim_end_matches('.'));
            let size = entry.metadata().ok().filter(|metadata| metadata.is_file() && name.ends_with(".uhr"))?.len();
            let description = read_description(&entry.path())?;
            let is_own = description.dump?.name == name && description.machine.hostname == *host;
            is_own.then(|| (description.start_unix_ns, entry.path(), size))
        };
        let mut dumps: Vec<_> =
            self.path.read_dir().into_iter().flatten().flatten().filter_map(inspect_entry).collect();
        dumps.sort();
        dumps.into_iter().map(|(_, path, size)| (path, size)).collect()
    }

    /// Writes `dump` under `name`, after removing as many of the oldest dumps as the size limit requires.
    pub fn write(&self, dump: &Dump, name: &str) -> Result<PathBuf> {
        let path = self.path.join(name);
        let mut frames = &dump.frames[..];
        let mut byte_count = METADATA_BYTES + frames.iter().map(|frame| frame.bytes.len() as u64).sum::<u64>();
        // A dump that exceeds the limit by itself loses its start.
        while byte_count > self.max_bytes
            && let Some(dropped) = frames.split_off_first()
        {
            byte_count -= dropped.bytes.len() as u64;
        }
        let first = frames.first().ok_or_else(|| Error::Write {
            path: path.clone(),
            error: io::Error::other("no chunk of 500ms fits within --disk and --memory"),
        })?;

        Writer::check_path(&path, false)?;
        let old_dumps = self.list_host_dumps(&dump.description.machine.hostname);
        byte_count += old_dumps.iter().map(|(_, size)| size).sum::<u64>();
        for (old_path, size) in old_dumps {
            if byte_count > self.max_bytes && std::fs::remove_file(old_path).is_ok() {
                byte_count -= size;
            }
        }
        let offset_ns = (dump.trigger_time >= first.time.start).then(|| dump.trigger_time - first.time.start);
        let description = Description {
            start_monotonic_ns: first.time.start.0,
            start_unix_ns: dump.to_unix_ns(first.time.start),
            clock_step_ns: dump.clock_step_ns,
            interval_ns: Nanos::from_millis(1),
            dump: Some(Origin { name: name.into(), offset_ns, ..dump.origin.clone() }),
            ..Description::clone(&dump.description)
        };
        let partial_path = path.with_added_extension(PARTIAL_EXTENSION);
        let mut writer = Writer::create(&partial_path, false, &description)?;
        let mut write_frames = || {
            for frame in frames {
                writer.append_frame(&frame.bytes, frame.time.end)?;
            }
            writer.close(None)?;
            writer.rename(name.as_ref())
        };
        write_frames().inspect_err(|_| writer.discard())?;
        Ok(path)
    }
}
