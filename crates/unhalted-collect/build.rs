//! Embeds the files in `tables/`, so that a new CPU model needs no change to the code.

use std::fmt::Write;
use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=tables");
    let mut code = String::new();
    for (constant, directory) in [("MODEL_FILES", "tables/models"), ("SHARED_FILES", "tables/shared")] {
        let mut paths = fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "txt"));
        paths.sort();
        code += &format!("static {constant}: &[(&str, &str)] = &[\n");
        for path in paths {
            let name = path.file_stem().unwrap_or_default();
            let _ = writeln!(code, "({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),");
        }
        code += "];\n";
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("table_files.rs"), code)
}
