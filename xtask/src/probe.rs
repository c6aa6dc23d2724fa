//! Builds the committed BPF object, and verifies the checksums of the object and its source.

use crate::shell::capture_output;
use anyhow::{Context, Result};

const BPF_DIRECTORY: &str = "crates/unhalted-sys/bpf";

pub fn build() -> Result<()> {
    let flags = "-target bpfel -mcpu=v3 -O2 -Wall -Wextra -Werror -fno-ident";
    capture_output(&format!(
        "cd {BPF_DIRECTORY}; clang {flags} -c probe.c -o probe.o; sha256sum *.h probe.c probe.o > probe.sha256"
    ))
    .map(drop)
}

pub fn check() -> Result<()> {
    let result = capture_output(&format!("cd {BPF_DIRECTORY}; sha256sum --check --quiet probe.sha256 >&2"));
    result.map(drop).context("probe.o was not built from these sources; run `cargo xtask probe`")
}
