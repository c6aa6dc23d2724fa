//! Several recordings on one time axis, which starts with the earliest of them.

use crate::bins::BinGrid;
use crate::resampler::{Interval, Resampler};
use std::cmp::Reverse;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;
use unhalted_format::{Missing, Recording, align_recordings, read_description};
use unhalted_model::{Description, Error, Nanos, Rank, Result};

/// Recordings that are read together, such as those of a job's ranks.
#[derive(Debug)]
pub struct Recordings {
    files: Vec<Recording>,
    origin_unix_ns: u64,
}

/// How to resample recordings into intervals.
#[derive(Clone, Debug)]
pub struct Cut {
    /// The length of each interval. Intervals are aligned to the start of `time`.
    pub interval: Nanos,
    /// The part of the time axis to read.
    pub time: Range<Nanos>,
    /// Whether samples list the threads that ran.
    pub tasks: bool,
}

impl Cut {
    /// Selects all of the time in steps of `interval`, without tasks.
    pub fn every(interval: Duration) -> Self {
        Self { interval: interval.into(), time: Nanos::ZERO..Nanos(u64::MAX), tasks: false }
    }

    /// Returns how much of `self.time` lies before `time`, from 0 to 1.
    #[doc(hidden)]
    pub fn get_progress(&self, time: Nanos) -> f64 {
        (time - self.time.start).percent_of(self.time.end - self.time.start) / 100.0
    }
}

/// Returns the recordings in `directory` whose names begin with `prefix`.
fn list_recordings(directory: &Path, prefix: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for entry in Path::new(".").join(directory).read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name.to_string_lossy().starts_with(prefix) && name.to_string_lossy().to_lowercase().ends_with(".uhr") {
            paths.push(directory.join(name));
        }
    }
    paths
}

/// Returns the files of the latest job that was recorded as `path`. An earlier job with more ranks leaves some behind.
fn find_rank_files(path: &Path) -> Option<Vec<PathBuf>> {
    let stem = Rank::get_file_stem(path);
    let paths = list_recordings(stem.parent()?, &format!("{}.rank", stem.file_name()?.display()));
    let read_start_and_job_size = |path: &PathBuf| {
        let description = read_description(path)?;
        Some((description.start_unix_ns, description.rank.and_then(|rank| rank.size)))
    };
    let jobs: Vec<_> = paths.iter().map(read_start_and_job_size).collect();
    let latest_size = jobs.iter().flatten().max().map(|(_, size)| *size);
    let selected = paths.into_iter().zip(jobs).filter(|(_, job)| job.is_none_or(|(_, size)| Some(size) == latest_size));
    Some(selected.map(|(path, _)| path).collect())
}

/// Expands a directory to its recordings, and a name that was given to `record` under a launcher to the ranks' files.
fn expand_path(path: &Path) -> Vec<PathBuf> {
    let paths = if path.exists() { path.is_dir().then(|| list_recordings(path, "")) } else { find_rank_files(path) };
    paths.filter(|paths| !paths.is_empty()).unwrap_or_else(|| vec![path.into()])
}

impl Recordings {
    /// As [`Self::open`], where a directory stands for the recordings in it, and `run.uhr` for its ranks' files.
    pub fn find(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::open(&paths.iter().flat_map(|path| expand_path(path.as_ref())).collect::<Vec<_>>())
    }

    /// Opens `paths`, and sorts the files by rank. A recording that is named twice counts once.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let mut files = paths.iter().map(Recording::open).collect::<Result<Vec<_>>>()?;
        let get_identity = |file: &Recording| {
            let Description { rank, start_unix_ns, machine, .. } = file.description();
            (rank.as_ref().map(|rank| rank.rank), *start_unix_ns, machine.hostname.clone())
        };
        files.sort_by_key(|file| (get_identity(file), Reverse(file.time().end)));
        files.dedup_by_key(|file| get_identity(file));
        let starts = files.iter().map(|file| file.description().start_unix_ns);
        let origin_unix_ns = starts.min().ok_or_else(|| Error::bad_value("", "names no recording"))?;
        align_recordings(&mut files, origin_unix_ns);
        Ok(Self { files, origin_unix_ns })
    }

    /// Returns the recordings. [`Interval::file`] is an index among them.
    pub fn files(&self) -> &[Recording] {
        &self.files
    }

    /// Returns a message for each truncated file, and for each damaged range that reading has found so far.
    pub fn collect_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for file in &self.files {
            let name = file.path().display();
            for Missing { time } in file.missing() {
                let [start, end] = [time.start, time.end].map(Nanos::in_seconds);
                warnings.push(format!("{name} is damaged: {start} to {end} is missing"));
            }
            if !file.is_closed() {
                let end = file.time().end.in_seconds();
                warnings
                    .push(format!("{name} was cut short, or is still being written: anything after {end} is missing"));
            }
        }
        warnings
    }

    /// Returns the start of the time axis, in Unix time.
    pub fn origin_unix_ns(&self) -> u64 {
        self.origin_unix_ns
    }

    /// Returns the end of the last recording.
    pub fn end(&self) -> Nanos {
        self.files.iter().map(|file| file.time().end).max().unwrap_or_default()
    }

    /// Returns the recorded time between `from` and `to`, which default to its start and end. Fails if there is none.
    pub fn between(&self, from: Option<Nanos>, to: Option<Nanos>) -> Result<Range<Nanos>> {
        let from = from.unwrap_or_default();
        let end = self.end();
        if let Some(to) = to.filter(|to| *to <= from) {
            return Err(Error::bad_value(&to.in_seconds(), format!("is not after the start, {}", from.in_seconds())));
        }
        if from > Nanos::ZERO && from >= end {
            return Err(Error::bad_value(
                &from.in_seconds(),
                format!("is past the recording's end, {}", end.in_seconds()),
            ));
        }
        Ok(from..to.unwrap_or(end).min(end))
    }

    /// Returns the intervals of all recordings in time order. A damaged range gives intervals with no usage.
    pub fn intervals(&self, cut: &Cut) -> impl Iterator<Item = Result<Interval>> + use<'_> {
        let create_resampler = |(index, file)| Resampler::new(index, file, cut, self.origin_unix_ns);
        let mut resamplers: Vec<_> = self.files.iter().enumerate().map(create_resampler).collect();
        let grid = BinGrid { origin: cut.time.start.into(), step: cut.interval.max(Nanos(1)) };
        let mut end = grid.origin;
        let mut next_index = resamplers.len();
        std::iter::from_fn(move || {
            loop {
                if next_index == resamplers.len() {
                    // Recordings can be days apart, so intervals that none of them covers are skipped.
                    let start = resamplers.iter().filter_map(Resampler::get_next_start).min()?;
                    end = grid.get_range(grid.get_index(start)).end;
                    next_index = 0;
                }
                let resampler = &mut resamplers[next_index];
                next_index += 1;
                if resampler.get_next_start().is_some_and(|start| start < end) {
                    return Some(resampler.read_interval(end));
                }
            }
        })
    }
}
