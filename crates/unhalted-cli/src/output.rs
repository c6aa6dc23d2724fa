//! Output streams that several commands share.

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use unhalted_format::output::{IfExists, OutputFile, Visibility};
use unhalted_sys::signals::Signals;

/// A writer that fails with `BrokenPipe` if a signal is pending while the output is blocked.
pub struct InterruptibleWriter<'a, W> {
    out: W,
    signals: &'a Signals,
}

impl<'a, W: AsFd> InterruptibleWriter<'a, W> {
    pub fn new(out: W, signals: &'a Signals) -> Self {
        Self { out, signals }
    }
}

impl<W: AsFd> Write for InterruptibleWriter<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut fds = [PollFd::new(&self.out, PollFlags::OUT), PollFd::new(self.signals, PollFlags::IN)];
        poll(&mut fds, None)?;
        if fds[0].revents().is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        // A writable pipe accepts `PIPE_BUF` bytes without blocking. End at a newline, so an interrupted output has
        // no partial line.
        let chunk = &bytes[..bytes.len().min(libc::PIPE_BUF)];
        let lines = chunk.iter().rposition(|byte| *byte == b'\n').map_or(chunk, |last| &chunk[..=last]);
        Ok(rustix::io::write(&self.out, lines)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Standard output, or a new file that only its owner can read, because it may contain task names.
pub struct Destination {
    file: Option<OutputFile>,
}

fn get_overwrite_policy(overwrite: bool) -> IfExists {
    if overwrite { IfExists::Replace } else { IfExists::ReplaceEmpty }
}

impl Destination {
    /// Returns the error that [`Self::open`] would return for an existing `path`, without modifying anything.
    pub fn check(path: Option<&Path>, overwrite: bool) -> Result<()> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else { return Ok(()) };
        Ok(OutputFile::check_path(path, get_overwrite_policy(overwrite), Visibility::Private)?)
    }

    /// Opens `path`, or standard output for `None` and `-`. A non-empty file is replaced only if `overwrite` is set,
    /// and a recording is never replaced.
    pub fn open(path: Option<&Path>, overwrite: bool) -> Result<Self> {
        let Some(path) = path.filter(|path| *path != Path::new("-")) else { return Ok(Self { file: None }) };
        Ok(Self { file: Some(OutputFile::create(path, get_overwrite_policy(overwrite), Visibility::Private)?) })
    }

    /// Publishes the file if `write_result` is `Ok`. Otherwise discards it, and leaves any previous file intact.
    pub fn finish<T>(self, write_result: Result<T>) -> Result<T> {
        let Some(mut file) = self.file else { return write_result };
        let result = write_result.and_then(|value| {
            file.publish()?;
            Ok(value)
        });
        if result.is_err() {
            file.discard();
        }
        result.with_context(|| format!("{} was not written", file.get_path().display()))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.file {
            Some(file) => file.write(bytes),
            None => Ok(rustix::io::write(io::stdout(), bytes)?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
