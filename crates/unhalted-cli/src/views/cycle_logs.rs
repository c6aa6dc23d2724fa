//! The output of `log`: one file per CPU, and NOTE.txt for notices and errors.

use crate::text::{TimeFormatter, escape_control_chars};
use anyhow::{Context, Result, bail};
use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use unhalted_format::output::{IfExists, OutputFile, Visibility};

const TIME_FORMAT: &str = "%Y-%m-%dT%H:%M:%S";

pub struct CycleLogs {
    directory: PathBuf,
    /// An exclusive lock on `directory`, so that two loggers cannot interleave their lines.
    _lock: File,
    time_formatter: TimeFormatter,
    totals: BTreeMap<u32, CycleTotal>,
}

#[derive(Default)]
struct CycleTotal {
    cycles: u64,
    /// The value of `cycles` in the last line that was written successfully.
    last_written: Option<u64>,
}

fn append_text(path: &Path, text: &str) -> Result<()> {
    Ok(OutputFile::create(path, IfExists::Append, Visibility::Default)?.append(text.as_bytes())?)
}

impl CycleLogs {
    pub fn open(directory: &Path) -> Result<Self> {
        let lock = fs::create_dir_all(directory).and_then(|()| File::open(directory));
        let lock = lock.with_context(|| format!("cannot use the directory {}", directory.display()))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another `unhalted log` writes to {}", directory.display());
        }
        Ok(Self {
            directory: directory.into(),
            _lock: lock,
            time_formatter: TimeFormatter::local(),
            totals: BTreeMap::new(),
        })
    }

    fn get_path(&self, cpu: u32) -> PathBuf {
        self.directory.join(format!("cpu_{cpu:02}.log"))
    }

    /// Creates the file for `cpu` if it is missing, and checks that it is writable.
    pub fn create_file(&self, cpu: u32) -> Result<()> {
        append_text(&self.get_path(cpu), "")
    }

    /// Appends a line to the file for `cpu`. `cycle_delta` is the cycle count since the previous call, or `None` for a
    /// gap. Each call reopens the file, to allow log rotation.
    pub fn append_line(&mut self, cpu: u32, cycle_delta: Option<u64>, time: SystemTime, is_last: bool) -> Result<()> {
        let path = self.get_path(cpu);
        let total = self.totals.entry(cpu).or_default();
        total.cycles += cycle_delta.unwrap_or(0);
        let increase = total.last_written.map_or(0, |last_written| total.cycles - last_written);
        let increase = if cycle_delta.is_some() { format!("(+{increase})") } else { "(gap)".into() };
        let end_marker = if is_last { " (end)\n" } else { "" };
        let line =
            format!("{} {} {increase}{end_marker}\n", self.time_formatter.format(time, TIME_FORMAT), total.cycles);
        append_text(&path, &line)?;
        total.last_written = Some(total.cycles);
        Ok(())
    }

    /// Appends `text` to NOTE.txt, with a timestamp.
    pub fn append_note(&self, text: &str) -> Result<()> {
        let path = self.directory.join("NOTE.txt");
        let line =
            format!("{} {}\n", self.time_formatter.format(SystemTime::now(), TIME_FORMAT), escape_control_chars(text));
        append_text(&path, &line)
    }
}
