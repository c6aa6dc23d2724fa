//! Options and helpers for the commands that read recordings.

use crate::{limits, text};
use std::ops::Range;
use std::path::PathBuf;
use unhalted_analysis::Recordings;
use unhalted_model::{Nanos, parse_offset};

#[derive(clap::Args)]
pub struct RangeArgs {
    /// Start at this offset from the start of the recording
    #[arg(long, value_name = "TIME", value_parser = parse_offset, allow_hyphen_values = true)]
    from: Option<Nanos>,

    /// End at this offset from the start of the recording
    #[arg(long, value_name = "TIME", value_parser = parse_offset, allow_hyphen_values = true)]
    to: Option<Nanos>,
}

impl RangeArgs {
    pub fn resolve_range(&self, recordings: &Recordings) -> unhalted_model::Result<Range<Nanos>> {
        recordings.between(self.from, self.to)
    }
}

pub fn open_recordings(paths: &[PathBuf]) -> unhalted_model::Result<Recordings> {
    limits::raise_open_files();
    Recordings::find(paths)
}

/// Prints the warnings about missing data that have accumulated while `recordings` were read.
pub fn print_warnings(recordings: &Recordings) {
    text::print_notices(recordings.collect_warnings());
}
