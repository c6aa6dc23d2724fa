//! The thread that polls procfs for values that the kernel discards when a task exits.

use super::tree::get_run_time_ns;
use crate::kernel::stat::STEP;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;
use unhalted_sys::process::read_thread_rusage;

/// Returns the delay until the next poll, which grows from 10 to 100 ms with the time `elapsed` since polling began.
pub fn get_default_interval(elapsed: Duration) -> Duration {
    (elapsed / 20).clamp(STEP.into(), Duration::from_millis(100))
}

/// Calls `poll` on a new thread until the result is dropped. `poll` returns the delay until its next call.
pub fn spawn_poller(mut poll: impl FnMut() -> Duration + Send + 'static) -> Sender<()> {
    let (stop_sender, stop_receiver) = channel();
    let read_cpu_time_ns = || get_run_time_ns(&read_thread_rusage(true));
    let run = move || {
        let mut delay = Duration::from(STEP);
        let mut is_first_poll = true;
        while stop_receiver.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
            let before_ns = read_cpu_time_ns();
            delay = poll();
            // Use at most 1% of a CPU. The first poll is exempt, since a tree's classifies every unrelated process.
            if !std::mem::take(&mut is_first_poll) {
                delay = delay.max(Duration::from_nanos(read_cpu_time_ns() - before_ns) * 100);
            }
        }
    };
    // If the thread cannot be started, only the coverage is lower.
    let _ = std::thread::Builder::new().name("unhalted-poll".into()).spawn(run);
    stop_sender
}
