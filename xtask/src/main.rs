//! `cargo xtask`: build, benchmark and packaging tasks.

mod bench;
mod c_library;
mod dist;
mod lab;
mod probe;
mod shell;

use anyhow::Result;
use clap::Parser;
use std::path::PathBuf;
use std::time::Duration;
use unhalted_testkit::Load;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Benchmark the release build against comparable tools (needs root; installs them from Debian)
    Bench {
        /// Run only these benchmarks
        benchmarks: Vec<bench::Benchmark>,
    },
    /// Cross-build for arm64, and run the hardware tests in emulated guests that have a PMU
    Lab {
        /// Only the tests whose names contain this
        filter: Option<String>,
        /// Run this shell script in the first guest instead; `unhalted` is on its PATH
        #[arg(long, value_name = "SCRIPT", conflicts_with = "filter")]
        run: Option<String>,
    },
    /// Rebuild the BPF probe's object (needs clang)
    Probe {
        /// Only check that the object was built from the current source
        #[arg(long)]
        check: bool,
    },
    /// Build a statically linked binary, as a tarball and a .deb in target/dist
    Dist,
    /// Generate the C header
    Header {
        /// Only check that the header is up to date
        #[arg(long)]
        check: bool,
    },
    /// Build libunhalted and libunhalted-papi, and install them with their headers and pkg-config files
    Install {
        #[arg(long, value_name = "DIR", default_value = "/usr/local")]
        prefix: PathBuf,
        /// Prepend this directory to each installed path, for packaging
        #[arg(long, value_name = "DIR")]
        destdir: Option<PathBuf>,
        /// Install a debug build
        #[arg(long)]
        debug: bool,
    },
    /// Run threads that each wake once a second, until killed
    #[command(hide = true)]
    Wakers { cpu: u32, thread_count: u32 },
    /// Keep a CPU exactly half busy, synchronized with the timer tick
    Load {
        #[arg(long, default_value_t = 0)]
        cpu: u32,
        /// Where each 2 ms burst starts in the 4 ms period
        #[arg(long, default_value_t = 1_000)]
        offset_us: u64,
        #[arg(long, default_value_t = 60)]
        seconds: u64,
    },
}

fn main() -> Result<()> {
    let original_directory = std::env::current_dir()?;
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    match Task::parse() {
        Task::Bench { benchmarks } => bench::run(&benchmarks),
        Task::Lab { filter, run } => lab::run(filter.as_deref(), run.as_deref()),
        Task::Probe { check: true } => probe::check(),
        Task::Probe { check: false } => probe::build(),
        Task::Dist => dist::run(),
        Task::Header { check } => c_library::generate_header(check),
        Task::Install { prefix, destdir, debug } => c_library::install(
            &original_directory.join(prefix),
            destdir.map(|directory| original_directory.join(directory)).as_deref(),
            debug,
        ),
        Task::Wakers { cpu, thread_count } => {
            let _load = Load::wakers(cpu, thread_count, Duration::from_secs(1));
            std::thread::sleep(Duration::MAX);
            Ok(())
        }
        Task::Load { cpu, offset_us, seconds } => {
            let _load = Load::half_busy(cpu, Duration::from_micros(offset_us));
            std::thread::sleep(Duration::from_secs(seconds));
            Ok(())
        }
    }
}
