//! `unhalted top`: the live view, as a full-screen interface or as rows.

use super::replay::Replay;
use crate::args::{Format, MachineArgs, clamp_interval, parse_count};
use crate::output::InterruptibleWriter;
use crate::views::outfile::Outfiles;
use crate::views::rows::SamplePrinter;
use crate::views::screen::{Request, Screen, Terminal};
use crate::{limits, text};
use anyhow::Result;
use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use unhalted_collect::{Monitor, Options, Schedule, avoid_isolated_cpus};
use unhalted_model::{CpuSet, Sample, parse_duration};
use unhalted_sys::signals::Signals;

pub const EXAMPLES: &str = "Examples:
  sudo unhalted                          the live view, from the best source
  unhalted -d 100ms -C 0-3               four CPUs, ten times a second
  unhalted -n 60 --format csv > load.csv a minute of rows
  unhalted top run.uhr                   replay a recording
  unhalted doctor                        which sources work here, and why not";

/// The length of the screen's first interval, if the source can resolve it.
const FIRST_INTERVAL: Duration = Duration::from_millis(30);
/// The minimum length of the partial interval that is reported on exit.
const MIN_PARTIAL_INTERVAL: Duration = Duration::from_millis(100);
/// Shorter intervals disable the hardware counters, because reading them interrupts each CPU.
const MIN_COUNTER_INTERVAL: Duration = Duration::from_millis(10);
/// Limits the frame rate. Shorter intervals are all sampled, but not all drawn.
const MIN_FRAME_INTERVAL: Duration = Duration::from_millis(30);

/// Show the load of every CPU, live or from a recording
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A recording to replay
    #[arg(value_name = "FILE", conflicts_with_all = ["outfile", "source", "root"], value_parser = parse_file)]
    file: Option<PathBuf>,

    /// The interval length: 100us, 1ms, 0.5s, 2m; a bare number is seconds [default: 1s]
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration, allow_hyphen_values = true)]
    delay: Option<Duration>,

    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", allow_hyphen_values = true)]
    cpu_list: Option<CpuSet>,

    /// Stop after N intervals
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_count, allow_hyphen_values = true)]
    count: Option<u64>,

    /// Also write each CPU's values to PREFIX.cpu0, PREFIX.cpu1, ...
    #[arg(long, value_name = "PREFIX")]
    outfile: Option<PathBuf>,

    /// Let --outfile replace files that exist
    #[arg(long, requires = "outfile")]
    overwrite: bool,

    /// Print rows instead of the full screen [default when piped: table]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    format: Option<Format>,

    #[command(flatten)]
    machine: MachineArgs,
}

/// Parses FILE, and rejects a bare word that is not a file, because it is probably a mistyped subcommand.
fn parse_file(text: &str) -> Result<PathBuf, &'static str> {
    let is_path = text.contains(['.', '/']) || std::path::Path::new(text).exists();
    is_path.then(|| text.into()).ok_or("neither a command nor a file")
}

/// The sampling state that the screen and the row output share.
struct Sampler {
    monitor: Monitor,
    schedule: Schedule,
    outfiles: Option<Outfiles>,
    remaining_intervals: Option<u64>,
}

impl Sampler {
    fn take_sample(&mut self) -> Result<Sample> {
        let sample = self.monitor.sample()?;
        self.schedule.advance(Instant::now());
        self.remaining_intervals = self.remaining_intervals.map(|count| count - 1);
        if let Some(outfiles) = &mut self.outfiles {
            outfiles.write_sample(&sample)?;
        }
        Ok(sample)
    }

    fn is_finished(&self) -> bool {
        self.remaining_intervals == Some(0)
    }

    /// Samples the final partial interval, unless it is shorter than `MIN_PARTIAL_INTERVAL`.
    fn take_last_sample(&mut self) -> Result<Option<Sample>> {
        (self.monitor.elapsed() >= MIN_PARTIAL_INTERVAL).then(|| self.take_sample()).transpose()
    }
}

/// Returns the signals that the screen handles, and all others that would terminate the process in raw mode.
fn get_screen_signals() -> Vec<i32> {
    use libc::{SIGALRM, SIGIO, SIGPROF, SIGPWR, SIGSTKFLT, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU, SIGXFSZ};
    let fatal = [SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR, SIGSTKFLT, SIGXCPU, SIGXFSZ];
    let fatal =
        fatal.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).filter(|signal| !Signals::is_ignored(*signal));
    fatal.chain([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT, SIGWINCH]).collect()
}

pub fn run(args: Args) -> Result<()> {
    let can_draw = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let format = args.format.or((!can_draw).then_some(Format::Table));
    let screen_signals = get_screen_signals();
    if let Some(file) = args.file {
        let replay = Replay::open(file, args.delay, args.cpu_list, format.is_none())?;
        return match format {
            Some(format) => replay.print_rows(format, args.count),
            None => replay.show_screen(&Signals::catch(&screen_signals)?),
        };
    }
    let delay = args.delay.unwrap_or(Duration::from_secs(1));
    // Row output does not catch SIGHUP, so that it keeps running under nohup.
    let signals = Signals::catch(if format.is_some() { &[SIGINT, SIGTERM] } else { &screen_signals })?;

    limits::raise_open_files();
    let root = args.machine.open_root()?;
    avoid_isolated_cpus(&root)?;
    let monitor = Monitor::open(Options {
        root: root.clone(),
        source: args.machine.source.0,
        cpus: args.cpu_list,
        tasks: format.is_none(),
        counters: delay >= MIN_COUNTER_INTERVAL,
        skip_split: false,
    })?;
    let (interval, interval_warning) =
        clamp_interval(monitor.source().finest_interval(), delay, monitor.source().name());
    let schedule = Schedule::new(interval);
    let outfiles =
        args.outfile.map(|prefix| Outfiles::create(prefix, args.overwrite, &monitor, interval)).transpose()?;
    let sampler = Sampler { monitor, schedule, outfiles, remaining_intervals: args.count };
    match format {
        Some(format) => {
            text::print_notices(interval_warning);
            print_rows(sampler, format, signals)
        }
        None => {
            let screen =
                Screen::new(&sampler.monitor, interval, interval_warning, unhalted_collect::detect_idle_polling(&root));
            show_screen(sampler, screen, &signals)
        }
    }
}

fn print_rows(mut sampler: Sampler, format: Format, signals: Signals) -> Result<()> {
    if sampler.monitor.source().is_estimate() {
        text::print_notice(
            "these values are an estimate from timer ticks; `unhalted doctor` shows how to enable an exact source",
        );
    }
    let mut printer =
        SamplePrinter::new(format, InterruptibleWriter::new(io::stdout(), &signals), sampler.monitor.has_cycles());
    let mut has_warned = false;
    while !sampler.is_finished() {
        if sampler.monitor.wait(sampler.schedule.get_deadline(), &[signals.as_fd()])?.is_some() {
            if let Some(sample) = sampler.take_last_sample()? {
                printer.print_sample(&sample)?;
            }
            break;
        }
        let sample = sampler.take_sample()?;
        if !has_warned && sample.cpus.iter().all(|cpu| cpu.usage.is_none()) {
            text::print_notice(
                "busy time is unavailable: the counters did not advance or were discontinuous, or the CPUs are offline",
            );
            has_warned = true;
        }
        printer.print_sample(&sample)?;
    }
    Ok(())
}

fn show_screen(mut sampler: Sampler, mut screen: Screen, signals: &Signals) -> Result<()> {
    // Shorten the first interval to show values sooner, unless `--count` or `--outfile` needs full intervals.
    if sampler.remaining_intervals.is_none() && sampler.outfiles.is_none() {
        let first_interval =
            FIRST_INTERVAL.max(sampler.monitor.source().finest_interval()).min(sampler.schedule.get_interval());
        sampler.schedule = Schedule::with_first_interval(first_interval, sampler.schedule.get_interval());
    }
    let mut terminal = Terminal::enter()?;
    terminal.draw(&screen)?;
    let mut last_draw_time = Instant::now();
    'event_loop: loop {
        let ready_index =
            sampler.monitor.wait(sampler.schedule.get_deadline(), &[signals.as_fd(), terminal.as_fd()])?;
        for request in collect_requests(ready_index, signals, &mut terminal, &mut screen) {
            match request {
                Request::Quit => break 'event_loop,
                Request::Suspend => terminal.suspend_during(|| signals.suspend())?,
                Request::SetDetail(detail) => sampler.monitor.set_detail(detail),
                Request::Repaint => terminal.reinitialize()?,
                Request::Seek(_) | Request::TogglePlayback => {}
                Request::SetInterval(interval) => {
                    sampler.schedule =
                        Schedule::with_first_interval(interval.saturating_sub(sampler.monitor.elapsed()), interval);
                }
            }
        }
        // Check the deadline after every wakeup, so that key repeats cannot postpone the sample.
        if Instant::now() >= sampler.schedule.get_deadline() {
            screen.add_live_sample(sampler.take_sample()?, &sampler.monitor);
        }
        if sampler.is_finished() {
            // Leaving the alternate screen erases the values, so print the last sample as rows.
            drop(terminal);
            if let Some(sample) = screen.get_latest_sample() {
                SamplePrinter::new(Format::Table, io::stdout(), sampler.monitor.has_cycles()).print_sample(sample)?;
            }
            return Ok(());
        }
        let is_frame_due =
            sampler.schedule.get_interval() >= MIN_FRAME_INTERVAL || last_draw_time.elapsed() >= MIN_FRAME_INTERVAL;
        if ready_index.is_some() || (is_frame_due && !screen.is_paused()) {
            terminal.draw(&screen)?;
            last_draw_time = Instant::now();
        }
    }
    sampler.take_last_sample().map(drop)
}

/// Reads the pending requests after a wait on `signals` and `terminal`, in that order, has returned `ready_index`.
pub fn collect_requests(
    ready_index: Option<usize>,
    signals: &Signals,
    terminal: &mut Terminal,
    screen: &mut Screen,
) -> Vec<Request> {
    match ready_index {
        None => Vec::new(),
        Some(0) => signals.take().into_iter().map(|received| map_signal(received.signal)).collect(),
        Some(_) => terminal.read_requests(screen),
    }
}

fn map_signal(signal: i32) -> Request {
    match signal {
        SIGTSTP => Request::Suspend,
        SIGCONT | SIGWINCH => Request::Repaint,
        _ => Request::Quit,
    }
}
