//! Times the library's calls for `cargo xtask bench library`, and prints them as `xtask/bench/calls.c` does.

use std::hint::black_box;
use std::time::{Duration, Instant};
use unhalted::{EventSet, Regions, Target};
use unhalted_testkit::{compute_median, run_unprivileged};

const THREE_EVENTS: &str = "task-clock,context-switches,page-faults";
const BATCH_SIZE: u32 = 5_000;

fn time_calls(label: &str, mut call: impl FnMut()) {
    let mut time_batch = |_| {
        let start = Instant::now();
        for _ in 0..BATCH_SIZE {
            call();
        }
        start.elapsed().as_nanos() as f64 / f64::from(BATCH_SIZE)
    };
    println!("Rust {label}\t{:.1}", compute_median((0..21).map(&mut time_batch)));
}

fn create_event_set(events: &str) -> EventSet {
    let mut set = EventSet::new(Target::Thread);
    set.add(events).unwrap();
    set
}

fn time_reads(label: &str, events: &str) {
    let mut set = create_event_set(events);
    set.start().unwrap();
    time_calls(label, || _ = black_box(set.values().unwrap()));
}

/// Times single calls 1.1 ms apart, so that none can return a cached value.
fn time_spaced_calls(label: &str, mut call: impl FnMut()) {
    let mut time_call = |_| {
        let delay_start = Instant::now();
        while delay_start.elapsed() < Duration::from_micros(1_100) {}
        let start = Instant::now();
        call();
        start.elapsed().as_nanos() as f64
    };
    println!("{label}\t{:.1}", compute_median((0..500).map(&mut time_call)));
}

fn main() {
    let mut set = create_event_set(THREE_EVENTS);
    time_calls("start and stop", || _ = black_box(set.start().and_then(|()| set.stop()).unwrap()));
    drop(set);
    time_reads("task time and switches", "task-clock,context-switches");
    time_reads("with page faults", THREE_EVENTS);
    time_reads("with a perf event", "task-clock,context-switches,page-faults:u");
    time_reads("steal and busy", "steal,busy");
    let regions = Regions::new("task-clock,context-switches").unwrap();
    time_calls("a region", || drop(regions.enter("region").unwrap()));
    drop(regions);
    run_unprivileged(|| {
        time_reads("steal without privileges", "steal");
        let mut set = create_event_set("steal");
        set.start().unwrap();
        time_spaced_calls("Rust the same, every 1.1 ms", || _ = black_box(set.values().unwrap()));
        let sum_steal = |text: String| {
            text.lines()
                .take_while(|line| line.starts_with("cpu"))
                .filter_map(|line| line.split_whitespace().nth(8)?.parse::<u64>().ok())
                .sum::<u64>()
        };
        time_spaced_calls("peer the same, every 1.1 ms", || {
            _ = black_box(sum_steal(std::fs::read_to_string("/proc/stat").unwrap()))
        });
    });
}
