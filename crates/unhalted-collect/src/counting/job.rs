//! A command that is started in order to be measured.

use super::counts::CounterReading;
use super::threads::SharedThreads;
use super::tree::SharedTree;
use crate::Target;
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use unhalted_model::{Error, Nanos, Result};
use unhalted_sys::process::{BlockedChild, ChildState, Inheritance, peek_children};
use unhalted_sys::signals::Received;

/// How a command ended.
#[derive(Debug)]
pub enum JobExit {
    /// The command ran, and exited with this status.
    Exited(ExitStatus),
    /// The exec failed.
    NotStarted(io::Error),
}

impl JobExit {
    /// Returns the exit status that a shell would report.
    pub fn code(&self) -> u8 {
        match self {
            Self::Exited(status) => status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
            Self::NotStarted(error) if error.kind() == io::ErrorKind::NotFound => 127,
            Self::NotStarted(_) => 126,
        }
    }
}

/// A forked command that blocks before its exec, so that counters can be opened for it.
///
/// This is for programs that wrap a command: it waits for every child of the process. Make the process a child
/// subreaper first, or the command's orphans are missed once their parent has exited.
pub struct Job {
    child: BlockedChild,
    tree: SharedTree,
    /// `Some` if only the command's main thread is counted.
    main_thread: Option<SharedThreads>,
    has_exec_result: bool,
    exec_error: Option<io::Error>,
}

/// A reference to a [`Job`], for an [`EventSet`](crate::EventSet) to count it.
#[derive(Clone)]
pub struct JobHandle {
    pub(crate) pid: u32,
    pub(crate) tree: SharedTree,
    pub(crate) main_thread: Option<SharedThreads>,
}

impl JobHandle {
    /// Marks the task `readings` as lost or incomplete if the kernel has removed their events.
    ///
    /// It does so silently when a task executes a set-user-ID program, and the frozen values must not be reported as
    /// counts. That shows as an enabled time far below the tree's run time. `clock_ns` must differ between calls.
    pub(super) fn mark_if_detached<'a>(
        &self,
        readings: impl IntoIterator<Item = &'a mut CounterReading>,
        clock_ns: u64,
    ) {
        /// The run time before the exec and during the exit, in which the events are not enabled.
        const START_AND_EXIT_NS: u64 = 10_000_000;
        let task_readings: Vec<_> = readings.into_iter().filter(|reading| reading.cpu.is_none()).collect();
        // All events of a task are removed together, so one suffices. Its enabled time is divided among core types.
        let Some(event) = task_readings.first().map(|reading| reading.event) else { return };
        let enabled_ns: u64 =
            task_readings.iter().filter(|reading| reading.event == event).map(|reading| reading.enabled_ns).sum();
        let total_ns = match &self.main_thread {
            Some(thread) => thread.read_run_time_ns(),
            None => self.tree.lock().read_accounting().pollable,
        };
        let run_time_ns = total_ns.saturating_sub(START_AND_EXIT_NS);
        for reading in task_readings {
            if 10 * enabled_ns < run_time_ns {
                reading.loss_count = clock_ns;
            } else if enabled_ns < run_time_ns / 4 * 3 {
                // A smaller difference can come from the exits of many short processes.
                reading.detached_ns = run_time_ns + START_AND_EXIT_NS - enabled_ns;
            }
        }
    }
}

impl Job {
    /// Forks a child, which looks up `command` in `PATH` and executes it at [`Self::release`]. `inheritance` is the
    /// process state to restore for it.
    pub fn hold(command: &[OsString], inheritance: &Inheritance) -> Result<Self> {
        let arguments: Result<Vec<_>, _> = command.iter().map(|argument| CString::new(argument.as_bytes())).collect();
        let Some(arguments) = arguments.ok().filter(|arguments| !arguments.is_empty()) else {
            return Err(Error::bad_value("", "is not a command: the argument list is empty or contains a NUL byte"));
        };
        let had_children = peek_children() != ChildState::NoChildren;
        let child = BlockedChild::fork(&arguments, inheritance)
            .map_err(|error| Error::System { call: "starting the command", error })?;
        let tree = SharedTree::new(&[child.pid], Some(std::process::id()));
        if had_children {
            tree.lock().exclude_existing_processes();
        }
        Ok(Self { child, tree, main_thread: None, has_exec_result: false, exec_error: None })
    }

    /// Returns the target that counts the command and all its descendants, from its exec on.
    pub fn target(&self) -> Target {
        Target::Job(self.handle())
    }

    /// Returns the command's process id.
    pub fn get_pid(&self) -> u32 {
        self.child.pid
    }

    /// Restricts later results of [`Self::target`] to the command's main thread.
    pub fn exclude_descendants(&mut self) {
        self.main_thread = Some(SharedThreads::new(&[self.child.pid]));
    }

    /// Returns the user time and the system time of the command and its descendants, since its exec.
    pub fn read_cpu_times(&self) -> (Nanos, Nanos) {
        let usage = self.tree.lock().read_accounting().usage;
        (Nanos(usage.user_ns), Nanos(usage.system_ns))
    }

    pub(crate) fn handle(&self) -> JobHandle {
        JobHandle { pid: self.child.pid, tree: self.tree.clone(), main_thread: self.main_thread.clone() }
    }

    /// Lets the child execute the command.
    pub fn release(&mut self) {
        self.child.release();
    }

    /// Forwards the signal `received` to the command, unless the terminal has already delivered it there.
    pub fn pass_on(&self, received: Received) {
        let Some(pid) = Pid::from_raw(self.child.pid as i32).filter(|_| !self.tree.lock().has_ended) else { return };
        let is_terminal_signal =
            [Signal::INT, Signal::QUIT, Signal::TSTP].iter().any(|signal| signal.as_raw() == received.signal);
        let is_already_delivered = received.from_kernel && is_terminal_signal && getpgid(Some(pid)) == Ok(getpgrp());
        if let Some(signal) = Signal::from_named_raw(received.signal).filter(|_| !is_already_delivered) {
            // A set-user-ID command may refuse it.
            let _ = kill_process(pid, signal);
        }
    }

    /// Blocks until a released command has called exec, and returns whether that succeeded.
    pub fn has_started(&mut self) -> bool {
        if !self.has_exec_result {
            let result = self.child.wait_for_exec();
            self.has_exec_result = true;
            self.tree.lock().pre_exec_cpu_time = Some(result.usage);
            self.exec_error = result.error;
        }
        self.exec_error.is_none()
    }

    /// Reaps the children that have exited. Returns the command's exit, once, if it is among them.
    ///
    /// Call it on SIGCHLD, and before reading the counts of a released command.
    pub fn reap(&mut self) -> Result<Option<JobExit>> {
        self.has_started();
        let mut tree = self.tree.lock();
        let mut exit = None;
        loop {
            match peek_children() {
                ChildState::Exited(pid) => {
                    // A zombie still has its thread's totals.
                    if let Some(thread) = self.main_thread.as_ref().filter(|_| pid == self.child.pid) {
                        thread.poll();
                    }
                    let status =
                        tree.reap(pid).map_err(|error| Error::System { call: "waiting for the command", error })?;
                    if pid == self.child.pid && !tree.has_ended {
                        tree.has_ended = true;
                        exit = Some(match self.exec_error.take() {
                            Some(error) => JobExit::NotStarted(error),
                            None => JobExit::Exited(ExitStatus::from_raw(status)),
                        });
                    }
                }
                ChildState::AllRunning => return Ok(exit),
                ChildState::NoChildren => {
                    tree.clear_members();
                    return Ok(exit);
                }
            }
        }
    }
}
