//! Converts recordings to typed rows, independently of the output format.

use crate::claims::Claims;
use crate::recordings::{Cut, Recordings};
use crate::resampler::Interval;
use crate::timeline::{TimelineEvent, visit_timeline};
use crate::{metric_table, state_tables};
use std::io;
use std::time::UNIX_EPOCH;
use unhalted_format::{CHUNK_LENGTH, Recording};
use unhalted_model::metrics::Kind::{self, Flag, Integer, Real, Text};
use unhalted_model::metrics::{self, Metric, Value};
use unhalted_model::{Counter, Description, Error, Loss, Nanos, Task, TimeRange, TraceEvent};

/// One column of a table.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name, which ends in its unit.
    pub name: String,
    /// The type of its values.
    pub kind: Kind,
}

impl From<&Metric> for Column {
    fn from(metric: &Metric) -> Self {
        Self { name: metric.name.into(), kind: metric.get_kind() }
    }
}

/// An output format. It receives a cell for each column in turn, and then the end of the row.
pub trait Table {
    /// Appends a cell.
    fn value(&mut self, value: Value);
    /// Appends a cell of untrusted text, which the format must escape.
    fn text(&mut self, text: Option<&str>);
    /// Ends the row.
    fn end_row(&mut self) -> io::Result<()>;
    /// Ends the table.
    fn finish(&mut self) -> io::Result<()>;

    /// Appends an integer cell.
    #[inline]
    fn integer(&mut self, number: Option<impl Into<u64>>) {
        self.value(number.map_or(Value::Unknown, |number| Value::Integer(number.into())));
    }
}

/// What a table has a row for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Each CPU and interval.
    Cpus,
    /// Each thread, CPU and interval.
    Tasks,
    /// Each time that a thread had a CPU.
    Slices,
    /// Each counter, CPU and interval.
    Counters,
    /// Each metric, CPU and interval.
    Metrics,
    /// Each mark, throttling and loss.
    Marks,
    /// Each time range that a thread spent in one state.
    States,
    /// Each IRQ or softirq, CPU and interval.
    Interrupts,
}

const INTERVAL: [(&str, Kind); 3] = [("time_ns", Integer), ("interval_ns", Integer), ("cpu", Integer)];
const TIME_RANGE: [(&str, Kind); 3] = [("start_ns", Integer), ("end_ns", Integer), ("cpu", Integer)];
const TASK: [(&str, Kind); 7] = [
    ("pid", Integer),
    ("tid", Integer),
    ("name", Text),
    ("cgroup", Text),
    ("in_command", Flag),
    ("run_ns", Integer),
    ("wait_ns", Integer),
];
/// The columns of [`TASK`] that identify the thread.
const THREAD_COLUMN_COUNT: usize = 5;
const PROCESS: [(&str, Kind); 2] = [("process_name", Text), ("process_start_ns", Integer)];
const ORIGIN: [(&str, Kind); 2] = [("host", Text), ("rank", Integer)];

/// Metrics from this one on follow the counters in a CPU's row, so that released columns keep their positions.
static FIRST_TRAILING_METRIC: &Metric = &metrics::IRQ_ESTIMATE;

/// Returns the metrics of a CPU's row that precede its counters, and those that follow them.
fn list_cpu_metrics() -> (Vec<&'static Metric>, &'static [&'static Metric]) {
    let split_index = metrics::ALL.iter().take_while(|metric| **metric != FIRST_TRAILING_METRIC).count();
    let (leading, trailing) = metrics::ALL.split_at(split_index);
    ([leading, &metrics::RECORDED].concat(), trailing)
}

/// Returns the counters that get a column in the CPUs' rows: those that were counted by CPU, and that no metric shows.
fn select_counter_columns(recordings: &Recordings) -> Vec<&Counter> {
    let mut selected: Vec<&Counter> = Vec::new();
    for counter in recordings.files().iter().flat_map(|file| &file.description().counters) {
        let is_metric = metrics::ALL.iter().chain(&metrics::RECORDED).any(|metric| metric.name == counter.name);
        if counter.is_by_cpu && !is_metric && selected.iter().all(|other| other.name != counter.name) {
            selected.push(counter);
        }
    }
    selected
}

fn scale_count(counter: &Counter, count: Option<u64>) -> Value {
    match count {
        None => Value::Unknown,
        Some(count) if counter.scale == 1.0 => Value::Integer(count),
        Some(count) => Value::Real(count as f64 * counter.scale),
    }
}

fn create_columns(groups: &[&[(&str, Kind)]]) -> Vec<Column> {
    groups.concat().into_iter().map(|(name, kind)| Column { name: name.into(), kind }).collect()
}

impl Content {
    /// Returns the `requested` interval, or by default the recordings' own, raised to the shortest that is accurate.
    pub fn resolve_interval(self, recordings: &Recordings, requested: Option<Nanos>) -> Result<Nanos, Error> {
        let files = recordings.files();
        if self == Self::Slices && files.iter().all(|file| !file.get_capabilities().has_switches) {
            return Err(Error::Misuse("this recording has no slices, since its tasks were polled; ask for its tasks"));
        }
        if self == Self::States && files.iter().all(|file| !file.get_capabilities().has_switches) {
            return Err(Error::Misuse(
                "this recording has no thread states, since its tasks were polled; ask for its tasks",
            ));
        }
        if self == Self::Metrics && files.iter().all(|file| file.description().metrics.is_empty()) {
            return Err(Error::Misuse("this recording has no metrics; they must be named when it is recorded"));
        }
        if self == Self::Interrupts {
            if files.iter().all(|file| !file.get_capabilities().has_wakeups) {
                return Err(Error::Misuse(
                    "this recording has no interrupts by name, which only the bpf source records",
                ));
            }
            return Ok(requested.unwrap_or_default().max(CHUNK_LENGTH));
        }
        let descriptions = files.iter().map(Recording::description);
        let get_finest =
            if self == Self::Tasks { Description::finest_task_interval } else { Description::finest_interval };
        let requested = requested.or(descriptions.clone().map(|description| description.interval_ns).max());
        Ok(descriptions.map(get_finest).fold(requested.unwrap_or_default(), Nanos::max))
    }

    pub fn list_columns(self, recordings: &Recordings) -> Vec<Column> {
        match self {
            Self::Cpus => {
                let (leading_metrics, trailing_metrics) = list_cpu_metrics();
                let mut columns: Vec<_> = leading_metrics.into_iter().map(Column::from).collect();
                columns.extend(create_columns(&[&ORIGIN]));
                for counter in select_counter_columns(recordings) {
                    columns.push(Column {
                        name: counter.name.clone(),
                        kind: if counter.scale == 1.0 { Integer } else { Real },
                    });
                }
                columns.extend(trailing_metrics.iter().copied().map(Column::from));
                columns
            }
            Self::Tasks => create_columns(&[&INTERVAL, &TASK, &ORIGIN, &PROCESS, &[("throttled_ns", Integer)]]),
            Self::Slices => {
                create_columns(&[&TIME_RANGE, &TASK, &[("irq_ns", Integer), ("steal_ns", Integer)], &ORIGIN])
            }
            Self::Counters | Self::Metrics => create_columns(&[
                &INTERVAL,
                &[(if self == Self::Metrics { "metric" } else { "event" }, Text)],
                &[("value", Real), ("unit", Text), ("coverage_pct", Real)],
                &ORIGIN,
            ]),
            Self::States => create_columns(&[&TIME_RANGE, &TASK[..THREAD_COLUMN_COUNT], &state_tables::STATE, &ORIGIN]),
            Self::Interrupts => create_columns(&[&INTERVAL, &state_tables::INTERRUPT, &ORIGIN]),
            Self::Marks => {
                create_columns(&[&TIME_RANGE, &[("kind", Text), ("label", Text), ("throttled_ns", Integer)], &ORIGIN])
            }
        }
    }

    /// Writes the rows for [`Self::list_columns`] to `table`, and calls `progress` with values from 0 to 1.
    pub fn write<E: From<Error> + From<io::Error>>(
        self,
        recordings: &Recordings,
        cut: &Cut,
        table: &mut impl Table,
        progress: &mut impl FnMut(f64),
    ) -> Result<(), E> {
        match self {
            Self::Slices | Self::Marks => self.write_timeline::<E>(recordings, cut, table, progress)?,
            Self::States => state_tables::write_states::<E>(recordings, cut, table, progress)?,
            Self::Interrupts => state_tables::write_interrupts::<E>(recordings, cut, table, progress)?,
            _ => self.write_intervals::<E>(recordings, cut, table, progress)?,
        }
        Ok(table.finish()?)
    }

    fn write_timeline<E: From<Error> + From<io::Error>>(
        self,
        recordings: &Recordings,
        cut: &Cut,
        table: &mut impl Table,
        progress: &mut impl FnMut(f64),
    ) -> Result<(), E> {
        let files = recordings.files();
        let range = TimeRange::from_offsets(&cut.time);
        // A rank that was polled has no slices to replace those of its host's file.
        let needs_claims = self == Self::Slices && files.iter().all(|file| file.get_capabilities().has_switches);
        let claims = if needs_claims { Claims::read(recordings, range)? } else { Claims::default() };
        let mut slice_count = 0u64;
        for (index, file) in files.iter().enumerate() {
            let mut origin_unix_ns = recordings.origin_unix_ns();
            visit_timeline(file, range, |event| {
                if let TimelineEvent::ClockStep { offset_ns } = event {
                    origin_unix_ns = recordings.origin_unix_ns().saturating_add_signed(offset_ns).min(u64::MAX / 2);
                }
                if let TimelineEvent::Slice(slice) = event {
                    slice_count += 1;
                    if slice_count.is_multiple_of(4_096) {
                        progress((index as f64 + cut.get_progress(slice.time.end.to_offset())) / files.len() as f64);
                    }
                    if claims.is_claimed_by_other(index, file, &slice.task, slice.time) {
                        return Ok(());
                    }
                }
                let write_row = if self == Self::Slices { write_slice } else { write_mark };
                Ok::<_, E>(write_row(table, event, file, origin_unix_ns)?)
            })?;
        }
        Ok(())
    }

    fn write_intervals<E: From<Error> + From<io::Error>>(
        self,
        recordings: &Recordings,
        cut: &Cut,
        table: &mut impl Table,
        progress: &mut impl FnMut(f64),
    ) -> Result<(), E> {
        let range = TimeRange::from_offsets(&cut.time);
        let claims = if self == Self::Tasks { Claims::read(recordings, range)? } else { Claims::default() };
        let counters = select_counter_columns(recordings);
        let (leading_metrics, trailing_metrics) = list_cpu_metrics();
        for (index, interval) in recordings.intervals(cut).enumerate() {
            let interval = interval?;
            let file = &recordings.files()[interval.file];
            match self {
                Self::Tasks => write_tasks(table, &interval, file, &claims)?,
                Self::Counters => write_counters(table, &interval, file.description())?,
                Self::Metrics => metric_table::write_metrics(table, &interval, file.description())?,
                _ => write_cpus(table, &interval, file.description(), &leading_metrics, &counters, trailing_metrics)?,
            }
            if index % 64 == 0 {
                progress(cut.get_progress(interval.time.end));
            }
        }
        Ok(())
    }
}

#[inline]
pub(crate) fn push_origin(table: &mut impl Table, description: &Description) {
    table.text(description.machine.hostname.as_deref());
    table.integer(description.rank.as_ref().map(|rank| rank.rank));
}

pub(crate) fn push_interval(table: &mut impl Table, interval: &Interval, cpu: Option<u32>) {
    let end = interval.sample.end.duration_since(UNIX_EPOCH).ok();
    table.integer(end.map(|end| Nanos::from(end).0));
    table.integer(Some(interval.sample.interval.0));
    table.integer(cpu);
}

#[inline]
pub(crate) fn push_time_range(table: &mut impl Table, origin_unix_ns: u64, time: TimeRange, cpu: Option<u32>) {
    table.integer(Some(origin_unix_ns + time.start.0));
    table.integer(Some(origin_unix_ns + time.end.0));
    table.integer(cpu);
}

#[inline]
pub(crate) fn push_thread(table: &mut impl Table, task: &Task) {
    table.integer(task.pid);
    table.integer(Some(task.tid).filter(|tid| *tid != 0));
    table.text(task.name.as_deref());
    table.text(task.cgroup.as_deref());
    table.value(Value::Flag(task.in_command));
}

#[inline]
fn push_task(table: &mut impl Table, task: &Task, run: Nanos, wait: Option<Nanos>) {
    push_thread(table, task);
    table.integer(Some(run.0));
    table.integer(wait.map(|wait| wait.0));
}

#[inline]
fn write_slice(table: &mut impl Table, event: TimelineEvent, file: &Recording, origin_unix_ns: u64) -> io::Result<()> {
    let capabilities = file.get_capabilities();
    match event {
        TimelineEvent::Slice(slice) => {
            push_time_range(table, origin_unix_ns, slice.time, Some(slice.cpu));
            push_task(table, &slice.task, slice.get_run_time(), capabilities.has_timed_waits.then_some(slice.wait));
            table.integer(capabilities.has_timed_interrupts.then_some(slice.irq.0));
            table.integer(slice.steal.map(|steal| steal.0));
        }
        // A row with no task, so that lost slices are not mistaken for idle time.
        TimelineEvent::Loss { cpu, time, .. } => {
            push_time_range(table, origin_unix_ns, time, Some(cpu));
            for _ in 0..TASK.len() + 2 {
                table.value(Value::Unknown);
            }
        }
        _ => return Ok(()),
    }
    push_origin(table, file.description());
    table.end_row()
}

fn write_mark(table: &mut impl Table, event: TimelineEvent, file: &Recording, origin_unix_ns: u64) -> io::Result<()> {
    let (time, cpu, kind, label, throttled_ns) = match event {
        TimelineEvent::Other(&TraceEvent::Mark { time, label }) => {
            (TimeRange::new(time, time), None, "mark", Some(label), None)
        }
        TimelineEvent::Other(&TraceEvent::Throttle { time, throttle }) if throttle.throttled > Nanos::ZERO => {
            (time, None, "throttled", Some(&*throttle.cgroup), Some(throttle.throttled.0))
        }
        TimelineEvent::Loss { cpu, time, loss: Loss::Switches } => (time, Some(cpu), "coarse", None, None),
        TimelineEvent::Loss { cpu, time, loss: Loss::Everything } => (time, Some(cpu), "gap", None, None),
        _ => return Ok(()),
    };
    push_time_range(table, origin_unix_ns, time, cpu);
    table.text(Some(kind));
    table.text(label);
    table.integer(throttled_ns);
    push_origin(table, file.description());
    table.end_row()
}

fn write_cpus(
    table: &mut impl Table,
    interval: &Interval,
    description: &Description,
    leading_metrics: &[&Metric],
    counters: &[&Counter],
    trailing_metrics: &[&Metric],
) -> io::Result<()> {
    for cpu in &interval.sample.cpus {
        let deltas = interval.counts_of(cpu.cpu);
        let get_count = |name: &str| deltas.iter().find(|delta| description.counters[delta.event].name == name)?.steps;
        for metric in leading_metrics {
            match metric.get_value(&interval.sample, cpu) {
                // Instructions can be counted without cycles, which the hardware metrics need.
                Value::Unknown if !deltas.is_empty() && metric.get_kind() == Integer => {
                    table.integer(get_count(metric.name))
                }
                value => table.value(value),
            }
        }
        push_origin(table, description);
        for counter in counters {
            table.value(scale_count(counter, get_count(&counter.name)));
        }
        for metric in trailing_metrics {
            table.value(metric.get_value(&interval.sample, cpu));
        }
        table.end_row()?;
    }
    Ok(())
}

fn write_tasks(table: &mut impl Table, interval: &Interval, file: &Recording, claims: &Claims) -> io::Result<()> {
    let time = TimeRange::from_offsets(&interval.time);
    let tasks_by_cpu = interval.sample.cpus.iter().map(|cpu| (Some(cpu.cpu), &cpu.tasks));
    for (cpu, tasks) in tasks_by_cpu.chain([(None, &interval.unplaced)]) {
        for entry in tasks.iter().filter(|entry| !claims.is_claimed_by_other(interval.file, file, &entry.task, time)) {
            push_interval(table, interval, cpu);
            push_task(table, &entry.task, entry.time, entry.wait);
            push_origin(table, file.description());
            table.text(entry.task.process_name.as_deref());
            table.integer(entry.task.process_start.map(|start| start.0));
            let throttled = interval.throttled_times.get(&(cpu, entry.task.clone())).copied().unwrap_or_default();
            // An estimate from `cpu.stat` can exceed the polled wait of one interval.
            let wait = entry.wait.filter(|_| file.get_capabilities().has_throttled_waits);
            table.integer(wait.map(|wait| throttled.min(wait).0));
            table.end_row()?;
        }
    }
    Ok(())
}

fn write_counters(table: &mut impl Table, interval: &Interval, description: &Description) -> io::Result<()> {
    for delta in &interval.counts {
        let counter = &description.counters[delta.event];
        push_interval(table, interval, delta.cpu);
        table.text(Some(&counter.name));
        table.value(delta.steps.map_or(Value::Unknown, |count| Value::Real(count as f64 * counter.scale)));
        table.text(Some(&counter.unit));
        table.value(Value::Real(100.0 * delta.coverage));
        push_origin(table, description);
        table.end_row()?;
    }
    Ok(())
}
