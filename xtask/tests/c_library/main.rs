//! The C libraries as their users get them: installed, and found through pkg-config.

mod papi;

use std::process::Command;
use unhalted_testkit::*;

const COMPILER_FLAGS: &str = "-Wall -Wextra -Werror $(pkg-config --cflags --libs unhalted)";

/// Installs the library in a temporary directory, and runs `script` there with the C crate's directory in `$C`.
/// Returns its standard output and standard error.
fn run_with_library(script: &str) -> String {
    let _lock = lock_machine();
    let directory = create_public_directory();
    let setup = r#""$XTASK" install --debug --prefix usr >/dev/null 2>&1
        export PKG_CONFIG_PATH=$PWD/usr/lib/pkgconfig LD_LIBRARY_PATH=$PWD/usr/lib"#;
    let output = Command::new("sh")
        .args(["-ec", &format!("{setup}; exec 2>&1; {script}")])
        .current_dir(&directory)
        .env("XTASK", env!("CARGO_BIN_EXE_xtask"))
        .env("C", concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/unhalted-c"))
        .output()
        .unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{script}: {stdout}");
    stdout
}

/// Returns a script that runs `command`, and as root runs it again as `nobody`.
fn repeat_as_nobody(command: &str) -> String {
    if rustix::process::geteuid().is_root() {
        format!("{command}; {}", prefix_with_nobody(command))
    } else {
        command.into()
    }
}

#[test]
fn example_runs_shared_static_and_under_valgrind() {
    if !["cc", "pkg-config", "valgrind"].into_iter().all(needs_program) {
        return;
    }
    let output = run_with_library(&format!(
        "cc -std=c99 -pedantic $C/examples/count.c -o shared {COMPILER_FLAGS}
         ./shared
         cc $C/examples/count.c -o static -Wl,-Bstatic $(pkg-config --cflags --libs unhalted) -Wl,-Bdynamic -lm
         LD_LIBRARY_PATH= ./static
         {}",
        repeat_as_nobody("valgrind -q --error-exitcode=9 --leak-check=full ./shared"),
    ));
    assert!(output.matches("\n  step  ").count() >= 3, "{output}");
    assert!(!output.contains("=="), "valgrind printed a message: {output}");
}

#[test]
fn misuse_checks_pass_in_c_and_cpp() {
    if !["cc", "c++", "pkg-config"].into_iter().all(needs_program) {
        return;
    }
    run_with_library(&format!(
        "cc $C/tests/misuse.c -o c {COMPILER_FLAGS}
         c++ -x c++ $C/tests/misuse.c -o cpp {COMPILER_FLAGS}
         ./cpp
         {}",
        repeat_as_nobody("./c")
    ));
}

#[test]
fn mpi_example_reports_each_rank() {
    if !needs_mpi_compiler("mpicc.mpich") || !needs_program("pkg-config") {
        return;
    }
    let output = run_with_library(&format!(
        "mpicc.mpich $C/examples/ranks.c -o ranks {COMPILER_FLAGS}
         UCX_TLS=self,sm timeout 60 mpirun.mpich -n 3 ./ranks"
    ));
    for rank in 0..3 {
        assert_contains(&output, &format!("rank {rank} ran "));
    }
    assert!(!output.contains("ran 0.0"), "{output}");
}

#[test]
fn manual_example_runs() {
    if !["cc", "pkg-config"].into_iter().all(needs_program) {
        return;
    }
    let manual = include_str!("../../../docs/library.md");
    let example = manual.split_once("```c\n").unwrap().1.split_once("```").unwrap().0;
    let headers = "#include <stdio.h>\n#include <unhalted.h>\n";
    let work = "static void work(void) { for (volatile int i = 0; i < 1000000; i++); }\n";
    let source = format!("{headers}{work}int main(void) {{\n{example}return values[0] <= 0 || set != NULL; }}");
    let script = format!("cat >main.c <<'END'\n{source}\nEND\ncc main.c {COMPILER_FLAGS}; ./a.out");
    assert_eq!(run_with_library(&script), "");
}
