//! One run: starts the counters and the command, and handles signals, deadlines and requests until it ends.

use super::Session;
use super::args::Delay;
use super::control::{Control, Request};
use super::counters::{Counters, Reading};
use super::plan::{SetPlan, has_perf_defaults};
use super::selection::{Selection, add_thread_names};
use crate::args::clamp_interval;
use crate::commands::IDLE_TIMEOUT;
use crate::supervisor::TIMEOUT_SIGNAL;
use crate::views::counts::{Period, Summary};
use anyhow::Result;
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use unhalted_collect::{EventSet, Job, JobExit, Schedule, read_thread_name};
use unhalted_sys::signals::Received;

/// Limits the overhead, because each read interrupts every counted CPU.
const MIN_INTERVAL: Duration = Duration::from_millis(1);
/// Before Linux 6.9 a thread has no pidfd, so its exit is polled.
const THREAD_EXIT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What ended a wait, other than a deadline.
enum Wakeup {
    Signal,
    /// The process at this index of `pidfds` has exited.
    ProcessExit(usize),
    Request,
}

pub struct Run<'a, 'b> {
    session: &'b mut Session<'a>,
    counters: Counters<'b>,
    job: Option<Job>,
    /// Without a command, a pidfd for each process of `--pid` that has not exited.
    pidfds: Vec<OwnedFd>,
    /// Without a command, the threads of `--tid` that have not exited.
    tids: Vec<u32>,
    interval: Option<Duration>,
    /// The end of `--delay`, until it has passed.
    delay_end: Option<Instant>,
    schedule: Option<Schedule>,
    remaining_intervals: Option<u64>,
    timeout: Option<Instant>,
    /// Whether the command was sent SIGTERM because the measurement is complete.
    has_stopped_command: bool,
}

/// Describes each event of `set` for `--verbose`.
fn describe_events(set: &EventSet) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, event) in set.events().iter().enumerate() {
        for encoding in event.encodings() {
            let (pmu, pmu_type, config) = (encoding.pmu(), encoding.pmu_type(), encoding.config()[0]);
            lines.push(format!("{}: PMU {pmu}, type {pmu_type}, config {config:#x}", event.name()));
        }
        lines.extend(set.why_unsupported(index).map(|reason| format!("{} is not supported: {reason}", event.name())));
    }
    lines
}

impl<'a, 'b> Run<'a, 'b> {
    /// Completes all fallible setup, and only then releases the command. Prints the notices if `is_first` is set.
    pub fn start(session: &'b mut Session<'a>, plans: &'b [SetPlan], is_first: bool) -> Result<Self> {
        let args = session.args;
        let mut job = session.supervisor.fork_command(&args.command)?;
        let target = session.selection.resolve_target(args, job.as_mut())?;
        add_thread_names(&mut session.output.printer.breakdown, &target, job.as_ref(), args);
        let mut counters = Counters::open(args, plans, &target, &session.settings)?;
        let min_interval = counters.iter_sets().map(EventSet::finest_interval).fold(MIN_INTERVAL, Duration::max);
        let clamp = |interval| clamp_interval(min_interval, interval, "the source of these events");
        let (interval, interval_warning) = args.timing.interval.map(clamp).unzip();
        if is_first {
            session.output.create_file()?;
            for set in counters.iter_sets() {
                session.output.print_warnings(set.notes());
                if args.output.verbose > 0 {
                    session.output.print_warnings(describe_events(set));
                }
            }
            session.output.print_warnings(interval_warning.flatten());
        }
        // Linux before 5.3 has no pidfds, so there only a signal or `--timeout` ends the run.
        let open_pidfd = |pid: &u32| pidfd_open(Pid::from_raw(*pid as i32)?, PidfdFlags::empty()).ok();
        let pidfds = args.target.pid.iter().filter(|_| job.is_none()).filter_map(open_pidfd).collect();
        let tids = if job.is_none() { args.target.tid.clone() } else { Vec::new() };
        if args.timing.delay != Delay::None {
            session.output.announce_state(false);
        }
        counters.start(interval)?;
        if let Some(job) = &mut job {
            job.release();
        }
        let mut run = Self {
            session,
            counters,
            job,
            pidfds,
            tids,
            interval,
            delay_end: None,
            schedule: None,
            remaining_intervals: args.timing.interval_count,
            timeout: None,
            has_stopped_command: false,
        };
        match args.timing.delay {
            Delay::After(delay) => run.delay_end = Some(Instant::now() + delay),
            _ => run.set_deadlines(),
        }
        Ok(run)
    }

    fn set_deadlines(&mut self) {
        self.timeout = self.session.args.timing.timeout.map(|timeout| Instant::now() + timeout);
        self.schedule = self.interval.map(Schedule::new);
    }

    /// Counts until the run ends, and adds its total to `summary`. Returns the command's exit, if there is a command.
    pub fn finish(mut self, summary: &mut Summary) -> Result<Option<JobExit>> {
        let exit = self.count_until_done()?;
        let mut intervals = self.counters.take_sampled_intervals()?;
        self.counters.stop()?;
        if matches!(exit, Some(JobExit::NotStarted(_))) {
            return Ok(exit);
        }
        if self.interval.is_some() {
            intervals.push(self.counters.take_interval()?);
            self.print_intervals(&intervals);
        }
        let total = self.counters.read_total()?;
        summary.add_run(&self.session.output.printer.breakdown, self.counters.pair_with(&total));
        if let (Some(job), Selection::Command) = (&self.job, self.session.selection) {
            let (user, system) = job.read_cpu_times();
            summary.user_ns.add_value(user.0 as f64);
            summary.system_ns.add_value(system.0 as f64);
        }
        Ok(match exit {
            // As in perf, ending the command as requested is a success.
            Some(JobExit::Exited(status))
                if self.has_stopped_command && status.signal() == Some(TIMEOUT_SIGNAL.signal) =>
            {
                Some(JobExit::Exited(ExitStatus::default()))
            }
            exit => exit,
        })
    }

    fn count_until_done(&mut self) -> Result<Option<JobExit>> {
        loop {
            let batch_deadline = self.counters.get_batch_deadline(self.remaining_intervals.unwrap_or(u64::MAX));
            let schedule = self.schedule.filter(|_| self.remaining_intervals != Some(0));
            let print_deadline = schedule.map(|schedule| batch_deadline.unwrap_or(schedule.get_deadline()));
            let wakeup = self.wait(print_deadline)?;
            let signals =
                if let Some(Wakeup::Signal) = wakeup { self.session.supervisor.signals.take() } else { Vec::new() };
            let exit = self.job.as_mut().map(Job::reap).transpose()?.flatten();
            let mut should_stop = false;
            for received in signals {
                should_stop |= self.handle_signal(received)?;
            }
            if exit.is_some() {
                return Ok(exit);
            }
            match wakeup {
                Some(Wakeup::ProcessExit(index)) => {
                    self.pidfds.remove(index);
                    should_stop |= self.pidfds.is_empty();
                }
                Some(Wakeup::Request) => self.handle_requests()?,
                _ => {}
            }
            while self.tids.pop_if(|tid| read_thread_name(*tid).is_none()).is_some() {
                should_stop |= self.tids.is_empty();
            }
            let now = Instant::now();
            if self.delay_end.take_if(|delay_end| now >= *delay_end).is_some() {
                self.counters.restart()?;
                self.set_deadlines();
                self.session.output.announce_state(true);
            }
            if !should_stop && print_deadline.is_some_and(|deadline| now >= deadline) {
                let intervals = match batch_deadline {
                    Some(_) => self.counters.take_sampled_intervals()?,
                    None => vec![self.counters.take_interval()?],
                };
                if let Some(schedule) = &mut self.schedule {
                    schedule.advance(now);
                }
                self.print_intervals(&intervals);
                should_stop =
                    self.remaining_intervals == Some(0) || (self.session.output.has_failed() && self.job.is_none());
            }
            should_stop |= self.timeout.take_if(|timeout| now >= *timeout).is_some();
            if should_stop {
                let Some(job) = &self.job else { return Ok(None) };
                job.pass_on(TIMEOUT_SIGNAL);
                self.has_stopped_command = true;
            }
        }
    }

    /// Waits until something happens, or at most until `print_deadline` or another deadline of the run.
    fn wait(&mut self, print_deadline: Option<Instant>) -> Result<Option<Wakeup>> {
        let max_wait = if self.tids.is_empty() { IDLE_TIMEOUT } else { THREAD_EXIT_POLL_INTERVAL };
        let deadlines = [print_deadline, self.timeout, self.delay_end];
        let deadline = deadlines.into_iter().flatten().fold(Instant::now() + max_wait, Instant::min);
        let mut wakeup_fds = vec![self.session.supervisor.signals.as_fd()];
        wakeup_fds.extend(self.pidfds.iter().map(AsFd::as_fd));
        // Requests wait for the end of the delay, which discards the counts.
        wakeup_fds.extend(self.session.control.as_ref().and_then(Control::get_fd).filter(|_| self.delay_end.is_none()));
        Ok(self.counters.wait(deadline, &wakeup_fds)?.map(|index| match index {
            0 => Wakeup::Signal,
            _ if index <= self.pidfds.len() => Wakeup::ProcessExit(index - 1),
            _ => Wakeup::Request,
        }))
    }

    /// Handles `received`, and returns whether it ends the run. With a command, only the command's exit does.
    fn handle_signal(&mut self, received: Received) -> Result<bool> {
        if received.signal == libc::SIGUSR1 {
            let total = self.counters.read_total()?;
            let summary = self.summarize(&total);
            self.session.output.print_summaries([(summary, Period::Partial)]);
        }
        Ok(self.session.handle_signal(received, self.job.as_ref()) && self.job.is_none())
    }

    fn handle_requests(&mut self) -> Result<()> {
        let Some(control) = &mut self.session.control else { return Ok(()) };
        for request in control.read_requests() {
            match request {
                Request::Enable | Request::Disable => {
                    self.counters.set_enabled(request == Request::Enable)?;
                    self.session.output.announce_state(request == Request::Enable);
                }
                Request::Ping => {}
                Request::Unknown(text) => self.session.output.print_warnings([format!(
                    "ignoring the control request {text:?}; the requests are enable, disable and ping"
                )]),
            }
            control.acknowledge();
        }
        Ok(())
    }

    fn summarize(&self, reading: &Reading) -> Summary {
        let mut summary = Summary::default();
        summary.add_run(&self.session.output.printer.breakdown, self.counters.pair_with(reading));
        summary
    }

    /// Prints `intervals`, up to the limit of `--interval-count`.
    fn print_intervals(&mut self, intervals: &[Reading]) {
        let args = self.session.args;
        let has_perf_defaults = has_perf_defaults(args, &self.session.output.printer.options);
        let mut summaries = Vec::new();
        for reading in intervals.iter().take(self.remaining_intervals.map_or(usize::MAX, |count| count as usize)) {
            let mut summary = self.summarize(reading);
            // An unsupported default event would add a useless line to every interval, unless perf has that line.
            if !args.counted.is_explicit() {
                summary.retain_lines(|line| {
                    line.unsupported_reason.is_none() || (has_perf_defaults && line.subject.unit != "ns")
                });
            }
            summaries.push((summary, Period::Interval(reading[0].end().into())));
        }
        if let Some(remaining) = &mut self.remaining_intervals {
            *remaining -= summaries.len() as u64;
        }
        self.session.output.print_summaries(summaries);
    }
}
