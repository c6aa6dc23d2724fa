//! The options of `perf stat` that `stat` does not have. Each is refused by name, with an alternative if there is one.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, Error};

const NO_BPF_COUNTERS: &str = "leave it out to get the same counts from perf events";

/// Each option's long name, its short name, and the alternative.
const OPTIONS: [(&str, Option<char>, &str); 14] = [
    ("affinity", None, ""),
    ("bpf-attr-map", None, NO_BPF_COUNTERS),
    ("bpf-counters", None, NO_BPF_COUNTERS),
    ("bpf-prog", Some('b'), ""),
    ("filter", None, "tracepoints are counted without a filter"),
    ("iostat", None, "name the events of the uncore_iio PMUs with -e"),
    ("metric-no-group", None, "the events of a metric always share a group"),
    ("no-affinity", None, ""),
    ("percore-show-thread", None, "use --per-core or -A"),
    ("pfm-events", None, "name the events with -e"),
    ("record-tpebs", None, ""),
    ("smi-cost", None, "count SMIs with -e msr/smi/"),
    ("tpebs-mode", None, ""),
    ("transaction", Some('T'), "name the transaction events with -e"),
];

/// Parsing this fails if the command line has one of the options.
pub struct RefusedOptions;

impl clap::Args for RefusedOptions {
    fn augment_args(command: Command) -> Command {
        command.args(OPTIONS.map(|(name, short_name, _)| {
            Arg::new(name).long(name).short(short_name).hide(true).action(ArgAction::Set).num_args(0..=1)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for RefusedOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let Some((name, short_name, alternative)) = OPTIONS.iter().find(|(name, ..)| matches.contains_id(name)) else {
            return Ok(Self);
        };
        let short_name = short_name.map(|letter| format!(" (-{letter})")).unwrap_or_default();
        let separator = if alternative.is_empty() { "" } else { "; " };
        let message = format!("perf's option --{name}{short_name} is not supported{separator}{alternative}");
        Err(Error::raw(ErrorKind::UnknownArgument, message))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(drop)
    }
}

/// Returns the notice for a `program` that was not found, if it is a subcommand of `perf stat`.
pub fn explain_subcommand(program: &std::ffi::OsStr) -> Option<String> {
    let name = program.to_str().filter(|name| ["record", "report"].contains(name))?;
    Some(format!("perf's subcommand `stat {name}` is not supported; see `unhalted {name}` and `stat --output`"))
}
