//! The options of `stat`, which are those of `perf stat`.

use super::control::ControlChannel;
use super::refused::RefusedOptions;
use crate::args::{Format, MachineArgs, parse_count};
use std::ffi::OsString;
use std::os::fd::RawFd;
use std::path::PathBuf;
use std::time::Duration;
use unhalted_collect::{Modes, Settings, TopologyLevel};
use unhalted_model::{CpuSet, parse_duration};

/// As in perf, the last of these options wins.
const BREAKDOWNS: [&str; 8] =
    ["by_cpu", "per_thread", "per_core", "per_cache", "per_cluster", "per_die", "per_socket", "per_node"];

/// Count events for a command, running processes, cgroups or CPUs, with the options of `perf stat`
#[derive(clap::Args)]
#[command(
    args_override_self = true,
    infer_long_args = true,
    after_help = "Examples:
  unhalted stat -- make -j8                 time, CPUs used, waiting, steal, switches, faults
  unhalted stat -r 10 -e cycles,instructions -- ./app
  unhalted stat -p 1234 -I 1000             a running process, every second
  unhalted stat -a -A -e busy,steal -- sleep 5"
)]
pub struct Args {
    #[command(flatten)]
    pub counted: CountedArgs,

    #[command(flatten)]
    pub target: TargetArgs,

    #[command(flatten)]
    pub breakdown: BreakdownArgs,

    #[command(flatten)]
    pub timing: TimingArgs,

    #[command(flatten)]
    pub output: OutputArgs,

    #[command(flatten, next_help_heading = "Machine")]
    machine: MachineArgs,

    #[command(flatten)]
    _refused: RefusedOptions,

    /// The command to run. With another target, it only determines how long to count
    #[arg(value_name = "COMMAND", trailing_var_arg = true, help_heading = None)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Events")]
pub struct CountedArgs {
    /// Events, in perf's syntax; `unhalted list` shows the names
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,

    /// Metrics or groups of metrics; `unhalted list --metrics` shows the names
    #[arg(short = 'M', long, value_name = "METRICS")]
    pub metrics: Vec<String>,

    /// Print only the top-down metrics
    #[arg(long)]
    pub topdown: bool,

    /// The last level of --topdown: 1, 2, or 0 for all
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u8).range(0..=2))]
    pub td_level: u8,

    /// Count each metric's events separately, even if other metrics use them too
    #[arg(long)]
    pub metric_no_merge: bool,

    /// Do not evaluate the thresholds of metrics [default]
    #[arg(long)]
    metric_no_threshold: bool,

    /// Add L1 data and last-level cache events; twice, instruction cache and TLB events; three times, prefetches
    #[arg(short, long, action = clap::ArgAction::Count)]
    pub detailed: u8,

    /// Count no default events, and only measure the time
    #[arg(short, long)]
    pub null: bool,

    /// Put all events of --event into one group, as braces do
    #[arg(short, long)]
    pub group: bool,

    /// Count only user mode, for events without a mode modifier
    #[arg(long, conflicts_with = "all_kernel")]
    all_user: bool,

    /// Count only kernel mode, for events without a mode modifier
    #[arg(long)]
    all_kernel: bool,

    /// Count hardware events only on this type of core, such as core or atom
    #[arg(long, value_name = "TYPE", visible_alias = "pmu-filter")]
    pub cputype: Option<String>,

    /// Print a line for each PMU that counts an event, instead of their sum
    #[arg(long, overrides_with = "hybrid_merge")]
    pub no_merge: bool,

    /// Sum each event over the types of cores [default]
    #[arg(long)]
    hybrid_merge: bool,

    /// Do not extrapolate multiplexed counts
    #[arg(long, overrides_with = "scale")]
    pub no_scale: bool,

    /// Extrapolate multiplexed counts [default]
    #[arg(long)]
    scale: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// Count on all CPUs [default with no command, -p or -t]
    #[arg(short, long)]
    pub all_cpus: bool,

    /// Count on these CPUs, such as 0-3,8
    #[arg(short = 'C', long, visible_alias = "cpu-list", value_name = "LIST", allow_hyphen_values = true)]
    pub cpu: Option<CpuSet>,

    /// Count these running processes, with their threads and descendants
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = parse_task_id)]
    pub pid: Vec<u32>,

    /// Count these running threads
    #[arg(short, long, value_name = "TID", value_delimiter = ',', conflicts_with = "pid", value_parser = parse_task_id)]
    pub tid: Vec<u32>,

    /// Do not count the threads and processes that the target starts
    #[arg(short = 'i', long)]
    pub no_inherit: bool,

    /// Count only in this cgroup; in a list, the first name is for the first event, and so on
    #[arg(short = 'G', long, value_name = "NAMES", value_delimiter = ',', conflicts_with_all = ["pid", "tid"])]
    pub cgroup: Vec<String>,

    /// Count all events for each of these cgroups
    #[arg(long, value_name = "NAMES", value_delimiter = ',', conflicts_with_all = ["pid", "tid", "cgroup"])]
    pub for_each_cgroup: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Separate lines")]
pub struct BreakdownArgs {
    /// For each CPU
    #[arg(short = 'A', long = "no-aggr", overrides_with_all = BREAKDOWNS)]
    pub by_cpu: bool,

    /// For each thread of -p, -t or -a that exists at the start
    #[arg(long, overrides_with_all = BREAKDOWNS, conflicts_with_all = ["cgroup", "for_each_cgroup"])]
    pub per_thread: bool,

    /// For each core
    #[arg(long, overrides_with_all = BREAKDOWNS)]
    per_core: bool,

    /// For each cache of this level, such as L2 [default: the last level]
    #[arg(long, overrides_with_all = BREAKDOWNS, value_name = "LEVEL", require_equals = true, value_parser = parse_cache_level)]
    per_cache: Option<Option<u32>>,

    /// For each cluster of cores
    #[arg(long, overrides_with_all = BREAKDOWNS)]
    per_cluster: bool,

    /// For each die
    #[arg(long, overrides_with_all = BREAKDOWNS)]
    per_die: bool,

    /// For each socket
    #[arg(long, overrides_with_all = BREAKDOWNS)]
    per_socket: bool,

    /// For each NUMA node
    #[arg(long, overrides_with_all = BREAKDOWNS)]
    per_node: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Timing")]
pub struct TimingArgs {
    /// Print the counts of every interval; a bare number is milliseconds
    #[arg(short = 'I', long = "interval-print", value_name = "TIME", value_parser = parse_millis, allow_hyphen_values = true)]
    pub interval: Option<Duration>,

    /// Stop after N intervals; a command is sent SIGTERM
    #[arg(long, value_name = "N", requires = "interval", value_parser = parse_count)]
    pub interval_count: Option<u64>,

    /// Stop after this long; a command is sent SIGTERM. A bare number is milliseconds
    #[arg(long, value_name = "TIME", value_parser = parse_millis, allow_hyphen_values = true)]
    pub timeout: Option<Duration>,

    /// Start counting after this long, or with -1, when --control enables it. A bare number is milliseconds
    #[arg(short = 'D', long, value_name = "TIME", value_parser = parse_delay, allow_hyphen_values = true, default_value = "0", hide_default_value = true)]
    pub delay: Delay,

    /// Read `enable` and `disable` from fd:N or fifo:PATH, and acknowledge each on a second one, as in fd:3,4
    #[arg(long, value_name = "CHANNEL")]
    pub control: Option<ControlChannel>,

    /// Run the command N times, and print the mean and its standard error; with 0, print each run until interrupted
    #[arg(short, long, value_name = "N", requires = "command", value_parser = parse_run_count)]
    pub repeat: Option<u64>,

    /// Run this shell command before each run
    #[arg(long, value_name = "COMMAND")]
    pub pre: Option<OsString>,

    /// Run this shell command after each successful run
    #[arg(long, value_name = "COMMAND")]
    pub post: Option<OsString>,

    /// Write dirty pages to disk before each run
    #[arg(short = 'S', long)]
    pub sync: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Print perf's columns, separated by SEP
    #[arg(
        short = 'x',
        long = "field-separator",
        value_name = "SEP",
        conflicts_with = "format",
        allow_hyphen_values = true
    )]
    pub separator: Option<String>,

    /// Print perf's JSON
    #[arg(short, long, conflicts_with_all = ["format", "separator"])]
    pub json_output: bool,

    /// The output format [default: table]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub format: Option<Format>,

    /// Print to this file instead of standard error. Under an MPI launcher, out.txt becomes out.rank3.txt
    #[arg(short = 'o', long = "output", value_name = "FILE")]
    pub path: Option<PathBuf>,

    /// Append to the --output file instead of replacing it
    #[arg(long)]
    pub append: bool,

    /// Print to this inherited file descriptor instead of standard error
    #[arg(long, value_name = "FD", conflicts_with = "path", value_parser = super::control::parse_fd)]
    pub log_fd: Option<RawFd>,

    /// Print the total after the intervals
    #[arg(long)]
    pub summary: bool,

    /// With -x, do not start the lines of --summary with the word `summary`
    #[arg(long)]
    pub no_csv_summary: bool,

    /// List the elapsed time of each run
    #[arg(long, requires = "repeat")]
    pub table: bool,

    /// Clear the screen before each interval
    #[arg(long)]
    pub interval_clear: bool,

    /// Print only the metrics, in columns
    #[arg(long)]
    pub metric_only: bool,

    /// Print thousands separators in the table
    #[arg(short = 'B', long, overrides_with = "no_big_num")]
    pub big_num: bool,

    /// Print no thousands separators
    #[arg(long)]
    pub no_big_num: bool,

    /// Print each event's encoding, and why events are unsupported, to standard error
    #[arg(short, long, action = clap::ArgAction::Count, conflicts_with = "quiet")]
    pub verbose: u8,

    /// Print neither counts nor warnings
    #[arg(long)]
    pub quiet: bool,
}

/// When counting starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delay {
    None,
    After(Duration),
    UntilEnabled,
}

fn parse_task_id(text: &str) -> Result<u32, &'static str> {
    let id = parse_count(text).ok().and_then(|id| i32::try_from(id).ok());
    id.map(|id| id as u32).ok_or("not a process id or thread id")
}

fn parse_run_count(text: &str) -> Result<u64, &'static str> {
    text.trim().parse().map_err(|_| "expected a number of runs, or 0 for no limit")
}

fn parse_cache_level(text: &str) -> Result<u32, &'static str> {
    text.trim().trim_start_matches(['L', 'l']).parse().map_err(|_| "expected a cache level, such as L2")
}

fn parse_millis(text: &str) -> unhalted_model::Result<Duration> {
    let has_no_unit = text.trim().parse::<f64>().is_ok_and(|number| number.is_finite() && number > 0.0);
    parse_duration(&format!("{}{}", text.trim(), if has_no_unit { "ms" } else { "" }))
}

fn parse_delay(text: &str) -> unhalted_model::Result<Delay> {
    match text.trim() {
        "0" => Ok(Delay::None),
        "-1" => Ok(Delay::UntilEnabled),
        time => parse_millis(time).map(Delay::After),
    }
}

impl TargetArgs {
    pub fn has_cgroups(&self) -> bool {
        !self.cgroup.is_empty() || !self.for_each_cgroup.is_empty()
    }
}

impl BreakdownArgs {
    pub fn get_topology_level(&self) -> Option<TopologyLevel> {
        let levels = [
            self.per_core.then_some(TopologyLevel::Core),
            self.per_cache.map(TopologyLevel::Cache),
            self.per_cluster.then_some(TopologyLevel::Cluster),
            self.per_die.then_some(TopologyLevel::Die),
            self.per_socket.then_some(TopologyLevel::Socket),
            self.per_node.then_some(TopologyLevel::Node),
        ];
        levels.into_iter().flatten().next()
    }

    /// Returns whether counts are needed for each CPU.
    pub fn needs_cpus(&self) -> bool {
        self.by_cpu || self.get_topology_level().is_some()
    }
}

impl TimingArgs {
    /// Returns whether counting can be disabled for a part of a run.
    pub fn can_pause(&self) -> bool {
        self.delay != Delay::None || self.control.is_some()
    }
}

impl CountedArgs {
    /// Returns whether the user has chosen what to count, in place of the default events.
    pub fn is_explicit(&self) -> bool {
        !self.events.is_empty() || !self.metrics.is_empty() || self.topdown || self.null
    }
}

impl Args {
    pub fn has_command(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn to_settings(&self) -> unhalted_model::Result<Settings> {
        let modes = match (self.counted.all_user, self.counted.all_kernel) {
            (true, _) => Modes::User,
            (_, true) => Modes::Kernel,
            _ => Modes::Both,
        };
        let by_interval = self.timing.interval.is_some() || self.timing.can_pause();
        let has_running_tasks = !self.target.pid.is_empty() || !self.target.tid.is_empty() || self.breakdown.per_thread;
        // Kernel accounting is complete only when the command exits, and has no per-CPU breakdown.
        let suits_accounting = !by_interval && !has_running_tasks && !self.breakdown.needs_cpus();
        Ok(Settings {
            root: self.machine.open_root()?,
            source: self.machine.source.0,
            modes,
            prefer_accounting: !self.counted.is_explicit() && suits_accounting,
            by_interval,
        })
    }
}
