//! Runs and measures child processes.

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub const MB_PER_KIB: f64 = 1_024.0 / 1e6;

fn create_command(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).env("LC_ALL", "C").stdin(Stdio::null());
    command
}

/// Runs `script` with `sh -e`, and returns its standard output.
pub fn capture_output(script: &str) -> Result<String> {
    let output = create_command(script).stderr(Stdio::inherit()).output().with_context(|| script.to_owned())?;
    ensure!(output.status.success(), "`{script}`: {}", output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Returns cargo's target directory as an absolute path.
pub fn get_target_directory() -> Result<PathBuf> {
    Ok(std::path::absolute(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))?)
}

/// Installs the Debian `packages` that are not installed yet.
pub fn install(packages: &[&str]) -> Result<()> {
    let is_installed =
        |package: &&str| capture_output(&format!("dpkg -s {package} 2>/dev/null | grep -q 'ok installed'")).is_ok();
    let missing: Vec<_> = packages.iter().copied().filter(|package| !is_installed(package)).collect();
    if !missing.is_empty() {
        let apt = if rustix::process::geteuid().is_root() { "apt-get" } else { "sudo apt-get" };
        let missing = missing.join(" ");
        capture_output(&format!(
            "{apt} update >&2; DEBIAN_FRONTEND=noninteractive {apt} install -y --no-install-recommends {missing} >&2"
        ))?;
    }
    Ok(())
}

pub fn read_cpu_time(pid: u32) -> Result<Duration> {
    unhalted_sys::read_process_cpu_time(pid).with_context(|| format!("cannot read the CPU time of process {pid}"))
}

pub struct ResourceUsage {
    pub seconds: f64,
    pub memory_mb: f64,
}

/// Runs `command` `run_count` times, and returns the minimum wall time and the maximum peak RSS.
pub fn measure_time_and_memory(command: &str, run_count: usize) -> Result<ResourceUsage> {
    let mut usage = ResourceUsage { seconds: f64::MAX, memory_mb: 0.0 };
    for _ in 0..run_count {
        let start = Instant::now();
        let output = capture_output(&format!("/usr/bin/time -f %M {command} 2>&1 >/dev/null"))?;
        usage.seconds = usage.seconds.min(start.elapsed().as_secs_f64());
        let kib: f64 =
            output.lines().last().with_context(|| format!("time printed nothing for `{command}`"))?.parse()?;
        usage.memory_mb = usage.memory_mb.max(kib * MB_PER_KIB);
    }
    Ok(usage)
}

/// Reads the memory size `field`, such as `VmRSS`, from `/proc/{pid}/status`, in megabytes.
pub fn read_memory_mb(pid: u32, field: &str) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    let value = value.with_context(|| format!("/proc/{pid}/status has no field {field}"))?;
    Ok(value.trim_end_matches("kB").trim().parse::<f64>()? * MB_PER_KIB)
}

pub struct CpuCost {
    /// The CPU time that was used during the warm-up.
    pub warm_up: Duration,
    /// The percentage of one core that was used after the warm-up.
    pub percent: f64,
}

/// Starts `command`, waits for `warm_up`, and measures its CPU usage for `duration`.
pub fn measure_cpu_cost(command: &str, warm_up: Duration, duration: Duration) -> Result<CpuCost> {
    let mut process = Background::start(command)?;
    std::thread::sleep(warm_up);
    let before = read_cpu_time(process.pid())?;
    std::thread::sleep(duration);
    ensure!(process.is_running(), "`{command}` exited before the measurement ended");
    let percent = 100.0 * (read_cpu_time(process.pid())? - before).div_duration_f64(duration);
    Ok(CpuCost { warm_up: before, percent })
}

/// A background process with its output discarded, which is terminated on drop.
pub struct Background(Child);

impl Background {
    pub fn start(command: &str) -> Result<Self> {
        Ok(Self(create_command(&format!("exec {command}")).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().is_ok_and(|status| status.is_none())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.is_running() {
            let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
            let _ = self.0.wait();
        }
    }
}
