//! The display modes of the bars: time, cycles, top-down and C-states.

use super::theme::BarSegment::{self, Irq, Steal, System, Unsplit, User};
use unhalted_collect::Detail;
use unhalted_model::metrics::*;

pub struct Mode {
    /// `None` for the default mode.
    pub name: Option<&'static str>,
    pub detail: Option<Detail>,
    /// The bar's segments: each one's colour and metric.
    pub segments: &'static [(BarSegment, &'static Metric)],
    /// The numeric columns, in order of priority. Compact layouts show only the first.
    pub values: &'static [&'static Metric],
}

impl Mode {
    /// Returns the segment of the bar that shows `metric`.
    pub fn find_segment(&self, metric: &Metric) -> Option<BarSegment> {
        self.segments.iter().find(|(_, candidate)| *candidate == metric).map(|(segment, _)| *segment)
    }
}

pub static MODES: [Mode; 4] = [
    Mode {
        name: None,
        detail: None,
        segments: &[(User, &USER), (System, &SYSTEM), (Irq, &IRQ), (Unsplit, &UNSPLIT), (Steal, &STEAL)],
        values: &[&BUSY, &USER, &SYSTEM, &IRQ, &STEAL, &UNHALTED, &MHZ, &IPC, &PEAK, &IDLE],
    },
    Mode {
        name: Some("cycles"),
        detail: None,
        segments: &[(User, &UNHALTED_USER), (System, &UNHALTED_KERNEL)],
        values: &[&UNHALTED, &UNHALTED_USER, &UNHALTED_KERNEL, &BUSY, &MHZ, &IPC],
    },
    Mode {
        name: Some("top-down"),
        detail: Some(Detail::TopDown),
        segments: &[
            (User, &RETIRING),
            (Steal, &BAD_SPECULATION),
            (Irq, &FRONT_END),
            (System, &BACK_END),
            (Unsplit, &SIBLING),
        ],
        values: &[&RETIRING, &BAD_SPECULATION, &FRONT_END, &BACK_END, &SIBLING, &BUSY, &IPC],
    },
    Mode {
        name: Some("C-states"),
        detail: Some(Detail::SleepStates),
        segments: &[(User, &UNHALTED), (Irq, &C1), (Steal, &C3), (System, &C6), (Unsplit, &C7)],
        values: &[&UNHALTED, &C1, &C3, &C6, &C7, &MHZ],
    },
];
