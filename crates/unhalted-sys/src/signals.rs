//! Receives signals through a signalfd. They are blocked instead of handled, so a child can be given exactly the
//! mask and dispositions that this process started with.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

/// A received signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// The signal number.
    pub signal: i32,
    /// Whether the kernel sent it, as it does to the whole foreground process group for a terminal key.
    pub from_kernel: bool,
}

/// A set of blocked signals that are read from a file descriptor.
pub struct Signals {
    fd: OwnedFd,
    pub(crate) original_mask: libc::sigset_t,
}

fn create_signal_set(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: a signal set is plain bits, and on Linux all zero is the empty one.
    let mut set = unsafe { MaybeUninit::zeroed().assume_init() };
    for signal in signals {
        // SAFETY: `set` is a valid set; a bad number is refused.
        unsafe { libc::sigaddset(&mut set, *signal) };
    }
    set
}

/// Calls pthread_sigmask(3) and returns the previous mask. Safe to call between fork and exec.
pub(crate) fn change_mask(how: i32, set: &libc::sigset_t) -> libc::sigset_t {
    let mut previous_mask = create_signal_set(&[]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut previous_mask) };
    previous_mask
}

impl Signals {
    /// Blocks `signals` in this thread and in those that it starts later, so call it before starting any.
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        let set = create_signal_set(signals);
        // SAFETY: `set` is valid.
        let fd = unsafe { libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
        if fd < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self { fd: unsafe { OwnedFd::from_raw_fd(fd) }, original_mask: change_mask(libc::SIG_BLOCK, &set) })
    }

    /// Returns whether `signal` is ignored, as SIGHUP is under nohup. Catching it would override that.
    pub fn is_ignored(signal: i32) -> bool {
        // SAFETY: the struct holds only integers and an optional function.
        let mut action: libc::sigaction = unsafe { MaybeUninit::zeroed().assume_init() };
        // SAFETY: a null `act` changes nothing, and `action` is valid for writing the result.
        unsafe { libc::sigaction(signal, std::ptr::null(), &mut action) };
        action.sa_sigaction == libc::SIG_IGN
    }

    /// Returns the signals received since the last call.
    pub fn take(&self) -> Vec<Received> {
        const RECORD_WORDS: usize = size_of::<libc::signalfd_siginfo>() / 4;
        const CODE_INDEX: usize = std::mem::offset_of!(libc::signalfd_siginfo, ssi_code) / 4;
        let mut records = [[0i32; RECORD_WORDS]; 16];
        let byte_count =
            rustix::io::read(&self.fd, bytemuck::cast_slice_mut::<i32, u8>(records.as_flattened_mut())).unwrap_or(0);
        let decode = |record: &[i32; RECORD_WORDS]| Received {
            signal: record[0],
            from_kernel: record[CODE_INDEX] == libc::SI_KERNEL,
        };
        records[..byte_count / 4 / RECORD_WORDS].iter().map(decode).collect()
    }

    /// Blocks until a signal is pending. Returns false if `deadline` passes first.
    pub fn wait(&self, deadline: Option<std::time::Instant>) -> io::Result<bool> {
        let mut fds = [rustix::event::PollFd::new(&self.fd, rustix::event::PollFlags::IN)];
        let get_timeout = || deadline?.saturating_duration_since(std::time::Instant::now()).try_into().ok();
        Ok(rustix::io::retry_on_intr(|| rustix::event::poll(&mut fds, get_timeout().as_ref()))? > 0)
    }

    /// Stops the process as Ctrl-Z would, and returns when it is continued.
    pub fn suspend(&self) {
        let previous_mask = change_mask(libc::SIG_UNBLOCK, &create_signal_set(&[libc::SIGTSTP]));
        // SAFETY: raising a signal touches no memory.
        unsafe { libc::raise(libc::SIGTSTP) };
        change_mask(libc::SIG_SETMASK, &previous_mask);
    }
}

/// Readable while a signal is pending.
impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
