//! [`DeltaReader`]: an event set that has only integer totals, so that starting, resetting and stopping it are cheap.
//!
//! [`EventSet`] takes a full snapshot for each of those, because it also reports coverage and per-CPU values. Here the
//! set is started once, and each of them is a fast read: a start stores the values as the origin, and later reads
//! subtract it. Hardware counters are still disabled between a stop and the next start.
//!
//! Scaled counts cannot be subtracted. A multiplexed set therefore takes full snapshots, as does one without a fast
//! reader.

use super::{EventSet, Settings, Target};
use crate::counting::self_test::count_usable_counters;
use crate::events::Class;
use crate::{Catalog, Event, Modes};
use unhalted_model::Result;
use unhalted_sys::owner::Thread;

pub struct DeltaReader {
    set: EventSet,
    /// The thread that is counted; `None` for other targets.
    counted_thread: Option<Thread>,
    /// Whether `origin` is subtracted from the values of a set that keeps running.
    uses_origin: bool,
    origin: Vec<Option<u64>>,
    deltas: Vec<Option<u64>>,
}

impl DeltaReader {
    /// Opens `events`. Unless `is_multiplexed`, the hardware events form one group that stays on the PMU. Unlike in an
    /// [`EventSet`], `settings.modes` also overrides a preset's default, and there is no fallback to user mode.
    pub fn open(target: Target, settings: Settings, mut events: Vec<Event>, is_multiplexed: bool) -> Result<Self> {
        for (index, event) in events.iter_mut().enumerate() {
            event.joins_previous = !is_multiplexed && index > 0;
            if event.encodings().iter().any(|encoding| encoding.class == Class::Core) {
                event.change_flags(|flags| flags.pinned = !is_multiplexed);
                if settings.modes == Modes::Both && !event.has_modes {
                    event.has_modes = true;
                    event.change_flags(|flags| {
                        flags.exclude_kernel = false;
                        flags.exclude_hypervisor = false;
                    });
                }
            }
        }
        let unknown_values = vec![None; events.len()];
        let mut set = EventSet::with_settings(target, settings);
        set.add_events(events)?;
        set.open()?;
        set.init_fast_reader();
        let counted_thread = set.thread;
        // Any thread can read perf events, but only the counted thread can read its own accounting.
        if set.backends.as_ref().is_some_and(|backends| backends.accounting.is_empty()) {
            set.thread = None;
        }
        let uses_origin = !is_multiplexed && matches!(set.fast_reader, Some(Some(_)));
        Ok(Self { set, counted_thread, uses_origin, origin: unknown_values.clone(), deltas: unknown_values })
    }

    /// Returns the number of hardware events that fit in a reader which is not multiplexed, on every core type.
    pub fn count_counters(catalog: &Catalog) -> usize {
        catalog.get_core_pmus().map(|pmu| count_usable_counters(catalog, pmu)).min().unwrap_or(0)
    }

    pub fn get_set(&self) -> &EventSet {
        &self.set
    }

    /// Returns whether opening it again on the calling thread would count the same tasks.
    #[inline]
    pub fn is_opened_for_caller(&self) -> bool {
        self.set.process.is_current() && self.counted_thread.is_none_or(|thread| thread.is_current())
    }

    /// Starts counting from zero. The reader must be stopped.
    pub fn start(&mut self) -> Result<()> {
        if self.uses_origin && self.set.last_start.is_some() {
            self.set_counters_enabled(true)?;
        } else {
            self.set.start()?;
        }
        if self.uses_origin {
            self.read_and_reset()?;
        }
        Ok(())
    }

    /// Returns the counts since the start or the last reset; `None` for one that is unknown.
    #[inline]
    pub fn read(&mut self) -> Result<&[Option<u64>]> {
        if !self.uses_origin {
            return self.set.values();
        }
        self.set.values()?;
        for ((delta, value), origin) in self.deltas.iter_mut().zip(&self.set.values).zip(&self.origin) {
            *delta = value.zip(*origin).map(|(value, origin)| value.saturating_sub(origin));
        }
        if self.has_scaled_count() {
            self.deltas.fill(None);
        }
        Ok(&self.deltas)
    }

    /// As [`Self::read`], and counts from zero from the moment of that read.
    pub fn read_and_reset(&mut self) -> Result<&[Option<u64>]> {
        if !self.uses_origin {
            let counts = self.set.read()?;
            for (event, delta) in self.deltas.iter_mut().enumerate() {
                *delta = counts.integer(event);
            }
            self.set.reset_origin();
            return Ok(&self.deltas);
        }
        self.read()?;
        if self.has_scaled_count() || self.set.values.contains(&None) {
            // Lost time affects every count until the set itself is reset.
            self.set.reset()?;
            self.origin.fill(Some(0));
        } else {
            self.origin.copy_from_slice(&self.set.values);
        }
        Ok(&self.deltas)
    }

    /// As [`Self::read`], and stops counting.
    pub fn stop(&mut self) -> Result<&[Option<u64>]> {
        if !self.uses_origin {
            self.set.stop()?;
            return self.set.values();
        }
        self.read()?;
        self.set_counters_enabled(false)?;
        Ok(&self.deltas)
    }

    /// Returns whether the last read found that a counter had been off the PMU, as when another group was pinned first.
    #[inline]
    fn has_scaled_count(&self) -> bool {
        let EventSet { fast_reader, counts, values, .. } = &self.set;
        !matches!(fast_reader, Some(Some(reader)) if reader.has_baseline())
            && values.iter().enumerate().any(|(event, value)| counts.get_unscaled(event, *value).missed_ns > 0)
    }

    fn set_counters_enabled(&mut self, enabled: bool) -> Result<()> {
        self.set.check_owner()?;
        self.set.backends.as_mut().map_or(Ok(()), |backends| backends.perf.set_enabled(enabled))
    }
}
