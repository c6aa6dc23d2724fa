//! Adds the hardware counters of a recording to the columns of a report's rows.

use crate::bins::BinGrid;
use crate::resolutions::Resolutions;
use crate::rows::{Column, Row};
use unhalted_model::{Counter, CyclesInIdle, Description, Increment, Nanos, Role, TimeRange};

#[derive(Clone, Copy, PartialEq, Eq)]
enum ColumnField {
    Cycles,
    Instructions,
    ClockedTime,
}

pub struct CounterColumns {
    grid: BinGrid,
    /// By counter index, the field that it is added to.
    fields: Vec<Option<ColumnField>>,
    ns_per_reference_cycle: f64,
    has_kernel_cycles: bool,
    do_cycles_stop_in_idle: bool,
}

impl CounterColumns {
    pub fn new(description: &Description, resolutions: &Resolutions) -> Self {
        let has_role = |role| description.find_counter(role).is_some();
        let has_both_modes = has_role(Role::Cycles) || (has_role(Role::UserCycles) && has_role(Role::KernelCycles));
        let choose_field = |(index, counter): (usize, &Counter)| {
            // A counter that is named twice counts once.
            match counter.role.filter(|role| description.find_counter(*role) == Some(index))? {
                Role::Cycles => Some(ColumnField::Cycles),
                Role::UserCycles | Role::KernelCycles if !has_role(Role::Cycles) => Some(ColumnField::Cycles),
                Role::Instructions if has_both_modes => Some(ColumnField::Instructions),
                Role::UserInstructions if !has_both_modes => Some(ColumnField::Instructions),
                Role::ReferenceCycles if has_both_modes && description.reference_hz > 0 => {
                    Some(ColumnField::ClockedTime)
                }
                _ => None,
            }
        };
        Self {
            grid: resolutions.create_grid(resolutions.column_length),
            fields: description.counters.iter().enumerate().map(choose_field).collect(),
            ns_per_reference_cycle: 1e9 / description.reference_hz as f64,
            has_kernel_cycles: has_role(Role::Cycles) || has_role(Role::KernelCycles),
            do_cycles_stop_in_idle: description.cycles_in_idle == CyclesInIdle::Stops,
        }
    }

    /// Adds the part of `increments` that falls in `range` to `row`.
    pub fn add_increments(
        &self,
        row: &mut Row,
        counter: usize,
        cpu: Option<u32>,
        increments: &[(TimeRange, Increment)],
        range: TimeRange,
    ) {
        let Some(&Some(field)) = self.fields.get(counter) else { return };
        // Cycles that run in idle would distort the instructions per cycle, so only the frequency is derived.
        if field != ColumnField::Cycles && cpu.is_some() && !self.do_cycles_stop_in_idle {
            return;
        }
        for &(time, increment) in increments {
            self.grid.spread(&mut row.columns, Nanos(increment.count), time, range, |column, count| match field {
                ColumnField::Cycles => column.cycles += count.0 as f64,
                ColumnField::Instructions => column.instructions += count.0 as f64,
                ColumnField::ClockedTime => column.clocked += count.0 as f64 * self.ns_per_reference_cycle,
            });
            if increment.coverage == 0 {
                let add_gap = |column: &mut Column, part: TimeRange| column.uncounted += part.get_length().0 as f64;
                self.grid.for_each_bin(&mut row.columns, time.intersect(range), add_gap);
            }
        }
    }

    /// Sets the time in which the cycles of `row` ran, if no reference counter has measured it. That is the busy time,
    /// or all of the time if cycles do not stop in idle.
    pub fn estimate_clocked_time(&self, row: &mut Row, cycles_in_idle: CyclesInIdle) {
        let do_cycles_stop = cycles_in_idle == CyclesInIdle::Stops;
        let is_measured = do_cycles_stop && row.columns.iter().any(|column| column.clocked > 0.0);
        if self.has_kernel_cycles && !is_measured {
            for column in &mut row.columns {
                column.clocked = if do_cycles_stop { column.busy } else { column.known };
            }
        }
    }
}
