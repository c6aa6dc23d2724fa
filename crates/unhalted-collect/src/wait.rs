//! Blocks until a deadline passes or a file descriptor becomes ready.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::BorrowedFd;
use std::time::Instant;
use unhalted_model::{Error, Result};

/// Blocks, and returns the index of the first of `wakeup_fds` that is readable or closed, or `None` at `deadline`.
pub fn until(deadline: Instant, wakeup_fds: &[BorrowedFd]) -> Result<Option<usize>> {
    let mut fds: Vec<_> = wakeup_fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    loop {
        let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) => return Ok(fds.iter().position(|fd| !fd.revents().is_empty())),
            Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(Error::System { call: "poll", error: error.into() }),
        }
    }
}
