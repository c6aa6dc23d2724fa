//! The event sets of one run, which are started, paused and read together.
//!
//! A pause does not stop the kernel's counters, because kernel accounting and CPU times cannot be stopped. Instead,
//! each pause and each resumption ends a lap, and only the laps in which counting was enabled are added up.

use super::Args;
use super::args::Delay;
use super::plan::SetPlan;
use crate::views::counts::{SetCounts, SetLayout};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use unhalted_collect::{Counts, EventSet, Settings, Target};
use unhalted_model::Result;

/// The counts of each set for one time range.
pub type Reading = Vec<Counts>;

struct Member<'a> {
    layout: &'a SetLayout,
    set: EventSet,
    /// If counting can pause, the sum of the laps of the current interval.
    interval: Option<Counts>,
    /// If counting can pause, the sum of all laps.
    total: Option<Counts>,
}

pub struct Counters<'a> {
    /// Never empty.
    members: Vec<Member<'a>>,
    can_pause: bool,
    is_enabled: bool,
    removes_scaling: bool,
}

impl<'a> Counters<'a> {
    pub fn open(args: &Args, plans: &'a [SetPlan], target: &Target, settings: &Settings) -> Result<Self> {
        let mut members = Vec::new();
        for plan in plans {
            let target = match &plan.layout.cgroup {
                Some(path) => Target::Cgroup { path: path.to_string(), cpus: args.target.cpu.clone() },
                None => target.clone(),
            };
            let mut set = EventSet::with_settings(target, settings.clone());
            set.add_parsed(plan.events.clone())?;
            set.open()?;
            members.push(Member { layout: &plan.layout, set, interval: None, total: None });
        }
        Ok(Self {
            members,
            can_pause: args.timing.can_pause(),
            is_enabled: args.timing.delay == Delay::None,
            removes_scaling: args.counted.no_scale,
        })
    }

    pub fn iter_sets(&self) -> impl Iterator<Item = &EventSet> {
        self.members.iter().map(|member| &member.set)
    }

    /// Returns each set with its counts in `reading`.
    pub fn pair_with<'b>(&'b self, reading: &'b Reading) -> impl Iterator<Item = SetCounts<'b>> {
        self.members.iter().zip(reading).map(|(member, counts)| SetCounts {
            layout: member.layout,
            set: &member.set,
            counts,
        })
    }

    /// Starts the sets. Where possible, the kernel then samples them at each `interval`.
    pub fn start(&mut self, interval: Option<Duration>) -> Result<()> {
        for member in &mut self.members {
            member.set.start()?;
        }
        if let (Some(interval), [member], false) = (interval, &mut self.members[..], self.can_pause) {
            member.set.sample_every(interval);
        }
        Ok(())
    }

    /// Discards all counts and the elapsed time, and enables counting.
    pub fn restart(&mut self) -> Result<()> {
        for member in &mut self.members {
            member.set.reset()?;
            member.interval = None;
            member.total = None;
        }
        self.is_enabled = true;
        Ok(())
    }

    pub fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        self.add_laps()?;
        self.is_enabled = enabled;
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.members.iter_mut().try_for_each(|member| member.set.stop().map(drop))
    }

    /// See [`EventSet::wait`].
    pub fn wait(&mut self, deadline: Instant, wakeup_fds: &[BorrowedFd]) -> Result<Option<usize>> {
        self.members[0].set.wait(deadline, wakeup_fds)
    }

    /// See [`EventSet::next_batch`].
    pub fn get_batch_deadline(&self, max_intervals: u64) -> Option<Instant> {
        self.members[0].set.next_batch(max_intervals)
    }

    /// Returns the intervals that the kernel has sampled since the last call.
    pub fn take_sampled_intervals(&mut self) -> Result<Vec<Reading>> {
        let laps = self.members[0].set.sampled_laps()?;
        Ok(laps.into_iter().map(|lap| vec![self.apply_scaling(lap)]).collect())
    }

    /// Ends the current interval, and returns its counts.
    pub fn take_interval(&mut self) -> Result<Reading> {
        self.read_each(|member| member.interval.take().map_or_else(|| member.set.lap().cloned(), Ok))
    }

    /// Returns the counts since the start.
    pub fn read_total(&mut self) -> Result<Reading> {
        self.read_each(|member| member.total.clone().map_or_else(|| member.set.read().cloned(), Ok))
    }

    fn read_each(&mut self, read: impl Fn(&mut Member) -> Result<Counts>) -> Result<Reading> {
        self.add_laps()?;
        let reading = self.members.iter_mut().map(read).collect::<Result<Reading>>()?;
        Ok(reading.into_iter().map(|counts| self.apply_scaling(counts)).collect())
    }

    fn apply_scaling(&self, mut counts: Counts) -> Counts {
        if self.removes_scaling {
            counts.remove_scaling();
        }
        counts
    }

    /// Ends a lap and adds it to the sums, if counting can pause.
    fn add_laps(&mut self) -> Result<()> {
        for member in self.members.iter_mut().filter(|_| self.can_pause) {
            let mut lap = member.set.lap()?.clone();
            if !self.is_enabled {
                lap.mark_paused();
            }
            for sum in [&mut member.interval, &mut member.total] {
                match sum {
                    Some(sum) => sum.append(&lap),
                    None => *sum = Some(lap.clone()),
                }
            }
        }
        Ok(())
    }
}
