//! `cargo xtask lab`: a real arm64 kernel with a real PMU driver, on any machine.
//!
//! QEMU emulates the PMU, and with `-icount` its instruction counts are exact. The guests are also where tests may
//! take CPUs offline and change sysctls.

use crate::shell::{capture_output, get_target_directory, install};
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Instant;

const TARGET: &str = "aarch64-unknown-linux-gnu";
const STATUS_PREFIX: &str = "lab exit status:";
const GUEST_TIMEOUT_SECONDS: u32 = 2_400;

struct Guest {
    cpu_count: u32,
    kernel_options: &'static str,
    /// Whether time goes by instructions, which makes counts exact. A CPU with no tick then starves the others.
    counts_instructions: bool,
    /// The modules of the `hardware` tests that run in it.
    modules: &'static [&'static str],
    /// Its tests are divided among this many boots, which can run in parallel.
    shard_count: usize,
}

/// The statically linked binary, and the hardware tests.
struct Programs {
    unhalted: PathBuf,
    tests: PathBuf,
}

struct GuestImage {
    /// It has the kernel and BusyBox.
    directory: PathBuf,
    programs: Programs,
}

const GUESTS: [Guest; 3] = [
    Guest {
        cpu_count: 2,
        shard_count: 8,
        kernel_options: "",
        counts_instructions: true,
        modules: &["any_pmu::", "lab::", "lab_recording::", "user_reads::"],
    },
    Guest {
        cpu_count: 32,
        shard_count: 1,
        kernel_options: "nohlt",
        counts_instructions: true,
        modules: &["lab_many_polling::"],
    },
    Guest {
        cpu_count: 2,
        shard_count: 1,
        kernel_options: "isolcpus=1 nohz_full=1",
        counts_instructions: false,
        modules: &["lab_isolated::"],
    },
];

pub fn run(filter: Option<&str>, script: Option<&str>) -> Result<()> {
    install(&["cpio", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-system-arm"])?;
    let directory = get_target_directory()?.join("lab-guest");
    std::fs::create_dir_all(&directory)?;
    fetch_guest(&directory)?;
    let image = GuestImage { programs: cross_build(&directory)?, directory };
    if let Some(script) = script {
        return image.boot_guest(&GUESTS[0], script, |line| println!("{line}"));
    }
    // A guest whose clock counts instructions uses one core, and does not depend on the host's load.
    let (parallel_guests, serial_guests): (Vec<_>, Vec<_>) = GUESTS.iter().partition(|guest| guest.counts_instructions);
    image.run_shards(&parallel_guests, filter, std::thread::available_parallelism()?.get())?;
    image.run_shards(&serial_guests, filter, 1)
}

impl GuestImage {
    /// Runs the tests of `guests` whose names contain `filter`, in up to `worker_count` emulators at once.
    fn run_shards(&self, guests: &[&Guest], filter: Option<&str>, worker_count: usize) -> Result<()> {
        let shards =
            Mutex::new(guests.iter().flat_map(|guest| (0..guest.shard_count).map(move |shard| (guest, shard))));
        let take_shard = || shards.lock().ok()?.next();
        let run_worker = || {
            while let Some((guest, shard)) = take_shard() {
                let start = Instant::now();
                let mut output = String::new();
                let result = self.boot_guest(guest, &guest.format_test_script(filter, shard), |line| {
                    output += line;
                    output.push('\n');
                });
                let Guest { cpu_count, kernel_options, shard_count, .. } = guest;
                let seconds = start.elapsed().as_secs();
                println!(
                    "Guest with {cpu_count} CPUs [{kernel_options}], shard {} of {shard_count}, {seconds} s\n{output}",
                    shard + 1
                );
                result?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..worker_count).map(|_| scope.spawn(run_worker)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
        })
    }
}

impl Guest {
    /// Returns a script that runs one `shard` of this guest's tests whose names contain `filter`.
    fn format_test_script(&self, filter: Option<&str>, shard: usize) -> String {
        let patterns: Vec<_> = self.modules.iter().map(|module| format!("-e ^{module}")).collect();
        format!(
            "/tests --include-ignored --test-threads 1 --nocapture --color never --exact none \
             $(/tests --list | sed -n 's/: test$//p' | grep {} | grep -F '{}' | awk 'NR % {} == {shard}')",
            patterns.join(" "),
            filter.unwrap_or_default(),
            self.shard_count
        )
    }
}

/// Unpacks Debian's arm64 kernel and BusyBox, with package lists of its own so that the host's stay as they are.
fn fetch_guest(directory: &Path) -> Result<()> {
    if directory.join("vmlinuz").exists() {
        return Ok(());
    }
    let script = format!(
        r#"cd '{}'; rm -rf apt; mkdir -p apt/lists/partial apt/cache/archives/partial; touch apt/status; cd apt
        private="-oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oAPT::Sandbox::User=$(id -un)
            -oDir::State::Lists=$PWD/lists -oDir::Cache=$PWD/cache -oDir::State::status=$PWD/status"
        apt-get $private -qq update
        kernel=$(apt-cache $private depends linux-image-cloud-arm64 | awk '/Depends: linux-image/ {{ print $2; exit }}')
        apt-get $private -qq download "$kernel" busybox-static
        for package in *.deb; do dpkg -x "$package" files; done
        cp "$(find files -type f -name busybox -path '*/bin/*')" ../busybox
        cp files/boot/vmlinuz-* ../vmlinuz
        cd ..; rm -rf apt"#,
        directory.display()
    );
    capture_output(&script).map(drop).context("cannot fetch the guest's kernel")
}

/// Returns a command prefix under which cargo can build for the guest.
fn prepare_toolchain(directory: &Path) -> Result<String> {
    let has_target =
        format!("test -d \"$(rustc --print target-libdir --target {TARGET})\" || rustup target add {TARGET}");
    if capture_output(&has_target).is_ok() {
        return Ok(String::new());
    }
    let (rust, version) = (directory.join("rust").display().to_string(), env!("CARGO_PKG_RUST_VERSION"));
    let create = format!(
        "test -d '{rust}' || micromamba create -qy -p '{rust}' -c conda-forge rust={version} rust-std-{TARGET}={version}"
    );
    capture_output(&create).with_context(|| format!("neither rustup nor micromamba can install Rust for {TARGET}"))?;
    Ok(format!("PATH='{rust}/bin':\"$PATH\""))
}

fn cross_build(directory: &Path) -> Result<Programs> {
    let variable = format!("CARGO_TARGET_{}", TARGET.to_uppercase().replace('-', "_"));
    let messages = capture_output(&format!(
        "{} {variable}_LINKER=aarch64-linux-gnu-gcc {variable}_RUSTFLAGS='-C target-feature=+crt-static -C strip=symbols' \
         cargo test --no-run --locked --quiet --profile lab --target {TARGET} --package unhalted-cli --test hardware \
         --message-format json-render-diagnostics",
        prepare_toolchain(directory)?
    ))?;
    let find_executable = |name: &str| {
        let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let artifact = messages.find(|message| message["target"]["name"] == name && message["executable"].is_string());
        artifact
            .and_then(|message| message["executable"].as_str().map(PathBuf::from))
            .with_context(|| format!("cargo built no {name}"))
    };
    Ok(Programs { unhalted: find_executable("unhalted")?, tests: find_executable("hardware")? })
}

impl GuestImage {
    /// Runs `script` in a new `guest`, and passes each line of its console to `handle_line`.
    fn boot_guest(&self, guest: &Guest, script: &str, mut handle_line: impl FnMut(&str)) -> Result<()> {
        let Programs { unhalted, tests } = &self.programs;
        let root = tempfile::tempdir()?;
        let archive = tempfile::NamedTempFile::new()?;
        // The tests know the binary by the path at which it was built.
        let guest_path = root.path().join(unhalted.strip_prefix("/")?);
        let bin_directory = unhalted.parent().context("no directory")?.display();
        std::fs::create_dir_all(guest_path.parent().context("no directory")?)?;
        std::fs::copy(unhalted, guest_path)?;
        std::fs::copy(tests, root.path().join("tests"))?;
        std::fs::write(root.path().join("script"), script)?;
        let init = format!(
            "#!/bin/busybox sh\n/bin/busybox --install -s /bin\nexport PATH='/bin:{bin_directory}' CI=true\n\
         mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mount -t cgroup2 none /sys/fs/cgroup\n\
         ip link set lo up; sh /script\necho \"{STATUS_PREFIX} $?\"\npoweroff -f\n"
        );
        std::fs::write(root.path().join("init"), init)?;
        let [root, directory, archive_path] = [root.path(), &self.directory, archive.path()].map(Path::display);
        capture_output(&format!(
        "cd '{root}'; mkdir -p bin dev proc sys tmp; cp '{directory}/busybox' bin; chmod -R a+rX .; chmod a+x init; chmod 1777 tmp
         find . | cpio --quiet -o -H newc -R 0:0 > '{archive_path}'"
    ))?;

        let clock = if guest.counts_instructions { "-icount shift=0,sleep=off" } else { "" };
        let qemu = format!(
            "exec timeout --foreground {GUEST_TIMEOUT_SECONDS} qemu-system-aarch64 -M virt,gic-version=3 -cpu cortex-a72,pmu=on -smp {} -m 1024 \
         -nic none -nographic -no-reboot {clock} -kernel '{directory}/vmlinuz' -initrd '{archive_path}' \
         -append 'console=ttyAMA0 quiet panic=-1 unhalted_lab {}'",
            guest.cpu_count, guest.kernel_options
        );
        let mut qemu = Command::new("sh").args(["-c", &qemu]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let mut has_passed = false;
        for line in BufReader::new(qemu.stdout.take().context("no pipe")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            has_passed |= line.ends_with(&format!("{STATUS_PREFIX} 0"));
            handle_line(&line);
        }
        ensure!(qemu.wait()?.success() && has_passed, "the guest with {} CPUs failed", guest.cpu_count);
        Ok(())
    }
}
