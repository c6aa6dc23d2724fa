//! `unhalted export`: converts recordings to a table or a trace.

use crate::args::clamp_interval;
use crate::input::{self, RangeArgs};
use crate::output::Destination;
use crate::progress::Progress;
use crate::text;
use crate::views::export::parquet::ParquetTable;
use crate::views::export::perfetto;
use crate::views::table::RowWriter;
use anyhow::{Context, Result, bail};
use clap::ArgGroup;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;
use unhalted_analysis::Cut;
use unhalted_analysis::table::Content;
use unhalted_model::parse_duration;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A header, then comma-separated rows
    Csv,
    /// One JSON object per line
    #[value(alias = "jsonl", alias = "ndjson")]
    Json,
    /// For DuckDB, Spark, pandas or Polars
    #[value(alias = "pq")]
    Parquet,
    /// A trace for ui.perfetto.dev, with a track for each CPU and thread
    #[value(alias = "pftrace", alias = "perfetto-trace")]
    Perfetto,
}

/// Convert recordings to CSV, JSON lines, Parquet or a Perfetto trace
#[derive(clap::Args)]
#[command(group = ArgGroup::new("content"), after_help = "Examples:
  unhalted export unhalted.uhr --format csv -i 10ms     a row for each CPU and interval
  unhalted export unhalted.uhr --tasks -i 1s --format json
  unhalted export unhalted.uhr --slices --from 1.5s --to 1.6s
  unhalted export run.rank*.uhr -o run.parquet          a whole job, on one time axis
  unhalted export unhalted.uhr --format perfetto -o trace.pftrace")]
pub struct Args {
    /// The recordings, or directories of them
    #[arg(value_name = "FILE", default_value = super::DEFAULT_RECORDING)]
    files: Vec<PathBuf>,

    /// The output format [default: from the extension of -o, else csv]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    format: Option<Format>,

    /// The interval length, at least 1us [default: the recording's]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    interval: Option<Duration>,

    #[command(flatten)]
    range: RangeArgs,

    /// A row for each thread, CPU and interval
    #[arg(long, group = "content")]
    tasks: bool,

    /// A row for each time slice of a thread, from switch-in to switch-out
    #[arg(long, group = "content", conflicts_with = "interval")]
    slices: bool,

    /// A row for each counter, CPU and interval
    #[arg(long, group = "content")]
    counters: bool,

    /// A row for each metric of `record -M`, CPU and interval
    #[arg(long, group = "content")]
    metrics: bool,

    /// A row for each mark, throttling period and data loss
    #[arg(long, group = "content", conflicts_with = "interval")]
    marks: bool,

    /// A row for each time range that a thread spent in one state, with its waker and wait channel
    #[arg(long, group = "content", conflicts_with = "interval")]
    states: bool,

    /// A row for each IRQ or softirq, CPU and interval
    #[arg(long, group = "content")]
    interrupts: bool,

    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Replace the --output file if it exists
    #[arg(long, short = 'f', visible_alias = "force", requires = "output")]
    overwrite: bool,
}

impl Args {
    fn get_content(&self) -> Content {
        match self {
            Self { tasks: true, .. } => Content::Tasks,
            Self { slices: true, .. } => Content::Slices,
            Self { counters: true, .. } => Content::Counters,
            Self { metrics: true, .. } => Content::Metrics,
            Self { marks: true, .. } => Content::Marks,
            Self { states: true, .. } => Content::States,
            Self { interrupts: true, .. } => Content::Interrupts,
            _ => Content::Cpus,
        }
    }
}

/// Returns the format from `--format`, or else from the extension of `--output`.
fn select_format(args: &Args) -> Result<Format> {
    const COMPRESSED_EXTENSIONS: [&str; 7] = ["gz", "zst", "xz", "bz2", "lz4", "zip", "br"];
    /// These extensions, and numeric ones, select the default format.
    const GENERIC_EXTENSIONS: [&str; 6] = ["txt", "dat", "data", "out", "log", "tmp"];
    let extension = args.output.as_ref().and_then(|path| path.extension()).unwrap_or_default();
    let extension = extension.to_string_lossy().to_ascii_lowercase();
    if COMPRESSED_EXTENSIONS.contains(&&*extension) {
        bail!("export does not write .{extension} files; pipe its output to the compressor, or use .parquet");
    }
    let is_generic = GENERIC_EXTENSIONS.contains(&&*extension) || extension.bytes().all(|byte| byte.is_ascii_digit());
    let inferred_format = clap::ValueEnum::from_str(&extension, true).ok().or(is_generic.then_some(Format::Csv));
    args.format.or(inferred_format).with_context(|| {
        format!("export does not write .{extension} files; use .csv, .json, .parquet or .pftrace, or add --format")
    })
}

pub fn run(args: &Args) -> Result<()> {
    Destination::check(args.output.as_deref(), args.overwrite)?;
    let format = select_format(args)?;
    let content = args.get_content();
    if format == Format::Perfetto && content != Content::Cpus {
        bail!(
            "--tasks, --slices, --counters, --metrics, --marks, --states and --interrupts do not apply to a Perfetto trace, which always has the slices, the thread states, the marks and the load"
        );
    }
    let recordings = input::open_recordings(&args.files)?;
    let time = args.range.resolve_range(&recordings)?;
    let interval = content.resolve_interval(&recordings, args.interval.map(Into::into))?;
    if let Some(requested_interval) = args.interval {
        let (_, warning) = clamp_interval(interval.into(), requested_interval, "this recording's source");
        text::print_notices(warning);
    }
    let options = Cut { interval, time, tasks: content == Content::Tasks };

    let is_terminal = args.output.is_none() && std::io::stdout().is_terminal();
    if is_terminal && matches!(format, Format::Parquet | Format::Perfetto) {
        bail!("the --format is not text, and standard output is a terminal; name a file with -o");
    }
    let mut out = Destination::open(args.output.as_deref(), args.overwrite)?;
    let mut progress = Progress::new(!is_terminal);
    let mut on_progress = |fraction| progress.show_fraction("exporting", fraction);
    let columns = content.list_columns(&recordings);
    let write_result = match format {
        Format::Perfetto => perfetto::write(&recordings, &options, &mut out, &mut on_progress),
        Format::Parquet => {
            content.write(&recordings, &options, &mut ParquetTable::new(&columns, &mut out)?, &mut on_progress)
        }
        Format::Csv | Format::Json => {
            let mut writer = RowWriter::new(&columns, format == Format::Json, &mut out);
            content.write(&recordings, &options, &mut writer, &mut on_progress)
        }
    };
    drop(progress);
    out.finish(write_result)?;
    input::print_warnings(&recordings);
    Ok(())
}
