//! `unhalted diff`: compares two recordings, or two sets of runs.

use crate::args::Format;
use crate::input;
use crate::progress::Progress;
use crate::views::report::diff;
use anyhow::Result;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use unhalted_analysis::{Recordings, Report, ReportOptions};
use unhalted_model::Error;

/// Compare two recordings or two sets of runs, and separate significant changes from noise
#[derive(clap::Args)]
#[command(
    override_usage = "unhalted diff [OPTIONS] <A> <B>\n       unhalted diff [OPTIONS] <A>... --vs <B>...",
    after_help = "Examples:
  unhalted diff before.uhr after.uhr
  unhalted diff old-job/ new-job/             directories of rank files
  unhalted diff old/*.uhr --vs new/*.uhr      several runs on each side
  unhalted diff before.uhr after.uhr --format json"
)]
pub struct Args {
    /// The runs A and B, or with --vs the runs of side A. A run is a recording, or a directory of one job's recordings
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,

    /// The runs of side B. The noise is then the variation between runs
    #[arg(long, value_name = "RUN", num_args = 1..)]
    vs: Vec<PathBuf>,

    /// List every process, instead of only the significant and the largest differences
    #[arg(short, long)]
    all: bool,

    /// The output format; json prints one object
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "table")]
    format: Format,
}

impl Args {
    fn split_sides(&self) -> Result<[&[PathBuf]; 2], Error> {
        let (path, problem) = match (&self.runs[..], &self.vs[..]) {
            ([_, _], []) => return Ok([&self.runs[..1], &self.runs[1..]]),
            ([path], []) => (path, "needs a second recording to be compared with: unhalted diff A B"),
            ([_, _, path, ..], []) => (path, "is a third run; separate the sides: unhalted diff A1 A2 --vs B1 B2"),
            ([path], [_, _, ..]) | ([_, _, ..], [path]) => {
                (path, "is the only run on its side; give at least 2 runs on each side of --vs, or 1 on each")
            }
            _ => return Ok([&self.runs, &self.vs]),
        };
        Err(Error::bad_value(&path.to_string_lossy(), problem))
    }
}

/// Opens each of `paths` as one run, and checks that they can be repetitions of each other.
fn open_runs(paths: &[PathBuf]) -> Result<Vec<Recordings>, Error> {
    let list_ranks = |run: &Recordings| -> BTreeSet<_> {
        run.files().iter().filter_map(|file| Some(file.description().rank.as_ref()?.rank)).collect()
    };
    let mut runs: Vec<Recordings> = Vec::new();
    let mut real_paths = BTreeSet::new();
    for path in paths {
        let run = input::open_recordings(std::slice::from_ref(path))?;
        if !real_paths.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            let problem = "is on one side twice, which would understate the variation between runs";
            return Err(Error::bad_value(&path.to_string_lossy(), problem));
        }
        if runs.first().is_some_and(|first| list_ranks(first) != list_ranks(&run)) {
            let problem =
                "has different ranks from the first run of its side; pass a directory of rank files for each run";
            return Err(Error::bad_value(&path.to_string_lossy(), problem));
        }
        runs.push(run);
    }
    Ok(runs)
}

pub fn run(args: &Args) -> Result<()> {
    let paths = args.split_sides()?;
    let runs = [open_runs(paths[0])?, open_runs(paths[1])?];
    let run_count = runs[0].len() + runs[1].len();
    let mut progress = Progress::new(true);
    let mut reports = Vec::new();
    for (index, recordings) in runs.iter().flatten().enumerate() {
        let time = recordings.between(None, None)?;
        let options = ReportOptions { time, keeps_state_totals: true, ..ReportOptions::default() };
        reports.push(Report::build(recordings, &options, |fraction| {
            progress.show_fraction("reading", (index as f64 + fraction) / run_count as f64)
        })?);
    }
    drop(progress);
    for recordings in runs.iter().flatten() {
        input::print_warnings(recordings);
    }
    let (before_reports, after_reports) = reports.split_at(runs[0].len());
    let sides = [
        diff::Side { paths: paths[0], runs: &runs[0], reports: before_reports },
        diff::Side { paths: paths[1], runs: &runs[1], reports: after_reports },
    ];
    Ok(io::stdout().write_all(&diff::render(&sides, args.format, args.all)?)?)
}
