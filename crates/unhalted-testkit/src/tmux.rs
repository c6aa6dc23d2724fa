//! A scriptable terminal: a private tmux server with one pane.

use crate::wait_until;
use std::process::Command;
use tempfile::TempDir;

pub struct Tmux(TempDir);

impl Tmux {
    /// Runs `command` through the shell in a window of the given size.
    pub fn start(width: u16, height: u16, command: &str) -> Self {
        let tmux = Self(tempfile::tempdir().unwrap());
        tmux.run(&["new-session", "-d", "-x", &width.to_string(), "-y", &height.to_string(), command]);
        tmux
    }

    fn create_command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket"));
        command.env("SHELL", "/bin/sh").env("LC_ALL", "C.UTF-8").env_remove("NO_COLOR").env_remove("TMUX");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.create_command().args(arguments).output().unwrap();
        assert!(output.status.success(), "tmux {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// Each of `keys` is a key name or literal text.
    pub fn send_keys(&self, keys: &[&str]) {
        self.run(&[&["send-keys", "--"], keys].concat());
    }

    pub fn capture_screen(&self) -> String {
        self.run(&["capture-pane", "-p"])
    }

    /// Returns one of tmux's format variables, such as `pane_pid`.
    pub fn read_variable(&self, name: &str) -> String {
        self.run(&["display-message", "-p", &format!("#{{{name}}}")]).trim().into()
    }

    /// Returns the screen once it shows `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_for_all(&[text])
    }

    /// Returns the screen once it shows all `texts`. A frame can arrive in several writes, top first, so a test of
    /// the whole frame must also wait for its last line.
    #[track_caller]
    pub fn wait_for_all(&self, texts: &[&str]) -> String {
        wait_until(|| match self.capture_screen() {
            screen if texts.iter().all(|text| screen.contains(text)) => Ok(screen),
            screen => Err(format!("expected all of {texts:?} in:\n{screen}")),
        })
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.create_command().arg("kill-server").output();
    }
}
