//! A progress line on standard error.

use std::fmt::Display;
use std::io::{IsTerminal, Write, stderr};
use std::time::{Duration, Instant};

const UPDATE_INTERVAL: Duration = Duration::from_millis(400);

/// A rate-limited progress line, which is erased on drop.
pub struct Progress {
    /// `None` if the line is disabled, or standard error is not a terminal.
    next_update: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    pub fn new(is_enabled: bool) -> Self {
        let next_update = (is_enabled && stderr().is_terminal()).then(|| Instant::now() + UPDATE_INTERVAL);
        Self { next_update, is_shown: false }
    }

    pub fn show_line(&mut self, line: impl Display) {
        if self.next_update.is_some_and(|next_update| Instant::now() >= next_update) {
            // A background job must not overwrite the shell's prompt.
            if rustix::termios::tcgetpgrp(stderr()).is_ok_and(|group| group == rustix::process::getpgrp()) {
                self.is_shown = stderr().write_all(format!("\r{line}\x1b[K").as_bytes()).is_ok();
            }
            self.next_update = Some(Instant::now() + UPDATE_INTERVAL);
        }
    }

    /// Shows `label` and `fraction`, which is from 0 to 1, as a percentage.
    pub fn show_fraction(&mut self, label: &str, fraction: f64) {
        self.show_line(format_args!("{label}: {:.0}%", 100.0 * fraction));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = stderr().write_all(b"\r\x1b[K");
        }
    }
}
