//! A non-blocking, read-only HTTP/1.1 server, so that no client can delay the sampling or another client.
//!
//! All sockets are in one level-triggered epoll instance, which the caller polls. A client waits either for input,
//! until it has a complete request, or for output, until its response is sent. Each event does at most one read and
//! one write, and the clients in one batch of events share one rendering of the metrics.

use anyhow::Result;
use rustix::event::{Timespec, epoll};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// If this or `MAX_UNSENT_BYTES` is exceeded, the client with the earliest deadline is dropped.
const MAX_CLIENTS: usize = 768;
const MAX_UNSENT_BYTES: usize = 8 << 20;
const MAX_REQUEST_BYTES: usize = 8 << 10;
/// The time allowed for sending a request and receiving its response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The keep-alive timeout, which is longer than common scrape intervals.
const IDLE_TIMEOUT: Duration = Duration::from_secs(330);
/// `SO_SNDBUF`, which the kernel doubles. By default the buffer grows to megabytes for a client that does not read.
const SEND_BUFFER_BYTES: usize = 32 << 10;
const LISTENER_ID: u64 = 0;
const MAX_EVENTS_PER_BATCH: usize = 64;
const MAX_ACCEPTS_PER_BATCH: usize = 16;
const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

struct Response {
    head: String,
    body: Rc<[u8]>,
    sent_bytes: usize,
    closes_connection: bool,
}

struct Client {
    stream: TcpStream,
    request: Vec<u8>,
    response: Option<Response>,
    /// After a rejected request, input is read and discarded: closing with unread input would reset the connection
    /// before the client reads the response.
    is_rejected: bool,
    is_polling_output: bool,
    deadline: Instant,
}

pub struct Server {
    listener: TcpListener,
    epoll_fd: OwnedFd,
    clients: BTreeMap<u64, Client>,
    last_id: u64,
}

/// Creates a socket bound to `address`. `[::]` is dual-stack, and falls back to `0.0.0.0` if the kernel has no IPv6.
pub fn bind(address: SocketAddr) -> io::Result<OwnedFd> {
    bind_address(address).or_else(|error| match rustix::io::Errno::from_io_error(&error) {
        Some(rustix::io::Errno::AFNOSUPPORT) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            bind_address((Ipv4Addr::UNSPECIFIED, address.port()).into())
        }
        _ => Err(error),
    })
}

fn bind_address(address: SocketAddr) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    // Accepted sockets inherit these options. The user timeout also frees the unsent data of a closed connection.
    net::sockopt::set_tcp_nodelay(&socket, true)?;
    net::sockopt::set_socket_send_buffer_size(&socket, SEND_BUFFER_BYTES)?;
    net::sockopt::set_socket_recv_buffer_size(&socket, MAX_REQUEST_BYTES)?;
    net::sockopt::set_tcp_user_timeout(&socket, REQUEST_TIMEOUT.as_millis() as u32)?;
    net::bind(&socket, &address)?;
    Ok(socket)
}

impl Server {
    pub fn listen(socket: OwnedFd) -> io::Result<(Self, SocketAddr)> {
        net::listen(&socket, 1_024)?;
        let listener = TcpListener::from(socket);
        let epoll_fd = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll_fd, &listener, epoll::EventData::new_u64(LISTENER_ID), epoll::EventFlags::IN)?;
        let address = listener.local_addr()?;
        Ok((Self { listener, epoll_fd, clients: BTreeMap::new(), last_id: LISTENER_ID }, address))
    }

    pub fn drop_expired_clients(&mut self) {
        let now = Instant::now();
        self.clients.retain(|_, client| client.deadline > now);
    }

    /// Handles one bounded batch of ready sockets without blocking. Calls `render_metrics` at most once.
    pub fn handle_events(&mut self, mut render_metrics: impl FnMut() -> Result<Vec<u8>>) -> Result<()> {
        let mut events = Vec::with_capacity(MAX_EVENTS_PER_BATCH);
        rustix::io::retry_on_intr(|| {
            epoll::wait(&self.epoll_fd, rustix::buffer::spare_capacity(&mut events), Some(&Timespec::default()))
        })?;
        let mut ids = Vec::new();
        for id in events.iter().map(|event| event.data.u64()) {
            if id == LISTENER_ID {
                ids.extend((0..MAX_ACCEPTS_PER_BATCH).map_while(|_| self.accept_client()));
            } else {
                ids.push(id);
            }
        }
        let mut cached_body = None;
        let mut render_cached = || match &cached_body {
            Some(body) => Ok(Rc::clone(body)),
            None => render_metrics().map(|body| cached_body.insert(Rc::<[u8]>::from(body)).clone()),
        };
        for id in ids {
            let Some(client) = self.clients.get_mut(&id) else { continue };
            let mut is_open = client.handle_event(&mut render_cached)?;
            if is_open && client.is_polling_output != client.response.is_some() {
                client.is_polling_output = client.response.is_some();
                let interest = if client.is_polling_output { epoll::EventFlags::OUT } else { epoll::EventFlags::IN };
                is_open =
                    epoll::modify(&self.epoll_fd, &client.stream, epoll::EventData::new_u64(id), interest).is_ok();
            }
            if !is_open {
                self.clients.remove(&id);
            }
        }
        while cached_body.is_some() && self.count_unsent_bytes() > MAX_UNSENT_BYTES {
            self.evict_client(|client| client.response.is_some());
        }
        Ok(())
    }

    /// Returns the total size of the pending response bodies. The first is exempt, so any single response can be sent.
    fn count_unsent_bytes(&self) -> usize {
        self.clients.values().filter_map(|client| Some(client.response.as_ref()?.body.len())).skip(1).sum()
    }

    /// Drops the client with the earliest deadline among those that satisfy `is_candidate`.
    fn evict_client(&mut self, is_candidate: fn(&Client) -> bool) {
        let earliest =
            self.clients.iter().filter(|(_, client)| is_candidate(client)).min_by_key(|(_, client)| client.deadline);
        if let Some(client) = earliest.map(|(id, _)| *id).and_then(|id| self.clients.remove(&id)) {
            // A zero linger time resets the connection, which frees its buffers immediately.
            let _ = net::sockopt::set_socket_linger(&client.stream, Some(Duration::ZERO));
        }
    }

    fn accept_client(&mut self) -> Option<u64> {
        let accepted = net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let is_out_of_fds = matches!(accepted, Err(rustix::io::Errno::MFILE | rustix::io::Errno::NFILE));
        if is_out_of_fds || (accepted.is_ok() && self.clients.len() >= MAX_CLIENTS) {
            self.evict_client(|_| true);
        }
        let stream = TcpStream::from(accepted.ok()?);
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        self.last_id += 1;
        epoll::add(&self.epoll_fd, &stream, epoll::EventData::new_u64(self.last_id), epoll::EventFlags::IN).ok()?;
        self.clients.insert(
            self.last_id,
            Client {
                stream,
                request: Vec::new(),
                response: None,
                is_rejected: false,
                is_polling_output: false,
                deadline,
            },
        );
        Some(self.last_id)
    }
}

/// The epoll descriptor, which is readable while any socket is ready.
impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll_fd.as_fd()
    }
}

fn is_retryable(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

impl Client {
    /// Reads a request or continues to send a response. Returns whether to keep the connection open.
    fn handle_event(&mut self, render_metrics: &mut impl FnMut() -> Result<Rc<[u8]>>) -> Result<bool> {
        if self.response.is_none() {
            let mut bytes = [0; MAX_REQUEST_BYTES];
            match self.stream.read(&mut bytes[..MAX_REQUEST_BYTES - self.request.len()]) {
                Ok(0) => return Ok(false),
                Ok(_) if self.is_rejected => return Ok(true),
                Ok(length) => self.request.extend(&bytes[..length]),
                Err(error) => return Ok(is_retryable(&error)),
            }
            self.deadline = self.deadline.min(Instant::now() + REQUEST_TIMEOUT);
            self.response = self.take_request(render_metrics)?;
        }
        let Some(Response { head, body, sent_bytes, closes_connection }) = &mut self.response else { return Ok(true) };
        let parts = [&head.as_bytes()[head.len().min(*sent_bytes)..], &body[sent_bytes.saturating_sub(head.len())..]];
        match self.stream.write_vectored(&parts.map(IoSlice::new)) {
            Ok(length) => *sent_bytes += length,
            Err(error) => return Ok(is_retryable(&error)),
        }
        if *sent_bytes < head.len() + body.len() {
            return Ok(true);
        }
        if *closes_connection {
            self.response = None;
            self.request = Vec::new();
            return Ok(self.is_rejected && self.stream.shutdown(Shutdown::Write).is_ok());
        }
        // The response to a pipelined request is sent on the next event.
        self.response = self.take_request(render_metrics)?;
        self.deadline = Instant::now()
            + if self.request.is_empty() && self.response.is_none() { IDLE_TIMEOUT } else { REQUEST_TIMEOUT };
        Ok(true)
    }

    /// Removes one request from the input buffer and returns its response, or `None` if the request is incomplete.
    fn take_request(&mut self, render_metrics: &mut impl FnMut() -> Result<Rc<[u8]>>) -> Result<Option<Response>> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        let parsed = request.parse(&self.request);
        let get_header = |name: &str| {
            request
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))
                .map(|header| header.value.trim_ascii())
        };
        let has_body = get_header("content-length").is_some_and(|length| length != b"0")
            || get_header("transfer-encoding").is_some();
        let status = match (parsed, request.method, request.path.and_then(|target| target.split('?').next())) {
            (Ok(httparse::Status::Partial), ..) if self.request.len() < MAX_REQUEST_BYTES => return Ok(None),
            (Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders), ..) => {
                "431 Request Header Fields Too Large"
            }
            (Err(_), ..) => "400 Bad Request",
            (_, method, _) if !matches!(method, Some("GET" | "HEAD")) => "405 Method Not Allowed",
            _ if has_body => "413 Content Too Large",
            (_, _, Some("/metrics" | "/")) => "200 OK",
            _ => "404 Not Found",
        };
        self.is_rejected = !matches!(&status[..3], "200" | "404");
        let closes_connection = self.is_rejected
            || request.version != Some(1)
            || get_header("connection").is_some_and(|value| value.eq_ignore_ascii_case(b"close"));
        let (content_type, body) = match request.path {
            Some(path) if status.starts_with("200") && path.starts_with("/metrics") => {
                (METRICS_CONTENT_TYPE, render_metrics()?)
            }
            _ => ("text/plain", format!("{status}. unhalted serves /metrics.\n").into_bytes().into()),
        };
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n{}{}\r\n",
            body.len(),
            if status.starts_with("405") { "Allow: GET, HEAD\r\n" } else { "" },
            if closes_connection { "Connection: close\r\n" } else { "" },
        );
        let body = if request.method == Some("HEAD") { Rc::default() } else { body };
        let length = if let Ok(httparse::Status::Complete(length)) = parsed { length } else { self.request.len() };
        self.request = self.request.split_off(length);
        Ok(Some(Response { head, body, sent_bytes: 0, closes_connection }))
    }
}
