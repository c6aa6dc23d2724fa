//! The state of one event set, and the rules for changing it.
//!
//! Each added event and each option opens the counters anew, so that an event which cannot be counted is refused by the
//! call that causes it. After any other change, they are opened by the next start.

use crate::codes::Code;
use crate::components::{COMPONENT_COUNT, Component};
use crate::options::{self, SetOptions};
use crate::status::{ECNFLCT, ECOUNT, EINVAL, EISRUN, ENOCMP, ENOEVNT, ENOTRUN, EPERM, Result, fail};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use unhalted::Error;
use unhalted_collect::DeltaReader;

pub const MAX_EVENTS: usize = 384;

thread_local! {
    /// For each component, whether a set that counts this thread is running. Any thread can stop that set.
    static RUNNING_FLAGS: [Arc<AtomicBool>; COMPONENT_COUNT] = Default::default();
}

/// Exists while a set runs, and holds its thread's entry of [`RUNNING_FLAGS`], if it counts a thread.
struct RunningGuard(Option<Arc<AtomicBool>>);

impl RunningGuard {
    fn acquire(component: Component) -> Result<Self> {
        // The flags are gone in an exiting thread.
        let Ok(flag) = RUNNING_FLAGS.try_with(|flags| flags[component as usize].clone()) else { return Ok(Self(None)) };
        if flag.load(Relaxed) {
            fail!(EISRUN, "another event set of component {} is running on this thread", component.get_name());
        }
        flag.store(true, Relaxed);
        Ok(Self(Some(flag)))
    }
}

impl Drop for RunningGuard {
    fn drop(&mut self) {
        if let Some(flag) = &self.0 {
            flag.store(false, Relaxed);
        }
    }
}

#[derive(Default)]
pub struct Set {
    component: Option<Component>,
    codes: Vec<Code>,
    options: SetOptions,
    reader: Option<DeltaReader>,
    running: Option<RunningGuard>,
    /// What a read returns while the set is stopped.
    stopped_values: Vec<Option<u64>>,
}

/// Opens `codes`, and fails unless all of them can be counted together.
pub fn open_reader(codes: &[Code], options: &SetOptions) -> Result<DeltaReader> {
    let events = codes.iter().map(|code| code.resolve()).collect::<Result<_>>()?;
    let (target, settings) = options.get_target_and_settings();
    let reader = DeltaReader::open(target, settings, events, options.is_multiplexed)?;
    let set = reader.get_set();
    for (index, event) in set.events().iter().enumerate() {
        if let Some(reason) = set.why_unsupported(index) {
            // The kernel's refusal of an event that exists comes with a hint about privileges.
            let is_denied = !event.encodings().is_empty() && reason.cure.is_some();
            fail!(if is_denied { EPERM } else { ENOEVNT }, "{}: {reason}", event.name());
        }
    }
    if let Some(note) = set.notes().first().filter(|_| !options.is_multiplexed) {
        fail!(ECNFLCT, "{note}; PAPI_set_multiplex allows that");
    }
    Ok(reader)
}

impl Set {
    pub fn get_codes(&self) -> &[Code] {
        &self.codes
    }

    pub fn get_options(&self) -> &SetOptions {
        &self.options
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    #[inline]
    pub fn require_component(&self) -> Result<Component> {
        match self.component {
            Some(component) => Ok(component),
            None => fail!(ENOCMP, "add an event or call PAPI_assign_eventset_component first"),
        }
    }

    pub fn require_stopped(&self) -> Result<()> {
        if self.is_running() {
            fail!(EISRUN, "stop the event set first");
        }
        Ok(())
    }

    /// Gives the set its component, and that component's current defaults.
    pub fn assign_component(&mut self, component: Component) -> Result<()> {
        if self.component.is_some() {
            fail!(EINVAL, "the event set already has a component");
        }
        self.component = Some(component);
        self.options = options::get_defaults(component);
        Ok(())
    }

    pub fn add_event(&mut self, code: Code) -> Result<()> {
        self.require_stopped()?;
        if self.codes.contains(&code) {
            fail!(ECNFLCT, "{} is already in the event set", code.get_name());
        }
        if self.codes.len() >= MAX_EVENTS {
            fail!(ECOUNT, "an event set holds up to {MAX_EVENTS} events");
        }
        let component = self.component.unwrap_or_else(|| code.get_component());
        let options = if self.component.is_some() { self.options } else { options::get_defaults(component) };
        self.reader = Some(open_reader(&[&self.codes[..], &[code]].concat(), &options)?);
        self.component = Some(component);
        self.options = options;
        self.codes.push(code);
        self.stopped_values.push(Some(0));
        Ok(())
    }

    pub fn remove_event(&mut self, code: Code) -> Result<()> {
        self.require_stopped()?;
        let Some(index) = self.codes.iter().position(|other| *other == code) else {
            fail!(EINVAL, "{} is not in the event set", code.get_name())
        };
        self.codes.remove(index);
        self.stopped_values.remove(index);
        self.reader = None;
        Ok(())
    }

    /// Applies `change` to the options. After a failure, they are as before.
    pub fn change_options(&mut self, change: impl FnOnce(&mut SetOptions) -> Result<()>) -> Result<()> {
        self.require_component()?;
        self.require_stopped()?;
        let mut options = self.options;
        change(&mut options)?;
        self.reader = if self.codes.is_empty() { None } else { Some(open_reader(&self.codes, &options)?) };
        self.options = options;
        Ok(())
    }

    /// Starts counting. A set that is neither attached nor inherited counts the calling thread, whichever thread configured it.
    pub fn start(&mut self) -> Result<()> {
        let component = self.require_component()?;
        self.require_stopped()?;
        self.options.check_scope()?;
        let guard = if self.options.is_attached() { RunningGuard(None) } else { RunningGuard::acquire(component)? };
        let reader = match &mut self.reader {
            Some(reader) if reader.is_opened_for_caller() => reader,
            reader => reader.insert(open_reader(&self.codes, &self.options)?),
        };
        reader.start()?;
        self.running = Some(guard);
        Ok(())
    }

    #[inline]
    pub fn read(&mut self) -> Result<&[Option<u64>]> {
        match &mut self.reader {
            Some(reader) if self.running.is_some() => Ok(reader.read()?),
            _ => Ok(&self.stopped_values),
        }
    }

    /// Passes the counts to `consume`, and resets them.
    pub fn read_and_reset<T>(&mut self, consume: impl FnOnce(&[Option<u64>]) -> Result<T>) -> Result<T> {
        match &mut self.reader {
            Some(reader) if self.running.is_some() => consume(reader.read_and_reset()?),
            _ => {
                let result = consume(&self.stopped_values);
                self.stopped_values.fill(Some(0));
                result
            }
        }
    }

    /// Stops counting, and returns the counts. They are unknown if the caller is not allowed to read them.
    pub fn stop(&mut self) -> Result<&[Option<u64>]> {
        self.require_component()?;
        let (Some(reader), Some(_guard)) = (&mut self.reader, self.running.take()) else {
            fail!(ENOTRUN, "start the event set first")
        };
        match reader.stop() {
            Ok(values) => self.stopped_values.copy_from_slice(values),
            Err(error) => {
                // Closing the counters stops them, or in a forked child leaves the parent's running.
                self.reader = None;
                self.stopped_values.fill(None);
                if !matches!(error, Error::WrongThread | Error::AfterFork) {
                    return Err(error.into());
                }
            }
        }
        Ok(&self.stopped_values)
    }
}
