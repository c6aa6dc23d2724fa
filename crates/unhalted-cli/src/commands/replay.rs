//! `unhalted top FILE`: replays a recording on the screen, or prints it as rows.

use super::top::collect_requests;
use crate::args::{Format, clamp_interval};
use crate::views::rows::SamplePrinter;
use crate::views::screen::{Playhead, Request, Screen, Terminal};
use crate::{input, text};
use anyhow::{Result, bail};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use unhalted_analysis::{Cut, Interval, Recordings};
use unhalted_model::{CpuSet, Nanos, Sample};
use unhalted_sys::signals::Signals;

/// Playback shows one interval per frame, in real time within these bounds.
const MIN_FRAME_INTERVAL: Duration = Duration::from_millis(100);
const MAX_FRAME_INTERVAL: Duration = Duration::from_secs(1);

pub struct Replay {
    recordings: Recordings,
    cpus: Option<CpuSet>,
    interval: Nanos,
}

impl Replay {
    /// Opens `file`. Without `delay`, the interval is 1 s for rows, and fits the recording to the heat map for the screen.
    pub fn open(file: PathBuf, delay: Option<Duration>, cpus: Option<CpuSet>, is_screen: bool) -> Result<Self> {
        // For an MPI job, use the first rank that recorded the CPUs.
        let job = Recordings::find(&[file])?;
        let files = job.files();
        let path = files.iter().find(|file| file.get_capabilities().has_cpu_usage).unwrap_or(&files[0]).path();
        if files.len() > 1 {
            text::print_notice(format_args!("of {} files, this is {}", files.len(), path.display()));
        }
        let recordings = Recordings::open(&[path])?;
        let description = recordings.files()[0].description();
        if !recordings.files()[0].get_capabilities().has_cpu_usage {
            bail!(
                "{} has no CPU data, because another rank of its host recorded the CPUs; open that rank's file, or run `unhalted report` on all of them",
                path.display()
            );
        }
        if let Some(cpus) = &cpus {
            let missing = cpus.without(&description.cpus);
            if !missing.is_empty() {
                return Err(unhalted_model::Error::NoSuchCpu { missing, online: description.cpus.clone() }.into());
            }
        }
        let default_interval =
            if is_screen { Screen::fit_interval(recordings.end().into()) } else { Duration::from_secs(1) };
        let min_interval = description.finest_interval().into();
        let (interval, warning) =
            clamp_interval(min_interval, delay.unwrap_or(default_interval), "this recording's source");
        if delay.is_some() {
            text::print_notices(warning);
        }
        Ok(Self { recordings, cpus, interval: interval.into() })
    }

    fn iter_samples(&self, time: Range<Nanos>, tasks: bool) -> impl Iterator<Item = unhalted_model::Result<Sample>> {
        self.recordings.intervals(&Cut { interval: self.interval, time, tasks }).map(|interval| {
            let Interval { mut sample, .. } = interval?;
            if let Some(cpus) = &self.cpus {
                sample.cpus.retain(|cpu| cpus.contains(cpu.cpu));
            }
            Ok(sample)
        })
    }

    pub fn print_rows(&self, format: Format, count: Option<u64>) -> Result<()> {
        let has_counters =
            self.recordings.files()[0].description().counters.iter().any(|counter| counter.role.is_some());
        let mut printer = SamplePrinter::new(format, io::stdout(), has_counters);
        let max_samples = count.map_or(usize::MAX, |count| count as usize);
        for sample in self.iter_samples(Nanos::ZERO..self.recordings.end(), false).take(max_samples) {
            printer.print_sample(&sample?)?;
        }
        input::print_warnings(&self.recordings);
        Ok(())
    }

    /// Adds the interval that starts at `start` to `screen`, and returns its end.
    fn push_interval(&self, screen: &mut Screen, start: Nanos) -> Result<Nanos> {
        let end = (start + self.interval).min(self.recordings.end());
        for sample in self.iter_samples(start..end, true) {
            screen.add_sample(sample?);
        }
        Ok(end)
    }

    /// Fills `screen` with the interval that contains `target`, and `column_count` intervals before it.
    /// Returns the end of the former.
    fn seek(&self, screen: &mut Screen, target: Nanos, column_count: u64) -> Result<Nanos> {
        let target_index = (target.min(self.recordings.end()) - Nanos(1)).0 / self.interval.0;
        let target_start = Nanos(target_index * self.interval.0);
        let history_start = Nanos(target_index.saturating_sub(column_count) * self.interval.0);
        screen.clear();
        for sample in self.iter_samples(history_start..target_start, false) {
            screen.add_sample(sample?);
        }
        self.push_interval(screen, target_start)
    }

    pub fn show_screen(mut self, signals: &Signals) -> Result<()> {
        let description = self.recordings.files()[0].description();
        let duration = self.recordings.end();
        let cpus = self.cpus.as_ref().unwrap_or(&description.cpus);
        let mut screen = Screen::from_recording(description, cpus, self.interval.into());
        let mut terminal = Terminal::enter()?;
        let mut position = Nanos::ZERO;
        let mut seek_target = Some(Nanos::ZERO);
        let mut is_playing = true;
        let mut next_frame = Instant::now();
        loop {
            let frame_interval = Duration::from(self.interval).clamp(MIN_FRAME_INTERVAL, MAX_FRAME_INTERVAL);
            if let Some(target) = seek_target.take() {
                position = self.seek(&mut screen, target, terminal.get_width().into())?;
                next_frame = Instant::now() + frame_interval;
            } else if is_playing && Instant::now() >= next_frame {
                position = self.push_interval(&mut screen, position)?;
                next_frame = Instant::now() + frame_interval;
            }
            is_playing &= position < duration;
            screen.playhead = Some(Playhead { position, duration, is_playing });
            terminal.draw(&screen)?;

            let deadline = if is_playing { next_frame } else { Instant::now() + super::IDLE_TIMEOUT };
            let ready_index = unhalted_collect::wait_until(deadline, &[signals.as_fd(), terminal.as_fd()])?;
            for request in collect_requests(ready_index, signals, &mut terminal, &mut screen) {
                let current = seek_target.unwrap_or(position);
                match request {
                    Request::Quit => {
                        drop(terminal);
                        input::print_warnings(&self.recordings);
                        return Ok(());
                    }
                    Request::Suspend => terminal.suspend_during(|| signals.suspend())?,
                    Request::Repaint => {
                        terminal.reinitialize()?;
                        seek_target = Some(current);
                    }
                    Request::SetInterval(interval) => {
                        self.interval = interval.into();
                        seek_target = Some(current);
                    }
                    Request::Seek(interval_count) => {
                        let distance = Nanos(self.interval.0.saturating_mul(interval_count.unsigned_abs()));
                        seek_target = Some(if interval_count < 0 {
                            (current - distance).max(self.interval)
                        } else {
                            (current + distance).min(duration)
                        });
                        is_playing = false;
                    }
                    Request::TogglePlayback => {
                        is_playing = !is_playing;
                        if is_playing && current >= duration {
                            seek_target = Some(Nanos::ZERO);
                        }
                    }
                    Request::SetDetail(_) => {}
                }
            }
        }
    }
}
