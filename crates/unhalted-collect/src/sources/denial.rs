//! Determines why the kernel denied BPF or perf events, and the smallest change that allows them.

use crate::Root;
use crate::kernel::task::parse_status_number;
use crate::tasks::namespace;
use rustix::io::Errno;
use rustix::thread::CapabilitySet as Caps;
use std::io;
use unhalted_model::Unavailable;
use unhalted_sys::bpf::LoadError;

/// This avoids `capget`, half of whose result valgrind reports as uninitialised in every program that links the library.
fn has_capabilities(requested: Caps) -> bool {
    let status = std::fs::read("/proc/thread-self/status").unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let bits = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let effective = Caps::from_bits_retain(bits.unwrap_or(0));
    effective.contains(requested) || effective.contains(Caps::SYS_ADMIN)
}

pub fn is_refusal(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS))
}

fn explain_missing_capabilities(names: &str) -> Unavailable {
    let program = std::env::current_exe().unwrap_or_else(|_| "PROGRAM".into());
    let quoted = program.to_string_lossy().replace('\'', r"'\''");
    let why = Unavailable::from_reason(format!("this process lacks {}", names.to_uppercase().replace(',', " and ")));
    if namespace::is_in_initial("user") {
        why.with_cure(format!("sudo setcap {names}+ep '{quoted}', or run as root"))
    } else {
        why.with_cure("run outside this user namespace, where capabilities count")
    }
}

fn has_seccomp_filter() -> bool {
    Root::default().read_bytes("proc/self/status").and_then(|status| parse_status_number(&status, "Seccomp:"))
        == Some(2)
}

/// A refusal that no capability explains.
fn explain_forbidden_call(call: &str, error: &io::Error) -> Unavailable {
    if has_seccomp_filter() {
        Unavailable::from_reason(format!("a seccomp filter denies the {call} system call"))
            .with_cure(format!("allow {call} in the container's or service's seccomp profile"))
    } else if Errno::from_io_error(error) == Some(Errno::NOSYS) {
        Unavailable::from_reason(format!("this kernel has no {call} system call"))
    } else if !namespace::is_in_initial("user") {
        Unavailable::from_reason("capabilities do not count inside a user namespace").with_cure("run outside it")
    } else {
        Unavailable::from_reason(format!("a security module or kernel lockdown denies {call}: {error}"))
            .with_cure("look for the denial in the audit log or dmesg")
    }
}

pub fn explain_bpf_error(error: &LoadError) -> Unavailable {
    match error {
        LoadError::Call { error, .. } if is_refusal(error) => {
            if Errno::from_io_error(error) == Some(Errno::NOSYS) || has_capabilities(Caps::BPF | Caps::PERFMON) {
                return explain_forbidden_call("bpf", error);
            }
            let mut why = explain_missing_capabilities("cap_bpf,cap_perfmon");
            if has_seccomp_filter() {
                why.reason += ", and a seccomp filter may deny bpf too";
            }
            why
        }
        LoadError::Refused(_) if !has_capabilities(Caps::BPF | Caps::PERFMON) => {
            explain_missing_capabilities("cap_bpf,cap_perfmon")
        }
        other => Unavailable::from_reason(other),
    }
}

/// What a perf event was opened for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PerfScope {
    /// The user mode of our own tasks.
    OwnTasks,
    Everything,
}

pub fn explain_perf_error(error: io::Error, scope: PerfScope) -> Unavailable {
    let paranoid: Option<i32> = Root::default().read_parsed("proc/sys/kernel/perf_event_paranoid");
    // The kernel's own checks answer EACCES; seccomp filters answer EPERM or ENOSYS.
    match (Errno::from_io_error(&error), paranoid) {
        (Some(Errno::ACCESS), Some(level @ 3..))
            if scope == PerfScope::OwnTasks && !has_capabilities(Caps::SYS_ADMIN) =>
        {
            Unavailable::from_reason(format!("kernel.perf_event_paranoid is {level}, which forbids all perf events"))
                .with_cure("sudo sysctl kernel.perf_event_paranoid=2")
        }
        (Some(Errno::ACCESS), Some(level @ 1..)) if !has_capabilities(Caps::PERFMON) => {
            let why = explain_missing_capabilities("cap_perfmon");
            let first =
                if level > 2 { "on Debian and Ubuntu, sudo sysctl kernel.perf_event_paranoid=2; then " } else { "" };
            Unavailable::from_reason(format!("kernel.perf_event_paranoid is {level} and {}", why.reason))
                .with_cure(format!("{first}{}", why.cure.unwrap_or_default()))
        }
        (Some(Errno::ACCESS), Some(level @ 3..)) if !has_capabilities(Caps::SYS_ADMIN) => {
            Unavailable::from_reason(format!("kernel.perf_event_paranoid is {level}, where CAP_PERFMON is not enough"))
                .with_cure("sudo sysctl kernel.perf_event_paranoid=2")
        }
        (Some(Errno::MFILE), _) => {
            Unavailable::from_reason("it needs an open file for each CPU").with_cure("raise the limit with ulimit -n")
        }
        _ if error.kind() == io::ErrorKind::QuotaExceeded => {
            Unavailable::from_reason(format!("{error}, so no perf ring buffer can be mapped"))
                .with_cure("end this user's other perf sessions, bind MPI ranks to CPUs, or raise ulimit -l")
        }
        _ if is_refusal(&error) => explain_forbidden_call("perf_event_open", &error),
        _ => Unavailable::from_reason(format!("perf_event_open: {error}")),
    }
}
