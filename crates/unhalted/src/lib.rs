//! The true load of every CPU on Linux: how busy it was, who used it, and what the hypervisor stole.
//!
//! ```
//! use unhalted::{EventSet, Target};
//!
//! let mut set = EventSet::new(Target::Thread);
//! set.add("task-clock,context-switches,steal,instructions")?;
//! set.start()?;
//! std::hint::black_box((0..1_000_000u64).map(std::hint::black_box).sum::<u64>());
//! // Nanoseconds, a count, nanoseconds, and `None` on a machine with no hardware counters.
//! println!("{:?}", set.values()?);
//! # Ok::<(), unhalted::Error>(())
//! ```
//!
//! | to | use |
//! |---|---|
//! | count events for a thread, a process or CPUs | [`EventSet`], and [`Catalog`] for their names |
//! | derive FLOPS, miss rates and top-down shares from events | [`MetricSet`] |
//! | count them in named parts of a program | [`Regions`] |
//! | sample every CPU's load | [`Monitor`] |
//! | record every switch | [`Recorder`] |
//! | read recordings at any interval | [`recording`] |
//!
//! An unknown value is `None`, never 0. Nothing here prints, exits, or changes a system setting or the state of the
//! calling process. Structs gain fields between releases, so build them with `..Default::default()`.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

#[doc(inline)]
pub use unhalted_collect::{
    Catalog, Count, Counts, Detail, Encoding, Event, EventSet, Job, JobHandle, Listing, Modes, Monitor, Options,
    RecordOptions, Recorder, Region, RegionTotal, Regions, Root, Settings, Status, Step, Summary, Target,
};
#[doc(inline)]
pub use unhalted_collect::{CpuModel, Metric, MetricSet, MetricValue, Preset};
#[doc(inline)]
pub use unhalted_model::{
    CpuSample, CpuSet, Error, Hardware, Identity, Machine, Nanos, Place, Rank, Recorded, Result, Sample, Source, Task,
    TaskTime, Topology, Unavailable, Usage,
};

/// Writes recordings, and reads them back at any interval.
///
/// ```no_run
/// use std::time::Duration;
/// use unhalted::recording::{Cut, Recordings};
///
/// let recordings = Recordings::open(&["unhalted.uhr"])?;
/// for interval in recordings.intervals(&Cut::every(Duration::from_millis(1))) {
///     for cpu in interval?.sample.cpus {
///         println!("CPU {}: {:?}", cpu.cpu, cpu.usage.map(|usage| usage.busy));
///     }
/// }
/// # Ok::<(), unhalted::Error>(())
/// ```
pub mod recording {
    #[doc(inline)]
    pub use unhalted_analysis::{CounterDelta, Cut, Interval, Recordings};
    #[doc(inline)]
    pub use unhalted_format::{Chunk, Missing, Recording, Writer};
    #[doc(inline)]
    pub use unhalted_model::{Closing, Counter, Description, Origin, RecordedMetric, Role, Switches, Waits};
}

/// Makes `cargo test` run the manual's Rust example.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct ManualExamples;
