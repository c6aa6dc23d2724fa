//! Decides which of a job's ranks records the CPUs of their host, without messages between them.

use super::RecordOptions;
use super::local_ranks::LocalRanks;
use std::os::unix::net::UnixListener;
use unhalted_model::{CpuSet, Machine, Source};

/// Every loaded probe runs at every switch of every CPU, so many ranks use perf's events, which do not.
const MAX_PROBE_COUNT: u32 = 8;

#[derive(Default)]
pub struct RecorderRole {
    /// Whether it watches CPUs, and not only its command.
    pub records_cpus: bool,
    /// The CPUs that it records, if not all.
    pub cpus: Option<CpuSet>,
    /// The sources to try, in order.
    pub sources: Vec<Source>,
    /// Shows the host's other ranks that this one runs.
    pub _presence_socket: Option<UnixListener>,
    /// Set for the rank that watches the host.
    pub local_ranks: Option<LocalRanks>,
}

impl RecorderRole {
    pub fn choose(options: &RecordOptions, has_command: bool, binding: &CpuSet, machine: &Machine) -> Self {
        let mut role =
            Self { records_cpus: true, cpus: options.cpus.clone(), sources: Source::ALL.into(), ..Self::default() };
        let Some(rank) = &options.rank else { return role };
        if !has_command && role.cpus.is_none() {
            role.cpus = Some(select_own_cpus(rank.local_rank.unwrap_or(rank.rank), binding, machine));
            if rank.local_size.or(rank.size).is_none_or(|ranks| ranks > MAX_PROBE_COUNT) {
                // Prefer `perf` to `bpf`.
                role.sources.swap(0, 1);
            }
            return role;
        }
        let local_ranks = LocalRanks::new(&options.job_name, rank);
        let create_follower = || Self { _presence_socket: local_ranks.claim_follower_slot(), ..Self::default() };
        if rank.local_rank.is_some_and(|local| local > 0) {
            return create_follower();
        }
        // This decides for launchers that give no local rank.
        match local_ranks.claim_leader_slot() {
            Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => create_follower(),
            // Where sockets are forbidden, rank 0 still records its host.
            Err(_) if rank.local_rank.is_none() && rank.rank > 0 => Self::default(),
            slot => Self { _presence_socket: slot.ok(), local_ranks: Some(local_ranks), ..role },
        }
    }
}

/// Returns the core that a rank is bound to, or else one of the CPUs that it may use.
fn select_own_cpus(local_rank: u32, binding: &CpuSet, machine: &Machine) -> CpuSet {
    let get_core = |cpu| machine.topology.places.get(&cpu).and_then(|location| location.core);
    let first_core = binding.iter().next().and_then(get_core);
    if first_core.is_some()
        && binding.len() < machine.topology.online.len()
        && binding.iter().all(|cpu| get_core(cpu) == first_core)
    {
        return binding.clone();
    }
    binding.iter().skip(local_rank as usize % binding.len().max(1)).take(1).collect()
}
