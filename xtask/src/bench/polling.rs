//! Measures an ordinary user's `record`, which polls procfs, on a machine with very many threads.

use super::{Bench, print_verdict};
use crate::shell::{Background, measure_cpu_cost};
use anyhow::Result;
use std::time::Duration;
use unhalted_testkit::prefix_with_nobody;

pub fn run(bench: &Bench) -> Result<()> {
    let Bench { unhalted, directory, load_cpu, .. } = bench;
    let xtask = std::env::current_exe()?.display().to_string();
    let record = prefix_with_nobody(&format!("{unhalted} record --force -o {directory}/polling.uhr"));
    println!("Percent of a core for an ordinary user's record, with threads that each wake once a second");
    for (process_count, thread_count) in [(12, 100), (1, 12_000), (120, 100), (1_200, 10), (12_000, 1)] {
        let load = match thread_count {
            1 => format!("tail -f -s 1 --pid {} /dev/null", std::process::id()),
            _ => format!("{xtask} wakers {load_cpu} {thread_count}"),
        };
        let _processes = (0..process_count).map(|_| Background::start(&load)).collect::<Result<Vec<_>>>()?;
        std::thread::sleep(Duration::from_secs(2));
        let cost = measure_cpu_cost(&record, Duration::from_secs(3), Duration::from_secs(6))?;
        print_verdict(&format!("{process_count} processes of {thread_count} threads"), cost.percent, 2.0);
    }
    Ok(())
}
