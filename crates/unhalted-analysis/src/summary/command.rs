//! Sums the run and wait time of a recorded command's tasks into its row of a report.

use crate::bins::{BinGrid, ClipRanges};
use crate::cpu_sums::{LoadSum, quantize_loads};
use crate::resolutions::Resolutions;
use crate::rows::{Column, CommandRow, Row};
use unhalted_format::{Chunk, Recording};
use unhalted_model::{CpuState, Description, Nanos, TimeRange, TraceEvent};

pub struct CommandSums {
    pub row: CommandRow,
    loads: Vec<LoadSum>,
    load_grid: BinGrid,
    column_grid: BinGrid,
}

impl CommandSums {
    pub fn new(file_index: usize, file: &Recording, resolutions: &Resolutions) -> Self {
        let Description { binding, cpus, .. } = file.description();
        let capabilities = file.get_capabilities();
        let columns = vec![Column::default(); resolutions.count_steps(resolutions.column_length)];
        Self {
            row: CommandRow {
                row: Row { file: file_index, columns, ..Row::default() },
                has_wait: capabilities.has_waits,
                has_gaps: capabilities.has_all_switches && !binding.without(cpus).is_empty(),
                ..CommandRow::default()
            },
            loads: vec![LoadSum::default(); resolutions.count_steps(resolutions.load_step)],
            load_grid: resolutions.create_grid(resolutions.load_step),
            column_grid: resolutions.create_grid(resolutions.column_length),
        }
    }

    /// Records that an intact chunk covers `range`.
    pub fn add_known_time(&mut self, range: TimeRange) {
        self.load_grid.for_each_bin(&mut self.loads, range, |load, part| load.known += part.get_length().0 as f32);
        self.column_grid
            .for_each_bin(&mut self.row.row.columns, range, |column, part| column.known += part.get_length().0 as f64);
    }

    pub fn handle_event(&mut self, event: &TraceEvent, chunk: &Chunk, clip: ClipRanges) {
        match *event {
            TraceEvent::Segments { segments, .. } => {
                for segment in segments {
                    match segment.state {
                        CpuState::Task(task) if chunk.get_task(task).in_command => {
                            self.add_run_time(segment.run, segment.time, clip.range);
                            let wait_range = segment.get_wait_range();
                            self.add_wait_time(wait_range.get_length(), wait_range, clip.wait_range);
                        }
                        CpuState::Task(_) | CpuState::Idle => {}
                        CpuState::SwitchesLost | CpuState::Unknown => self.add_gap(segment.time.intersect(clip.range)),
                    }
                }
            }
            TraceEvent::TaskTime { time, delta } if chunk.get_task(delta.task).in_command => {
                self.add_run_time(delta.run, time, clip.range);
                self.add_wait_time(delta.get_times().wait, time, clip.range);
            }
            TraceEvent::ThrottledWait { time, wait_end, wait } if chunk.get_task(wait.task).in_command => {
                let add = |column: &mut Column, part: Nanos| column.throttled += part.0 as f64;
                self.column_grid.spread(&mut self.row.row.columns, wait.throttled, time, clip.select(wait_end), add);
            }
            _ => {}
        }
    }

    #[inline]
    fn add_run_time(&mut self, run: Nanos, time: TimeRange, range: TimeRange) {
        self.load_grid.spread(&mut self.loads, run, time, range, |load, part| load.busy += part.0 as f32);
        self.column_grid
            .spread(&mut self.row.row.columns, run, time, range, |column, part| column.busy += part.0 as f64);
    }

    #[inline]
    fn add_wait_time(&mut self, wait: Nanos, time: TimeRange, range: TimeRange) {
        self.column_grid
            .spread(&mut self.row.row.columns, wait, time, range, |column, part| column.wait += part.0 as f64);
    }

    /// Marks the load in `time` as unknown, since the lost switches can have been the command's.
    fn add_gap(&mut self, time: TimeRange) {
        self.row.has_gaps |= !time.is_empty();
        // NaN survives later additions to the bin, so it stays unknown.
        self.load_grid.for_each_bin(&mut self.loads, time, |load, _| load.known = f32::NAN);
    }

    pub fn finish(mut self) -> CommandRow {
        let count_used_cpus = |column: &Column| (column.busy / column.known.max(1.0) - 0.05).ceil();
        let max_cpu_count = self.row.row.columns.iter().map(count_used_cpus).fold(1.0, f64::max);
        for load in &mut self.loads {
            load.known *= max_cpu_count as f32;
        }
        self.row.row.load = quantize_loads(&self.loads);
        self.row
    }
}
