//! Seccomp filters like those of a container.

use rustix::io::Errno;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Runs `work` on a new thread for which, as for its children, `bpf` and `perf_event_open` fail with `errno`.
pub fn run_without_bpf_and_perf<T: Send>(errno: Errno, work: impl FnOnce() -> T + Send) -> T {
    run_without_syscalls(&[libc::SYS_bpf, libc::SYS_perf_event_open], errno, work)
}

/// Runs `work` on a new thread for which, as for its children, `bpf` fails with `EPERM`.
pub fn run_without_bpf<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    run_without_syscalls(&[libc::SYS_bpf], Errno::PERM, work)
}

fn run_without_syscalls<T: Send>(syscalls: &[i64], errno: Errno, work: impl FnOnce() -> T + Send) -> T {
    let rules = syscalls.iter().map(|syscall| (*syscall, Vec::new())).collect();
    let denial = SeccompAction::Errno(errno.raw_os_error() as u32);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, denial, std::env::consts::ARCH.try_into().unwrap());
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    crate::run_on_new_thread(|| {
        seccompiler::apply_filter(&program).unwrap();
        work()
    })
}
