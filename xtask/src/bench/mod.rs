//! `cargo xtask bench`: measures unhalted and comparable tools in the same run.

mod accuracy;
mod cgroups;
mod commands;
mod library;
mod live_view;
mod polling;
mod reading;
mod record;
mod serve;
mod stat;
mod switches;
mod threads;

use crate::shell;
use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Benchmark {
    /// Each tool's busy time for loads of a known size
    Accuracy,
    /// The time added to each context switch
    Switches,
    /// The full screen's CPU time, memory and first frame
    Screen,
    /// A refresh of a machine with very many CPUs
    Scale,
    /// `stat` compared with `perf stat`
    Stat,
    /// `list` and `doctor`, and each monitoring command with and without a context-switch storm
    Commands,
    /// `record` compared with `perf stat` and `perf record`
    Record,
    /// An ordinary user's `record`, with 12,000 threads
    Polling,
    /// `export` and `report`, on small and large recordings
    Reading,
    /// The size of a recording under redis-benchmark, and `report --task` compared with `perf sched latency`
    Threads,
    /// The library from Rust, C and Python, compared with PAPI
    Library,
    /// `serve` compared with node_exporter
    Serve,
    /// `record` and `serve` with 2,000 cgroups, and a scrape with 500
    Cgroups,
    /// `serve --cgroups` for an hour in which cgroups are created and removed; not run by default
    Churn,
    /// `serve` under a context-switch storm for twenty minutes; not run by default
    Soak,
}

pub struct Bench {
    /// The path of a copy of the release binary that any user can execute.
    pub unhalted: String,
    /// A world-writable temporary directory.
    pub directory: String,
    /// The CPU that runs the generated loads.
    pub load_cpu: u32,
    /// The CPU that runs the measured tools.
    pub tool_cpu: u32,
}

/// Prints `label` and `value`, and whether `value` is at most `max_value`.
pub fn print_verdict(label: &str, value: f64, max_value: f64) {
    println!(
        "{} {label}: {value:.3} (target: at most {max_value:.3})",
        if value <= max_value { "met   " } else { "MISSED" }
    );
}

/// Calls `measure` on each of `tools` in turn for `round_count` rounds, and returns the median for each tool.
/// Interleaving the tools cancels drift in the machine's speed.
pub fn measure_medians<T>(tools: &[T], round_count: usize, measure: impl Fn(&T) -> Result<f64>) -> Result<Vec<f64>> {
    let mut samples = vec![Vec::new(); tools.len()];
    for _ in 0..round_count {
        for (tool, tool_samples) in tools.iter().zip(&mut samples) {
            tool_samples.push(measure(tool)?);
        }
    }
    Ok(samples.into_iter().map(unhalted_testkit::compute_median).collect())
}

pub fn run(benchmarks: &[Benchmark]) -> Result<()> {
    ensure!(rustix::process::geteuid().is_root(), "the benchmark compares with perf, and needs root");
    shell::install(&["htop", "linux-perf", "procps", "sysstat", "time", "tmux"])?;
    shell::capture_output("cargo build --release --locked")?;
    let (directory, unhalted) = unhalted_testkit::copy_to_public_directory(&format!(
        "{}/release/unhalted",
        shell::get_target_directory()?.display()
    ));
    let (load_cpu, tool_cpu) = unhalted_testkit::pick_two_cpus().context("the benchmark needs two CPUs")?;
    let bench = Bench { unhalted, directory: directory.path().display().to_string(), load_cpu, tool_cpu };
    print!("{}", shell::capture_output(&format!("{} doctor", bench.unhalted))?);

    for benchmark in <Benchmark as clap::ValueEnum>::value_variants() {
        let is_selected = if benchmarks.is_empty() {
            !matches!(benchmark, Benchmark::Soak | Benchmark::Churn)
        } else {
            benchmarks.contains(benchmark)
        };
        if !is_selected {
            continue;
        }
        println!();
        match benchmark {
            Benchmark::Accuracy => accuracy::run(&bench),
            Benchmark::Switches => switches::run(&bench),
            Benchmark::Screen => live_view::run_screen(&bench),
            Benchmark::Stat => stat::run(&bench),
            Benchmark::Commands => commands::run(&bench),
            Benchmark::Record => record::run(&bench),
            Benchmark::Polling => polling::run(&bench),
            Benchmark::Reading => reading::run(&bench),
            Benchmark::Threads => threads::run(&bench),
            Benchmark::Library => library::run(&bench),
            Benchmark::Serve => serve::run(&bench),
            Benchmark::Cgroups => cgroups::run(&bench),
            Benchmark::Churn => cgroups::run_churn(&bench),
            Benchmark::Soak => serve::run_soak(&bench),
            Benchmark::Scale => live_view::run_scale(&bench),
        }?;
    }
    Ok(())
}
