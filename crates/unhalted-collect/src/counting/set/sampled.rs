//! The methods of [`EventSet`] for intervals that timers sample in the kernel. [`SampleSchedule`] has the algorithm.

use super::{EventSet, Snapshot, compute_counts};
use crate::counting::counts::Counts;
use crate::counting::sample_schedule::{MAX_SAMPLED_INTERVAL, SampleSchedule};
use crate::sources::collector::UsageCollector;
use crate::wait;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};
use unhalted_model::{Nanos, Result, Source, Timestamp};

const MIN_SAMPLED_INTERVAL: Duration = Duration::from_micros(100);

impl EventSet {
    /// Waits as [`Monitor::wait`](crate::Monitor::wait) does. A plain sleep also works, but a high switch rate can then
    /// overflow the ring buffers, which makes sampled laps and the `perf` source less precise.
    pub fn wait(&mut self, deadline: Instant, wakeup_fds: &[BorrowedFd]) -> Result<Option<usize>> {
        self.check_owner()?;
        loop {
            let is_sampling = self.schedule.is_some();
            let ring_fds = match self.get_collector() {
                Some(collector) if is_sampling || collector.source() == Source::Perf => collector.get_ring_fds(),
                _ => Vec::new(),
            };
            let ready_index = wait::until(deadline, &[wakeup_fds, &ring_fds].concat())?;
            if ready_index.is_none_or(|index| index < wakeup_fds.len()) {
                return Ok(ready_index);
            }
            // Draining the ring buffers moves past boundaries, so the times at those are read first.
            let clock_ns = self.read_clock().unwrap_or(self.latest.clock_ns);
            self.queue_past_boundaries(clock_ns)?;
            let until_ns = self.to_monotonic_time(clock_ns);
            if let Some(collector) = self.get_collector() {
                collector.drain_until(Timestamp(until_ns));
            }
            if Instant::now() >= deadline {
                return Ok(None);
            }
        }
    }

    fn get_collector(&mut self) -> Option<&mut UsageCollector> {
        self.backends.as_mut()?.cpu_times.get_collector()
    }

    /// Makes the kernel end a lap every `interval`. Call it directly after [`Self::start`], and fetch the laps in
    /// batches with [`Self::sampled_laps`]. That costs far less than calling [`Self::lap`] for each.
    ///
    /// It requires an `interval` from 100 µs to 25 ms, events of CPUs, and
    /// [`Settings::by_interval`](super::Settings::by_interval). Otherwise it does nothing, and [`Self::next_batch`]
    /// returns `None`.
    pub fn sample_every(&mut self, interval: Duration) {
        if self.check_owner().is_err() {
            return;
        }
        let (Some(backends), Some(start)) = (&mut self.backends, self.last_start) else { return };
        let is_supported = interval >= MIN_SAMPLED_INTERVAL
            && Nanos::from(interval) <= MAX_SAMPLED_INTERVAL
            && self.settings.by_interval
            && backends.accounting.is_empty()
            && backends.perf.can_be_sampled()
            && interval >= backends.cpu_times.get_finest_interval();
        if !is_supported {
            return;
        }
        let schedule = SampleSchedule::new(&self.settings.root, start.clock_ns, interval.into());
        backends.perf.set_sample_origin(start.monotonic_ns - start.clock_ns);
        match backends.perf.drain_timers(start.clock_ns, Some(schedule.get_timer_settings())) {
            Ok(()) => self.schedule = Some(schedule),
            Err(_) => backends.perf.stop_timers(),
        }
    }

    /// Returns the time at which the next batch of sampled laps, limited to `max_laps`, is ready; `None` if laps are
    /// not sampled, or sampling has stopped.
    pub fn next_batch(&self, max_laps: u64) -> Option<Instant> {
        let remaining_ns = self.schedule.as_ref()?.get_batch_end(max_laps).saturating_sub(self.read_clock()?);
        Some(Instant::now() + Duration::from_nanos(remaining_ns))
    }

    /// Returns the sampled laps that have ended. A lap for which a CPU's sample came too late is merged into the next.
    pub fn sampled_laps(&mut self) -> Result<Vec<Counts>> {
        self.check_owner()?;
        let mut laps = Vec::new();
        let Some(clock_ns) = self.read_clock() else { return Ok(laps) };
        self.queue_past_boundaries(clock_ns)?;
        let (Some(backends), Some(schedule)) = (&mut self.backends, &mut self.schedule) else { return Ok(laps) };
        let timer_result = backends.perf.drain_timers(clock_ns, schedule.take_timer_renewal(clock_ns));
        let tolerance_ns = schedule.interval_ns / 2;
        while let Some((boundary_ns, time_readings)) = schedule.pending.pop_front() {
            let perf_readings = backends.perf.get_readings_at(boundary_ns, tolerance_ns);
            if perf_readings.is_none() && clock_ns < boundary_ns + tolerance_ns {
                // The samples can still arrive.
                schedule.pending.push_front((boundary_ns, time_readings));
                break;
            }
            schedule.record_boundary(perf_readings.is_some());
            if let Some(perf_readings) = perf_readings
                && boundary_ns > self.lap_start.clock_ns
            {
                let lap_end = Snapshot { clock_ns: boundary_ns, readings: [perf_readings, time_readings].concat() };
                let mut counts = Counts::from_events(self.events.clone());
                compute_counts(&mut counts, &self.origin, &self.lap_start, &lap_end);
                laps.push(counts);
                self.lap_start = lap_end;
            }
        }
        if timer_result.is_err() || schedule.is_failing(clock_ns) {
            self.stop_sampling();
        }
        Ok(laps)
    }

    pub(super) fn stop_sampling(&mut self) {
        if self.schedule.take().is_some()
            && let Some(backends) = &mut self.backends
        {
            backends.perf.stop_timers();
        }
    }

    /// Reads the CPU times at each boundary up to `clock_ns`, and queues them until the counters' samples arrive.
    pub(super) fn queue_past_boundaries(&mut self, clock_ns: u64) -> Result<()> {
        while let Some(boundary_ns) = self.schedule.as_mut().and_then(|schedule| schedule.take_boundary(clock_ns)) {
            let mut readings = Vec::new();
            self.read_times(boundary_ns, &mut readings)?;
            if let Some(schedule) = &mut self.schedule {
                schedule.pending.push_back((boundary_ns, readings));
            }
        }
        Ok(())
    }
}
