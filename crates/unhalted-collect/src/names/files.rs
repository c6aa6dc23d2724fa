//! Reads the files of container runtimes, whose type, size and content are untrusted.

use rustix::fs::{Mode, OFlags};
use serde::de::DeserializeOwned;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

pub const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_DIRECTORY_ENTRY_COUNT: usize = 16_384;
/// The limit of Kubernetes for a pod's name.
const MAX_NAME_BYTES: usize = 253;

/// Returns the content of `path`; `None` unless it is a regular file of at most `MAX_FILE_BYTES`.
pub fn read_regular_file(path: &Path) -> Option<Vec<u8>> {
    let is_valid = |metadata: &fs::Metadata| metadata.is_file() && metadata.len() <= MAX_FILE_BYTES;
    // Opening a device can have side effects. The flags and the second check cover a file that is replaced meanwhile.
    fs::symlink_metadata(path).ok().filter(is_valid)?;
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let length = file.metadata().ok().filter(is_valid)?.len();
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&read_regular_file(path)?).ok()
}

/// Returns the names in `directory`; none if it is unreadable.
pub fn iter_file_names(directory: &Path) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(directory).into_iter().flatten().take(MAX_DIRECTORY_ENTRY_COUNT).flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

/// Truncates `text` to `MAX_NAME_BYTES`. Returns `None` if it is empty.
pub fn limit_name(text: &str) -> Option<Arc<str>> {
    (!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_NAME_BYTES)].into())
}
