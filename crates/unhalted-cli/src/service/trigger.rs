//! The state of one rule: when it has fired, and when it may cause a dump again.

use crate::service::rule::Rule;
use crate::service::sliding_window::SlidingWindow;
use crate::service::task_trigger::TaskTrigger;
use crate::service::totals::EarlyWait;
use std::collections::BTreeMap;
use unhalted_analysis::ThrottledRanges;
use unhalted_analysis::bins::{BinGrid, TimeBin};
use unhalted_format::Chunk;
use unhalted_model::{Description, Nanos, Result, Timestamp, TraceEvent};

/// A rule can fire twice a second on each CPU, so its suppressed dumps share one log line in this time.
const LOG_INTERVAL: Nanos = Nanos::from_millis(10_000);

/// A time at which a rule became true.
pub struct Firing {
    pub time: Timestamp,
    pub cpu: Option<u32>,
    pub pid: Option<u32>,
    /// The CPU or the task, in words.
    pub detail: Option<String>,
}

pub struct Trigger {
    pub rule: Rule,
    pub fired_count: u64,
    /// By CPU; `None` for the machine's throttling.
    windows: BTreeMap<Option<u32>, SlidingWindow>,
    task_trigger: Option<TaskTrigger>,
    firings: Vec<Firing>,
    cooldown: Nanos,
    cooldown_end: Timestamp,
    /// The number of suppressed dumps that have not been logged, and the message for the last.
    unlogged: Option<(u64, String)>,
    next_log_time: Timestamp,
}

impl Trigger {
    pub fn new(rule: &Rule, default_cooldown: Nanos, description: &Description) -> Result<Self> {
        if let Some(cpus) = &rule.cpus {
            cpus.check_online(&description.cpus)?;
        }
        Ok(Self {
            rule: rule.clone(),
            fired_count: 0,
            windows: BTreeMap::new(),
            task_trigger: rule.reads_tasks().then(|| TaskTrigger::new(description)),
            firings: Vec::new(),
            cooldown: rule.cooldown.unwrap_or(default_cooldown),
            cooldown_end: Timestamp(0),
            unlogged: None,
            next_log_time: Timestamp(0),
        })
    }

    pub fn start_chunk(&mut self, chunk: &Chunk) {
        if let Some(trigger) = &mut self.task_trigger {
            trigger.start_chunk(&self.rule, chunk);
        }
    }

    pub fn handle_event(&mut self, event: &TraceEvent, throttled_ranges: &ThrottledRanges) {
        if let Some(trigger) = &mut self.task_trigger {
            trigger.handle_event(&self.rule, event, throttled_ranges);
        }
    }

    /// Adds the next `bins` of `cpu`, which `early_waits` precede.
    pub fn handle_bins(&mut self, cpu: Option<u32>, grid: BinGrid, bins: &[TimeBin], early_waits: &[EarlyWait]) {
        if self.rule.applies_to(cpu) {
            let is_gap = |bin: &TimeBin| cpu.is_some() && bin.known == 0;
            let time = self.windows.entry(cpu).or_default().add_bins(&self.rule, grid, bins, early_waits, is_gap);
            let create_firing = |time| Firing { time, cpu, pid: None, detail: cpu.map(|cpu| format!("CPU {cpu}")) };
            self.firings.extend(time.map(create_firing));
        }
    }

    /// Returns its firings in `chunk`.
    pub fn finish_chunk(&mut self, chunk: &Chunk) -> Vec<Firing> {
        self.firings.extend(self.task_trigger.as_mut().and_then(|trigger| trigger.finish_chunk(&self.rule, chunk)));
        self.fired_count += self.firings.len() as u64;
        std::mem::take(&mut self.firings)
    }

    pub fn start_cooldown(&mut self, time: Timestamp) {
        self.cooldown_end = time + self.cooldown;
    }

    /// Returns what remains of its cooldown at `time`, if anything does.
    pub fn get_remaining_cooldown(&self, time: Timestamp) -> Option<Nanos> {
        (time < self.cooldown_end).then(|| self.cooldown_end - time)
    }

    pub fn add_suppression(&mut self, message: String) {
        self.unlogged = Some((self.unlogged.take().map_or(1, |(count, _)| count + 1), message));
    }

    /// Returns the log line for its suppressed dumps, if one is due at `now`.
    pub fn take_log_line(&mut self, now: Timestamp) -> Option<String> {
        let (count, message) = self.unlogged.take_if(|_| now >= self.next_log_time)?;
        self.next_log_time = now + LOG_INTERVAL;
        Some(if count == 1 { message } else { format!("{message} ({} more since the last message)", count - 1) })
    }
}
