//! Pinned threads that keep a CPU busy in known ways.

use rustix::thread::clock_nanosleep_absolute;
use rustix::time::{ClockId, Timespec, clock_gettime};
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Duration;
use unhalted_sys::monotonic_ns;

pub fn pin_to_cpu(cpu: u32) {
    unhalted_sys::affinity::set_affinity([cpu]).unwrap();
}

pub fn read_thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

pub(crate) fn spin_until(deadline_ns: u64) {
    while let Some(remaining_ns) = deadline_ns.checked_sub(monotonic_ns()) {
        // Reading the clock is a system call on some machines, so most of the time is spent in this loop.
        for iteration in 0..(remaining_ns / 100).clamp(200, 5_000) {
            std::hint::black_box(iteration);
        }
    }
}

#[derive(Default)]
struct SharedState {
    should_stop: AtomicBool,
    cpu_time_ns: AtomicU64,
}

/// Runs until it is dropped.
pub struct Load {
    shared: Arc<SharedState>,
    thread: Option<JoinHandle<()>>,
}

impl Load {
    /// Calls `prepare` on a new pinned thread, and then calls the closure that it returns in a loop.
    pub fn repeat<F: FnMut()>(name: &str, cpu: u32, prepare: impl FnOnce() -> F + Send + 'static) -> Self {
        let shared = Arc::new(SharedState::default());
        let thread_state = shared.clone();
        let (ready_sender, ready_receiver) = std::sync::mpsc::channel();
        let work = move || {
            pin_to_cpu(cpu);
            let mut step = prepare();
            ready_sender.send(()).unwrap();
            while !thread_state.should_stop.load(Relaxed) {
                step();
                thread_state.cpu_time_ns.store(read_thread_cpu_time().as_nanos() as u64, Relaxed);
            }
        };
        let thread = std::thread::Builder::new().name(name.into()).spawn(work).unwrap();
        ready_receiver.recv().expect("the load failed to start");
        Self { shared, thread: Some(thread) }
    }

    /// Spins for `burst` in every `period`, starting `offset` after each multiple of it on the monotonic clock,
    /// which is where the kernel's ticks fall.
    pub fn bursts(name: &str, cpu: u32, burst: Duration, period: Duration, offset: Duration) -> Self {
        let [burst, period, offset] = [burst, period, offset].map(|time| time.as_nanos() as u64);
        Self::repeat(name, cpu, move || {
            rustix::thread::set_current_timer_slack(1.try_into().ok()).unwrap();
            move || {
                let start = ((monotonic_ns() - offset) / period + 1) * period + offset;
                let _ = clock_nanosleep_absolute(
                    ClockId::Monotonic,
                    &Timespec::try_from(Duration::from_nanos(start)).unwrap(),
                );
                spin_until(monotonic_ns() + burst);
            }
        })
    }

    /// Spins for 2 ms of every 4, which tick-based accounting misreports.
    pub fn half_busy(cpu: u32, offset: Duration) -> Self {
        Self::bursts("half-busy", cpu, Duration::from_millis(2), Duration::from_millis(4), offset)
    }

    pub fn spinner(name: &str, cpu: u32) -> Self {
        Self::repeat(name, cpu, || || spin_until(monotonic_ns() + 1_000_000))
    }

    /// Spins in kernel mode, by reading `/dev/zero`.
    pub fn kernel_spinner(name: &str, cpu: u32) -> Self {
        Self::repeat(name, cpu, || {
            let mut zeros = std::fs::File::open("/dev/zero").unwrap();
            let mut buffer = vec![1; 8 << 20];
            move || zeros.read_exact(&mut buffer).unwrap()
        })
    }

    /// Runs `thread_count` threads named `waker`, each of which wakes once in every `period`, at evenly spread times.
    pub fn wakers(cpu: u32, thread_count: u32, period: Duration) -> Self {
        Self::repeat("wakers", cpu, move || {
            let liveness = Arc::new(());
            for index in 0..thread_count {
                let liveness = Arc::downgrade(&liveness);
                let work = move || {
                    std::thread::sleep(period * index / thread_count);
                    while liveness.strong_count() > 0 {
                        std::thread::sleep(period);
                    }
                };
                std::thread::Builder::new().name("waker".into()).stack_size(64 << 10).spawn(work).unwrap();
            }
            move || {
                let _liveness = &liveness;
                std::thread::sleep(Duration::from_millis(100));
            }
        })
    }

    /// Causes context switches at the maximum rate: the threads `ping` and `pong` exchange a byte on one CPU.
    pub fn switch_storm(cpu: u32) -> Self {
        Self::repeat("ping", cpu, || {
            let (mut from_pong, mut to_ping) = std::io::pipe().unwrap();
            let (mut from_ping, mut to_pong) = std::io::pipe().unwrap();
            let echo = move || while from_ping.read_exact(&mut [0]).is_ok() && to_ping.write_all(&[0]).is_ok() {};
            std::thread::Builder::new().name("pong".into()).spawn(echo).unwrap();
            move || {
                for _ in 0..100 {
                    to_pong.write_all(&[0]).unwrap();
                    from_pong.read_exact(&mut [0]).unwrap();
                }
            }
        })
    }

    /// Returns the thread's CPU time as of its last step, which tests use as the expected value.
    pub fn get_cpu_time(&self) -> Duration {
        Duration::from_nanos(self.shared.cpu_time_ns.load(Relaxed))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.should_stop.store(true, Relaxed);
        self.thread.take().unwrap().join().unwrap();
    }
}
