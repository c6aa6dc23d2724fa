//! Lets the ranks of a job on one host see each other. Each listens on a numbered abstract socket, which the kernel
//! closes however the rank exits. Slot 0 is for the rank that watches the host.

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::geteuid;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use unhalted_model::Rank;

/// For launchers that do not say how many ranks a host has.
const MAX_SLOTS: u32 = 2_048;

pub struct LocalRanks {
    job_hash: u64,
    local_rank: Option<u32>,
    slot_count: u32,
}

impl LocalRanks {
    pub fn new(job_name: &str, rank: &Rank) -> Self {
        let mut hasher = DefaultHasher::new();
        (geteuid(), job_name).hash(&mut hasher);
        let slot_count = rank.local_size.or(rank.size).unwrap_or(MAX_SLOTS).min(MAX_SLOTS);
        Self { job_hash: hasher.finish(), local_rank: rank.local_rank, slot_count }
    }

    fn get_slot_name(&self, slot: u32) -> String {
        format!("unhalted-{:x}-{slot}", self.job_hash)
    }

    fn claim_slot(&self, slot: u32) -> io::Result<UnixListener> {
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(self.get_slot_name(slot))?)
    }

    pub fn claim_leader_slot(&self) -> io::Result<UnixListener> {
        self.claim_slot(0)
    }

    pub fn claim_follower_slot(&self) -> Option<UnixListener> {
        (self.local_rank.unwrap_or(1).max(1)..self.slot_count).find_map(|slot| self.claim_slot(slot).ok())
    }

    /// Returns a socket that becomes readable when one of the other ranks exits; `None` if all have.
    pub fn connect_to_follower(&self) -> Option<OwnedFd> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        (1..self.slot_count).find_map(|slot| {
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
            net::connect(&socket, &SocketAddrUnix::new_abstract_name(self.get_slot_name(slot).as_bytes()).ok()?)
                .ok()?;
            // Any user can bind an abstract name.
            (net::sockopt::socket_peercred(&socket).ok()?.uid == geteuid()).then_some(socket)
        })
    }
}
