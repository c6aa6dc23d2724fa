//! `unhalted serve`: a Prometheus exporter with a flight recorder.
//!
//! The main thread samples and serves HTTP without blocking. A second thread writes dumps, because disk I/O can stall.

mod args;
mod dump_writer;
mod http;
mod name_helper;

pub use args::Args;
pub use dump_writer::{HelperArgs, run_helper};
pub use name_helper::{NameHelperArgs, run_name_helper};

use crate::service::{Dump, DumpDirectory, Event, Service, drop_privileges};
use crate::views::describe::format_source;
use crate::views::prometheus::{self, DumpCounts};
use crate::{limits, text};
use anyhow::{Context, Result};
use dump_writer::{CAUGHT_SIGNALS, DumpWriter};
use http::Server;
use libc::{SIGINT, SIGTERM, SIGUSR1};
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, sync_channel};
use unhalted_sys::signals::Signals;

pub fn run(args: &Args) -> Result<()> {
    let signals = Signals::catch(&CAUGHT_SIGNALS)?;
    limits::raise_open_files();
    let path = args.dir.as_deref().unwrap_or(Path::new("."));
    let metadata = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path).and_then(|()| path.metadata());
    let metadata = metadata.with_context(|| format!("cannot create the --dir directory {}", path.display()))?;
    let needs_helper = metadata.uid() == 0 && rustix::process::geteuid().is_root();
    let helper = needs_helper.then(|| DumpWriter::start_helper(path, args.disk));
    // Bind before dropping privileges, to allow a privileged port, but listen only afterwards.
    let socket = http::bind(args.listen).with_context(|| format!("cannot listen on {}", args.listen))?;
    let record_options = args.to_record_options()?;
    let mut service = Service::start(&record_options, args.to_flight_options(), args.to_cgroup_options())?;
    if let Some(resolver) = name_helper::start_name_helper(&record_options.root)? {
        service.set_name_resolver(resolver);
    }
    let cpu = service.get_description().cpus.iter().next().filter(|_| service.has_perf_events());
    let retained_capability = drop_privileges(cpu, Some((metadata.uid(), metadata.gid())))?;
    let writer = match helper.unwrap_or_else(|| Ok(DumpWriter::Direct(DumpDirectory::open(path, args.disk)?))) {
        Ok(writer) => writer,
        Err(error) if args.dir.is_some() || !args.rules.is_empty() => return Err(error),
        Err(error) => {
            text::print_notice(format_args!("{error}; there will be no dumps without --dir"));
            DumpWriter::Unavailable
        }
    };
    let (mut server, address) = Server::listen(socket).with_context(|| format!("cannot listen on {}", args.listen))?;
    text::print_notices(service.get_notes());
    let source = service.get_description().source.map_or("none".into(), format_source);
    text::print_notice(format_args!(
        "serving http://{address}/metrics (source {source}), as user {} with {}",
        rustix::process::geteuid().as_raw(),
        retained_capability.unwrap_or("no capability")
    ));

    if rustix::process::geteuid().is_root() {
        text::print_notice("the server stays root, because changing its user requires CAP_SETUID and CAP_SETGID");
    }

    let counts = DumpCounts::default();
    let (sender, receiver) = sync_channel(1);
    std::thread::scope(|scope| {
        scope.spawn(|| write_dumps(receiver, writer, &counts));
        // Move the sender into the scope, so that every return drops it and ends the writer thread.
        let sender = sender;
        loop {
            text::print_notices(service.take_log_lines());
            match service.wait(&[signals.as_fd(), server.as_fd()])? {
                Event::Chunk => server.drop_expired_clients(),
                Event::Dump(dump) => {
                    if sender.try_send(dump).is_err() {
                        counts.failed.fetch_add(1, Relaxed);
                    }
                }
                Event::Woken(0) => {
                    let mut should_stop = false;
                    for received in signals.take() {
                        match received.signal {
                            SIGUSR1 => service.request_dump("SIGUSR1"),
                            SIGINT | SIGTERM => should_stop = true,
                            _ => {}
                        }
                    }
                    if should_stop {
                        if let Some(dump) = service.finish()? {
                            let _ = sender.send(dump);
                        }
                        return Ok(());
                    }
                }
                Event::Woken(_) => server.handle_events(|| prometheus::render(&mut service, &counts))?,
            }
        }
    })
}

fn write_dumps(receiver: Receiver<Dump>, mut writer: DumpWriter, counts: &DumpCounts) {
    for dump in receiver {
        let counter = if writer.store_dump(dump) { &counts.written } else { &counts.failed };
        counter.fetch_add(1, Relaxed);
    }
}
