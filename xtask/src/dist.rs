//! `cargo xtask dist`: a statically linked binary, as a tarball and as a .deb.

use crate::shell::{capture_output, get_target_directory};
use anyhow::{Context, Result};
use serde_json::Value;
use std::path::Path;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn run() -> Result<()> {
    let arch = std::env::consts::ARCH;
    let triple = format!("{arch}-unknown-linux-gnu");
    let target_directory = get_target_directory()?;
    let dist = target_directory.join("dist");
    // With `--target`, RUSTFLAGS do not apply to build scripts. The remapping keeps local paths out of the binary.
    capture_output(&format!(
        "RUSTFLAGS=\"-C target-feature=+crt-static -C strip=symbols --remap-path-prefix=${{CARGO_HOME:-$HOME/.cargo}}=cargo\" \
         cargo build --release --locked --package unhalted-cli --target {triple}"
    ))?;
    let _ = std::fs::remove_dir_all(&dist);
    std::fs::create_dir_all(&dist)?;
    std::fs::write(dist.join("THIRD-PARTY-LICENSES"), collect_licences(&triple)?)?;
    let name = format!("unhalted-{VERSION}-linux-{arch}");
    let binary = target_directory.join(&triple).join("release/unhalted");
    let files = capture_output(&format!(
        r#"umask 022; source=$PWD; cd '{dist}'; mkdir {name}; cd {name}
        install -D '{binary}' bin/unhalted; bin/unhalted generate share; gzip -9n share/man/man1/*
        install -Dm644 -t lib/systemd/system "$source/deploy/unhalted.service"
        install -Dm644 -t share/doc/unhalted "$source"/README.md "$source"/CHANGELOG.md "$source"/LICENSE-* "$source/deploy/alerts.yml" "$source/deploy/dashboard.json" ../THIRD-PARTY-LICENSES
        install -Dm644 -t share/doc/unhalted/docs "$source"/docs/*
        cd ..; tar --owner 0 --group 0 --sort name -czf {name}.tar.gz {name}

        mkdir -p deb/DEBIAN; mv {name} deb/usr; mv deb/usr/share/zsh/site-functions deb/usr/share/zsh/vendor-completions
        doc=deb/usr/share/doc/unhalted; cat $doc/LICENSE-MIT > $doc/copyright; gzip -9nc $doc/CHANGELOG.md > $doc/changelog.gz
        printf '%s\n' 'Package: unhalted' 'Version: {VERSION}' "Architecture: $(dpkg --print-architecture)" \
            'Maintainer: The unhalted project <root@localhost>' 'Section: admin' 'Priority: optional' "Installed-Size: $(du -sk deb/usr | cut -f1)" \
            'Description: true load of every CPU, with a recorder and an exporter' \
            ' Shows how busy each CPU was, who used it, and what the hypervisor stole.' > deb/DEBIAN/control
        dpkg-deb --root-owner-group -Zxz --build deb . > /dev/null; rm -r deb THIRD-PARTY-LICENSES; ls -d "$PWD"/*"#,
        binary = binary.display(),
        dist = dist.display(),
    ))?;
    print!("{files}");
    Ok(())
}

/// Concatenates the licence files of every third-party crate that is linked into the binary for `triple`.
fn collect_licences(triple: &str) -> Result<String> {
    let dependency_tree = capture_output(&format!(
        "cargo tree --locked --package unhalted-cli --target {triple} --edges normal,no-proc-macro --prefix none"
    ))?;
    let metadata: Value = serde_json::from_str(&capture_output(&format!(
        "cargo metadata --locked --format-version 1 --filter-platform {triple}"
    ))?)?;
    let mut text = String::from(
        "The binary also holds the GNU C Library, under the LGPL 2.1 or later, and Rust's standard library.\n",
    );
    for package in metadata["packages"].as_array().context("the output of `cargo metadata` has no `packages`")? {
        let get_field = |name: &str| package[name].as_str().unwrap_or_default();
        let title = format!("{} v{}", get_field("name"), get_field("version"));
        let is_linked = dependency_tree.lines().any(|line| line.trim_end_matches(" (*)") == title);
        if !is_linked || !package["source"].is_string() {
            continue;
        }
        text += &format!("\n==== {title}: {} ====\n", get_field("license"));
        let mut paths = Vec::new();
        for entry in Path::new(get_field("manifest_path")).with_file_name("").read_dir()?.flatten() {
            let name = entry.file_name().to_string_lossy().to_uppercase();
            if ["LICEN", "NOTICE", "COPYING"].iter().any(|prefix| name.starts_with(prefix)) {
                paths.push(entry.path());
            }
        }
        paths.sort();
        text.extend(paths.iter().filter_map(|path| std::fs::read_to_string(path).ok()));
    }
    Ok(text)
}
