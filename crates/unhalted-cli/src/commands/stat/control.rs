//! `--control`: perf's protocol with which another process enables and disables counting.
//!
//! A request is a word that ends with a newline or a NUL byte. Each is acknowledged after it has taken effect.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::str::FromStr;
use unhalted_model::{Error, Result};

/// perf sends the NUL too, and its clients read five bytes.
const ACKNOWLEDGEMENT: &[u8] = b"ack\n\0";
/// The rest of a longer request is ignored.
const MAX_REQUEST_BYTES: usize = 64;

#[derive(Clone)]
enum Endpoint {
    Fd(RawFd),
    Fifo(String),
}

/// The value of `--control`.
#[derive(Clone)]
pub struct ControlChannel {
    requests: Endpoint,
    acknowledgements: Option<Endpoint>,
}

pub fn parse_fd(text: &str) -> Result<RawFd, &'static str> {
    text.trim().parse().ok().filter(|fd| *fd >= 0).ok_or("expected the number of a file descriptor")
}

impl FromStr for ControlChannel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const SYNTAX: &str = "expected fd:N[,N] or fifo:PATH[,PATH]";
        let (kind, list) = text.split_once(':').ok_or(SYNTAX)?;
        let parse_endpoint = |name: &str| match kind.trim().to_ascii_lowercase().as_str() {
            "fd" => parse_fd(name).map(Endpoint::Fd),
            "fifo" if !name.trim().is_empty() => Ok(Endpoint::Fifo(name.trim().into())),
            _ => Err(SYNTAX),
        };
        let (requests, acknowledgements) = list.split_once(',').unwrap_or((list, ""));
        let acknowledgements =
            Some(acknowledgements).filter(|name| !name.is_empty()).map(parse_endpoint).transpose()?;
        Ok(Self { requests: parse_endpoint(requests)?, acknowledgements })
    }
}

/// Duplicates the inherited descriptor `fd`.
pub fn open_inherited_fd(fd: RawFd) -> Result<File> {
    let duplicate = unhalted_sys::process::duplicate_inherited_fd(fd);
    duplicate.map(File::from).map_err(|_| Error::bad_value(&fd.to_string(), "is not an open file descriptor"))
}

fn open_endpoint(endpoint: &Endpoint) -> Result<File> {
    let path = match endpoint {
        Endpoint::Fd(fd) => return open_inherited_fd(*fd),
        Endpoint::Fifo(path) => path,
    };
    // With both ends open, neither the open nor a read depends on a peer.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let opened = File::options().read(true).write(true).custom_flags(flags).open(path);
    match opened.and_then(|file| Ok((file.metadata()?.file_type().is_fifo(), file))) {
        Ok((true, file)) => Ok(file),
        Ok((false, _)) => Err(Error::bad_value(path, "is not a FIFO; create one with mkfifo")),
        Err(error) => Err(Error::bad_value(path, format!("cannot be opened as a FIFO: {error}"))),
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Request {
    Enable,
    Disable,
    Ping,
    Unknown(String),
}

fn parse_request(bytes: &[u8]) -> Request {
    let text = String::from_utf8_lossy(bytes.trim_ascii());
    match text.to_ascii_lowercase().as_str() {
        "enable" => Request::Enable,
        "disable" => Request::Disable,
        "ping" => Request::Ping,
        _ => Request::Unknown(text.into()),
    }
}

/// Appends `bytes` to the incomplete request in `pending`, and returns the requests that are then complete.
fn split_requests(pending: &mut Vec<u8>, bytes: &[u8]) -> Vec<Request> {
    let mut requests = Vec::new();
    for &byte in bytes {
        if matches!(byte, b'\n' | 0) {
            requests.extend((!pending.trim_ascii().is_empty()).then(|| parse_request(pending)));
            pending.clear();
        } else if pending.len() < MAX_REQUEST_BYTES {
            pending.push(byte);
        }
    }
    // perf also accepts a request without its terminator from a FIFO.
    if let request @ (Request::Enable | Request::Disable | Request::Ping) = parse_request(pending) {
        requests.push(request);
        pending.clear();
    }
    requests
}

pub struct Control {
    /// `None` after its end.
    requests: Option<File>,
    acknowledgements: Option<File>,
    pending: Vec<u8>,
}

impl Control {
    pub fn open(channel: &ControlChannel) -> Result<Self> {
        Ok(Self {
            requests: Some(open_endpoint(&channel.requests)?),
            acknowledgements: channel.acknowledgements.as_ref().map(open_endpoint).transpose()?,
            pending: Vec::new(),
        })
    }

    /// Returns the descriptor that becomes readable when a request arrives.
    pub fn get_fd(&self) -> Option<BorrowedFd<'_>> {
        self.requests.as_ref().map(File::as_fd)
    }

    /// Reads the requests that have arrived. The descriptor must be readable.
    pub fn read_requests(&mut self) -> Vec<Request> {
        let mut buffer = [0; 512];
        match self.requests.as_mut().map(|file| file.read(&mut buffer)) {
            Some(Ok(byte_count @ 1..)) => return split_requests(&mut self.pending, &buffer[..byte_count]),
            Some(Err(error)) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            _ => self.requests = None,
        }
        Vec::new()
    }

    /// Acknowledges one request. A peer that has left, or reads nothing, must not stop the measurement.
    pub fn acknowledge(&mut self) {
        let Some(file) = &mut self.acknowledgements else { return };
        if poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1) {
            let _ = file.write(ACKNOWLEDGEMENT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_can_span_reads() {
        let mut pending = Vec::new();
        assert_eq!(split_requests(&mut pending, b"ping\n\0 Ena"), [Request::Ping]);
        assert_eq!(split_requests(&mut pending, b"ble\r\ndisable"), [Request::Enable, Request::Disable]);
        assert_eq!(split_requests(&mut pending, b"\n"), []);
    }

    #[test]
    fn long_request_is_truncated() {
        let bytes = "x".repeat(1_000) + "\n";
        assert_eq!(
            split_requests(&mut Vec::new(), bytes.as_bytes()),
            [Request::Unknown("x".repeat(MAX_REQUEST_BYTES))]
        );
    }
}
