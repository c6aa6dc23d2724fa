//! Joins the time ranges in which a condition holds on a CPU into episodes.
//!
//! A range extends the open episode if the pause before it is short enough, and otherwise starts a new one. Episodes
//! that cost too little are dropped. With a maximum pause of 1 ms, 0-3 ms and 4-6 ms are one episode, and 8-9 ms is
//! another.

use crate::bins::{ClosedBins, TimeBin};
use std::cmp::Reverse;
use unhalted_model::{Nanos, TimeRange, Timestamp, merge_ranges};

/// When there are twice this many episodes, only this many of the costliest are kept.
const MAX_EPISODE_COUNT: usize = 50_000;

#[derive(Clone, Copy, Debug)]
pub struct Episode {
    pub cpu: u32,
    pub time: TimeRange,
    pub cost: Nanos,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct EpisodeLimits {
    /// A longer pause between two ranges ends the episode.
    pub max_pause: Nanos,
    /// Episodes that cost less are dropped.
    pub min_cost: Nanos,
}

/// One CPU's episode that has not ended yet.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenEpisode(Option<Episode>);

impl OpenEpisode {
    /// Adds `range`, which must not start before the previous one. Returns the episode that this ends, if any.
    #[inline]
    pub fn extend_with(&mut self, range: Episode, limits: EpisodeLimits) -> Option<Episode> {
        let ended = self.close_if_expired(range.time.start, limits);
        match &mut self.0 {
            Some(open) => {
                open.time.end = open.time.end.max(range.time.end);
                open.cost += range.cost;
            }
            None => self.0 = Some(range),
        }
        ended
    }

    /// Ends the episode if a range that starts at `time` could not extend it. Returns it if it has the minimum cost.
    #[inline]
    pub fn close_if_expired(&mut self, time: Timestamp, limits: EpisodeLimits) -> Option<Episode> {
        self.0.take_if(|open| time - open.time.end > limits.max_pause).filter(|ended| ended.cost >= limits.min_cost)
    }
}

/// Collects the episodes of all CPUs.
#[derive(Default)]
pub struct Episodes {
    limits: EpisodeLimits,
    /// Indexed by CPU.
    open: Vec<OpenEpisode>,
    ended: Vec<Episode>,
    /// The cost of the episodes that were dropped because there were too many.
    pub dropped_cost: Nanos,
}

impl Episodes {
    pub fn new(limits: EpisodeLimits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Records that the condition held on `cpu` during `time`. Calls for one CPU must be in time order.
    #[inline]
    pub fn add_range(&mut self, cpu: u32, time: TimeRange, cost: Nanos) {
        if self.open.len() <= cpu as usize {
            self.open.resize(cpu as usize + 1, OpenEpisode::default());
        }
        if let Some(ended) = self.open[cpu as usize].extend_with(Episode { cpu, time, cost }, self.limits) {
            self.add_ended(ended);
        }
    }

    /// Adds each of `bins` for which `get_cost`, given the bin and its length, returns a cost.
    #[inline]
    pub fn add_bins(&mut self, bins: &ClosedBins, get_cost: impl Fn(&TimeBin, Nanos) -> Option<Nanos>) {
        for &(cpu, cpu_bins) in &bins.cpus {
            for (index, bin) in cpu_bins.iter().enumerate() {
                if let Some(cost) = get_cost(bin, bins.grid.step) {
                    self.add_range(cpu, bins.grid.get_range(index), cost);
                }
            }
        }
    }

    fn add_ended(&mut self, episode: Episode) {
        self.ended.push(episode);
        if self.ended.len() >= 2 * MAX_EPISODE_COUNT {
            self.ended.select_nth_unstable_by_key(MAX_EPISODE_COUNT, |episode| Reverse(episode.cost));
            self.dropped_cost += sum_costs(&self.ended[MAX_EPISODE_COUNT..]);
            self.ended.truncate(MAX_EPISODE_COUNT);
        }
    }

    /// Ends the open episodes, and returns all, sorted by their starts.
    pub fn finish(&mut self) -> Vec<Episode> {
        let mut episodes = std::mem::take(&mut self.ended);
        episodes.extend(self.open.iter_mut().filter_map(|open| open.close_if_expired(Timestamp::MAX, self.limits)));
        episodes.sort_unstable_by_key(|episode| (episode.time.start, episode.cpu));
        episodes
    }
}

pub fn sum_costs(episodes: &[Episode]) -> Nanos {
    episodes.iter().map(|episode| episode.cost).sum()
}

/// Returns the ranges in which any CPU had one of `episodes`, which must be sorted by their starts.
pub fn merge_episodes(episodes: &[Episode]) -> Vec<TimeRange> {
    merge_ranges(episodes.iter().map(|episode| episode.time))
}

/// Returns the period of the starts of `ranges`, if three quarters of the intervals between them are near the median.
/// That is within 5% of it, or within `tolerance`.
pub fn estimate_period(ranges: &[TimeRange], tolerance: Nanos) -> Option<Nanos> {
    let mut intervals: Vec<_> = ranges.windows(2).map(|pair| (pair[1].start - pair[0].start).0).collect();
    intervals.sort_unstable();
    let interval_count = intervals.len();
    let median = *intervals.get(interval_count / 2)?;
    intervals.retain(|interval| interval.abs_diff(median) <= (median / 20).max(tolerance.0));
    let is_regular = intervals.len() >= 2 && intervals.len() * 4 >= interval_count * 3;
    is_regular.then(|| Nanos(intervals.iter().sum::<u64>() / intervals.len() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use unhalted_model::{Nanos, TimeRange, Timestamp};

    fn estimate_from_starts(starts: &[u64]) -> Option<Nanos> {
        let ranges: Vec<_> = starts.iter().map(|start| TimeRange::from_start(Timestamp(*start))).collect();
        estimate_period(&ranges, Nanos(1))
    }

    #[test]
    fn period_tolerates_missing_start() {
        assert_eq!(estimate_from_starts(&[0, 100, 201, 300, 500, 600, 699, 800]), Some(Nanos(100)));
    }

    #[test]
    fn irregular_starts_have_no_period() {
        assert_eq!(estimate_from_starts(&[0, 130, 170, 390, 480, 790, 800]), None);
        assert_eq!(estimate_from_starts(&[0, 100]), None);
    }
}
