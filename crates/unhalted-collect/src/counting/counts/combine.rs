//! Splits [`Counts`] by CPU or thread, and joins consecutive ones.

use super::{CounterReading, Counts, ScalingMode, scale_count};
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use unhalted_model::Nanos;

impl Counts {
    /// Returns the counts of each key that `get_key` returns for a reading's CPU and thread id.
    #[doc(hidden)]
    pub fn split_by<K: Ord>(&self, get_key: impl Fn(Option<u32>, Option<u32>) -> K) -> BTreeMap<K, Self> {
        let mut parts = BTreeMap::new();
        for delta in &self.deltas {
            let key = get_key(delta.cpu, delta.tid.map(NonZeroU32::get));
            let part = parts.entry(key).or_insert_with(|| Self {
                time_range: self.time_range.clone(),
                paused: self.paused,
                ..Self::from_events(self.events.clone())
            });
            part.deltas.push(*delta);
        }
        parts
    }

    /// Discards the counts, as if counting had been paused. Their time is no longer part of [`Self::elapsed`].
    #[doc(hidden)]
    pub fn mark_paused(&mut self) {
        self.paused = self.get_wall_time();
        for delta in &mut self.deltas {
            *delta =
                CounterReading { raw_count: 0, enabled_ns: 0, running_ns: 0, loss_count: 0, detached_ns: 0, ..*delta };
        }
    }

    /// Returns the length of the time range, including any paused time.
    #[doc(hidden)]
    pub fn get_wall_time(&self) -> Nanos {
        self.time_range.end - self.time_range.start
    }

    /// Adds `next`, which are the same set's counts for the time range that directly follows.
    #[doc(hidden)]
    pub fn append(&mut self, next: &Self) {
        self.time_range.end = next.time_range.end;
        self.paused += next.paused;
        let get_key = |delta: &CounterReading| {
            (delta.event, delta.cpu, delta.tid, delta.term.map(|term| (term.index, term.weight)))
        };
        if !self.deltas.iter().map(get_key).eq(next.deltas.iter().map(get_key)) {
            // A CPU has come online, so the deltas no longer pair by index.
            self.deltas.extend(&next.deltas);
            self.deltas.sort_by_key(get_key);
            self.deltas.dedup_by(|later, earlier| {
                let is_same = get_key(later) == get_key(earlier) && later.cpu.is_some();
                if is_same {
                    add_delta(earlier, later);
                }
                is_same
            });
            return;
        }
        for (delta, next_delta) in self.deltas.iter_mut().zip(&next.deltas) {
            add_delta(delta, next_delta);
        }
    }

    /// Undoes the extrapolation of multiplexed counts. Their coverage is unchanged.
    #[doc(hidden)]
    pub fn remove_scaling(&mut self) {
        for delta in &mut self.deltas {
            match delta.scaling_mode {
                ScalingMode::Linear if delta.running_ns < delta.enabled_ns => {
                    delta.raw_count = scale_count(delta.raw_count, delta.running_ns, delta.enabled_ns);
                }
                ScalingMode::HybridPart => {}
                _ => continue,
            }
            delta.scaling_mode = ScalingMode::Partial;
        }
    }
}

fn add_delta(delta: &mut CounterReading, next: &CounterReading) {
    if delta.scaling_mode != ScalingMode::Snapshot {
        delta.raw_count = delta.raw_count.saturating_add(next.raw_count);
    } else if next.running_ns > 0 {
        delta.raw_count = next.raw_count;
    }
    delta.enabled_ns += next.enabled_ns;
    delta.running_ns += next.running_ns;
    delta.detached_ns += next.detached_ns;
    delta.loss_count |= next.loss_count;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Catalog, Root, Status};

    /// Creates the counts of the second that starts at `start_s`, in which CPU n has counted `raw_counts[n]`.
    fn create_counts(start_s: u64, raw_counts: &[u64], running_ns: u64) -> Counts {
        let create_reading = |(cpu, raw_count): (u32, &u64)| CounterReading {
            running_ns,
            ..CounterReading::from_exact_count(0, Some(cpu), *raw_count, 1_000_000_000)
        };
        let readings: Vec<_> = (0..).zip(raw_counts).map(create_reading).collect();
        let mut counts = Counts::from_events(Catalog::new(&Root::default()).parse("cs").unwrap().into());
        let time_range = Nanos::from_millis(start_s * 1_000)..Nanos::from_millis((start_s + 1) * 1_000);
        counts.set_deltas(&vec![CounterReading::default(); readings.len()], &readings, time_range);
        counts
    }

    #[test]
    fn paused_time_is_excluded() {
        let mut counts = create_counts(0, &[5], 1_000_000_000);
        counts.mark_paused();
        assert_eq!(counts.total(0).status, Status::NotCounted);
        counts.append(&create_counts(1, &[7], 1_000_000_000));
        assert_eq!((counts.total(0).steps, counts.total(0).coverage), (Some(7), 1.0));
        assert_eq!((counts.elapsed(), counts.get_wall_time()), (Nanos(1_000_000_000), Nanos(2_000_000_000)));
    }

    #[test]
    fn append_includes_a_new_cpu() {
        let mut counts = create_counts(0, &[5], 1_000_000_000);
        counts.append(&create_counts(1, &[7, 100], 1_000_000_000));
        assert_eq!([0, 1].map(|cpu| counts.on_cpu(0, cpu).steps), [Some(12), Some(100)]);
    }

    #[test]
    fn split_sums_each_key() {
        let parts = create_counts(0, &[1, 10, 100], 1_000_000_000).split_by(|cpu, _| cpu.unwrap() % 2);
        assert_eq!([0, 1].map(|key| parts[&key].total(0).steps), [Some(101), Some(10)]);
    }

    #[test]
    fn scaling_can_be_removed() {
        let mut counts = create_counts(0, &[100], 250_000_000);
        assert_eq!(counts.total(0).steps, Some(400));
        counts.remove_scaling();
        assert_eq!((counts.total(0).steps, counts.total(0).coverage), (Some(100), 0.25));
    }
}
