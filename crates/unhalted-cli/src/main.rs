//! The `unhalted` command: parses the arguments, runs a subcommand, and maps errors to exit statuses.

#![forbid(unsafe_code)]

mod args;
mod charset;
mod commands;
mod input;
mod limits;
mod output;
mod progress;
mod service;
mod supervisor;
mod text;
mod views;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{diff, doctor, export, generate, list, log, record, report, serve, stat, top};
use std::io;
use std::process::ExitCode;

/// The true load of every CPU: how busy it was, who used it, and what the hypervisor stole.
///
/// With no command, runs `top`.
#[derive(Parser)]
#[command(name = "unhalted", version, args_conflicts_with_subcommands = true, after_help = top::EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    top: top::Args,
}

#[derive(Subcommand)]
enum Command {
    Top(top::Args),
    Stat(Box<stat::Args>),
    Record(record::Args),
    Report(report::Args),
    Diff(diff::Args),
    Export(export::Args),
    Serve(serve::Args),
    Log(log::Args),
    List(list::Args),
    Doctor(doctor::Args),
    Generate(generate::Args),
    #[command(hide = true)]
    WriteDumps(serve::HelperArgs),
    #[command(hide = true)]
    ResolveNames(serve::NameHelperArgs),
}

/// Returns whether `argument` is probably a mistyped subcommand: alphabetic, and neither a subcommand nor a file.
fn is_unknown_subcommand(argument: &str) -> bool {
    argument.chars().all(|c| c.is_ascii_alphabetic())
        && !std::path::Path::new(argument).exists()
        && argument != "help"
        && !Command::has_subcommand(argument)
}

fn main() -> ExitCode {
    let first_argument = std::env::args_os().nth(1);
    if first_argument.is_some_and(|argument| argument.to_str().is_some_and(is_unknown_subcommand)) {
        // Without the FILE argument of `top`, clap exits with a suggestion of similar subcommands.
        Command::augment_subcommands(clap::Command::new("unhalted")).get_matches();
    }
    let cli = Cli::parse();
    let command = cli.command.unwrap_or(Command::Top(cli.top));
    // A child command commonly exits with 1, so a failure of unhalted itself needs a distinct status.
    let failure_status = match &command {
        Command::Stat(args) if args.has_command() => 125,
        Command::Record(args) if args.has_command() => 125,
        _ => 1,
    };
    let result = match command {
        Command::Top(args) => top::run(args).map(|()| 0),
        Command::Stat(args) => stat::run(&args),
        Command::Record(args) => record::run(&args),
        Command::Report(args) => report::run(&args).map(|()| 0),
        Command::Diff(args) => diff::run(&args).map(|()| 0),
        Command::Export(args) => export::run(&args).map(|()| 0),
        Command::Serve(args) => serve::run(&args).map(|()| 0),
        Command::ResolveNames(args) => serve::run_name_helper(&args).map(|()| 0),
        Command::WriteDumps(args) => serve::run_helper(&args).map(|()| 0),
        Command::Log(args) => log::run(&args),
        Command::List(args) => list::run(&args).map(|()| 0),
        Command::Generate(args) => generate::run(&args, Cli::command()).map(|()| 0),
        Command::Doctor(args) => doctor::run(args).map(|()| 0),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        // The reader closed the pipe, as `head -1` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return 0;
        }
        let is_existing_file = matches!(error.downcast_ref(), Some(unhalted_model::Error::Exists { .. }));
        let hint = if is_existing_file { "; choose another name, or add --overwrite" } else { "" };
        text::print_notice(format_args!("{error:#}{hint}"));
        if error.downcast_ref().is_some_and(unhalted_model::Error::is_bad_input) { 2 } else { failure_status }
    }))
}
