//! The description of a scenario: its loads, how they are recorded, and the findings that are true of them.

/// Loads whose behaviour is known. They always run as root, except for PostgreSQL and a recorded command.
#[derive(Default)]
pub struct Scenario {
    pub name: &'static str,
    /// Each server runs on the loaded CPU, and its client on the other CPU.
    pub servers: Vec<(Server, Traffic)>,
    pub processes: Vec<Process>,
    pub quota: Option<QuotaSetting>,
    pub target: Target,
    /// Whether `record` runs as `nobody`.
    pub is_unprivileged: bool,
    /// `None` for a clean scenario, which must have no finding.
    pub expected: Option<Expectation>,
}

#[derive(Clone, Copy)]
pub enum Server {
    Nginx,
    Redis,
    Postgres,
}

#[derive(Clone, Copy)]
pub enum Traffic {
    /// Cheap requests that use a few percent of the server's CPU.
    Light,
    /// Expensive requests that use about a third of the server's CPU.
    Moderate,
    /// Expensive requests without a pause, so that the server's CPU is busy but has little softirq time.
    Saturating,
    /// Cheap requests at the maximum rate, so that much of the time is spent in the network softirq.
    Flood,
}

/// The quota applies to each server, and to each process with [`Process::in_cgroup`].
#[derive(Clone, Copy)]
pub enum QuotaSetting {
    /// Their own cgroup may run for this many milliseconds in every 100.
    Own(u32),
    /// The same, but the limit is set on the parent of their cgroup.
    Parent(u32),
}

/// What `record` runs around. A command is a shell script, in which `./job` is `load.c` and `./ring` is `ring.c`.
#[derive(Clone, Copy, Default)]
pub enum Target {
    #[default]
    Machine,
    Command(&'static str),
    /// The command of two MPI ranks, which are pinned to the loaded CPU and the other CPU.
    MpiJob(&'static str),
}

#[derive(Clone, Copy)]
pub enum Affinity {
    LoadedCpu,
    OtherCpu,
    AllCpus,
}

/// A process that runs `load.c`.
pub struct Process {
    pub name: &'static str,
    /// A shell expands these.
    pub arguments: String,
    pub affinity: Affinity,
    /// A command prefix that sets the scheduling policy, such as `chrt --fifo 10`.
    pub policy_prefix: &'static str,
    pub is_in_cgroup: bool,
    pub is_deferred: bool,
}

impl Process {
    /// Returns a process with normal priority on the loaded CPU.
    pub fn new(name: &'static str, arguments: impl Into<String>) -> Self {
        Self {
            name,
            arguments: arguments.into(),
            affinity: Affinity::LoadedCpu,
            policy_prefix: "",
            is_in_cgroup: false,
            is_deferred: false,
        }
    }

    pub fn with_affinity(self, affinity: Affinity) -> Self {
        Self { affinity, ..self }
    }

    pub fn with_policy(self, policy_prefix: &'static str) -> Self {
        Self { policy_prefix, ..self }
    }

    pub fn in_cgroup(self) -> Self {
        Self { is_in_cgroup: true, ..self }
    }

    /// Defers the start of the load until the recording has started, so that its events fall inside the recording.
    pub fn defer_start(self) -> Self {
        Self { is_deferred: true, ..self }
    }
}

/// The top finding of a scenario. A process name that ends in `*` matches by prefix.
#[derive(Default)]
pub struct Expectation {
    pub kind: &'static str,
    /// The first victim must have one of these names. If this is empty, the victims are not checked.
    pub victims: &'static [&'static str],
    /// The name of the first culprit. An unprivileged recording may have no culprit instead.
    pub culprit: Option<&'static str>,
    /// The names other than `culprit` that any finding may have among its culprits.
    pub other_culprits: &'static [&'static str],
    pub period_ms: Option<u32>,
    pub cgroup: Option<&'static str>,
    pub message_substring: Option<&'static str>,
    /// The kinds that no finding may have.
    pub forbidden_kinds: &'static [&'static str],
}

impl Scenario {
    /// Returns a clean scenario without loads, in which root records the whole machine.
    pub fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn with_server(mut self, server: Server, traffic: Traffic) -> Self {
        self.servers.push((server, traffic));
        self
    }

    pub fn with_process(mut self, process: Process) -> Self {
        self.processes.push(process);
        self
    }

    pub fn with_quota(self, quota: QuotaSetting) -> Self {
        Self { quota: Some(quota), ..self }
    }

    pub fn with_target(self, target: Target) -> Self {
        Self { target, ..self }
    }

    pub fn record_as_nobody(self) -> Self {
        Self { is_unprivileged: true, ..self }
    }

    pub fn expect_finding(self, expected: Expectation) -> Self {
        Self { expected: Some(expected), ..self }
    }
}
