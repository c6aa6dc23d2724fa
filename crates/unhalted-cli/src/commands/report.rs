//! `unhalted report`: analyses recordings and prints the findings and the CPU usage.

use crate::args::Format;
use crate::input::{self, RangeArgs};
use crate::output::Destination;
use crate::progress::Progress;
use crate::views::report::{html, json, terminal, thread_json};
use crate::{charset, text};
use anyhow::Result;
use std::io::{self, Write};
use std::path::PathBuf;
use unhalted_analysis::{Report, ReportOptions, ThreadSelector};
use unhalted_model::CpuSet;

/// Analyse a recording: findings, and usage by CPU, process and cgroup
#[derive(clap::Args)]
#[command(after_help = "Examples:
  unhalted report unhalted.uhr                      findings, CPUs and processes on one screen
  unhalted report unhalted.uhr --html report.html   a page that zooms down to single slices
  unhalted report unhalted.uhr --task nginx         where its threads' time went, and who took it
  unhalted report unhalted.uhr --from 1.2s --to 1.4s
  unhalted report run.rank*.uhr --format json       a whole job")]
pub struct Args {
    /// The recordings, or directories of them
    #[arg(value_name = "FILE", default_value = super::DEFAULT_RECORDING)]
    files: Vec<PathBuf>,

    /// Also write a self-contained HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Replace the --html file if it exists
    #[arg(long, short = 'f', visible_alias = "force", requires = "html")]
    overwrite: bool,

    /// Include the command's arguments in the page; they are omitted by default because they may contain passwords
    #[arg(long, requires = "html")]
    html_arguments: bool,

    #[command(flatten)]
    range: RangeArgs,

    /// Report only these CPUs and the tasks on them, such as 0-3,8
    #[arg(short = 'C', long = "cpu", visible_alias = "cpus", value_name = "LIST", conflicts_with = "html")]
    cpus: Option<CpuSet>,

    /// Show where the time of these threads went: a pid, a tid, or the name of a process or a thread
    #[arg(long, value_name = "PID|NAME", conflicts_with = "cpus")]
    task: Option<String>,

    /// The same for the threads in this cgroup or below it, or in the unit, container, pod or namespace of this name
    #[arg(long, value_name = "PATH|NAME", conflicts_with = "cpus")]
    cgroup: Option<String>,

    /// Show every finding, CPU, rank, process and thread in the table format
    #[arg(short, long)]
    all: bool,

    /// The output format; json prints one object, and csv prints the findings or the selected threads
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "table")]
    format: Format,
}

pub fn run(args: &Args) -> Result<()> {
    let has_selector = args.task.is_some() || args.cgroup.is_some();
    let selector =
        has_selector.then(|| ThreadSelector::parse(args.task.as_deref(), args.cgroup.as_deref())).transpose()?;
    let recordings = input::open_recordings(&args.files)?;
    let time = args.range.resolve_range(&recordings)?;
    let page = args.html.as_deref().map(|path| Destination::open(Some(path), args.overwrite)).transpose()?;
    let mut progress = Progress::new(true);
    let options = ReportOptions {
        time,
        cpus: args.cpus.clone(),
        keeps_row_buckets: page.is_some(),
        keeps_state_totals: false,
        selector,
    };
    let report = Report::build(&recordings, &options, |fraction| progress.show_fraction("reading", fraction))
        .map_err(anyhow::Error::from);
    let report = match page {
        Some(mut page) => {
            let write_result = report.and_then(|mut report| {
                html::write_page(&mut report, &recordings, args.html_arguments, &mut page).map(|()| report)
            });
            page.finish(write_result)?
        }
        None => report?,
    };
    drop(progress);
    let output = match args.format {
        _ if args.html.as_ref().is_some_and(|path| path.as_os_str() == "-") => return Ok(()),
        Format::Table => charset::adapt_to_stdout(terminal::render(&report, &recordings, args.all)).into_bytes(),
        Format::Json => format!("{}\n", text::escape_json(&json::serialize_report(&report, &recordings))).into_bytes(),
        Format::Csv if has_selector => thread_json::format_csv_rows(&report, &recordings)?,
        Format::Csv => json::format_findings_csv(&report, &recordings)?,
    };
    if let Some(path) = &args.html {
        text::print_notice(format_args!("wrote {}", path.display()));
    }
    Ok(io::stdout().write_all(&output)?)
}
