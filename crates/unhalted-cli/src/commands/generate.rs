//! `unhalted generate`: man pages and shell completions, for packagers.

use anyhow::{Context, Result};
use clap_complete::{Generator, Shell};
use std::path::PathBuf;
use unhalted_format::output::{IfExists, OutputFile, Visibility};

/// Write man pages and completions for bash, zsh and fish
#[derive(clap::Args)]
#[command(after_help = "Examples:
  unhalted generate ~/.local/share       for the current user
  sudo unhalted generate /usr/local/share")]
pub struct Args {
    /// A `share` directory; the files go in its standard subdirectories
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(args: &Args, mut command: clap::Command) -> Result<()> {
    let write_file = |directory: &str, name: String, content: &[u8]| {
        let directory = args.directory.join(directory);
        std::fs::create_dir_all(&directory)
            .with_context(|| format!("cannot write to directory {}", directory.display()))?;
        anyhow::Ok(OutputFile::create(&directory.join(name), IfExists::Replace, Visibility::Default)?.append(content)?)
    };
    let mut man_command = command.clone().disable_help_subcommand(true);
    man_command.build();
    for page in man_command.get_subcommands().chain([&man_command]).filter(|page| !page.is_hide_set()) {
        let page = clap_mangen::Man::new(page.clone());
        let mut content = Vec::new();
        page.render(&mut content)?;
        write_file("man/man1", page.get_filename(), &content)?;
    }
    for (shell, directory) in [
        (Shell::Bash, "bash-completion/completions"),
        (Shell::Zsh, "zsh/site-functions"),
        (Shell::Fish, "fish/vendor_completions.d"),
    ] {
        let mut content = Vec::new();
        clap_complete::generate(shell, &mut command, "unhalted", &mut content);
        write_file(directory, shell.file_name("unhalted"), &content)?;
    }
    Ok(())
}
