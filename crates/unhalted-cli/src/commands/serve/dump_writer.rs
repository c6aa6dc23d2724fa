//! Writes dumps, either directly or, if root owns the directory, through a helper process.
//!
//! The server drops root because it reads from sockets. The helper keeps uid 0 without capabilities, and reads only
//! from its pipe.

use crate::service::{Dump, DumpDirectory, drop_privileges};
use crate::text;
use anyhow::{Context, Result};
use libc::{SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use unhalted_sys::signals::Signals;

pub const CAUGHT_SIGNALS: [i32; 5] = [SIGHUP, SIGINT, SIGTERM, SIGUSR1, SIGXFSZ];

/// The arguments of the helper process of `serve`.
#[derive(clap::Args)]
pub struct HelperArgs {
    max_bytes: u64,
    directory: PathBuf,
}

pub enum DumpWriter {
    Unavailable,
    Direct(DumpDirectory),
    Helper(Child),
}

impl DumpWriter {
    /// Starts the helper, and waits until it has dropped its capabilities and checked `directory`.
    pub fn start_helper(directory: &Path, max_bytes: u64) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["write-dumps", &max_bytes.to_string(), "--"]).arg(directory);
        let mut helper =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("cannot start the dump writer")?;
        let mut reply = [0];
        let output = helper.stdout.as_mut().context("the dump writer has no stdout pipe")?;
        output.read_exact(&mut reply).context("the dump writer has exited")?;
        if reply == [0] {
            let message = io::read_to_string(output)?;
            helper.wait()?;
            anyhow::bail!(message);
        }
        Ok(Self::Helper(helper))
    }

    /// Returns whether `dump` was stored, and reports the outcome on standard error.
    pub fn store_dump(&mut self, dump: Dump) -> bool {
        let cause = dump.origin.cause.clone();
        let result = match self {
            Self::Unavailable => Err(anyhow::anyhow!("there is no directory for dumps; set --dir")),
            Self::Direct(directory) => write_to_directory(directory, &dump).map(|()| true),
            Self::Helper(helper) => send_to_helper(helper, dump).context("the dump writer has exited"),
        };
        result.inspect_err(|error| text::print_notice(format_args!("{cause}: {error:#}"))).unwrap_or(false)
    }
}

impl Drop for DumpWriter {
    fn drop(&mut self) {
        if let Self::Helper(helper) = self {
            // `wait` closes the helper's standard input, which makes it exit.
            let _ = helper.wait();
        }
    }
}

fn write_to_directory(directory: &mut DumpDirectory, dump: &Dump) -> Result<()> {
    let time = jiff::Timestamp::try_from(dump.get_trigger_time()).unwrap_or_default();
    let path = directory.write(dump, &format!("unhalted-{}.uhr", time.strftime("%Y%m%dT%H%M%S%.3fZ")))?;
    text::print_notice(format_args!("{}: wrote {}", dump.origin.cause, path.display()));
    Ok(())
}

/// Sends `dump` to `helper`, and returns whether the helper stored it.
fn send_to_helper(helper: &mut Child, dump: Dump) -> Result<bool> {
    let input = helper.stdin.as_mut().context("the dump writer has no stdin pipe")?;
    let output = helper.stdout.as_mut().context("the dump writer has no stdout pipe")?;
    let mut reply = [0];
    dump.send(input)?;
    output.read_exact(&mut reply)?;
    Ok(reply == [1])
}

/// Runs the helper. It replies with one byte, 1 for success or 0 for failure, after startup and after each dump.
pub fn run_helper(args: &HelperArgs) -> Result<()> {
    // Ignore the signals for the server, which may still send a final dump.
    let _signals = Signals::catch(&CAUGHT_SIGNALS)?;
    let send_reply =
        |is_success: bool| io::stdout().write_all(&[is_success.into()]).and_then(|()| io::stdout().flush());
    let open_result = drop_privileges(None, None).and_then(|_| DumpDirectory::open(&args.directory, args.max_bytes));
    send_reply(open_result.is_ok())?;
    let mut writer = match open_result {
        Ok(directory) => DumpWriter::Direct(directory),
        Err(error) => return Ok(write!(io::stdout(), "{error}")?),
    };
    while let Some(dump) = Dump::receive(&mut io::stdin().lock())? {
        send_reply(writer.store_dump(dump))?;
    }
    Ok(())
}
