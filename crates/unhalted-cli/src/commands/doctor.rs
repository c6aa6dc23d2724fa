//! `unhalted doctor`: describes the machine, and checks which sources and counters are available.

use crate::args::{Format, MachineArgs};
use crate::limits;
use crate::views::diagnosis::Diagnosis;
use crate::views::metric_checks;
use anyhow::{Result, anyhow, ensure};
use std::io::{self, Write};
use unhalted_collect::Monitor;
use unhalted_model::Error;

/// Check which sources and counters are available, and explain how to enable the others
#[derive(clap::Args)]
#[command(after_help = "Examples:
  unhalted doctor
  unhalted doctor --source bpf     fails unless bpf works
  unhalted doctor --check-metrics  compare FLOPS and bandwidth with known kernels
  unhalted doctor --root /host --format json")]
pub struct Args {
    /// The output format
    #[arg(long, value_name = "FORMAT", default_value = "table", ignore_case = true)]
    format: Format,

    /// Instead, check the metrics against kernels of known FLOPs and bytes; takes up to 2 GiB of memory
    #[arg(long, conflicts_with_all = ["root", "source"])]
    check_metrics: bool,

    #[command(flatten)]
    machine: MachineArgs,
}

fn check_metrics(format: Format) -> Result<()> {
    let checks = unhalted_collect::check_metrics().map_err(|reason| anyhow!("no metric can be checked: {reason}"))?;
    io::stdout().write_all(&metric_checks::render(&checks, format)?)?;
    let verdicts: Vec<_> = checks.iter().filter_map(|check| check.has_passed()).collect();
    let failure_count = verdicts.iter().filter(|has_passed| !**has_passed).count();
    ensure!(!verdicts.is_empty(), "no metric can be checked on this machine");
    ensure!(failure_count == 0, "{failure_count} of {} measurements are wrong", verdicts.len());
    Ok(())
}

pub fn run(args: Args) -> Result<()> {
    limits::raise_open_files();
    if args.check_metrics {
        return check_metrics(args.format);
    }
    let root = args.machine.open_root()?;
    unhalted_collect::avoid_isolated_cpus(&root)?;
    let machine = root.read_machine()?;
    let sources = Monitor::try_sources(&root, &machine);
    let checks = unhalted_collect::check_counters(&root);
    let requested = args.machine.source.0;
    let mut candidates = sources.iter().filter(|(source, _)| requested.is_none_or(|requested| requested == *source));
    let selected_source = candidates.clone().find(|(_, availability)| availability.is_ok()).map(|(source, _)| *source);
    let diagnosis = Diagnosis { machine: &machine, sources: &sources, selected_source, checks: &checks };
    io::stdout().write_all(&diagnosis.render(args.format)?)?;
    match candidates.next_back() {
        Some((source, Err(reason))) if selected_source.is_none() => {
            Err(Error::SourceUnavailable { name: *source, why: reason.clone() }.into())
        }
        _ => Ok(()),
    }
}
