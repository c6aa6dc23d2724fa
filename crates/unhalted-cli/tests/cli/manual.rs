//! The `unhalted` command lines in the `sh` blocks of README.md and docs/*.md, against the real binary.

use crate::synthetic::*;
use crate::*;
use std::collections::BTreeMap;
use std::path::Path;

const REPOSITORY_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Programs that run the rest of their command line.
const WRAPPERS: [&str; 11] =
    ["env", "exec", "mpiexec", "mpirun", "nice", "nohup", "srun", "sudo", "taskset", "time", "timeout"];

/// Returns the lines of the `sh` blocks in `markdown`, with continuation lines joined.
fn extract_shell_lines(markdown: &str) -> Vec<String> {
    let mut lines = Vec::new();
    let mut is_in_block = false;
    for line in markdown.replace("\\\n", " ").lines().map(str::trim) {
        if let Some(language) = line.strip_prefix("```") {
            is_in_block = language == "sh";
        } else if is_in_block {
            lines.push(line.trim_start_matches("$ ").into());
        }
    }
    lines
}

/// Splits a line of shell into the words of each simple command, including those inside `$(...)` and inside quotes.
/// The target of a redirection becomes a command of its own.
fn split_commands(line: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    let mut enclosing_commands = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut characters = line.chars().chain([';']);
    while let Some(character) = characters.next() {
        match character {
            '\'' | '"' => {
                let quoted: String = characters.by_ref().take_while(|next| *next != character).collect();
                commands.extend(split_commands(&quoted).into_iter().filter(|command| command.len() > 1));
                word += &quoted;
            }
            '#' if word.is_empty() => break,
            // In a synopsis, such as `[--format table|json]`.
            '|' if word.contains(char::is_alphabetic) => word.push(character),
            ' ' | '\t' | ';' | '&' | '|' | '<' | '>' | '(' | ')' => {
                if character == '>' && word == "2" {
                    word.clear();
                }
                if !word.is_empty() {
                    words.push(std::mem::take(&mut word));
                }
                match character {
                    ' ' | '\t' => {}
                    '(' => enclosing_commands.push(std::mem::take(&mut words)),
                    ')' => commands.push(std::mem::replace(&mut words, enclosing_commands.pop().unwrap_or_default())),
                    _ => commands.push(std::mem::take(&mut words)),
                }
            }
            _ => word.push(character),
        }
    }
    commands.push(words);
    commands
}

/// The interface of the binary, as its `--help` output gives it.
struct Interface {
    /// The help text, by subcommand. The key of the top level is the empty string.
    help_texts: BTreeMap<String, String>,
}

impl Interface {
    fn read() -> Self {
        let top_level_help = capture_stdout(&mut create_command("-h"));
        let mut help_texts = BTreeMap::new();
        let command_lines = top_level_help.lines().skip_while(|line| *line != "Commands:").skip(1);
        for line in command_lines.take_while(|line| !line.is_empty()).filter(|line| !line.starts_with("   ")) {
            let subcommand = line.split_whitespace().next().unwrap();
            let help = capture_stdout(&mut create_command(&format!("help {subcommand}")));
            help_texts.insert(subcommand.into(), help);
        }
        help_texts.insert(String::new(), top_level_help);
        Self { help_texts }
    }

    /// Returns the arguments of each invocation of the binary in the shell command `line`.
    fn find_invocations(&self, line: &str) -> Vec<Vec<String>> {
        let mut invocations = Vec::new();
        for words in split_commands(line) {
            let mut is_command_position = true;
            for (index, word) in words.iter().enumerate() {
                let arguments = &words[index + 1..];
                // A subcommand also identifies it after an unknown wrapper, such as `docker run IMAGE`.
                let has_subcommand = arguments.first().is_some_and(|first| self.help_texts.contains_key(first));
                if word.rsplit('/').next() == Some("unhalted") && (is_command_position || has_subcommand) {
                    invocations.push(arguments.to_vec());
                    break;
                }
                let is_option_value = index > 0 && words[index - 1].starts_with('-');
                is_command_position &= WRAPPERS.contains(&word.as_str())
                    || word.contains('=')
                    || word.starts_with(|first: char| first == '-' || first.is_ascii_digit())
                    || is_option_value;
            }
        }
        invocations
    }

    /// Returns whether `option` takes a value, or `None` if the help of `subcommand` does not list it.
    fn find_option(&self, subcommand: &str, option: &str) -> Option<bool> {
        self.help_texts[subcommand].lines().map(str::trim).filter(|line| line.starts_with('-')).find_map(|line| {
            let signature = line.split("  ").next().unwrap();
            signature.split([' ', ',']).any(|name| name == option).then(|| signature.contains('<'))
        })
    }

    fn parse(&self, arguments: &[String]) -> Invocation {
        let mut arguments = arguments.iter().peekable();
        let subcommand = arguments.next_if(|first| self.help_texts.contains_key(*first)).cloned().unwrap_or_default();
        let mut invocation = Invocation { subcommand, options: Vec::new(), operands: Vec::new() };
        while let Some(argument) = arguments.next() {
            if argument.starts_with('-') && argument != "--" {
                invocation.options.push(argument.clone());
                if self.find_option(&invocation.subcommand, argument) == Some(true) {
                    invocation.options.extend(arguments.next().cloned());
                }
            } else if argument == "--" || ["stat", "record"].contains(&invocation.subcommand.as_str()) {
                break;
            } else {
                invocation.operands.push(argument.clone());
            }
        }
        invocation
    }

    /// Checks that the binary accepts `arguments`, and runs them if that has no effect outside a temporary directory.
    fn check(&self, arguments: &[String]) -> Result<(), String> {
        let invocation = self.parse(arguments);
        let is_synopsis = arguments.iter().take_while(|word| *word != "--").any(|word| word.starts_with('['));
        if is_synopsis || invocation.options.iter().any(|word| is_placeholder(word)) {
            return self.check_option_names(&invocation.subcommand, arguments);
        }
        invocation.check_syntax()?;
        invocation.run_if_harmless()
    }

    /// Checks a command line whose values are placeholders, which the binary cannot parse.
    fn check_option_names(&self, subcommand: &str, arguments: &[String]) -> Result<(), String> {
        for word in arguments.iter().map(|word| word.trim_matches(['[', ']'])).take_while(|word| *word != "--") {
            let option = word.split('=').next().unwrap();
            if option.starts_with('-') && self.find_option(subcommand, option).is_none() {
                return Err(format!("the help does not list {option}"));
            }
        }
        Ok(())
    }
}

/// Returns whether `word` is a shell expansion, or an upper-case name such as `PID`.
fn is_placeholder(word: &str) -> bool {
    word.contains('$') || word.chars().all(|character| character.is_ascii_uppercase())
}

/// A command line of the binary, without the command that `stat` or `record` would run.
struct Invocation {
    subcommand: String,
    /// The options with their values.
    options: Vec<String>,
    operands: Vec<String>,
}

impl Invocation {
    /// The parser validates the arguments before `--help`, and then exits without running anything.
    fn check_syntax(&self) -> Result<(), String> {
        let mut command = create_command(&self.subcommand);
        command.args(&self.operands).args(&self.options);
        if self.subcommand != "help" {
            command.arg("--help");
        }
        let output = command.output().unwrap();
        if output.status.success() { Ok(()) } else { Err(decode_utf8(&output.stderr)) }
    }

    /// Runs a subcommand that only reads, with each input file replaced by a small recording.
    fn run_if_harmless(&self) -> Result<(), String> {
        let reads_recordings = ["report", "diff", "export"].contains(&self.subcommand.as_str());
        let has_path = self.options.iter().any(|word| word.contains('/'));
        if has_path || !(reads_recordings || ["list", "doctor"].contains(&self.subcommand.as_str())) {
            return Ok(());
        }
        let directory = create_directory();
        let mut command = create_command_in(&directory, &self.subcommand);
        if reads_recordings {
            write_small_recording(directory.path());
            command.args(self.operands.iter().map(|_| "unhalted.uhr"));
        } else {
            command.args(&self.operands);
        }
        let output = command.args(&self.options).output().unwrap();
        let stderr = decode_utf8(&output.stderr);
        // These depend on the example's recording or machine, not on its syntax.
        let is_outside_recording = ["past the recording's end", "is not a CPU that", "matches no thread"]
            .iter()
            .any(|text| stderr.contains(text));
        let is_source_unavailable = self.subcommand == "doctor" && output.status.code() == Some(1);
        if output.status.success() || is_outside_recording || is_source_unavailable { Ok(()) } else { Err(stderr) }
    }
}

fn write_small_recording(directory: &Path) {
    let mut recording = SyntheticRecording::new("host", 4).with_counters().with_states();
    let task = recording.add_process(7, "app", "/", false);
    write_recording(directory, "unhalted.uhr", &recording, 2_000, |cpu, _| SyntheticSegment {
        ghz: 3.0,
        ipc: 1.0,
        ..create_segment(100 * MS, (cpu % 2 == 1).then_some(task))
    });
}

#[test]
fn documented_commands_are_accepted() {
    let interface = Interface::read();
    let repository = Path::new(REPOSITORY_DIRECTORY).canonicalize().unwrap();
    let mut paths: Vec<_> = repository.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.push(repository.join("README.md"));

    let mut invocation_count = 0;
    let mut errors = Vec::new();
    for path in paths {
        for line in extract_shell_lines(&std::fs::read_to_string(&path).unwrap()) {
            for arguments in interface.find_invocations(&line) {
                println!("unhalted {}", arguments.join(" "));
                invocation_count += 1;
                if let Err(error) = interface.check(&arguments) {
                    errors.push(format!("{}: {line}\n{error}", path.display()));
                }
            }
        }
    }
    assert!(errors.is_empty(), "{}", errors.join("\n"));
    assert!(invocation_count >= 10, "only {invocation_count} command lines were found");
}

#[test]
fn only_sh_blocks_are_extracted() {
    let markdown = "text\n```sh\nfirst\\\nline\n$ second\n```\n```text\noutput\n```\n";
    assert_eq!(extract_shell_lines(markdown), ["first line", "second"]);
}

#[test]
fn invocations_are_found() {
    let interface = Interface::read();
    let cases: [(&str, &[&str]); 9] = [
        ("sudo unhalted  # unhalted list", &[""]),
        ("unhalted list 2>&1 | less; ./unhalted doctor > out", &["list", "doctor"]),
        ("pid=$(unhalted log --dir logs)", &["log --dir logs"]),
        ("unhalted stat -p $(pgrep app) -I 100", &["stat -p $ -I 100"]),
        ("mpirun -n 2 --bind-to none taskset -c 0 unhalted recrod", &["recrod"]),
        ("docker run -v unhalted:/dumps IMAGE /unhalted serve", &["serve"]),
        ("sh -c 'unhalted report a.uhr'", &["report a.uhr"]),
        ("sudo install -d /var/lib/unhalted", &[]),
        ("cc count.c $(pkg-config --libs unhalted)", &[]),
    ];
    for (line, expected) in cases {
        let actual: Vec<_> = interface.find_invocations(line).iter().map(|arguments| arguments.join(" ")).collect();
        assert_eq!(actual, expected, "{line}");
    }
}

#[test]
fn only_invalid_commands_are_rejected() {
    let interface = Interface::read();
    for (line, is_valid) in [
        ("unhalted stat -r 2 make --no-such-option", true),
        ("unhalted stat -p $PID -- make -j8", true),
        ("unhalted [-d TIME] [--format table|json]", true),
        ("unhalted report run.uhr --from 1h -C 60", true),
        ("unhalted recrod", false),
        ("unhalted record --no-such-option -- make", false),
        ("unhalted record --duration 5parsecs", false),
        ("unhalted stat -p $PID --no-such-option", false),
        ("unhalted [--no-such-option]", false),
        ("unhalted export run.uhr --slices -i 1ms", false),
        ("unhalted diff only.uhr", false),
    ] {
        let result = interface.check(&interface.find_invocations(line)[0]);
        assert_eq!(result.is_ok(), is_valid, "{line}: {result:?}");
    }
}
