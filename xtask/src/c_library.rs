//! `cargo xtask header` and `cargo xtask install`: generates the C header, and installs the C libraries.

use crate::shell::{capture_output, get_target_directory};
use anyhow::{Context, Result, ensure};
use std::path::Path;

const CRATE_DIRECTORY: &str = "crates/unhalted-c";
const HEADER_PATH: &str = "crates/unhalted-c/include/unhalted.h";
const PAPI_HEADER_DIRECTORY: &str = "crates/unhalted-papi/include";

pub fn generate_header(is_check_only: bool) -> Result<()> {
    let config = cbindgen::Config::from_file(format!("{CRATE_DIRECTORY}/cbindgen.toml")).map_err(anyhow::Error::msg)?;
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(format!("{CRATE_DIRECTORY}/src/lib.rs"))
        .generate()?
        .write(&mut generated);
    if is_check_only {
        ensure!(std::fs::read(HEADER_PATH)? == generated, "{HEADER_PATH} is out of date; run `cargo xtask header`");
        return Ok(());
    }
    Ok(std::fs::write(HEADER_PATH, generated)?)
}

/// The content of an installed path.
enum Entry {
    File(Vec<u8>),
    Symlink(&'static str),
}

/// Returns the pkg-config file of the library `name`. `variables` are lines that define `includedir` and any others.
fn format_pkg_config(prefix: &Path, name: &str, description: &str, variables: &str) -> Entry {
    let text = format!(
        "prefix={}\nlibdir=${{prefix}}/lib\n{variables}\n\nName: {name}\nDescription: {description}\nVersion: {}\n\
         Cflags: -I${{includedir}}\nLibs: -L${{libdir}} -l{name}\nLibs.private: -lpthread -ldl -lm\n",
        prefix.display().to_string().replace(' ', "\\ "),
        env!("CARGO_PKG_VERSION"),
    );
    Entry::File(text.into())
}

/// Builds the libraries and installs them for use under `prefix`. `destdir` is prepended to each path, for packaging.
pub fn install(prefix: &Path, destdir: Option<&Path>, is_debug: bool) -> Result<()> {
    let profile = if is_debug { "" } else { "--release" };
    capture_output(&format!("cargo build --locked --package unhalted-c --package unhalted-papi {profile}"))?;
    let build_directory = get_target_directory()?.join(if is_debug { "debug" } else { "release" });
    let root = destdir.map_or(prefix.into(), |destdir| destdir.join(prefix.strip_prefix("/").unwrap_or(prefix)));
    let read_file = |directory: &Path, name: &str| std::fs::read(directory.join(name)).map(Entry::File);
    let read_built = |name| read_file(&build_directory, name);
    let read_papi_header = |name| read_file(PAPI_HEADER_DIRECTORY.as_ref(), name);
    let description = "Count CPU time, steal and hardware events";
    let papi_description = "PAPI's C interface, implemented by unhalted";
    let papi_variables = "includedir=${prefix}/include/unhalted-papi\npapi_prefix=${libdir}/unhalted-papi";
    let entries = [
        ("include/unhalted.h", Entry::File(std::fs::read(HEADER_PATH)?)),
        ("lib/libunhalted.so", read_built("libunhalted.so")?),
        ("lib/libunhalted.a", read_built("libunhalted.a")?),
        (
            "lib/pkgconfig/unhalted.pc",
            format_pkg_config(prefix, "unhalted", description, "includedir=${prefix}/include"),
        ),
        // PAPI's own file names appear only in directories that no compiler or loader searches by default.
        ("include/unhalted-papi/papi.h", read_papi_header("papi.h")?),
        ("include/unhalted-papi/papiStdEventDefs.h", read_papi_header("papiStdEventDefs.h")?),
        ("lib/libunhalted-papi.so", read_built("libunhalted_papi.so")?),
        ("lib/libunhalted-papi.a", read_built("libunhalted_papi.a")?),
        (
            "lib/pkgconfig/unhalted-papi.pc",
            format_pkg_config(prefix, "unhalted-papi", papi_description, papi_variables),
        ),
        // For build systems that take PAPI's prefix and link with `-lpapi`.
        ("lib/unhalted-papi/include", Entry::Symlink("../../include/unhalted-papi")),
        ("lib/unhalted-papi/lib/libpapi.so", Entry::Symlink("../../libunhalted-papi.so")),
        ("lib/unhalted-papi/lib/libunhalted-papi.so", Entry::Symlink("../../libunhalted-papi.so")),
    ];
    for (name, entry) in entries {
        let path = root.join(name);
        let temporary_path = path.with_added_extension("new");
        let _ = std::fs::remove_file(&temporary_path);
        // Replace by renaming, because running programs may have the old file mapped.
        std::fs::create_dir_all(path.parent().unwrap_or(&root))
            .and_then(|()| match entry {
                Entry::File(content) => std::fs::write(&temporary_path, content),
                Entry::Symlink(target) => std::os::unix::fs::symlink(target, &temporary_path),
            })
            .and_then(|()| std::fs::rename(&temporary_path, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        println!("installed {}", path.display());
    }
    Ok(())
}
