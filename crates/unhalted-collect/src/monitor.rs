//! One sample of every CPU for each interval: its usage from a source, and its hardware counters.

use crate::hardware::HardwareCollector;
use crate::sources::collector::UsageCollector;
use crate::{CgroupNames, Detail, Options, Root};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use unhalted_model::{CpuSet, Machine, Result, Sample, Source, Topology, Unavailable};

/// Samples the machine's CPUs. Alternate between [`Self::wait`] and [`Self::sample`].
///
/// ```
/// use std::time::{Duration, Instant};
/// use unhalted::{Monitor, Options};
///
/// let mut monitor = Monitor::open(Options::default())?;
/// monitor.wait(Instant::now() + Duration::from_millis(200), &[])?;
/// for cpu in monitor.sample()?.cpus {
///     if let Some(usage) = cpu.usage {
///         println!("CPU {} was {:.1}% busy ({})", cpu.cpu, usage.busy.percent_of(usage.span), cpu.source);
///     }
/// }
/// # Ok::<(), unhalted_model::Error>(())
/// ```
pub struct Monitor {
    usage: UsageCollector,
    hardware: Option<HardwareCollector>,
    cgroup_names: CgroupNames,
}

impl Monitor {
    /// Starts monitoring. The first interval begins when this returns.
    pub fn open(mut options: Options) -> Result<Self> {
        let machine = options.root.read_machine()?;
        let has_counters = options.counters && options.root.is_live();
        let mut hardware = has_counters.then(|| HardwareCollector::open(&options)).flatten();
        options.skip_split |= hardware.as_ref().is_some_and(HardwareCollector::has_modes);
        let cgroup_names = CgroupNames::new(&options.root);
        let usage = UsageCollector::open_on(machine, options, &Source::ALL, None)?;
        if let Some(hardware) = &mut hardware {
            // The counters' first interval starts with the source's.
            hardware.read_delta(usage.machine())?;
        }
        Ok(Self { usage, hardware, cgroup_names })
    }

    /// Opens every source on `root`, in order of preference, and returns each result.
    pub fn try_sources(root: &Root, machine: &Machine) -> Vec<(Source, Result<(), Unavailable>)> {
        UsageCollector::try_sources(root, machine)
    }

    /// Returns the machine's description as of the last sample.
    pub fn machine(&self) -> &Machine {
        self.usage.machine()
    }

    /// Returns the machine's topology, unless it numbers CPUs differently from the samples.
    pub fn topology(&self) -> Option<&Topology> {
        self.usage.topology()
    }

    /// Returns the CPUs of the last sample.
    pub fn cpus(&self) -> &CpuSet {
        self.usage.cpus()
    }

    /// Returns the source in use.
    pub fn source(&self) -> Source {
        self.usage.source()
    }

    /// Returns whether samples include hardware counters.
    pub fn has_cycles(&self) -> bool {
        self.hardware.as_ref().is_some_and(HardwareCollector::has_cycles)
    }

    /// Returns whether this machine can add `detail` to the samples.
    pub fn has_detail(&self, detail: Detail) -> bool {
        self.hardware.as_ref().is_some_and(|hardware| hardware.has_detail(detail))
    }

    /// Adds `detail` to the following samples, replacing any previous one.
    pub fn set_detail(&mut self, detail: Option<Detail>) {
        if let Some(hardware) = &mut self.hardware {
            hardware.set_detail(detail);
        }
    }

    /// Returns the time since the current interval began.
    pub fn elapsed(&self) -> Duration {
        self.usage.elapsed()
    }

    /// Sleeps until `deadline` and returns `None`, or until one of `wakeup_fds` is readable or closed and returns its
    /// index. Unlike a plain sleep, this drains the kernel's ring buffers when they fill.
    pub fn wait(&mut self, deadline: Instant, wakeup_fds: &[BorrowedFd]) -> Result<Option<usize>> {
        self.usage.wait(deadline, wakeup_fds)
    }

    /// Ends the current interval, and begins the next.
    pub fn sample(&mut self) -> Result<Sample> {
        let mut sample = self.usage.sample()?;
        let task_times = sample.cpus.iter().flat_map(|cpu| &cpu.tasks);
        sample.cgroup_names = self.cgroup_names.collect_names(task_times.flat_map(|entry| &entry.task.cgroup));
        if let Some(hardware) = &mut self.hardware {
            let machine = self.usage.machine();
            let delta = hardware.read_delta(machine)?;
            for entry in &mut sample.cpus {
                entry.usage = entry.usage.map(|usage| delta.complete_usage(entry.cpu, machine, usage));
            }
            sample.package_watts = delta.package_watts;
        }
        Ok(sample)
    }
}
