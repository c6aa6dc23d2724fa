//! Recordings as a Perfetto trace: a track for each CPU, with its slices and its load, and a track for each thread, with
//! its states and wakeups.

mod cpu_tracks;
mod packets;
mod thread_tracks;

use anyhow::Result;
use cpu_tracks::CpuTrackWriter;
use packets::PacketWriter;
use std::io::Write;
use thread_tracks::ThreadTrackWriter;
use unhalted_analysis::{Cut, Recordings, visit_all_thread_states};

pub fn write(recordings: &Recordings, cut: &Cut, out: impl Write, progress: &mut impl FnMut(f64)) -> Result<()> {
    let mut packets = PacketWriter::new(out, recordings.origin_unix_ns());
    let mut cpu_writer = CpuTrackWriter::new(recordings, &mut packets);
    let root_tracks = cpu_writer.intern_root_tracks()?;
    cpu_writer.write_timelines(cut, |done| progress(0.25 * done))?;
    cpu_writer.write_plots(cut, |done| progress(0.25 + 0.15 * done))?;
    let mut thread_writer = ThreadTrackWriter::new(&mut packets, root_tracks, cut.time.end.into());
    visit_all_thread_states(
        recordings,
        cut,
        |done| progress(0.4 + 0.6 * done),
        |file, span| anyhow::Ok(thread_writer.write_span(file, span)?),
    )?;
    Ok(packets.finish()?)
}
