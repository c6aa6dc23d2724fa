//! `top --outfile`: one file per CPU, in whitespace-separated columns that gnuplot and NumPy can read.

use crate::text;
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use unhalted_collect::Monitor;
use unhalted_format::output::{IfExists, OutputFile, Visibility};
use unhalted_model::metrics::{IDLE, IRQ, Metric, STEAL, SYSTEM, USER};
use unhalted_model::{Sample, Source};

pub struct Outfiles {
    prefix: PathBuf,
    if_exists: IfExists,
    interval: Duration,
    /// Each CPU's file, and the source in its most recent `# source:` comment.
    files: BTreeMap<u32, (OutputFile, Option<Source>)>,
    sample_index: u64,
}

impl Outfiles {
    pub fn create(prefix: PathBuf, overwrite: bool, monitor: &Monitor, interval: Duration) -> Result<Self> {
        let if_exists = if overwrite { IfExists::Replace } else { IfExists::Refuse };
        let mut outfiles = Self { prefix, if_exists, interval, files: BTreeMap::new(), sample_index: 0 };
        // Check all paths before creating any file, so that an error leaves no files behind.
        for cpu in monitor.cpus().iter() {
            OutputFile::check_path(&outfiles.get_path(cpu), if_exists, Visibility::Default)?;
        }
        for cpu in monitor.cpus().iter() {
            outfiles.create_file(cpu)?;
        }
        Ok(outfiles)
    }

    fn get_path(&self, cpu: u32) -> PathBuf {
        let mut name = self.prefix.clone().into_os_string();
        name.push(format!(".cpu{cpu}"));
        name.into()
    }

    fn create_file(&mut self, cpu: u32) -> Result<()> {
        let mut file = OutputFile::create(&self.get_path(cpu), self.if_exists, Visibility::Default)?;
        let interval = text::format_duration(self.interval);
        file.append(
            format!("# unhalted: CPU {cpu}, every {interval}\n# sample user% system% idle% steal%\n").as_bytes(),
        )?;
        self.files.insert(cpu, (file, None));
        Ok(())
    }

    pub fn write_sample(&mut self, sample: &Sample) -> Result<()> {
        for cpu in &sample.cpus {
            if !self.files.contains_key(&cpu.cpu) {
                self.create_file(cpu.cpu)?;
            }
            let (file, source) = self.files.get_mut(&cpu.cpu).expect("the file was opened above");
            let mut lines = String::new();
            if source.replace(cpu.source) != Some(cpu.source) {
                lines = format!("# source: {} ({})\n", cpu.source, cpu.source.summary());
            }
            let compute = |metric: &Metric| metric.compute_from_usage(cpu.usage.as_ref()?);
            let kernel = compute(&SYSTEM).map(|system| system + compute(&IRQ).unwrap_or(0.0));
            let values = [compute(&USER), kernel, compute(&IDLE), compute(&STEAL)];
            let values = values.map(|value| value.map_or_else(|| "nan".into(), |value| format!("{value:.2}")));
            lines += &format!("{} {}\n", self.sample_index, values.join(" "));
            file.append(lines.as_bytes())?;
        }
        self.sample_index += 1;
        Ok(())
    }
}
