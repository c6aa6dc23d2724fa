//! Sums a CPU's bins into its row of a report.

use crate::bins::TimeBin;
use crate::resolutions::Resolutions;
use crate::rows::{Column, CpuRow, Row};
use unhalted_format::Recording;
use unhalted_model::Nanos;

/// The busy and the known nanoseconds of one step of a load.
#[derive(Clone, Copy, Default)]
pub struct LoadSum {
    pub busy: f32,
    pub known: f32,
}

impl LoadSum {
    fn add_bins(&mut self, bins: &[TimeBin]) {
        self.busy += sum_field(bins, |bin| bin.busy) as f32;
        self.known += sum_field(bins, |bin| bin.known) as f32;
    }
}

/// Converts `sums` to the scale of [`Row::load`].
pub fn quantize_loads(sums: &[LoadSum]) -> Vec<u8> {
    let full = f64::from(Row::FULL);
    let quantize = |sum: &LoadSum| match sum.known > 0.0 {
        true => (full * f64::from(sum.busy) / f64::from(sum.known) + 0.5).min(full) as u8,
        false => Row::UNKNOWN,
    };
    sums.iter().map(quantize).collect()
}

#[inline]
fn sum_field(bins: &[TimeBin], get_field: impl Fn(&TimeBin) -> u32) -> f64 {
    bins.iter().map(|bin| u64::from(get_field(bin))).sum::<u64>() as f64
}

/// Divides `bins`, the first of which has `first_index`, into steps of `group_size` bins. Returns each step's index too.
fn group_bins(bins: &[TimeBin], first_index: usize, group_size: usize) -> impl Iterator<Item = (usize, &[TimeBin])> {
    let (first_group, remainder) = bins.split_at((group_size - first_index % group_size).min(bins.len()));
    (first_index / group_size..).zip(std::iter::once(first_group).chain(remainder.chunks(group_size)))
}

pub struct CpuSums {
    pub row: CpuRow,
    loads: Vec<LoadSum>,
    /// How many bins had each level of load.
    histogram: [u64; Row::FULL as usize + 1],
    /// Whether coarse bins count in the percentiles, because there are no others.
    is_polled: bool,
}

impl CpuSums {
    pub fn new(file_index: usize, file: &Recording, cpu: u32, resolutions: &Resolutions) -> Self {
        let capabilities = file.get_capabilities();
        let is_polled = !capabilities.has_all_switches;
        let load_count = resolutions.count_steps(resolutions.load_step);
        let row = Row {
            file: file_index,
            load: Vec::new(),
            peak: if !is_polled && resolutions.load_step > resolutions.bin_length {
                vec![0; load_count]
            } else {
                Vec::new()
            },
            columns: vec![Column::default(); resolutions.count_steps(resolutions.column_length)],
        };
        let row = CpuRow {
            cpu,
            row,
            resolution: if is_polled {
                file.description().finest_interval().max(resolutions.bin_length)
            } else {
                resolutions.bin_length
            },
            has_wait: capabilities.has_waits,
            is_irq_estimated: !capabilities.has_timed_interrupts,
            ..CpuRow::default()
        };
        Self { row, loads: vec![LoadSum::default(); load_count], histogram: [0; _], is_polled }
    }

    /// Adds `bins`, the first of which has `first_index`, to this CPU and to the `total` of all CPUs.
    pub fn add_bins(&mut self, first_index: usize, bins: &[TimeBin], resolutions: &Resolutions, total: &mut [LoadSum]) {
        let group_by = |step: Nanos| group_bins(bins, first_index, (step.0 / resolutions.bin_length.0) as usize);
        for (index, group) in group_by(resolutions.total_load_step) {
            total[index].add_bins(group);
        }
        let levels_per_ns = f32::from(Row::FULL) / resolutions.bin_length.0 as f32;
        for (index, group) in group_by(resolutions.load_step) {
            self.loads[index].add_bins(group);
            let mut max_level = 0;
            for bin in group {
                if u64::from(bin.known) == resolutions.bin_length.0 && (self.is_polled || bin.coarse == 0) {
                    let level = ((bin.busy as f32 * levels_per_ns + 0.5) as u8).min(Row::FULL);
                    self.histogram[usize::from(level)] += 1;
                    max_level = max_level.max(level);
                }
            }
            if let Some(peak) = self.row.row.peak.get_mut(index) {
                *peak = max_level.max(*peak);
            }
        }
        for (index, group) in group_by(resolutions.column_length) {
            let column = &mut self.row.row.columns[index];
            column.known += sum_field(group, |bin| bin.known);
            column.busy += sum_field(group, |bin| bin.busy);
            column.steal += sum_field(group, |bin| bin.steal);
            column.irq += sum_field(group, |bin| bin.irq);
            column.wait += sum_field(group, |bin| bin.wait);
        }
    }

    pub fn finish(&mut self) {
        self.row.row.load = quantize_loads(&std::mem::take(&mut self.loads));
        self.set_percentiles();
    }

    fn is_empty(&self) -> bool {
        self.row.row.columns.iter().all(|column| column.known == 0.0)
    }

    /// Adds the same CPU's finished sums from another recording, which covers other times.
    pub fn merge(&mut self, other: Self) {
        if other.is_empty() {
            return;
        }
        if self.is_empty() {
            *self = other;
            return;
        }
        for (count, other_count) in self.histogram.iter_mut().zip(other.histogram) {
            *count += other_count;
        }
        let own = &mut self.row;
        let other = other.row;
        for (load, other_load) in own.row.load.iter_mut().zip(other.row.load) {
            if other_load != Row::UNKNOWN {
                *load = if *load == Row::UNKNOWN { other_load } else { load.midpoint(other_load) };
            }
        }
        own.row.peak.resize(own.row.peak.len().max(other.row.peak.len()), 0);
        for (peak, other_peak) in own.row.peak.iter_mut().zip(other.row.peak) {
            *peak = other_peak.max(*peak);
        }
        for (column, other_column) in own.row.columns.iter_mut().zip(&other.row.columns) {
            *column = column.merge(other_column);
        }
        own.resolution = own.resolution.max(other.resolution);
        own.switches = own.switches.zip(other.switches).map(|(a, b)| a + b);
        own.has_steal &= other.has_steal;
        own.has_irq &= other.has_irq;
        own.has_wait &= other.has_wait;
        own.is_irq_estimated |= other.is_irq_estimated;
        self.set_percentiles();
    }

    fn set_percentiles(&mut self) {
        let to_percent = |level: usize| 100.0 * level as f64 / f64::from(Row::FULL);
        let bin_count: u64 = self.histogram.iter().sum();
        let mut cumulative_count = 0;
        let p99_level = self.histogram.iter().position(|count| {
            cumulative_count += count;
            bin_count > 0 && cumulative_count * 100 >= bin_count * 99
        });
        self.row.p99 = p99_level.map(to_percent);
        // The busiest part can be a last bin that is too short to count, so the mean is a lower bound.
        let sum = self.row.row.sum();
        let peak = self.histogram.iter().rposition(|count| *count > 0).map(to_percent);
        self.row.peak = peak.zip(sum.get_percent(sum.busy)).map(|(peak, mean)| peak.max((mean * 2.0).floor() / 2.0));
    }
}
