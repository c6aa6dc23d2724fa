//! The thread states of several recordings. Where files of one host share a thread, only one of them supplies it.

use crate::account::{StateSpan, visit_thread_states};
use crate::claims::Claims;
use crate::recordings::{Cut, Recordings};
use unhalted_format::Recording;
use unhalted_model::{Error, TimeRange};

/// Whether `file` is a rank's, and its host's file in `files` has wakeups, and so more detail of the same threads.
pub fn is_superseded(file: &Recording, files: &[Recording]) -> bool {
    let is_more_detailed =
        |other: &Recording| other.get_host_index() == file.get_host_index() && other.get_capabilities().has_wakeups;
    !file.get_capabilities().has_cpu_usage && files.iter().any(is_more_detailed)
}

/// Calls `visit` with the index of a file and each of its spans in `cut`, and `progress` with values from 0 to 1.
pub fn visit_all_thread_states<E: From<Error>>(
    recordings: &Recordings,
    cut: &Cut,
    mut progress: impl FnMut(f64),
    mut visit: impl FnMut(usize, &StateSpan) -> Result<(), E>,
) -> Result<(), E> {
    let files = recordings.files();
    let range = TimeRange::from_offsets(&cut.time);
    let claims = Claims::read(recordings, range)?;
    let mut span_count = 0u64;
    for (index, file) in files.iter().enumerate().filter(|(_, file)| !is_superseded(file, files)) {
        visit_thread_states(file, range, |span| {
            span_count += 1;
            if span_count.is_multiple_of(4_096) {
                progress((index as f64 + cut.get_progress(span.time.end.to_offset())) / files.len() as f64);
            }
            if !file.get_capabilities().has_wakeups && claims.is_claimed_by_other(index, file, span.task, span.time) {
                return Ok(());
            }
            visit(index, span)
        })?;
    }
    Ok(())
}
