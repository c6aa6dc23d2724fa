//! `unhalted stat`: counts events while a command runs, or until a signal stops it.
//!
//! `selection` and `plan` turn the options into a target and event sets. This module repeats a `run` of them, and
//! `output` prints the result.

mod args;
mod control;
mod counters;
mod metrics;
mod output;
mod plan;
mod refused;
mod run;
mod selection;

pub use args::Args;

use crate::supervisor::{Supervisor, report_abnormal_exit};
use crate::text;
use crate::views::counts::{Period, Printer, Summary};
use anyhow::{Context, Result, bail};
use control::Control;
use output::Output;
use plan::SetPlan;
use run::Run;
use selection::Selection;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::Instant;
use unhalted_collect::{Catalog, Job, JobExit, Settings};
use unhalted_sys::signals::Received;

/// The state that persists across the runs of `--repeat`.
struct Session<'a> {
    args: &'a Args,
    selection: Selection<'a>,
    settings: Settings,
    supervisor: Supervisor,
    control: Option<Control>,
    output: Output<'a>,
    /// Whether a terminating signal has arrived, which cancels the remaining runs.
    is_interrupted: bool,
    /// The first exit status other than 0.
    status: u8,
}

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    let supervisor = Supervisor::new()?;
    let selection = Selection::from_args(args)?;
    let settings = args.to_settings()?;
    if !args.has_command() {
        unhalted_collect::avoid_isolated_cpus(&settings.root)?;
    }
    let options = output::get_print_options(args, selection);
    let plans = plan::plan_sets(args, selection, &options, &Catalog::new(&settings.root))?;
    let output = Output::new(&args.output, Printer::new(options, selection.create_breakdown(args, &settings.root)?))?;
    let has_tasks = matches!(selection, Selection::Processes(_) | Selection::Threads(_));
    if has_tasks && (args.target.all_cpus || args.target.cpu.is_some()) {
        output.print_warnings(["-p and -t override -a and -C"]);
    }
    let control = args.timing.control.as_ref().map(Control::open).transpose()?;
    let mut session =
        Session { args, selection, settings, supervisor, control, output, is_interrupted: false, status: 0 };
    let mut summary = Summary::default();
    let result = session.repeat_runs(&plans, &mut summary);
    // The runs before a failure are still valid.
    session.print_total(summary);
    result.and(session.output.finish()).map(|()| session.status)
}

impl Session<'_> {
    /// Makes the runs of `--repeat`, and adds those that have not been printed to `summary`.
    fn repeat_runs(&mut self, plans: &[SetPlan], summary: &mut Summary) -> Result<()> {
        let args = self.args;
        let is_unlimited = args.timing.repeat == Some(0);
        let run_count = if is_unlimited { u64::MAX } else { args.timing.repeat.unwrap_or(1) };
        for run_index in 0..run_count {
            self.run_hook("--pre", args.timing.pre.as_ref())?;
            if self.is_interrupted {
                break;
            }
            if args.timing.sync {
                rustix::fs::sync();
            }
            let exit = Run::start(self, plans, run_index == 0)?.finish(summary)?;
            if let Some(exit) = &exit {
                report_abnormal_exit(exit, &args.command);
                if let JobExit::NotStarted(_) = exit {
                    text::print_notices(refused::explain_subcommand(&args.command[0]));
                    if run_index == 0 {
                        self.output.discard_file();
                    }
                    self.status = exit.code();
                    break;
                }
                self.record_status(exit);
            }
            if exit.is_none_or(|exit| exit.code() == 0) {
                self.run_hook("--post", args.timing.post.as_ref())?;
            }
            if is_unlimited {
                self.print_total(std::mem::take(summary));
            }
            if self.is_interrupted || (is_unlimited && self.output.has_failed()) {
                break;
            }
        }
        Ok(())
    }

    fn record_status(&mut self, exit: &JobExit) {
        if self.status == 0 {
            self.status = exit.code();
        }
    }

    fn print_total(&mut self, summary: Summary) {
        if summary.get_run_count() > 0 && (self.args.timing.interval.is_none() || self.args.output.summary) {
            self.output.print_summaries([(summary, Period::Total)]);
        }
    }

    /// Runs the shell `script` of `option`, if there is one, and fails unless it succeeds or is interrupted.
    fn run_hook(&mut self, option: &str, script: Option<&OsString>) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let command = ["/bin/sh".into(), "-c".into(), script.clone()];
        let mut job = self.supervisor.fork_command(&command)?.context("the command is empty")?;
        job.release();
        let exit = loop {
            unhalted_collect::wait_until(Instant::now() + super::IDLE_TIMEOUT, &[self.supervisor.signals.as_fd()])?;
            for received in self.supervisor.signals.take() {
                self.handle_signal(received, Some(&job));
            }
            if let Some(exit) = job.reap()? {
                break exit;
            }
        };
        if exit.code() != 0 && !self.is_interrupted {
            bail!("the command of {option} failed with status {}: {}", exit.code(), script.display());
        }
        self.record_status(&exit);
        Ok(())
    }

    /// Forwards `received` to `job`, and returns whether it requests termination.
    fn handle_signal(&mut self, received: Received, job: Option<&Job>) -> bool {
        let is_terminated = self.supervisor.handle_signal(received, job, self.selection.is_on_cpus());
        self.is_interrupted |= is_terminated;
        is_terminated
    }
}
