//! `unhalted log`: a daemon that logs each CPU's cycle count on SIGUSR1.

use crate::args::MachineArgs;
use crate::views::cycle_logs::CycleLogs;
use crate::{limits, text};
use anyhow::{Context, Result, bail};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1};
use rustix::fs::{FileType, fstat};
use rustix::process::{Pid, getpid, test_kill_process};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Instant, SystemTime};
use unhalted_collect::{EventSet, Settings, Status, Target};
use unhalted_format::output::{IfExists, OutputFile, Visibility};
use unhalted_model::CpuSet;
use unhalted_sys::signals::Signals;

/// Append each CPU's unhalted cycles to its own log file on SIGUSR1
#[derive(clap::Args)]
#[command(after_help = "Examples:
  pid=$(unhalted log --dir logs)    returns when it is ready
  kill -USR1 $pid                   adds a line to logs/cpu_00.log, cpu_01.log, ...
  kill $pid                         writes the end marker and exits")]
pub struct Args {
    /// The log directory, which is created if it is missing
    #[arg(long, value_name = "DIR", default_value = ".")]
    dir: PathBuf,

    /// Only these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", allow_hyphen_values = true)]
    cpu_list: Option<CpuSet>,

    /// Stay in the foreground
    #[arg(long)]
    foreground: bool,

    /// Write the pid to this file when ready, and remove the file on exit
    #[arg(long, value_name = "FILE")]
    pid_file: Option<PathBuf>,

    /// Marks the background process that `spawn_daemon` starts.
    #[arg(long, hide = true)]
    detached: bool,

    #[command(flatten)]
    machine: MachineArgs,
}

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    if args.foreground || args.detached { run_logger(args) } else { spawn_daemon() }
}

/// Re-executes this command in the background, and waits until the child has printed its pid or exited.
fn spawn_daemon() -> Result<u8> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(std::env::args_os().skip(1)).arg("--detached").stdin(Stdio::null()).stdout(Stdio::piped());
    let mut child = command.spawn().context("cannot start the background process")?;
    let mut pid = String::new();
    BufReader::new(child.stdout.take().context("the background process has no stdout pipe")?).read_line(&mut pid)?;
    if pid.is_empty() {
        return Ok(child.wait()?.code().map_or(1, |code| code as u8));
    }
    io::stdout().write_all(pid.as_bytes())?;
    Ok(0)
}

struct Logger {
    set: EventSet,
    logs: CycleLogs,
    /// Converts the event's raw count to cycles: 1 for `cycles`, or the reference clock in GHz for `busy`.
    cycles_per_count: f64,
    has_failed: bool,
}

fn run_logger(args: &Args) -> Result<u8> {
    let signals = Signals::catch(&[SIGUSR1, SIGINT, SIGTERM, SIGQUIT, SIGHUP])?;
    if args.detached {
        rustix::process::setsid()?;
    }
    if let Some(path) = &args.pid_file {
        check_pid_file(path)?;
    }
    let mut logger = Logger::open(args)?;
    let pid = format!("{}\n", std::process::id());
    let create_pid_file = |path| OutputFile::create(path, IfExists::Replace, Visibility::Default);
    let mut pid_file = args.pid_file.as_deref().map(create_pid_file).transpose()?;
    if let Some(file) = &mut pid_file {
        file.append(pid.as_bytes())?;
    }
    if args.detached {
        detach_stderr()?;
    }
    // The parent may have exited, which must not stop the logging.
    let _ = io::stdout().write_all(pid.as_bytes());

    let mut is_last = false;
    while !is_last {
        logger.set.wait(Instant::now() + super::IDLE_TIMEOUT, &[signals.as_fd()])?;
        let received: Vec<_> = signals.take().iter().map(|received| received.signal).collect();
        is_last = received.iter().any(|signal| ![SIGUSR1, SIGHUP].contains(signal));
        if received.contains(&SIGUSR1) {
            logger.log_cycles(false);
        }
    }
    logger.log_cycles(true);
    if let Some(Err(error)) = pid_file.as_ref().map(OutputFile::remove) {
        logger.report_error(&format!("cannot remove the pid file: {error}"));
    }
    Ok(logger.has_failed.into())
}

/// Fails unless `path` is absent, empty, or holds the pid of a process that has exited.
fn check_pid_file(path: &Path) -> Result<()> {
    const MAX_BYTES: u64 = 32;
    let Ok(metadata) = path.symlink_metadata() else { return Ok(()) };
    let content = if metadata.is_file() && metadata.len() <= MAX_BYTES { fs::read_to_string(path).ok() } else { None };
    if content.as_ref().is_some_and(|content| content.trim().is_empty()) {
        return Ok(());
    }
    let pid = content.and_then(|content| Pid::from_raw(content.trim().parse::<u32>().ok()?.try_into().ok()?));
    let Some(pid) = pid else {
        bail!("--pid-file {} exists and is not a pid file; choose another name", path.display())
    };
    if pid != getpid() && test_kill_process(pid) != Err(rustix::io::Errno::SRCH) {
        bail!("--pid-file {} belongs to process {}, which still runs", path.display(), pid.as_raw_nonzero());
    }
    Ok(())
}

/// Redirects standard error to /dev/null if it is a pipe or a socket, whose reader would otherwise never see EOF.
fn detach_stderr() -> io::Result<()> {
    if matches!(FileType::from_raw_mode(fstat(io::stderr())?.st_mode), FileType::Fifo | FileType::Socket) {
        rustix::stdio::dup2_stderr(File::options().write(true).open("/dev/null")?)?;
    }
    Ok(())
}

impl Logger {
    fn open(args: &Args) -> Result<Self> {
        limits::raise_open_files();
        let root = args.machine.open_root()?;
        unhalted_collect::avoid_isolated_cpus(&root)?;
        let cycles_support = unhalted_collect::check_unhalted_cycles(&root);
        let idle_polling = unhalted_collect::detect_idle_polling(&root).filter(|_| cycles_support.is_ok());
        let target = args.cpu_list.clone().map_or(Target::AllCpus, Target::Cpus);
        // A source provides only busy time, which is not needed if cycles can be counted.
        let source = args.machine.source.0.filter(|_| cycles_support.is_err());
        let mut set = EventSet::with_settings(target, Settings { root, source, ..Settings::default() });
        set.add(if cycles_support.is_ok() { "cycles" } else { "busy" })?;
        set.start()?;

        let logs = CycleLogs::open(&args.dir)?;
        for cpu in set.read()?.by_cpu(0).filter_map(|(cpu, _)| cpu) {
            logs.create_file(cpu)?;
        }
        let mut cycles_per_count = 1.0;
        let mut notice = idle_polling
            .map(|cause| format!("with {cause}, an idle CPU polls for work, and those cycles are unhalted too"));
        if let (Err(unavailable), Some(source)) = (cycles_support, set.source()) {
            cycles_per_count = unhalted_sys::cpu::reference_hz() as f64 / 1e9;
            notice = Some(format!(
                "the values are not counted cycles but busy time ({source}: {}) at the reference clock rate of {:.0} MHz, because {}",
                source.summary(),
                cycles_per_count * 1e3,
                unavailable.reason,
            ));
        }
        if let Some(notice) = notice {
            logs.append_note(&notice)?;
            text::print_notice(notice);
        }
        // Give a polled source time to advance, so that an immediate SIGUSR1 gets a value.
        std::thread::sleep(set.finest_interval() / 2);
        Ok(Self { set, logs, cycles_per_count, has_failed: false })
    }

    fn log_cycles(&mut self, is_last: bool) {
        let time = SystemTime::now();
        if is_last {
            std::thread::sleep(self.set.finest_interval() / 2);
        }
        let counts = match self.set.lap().cloned() {
            Ok(counts) => counts,
            Err(error) => return self.report_error(&error.to_string()),
        };
        let mut first_error = None;
        for (cpu, count) in counts.by_cpu(0) {
            let Some(cpu) = cpu else { continue };
            // If a polled source has not advanced yet, the time is included in the next line.
            let is_pending = count.status == Status::NotCounted && self.set.source().is_some();
            let cycle_delta = match count.steps {
                Some(raw_count) => Some((raw_count as f64 * self.cycles_per_count) as u64),
                None => is_pending.then_some(0),
            };
            if let Err(error) = self.logs.append_line(cpu, cycle_delta, time, is_last) {
                first_error.get_or_insert(error);
            }
        }
        if let Some(error) = first_error {
            self.report_error(&format!("{error:#}"));
        }
    }

    /// Reports `message` on standard error and in NOTE.txt, or else to syslog, because any of them may be unwritable.
    fn report_error(&mut self, message: &str) {
        /// The syslog priority `LOG_DAEMON | LOG_ERR`.
        const SYSLOG_PRIORITY: &str = "<27>";
        self.has_failed = true;
        text::print_notice(message);
        if self.logs.append_note(&format!("error: {message}")).is_err() {
            let datagram =
                format!("{SYSLOG_PRIORITY}unhalted[{}]: {}", std::process::id(), text::escape_control_chars(message));
            let _ = UnixDatagram::unbound().and_then(|socket| {
                socket.set_nonblocking(true).and_then(|()| socket.send_to(datagram.as_bytes(), "/dev/log"))
            });
        }
    }
}
