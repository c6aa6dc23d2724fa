//! Softirq work for a CPU that runs no task.

use crate::load::{Load, spin_until};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::UnshareFlags;
use std::net::UdpSocket;
use unhalted_sys::monotonic_ns;

/// Long enough that ksoftirqd stays asleep, and that idle exit is a small part of the work. A profile counts idle exit
/// as softirq time, because a sample that is due during it is taken at the start of the softirq.
const PACKET_GAP_NS: u64 = 1_000_000;

/// Sends UDP over a private loopback from `sender_cpu`, and steers the receive work to `receiver_cpu`.
/// Needs root.
pub fn steer_softirqs(sender_cpu: u32, receiver_cpu: u32) -> Load {
    Load::repeat("udp-sender", sender_cpu, move || {
        // SAFETY: only unsharing the descriptor table can break Rust's assumptions, and that is not requested.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }.unwrap();
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        mount("sysfs", "/sys", "sysfs", MountFlags::empty(), None).unwrap();
        const UP_AND_LOOPBACK: &str = "0x9";
        std::fs::write("/sys/class/net/lo/flags", UP_AND_LOOPBACK).unwrap();
        let mask = format!("{:x}{}", 1u32 << (receiver_cpu % 32), ",00000000".repeat(receiver_cpu as usize / 32));
        std::fs::write("/sys/class/net/lo/queues/rx-0/rps_cpus", mask).unwrap();

        // Each packet is copied to every listener, so receiving costs more than sending. The listeners are never read.
        let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
        let port = sender.local_addr().unwrap().port();
        let listeners: Vec<_> = (0..900).map(|_| open_broadcast_listener(port + 1)).collect();
        sender.set_broadcast(true).unwrap();
        let mut sent_count = 0u64;
        move || {
            let _ = &listeners;
            sender.send_to(&[0; 64], ("127.255.255.255", port + 1)).unwrap();
            // The gaps vary, so that they cannot synchronize with a profiler's timer.
            sent_count += 1;
            spin_until(monotonic_ns() + PACKET_GAP_NS / 2 + sent_count * sent_count * 7_919 % PACKET_GAP_NS);
        }
    })
}

fn open_broadcast_listener(port: u16) -> std::os::fd::OwnedFd {
    use rustix::net::{AddressFamily, SocketType, bind, socket, sockopt};
    let listener = socket(AddressFamily::INET, SocketType::DGRAM, None).unwrap();
    sockopt::set_socket_reuseaddr(&listener, true).unwrap();
    sockopt::set_socket_recv_buffer_size(&listener, 1).unwrap();
    bind(&listener, &std::net::SocketAddrV4::new([127, 255, 255, 255].into(), port)).unwrap();
    listener
}
