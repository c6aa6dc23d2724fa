//! Puts the terminal in raw mode on the alternate screen, and restores it on drop and on panic.

use super::{Request, Screen, keys};
use crate::charset;
use anyhow::{Context, Result};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute, style::ResetColor};
use ratatui::layout::Rect;
use ratatui::{TerminalOptions, Viewport};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Stdout};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub struct Terminal {
    /// Recreated on each resize, and `None` while suspended.
    renderer: Option<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>,
    input_fd: OwnedFd,
    raw_termios: Termios,
    is_ascii_only: bool,
}

/// Restores the terminal's original state. Errors are ignored, because the terminal may have hung up.
fn restore_terminal() {
    if terminal::is_raw_mode_enabled().unwrap_or(false) {
        let _ = execute!(io::stdout(), ResetColor, LeaveAlternateScreen, cursor::Show);
        let _ = terminal::disable_raw_mode();
    }
}

impl Terminal {
    pub fn enter() -> Result<Self> {
        // Use the same descriptor as crossterm, which sets the raw mode.
        let stdin = io::stdin();
        let input_fd = if stdin.is_terminal() {
            stdin.as_fd().try_clone_to_owned()
        } else {
            File::open("/dev/tty").map(Into::into)
        };
        let input_fd = input_fd.context("cannot open a terminal for keyboard input; use --format to print rows")?;
        let previous_hook = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            restore_terminal();
            previous_hook(panic);
        }));
        terminal::enable_raw_mode()?;
        let mut instance = Self {
            renderer: None,
            raw_termios: tcgetattr(&input_fd)?,
            input_fd,
            is_ascii_only: charset::is_ascii_only(),
        };
        instance.reinitialize()?;
        Ok(instance)
    }

    /// Reapplies raw mode and clears the screen at its current size. A shell may have changed both during a suspension.
    pub fn reinitialize(&mut self) -> io::Result<()> {
        if !terminal::is_raw_mode_enabled()? {
            terminal::enable_raw_mode()?;
        }
        tcsetattr(&self.input_fd, OptionalActions::Now, &self.raw_termios)?;
        if self.renderer.is_none() {
            execute!(io::stdout(), EnterAlternateScreen)?;
        }
        execute!(io::stdout(), cursor::Hide, Clear(ClearType::All))?;
        let size = tcgetwinsize(io::stdout())?;
        // Serial lines report no size.
        let (width, height) = if size.ws_col == 0 || size.ws_row == 0 { (80, 24) } else { (size.ws_col, size.ws_row) };
        let viewport = Viewport::Fixed(Rect::new(0, 0, width.min(600), height.min(300)));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        self.renderer = Some(ratatui::Terminal::with_options(backend, TerminalOptions { viewport })?);
        Ok(())
    }

    /// Restores the terminal, calls `suspend`, and then reinitializes the terminal.
    pub fn suspend_during(&mut self, suspend: impl FnOnce()) -> io::Result<()> {
        self.renderer = None;
        restore_terminal();
        suspend();
        self.reinitialize()
    }

    pub fn draw(&mut self, screen: &Screen) -> io::Result<()> {
        let Some(renderer) = &mut self.renderer else { return Ok(()) };
        // Avoid ratatui's `draw`, which hides the cursor on every frame and prints an error on drop after a hang-up.
        screen.draw(renderer.current_buffer_mut());
        if self.is_ascii_only {
            for cell in renderer.current_buffer_mut().content.iter_mut().filter(|cell| !cell.symbol().is_ascii()) {
                cell.set_char(cell.symbol().chars().next().map_or(' ', charset::to_ascii));
            }
        }
        renderer.flush()?;
        renderer.swap_buffers();
        io::Write::flush(renderer.backend_mut())
    }

    /// Passes the pending keys to `screen`, and returns its requests. A hang-up yields `Request::Quit`.
    /// Blocks unless the terminal is readable.
    pub fn read_requests(&mut self, screen: &mut Screen) -> Vec<Request> {
        let mut bytes = [0; 1_024];
        match rustix::io::read(&self.input_fd, &mut bytes) {
            Ok(length @ 1..) => {
                keys::decode_keys(&bytes[..length]).into_iter().filter_map(|key| screen.handle_key(key)).collect()
            }
            _ => vec![Request::Quit],
        }
    }

    pub fn get_width(&mut self) -> u16 {
        self.renderer.as_mut().map_or(0, |renderer| renderer.current_buffer_mut().area.width)
    }
}

impl AsFd for Terminal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.input_fd.as_fd()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore_terminal();
    }
}

#[cfg(test)]
mod tests {
    use unhalted_testkit::{Tmux, needs_program};

    /// Re-executes this test in tmux, where it panics.
    #[test]
    fn panic_restores_terminal() {
        if std::env::var_os("PANIC_ON_SCREEN").is_some() {
            std::mem::forget(super::Terminal::enter().unwrap());
            panic!("on purpose");
        }
        if needs_program("tmux") {
            let test = format!("{} --nocapture panic_restores_terminal", std::env::current_exe().unwrap().display());
            let script = format!(
                "was=$(stty -g); RUST_BACKTRACE=0 PANIC_ON_SCREEN=1 {test}; [ $was = $(stty -g) ] && echo same; cat"
            );
            let tmux = Tmux::start(80, 40, &script);
            assert!(tmux.wait_for("same").contains("on purpose"));
            assert_eq!(["alternate_on", "cursor_flag"].map(|name| tmux.read_variable(name)), ["0", "1"]);
        }
    }
}
