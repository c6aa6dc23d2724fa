//! The per-CPU load of past intervals, for the heat map.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::SystemTime;
use unhalted_model::Sample;
use unhalted_model::metrics::{BUSY, PEAK};

/// The maximum width of the screen.
const MAX_COLUMNS: usize = 600;

/// The stored value for 100%. Units of 0.5% fit a load in one byte.
const FULL_LOAD: f32 = 200.0;
const UNKNOWN: u8 = u8::MAX;

#[derive(Clone)]
pub struct Column {
    pub end: SystemTime,
    /// The mean and the peak load, indexed by CPU number.
    cpus: Rc<[[u8; 2]]>,
}

/// The loads of one heat map cell, from 0 to 1.
pub struct Cell {
    pub mean: f32,
    /// The load of the busiest millisecond, or if that is unknown, the mean of the busiest CPU.
    pub peak: f32,
}

#[derive(Clone, Default)]
pub struct History(VecDeque<Column>);

impl History {
    pub fn push(&mut self, sample: &Sample) {
        let mut cpus = vec![[UNKNOWN; 2]; sample.cpus.last().map_or(0, |last| last.cpu as usize + 1)];
        let quantize = |percent: Option<f64>| percent.map_or(UNKNOWN, |percent| (percent * 2.0).round() as u8);
        for cpu in &sample.cpus {
            let Some(usage) = &cpu.usage else { continue };
            let mean = BUSY.compute_from_usage(usage);
            let peak = PEAK.compute_from_usage(usage).or(mean);
            cpus[cpu.cpu as usize] = [quantize(mean), quantize(peak)];
        }
        self.0.truncate(MAX_COLUMNS - 1);
        self.0.push_front(Column { end: sample.end, cpus: cpus.into() });
    }

    pub fn iter_newest_first(&self) -> impl Iterator<Item = &Column> {
        self.0.iter()
    }
}

impl Column {
    /// Returns the combined load of `cpus`, or `None` if none of them has data.
    pub fn get_cell(&self, cpus: &[u32]) -> Option<Cell> {
        let mut count = 0u32;
        let mut sum = 0u32;
        let mut max_peak = 0;
        for cpu in cpus {
            if let Some(&[mean, peak]) = self.cpus.get(*cpu as usize)
                && mean != UNKNOWN
            {
                count += 1;
                sum += u32::from(mean);
                max_peak = max_peak.max(peak);
            }
        }
        (count > 0).then(|| Cell { mean: sum as f32 / count as f32 / FULL_LOAD, peak: f32::from(max_peak) / FULL_LOAD })
    }
}
