//! The directory that holds `proc/` and `sys/`, and all reading of files in it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use unhalted_model::{CpuSet, Error, Result};

/// Far above the largest expected file, `/proc/schedstat` on 8,192 CPUs.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The directory that contains `proc/` and `sys/`: `/`, a host's root mounted into a container, or a snapshot.
#[derive(Clone, Debug)]
pub struct Root {
    path: PathBuf,
    is_live: bool,
}

impl Default for Root {
    /// Returns `/`, the root of the running system.
    fn default() -> Self {
        Self { path: "/".into(), is_live: true }
    }
}

impl Root {
    /// Checks that `path` holds a procfs, or a copy of `proc/stat`.
    pub fn new(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let create_error = |problem: String| Error::BadRoot { root: path.clone(), problem };
        if !fs::metadata(&path).map_err(|error| create_error(error.to_string()))?.is_dir() {
            return Err(create_error("not a directory".into()));
        }
        let is_live = rustix::fs::statfs(path.join("proc")).is_ok_and(|fs| fs.f_type == rustix::fs::PROC_SUPER_MAGIC);
        // A procfs that is mounted with `subset=pid` has only processes.
        if !is_live {
            fs::metadata(path.join("proc/stat")).map_err(|error| create_error(format!("proc/stat: {error}")))?;
        }
        Ok(Self { path, is_live })
    }

    /// Treats the snapshot at `path` as the running kernel's files, for use with the simulated counters.
    #[cfg(test)]
    pub(crate) fn assume_live(path: &Path) -> Self {
        Self { path: path.into(), is_live: true }
    }

    /// Returns the directory's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns whether these are the running kernel's files, as opposed to a snapshot.
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    pub(crate) fn join(&self, file: impl AsRef<Path>) -> PathBuf {
        self.path.join(file)
    }

    pub(crate) fn has(&self, file: &str) -> bool {
        self.join(file).exists()
    }

    pub(crate) fn read_bytes(&self, file: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(1024);
        read_file(&self.join(file), &mut bytes).ok().map(|()| bytes)
    }

    /// Reads `file` and trims white space; `None` if it is missing or blank.
    pub(crate) fn read_text(&self, file: &str) -> Option<String> {
        let bytes = self.read_bytes(file)?;
        let text = String::from_utf8_lossy(&bytes);
        Some(text.trim_matches(|c: char| c.is_whitespace() || c == '\0').to_owned()).filter(|text| !text.is_empty())
    }

    pub(crate) fn read_parsed<T: std::str::FromStr>(&self, file: &str) -> Option<T> {
        self.read_text(file)?.parse().ok()
    }

    /// Returns the first of `options` that is on the kernel command line.
    pub(crate) fn find_boot_option(&self, options: &[&'static str]) -> Option<&'static str> {
        let cmdline = self.read_text("proc/cmdline")?;
        options.iter().copied().find(|option| cmdline.split_whitespace().any(|word| word == *option))
    }

    /// Reads CPUs from the file `list`, or else from the file `mask`, which is all that old kernels have.
    pub(crate) fn read_cpus(&self, list: &str, mask: &str) -> Option<CpuSet> {
        self.read_parsed(list).or_else(|| CpuSet::from_mask(&self.read_text(mask)?))
    }

    fn iter_entries(&self, directory: &str) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(self.join(directory)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }

    /// Returns the sorted names in `directory`.
    pub(crate) fn list_names(&self, directory: &str) -> Vec<String> {
        let mut names: Vec<_> = self.iter_entries(directory).collect();
        names.sort_unstable();
        names
    }

    /// Returns the numbers of the entries of `directory` that are named `prefix` and a number, in no particular order.
    pub(crate) fn list_numbered(&self, directory: &str, prefix: &str) -> Vec<u32> {
        self.iter_entries(directory).filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).collect()
    }

    #[doc(hidden)]
    pub fn open_cached(&self, file: &str) -> Result<CachedFile> {
        let path = self.join(file);
        // A snapshot's files may be replaced between reads, so only the kernel's files stay open.
        match self.is_live.then(|| File::open(&path)).transpose() {
            Ok(open_file) => Ok(CachedFile { path, open_file, buffer: Vec::new() }),
            Err(error) => Err(Error::Read { path, error }),
        }
    }
}

fn read_file(path: &Path, buffer: &mut Vec<u8>) -> io::Result<()> {
    buffer.clear();
    if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(buffer)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("the file size is over the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(())
}

/// A file that is read repeatedly, with its descriptor and buffer reused.
pub struct CachedFile {
    path: PathBuf,
    open_file: Option<File>,
    buffer: Vec<u8>,
}

impl CachedFile {
    pub fn read(&mut self) -> Result<&[u8]> {
        let length = match &self.open_file {
            Some(file) => reread_file(file, &mut self.buffer),
            None => read_file(&self.path, &mut self.buffer).map(|()| self.buffer.len()),
        };
        Ok(&self.buffer[..length.map_err(|error| Error::Read { path: self.path.clone(), error })?])
    }
}

fn reread_file(file: &File, buffer: &mut Vec<u8>) -> io::Result<usize> {
    let mut length = 0;
    loop {
        if length == buffer.len() {
            buffer.resize((2 * length).max(4096), 0);
        }
        match file.read_at(&mut buffer[length..], length as u64)? {
            0 => return Ok(length),
            // The kernel returns a short read only before a line that does not fit its page, and the lines of these
            // files are far shorter than half a page. So this is the whole file.
            read_length if length == 0 && read_length < 2_048 => return Ok(read_length),
            read_length => length += read_length,
        }
    }
}
