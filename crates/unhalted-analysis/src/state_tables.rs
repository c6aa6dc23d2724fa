//! The rows of `export --states` and `export --interrupts`.

use crate::account::ThreadState;
use crate::bins::BinGrid;
use crate::recordings::{Cut, Recordings};
use crate::table::{Table, push_origin, push_thread, push_time_range};
use crate::thread_states::visit_all_thread_states;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use unhalted_format::{EventDecoder, Recording};
use unhalted_model::metrics::Kind::{self, Integer, Text};
use unhalted_model::{Error, Nanos, TimeRange, TraceEvent};

pub const STATE: [(&str, Kind); 9] = [
    ("state", Text),
    ("duration_ns", Integer),
    ("irq_ns", Integer),
    ("steal_ns", Integer),
    ("wait_channel", Text),
    ("waker_pid", Integer),
    ("waker_tid", Integer),
    ("waker_name", Text),
    ("quota_cgroup", Text),
];
pub const INTERRUPT: [(&str, Kind); 2] = [("name", Text), ("irq_ns", Integer)];

/// Returns the Unix time of the axis's origin, as the clock of `file` was set at the start of `range`.
fn read_origin(recordings: &Recordings, file: &Recording, range: TimeRange) -> Result<u64, Error> {
    let clock_step_ns = file.iter_chunks(range).next().transpose()?.map_or(0, |chunk| chunk.get_clock_step_ns());
    Ok(recordings.origin_unix_ns().saturating_add_signed(clock_step_ns).min(u64::MAX / 2))
}

pub fn write_states<E: From<Error> + From<io::Error>>(
    recordings: &Recordings,
    cut: &Cut,
    table: &mut impl Table,
    progress: &mut impl FnMut(f64),
) -> Result<(), E> {
    let files = recordings.files();
    let range = TimeRange::from_offsets(&cut.time);
    let origins = files.iter().map(|file| read_origin(recordings, file, range)).collect::<Result<Vec<_>, _>>()?;
    visit_all_thread_states(recordings, cut, progress, |index, span| {
        let file = &files[index];
        let capabilities = file.get_capabilities();
        let has_interrupts = span.state == ThreadState::Running && capabilities.has_timed_interrupts;
        let waker_task = span.waker.and_then(|waker| waker.get_task());
        push_time_range(table, origins[index], span.time, span.cpu);
        push_thread(table, span.task);
        table.text(Some(span.state.get_name()));
        table.integer(Some(span.time.get_length().0));
        table.integer(has_interrupts.then_some(span.irq.0));
        table.integer(span.steal.map(|steal| steal.0));
        table.text(span.wait_channel);
        table.integer(waker_task.and_then(|task| task.pid));
        table.integer(waker_task.map(|task| task.tid));
        table.text(
            span.waker
                .and_then(|waker| waker.get_interrupt_name().or(waker_task.and_then(|task| task.name.as_deref()))),
        );
        table.text(span.quota_cgroup);
        push_origin(table, file.description());
        Ok(table.end_row()?)
    })
}

pub fn write_interrupts<E: From<Error> + From<io::Error>>(
    recordings: &Recordings,
    cut: &Cut,
    table: &mut impl Table,
    progress: &mut impl FnMut(f64),
) -> Result<(), E> {
    let grid = BinGrid { origin: cut.time.start.into(), step: cut.interval };
    for file in recordings.files() {
        let range = file.get_unique_time(TimeRange::from_offsets(&cut.time)).intersect(file.get_time());
        let mut decoder = EventDecoder::default();
        for (_, interval) in grid.split_range(range) {
            let mut times = BTreeMap::<(u32, Arc<str>), Nanos>::new();
            let mut end_unix_ns = recordings.origin_unix_ns() + interval.end.0;
            for chunk in file.iter_chunks(interval) {
                let chunk = chunk?;
                end_unix_ns =
                    (recordings.origin_unix_ns() + interval.end.0).saturating_add_signed(chunk.get_clock_step_ns());
                decoder.decode(&chunk, interval, |event| {
                    if let TraceEvent::InterruptTime { time, interrupt } = *event {
                        *times.entry((interrupt.cpu, interrupt.name.clone())).or_default() +=
                            time.prorate(interrupt.time, interval);
                    }
                });
            }
            for ((cpu, name), time) in times {
                table.integer(Some(end_unix_ns));
                table.integer(Some(interval.get_length().0));
                table.integer(Some(cpu));
                table.text(Some(&name));
                table.integer(Some(time.0));
                push_origin(table, file.description());
                table.end_row()?;
            }
            progress(cut.get_progress(interval.end.to_offset()));
        }
    }
    Ok(())
}
