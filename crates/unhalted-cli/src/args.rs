//! Options that several commands share.

use crate::text::format_duration;
use std::path::PathBuf;
use std::time::Duration;
use unhalted_collect::{RecordOptions, Root};
use unhalted_model::Source;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Aligned columns
    Table,
    /// One JSON object per line
    Json,
    /// A header, then comma-separated rows
    Csv,
}

/// The value of `--source`. `None` means `auto`.
#[derive(Clone, Copy)]
pub struct SourceChoice(pub Option<Source>);

fn parse_source(text: &str) -> unhalted_model::Result<SourceChoice> {
    Ok(SourceChoice(if text.trim().eq_ignore_ascii_case("auto") { None } else { Some(text.parse()?) }))
}

#[derive(clap::Args)]
pub struct MachineArgs {
    /// The source of busy time: auto, bpf, perf, idle-clock, cpuacct, schedstat or ticks
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = parse_source)]
    pub source: SourceChoice,

    /// The directory that contains proc/ and sys/, such as a host mount in a container, or a snapshot
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
}

impl MachineArgs {
    pub fn open_root(&self) -> unhalted_model::Result<Root> {
        Root::new(&self.root)
    }
}

#[derive(clap::Args)]
pub struct EventArgs {
    /// Events to count, in perf's syntax, or `none` [default: cycles and instructions, if there is a PMU]
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
}

impl EventArgs {
    /// Returns the default `RecordOptions` with the events of `--event`.
    pub fn to_record_options(&self) -> RecordOptions {
        let events = self.events.join(",");
        let is_disabled = events.trim().eq_ignore_ascii_case("none");
        RecordOptions {
            events: (!self.events.is_empty() && !is_disabled).then_some(events),
            counts_by_default: !is_disabled,
            ..RecordOptions::default()
        }
    }
}

/// Raises `interval` to at least `min_interval`. Also returns a warning that names `source` if it was raised.
pub fn clamp_interval(min_interval: Duration, interval: Duration, source: &str) -> (Duration, Option<String>) {
    if interval >= min_interval {
        return (interval, None);
    }
    let warning =
        format!("{source} cannot resolve {}; using {}", format_duration(interval), format_duration(min_interval));
    (min_interval, Some(warning))
}

pub fn parse_count(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().ok().filter(|count| *count > 0).ok_or("expected an integer above zero")
}
