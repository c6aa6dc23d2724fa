//! Resolves the names of containers in a helper process, because only root can read the runtimes' files.
//!
//! The helper keeps `CAP_DAC_READ_SEARCH` alone, and reads only from its socket. Each request is a line with a cgroup's
//! path, and each reply a line with its name, both in JSON.

use super::dump_writer::CAUGHT_SIGNALS;
use crate::service::retain_capabilities;
use anyhow::{Context, Result};
use rustix::thread::{CapabilitySet, capabilities};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use unhalted_collect::{CgroupNames, NameResolver, ResolvedName, Root};
use unhalted_sys::signals::Signals;

/// The recorder waits this long for a reply. It then continues without the name, and asks again later.
const REPLY_TIMEOUT: Duration = Duration::from_millis(100);

/// The arguments of the process that resolves names for `serve`.
#[derive(clap::Args)]
pub struct NameHelperArgs {
    root: PathBuf,
}

struct Connection {
    socket: BufReader<UnixStream>,
    /// What has arrived of the next reply.
    reply: Vec<u8>,
    has_late_reply: bool,
}

impl Connection {
    fn request_name(&mut self, path: &str) -> io::Result<ResolvedName> {
        if self.has_late_reply {
            self.read_reply(false)?;
        }
        self.socket.get_mut().write_all(format!("{}\n", serde_json::to_string(path)?).as_bytes())?;
        Ok(serde_json::from_slice(&self.read_reply(true)?)?)
    }

    fn read_reply(&mut self, should_wait: bool) -> io::Result<Vec<u8>> {
        self.has_late_reply = true;
        self.socket.get_ref().set_nonblocking(!should_wait)?;
        self.socket.read_until(b'\n', &mut self.reply)?;
        self.has_late_reply = false;
        Ok(std::mem::take(&mut self.reply))
    }
}

/// Starts the helper, which exits when the result is dropped. Returns `None` if it could read no more than the server.
pub fn start_name_helper(root: &Root) -> Result<Option<NameResolver>> {
    if !capabilities(None)?.effective.contains(CapabilitySet::DAC_READ_SEARCH) {
        return Ok(None);
    }
    let (socket, helper_socket) = UnixStream::pair()?;
    socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["resolve-names", "--"]).arg(root.path());
    command.stdin(OwnedFd::from(helper_socket.try_clone()?)).stdout(OwnedFd::from(helper_socket));
    command.spawn().context("cannot start the process that resolves the names of containers")?;
    let connection =
        Mutex::new(Connection { socket: BufReader::new(socket), reply: Vec::new(), has_late_reply: false });
    Ok(Some(Arc::new(move |path| connection.lock().ok()?.request_name(path).ok())))
}

pub fn run_name_helper(args: &NameHelperArgs) -> Result<()> {
    // A signal for the server can also be sent to all processes of its name or its group.
    let _signals = Signals::catch(&CAUGHT_SIGNALS)?;
    let mut names = CgroupNames::new(&Root::new(&args.root)?);
    retain_capabilities(CapabilitySet::DAC_READ_SEARCH, Some((0, 0)))?;
    for line in io::stdin().lines().map_while(Result::ok) {
        let name = names.resolve_fully(&serde_json::from_str::<String>(&line)?);
        if writeln!(io::stdout(), "{}", serde_json::to_string(&name)?).is_err() {
            break;
        }
    }
    Ok(())
}
