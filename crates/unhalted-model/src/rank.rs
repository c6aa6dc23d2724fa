//! A process's rank in a parallel job, read from the environment variables of its launcher.

use serde::{Deserialize, Serialize};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

/// Each launcher's variables for the rank, the local rank, the size and the local size. Launchers nest and the outer
/// one's variables leak in, so those that usually run inside others come first.
const LAUNCHERS: [(&str, [&str; 4]); 8] = [
    ("torchrun", ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"]),
    (
        "Open MPI",
        ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ),
    ("PMI", ["PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE", "MPI_LOCALNRANKS"]),
    ("PMI", ["PMI_ID", "MPI_LOCALRANKID", "PMI_SIZE", "MPI_LOCALNRANKS"]),
    ("PALS", ["PALS_RANKID", "PALS_LOCAL_RANKID", "", "PALS_LOCAL_SIZE"]),
    ("PMIx", ["PMIX_RANK", "", "", ""]),
    ("Flux", ["FLUX_TASK_RANK", "FLUX_TASK_LOCAL_ID", "FLUX_JOB_SIZE", ""]),
    ("Slurm", ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", ""]),
];

/// `SLURM_MAX_NORMAL_STEP_ID`.
const MAX_NORMAL_STEP_ID: u32 = 0xffff_fff0;

/// A process's rank in an MPI or Slurm job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rank {
    /// The launcher whose variables supplied the rank.
    pub launcher: String,
    /// The rank within the job.
    pub rank: u32,
    /// The rank within the host.
    pub local_rank: Option<u32>,
    /// The number of ranks in the job.
    pub size: Option<u32>,
    /// The number of ranks on the host.
    pub local_size: Option<u32>,
}

impl Rank {
    /// Returns this process's rank; `None` if no launcher started it.
    pub fn from_environment() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok(), std::io::stdin().is_terminal())
    }

    fn from_variables(get_variable: impl Fn(&str) -> Option<String>, has_terminal: bool) -> Option<Self> {
        let mut candidates = LAUNCHERS.iter().filter_map(|(launcher, names)| {
            let [rank, local_rank, size, local_size] = names.map(|name| get_variable(name)?.trim().parse().ok());
            let is_valid = match names[0] {
                // RANK is a common variable name, so torchrun's other variables must be set too.
                "RANK" => local_rank.and(size).is_some(),
                // A batch script and an allocation's shell are task 0 too, but not of a normal step.
                "SLURM_PROCID" => {
                    let step = get_variable("SLURM_STEP_ID").and_then(|step| step.trim().parse::<u32>().ok());
                    // The shell of `srun --pty`. The tasks that it starts inherit the variable, but not the terminal.
                    let is_shell = has_terminal && get_variable("SLURM_PTY_PORT").is_some();
                    step.is_some_and(|step| step <= MAX_NORMAL_STEP_ID) && !is_shell
                }
                _ => true,
            };
            Some(Self { launcher: (*launcher).into(), rank: rank.filter(|_| is_valid)?, local_rank, size, local_size })
        });
        let first = candidates.next()?;
        // PMI and PMIx are interfaces, and the launcher that implements them sets more variables.
        let more_detailed = candidates.find(|other| other.rank == first.rank && other.local_rank.is_some());
        Some(more_detailed.filter(|_| first.local_rank.is_none()).unwrap_or(first))
    }

    /// Returns this rank's recording path for the job's `path`: `run.uhr` becomes `run.rank3.uhr`.
    pub fn file(&self, path: &Path) -> PathBuf {
        Self::get_file_stem(path).with_added_extension(format!("rank{}.uhr", self.rank))
    }

    /// Returns this rank's output path for the job's `path`: `out.txt` becomes `out.rank3.txt`.
    pub fn get_output_path(&self, path: &Path) -> PathBuf {
        let numbered = path.with_extension(format!("rank{}", self.rank));
        numbered.with_added_extension(path.extension().unwrap_or_default())
    }

    /// Returns the prefix that all ranks' recording paths share: `path` without `.uhr`.
    #[doc(hidden)]
    pub fn get_file_stem(path: &Path) -> PathBuf {
        let is_uhr = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("uhr"));
        if is_uhr { path.with_extension("") } else { path.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_rank(variables: &str) -> Option<(u32, Option<u32>)> {
        let value = |name: &str| {
            variables.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
        };
        Rank::from_variables(value, variables.contains("TERM=")).map(|rank| (rank.rank, rank.local_rank))
    }

    #[test]
    fn innermost_launcher_has_priority() {
        assert_eq!(parse_rank("OMPI_COMM_WORLD_RANK=3 SLURM_PROCID=0 SLURM_LOCALID=0"), Some((3, None)));
        assert_eq!(parse_rank("PMI_RANK=5 MPI_LOCALRANKID=1 SLURM_PROCID=5 SLURM_LOCALID=0"), Some((5, Some(1))));
        assert_eq!(parse_rank("PMIX_RANK=5 SLURM_STEP_ID=0 SLURM_PROCID=5 SLURM_LOCALID=1"), Some((5, Some(1))));
        assert_eq!(parse_rank("RANK=6 LOCAL_RANK=2 WORLD_SIZE=8 SLURM_PROCID=1"), Some((6, Some(2))));
        assert_eq!(parse_rank("FLUX_TASK_RANK=2 FLUX_TASK_LOCAL_ID=0 SLURM_PROCID=0"), Some((2, Some(0))));
        assert_eq!(parse_rank("PALS_RANKID=9 PALS_LOCAL_RANKID=1 PMI_RANK=9"), Some((9, Some(1))));
        assert_eq!([parse_rank("RANK=6"), parse_rank("SLURM_PROCID=first"), parse_rank("")], [None; 3]);
    }

    #[test]
    fn slurm_script_or_shell_has_no_rank() {
        assert_eq!(
            parse_rank("SLURM_PROCID=0 SLURM_LOCALID=0 SLURM_STEP_ID=2 SLURM_PTY_PORT=44263"),
            Some((0, Some(0)))
        );
        for rest in ["SLURM_LOCALID=0", "SLURM_STEP_ID=4294967290", "SLURM_STEP_ID=0 SLURM_PTY_PORT=44263 TERM=xterm"] {
            assert_eq!(parse_rank(&format!("SLURM_PROCID=0 {rest}")), None);
        }
    }

    #[test]
    fn file_name_includes_rank() {
        let file = |path: &str| Rank { rank: 3, ..Rank::default() }.file(path.as_ref());
        assert_eq!(
            ["run.uhr", "a.b/run", "run.v2"].map(file),
            ["run.rank3.uhr", "a.b/run.rank3.uhr", "run.v2.rank3.uhr"].map(PathBuf::from)
        );
    }
}
