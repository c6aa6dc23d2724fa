//! Sends the counts and the notices of `stat` to their destinations.

use super::Args;
use super::args::OutputArgs;
use super::control::open_inherited_fd;
use super::selection::Selection;
use crate::args::Format;
use crate::charset::read_env_var;
use crate::text::{self, TimeFormatter};
use crate::views::counts::{Period, PrintOptions, Printer, Style, Summary};
use anyhow::{Context, Result};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;
use unhalted_format::output::{IfExists, OutputFile, Visibility};
use unhalted_model::Rank;

/// Returns whether numbers get thousands separators. As in perf, the C locale has none. A terminal keeps them under
/// the default locale, which containers rarely change.
fn has_thousands_separators(args: &OutputArgs, is_for_parser: bool) -> bool {
    let is_c_locale = |name: String| matches!(name.split('.').next(), Some("C" | "POSIX"));
    match ["LC_ALL", "LC_NUMERIC"].into_iter().find_map(read_env_var) {
        _ if args.big_num || args.no_big_num => args.big_num,
        Some(locale) => !is_c_locale(locale),
        None => !is_for_parser || !read_env_var("LANG").is_none_or(is_c_locale),
    }
}

pub fn get_print_options(args: &Args, selection: Selection) -> PrintOptions {
    let output = &args.output;
    let style = match (&output.separator, output.format) {
        (Some(separator), _) => Style::Separated(separator.replace(r"\t", "\t")),
        _ if output.json_output => Style::PerfJson,
        (_, Some(Format::Json)) => Style::Json,
        (_, Some(Format::Csv)) => Style::Csv,
        _ => Style::Table,
    };
    let is_for_parser = output.format.is_none() && (output.path.is_some() || output.log_fd.is_some());
    PrintOptions {
        style,
        target_label: selection.describe(args),
        has_cgroups: args.target.has_cgroups(),
        has_thousands_separators: has_thousands_separators(output, is_for_parser),
        is_for_parser,
        has_explicit_events: args.counted.is_explicit(),
        lists_runs: output.table,
        labels_total: output.summary && !output.no_csv_summary,
        clears_screen: output.interval_clear,
        is_metric_only: output.metric_only || args.counted.topdown,
    }
}

/// Returns the path of `--output`. Each rank gets its own, except with `--append`, a pipe or a device.
fn get_output_path(args: &OutputArgs) -> Option<PathBuf> {
    let path = args.path.as_ref()?;
    let is_stream = path.starts_with("/dev/fd") || path.parent() == Some("/dev".as_ref());
    let is_shared = args.append || is_stream || path.metadata().is_ok_and(|metadata| !metadata.is_file());
    Some(Rank::from_environment().filter(|_| !is_shared).map_or(path.clone(), |rank| rank.get_output_path(path)))
}

enum Sink {
    Stderr,
    Descriptor(File),
    File(Box<OutputFile>),
}

pub struct Output<'a> {
    args: &'a OutputArgs,
    pub printer: Printer,
    sink: Sink,
    /// The start of a file, which is written with the first counts so that an error leaves the old file intact.
    header: Vec<u8>,
    /// The first write error. The command keeps running after it.
    error: Option<io::Error>,
}

impl<'a> Output<'a> {
    pub fn new(args: &'a OutputArgs, printer: Printer) -> Result<Self> {
        let sink = args.log_fd.map(open_inherited_fd).transpose()?.map_or(Sink::Stderr, Sink::Descriptor);
        Ok(Self { args, printer, sink, header: Vec::new(), error: None })
    }

    /// Creates the file of `--output`. Call it once the events have been opened.
    pub fn create_file(&mut self) -> Result<()> {
        // As in perf, `-` is the default stream.
        let is_file = !self.args.quiet && self.args.path != Some("-".into());
        let Some(path) = get_output_path(self.args).filter(|_| is_file) else { return Ok(()) };
        let if_exists = if self.args.append { IfExists::Append } else { IfExists::Replace };
        self.sink = Sink::File(OutputFile::create(&path, if_exists, Visibility::Default)?.into());
        if self.printer.options.is_for_parser {
            let time = TimeFormatter::local().format(SystemTime::now(), "%a %b %e %H:%M:%S %Y");
            self.header = format!("# started on {time}\n\n").into();
        }
        Ok(())
    }

    /// Removes a file that was created for a command that could not be started.
    pub fn discard_file(&mut self) {
        if let (Sink::File(file), false) = (std::mem::replace(&mut self.sink, Sink::Stderr), self.args.append) {
            file.discard();
        }
    }

    pub fn print_warnings(&self, messages: impl IntoIterator<Item = impl Display>) {
        if !self.args.quiet {
            text::print_notices(messages);
        }
    }

    /// Prints perf's message, which scripts wait for, to standard error.
    pub fn announce_state(&self, is_enabled: bool) {
        if !self.args.quiet && !matches!(self.printer.options.style, Style::Json | Style::Csv) {
            let _ = io::stderr().write_all(if is_enabled { b"Events enabled\n" } else { b"Events disabled\n" });
        }
    }

    /// Prints `summaries` with a single write.
    pub fn print_summaries(&mut self, summaries: impl IntoIterator<Item = (Summary, Period)>) {
        if !self.args.quiet {
            let result = self.write_summaries(summaries);
            self.error = self.error.take().or(result.err());
        }
    }

    fn write_summaries(&mut self, summaries: impl IntoIterator<Item = (Summary, Period)>) -> io::Result<()> {
        let mut bytes = std::mem::take(&mut self.header);
        for (summary, period) in summaries {
            let options = &self.printer.options;
            // Such a table does not have the reasons.
            if options.style == Style::Table && options.is_for_parser && options.has_explicit_events {
                self.print_warnings(summary.list_unsupported_reasons().iter().filter(|_| period == Period::Total));
            }
            self.printer.write_summary(&mut bytes, summary, period)?;
        }
        match &mut self.sink {
            Sink::Stderr => io::stderr().write_all(&bytes),
            Sink::Descriptor(file) => file.write_all(&bytes),
            Sink::File(file) => file.write_all(&bytes),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Returns any write error, and publishes the file.
    pub fn finish(mut self) -> Result<()> {
        // A closed pipe or a terminal hang-up is not a failure.
        if let Some(error) = self.error
            && error.kind() != io::ErrorKind::BrokenPipe
            && error.raw_os_error() != Some(libc::EIO)
        {
            return Err(error).context("cannot write the counts");
        }
        if let Sink::File(file) = &mut self.sink {
            file.publish()?;
        }
        Ok(())
    }
}
