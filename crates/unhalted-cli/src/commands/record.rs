//! `unhalted record`: writes a recording for a fixed duration, until a signal, or while a command runs.

use crate::args::{EventArgs, MachineArgs};
use crate::progress::Progress;
use crate::supervisor::{Supervisor, TIMEOUT_SIGNAL, report_abnormal_exit};
use crate::text::{self, format_count};
use crate::views::describe::format_source;
use anyhow::Result;
use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use unhalted_collect::{Job, JobExit, RecordOptions, Recorder, Step};
use unhalted_format::{Chunk, Writer};
use unhalted_model::{Capabilities, Closing, CpuSet, Description, Nanos, Rank, parse_duration};

/// Record the context switches of every CPU to a file
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo unhalted record --duration 10s                the whole machine, to unhalted.uhr
  unhalted record -o build.uhr -- make -j8           while a command runs
  mpirun -n 4 unhalted record -o run.uhr -- ./app    run.rank0.uhr, run.rank1.uhr, ...
  mpirun -n 4 unhalted record --pin 0-3 --duration 5s   each rank records its own CPU")]
pub struct Args {
    /// Sample the counters with a timer at this interval, which is also the default of `export`; at least 100us
    /// [default: 1ms, without waking idle CPUs]
    #[arg(short, long, value_name = "TIME", value_parser = parse_interval, allow_hyphen_values = true)]
    interval: Option<Duration>,

    /// Stop after this long; a command is sent SIGTERM
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    duration: Option<Duration>,

    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", allow_hyphen_values = true)]
    cpu_list: Option<CpuSet>,

    #[command(flatten)]
    events: EventArgs,

    /// Metrics or groups of them to count, such as ipc,TopdownL1; see `unhalted list --metrics`
    #[arg(short = 'M', long, value_name = "METRICS")]
    metrics: Vec<String>,

    /// Pin each rank to the CPU that its local rank indexes in this list, wrapping around at the end
    #[arg(long, value_name = "LIST", value_parser = parse_pin_list, allow_hyphen_values = true)]
    pin: Option<PinList>,

    /// The output file. Under an MPI launcher, run.uhr becomes run.rank3.uhr
    #[arg(short, long, value_name = "FILE", default_value = super::DEFAULT_RECORDING)]
    output: PathBuf,

    /// Replace the file if it exists
    #[arg(long, short = 'f', visible_alias = "force")]
    overwrite: bool,

    #[command(flatten)]
    machine: MachineArgs,

    /// The command to run
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The CPUs of `--pin`, in command-line order.
#[derive(Clone)]
struct PinList(Vec<u32>);

fn parse_pin_list(text: &str) -> unhalted_model::Result<PinList> {
    text.parse::<CpuSet>()?;
    let parts = text.split(',').filter_map(|part| part.parse::<CpuSet>().ok());
    Ok(PinList(parts.flat_map(|cpus| cpus.iter().collect::<Vec<_>>()).collect()))
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    match parse_duration(text).map_err(|error| error.to_string())? {
        interval if interval >= Recorder::SHORTEST_INTERVAL => Ok(interval),
        _ => Err("the minimum interval is 100us; `export -i` can resample busy time at a finer interval".into()),
    }
}

impl Args {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    fn to_record_options(&self, rank: Option<Rank>) -> Result<RecordOptions> {
        Ok(RecordOptions {
            root: self.machine.open_root()?,
            source: self.machine.source.0,
            cpus: self.cpu_list.clone(),
            interval: self.interval.unwrap_or(RecordOptions::default().interval),
            has_exact_interval: self.interval.is_some(),
            command: self.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            rank,
            metrics: (!self.metrics.is_empty()).then(|| self.metrics.join(",")),
            job_name: std::path::absolute(&self.output)?.display().to_string(),
            ..self.events.to_record_options()
        })
    }
}

struct Session {
    recorder: Recorder,
    writer: Writer,
    job: Option<Job>,
    /// When the command was allowed to `exec`.
    release_time: Instant,
    command_duration: Option<Nanos>,
    /// The first recording error. The command keeps running after it.
    error: Option<unhalted_model::Error>,
}

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    let supervisor = Supervisor::new()?;
    let rank = Rank::from_environment();
    let path = rank.as_ref().map_or(args.output.clone(), |rank| rank.file(&args.output));
    Writer::check_path(&path, args.overwrite)?;
    if let Some(PinList(cpus)) = &args.pin {
        let index = rank.as_ref().map_or(0, |rank| rank.local_rank.unwrap_or(rank.rank));
        unhalted_collect::set_affinity(&[cpus[index as usize % cpus.len()]].into_iter().collect())?;
    }
    // Only rank 0 prints routine notices, to avoid one copy per rank.
    let prints_notices = rank.as_ref().is_none_or(|rank| rank.rank == 0);
    let mut job = supervisor.fork_command(&args.command)?;
    let options = args.to_record_options(rank)?;
    let recorder = Recorder::start(&options, job.as_ref())?;
    // This must follow `Recorder::start`, which records the original affinity.
    unhalted_collect::avoid_isolated_cpus(&options.root)?;
    let writer = Writer::create_unpublished(&path, args.overwrite, recorder.description())?;
    if prints_notices {
        text::print_notice(format_start_message(recorder.description(), &path));
        text::print_notices(recorder.notes());
    }
    let release_time = Instant::now();
    if let Some(job) = &mut job {
        job.release();
    }

    let mut session = Session { recorder, writer, job, release_time, command_duration: None, error: None };
    // Keep an existing recording if the command cannot be executed.
    if session.job.as_mut().is_none_or(Job::has_started) {
        session.error = session.writer.publish().err();
    }
    let exit = session.record_until_done(args, &supervisor)?;
    if let Some(exit) = &exit {
        report_abnormal_exit(exit, &args.command);
        if matches!(exit, JobExit::NotStarted(_)) {
            session.writer.discard();
            return Ok(exit.code());
        }
    }
    let status = exit.map(|exit| exit.code());
    let mut trailer = session.recorder.closing(status);
    trailer.command_ns = session.command_duration;
    if let Some(error) = session.error.or_else(|| session.writer.close(Some(&trailer)).err()) {
        let outcome = if path.exists() { "ends early, and what it has can be read" } else { "is lost" };
        return Err(anyhow::Error::from(error).context(format!("the recording {outcome}")));
    }
    if prints_notices || trailer.coarse_ns + trailer.coarse_task_ns + trailer.lost_ns > Nanos::ZERO {
        text::print_notice(format_summary(&path, session.recorder.length(), session.writer.bytes(), &trailer));
    }
    Ok(status.unwrap_or(0))
}

impl Session {
    /// Records until the command exits, or without a command until `--duration` or a signal. Returns the command's exit.
    fn record_until_done(&mut self, args: &Args, supervisor: &Supervisor) -> Result<Option<JobExit>> {
        // A progress line would interleave with the output of a command or of other ranks.
        let mut progress = Progress::new(self.job.is_none() && self.recorder.description().rank.is_none());
        let start = Instant::now();
        let mut max_duration = args.duration.map(Nanos::from);
        loop {
            let event = match self.error {
                None => self.recorder.wait(max_duration, &[supervisor.signals.as_fd()]),
                Some(_) if self.job.is_none() => return Ok(None),
                // Recording has failed, but the command still needs its signals and its timeout.
                Some(_) => {
                    let has_signal = supervisor.signals.wait(max_duration.map(|duration| start + duration.into()))?;
                    Ok(if has_signal { Step::Woken(0) } else { Step::Done })
                }
            };
            match event {
                Err(error) => self.write_chunk(Err(error)),
                Ok(Step::Chunk(chunk)) => {
                    self.write_chunk(Ok(chunk));
                    let elapsed = self.recorder.length();
                    let total = args.duration.map(|total| format!(" of {}", Nanos::from(total))).unwrap_or_default();
                    let size = text::format_size(self.writer.bytes());
                    progress.show_line(format_args!("recording: {elapsed}{total}, {size}; Ctrl-C ends it"));
                }
                Ok(Step::Done) => {
                    let Some(job) = &self.job else { return Ok(None) };
                    job.pass_on(TIMEOUT_SIGNAL);
                    max_duration = None;
                }
                Ok(Step::Woken(_)) => {
                    let should_stop = self.handle_signals(supervisor);
                    let exit = self.job.as_mut().map(Job::reap).transpose()?.flatten();
                    if let Some(exit) = &exit {
                        self.command_duration = Some(self.release_time.elapsed().into());
                        // After a failure, exit at once: the other ranks may be blocked on this one.
                        if exit.code() == 0 {
                            self.record_until_last_rank(max_duration, supervisor);
                        }
                    }
                    if should_stop || exit.is_some() {
                        let last_chunk = self.recorder.flush();
                        self.write_chunk(last_chunk);
                        return Ok(exit);
                    }
                }
            }
        }
    }

    /// Handles the pending signals, and returns whether one stops the recording. With a command, only its exit does.
    fn handle_signals(&mut self, supervisor: &Supervisor) -> bool {
        let mut is_terminated = false;
        for received in supervisor.signals.take() {
            if received.signal == libc::SIGUSR1 {
                self.recorder.mark("SIGUSR1");
            }
            is_terminated |= supervisor.handle_signal(received, self.job.as_ref(), true);
        }
        is_terminated && self.job.is_none()
    }

    /// If this rank records the host's CPUs, continues until the other local ranks exit, a terminating signal arrives,
    /// or `max_duration` is reached.
    fn record_until_last_rank(&mut self, max_duration: Option<Nanos>, supervisor: &Supervisor) {
        let mut running_rank = self.recorder.find_running_rank();
        while let Some(rank_fd) = &running_rank
            && self.error.is_none()
        {
            match self.recorder.wait(max_duration, &[supervisor.signals.as_fd(), rank_fd.as_fd()]) {
                Ok(Step::Chunk(chunk)) => self.write_chunk(Ok(chunk)),
                Err(error) => self.write_chunk(Err(error)),
                Ok(Step::Done) => return,
                Ok(Step::Woken(0)) => {
                    for received in supervisor.signals.take() {
                        if supervisor.handle_signal(received, None, false) {
                            return;
                        }
                    }
                }
                Ok(Step::Woken(_)) => running_rank = self.recorder.find_running_rank(),
            }
        }
    }

    /// Appends `chunk` to the file, or stores the error. Does nothing after the first error.
    fn write_chunk(&mut self, chunk: unhalted_model::Result<Chunk>) {
        if self.error.is_none()
            && let Err(error) = chunk.and_then(|chunk| self.writer.append(&chunk))
        {
            if self.job.is_some() {
                text::print_notice(format_args!("{error}; the command runs on unrecorded"));
            }
            self.error = Some(error);
        }
    }
}

fn format_start_message(description: &Description, path: &Path) -> String {
    let mut parts = Vec::new();
    let capabilities = Capabilities::from_description(description);
    if capabilities.has_only_command_switches() {
        parts.push("every switch of the command".into());
    } else if capabilities.has_command && !capabilities.has_switches {
        parts.push("the command's run and wait times".into());
    }
    if let Some(source) = description.source {
        let cpus = format_count(description.cpus.len(), "CPU");
        parts.push(if source.sees_switches() {
            format!("every switch of {cpus} ({source})")
        } else {
            format!("{cpus} every {} ({})", description.finest_interval(), format_source(source))
        });
    }
    format!("recording {} to {}", parts.join(" and "), path.display())
}

fn format_summary(path: &Path, duration: Nanos, size_bytes: u64, trailer: &Closing) -> String {
    let mut losses = Vec::new();
    if trailer.coarse_ns > Nanos::ZERO {
        losses.push(format!("{} of CPU time is coarse: its switches were lost, its totals kept", trailer.coarse_ns));
    }
    if trailer.coarse_task_ns > Nanos::ZERO {
        losses.push(format!("For {}, there were too many active threads to poll each one", trailer.coarse_task_ns));
    }
    if trailer.lost_ns > Nanos::ZERO {
        losses.push(format!("{} of CPU time is a gap", trailer.lost_ns));
    }
    format!(
        "wrote {}: {duration}, {}{}. Own cost: {} of CPU ({:.3}% of a core), and {} to start. {}",
        path.display(),
        if trailer.switches > 0 { format!("{} switches, ", trailer.switches) } else { String::new() },
        text::format_size(size_bytes),
        trailer.cost_ns,
        trailer.cost_ns.percent_of(duration),
        trailer.setup_ns,
        if losses.is_empty() { "Nothing lost".into() } else { losses.join("; ") },
    )
}
