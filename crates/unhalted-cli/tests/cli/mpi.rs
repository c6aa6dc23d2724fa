//! `record` under real MPI launchers, around a real MPI program.

use crate::*;
use std::path::Path;
use tempfile::TempDir;
use unhalted_analysis::Recordings;
use unhalted_model::Switches;
use unhalted_testkit::*;

/// An MPI implementation, with Debian's names for its programs.
pub struct Mpi {
    compiler: &'static str,
    launcher: &'static str,
}

pub const MPICH: Mpi = Mpi { compiler: "mpicc.mpich", launcher: "mpirun.mpich" };
const OPEN_MPI: Mpi = Mpi {
    compiler: "mpicc.openmpi",
    launcher: "mpirun.openmpi --oversubscribe --bind-to none --mca btl self,vader --mca oob_tcp_if_include lo",
};

pub struct RecordedJob {
    /// Contains `run.rank0.uhr` and so on.
    pub directory: TempDir,
    pub stdout: String,
}

impl Mpi {
    /// Runs `record` with `arguments` under the launcher, without privileges. The command `./ring MS` uses MS
    /// milliseconds of CPU time. If the implementation is missing, reports the test as skipped and returns `None`.
    pub fn record(&self, rank_count: u32, arguments: &str) -> Option<RecordedJob> {
        let Self { compiler, launcher } = self;
        if !needs_mpi_compiler(compiler) {
            return None;
        }
        let (directory, program) = copy_to_public_directory(UNHALTED);
        let record = format!("{program} record -o run.uhr {arguments}");
        let mut launch = format!("env HOME=. UCX_TLS=self,sm timeout 60 {launcher} -n {rank_count} {record}");
        if rustix::process::geteuid().is_root() {
            launch = prefix_with_nobody(&launch);
        }
        let script = format!("{compiler} -O1 -o ring {}/tests/ring.c && {launch}", env!("CARGO_MANIFEST_DIR"));
        let stdout = capture_stdout(&mut create_script_in(&directory, &script));
        Some(RecordedJob { directory, stdout })
    }
}

fn open_recordings(directory: impl AsRef<Path>) -> Recordings {
    let mut paths: Vec<_> = directory.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "uhr"));
    Recordings::open(&paths).unwrap()
}

/// Returns the rank of each file, and whether that file covers the whole host.
fn list_ranks(recordings: &Recordings) -> Vec<(u32, bool)> {
    let descriptions = recordings.files().iter().map(|file| file.description());
    descriptions.map(|description| (description.rank.as_ref().unwrap().rank, description.source.is_some())).collect()
}

#[test]
fn each_rank_writes_a_file() {
    let _lock = lock_machine();
    for mpi in [MPICH, OPEN_MPI] {
        let Some(job) = mpi.record(4, "-- ./ring 100") else { continue };
        assert_eq!(job.stdout, "4 ranks agree\n");
        let recordings = open_recordings(&job.directory);
        assert_eq!(list_ranks(&recordings), [(0, true), (1, false), (2, false), (3, false)]);
        assert!(recordings.files()[3].path().ends_with("run.rank3.uhr"));
        let tasks = filter_rows(&run_export(&job.directory, "--tasks -i 1m run.rank*.uhr"), "in_command", true);
        for rank in 0..4 {
            assert!(sum_where(&tasks, "run_ns", "rank", rank) > 0.8e8, "rank {rank}: {tasks:?}");
        }
    }
}

#[test]
fn rank_without_command_records_its_pinned_cpu() {
    let Some((loaded_cpu, other_cpu)) = pick_two_cpus() else { return };
    run_measurement(|| {
        let _load = Load::spinner("spinner", loaded_cpu);
        let Some(job) = MPICH.record(2, &format!("--pin {loaded_cpu},{other_cpu} --duration 1s")) else { return };
        let all_rows = run_export(&job.directory, "run.rank*.uhr");
        for (rank, cpu, expected_percent) in [(0, loaded_cpu, 100.0), (1, other_cpu, 0.0)] {
            let rows = filter_rows(&all_rows, "rank", rank);
            assert!(rows.iter().all(|row| row["cpu"] == cpu), "{rows:?}");
            assert!((compute_field_median(&rows, "busy_pct") - expected_percent).abs() < 10.0, "{rows:?}");
        }
    });
}

#[test]
fn duplicate_rank_is_rejected() {
    let _lock = lock_machine();
    let directory = create_directory();
    let mut rank0 = create_command_in(&directory, "record -o run.uhr -- sleep 60");
    rank0.env("PMIX_RANK", "0").env("SLURM_PROCID", "7");
    let recorder = Recorder::start(&mut rank0);
    assert_eq!(run_for_exit_code(&mut rank0), Some(125));
    assert_success(create_command_in(&directory, "record -o run.uhr -- true").env("PMIX_RANK", "1"));
    send_signal(recorder.child.id(), rustix::process::Signal::TERM);
    wait_until_true("the file of rank 0 is complete", || open_recordings(&directory).files()[0].closing().is_some());
    // No local ranks are set, and still exactly one rank records the host.
    assert_eq!(list_ranks(&open_recordings(&directory)), [(0, true), (1, false)]);
}

#[test]
fn many_ranks_fit_the_locked_memory_limit() {
    if !needs_root() || !needs_per_process_perf() {
        return;
    }
    let _lock = lock_machine();
    let (directory, program) = copy_to_public_directory(UNHALTED);
    // Each rank waits until all have started.
    let workload = "sh -c 'touch started.$PMI_RANK; until [ -e release ]; do sleep 0.5; done'";
    let cpu = get_first_cpu();
    let record = prefix_with_nobody(&format!("{program} record -e none --pin {cpu} -o run.uhr -- {workload}"));
    let script = format!(
        "ulimit -l 0; for i in $(seq 0 127); do PMI_RANK=$i MPI_LOCALRANKID=$i MPI_LOCALNRANKS=128 {record} & done
        for i in $(seq 300); do [ $(ls started.* | wc -l) = 128 ] && break; sleep 0.1; done; touch release; wait"
    );
    assert_success(&mut create_script_in(&directory, &script));
    let recordings = open_recordings(&directory);
    let traced_files = recordings.files().iter().filter(|file| file.description().switches == Switches::Command);
    assert_eq!(traced_files.count(), 128);
}

#[test]
fn migrated_rank_is_counted_once() {
    let Some((first_cpu, second_cpu)) = pick_two_cpus() else { return };
    let _lock = lock_machine();
    let directory = create_directory();
    let spin = "i=0; while [ $i -lt 150000 ]; do i=$((i+1)); done";
    let workload = format!("sh -c '{spin}; taskset -p -c {second_cpu} $$; sleep 0.6'");
    let mut command = create_script_in(&directory, &format!("taskset -c {first_cpu} $U record -- {workload}"));
    assert_success(command.env("PMI_RANK", "1").env("MPI_LOCALRANKID", "1"));
    let tasks = run_export(&directory, "--tasks -i 1h unhalted.uhr");
    let [first_ns, second_ns] = [first_cpu, second_cpu].map(|cpu| sum_where(&tasks, "run_ns", "cpu", cpu));
    assert!(first_ns > 20e6 && second_ns < first_ns / 4.0, "{tasks:?}");
}

#[test]
fn host_is_recorded_until_the_last_rank_exits() {
    run_measurement(|| {
        let directory = create_directory();
        let create_rank = |rank: &str, script: &str| {
            let mut command = create_command_in(&directory, "record -f -o run.uhr -- timeout 20 sh -c");
            command.arg(script).env("PMI_RANK", rank).env("MPI_LOCALRANKID", rank).env("MPI_LOCALNRANKS", "2");
            command
        };
        let mut rank1 =
            create_rank("1", "touch started; until [ -e done ]; do sleep 0.02; done; sleep 1").spawn().unwrap();
        wait_until_true("rank 1 has started", || has_file(&directory, "started"));
        // A rank 0 that fails does not wait for the others.
        assert_eq!(run_for_exit_code(&mut create_rank("0", "false")), Some(1));
        assert!(rank1.try_wait().unwrap().is_none());
        assert_success(&mut create_rank("0", "sleep 0.2; : > done"));
        assert!(rank1.wait().unwrap().success());

        let recordings = open_recordings(&directory);
        let files = recordings.files();
        assert!(files[0].time().end >= files[1].time().end);
        assert_within(25.0, files[0].closing().unwrap().command_ns.unwrap().0 as f64, 2e8);
        assert_no_finding(&run_report(&directory, "run.uhr"), "gap");
    });
}
