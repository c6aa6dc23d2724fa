//! The one way to create an output file.
//!
//! A new file is created exclusively, and locked while it is written. A recording is only ever replaced by another
//! recording, on request. No other user's symlink is followed. Pipes and devices are written as they are.

mod path;

use path::{Entry, is_trusted_owner, resolve_entry};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, fstat, openat, renameat, statat, unlinkat};
use rustix::io::Errno;
use std::ffi::{OsStr, OsString};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use unhalted_model::{Error, Result};

/// The first bytes of a recording, which other output must never replace.
pub(crate) const RECORDING_SIGNATURE: &[u8; 8] = b"\x89UHR\r\n\x1a\n";

/// What to do if the path holds a regular file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    /// Fail.
    Refuse,
    /// Replace it if it is empty, as after `mktemp`, and else fail.
    ReplaceEmpty,
    /// Replace it, unless it is a recording.
    Replace,
    /// Replace it, even if it is a recording.
    ReplaceRecording,
    /// Add to it, unless it is a recording.
    Append,
}

/// Who may read a new file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    /// Its owner alone, since it holds task names. An existing file is replaced by a new one, so that its owner and
    /// its readers do not carry over.
    Private,
    /// Whoever the umask allows. An existing file is truncated at the first write, and keeps its permissions.
    Default,
}

#[derive(Debug)]
enum State {
    /// A pipe, a device or an inherited descriptor.
    Stream,
    /// This process has created the file.
    Created,
    /// It writes to a file that existed.
    Reused { needs_truncation: bool },
    /// It writes under `temporary_name` until [`OutputFile::publish`], and holds the lock of the file to be replaced.
    Replacing { temporary_name: OsString, _previous: Option<File> },
}

/// A file that is being written.
#[derive(Debug)]
pub struct OutputFile {
    path: PathBuf,
    entry: Entry,
    file: File,
    state: State,
}

/// What a path holds.
enum Target {
    Absent,
    Stream,
    /// A locked regular file; `None` if it may be replaced but cannot be read.
    Regular(Option<File>),
}

fn is_same_file(first: &Stat, second: &Stat) -> bool {
    (first.st_dev, first.st_ino) == (second.st_dev, second.st_ino)
}

fn open_entry(entry: &Entry, name: &OsStr, flags: OFlags, mode: u32) -> io::Result<File> {
    Ok(openat(&entry.directory, name, flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::from_raw_mode(mode))?.into())
}

/// Fails if another process writes the file. Several may append at once.
fn lock_file(file: &File, if_exists: IfExists) -> io::Result<()> {
    match if if_exists == IfExists::Append { file.try_lock_shared() } else { file.try_lock() } {
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another unhalted is writing it")),
        // Some network file systems have no locks.
        _ => Ok(()),
    }
}

fn refuse_recording(file: &File) -> io::Result<()> {
    let mut start = [0; RECORDING_SIGNATURE.len()];
    match file.read_exact_at(&mut start, 0) {
        Ok(()) if start == *RECORDING_SIGNATURE => {
            Err(io::Error::other("it is a recording, and is not replaced by other output"))
        }
        _ => Ok(()),
    }
}

/// Applies `if_exists` to what `entry` holds, and changes nothing.
fn inspect_entry(entry: &Entry, if_exists: IfExists, visibility: Visibility) -> io::Result<Target> {
    let Some(status) = &entry.status else { return Ok(Target::Absent) };
    match FileType::from_raw_mode(status.st_mode) {
        FileType::RegularFile if if_exists == IfExists::Refuse => return Err(Errno::EXIST.into()),
        FileType::RegularFile => {}
        FileType::Directory => return Err(Errno::ISDIR.into()),
        // A descriptor in procfs, such as that of /dev/stdout.
        FileType::Symlink => {
            let target = statat(&entry.directory, &entry.name, AtFlags::empty())?;
            if FileType::from_raw_mode(target.st_mode) == FileType::RegularFile {
                open_entry(entry, &entry.name, OFlags::RDONLY, 0).iter().try_for_each(refuse_recording)?;
            }
            return Ok(Target::Stream);
        }
        _ => return Ok(Target::Stream),
    }
    let is_reused = visibility == Visibility::Default || if_exists == IfExists::Append;
    let access = if is_reused { OFlags::RDWR | OFlags::APPEND } else { OFlags::RDONLY };
    let file = match open_entry(entry, &entry.name, access | OFlags::NOFOLLOW | OFlags::NONBLOCK, 0) {
        Err(_) if if_exists == IfExists::ReplaceRecording && !is_reused => return Ok(Target::Regular(None)),
        opened => opened?,
    };
    let status = fstat(&file)?;
    if if_exists != IfExists::ReplaceRecording {
        refuse_recording(&file)?;
    }
    if if_exists == IfExists::ReplaceEmpty && status.st_size > 0 {
        return Err(Errno::EXIST.into());
    }
    if is_reused && status.st_nlink > 1 && !is_trusted_owner(fstat(&entry.directory)?.st_uid) {
        return Err(io::Error::other("it has a second hard link, and its directory belongs to another user"));
    }
    lock_file(&file, if_exists)?;
    if !is_same_file(&status, &statat(&entry.directory, &entry.name, AtFlags::SYMLINK_NOFOLLOW)?) {
        return Err(io::Error::other("another process has just replaced it"));
    }
    Ok(Target::Regular(Some(file)))
}

fn to_error(path: &Path, error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::AlreadyExists => Error::Exists { path: path.into() },
        _ => Error::Write { path: path.into(), error },
    }
}

impl OutputFile {
    /// Fails as [`Self::create`] would because of what `path` holds, and changes nothing.
    pub fn check_path(path: &Path, if_exists: IfExists, visibility: Visibility) -> Result<()> {
        let target = resolve_entry(path).and_then(|entry| inspect_entry(&entry, if_exists, visibility));
        target.map(drop).map_err(|error| to_error(path, error))
    }

    /// Opens `path` for writing. An existing file keeps its content until the first write, or if it is
    /// [private](Visibility::Private), until [`Self::publish`].
    pub fn create(path: &Path, if_exists: IfExists, visibility: Visibility) -> Result<Self> {
        let opened = Self::open(path, if_exists, visibility).or_else(|error| match error.kind() {
            // Another process has created it since it was found absent.
            io::ErrorKind::AlreadyExists => Self::open(path, if_exists, visibility),
            _ => Err(error),
        });
        opened.map_err(|error| to_error(path, error))
    }

    fn open(path: &Path, if_exists: IfExists, visibility: Visibility) -> io::Result<Self> {
        let entry = resolve_entry(path)?;
        let write_flags = OFlags::WRONLY | OFlags::APPEND;
        let create_new = |name: &OsStr| {
            let mode = if visibility == Visibility::Private { 0o600 } else { 0o666 };
            let file = open_entry(&entry, name, write_flags | OFlags::CREATE | OFlags::EXCL, mode)?;
            lock_file(&file, if_exists).map(|()| file)
        };
        let (file, state) = match inspect_entry(&entry, if_exists, visibility)? {
            Target::Absent => (create_new(&entry.name)?, State::Created),
            Target::Stream => {
                let is_descriptor =
                    entry.status.is_some_and(|status| FileType::from_raw_mode(status.st_mode).is_symlink());
                let flags = if is_descriptor { write_flags } else { write_flags | OFlags::NOFOLLOW };
                (open_entry(&entry, &entry.name, flags, 0)?, State::Stream)
            }
            Target::Regular(Some(file)) if visibility == Visibility::Default || if_exists == IfExists::Append => {
                (file, State::Reused { needs_truncation: if_exists != IfExists::Append })
            }
            Target::Regular(previous) => {
                let unique = format!(".unhalted-{}-{:x}.tmp", std::process::id(), unhalted_sys::monotonic_ns());
                (create_new(unique.as_ref())?, State::Replacing { temporary_name: unique.into(), _previous: previous })
            }
        };
        Ok(Self { path: path.into(), entry, file, state })
    }

    /// Returns the path that it was created with.
    pub fn get_path(&self) -> &Path {
        &self.path
    }

    /// Writes all of `bytes`, and fails if the file has been removed.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes).and_then(|()| self.check_linked()).map_err(|error| to_error(&self.path, error))
    }

    fn check_linked(&self) -> io::Result<()> {
        if !matches!(self.state, State::Stream) && fstat(&self.file)?.st_nlink == 0 {
            return Err(io::Error::other("it was removed while it was being written"));
        }
        Ok(())
    }

    /// Replaces the previous file, if there is one. After success, this file exists.
    pub fn publish(&mut self) -> Result<()> {
        let mut publish = || {
            self.check_linked()?;
            if let State::Replacing { temporary_name, .. } = &self.state {
                renameat(&self.entry.directory, temporary_name, &self.entry.directory, &self.entry.name)?;
                self.state = State::Created;
            }
            Ok(())
        };
        publish().map_err(|error| to_error(&self.path, error))
    }

    /// Gives a published file another name in its directory. Fails if that name is taken.
    pub fn rename(&mut self, name: &OsStr) -> Result<()> {
        let (directory, path) = (&self.entry.directory, self.path.with_file_name(name));
        // Not every file system has RENAME_NOREPLACE.
        Self::check_path(&path, IfExists::Refuse, Visibility::Private)?;
        renameat(directory, &self.entry.name, directory, name).map_err(|error| to_error(&path, error.into()))?;
        (self.entry.name, self.path) = (name.into(), path);
        Ok(())
    }

    /// Removes the file, if its name still refers to it.
    pub fn remove(&self) -> io::Result<()> {
        let name = match &self.state {
            State::Stream => return Ok(()),
            State::Replacing { temporary_name, .. } => temporary_name,
            State::Created | State::Reused { .. } => &self.entry.name,
        };
        if is_same_file(&fstat(&self.file)?, &statat(&self.entry.directory, name, AtFlags::SYMLINK_NOFOLLOW)?) {
            unlinkat(&self.entry.directory, name, AtFlags::empty())?;
        }
        Ok(())
    }

    /// Removes what this process has created, after a failure. A file that existed before stays.
    pub fn discard(&self) {
        if !matches!(self.state, State::Reused { .. }) {
            let _ = self.remove();
        }
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let State::Reused { needs_truncation: needs_truncation @ true } = &mut self.state {
            self.file.set_len(0)?;
            *needs_truncation = false;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if matches!(self.state, State::Replacing { .. }) {
            self.discard();
        }
    }
}
