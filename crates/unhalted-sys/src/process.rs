//! Starting a command that blocks until it is released, and reading the kernel's accounting of tasks.

use crate::signals::{Signals, change_mask};
use bytemuck::{Pod, Zeroable};
use rustix::process::{Resource, Rlimit};
use std::ffi::{CString, c_char};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

/// A subset of the values of getrusage(2).
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Rusage {
    pub user_ns: u64,
    pub system_ns: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub switches: u64,
}

/// Runs `call`, which fills in a `rusage`, and returns its result with the converted values.
fn with_rusage<T>(call: impl FnOnce(&mut libc::rusage) -> T) -> (T, Rusage) {
    // SAFETY: the struct holds only integers.
    let mut raw: libc::rusage = unsafe { MaybeUninit::zeroed().assume_init() };
    let result = call(&mut raw);
    let to_ns = |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1_000;
    let usage = Rusage {
        user_ns: to_ns(raw.ru_utime),
        system_ns: to_ns(raw.ru_stime),
        minor_faults: raw.ru_minflt as u64,
        major_faults: raw.ru_majflt as u64,
        switches: (raw.ru_nvcsw + raw.ru_nivcsw) as u64,
    };
    (result, usage)
}

/// Reads the calling thread's resource usage. The times are exact only with `needs_times`, which costs a second system
/// call.
pub fn read_thread_rusage(needs_times: bool) -> Rusage {
    // Reading the thread's clock brings its run time up to date, which getrusage does not do on every kernel.
    let clock = needs_times.then(|| rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime));
    // SAFETY: `raw` is valid for writing the result.
    let usage = with_rusage(|raw| unsafe { libc::getrusage(libc::RUSAGE_THREAD, raw) }).1;
    // The clock also has nanosecond resolution, where getrusage has microseconds.
    let run_ns =
        clock.map_or(usage.user_ns + usage.system_ns, |time| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64);
    let system_ns = usage.system_ns.min(run_ns);
    Rusage { user_ns: run_ns - system_ns, system_ns, ..usage }
}

/// Duplicates `fd`, which this process must have inherited from its parent. Otherwise it fails with `EBADF`.
pub fn duplicate_inherited_fd(fd: RawFd) -> io::Result<OwnedFd> {
    // Every descriptor that this process opens is close-on-exec, and an inherited one cannot be.
    // SAFETY: the command takes no address, and fails if `fd` is not open.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } != 0 {
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: as above.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, so nothing else owns it.
        duplicate => Ok(unsafe { OwnedFd::from_raw_fd(duplicate) }),
    }
}

/// The state of this process's children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChildState {
    NoChildren,
    AllRunning,
    /// The child with this pid has exited. It stays in `/proc` until it is reaped.
    Exited(u32),
}

/// Checks for an exited child, without blocking and without reaping it.
pub fn peek_children() -> ChildState {
    // SAFETY: the struct holds only integers and null pointers.
    let mut info: libc::siginfo_t = unsafe { MaybeUninit::zeroed().assume_init() };
    // SAFETY: `info` is valid for writing the result.
    if unsafe { libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT) } < 0 {
        return ChildState::NoChildren;
    }
    // SAFETY: waitid has filled in the pid, or left it zero.
    match unsafe { info.si_pid() } {
        0 => ChildState::AllRunning,
        pid => ChildState::Exited(pid as u32),
    }
}

/// Waits for child `pid`. Returns its wait status, and its usage including that of the children that it reaped.
pub fn reap(pid: u32) -> io::Result<(i32, Rusage)> {
    let mut status = 0;
    // SAFETY: `status` and `raw` are valid for writing the results.
    match with_rusage(|raw| unsafe { libc::wait4(pid as i32, &mut status, 0, raw) }) {
        (..0, _) => Err(io::Error::last_os_error()),
        (_, usage) => Ok((status, usage)),
    }
}

/// The process state that this program changed at startup, to be restored for a command.
#[derive(Clone, Copy)]
pub struct Inheritance {
    mask: libc::sigset_t,
    open_files: Rlimit,
    sigchld_disposition: libc::sighandler_t,
}

impl Inheritance {
    /// Saves the state. `open_files` is the limit before it was raised. Also resets SIGCHLD to its default disposition,
    /// because children cannot be waited for while it is ignored.
    pub fn new(signals: &Signals, open_files: Rlimit) -> Self {
        // SAFETY: the default disposition runs none of our code.
        let sigchld_disposition = unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let sigchld_disposition =
            if sigchld_disposition == libc::SIG_IGN { sigchld_disposition } else { libc::SIG_DFL };
        Self { mask: signals.original_mask, open_files, sigchld_disposition }
    }
}

/// A forked child that blocks before its exec. It exits if this is dropped before [`Self::release`].
pub struct BlockedChild {
    pub pid: u32,
    release_writer: Option<PipeWriter>,
    report_reader: PipeReader,
}

/// The child's report of its exec.
pub struct ExecResult {
    /// The usage before the exec, which must not be charged to the command.
    pub usage: Rusage,
    pub error: Option<io::Error>,
}

impl BlockedChild {
    pub fn fork(arguments: &[CString], inheritance: &Inheritance) -> io::Result<Self> {
        assert!(!arguments.is_empty());
        let pointers: Vec<_> = arguments.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect();
        let (release_reader, release_writer) = io::pipe()?;
        let (report_reader, report_writer) = io::pipe()?;
        // SAFETY: the child allocates nothing and takes no lock, and ends in exec or _exit.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            0 => {
                // SAFETY: the child never returns, so `release_writer` is not closed again.
                unsafe { libc::close(release_writer.as_raw_fd()) };
                exec_command(&pointers, inheritance, release_reader, report_writer)
            }
            pid => Ok(Self { pid: pid as u32, release_writer: Some(release_writer), report_reader }),
        }
    }

    pub fn release(&mut self) {
        let Some(mut writer) = self.release_writer.take() else { return };
        // This fails only if the child has been killed, which its wait status reports.
        let _ = writer.write_all(&[1]);
    }

    /// Blocks until a released child's exec has succeeded or failed.
    pub fn wait_for_exec(&mut self) -> ExecResult {
        let mut report = Vec::new();
        if self.release_writer.is_none() {
            let _ = self.report_reader.read_to_end(&mut report);
        }
        let (usage, errno) = report.split_at_checked(size_of::<Rusage>()).unwrap_or_default();
        ExecResult {
            usage: bytemuck::try_pod_read_unaligned(usage).unwrap_or_default(),
            error: errno.try_into().ok().map(|errno| io::Error::from_raw_os_error(i32::from_ne_bytes(errno))),
        }
    }
}

fn exec_command(
    arguments: &[*const c_char],
    inheritance: &Inheritance,
    mut release_reader: PipeReader,
    mut report_writer: PipeWriter,
) -> ! {
    // Warm up these calls, so that their page faults are not charged to the command. The exec fails on a directory.
    // SAFETY: both arguments are null-terminated.
    unsafe { libc::execvp(c".".as_ptr(), arguments.as_ptr()) };
    let _ = report_writer.write(&[]);
    if release_reader.read_exact(&mut [0]).is_ok() {
        let _ = rustix::process::setrlimit(Resource::Nofile, inheritance.open_files);
        // Rust's runtime ignores SIGPIPE, and exec would pass that on.
        for (signal, disposition) in [(libc::SIGPIPE, libc::SIG_DFL), (libc::SIGCHLD, inheritance.sigchld_disposition)]
        {
            // SAFETY: each disposition is "default" or "ignore", which run none of our code.
            unsafe { libc::signal(signal, disposition) };
        }
        change_mask(libc::SIG_SETMASK, &inheritance.mask);
        let _ = report_writer.write_all(bytemuck::bytes_of(&read_thread_rusage(true)));
        // SAFETY: `arguments` is a null-terminated list of C strings, with at least one.
        unsafe { libc::execvp(arguments[0], arguments.as_ptr()) };
        let _ = report_writer.write_all(&io::Error::last_os_error().raw_os_error().unwrap_or(0).to_ne_bytes());
    }
    // SAFETY: this ends the child without running the parent's exit handlers.
    unsafe { libc::_exit(127) }
}
