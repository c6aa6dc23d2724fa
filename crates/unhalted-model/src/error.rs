//! The error types.

use crate::{CpuSet, Source};
use std::io;
use std::path::PathBuf;

/// The result type of this library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error of this library. Its message can be shown to the user.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    #[error("{part:?} {problem}")]
    BadValue { part: String, problem: String },
    #[error("bad root {}: {problem}", root.display())]
    BadRoot { root: PathBuf, problem: String },
    #[error("no such CPU online: {missing} (online: {online})")]
    NoSuchCpu { missing: CpuSet, online: CpuSet },
    #[error("source {name} does not work here: {why}")]
    SourceUnavailable { name: Source, why: Unavailable },
    #[error("cannot read {}: {error}", path.display())]
    Read { path: PathBuf, error: io::Error },
    #[error("{} {problem}", path.display())]
    BadRecording { path: PathBuf, problem: String },
    #[error("{} exists", path.display())]
    Exists { path: PathBuf },
    #[error("cannot write {}: {error}", path.display())]
    Write { path: PathBuf, error: io::Error },
    #[error("too many open files: each event takes one for each CPU or thread; raise the hard limit (ulimit -Hn)")]
    OutOfFiles,
    #[error("{0}")]
    Misuse(&'static str),
    #[error("the event set belongs to one thread and cannot be used from another thread")]
    WrongThread,
    #[error("the counters were opened before a fork and belong to the parent process; create new ones in the child")]
    AfterFork,
    #[error("{call} failed: {error}")]
    System { call: &'static str, error: io::Error },
}

impl Error {
    /// Returns whether the caller's input caused the error, as opposed to the system.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::BadValue { .. } | Self::BadRoot { .. } | Self::NoSuchCpu { .. })
    }

    #[doc(hidden)]
    pub fn bad_value(part: &str, problem: impl Into<String>) -> Self {
        Self::BadValue { part: part.to_owned(), problem: problem.into() }
    }
}

/// The reason that a source or an event is unavailable on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unavailable {
    /// The cause.
    pub reason: String,
    /// A hint: the smallest change that would make it available, if there is one.
    pub cure: Option<String>,
}

impl Unavailable {
    #[doc(hidden)]
    pub fn from_reason(reason: impl ToString) -> Self {
        Self { reason: reason.to_string(), cure: None }
    }

    #[doc(hidden)]
    pub fn with_cure(self, cure: impl Into<String>) -> Self {
        Self { cure: Some(cure.into()), ..self }
    }
}

impl std::fmt::Display for Unavailable {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.reason)?;
        if let Some(cure) = &self.cure {
            write!(f, ". Cure: {cure}")?;
        }
        Ok(())
    }
}

/// Returns a suffix for an error message that lists up to three `names` similar to `requested`; empty if none is.
pub fn suggest_names(requested: &str, names: impl Iterator<Item = String>) -> String {
    const MIN_SIMILARITY: f64 = 0.8;
    let requested = requested.to_ascii_lowercase();
    let mut candidates = Vec::new();
    for name in names {
        let lowercase = name.to_ascii_lowercase();
        let similarity = lowercase.split('/').map(|part| strsim::jaro_winkler(&requested, part)).fold(0.0, f64::max);
        if similarity > MIN_SIMILARITY {
            candidates.push((similarity, name));
        }
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    candidates.dedup();
    let closest: Vec<_> = candidates.into_iter().take(3).map(|(_, name)| name).collect();
    if closest.is_empty() { String::new() } else { format!(" (near: {})", closest.join(", ")) }
}
