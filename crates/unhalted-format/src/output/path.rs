//! Resolves an output path one component at a time, so that no other user's symlink can redirect the write.

use rustix::fs::{CWD, FileType, Mode, OFlags, Stat, fstat, fstatfs, openat, readlinkat};
use rustix::io::Errno;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use unhalted_sys::namespace;

/// The kernel's own limit.
const MAX_SYMLINKS: usize = 40;
/// How a user namespace shows the owners that it does not map, root among them.
const OVERFLOW_UID: u32 = 65_534;

/// A directory entry that is not a symlink, or that is one of procfs's links to an open descriptor.
#[derive(Debug)]
pub struct Entry {
    pub directory: OwnedFd,
    pub name: OsString,
    /// `None` if it does not exist.
    pub status: Option<Stat>,
}

/// Whether `uid` is root, this process's user, or the user who ran it with sudo.
pub fn is_trusted_owner(uid: u32) -> bool {
    let own_uid = rustix::process::geteuid().as_raw();
    let is_sudo_user = || own_uid == 0 && std::env::var("SUDO_UID").is_ok_and(|text| text.parse() == Ok(uid));
    uid == 0 || uid == own_uid || is_sudo_user() || (uid == OVERFLOW_UID && !namespace::is_in_initial("user"))
}

fn push_components(pending: &mut Vec<OsString>, path: &Path) {
    pending.extend(path.components().rev().map(|component| component.as_os_str().to_owned()));
}

/// Follows symlinks of trusted owners. An ordinary user also follows anyone's link to a directory, as shared project
/// directories need.
pub fn resolve_entry(path: &Path) -> io::Result<Entry> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    if path.file_name().is_none() || path.as_os_str().as_bytes().ends_with(b"/") {
        return Err(Errno::ISDIR.into());
    }
    let mut directory = openat(CWD, if path.is_absolute() { "/" } else { "." }, flags, Mode::empty())?;
    let (mut pending, mut link_count) = (Vec::new(), 0);
    push_components(&mut pending, path);
    while let Some(name) = pending.pop() {
        let is_last = pending.is_empty();
        let opened = match openat(&directory, &name, flags | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOENT) if is_last => return Ok(Entry { directory, name, status: None }),
            opened => opened?,
        };
        let status = fstat(&opened)?;
        let is_link = FileType::from_raw_mode(status.st_mode) == FileType::Symlink;
        if is_link && fstatfs(&opened)?.f_type != rustix::fs::PROC_SUPER_MAGIC {
            if !is_trusted_owner(status.st_uid) && (is_last || rustix::process::geteuid().is_root()) {
                let problem = format!("{} is a symlink that belongs to user {}", name.display(), status.st_uid);
                return Err(io::Error::other(problem));
            }
            link_count += 1;
            if link_count > MAX_SYMLINKS {
                return Err(Errno::LOOP.into());
            }
            let target = OsString::from_vec(readlinkat(&opened, "", Vec::new())?.into_bytes());
            push_components(&mut pending, &PathBuf::from(target));
        } else if is_last {
            return Ok(Entry { directory, name, status: Some(status) });
        } else {
            // Only the kernel can follow a link in procfs. Any other name must not be looked up twice.
            directory = if is_link { openat(&directory, &name, flags, Mode::empty())? } else { opened };
        }
    }
    Err(Errno::ISDIR.into())
}
