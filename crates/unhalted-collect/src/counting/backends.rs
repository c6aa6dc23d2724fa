//! Distributes a set's events over the backends: perf events, the kernel's accounting, and CPU times.

use super::accounting::{AccountingReader, AccountingTarget};
use super::cgroup::{explain_missing_for_cgroup, is_counted_for_cgroup, open_cgroup_directory};
use super::cpu_time::{CpuTimeRequest, CpuTimes, ProbePolicy};
use super::perf::{PerfCounters, PerfTargets};
use super::threads::SharedThreads;
use super::tree::SharedTree;
use crate::events::{AccountingEvent, Kind};
use crate::machine::{read_isolated_cpus, read_online_cpus, read_present_cpus};
use crate::{Catalog, Event, Options, Root, Settings, Target};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::AsRawFd;
use unhalted_model::{CpuSet, Error, Result, Unavailable};
use unhalted_sys::perf::Scope;

pub struct CounterBackends {
    pub perf: PerfCounters,
    pub accounting: AccountingReader,
    pub cpu_times: CpuTimes,
    /// The reason for each event that cannot be counted, by event index.
    pub unsupported: BTreeMap<usize, Unavailable>,
    /// A cgroup target's directory, with which its events are reopened after CPU hotplug.
    _cgroup_directory: Option<File>,
}

impl CounterBackends {
    /// Opens `events` for `target`. An event that cannot be counted is not an error, and is listed in `unsupported`.
    pub fn open(catalog: &Catalog, target: &Target, settings: &Settings, events: &mut [Event]) -> Result<Self> {
        let root = &settings.root;
        let online = match read_online_cpus(root) {
            Some(cpus) => cpus,
            None => root.read_machine()?.stat_cpus,
        };
        let cpus = get_selected_cpus(target).unwrap_or(&online);
        cpus.check_online(&online)?;
        let cgroup_directory = match target {
            Target::Cgroup { path, .. } => Some(open_cgroup_directory(root, path)?),
            _ => None,
        };
        let accounting_target = create_accounting_target(target, cpus, &online)?;
        let tree = if let AccountingTarget::Tree(tree) = &accounting_target { Some(tree.clone()) } else { None };
        let mut accounting = AccountingReader::new(root, accounting_target, settings.by_interval);

        let mut unsupported = BTreeMap::new();
        let mut perf_indices = Vec::new();
        let mut time_requests = Vec::new();
        for (index, event) in events.iter_mut().enumerate() {
            let equivalent = resolve_accounting_event(event);
            // A thread's own accounting is faster to read than a perf event, but migrations are in a file.
            let prefers_accounting = settings.prefer_accounting
                || (matches!(target, Target::Thread) && equivalent != Some(AccountingEvent::Migrations));
            if prefers_accounting && equivalent.is_some_and(|kind| accounting.add_event(index, kind).is_ok()) {
                continue;
            }
            match &event.kind {
                _ if cgroup_directory.is_some() && !is_counted_for_cgroup(event) => {
                    unsupported.insert(index, explain_missing_for_cgroup());
                }
                Kind::Perf(_) if root.is_live() => perf_indices.push(index),
                Kind::Perf(_) => {
                    let path = root.path().display();
                    let reason = format!("perf events require a live procfs, but root {path} is a snapshot directory");
                    unsupported.insert(index, Unavailable::from_reason(reason));
                }
                Kind::Accounting(kind) => {
                    if let Err(reason) = accounting.add_event(index, *kind) {
                        unsupported.insert(index, reason);
                    }
                }
                Kind::Time(kind, cpu) => {
                    let cpus = cpu.map_or_else(|| cpus.clone(), |cpu| CpuSet::from_iter([cpu]));
                    time_requests.push(CpuTimeRequest { event: index, kind: *kind, cpus });
                }
                Kind::Elapsed => {}
                Kind::Missing(reason) => {
                    unsupported.insert(index, reason.clone());
                }
            }
        }

        let mut perf = PerfCounters::default();
        if !perf_indices.is_empty() {
            let targets = resolve_targets(root, target, &online, tree, cgroup_directory.as_ref());
            perf = PerfCounters::open(catalog, events, &perf_indices, &targets)?;
        }
        for (index, reason) in std::mem::take(&mut perf.failures) {
            let equivalent = resolve_accounting_event(&mut events[index]);
            if equivalent.is_none_or(|kind| accounting.add_event(index, kind).is_err()) {
                unsupported.insert(index, reason);
            }
        }

        let cpu_times = open_cpu_times(target, settings, &time_requests)?;
        for request in &time_requests {
            if let Some(reason) = cpu_times.get_unsupported_reason(request.kind) {
                unsupported.insert(request.event, reason.clone());
            }
        }
        Ok(Self { perf, accounting, cpu_times, unsupported, _cgroup_directory: cgroup_directory })
    }
}

/// Returns the CPUs that `target` names, if it does.
fn get_selected_cpus(target: &Target) -> Option<&CpuSet> {
    match target {
        Target::Cpus(cpus) | Target::Cgroup { cpus: Some(cpus), .. } => Some(cpus),
        _ => None,
    }
}

fn create_accounting_target(target: &Target, cpus: &CpuSet, online: &CpuSet) -> Result<AccountingTarget> {
    Ok(match target {
        Target::Thread => AccountingTarget::Thread,
        Target::Job(job) => match &job.main_thread {
            Some(thread) => AccountingTarget::Threads(thread.clone()),
            None => AccountingTarget::Tree(job.tree.clone()),
        },
        Target::Threads { tids, .. } => AccountingTarget::Threads(SharedThreads::new(tids)),
        Target::Cgroup { .. } => AccountingTarget::Cgroup,
        Target::Processes(pids) => {
            if let Some(pid) = pids.iter().find(|pid| unhalted_sys::read_process_cpu_time(**pid).is_none()) {
                return Err(Error::bad_value(&pid.to_string(), "is not a running process"));
            }
            AccountingTarget::Tree(SharedTree::new(pids, None))
        }
        Target::Cpus(_) | Target::AllCpus => {
            AccountingTarget::Cpus { cpus: cpus.clone(), is_whole_machine: cpus == online }
        }
    })
}

fn open_cpu_times(target: &Target, settings: &Settings, requests: &[CpuTimeRequest]) -> Result<CpuTimes> {
    let mut options =
        Options { root: settings.root.clone(), source: settings.source, skip_split: true, ..Options::default() };
    if let Target::Cpus(cpus) = target {
        options.cpus = Some(cpus.iter().chain(requests.iter().flat_map(|request| request.cpus.iter())).collect());
    }
    // The probe is slow to load and adds to the cost of each switch, which steal alone does not justify for a process.
    let probe_policy = match target {
        _ if settings.by_interval => ProbePolicy::Never,
        Target::Job(_) | Target::Processes(_) | Target::Threads { .. } => ProbePolicy::IfSourceNeeded,
        _ => ProbePolicy::Always,
    };
    CpuTimes::open(options, probe_policy, requests)
}

/// Returns the value in the kernel's accounting that equals `event`, if there is one.
///
/// Switches and migrations happen in the kernel, where perf's user-mode count of them is always 0, and perf's clocks
/// run in both modes. So this removes any mode modifier from those events.
fn resolve_accounting_event(event: &mut Event) -> Option<AccountingEvent> {
    let Kind::Perf(perf) = &event.kind else { return None };
    let accounting_event = perf.accounting_event?;
    if matches!(accounting_event, AccountingEvent::Switches | AccountingEvent::Migrations | AccountingEvent::TaskClock)
    {
        event.has_modes = false;
        event.change_flags(|flags| {
            flags.exclude_user = false;
            flags.exclude_kernel = false;
        });
    }
    (!event.has_modes).then_some(accounting_event)
}

fn resolve_targets(
    root: &Root,
    target: &Target,
    online: &CpuSet,
    tree: Option<SharedTree>,
    cgroup_directory: Option<&File>,
) -> PerfTargets {
    let mut targets =
        PerfTargets { scopes: Vec::new(), isolated: read_isolated_cpus(root), offline: CpuSet::default() };
    let create_cpu_scope = |cpu| match cgroup_directory {
        Some(directory) => Scope::Cgroup { directory_fd: directory.as_raw_fd(), cpu },
        None => Scope::Cpu(cpu),
    };
    targets.scopes = match target {
        Target::Thread => vec![Scope::OwnThread],
        Target::Job(job) if job.main_thread.is_some() => vec![Scope::SingleThreadFromExec(job.pid)],
        Target::Job(job) => vec![Scope::FromExec(job.pid)],
        Target::Processes(_) => {
            tree.iter().flat_map(|tree| tree.lock().refresh_threads()).map(Scope::WithDescendants).collect()
        }
        Target::Threads { tids, with_descendants } => {
            let create_scope = if *with_descendants { Scope::WithDescendants } else { Scope::SingleThread };
            // The kernel takes 0 for the calling thread.
            let valid_tids = tids.iter().copied().filter(|tid| (1..=i32::MAX as u32).contains(tid));
            valid_tids.collect::<BTreeSet<_>>().into_iter().map(create_scope).collect()
        }
        Target::Cpus(cpus) | Target::Cgroup { cpus: Some(cpus), .. } => {
            targets.isolated = targets.isolated.without(cpus);
            cpus.iter().map(create_cpu_scope).collect()
        }
        Target::AllCpus | Target::Cgroup { cpus: None, .. } => {
            targets.offline = read_present_cpus(root).unwrap_or_default().without(online);
            // Online CPUs come first, because opening an event there determines its fallback.
            online.iter().chain(targets.offline.iter()).map(create_cpu_scope).collect()
        }
    };
    targets
}
