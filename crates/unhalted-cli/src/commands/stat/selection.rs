//! Resolves the options that choose the counted tasks or CPUs, and their breakdown.

use super::Args;
use crate::views::counts::Breakdown;
use std::collections::BTreeMap;
use std::path::Path;
use unhalted_collect::{Job, Root, Target, list_all_threads, list_process_threads, read_thread_name};
use unhalted_model::{CpuSet, Error, Result};

/// What is counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection<'a> {
    Command,
    /// `None` for all CPUs.
    Cpus(Option<&'a CpuSet>),
    Processes(&'a [u32]),
    Threads(&'a [u32]),
    /// Every thread of the machine, separately.
    AllThreads,
}

impl<'a> Selection<'a> {
    pub fn from_args(args: &'a Args) -> Result<Self> {
        let target = &args.target;
        let has_tasks = !target.pid.is_empty() || !target.tid.is_empty();
        if has_tasks && args.breakdown.needs_cpus() {
            return Err(Error::bad_value(
                "-p and -t",
                "count tasks, which have no lines for each CPU or group of CPUs",
            ));
        }
        let is_machine = target.all_cpus || !args.has_command();
        Ok(if !target.pid.is_empty() {
            Self::Processes(&target.pid)
        } else if !target.tid.is_empty() {
            Self::Threads(&target.tid)
        } else if args.breakdown.per_thread {
            if !is_machine || target.cpu.is_some() {
                return Err(Error::bad_value("--per-thread", "needs -p, -t or -a, and does not work with -C"));
            }
            Self::AllThreads
        } else if is_machine || target.cpu.is_some() || target.has_cgroups() || args.breakdown.needs_cpus() {
            Self::Cpus(target.cpu.as_ref())
        } else {
            Self::Command
        })
    }

    pub fn is_on_cpus(self) -> bool {
        matches!(self, Self::Cpus(_))
    }

    /// Returns perf's name for the target.
    pub fn describe(self, args: &Args) -> String {
        let join_ids = |ids: &[u32]| ids.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
        match self {
            Self::Command => format!("'{}'", args.command.join(" ".as_ref()).display()),
            Self::Cpus(Some(cpus)) => format!("'CPU(s) {cpus}'"),
            Self::Cpus(None) | Self::AllThreads => "'system wide'".into(),
            Self::Processes(pids) => format!("process id '{}'", join_ids(pids)),
            Self::Threads(tids) => format!("thread id '{}'", join_ids(tids)),
        }
    }

    /// Returns the target of one run, whose command is `job`.
    pub fn resolve_target(self, args: &Args, job: Option<&mut Job>) -> Result<Target> {
        let with_descendants = !args.target.no_inherit;
        let mut tids = Vec::new();
        match self {
            Self::Command => {
                let job = job.ok_or(Error::Misuse("no target to count; give a command, --pid, --cpu or --all-cpus"))?;
                if !with_descendants {
                    job.exclude_descendants();
                }
                return Ok(job.target());
            }
            Self::Cpus(cpus) => return Ok(cpus.cloned().map_or(Target::AllCpus, Target::Cpus)),
            Self::Processes(pids) if with_descendants && !args.breakdown.per_thread => {
                return Ok(Target::Processes(pids.into()));
            }
            Self::Processes(pids) => {
                for &pid in pids {
                    let threads = list_process_threads(pid);
                    if threads.is_empty() {
                        return Err(Error::bad_value(&pid.to_string(), "is not a running process"));
                    }
                    tids.extend(threads);
                }
            }
            Self::Threads(requested) => {
                if let Some(tid) = requested.iter().find(|tid| read_thread_name(**tid).is_none()) {
                    return Err(Error::bad_value(&tid.to_string(), "is not a running thread"));
                }
                tids.extend(requested);
            }
            Self::AllThreads => tids = list_all_threads(),
        }
        Ok(Target::Threads { tids, with_descendants })
    }

    /// Returns the breakdown, which has no thread names yet.
    pub fn create_breakdown(self, args: &Args, root: &Root) -> Result<Breakdown> {
        if args.breakdown.per_thread {
            return Ok(Breakdown::Threads { names: BTreeMap::new(), hides_zeros: self == Self::AllThreads });
        }
        let cpus = match self {
            _ if !args.breakdown.needs_cpus() => return Ok(Breakdown::Total),
            Self::Cpus(Some(cpus)) => cpus.clone(),
            _ => root.read_machine()?.topology.online,
        };
        match args.breakdown.get_topology_level() {
            Some(level) => Breakdown::from_topology(root, level, cpus),
            None => Ok(Breakdown::Cpus(cpus)),
        }
    }
}

/// Adds the names of the threads of `target` to `breakdown`, if it has lines for threads.
pub fn add_thread_names(breakdown: &mut Breakdown, target: &Target, job: Option<&Job>, args: &Args) {
    let (Breakdown::Threads { names, .. }, Target::Threads { tids, .. }) = (breakdown, target) else { return };
    for &tid in tids {
        // Until its exec, the command has this program's name.
        let name = if job.is_some_and(|job| job.get_pid() == tid) {
            Path::new(&args.command[0]).file_name().map(|name| name.to_string_lossy().into_owned())
        } else {
            read_thread_name(tid)
        };
        names.extend(name.map(|name| (tid, name)));
    }
}
