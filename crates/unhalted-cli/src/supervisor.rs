//! Signal handling and child supervision for `stat` and `record`, with or without a command.

use crate::{limits, text};
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use unhalted_collect::{Job, JobExit};
use unhalted_sys::process::Inheritance;
use unhalted_sys::signals::{Received, Signals};

/// The signal for a command that has exceeded its time limit.
pub const TIMEOUT_SIGNAL: Received = Received { signal: SIGTERM, from_kernel: false };

pub struct Supervisor {
    pub signals: Signals,
    /// The original process state, which is restored in the child before `exec`.
    inheritance: Inheritance,
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        // With SIGXFSZ caught, exceeding `RLIMIT_FSIZE` is an ordinary write error.
        let mut caught = vec![SIGCHLD, SIGCONT, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXFSZ];
        if !Signals::is_ignored(SIGHUP) {
            caught.push(SIGHUP);
        }
        let signals = Signals::catch(&caught)?;
        Ok(Self { inheritance: Inheritance::new(&signals, limits::raise_open_files()), signals })
    }

    /// Forks a child for `command`, which blocks until it is released. Returns `None` if `command` is empty.
    pub fn fork_command(&self, command: &[OsString]) -> unhalted_model::Result<Option<Job>> {
        if command.is_empty() {
            return Ok(None);
        }
        // If this is denied, descendants are not tracked after their parent has exited.
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        Job::hold(command, &self.inheritance).map(Some)
    }

    /// Forwards `received` to `job`, and suspends this process on SIGTSTP. Returns whether the signal requests
    /// termination, which SIGHUP does unless `ignores_hangup` is set.
    pub fn handle_signal(&self, received: Received, job: Option<&Job>, ignores_hangup: bool) -> bool {
        if let Some(job) = job
            && !matches!(received.signal, SIGCHLD | SIGXFSZ)
        {
            job.pass_on(received);
        }
        if received.signal == SIGTSTP {
            self.signals.suspend();
        }
        matches!(received.signal, SIGINT | SIGQUIT | SIGTERM) || (received.signal == SIGHUP && !ignores_hangup)
    }
}

/// Prints a notice if `command` could not be executed, or was killed by a signal other than SIGINT, SIGTERM or SIGPIPE.
pub fn report_abnormal_exit(exit: &JobExit, command: &[OsString]) {
    let program = command[0].display();
    match exit {
        JobExit::NotStarted(error) => text::print_notice(format_args!("cannot run {program}: {error}")),
        JobExit::Exited(status) => {
            if status.signal().is_some_and(|signal| ![SIGINT, SIGTERM, SIGPIPE].contains(&signal)) {
                text::print_notice(format_args!("{program} was killed by {status}"));
            }
        }
    }
}
